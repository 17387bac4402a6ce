"""Finding the roots without a guess from the user, and choosing among them."""

import functools
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from replicatk.codegen.integrands import Integrands
from replicatk.errors import InvalidInput
from replicatk.language.measures import Discrete
from replicatk.language.nodes import unnamed
from replicatk.language.symbols import N
from replicatk.semantics.parameters import real_number
from replicatk.solvers.saddle.newton import converge, distinct
from replicatk.solvers.saddle.system import Points, SaddleSystem

# Below this an order parameter counts as zero, and a mode as marginal.
ZERO = 1e-6
MARGINAL = 1e-9

# Starts for q/q_diag. A negative entry −c stands for q = q_diag − cT, where solutions lie at low temperature.
_QUICK = (0, 0.3, 0.85, -0.5, -0.01)
_THOROUGH = (
    0,
    0.002,
    0.02,
    0.08,
    0.17,
    0.3,
    0.45,
    0.6,
    0.72,
    0.85,
    0.94,
    0.985,
    -3,
    -0.97,
    -0.8,
    -0.5,
    -0.2,
    -0.05,
    -0.01,
)
_MAX_SIGNED = 3


class Near(NamedTuple):
    """What `near=` asks for: a target for some columns of the observables, and other columns that must vanish."""

    columns: list[int]
    targets: np.ndarray
    vanishing: list[int]

    def distances(self, system: SaddleSystem, points: Points) -> np.ndarray:
        """Infinite for a point that does not qualify."""
        values = system.run(system.observables, points.x, points.p)
        named = values[:, self.columns]
        qualifies = ((self.targets == 0) | (named * np.sign(self.targets) > ZERO)).all(axis=1)
        qualifies &= (np.abs(values[:, self.vanishing]) <= ZERO).all(axis=1)
        return np.where(qualifies, np.linalg.norm(named - self.targets, axis=1), np.inf)


def read_near(system: SaddleSystem, near: Any) -> Near | None:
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
    targets = {}
    for key, value in near.items():
        spelled = key.name if isinstance(key, sp.Symbol) else unnamed(key) if isinstance(key, sp.Expr) else str(key)
        if spelled not in columns:
            names = ", ".join(name if k is None else f"{name}[{k}]" for name, k in system.names)
            raise InvalidInput(f"`near` names `{key}`, which is no order parameter here. Use one of: {names}.")
        values = list(value) if np.ndim(value) == 1 else [value]
        if len(values) > [name for name, _ in system.names[columns[spelled] :]].count(
            system.names[columns[spelled]][0]
        ):
            raise InvalidInput(f"`near` gives {len(values)} values for `{key}`, which has fewer. Leave some out.")
        targets |= {
            columns[spelled] + k: real_number(x, f"the value of `{key}` in `near`") for k, x in enumerate(values)
        }
    overlaps = [column for column, (_, position) in enumerate(system.names) if position is not None]
    # A request that says nothing of the overlaps leaves them free.
    vanishing = [c for c in overlaps if not targets.get(c)] if any(c in targets for c in overlaps) else []
    return Near(list(targets), np.array(list(targets.values())), vanishing)


@functools.lru_cache(maxsize=64)
def _ranges(system: SaddleSystem) -> Integrands:
    """How far each site average can reach: the root mean square of its function, for the value of s that makes it largest."""
    h = system.ansatz.hamiltonian
    functions = {average.symbol: average.function for average in h.averages}
    ranges = []
    for k in system.averages:
        square = sp.Max(*(functions[system.unknowns[k]].xreplace({h.spin: s}) ** 2 for s in h.spins.values or (-1, 1)))
        entries = {entry: family.values for entry, family in h.entries.items() if square.has(entry)}
        rough = {entry: values or (-1, 1) for entry, values in entries.items()}
        ranges.append(
            sp.sqrt(Discrete.of(list(rough), 0, sp.S.Zero, rough.values()).whole_mean(square) if rough else square)
        )
    return system.compiled([*ranges, sp.S.One])


def _directions(count: int, thorough: bool) -> list[tuple[float, ...]]:
    """Starts for the site averages, as shares of their ranges: none, each alone, and mixtures."""
    if count <= _MAX_SIGNED:
        signs = list(itertools.product((0, 1, -1), repeat=count))
    else:
        alone = [tuple(sign * (j == k) for j in range(count)) for k in range(count) for sign in (1, -1)]
        mixed = [tuple(sign * (j < k) for j in range(count)) for k in range(2, count + 1) for sign in (1, -1)]
        signs = [(0,) * count, *alone, *mixed]
    sizes = (1, 0.93, 0.75, 0.5, 0.2) if thorough and count < 3 else (1, 0.6) if thorough else (1,)
    return list(
        {tuple(size * x / max(1, np.count_nonzero(s)) ** 0.6 for x in s): None for s in signs for size in sizes}
    )


