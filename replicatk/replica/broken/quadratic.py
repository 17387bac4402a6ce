"""The averages over all levels of Parisi's ansatz in closed form, for ψ = b h + c h²/2. These give its determinants.

With c = p/d, let λ_j = d − p Σ_(i ≥ j) y_i v_i, for the tilts y and the variances v. The same few lines serve the
theory and the solvers.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import sympy as sp

from replicatk.numerics.formulas.graph import Formula

# The printed equations use SymPy, and the solvers use a graph of operations.
Term: TypeAlias = sp.Expr | Formula


class QuadraticLevels:
    def __init__(self, b: Term, p: Term, d: Term, tilts: Sequence[Term], variances: Sequence[Term]) -> None:
        self.tilts, self.variances = tilts, variances
        products = [y * v for y, v in zip(tilts, variances, strict=True)]
        self.eigenvalues = [d - p * total for total in itertools.accumulate(reversed(products), initial=0)][::-1]
        self._ratios = [p * v / inner for v, inner in zip(variances, self.eigenvalues[1:], strict=True)]
        # Under the tilted weight the innermost field is Gaussian. Its mean, and the mean of ψ′:
        self.slope = b * d / self.eigenvalues[0]
        self.centre = sum(products) * self.slope
        # The variance, over d², of its mean within a block of each level. That of the whole is 0.
        pairs = zip(variances, itertools.pairwise(self.eigenvalues), strict=True)
        self._spreads = list(itertools.accumulate((v / (outer * inner) for v, (outer, inner) in pairs), initial=0))
        self._b, self._p, self._d = b, p, d

    def value(self, log_ratio: Callable[[Term, Term], Term]) -> Term:
        """Ψ. `log_ratio(y, u)` is −ln(1 − y u)/y."""
        return (sum(map(log_ratio, self.tilts, self._ratios)) + self._b * self.centre) / 2

    def spread(self, level: int) -> Term:
        return self._d**2 * self._spreads[level + 1]

    def square(self, level: int) -> Term:
        """The mean of ψ′² at this level. Level −1 is the whole."""
        return self.slope**2 + self._p**2 * self._spreads[level + 1]

    def by_tilt(self, level: int, log_ratio_slope: Callable[[Term, Term], Term]) -> Term:
        """∂Ψ/∂y at this level."""
        own = log_ratio_slope(self.tilts[level], self._ratios[level])
        return (own + self.variances[level] * self.square(level - 1)) / 2
