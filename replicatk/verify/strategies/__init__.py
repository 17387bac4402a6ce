"""Hypothesis strategies: examples for given expressions, and expressions and models themselves."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence

import numpy as np
import sympy as sp
from hypothesis import strategies as st
from sympy.logic.boolalg import Boolean

from replicatk.language.matrices import Identity, MatrixExpr
from replicatk.language.parisi import ParisiMatrix
from replicatk.verify.examples.choices import values_in
from replicatk.verify.examples.example import Example
from replicatk.verify.examples.scope import Expression, Scope
from replicatk.verify.strategies.random_dynamics import CLOSING, FUNCTIONS, SITEWISE, RandomDynamics, RandomTerm
from replicatk.verify.strategies.random_hamiltonians import TERMS, RandomHamiltonian

__all__ = [
    "CLOSING",
    "SITEWISE",
    "TERMS",
    "dynamics",
    "examples",
    "explicit_parisi_matrices",
    "hamiltonians",
    "invariants",
    "matrices",
    "parisi_matrices",
]


def examples(
    *expressions: Expression, sizes: Sequence[int] = (1, 2, 3, 5, 8), where: Boolean | bool = True
) -> st.SearchStrategy[Example]:
    """Values for everything in some scalars, vectors or matrices, with N among `sizes`."""
    scope = Scope(expressions, sp.sympify(where))
    return values_in(scope, sizes).filter(lambda values: values is not None).map(Example)  # type: ignore[arg-type]


def matrices(*letters: MatrixExpr, degree: int = 3) -> st.SearchStrategy[MatrixExpr]:
    """Polynomials in some random matrices, with whole coefficients."""
    words = st.lists(st.sampled_from(letters), max_size=degree).map(
        lambda word: functools.reduce(operator.matmul, word, Identity)
    )
    return st.lists(st.builds(operator.mul, st.integers(-3, 3), words), min_size=1, max_size=3).map(sum)  # type: ignore[arg-type]


_entries = st.integers(-12, 12).map(lambda k: sp.Rational(k, 4))


def _nested_blocks(diagonal: sp.Rational, values: Sequence[sp.Rational], sizes: Sequence[int]) -> np.ndarray:
    """A Parisi matrix written out by hand. `sizes` runs from n down to the last break."""
    matrix = np.full((sizes[0], sizes[0]), values[0], dtype=object)
    for value, size in zip([*values[1:], diagonal], [*sizes[1:], 1], strict=True):
        for start in range(0, sizes[0], size):
            matrix[start : start + size, start : start + size] = value
    return matrix


@st.composite
def explicit_parisi_matrices(
    draw: st.DrawFn, count: int = 1, largest: int = 18
) -> list[tuple[ParisiMatrix, np.ndarray]]:
    """Pairs of a Parisi matrix and its array, with one whole n. Each has its own choice among the breaks."""
    ratios = st.lists(st.sampled_from([2, 3, 2, 1]), min_size=1, max_size=4).filter(lambda r: math.prod(r) <= largest)
    size, *breaks = list(itertools.accumulate(draw(ratios), operator.mul))[::-1]
    pairs = []
    for _ in range(count):
        own = [b for b in breaks if draw(st.integers(0, 3)) < 3]
        diagonal, *values = draw(st.lists(_entries, min_size=len(own) + 2, max_size=len(own) + 2))
        pairs.append((ParisiMatrix(diagonal, values, own, n=size), _nested_blocks(diagonal, values, [size, *own])))
    return pairs


@st.composite
def parisi_matrices(draw: st.DrawFn, count: int = 1, continuous: bool = False) -> list[ParisiMatrix]:
    """Positive definite matrices with one real n: negative, 0, below 1 or above. A break may lie at 0."""
    size = draw(st.sampled_from([-1, 0, sp.Rational(1, 3), sp.Rational(5, 2), sp.Rational(-1, 3), -3]))
    x, found = sp.Symbol("x", real=True), []
    for _ in range(count):
        fractions = sorted(draw(st.lists(st.integers(0, 12), max_size=3)))
        breaks = [size + (1 - size) * sp.Rational(k, 12) for k in fractions]
        values = [draw(_entries) / 30 for _ in range(len(breaks) + 1)]
        if continuous:
            values = [v + (draw(_entries) * x + draw(_entries) * x**2) / (40 * max(1, size**2)) for v in values]
        found.append(ParisiMatrix(4 + abs(draw(_entries)), values, breaks, n=size))
    return found


def invariants() -> st.SearchStrategy[str]:
    """Products of entries, such as "ab,bc,ca", for `ParisiMatrix.invariant`."""
    return st.lists(st.tuples(*[st.sampled_from("abcd")] * 2).map("".join), min_size=1, max_size=6).map(",".join)


@st.composite
def dynamics(draw: st.DrawFn, kinds: Sequence[str] = CLOSING) -> RandomDynamics:
    """Equations of motion, each written twice: as `.model` in the language, and as `.drift` directly in NumPy."""
    letters = draw(st.sampled_from(["A", "J", "AB", "AJ", "ABJ"]))
    shift = st.integers(-3, 3)
    term = st.builds(
        RandomTerm,
        st.sampled_from(kinds),
        st.sampled_from([-2, -1, 1, 3]),
        st.text(letters, max_size=2),
        st.text(letters, max_size=2),
        st.sampled_from(list(FUNCTIONS)),
        st.tuples(shift, shift, shift),
    )
    return RandomDynamics(
        tuple(draw(st.lists(term, min_size=1, max_size=3))),
        draw(st.integers(1, 4)),
        draw(st.booleans()),
        draw(st.sampled_from([3, 6, 11, 19])),
        draw(st.none() | st.text(letters, max_size=1)),
    )


def hamiltonians(
    values: Sequence[Sequence[float] | None] = ((-1, 1), (0, 1), (-1, 0, 1), (-1, 0.5, 2)),
    terms: Sequence[str] = tuple(TERMS),
    priors: bool = False,
) -> st.SearchStrategy[RandomHamiltonian]:
    """Each is written twice: as `.hamiltonian`, and as `.energies` in NumPy. None among the `values` is the sphere.

    With `priors` the listed values get random weights.
    """
    chosen = st.lists(st.sampled_from(terms), min_size=2, max_size=4, unique=True).map(tuple)
    plain = st.builds(RandomHamiltonian, st.sampled_from(values), chosen)
    return plain.flatmap(_with_prior) if priors else plain


def _with_prior(drawn: RandomHamiltonian) -> st.SearchStrategy[RandomHamiltonian]:
    if drawn.values is None:
        return st.just(drawn)
    counts = st.lists(st.integers(1, 9), min_size=len(drawn.values), max_size=len(drawn.values))
    return counts.map(lambda own: RandomHamiltonian(drawn.values, drawn.terms, tuple(k / sum(own) for k in own)))
