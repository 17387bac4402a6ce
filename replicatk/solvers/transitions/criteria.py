"""Transitions at which a solution gains or loses steps, and capacities: zeros of one number along a line."""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from replicatk.errors import UnsupportedModel
from replicatk.language.symbols import T, n
from replicatk.semantics.parameters import Values
from replicatk.solvers.equilibrium.freezing import thermal_entropy
from replicatk.solvers.equilibrium.phase import SteppedPhase
from replicatk.solvers.equilibrium.phases import Phases
from replicatk.solvers.equilibrium.problem import EquilibriumProblem
from replicatk.solvers.equilibrium.ranking import ranked_root
from replicatk.solvers.parisi.point import StepPoint
from replicatk.solvers.parisi.reports import padded, point_solution
from replicatk.solvers.parisi.sequence import StepSequence
from replicatk.solvers.parisi.splitting import Cut, Scan, peaks, scanned, upward_crossings, with_cuts
from replicatk.solvers.solution import Solution

# A replicon that stays at 0, as in a spherical model with pair couplings, counts as negative.
MARGINAL_REPLICON = 1e-11
# Each dip of a criterion is looked into a few times, and then for as long as it is not flat: a neighbour is this many
# times further from 0. Even a cusp then stays well clear of 0. The last halving leaves 1e-7 of the range.
_FIRST_HALVINGS, _FLAT, _MOST_HALVINGS = 3, 1.2, 20
# Spins whose q is this close to q_diag have frozen already. Their entropy is all but 0 on a whole stretch.
_FROZEN = 1e-3
# A criterion is not known better than this.
_ZERO = 1e-8
# What rounding leaves of a tie between two criteria, and of the residual of a new level.
_TIE, _ZERO_RESIDUAL = 1e-9, 1e-11
# In s, a zero is located roughly and then finely. A criterion above the last number at the rough one has jumped.
_ROUGH, _FINE, _JUMP = 1e-4, 1e-12, 0.02
# The distances in s at which the two sides of a zero are looked at.
_NEAR, _FAR = 1e-5, 1e-3


class Criterion(NamedTuple):
    """Positive on one side of the transition and negative on the other, or NaN where there is no solution."""

    value: float
    # None if this cannot be the transition, whatever the value.
    solution: Callable[[], Solution] | None = None


def _symmetric(
    problem: EquilibriumProblem, values: Values, measure: Callable[[Scan], Iterator[tuple[float, Cut]]]
) -> Criterion:
    """The replicon of the symmetric solution, or the lowest value that `measure` finds for a new level."""
    phases = Phases(replace(problem, breaks=None), values)
    if not (roots := phases.roots(values)):
        return Criterion(np.nan)
    root = ranked_root(problem, values) or min(roots, key=lambda root: root.f)
    point, own = phases.point(root), Criterion(max(root.points.replicon[0], -1) - MARGINAL_REPLICON, root.solution)
    if own.value <= 0 or values[n] >= 1 or not point.landscape.tree.has_noise:
        return own
    value, cut = min((found for scan in scanned(point) for found in measure(scan)), default=(np.inf, None))
    if measure is _gains and values[T] and problem.hamiltonian.spins.values:
        # The gain of a level whose states are single configurations, which the probes may not reach.
        entropy = thermal_entropy(root) - point.observables.get("log_prior", 0)
        if entropy < -_ZERO or values[T] * point.chi > _FROZEN * point.q_diag:
            own = own._replace(value=min(own.value, entropy))
    if cut is None or value > own.value + _TIE:
        return own
    split = with_cuts(point, [cut])
    return Criterion(value, lambda: point_solution(split.holding(-1, True), problem.stepped(values, (None,)).ansatz))


def _gains(scan: Scan) -> Iterator[tuple[float, Cut]]:
    """Static: the new level starts to raise f."""
    return ((-cut.gain / scan.plateau.point.landscape.units.energy**2, cut) for cut in peaks(scan))


def _folds(scan: Scan) -> Iterator[tuple[float, Cut]]:
    """Dynamic: the equation of a new level at x = 1 gains a root. The slope of its residual is its replicon."""
    plateau, shares, probes, _ = scan
    if plateau.index == 0:
        return
    if probes[-1].residual < -_ZERO_RESIDUAL:  # the root lies beyond the last probe
        yield probes[-1].residual, Cut(plateau.index, shares[-1])
    for bracket in upward_crossings(shares, [probe.replicon for probe in probes]):
        share = brentq(lambda x: plateau.probe(x).replicon, *bracket, xtol=1e-13)
        yield plateau.probe(share).residual, Cut(plateau.index, share)


def _stepped(problem: EquilibriumProblem, values: Values, quantity: str) -> Criterion:
    """The innermost replicon, or the entropy, of the solution with the steps of the ansatz or else with one."""
    phases = Phases(replace(problem, breaks=problem.breaks or (None,)), values)
    if not isinstance(phase := phases.best(), SteppedPhase):
        return Criterion(np.nan)
    last = phase.sequence.last
    value = float(last.values.replicons[-1] if quantity == "replicon" else last.observables.get(quantity, np.nan))
    if quantity == "replicon" and last.steps < len(phases.template):  # the steps have merged
        return Criterion(1.0 if value > 0 else max(value, -1))
    return Criterion(max(value, -1), lambda: phases.solution(phase))


