"""Coefficients whose formula cancels, such as (exp(−1/a) − exp(−1/b))/(a − b). They are evaluated with many digits."""

from collections.abc import Mapping

import sympy as sp
from sympy.printing.printer import Printer
from sympy.printing.pycode import MpmathPrinter

from replicatk.language.nodes import Leaf

# Source that stands before the set-up of a program. Its own context keeps the precision from other threads.
PRECISELY = '''\
import functools

import mpmath

mp = mpmath.MPContext()
mp.dps = 1000


@functools.lru_cache(maxsize=4096)
def precisely(formula, *values):
    """Each value moves by its own hair's breadth, which turns 0/0 into its limit. The digits allow for 15 orders."""
    moved = [mp.mpf(x) + (abs(x) or 1) * mp.sqrt(k + 2) * 1e-60 for k, x in enumerate(values)]
    return float(mp.re(eval(formula)(*moved)))

'''


class Precise(Leaf):
    """A smooth function of the parameters alone, with its limit where the formula is 0/0."""

    @property
    def formula(self) -> sp.Expr:
        return self.args[0]

    def source(self, names: Mapping[sp.Symbol, str]) -> str:
        """A call of `precisely`, from the identifier of each parameter."""
        renamed = {symbol: sp.Symbol(names[symbol]) for symbol in self.free_symbols}
        arguments = sorted(map(str, renamed.values()))
        text = MpmathPrinter().doprint(self.formula.xreplace(renamed)).replace("mpmath.", "mp.")
        formula = f"lambda {', '.join(arguments)}: {text}"
        return f"precisely({', '.join([repr(formula), *(f'float({name})' for name in arguments)])})"

    def _eval_derivative(self, variable: sp.Expr) -> sp.Expr:
        return Precise(self.formula.diff(variable))

    def _sympystr(self, printer: Printer) -> str:
        return f"({printer._print(self.formula)})"

    def _latex(self, printer: Printer) -> str:
        return rf"\left({printer._print(self.formula)}\right)"
