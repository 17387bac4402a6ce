"""Points in the unknowns x and the parameters p of some equations, with what the equations say there."""

from collections.abc import Sequence
from typing import ClassVar, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike


class Points:
    """A row of the `table` for each point. Its members are views of that. `size` is the number of unknowns.

    A subclass says how many FURTHER values its equations give. The first is NaN outside their domain.
    """

    FURTHER: ClassVar[int] = 1

    def __init__(self, table: np.ndarray, size: int) -> None:
        self.table, self.size = table, size
        # The first column of the Jacobian.
        self._jacobian = table.shape[1] - size * (size + 3)

    def __len__(self) -> int:
        return len(self.table)

    def at(self, rows: ArrayLike) -> Self:
        return type(self)(self.table[np.asarray(rows, dtype=None if np.size(rows) else int)], self.size)

    def store(self, rows: np.ndarray, other: "Points") -> None:
        self.table[rows] = other.table

    @property
    def x(self) -> np.ndarray:
        return self.table[:, : self.size]

    @property
    def p(self) -> np.ndarray:
        return self.table[:, self.size : self._jacobian - self.FURTHER - self.size]

    @property
    def arguments(self) -> np.ndarray:
        """x and p side by side."""
        return self.table[:, : self._jacobian - self.FURTHER - self.size]

    @property
    def residual(self) -> np.ndarray:
        return self.table[:, self._jacobian - self.FURTHER - self.size : self._jacobian - self.FURTHER]

    @property
    def further(self) -> np.ndarray:
        return self.table[:, self._jacobian - self.FURTHER : self._jacobian]

    @property
    def jacobian(self) -> np.ndarray:
        return self.table[:, self._jacobian : self._jacobian + self.size**2].reshape(len(self), self.size, self.size)

    @property
    def scales(self) -> np.ndarray:
        """The natural size of each unknown."""
        return self.table[:, self.table.shape[1] - self.size :]

    @property
    def modes(self) -> np.ndarray:
        """The Jacobian's eigenvalues, from the lowest real part up."""
        first = self._jacobian + self.size**2
        reals, imaginaries = (self.table[:, first + k * self.size : first + (k + 1) * self.size] for k in (0, 1))
        return np.sort(reals + 1j * imaginaries)

    @property
    def lowest_mode(self) -> np.ndarray:
        """The least real part of an eigenvalue, or 1 where there are no unknowns."""
        first = self._jacobian + self.size**2
        return self.table[:, first : first + self.size].min(axis=1) if self.size else np.ones(len(self))

    @property
    def is_valid(self) -> np.ndarray:
        return np.isfinite(self.table[:, self._jacobian - self.FURTHER])


Kind = TypeVar("Kind", bound=Points)


def concatenated(batches: Sequence[Kind]) -> Kind:
    return type(batches[0])(np.concatenate([batch.table for batch in batches]), batches[0].size)


def largest(rows: np.ndarray) -> np.ndarray:
    """The size of the largest entry in each row."""
    return np.abs(rows).max(axis=1, initial=0)


class BranchEquations(Protocol[Kind]):
    """What the continuation of branches needs. `varied` is a column of p, and a span is its natural size."""

    # What rounding leaves of a residual, in natural units.
    rounding: float

    def points(self, x: np.ndarray, p: np.ndarray, clipped: bool = False) -> Kind:
        """If `clipped`, each x first moves to the nearest place that is allowed."""

    def slopes(self, roots: Kind, varied: int, spans: np.ndarray) -> np.ndarray:
        """How each root moves as the parameter changes by its span, to first order."""

    def corrected(
        self, x: np.ndarray, p: np.ndarray, varied: int, spans: np.ndarray, normals: np.ndarray, iterations: int
    ) -> tuple[Kind, np.ndarray]:
        """Where Newton's method ends, and whether that is a root.

        Where the span is not 0 the parameter moves too, and x moves at right angles to the normal, in natural units.
        """
