"""Expressions of the language on explicit arrays, with NumPy: what `observe=` measures in a simulation."""

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import sympy as sp
from scipy import special

from replicatk.codegen.scalars import SPECIAL, ScalarPrinter, check_supported
from replicatk.errors import UnsupportedModel
from replicatk.language import algebra, words
from replicatk.language.functions import Grouped
from replicatk.language.indices import CyclicDelta, Index, Position
from replicatk.language.nodes import Component, LabelOf, Leaf, Member, Overlap, Pairing, Sitewise
from replicatk.language.spins import Contraction
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import by_structure
from replicatk.semantics.overflow.rewriting import stable
from replicatk.semantics.parameters import Values, pattern_count, site_count
from replicatk.semantics.tensors import combinations

Arrays = Mapping[sp.Symbol, np.ndarray]
# What the scalar algebra takes as given.
_OPERANDS = (Leaf, Position, CyclicDelta, sp.Symbol)


def evaluate(expr: sp.Expr, arrays: Arrays, values: Values, indices: Sequence[Index] = ()) -> np.ndarray:
    """The value of a scalar, or the entries of the vector that has this component.

    `arrays` holds the spins and the disorder under their declarations, and `values` holds N and the parameters.
    Any array may have further leading axes, as for many configurations or samples, and those broadcast. The result
    has them first, then one axis for each of the free `indices`, and last the sites if the expression has any.
    """
    scope = _Scope(arrays, values, tuple(indices), len(indices) + _depth(expr))
    with np.errstate(all="ignore"):
        found = scope.spread(scope.of(expr), indices)
    batch, own = found.shape[: -scope.depth - 1], found.shape[-scope.depth - 1 :]
    sites = own[-1:] if algebra.outermost(expr, Component) else ()
    return found.reshape((*batch, *own[: len(indices)], *sites))


class _OnArraysPrinter(ScalarPrinter):
    def __init__(self, names: Mapping[sp.Symbol, str]) -> None:
        self.names = names

    def symbol(self, symbol: sp.Symbol) -> str:
        return self.names[symbol]

    def call(self, name: str, *arguments: str) -> str:
        return f"{'special' if name in SPECIAL.values() else 'np'}.{name}({', '.join(arguments)})"

    def choose(self, condition: str, chosen: str, otherwise: str) -> str:
        return f"np.where({condition}, {chosen}, {otherwise})"


@functools.lru_cache(maxsize=1024)
def elementwise(expr: sp.Expr, arguments: tuple[sp.Symbol, ...]) -> Callable[..., np.ndarray]:
    """A formula in plain symbols as a function of arrays, in which no exponential overflows without need."""
    check_supported(expr, also=(Grouped,))
    printer = _OnArraysPrinter({symbol: f"x{k}" for k, symbol in enumerate(arguments)})
    source = f"lambda {', '.join(printer.names.values())}: {printer.real(stable(expr))}"
    return eval(source, {"np": np, "special": special, "real": np.float64})  # the source holds no text of the user's


@functools.lru_cache(maxsize=1024)
def _formula(expr: sp.Expr) -> tuple[Callable[..., np.ndarray], list[sp.Expr]]:
    """An expression as a function of its outermost leaves and its symbols, and those."""
    operands = sorted(algebra.outermost(expr, *_OPERANDS), key=by_structure)
    slots = tuple(sp.Dummy(real=True) for _ in operands)
    return elementwise(expr.xreplace(dict(zip(operands, slots, strict=True))), slots), operands


@functools.lru_cache(maxsize=1024)
def _depth(expr: sp.Basic) -> int:
    """The most indices that are summed over at once."""
    own = len(expr.indices) if isinstance(expr, PatternSum) else 0
    return own + max(map(_depth, expr.args), default=0)


