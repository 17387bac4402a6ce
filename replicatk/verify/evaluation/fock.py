"""Random matrices at N = ∞, written out: each is a + sign·a† on the words of all of them.

Nothing is counted here. Moments and Lanczos coefficients come out of plain products with these operators.
"""

import itertools
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from replicatk.language.symbols import MatrixSymbol


def vacuum_moment(letters: Sequence[MatrixSymbol]) -> int:
    """The limit of Tr W/N for unit scales."""
    vector: Counter[tuple[MatrixSymbol, ...]] = Counter({(): 1})
    for matrix in reversed(letters):
        vector, before = Counter(), vector
        for word, weight in before.items():
            vector[matrix, *word] += weight
            if word[:1] == (matrix,):
                vector[word[1:]] += matrix.sign * weight
    return vector[()]


def words_up_to(matrices: Sequence[MatrixSymbol], depth: int) -> list[tuple[MatrixSymbol, ...]]:
    return [word for length in range(depth + 1) for word in itertools.product(matrices, repeat=length)]


class FreeMatrix:
    """It acts on vectors that hold one block of `width` entries for each word, and then a last entry that stays 0."""

    def __init__(
        self, matrix: MatrixSymbol, scale: Decimal, words: Sequence[tuple[MatrixSymbol, ...]], width: int
    ) -> None:
        place = {word: k for k, word in enumerate(words)}
        pairs = np.array([(place[word[1:]], k) for word, k in place.items() if word[:1] == (matrix,)])
        self._short, self._long = ((width * blocks[:, None] + np.arange(width)).ravel() for blocks in pairs.T)
        self._scale, self._sign = scale, matrix.sign

    def __matmul__(self, vector: np.ndarray) -> np.ndarray:
        image = 0 * vector
        image[self._long] = vector[self._short] * self._scale
        image[self._short] += vector[self._long] * (self._sign * self._scale)
        return image
