"""Phases whose states are single configurations, as for listed spins under a potential with a jump.

f then changes as √χ, so it has an extremum at χ = 0, which the recursion cannot reach. But a block of x equal replicas
is one replica at the temperature T/x. So f is that of a symmetric solution which is that much warmer, under the same
tilt n/T. The best x is that at which its spins have no entropy. At n > 0 the block may also hold all n replicas.
"""

import functools
from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from replicatk.codegen.statics.functions import RowFunction
from replicatk.codegen.statics.translation import Translation
from replicatk.language.symbols import T
from replicatk.numerics.formulas.graph import argument
from replicatk.replica.entries import corners
from replicatk.replica.theory import Theory
from replicatk.solvers.equilibrium.phase import SymmetricPhase
from replicatk.solvers.equilibrium.problem import warm_system
from replicatk.solvers.parisi.point import StepLandscape, StepPoint
from replicatk.solvers.parisi.sequence import StepSequence
from replicatk.solvers.saddle.report import tree_solution
from replicatk.solvers.saddle.starts import starts
from replicatk.solvers.saddle.system import TreeSystem, positive_first
from replicatk.solvers.solution import Solution

# The factor by which the temperature grows, in the search for the one without entropy.
_WARMER = 1.05
# A potential jumps if it changes by more than the second of these across the first, in natural units.
_ACROSS, _JUMP = 1e-12, 1e-6
# In typical energies, what the recursion leaves of a slope of f at the least χ.
_NOISE = 1e-6


def can_freeze(landscape: StepLandscape) -> bool:
    """A prior, or a T in the energy, would not go to the temperature T/x with the rest."""
    h = landscape.theory.hamiltonian
    is_plain = not (h.sites.is_spherical or h.spins.is_weighted or h.expr.has(T))
    if not (is_plain and landscape.temperature and landscape.tree.divides_by_chi):
        return False
    changes = _changes_at_corners(landscape.theory).at(landscape.p)
    return bool((np.abs(changes) > _JUMP * landscape.units.energy).any())


@functools.lru_cache(maxsize=64)
def _changes_at_corners(theory: Theory) -> RowFunction:
    """That of each potential across each of its corners."""
    arguments, changes = [argument(x) for x in theory.parameters()], []
    formula = Translation(dict(zip(theory.parameters(), arguments, strict=True)))
    for channel in (term.channel for term in theory.patterns):
        for place, _ in corners(channel.energy, channel.variable):
            below, above = (formula.extended({channel.variable: formula(place) + x}) for x in (-_ACROSS, _ACROSS))
            changes.append(above(channel.energy) - below(channel.energy))
    return RowFunction(arguments, changes)


def is_frozen(point: StepPoint) -> bool:
    """Whether it has stopped just short of χ = 0, with one step or none."""
    is_at_the_end = point.chi < 1.01 * point.landscape.units.least_chi
    return point.steps < 2 and is_at_the_end and can_freeze(point.landscape)


def is_at_rest(sequence: StepSequence) -> bool:
    """Whether it has frozen, and all that a further step seems to gain is the noise of so small a χ."""
    noise = _NOISE * sequence.last.landscape.units.energy
    return is_frozen(sequence.last) and not sequence.splits and (sequence.unresolved or 0) < noise


def thermal_entropy(root: SymmetricPhase) -> float:
    assert isinstance(root.system, TreeSystem)
    return float(root.system.code.thermal_entropy(root.points.arguments)[0, 0])


class ReplicaBlocks:
    """The symmetric solutions in which each replica stands for a block of equal ones, close to a `point`."""

    def __init__(self, point: StepPoint) -> None:
        self.landscape, self.system = point.landscape, warm_system(point.landscape.theory)
        self._start = np.append(point.z[: self.landscape.chi_column], point.overlaps[0])

    def warmed(self, temperature: float) -> SymmetricPhase | None:
        p = _warmer(self.landscape, temperature)
        roots, _ = self.system.roots(self._start[None], p[None])
        if not (self.system.admits(roots) & self.system.resolves(roots)).any():
            return None
        self._start = roots.x[0]
        return SymmetricPhase(self.system, roots)

    def _entropy(self, temperature: float) -> float:
        root = self.warmed(temperature)
        return np.nan if root is None else thermal_entropy(root)

    def without_entropy(self, guess: float) -> SymmetricPhase | None:
        """None unless its blocks have between n replicas and 1."""
        coldest = self.landscape.temperature
        warmest = coldest / self.landscape.n if self.landscape.n > 0 else np.inf
        low = high = max(guess / _WARMER, coldest)
        while self._entropy(high) < 0 and high < warmest:
            low, high = high, min(high * _WARMER, warmest)
        if not self._entropy(low) < 0 <= self._entropy(high):
            return None
        return self.warmed(brentq(self._entropy, low, high, xtol=1e-14))


