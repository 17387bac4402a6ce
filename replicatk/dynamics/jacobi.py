"""The random matrices in their Lanczos basis at N = ∞, from the moments of the disorder."""

import functools
import math
from collections.abc import Mapping, Sequence
from fractions import Fraction

import numpy as np
import sympy as sp

from replicatk.language.averages import Moment
from replicatk.language.symbols import MatrixSymbol
from replicatk.semantics.arrays import Links
from replicatk.semantics.parameters import value_of


@functools.cache
def squared_coefficients(sign: int, depth: int) -> tuple[Fraction, ...]:
    """β₁², …, β_depth² in M e_k = β_(k+1) e_(k+1) + sign·β_k e_(k−1), for a matrix of unit scale.

    This is Chebyshev's algorithm on the mixed moments τ(P_k(M) Mˡ) of the monic orthogonal polynomials. It loses
    digits at every step, so it runs on fractions. Odd moments vanish, which leaves no diagonal.
    """
    unit = MatrixSymbol("M", sign, 1)
    moments = [Fraction(0 if power % 2 else int(Moment([(unit, power)]))) for power in range(2 * depth + 1)]
    older, ratio, found = [Fraction(0)] * len(moments), Fraction(0), []
    for k in range(1, depth + 1):
        newer = [above - ratio * below if above else above for above, below in zip(moments[1:], older, strict=False)]
        ratio = newer[k] / moments[k - 1]
        older, moments = moments, newer
        found.append(sign * ratio)
    return tuple(found)


@functools.cache
def _coefficients(sign: int, depth: int) -> np.ndarray:
    """0, β₁, …, β_depth."""
    return np.array([0, *map(math.sqrt, squared_coefficients(sign, depth))])


def basis_size(matrices: int, depth: int) -> int:
    """One vector for each word of at most `depth` matrices."""
    return depth + 1 if matrices == 1 else (matrices ** (depth + 1) - 1) // (matrices - 1)


def operators(
    matrices: Sequence[MatrixSymbol], depth: int, values: Mapping[sp.Symbol, float]
) -> dict[MatrixSymbol, Links]:
    """Independent matrices are free, so each runs through its own recurrence on the leading letters of a word.

    The words form a tree, numbered so that putting the letter m in front of word w gives word n·w + 1 + m.
    """
    count = len(matrices)
    word = np.arange(basis_size(count, depth))
    parent, letter = np.divmod(word - 1, max(count, 1))
    letter[0] = -1
    found = {}
    for number, matrix in enumerate(matrices):
        beta = value_of(matrix.scale, values) * _coefficients(matrix.sign, depth)
        run = word  # how often the word starts with this letter
        if count > 1:
            run = np.zeros_like(word)
            for _ in range(depth):
                run = np.where(letter == number, run[parent] + 1, 0)
        child = np.where(count * word + 1 + number < len(word), count * word + 1 + number, 0)
        found[matrix] = Links(
            np.array([beta[run], matrix.sign * beta[run[child]]]), np.array([np.maximum(parent, 0), child])
        )
    return found


def from_the_right(links: Links, count: int, depth: int) -> Links:
    """The same matrix as a factor from the right, which runs through its recurrence on the last letters of a word."""
    rest = np.arange(basis_size(count, depth))
    reverse = np.zeros_like(rest)
    for _ in range(depth):
        shorter, letter = np.divmod(rest - 1, count)
        reverse, rest = np.where(rest > 0, count * reverse + 1 + letter, reverse), np.maximum(shorter, 0)
    return Links(
        np.ascontiguousarray(links.weights[:, reverse]), np.ascontiguousarray(reverse[links.targets[:, reverse]])
    )
