"""A Hamiltonian, and the order parameters that its terms call for."""

import copy
import functools
import itertools
from dataclasses import dataclass, replace
from typing import Any

import sympy as sp

from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.language import algebra, words
from replicatk.language.functions import corner_arguments
from replicatk.language.indices import check_summed, unreduced
from replicatk.language.measures import Variable, derivative
from replicatk.language.nodes import ONES, Inner, Member, family_of
from replicatk.language.printing import Printable
from replicatk.language.symbols import (
    Declared,
    HiddenSymbol,
    MultiplierSymbol,
    N,
    RandomSymbol,
    SpinSymbol,
    StateSymbol,
    as_scalar,
    declared,
    n,
    parameters_of,
    t,
    with_exact_decimals,
)
from replicatk.language.tables import Tabulated
from replicatk.language.text import latex_name, unused_name
from replicatk.semantics.model import plain
from replicatk.semantics.names import check_names, names_in, overlap_labels
from replicatk.semantics.terms import Terms, check_written_out, classify, fixed_square, site_disorder, site_function

# What results call their own quantities.
_RESERVED = (
    "f",
    "q",
    "q_diag",
    "r",
    "x",
    "magnetization",
    "energy",
    "entropy",
    "replicon",
    "error",
    "stable",
    "longitudinal",
    "anomalous",
)
# How far to either side of a corner `kink` looks.
_STEP = sp.Rational(1, 10**60)


class OrderSymbol(Declared):
    """An order parameter or a conjugate. It never equals a parameter of the user's."""

    def _latex(self, printer: Any) -> str:
        stem, bracket, position = self.name.partition("[")
        text = latex_name(stem.replace("_hat", "").replace("_diag", ""))
        text = rf"\hat{{{text}}}" if "_hat" in stem else text
        subscripts = ["d"] if "_diag" in stem else []
        if bracket:
            subscripts.append(latex_name(position.replace("]", "")))
        return f"{{{text}}}_{{{','.join(subscripts)}}}" if subscripts else text


@dataclass(frozen=True)
class SiteAverage:
    """`symbol` = `product`/N = (1/N) Σᵢ `function`. Results call it `name`, or `name[position]` in a family."""

    symbol: OrderSymbol
    product: Inner
    function: sp.Expr
    name: str
    position: int | None = None


