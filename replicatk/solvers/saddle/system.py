"""What any saddle-point equations offer as numbers, for a batch of points at once."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from replicatk.codegen.statics.arithmetic import Doubles
from replicatk.codegen.statics.integrands import Integrands
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.parameters import Values
from replicatk.solvers.saddle.quadrature import Quadrature

ROUGH, STANDARD, STRICT = Quadrature(Doubles(8, digits=7)), Quadrature(Doubles(16)), Quadrature(Doubles(25))
# A mode that is no further below zero than this counts as marginal.
MARGINAL = 1e-9


class Points(NamedTuple):
    """Values of the unknowns `x` and of the parameters `p`, a row for each point, and what the equations say there."""

    x: np.ndarray
    p: np.ndarray
    f: np.ndarray
    replicon: np.ndarray
    residual: np.ndarray
    jacobian: np.ndarray
    # The Jacobian's eigenvalues, from the lowest real part up.
    modes: np.ndarray

    def at(self, rows: Any) -> "Points":
        return Points(*(part[rows] for part in self))

    def store(self, rows: np.ndarray, other: "Points") -> None:
        for part, new in zip(self, other, strict=True):
            part[rows] = new

    @property
    def is_valid(self) -> np.ndarray:
        """A point outside the domain of the free energy takes the logarithm of a negative number."""
        return np.isfinite(self.f)

    @property
    def longitudinal(self) -> np.ndarray:
        return self.modes[:, 0].real if self.modes.shape[1] else np.ones(len(self.x))

    @property
    def is_stable(self) -> np.ndarray:
        """Within the ansatz."""
        return self.longitudinal >= -MARGINAL


def concatenated(batches: Sequence[Points]) -> Points:
    return Points(*map(np.concatenate, zip(*batches, strict=True)))


def positive_first(x: np.ndarray) -> list[np.ndarray]:
    """Keys for `np.lexsort` by which, of some rows that a symmetry relates, that with positive overlaps comes first."""
    return list(-np.round(x, 6).T[::-1])


def named(symbols: Sequence[sp.Symbol], p: np.ndarray) -> dict[str, float]:
    return {symbol.name: float(value) for symbol, value in zip(symbols, p, strict=True)}


def described(values: Mapping[Any, float]) -> str:
    return ", ".join(f"{name} = {value:.8g}" for name, value in values.items())


def largest_square(hamiltonian: Hamiltonian) -> sp.Expr:
    """The largest s², which is the unit of an overlap."""
    return sp.Max(*(value**2 for value in hamiltonian.spins.values or [sp.S.One]))


class System:
    """What the search for roots and the continuation of branches need of some equations."""

    ansatz: Any
    unknowns: list[sp.Symbol]
    # The columns of the overlap and of q_diag, each empty if that is no unknown, and those of the site averages.
    q: list[int]
    q_diag: list[int]
    averages: list[int]
    is_costly = False
    # What rounding leaves of a residual, in natural units.
    rounding = 1e-15

    def __init__(self, ansatz: Any) -> None:
        self.ansatz, self.parameters = ansatz, ansatz.parameters
        self._square = Integrands(self.parameters, [largest_square(ansatz.hamiltonian)])

    def points(self, x: np.ndarray, p: np.ndarray, quadrature: Quadrature = STANDARD) -> Points:
        raise NotImplementedError

    def admits(self, roots: Points) -> np.ndarray:
        """Which roots are solutions. A branch can go on beyond its end, so that the end is a crossing."""
        return roots.is_valid

    def residual(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        return self.points(x, p).residual

    @functools.cached_property
    def names(self) -> list[tuple[str, int | None]]:
        """The name of each column of `observe`, with its position if it belongs to a family."""
        items = self.ansatz.observables.items()
        return [(name, k) for name, x in items for k in (range(len(x)) if isinstance(x, tuple) else [None])]

    @functools.cached_property
    def observed(self) -> list[sp.Expr]:
        return [
            x for value in self.ansatz.observables.values() for x in (value if isinstance(value, tuple) else [value])
        ]

    def observe(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def row(self, values: Values) -> np.ndarray:
        return np.array([values[symbol] for symbol in self.parameters])

    def described(self, p: np.ndarray) -> str:
        return described(named(self.parameters, p))

    def largest_square(self, p: np.ndarray) -> np.ndarray:
        return evaluated(self._square, p)[:, 0]

    def scales(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        """The natural size of each unknown."""
        square = self.largest_square(p)[:, None]
        scales = np.maximum(np.abs(x), np.sqrt(square))
        scales[:, self.q + self.q_diag] = square
        return scales

    def clipped(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        """The nearest point with 0 ≤ q ≤ q_diag ≤ the largest s²."""
        x, ceiling = x.copy(), self.largest_square(p)[:, None]
        if self.q_diag:
            ceiling = x[:, self.q_diag] = np.clip(x[:, self.q_diag], 0, ceiling)
        x[:, self.q] = np.clip(x[:, self.q], 0, ceiling)
        return x

    def overlap(self, share: float, q_diag: np.ndarray, p: np.ndarray) -> np.ndarray:
        """The unknown for q = share · q_diag. A negative share −c stands for q = q_diag − cT."""
        below = np.maximum(1 + share * p[:, :1] / self.largest_square(p)[:, None], 0.5 + share / 10)
        return q_diag * (share if share >= 0 else below)

    def unsigned(self, points: Points) -> np.ndarray:
        """x in natural units, without the signs and the order of the overlaps, in which equivalent solutions differ."""
        x = np.abs(points.x) / System.scales(self, 0 * points.x, points.p)
        x[:, self.averages] = np.sort(x[:, self.averages], axis=1)
        return x


class DifferencedSystem(System):
    """Its Jacobian is differences: at T = 0 an average has kinks that move, which a derivative under it misses."""

    def values(self, x: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """f, the replicon and the residuals."""
        raise NotImplementedError

    def differences(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        return 1e-6 * self.scales(x, p)

    def residual(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        return self.values(x, p)[2]

    @np.errstate(all="ignore")
    def points(self, x: np.ndarray, p: np.ndarray, quadrature: Quadrature = STANDARD) -> Points:
        """Differences are central, except at the edge of the domain."""
        (count, size), steps = x.shape, self.differences(x, p)
        width = 2 * size + 1
        around = x[:, None] + np.concatenate([np.zeros((1, size)), np.eye(size), -np.eye(size)]) * steps[:, None]
        f, replicon, residual = self.values(around.reshape(count * width, size), np.repeat(p, width, axis=0))
        centre, above, below = np.split(residual.reshape(count, width, size), [1, size + 1], axis=1)
        changes = np.where(np.isfinite(below), (above - below) / 2, above - centre)
        jacobian = (np.where(np.isfinite(changes), changes, centre - below) / steps[:, :, None]).swapaxes(1, 2)
        return linearised(x, p, f[::width], replicon[::width], centre[:, 0], jacobian)


def linearised(
    x: np.ndarray, p: np.ndarray, f: np.ndarray, replicon: np.ndarray, residual: np.ndarray, jacobian: np.ndarray
) -> Points:
    is_valid = np.isfinite(f + residual.sum(axis=1) + jacobian.sum(axis=(1, 2)))
    jacobian = np.where(is_valid[:, None, None], jacobian, np.eye(x.shape[1]))
    modes = np.sort_complex(np.linalg.eigvals(jacobian))
    return Points(x, p, np.where(is_valid, f, np.nan), replicon, residual, jacobian, modes)


def evaluated(code: Integrands, arguments: np.ndarray, quadrature: Quadrature = STANDARD) -> np.ndarray:
    """A row of outputs for each row of arguments."""
    outputs = np.empty((len(arguments), code.size), dtype=arguments.dtype)
    if len(outputs):
        with np.errstate(all="ignore"):
            for column, values in zip(outputs.T, quadrature.call(code.function, *arguments.T), strict=True):
                column[...] = quadrature.xp.array(values)
    return outputs
