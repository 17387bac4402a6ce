"""A sample of the disorder at N = ∞, as explicit arrays.

Each entry of a vector stands for a share of the sites. Those shares give the random vectors their exact moments, and
one copy of them for each word of the matrices carries the operators of `fock.py`.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from decimal import Decimal
from typing import Self

import numpy as np
import sympy as sp

from replicatk.language import algebra
from replicatk.language.nodes import Component, Sitewise, family_of, on_site
from replicatk.language.symbols import MatrixSymbol, N, RandomSymbol, StateSymbol, declared
from replicatk.verify.evaluation.arithmetic import DECIMALS, Evaluated
from replicatk.verify.evaluation.balls import Ball, mp
from replicatk.verify.evaluation.explicit import Explicit
from replicatk.verify.evaluation.fock import FreeMatrix, words_up_to
from replicatk.verify.examples.scope import listed_law
from replicatk.verify.subject import NotApplicable

# Each entry is a decimal of many digits, so a longer vector would make a check take minutes.
MAX_SITES = 12000
# They give the moments of a Gaussian up to the 13th.
_GAUSS_NODES = 7
# Pairs of a value and its probability. Gaussian entries have none.
_Law = Sequence[tuple[Decimal, Decimal]]


class InfiniteSample(Explicit):
    """`fresh` lists unit random vectors that are independent of everything else. N may be any number."""

    def __init__(self, finite: Explicit, expressions: Sequence[sp.Expr], size: int, depth: int, fresh: int = 0) -> None:
        super().__init__({**finite.values, N: DECIMALS.number(size)}, DECIMALS)
        symbols, matrices = declared(RandomSymbol, *expressions), declared(MatrixSymbol, *expressions)
        owners = [symbol for symbol in symbols for _ in range(len(np.atleast_2d(finite[symbol])))]
        laws = [_law_of(symbol, finite) for symbol in owners] + [[]] * fresh
        mapped = _mapped(expressions)
        in_full = [symbol in mapped for symbol in owners] + [False] * fresh
        words = words_up_to(matrices, depth if len(matrices) ** depth < MAX_SITES else 0)
        width = math.prod(len(law) or _GAUSS_NODES for law in itertools.compress(laws, in_full))
        width *= max(2 * in_full.count(False), 1)
        if width * len(words) > MAX_SITES or (matrices and len(words) == 1):
            raise NotApplicable(f"its disorder at N = ∞ takes over {MAX_SITES} kinds of site, which is the limit")
        entries, shares = _design(laws, in_full)
        zero = DECIMALS.number(np.zeros((len(laws), width * (len(words) - 1) + 1), dtype=int))
        rows = iter(np.hstack([entries, zero]))
        for symbol in symbols:
            own = np.array([next(rows) for _ in range(owners.count(symbol))])
            self.values[symbol] = own if symbol.period != 0 else own[0]
        self.fresh = list(rows)
        self.values |= {matrix: FreeMatrix(matrix, finite(matrix.scale), words, width) for matrix in matrices}
        self._shares = np.array([*shares] * len(words) + [Decimal(0)])
        self._beyond = np.arange(self.sites) >= width

    @property
    def sites(self) -> int:
        return len(self._shares)

    def vector(self, component: sp.Expr, size: sp.Expr = N) -> np.ndarray:
        """A uniform vector, like any function of the disorder, lies in the block of the empty word alone."""
        values = super().vector(component)
        return np.where(self._beyond, values - values[-1], values) if values[-1] else values

    def dot(self, first: np.ndarray, second: np.ndarray) -> Evaluated:
        both = first.astype(bool) & second.astype(bool)
        return self[N] * ((self._shares[both] * first[both]) @ second[both])

    def generic(self, states: Sequence[StateSymbol], rng: np.random.Generator) -> Self:
        """With states that overlap everything."""
        inside = self._shares.astype(bool)
        return self.changed({s: DECIMALS.number(inside * rng.integers(-99, 100, self.sites)) / 200 for s in states})


def _law_of(symbol: RandomSymbol, sample: Explicit) -> _Law:
    return [(DECIMALS.number(x), DECIMALS.number(p)) for x, p in listed_law(symbol, sample)]


def _mapped(expressions: Sequence[sp.Expr]) -> set[sp.Basic]:
    """The random vectors that stand in a nonlinear function, where more than two moments count."""
    parts = [base.expr for expr in expressions for base in expr.atoms(Sitewise)]
    terms = [term for expr in expressions if on_site(expr) for term in algebra.terms(expr)]
    parts += [term.base.expr for term in terms if isinstance(term.base, Sitewise)]
    return {family_of(leaf.base) for part in parts for leaf in algebra.outermost(part, Component)}


def _design(laws: Sequence[_Law], in_full: Sequence[bool]) -> tuple[np.ndarray, np.ndarray]:
    """Entries and shares. The laws `in_full` take all combinations, and the others only keep two moments."""
    rules = [law or _normal() for law in itertools.compress(laws, in_full)]
    star = _star([law for law, is_full in zip(laws, in_full, strict=True) if not is_full])
    columns, shares = [], []
    for point, choice in itertools.product(star, itertools.product(*rules)):
        full, light = (x for x, _ in choice), iter(point)
        columns.append([next(full if is_full else light) for is_full in in_full])
        shares.append(math.prod((share for _, share in choice), start=1 / Decimal(len(star))))
    return np.array(columns, dtype=object).T, np.array(shares)


@functools.cache
def _normal() -> _Law:
    """The pairs of a point and a weight in Gauss and Hermite's rule."""
    rule = zip(*mp.gauss_quadrature(_GAUSS_NODES, "hermite"), strict=True)
    scaled = ((Ball.around(x * mp.sqrt(2)), Ball.around(w / mp.sqrt(mp.pi))) for x, w in rule)
    return [(DECIMALS.number(x), DECIMALS.number(w)) for x, w in scaled]


def _star(laws: Sequence[_Law]) -> list[list[Decimal]]:
    """Equally likely points with the means and variances of independent laws: one step each way along each axis."""
    means, points = [sum((p * x for x, p in law), Decimal(0)) for law in laws], []
    for k, law in enumerate(laws):
        variance = sum((p * (x - means[k]) ** 2 for x, p in law), Decimal(0)) if law else Decimal(1)
        step = (variance * len(laws)).sqrt()
        points += [[*means[:k], means[k] + way * step, *means[k + 1 :]] for way in (1, -1)]
    return points or [[]]