class _Scope:
    """A value has `depth` axes for indices and one for the sites. An axis on which it does not depend has length 1."""

    def __init__(self, arrays: Arrays, values: Values, indices: tuple[Index, ...], depth: int) -> None:
        self.arrays, self.values, self.indices, self.depth = arrays, values, indices, depth

    def of(self, expr: sp.Expr) -> np.ndarray:
        if isinstance(expr, Index):
            shape = [-1 if axis == self._axis(expr) else 1 for axis in range(-self.depth - 1, 0)]
            return np.arange(float(self._count(expr.period))).reshape(shape)
        if isinstance(expr, sp.Symbol):
            return np.full((1,) * (self.depth + 1), float(self.values[expr]))
        if isinstance(expr, Position | CyclicDelta):
            remainder = self.of(expr.args[0]) % self._count(expr.period)
            return remainder if isinstance(expr, Position) else (remainder == 0).astype(float)
        if isinstance(expr, Leaf):
            return self._leaf(expr)
        function, operands = _formula(expr)
        return np.array(function(*map(self.of, operands)), dtype=float, ndmin=self.depth + 1, copy=None)

    def spread(self, array: np.ndarray, indices: Sequence[Index]) -> np.ndarray:
        """With the full length along the axes of these indices."""
        shape = list(array.shape)
        for index in indices:
            shape[self._axis(index)] = self._count(index.period)
        return array if tuple(shape) == array.shape else np.broadcast_to(array, shape)

    def _axis(self, index: Index) -> int:
        # An inner sum may use the same bound index again, and then it is the last that counts.
        return -self.depth - 1 + max(k for k, other in enumerate(self.indices) if other == index)

    def _count(self, period: sp.Expr) -> int:
        return pattern_count(period, self.values)

    def _leaf(self, node: Leaf) -> np.ndarray:
        if isinstance(node, Component):
            return self._applied(node.word, node.base)
        if isinstance(node, Pairing):
            size = site_count(node.size, self.values)
            product = _dot(self._applied(node.word, node.left), self._base(node.right), size)
            return product / size if isinstance(node, Overlap) else product
        if isinstance(node, LabelOf):
            return self._member(self.arrays[node.symbol][..., None], node.position)
        if isinstance(node, PatternSum):
            inner = _Scope(self.arrays, self.values, self.indices + node.indices, self.depth)
            terms = inner.spread(inner.of(node.body), node.indices)
            return terms.sum(axis=tuple(map(inner._axis, node.indices)), keepdims=True)
        if isinstance(node, Contraction):
            spins = self._base(node.args[1])
            sites = combinations(spins.shape[-1], node.tensor.order)
            products = functools.reduce(np.multiply, (spins[..., column] for column in sites.T))
            return _dot(self._base(node.tensor), products, len(sites))
        raise UnsupportedModel(f"`{node}` has no value in one configuration. Use inner products and sums.")

    def _base(self, base: sp.Basic) -> np.ndarray:
        if isinstance(base, Sitewise):
            return self.of(base.expr)
        if isinstance(base, Member):
            return self._member(self.arrays[base.family], base.position)
        if not isinstance(base, sp.Symbol):
            raise UnsupportedModel(f"`{base}` cannot be measured in a configuration. Leave out the gradient.")
        array = np.asarray(self.arrays[base], dtype=float)
        return array.reshape(*array.shape[:-1], *(1,) * self.depth, array.shape[-1])

    def _member(self, family: np.ndarray, position: sp.Expr) -> np.ndarray:
        rows = self.of(position)[..., 0].astype(int)
        if isinstance(position, Index):  # all rows in their order, which needs no copy
            return family.reshape(*family.shape[:-2], *rows.shape, family.shape[-1])
        return family[..., rows, :]

    def _applied(self, word: words.Word, base: sp.Basic) -> np.ndarray:
        vector = self._base(base)
        for letter in reversed(words.letters(word)):
            matrix = self.arrays[words.matrix_of(letter)]
            matrix = matrix if isinstance(letter, words.Transposed) else matrix.mT
            vector = np.broadcast_to(vector, (*vector.shape[:-1], matrix.shape[-2]))
            if matrix.ndim == 2:
                vector = np.tensordot(vector, matrix, 1)
            else:
                matrix = matrix.reshape(*matrix.shape[:-2], *(1,) * self.depth, *matrix.shape[-2:])
                vector = (vector[..., None, :] @ matrix)[..., 0, :]
        return vector


def _dot(first: np.ndarray, second: np.ndarray, size: int) -> np.ndarray:
    """The sum over the last axis, which is kept with length 1."""
    if first.shape[-1] != second.shape[-1] or first.shape[-1] != size:  # a constant has one entry for all sites
        return first.mean(axis=-1, keepdims=True) * second.mean(axis=-1, keepdims=True) * size
    if min(first.size, second.size) == size > 0:
        many, one = (first, second) if second.size == size else (second, first)
        shape = np.broadcast_shapes(first.shape[:-1], second.shape[:-1])
        return (many.reshape(-1, size) @ one.ravel()).reshape(*shape, 1)
    return np.einsum("...i,...i->...", first, second, optimize=True)[..., None]
