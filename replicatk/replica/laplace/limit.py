"""The limit T → 0 under replica symmetry at n ≠ 0, where the tilt n/T is infinite and Laplace's method is exact.

Each pattern moves until its u sits where V is largest (n < 0). The noise on a site then has a variance of order T,
and the tilt turns it into a shift z = −w s against the spin, with w = Σ load · |V″| at that peak. A site's exponent is

    min_z max_s [e(s) + (z + w s)²/2w],

where e(s) comes from the site averages. That is max e(s), with a spin that does not fluctuate, for as long as
e(s) − e(s′) > w (s − s′)²/2 for every other value s′. Beyond that the minimum lies at a kink, and no solution is left.
Without any such noise, w = 0 and the same equations hold for n of either sign, and at n = 0.
"""

import functools
from typing import NamedTuple

import sympy as sp

from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.language.formulas.formula import PrintedFormula, bare
from replicatk.language.formulas.sheet import Row
from replicatk.language.formulas.signs import Name
from replicatk.language.measures import Discrete, Line, Measure, Variable, derivative, nested_mean
from replicatk.language.monomials import monomials
from replicatk.language.symbols import T, n
from replicatk.replica.display import Formulas
from replicatk.replica.entries import averages_over, by_kind, choices, corners, under_the_prior
from replicatk.replica.laplace.activation import activation
from replicatk.replica.substitution import Ansatz
from replicatk.replica.theory import BETA, ExactParams, PatternTerm, Theory, named_values
from replicatk.semantics.channels import OrderSymbol


class Laplace(Ansatz):
    """A solution exists while its `margin` is positive."""

    steps, breaks, is_cold = 0, (), True

    theory: Theory

    def __init__(self, theory: Theory, sign: sp.Expr) -> None:
        self.theory, self.hamiltonian, self.parameters = theory, theory.hamiltonian, theory.parameters()
        h, self.sign = self.hamiltonian, sign
        _check(theory, sign)
        h.check_free("margin", "beta_r")
        self._energy = theory.site_energy.xreplace({T: sp.S.Zero})
        self._functions = {average.symbol: average.function for average in h.averages}
        self._functions |= {h.q_diag: h.sites.variable**2} if h.q_diag.is_Symbol else {}
        self._sources = {x: -derivative(self._energy, x) for x in self._functions}
        self.unknowns = [x for x in self._functions if any(source.has(x) for source in self._sources.values())]
        self._exponent = sp.Add(*(self._sources[x] * function for x, function in self._functions.items()))
        self._peaks = [_peak(term) for term in theory.patterns]

        self._measures: list[Measure] = [under_the_prior(h.sites.variable, sp.oo, self._exponent)]
        tilted, frozen = by_kind(entry for entry in h.sites.disorder if entry.values)
        for entries, tilt in ((tilted, sign * sp.oo if sign else 0), (frozen, 0)):
            self._measures += averages_over(entries, self._measures[-1].log_mean(), tilt)

    def _average(self, x: OrderSymbol) -> sp.Expr:
        """A Gaussian entry is not in the exponent, so it is averaged first."""
        gaussian = [entry for entry in self.hamiltonian.sites.disorder if not entry.values]
        return nested_mean(self._functions[x], [*averages_over(gaussian, sp.S.Zero, 0), *self._measures])

    @functools.cached_property
    def free_energy(self) -> sp.Expr:
        patterns = (
            term.channel.size * peak.height for term, peak in zip(self.theory.patterns, self._peaks, strict=True)
        )
        couplings = (self._sources[x] * x for x in self._functions)
        algebraic = sp.expand_mul(self._energy + sp.Add(*couplings, *patterns), deep=False)
        return PrintedFormula(algebraic - self._measures[-1].log_mean())

    @functools.cached_property
    def equations(self) -> Formulas:
        return Formulas((x, self._average(x)) for x in self.unknowns)

    @property
    def curvatures(self) -> list[sp.Expr]:
        """−V″ at the peak of each potential, which must be positive."""
        return [peak.curvature for peak in self._peaks]

    @functools.cached_property
    def shift(self) -> sp.Expr:
        """w."""
        return sp.Add(
            *(term.channel.size * peak.curvature for term, peak in zip(self.theory.patterns, self._peaks, strict=True))
        )

    @functools.cached_property
    def margin(self) -> sp.Expr:
        """The least of e(s) − e(s′) − w (s − s′)²/2, over the other values s′ and the frozen disorder."""
        h, other = self.hamiltonian, Variable(f"{self.hamiltonian.sites.variable.name}'")
        loss = (
            self._exponent
            - self._exponent.xreplace({h.sites.variable: other})
            - self.shift * (h.sites.variable - other) ** 2 / 2
        )
        other_values = Discrete.of(
            [other], -sp.oo, sp.Piecewise((sp.oo, sp.Eq(other, h.sites.variable)), (loss, True)), self._measures[0].law
        )
        margin = other_values.log_mean()
        for measure in self._measures:
            if measure.tilt == 0:  # the worst value of frozen disorder counts
                margin = Discrete.of(measure.variables, -sp.oo, margin, measure.law).log_mean()
            else:
                margin = measure.whole_mean(margin)
        return margin

    def activation(self, params: ExactParams = None, **point: sp.Expr | float) -> sp.Expr:
        """The limit of −T ln(q_diag − q), at a solution with a positive margin. What is not named stays symbolic.

        Name the order parameters of that solution, as in `.activation({"m[0]": 1}, n=-1)`.
        """
        h, values = self.hamiltonian, named_values([*self.parameters[1:], *self.unknowns], point, params)
        if (replicas := values.get(n, n)).is_number and sp.sign(replicas) != self.sign:
            raise InvalidInput(f"this limit is for the other sign of n. Use `.zero_temperature(n={replicas})`.")
        exponent = self._exponent.xreplace(values)
        tilted, frozen = map(choices, by_kind(entry for entry in h.sites.disorder if exponent.has(entry)))
        gains = [
            [
                {s: exponent.xreplace({h.sites.variable: s, **outer, **inner}) for s in h.sites.variable.values}
                for inner in tilted
            ]
            for outer in frozen
        ]
        return activation(gains, self.shift.xreplace(values), replicas, self.sign)

    @functools.cached_property
    def observables(self) -> dict[str, sp.Expr | tuple[sp.Expr, ...]]:
        h = self.hamiltonian
        q = self._average(h.q_diag) if h.q_diag.is_Symbol else h.q_diag
        found = {"q": q, "q_diag": q, **self.theory.averages_by_name(self._average)}
        for term, peak in zip(self.theory.patterns, self._peaks, strict=True):
            name = "r" + term.suffix
            # Around the peak, the tilted weight of u is a Gaussian with the variance T/|n V″|.
            found[name] = term.channel.variance * peak.square
            found[f"beta_{name}"] = term.channel.variance / (-n * peak.curvature)
        return found | {"energy": bare(self.free_energy)}

    @property
    def stability(self) -> list[Row]:
        return [(Name("margin"), self.margin)] if self._peaks else []


