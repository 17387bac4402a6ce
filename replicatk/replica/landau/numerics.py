"""The stationary point of a Landau polynomial at given numbers. `continuous` has the equations."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import sympy as sp
from numpy.polynomial import Chebyshev, Polynomial, chebyshev
from scipy import optimize

from replicatk.errors import NoSolution
from replicatk.language.parisi import ParisiMatrix
from replicatk.numerics.floats import TINY
from replicatk.replica.landau.functional import Local, Path, Word, gathered, slope, varied
from replicatk.replica.landau.solution import LandauSolution

# Functions along a segment are their values at the Chebyshev points of [0, 1].
_POINTS = 24
_NODES = (1 + chebyshev.chebpts2(_POINTS)) / 2
_FIT = np.linalg.inv(chebyshev.chebvander(2 * _NODES - 1, _POINTS - 1))
_INTEGRAL = chebyshev.chebval(2 * _NODES - 1, chebyshev.chebint(_FIT, lbnd=-1, scl=0.5)).T
_INTEGRAL[0] = 0  # exactly, or its rounding would swamp a small q₀
_DERIVATIVE = chebyshev.chebval(2 * _NODES - 1, chebyshev.chebder(_FIT, scl=2)).T
_TOO_FAR = "The expansion holds only near the transition: go closer to it, or use rk.solve()."
# What rounding leaves of a number of the order of 1 that is 0, and of a replicon as a share of its terms.
_ROUNDING, _MARGINAL = 1e-14, 1e-13
# How well the solver gives a residual, q₀ and the breaks. Breaks that are closer than this are one.
_ACCURACY = 1e-12
# Its first step is at most this share of the guess, so that it keeps to the solution that grows out of Q = 0.
_FIRST_STEP = 0.1
# Without a field the condition for q₀ is 0/0 at q₀ = 0, so the search starts at this share of q.
_LEAST_PLATEAU = 1e-7
# x(q) and its inverse are resolved if polynomials follow them this closely. They do not near a singularity.
_RESOLVED = 1e-10


class _Arrays(NamedTuple):
    x: np.ndarray
    q: np.ndarray

    def integral(self, function: np.ndarray) -> tuple[np.ndarray, float]:
        running = _INTEGRAL @ (function * (_DERIVATIVE @ (self.x - self.x[0])))
        return running, running[-1]


def _between(start: float, end: float) -> np.ndarray:
    return start + (end - start) * _NODES


class Stationary:
    def __init__(self, words: Mapping[Word, float], replicas: float) -> None:
        self._words, self._n = words, replicas
        self._first = varied(words)
        self._second = slope(self._first)
        self._third = slope(self._second)

    def _path(self, x: np.ndarray, q0: float, q1: float) -> Path:
        plateaus = [_Arrays(_between(*ends), _between(q, q)) for ends, q in (((self._n, x[0]), q0), ((x[-1], 1), q1))]
        return Path([plateaus[0], _Arrays(x, _between(q0, q1)), plateaus[1]])

    def _symmetric(self, terms: Mapping[Local, float]) -> Polynomial:
        """The terms at a constant q, as a polynomial in it."""
        path, total = self._path(_between(self._n, self._n), 1, 1), Polynomial([0])
        for term, c in terms.items():
            power = term.b + sum(b for _, b in term.before + term.after)
            total += path.local({term: c}, 1)[0] * Polynomial.basis(power)
        return total

    def _nearest_root(self) -> float:
        """The replica-symmetric solution that grows out of Q = 0."""
        equation = self._symmetric(self._first)
        if equation(0) == 0 and equation.deriv()(0) <= 0:
            return 0.0
        roots = [root.real for root in map(complex, equation.roots()) if root.imag == 0 and root.real > 0]
        if equation(0) < 0 or not roots:
            raise NoSolution(f"this Landau polynomial has no stationary point with a small q > 0. {_TOO_FAR}")
        root = min(roots)
        return float(root - equation(root) / equation.deriv()(root))

    def _rising(self, q0: float, scale: float) -> tuple[np.ndarray, float]:
        """x at the nodes, and q₁."""

        def residual(unknowns: np.ndarray) -> np.ndarray:
            path = self._path(unknowns[:-1] - 1, q0, scale * unknowns[-1])
            return np.append(path.local(self._third, 1), path.local(self._second, 1)[-1] / scale)

        # Both are shifted and scaled to be about 1, which sets the size of the solver's steps.
        found = optimize.root(residual, np.ones(_POINTS + 1), tol=_ROUNDING, options={"factor": _FIRST_STEP})
        if np.abs(found.fun).max() > _ACCURACY * max(map(abs, self._third.values())):
            raise NoSolution(f"replica symmetry is unstable here, and no continuous q(x) was found. {_TOO_FAR}")
        return found.x[:-1] - 1, scale * found.x[-1]

    def _lower_plateau(self, symmetric: float) -> float:
        field = self._first.get(Local((), 0, 0, ()), 0)
        both = gathered([*self._first.items(), *((t._replace(b=t.b + 1), -c) for t, c in self._second.items())])

        def condition(q0: float) -> float:
            """E − q₀R, which is field + O(q₀²), on a scale that is the same for every q₀."""
            x, q1 = self._rising(q0, symmetric)
            path = self._path(x, q0, q1)
            return path.local(both, 1)[0] / (q0**2 + field)

        low = 0.0 if field else _LEAST_PLATEAU * symmetric
        if condition(low) <= 0:
            return 0.0
        if condition(symmetric) >= 0:
            raise NoSolution(
                "replica symmetry is unstable here, but x(q) does not rise, so it breaks in one step. Use rk.solve()."
            )
        return optimize.brentq(condition, low, symmetric, xtol=TINY, rtol=_ACCURACY)

    def solution(self, constant: float, diagonal: sp.Expr, attributes: Mapping[str, object]) -> LandauSolution:
        q0 = q1 = self._nearest_root()
        x = _between(self._n, self._n)
        kind = "replica symmetric" if q0 else "paramagnet"
        matrix = ParisiMatrix(diagonal, q0, n=self._n)
        replicon = -self._symmetric(self._second)
        if replicon(q0) < -_MARGINAL * Polynomial(np.abs(replicon.coef))(q0):
            q0 = self._lower_plateau(q1)
            x, q1 = self._rising(q0, q1)
            kind, matrix = self._matrix(x, q0, q1, diagonal)
        if diagonal.is_number and q1 >= diagonal:
            raise NoSolution(f"the stationary point has q = {q1:.3g}, which no spins can reach. {_TOO_FAR}")
        f = constant + self._path(x, q0, q1).whole(self._words)
        x0, x1 = (float(matrix.breaks[k]) if matrix.breaks else self._n for k in (0, -1))
        return LandauSolution(kind, float(f), matrix, float(q0), float(q1), x0, x1, attributes)

    def _matrix(self, x: np.ndarray, q0: float, q1: float, diagonal: sp.Expr) -> tuple[str, ParisiMatrix]:
        x = np.where(abs(x) < _ROUNDING, 0.0, x)
        if x[-1] - x[0] < -_ACCURACY:
            raise NoSolution(
                "replica symmetry is unstable here, but x(q) falls, so it breaks in one step. Use rk.solve()."
            )
        if not (q0 <= q1 and self._n - _ACCURACY <= x[0] and x[-1] <= 1 and np.diff(x).min() > -_ACCURACY):
            raise NoSolution(f"the stationary q(x) does not rise within [n, 1]. {_TOO_FAR}")
        start, end = (max(float(point), self._n) for point in (x[0], x[-1]))
        if end - start < _ACCURACY:
            return "one step", ParisiMatrix(diagonal, [q0, q1], [start], n=self._n)
        # The lowest degree that fits keeps noise out of the high powers of x.
        q = _between(q0, q1)
        fits = (Chebyshev.fit(x, q, degree, full=True)[0] for degree in range(1, _POINTS - 4))
        fit = next((fit for fit in fits if abs(fit(x) - q).max() < _RESOLVED * q1 + _ROUNDING), None)
        if fit is None or abs(_FIT @ x)[-3:].max() > _RESOLVED:
            raise NoSolution(f"q(x) is close to a singularity of this Landau polynomial. {_TOO_FAR}")
        variable = sp.Symbol("x", real=True)
        powers = fit.convert(kind=Polynomial, domain=[start, start + 1], window=[0, 1])
        piece = q0 + sp.Add(*(float(c) * (variable - start) ** k for k, c in enumerate(powers.coef) if k))
        piece = piece.xreplace({c: sp.S.Zero for c in piece.args if c.is_number and abs(c) < _ROUNDING * q1})
        return "continuous", ParisiMatrix(diagonal, [q0, piece, q1], [start, end], n=self._n)
