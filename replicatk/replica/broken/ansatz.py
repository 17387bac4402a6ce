"""The free energy and its equations with k steps of replica symmetry breaking, and their limit at T = 0."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
import sympy as sp

from replicatk.errors import InvalidInput, TooLarge, UnsupportedModel
from replicatk.language.formulas.formula import PrintedFormula
from replicatk.language.formulas.sheet import Row
from replicatk.language.measures import derivative
from replicatk.language.symbols import T, as_scalar, n, with_exact_decimals
from replicatk.replica.broken.levels import Closed, Nested, levels
from replicatk.replica.broken.tree import Family, Tree
from replicatk.replica.display import REPLICON, Formulas
from replicatk.replica.laplace.limit import Laplace
from replicatk.replica.substitution import Ansatz
from replicatk.replica.theory import Theory
from replicatk.replica.tidying import by_coefficient, by_power_of_temperature
from replicatk.semantics.channels import OrderSymbol
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.names import check_names
from replicatk.semantics.parameters import whole_number

MAX_STEPS = 40


def read_breaks(
    hamiltonian: Hamiltonian, steps: int, breaks: Sequence[sp.Expr | float | None] | None
) -> list[sp.Expr | None]:
    """An entry for each step: its break as an expression, or None for a free one."""
    if (steps := whole_number(steps, "`steps`", minimum=0)) > MAX_STEPS:
        raise TooLarge(f"{steps} steps are over the limit of {MAX_STEPS}. `rk.solve(H)` extrapolates in the steps.")
    if breaks is None:
        breaks = [None] * steps
    given = list(breaks) if np.iterable(breaks) else [breaks]
    if len(given) != steps:
        raise InvalidInput(f"{steps} steps have {steps} breaks, not {breaks!r}. Write None for each free one.")
    fixed = [x if x is None else with_exact_decimals(as_scalar(x, "a break")) for x in given]
    check_names(sp.Tuple(hamiltonian.expr, *(x for x in fixed if x is not None)))
    return fixed


def _changes(values: Sequence[sp.Expr]) -> list[sp.Expr]:
    return [after - before for before, after in itertools.pairwise([0, *values])]


class Broken(Ansatz):
    """q(x) is q[j] between the breaks x[j − 1] and x[j], from x = n to x = 1. `breaks` has None for a free one.

    At T = 0 the unknowns are chi = (q_diag − q[k])/T, the other overlaps, and beta_x = x/T.
    """

    theory: Theory

    def __init__(self, theory: Theory, breaks: Sequence[sp.Expr | None], cold_n: sp.Expr | None = None) -> None:
        self.theory, self.hamiltonian, self.breaks, self.steps = theory, theory.hamiltonian, tuple(breaks), len(breaks)
        self.parameters = theory.parameters(*(x for x in breaks if x is not None))
        h, self._cold_n = self.hamiltonian, cold_n
        self.is_cold = cold_n is not None
        h.check_free("chi", "beta_x", "replicons")
        self.q = self._each_level(h.q)
        self.x = self._each_level(h.symbol("x" if cold_n is None else "beta_x"))[:-1]

    def __reduce__(self) -> tuple[object, ...]:
        return Broken, (self.theory, self.breaks, self._cold_n)

    def _each_level(self, symbol: OrderSymbol) -> list[OrderSymbol]:
        return [OrderSymbol(f"{symbol.name}[{j}]") for j in range(self.steps + 1)] if self.steps else [symbol]

    def zero_temperature(self, n: sp.Expr | float = 0) -> "Broken | Laplace":
        """The limit T → 0 of the free energy and its equations. It depends on the sign of n."""
        sign = sp.sign(as_scalar(n, "`n`"))
        if not sign.is_number:
            raise InvalidInput(f"the limit T → 0 depends on the sign of n, which `{n}` leaves open. Pass a number.")
        if sign != 0 and not self.steps:
            return Laplace(self.theory, sign)
        if sign > 0:
            raise UnsupportedModel("at n > 0 and T = 0 replica symmetry holds wherever f is finite. Use `steps=0`.")
        return Broken(self.theory, self.breaks, sign)

    @functools.cached_property
    def _tree(self) -> Tree:
        return Tree(self.theory, is_cold=self._cold_n is not None)

    @functools.cached_property
    def _tilts(self) -> list[sp.Expr]:
        """At n < 0 and T = 0 the outermost level is empty, and only the disorder of a site feels its tilt."""
        if self._cold_n is None:
            return [x / T for x in (n, *self.x)]
        return [-sp.oo if self._cold_n else sp.S.Zero, *self.x]

    @functools.cached_property
    def _overlaps(self) -> list[sp.Expr]:
        if self._cold_n is None:
            return list(self.q)
        outer = [sp.S.Zero, *self.q[1:-1]] if self._cold_n else self.q[:-1]
        return [*outer, self.hamiltonian.q_diag]

    def _at_level(self, expr: sp.Expr, j: int) -> sp.Expr:
        tree, is_empty = self._tree, self._overlaps[j] == 0
        symbols = [tree.q_hat, *(family.response for family in tree.families)]
        values = {symbol: sp.S.Zero if is_empty else self._each_level(symbol)[j] for symbol in symbols}
        return expr.xreplace({self.hamiltonian.q: self._overlaps[j], **values})

    def _level_changes(self, expr: sp.Expr) -> list[sp.Expr]:
        return _changes([self._at_level(expr, j) for j in range(self.steps + 1)])

    @functools.cached_property
    def _site(self) -> Nested | Closed:
        return levels(self._tree.site, self._tilts, self._level_changes(self._tree.q_hat))

    @functools.cached_property
    def _patterns(self) -> list[tuple[Family, Nested | Closed]]:
        return [(x, levels(x.replica, self._tilts, _changes(self._overlaps))) for x in self._tree.families]

    def _physical(self, expr: sp.Expr) -> sp.Expr:
        """With the conjugates eliminated and the fixed breaks put in."""
        tree, h = self._tree, self.hamiltonian
        hats = {hat: self._at_level(tree.q_hat_value, j) for j, hat in enumerate(self._each_level(tree.q_hat))}
        expr = expr.xreplace({**hats, **tree.sources, tree.chi_hat: self._at_level(tree.chi_hat_value, self.steps)})
        fixed = {x: value for x, value in zip(self.x, self.breaks, strict=True) if value is not None}
        if self._cold_n is None:
            return expr.xreplace({tree.chi: (h.q_diag - self.q[-1]) / T, **fixed})
        return expr.xreplace({x: sp.cancel(value / T) for x, value in fixed.items()}).xreplace({T: sp.S.Zero})

    @functools.cached_property
    def free_energy(self) -> sp.Expr:
        """f = −T ln⟨⟨Zⁿ⟩⟩/(nN) at the solutions of `equations`, which make it stationary."""
        tree = self._tree
        steps = (
            y * change for y, change in zip(self._tilts, self._level_changes(tree.level), strict=True) if change != 0
        )
        algebraic = self._at_level(tree.own, self.steps) - tree.chi_hat * self.hamiltonian.q_diag / 2 + sp.Add(*steps)
        traces = self._site.value + sp.Add(*(family.channel.size * trace.value for family, trace in self._patterns))
        return PrintedFormula(
            by_coefficient(-self._physical(algebraic), by_power_of_temperature) - self._physical(traces)
        )

    @functools.cached_property
    def equations(self) -> Formulas:
        """Each order parameter equals its average. The equation of a free break makes f stationary in it."""
        tree, h, site, is_cold = self._tree, self.hamiltonian, self._site, self._cold_n is not None
        rows = [
            (c.order, self._average(c.hat)) for c in self.theory.sources.values() if c.order in tree.unknown_averages
        ]
        filled = [j for j, q in enumerate(self._overlaps) if q != 0]
        # At T = 0 the innermost overlap is q_diag, which may be fixed.
        unknown = filled[:-1] if is_cold and not self.theory.diagonal else filled
        rows += [(self._overlaps[j], site.square(j)) for j in unknown]
        if is_cold or self.theory.diagonal:
            curvature = site.curvature(is_cold)
            rows.append((tree.chi, curvature) if is_cold else (h.q_diag - self.q[-1], T * curvature))
        for family, trace in self._patterns:
            rows += [(self._each_level(family.response)[j], trace.square(j) / family.gain) for j in filled]
            rows += [(family.curvature, trace.curvature(is_cold))] if h.q_diag.is_Symbol else []
        for j, (x, fixed, change) in enumerate(
            zip(self.x, self.breaks, self._level_changes(tree.level)[1:], strict=True), 1
        ):
            if fixed is None:
                slope = site.by_tilt(j) + sp.Add(
                    *(family.channel.size * trace.by_tilt(j) for family, trace in self._patterns)
                )
                rows.append(
                    (x, sp.Add(*(x * term for term in sp.Add.make_args(slope))) / sp.factor(-self._physical(change)))
                )
        return Formulas((left, self._physical(right)) for left, right in rows)

    def _average(self, hat: OrderSymbol) -> sp.Expr:
        """A site average, as the slope of Ψ in its source. A Gaussian entry acts through the variance of a field."""
        tree, site = self._tree, self._site
        tilted, frozen = (derivative(variance, hat) / 2 for variance in tree.site.added_variances)
        inside = [y * change for y, change in zip(self._tilts, _changes(self._overlaps), strict=True) if change != 0]
        total = site.mean(derivative(tree.site.psi, hat)) + (tilted + frozen) * (tree.chi + sp.Add(*inside))
        return total - frozen * self._tilts[0] * site.square(-1) if frozen != 0 and self._overlaps[0] != 0 else total

    @functools.cached_property
    def stability(self) -> list[Row]:
        """The replicon of the innermost level. At T = 0 it needs a quadratic ψ, since ψ″ has δ peaks otherwise."""
        traces = [self._site, *(trace for _, trace in self._patterns)]
        if self._cold_n is not None and not all(isinstance(trace, Closed) for trace in traces):
            return []
        site, *patterns = (trace.squared_curvature() for trace in traces)
        loads = (family.channel.size * x for (family, _), x in zip(self._patterns, patterns, strict=True))
        curvature = self._at_level(self._tree.bend, self.steps) + sp.Add(*loads)
        return [(REPLICON, PrintedFormula(1 - self._physical(curvature * site)))]
