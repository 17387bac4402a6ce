"""Nonlinear functions of Gaussian variables, by their series in Hermite polynomials.

If f and g have the coefficients a and b in the orthonormal polynomials of their arguments, and those have the
correlation coefficient ρ, then ⟨f g⟩ = Σ aₙ bₙ ρⁿ (Mehler's formula). The terms n = 0 and 1 are a constant and a
multiple of the argument. All the others make up one more source, which is uncorrelated with every Gaussian one.
"""

import functools
import math

import numpy as np

from replicatk.solvers.two_time.rows import Rows
from replicatk.solvers.two_time.spaces import ONE, SourceFamily, Space

# In standard deviations. The weight of any Hermite polynomial there is below exp(−12²/4) = 2e-16.
_REACH = 12
# A constant argument is given this spread, so that the slope of the function comes out to 1e-10.
_LEAST_SPREAD = 1e-6
# The last terms of a series are left out of the covariances once they hold this many times less than is allowed.
_TAIL_MARGIN = 100


class TooFewTerms(Exception):
    pass


@functools.lru_cache(maxsize=4)
def _quadrature(terms: int) -> tuple[np.ndarray, np.ndarray]:
    """The nodes of the trapezoid rule, and the polynomials there times the weights.

    Polynomial n turns with the wave number √n, and so does the finest part of a function that these terms can hold.
    """
    nodes = np.linspace(-_REACH, _REACH, 2 * math.ceil(_REACH * (math.sqrt(terms) + 4) / math.pi) + 1)
    table = np.zeros((terms, len(nodes)))
    table[0] = np.exp(-(nodes**2) / 2) / np.exp(-(nodes**2) / 2).sum()
    for n in range(1, terms):
        table[n] = (nodes * table[n - 1] - math.sqrt(n - 1) * table[n - 2]) / math.sqrt(n)
    return nodes, table


class Argument:
    """The latest value of one argument."""

    def __init__(self, space: Space, terms: int) -> None:
        self.space, self.terms = space, terms

    def nodes(self, vector: np.ndarray) -> np.ndarray:
        mean, centred = vector[ONE], vector - self.space.vector(ONE, vector[ONE])
        spread = max(math.sqrt(abs(centred @ self.space.weighted(centred))), _LEAST_SPREAD * abs(mean)) or _LEAST_SPREAD
        self.standardised = centred / spread
        return mean + spread * _quadrature(self.terms)[0]


class Remainders:
    """Those of all nonlinear functions in one space. Each series may miss the share `accuracy` of its mean square."""

    def __init__(self, space: Space, terms: int, accuracy: float) -> None:
        self.space, self.terms, self.accuracy = space, terms, accuracy
        self._family, self._arguments = SourceFamily(space), Rows(space.length, space.budget)
        self._series = np.zeros((terms - 2, 64))

    def function(self, argument: Argument, values: np.ndarray) -> np.ndarray:
        """From its values at the nodes."""
        table, count = _quadrature(self.terms)[1], self._arguments.count
        series, squares = table @ values, table[0] * values**2
        allowed = self.accuracy * squares.sum()
        missing = squares.sum() - np.cumsum(series**2)
        if max(missing[-1], squares[0], squares[-1]) > allowed:
            raise TooFewTerms
        if count == self._series.shape[1]:
            self._series = np.pad(self._series, [(0, 0), (0, count // 2)])
            self.space.budget.bytes += 8 * self.terms * (count // 2)
        self._series[:, count] = series[2:]
        self._arguments.append(argument.standardised, self.space.width)

        # ρⁿ = (ρ¹⁶)ᵏ ρʲ, which spares most of the powers. Terms beyond the last that counts here drop out.
        rho = np.clip(self._arguments.products(self.space.weighted(argument.standardised)), -1, 1)
        needed = min(int((missing > allowed / _TAIL_MARGIN).sum()), self.terms - 2)
        powers = rho ** np.arange(2, 18)[:, None]
        covariances = np.zeros(count + 1)
        for first in range((needed - 1) // 16 * 16, -1, -16):
            rows = self._series[first : first + 16, : count + 1]
            covariances = covariances * powers[14] + rows[:, count] @ (rows * powers[: len(rows)])
        self.space.budget.work += (3 * needed + 300) * (count + 1)
        remainder = self._family.add(covariances)
        return self.space.vector(ONE, series[0]) + series[1] * argument.standardised + remainder
