"""The first moments of a trajectory at N = ∞: its Taylor series, and the few equations that act."""

import functools
import itertools
from collections.abc import Iterator, Mapping

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.dynamics import closing
from replicatk.dynamics.series import Integrated, Series
from replicatk.errors import InvalidInput, TooLarge, UnsupportedModel
from replicatk.language import algebra
from replicatk.language.averages import at_large_size
from replicatk.language.hidden import Neuron
from replicatk.language.indices import CyclicDelta, Index, reindex
from replicatk.language.memory import Delayed
from replicatk.language.nodes import Inner
from replicatk.language.printing import Printable
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import N, RandomSymbol, as_scalar, declared, is_dynamic, t
from replicatk.language.text import is_latex
from replicatk.language.vectors import VectorExpr
from replicatk.semantics.arguments import Initial
from replicatk.semantics.equations import Equations, aligned, displayed
from replicatk.semantics.limit import at_infinite_size
from replicatk.semantics.model import Dynamics, check_fit_for_motion, plain
from replicatk.semantics.names import check_names, named, overlaps_of
from replicatk.semantics.observables import check_observable
from replicatk.semantics.sources import generic_variable, sources
from replicatk.semantics.start import at_start, read_hidden_start, read_start, selector

MAX_ORDER = 40


class ShortTime(Printable, Mapping[sp.Expr, sp.Expr]):
    """`short[scalar]` is the Taylor polynomial in `rk.t` of any scalar of order 1.

    It lists the overlaps that move and the multipliers. A symbolic pattern count must meet `.conditions`.
    """

    def __init__(self, model: Dynamics, truncation: int | None, order: int, initial: Initial) -> None:
        if order > MAX_ORDER:
            raise TooLarge(f"order {order} is over the limit of {MAX_ORDER} for a series. rk.evolve() goes further.")
        written, arrays = read_start(model, initial)
        hidden, hidden_arrays = read_hidden_start(model, initial)
        for memory in model.system.memories:
            raise UnsupportedModel(
                f"no series is derived for the kernel `{memory.kernel}`. Its Taylor polynomial gives the same series."
            )
        if arrays or hidden_arrays:
            raise InvalidInput("a series at N = ∞ needs the start as an expression, such as rk.normalize(xi[0]).")
        check_names(*model.written, *written.values())
        check_fit_for_motion(*written.values())
        self.model, self.order, self._truncation = model, order, truncation
        self._limit = at_infinite_size(model.system)
        vectors = {state: plain(component) for state, component in written.items()}
        scalars = {x: at_large_size(self._limit.scalar(at_start(plain(v), vectors))) for x, v in hidden}
        start = self._limit.start(vectors, {}, hidden=selector(scalars))
        self._series = Series(self._limit.system, start, scalars, truncation, order)
        self._overlaps = overlaps_of(model.labels)
        self._overlaps |= {x.symbol.name: x for x, _ in model.system.hidden if not x.symbol.is_automatic}
        moving = [member for overlap in self._overlaps.values() for member in self._members(overlap)]
        listed = {named(m, model.labels): self._series.polynomial(m) for m in moving}
        self._listed = {key: value for key, value in listed.items() if value != 0}
        self._listed |= {g: self._series.polynomial(g) for g, _ in self._limit.system.multipliers}

    def __reduce__(self) -> tuple[object, ...]:
        start = {state.name: VectorExpr(component) for state, component in self._series.start.items()}
        return ShortTime, (self.model, self._truncation, self.order, start | dict(self._series.hidden))

    def _members(self, general: sp.Expr) -> list[sp.Expr]:
        indices = declared(Index, general)
        places = itertools.product(*(self._series.positions(mu.period) for mu in indices))
        return [reindex(general, dict(zip(indices, place, strict=True))) for place in places]

    def __getitem__(self, quantity: sp.Expr | str) -> sp.Expr | list[sp.Expr]:
        """A name gives a multiplier's series, or a list with the series of each overlap."""
        if isinstance(quantity, str):
            known = {g.name: g for g, _ in self._limit.system.multipliers} | self._overlaps
            if quantity not in known:
                raise InvalidInput(f"there is no '{quantity}'. Use one of {list(known)}, or an expression.")
            quantity = known[quantity]
            for mu in declared(Index, quantity):
                count = mu.period if mu.period.is_Integer else len(self._series.positions(mu.period)) // 2
                return [self[reindex(quantity, {mu: k})] for k in range(count)]
        expr = plain(as_scalar(quantity, "what a series is asked for"))
        if expr not in self._listed:
            check_observable(self.model, expr)
        for index in declared(Index, expr):
            raise InvalidInput(f"`{quantity}` has the free index `{index}`. Ask for one pattern, or sum over it.")
        if expr.has(Delayed):
            system, (expr,) = self.model.realised([expr])
            if system != self.model.system:
                raise UnsupportedModel(f"`{quantity}` has a memory that the model has not. Make it an `rk.Hidden`.")
        sources([], [expr])
        self._series.include([expr] if expr.has(PatternSum) else [])
        return self._series.polynomial(self._limit.scalar(expr))

    @property
    def conditions(self) -> sp.Basic:
        """From which value on each symbolic pattern count is large enough. With fewer, the cycle closes too early."""
        families = declared(RandomSymbol, sp.Tuple(*self.model.system.expressions, *self._series.start.values()))
        counts = {family.period for family in families if not family.period.is_number}
        return sp.And(*(count >= len(self._series.positions(count)) for count in counts))

    def __iter__(self) -> Iterator[sp.Expr]:
        return iter(self._listed)

    def __len__(self) -> int:
        return len(self._listed)

    @functools.cached_property
    def _acting(self) -> tuple[dict[sp.Expr, sp.Expr], list[tuple[sp.Expr, sp.Expr]]]:
        """The rates and multipliers of the averaged hierarchy, without the patterns that stay at zero."""
        model, series = self.model.system, self._series
        # This many matrices leave the series as it is.
        enough = (self.order + 1) * closing.longest_word(*model.expressions) + closing.longest_word(
            *series.start.values()
        )
        order = enough if self._truncation is None else self._truncation
        system = closing.closed_rates(model, self._overlaps.values(), order, averaged=True)
        members = [member for variable, _ in system.rates for member in self._members(variable)]
        active = {(member.left, member.right) for member in members if series.polynomial(member / N) != 0}

        neurons = (member for variable, _ in system.hidden for member in self._members(variable))
        awake = [neuron for neuron in neurons if not neuron.positions or series.polynomial(neuron) != 0]

        def is_kept(product: Inner) -> bool:
            return not generic_variable(product)[1] or (product.left, product.right) in active

        def restricted(expr: sp.Expr) -> sp.Expr:
            while expr.has(PatternSum):
                expr = expr.xreplace(
                    {total: series.written_out(total) for total in algebra.outermost(expr, PatternSum)}
                )
            silent = [product for product in algebra.outermost(expr, Inner) if not is_kept(product)]
            silent += [neuron for neuron in expr.atoms(Neuron) if neuron not in awake]
            return expr.xreplace(dict.fromkeys([*silent, *expr.atoms(CyclicDelta)], sp.S.Zero))

        general = dict(system.rates)
        kept = ((member, *generic_variable(member)) for member in members if is_kept(member))
        rates = {member: restricted(reindex(general[variable], position)) for member, variable, position in kept}
        hidden = dict(system.hidden)
        rates |= {x: restricted(reindex(hidden[Neuron.general(x.symbol)], x.selection)) for x in awake}
        return rates, [(g, restricted(value)) for g, value in system.multipliers]

    @property
    def equations(self) -> Equations:
        """The equations of the patterns that move up to this order, with the others set to zero."""
        rates, multipliers = self._acting
        return displayed(rates.items(), multipliers, self.model.labels)

    @property
    def reduced(self) -> Equations:
        """`equations` for the overlaps and norms alone. The higher levels are integrated once from their start."""
        rates, multipliers = self._acting
        starts = {variable: N * self._series.coefficient(variable, 0) for variable in rates if _is_deep(variable)}
        frozen = {variable: named(rates[variable].xreplace(starts), self.model.labels) for variable in starts}
        higher = {variable: starts[variable] + _integral(rate) for variable, rate in frozen.items()}
        lowest = ((variable, rate.xreplace(higher)) for variable, rate in rates.items() if variable not in starts)
        return displayed(lowest, ((g, value.xreplace(higher)) for g, value in multipliers), self.model.labels)

    def _text(self, printer: Printer) -> str:
        remainder = sp.Order(t ** (self.order + 1))  # it also makes SymPy print the powers in rising order
        text = aligned(((printer._print(key), value + remainder) for key, value in self._listed.items()), printer)
        if self.conditions is sp.true:
            return text
        conditions = printer._print(self.conditions)
        return rf"{text} \quad \text{{for }} {conditions}" if is_latex(printer) else f"{text}\nfor {conditions}"


def _is_deep(variable: sp.Expr) -> bool:
    return isinstance(variable, Inner) and bool(variable.word)


def _integral(rate: sp.Expr) -> sp.Expr:
    total = []
    for term in sp.Add.make_args(rate):
        moving = sp.Mul(*(factor for factor in sp.Mul.make_args(term) if is_dynamic(factor)))
        total.append(term / moving * (t if moving == 1 else Integrated(moving)))
    return sp.Add(*total)
