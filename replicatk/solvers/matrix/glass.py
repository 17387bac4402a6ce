"""Breaking the replica symmetry of one phase: with the steps of an ansatz, or with as many as equilibrium needs."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import sympy as sp

from replicatk.codegen.statics.functions import RowFunction
from replicatk.errors import InvalidInput, NoSolution, UnsupportedModel
from replicatk.language.symbols import T
from replicatk.numerics.extrapolation import limit
from replicatk.numerics.floats import TINY
from replicatk.replica.matrix.ansatz import check_breakable
from replicatk.runtime.progress import progress_bar
from replicatk.solvers.matrix.freezing import frozen, has_negative_entropy, may_freeze
from replicatk.solvers.matrix.phase import stepped_solutions, with_empty_steps
from replicatk.solvers.matrix.request import Request
from replicatk.solvers.matrix.steps import LevelUnknowns
from replicatk.solvers.matrix.system import MatrixSystem
from replicatk.solvers.overlap_curve import OverlapCurve
from replicatk.solvers.parisi.relaxation import relaxed
from replicatk.solvers.parisi.reports import POWERS
from replicatk.solvers.parisi.smoothing import Staircase, converged_curve
from replicatk.solvers.saddle.system import MARGINAL, Saddles
from replicatk.solvers.solution import CONTINUOUS, WEAK, Solution

# The limit of many steps is taken from at most this many.
_MOST_STEPS = 14
# Overlaps that agree to this share lie on the Nishimori line.
_MATCHED = 1e-7
# The shares of the way to the next level by which a new one starts: for a step that grows from nothing, and a jump.
_GENTLE, _SUDDEN = 0.3, 0.95
# A gap at x = 1 that has closed to the first share is none. One that keeps the second share in a step may have a root.
_NO_JUMP, _ALL_BUT_AT_REST = 0.02, 0.9
# A break at x = 1 is held this share below it.
_BELOW_ONE = 1e-9
# The gain of f from a replicon −λ that is too weak to resolve goes as λ^(5/2) without a field, and is less in one.
_WEAK_POWER = 2.5
# A break at x = 1 may exceed 1/T by this share, once it is divided by T.
_ROUNDING = 1e-14
# Below this replicon a further step gains enough to be resolved, so a search that finds none has failed.
_CLEARLY_UNSTABLE = -1e-4
# A break that leaves x = 1 starts at this share of the way from n to 1.
_RELEASED = 0.9
# Each new step costs a relaxation, so one is tried in only so many levels, from the most unstable on.
_LEVELS_TRIED = 2


def is_symmetric(system: MatrixSystem, solution: Solution) -> bool:
    """Whether replica symmetry is known to hold: for a convex energy, without any noise, and for a matched posterior.

    In that the teacher is one more replica, so M = q and q_diag = ρ.
    """
    h = system.hamiltonian
    if system.regime.is_convex or not (h.couplings or h.patterns):
        return True
    if not all(len(species.teachers) == len(species.vectors) for species in h.species):
        return False
    learnt = [solution[average.symbol] for x in system.setting.theory.species for row in x.learnt for average in row]
    blocks = [[h.vectors.index(vector) for vector in species.vectors] for species in h.species]
    q, q_diag = (
        [x for own in blocks for x in np.atleast_2d(solution[name])[np.ix_(own, own)].flat] for name in ("q", "q_diag")
    )
    rho = system.teacher_overlaps.at(np.append(list(solution.parameters.values()), 0))
    pairs = (np.sort(np.abs(np.array(pair))) for pair in ((learnt, q), (rho, q_diag)))
    return max(q) > _MATCHED * max(q_diag) and all(np.abs(a - b).max() < _MATCHED * max(q_diag) for a, b in pairs)


def broken(request: Request, system: MatrixSystem, root: Saddles, symmetric: Solution, tol: float) -> Solution:
    """The phase of this root. `symmetric` is its solution without steps."""
    is_final = is_symmetric(system, symmetric) or system.on_floor(root).any()
    if request.breaks:
        template = _template(request, system, root.p[0])
        point = LevelUnknowns.of(system, root) if is_final else _with_template(LevelUnknowns.of(system, root), template)
        return with_empty_steps(
            solution_of(request, point) if point.steps else symmetric, point.tilts, point.fixed, template
        )
    if is_final:
        return symmetric
    try:
        check_breakable(request.setting.theory)
    except UnsupportedModel as refusal:
        if "replicon" not in symmetric.instabilities and not has_negative_entropy(system, symmetric, root):
            return symmetric
        raise UnsupportedModel(
            f"at {system.described(root.p[0])} the symmetric solution is not the true one: {refusal}"
        ) from None
    if may_freeze(system, root.p[0]):
        if has_negative_entropy(system, symmetric, root) or not root.p[0, 0]:
            return frozen(request, system, root)
        if "replicon" not in symmetric.instabilities:
            return symmetric
    found = _with_all_steps(request, LevelUnknowns.of(system, root), symmetric, tol)
    if has_negative_entropy(system, found):
        raise NoSolution(
            f"at {system.described(root.p[0])} the best solution that was found has a negative entropy, so the "
            "equilibrium is frozen. Move further from the point where that sets in."
        )
    return found


def solution_of(request: Request, point: LevelUnknowns) -> Solution:
    fixed = (1 + np.flatnonzero(point.fixed[1:-1])).tolist()
    (found,) = stepped_solutions(request, point.system, point.root, fixed)
    if not isinstance(found, Solution):
        raise found
    return found


def _template(request: Request, system: MatrixSystem, p: np.ndarray) -> np.ndarray:
    """The tilt of each break of the ansatz, with NaN for a free one."""
    breaks, (temperature, n) = request.breaks or (), p[:2]
    tilts = RowFunction.of(system.parameters, [sp.nan if x is None else sp.cancel(x / T) for x in breaks]).at(p)
    fixed = tilts[[x is not None for x in breaks]]
    low, high = (n / temperature, 1 / temperature) if temperature else (0, np.inf)
    ends = [low - TINY, *fixed, high * (1 + _ROUNDING)]
    if n >= 1 or not (np.isfinite(fixed).all() and (np.diff(ends) >= 0).all()):
        cold = "" if temperature else " At T = 0 a break is a multiple of `rk.T`."
        raise InvalidInput(
            f"the breaks {list(breaks)} must rise from n to 1, but do not at {system.described(p)}.{cold}"
        )
    return tilts


def _gains(found: LevelUnknowns | None, last: LevelUnknowns) -> bool:
    """f cannot fall as a step is added."""
    return found is not None and found.steps > last.steps and found.f > last.f - last.rounding


def _with_template(point: LevelUnknowns, template: np.ndarray) -> LevelUnknowns:
    """The fixed breaks are added first. Steps that gain nothing are left out."""
    for tilt in template[~np.isnan(template)].clip(max=unit_tilt(point)):
        if tilt > point.tilts[0]:
            level = int(np.searchsorted(point.tilts, tilt)) - 1
            found = [relaxed(point.split(level, tilt, share)) for share in (_GENTLE, _SUDDEN)]
            point = max((x for x in found if x and _gains(x, point)), key=lambda x: x.f, default=point)
    for _ in range(np.count_nonzero(np.isnan(template))):
        if (better := with_free_step(point)) is None:
            if point.replicons.min() < _CLEARLY_UNSTABLE:
                raise _lost(point)
            break
        point = better
    return point


def _lost(point: LevelUnknowns) -> NoSolution:
    return NoSolution(
        f"at {point.system.described(point.p)} the solution with {point.steps} steps is unstable, but none with a "
        f"further step was found. Solve `rk.replicate(H).ansatz(steps={point.steps})`, or fix the breaks."
    )


def with_free_step(point: LevelUnknowns) -> LevelUnknowns | None:
    """None if no further step raises f."""
    return next((found for found in map(relaxed, _free_starts(point)) if _gains(found, point)), None)


def _free_starts(point: LevelUnknowns) -> Iterator[LevelUnknowns]:
    """A new level settles at a break that is held, before that break is set free."""
    unstable = [level for level in np.argsort(point.replicons).tolist() if point.replicons[level] < -MARGINAL]
    if point.steps > 1 and len(unstable) > 1 and not point.fixed[1:-1].any():
        yield point.resampled()
    if not point.steps and (glass := at_unit_break(point)) is not None and glass.by_tilt[0] < 0:
        yield glass.released(1, point.tilts[0] + _RELEASED * (point.tilts[-1] - point.tilts[0]))
    trials = [(level, tilt, _GENTLE) for level in unstable[:_LEVELS_TRIED] for tilt in point.tilts_within(level)]
    if not point.steps and not point.p[0]:  # at T = 0 there is no x = 1 at which a sudden glass would show
        trials += [(0, tilt, _SUDDEN) for tilt in point.tilts_within(0)]
    for level, tilt, share in trials:
        if _gains(found := relaxed(point.split(level, tilt, share), roughly=True), point):
            assert found is not None
            yield found.released(level + 1, tilt)


def unit_tilt(point: LevelUnknowns) -> float:
    """That of a break at x = 1."""
    return point.tilts[-1] * (1 - _BELOW_ONE)


def at_unit_break(point: LevelUnknowns) -> LevelUnknowns | None:
    """The root with one step at x = 1, which exists below the dynamic transition. It leaves f as it is."""
    if not point.p[0] or point.p[1] >= 1:
        return None
    # So only its gap is unknown. State evolution closes that from the widest, and stops at the first root.
    share = np.full(point.variances.shape[1], _SUDDEN)
    while share.max() > _NO_JUMP:
        trial = point.split(0, unit_tilt(point), share)
        column = trial.system.diagonal("gap1")
        ratios = np.nan_to_num(1 - trial.values.residuals[column] / trial.z[column], nan=1)
        if ratios.max() > _ALL_BUT_AT_REST:
            found = relaxed(trial)
            return found if found is not None and found.steps else None
        share *= ratios.clip(min=0)
    return None


def _with_all_steps(request: Request, point: LevelUnknowns, symmetric: Solution, tol: float) -> Solution:
    """Steps are added until all levels are stable, or the limit of many is known well enough."""
    found, points, better = [symmetric], [point], None
    with progress_bar(_MOST_STEPS, "steps", None) as bar:
        while point.steps < _MOST_STEPS and point.p[1] < 1 and (better := with_free_step(point)) is not None:
            found.append(solution_of(request, point := better))
            points.append(point)
            bar.update()
            if point.replicons.min() >= -MARGINAL or _limit(found).error < tol * max(1, abs(point.f)):
                break
    if point.replicons.min() >= -MARGINAL or found[-1].stable:
        return found[-1]
    # What further steps would gain, if they are too weak to be resolved.
    gain = point.energy * abs(point.replicons.min()) ** _WEAK_POWER
    if point.steps:
        continuous = _limit(found)
        if better is None and gain < continuous.error:
            continuous = _limit(found, gain)
        return replace(continuous, smoothing=functools.cache(functools.partial(_limit_curve, request, points[-2:])))
    if not np.isfinite(gain) or point.p[1] >= 1:
        raise _lost(point)
    # Other quantities move by about the replicon, and the range of q(x) is the root of that.
    shift = gain ** (1 / _WEAK_POWER)
    shifts = {"f": gain, "q": shift**0.5}
    errors = {name: error + shifts.get(name, shift) for name, error in symmetric.errors.items()}
    weak = replace(symmetric, values={**symmetric.values, "replicon": 0.0}, errors=errors, kind=WEAK)
    return with_empty_steps(replace(weak, ansatz=request.ansatz(1)), point.tilts, point.fixed, np.full(1, np.nan))


def _limit_curve(request: Request, points: Sequence[LevelUnknowns]) -> OverlapCurve:
    """The smooth q(x), from the last two points and as many further ones as it needs."""
    last_two = [_staircase(request, point) for point in points]

    def refinements() -> Iterator[list[Staircase]]:
        pair, point = last_two, points[-1]
        yield pair
        while point.steps < _MOST_STEPS and (better := with_free_step(point)) is not None:
            try:
                pair, point = [pair[-1], _staircase(request, better)], better
            except NoSolution:  # the curve so far keeps its error, and the solution can still be saved
                return
            yield pair

    return converged_curve(refinements(), last_two[-1].highest.max())


def _staircase(request: Request, point: LevelUnknowns) -> Staircase:
    """A step goes on splitting if the levels on both sides of it are unstable."""
    solution, count = solution_of(request, point), point.variances.shape[1]
    overlaps = np.reshape(solution.q, (-1, count, count)).diagonal(axis1=1, axis2=2).T
    highest = np.reshape(solution.q_diag, (count, count)).diagonal()
    # What is left of an overlap without any spread is the part along the teachers.
    lowest = (overlaps[:, 0] - point.variances[0]).clip(min=0)
    is_unstable = point.replicons < MARGINAL
    starts_at_lowest = bool(point.p[1] <= 0 and not point.has_field)
    return Staircase(point.tilts, overlaps, lowest, highest, is_unstable[:-1] & is_unstable[1:], starts_at_lowest)


def _limit(sequence: Sequence[Solution], gain: float | None = None) -> Solution:
    """From the solutions with 0, 1, 2, … steps, or from the last of them and a bound on what more steps `gain`.

    Each level of a continuous part is marginal.
    """
    last = sequence[-1]
    values, errors = dict(last.values), dict(last.errors)
    of_levels = ("q", "x", "beta_x", "replicons", "replicon", "longitudinal")
    for name in (name for name in values if name not in of_levels):
        table = np.array([[solution.f, *np.ravel(solution[name])] for solution in sequence])
        value, error = (x[1:].reshape(np.shape(last[name]))[()] for x in limit(table, last.steps, POWERS))
        if gain is not None:
            value, error = last[name], np.abs(gain if name == "f" else last[name] - sequence[-2][name])
        elif name == "chi":  # it is no derivative of f, and converges more slowly
            value, error = last.chi, (last.steps + 1) * np.abs(last.chi - sequence[-2].chi)
        values[name], errors[name] = value, errors[name] + error
    # Within a step, q(x) differs from the limit by less than the step to either side.
    for name in (name for name in ("q", "x", "beta_x") if len(values[name]) > 1):
        gaps = np.abs(np.diff(values[name], axis=0, prepend=values[name][:1], append=values[name][-1:]))
        errors[name] = errors[name] + np.maximum(gaps[1:], gaps[:-1])
    values |= {name: np.maximum(values[name], 0.0) for name in ("replicons", "replicon")}
    return replace(last, values=values, errors=errors, kind=CONTINUOUS)
