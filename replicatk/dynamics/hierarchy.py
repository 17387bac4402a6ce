"""`rk.hierarchy`: the overlap equations of a model, exact, truncated or averaged."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import overload

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.dynamics import closing
from replicatk.dynamics.lanczos import LanczosClosure
from replicatk.dynamics.short_time import ShortTime
from replicatk.dynamics.spin_flow import SpinFlow
from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.language import algebra
from replicatk.language.averages import at_large_size
from replicatk.language.nodes import Component, Inner
from replicatk.language.printing import Printable
from replicatk.language.symbols import Level, MatrixSymbol, as_scalar, declared, is_dynamic
from replicatk.language.text import is_latex, unused_name
from replicatk.semantics.arguments import Initial
from replicatk.semantics.arrays import InputArray
from replicatk.semantics.equations import Equations, displayed, gathered
from replicatk.semantics.limit import at_infinite_size
from replicatk.semantics.misplaced import MOTION, misplaced
from replicatk.semantics.model import Dynamics, plain
from replicatk.semantics.names import named, names_in, overlaps_of
from replicatk.semantics.observables import check_observable
from replicatk.semantics.parameters import whole_number
from replicatk.semantics.sources import sources
from replicatk.semantics.spin_dynamics import SpinDynamics
from replicatk.semantics.start import read_start
from replicatk.semantics.system import System

# Two branches already give too many equations at this order, and a higher power could overflow.
_HIGHEST_COUNTED_ORDER = 100


@dataclass(frozen=True, repr=False)
class Hierarchy(Printable):
    """The equations for a model's inner products: exact, or with at most `order` matrices in each."""

    model: Dynamics
    order: int | None = None
    averaged: bool = False
    sites = None

    @property
    def level(self) -> Level:
        """The symbolic power of the matrix in `equations`."""
        return Level(unused_name(["k", "l", "j"], names_in(*self.model.written)))

    @functools.cached_property
    def _exact(self) -> tuple[System, bool]:
        return closing.exact_rates(self.model.system, overlaps_of(self.model.labels).values(), self.level)

    @property
    def is_closed(self) -> bool:
        """Whether the equations are finitely many, so that they can be solved as they stand."""
        return self.order is not None or self._exact[1]

    @functools.cached_property
    def system(self) -> System:
        return self.system_for(self.model.system)

    def system_for(self, model: System, observables: Iterable[sp.Expr] = ()) -> System:
        """These equations for another form of the model, with what the observables need."""
        if not self.is_closed:
            raise UnsupportedModel(
                "this hierarchy is open: each level needs the next. Close it with `.lanczos(depth)` or "
                "`.truncate(order)`, or call rk.evolve(model), which picks a closure."
            )
        wanted = [*overlaps_of(self.model.labels).values(), *observables]
        return closing.closed_rates(model, wanted, self.order, self.averaged)

    @functools.cached_property
    def equations(self) -> Equations:
        """The rate of each inner product. `m_(A**k)[mu]` is (Aᵏξ^μ)·σ/N."""
        system = self.system if self.is_closed else self._exact[0]
        rates, multipliers = (
            [(q, system.recalled(self._averaged(x))) for q, x in pairs]
            for pairs in (system.rates + system.hidden, system.multipliers)
        )
        return displayed(rates, multipliers, self.model.labels)

    def _averaged(self, expr: sp.Expr) -> sp.Expr:
        return at_large_size(expr) if self.averaged else expr

    def rate(self, scalar: sp.Expr) -> sp.Expr:
        """The time derivative of any scalar of the model, truncated and averaged like `equations`."""
        expr = plain(as_scalar(scalar, "the argument of `rate`"))
        check_observable(self.model, expr)
        system, (expr,) = self.model.realised([expr])
        rate = self._averaged(closing.truncated(system.derivative(expr), self.order))
        return gathered(named(system.recalled(rate), self.model.labels))

    def truncate(self, order: int) -> "Hierarchy":
        """Keep the inner products with at most `order` matrices, and set the others to zero."""
        order = whole_number(order, "the order of a truncation", minimum=0)
        if self.order is not None and order > self.order:
            raise InvalidInput(f"these equations end at order {self.order}. Truncate the exact hierarchy instead.")
        if not self._exact[1]:
            rates = self.model.system.states.values()
            acting = [c.word for rate in rates for c in algebra.outermost(rate, Component) if is_dynamic(c)]
            branches = len({word for word in acting if len(word) == 1 and word[0][1] == 1})
            count = max(order / closing.longest_word(*rates), float(branches) ** min(order, _HIGHEST_COUNTED_ORDER))
            if count > closing.MAX_EQUATIONS:
                raise closing.too_many_equations(order, count)
        return replace(self, order=order)

    def thermodynamic_limit(self) -> "Hierarchy":
        """Replace the inner products of the disorder by their values for N → ∞. N itself stays."""
        system = self.model.system
        if any(
            not is_dynamic(p)
            for rate in [*system.states.values(), *system.scalars]
            for p in algebra.outermost(rate, Inner)
        ):
            at_infinite_size(system)  # raises if a power of N magnifies their fluctuations
        return replace(self, averaged=True)

    def lanczos(self, depth: int, initial: Initial | None = None) -> LanczosClosure:
        """The closure at N = ∞ on the Lanczos vectors with at most `depth` matrices. It converges at any scale.

        `initial` is needed only if the start holds vectors that the model does not.
        """
        start = {} if initial is None else read_start(self.model, initial)[0]
        limit = at_infinite_size(self.model.system)
        vectors = [limit.vector(plain(component)) for component in start.values()]
        return LanczosClosure.of(self.model, limit.system, whole_number(depth, "the depth", minimum=0), vectors)

    def short_time(self, order: int, initial: Initial) -> ShortTime:
        """The Taylor series at N = ∞ up to t**order, and the equations that act during that time."""
        return ShortTime(self.model, self.order, whole_number(order, "the order of a series", minimum=0), initial)

    @property
    def written(self) -> list[sp.Expr]:
        return self.model.written

    def own_arrays(self, values: Mapping[sp.Symbol, float]) -> dict[sp.Symbol, InputArray]:
        return {}

    def _text(self, printer: Printer) -> str:
        if self.is_closed or len(declared(MatrixSymbol, *self.written)) == 1:
            return self.equations._text(printer)
        note = "and so on, for every product of the matrices"
        return self.equations._text(printer) + (rf"\quad\text{{{note}}}" if is_latex(printer) else f"\n{note}")


