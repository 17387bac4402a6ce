"""The signs in which a paper writes a process."""

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.language.nodes import Leaf
from replicatk.language.text import is_latex

# The earlier of two times, and a time between them that is integrated over.
EARLIER, BETWEEN = sp.Symbol("t'", real=True), sp.Symbol("t''", real=True)


class _Sign(Leaf):
    """`plain` and `latex` take the printed arguments."""

    plain: str
    latex: str

    def __new__(cls, *arguments: sp.Basic | int) -> "_Sign":
        return sp.Expr.__new__(cls, *map(sp.sympify, arguments))

    def _shown(self, printer: Printer) -> str:
        return (self.latex if is_latex(printer) else self.plain).format(*map(printer._print, self.args))

    def _sympystr(self, printer: Printer) -> str:
        return self._shown(printer)

    def _latex(self, printer: Printer) -> str:
        return self._shown(printer)


class At(_Sign):
    """A quantity at one time or two."""

    def _shown(self, printer: Printer) -> str:
        name, *times = map(printer._print, self.args)
        return f"{name}({', '.join(times)})"


class OfPattern(_Sign):
    plain, latex = "{}[{}]", "{{{{{}}}^{{{}}}}}"  # in braces, since a power may follow


class ProcessAverage(_Sign):
    plain, latex = "<{}>", r"\left\langle {} \right\rangle"


class Rate(_Sign):
    plain, latex = "d/dt {}", r"\partial_t {}"


class MeanResponse(_Sign):
    plain, latex = "d<{}>/d{}", r"\frac{{\delta \left\langle {} \right\rangle}}{{\delta {}}}"


class Probability(_Sign):
    plain, latex = "P({})", r"P\left({}\right)"


class Past(_Sign):
    """An integrand, its variable and its two limits."""

    plain, latex = "Integral({0}, ({1}, {2}, {3}))", r"\int_{{{2}}}^{{{3}}} d{1} \, \left[{0}\right]"


class PastSteps(_Sign):
    plain, latex = "Sum({0}, ({1}, {2}, {3}))", r"\sum_{{{1}={2}}}^{{{3}}} \left[{0}\right]"
