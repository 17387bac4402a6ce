"""Expressions with nested averages as array code.

Each measure becomes one function that returns ψ and all the integrands at once, and one call to a quadrature.
Whatever does not depend on a measure's variables is computed outside it. The same source runs on doubles and on
mpmath numbers.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import sympy as sp

from replicatk.codegen.lowering.statements import identifier
from replicatk.codegen.printers.source import indented, joined
from replicatk.codegen.scalars import ScalarPrinter, check_supported
from replicatk.language.functions import Grouped, LogRatio
from replicatk.language.measures import Average, Discrete, Line, LogMean, Measure, derivative
from replicatk.semantics.overflow.rewriting import stable

MAX_DIGITS = 100


class _Local(sp.Symbol):
    """A variable of the generated code."""


class _Printer(ScalarPrinter):
    def symbol(self, symbol: sp.Symbol) -> str:
        return symbol.name

    def digits(self, value: sp.Expr) -> str:
        """Exact, or with more digits than any run asks for."""
        return str(value) if value.is_Rational and value.q in (1, 2, 4, 8) else f'"{value.evalf(MAX_DIGITS + 30)}"'

    def call(self, name: str, *arguments: str) -> str:
        return f"xp.{name}({', '.join(arguments)})"

    def choose(self, condition: str, chosen: str, otherwise: str) -> str:
        return f"np.where({condition}, {chosen}, {otherwise})"

    def _power(self, base: sp.Expr, exponent: sp.Expr) -> str:
        if base.is_Symbol and exponent in range(2, 9):  # NumPy's own power is many times slower
            return " * ".join([base.name] * int(exponent))
        return super()._power(base, exponent)

    def _function(self, expr: sp.Basic) -> str:
        if isinstance(expr, LogRatio):
            return self.call("log_ratio", *map(self.real, expr.args))
        return super()._function(expr)


class _Module:
    def __init__(self) -> None:
        self.functions: list[list[str]] = []
        self._numbers = itertools.count()

    def local(self, hint: str = "") -> _Local:
        return _Local(identifier(f"v{next(self._numbers)}", hint), real=True)

    def define(self, arguments: Sequence[sp.Symbol], outputs: Sequence[sp.Expr]) -> str:
        """Add a function that returns the outputs, and give its name."""
        body = _Body(self, {argument: self.local(argument.name) for argument in arguments})
        for output in outputs:
            body.gather(output)
        results = body.assigned([body.lowered(output) for output in outputs])
        name = f"function{len(self.functions)}"
        signature = ", ".join(["xp", "average", "real", *(body.names[argument].name for argument in arguments)])
        self.functions.append([f"def {name}({signature}):", *indented([*body.lines, f"return [{', '.join(results)}]"])])
        return name


class _Body:
    def __init__(self, module: _Module, names: dict[sp.Basic, _Local]) -> None:
        self.module, self.names = module, names
        self.lines: list[str] = []
        self._averages: dict[Measure, dict[Average, None]] = defaultdict(dict)
        self._seen: set[sp.Basic] = set()

    def gather(self, expr: sp.Basic) -> None:
        """Find all averages that this function computes itself, so that those of one measure share a pass."""
        if expr in self._seen:
            return
        self._seen.add(expr)
        if not isinstance(expr, Average):
            parts = list(expr.args)
        else:
            measure = expr.measure
            self._averages[measure][expr] = None
            parts = [measure.tilt, measure.law, measure.kinks, *_split([measure.psi, *expr.args[:-1]], measure)[1]]
        for part in parts:
            self.gather(part)

    def lowered(self, expr: sp.Basic) -> sp.Basic:
        if expr not in self.names and isinstance(expr, Average):
            self._integrate(expr.measure)
        if expr not in self.names:
            self.names[expr] = expr.func(*map(self.lowered, expr.args)) if expr.args else expr
        return self.names[expr]

    def assigned(self, expressions: Sequence[sp.Expr]) -> list[str]:
        """Source for each expression, after lines for what they share."""
        check_supported(*expressions, also=(Grouped, LogRatio))
        expressions = [e.xreplace({x: stable(x) for x in e.atoms(sp.log)}) for e in expressions]
        # `cse` would tear the branches out of a Piecewise.
        whole = {x: self.module.local() for e in expressions for x in e.atoms(sp.Piecewise)}
        shared, reduced = sp.cse([e.xreplace(whole) for e in expressions], iter(self.module.local, None), order="none")
        printer = _Printer()
        self.lines += [
            f"{name} = {printer.real(value)}" for name, value in [*((v, x) for x, v in whole.items()), *shared]
        ]
        return [printer.real(expr) for expr in reduced]

    def _integrate(self, measure: Measure) -> None:
        means = [average for average in self._averages[measure] if not isinstance(average, LogMean)]
        inside, outside = _split([measure.psi, *(mean.integrand for mean in means)], measure)
        method = type(measure).__name__.lower()
        if isinstance(measure, Line) and measure.tilt.is_infinite:
            method, inside = "peak", [*inside, derivative(inside[0], measure.variables[0])]
        function = self.module.define([*outside.values(), *measure.variables], inside)
        groups = [list(outside), [measure.tilt], *(measure.law if isinstance(measure, Discrete) else [measure.law])]
        groups += [[kink[k] for kink in measure.kinks] for k in (0, 1)] * (not isinstance(measure, Discrete))
        texts = iter(self.assigned([self.lowered(sp.sympify(expr)) for group in groups for expr in group]))
        arguments = ", ".join(f"[{', '.join(itertools.islice(texts, len(group)))}]" for group in groups)
        results = {average: self.module.local("mean") for average in [LogMean(measure), *means]}
        self.names |= results
        targets = ", ".join(map(str, results.values()))
        self.lines.append(f"[{targets}] = average.{method}({function}, {arguments})")


def _split(expressions: Sequence[sp.Expr], measure: Measure) -> tuple[list[sp.Expr], dict[sp.Expr, sp.Symbol]]:
    """The expressions with a symbol for each largest part that is free of the variables, and those parts."""
    outside: dict[sp.Expr, sp.Symbol] = {}

    def split(expr: sp.Basic, bound: frozenset[sp.Basic]) -> sp.Basic:
        if not expr.free_symbols:
            return expr
        if isinstance(expr, sp.Expr) and expr.free_symbols.isdisjoint(bound):
            return outside.setdefault(expr, sp.Dummy(getattr(expr, "name", ""), real=True))
        arguments, bound = list(expr.args), bound | set(expr.measure.variables if isinstance(expr, Average) else ())
        if expr.is_Add or expr.is_Mul:
            free = [argument for argument in arguments if argument.free_symbols.isdisjoint(bound)]
            arguments = [expr.func(*free), *(argument for argument in arguments if argument not in free)]
        return expr.func(*(split(argument, bound) for argument in arguments)) if arguments else expr

    return [split(expr, frozenset(measure.variables)) for expr in expressions], outside


class Integrands:
    """`function(xp, average, real, *arguments)` gives the outputs for arrays of arguments."""

    def __init__(self, arguments: Sequence[sp.Symbol], outputs: Sequence[sp.Expr]) -> None:
        module, self.size = _Module(), len(outputs)
        name = module.define(arguments, [sp.sympify(output) for output in outputs])
        self.source = joined([["import numpy as np"], *module.functions])
        namespace: dict[str, Any] = {}
        exec(self.source, namespace)
        self.function: Callable[..., list[Any]] = namespace[name]
