"""What `near=` asks for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from replicatk.errors import InvalidInput
from replicatk.language.nodes import unnamed
from replicatk.language.symbols import N
from replicatk.semantics.parameters import real_number
from replicatk.solvers.saddle.system import Points, System

# Below this share of the largest target, an order parameter counts as zero.
_ZERO = 1e-6


@dataclass(frozen=True, eq=False)
class Near:
    """A target for some columns of the observables, and other columns that must vanish."""

    columns: list[int]
    targets: np.ndarray
    vanishing: list[int]

    def on_averages(self, system: System) -> "Near | None":
        """What it says of the site averages, if anything."""
        names = {average.name for average in system.ansatz.hamiltonian.averages}
        kept = [k for k, column in enumerate(self.columns) if system.names[column][0] in names]
        return Near([self.columns[k] for k in kept], self.targets[kept], self.vanishing) if kept else None

    def distances(self, system: System, points: Points) -> np.ndarray:
        return self.apart(system.observe(points.x, points.p))

    def apart(self, values: np.ndarray) -> np.ndarray:
        """The distance of each row of observables. It is infinite for one that does not qualify."""
        named, zero = values[:, self.columns], _ZERO * min(1, np.abs(self.targets).max() or 1)
        qualifies = ((self.targets == 0) | (named * np.sign(self.targets) > zero)).all(axis=1)
        qualifies &= (np.abs(values[:, self.vanishing]) <= zero).all(axis=1)
        return np.where(qualifies, np.linalg.norm(named - self.targets, axis=1), np.inf)


def read_near(system: System, near: Any) -> Near | None:
    if near is None:
        return None
    if not isinstance(near, Mapping) or not near:
        raise InvalidInput(f"`near` must be a dict such as {{m[0]: 1}} or {{'q': 0.8}}, not {near!r}.")
    h = system.ansatz.hamiltonian
    columns: dict[Any, int] = {}
    for column, (name, position) in enumerate(system.names):
        columns |= {name if position is None else f"{name}[{position}]": column}
        columns.setdefault(name, column)
    for average in h.averages:
        columns[average.product / N] = columns[average.symbol.name] = system.names.index(
            (average.name, average.position)
        )
    targets: dict[int, float] = {}
    for key, value in near.items():
        spelled = key.name if isinstance(key, sp.Symbol) else unnamed(key) if isinstance(key, sp.Expr) else str(key)
        if spelled not in columns:
            names = ", ".join(name if k is None else f"{name}[{k}]" for name, k in system.names)
            raise InvalidInput(f"`near` names `{key}`, which is no order parameter here. Use one of: {names}.")
        values = list(value) if np.ndim(value) == 1 else [value]
        first = columns[spelled]
        if len(values) > sum(name == system.names[first][0] for name, _ in system.names[first:]):
            raise InvalidInput(f"`near` gives {len(values)} values for `{key}`, which has fewer. Leave some out.")
        targets |= {first + k: real_number(x, f"the value of `{key}` in `near`") for k, x in enumerate(values)}
    overlaps = [column for column, (_, position) in enumerate(system.names) if position is not None]
    # A request that says nothing of the overlaps leaves them free.
    vanishing = [c for c in overlaps if not targets.get(c)] if any(c in targets for c in overlaps) else []
    return Near(list(targets), np.array(list(targets.values())), vanishing)
