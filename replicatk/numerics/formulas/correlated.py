"""Correlated Gaussian variables as sums of independent ones. The matrices are NumPy arrays of formulas."""

from collections.abc import Iterable

import numpy as np

from replicatk.numerics.formulas.graph import ONE, ZERO, Formula, Operand, as_formula, where


def matrix(rows: Iterable[Iterable[Operand]], columns: int = 0) -> np.ndarray:
    """`columns` is needed only if there may be no rows."""
    entries = [[as_formula(entry) for entry in row] for row in rows]
    return np.array(entries, dtype=object).reshape(len(entries), len(entries[0]) if entries else columns)


def zeros(*shape: int) -> np.ndarray:
    return np.full(shape, ZERO, dtype=object)


def identity(size: int) -> np.ndarray:
    return matrix(([ONE if j == k else ZERO for j in range(size)] for k in range(size)), size)


def product(*factors: np.ndarray) -> np.ndarray:
    """Each entry is a formula, even that of an empty sum."""
    found = factors[0]
    for factor in factors[1:]:
        found = found @ factor + zeros(*found.shape[:-1], *factor.shape[1:])
    return found


def block_diagonal(*blocks: np.ndarray) -> np.ndarray:
    found, start = zeros(*[sum(map(len, blocks))] * 2), 0
    for block in blocks:
        found[start : start + len(block), start : start + len(block)] = block
        start += len(block)
    return found


def over(value: Formula, variance: Formula) -> Formula:
    """Their quotient, where a variable without any variance counts for nothing."""
    return ZERO if value is ZERO else where(variance > 0, value / variance, 0)


class Independent:
    """Each row of `forms` combines some sources with this `covariance`. The k-th form is then Σ_j `weights`[k, j] x_j.

    The x are independent, with the `variances`, and the weights are triangular with ones on the diagonal. Unlike
    Cholesky's method, that of Gram and Schmidt takes a singular covariance, and keeps the digits of a small variance.
    """

    def __init__(self, forms: np.ndarray, covariance: np.ndarray) -> None:
        self.weights, self.variances = identity(len(forms)), list[Formula]()
        # Each x as a combination of the sources.
        self.rows = forms.copy()
        for k, row in enumerate(self.rows):
            with_sources = product(covariance, row)
            variance = as_formula(row @ with_sources)
            self.variances.append(variance if variance is ZERO else where(variance < 0, 0, variance))
            for later in range(k + 1, len(forms)):
                self.weights[later, k] = over(as_formula(self.rows[later] @ with_sources), self.variances[k])
                self.rows[later] = self.rows[later] - row * self.weights[later, k]


def pseudo_inverse(covariance: np.ndarray) -> np.ndarray:
    parts = Independent(identity(len(covariance)), covariance)
    inverses = [over(ONE, variance) for variance in parts.variances]
    return product(parts.rows.T * np.array(inverses, dtype=object), parts.rows)
