"""Hypothesis strategies for Parisi matrices, and the explicit matrices that they stand for."""

import itertools
import math
import operator

import numpy as np
import sympy as sp
from hypothesis import strategies as st

import replicatk as rk

x = sp.Symbol("x", real=True)
entries = st.integers(-12, 12).map(lambda k: sp.Rational(k, 4))


def explicit(diagonal, values, sizes):
    """The nested blocks, built without the package. `sizes` runs from n down to the last break."""
    matrix = np.full((sizes[0], sizes[0]), values[0], dtype=object)
    for value, size in zip([*values[1:], diagonal], [*sizes[1:], 1], strict=True):
        for start in range(0, sizes[0], size):
            matrix[start : start + size, start : start + size] = value
    return matrix


@st.composite
def block_sizes(draw, largest=18):
    """n and the breaks, each dividing the one before."""
    ratios = draw(
        st.lists(st.sampled_from([2, 3, 2, 1]), min_size=1, max_size=4).filter(lambda r: math.prod(r) <= largest)
    )
    return list(itertools.accumulate(ratios, operator.mul))[::-1]


@st.composite
def whole_matrices(draw, count=1, largest=18):
    """Pairs (ParisiMatrix, explicit array) with one whole n. Each has its own choice among the breaks."""
    size, *breaks = draw(block_sizes(largest))
    pairs = []
    for _ in range(count):
        own = [b for b in breaks if draw(st.integers(0, 3)) < 3]
        diagonal, *values = draw(st.lists(entries, min_size=len(own) + 2, max_size=len(own) + 2))
        pairs.append((rk.ParisiMatrix(diagonal, values, own, n=size), explicit(diagonal, values, [size, *own])))
    return pairs


@st.composite
def real_matrices(draw, count=1, continuous=False):
    """Positive definite matrices with one real n: negative, 0, below 1 or above. A break may lie at 0."""
    size = draw(st.sampled_from([-1, 0, sp.Rational(1, 3), sp.Rational(5, 2), sp.Rational(-1, 3), -3]))
    matrices = []
    for _ in range(count):
        fractions = sorted(draw(st.lists(st.integers(0, 12), max_size=3)))
        breaks = [size + (1 - size) * sp.Rational(k, 12) for k in fractions]
        values = [draw(entries) / 30 for _ in range(len(breaks) + 1)]
        if continuous:
            values = [v + (draw(entries) * x + draw(entries) * x**2) / (40 * max(1, size**2)) for v in values]
        matrices.append(rk.ParisiMatrix(4 + abs(draw(entries)), values, breaks, n=size))
    return matrices


def staircase(matrix, steps):
    """Each piece cut into steps, with the value at their middles."""
    ends, values, breaks = [matrix.n, *matrix.breaks, 1], [], []
    for value, start, end in zip(matrix.values, ends, ends[1:], strict=False):
        cuts = [start + (end - start) * sp.Rational(k, steps) for k in range(steps + 1)]
        values += [float(value.subs(matrix.x, (a + b) / 2)) for a, b in itertools.pairwise(cuts)]
        breaks += cuts[1:]
    return rk.ParisiMatrix(matrix.diagonal, values, breaks[:-1], n=matrix.n)


graphs = st.lists(st.tuples(*[st.sampled_from("abcd")] * 2).map("".join), min_size=1, max_size=6).map(",".join)
