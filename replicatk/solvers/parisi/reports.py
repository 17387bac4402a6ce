"""Points with steps, and the limit of a sequence of them, as solutions."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from replicatk.numerics.extrapolation import limit
from replicatk.solvers.parisi.point import StepPoint
from replicatk.solvers.parisi.sequence import StepSequence, Template, matched
from replicatk.solvers.parisi.smoothing import limit_curve
from replicatk.solvers.saddle.report import OF_THE_STATES, TABLE_ROUNDING, Numbers, per_level, tree_solution
from replicatk.solvers.saddle.system import TreeAnsatz
from replicatk.solvers.solution import CONTINUOUS, WEAK, Solution

# k steps approximate a smooth q(x) as a midpoint rule does, and f is stationary, so f_k approaches its limit as k⁻⁴.
# With k shifted by a constant the next power drops out. The derivatives of f follow the same law.
POWERS = (4, 6, 7, 8)
# Every bound has a margin for a law that has not set in yet. After this many steps f needs none.
_MANY = 16


def _plain(value: np.ndarray) -> np.ndarray | float:
    return float(value) + 0.0 if np.ndim(value) == 0 else value + 0.0


def point_solution(point: StepPoint, ansatz: TreeAnsatz) -> Solution:
    """A site average that was held at 0 counts for the stability."""
    landscape, held = point.landscape, point.holding(slice(point.landscape.average_count), False).held
    return tree_solution(landscape.code(point.steps), ansatz, point.z, landscape.p, held)


def _with_states(solution: Solution, has_one_fixed_break: bool) -> Solution:
    """Only one step at a fixed break selects states. If that step has no height, f does not depend on the break."""
    values, errors = (
        {k: x for k, x in part.items() if k not in OF_THE_STATES} for part in (solution.values, solution.errors)
    )
    if has_one_fixed_break:
        values |= {"state_f": solution.f, "complexity": 0.0}
        errors |= {"state_f": solution.error, "complexity": 0.0}
    return replace(solution, values=values, errors=errors)


def padded(solution: Solution, point: StepPoint, template: Template) -> Solution:
    """With the steps of the template, where those that the point lacks have no height."""
    if point.steps == len(template):
        return solution
    solution = _with_states(solution, len(template) == 1 and not np.isnan(template[0]))
    places, temperature = matched(point, template) or [], point.landscape.temperature
    tilts = np.array([point.tilts[0], *template, point.tilts[-1]])
    tilts[1:-1][places] = point.tilts[1:-1]
    finite = tilts[np.isfinite(tilts)]
    known = np.clip(tilts, finite.min(initial=0) - 1, 2 * finite.max(initial=0) + 1) if not temperature else tilts
    tilts = np.interp(np.arange(1, len(template) + 1), np.flatnonzero(~np.isnan(known)), known[~np.isnan(known)])
    level, parts = np.searchsorted(places, np.arange(len(template) + 1)), []
    for found, is_value in ((solution.values, True), (solution.errors, False)):
        found = {"replicons": found["replicon"], **found}
        breaks = np.where(is_value, tilts, 0)
        breaks[places] = found.get("beta_x", [])
        spread = {name: np.atleast_1d(found[name])[level] for name in [*per_level(point.landscape.theory), "replicons"]}
        parts.append({"f": found["f"], "q": 0, "x": 0} | found | spread | {"x": temperature * breaks, "beta_x": breaks})
    return replace(solution, values=parts[0], errors=parts[1])


def many_steps(sequence: StepSequence, names: Sequence[str] = ()) -> tuple[Numbers, Numbers]:
    """The limit of f and of some other derivatives of it, and a bound on the error of each."""
    last, energy = sequence.last, sequence.last.landscape.units.energy
    in_a_row = [x for j, x in enumerate(sequence.points) if x.steps == last.steps + 1 + j - len(sequence.points)]
    values, errors = {}, {}
    for name in ["f", *names]:
        own = [np.array(x.f if name == "f" else x.observables[name]) for x in in_a_row]
        table = np.column_stack([[x.f for x in in_a_row], np.reshape(own, (len(own), -1))])
        value, error = limit(table, last.steps, POWERS)
        if name == "f" and len(in_a_row) >= _MANY:
            error[1] = error[0]
        if sequence.unresolved is not None:  # a derivative of f is off by more than f is
            remainder = sequence.unresolved
            if name != "f":
                remainder = max(energy, 1) * (remainder / energy) ** (2 / 3)
            value, error = np.where(error < remainder, value, table[-1]), np.minimum(error, remainder)
        values[name], errors[name] = _plain(value[1:].reshape(own[0].shape)), _plain(error[1:].reshape(own[0].shape))
    return values, errors


def continuous_solution(sequence: StepSequence, ansatz: TreeAnsatz) -> Solution:
    """The limit of many steps. Each level of a continuous part is marginal, as the slope in x of q(x) = ⟨ψ′²⟩ shows."""
    last, solution = sequence.last, point_solution(sequence.last, ansatz)
    names = [*dict.fromkeys(x.name for x in ansatz.hamiltonian.averages), "q_diag", "energy"]
    if last.landscape.temperature:
        names += [name for name in ("entropy", "log_prior") if name in solution.values]
    limits, bounds = many_steps(sequence, names)
    values, errors = dict(solution.values) | limits, dict(solution.errors)
    errors |= {name: errors[name] + bound for name, bound in bounds.items()}
    values |= {name: _plain(np.where(np.abs(values[name]) < TABLE_ROUNDING, 0, values[name])) for name in names}
    before = sequence.points[-2].observables if len(sequence.points) > 1 else {}
    for name in {"chi", "entropy", "log_prior"} & (values.keys() - limits.keys()):
        errors[name] += (last.steps + 1) * abs(values[name] - float(before.get(name, 0)))
    of_levels = per_level(last.landscape.theory)
    if not last.steps:  # the breaking is too weak to resolve. It gains the fifth power of its width, or more
        solution = padded(replace(solution, values=values, errors=errors), last, np.full(1, np.nan))
        values = dict(solution.values)
        errors = {**solution.errors, "x": np.ones(1), "beta_x": np.full(1, last.tilts[-1])}
        errors |= {name: errors[name] + (sequence.unresolved or 0) ** (1 / 5) for name in of_levels}
    # Within a step, q(x) differs from the limit by less than the step to either side.
    for name in (name for name in [*of_levels, "x", "beta_x"] if np.size(values.get(name, 0)) > 1):
        gaps = np.abs(np.diff(values[name]))
        errors[name] = errors[name] + np.maximum(np.append(gaps, 0), np.append(0, gaps))
    values |= {name: np.maximum(values[name], 0.0) for name in ("replicons", "replicon") if name in values}
    if not last.steps:
        return replace(solution, values=values, errors=errors, kind=WEAK)
    smoothing = functools.cache(functools.partial(limit_curve, sequence))
    return replace(solution, values=values, errors=errors, kind=CONTINUOUS, smoothing=smoothing)
