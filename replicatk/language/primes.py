"""Derivatives of undefined functions."""

from collections.abc import Callable, Sized

import sympy as sp
from sympy.core.function import AppliedUndef
from sympy.printing.printer import Printer

from replicatk.language.nodes import Leaf


def slots_for(arguments: Sized) -> list[sp.Dummy]:
    """A placeholder for each argument of a function. They are the same every time, so equal derivatives are equal."""
    return [sp.Dummy(f"x{position}", real=True, dummy_index=position) for position in range(len(arguments))]


class Prime(sp.Subs):
    """The derivative of an undefined function at a point, printed as U'(x)."""

    def _hashable_content(self) -> tuple[sp.Basic, ...]:
        # `Subs` compares points by their printed names, and so confuses different indices of one name.
        return self.args

    def _primed(self, printer: Printer, brackets: str, fallback: Callable[[sp.Subs], str]) -> str:
        derivative = self.expr
        if not isinstance(derivative, sp.Derivative) or not isinstance(derivative.expr, AppliedUndef):
            return fallback(self)
        if len(self.point) > 1:
            return fallback(self)
        name = printer._print(sp.Symbol(derivative.expr.name))
        return brackets.format(name, "'" * derivative.derivative_count, printer._print(self.point[0]))

    def _sympystr(self, printer: Printer) -> str:
        return self._primed(printer, "{}{}({})", printer._print_Subs)

    def _latex(self, printer: Printer) -> str:
        return self._primed(printer, r"{{{{{}}}{}\left({}\right)}}", printer._print_Subs)


def as_prime(node: sp.Derivative | sp.Subs) -> sp.Expr:
    """One of SymPy's own derivatives, with the standard placeholders for its variables."""
    variables = list(dict.fromkeys(node.variables))
    inside, points = (node.expr, node.point) if isinstance(node, sp.Subs) else (node, variables)
    slots = dict(zip(variables, slots_for(variables), strict=True))
    return Prime(inside.xreplace(slots), tuple(slots.values()), tuple(points))


def with_primes(expr: sp.Expr) -> sp.Expr:
    """Rewrite SymPy's φ(m).diff(m) as φ'(m), which stays valid when m is replaced by an expression."""
    stock = (node for node in expr.atoms(sp.Derivative, sp.Subs) if not isinstance(node, Prime) and node.has(Leaf))
    return expr.xreplace({node: as_prime(node) for node in stock})
