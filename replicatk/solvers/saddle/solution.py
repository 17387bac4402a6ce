"""A saddle point as the user sees it, with an error for each number."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sympy as sp

from replicatk.errors import InvalidInput, NoSolution
from replicatk.language.nodes import unnamed
from replicatk.language.symbols import N
from replicatk.plotting.phases import plot_overlap
from replicatk.replica.symmetric import ReplicaSymmetric
from replicatk.semantics.parameters import whole_number
from replicatk.solvers.saddle.measurement import measured
from replicatk.solvers.saddle.system import Points, SaddleSystem

# What it means if each kind of mode is negative.
_MODES = {
    "replicon": "the replicon is negative, so replica symmetry is broken and f is not the true free energy",
    "longitudinal": "a longitudinal mode is negative, so this is not a physical extremum of f",
    "anomalous": "an anomalous mode is negative, so a replica gains by leaving the others",
}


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
        return [mode for mode in _MODES if self.values[mode] < -self.errors[mode]]

    @property
    def stable(self) -> bool:
        """Whether the solution is locally stable, both against breaking replica symmetry and within it."""
        return not self.instabilities

    def moment(self, power: int = 1) -> Any:
        """The mean of this power of the overlap between two replicas: ∫P(q) q^power dq."""
        return self.q ** whole_number(power, "the power", minimum=0)

    def loop(self, k: int, matrix: Any = None) -> Any:
        """⟨Tr′Jᵏ⟩, the sum of J…J over loops of k different sites. At k = 2, its excess over the untilted one."""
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
        verdict = "; ".join(_MODES[mode] for mode in self.instabilities)
        lines = [f"Replica-symmetric solution at {point}", f"UNSTABLE: {verdict}" if verdict else "locally stable"]
        for name, value in self.values.items():
            texts = [f"{x:.12g}" if isinstance(x, float) else str(x) for x in np.ravel(value).tolist()]
            shown = f"[{', '.join(texts)}]" if np.ndim(value) else texts[0]
            lines.append(f"  {name} = {shown}" + f" ± {self.error:.1e}" * (name == "f"))
        return "\n".join(lines)


def solution_at(system: SaddleSystem, point: Points, digits: int | None = None) -> Solution:
    measurement = measured(system, point, digits)
    if not np.isfinite(measurement.errors).all():
        raise NoSolution(f"an average does not converge at {system.described(point.p[0])}. Move away from this point.")
    names = [*system.names, *((name, None) for name in ("f", *_MODES))]

    def by_name(numbers: Sequence[Any]) -> dict[str, Any]:
        found: dict[str, Any] = {"f": None}
        for (name, position), number in zip(names, numbers, strict=True):
            found[name] = number if position is None else np.array([*found.get(name, ()), number])
        return found

    parameters = {symbol.name: float(value) for symbol, value in zip(system.parameters, point.p[0], strict=True)}
    values, errors = by_name(measurement.values), by_name(measurement.errors.tolist())
    return Solution(system.ansatz, parameters, values, errors, np.real_if_close(point.modes[0]))
