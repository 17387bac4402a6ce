"""The pieces of a free energy with n replicas. n is a plain scalar throughout, and never the bound of a sum."""

from collections.abc import Iterable

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.language.formulas.signs import Sign
from replicatk.language.functions import Grouped
from replicatk.language.measures import Variable
from replicatk.language.monomials import monomials
from replicatk.language.nodes import Leaf
from replicatk.language.symbols import Declared, n
from replicatk.language.text import is_latex


class Replica(Declared):
    """The label of a replica."""


a, b = Replica("a"), Replica("b")


class Replicated(Leaf):
    """A quantity with the label of one replica, or of two different ones. Replica symmetry just drops them."""

    symbol = property(lambda self: self.args[0])
    replicas = property(lambda self: self.args[1:])
    _diff_wrt = True

    def _shown(self, printer: Printer) -> str:
        name, labels = self.symbol.name, [printer._print(replica) for replica in self.replicas]
        if "_diag" in name:
            name, labels = name.replace("_diag", ""), labels * 2
        stem = printer._print(type(self.symbol)("Q" + name[1:] if len(labels) == 2 and name[0] == "q" else name))
        if is_latex(printer):
            return f"{{{stem}}}_{{{''.join(labels)}}}" if len(labels) == 2 else f"{{{{{stem}}}^{{{labels[0]}}}}}"
        return f"{stem}[{', '.join(labels)}]"

    _sympystr = _latex = _shown


def replicated(expr: sp.Expr, symbols: Iterable[sp.Expr], *replicas: Replica) -> sp.Expr:
    return expr.xreplace({symbol: Replicated(symbol, *replicas) for symbol in symbols if symbol.is_Symbol})


def symmetric(expr: sp.Expr) -> sp.Expr:
    """An expression for one replica, or one pair, when all are alike."""
    return expr.xreplace({node: node.symbol for node in expr.atoms(Replicated)})


class ReplicaSum(Leaf):
    """The sum over one replica, or over all ordered pairs of different ones."""

    body = property(lambda self: self.args[0])
    replicas = property(lambda self: self.args[1:])

    def __new__(cls, body: sp.Expr | int, *replicas: Replica) -> sp.Expr:
        body = sp.sympify(body)
        # The spins of one replica carry its label inside their symbol, where `monomials` does not look.
        if any(getattr(symbol, "details", ()) == replicas for symbol in body.free_symbols):
            return sp.Expr.__new__(cls, body, *replicas)
        parts = monomials(body, replicas).items()
        return sp.Add(
            *(c * (sp.ff(n, len(replicas)) if x == 1 else sp.Expr.__new__(cls, x, *replicas)) for x, c in parts)
        )

    @property
    def free_symbols(self) -> set[sp.Basic]:
        return (self.body.free_symbols - set(self.replicas)) | {n}

    def _sympystr(self, printer: Printer) -> str:
        return f"Sum({printer._print(self.body)}, {' != '.join(map(printer._print, self.replicas))})"

    def _latex(self, printer: Printer) -> str:
        labels = r" \neq ".join(map(printer._print, self.replicas))
        return rf"\left[\sum_{{{labels}}} {printer._print(self.body)}\right]"


class SiteTrace(Leaf):
    """E_frozen ln E_tilted Tr exp(½ Σ_(a≠b) pair s_a s_b + Σ_a single), over the n spins and the disorder of one site.

    For real spins Tr is the integral with the measure ds/√(2πe) for each, which makes that of the sphere 1.
    """

    pair = property(lambda self: self.args[0])
    single = property(lambda self: self.args[1])
    spin = property(lambda self: self.args[2])
    # The values of the spin, each with its weight in Tr.
    outcomes = property(lambda self: self.args[3])
    tilted = property(lambda self: self.args[4])
    frozen = property(lambda self: self.args[5])

    @property
    def free_symbols(self) -> set[sp.Basic]:
        return {s for s in super().free_symbols if not isinstance(s, Replica | Variable)} | {n}

    def _shown(self, printer: Printer) -> str:
        pairs = ReplicaSum(self.pair * Replicated(self.spin, a) * Replicated(self.spin, b), a, b) / 2
        exponent = printer._print(pairs + ReplicaSum(self.single, a))
        frozen, tilted = (",".join(map(printer._print, entries)) for entries in (self.frozen, self.tilted))
        spin = printer._print(self.spin)
        if not is_latex(printer):
            average = f"E_{{{tilted}}} " if tilted else ""
            inside = f"log({average}Tr_{spin} exp({exponent}))"
            return f"E_{{{frozen}}}[{inside}]" if frozen else inside
        outer, inner = (rf"\mathbb{{E}}_{{{entries}}}" if entries else "" for entries in (frozen, tilted))
        return rf"{outer} \ln {inner} \mathrm{{Tr}}_{{{spin}}} \exp\left({exponent}\right)"

    _sympystr = _latex = _shown


class PatternTrace(Leaf):
    """ln E exp(Σ_a exponent(u_a)), for Gaussian fields u_a with the covariance Q of the spins."""

    exponent = property(lambda self: self.args[0])
    field = property(lambda self: self.args[1])
    q = property(lambda self: self.args[2])
    q_diag = property(lambda self: self.args[3])

    @property
    def free_symbols(self) -> set[sp.Basic]:
        return (super().free_symbols - {self.field}) | {n}

    @property
    def curvature(self) -> sp.Expr | None:
        """c, if the exponent is c u²/2. The trace is then −½ ln det(1 − cQ)."""
        parts = monomials(self.exponent, [self.field])
        return 2 * parts[self.field**2] if set(parts) == {self.field**2} else None

    def spelled_out(self) -> sp.Expr:
        return self if self.curvature is None else -LogDeterminant(1 - self.curvature * type(self.q)("Q")) / 2

    def _shown(self, printer: Printer) -> str:
        if self.curvature is not None:
            return printer._print(Grouped(self.spelled_out()))
        inside = printer._print(ReplicaSum(replicated(self.exponent, [self.field], a), a))
        u = printer._print(self.field)
        if is_latex(printer):
            return rf"\ln \mathbb{{E}}_{{{u} \sim \mathcal{{N}}(0, Q)}} \exp\left({inside}\right)"
        return f"log(E_{{{u} ~ Normal(0, Q)}} exp({inside}))"

    _sympystr = _latex = _shown


class LogDeterminant(Sign):
    def _shown(self, printer: Printer) -> str:
        inside = printer._print(self.args[0])
        return rf"\ln \det\left({inside}\right)" if is_latex(printer) else f"log(det({inside}))"


class TracePower(Leaf):
    """Tr Qᵏ, with the diagonal of Q."""

    power = property(lambda self: self.args[0])

    def _sympystr(self, printer: Printer) -> str:
        return f"Tr(Q**{printer.parenthesize(self.power, 60)})"

    def _latex(self, printer: Printer) -> str:
        return rf"\left(\mathrm{{Tr}}\, Q^{{{printer._print(self.power)}}}\right)"
