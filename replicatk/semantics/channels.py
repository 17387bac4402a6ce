"""Channels: the many small parts into which a mean-field model falls once its order parameters are fixed.

A channel has size · N members, which are alike and independent. Each member sums over a few variables, and has disorder
of its own. The sites of a species are a channel, and their spins make the overlaps. αN patterns are another, and those
overlaps are the covariance of their fields. The theory, the solvers and the printers all read this one description.
"""

import functools
from collections import defaultdict
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.language import words
from replicatk.language.indices import rounded
from replicatk.language.measures import Variable
from replicatk.language.nodes import Component, Inner, family_of
from replicatk.language.symbols import Declared, DrawnSymbol, ListedSymbol, RandomSymbol, SpinSymbol, StateSymbol
from replicatk.language.text import latex_name
from replicatk.language.vectors import VectorExpr

# The name of a quantity in a solution, and its position if that is a family.
Key = tuple[str, int | None]


class OrderSymbol(Declared):
    """An order parameter or a conjugate. It never equals a parameter of the user's."""

    def _latex(self, printer: Printer) -> str:
        stem, bracket, position = self.name.partition("[")
        text = latex_name(stem.replace("_hat", "").replace("_diag", ""))
        text = rf"\hat{{{text}}}" if "_hat" in stem else text
        subscripts = ["d"] if "_diag" in stem else []
        if bracket:
            subscripts += map(latex_name, position.replace("][", ",").replace("]", "").split(","))
        return f"{{{text}}}_{{{','.join(subscripts)}}}" if subscripts else text


class Entry(Variable):
    """A declared vector's entry at one site, or a pattern's label. A spin carries its prior, and disorder its law."""

    @classmethod
    def of(cls, vector: sp.Basic) -> "Entry":
        return cls(vector.name if isinstance(vector, StateSymbol) else str(vector), vector)

    @property
    def vector(self) -> sp.Basic:
        """The spins, a random vector, one pattern, or the labels."""
        return self.details[0]

    @property
    def declaration(self) -> ListedSymbol:
        return family_of(self.vector)

    @property
    def outcomes(self) -> tuple[tuple[sp.Expr, sp.Expr], ...]:
        """Each different value with its weight. A real spin and a unit Gaussian have none."""
        weights: dict[sp.Expr, sp.Expr] = defaultdict(lambda: sp.S.Zero)
        for value, weight in self.declaration.outcomes if isinstance(self.declaration, ListedSymbol) else ():
            weights[value] += weight
        return tuple(weights.items())

    @property
    def values(self) -> tuple[sp.Expr, ...]:
        return tuple(value for value, _ in self.outcomes)

    @property
    def weights(self) -> tuple[sp.Expr, ...]:
        return tuple(weight for _, weight in self.outcomes)

    @property
    def is_spin(self) -> bool:
        return isinstance(self.vector, StateSymbol)

    @property
    def is_spherical(self) -> bool:
        return isinstance(self.vector, SpinSymbol) and not self.values

    @property
    def values_that_occur(self) -> tuple[sp.Expr, ...]:
        """Each is 0 where the parameters give it no weight, so that it sets no natural size there."""
        return tuple(value * sp.sign(weight) for value, weight in self.outcomes)

    @property
    def is_frozen(self) -> bool:
        """Whether it is disorder that Zⁿ does not tilt."""
        return isinstance(self.declaration, DrawnSymbol) and self.declaration.is_frozen

    def explanation(self) -> str:
        """Of a spin."""
        spins = self.declaration
        if self.is_spherical:
            return f"{spins}, on the sphere"
        if not self.values:
            low, high = self.vector.between
            return f"{spins}, real" if low.is_infinite and high.is_infinite else f"{spins}, from {low} to {high}"
        prior = f", with the weights {spins.weights}" if spins.is_weighted else ""
        return f"{spins}, each one of {spins.values}{prior}"


def in_entries(component: sp.Expr) -> sp.Expr:
    """What a vector holds at one site, as a function of the entries there."""
    return component.xreplace({part: Entry.of(part.base) for part in component.atoms(Component)})


def entries_in(*functions: sp.Expr) -> list[Entry]:
    found = set().union(*(function.atoms(Entry) for function in functions))
    return sorted(found, key=lambda entry: sp.default_sort_key(entry.vector))


class SiteVector(NamedTuple):
    """A declared vector, or a `map` of several, in the species of this size."""

    base: sp.Basic
    size: sp.Expr

    @property
    def function(self) -> sp.Expr:
        return in_entries(Component(words.EMPTY, self.base))

    @property
    def is_fixed(self) -> bool:
        """Whether it holds no spin."""
        return not any(entry.is_spin for entry in entries_in(self.function))

    @property
    def written(self) -> VectorExpr:
        return VectorExpr(Component(words.EMPTY, self.base), self.size)

    @property
    def name(self) -> str:
        return str(self.written)


