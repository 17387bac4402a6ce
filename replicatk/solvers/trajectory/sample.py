"""The Lanczos closure for one finite sample: the model in the block Krylov space of its fixed vectors."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import sympy as sp
from scipy.linalg import lapack

from replicatk.codegen.flow import Flow, evaluate
from replicatk.codegen.kernel import adaptive_kernel
from replicatk.codegen.start import starting_scalars, starting_vectors
from replicatk.dynamics.closing import longest_word
from replicatk.errors import InvalidInput, TooLarge
from replicatk.language import algebra, words
from replicatk.language.indices import Index
from replicatk.language.nodes import Component, Inner, Member, Sitewise, family_of
from replicatk.language.symbols import GivenSymbol, MatrixSymbol, N, declared
from replicatk.semantics.observables import Observable
from replicatk.semantics.plan import Plan
from replicatk.semantics.run import PreparedRun
from replicatk.semantics.sources import generic, sources
from replicatk.semantics.system import System
from replicatk.solvers.trajectory.problem import AT_REST, Instance, TrajectoryProblem, growing

MAX_DIMENSION = 4096
# A direction is new if it keeps this much of its length after the known ones are taken out.
_RANK = 1e-12


def _orthonormal(rows: np.ndarray, threshold: float) -> np.ndarray:
    """The directions in which the rows reach further than `threshold`, by a QR factorisation with pivots.

    `scipy.linalg.qr` takes longer to prepare these two calls than they take on one block.
    """
    factors, _, reflectors, *_ = lapack.dgeqp3(rows.T)
    directions = lapack.dorgqr(factors[:, : len(reflectors)], reflectors)[0]
    return directions.T[np.abs(factors.diagonal()) > threshold]


class KrylovSpace:
    """An orthonormal basis, in rows, of all words of matrices up to some length applied to the first block."""

    def __init__(self, vectors: np.ndarray, matrices: Sequence[np.ndarray]) -> None:
        self.matrices = matrices
        self.basis = np.empty((0, vectors.shape[1]))
        # Each matrix applied to each vector of the basis.
        self.images = [self.basis] * len(matrices)
        self.ends = [0]
        self._add(vectors)

    def _add(self, vectors: np.ndarray) -> None:
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        block = vectors / np.where(lengths > 0, lengths, 1)
        for threshold in (_RANK, 0.5):  # the second pass removes what rounding left of the known directions
            if len(block):
                block = _orthonormal(block - (block @ self.basis.T) @ self.basis, threshold)
        self.basis = np.concatenate([self.basis, block])
        pairs = zip(self.images, self.matrices, strict=True)
        self.images = [np.concatenate([images, block @ matrix.T]) for images, matrix in pairs]
        self.ends.append(len(self.basis))

    def up_to(self, depth: int) -> np.ndarray:
        while len(self.ends) < depth + 2 and self.ends[-1] > self.ends[-2]:
            self._add(np.concatenate([images[self.ends[-2] :] for images in self.images]))
        return self.basis[: self.ends[min(depth + 1, len(self.ends) - 1)]]


class KrylovSpaces:
    """For the points of a grid, which have the same matrices. Only the last space is kept, for all that share it."""

    def __init__(self) -> None:
        self._vectors = np.empty(0)

    def of(self, vectors: np.ndarray, matrices: Sequence[np.ndarray]) -> KrylovSpace:
        if not np.array_equal(vectors, self._vectors):
            self._vectors, self._last = vectors, KrylovSpace(vectors, matrices)
        return self._last


class _BasisFreeEquations(NamedTuple):
    """The model in terms of its fixed vectors, which makes it the same in any orthonormal basis."""

    system: System
    observables: tuple[Observable, ...]
    # The general member of each family of fixed vectors, under the symbol that it has in `system`.
    fixed: dict[sp.Symbol, Observable]
    matrices: list[MatrixSymbol]
    longest_word: int


@functools.lru_cache(maxsize=16)
def _derived(plan: Plan) -> _BasisFreeEquations:
    model = plan.system
    scalars = [*(observable.expr for observable in plan.observables.values()), *model.scalars]
    fixed = sources(model.states.values(), scalars)
    general = [Observable(Component(words.EMPTY, s), tuple(declared(Index, s)), is_vector=True) for s in fixed]
    # A function of the sites cannot be taken in the new basis, so it goes in as an array like any pattern.
    symbols = {s: _stand_in(s, number) if isinstance(s, Sitewise) else family_of(s) for number, s in enumerate(fixed)}
    rates = tuple((state, _vector_with(symbols, rate)) for state, rate in model.rates)
    return _BasisFreeEquations(
        model.rewritten(rates, functools.partial(_scalar_with, symbols), spheres=model.spheres),
        tuple(o.rewritten(_scalar_with(symbols, o.expr)) for o in plan.observables.values()),
        dict(zip(symbols.values(), general, strict=True)),
        declared(MatrixSymbol, *model.expressions, *scalars),
        longest_word(*model.expressions, *scalars),
    )


def sample_problem(run: PreparedRun, depth: int | None, backend: str, spaces: KrylovSpaces) -> TrajectoryProblem:
    system, observed, fixed, matrix_symbols, longest = _derived(run.plan)
    vectors = dict(zip(fixed, evaluate(list(fixed.values()), run.values, run.arrays), strict=True))
    starts = list(starting_vectors(run, run.arrays).values())
    matrices = {symbol: run.arrays[symbol] for symbol in matrix_symbols}

    def space() -> KrylovSpace:
        return spaces.of(np.vstack([*vectors.values(), *starts]), list(matrices.values()))

    if not (block := len(space().up_to(0))):
        raise InvalidInput(AT_REST)

    hidden = starting_scalars(run.system, run.hidden_start, run.values, run.arrays)
    kernel = adaptive_kernel(system, observed, backend)

    def at_depth(level: int) -> Instance:
        krylov = space()
        basis = krylov.up_to(level)
        arrays = {symbol: array @ basis.T for symbol, array in vectors.items()}
        for symbol, images in zip(matrices, krylov.images, strict=True):
            arrays[symbol] = basis @ images[: len(basis)].T
        flow = Flow(kernel, run.values, arrays, len(basis))
        return Instance(flow, flow.pack([*(basis @ start for start in starts), *hidden]))

    depths = _depths(block, len(matrices), int(run.values[N]), longest)
    depths = depths if depth is None else [depth]
    return TrajectoryProblem(
        "Lanczos closure for one sample", depths, at_depth, is_last_exact=run.values[N] <= MAX_DIMENSION
    )


def _depths(block: int, matrices: int, size: int, longest: int) -> list[int]:
    """Up to the limit on the dimension. A sample within that limit ends with the whole space, which is exact."""
    if not matrices:
        return [0]
    deepest, dimension = 0, block
    while (dimension := dimension + block * matrices ** (deepest + 1)) <= min(size, MAX_DIMENSION):
        deepest += 1
    depths = growing(12 + longest, deepest) if matrices == 1 else list(range(deepest, longest, -2))[::-1]
    if size <= MAX_DIMENSION:
        return [*(depth for depth in depths if depth > longest), size]
    if len(depths) < 2:
        raise TooLarge(
            f"with {block} fixed vectors the closure soon passes its limit of {MAX_DIMENSION} dimensions. "
            "rk.simulate(..., disorder=...) runs this sample."
        )
    return depths


def _stand_in(source: Sitewise, number: int) -> GivenSymbol:
    return GivenSymbol(f"function{number}", next((index.period for index in declared(Index, source)), 0))


def _base_with(symbols: Mapping[sp.Basic, sp.Basic], base: sp.Basic) -> sp.Basic:
    if not isinstance(base, Sitewise):
        return base
    source, position = generic(base)
    return Member(symbols[source], *position.values()) if position else symbols[source]


def _scalar_with(symbols: Mapping[sp.Basic, sp.Basic], expr: sp.Expr) -> sp.Expr:
    return algebra.map_leaves(expr, lambda p: Inner(_base_with(symbols, p.left), p.word, _base_with(symbols, p.right)))


def _vector_with(symbols: Mapping[sp.Basic, sp.Basic], vector: sp.Expr) -> sp.Expr:
    terms = (
        term._replace(coefficient=_scalar_with(symbols, term.coefficient), base=_base_with(symbols, term.base))
        for term in algebra.terms(vector)
    )
    return sp.Add(*(term.component() for term in terms))
