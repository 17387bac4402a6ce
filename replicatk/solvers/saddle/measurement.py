"""A root without steps as a solution: its values, each with a bound on its numerical error."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import sympy as sp

from replicatk.codegen.statics.arithmetic import Multiprecision
from replicatk.codegen.statics.integrands import Integrands
from replicatk.errors import NoSolution
from replicatk.solvers.saddle.laplace import LaplaceSystem
from replicatk.solvers.saddle.newton import solve_linear
from replicatk.solvers.saddle.quadrature import Quadrature
from replicatk.solvers.saddle.symmetric import SaddleSystem
from replicatk.solvers.saddle.system import STANDARD, STRICT, Points, System, evaluated, named
from replicatk.solvers.solution import Solution

# The rounding of a double, with room for a few operations.
_ROUNDING = 4e-15
_LENGTHS = np.geomspace(1e-10, 1e-2, 17)
_PROBE = 1e-10


def symmetric_solution(system: SaddleSystem, point: Points, digits: int | None = None) -> Solution:
    values, errors = _measured(system, point, digits)
    if not np.isfinite(errors).all():
        raise NoSolution(f"an average does not converge at {system.described(point.p[0])}. Move away from this point.")
    return _solution(system, point, ["f", "replicon", "longitudinal", "anomalous"], values, errors.tolist())


def laplace_solution(system: LaplaceSystem, point: Points) -> Solution:
    """All its averages are finite sums. Only the last mode comes from differences."""
    others = {
        "f": point.f[0],
        "margin": system.margin(point)[0],
        "replicon": 1,
        "longitudinal": min(point.longitudinal[0], 1),
    }
    values = [float(x) + 0.0 for x in (*system.observe(point.x, point.p)[0], *others.values())]
    errors = [2e-14 * max(abs(x), 1) for x in values[:-1]]
    return _solution(system, point, others, values, [*errors, 1e-8])


def _solution(system: System, point: Points, others: Iterable[str], values: list[Any], errors: list[Any]) -> Solution:
    """The numbers belong to the columns of `system.names`, and then to the `others`."""

    def by_name(numbers: list[Any]) -> dict[str, Any]:
        found: dict[str, Any] = {"f": None}  # it is shown first
        for (name, position), number in zip([*system.names, *((name, None) for name in others)], numbers, strict=True):
            found[name] = number if position is None else np.array([*found.get(name, ()), number])
        return found

    parameters = named(system.parameters, point.p[0])
    return Solution(system.ansatz, parameters, by_name(values), by_name(errors), np.real_if_close(point.modes[0]))


def _magnitude(expr: sp.Expr) -> sp.Expr:
    """The size that an expression would have if none of its terms cancelled."""
    if expr.is_Add or expr.is_Mul:
        return expr.func(*map(_magnitude, expr.args))
    return sp.Abs(expr, evaluate=expr.is_Atom and not expr.args)


@functools.lru_cache(maxsize=64)
def _code(system: SaddleSystem) -> tuple[Integrands, Integrands]:
    """The values; and the values, their magnitudes and the anomalous matrix."""
    ansatz = system.ansatz
    values = [sp.S(x).xreplace(ansatz.responses) for x in (*system.observed, ansatz.free_energy, ansatz.replicon)]
    return system.compiled(values), system.compiled([*values, *map(_magnitude, values), *ansatz.anomalous])


def _in_doubles(system: SaddleSystem, x: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values with the two modes, and their magnitudes."""
    count, size = len(system.names) + 2, system.ansatz.anomalous.rows
    values, magnitudes, anomalous = np.split(system.run(_code(system)[1], x, p), [count, 2 * count], axis=1)
    matrices = np.nan_to_num(anomalous).reshape(len(x), size, size)
    points = system.points(x[:, : len(system.unknowns)], p)
    modes = [points.longitudinal, np.linalg.eigvals(matrices).real.min(axis=1) if size else np.ones(len(x))]
    sizes = [np.abs(matrix).max(axis=(1, 2), initial=1) for matrix in (points.jacobian, matrices)]
    return np.column_stack([values, *modes]), np.column_stack([magnitudes, *sizes])


