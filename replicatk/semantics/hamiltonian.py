"""A Hamiltonian, and the order parameters that its terms call for."""

import copy
import functools
import itertools
from dataclasses import replace
from typing import Any

import sympy as sp

from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.language import algebra, words
from replicatk.language.functions import corner_arguments
from replicatk.language.indices import check_summed, unreduced
from replicatk.language.measures import derivative
from replicatk.language.nodes import ONES, Inner, Member, Overlap, Sitewise, family_of
from replicatk.language.printing import Printable
from replicatk.language.symbols import (
    HiddenSymbol,
    LabelsSymbol,
    MultiplierSymbol,
    N,
    RandomSymbol,
    SpinSymbol,
    StateSymbol,
    VectorSymbol,
    as_scalar,
    declared,
    n,
    parameters_of,
    t,
    with_exact_decimals,
)
from replicatk.language.tables import Tabulated
from replicatk.language.text import unused_name
from replicatk.semantics.channels import Channel, Entry, Key, OrderSymbol, PatternChannel, SiteAverage, SiteChannel
from replicatk.semantics.model import plain
from replicatk.semantics.names import check_names, names_in, overlap_labels, with_distinct_labels
from replicatk.semantics.terms import check_written_out, classify, fixed_square, site_disorder, site_function

# What results call their own quantities.
_RESERVED = (
    "f",
    "q",
    "q_diag",
    "r",
    "x",
    "magnetization",
    "energy",
    "entropy",
    "replicon",
    "error",
    "stable",
    "longitudinal",
    "anomalous",
    "undercut",
)
# How far to either side of a corner `kink` looks.
_STEP = sp.Rational(1, 10**60)


