"""A growing list of vectors of coefficients, each of which ends where the sources ended when it was made."""

import numpy as np

from replicatk.solvers.two_time.budget import Budget

# Enough rows for BLAS to run at full speed, and few enough that a block is about as wide at its first as at its last.
_BLOCK = 96


class Rows:
    def __init__(self, length: int, budget: Budget) -> None:
        self.count, self._length, self._budget = 0, length, budget
        self._blocks: list[np.ndarray] = []
        self._size = 0

    def append(self, vector: np.ndarray, width: int) -> None:
        """All of the vector from `width` on is 0."""
        row = self.count % _BLOCK
        if not row:
            if self._blocks:
                self._blocks[-1] = self._blocks[-1].copy()  # which frees the room that it has not used
                self._size += self._blocks[-1].size
                self._budget.bytes += self._blocks[-1].nbytes
            self._room = np.zeros((_BLOCK, self._length))
            self._blocks.append(self._room)
        self._room[row, :width] = vector[:width]
        self._blocks[-1] = self._room[: row + 1, :width]
        self.count += 1

    def products(self, vector: np.ndarray) -> np.ndarray:
        """Each row times the vector."""
        if not self._blocks:
            return np.empty(0)
        self._budget.work += self._size + self._blocks[-1].size
        return np.concatenate([block @ vector[: block.shape[1]] for block in self._blocks])

    def combination(self, weights: np.ndarray) -> np.ndarray:
        total = np.zeros(self._length)
        for number, block in enumerate(self._blocks):
            total[: block.shape[1]] += weights[number * _BLOCK : (number + 1) * _BLOCK] @ block
            self._budget.work += block.size
        return total
