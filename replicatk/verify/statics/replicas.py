"""The replica free energy for a few replicas and an explicit matrix Q, by summing over all their spins.

Nothing is decoupled, and the replicas need not be alike.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import sympy as sp
from scipy.special import logsumexp

from replicatk.language.nodes import Inner
from replicatk.language.symbols import N, RandomSymbol, SpinSymbol, declared
from replicatk.verify.evaluation.explicit import Explicit
from replicatk.verify.evaluation.grids import hermite, panels
from replicatk.verify.examples.scope import listed_law
from replicatk.verify.statics.energies import ExplicitEnergy, summand
from replicatk.verify.statics.traces import ExplicitTrace, traced
from replicatk.verify.subject import NotApplicable, NoValue

# The ends of the panels for a pattern's field, in its standard deviations.
_ENDS = np.array([-12, -8.5, -6, -4, -2, 0, 2, 4, 6, 8.5, 12])
# Each combination of the disorder at a site takes its own sum over the spins.
MAX_COMBINATIONS = 20000
# A spherical spin is followed up to this size. Evenly spaced points take this many times the nodes of a panel.
_REACH, _EVEN_POINTS = 10, 7
# A Gaussian entry needs room for this many nodes. It fills its room where a panel has the usual number of nodes, and
# scales with that number, but gets no more than so many times as many.
_FEWEST_NODES, _USUAL_NODES, _MOST_PER_NODE = 7, 10, 2.6
# With room for more nodes than this, it gets panels instead, which resolve corners at round values.
_ROOM_FOR_PANELS = 500
# A sum may go on beyond its range if each replica has this much weight at the last points of a spin, or this much
# beyond that share of the range of a field.
_WEIGHT_AT_THE_END, _WEIGHT_IN_THE_TAIL, _TAIL = 1e-12, 1e-13, 0.97


class Replicas:
    """`corners` are where a pattern's potential bends. `nodes` sets the accuracy of all quadratures."""

    def __init__(self, expr: sp.Expr, sample: Explicit, corners: Sequence[float], nodes: int) -> None:
        self.energy, self.corners, self.nodes = ExplicitEnergy(expr, sample), corners, nodes
        (self.spins,), self.parameters = declared(SpinSymbol, expr), sample.in_floats()
        self.norm = Inner(self.spins, (), self.spins)
        self.is_spherical = not self.spins.values
        if self.is_spherical:
            self.points = np.linspace(-_REACH, _REACH, _EVEN_POINTS * nodes)
            self._prior = (self.points[1] - self.points[0]) / np.sqrt(2 * math.pi * math.e)
        else:
            self.points, self._prior = np.array(listed_law(self.spins, self.parameters)).T
        self._patterns: dict[tuple[RandomSymbol, bytes, float], tuple[ExplicitTrace, np.ndarray]] = {}
        self._lay_out(declared(RandomSymbol, expr))

    def _lay_out(self, symbols: list[RandomSymbol]) -> None:
        """A grid with the axes (frozen disorder, tilted disorder, spin)."""
        rows = {s: s.condensed if s.period.has(N) else len(np.atleast_2d(self.parameters[s])) for s in symbols}
        owners = [s for s in sorted(symbols, key=lambda s: not s.is_frozen) for _ in range(rows[s])]
        listed = math.prod(len(s.values) or 1 for s in owners)
        most = (MAX_COMBINATIONS / listed) ** (1 / max(sum(not s.values for s in owners), 1))
        if most < _FEWEST_NODES and (most < 1 or not all(s.values for s in owners)):
            raise NotApplicable(f"the disorder at a site takes over {MAX_COMBINATIONS} combinations of values")
        normal = hermite(int(min(most / _USUAL_NODES, _MOST_PER_NODE) * self.nodes))
        if most > _ROOM_FOR_PANELS and not self.is_spherical:
            points, weights = panels(np.arange(-self.nodes - 2, self.nodes + 2.1, 0.5), self.nodes // 2 + 1)
            normal = points, weights * np.exp(-(points**2) / 2)
        laws = [np.array(listed_law(s, self.parameters)).T if s.values else normal for s in owners]
        shares: dict[bool, np.ndarray] = {True: np.ones(1), False: np.ones(1)}
        for symbol, (_, weights) in zip(owners, laws, strict=True):
            shares[symbol.is_frozen] = np.kron(shares[symbol.is_frozen], weights / weights.sum())
        self._frozen, self._tilted = shares[True], shares[False]
        *entries, spins = (x.ravel() for x in np.meshgrid(*(x for x, _ in laws), self.points, indexing="ij"))
        arrays = {s: [x for x, owner in zip(entries, owners, strict=True) if owner == s] for s in symbols}
        self.grid = self.parameters.changed(
            {s: x if s.period != 0 else x[0] for s, x in arrays.items()} | {self.spins: spins, N: len(spins)}
        )

    def site(self, exponents: np.ndarray, couplings: np.ndarray) -> ExplicitTrace:
        """E_frozen ln E_tilted Tr exp(Σ_a exponent_a(s_a) + Σ_(a<b) coupling_ab s_a s_b), with its laws on the grid."""
        size = len(couplings)
        log_weights = exponents.reshape(size, -1, len(self.points)).swapaxes(0, 1) + np.log(self._prior)
        each = traced(self.points, log_weights, couplings)
        logs = each.log.reshape(len(self._frozen), -1) + np.log(self._tilted)
        totals = logsumexp(logs, axis=1, keepdims=True)
        shares = (self._frozen[:, None] * np.exp(logs - totals)).ravel()
        laws = (shares[:, None, None] * each.laws).swapaxes(0, 1)
        if self.is_spherical and not laws[..., [0, -1]].sum() < _WEIGHT_AT_THE_END * size:
            raise NoValue
        return ExplicitTrace(self._frozen @ totals[:, 0], laws.reshape(size, -1), np.tensordot(shares, each.moments, 1))

    def pattern(self, exponent: Callable[[np.ndarray], np.ndarray], Q: np.ndarray) -> tuple[ExplicitTrace, np.ndarray]:
        """ln E exp(Σ_a exponent(u_a)) for Gaussian u with the covariance Q, and the exponent at its points."""
        ends = _ENDS * np.sqrt(Q.max())
        marks = np.clip(np.nan_to_num([*ends, *self.corners]), ends[0], ends[-1])
        points, weights = panels(np.unique(marks), self.nodes)
        if len(Q) > 4:  # only evenly spaced points have few enough sums
            if self.corners:
                raise NotApplicable("more than four replicas are not summed for a potential with corners")
            points = np.linspace(ends[0], ends[-1], _EVEN_POINTS * self.nodes)
            weights = np.full(len(points), points[1] - points[0])
        values, inverse = exponent(points), np.linalg.inv(Q)
        points, weights, values = (x[values > -np.inf] for x in (points, weights, values))
        logs = values + np.log(weights) - np.outer(inverse.diagonal(), points**2) / 2
        log, laws, moments = (x[0] for x in traced(points, logs[None], -inverse))
        if not laws[:, np.abs(points) > _TAIL * ends[-1]].sum() < _WEIGHT_IN_THE_TAIL * len(Q):
            raise NoValue
        return ExplicitTrace(log - np.linalg.slogdet(2 * np.pi * Q)[1] / 2, laws, moments), values

    def family(self, family: RandomSymbol, Q: np.ndarray, beta: float) -> tuple[ExplicitTrace, np.ndarray]:
        """The same for the potential of a family of αN patterns."""
        if (key := (family, Q.tobytes(), beta)) not in self._patterns:
            self._patterns[key] = self.pattern(lambda u: -beta * self.energy.potential(family, u), Q)
        return self._patterns[key]


class ReplicaPoint:
    """nφ = G(Q, averages) − ½ Σ Q̂ Q − Σ (conjugate · average) + the trace over a site, where G is `averaged`.

    Each conjugate is the slope of G. On the sphere, Q̂_aa is Q̂_01 less the `stiffness`. `energies` holds the site
    averages of each replica, which are those of the sample by default. `added` is a further energy of a site, on the
    grid.
    """

    def __init__(
        self,
        replicas: Replicas,
        Q: np.ndarray,
        temperature: float,
        stiffness: float | np.ndarray,
        energies: Sequence[ExplicitEnergy] = (),
        added: np.ndarray | float = 0.0,
    ) -> None:
        if not Q.diagonal().all():
            raise NoValue
        self.replicas, self.Q, self._beta = replicas, Q, 1 / temperature
        size, beta, energy, inverse = len(Q), self._beta, replicas.energy, np.linalg.inv(Q)
        energies = energies or [energy] * size
        self.averaged = beta**2 * energy.covariance(Q).sum() / 2 - beta * sum(x.value for x in energies)
        self.hats = beta**2 * energy.covariance(Q, 1)
        self._potential = 0.0
        # Twice the slope of each family's trace in Q.
        self.responses: dict[RandomSymbol, np.ndarray] = {}
        for family, load in energy.loads.items():
            trace, exponent = replicas.family(family, Q, beta)
            self.responses[family] = inverse @ trace.moments @ inverse - inverse
            self.averaged += load * trace.log
            self.hats += load * self.responses[family]
            self._potential -= load * temperature * (trace.laws[0] @ exponent)
        if replicas.is_spherical:
            np.fill_diagonal(self.hats, self.hats[0, 1] - stiffness)
        exponents = np.outer(self.hats.diagonal(), replicas.grid[replicas.spins] ** 2 / 2)
        coupled = (self.hats * Q).sum() / 2
        for product in (x for x in energy.averages if not (replicas.is_spherical and x == replicas.norm)):
            sources = np.array([-beta * x.slopes[product] for x in energies])
            exponents += np.outer(sources, summand(replicas.grid, product))
            coupled += sources @ [x.averages[product] for x in energies]
        self.site = replicas.site(exponents - beta * added, self.hats)
        self.f = -temperature * (self.averaged + self.site.log - coupled) / size

    def means(self, product: Inner) -> np.ndarray:
        """In each replica."""
        return self.site.laws @ summand(self.replicas.grid, product)

    def energy(self, linear: Sequence[Inner], is_linear: Sequence[bool]) -> float:
        """⟨H⟩/N for replicas that are alike, with the averages and the entries of a row of Q on which it depends
        linearly at their means."""
        energy = self.replicas.energy
        moves = (energy.slopes[x] * (self.means(x)[0] - energy.averages[x]) for x in linear if x in energy.slopes)
        couplings = self._beta * energy.covariance(np.where(is_linear, self.site.moments[0], self.Q[0])).sum()
        return float(energy.value + self._potential + sum(moves) - couplings)