class _Peak(NamedTuple):
    """V, u² and −V″ where V is largest."""

    height: sp.Expr
    square: sp.Expr
    curvature: sp.Expr


def _peak(term: PatternTerm) -> _Peak:
    u, potential = term.trace.field, -term.trace.exponent.xreplace({BETA: sp.S.One, T: sp.S.Zero})
    curvature = -derivative(derivative(potential, u), u)
    if set(parts := monomials(potential, [u])) <= {u, u**2} and curvature != 0:
        place = parts.get(u, 0) / curvature
        return _Peak(curvature * place**2 / 2, place**2, curvature)
    if corners(potential, u):
        raise UnsupportedModel(f"at T = 0 and n < 0 the potential `{potential}` must be smooth. Use a small T.")
    line = Line.of([u], sp.oo, potential, [0, 1])
    return _Peak(line.log_mean(), line.whole_mean(u**2), line.whole_mean(curvature))


def continuous_variables(theory: Theory) -> list[Variable]:
    """Those in the energy of a site."""
    h = theory.hamiltonian
    used = sp.Tuple(*(average.function for average in h.averages if theory.site_energy.has(average.symbol)))
    gaussian = [entry for entry in h.sites.disorder if not entry.values and used.has(entry)]
    return gaussian if h.spins.values else [*gaussian, h.sites.variable]


def _check(theory: Theory, sign: sp.Expr) -> None:
    h = theory.hamiltonian
    if h.couplings:
        other_cure = ", or break the symmetry at x = 0 with `.ansatz(steps=1, breaks=[0])`" if sign < 0 else ""
        raise UnsupportedModel(
            f"at n {'<' if sign < 0 else '>'} 0 the tilt moves the Gaussian `{h.couplings[0].disorder}` without "
            f"bound as T → 0, and the replica-symmetric f diverges as 1/T. Use T > 0{other_cure}."
        )
    if theory.patterns and sign > 0:
        raise UnsupportedModel(
            "at T = 0 and n > 0 the αN patterns move as far as the spins let them, which has no such limit. Use T > 0."
        )
    if continuous := continuous_variables(theory):
        raise UnsupportedModel(
            f"at T = 0 and n ≠ 0 the spins and the disorder of a site must take listed values, but `{continuous[0]}` "
            "is continuous. Use a small T."
        )
