"""Points of the landscape as solutions, with a bound on the error of each number."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from replicatk.errors import NoSolution
from replicatk.solvers.parisi.extrapolation import limit
from replicatk.solvers.parisi.ladder import Ladder, Template, matched
from replicatk.solvers.parisi.landscape import Evaluation
from replicatk.solvers.parisi.relaxation import Point
from replicatk.solvers.parisi.systems import LaplaceSystem
from replicatk.solvers.parisi.traces import STRICT
from replicatk.solvers.saddle.solution import CONTINUOUS, SYMMETRIC, Solution, by_name, named
from replicatk.solvers.saddle.system import Points

_ROUNDING = 2e-14
_DIFFERENCE = 2e-5


def _kind(steps: int) -> str:
    return {0: SYMMETRIC, 1: "one-step"}.get(steps, f"{steps}-step")


def _quantities(found: Evaluation, temperature: float) -> dict[str, np.ndarray]:
    others = {"x": temperature * found.observables["beta_x"], "replicons": found.replicons}
    return (
        {"f": found.f, "q": found.observables["q"]} | others | found.observables | {"replicon": found.replicons[:, -1]}
    )


def _plain(value: np.ndarray) -> Any:
    return float(value) + 0.0 if np.ndim(value) == 0 else value + 0.0


def measured(point: Point, ansatz: Any) -> Solution:
    """The error has three parts: that of the recursion, rounding, and how far the root itself can be off."""
    landscape, temperature = point.landscape, point.p[0]
    # A site average that was held at 0 counts for the stability.
    point = point.holding(slice(len(landscape.averages)), False)
    free, strict = ~point.held, landscape.evaluate(point.z[None], point.p, STRICT)
    scales = point.scales[free]
    z = np.repeat(point.z[None], 2 * len(scales) + 1, axis=0)
    z[1:, free] += np.concatenate([np.diag(scales), -np.diag(scales)]) * _DIFFERENCE
    around = landscape.evaluate(z, point.p)
    if not np.isfinite(strict.f[0] + around.f[0]):
        raise NoSolution(f"an average does not converge at {point.described}. Move away from there.")

    def slopes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By each unknown in its scale, and how far that may be off. At the edge of the domain it is one-sided."""
        values = np.where(np.isfinite(around.f), values.T, np.nan).T
        with np.errstate(invalid="ignore"):
            above, below = (
                side * (x - values[0]) / _DIFFERENCE for side, x in zip((1, -1), np.split(values[1:], 2), strict=True)
            )
            above, below = np.where(np.isfinite(above), above, below), np.where(np.isfinite(below), below, above)
            return np.nan_to_num((above + below) / 2, posinf=0, neginf=0), np.nan_to_num(
                np.abs(above - below), posinf=0
            )

    jacobian, spread = (x.T for x in slopes(around.residual[:, free] / scales))
    jacobian += np.diag(~jacobian.any(axis=0))
    residuals = [x.residual[0, free] / scales for x in (strict, around)]
    misfit = (
        np.abs(residuals[0])
        + 2 * np.abs(residuals[0] - residuals[1])
        + _ROUNDING * np.maximum(np.abs(point.z[free]) / scales, 1)
    )
    left, singular, right = np.linalg.svd(jacobian)
    allowed = 2 * np.abs(left.T) @ misfit
    # At a fold the residual is quadratic in the distance.
    shifts = right * np.minimum(allowed / np.maximum(singular, 1e-300), 10 * np.sqrt(allowed))[:, None]

    values, errors = {}, {}
    for (name, value), near in zip(
        _quantities(strict, temperature).items(), _quantities(around, temperature).values(), strict=True
    ):
        with np.errstate(invalid="ignore"):
            error = np.abs(shifts @ slopes(near)[0]).sum(axis=0) + 2 * np.nan_to_num(np.abs(value[0] - near[0]))
        size = (
            strict.magnitude[0] / (temperature if name == "entropy" and temperature else 1)
            if name in ("f", "energy", "entropy")
            else 1
        )
        error += (
            _ROUNDING * np.maximum(np.abs(np.nan_to_num(value[0], neginf=0)), size) * (1e3 if "replicon" in name else 1)
        )
        values[name], errors[name] = _plain(np.where(np.abs(value[0]) < error / 10, 0, value[0])), _plain(error)
    if point.z[landscape.chi] < 1.01 * landscape.least_chi(point.p[None])[0] and free[landscape.chi]:
        errors["f"] += 4 * abs(slopes(around.f)[0][free[: landscape.chi].sum()])  # χ is not resolved, and may be 0
        errors["chi"] += point.z[landscape.chi]
    modes = np.sort_complex(np.linalg.eigvals(jacobian))
    values["longitudinal"] = float(modes.real.min(initial=np.inf if len(modes) else 1))
    errors["longitudinal"] = float(_DIFFERENCE * spread.max(initial=0) + misfit.max(initial=0) / _DIFFERENCE + 1e-8)

    if point.p[1] < 0 and temperature and (alone := _anomalous(point, strict)) is not None:
        values["anomalous"], errors["anomalous"] = alone, 1e-8

    unused = ["x", "beta_x", "replicons"] * (not point.steps) + ["chi"] * (not landscape.has_noise)
    for found in (values, errors):
        for name in unused:
            del found[name]
        found |= {name: float(found[name][0]) for name in _per_level(ansatz, found) if not point.steps}
    return Solution(
        ansatz, named(landscape.parameters, point.p), values, errors, np.real_if_close(modes), _kind(point.steps)
    )


