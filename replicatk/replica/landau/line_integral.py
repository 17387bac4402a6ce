"""An integral over the real line, which SymPy leaves alone until it is asked for a number."""

import itertools
import warnings

import numpy as np
import sympy as sp
from scipy import integrate
from sympy.printing.printer import Printer

from replicatk.language.functions import corner_arguments
from replicatk.language.nodes import Leaf

# The relative accuracy that is asked of a quadrature. Its estimate of the error is cautious, so only one above the
# second share shows that the integral does not converge.
_TOLERANCE, _LARGEST_ERROR = 1e-13, 1e-9


class LineIntegral(Leaf):
    """A `sympy.Integral` without parameters would be evaluated, slowly, at every question about its sign."""

    body = property(lambda self: self.args[0])
    variable = property(lambda self: self.args[1])

    @property
    def free_symbols(self) -> set[sp.Basic]:
        return self.body.free_symbols - {self.variable}

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        return LineIntegral(self.body.diff(symbol), self.variable)

    def doit(self, **hints: object) -> sp.Expr:
        return sp.Integral(self.body, (self.variable, -sp.oo, sp.oo)).doit(**hints)

    def _eval_evalf(self, prec: int) -> sp.Expr:
        return self if self.free_symbols else self.number()

    def number(self) -> sp.Expr:
        """To double precision, or NaN if it does not converge."""
        u, body = self.variable, self.body
        if body.has(sp.nan, sp.zoo):
            return sp.nan
        corners = {float(root) for argument in corner_arguments(body) for root in sp.solve(argument, u) if root.is_real}
        points = [-np.inf, *sorted({0, *corners}), np.inf]
        function = sp.lambdify(u, body, ["scipy", "numpy"], dummify=True)

        def integrand(point: float) -> float:
            """Far out, a weight that has underflowed may meet a factor that has overflowed."""
            return np.nan_to_num(function(np.float64(point)), posinf=np.inf)

        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore", category=integrate.IntegrationWarning):
            parts = [
                integrate.quad(integrand, a, b, epsabs=0, epsrel=_TOLERANCE) for a, b in itertools.pairwise(points)
            ]
            total, error = np.sum(parts, axis=0)
        return sp.Float(total) if np.isfinite(total) and error <= _LARGEST_ERROR * np.abs(parts).sum() else sp.nan

    def _sympystr(self, printer: Printer) -> str:
        return f"Integral({printer._print(self.body)}, ({printer._print(self.variable)}, -oo, oo))"

    def _latex(self, printer: Printer) -> str:
        return rf"\left[\int d{printer._print(self.variable)}\, {printer.parenthesize(self.body, 50)}\right]"