class Hamiltonian(Printable):
    """The energy of one vector of `Spins` or `SphericalSpins`, as a function of them and of the disorder.

    The theory sees three things in it: the `covariance` of the Gaussian `couplings`, the `channels`, and the
    `site_energy` E, which is a function of the site averages.
    """

    def __init__(self, expr: Any) -> None:
        self.expr = with_distinct_labels(as_scalar(expr, "a Hamiltonian"))
        check_names(self.expr)
        if self.expr.has(Tabulated):
            raise UnsupportedModel(
                "a Hamiltonian cannot hold a table of `rk.interpolate`, which serves motions only. Write a formula."
            )
        self.states = _states_of(self.expr)
        self.labels = overlap_labels(self.expr)
        self.check_free(*_RESERVED)
        self.is_plain = _is_plain(self.expr, self.states)
        if not self.is_plain:
            return
        (self.spins,) = self.states
        terms = classify(with_exact_decimals(plain(self.expr)), self.spins)
        self.couplings, self.patterns = terms.couplings, terms.patterns
        self._taken = {symbol.name for symbol in parameters_of(self.expr)}

        norm = Inner(self.spins, words.EMPTY, self.spins)
        present = algebra.outermost(terms.energy, Inner)
        products = list(dict.fromkeys([*self._overlaps(), Inner(ONES, words.EMPTY, self.spins), *present]))
        spin = Entry(self.spins.name, self.spins)
        disorder = tuple(Entry(str(vector), vector) for vector in site_disorder(*products))
        entries = {entry.vector: entry for entry in (spin, *disorder)}
        averages = tuple(self._average(p, site_function(p, entries), spin) for p in products if p != norm)
        square = fixed_square(self.spins)
        q_diag = self.symbol("q_diag") if square is None else square
        self.sites = SiteChannel(sp.S.One, spin, disorder, averages, self.symbol("q"), q_diag)
        symbols = {average.product: N * average.symbol for average in averages} | {norm: N * q_diag}
        self.site_energy = terms.energy.xreplace(symbols).xreplace({N: sp.S.One})

    def __getattr__(self, name: str) -> Any:
        if name in ("spins", "couplings", "patterns", "sites", "site_energy"):
            raise UnsupportedModel(
                f"this needs exactly one vector of `rk.Spins` or `rk.SphericalSpins`, of size N, without teachers, "
                f"labels or maps beside a matrix. `{self}` has more."
            )
        raise AttributeError(f"'Hamiltonian' object has no attribute {name!r}")

    @property
    def channels(self) -> tuple[Channel, ...]:
        return self.sites, *self.patterns

    @property
    def averages(self) -> tuple[SiteAverage, ...]:
        return self.sites.averages

    @property
    def q(self) -> OrderSymbol:
        return self.sites.q

    @property
    def q_diag(self) -> sp.Expr:
        return self.sites.q_diag

    @property
    def covariance(self) -> sp.Expr:
        """C(q). Independent couplings add."""
        return sp.Add(*(coupling.covariance(self.q) for coupling in self.couplings))

    @functools.cached_property
    def keys(self) -> list[Key]:
        """The quantities that any solution has, with one value each."""
        responses = ["r" + self.suffix(channel) for channel in self.patterns]
        averages = [average.key for average in self.averages]
        return [("q", None), ("q_diag", None), *averages, *((x, None) for x in (*responses, "energy", "entropy"))]

    def suffix(self, patterns: PatternChannel) -> str:
        """Where there are several families of αN patterns, the names of each one's quantities end in this."""
        return f"_{patterns.family.name}" if len(self.patterns) > 1 else ""

    def changed(self, **parts: object) -> "Hamiltonian":
        """With other `couplings`, `sites`, `patterns` or `site_energy`. It still prints as the user wrote it."""
        other = copy.copy(self)
        vars(other).update(parts)
        for remembered in ("constraints", "keys"):
            vars(other).pop(remembered, None)
        return other

    def check_free(self, *names: str) -> None:
        """Refuse an overlap that has one of these names."""
        if taken := [label for label in self.labels if label.name in names]:
            raise InvalidInput(f"results use the name `{taken[0]}` for a quantity of their own. Rename that overlap.")

    def symbol(self, name: str) -> OrderSymbol:
        """A symbol of the theory, which gets a prime where the user has a parameter of that name."""
        return OrderSymbol(f"{name}'" if name in self._taken else name)

    def _overlaps(self) -> list[Inner]:
        """The inner products of the spins with each named vector, and with each pattern that may condense."""
        bases: list[sp.Basic] = []
        for family, _ in self.labels.values():
            if family.period == 0:
                bases.append(family)
            elif family.period.has(N) or family.period.is_Integer:
                count = family.condensed if family.period.has(N) else family.period
                check_written_out(int(count), family)
                bases += [Member(family, k) for k in range(count)]
        return [Inner(base, words.EMPTY, self.spins) for base in bases]

    def _average(self, product: Inner, function: sp.Expr, spin: Entry) -> SiteAverage:
        label = next(
            (label for label, pair in self.labels.items() if pair == (family_of(product.left), product.right)), None
        )
        if label is not None:
            position = int(unreduced(product.left.position)) if isinstance(product.left, Member) else None
            symbol = self.symbol(label.name if position is None else f"{label.name}[{position}]")
            return SiteAverage(symbol, product, function, label.name, position)
        is_magnetization = function == spin
        name = unused_name(["M"] if is_magnetization else ["w"], self._taken | names_in(self.expr))
        self._taken.add(name)
        return SiteAverage(OrderSymbol(name), product, function, "magnetization" if is_magnetization else name)

    @functools.cached_property
    def constraints(self) -> "Hamiltonian | None":
        """The hard constraints alone, if there are any."""
        hard = tuple(replace(x, energy=x.constraint, constant=sp.S.Zero) for x in self.patterns if x.is_hard)
        if not hard:
            return None
        if hard == self.patterns and not self.couplings and self.site_energy == 0:
            return self
        return self.changed(couplings=(), patterns=hard, site_energy=sp.S.Zero)

    def kink(self) -> sp.Expr | None:
        """A term of E whose value or slope jumps somewhere, if there is one."""
        for term in sp.Add.make_args(self.site_energy):
            for x, argument in itertools.product(term.atoms(OrderSymbol), corner_arguments(term)):
                for corner in sp.solve(argument, x) if argument.has(x) else []:
                    others = {y: sp.Rational(1, 3 + k) for k, y in enumerate(sorted(term.free_symbols - {x}, key=str))}
                    both = sp.Matrix([term, derivative(term, x)])
                    above, below = (both.subs(x, corner + step).subs(others).evalf() for step in (_STEP, -_STEP))
                    if any(jump.is_number and abs(jump) > 1e-6 for jump in above - below):
                        return term
        return None

    def explain(self) -> None:
        """Print what was understood: the kind of each term, the order parameters, and which disorder is tilted."""
        print("\n".join(self._explanation()))

    def _explanation(self) -> list[str]:
        sites, *patterns = (channel.explanation() for channel in self.channels)
        couplings = [
            f"Gaussian couplings {c.disorder}: covariance N*C(q), C = {c.covariance(self.q)}" for c in self.couplings
        ]
        lines = [f"H = {self}", sites, *couplings, *patterns]
        used = [average for average in self.averages if self.site_energy.has(average.symbol)]
        if self.site_energy != 0:
            lines.append(f"Site averages: energy N*({self.site_energy})")
        lines += [f"  {a.symbol} = {a.product / N}" for a in used]
        moving = [a.symbol for a in used if self.site_energy.diff(a.symbol).has(OrderSymbol)]
        if self.couplings or self.patterns:
            moving += [x for x in (self.q, self.q_diag) if isinstance(x, OrderSymbol)]
        random = declared(RandomSymbol, self.expr)
        tilted = [*(c.disorder for c in self.couplings), *(symbol for symbol in random if not symbol.is_frozen)]
        groups = {
            "Order parameters": moving,
            "Tilted by Z**n": tilted,
            "Frozen": [s for s in random if s.is_frozen],
        }
        return lines + [f"{title}: {', '.join(map(str, members)) or 'none'}" for title, members in groups.items()]

    def _text(self, printer: Any) -> str:
        return printer._print(self.expr)