def _jamming(problem: EquilibriumProblem, values: Values) -> Criterion:
    """Hard constraints on the sphere. At T = 0 all their terms of f go as 1/χ, so χ can vanish only where f does."""
    system = problem.stepped(values := {**values, T: 0.0}, problem.breaks or ())
    template = system.fixed_tilts(system.row(values))
    sequence = StepSequence(StepPoint(problem.landscape(values), np.ones(1), np.ones(1, dtype=bool)), template)
    while not sequence.is_finished:
        sequence.add_step()

    def solution() -> Solution:
        found = padded(point_solution(sequence.last, system.ansatz), sequence.last, template)
        if problem.breaks is None and not found.stable:
            raise needs_steps("capacity", sequence.last.landscape.described)
        scaled = {name: x for name, x in found.values.items() if name != "beta_x"} | {"chi": 0.0}
        return replace(found, values=scaled | ({"chi_beta_x": found.beta_x} if found.steps else {}))

    # Far from the capacity f may have no maximum in the breaks, but has its sign with fewer steps too.
    return Criterion(-sequence.last.f, solution if (sequence.unresolved or 0) < _ZERO else None)


def needs_steps(kind: str, where: str) -> UnsupportedModel:
    """A Hamiltonian stands for its equilibrium, so a line of the symmetric solution holds only where that is it."""
    return UnsupportedModel(
        f"replica symmetry is broken at this {kind} point, {where}, so its place depends on the number of steps. "
        "Pass `rk.replicate(H).ansatz(steps=k)`, and compare a few k."
    )


CRITERIA: dict[str, Callable[[EquilibriumProblem, Values], Criterion]] = {
    "static": functools.partial(_symmetric, measure=_gains),
    "dynamic": functools.partial(_symmetric, measure=_folds),
    "gardner": functools.partial(_stepped, quantity="replicon"),
    "replicon": functools.partial(_stepped, quantity="replicon"),
    "zero_entropy": functools.partial(_stepped, quantity="entropy"),
    "capacity": _jamming,
}


def criterion_of(problem: EquilibriumProblem, kind: str, values: Values) -> Criterion:
    problem.check(values)
    return CRITERIA[kind](problem, values)


@np.errstate(divide="ignore", invalid="ignore")
def zeros(
    criterion_at: Callable[[Values], Criterion], at: Callable[[float], Values], places: np.ndarray
) -> list[tuple[float, Callable[[], Solution]]]:
    """The places between 0 and 1 at which the criterion for the values `at` that place passes through zero.

    Where it is refused, f does not exist. That is an error only if it is so everywhere.
    """
    refusals = []

    @functools.cache
    def criterion(place: float) -> Criterion:
        try:
            return criterion_at(at(place))
        except UnsupportedModel as refusal:
            refusals.append(refusal)
            return Criterion(np.nan)

    samples = list(places)
    if all(np.isnan(criterion(place).value) for place in samples) and len(refusals) == len(samples):
        raise refusals[0]
    for halving in range(_MOST_HALVINGS):  # two zeros can lie between samples, where the criterion comes closest to 0
        values = np.pad([criterion(place).value for place in samples], 1, mode="reflect")
        left, right = values[:-2] / values[1:-1], values[2:] / values[1:-1]
        is_open = halving < _FIRST_HALVINGS or np.maximum(left, right) > _FLAT
        dips = np.flatnonzero((left > 1) & (right > 1) & is_open & (np.abs(values[1:-1]) > _ZERO))
        between = [(samples[j] + samples[k]) / 2 for j in dips for k in (j - 1, j + 1) if 0 <= k < len(samples)]
        samples = sorted({*samples, *between})

    def zero(low: float, high: float, tolerance: float) -> float:
        return float(brentq(lambda x: np.nan_to_num(criterion(x).value, nan=-1), low, high, xtol=tolerance))

    def rises_from(place: float) -> bool:
        """An entropy that dies out exponentially, as in a strong field, reaches 0 only by rounding."""
        around = np.clip(place + np.array([-_NEAR, _NEAR, -_FAR, _FAR]), 0, 1)
        return any(criterion(x).value > 10 * MARGINAL_REPLICON for x in around)

    found = []
    for low, high in itertools.pairwise(samples):
        # A criterion can also jump, as one phase replaces another, or vanish as the steps merge.
        if criterion(low).value * criterion(high).value <= 0 and abs(criterion(zero(low, high, _ROUGH)).value) < _JUMP:
            place = zero(low, high, _FINE)
            beside = (criterion(x) for x in np.clip([place - _NEAR, place + _NEAR], 0, 1))
            value, solution = criterion(place)
            if abs(value) < _ZERO and solution and all(x.solution for x in beside) and rises_from(place):
                found.append((place, solution))
    return found
