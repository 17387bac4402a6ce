"""Scalar functions: two that keep an expression numerically stable, and where any function has its corners."""

import functools
import itertools

import numpy as np
import sympy as sp
from sympy.printing.printer import Printer


class Grouped(sp.Function):
    """Its argument, in brackets that are never multiplied out."""

    is_real = True

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.S.One

    @staticmethod
    def _imp_(x: np.ndarray) -> np.ndarray:
        """For `sympy.lambdify`."""
        return x

    def _sympystr(self, printer: Printer) -> str:
        return f"({printer._print(self.args[0])})"

    def _latex(self, printer: Printer, exp: str | None = None) -> str:
        return rf"\left({printer._print(self.args[0])}\right)" + (f"^{{{exp}}}" if exp else "")


class LogRatio(sp.Function):
    """−ln(1 − x y)/x, which is y at x = 0."""

    @classmethod
    def eval(cls, x: sp.Expr, y: sp.Expr) -> sp.Expr | None:
        if x == 0 or y == 0:
            return y
        return -sp.log(1 - x * y) / x if x.is_number else None

    @staticmethod
    def _imp_(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """For `sympy.lambdify`."""
        return np.where(x == 0, y, -np.log1p(-x * y) / np.where(x == 0, 1, x))[()]

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        x, y = self.args
        return 1 / (1 - x * y) if argindex == 2 else (y / (1 - x * y) - self) / x

    def _shown(self, printer: Printer, exp: str | None = None) -> str:
        x, y = self.args
        return printer._print(Grouped(-sp.log(1 - x * y) / x), **({"exp": exp} if exp else {}))

    _sympystr = _latex = _shown


@functools.lru_cache(maxsize=1024)
def as_cases(expr: sp.Expr, *variables: sp.Symbol) -> sp.Expr:
    """With each function that has a corner written as a `Piecewise`. Given `variables`, only the functions of those."""

    def has_corner(node: sp.Basic) -> bool:
        is_cornered = isinstance(node, sp.Abs | sp.sign | sp.Heaviside | sp.Max | sp.Min)
        return is_cornered and (not variables or node.has(*variables))

    return expr.replace(has_corner, _cases_of)


def _cases_of(node: sp.Expr) -> sp.Expr:
    """SymPy finds no canonical form for a comparison of two multiples of one sum, so such sides are subtracted."""
    if not isinstance(node, sp.Max | sp.Min) or sum(not x.is_number for x in node.args) < 2:
        return node.rewrite(sp.Piecewise, deep=False)
    sign = 1 if isinstance(node, sp.Max) else -1
    cases = []
    for k, value in enumerate(node.args):
        cases.append((value, sp.And(*(sign * (value - other) >= 0 for other in node.args[k + 1 :]))))
    return sp.Piecewise(*cases)


def corner_arguments(function: sp.Expr) -> set[sp.Expr]:
    """What vanishes where a function may fail to be analytic."""
    arguments = {node.args[0] for node in function.atoms(sp.Abs, sp.sign, sp.Heaviside)}
    arguments |= {node.base for node in function.atoms(sp.Pow) if not node.exp.is_integer and node.base.is_polynomial()}
    pairs = (itertools.combinations(node.args, 2) for node in function.atoms(sp.Rel, sp.Max, sp.Min))
    return arguments | {first - second for pair in pairs for first, second in pair}