def _starts(system: SaddleSystem, p: np.ndarray, thorough: bool, near: Near | None) -> np.ndarray:
    """An array with the axes (parameter set, start, unknown)."""
    square = system.largest_square(p)[:, None]
    ranges = system.run(_ranges(system), np.zeros((len(p), len(system.unknowns))), p)[:, :-1]
    directions = _directions(len(system.averages), thorough)
    averages = [ranges * direction for direction in directions]
    if near is not None:
        names = {average.symbol: (average.name, average.position) for average in system.ansatz.hamiltonian.averages}
        columns = [system.names.index(names[system.unknowns[k]]) for k in system.averages]
        targets = dict(zip(near.columns, near.targets, strict=True))
        if any(column in targets or column in near.vanishing for column in columns):
            guess = np.array([targets.get(column, 0) for column in columns])
            free = np.array([column not in targets and column not in near.vanishing for column in columns])
            aimed = [np.tile(size * guess, (len(p), 1)) for size in (1, 0.9, 0.7, 0.4)[: 4 if thorough else 1]]
            aimed += [ranges * np.sign(guess) / max(1, np.count_nonzero(guess)) ** 0.6]
            averages = [x + ranges * free * side for x in aimed for side in ((0, 1, -1) if free.any() else (0,))]
    overlaps: tuple[float, ...] = (_THOROUGH if thorough else _QUICK) if system.q else (0,)
    if near is not None and system.q and (column := system.names.index(("q", None))) in near.columns:
        overlaps = (*overlaps, float(np.clip(near.targets[near.columns.index(column)] / square.max(), 0, 0.999)))
    diagonals = ((1, 0.8, 0.55, 0.3, 0.1, 0.01) if thorough else (1, 0.5, 0.03)) if system.q_diag else (1,)
    starts = []
    for average, overlap, diagonal in itertools.product(averages, overlaps, diagonals):
        x = np.empty((len(p), len(system.unknowns)))
        share = overlap if overlap >= 0 else np.maximum(1 + overlap * p[:, :1] / square, 0.5 + overlap / 10)
        x[:, system.averages], x[:, system.q], x[:, system.q_diag] = (
            average,
            share * diagonal * square,
            diagonal * square,
        )
        x[:, system.multiplier] = 1 / (1 - share)
        starts.append(x)
    return np.stack(starts, axis=1)


def find_roots(
    system: SaddleSystem, p: np.ndarray, thorough: bool, near: Near | None = None, only_stable: bool = False
) -> list[Points]:
    """The distinct roots for each row of parameters. Unstable ones are sought if `thorough`, or around `near`."""
    starts = _starts(system, p, False, near)
    seeks_stable = np.ones(starts.shape[1], dtype=bool)
    if thorough or (near is not None and not only_stable):
        starts = np.concatenate([starts, _starts(system, p, thorough, near)], axis=1)
        seeks_stable = np.arange(starts.shape[1]) < len(seeks_stable)
    count = starts.shape[1]
    flat = starts.reshape(len(p) * count, len(system.unknowns))
    groups = np.repeat(np.arange(len(p)), count)
    roots, origins = converge(system, flat, np.repeat(p, count, axis=0), np.tile(seeks_stable, len(p)), groups)
    return [distinct(system, roots.at(groups[origins] == row)) for row in range(len(p))]


def physical(system: SaddleSystem, roots: Points) -> int:
    """The row of the root that describes equilibrium within the ansatz.

    Among roots that differ only in q, f is largest for n < 1 and smallest for n > 1. Of those that remain the lowest
    f wins, and on a tie the one with positive overlaps.
    """
    stable = np.flatnonzero(roots.longitudinal >= -MARGINAL)
    rows = stable if len(stable) else np.arange(len(roots.x))
    f, n = roots.f, roots.p[0, 1]
    ranking = f * np.sign(n - 1)
    if abs(n - 1) < 1e-5:  # f is flat in q there, and its slope in n picks the same root from both sides
        beyond = roots.p.copy()
        beyond[:, 1] = 1.001
        ranking = system.points(roots.x, beyond).f
    others = roots.x[:, system.averages + system.q_diag]
    extremal = [
        row
        for row in rows
        if ranking[row] <= ranking[rows[(np.abs(others[rows] - others[row]) < ZERO).all(axis=1)]].min()
    ]
    lowest = f[extremal].min()
    tied = [row for row in extremal if f[row] <= lowest + 1e-12 * max(1, abs(lowest))]
    return max(tied, key=lambda row: np.round(roots.x[row], 6).tolist())


def chosen(system: SaddleSystem, roots: Points, near: Near | None) -> int | None:
    """The row of the root that the user asks for, if there is one."""
    rows = np.arange(len(roots.x))
    if near is not None:
        distances = near.distances(system, roots)
        rows = rows[np.isfinite(distances) & (distances <= distances.min(initial=np.inf) + 1e-9)]
    return rows[physical(system, roots.at(rows))] if len(rows) else None