def _measured(system: SaddleSystem, point: Points, digits: int | None) -> tuple[list[Any], np.ndarray]:
    """The columns of `system.names`, f and three modes; and their errors.

    An error has three parts: that of the quadrature, rounding, and how far the root itself can be off.
    """
    scales = system.scales(point.x, point.p)
    x, p = system.completed(np.where(np.abs(point.x) < 1e-14 * scales, 0.0, point.x), point.p), point.p
    # Rounding acts like a relative change of each input, and λ can be that close to a pole.
    inputs = np.column_stack([x, p])
    nudged = inputs * (1 + 1e-13 * np.eye(inputs.size + 1, inputs.size, -1))
    around, magnitudes = _in_doubles(system, *np.split(nudged, [x.size], axis=1))
    rounding = _ROUNDING * (
        np.maximum(magnitudes[0], max(1, system.largest_square(p)[0] ** 0.5))
        + np.nansum(np.abs(around - around[0]), axis=0) / 4e-13
    )

    if digits is None:
        gain, first, second = 1.0, around[0, :-2], system.run(_code(system)[0], x, p, STRICT)[0]
        residuals = [system.points(point.x, p, rule).residual[0] for rule in (STANDARD, STRICT)]
    else:
        gain, (rough, fine) = 10.0 ** (6 - digits), _quadratures(digits)
        x, p = _polished(system, x, p, rough)
        first, second = (system.run(_code(system)[0], x, p, rule)[0] for rule in (rough, fine))
        residuals = [
            system.run(_residuals(system), x, p, rule)[0, : point.x.size].astype(float) for rule in (rough, fine)
        ]
    misfit = np.abs(residuals[1]) + np.abs(residuals[1] - residuals[0]) + gain * _ROUNDING * scales[0]
    errors = 2 * np.append(np.abs(first - second).astype(float) + gain * rounding[:-2], 100 * rounding[-2:])
    errors += _sensitivity(system, point, misfit, gain)
    values = [
        0 * value if abs(value) < error / 100 else value
        for value, error in zip([*second, *around[0, -2:]], errors, strict=True)
    ]
    exact = [] if digits is None else [_quadratures(digits)[0].xp.real(value) for value in values[:-2]]
    return [*exact, *(float(value) + 0.0 for value in values[len(exact) :])], errors


def _sensitivity(system: SaddleSystem, point: Points, misfit: np.ndarray, gain: float) -> np.ndarray:
    """How much the values can change before the residuals exceed `misfit`.

    That is probed in doubles along each singular vector of the Jacobian, and scaled down for a precision that is
    higher by `gain`. At a fold or a critical point the residual is not linear in the distance, which is then sought.
    """
    scales = system.scales(point.x, point.p)[0]
    left, singular, right = np.linalg.svd(point.jacobian[0] * scales)

    def moved(direction: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x = point.x + np.concatenate([lengths, -lengths, [0]])[:, None] * direction * scales
        p = np.repeat(point.p, len(x), axis=0)
        return system.clipped(x, p), p

    total = np.zeros(len(system.names) + 4)
    for projection, slope, direction in zip(left.T, singular, right, strict=True):
        allowed = 2 * np.abs(projection) @ misfit
        length = allowed / max(slope, 1e-300)
        probe = max(length / gain, _PROBE)
        if probe > 10 * _PROBE:
            residual = system.points(*moved(direction, _LENGTHS)).residual @ projection
            exceeded = (np.abs(residual[:-1] - residual[-1]).reshape(2, -1) > allowed / gain).any(axis=0)
            probe = min(probe, _LENGTHS[np.argmax(exceeded) if exceeded.any() else -1])
            length = min(length, probe * gain ** (1 / 3))
        values, _ = _in_doubles(system, *moved(direction, np.array([probe])))
        change = np.nan_to_num(np.abs(values[:2] - values[2])).max(axis=0) * length / probe
        change[len(system.names)] *= min(1, length / probe)  # f is stationary
        total += change
    return total


@functools.cache
def _quadratures(digits: int) -> tuple[Quadrature, Quadrature]:
    return Quadrature(Multiprecision(digits + 10)), Quadrature(Multiprecision(digits + 15))


@functools.lru_cache(maxsize=64)
def _residuals(system: SaddleSystem) -> Integrands:
    return system.compiled(system.ansatz.residuals)


def _polished(system: SaddleSystem, x: np.ndarray, p: np.ndarray, rule: Quadrature) -> tuple[np.ndarray, np.ndarray]:
    """Newton's method with the residual in high precision. The Jacobian in doubles gains a dozen digits a step."""
    size, scales = x.size, np.maximum(np.abs(x), 1)
    jacobian = evaluated(system.equations, np.column_stack([x, p]))[:, 2 + size :].reshape(1, size, size)
    x, p = rule.xp.array(x), rule.xp.array([[repr(float(value)) for value in p[0]]])
    for _ in range(rule.xp.digits // 3 if size else 0):
        step = solve_linear(jacobian, system.run(_residuals(system), x, p, rule).astype(float))
        x = x - rule.xp.array(step)
        if (np.abs(step) <= 10.0 ** (6 - rule.xp.digits) * scales).all():
            break
    return x, p
