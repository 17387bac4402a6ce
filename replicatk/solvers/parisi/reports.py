"""Points of the landscape, and the limit of a ladder of them, as solutions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from replicatk.solvers.parisi.extrapolation import limit
from replicatk.solvers.parisi.ladder import Ladder, Template, matched
from replicatk.solvers.parisi.measurement import ROUNDING, Measurement
from replicatk.solvers.parisi.point import Point
from replicatk.solvers.saddle.system import named
from replicatk.solvers.solution import CONTINUOUS, SYMMETRIC, WEAK, Solution


def _plain(value: np.ndarray) -> Any:
    return float(value) + 0.0 if np.ndim(value) == 0 else value + 0.0


def point_solution(point: Point, ansatz: Any) -> Solution:
    """Without any step, what has an entry for each level is a number."""
    measurement, landscape, steps = Measurement(point), point.landscape, point.steps
    unused = ["x", "beta_x", "replicons"] * (not steps) + ["chi"] * (not landscape.has_noise)

    def shown(found: dict[str, np.ndarray]) -> dict[str, Any]:
        single = [] if steps else _per_level(ansatz, found)
        return {name: _plain(x[0] if name in single else x) for name, x in found.items() if name not in unused}

    values, errors = map(shown, measurement.results())
    kind = {0: SYMMETRIC, 1: "one-step"}.get(steps, f"{steps}-step")
    return Solution(
        ansatz, named(landscape.parameters, point.p), values, errors, np.real_if_close(measurement.modes), kind
    )


def _per_level(ansatz: Any, values: Any) -> list[str]:
    """q, and r for each family of patterns."""
    names = ["q", *("r" + ansatz.theory.suffix(potential) for potential in ansatz.hamiltonian.terms.potentials)]
    return [name for name in names if name in values]


def padded(solution: Solution, point: Point, template: Template) -> Solution:
    """With the steps of the template, where those that the point lacks have no height."""
    if point.steps == len(template):
        return solution
    places, temperature = matched(point, template) or [], point.p[0]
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
        spread = {
            name: np.atleast_1d(found[name])[level] for name in [*_per_level(solution.ansatz, found), "replicons"]
        }
        parts.append({"f": found["f"], "q": 0, "x": 0} | found | spread | {"x": temperature * breaks, "beta_x": breaks})
    return replace(solution, values=parts[0], errors=parts[1])


def many_steps(ladder: Ladder, names: Sequence[str] = ()) -> tuple[dict[str, Any], dict[str, Any]]:
    """The limit of f and of some other derivatives of it, and a bound on the error of each."""
    steps, top = ladder.top.steps, ladder.top.values
    rungs = [x.values for j, x in enumerate(ladder.rungs) if x.steps == steps + 1 + j - len(ladder.rungs)]
    values, errors = {}, {}
    for name in ["f", *names]:
        table = np.array([[x.f[0], *np.ravel(x.observables.get(name, x.f))] for x in rungs])
        value, error = limit(table, steps)
        if ladder.unresolved is not None:  # a derivative of f is off by more than f is
            energy = ladder.top.energy_unit
            remainder = ladder.unresolved if name == "f" else max(energy, 1) * (ladder.unresolved / energy) ** (2 / 3)
            value, error = np.where(error < remainder, value, table[-1]), np.minimum(error, remainder)
        shape = top.observables.get(name, top.f)[0].shape
        values[name], errors[name] = _plain(value[1:].reshape(shape)), _plain(error[1:].reshape(shape))
    return values, errors


def continuous_solution(ladder: Ladder, ansatz: Any) -> Solution:
    """The limit of many steps. Each level of a continuous part is marginal, as the slope in x of q(x) = ⟨ψ′²⟩ shows."""
    top, solution = ladder.top, point_solution(ladder.top, ansatz)
    averages = dict.fromkeys(x.name for x in ansatz.hamiltonian.averages)
    names = [*averages, "q_diag", "energy"] + ["entropy"] * bool(top.p[0])
    limits, bounds = many_steps(ladder, names)
    values, errors = dict(solution.values) | limits, dict(solution.errors)
    errors |= {name: errors[name] + bound for name, bound in bounds.items()}
    values |= {name: _plain(np.where(np.abs(values[name]) < ROUNDING, 0, values[name])) for name in names}
    below = ladder.rungs[-2].values.observables if len(ladder.rungs) > 1 else {}
    for name in {"chi", "entropy"} & (values.keys() - limits.keys()):
        errors[name] += (top.steps + 1) * abs(values[name] - float(below.get(name, [0])[0]))
    if not top.steps:  # the breaking is too weak to resolve. It gains the fifth power of its width, or more
        solution = padded(replace(solution, values=values, errors=errors), top, np.full(1, np.nan))
        values = dict(solution.values)
        errors = {**solution.errors, "x": np.ones(1), "beta_x": np.full(1, top.tilts[-1])}
        errors |= {name: errors[name] + (ladder.unresolved or 0) ** 0.2 for name in _per_level(ansatz, values)}
    # Within a step, q(x) differs from the limit by less than the step to either side.
    for name in (name for name in [*_per_level(ansatz, values), "x", "beta_x"] if np.size(values.get(name, 0)) > 1):
        gaps = np.abs(np.diff(values[name]))
        errors[name] = errors[name] + np.maximum(np.append(gaps, 0), np.append(0, gaps))
    values |= {name: np.maximum(values[name], 0.0) for name in ("replicons", "replicon") if name in values}
    return replace(solution, values=values, errors=errors, kind=CONTINUOUS if top.steps else WEAK)
