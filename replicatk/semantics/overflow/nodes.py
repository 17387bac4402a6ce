"""The nodes of a rewritten expression. They move factors between a mantissa and its exponent.

The value of the whole expression does not depend on how that is done. So their corners are no corners of the model,
which is why they are no `Max` and no `Piecewise`.
"""

import functools
from collections.abc import Sequence

import numpy as np
import sympy as sp
from sympy.codegen.cfunctions import log1p

from replicatk.language import words
from replicatk.language.functions import Grouped
from replicatk.language.indices import Index
from replicatk.language.nodes import ONES, Inner, Leaf, Sitewise
from replicatk.language.sums import PatternSum

# The exponent of a term that is exactly 0. It is finite, also in single precision, so it may be taken from itself.
VANISHED = sp.Float(-1e30)


def once(exponent: sp.Expr) -> sp.Expr:
    """An exponent that is rounded once, so that it cancels exactly against a shift that is made of it."""
    if exponent.is_number:
        return exponent
    if exponent.could_extract_minus_sign():
        return -once(-exponent)
    return exponent if isinstance(exponent, Grouped | Shift | Peak | Masked) else Grouped(exponent)


class Shift(sp.Function):
    """The largest of a few exponents."""

    is_real = True

    @classmethod
    def eval(cls, *exponents: sp.Expr) -> sp.Expr | None:
        numbers = [exponent for exponent in exponents if exponent.is_number]
        kept = list(sp.ordered({*exponents} - {*numbers} | {max(numbers)} if numbers else {*exponents}))
        if len(kept) == 1:
            return kept[0]
        return None if tuple(kept) == exponents else cls(*kept)

    @staticmethod
    def _imp_(*exponents: np.ndarray) -> np.ndarray:
        """For `sympy.lambdify`."""
        return functools.reduce(np.maximum, map(np.real, exponents))


class Masked(sp.Function):
    """`Masked(factor, exponent)` is the exponent, or `VANISHED` where that factor of the mantissa is exactly 0."""

    is_real = True

    @classmethod
    def eval(cls, factor: sp.Expr, exponent: sp.Expr) -> sp.Expr | None:
        if factor.is_number:
            return VANISHED if factor.is_zero else exponent
        return None

    @staticmethod
    def _imp_(factor: np.ndarray, exponent: np.ndarray) -> np.ndarray:
        return np.where(factor == 0, float(VANISHED), exponent)


class Peak(Leaf):
    """The largest exponent among the terms of a sum. It holds their sum, which binds the indices or the site."""

    def __new__(cls, total: sp.Expr) -> sp.Expr:
        return total.args[0] if isinstance(total, Grouped) else sp.Expr.__new__(cls, total)

    @classmethod
    def over_patterns(cls, exponent: sp.Expr, indices: Sequence[Index]) -> sp.Expr:
        return cls(PatternSum(Grouped(exponent), *(index for index in indices if index in exponent.free_symbols)))

    @classmethod
    def over_sites(cls, exponent: sp.Expr) -> sp.Expr:
        return cls(Inner(ONES, words.EMPTY, Sitewise(Grouped(exponent))))

    def opened(self) -> tuple[sp.Expr, tuple[Index, ...]]:
        """The exponent and the indices that it is maximised over. There are none for the sites."""
        (total,) = self.args
        return total.opened() if isinstance(total, PatternSum) else (total.right.expr, ())


class LogAddExp(sp.Function):
    """ln(eᵃ + eᵇ)."""

    is_real = True
    _imp_ = staticmethod(np.logaddexp)

    def spelled_out(self) -> sp.Expr:
        first, second = map(once, self.args)
        gap = once(first - second)
        return Shift(first, second) + log1p(sp.exp(-Shift(gap, -gap)))

    def _eval_evalf(self, precision: int) -> sp.Expr | None:
        return sp.log(sp.Add(*map(sp.exp, self.args)))._eval_evalf(precision) if self.is_number else None