def _is_plain(expr: sp.Expr, states: tuple[StateSymbol, ...]) -> bool:
    """Whether it has one vector of N discrete or spherical spins, which alone meets the matrices and patterns."""
    if len(states) != 1 or not isinstance(states[0], SpinSymbol) or declared(LabelsSymbol, expr):
        return False
    if any(vector.size != N for vector in declared(VectorSymbol, expr)):
        return False
    sides = [side for node in expr.atoms(Inner) if node.word for side in (node.left, node.right)]
    has_map = any(isinstance(side, Sitewise) and side != ONES for side in sides)
    return not has_map and all(node.right == states[0] for node in expr.atoms(Overlap))


def _states_of(expr: sp.Expr) -> tuple[StateSymbol, ...]:
    states = tuple(declared(StateSymbol, expr))
    if not states:
        raise UnsupportedModel(
            f"a Hamiltonian needs a vector of `rk.Spins`, `rk.SphericalSpins` or `rk.Vector`, but `{expr}` has none. "
            "Use one."
        )
    check_summed(expr, "the Hamiltonian")
    if hidden := declared(HiddenSymbol, expr):
        raise InvalidInput(f"the hidden variable `{hidden[0]}` belongs in an `rk.Dynamics`. Use a parameter instead.")
    reserved = [symbol for symbol in parameters_of(expr) if symbol.name == n.name or symbol == t]
    if foreign := declared(MultiplierSymbol, expr) + reserved:
        raise InvalidInput(
            f"`{foreign[0]}` cannot stand in a Hamiltonian: n is the number of replicas, and time and multipliers "
            "belong to dynamics. Use another name for a parameter."
        )
    return states
