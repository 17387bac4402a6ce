"""Channels: the many small parts into which a mean-field model falls once its order parameters are fixed.

A channel has size · N members, which are alike and independent. Each member sums over one variable, and has disorder of
its own. The sites of a vector are a channel, and their spins make the overlaps. αN patterns are another, and those
overlaps are the covariance of their fields. The theory, the solvers and the printers all read this one description.
"""

import functools
from collections import defaultdict
from dataclasses import dataclass
from typing import ClassVar

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.language.measures import Variable
from replicatk.language.nodes import Inner, family_of
from replicatk.language.symbols import Declared, ListedSymbol, RandomSymbol
from replicatk.language.text import latex_name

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
            subscripts.append(latex_name(position.replace("]", "")))
        return f"{{{text}}}_{{{','.join(subscripts)}}}" if subscripts else text


class Entry(Variable):
    """The entry of a declared vector at one site. A spin carries its prior, and disorder its law."""

    @property
    def vector(self) -> sp.Basic:
        """The spins, a random vector, or one pattern."""
        return self.details[0]

    @property
    def declaration(self) -> ListedSymbol:
        return family_of(self.vector)

    @property
    def outcomes(self) -> tuple[tuple[sp.Expr, sp.Expr], ...]:
        """Each different value with its weight. A spin on the sphere and a unit Gaussian have none."""
        weights: dict[sp.Expr, sp.Expr] = defaultdict(lambda: sp.S.Zero)
        for value, weight in self.declaration.outcomes:
            weights[value] += weight
        return tuple(weights.items())

    @property
    def values(self) -> tuple[sp.Expr, ...]:
        return tuple(value for value, _ in self.outcomes)

    @property
    def weights(self) -> tuple[sp.Expr, ...]:
        return tuple(weight for _, weight in self.outcomes)

    @property
    def is_frozen(self) -> bool:
        """Whether it is disorder that Zⁿ does not tilt."""
        return self.declaration.is_frozen


@dataclass(frozen=True)
class SiteAverage:
    """`symbol` = `product`/N = (1/N) Σᵢ `function`. Results call it `name`, or `name[position]` in a family."""

    symbol: OrderSymbol
    product: Inner
    function: sp.Expr
    name: str
    position: int | None = None

    @property
    def key(self) -> Key:
        return self.name, self.position


@dataclass(frozen=True)
class Channel:
    size: sp.Expr
    variable: Variable
    disorder: tuple[Entry, ...]

    def explanation(self) -> str:
        raise NotImplementedError


@dataclass(frozen=True)
class SiteChannel(Channel):
    """Its variable is a spin, whose energy comes from the `averages` over the sites and from their overlaps.

    The overlap of two replicas is `q`, and that of one with itself `q_diag`, which may be a number.
    """

    variable: Entry
    averages: tuple[SiteAverage, ...]
    q: OrderSymbol
    q_diag: sp.Expr

    @property
    def is_spherical(self) -> bool:
        return not self.variable.values

    @functools.cached_property
    def largest_square(self) -> sp.Expr:
        """The largest s², which is the unit of an overlap."""
        return sp.Max(*(value**2 for value in self.variable.values or [sp.S.One]))

    def explanation(self) -> str:
        spins = self.variable.declaration
        if self.is_spherical:
            return f"Spins: {spins}, on the sphere"
        prior = f", with the weights {spins.weights}" if spins.is_weighted else ""
        return f"Spins: {spins}, each one of {spins.values}{prior}"


@dataclass(frozen=True)
class PatternChannel(Channel):
    """αN patterns. The variable of each is its field u, which is Gaussian, and its `energy` is the potential V(u).

    At any N its energy is `constant` + `summand`, a function of its overlap m = u √(`variance`/N) that tends to V.
    """

    OVERLAP: ClassVar[Variable] = Variable("m")

    family: RandomSymbol
    energy: sp.Expr
    # That of one entry.
    variance: sp.Expr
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
        return (
            f"{self.size}*N uncondensed patterns {self.family}: {'hard constraint' if self.is_hard else 'potential'} "
            f"V({self.variable}) = {self.energy}, for fields with the covariance of the spins"
        )
