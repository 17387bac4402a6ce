"""`rk.replicate`: from a Hamiltonian to its free energy as a function of the overlaps Q_ab between n replicas.

With φ = −βf, and ⟨⟨Zⁿ⟩⟩ = exp(N nφ) at the saddle point,

    nφ = (energy, in the order parameters) − (each order parameter times its conjugate) + (the trace over one site).
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.language.formulas.formula import PrintedFormula
from replicatk.language.formulas.sheet import Sheet, with_legend
from replicatk.language.formulas.signs import Name
from replicatk.language.formulas.written import written_printer
from replicatk.language.functions import Grouped
from replicatk.language.indices import rounded
from replicatk.language.matrices import RandomMatrix
from replicatk.language.nodes import Inner, unnamed
from replicatk.language.printing import Printable
from replicatk.language.symbols import N, RandomSymbol, SpinSymbol, T, declared
from replicatk.language.text import is_latex, latex_name
from replicatk.replica.broken.ansatz import Broken, read_breaks
from replicatk.replica.display import FREE_ENERGY, Formulas
from replicatk.replica.landau.expansion import Landau, landau
from replicatk.replica.matrix.action import MatrixAction
from replicatk.replica.matrix.theory import matrix_theory
from replicatk.replica.nodes import ReplicaSum, Replicated, TracePower, a, b
from replicatk.replica.symmetric.ansatz import ReplicaSymmetric
from replicatk.replica.theory import BETA, Theory
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.misplaced import ENERGY, misplaced

_FORMULAS = {
    "Z**n = Tr exp(S)": r"Z^n = \operatorname{Tr} e^S",
    "<<Z**n>> = E Tr exp(S)": r"\langle\langle Z^n \rangle\rangle = \mathbb{E} \operatorname{Tr} e^S",
}


@dataclass(frozen=True, repr=False)
class Step(Printable):
    """One step of the derivation: `name` = `expr`, with the `definitions` that it introduces."""

    title: str
    name: str
    expr: sp.Expr
    definitions: tuple[tuple[sp.Expr, sp.Expr], ...] = ()

    @property
    def sheet(self) -> Sheet:
        return Sheet([(Name(self.name), self.expr), *self.definitions])

    def heading(self, printer: Printer) -> str:
        words, _, formula = self.title.partition(": ")
        return rf"\text{{{words}: }}{_FORMULAS.get(formula, '')}" if is_latex(printer) else f"{self.title}:"

    def _text(self, printer: Printer) -> str:
        return Steps([self])._text(printer)


class Steps(Printable, list[Step]):
    """A list that a notebook shows as the whole derivation."""

    def _text(self, printer: Printer) -> str:
        sheets = [step.sheet for step in self]
        legend = list(dict.fromkeys(line for sheet in sheets for line in sheet.legend(printer)))
        texts = [
            with_legend(x.lines(written_printer(printer)), legend if x is sheets[-1] else [], printer) for x in sheets
        ]
        pairs = zip((step.heading(printer) for step in self), texts, strict=True)
        if not is_latex(printer):
            return "\n\n".join(f"{heading}\n{text}" for heading, text in pairs)
        blocks = (rf"{heading} \\ & \quad {text}" for heading, text in pairs)
        return r"\begin{aligned} & " + r" \\[1em] & ".join(blocks) + r" \end{aligned}"


@dataclass(frozen=True, repr=False)
class ReplicaAction(Printable):
    """The replica calculation for symbolic n, before any ansatz."""

    theory: Theory

    @property
    def hamiltonian(self) -> Hamiltonian:
        return self.theory.hamiltonian

    @functools.cached_property
    def free_energy(self) -> sp.Expr:
        """f[Q] = −T ln⟨⟨Zⁿ⟩⟩/(nN) at its saddle point, with the conjugates eliminated where that is algebraic."""
        return PrintedFormula(self.theory.free_energy(self.theory.eliminated(self.theory.exponent)))

    @property
    def conjugates(self) -> Formulas:
        """What each conjugate equals at the saddle point."""
        return Formulas(
            (c.replicated_hat, sp.expand_mul(c.value.xreplace({BETA: 1 / T}))) for c in self.theory.conjugates
        )

    @property
    def steps(self) -> Steps:
        theory, hamiltonian = self.theory, self.hamiltonian
        copies = [_Copy(hamiltonian.spins.name, replica) for replica in (a, b)]
        counts = {rounded(family.period): family.period for family in declared(RandomSymbol, hamiltonian.expr)}
        one = unnamed(hamiltonian.expr).xreplace({hamiltonian.spins: copies[0], **counts})
        meanings = [(Replicated(hamiltonian.q, a, b), Inner(copies[0], (), copies[1]) / N)]
        meanings += [
            (Replicated(x.symbol, a), x.product.xreplace({hamiltonian.spins: copies[0]}) / N)
            for x in hamiltonian.averages
            if hamiltonian.site_energy.has(x.symbol)
        ]
        steps = [
            ("Replicate: Z**n = Tr exp(S)", "S", -BETA * sp.Expr.__new__(ReplicaSum, Grouped(one), a), ()),
            (
                "Average the couplings and the uncondensed patterns: <<Z**n>> = E Tr exp(S)",
                "S",
                N * theory.energy,
                tuple(meanings),
            ),
            ("Fix the order parameters with conjugates", "f", theory.free_energy(theory.exponent), ()),
            ("Eliminate the conjugates", "f", self.free_energy, tuple(self.conjugates.items())),
        ]
        return Steps(Step(title, name, expr.xreplace({BETA: 1 / T}), rows) for title, name, expr, rows in steps)

    def loop(self, k: sp.Expr | int, matrix: RandomMatrix | str | None = None) -> sp.Expr:
        """⟨Tr′Jᵏ⟩, the sum of J…J over loops of k different sites. At k = 2, its excess over the untilted value."""
        return self.theory.loop_factor(matrix) ** k * TracePower(sp.sympify(k))

    def ansatz(
        self, steps: int = 0, breaks: Sequence[sp.Expr | float | None] | None = None
    ) -> ReplicaSymmetric | Broken:
        """The free energy and its equations with this many steps of replica symmetry breaking.

        `breaks` fixes the break points: a number or an expression for each step, or None for one that stays free.
        """
        fixed = read_breaks(self.hamiltonian, steps, breaks)
        return Broken(self.theory, fixed) if fixed else self.symmetric

    def landau(self, order: int = 4, field_order: int | None = None) -> Landau:
        """f[Q] up to Q^order, as a sum of invariants. The square of a field counts as Q^field_order."""
        return landau(self.theory, order, field_order)

    @functools.cached_property
    def symmetric(self) -> ReplicaSymmetric:
        return ReplicaSymmetric(self.theory)

    def _text(self, printer: Printer) -> str:
        return Sheet([(FREE_ENERGY, self.free_energy)]).text(printer)


class _Copy(SpinSymbol):
    """The spins of one replica."""

    def _sympystr(self, printer: Printer) -> str:
        return f"{self.name}[{printer._print(self.details[0])}]"

    def _latex(self, printer: Printer) -> str:
        return rf"{{\boldsymbol{{{latex_name(self.name)}}}^{{{printer._print(self.details[0])}}}}}"


def replicate(hamiltonian: Hamiltonian) -> ReplicaAction:
    """Average Zⁿ over the disorder, for a symbolic number n of replicas.

    Parameters
    ----------
    hamiltonian : Hamiltonian
        The model.

    Returns
    -------
    ReplicaAction
        It has the `.free_energy` and the `.steps` that lead to it. `.ansatz(steps)` gives equations that `rk.solve`
        takes, and `.landau(order)` expands f.

    Examples
    --------
    >>> import replicatk as rk
    >>> s, J = rk.Spins("s"), rk.RandomMatrix("J", "symmetric")
    >>> symmetric = rk.replicate(rk.Hamiltonian(-(s @ J @ s) / 2)).ansatz(steps=0)
    >>> round(rk.solve(symmetric, T=0.5).q, 6)
    0.530368
    """
    if not isinstance(hamiltonian, Hamiltonian):
        raise misplaced(hamiltonian, "`rk.replicate`", ENERGY)
    return _action(hamiltonian)


@functools.lru_cache(maxsize=64)
def _action(hamiltonian: Hamiltonian) -> ReplicaAction:
    if not hamiltonian.is_plain:
        return MatrixAction(matrix_theory(hamiltonian))  # type: ignore[return-value]
    return ReplicaAction(Theory(hamiltonian))
