"""⟨⟨Z²⟩⟩ for several vectors, real spins and teachers, with both replicas written out.

Nothing here knows of a tilt, a proximal map or a field between the replicas. The exponent G of the couplings, the
patterns and the energy is a function of all overlaps. Its slopes are the conjugates, under which the spins of both
replicas at one site are summed.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy  # which loads `scipy.stats` only when it is used
import sympy as sp
from scipy import optimize, special

from replicatk.errors import TooLarge
from replicatk.semantics.channels import Entry, PatternChannel, PatternField, SiteChannel, entries_in
from replicatk.semantics.couplings import covariance_of
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.verify.statics.traces import MAX_TERMS
from replicatk.verify.subject import NoValue

Numbers = Mapping[sp.Basic, float]

# The nodes of a Gaussian entry or label, those of all real spins of one replica together, and the most of one spin.
_GAUSSIAN_NODES, _REAL_NODES, _NODES_OF_ONE_SPIN = 14, 900, 240
# A real spin is followed up to this many times the root of its mean square, or of 1.
_REACH = 7
# A central difference over this step balances its error against rounding.
_STEP = 1e-5
# Fields whose covariance has an eigenvalue below this share of the largest have no density by which to weigh them.
_SINGULAR = 1e-9
# The error of a sphere's multiplier. The trace is stationary in it.
_MULTIPLIER_ERROR = 1e-6


class Combinations(NamedTuple):
    """Each combination of the values of some entries, with the logarithm of its weight."""

    values: dict[sp.Basic, np.ndarray]
    logs: np.ndarray


def _combined(rules: Mapping[Entry, tuple[np.ndarray, np.ndarray]]) -> Combinations:
    places = np.array(list(itertools.product(*(range(len(nodes)) for nodes, _ in rules.values()))), dtype=int)
    values = {entry: nodes[places[:, k]] for k, (entry, (nodes, _)) in enumerate(rules.items())}
    logs = sum((np.log(weights[places[:, k]]) for k, (_, weights) in enumerate(rules.values())), np.zeros(len(places)))
    return Combinations(values, logs)


def _evaluated(expr: sp.Expr, values: Mapping[sp.Basic, np.ndarray | float]) -> np.ndarray:
    function = sp.lambdify(list(values), expr, ["scipy", "numpy"], dummify=True)
    return np.asarray(function(*values.values()), dtype=float)


class TwoReplicas:
    """At `overlaps` that are the same in both replicas. `draws` Sobol points stand for the fields of a pattern."""

    def __init__(self, h: Hamiltonian, parameters: Numbers, temperature: float, overlaps: Numbers, draws: int) -> None:
        self._h, self._parameters, self._beta, self._overlaps = h, dict(parameters), 1 / temperature, dict(overlaps)
        self._patterns = [self._drawn_fields(channel, draws) for channel in h.patterns]

    def _number(self, expr: sp.Expr, overlaps: Numbers | None = None) -> float:
        return float(sp.sympify(expr).xreplace({**self._parameters, **(overlaps or {})}))

    def _rule(self, entry: Entry, real_nodes: int = 0, reach: float = 0) -> tuple[np.ndarray, np.ndarray]:
        if entry.values:
            values, weights = np.array([list(map(self._number, outcome)) for outcome in entry.outcomes]).T
            return values, weights
        if not entry.is_spin:
            nodes, weights = special.roots_hermitenorm(_GAUSSIAN_NODES)
            return nodes, weights / weights.sum()
        low, high = (-reach, reach) if entry.is_spherical else map(self._number, entry.vector.between)
        edges = np.linspace(max(low, -reach), min(high, reach), real_nodes + 1)
        return (edges[1:] + edges[:-1]) / 2, np.diff(edges)

    def _disorder(self, entries: Sequence[Entry], is_frozen: bool) -> Combinations:
        return _combined({entry: self._rule(entry) for entry in entries if entry.is_frozen == is_frozen})

    def _covariance(self, fields: Sequence[tuple[PatternField, int]], overlaps: Numbers) -> np.ndarray:
        """Of some fields on one pattern, each with its replica."""

        def between(first: PatternField, second: PatternField, are_together: bool) -> float:
            if first.family != second.family:
                return 0.0
            species, product = self._h.species_of(first.vector.size), first.vector.function * second.vector.function
            if first.vector.is_fixed and second.vector.is_fixed:
                nodes = self._disorder(entries_in(product), is_frozen=True)
                return float((np.exp(nodes.logs) * _evaluated(product, self._parameters | nodes.values)).sum())
            if first.vector.is_fixed or second.vector.is_fixed:
                return overlaps[species.average_of(product).symbol]
            matrix = species.self_overlaps if are_together else species.overlaps
            return self._number(
                matrix[species.vectors.index(first.vector), species.vectors.index(second.vector)], overlaps
            )

        return np.array([[between(first, second, a == b) for second, b in fields] for first, a in fields])

    def _drawn_fields(self, channel: PatternChannel, draws: int) -> "_Pattern":
        fields = [(field, replica) for field in channel.fields for replica in range(1 if field.vector.is_fixed else 2)]
        variances, axes = np.linalg.eigh(covariance := self._covariance(fields, self._overlaps))
        if not variances.min() > _SINGULAR * variances.max():
            raise NoValue
        uniforms = scipy.stats.qmc.Sobol(len(fields), seed=0).random(draws)
        drawn = special.ndtri(uniforms) * np.sqrt(variances) @ axes.T
        frozen, tilted = (self._disorder(channel.disorder, is_frozen) for is_frozen in (True, False))
        if len(frozen.logs) * len(tilted.logs) * draws > MAX_TERMS:
            raise TooLarge("a pattern has too many labels for brute force")
        labels = {x: nodes[:, None, None] for x, nodes in frozen.values.items()}
        labels |= {x: nodes[:, None] for x, nodes in tilted.values.items()}
        logs = np.zeros((len(frozen.logs), 1, draws)) + tilted.logs[:, None]
        for replica in range(2):
            own = {
                x.variable: u for (x, a), u in zip(fields, drawn.T, strict=True) if a == replica or x.vector.is_fixed
            }
            logs = logs - self._beta * _evaluated(channel.energy, {**self._parameters, **labels, **own})
        logs = special.logsumexp(logs, axis=1) - scipy.stats.multivariate_normal(cov=covariance).logpdf(drawn)
        return _Pattern(fields, drawn, logs, np.exp(frozen.logs))

    def exponent(self, overlaps: Numbers) -> float:
        """G. The fields of a pattern stay where they were drawn, and are weighed for these overlaps."""
        h = self._h
        across = covariance_of(h.couplings, h.overlap)
        within = across.xreplace(
            {q: x for own in h.species for q, x in zip(own.overlaps, own.self_overlaps, strict=True)}
        )
        found = self._number(self._beta**2 * (within + across) - 2 * self._beta * h.site_energy, overlaps)
        for channel, (fields, drawn, logs, shares) in zip(h.patterns, self._patterns, strict=True):
            densities = scipy.stats.multivariate_normal(cov=self._covariance(fields, overlaps)).logpdf(drawn)
            first = scipy.stats.multivariate_normal(cov=self._covariance(fields, self._overlaps)).logpdf(drawn)
            means = special.logsumexp(logs + densities, axis=1) - special.logsumexp(densities - first)
            found += self._number(channel.size) * shares @ means
        return found

    def _slope(self, symbol: sp.Basic) -> float:
        above, below = (self.exponent(self._overlaps | {symbol: self._overlaps[symbol] + x}) for x in (_STEP, -_STEP))
        return (above - below) / (2 * _STEP)

    def traced(self) -> tuple[float, dict[sp.Basic, float]]:
        """f, and the overlaps that the sites give back."""
        exponent, returned = self.exponent(self._overlaps), dict[sp.Basic, float]()
        for species in self._h.species:
            size, own = self._number(species.size), overlaps_of(species)
            conjugates = {symbol: self._slope(symbol) / size for symbol in own}
            trace, means = self._site(species, conjugates)
            exponent += size * (trace - sum(conjugates[x] * self._overlaps[x] for x in own))
            returned |= means
        return -exponent / (2 * self._beta), returned

    def _site(self, species: SiteChannel, conjugates: Numbers) -> tuple[float, dict[sp.Basic, float]]:
        """The mean logarithm of the sum over both replicas and the tilted disorder, and the mean of each overlap."""
        real = [spin for spin in species.variables if not spin.values]
        squares = [abs(self._overlaps.get(x, 1)) for x in species.self_overlaps.diagonal()]
        # An even number for each real spin.
        count = min(2 * round(_REAL_NODES ** (1 / max(len(real), 1)) / 2), _NODES_OF_ONE_SPIN)
        reach = _REACH * np.sqrt(max(1, *squares))
        states = _combined({spin: self._rule(spin, count, reach) for spin in species.variables})
        frozen, tilted = (self._disorder(species.disorder, is_frozen) for is_frozen in (True, False))
        spheres = [spin for spin in real if spin.is_spherical]
        if len(spheres) > 1 or len(frozen.logs) * len(tilted.logs) * len(states.logs) ** 2 > MAX_TERMS:
            raise TooLarge("a site has too many spins and kinds of disorder for brute force")

        # The axes are the frozen disorder, the tilted disorder, the first replica and the second.
        given = dict(self._parameters) | {x: nodes[:, None, None, None] for x, nodes in frozen.values.items()}
        given |= {x: nodes[:, None, None] for x, nodes in tilted.values.items()}
        first, second = (
            given | {x: nodes[axis] for x, nodes in states.values.items()} for axis in (np.s_[:, None], np.s_[:])
        )
        values = {}
        for symbol, (left, right) in overlaps_of(species).items():
            there, back = (_evaluated(left, a) * _evaluated(right, b) for a, b in ((first, second), (second, first)))
            values[symbol] = (there + back) / 2
        logs = np.zeros((len(frozen.logs), 1, 1, 1)) + tilted.logs[:, None, None] + states.logs[:, None] + states.logs
        logs = logs + sum(conjugates[x] * value for x, value in values.items())
        norms = sum(((first[x] ** 2 + second[x] ** 2) / 2 for x in spheres), np.zeros(1))

        def trace(multiplier: float) -> float:
            return np.exp(frozen.logs) @ special.logsumexp(logs - multiplier * (norms - len(spheres)), axis=(1, 2, 3))

        multiplier = optimize.minimize_scalar(trace, bracket=(1, 2), tol=_MULTIPLIER_ERROR).x if spheres else 0.0
        weights = special.softmax(logs - multiplier * norms, axis=(1, 2, 3)) * np.exp(frozen.logs)[:, None, None, None]
        # The sphere has the total weight 1, where its surface has the entropy ½ ln 2πe.
        surface = len(spheres) * (np.log(2 * np.pi) + 1)
        return trace(multiplier) - surface, {x: float((weights * value).sum()) for x, value in values.items()}


class _Pattern(NamedTuple):
    """Drawn fields, with ln(weight/density) of each for each value of the frozen labels, and the shares of those."""

    fields: list[tuple[PatternField, int]]
    drawn: np.ndarray
    logs: np.ndarray
    shares: np.ndarray


def overlaps_of(species: SiteChannel) -> dict[sp.Basic, tuple[sp.Expr, sp.Expr]]:
    """Each order parameter is the mean of a function in one replica times a function in the other."""
    found = {average.symbol: (average.function, sp.S.One) for average in species.averages}
    for (k, first), (j, second) in itertools.combinations_with_replacement(enumerate(species.vectors), 2):
        found[species.overlaps[k, j]] = first.function, second.function
        if species.self_overlaps[k, j].is_Symbol:
            found[species.self_overlaps[k, j]] = first.function * second.function, sp.S.One
    return found