def _anomalous(point: Point, found: Evaluation) -> float | None:
    """The lowest mode in which one block of replicas leaves the others along a site average that vanishes.

    A negative n holds down the response of all replicas together. That of one block is the thermal one.
    """
    zero = np.flatnonzero(np.abs(point.z[: len(point.landscape.averages)]) < 1e-9)
    return float(np.linalg.eigvals(found.anomalous[0][np.ix_(zero, zero)]).real.min()) if len(zero) else None


def _per_level(ansatz: Any, values: Any) -> list[str]:
    """q, and r for each family of patterns."""
    names = ["q", "r", *(f"r_{potential.family.name}" for potential in ansatz.hamiltonian.terms.potentials)]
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
            energy = ladder.top.landscape.units(ladder.top.p[None])[1][0]
            remainder = ladder.unresolved if name == "f" else max(energy, 1) * (ladder.unresolved / energy) ** (2 / 3)
            value, error = np.where(error < remainder, value, table[-1]), np.minimum(error, remainder)
        shape = top.observables.get(name, top.f)[0].shape
        values[name], errors[name] = _plain(value[1:].reshape(shape)), _plain(error[1:].reshape(shape))
    return values, errors


def continuous(ladder: Ladder, ansatz: Any) -> Solution:
    """The limit of many steps. Each level of a continuous part is marginal, as the slope in x of q(x) = ⟨ψ′²⟩ shows."""
    top, solution = ladder.top, measured(ladder.top, ansatz)
    names = [
        *dict.fromkeys(x.name for x in ansatz.hamiltonian.averages),
        "q_diag",
        "energy",
        *["entropy"] * bool(top.p[0]),
    ]
    limits, bounds = many_steps(ladder, names)
    values, errors = dict(solution.values) | limits, dict(solution.errors)
    errors |= {name: errors[name] + bound for name, bound in bounds.items()}
    values |= {name: _plain(np.where(np.abs(values[name]) < _ROUNDING, 0, values[name])) for name in names}
    below = ladder.rungs[-2].values.observables if len(ladder.rungs) > 1 else {}
    for name in {"chi", "entropy"} & (values.keys() - limits.keys()):
        errors[name] += (top.steps + 1) * abs(values[name] - float(below.get(name, [0])[0]))
    if not top.steps:  # the breaking is too weak to resolve. It gains the fifth power of its width, or more
        solution = padded(replace(solution, values=values, errors=errors), top, np.full(1, np.nan))
        values, errors = (
            dict(solution.values),
            {**solution.errors, "x": np.ones(1), "beta_x": np.full(1, top.tilts[-1])},
        )
        errors |= {name: errors[name] + (ladder.unresolved or 0) ** 0.2 for name in _per_level(ansatz, values)}
    # Within a step, q(x) differs from the limit by less than the step to either side.
    for name in (name for name in [*_per_level(ansatz, values), "x", "beta_x"] if np.size(values.get(name, 0)) > 1):
        gaps = np.abs(np.diff(values[name]))
        errors[name] = errors[name] + np.maximum(np.append(gaps, 0), np.append(0, gaps))
    values |= {name: np.maximum(values[name], 0.0) for name in ("replicons", "replicon") if name in values}
    return replace(solution, values=values, errors=errors, kind=CONTINUOUS)


def by_laplace(system: LaplaceSystem, point: Points) -> Solution:
    """All its averages are finite sums."""
    names = [*system.names, *((name, None) for name in ("f", "margin", "replicon", "longitudinal"))]
    numbers = [
        *system.observe(point.x, point.p)[0],
        point.f[0],
        system.margin(point)[0],
        1,
        min(point.longitudinal[0], 1),
    ]
    values = by_name(names, [float(x) + 0.0 for x in numbers])
    errors = by_name(names, [_ROUNDING * max(abs(x), 1) for x in numbers]) | {"longitudinal": 1e-8}
    return Solution(
        system.ansatz, named(system.parameters, point.p[0]), values, errors, np.real_if_close(point.modes[0])
    )
