"""`.subs` on an ansatz: the same ansatz, with the substitution made in every expression that it gives."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.errors import InvalidInput
from replicatk.language.formulas.sheet import Row, Sheet, with_legend
from replicatk.language.printing import Printable
from replicatk.language.symbols import (
    MatrixSymbol,
    Substitution,
    T,
    VectorSymbol,
    as_scalar,
    declared,
    substituted_pairs,
)
from replicatk.replica.display import FREE_ENERGY, AnsatzLines, Formulas
from replicatk.replica.matrix.notation import Expected
from replicatk.replica.matrix.theory import MatrixTheory
from replicatk.replica.theory import Theory
from replicatk.semantics.equations import Relations
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.parameters import match


class Ansatz(Printable):
    """A free energy with its equations."""

    theory: Theory | MatrixTheory
    hamiltonian: Hamiltonian
    parameters: list[sp.Symbol]
    free_energy: sp.Expr
    steps: int
    breaks: tuple[sp.Expr | None, ...]
    is_cold: bool

    if TYPE_CHECKING:  # at run time these would hide the members that `Substituted` passes on

        @property
        def equations(self) -> Formulas: ...

        @property
        def stability(self) -> list[Row]:
            """What must be positive at a stable solution, as far as it is derived in closed form."""

    @property
    def own_symbols(self) -> list[sp.Symbol]:
        """The user's, whose names no abbreviation takes."""
        return [*self.parameters, *declared(VectorSymbol | MatrixSymbol, self.hamiltonian.expr)]

    def explicit(self) -> list[Row]:
        """f and the equations, with every average written out as a `Measure`."""
        return [(FREE_ENERGY, self.free_energy), *self.equations.items()]

    def layout(self, printer: Printer) -> AnsatzLines:
        """The lines of f, of the equations and of the stability, and their legend."""
        rows = [(FREE_ENERGY, self.free_energy), *self.equations.items()]
        sheet = Sheet([*rows, *self.stability], self.own_symbols)
        lines = sheet.lines(printer)
        return AnsatzLines(lines[:1], lines[1 : len(rows)], lines[len(rows) :], sheet.legend(printer))

    def _text(self, printer: Printer) -> str:
        free_energy, equations, stability, legend = self.layout(printer)
        return with_legend([*free_energy, *equations, *stability], legend, printer)

    def subs(self, *arguments: Substitution) -> "Substituted":
        """As in SymPy, in every member. A symbol may be given by its name. n = 0 and n = 1 are true limits."""
        return Substituted(self, self._pairs(arguments))

    def _pairs(self, arguments: tuple[Substitution, ...]) -> tuple[tuple[sp.Basic, sp.Expr], ...]:
        symbols, pairs = {*self.parameters, *self.free_energy.free_symbols}, []
        for old, new in substituted_pairs(arguments):
            if isinstance(old, str | sp.Symbol):
                (old,) = match(sorted(symbols, key=str), {}, {old: new})
            pairs.append((old, as_scalar(new, f"the value of `{old}`")))
            if old == T and pairs[-1][1].is_zero:
                raise InvalidInput("T = 0 is a limit, and no value to substitute. Use `.zero_temperature()`.")
        return tuple(pairs)


class Substituted(Ansatz):
    """The members of `ansatz` after the substitution of some `pairs` (old, new), in their order."""

    def __init__(self, ansatz: Ansatz, pairs: tuple[tuple[sp.Basic, sp.Expr], ...]) -> None:
        self.ansatz, self.pairs, self.hamiltonian = ansatz, pairs, ansatz.hamiltonian
        remaining = self._replaced(sp.Tuple(*ansatz.parameters)).free_symbols
        added = sorted(remaining - set(ansatz.parameters), key=str)
        self.parameters = [*(x for x in ansatz.parameters if x in remaining), *added]

    def __reduce__(self) -> tuple[object, ...]:
        return Substituted, (self.ansatz, self.pairs)

    def subs(self, *arguments: Substitution) -> "Substituted":
        return Substituted(self.ansatz, self.pairs + self._pairs(arguments))

    def zero_temperature(self, n: sp.Expr | float | None = None) -> "Substituted":
        """The limit T → 0. n is what was substituted for it, or else 0."""
        replicas = self._replaced(self.ansatz.parameters[1]) if n is None else n
        limit = self.ansatz.zero_temperature(0 if isinstance(replicas, sp.Symbol) and n is None else replicas)  # type: ignore[attr-defined]
        return Substituted(limit, self.pairs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        member = getattr(self.ansatz, name)
        if name in ("unknowns", "q", "x", "breaks"):  # they say what the ansatz is
            return member
        if callable(member) and not isinstance(member, sp.Basic):
            return lambda *arguments, **keywords: self._replaced(member(*arguments, **keywords))
        return self._replaced(member)

    def _replaced(self, member: Any) -> Any:
        if isinstance(member, sp.Basic | sp.MatrixBase):
            return member.subs(list(self.pairs))
        if isinstance(member, Mapping):
            items = [(key, self._replaced(value)) for key, value in member.items()]
            if isinstance(member, Formulas):  # a left side can be an average too
                rows = ((self._replaced(x) if x.has(Expected) else x, value) for x, value in items)
                return Formulas(rows, None if member.owner is None else self)
            return Relations(items) if isinstance(member, Relations) else dict(items)
        return type(member)(map(self._replaced, member)) if type(member) in (list, tuple) else member

    def explicit(self) -> list[Row]:
        return self._replaced(self.ansatz.explicit())

    def layout(self, printer: Printer) -> AnsatzLines:
        return type(self.ansatz).layout(self, printer)
