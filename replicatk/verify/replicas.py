"""The replica free energy for up to four replicas and an explicit matrix Q, by summing over all their spins.

Nothing is decoupled. Q_ab depends on a XOR b alone, so all replicas are alike and the first `row` gives the matrix.
That covers replica symmetry, one step with blocks of two, and the replicon.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from scipy.special import logsumexp

from replicatk.language.nodes import Inner
from replicatk.language.symbols import N, RandomSymbol, SpinSymbol, declared
from replicatk.verify.checking import NotApplicable, NoValue
from replicatk.verify.energies import Energy, summand
from replicatk.verify.explicit import Explicit
from replicatk.verify.integrals import panels
from replicatk.verify.scope import listed_values

_ENDS = np.array([-12, -8.5, -6, -4, -2, 0, 2, 4, 6, 8.5, 12])
MAX_TERMS, MAX_COMBINATIONS = 4 * 10**7, 20000


def matrix_of(row: np.ndarray) -> np.ndarray:
    labels = np.arange(len(row))
    return row[np.minimum(labels[:, None] ^ labels, len(row) - 1)]


class Trace(NamedTuple):
    """The logarithm of a trace, the law of one replica's variable, and the first row of ⟨x_a x_b⟩."""

    log: Any
    law: np.ndarray
    row: np.ndarray


def traced(points: np.ndarray, log_weights: np.ndarray, couplings: np.ndarray) -> Trace:
    """Σ Π_a weight(x_a) Π_(a<b) exp(coupling_ab x_a x_b), for each row of `log_weights`."""
    size, matrix = len(couplings), matrix_of(couplings)
    if len(log_weights) * len(points) ** min(size, 3) > MAX_TERMS:
        raise NotApplicable(f"{size} replicas and the disorder at a site take over {MAX_TERMS} terms")
    top = log_weights.max(axis=1)
    weights, kernel = np.exp(log_weights - top[:, None]), np.exp(matrix[..., None, None] * np.outer(points, points))
    law, moments = weights, []
    for b in range(1, size):
        rest = [c for c in range(1, size) if c != b]
        cones = [kernel[0, c][:, None] * kernel[b, c] * weights[:, None, None] for c in rest]
        joint = weights[:, :, None] * weights[:, None] * kernel[0, b]
        if cones:
            joint *= (cones[0] if size == 3 else (cones[0] @ kernel[*rest]) * cones[1]).sum(axis=-1)
        law = joint.sum(axis=2)
        moments.append(joint @ points @ points)
    total = law.sum(axis=1, keepdims=True)
    return Trace(np.log(total[:, 0]) + size * top, law / total, np.column_stack([law @ points**2, *moments]) / total)


