"""A sheet of formulas as the lines of a NumPy function, for the stand-alone script of an ansatz."""

import keyword
import re
import unicodedata
from collections.abc import Iterable

import sympy as sp
from sympy.printing.numpy import SciPyPrinter

from replicatk.codegen.statics import script_library
from replicatk.errors import TooLarge, UnsupportedModel
from replicatk.language.formulas import signs
from replicatk.language.formulas.sheet import Sheet
from replicatk.language.formulas.signs import Listed, Over, RealSpin, UnitGaussian
from replicatk.language.functions import Grouped, LogRatio, as_cases
from replicatk.language.measures import Variable
from replicatk.language.symbols import T
from replicatk.language.text import unused_name

# A grid of some 200 nodes on each axis fits in memory for this many nested integrals.
MAX_NESTING = 3


class SheetPrinter(SciPyPrinter):
    """Printing an expression adds to `statements` whatever it needs that has not been computed yet."""

    def __init__(self, sheet: Sheet, arguments: Iterable[sp.Symbol]) -> None:
        super().__init__()
        self.sheet, self.statements, self.nesting = sheet, list[str](), 0
        self._taken = {*vars(script_library), *keyword.kwlist, "rule", "f", "abs", "numpy"}
        self._identifiers = {x: self._identifier(x.name) for x in arguments}
        self._weights: dict[sp.Basic, str] = {}
        self._axes: dict[sp.Basic, int] = {}
        self.arguments = list(self._identifiers.values())

    def code(self, expr: sp.Basic) -> str:
        return re.sub(r"\bnumpy\.", "np.", self._print(expr))

    def _identifier(self, name: str) -> str:
        stem = re.sub(r"\W+", "_", unicodedata.normalize("NFKC", name), flags=re.ASCII).strip("_")
        stem = stem if stem.isidentifier() else f"value_{stem}".rstrip("_")
        self._taken.add(identifier := unused_name([stem, stem + "_"], self._taken))
        return identifier

    def _assigned(self, key: sp.Basic, name: str, code: str) -> str:
        self._identifiers[key] = self._identifier(name)
        self.statements.append(f"{self._identifiers[key]} = {code}")
        return self._identifiers[key]

    def _print(self, expr: object, **keywords: object) -> str:
        if not isinstance(expr, sp.Basic):
            return super()._print(expr, **keywords)
        if expr in self._identifiers:
            return self._identifiers[expr]
        if expr in self.sheet.definitions:
            return self._assigned(expr, expr.name, self.code(self.sheet.definitions[expr]))
        if expr == self.sheet.form.scale:
            return self._assigned(expr, "beta", f"1/{self._print(T)}") if self.sheet.form.has_beta else self._print(T)
        if isinstance(expr, Listed | UnitGaussian):
            return self._variable(expr)
        if isinstance(expr, signs.LowestPlace):
            return self._lowest_place(expr)
        if isinstance(expr, Over):
            return self._average(expr)
        if isinstance(expr, signs.Special):
            return f"{'tail' if isinstance(expr, signs.Tail) else 'density'}({self._print(expr.args[0])})"
        return super()._print(expr, **keywords)

    def _axis(self, x: Variable) -> int:
        return self._axes.setdefault(x, -1 - len(self._axes))

    def _corners(self, x: Variable) -> str:
        corners = sorted(self.sheet.form.corners[x], key=sp.default_sort_key)
        return "[" + ", ".join(f"({self.code(place)}, {self.code(width)})" for place, width in corners) + "]"

    def _variable(self, x: Variable, exponent: sp.Expr | None = None) -> str:
        """Its nodes and their weights. With an `exponent` they are placed where that is large."""
        if isinstance(x, Listed):
            values, weights = (", ".join(map(self.code, column)) for column in zip(*x.outcomes, strict=True))
            call = f"listed({self._axis(x)}, [{values}], [{weights}])"
        elif exponent is None:
            call = f"gaussian(rule, {self._axis(x)}, {self._corners(x)})"
        else:
            flag = ", is_gaussian=True" if isinstance(x, UnitGaussian) else ""
            call = f"real_line(rule, {self._axis(x)}, {self._function(exponent, x)}, {self._corners(x)}{flag})"
        self._identifiers[x] = name = self._identifier(x.name)
        self._weights[x] = self._identifier(f"over_{name}")
        self.statements.append(f"{name}, {self._weights[x]} = {call}")
        return name

    def _opened(self, expr: sp.Expr, x: Variable) -> sp.Expr:
        """With the definitions that hold x put back."""
        for name, value in reversed(self.sheet.definitions.items()):
            if x in self.sheet.in_full(value).free_symbols:
                expr = expr.xreplace({name: value})
        return expr

    def _function(self, expr: sp.Expr, x: Variable) -> str:
        argument, expr = sp.Dummy(), self._opened(expr, x)
        if any(x in node.free_symbols for node in expr.atoms(Over)):
            raise UnsupportedModel(
                f"a script cannot integrate over `{x}` and another real variable together, unless one of them is "
                "Gaussian. Use rk.solve(), or rk.to_sympy() for the integrals."
            )
        self._identifiers[argument] = self._identifier("at")
        return f"lambda {self._identifiers[argument]}: {self.code(expr.xreplace({x: argument}))}"

    def _note_nesting(self, node: Over) -> None:
        variables = {*self.sheet.in_full(node).free_symbols, *node.variables}
        self.nesting = max(self.nesting, sum(isinstance(x, UnitGaussian | RealSpin) for x in variables))
        if self.nesting > MAX_NESTING:
            raise TooLarge(
                f"these equations nest {self.nesting} integrals, and the limit of a script is {MAX_NESTING}. "
                "Use fewer steps, or rk.solve()."
            )

    def _lowest_place(self, node: signs.LowestPlace) -> str:
        self._note_nesting(node)
        (x,) = node.variables
        energy = self._opened(node.body, x).replace(Grouped, lambda inside: inside)
        functions = ", ".join(self._function(expr, x) for expr in (energy, as_cases(energy, x).diff(x)))
        return f"lowest_place({self._axis(x)}, {functions}, {self._corners(x)})"

    def _average(self, node: Over) -> str:
        self._note_nesting(node)
        for x in (x for x in node.variables if x not in self._identifiers):
            is_thermal = isinstance(x, RealSpin) or x in self.sheet.form.thermal
            self._variable(x, node.psi if is_thermal else None)
        arguments = [] if isinstance(node, signs.TiltedLog) else [self.code(node.body)]
        if isinstance(node, signs.Tilted):
            if node.psi not in self._identifiers:
                self._assigned(node.psi, "psi", self.code(node.psi))
            arguments += [self._identifiers[node.psi], self.code(node.tilt)]
        function = {signs.PlainMean: "mean", signs.TiltedMean: "tilted_mean", signs.TiltedLog: "log_mean"}[type(node)]
        call = f"{function}({', '.join([*arguments, *(self._weights[x] for x in node.variables)])})"
        return self._assigned(node, "average", call)

    def _print_Grouped(self, expr: Grouped) -> str:
        return f"({self._print(expr.args[0])})"

    def _print_LogRatio(self, expr: LogRatio) -> str:
        return f"log_ratio({', '.join(map(self._print, expr.args))})"

    def _print_Mul(self, expr: sp.Mul) -> str:
        """G/H stays finite where both underflow."""
        powers = expr.as_powers_dict()
        for density in (x for x in powers if isinstance(x, signs.Density)):
            tail = self.sheet.form.tail(density.args[0])
            if powers.get(tail, 0) < 0:
                ratio = sp.Dummy()
                self._identifiers[ratio] = f"density_over_tail({self._print(density.args[0])})"
                return self._print(expr.xreplace({density: ratio * tail}))
        return super()._print_Mul(expr)

    def _print_Pow(self, expr: sp.Pow, rational: bool = False) -> str:
        if expr.exp.is_Rational and expr.exp.q == 2 and not expr.base.is_number:
            return f"root({self._print(expr.base)})" + ("" if expr.exp.p == 1 else f"**({expr.exp.p})")
        return super()._print_Pow(expr, rational=rational)

    def _print_log(self, expr: sp.log) -> str:
        (argument,) = expr.args
        factor, function = argument.as_coeff_Mul()
        if factor == 2 and isinstance(function, sp.cosh):
            return f"numpy.logaddexp({self._print(function.args[0])}, {self._print(-function.args[0])})"
        if isinstance(argument - 1, sp.exp):
            return f"numpy.logaddexp(0, {self._print((argument - 1).args[0])})"
        if isinstance(argument, signs.Tail):
            return f"scipy.special.log_ndtr({self._print(-argument.args[0])})"
        return f"numpy.log({self._print(argument)})"

    def _print_sech(self, expr: sp.sech) -> str:
        return f"(1/numpy.cosh({self._print(expr.args[0])}))"

    def _print_And(self, expr: sp.And) -> str:
        return "(" + " & ".join(map(self._print, expr.args)) + ")"

    def _print_Or(self, expr: sp.Or) -> str:
        return "(" + " | ".join(map(self._print, expr.args)) + ")"