@overload
def hierarchy(model: Dynamics) -> Hierarchy: ...
@overload
def hierarchy(model: SpinDynamics) -> SpinFlow: ...


def hierarchy(model: Dynamics | SpinDynamics) -> Hierarchy | SpinFlow:
    """Derive the exact equations of motion of the overlaps.

    Under noise they are the drifts by Itô's rule, which leave out fluctuations of order 1/√N.

    Parameters
    ----------
    model : Dynamics or SpinDynamics
        The equations of motion.

    Returns
    -------
    Hierarchy or SpinFlow
        The `.equations`. With a random matrix each calls for the next, and `.lanczos(depth)` or `.truncate(order)`
        closes them. For discrete spins they are closed, and hold at N = ∞.

    Examples
    --------
    >>> import replicatk as rk
    >>> sigma, eta, A = rk.Vector("sigma"), rk.RandomVector("eta"), rk.RandomMatrix("A", "antisymmetric")
    >>> m = rk.overlap("m", eta, sigma)
    >>> rk.hierarchy(rk.Dynamics({sigma: A @ sigma + m**2 * eta})).truncate(1).thermodynamic_limit()
    d/dt m = m**2 - m_(A)
    d/dt (sigma @ sigma) = 2*N*m**3
    d/dt m_(A) = 0
    """
    if isinstance(model, SpinDynamics):
        return SpinFlow(model)
    if not isinstance(model, Dynamics):
        raise misplaced(model, "`rk.hierarchy`", MOTION)
    sources(model.system.states.values(), model.system.scalars)
    return Hierarchy(model)