class Replicas:
    """`corners` are where a pattern's potential bends. `nodes` sets the accuracy of all quadratures."""

    def __init__(self, expr: sp.Expr, sample: Explicit, corners: Sequence[float], nodes: int) -> None:
        self.energy, self.corners, self.nodes = Energy(expr, sample), corners, nodes
        (self.spins,), self.parameters = declared(SpinSymbol, expr), sample.in_floats()
        self.norm = Inner(self.spins, (), self.spins)
        self.is_spherical = not self.spins.values
        self.points = np.array(listed_values(self.spins, self.parameters) or np.linspace(-10, 10, 7 * nodes))
        self._lay_out(declared(RandomSymbol, expr))

    def _lay_out(self, symbols: list[RandomSymbol]) -> None:
        """A grid with the axes (frozen disorder, tilted disorder, spin)."""
        rows = {s: s.condensed if s.period.has(N) else len(np.atleast_2d(self.parameters[s])) for s in symbols}
        owners = [s for s in sorted(symbols, key=lambda s: not s.is_frozen) for _ in range(rows[s])]
        listed = math.prod(len(s.values) or 1 for s in owners)
        most = (MAX_COMBINATIONS / listed) ** (1 / max(sum(not s.values for s in owners), 1))
        if most < 7 and (most < 1 or not all(s.values for s in owners)):
            raise NotApplicable(f"the disorder at a site takes over {MAX_COMBINATIONS} combinations of values")
        normal = np.polynomial.hermite_e.hermegauss(int(min(most / 10, 2.6) * self.nodes))
        if most > 500 and not self.is_spherical:  # there is room to resolve corners at round values
            points, weights = panels(np.arange(-self.nodes - 2, self.nodes + 2.1, 0.5), self.nodes // 2 + 1)
            normal = points, weights * np.exp(-(points**2) / 2)
        laws = [(listed_values(s, self.parameters), np.ones(len(s.values))) if s.values else normal for s in owners]
        self._frozen, self._tilted = (
            np.prod(
                [
                    *itertools.product(
                        *(w / w.sum() for s, (_, w) in zip(owners, laws, strict=True) if s.is_frozen == kind)
                    )
                ],
                axis=1,
            )
            for kind in (True, False)
        )
        *entries, spins = (x.ravel() for x in np.meshgrid(*(x for x, _ in laws), self.points, indexing="ij"))
        arrays = {s: [x for x, owner in zip(entries, owners, strict=True) if owner == s] for s in symbols}
        self.grid = self.parameters.changed(
            {s: x if s.period != 0 else x[0] for s, x in arrays.items()} | {self.spins: spins, N: len(spins)}
        )

    def site(self, exponent: np.ndarray, couplings: np.ndarray) -> Trace:
        """E_frozen ln E_tilted Tr exp(Σ_a exponent(s_a) + Σ_(a<b) coupling_ab s_a s_b), with its law on the grid."""
        cell = (self.points[1] - self.points[0]) / np.sqrt(2 * math.pi * math.e) if self.is_spherical else 1
        each = traced(self.points, exponent.reshape(-1, len(self.points)) + np.log(cell), couplings)
        logs = each.log.reshape(len(self._frozen), -1) + np.log(self._tilted)
        totals = logsumexp(logs, axis=1, keepdims=True)
        shares = (self._frozen[:, None] * np.exp(logs - totals)).ravel()
        if self.is_spherical and not shares @ each.law[:, [0, -1]].sum(axis=1) < 1e-12:
            raise NoValue
        return Trace(self._frozen @ totals[:, 0], (shares[:, None] * each.law).ravel(), shares @ each.row)

    def pattern(self, exponent: Callable[[np.ndarray], np.ndarray], row: np.ndarray) -> tuple[Trace, np.ndarray]:
        """ln E exp(Σ_a exponent(u_a)) for Gaussian u with the covariance Q, and the exponent at its points."""
        ends = _ENDS * np.sqrt(row[0])
        points, weights = panels(
            np.unique(np.clip(np.nan_to_num([*ends, *self.corners]), ends[0], ends[-1])), self.nodes
        )
        values, inverse = exponent(points), np.linalg.inv(matrix_of(row))
        inside = values > -np.inf
        logs = (values + np.log(weights) - inverse[0, 0] * points**2 / 2)[inside]
        log, law, moments = (x[0] for x in traced(points[inside], logs[None], -inverse[0]))
        if not law[np.abs(points[inside]) > 0.97 * ends[-1]].sum() < 1e-13:
            raise NoValue
        return Trace(log - np.linalg.slogdet(2 * np.pi * matrix_of(row))[1] / 2, law, moments), values[inside]

    def at(self, row: Sequence[float], temperature: float, stiffness: float = 0) -> "Point":
        """With each conjugate at the slope of the energy. On the sphere, Q̂_aa is Q̂_01 less the `stiffness`."""
        return Point(self, np.array(row), temperature, stiffness)


class Point:
    """nφ = G(Q, averages) − ½ Σ Q̂ Q − Σ (conjugate · average) + the trace over a site, where G is `averaged`."""

    def __init__(self, replicas: Replicas, row: np.ndarray, temperature: float, stiffness: float) -> None:
        self.replicas, self.row, size, beta = replicas, row, len(row), 1 / temperature
        energy, inverse = replicas.energy, np.linalg.inv(matrix_of(row))
        self.averaged = size * (beta**2 * energy.covariance(row).sum() / 2 - beta * energy.value)
        self.hats = beta**2 * energy.covariance(row, 1)
        self._energy, self._beta = energy.value, beta
        # Twice the slope of each family's trace in Q.
        self.responses: dict[RandomSymbol, np.ndarray] = {}
        for family, load in energy.loads.items():
            trace, exponent = replicas.pattern(lambda u: -beta * energy.potential(family, u), row)  # noqa: B023
            self.responses[family] = (inverse @ matrix_of(trace.row) @ inverse - inverse)[0]
            self.averaged += load * trace.log
            self.hats = self.hats + load * self.responses[family]
            self._energy -= load * temperature * (trace.law @ exponent)
        sources = {x: -beta * slope for x, slope in energy.slopes.items()}
        if replicas.is_spherical:
            self.hats[0] = self.hats[1] - stiffness
            sources.pop(replicas.norm, None)
        single = self.hats[0] * replicas.grid[replicas.spins] ** 2 / 2
        self.site = replicas.site(single + sum(x * summand(replicas.grid, p) for p, x in sources.items()), self.hats)
        coupled = self.hats @ row / 2 + sum(x * energy.averages[product] for product, x in sources.items())
        self.f = -temperature * ((self.averaged + self.site.log) / size - coupled)

    def mean(self, product: Inner) -> float:
        return float(self.site.law @ summand(self.replicas.grid, product))

    def energy(self, linear: Sequence[Inner], is_linear: Sequence[bool]) -> float:
        """⟨H⟩/N, with the averages and the entries of Q on which it depends linearly at their means."""
        energy = self.replicas.energy
        moves = (energy.slopes[x] * (self.mean(x) - energy.averages[x]) for x in linear if x in energy.slopes)
        couplings = self._beta * energy.covariance(np.where(is_linear, self.site.row, self.row)).sum()
        return float(self._energy + sum(moves) - couplings)
