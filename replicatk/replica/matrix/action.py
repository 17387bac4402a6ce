"""What `rk.replicate` returns for several vectors, real spins or teachers."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.errors import UnsupportedModel
from replicatk.language.formulas.written import written_printer
from replicatk.language.printing import Printable, Verbatim
from replicatk.language.text import is_latex
from replicatk.replica.broken.ansatz import read_breaks
from replicatk.replica.matrix.ansatz import MatrixAnsatz
from replicatk.replica.matrix.theory import MatrixTheory
from replicatk.semantics.equations import aligned
from replicatk.semantics.hamiltonian import Hamiltonian

# −βnf for any overlaps Q_ab between the replicas: the couplings and the site averages, a pattern, and a site.
_ENERGY = "sum_ab C(Q_ab)/(2*T**2) - sum_a E(m_a)/T", r"\frac{1}{2T^2} \sum_{ab} C(Q_{ab}) - \frac{1}{T} \sum_a E(m_a)"
_PATTERNS = (
    "sum_V alpha_V*log(E_u[exp(-sum_a V(u_a)/T)])",
    r"\sum_V \alpha_V \ln \mathbb{E}_u\, e^{-\sum_a V(u_a)/T}",
)
_SITES = (
    "sum_s gamma_s*(log(E[Tr exp(sum_ab s_a.Q_hat_ab.s_b/2 + sum_a m_hat_a.g(s_a))]) "
    "- sum_ab Q_hat_ab.Q_ab/2 - sum_a m_hat_a.m_a)",
    r"\sum_s \gamma_s \left[\ln \mathbb{E} \operatorname{Tr} e^{\frac12 \sum_{ab} s_a \cdot \hat{Q}_{ab} s_b"
    r" + \sum_a \hat{m}_a \cdot g(s_a)}"
    r" - \frac12 \sum_{ab} \hat{Q}_{ab} \cdot Q_{ab} - \sum_a \hat{m}_a \cdot m_a\right]",
)


@dataclass(frozen=True, repr=False)
class MatrixAction(Printable):
    """The replica calculation for symbolic n, before any ansatz. It prints the formula, and this model's parts."""

    theory: MatrixTheory

    @property
    def hamiltonian(self) -> Hamiltonian:
        return self.theory.hamiltonian

    def ansatz(self, steps: int = 0, breaks: Sequence[sp.Expr | float | None] | None = None) -> MatrixAnsatz:
        """The free energy and its equations with this many steps of replica symmetry breaking.

        `breaks` fixes the break points: a number or an expression for each step, or None for one that stays free.
        """
        fixed = read_breaks(self.hamiltonian, steps, breaks)
        return MatrixAnsatz(self.theory, fixed) if fixed else self.symmetric

    @functools.cached_property
    def symmetric(self) -> MatrixAnsatz:
        return MatrixAnsatz(self.theory)

    def __getattr__(self, name: str) -> NoReturn:
        if name in ("free_energy", "conjugates", "steps", "loop", "landau"):
            raise UnsupportedModel(
                f"`.{name}` of a replicated Hamiltonian needs one vector of spins without a teacher. Here, print the "
                "action itself, or take `.ansatz()` for the free energy and its equations."
            )
        raise AttributeError(name)

    def _text(self, printer: Printer) -> str:
        h, form = self.hamiltonian, int(is_latex(printer))
        parts = [_ENERGY, _PATTERNS, _SITES] if h.patterns else [_ENERGY, _SITES]
        whole = Verbatim(" + ".join(part[form] for part in parts))
        rows: list[tuple[str, sp.Expr]] = [("-n f/T" if form else "-n*f/T", whole)]
        rows += [("C", self.theory.covariance), ("E", h.site_energy)]
        for patterns in h.patterns:
            rows += [(r"\alpha_V" if form else "alpha_V", patterns.size), ("V", patterns.energy)]
        rows += [(printer._print(x.symbol), x.written) for x in h.averages if h.site_energy.has(x.symbol)]
        return aligned(rows, written_printer(printer))
