"""The trace over one site at Q = 0, and the average of its series over the disorder there."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import sympy as sp

from replicatk.errors import TooLarge, UnsupportedModel
from replicatk.language.measures import Variable
from replicatk.language.monomials import monomials
from replicatk.language.symbols import n
from replicatk.replica.entries import by_kind
from replicatk.replica.landau.cumulants import Cumulants, Names, Powers, Weight, gaussian_mean, log_trace
from replicatk.replica.landau.graphs import Counting, Series, combined, mapped
from replicatk.semantics.hamiltonian import Hamiltonian

MAX_KINDS = 16


class Kind(NamedTuple):
    """The sites with given values of the disorder that shapes the paramagnet, and their share under the tilt."""

    # Without the tilt.
    probability: sp.Expr
    share: sp.Expr
    weight: Weight
    functions: list[sp.Expr]
    cumulants: Cumulants


class _Choice(NamedTuple):
    """Values for some entries at a site."""

    values: dict[Variable, sp.Expr]
    probability: sp.Expr


class Site:
    """The spin has the weight exp(`exponent`). Each of the `functions` of it is even or odd, and can get a source.

    Disorder that only multiplies a function stays a symbol until the end. For the rest, each value is a `Kind`.
    """

    def __init__(
        self, h: Hamiltonian, exponent: sp.Expr, functions: Sequence[sp.Expr], odd: Sequence[bool], names: Names
    ) -> None:
        self._h, self._names, self._functions, self._odd = h, names, functions, odd
        inside = sp.Tuple(exponent, *(part for g in functions for part in monomials(g, [h.sites.variable])))
        listed = [entry for entry in h.sites.disorder if inside.has(entry)]
        for entry in (entry for entry in listed if not entry.values):
            raise UnsupportedModel(
                f"the Gaussian disorder `{entry}` changes the weight of a spin even at Q = 0, so the Landau "
                "coefficients are not its cumulants. Give it a few `values=`, or use rk.solve()."
            )
        if (count := sp.prod(len(entry.outcomes) for entry in listed)) > MAX_KINDS:
            raise TooLarge(f"the paramagnet has {count} kinds of site, and the limit is {MAX_KINDS}. Use fewer values.")
        self._symbolic = [
            entry for entry in h.sites.disorder if entry not in listed and sp.Tuple(*functions).has(entry)
        ]
        tilted, frozen = map(self._choices, by_kind(listed))
        # One list of kinds for each value of the frozen disorder, and the probability of that value.
        self._groups = [self._kinds(exponent, outer.values, tilted) for outer in frozen]
        self._probabilities = [outer.probability for outer in frozen]

    def _choices(self, entries: Sequence[Variable]) -> list[_Choice]:
        return [
            _Choice(dict(zip(entries, (value for value, _ in pairs), strict=True)), sp.Mul(*(p for _, p in pairs)))
            for pairs in itertools.product(*(entry.outcomes for entry in entries))
        ]

    def _kinds(self, exponent: sp.Expr, frozen: dict[Variable, sp.Expr], tilted: list[_Choice]) -> list[Kind]:
        s, cases, priors = self._h.sites.variable, [frozen | x.values for x in tilted], [x.probability for x in tilted]
        kinds: list[Kind] = []
        weights = [Weight(exponent.xreplace(choice), s, self._h.spins.outcomes, self._names) for choice in cases]
        for choice, prior, weight in zip(cases, priors, weights, strict=True):
            tilts = (sp.exp(n * (other.log_total - weight.log_total)) for other in weights)
            share = sp.factor_terms(prior / sp.Add(*map(sp.Mul, priors, tilts)))
            functions = [g.xreplace(choice) for g in self._functions]

            def moment(powers: Powers, weight: Weight = weight, functions: list[sp.Expr] = functions) -> sp.Expr:
                return weight.mean(sp.Mul(*map(sp.Pow, [s, *functions], powers)))

            share = self._names(share, "share") if weight is not weights[-1] else 1 - sp.Add(*(k.share for k in kinds))
            kinds.append(Kind(prior, share, weight, functions, Cumulants(moment, self._odd)))
        return kinds

    @property
    def log_total(self) -> sp.Expr:
        """E_frozen (1/n) ln E_tilted zⁿ."""
        total = []
        for kinds in self._groups:
            logs = {kind.weight.log_total for kind in kinds}
            tilted = sp.log(sp.Add(*(kind.probability * sp.exp(n * kind.weight.log_total) for kind in kinds))) / n
            quenched = sp.Add(*(kind.probability * kind.weight.log_total for kind in kinds))
            total.append(logs.pop() if len(logs) == 1 else sp.Piecewise((quenched, sp.Eq(n, 0)), (tilted, True)))
        sphere = 0 if self._h.spins.values else (sp.log(2 * sp.pi) + 1) / 2
        return sp.Add(*map(sp.Mul, self._probabilities, total)) - sphere

    def _averaged(self, expr: sp.Expr, frozen: bool) -> sp.Expr:
        for entry in (e for e in self._symbolic if e.is_frozen == frozen and expr.has(e)):
            if outcomes := entry.outcomes:
                expr = sp.Add(*(probability * expr.xreplace({entry: value}) for value, probability in outcomes))
                continue
            parts = monomials(expr, [entry]).items()
            normal = Weight(-(entry**2) / 2, entry, (), self._names)
            expr = sp.Add(
                *(c * (gaussian_mean(x, entry, 1) if x.is_polynomial(entry) else normal.mean(x)) for x, c in parts)
            )
        return expr

    def _tilted(self, kinds: list[Kind], quantity: Callable[[Kind], sp.Expr]) -> sp.Expr:
        return self._averaged(sp.Add(*(kind.share * quantity(kind) for kind in kinds)), frozen=False)

    def _frozen(self, quantity: Callable[[list[Kind]], sp.Expr]) -> sp.Expr:
        terms = map(sp.Mul, self._probabilities, map(quantity, self._groups))
        return sp.factor(self._averaged(sp.Add(*terms), frozen=True))

    def mean(self, *sources: int) -> sp.Expr:
        """The disorder average of the joint cumulant of some functions."""
        return self._frozen(lambda kinds: self._tilted(kinds, lambda kind: kind.cumulants.joint(0, sources)))

    def spread(self, i: int, j: int) -> sp.Expr:
        """The covariance of two thermal means over the tilted disorder, which couples any two replicas."""

        def product(kinds: list[Kind], *sources: int) -> sp.Expr:
            return self._tilted(kinds, lambda kind: sp.Mul(*(kind.cumulants.joint(0, [k]) for k in sources)))

        return self._frozen(lambda kinds: product(kinds, i, j) - product(kinds, i) * product(kinds, j))

    def name(self, source: int, symbol: sp.Symbol) -> None:
        """Where all sites are alike, the mean of a function goes by the name of its order parameter."""
        kinds, function = list(itertools.chain(*self._groups)), self._functions[source]
        if len(kinds) == 1 and not function.has(*self._h.sites.disorder):
            self._names.symbols.setdefault(kinds[0].weight.explicit_mean(function), symbol)

    def series(self, sources: dict[int, int], counting: Counting, limit: int) -> Series:
        """E_frozen ln E_tilted Tr exp(…), less its value at 0."""
        logarithms = [self._logarithm(kinds, sources, counting, limit) for kinds in self._groups]
        total = combined(*zip(self._probabilities, logarithms, strict=True))
        return mapped(total, lambda c: sp.factor(self._averaged(c, frozen=True)))

    def _logarithm(self, kinds: list[Kind], sources: dict[int, int], counting: Counting, limit: int) -> Series:
        traces = [log_trace(kind.cumulants, sources, counting, limit) for kind in kinds]
        average = functools.partial(self._averaged, frozen=False)
        mean = mapped(combined(*((kind.share, x) for kind, x in zip(kinds, traces, strict=True))), average)

        def power_series(series: Series, coefficient: Callable[[int], sp.Expr]) -> Series:
            powers = [series]
            while powers[-1]:
                powers.append(counting.product(powers[-1], series, limit))
            return combined(*((coefficient(k), power) for k, power in enumerate(powers, start=1)))

        # ln E e^L = mean + ln(1 + E[e^δ − 1 − δ]) with δ = L − mean, in which all that is not random has cancelled.
        changes = [mapped(combined((1, trace), (-1, mean)), sp.factor) for trace in traces]
        growth = (power_series(change, lambda k: int(k > 1) / sp.factorial(k)) for change in changes)
        excess = combined(*((kind.share, series) for kind, series in zip(kinds, growth, strict=True)))
        excess = mapped(excess, lambda c: sp.factor(average(c)))
        return combined((1, mean), (1, power_series(excess, lambda k: sp.Rational((-1) ** (k + 1), k))))
