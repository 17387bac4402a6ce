"""A saddle point as the user sees it, with an error for each number."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sympy as sp

from replicatk.codegen.arithmetic import Multiprecision
from replicatk.errors import InvalidInput, NoSolution
from replicatk.language.nodes import unnamed
from replicatk.language.symbols import N
from replicatk.plotting.phases import plot_overlap
from replicatk.replica.symmetric import ReplicaSymmetric
from replicatk.semantics.parameters import whole_number
from replicatk.solvers.saddle.newton import solved
from replicatk.solvers.saddle.quadrature import Quadrature
from replicatk.solvers.saddle.system import STANDARD, STRICT, Points, SaddleSystem

_EPSILON = 2.3e-16
_LENGTHS = np.geomspace(1e-10, 1e-2, 17)


@dataclass(frozen=True, repr=False, eq=False)
class Solution:
    """Each quantity is an attribute and an item: `solution.q`, `solution["m"][0]`, `solution[m[0]]`."""

    ansatz: ReplicaSymmetric
    parameters: Mapping[str, float]
    values: Mapping[str, Any]
    # A bound on the numerical error of each value.
    errors: Mapping[str, Any]
    # The eigenvalues of the modes that keep replica symmetry, from the lowest real part up.
    modes: np.ndarray
    # At a first-order transition, the other solution.
    coexisting: "Solution | None" = field(default=None)

    def __getitem__(self, key: Any) -> Any:
        for average in self.ansatz.hamiltonian.averages if isinstance(key, sp.Expr) else ():
            if key == average.symbol or unnamed(key) == average.product / N:
                return (
                    self.values[average.name]
                    if average.position is None
                    else self.values[average.name][average.position]
                )
        if str(key) not in self.values:
            raise InvalidInput(f"this solution has no `{key}`. It has: {', '.join(self.values)}.")
        return self.values[str(key)]

    def __getattr__(self, name: str) -> Any:
        if name not in self.__dict__.get("values", ()):
            raise AttributeError(
                f"this solution has no `{name}`. It has: {', '.join(self.__dict__.get('values', ()))}."
            )
        return self.values[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.values]

    @property
    def error(self) -> float:
        """A bound on the numerical error of f."""
        return float(self.errors["f"])

    @property
    def instabilities(self) -> list[str]:
        """The modes that are negative beyond their errors."""
        return [mode for mode in ("replicon", "longitudinal") if self.values[mode] < -self.errors[mode]]

    @property
    def stable(self) -> bool:
        """Whether the solution is locally stable, both against breaking replica symmetry and within it."""
        return not self.instabilities

    def loop(self, k: int, matrix: Any = None) -> Any:
        """⟨Tr′Jᵏ⟩, the sum of J…J over loops of k different sites. At k = 2, its excess over the untilted value."""
        h, is_double = self.ansatz.hamiltonian, isinstance(self.f, float)
        numbers = {x: sp.Rational(repr(self.parameters[x.name])) for x in self.ansatz.parameters}
        numbers |= {
            x: sp.Float(str(self.values[name]), 130) for x, name in ((h.q, "q"), (h.q_diag, "q_diag")) if x.is_Symbol
        }
        value = (
            self.ansatz.loop(whole_number(k, "the length of a loop", minimum=2), matrix).xreplace(numbers).evalf(130)
        )
        return float(value) if is_double else type(self.f)(str(value))

    def plot(self, ax: Any = None) -> Any:
        """Draw q(x) between n and 1, and return the axes."""
        return plot_overlap(self.parameters["n"], float(self.q), self.stable, ax)

    def __repr__(self) -> str:
        point = ", ".join(f"{name} = {value:.10g}" for name, value in self.parameters.items())
        reasons = {
            "replicon": "the replicon is negative, so replica symmetry is broken and f is not the true free energy",
            "longitudinal": "a longitudinal mode is negative, so this is not a physical extremum of f",
        }
        verdict = "; ".join(reasons[mode] for mode in self.instabilities)
        lines = [f"Replica-symmetric solution at {point}", f"UNSTABLE: {verdict}" if verdict else "locally stable"]
        for name, value in self.values.items():
            texts = [f"{x:.12g}" if isinstance(x, float) else str(x) for x in np.ravel(value).tolist()]
            shown = f"[{', '.join(texts)}]" if np.ndim(value) else texts[0]
            lines.append(f"  {name} = {shown}" + f" ± {self.error:.1e}" * (name == "f"))
        return "\n".join(lines)


def solution_at(system: SaddleSystem, point: Points, digits: int | None = None) -> Solution:
    """Measure a root with two different quadratures, and carry their difference through the equations."""
    x, p, named = point.x[0], point.p[0], len(system.names)
    scales = system.scales(point.x, system.largest_square(point.p))[0]
    x = np.where(np.abs(x) < 1e-14 * scales, 0.0, x)
    rough, fine, rounding = STANDARD, STRICT, _EPSILON
    if digits is not None:
        (rough, fine), rounding = _quadratures(digits), 10.0 ** -(digits + 10)
        x, p = _polished(system, x, p, point.jacobian[0], rough, 100 * rounding * scales)
    first, second = (system.run(system.observables, x[None], p[None], rule)[0] for rule in (rough, fine))
    noise = np.abs(first - second).astype(float) + 16 * rounding * np.maximum(np.abs(second.astype(float)), 1)
    # Terms of order 1/T² cancel in the exponent, and so terms of order 1/T in f.
    noise[: named + 2] += (
        16 * rounding * max(1, abs(float(p[1]))) * system.largest_square(point.p)[0] / min(1, float(p[0]))
    )
    misfit = np.abs(second[named + 2 :].astype(float)) + noise[named + 2 :]
    changes, mode_error = _sensitivity(system, point, misfit, rounding / _EPSILON)
    errors = 2 * noise + changes
    if not np.isfinite(errors[: named + 2]).all():
        raise NoSolution(f"an average does not converge at {system.described(point.p[0])}. Move away from this point.")

    second = np.where(np.abs(second) < errors / 100, 0, second)
    plain = second.tolist() if digits is None else [_quadratures(digits)[0].xp.real(value) for value in second]
    values, bounds = {"f": plain[named]}, {"f": errors[named]}
    for target, numbers in ((values, plain), (bounds, errors.tolist())):
        for name in dict(system.names):
            columns = [column for column, (own, _) in enumerate(system.names) if own == name]
            is_family = system.names[columns[0]][1] is not None
            target[name] = np.array([numbers[c] for c in columns]) if is_family else numbers[columns[0]]
        target["replicon"] = numbers[named + 1]
    values["longitudinal"], bounds["longitudinal"] = float(point.longitudinal[0]), mode_error
    parameters = {symbol.name: float(value) for symbol, value in zip(system.parameters, point.p[0], strict=True)}
    return Solution(system.ansatz, parameters, values, bounds, np.real_if_close(point.modes[0]))


def _sensitivity(system: SaddleSystem, point: Points, misfit: np.ndarray, gain: float) -> tuple[np.ndarray, float]:
    """How much the observables and the lowest mode can change before the residuals exceed `misfit`.

    That is probed in doubles along each singular vector of the Jacobian, and scaled down for a precision that is
    higher by `gain`. At a fold or a critical point the residual is not linear in the distance, which is then searched for.
    """
    square = system.largest_square(point.p)
    scales = system.scales(point.x, square)[0]
    left, singular, right = np.linalg.svd(point.jacobian[0] * scales)

    def moved(direction: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x = point.x + np.concatenate([lengths, -lengths, [0]])[:, None] * direction * scales
        return system.clipped(x, np.repeat(square, len(x))), np.repeat(point.p, len(x), axis=0)

    total = np.zeros(system.observables.size + 1)
    for projection, slope, direction in zip(left.T, singular, right, strict=True):
        allowed = 2 * np.abs(projection) @ misfit
        length = allowed / max(slope, 1e-300)
        probe = max(length / gain, 1e-10)
        if probe > 1e-9:
            residual = system.run(system.residuals, *moved(direction, _LENGTHS)) @ projection
            exceeded = np.abs(residual[:-1] - residual[-1]).reshape(2, -1) > allowed / gain
            probe = min(probe, _LENGTHS[np.argmax(exceeded.any(axis=0) | (_LENGTHS[-1] == _LENGTHS))])
            length = min(length, probe * gain ** (1 / 3))
        x, p = moved(direction, np.array([probe]))
        values = np.column_stack([system.run(system.observables, x, p), system.points(x, p).longitudinal])
        change = np.nan_to_num(np.abs(values[:2] - values[2])).max(axis=0) * length / probe
        change[len(system.names)] *= min(1, length / probe)  # f is stationary
        total += change
    return total[:-1], total[-1] + 1e-14 * max(1, np.abs(point.jacobian).max(initial=0), float(point.p[0, 0]) ** -2)


@functools.cache
def _quadratures(digits: int) -> tuple[Quadrature, Quadrature]:
    return Quadrature(Multiprecision(digits + 10)), Quadrature(Multiprecision(digits + 15))


def _polished(
    system: SaddleSystem, x: np.ndarray, p: np.ndarray, jacobian: np.ndarray, quadrature: Quadrature, goal: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Newton's method with the residual in high precision. The Jacobian in doubles gains a dozen digits a step."""
    x, p = quadrature.xp.array(x), quadrature.xp.array([repr(float(value)) for value in p])
    for _ in range(quadrature.xp.digits // 3 if len(x) else 0):
        residual = system.run(system.residuals, x[None], p[None], quadrature).astype(float)
        step = solved(jacobian[None], residual)[0]
        x = x - quadrature.xp.array(step)
        if (np.abs(step) * 1e-6 <= goal).all():
            break
    return x, p