@dataclass(frozen=True)
class SiteAverage:
    """`symbol` is the mean of `function` over the sites, whose sum is `product`.

    Results call it `name`, or `name[position]` in a family.
    """

    symbol: OrderSymbol
    product: Inner
    function: sp.Expr
    name: str
    position: int | None = None

    @property
    def key(self) -> Key:
        return self.name, self.position

    @property
    def written(self) -> sp.Expr:
        """As a user would write it."""
        return self.product / rounded(self.product.size)


@dataclass(frozen=True)
class Channel:
    size: sp.Expr
    variables: tuple[Variable, ...]
    disorder: tuple[Entry, ...]

    def explanation(self) -> str:
        raise NotImplementedError


@dataclass(frozen=True)
class SiteChannel(Channel):
    """One species. Its variables are spins, whose energy comes from the `averages` over the sites and from overlaps.

    The `vectors` meet a matrix or αN patterns. Their `overlaps` between two replicas form a matrix, as do their
    `self_overlaps` within one replica, some of which may be numbers. The `teachers` are frozen. The overlap of each
    with each of the vectors is among the averages.
    """

    variables: tuple[Entry, ...]
    averages: tuple[SiteAverage, ...]
    vectors: tuple[SiteVector, ...]
    teachers: tuple[SiteVector, ...]
    overlaps: sp.ImmutableMatrix
    self_overlaps: sp.ImmutableMatrix

    def average_of(self, function: sp.Expr) -> SiteAverage:
        return next(average for average in self.averages if average.function == function)

    def explanation(self) -> str:
        count = "" if self.size == 1 else f" on {self.size}*N sites"
        text = f"Spins{count}: {'; '.join(spin.explanation() for spin in self.variables)}"
        return text + "".join(f"\nTeacher: {teacher.name}" for teacher in self.teachers)

    # The rest is for a species with one vector of spins.

    @property
    def variable(self) -> Entry:
        (spin,) = self.variables
        return spin

    @functools.cached_property
    def q(self) -> OrderSymbol:
        (overlap,) = self.overlaps
        return overlap

    @functools.cached_property
    def q_diag(self) -> sp.Expr:
        (overlap,) = self.self_overlaps
        return overlap

    @functools.cached_property
    def is_spherical(self) -> bool:
        return self.variable.is_spherical

    @functools.cached_property
    def largest_square(self) -> sp.Expr:
        """The largest s², which is the unit of an overlap."""
        return sp.Max(*(value**2 for value in self.variable.values_that_occur or [sp.S.One]))


class PatternField(NamedTuple):
    """The Gaussian `variable` ξ·v/√(variance · size), for a pattern ξ of the `family` and this `vector` v."""

    variable: Variable
    family: RandomSymbol
    vector: SiteVector
    # ξ·v/size, which is of order 1 for a condensed pattern.
    overlap: Variable


@dataclass(frozen=True)
class PatternChannel(Channel):
    """αN patterns. Each has the `energy` V, a function of its `fields` and of its labels, which are its disorder.

    The variables are the fields of the vectors that hold spins. Those of teachers are the same in every replica. At any
    N the energy is `constant` + `summand`, a function of the pattern's overlaps that tends to V.
    """

    # The overlap, where there is one field.
    OVERLAP: ClassVar[Variable] = Variable("m")

    fields: tuple[PatternField, ...]
    families: tuple[RandomSymbol, ...]
    energy: sp.Expr
    constant: sp.Expr
    summand: sp.Expr

    @property
    def is_hard(self) -> bool:
        return bool(self.energy.has(sp.oo))

    @property
    def constraint(self) -> sp.Expr:
        """V with 0 wherever it is finite."""
        pieces = sp.piecewise_fold(self.energy).args
        return sp.Piecewise(*((sp.oo if value.has(sp.oo) else 0, condition) for value, condition in pieces))

    def explanation(self) -> str:
        arguments = ", ".join(map(str, [*(field.variable for field in self.fields), *self.disorder]))
        text = (
            f"{self.size}*N uncondensed patterns {' and '.join(map(str, self.families))}: "
            f"{'hard constraint' if self.is_hard else 'potential'} V({arguments}) = {self.energy}, for fields with the "
            "covariance of the spins"
        )
        if len(self.fields) > 1:
            text += "".join(f"\n  {x.variable} is the field of {x.vector.name} on {x.family}" for x in self.fields)
        return text

    # The rest is for one family, with the field of one vector.

    @property
    def variable(self) -> Variable:
        (field,) = self.variables
        return field

    @property
    def family(self) -> RandomSymbol:
        return self.families[0]

    @property
    def variance(self) -> sp.Expr:
        """That of one entry."""
        return self.family.moment(2)