def _warmer(landscape: StepLandscape, temperature: float) -> np.ndarray:
    """The row of parameters at another T, with the same tilt."""
    return np.array([temperature, landscape.n * temperature / landscape.temperature, *landscape.p[2:]])


def as_one_step(warm: SymmetricPhase, landscape: StepLandscape) -> StepPoint:
    """The point that is frozen into the blocks for which this root stands."""
    (*leading, q), temperature = warm.points.x[0], warm.points.p[0, 0]
    return StepPoint.at(landscape, np.array([*leading, landscape.units.least_chi, q, 1 / temperature]))


def annealed(landscape: StepLandscape, near: StepPoint | None = None) -> SymmetricPhase | None:
    """At n > 0, one replica that stands for all n. Its f does not depend on q, which is held at 0."""
    system, p = warm_system(landscape.theory), _warmer(landscape, landscape.temperature / landscape.n)[None]
    x = starts(system, p, False, None)[0] if near is None else near.z[None].copy()
    x[:, system.columns.innermost] = 0
    roots, _ = system.roots(x, np.repeat(p, len(x), axis=0), held=system.columns.innermost)
    order = np.lexsort([*positive_first(roots.x), np.round(roots.f, 11)])
    return SymmetricPhase(system, roots.at(order[:1])) if len(roots) else None


def in_one_block(warm: SymmetricPhase, landscape: StepLandscape) -> StepPoint:
    """The point at which all replicas are the one of `annealed`."""
    return StepPoint.at(landscape, np.append(warm.points.x[0, :-1], landscape.units.least_chi))


def frozen(close: Solution, point: StepPoint) -> Solution:
    """The limit χ → 0 of the solution that is `close` to it at this point."""
    landscape = point.landscape
    if not point.steps:
        root = annealed(landscape, point) if landscape.n > 0 else None
    elif point.fixed[1]:
        root = ReplicaBlocks(point).warmed(1 / point.tilts[1])
    else:
        root = ReplicaBlocks(point).without_entropy(1 / point.tilts[1])
    if root is None:
        return close
    warm = root.solution() if point.steps else _with_q_held(root)
    tilt, temperature = 1 / warm.parameters["T"], landscape.temperature

    shared = [*(x.name for x in close.ansatz.hamiltonian.averages), "q_diag", "f", "energy"]
    values = {name: warm[name] for name in shared} | {"chi": 0.0, "q": warm.q_diag}
    values["entropy"] = (warm.energy - warm.f) / temperature if landscape.n or point.fixed.all() else 0.0
    if point.steps:
        values |= {
            "q": np.array([warm.q, warm.q_diag]),
            "x": np.array([temperature * tilt]),
            "beta_x": np.array([tilt]),
        }
    if "complexity" in close.values:  # it is the entropy of the configurations
        values |= {"state_f": warm.f + thermal_entropy(root) / tilt, "complexity": thermal_entropy(root)}
    # The temperature is known as well as the entropy that fixes it, and all but f change with it.
    error = 10 * (warm.errors["entropy"] + warm.errors["q_diag"]) * max(tilt, 1 / tilt, 1 / temperature)
    errors = {name: 0 * value + error for name, value in values.items()} | {"f": warm.error}
    return replace(close, values={**close.values, **values}, errors={**close.errors, **errors})


def _with_q_held(root: SymmetricPhase) -> Solution:
    system, points = root.system, root.points
    assert isinstance(system, TreeSystem)
    is_held = np.isin(np.arange(points.size), system.columns.innermost)
    jacobian = points.jacobian[0][np.ix_(~is_held, ~is_held)]
    return tree_solution(system.code, system.ansatz, points.x[0], points.p[0], is_held, jacobian)
