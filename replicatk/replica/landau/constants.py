"""Numbers for the averages in the paramagnet, on which the Landau coefficients depend."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import sympy as sp
from scipy import optimize

from replicatk.errors import NoSolution
from replicatk.language.symbols import n
from replicatk.replica.landau.line_integral import LineIntegral

Numbers = dict[sp.Expr, sp.Expr]
_ITERATIONS = 5
# The solver's tolerance, and the residual up to which it has found a root. The averages come from quadratures.
_TOLERANCE, _LARGEST_RESIDUAL = 1e-13, 1e-11
# Its first step is at most this share of the guess, so that it stays in the basin.
_FIRST_STEP = 0.3


@dataclass(frozen=True)
class Constants:
    """`named` are explicit, given the `unknowns`. Those solve the `equations`, and `starts` are guesses for them."""

    named: Mapping[sp.Symbol, sp.Expr]
    unknowns: list[sp.Symbol]
    equations: Mapping[sp.Expr, sp.Expr]
    starts: list[list[sp.Expr]]
    free_energy: sp.Expr
    # What the Gaussian integrals need to be positive.
    positive: list[sp.Expr]
    # Those of `Paramagnet`. On the sphere, the last row belongs to the multiplier.
    hessians: tuple[sp.Matrix, ...]
    is_spherical: bool

    def at(self, point: Numbers) -> Numbers:
        """The point with every constant, in the stable paramagnet of lowest free energy."""
        roots = (self._root(point, [value(x, point) for x in start]) for start in self.starts)
        found = [self._completed(point, root) for root in roots if root is not None]
        stable = [numbers for numbers in found if self._is_stable(numbers)]
        if not stable:
            raise NoSolution(
                "there is no stable paramagnet to expand about here: an order parameter other than Q has "
                "become critical, as in a ferromagnet. Go to a higher temperature, or use rk.solve()."
            )
        return min(stable, key=lambda numbers: value(self.free_energy, numbers))

    def _completed(self, point: Numbers, root: np.ndarray, wanted: sp.Basic | None = None) -> Numbers:
        numbers = point | dict(zip(self.unknowns, map(sp.Float, root), strict=True))
        for symbol in self.named if wanted is None else wanted.free_symbols & set(self.named):
            numbers |= {symbol: sp.Float(value(self.explicit(symbol), numbers))}
        return numbers

    def explicit(self, expr: sp.Expr) -> sp.Expr:
        """With the named averages written out."""
        return self.explicit(expr.xreplace(self.named)) if expr.free_symbols & set(self.named) else expr

    def _root(self, point: Numbers, start: list[float]) -> np.ndarray | None:
        sides = sp.Tuple(*(left - right for left, right in self.equations.items()))

        def residual(guess: np.ndarray) -> np.ndarray:
            numbers = self._completed(point, guess, sides) if np.isfinite(guess).all() else None
            return np.array([np.nan if numbers is None else value(side, numbers) for side in sides])

        if not self.unknowns:
            return np.array([])
        # The iteration leads to the stable solution in whose basin the guess lies.
        guess = np.array(start)
        is_iterated = np.array([left != 1 for left in self.equations])
        for _ in range(_ITERATIONS):
            guess -= np.where(is_iterated, np.nan_to_num(residual(guess)), 0) / 2
        found = optimize.root(residual, guess, tol=_TOLERANCE, options={"factor": _FIRST_STEP})
        return found.x if np.abs(found.fun).max() < _LARGEST_RESIDUAL else None

    def _is_stable(self, numbers: Numbers) -> bool:
        if not all(value(x, numbers) > 0 for x in [*self.positive, sp.exp(self.free_energy)]):
            return False
        energy, within, between = (np.reshape([value(x, numbers) for x in m], m.shape) for m in self.hessians)
        for site in (within, within + float(numbers[n]) * between):
            response = site - np.outer(site[:, -1], site[-1]) / site[-1, -1] if self.is_spherical else site
            jacobian = np.eye(len(site)) - response @ energy
            if not np.isfinite(jacobian).all() or (np.linalg.eigvals(jacobian).real <= 0).any():
                return False
        return True


def value(expr: sp.Expr, numbers: Numbers) -> float:
    """A float, which is NaN where the expression is not real and finite."""
    number = expr.xreplace(numbers).replace(lambda node: isinstance(node, LineIntegral), LineIntegral.number).evalf(20)
    return float(number) if not number.is_number or (number.is_real and number.is_finite) else np.nan
