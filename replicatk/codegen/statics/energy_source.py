"""The pieces of a Hamiltonian as five small C functions, which the samplers call by address.

The samplers are thus compiled once for all models, and a new model compiles only these. N and the parameters reach
them through `constants`, and all sizes and positions through `places`. A `state` is the row of numbers that a chain
keeps, and `sites` has a row for each site with its entries of all random vectors.
"""

import enum
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import sympy as sp

from replicatk.codegen.printers.source import indented, joined
from replicatk.codegen.scalars import ScalarPrinter, check_supported
from replicatk.codegen.statics.energy_terms import CouplingTerm, EnergyTerms, Projection, Walled, site_vector
from replicatk.language.measures import Variable
from replicatk.language.symbols import MatrixSymbol, N, RandomSymbol, SpinSymbol, StateSymbol, TensorSymbol
from replicatk.semantics.channels import SiteVector
from replicatk.semantics.overflow.rewriting import stable

FUNCTIONS = ("site_terms", "collective", "potential", "trial", "tensor_field")
SITE_TERMS, COLLECTIVE, POTENTIAL, TRIAL, TENSOR_FIELD = range(len(FUNCTIONS))
# Where the site sums start in a state.
SUMS = 3

_HEADER = """\
import math

import numba
import numpy as np

real = np.float64
scalar, integer = numba.float64, numba.int64
pointer, integers = numba.types.CPointer(scalar), numba.types.CPointer(integer)
# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
options = dict(cache=True, error_model="numpy", fastmath={"reassoc", "contract"})"""

# The type of each argument that is no pointer to doubles.
TYPES = dict.fromkeys(("species", "which", "site", "site2", "column"), "integer")
TYPES |= {"places": "integers", "new": "scalar", "new2": "scalar"}


class Where(enum.Enum):
    """What a place says, and of what."""

    # In a row of `sites`: a random vector or one pattern, the start of a family, and its end.
    COLUMN, END = enum.auto(), enum.auto()
    # In `sites`: the length of a row, the first entry of a species, and that of some labels.
    WIDTH, SPECIES, LABELS = enum.auto(), enum.auto(), enum.auto()
    # In a state: a vector, its projections and its fields.
    VECTOR, PROJECTIONS, FIELDS = enum.auto(), enum.auto(), enum.auto()
    # In the matrix: the length of a row, the first row of a vector, and the diagonal of a vector.
    RANK, ROW, DIAGONAL = enum.auto(), enum.auto(), enum.auto()
    # The number of sites of a species, and the start of a coupling in a row of the table of tensors.
    SIZE, TENSOR = enum.auto(), enum.auto()


class Place(NamedTuple):
    where: Where
    # A symbol, a vector, a coupling or a size, as `where` asks.
    of: Any = None


@dataclass(frozen=True)
class EnergySource:
    text: str
    constants: tuple[sp.Expr, ...]
    places: tuple[Place, ...]


def is_spherical(state: StateSymbol) -> bool:
    return isinstance(state, SpinSymbol) and not state.values


def energy_source(terms: EnergyTerms) -> EnergySource:
    parts = [terms.collective, *terms.potentials.values()]
    functions = [*terms.vectors.values(), *(total.function for total in terms.sums.values())]
    check_supported(*functions, *(x for part in parts for x in (part.finite, part.violations)))
    printer = _EnergyPrinter(terms)
    text = joined([[_HEADER], *(getattr(printer, name)() for name in FUNCTIONS)])
    return EnergySource(text, tuple(printer.constants), tuple(printer.places))


def _function(name: str, arguments: str, summary: str, body: Sequence[str]) -> list[str]:
    types = ", ".join(TYPES.get(argument, "pointer") for argument in arguments.split(", "))
    head = [f"@numba.cfunc(scalar({types}), **options)", f"def {name}({arguments}):"]
    return head + indented([f'"""{summary}"""', *body])


def _branches(variable: str, bodies: Sequence[list[str]], is_complete: bool = True) -> list[str]:
    """The body whose number is in the variable."""
    if len(bodies) == 1 and is_complete:
        return bodies[0]
    return [line for k, body in enumerate(bodies) if body for line in (f"if {variable} == {k}:", *indented(body))]


class _Step(NamedTuple):
    """The change of one vector at `site` or at `site2`, as the `suffix` says."""

    vector: SiteVector
    suffix: str
    name: str


