"""What `near=` asks for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import sympy as sp

from replicatk.errors import InvalidInput
from replicatk.language.nodes import unnamed
from replicatk.semantics.channels import Key
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.parameters import real_number

Near: TypeAlias = Mapping[sp.Expr | str, float | Sequence[float] | np.ndarray]

# Below this share of the largest target, an order parameter counts as zero.
_ZERO = 1e-6


@dataclass(frozen=True, eq=False)
class Target:
    """The `values` that some quantities should be close to, the overlaps that must vanish, and `levels` of q."""

    values: dict[Key, float]
    vanishing: tuple[Key, ...]
    levels: dict[int, float]
    # As the user wrote it.
    near: Near

    def of(self, key: Key) -> float:
        """NaN if it says nothing of this quantity."""
        return self.values.get(key, 0.0 if key in self.vanishing else np.nan)

    def on_averages(self, hamiltonian: Hamiltonian) -> "Target | None":
        """What it says of the site averages, if anything."""
        kept = {x.key: self.values[x.key] for x in hamiltonian.averages if x.key in self.values}
        return replace(self, values=kept) if kept else None

    def distances(self, observed: Mapping[Key, np.ndarray]) -> np.ndarray:
        """Of some points. It is infinite for one that does not qualify."""
        zero = _ZERO * min(1, max(map(abs, self.values.values()), default=0) or 1)
        square = np.zeros_like(observed["q", None])
        for key, wanted in self.values.items():
            found = observed.get(key, np.nan)
            qualifies = found * np.sign(wanted) > zero if wanted else np.isfinite(found)
            square = np.where(qualifies, square + (found - wanted) ** 2, np.inf)
        for key in self.vanishing:
            square = np.where(np.abs(observed[key]) <= zero, square, np.inf)
        return np.sqrt(square)


def read_target(hamiltonian: Hamiltonian, near: Near | None, steps: int) -> Target | None:
    """`steps` are those of the ansatz."""
    if near is None:
        return None
    if not isinstance(near, Mapping) or not near:
        raise InvalidInput(f"`near` must be a dict such as {{m[0]: 1}} or {{'q': 0.8}}, not {near!r}.")
    values: dict[Key, float] = {}
    levels: dict[int, float] = {}
    for written, value in near.items():
        numbers = _numbers(value, f"the value of `{written}` in `near`")
        name = getattr(written, "name", written)
        if level := isinstance(name, str) and re.fullmatch(r"q'?\[(\d+)\]", name):
            levels[int(level[1])] = real_number(value, f"the value of `{name}` in `near`")
        elif name == "q" and steps and len(numbers) > 1:
            levels |= dict(enumerate(numbers))
        else:
            keys = _keys_from(hamiltonian, written)
            if len(numbers) > len(keys):
                raise InvalidInput(
                    f"`near` gives {len(numbers)} values for `{written}`, which has fewer. Leave some out."
                )
            values |= dict(zip(keys, numbers, strict=False))
    if levels:
        _check_levels(levels, steps)
        if ("q", None) in values:  # the innermost
            levels.setdefault(steps, values.pop(("q", None)))
    # A request that says nothing of the overlaps leaves them free.
    overlaps = [key for key in hamiltonian.keys if key[1] is not None]
    vanishing = [key for key in overlaps if not values.get(key)] if any(key in values for key in overlaps) else []
    return Target(values, tuple(vanishing), levels, near)


def _numbers(value: float | Sequence[float] | np.ndarray, what: str) -> list[float]:
    """One number, or a list of them."""
    entries = list(value) if isinstance(value, list | tuple) or np.ndim(value) == 1 else [value]  # type: ignore[arg-type]
    if not entries:
        raise InvalidInput(f"{what} is empty. Give a number, or a list of them.")
    return [real_number(entry, what) for entry in entries]


def _keys_from(hamiltonian: Hamiltonian, written: sp.Expr | str) -> list[Key]:
    """The quantity that the user names, and after it the rest of its family."""
    spelled = written.name if isinstance(written, sp.Symbol) else written
    spelled = unnamed(spelled) if isinstance(spelled, sp.Expr) else str(spelled)
    if isinstance(spelled, sp.Expr):
        matches = [x.key for x in hamiltonian.averages if x == hamiltonian.average_called(spelled)]
    else:
        matches = [x.key for x in hamiltonian.averages if x.symbol.name == spelled]
        matches += [key for key in hamiltonian.keys if spelled in (key[0], _shown(key))]
    if not matches:
        names = ", ".join(map(_shown, hamiltonian.keys))
        raise InvalidInput(f"`near` names `{written}`, which is no order parameter here. Use one of: {names}.")
    return [key for key in hamiltonian.keys[hamiltonian.keys.index(matches[0]) :] if key[0] == matches[0][0]]


def _shown(key: Key) -> str:
    name, position = key
    return name if position is None else f"{name}[{position}]"


def _check_levels(levels: Mapping[int, float], steps: int) -> None:
    if not steps:
        raise InvalidInput("`near` names a level of q, which needs a number of steps. Solve `.ansatz(steps=k)`.")
    if max(levels) > steps:
        raise InvalidInput(f"`near` names q[{max(levels)}], but the levels are q[0] to q[{steps}]. Use one of those.")
