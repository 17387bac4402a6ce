"""The pieces of a Hamiltonian as five small C functions, which the samplers call by address.

The samplers are thus compiled once for all models, and a new model compiles only these. N, the parameters and the
place of each pattern reach them through `constants`. A `row` holds the entries of all random vectors at one site.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import sympy as sp

from replicatk.codegen.printers.source import indented, joined
from replicatk.codegen.scalars import ScalarPrinter, check_supported
from replicatk.codegen.statics.energy_terms import PROJECTION, SPIN, EnergyTerms, Walled
from replicatk.language.measures import Variable
from replicatk.language.symbols import N, TensorSymbol
from replicatk.semantics.overflow.rewriting import stable

FUNCTIONS = ("site_terms", "collective", "potential", "trial", "tensor_field")

_HEADER = """\
import math

import numba
import numpy as np

real = np.float64
scalar = numba.float64
pointer = numba.types.CPointer(scalar)
# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
options = dict(cache=True, error_model="numpy", fastmath={"reassoc", "contract"})"""


@dataclass(frozen=True)
class Column:
    """The place in a row of a random vector or of one pattern. For a family: where it starts, or where it ends."""

    base: sp.Basic
    is_end: bool = False


@dataclass(frozen=True)
class EnergySource:
    text: str
    constants: tuple[sp.Expr | Column, ...]


def energy_source(terms: EnergyTerms, moves_pairs: bool) -> EnergySource:
    """On the sphere a move changes two spins."""
    parts = [terms.collective, *terms.potentials.values()]
    check_supported(*terms.sums.values(), *(x for part in parts for x in (part.finite, part.violations)))
    printer = _Printer(terms)
    functions = [
        printer.site_terms(),
        printer.collective(),
        printer.potential(),
        printer.trial(["", "2"] if moves_pairs else [""]),
        printer.tensor_field(),
    ]
    return EnergySource(joined([[_HEADER], *functions]), tuple(printer.constants))


def _function(name: str, arguments: str, summary: str, body: Sequence[str]) -> list[str]:
    """An argument with a star is a pointer."""
    types = ", ".join("pointer" if "*" in argument else "scalar" for argument in arguments.split(","))
    head = [f"@numba.cfunc(scalar({types}), **options)", f"def {name}({arguments.replace('*', '')}):"]
    return head + indented([f'"""{summary}"""', *body])


class _Printer(ScalarPrinter):
    def __init__(self, terms: EnergyTerms) -> None:
        self.terms = terms
        self.constants: dict[sp.Expr | Column, int] = {}
        self.names: Mapping[sp.Symbol, str] = {}

    def symbol(self, symbol: sp.Symbol) -> str:
        return self.names[symbol]

    def constant(self, value: sp.Expr | Column) -> str:
        return f"constants[{self.constants.setdefault(value, len(self.constants))}]"

    def text(self, expr: sp.Expr, names: Mapping[sp.Symbol, str]) -> str:
        found = dict(names)

        def hoisted(node: sp.Basic, is_outermost: bool) -> sp.Basic:
            if isinstance(node, sp.Expr) and not node.has(Variable):
                # Inside a function u/N stays a division, so that u/N ≥ 0.3 holds at u = 3 and N = 10.
                if node.is_Pow and node.exp.is_negative and node.exp.is_number and not is_outermost:
                    return 1 / hoisted(1 / node, False)
                if node.is_number and not is_outermost:
                    return node
                symbol = Variable(self.constant(node))
                found[symbol] = symbol.name
                return symbol
            if not node.args:
                return node
            if is_outermost and (node.is_Add or node.is_Mul):
                fixed, varying = node.as_independent(Variable, as_Add=node.is_Add)
                grouped = [fixed] * (fixed != node.func.identity) + list(node.func.make_args(varying))
                return node.func(*(hoisted(argument, True) for argument in grouped))
            return node.func(*(hoisted(argument, False) for argument in node.args))

        lowered = expr if expr == 0 else hoisted(stable(expr), True)
        self.names = found
        return self.real(lowered)

    def _site(self, function: sp.Expr, spin: str, row: str) -> str:
        used = {entry: base for entry, base in self.terms.entries.items() if function.has(entry)}
        names = {entry: f"{row}[int({self.constant(Column(base))})]" for entry, base in used.items()}
        return self.text(function, {SPIN: spin, **names})

    def _added(self, part: Walled, names: Mapping[sp.Symbol, str]) -> list[str]:
        pairs = (("energy", part.finite), ("violations", part.violations))
        return [f"{total} += {self.text(value, names)}" for total, value in pairs if value != 0]

    def _collective(self, array: str, first: int) -> list[str]:
        names = {x: f"{array}[{first + k}]" for k, x in enumerate(self.terms.sums)}
        return self._added(self.terms.collective, names)

    def _ends(self, family: sp.Symbol) -> list[str]:
        return [self.constant(Column(family, is_end)) for is_end in (False, True)]

    def site_terms(self) -> list[str]:
        body = [f"out[{k}] = {self._site(g, 'spin', 'row')}" for k, g in enumerate(self.terms.sums.values())]
        summary = "What one site adds to each site sum."
        return _function("site_terms", "spin, *row, *constants, *out", summary, [*body, "return 0.0"])

    def collective(self) -> list[str]:
        body = ["energy = violations = 0.0", *self._collective("sums", 0), "out[0] = violations", "return energy"]
        return _function("collective", "*sums, *constants, *out", "The energy of the site sums.", body)

    def potential(self) -> list[str]:
        body = ["energy = violations = 0.0"]
        for family, potential in self.terms.potentials.items():
            lines = self._added(potential, {PROJECTION: "projection"}) or ["pass"]
            body += ["if {} <= column < {}:".format(*self._ends(family)), *indented(lines)]
        body += ["out[0] = violations", "return energy"]
        return _function("potential", "column, projection, *constants, *out", "The energy of one pattern.", body)

    def trial(self, moved: list[str]) -> list[str]:
        body = ["energy = violations = 0.0"]
        for k, function in enumerate(self.terms.sums.values()):
            sides = ([self._site(function, f"{age}{i}", f"row{i}") for age in ("new", "old")] for i in moved)
            body.append(f"out[{2 + k}] = sums[{k}]" + "".join(" + (({}) - ({}))".format(*pair) for pair in sides))
        body += self._collective("out", 2)
        for family, potential in self.terms.potentials.items():
            shifts = "".join(f" + (new{i} - old{i}) * row{i}[k]" for i in moved)
            lines = [f"projection = projections[k]{shifts}", *self._added(potential, {PROJECTION: "projection"})]
            body += ["for k in range(int({}), int({})):".format(*self._ends(family)), *indented(lines)]
        body += ["out[0] = energy", "out[1] = violations", "return 0.0"]
        arguments = "*sums, *projections, *row, old, new, *row2, old2, new2, *constants, *out"
        return _function("trial", arguments, "All but the couplings after a move: energy, violations, sums.", body)

    def tensor_field(self) -> list[str]:
        body = [f"size = int({self.constant(N)}) - 1", "field, position = 0.0, 0"]
        for order in (symbol.order for symbol in self.terms.strengths if isinstance(symbol, TensorSymbol)):
            body += _contraction(order - 1)
        summary = "The coefficient of one spin in all tensors, from the other spins and that site's couplings."
        return _function("tensor_field", "*others, *table, *constants", summary, [*body, "return field"])


def _contraction(depth: int) -> list[str]:
    """A sum over i0 < i1 < … in lexicographic order, so that the innermost loop is a contiguous product."""
    if depth == 0:
        return ["field += table[position]", "position += 1"]
    starts = ["0", *(f"i{k} + 1" for k in range(depth - 1))]
    lines = [
        "total = 0.0",
        f"for k in range(size - ({starts[-1]})):",
        f"    total += table[position + k] * others[{starts[-1]} + k]",
        f"position += size - ({starts[-1]})",
        "field += " + " * ".join(["total", *(f"others[i{k}]" for k in range(depth - 1))]),
    ]
    for k in reversed(range(depth - 1)):
        lines = [f"for i{k} in range({starts[k]}, size - {depth - 1 - k}):", *indented(lines)]
    return lines