class Hamiltonian(Printable):
    """The energy of one vector of `Spins` or `SphericalSpins`, as a function of them and of the disorder."""

    def __init__(self, expr: Any) -> None:
        self.expr = as_scalar(expr, "a Hamiltonian")
        check_names(self.expr)
        if self.expr.has(Tabulated):
            raise UnsupportedModel(
                "a Hamiltonian cannot hold a table of `rk.interpolate`, which serves motions only. Write a formula."
            )
        self.spins = _spins_of(self.expr)
        self.labels = overlap_labels(self.expr)
        self.check_free(*_RESERVED)
        self.terms = classify(with_exact_decimals(plain(self.expr)), self.spins)
        self._taken = {symbol.name for symbol in parameters_of(self.expr)}

        norm = Inner(self.spins, words.EMPTY, self.spins)
        present = algebra.outermost(self.terms.energy, Inner)
        products = list(dict.fromkeys([*self._overlaps(), Inner(ONES, words.EMPTY, self.spins), *present]))
        # One spin, and the disorder at its site.
        self.spin = Variable(self.spins.name)
        self.entries = {Variable(str(base), base): family_of(base) for base in site_disorder(*products)}
        variables = {self.spins: self.spin} | {entry.details[0]: entry for entry in self.entries}
        self.averages = tuple(self._average(p, site_function(p, variables)) for p in products if p != norm)
        self.q, square = self.symbol("q"), fixed_square(self.spins)
        self.q_diag = self.symbol("q_diag") if square is None else square
        symbols = {average.product: N * average.symbol for average in self.averages} | {norm: N * self.q_diag}
        # E: the energy per site, without the Gaussian couplings and the uncondensed patterns.
        self.site_energy = self.terms.energy.xreplace(symbols).xreplace({N: sp.S.One})

    def check_free(self, *names: str) -> None:
        """Refuse an overlap that has one of these names."""
        if taken := [label for label in self.labels if label.name in names]:
            raise InvalidInput(f"results use the name `{taken[0]}` for a quantity of their own. Rename that overlap.")

    def symbol(self, name: str) -> OrderSymbol:
        """A symbol of the theory, which gets a prime where the user has a parameter of that name."""
        return OrderSymbol(f"{name}'" if name in self._taken else name)

    def _overlaps(self) -> list[Inner]:
        """The inner products of the spins with each named vector, and with each pattern that may condense."""
        bases: list[sp.Basic] = []
        for family, _ in self.labels.values():
            if family.period == 0:
                bases.append(family)
            elif family.period.has(N) or family.period.is_Integer:
                count = family.condensed if family.period.has(N) else family.period
                check_written_out(int(count), family)
                bases += [Member(family, k) for k in range(count)]
        return [Inner(base, words.EMPTY, self.spins) for base in bases]

    def _average(self, product: Inner, function: sp.Expr) -> SiteAverage:
        label = next(
            (label for label, pair in self.labels.items() if pair == (family_of(product.left), product.right)), None
        )
        if label is not None:
            position = int(unreduced(product.left.position)) if isinstance(product.left, Member) else None
            symbol = self.symbol(label.name if position is None else f"{label.name}[{position}]")
            return SiteAverage(symbol, product, function, label.name, position)
        is_magnetization = function == self.spin
        name = unused_name(["M"] if is_magnetization else ["w"], self._taken | names_in(self.expr))
        self._taken.add(name)
        return SiteAverage(OrderSymbol(name), product, function, "magnetization" if is_magnetization else name)

    @functools.cached_property
    def constraints(self) -> "Hamiltonian | None":
        """The hard constraints alone, if there are any."""
        hard = [replace(p, potential=p.constraint, constant=sp.S.Zero) for p in self.terms.potentials if p.is_hard]
        if not hard:
            return None
        if tuple(hard) == self.terms.potentials and not self.terms.couplings and self.site_energy == 0:
            return self
        other = copy.copy(self)
        other.terms, other.site_energy = Terms(self.spins, (), tuple(hard), sp.S.Zero), sp.S.Zero
        return other

    def kink(self) -> sp.Expr | None:
        """A term of E whose value or slope jumps somewhere, if there is one."""
        for term in sp.Add.make_args(self.site_energy):
            for x, argument in itertools.product(term.atoms(OrderSymbol), corner_arguments(term)):
                for corner in sp.solve(argument, x) if argument.has(x) else []:
                    others = {y: sp.Rational(1, 3 + k) for k, y in enumerate(sorted(term.free_symbols - {x}, key=str))}
                    both = sp.Matrix([term, derivative(term, x)])
                    above, below = (both.subs(x, corner + step).subs(others).evalf() for step in (_STEP, -_STEP))
                    if any(jump.is_number and abs(jump) > 1e-6 for jump in above - below):
                        return term
        return None

    def explain(self) -> None:
        """Print what was understood: the kind of each term, the order parameters, and which disorder is tilted."""
        print("\n".join(self._explanation()))

    def _explanation(self) -> list[str]:
        values, terms = self.spins.values, self.terms
        lines = [f"H = {self}", f"Spins: {self.spins}, " + (f"each one of {values}" if values else "on the sphere")]
        lines += [
            f"Gaussian couplings {c.disorder}: covariance N*C(q), C = {c.covariance(self.q)}" for c in terms.couplings
        ]
        lines += [
            f"{p.load}*N uncondensed patterns {p.family}: {'hard constraint' if p.is_hard else 'potential'} "
            f"V({p.field}) = {p.potential}, for fields with the covariance of the spins"
            for p in terms.potentials
        ]
        used = [average for average in self.averages if self.site_energy.has(average.symbol)]
        if self.site_energy != 0:
            lines.append(f"Site averages: energy N*({self.site_energy})")
        lines += [f"  {a.symbol} = {a.product / N}" for a in used]
        moving = [a.symbol for a in used if self.site_energy.diff(a.symbol).has(OrderSymbol)]
        if terms.couplings or terms.potentials:
            moving += [x for x in (self.q, self.q_diag) if isinstance(x, OrderSymbol)]
        random = declared(RandomSymbol, self.expr)
        tilted = [*(c.disorder for c in terms.couplings), *(symbol for symbol in random if not symbol.is_frozen)]
        groups = {
            "Order parameters": moving,
            "Tilted by Z**n": tilted,
            "Frozen": [s for s in random if s.is_frozen],
        }
        return lines + [f"{title}: {', '.join(map(str, members)) or 'none'}" for title, members in groups.items()]

    def _text(self, printer: Any) -> str:
        return printer._print(self.expr)


def _spins_of(expr: sp.Expr) -> SpinSymbol:
    states = declared(StateSymbol, expr)
    if len(states) != 1 or not isinstance(states[0], SpinSymbol):
        raise UnsupportedModel(
            f"a Hamiltonian needs exactly one vector of `rk.Spins` or `rk.SphericalSpins`, but `{expr}` has "
            f"{' and '.join(f'`{state}`' for state in states) or 'none'}. Use one."
        )
    check_summed(expr, "the Hamiltonian")
    if hidden := declared(HiddenSymbol, expr):
        raise InvalidInput(f"the hidden variable `{hidden[0]}` belongs in an `rk.Dynamics`. Use a parameter instead.")
    reserved = [symbol for symbol in parameters_of(expr) if symbol.name == n.name or symbol == t]
    if foreign := declared(MultiplierSymbol, expr) + reserved:
        raise InvalidInput(
            f"`{foreign[0]}` cannot stand in a Hamiltonian: n is the number of replicas, and time and multipliers "
            "belong to dynamics. Use another name for a parameter."
        )
    return states[0]