class _EnergyPrinter(ScalarPrinter):
    def __init__(self, terms: EnergyTerms) -> None:
        self.terms = terms
        self.numbers = {vector: number for number, vector in enumerate(terms.vectors)}
        self.constants: dict[sp.Expr, int] = {}
        self.places: dict[Place, int] = {}
        self.names: Mapping[sp.Symbol, str] = {}

    def symbol(self, symbol: sp.Symbol) -> str:
        return self.names[symbol]

    def constant(self, value: sp.Expr) -> str:
        return f"constants[{self.constants.setdefault(value, len(self.constants))}]"

    def place(self, where: Where, of: sp.Expr | SiteVector | CouplingTerm | None = None) -> str:
        return f"places[{self.places.setdefault(Place(where, of), len(self.places))}]"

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
                grouped = [] if fixed == node.func.identity else [fixed]
                grouped += node.func.make_args(varying)
                return node.func(*(hoisted(argument, True) for argument in grouped))
            return node.func(*(hoisted(argument, False) for argument in node.args))

        lowered = expr if expr == 0 else hoisted(stable(expr), True)
        self.names = found
        return self.real(lowered)

    def _site(self, function: sp.Expr, spins: Mapping[sp.Symbol, str], row: str) -> str:
        """`row` has a {} for the column of an entry."""
        used = {entry: base for entry, base in self.terms.entries.items() if function.has(entry)}
        names = {entry: row.format(self.place(Where.COLUMN, base)) for entry, base in used.items()}
        return self.text(function, {**spins, **names})

    def _added(self, part: Walled, names: Mapping[sp.Symbol, str]) -> list[str]:
        pairs = (("energy", part.finite), ("violations", part.violations))
        return [f"{total} += {self.text(value, names)}" for total, value in pairs if value != 0]

    def _ends(self, family: RandomSymbol) -> tuple[str, str]:
        return self.place(Where.COLUMN, family), self.place(Where.END, family)

    def _pattern(self, first: RandomSymbol, family: RandomSymbol, shift: Callable[[Projection, str], str]) -> list[str]:
        """Adds the potential of `first`, for the pattern of `family` that lies in `column`.

        `shift` gives what is added to a projection, from its column.
        """
        terms, potential, values = self.terms, self.terms.potentials[first], {}

        def column(own: RandomSymbol) -> str:
            offset = f" + {self.place(Where.COLUMN, own)} - {self.place(Where.COLUMN, family)}" if own != family else ""
            return "column" + offset

        for x in terms.projections_in(first):
            stored = f"state[{self.place(Where.PROJECTIONS, x.vector)} + {column(x.family)}]"
            values[terms.projections[x]] = stored + shift(x, column(x.family))
        for x in terms.labels_in(first):
            values[terms.labels[x]] = f"sites[{self.place(Where.LABELS, x)} + {column(x.family)}]"
        lines = [f"{variable.name} = {value}" for variable, value in values.items()]
        return lines + self._added(potential, {variable: variable.name for variable in values}) or ["pass"]

    def site_terms(self) -> list[str]:
        terms, bodies = self.terms, []
        spins = {spin: f"spins[{k}]" for k, spin in enumerate(terms.spins.values())}
        for size in terms.species:
            outputs = {f"out[{k}]": total.function for k, total in enumerate(terms.sums.values()) if total.size == size}
            outputs |= {f"images[{self.numbers[x]}]": g for x, g in terms.vectors.items() if x.size == size}
            bodies.append([f"{target} = {self._site(g, spins, 'row[{}]')}" for target, g in outputs.items()])
        body = [f"out[{k}] = 0.0" for k in range(len(terms.sums))] + _branches("species", bodies, is_complete=False)
        summary = "What one site adds to each site sum, and the components of its species' vectors."
        arguments = "spins, row, places, constants, out, images, species"
        return _function("site_terms", arguments, summary, [*body, "return 0.0"])

    def collective(self) -> list[str]:
        names = {x: f"sums[{k}]" for k, x in enumerate(self.terms.sums)}
        body = ["energy = violations = 0.0", *self._added(self.terms.collective, names)]
        body += ["out[0] = violations", "return energy"]
        return _function("collective", "sums, constants, out", "The energy of the site sums.", body)

    def potential(self) -> list[str]:
        body = ["energy = violations = 0.0"]
        for first in self.terms.potentials:
            for family in self.terms.families_with(first):
                lines = self._pattern(first, family, functools.partial(self._given_shift, family))
                body += ["if {} <= column < {}:".format(*self._ends(family)), *indented(lines)]
        body += ["out[0] = violations", "return energy"]
        summary = "The energy of one pattern, with a shift of its projection on each vector."
        return _function("potential", "state, sites, places, constants, out, shifts, column", summary, body)

    def _given_shift(self, family: RandomSymbol, projection: Projection, column: str) -> str:
        return f" + shifts[{self.numbers[projection.vector]}]" if projection.family == family else ""

    def trial(self) -> list[str]:
        body = ["energy = violations = change = 0.0", *_branches("which", [self._move(x) for x in self.terms.spins])]
        body += ["out[0] = energy", "out[1] = violations", "return change"]
        arguments = "state, matrix, sites, places, constants, out, images, which, site, new, site2, new2"
        summary = "The change of the matrices' energy in a move. The rest of the energy, violations and sums go to out."
        return _function("trial", arguments, summary, body)

    def _move(self, moved: StateSymbol) -> list[str]:
        """On the sphere a second spin moves too, unless its site is the first. Its images follow those of the first."""
        terms, spin = self.terms, self.terms.spins[moved]
        lines, steps, images = [], [], []
        sums = {x: f"state[{SUMS + k}]" for k, x in enumerate(terms.sums)}
        for suffix in ("", "2") if is_spherical(moved) else ("",):
            old = {x: f"{x.name}_{suffix}" for state, x in terms.spins.items() if state.size == moved.size}
            new, row = {**old, spin: f"new{suffix}"}, f"sites[row{suffix} + {{}}]"
            first, width = self.place(Where.SPECIES, moved.size), self.place(Where.WIDTH)
            lines.append(f"row{suffix} = {first} + site{suffix} * {width}")
            for state in (state for state in terms.spins if state.size == moved.size):
                lines.append(f"{old[terms.spins[state]]} = {self._component(site_vector(state), suffix)}")
            if suffix:
                lines += ["if site2 == site:", f"    {old[spin]} = new2"]
            for x, total in terms.sums.items():
                if total.function.has(spin):
                    sums[x] += " + (({}) - ({}))".format(*(self._site(total.function, age, row) for age in (new, old)))
            for vector in (vector for vector in terms.vectors if vector.size == moved.size):
                function, number = terms.vectors[vector], self.numbers[vector]
                image = self._component(vector, suffix)
                if function.has(spin):
                    stored, image = image, f"image{number}_{suffix}"
                    steps.append(_Step(vector, suffix, f"step{number}_{suffix}"))
                    step = f"{image} - {stored}" + (" if site2 != site else 0.0" if suffix else "")
                    lines += [f"{image} = {self._site(function, new, row)}", f"{steps[-1].name} = {step}"]
                images.append(f"images[{number + (len(terms.vectors) if suffix else 0)}] = {image}")

        lines += [f"change += {term}" for term in self._matrix_terms(steps)]
        lines += [f"{x.name} = {value}" for x, value in sums.items()]
        lines += self._added(terms.collective, {x: x.name for x in sums})

        def shift(projection: Projection, column: str) -> str:
            own = (step for step in steps if step.vector == projection.vector)
            return "".join(f" + {step.name} * sites[row{step.suffix} + {column}]" for step in own)

        for family in terms.potentials:
            lines += ["for column in range({}, {}):".format(*self._ends(family))]
            lines += indented(self._pattern(family, family, shift))
        return lines + images + [f"out[{2 + k}] = {x.name}" for k, x in enumerate(sums)]

    def _component(self, vector: SiteVector, suffix: str) -> str:
        return f"state[{self.place(Where.VECTOR, vector)} + site{suffix}]"

    def _matrix_terms(self, steps: Sequence[_Step]) -> Iterator[str]:
        """Of the change of x·Mx/2, where x has the vectors end to end and the fields are Mx."""
        pairs = {frozenset(c[1:]) for c in self.terms.strengths if isinstance(c.disorder, MatrixSymbol)}
        for step in (step for step in steps if any(step.vector in pair for pair in pairs)):
            field = f"state[{self.place(Where.FIELDS, step.vector)} + site{step.suffix}]"
            if frozenset([step.vector]) in pairs:
                field += f" + 0.5 * {step.name} * matrix[{self.place(Where.DIAGONAL, step.vector)} + site{step.suffix}]"
            yield f"{step.name} * ({field})"
        for first, second in itertools.combinations(steps, 2):
            if frozenset([first.vector, second.vector]) in pairs:
                row, column = (f"{self.place(Where.ROW, step.vector)} + site{step.suffix}" for step in (first, second))
                yield f"{first.name} * {second.name} * matrix[({row}) * {self.place(Where.RANK)} + {column}]"

    def tensor_field(self) -> list[str]:
        bodies: dict[sp.Basic, list[str]] = {state: [] for state in self.terms.spins}
        for coupling in (c for c in self.terms.strengths if isinstance(c.disorder, TensorSymbol)):
            start = f"position = {self.place(Where.TENSOR, coupling)}"
            bodies[coupling.rows.base] += [start, *_contraction(coupling.disorder.order - 1)]
        body = [f"size, field = {self.place(Where.SIZE, N)} - 1, 0.0", *_branches("which", list(bodies.values()))]
        summary = "The coefficient of one spin in all tensors, from the other spins and that site's couplings."
        return _function("tensor_field", "others, table, places, which", summary, [*body, "return field"])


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
