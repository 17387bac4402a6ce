"""A local search for the failure of an inequality, from the examples at which it came closest."""

import contextlib
import random
from collections.abc import Iterator
from fractions import Fraction

import numpy as np
import sympy as sp
from scipy import optimize

from replicatk.language.matrices import MatrixExpr
from replicatk.language.symbols import Declared, MatrixSymbol
from replicatk.verify.claims.claim import Claim
from replicatk.verify.evaluation.arithmetic import FLOATS
from replicatk.verify.evaluation.explicit import Undefined
from replicatk.verify.examples.scope import ExampleValues, listed_values
from replicatk.verify.examples.shrinking import with_entries

# The margin where the claim has no value. It is above any other.
_NO_VALUE = 9
# So many examples are searched from, of up to so many sites. Each entry of an array is one more unknown.
_STARTS, _MOST_SITES = 6, 5
# Some bounds give way only with many patterns. One more start has such a count, with so many times less budget.
_MANY_PATTERNS, _LESS_FOR_MANY = range(7, 12), 3
# One entry with listed values is tried for so many evaluations of the budget, which leaves most to the real numbers.
_EVALUATIONS_PER_ENTRY = 8
# A margin below this may be a failure that doubles cannot show, so the exact verdict is asked for.
_DOUBTFUL = 1e-12
# The minimiser's numbers are clipped to this size, so that their fractions stay short.
_LARGEST = 1e30
# BFGS stops at this gradient, which is rounding. So it is the budget that ends a search.
_FLAT = 1e-14
# With up to so many unknowns, a simplex does better than gradients, and copes with corners.
_FEW_UNKNOWNS = 2


def descents(claim: Claim, passed: list[ExampleValues], budget: int, seed: int) -> Iterator[ExampleValues]:
    """Examples at which the claim fails, from about `budget` evaluations. Most go to the smallest sizes."""
    by_size: dict[int, list[tuple[float, ExampleValues]]] = {}
    for values in passed:
        size = int(values["N"]) if claim.scope.arrays else 1
        # At an exact tie everything may vanish, and nothing then shows the way.
        if size <= _MOST_SITES and (margin := _margin(claim, values)) > 0:
            by_size.setdefault(size, []).append((margin, values))
    starts = []
    for size, group in by_size.items():
        closest = sorted(group, key=lambda pair: pair[0])[: max(_STARTS // len(by_size), 1)]
        share = 1 / size / sum(1 / other for other in by_size)
        starts += [(values, int(budget * share / len(closest))) for _, values in closest]
    if claim.scope.counts and by_size:
        candidates = [pair for pair in by_size[min(by_size)] if _most_patterns(claim, pair[1]) in _MANY_PATTERNS]
        starts += [(values, budget // _LESS_FOR_MANY) for _, values in sorted(candidates, key=lambda pair: pair[0])[:1]]
    for values, evaluations in starts:
        if failure := _FailureSearch(claim, values, evaluations).run(random.Random(seed)):
            yield failure


def _most_patterns(claim: Claim, values: ExampleValues) -> int:
    return max(map(claim.scope.explicit(values).count, claim.scope.periods))


def _margin(claim: Claim, values: ExampleValues) -> float:
    """By how much the inequality holds, as a share of its terms, so that shrinking everything gains nothing."""
    explicit = claim.scope.explicit(values)
    try:
        if isinstance(claim.left, sp.Expr) and not claim.is_form:
            terms = [float(FLOATS.number(explicit(term))) for term in sp.Add.make_args(claim.left)]
            margin = claim.sign * sum(terms) / (sum(map(abs, terms)) if len(terms) > 1 else 1 + abs(terms[0]))
        elif claim.is_form and isinstance(claim.left, MatrixExpr | sp.MatrixBase):
            matrix = claim.sign * FLOATS.number(explicit(claim.left))
            margin = np.linalg.eigvalsh(matrix + matrix.T)[0] / (1 + float(np.abs(matrix).max()))
        else:
            margin = min(claim.sign * FLOATS.number(x.left) for x in claim.comparisons(values))
    except (Undefined, ArithmeticError, np.linalg.LinAlgError):
        return _NO_VALUE
    return float(margin) if np.isfinite(margin) else _NO_VALUE


class _Ended(Exception):
    """The claim has failed, or the budget is spent."""


def _is_free(matrix: MatrixSymbol, row: int, column: int) -> bool:
    return row < column if matrix.is_mirrored else row != column


class _FailureSearch:
    def __init__(self, claim: Claim, start: ExampleValues, budget: int) -> None:
        self.claim, self.scope, self.budget = claim, claim.scope, budget
        self.best, self.least = start, _margin(claim, start)
        self.failure: ExampleValues | None = None

    def run(self, rng: random.Random) -> ExampleValues | None:
        """First the entries with listed values, one at a time, and then all real numbers together."""
        explicit = self.scope.explicit(self.best)
        listed, real = [], []
        for symbol in self.scope.arrays:
            for place in np.ndindex(np.shape(self.best[symbol.name])):
                if listed_values(symbol, explicit):
                    listed.append((symbol, place))
                elif not isinstance(symbol, MatrixSymbol) or _is_free(symbol, *place):
                    real.append((symbol, place))
        with contextlib.suppress(_Ended), np.errstate(all="ignore"):
            for symbol, place in rng.sample(listed, min(len(listed), self.budget // _EVALUATIONS_PER_ENTRY)):
                for value in listed_values(symbol, explicit):
                    self._tried(with_entries(self.scope, self.best, (symbol, place, value)))
            self._minimise(real)
        return self.failure

    def _tried(self, candidate: ExampleValues) -> float:
        self.budget -= 1
        if self.budget < 0:
            raise _Ended
        if (values := self.scope.allowed(candidate)) is None:
            return _NO_VALUE
        margin = _margin(self.claim, values)
        if margin < _DOUBTFUL and self.claim.verdict(values).holds is False:
            self.failure = values
            raise _Ended
        if margin < self.least:
            self.best, self.least = values, margin
        return margin

    def _minimise(self, entries: list[tuple[Declared, tuple[int, ...]]]) -> None:
        start, names = self.best, self.scope.real_parameters

        def margin(point: np.ndarray) -> float:
            numbers = [Fraction(f"{x:.15g}") for x in np.clip(np.nan_to_num(point), -_LARGEST, _LARGEST)]
            values = start | dict(zip(names, numbers, strict=False))
            changes = ((*entry, x) for entry, x in zip(entries, numbers[len(names) :], strict=True))
            return self._tried(with_entries(self.scope, values, *changes))

        point = [*(start[name] for name in names), *(np.asarray(start[s.name])[place] for s, place in entries)]
        if len(point) > _FEW_UNKNOWNS:
            optimize.minimize(margin, FLOATS.number(np.array(point)), method="BFGS", options={"gtol": _FLAT})
        elif point:
            optimize.minimize(margin, FLOATS.number(np.array(point)), method="Nelder-Mead", tol=0)
