"""The overlaps of discrete spins at N = ∞, for finitely many patterns.

The field at a site depends only on the disorder there and on some overlaps. So the mean of an updated spin is a
known function of those, and each overlap after an update is an average over the values of that disorder.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import NoReturn

import numpy as np
import sympy as sp
from sympy.printing.printer import Printer

from replicatk.dynamics.closing import variables_in
from replicatk.dynamics.site_averages import LOGISTIC, NORMAL, Field, enumerated, gaussians, over_sites, site_count
from replicatk.errors import InvalidInput, OverlapsDoNotClose, UnsupportedModel
from replicatk.language import algebra, words
from replicatk.language.averages import at_large_size
from replicatk.language.hidden import Neuron
from replicatk.language.indices import Index
from replicatk.language.nodes import Component, Inner
from replicatk.language.printing import Printable
from replicatk.language.symbols import (
    GivenSymbol,
    HiddenSymbol,
    MatrixSymbol,
    N,
    VectorSymbol,
    as_scalar,
    declared,
    is_dynamic,
    t,
)
from replicatk.language.text import unused_name
from replicatk.numerics.floats import TINY
from replicatk.semantics.arguments import Initial
from replicatk.semantics.equations import Equations, Updates
from replicatk.semantics.laws import outcomes_at
from replicatk.semantics.limit import Limit
from replicatk.semantics.model import plain
from replicatk.semantics.names import named, names_in, overlaps_of
from replicatk.semantics.observables import check_observable
from replicatk.semantics.parameters import whole_number
from replicatk.semantics.sources import generic_variable, refuse_tensors
from replicatk.semantics.spin_dynamics import SpinDynamics
from replicatk.semantics.system import Pairs, System

_SIMULATE = "rk.simulate() runs this model."


class SpinFlow(Printable):
    """The flow of the overlaps under Glauber updates, or their map under parallel ones. `<...>` is a site average."""

    is_closed = True
    # Its own arrays say how many there are.
    sites = None

    def __init__(
        self, model: SpinDynamics, spins: System | None = None, scalars: Iterable[sp.Expr] = (), prior: Pairs = ()
    ) -> None:
        """`spins` is the model's system as a run has it, and `scalars` are what else is to follow.

        `prior` pairs the values of a spin with their weights, if some of the declared ones vanish in the run.
        """
        self._prior = dict(prior or model.spins.outcomes)
        self.model, self._spins = model, spins or model.system
        self._own = Component(words.EMPTY, model.spins)
        self._limit = Limit(self._spins, {}, ())
        (written,) = self._spins.states.values()
        scalars = [*overlaps_of(model.labels).values(), *self._spins.scalars, *scalars]
        check_finitely_many(written, *scalars)
        field = at_large_size(self._limit.vector(written))
        if self._own in algebra.outermost(field, Component):
            raise OverlapsDoNotClose(
                f"the overlaps do not close, because the field at a site depends on the spin `{model.spins}` at that "
                f"site, by a term that does not vanish with 1/N. {_SIMULATE}"
            )
        self._field = Field(field, sp.Symbol(unused_name(["kappa"], names_in(*model.written)), positive=True))
        self._is_exact = sp.expand(written - field) == 0
        self._temperature = self.limit(dict(self._spins.temperatures).get(model.spins, sp.S.Zero))
        self._products = variables_in(*map(self.limit, scalars), field)
        self._neurons = {
            product: Neuron.general(
                HiddenSymbol(f"overlap{k}", sp.Tuple(*(i.period for i in declared(Index, product))), 1)
            )
            for k, product in enumerate(self._products)
        }
        self._rates = {product: self._rate(product) for product in self._products}

    def limit(self, scalar: sp.Expr) -> sp.Expr:
        return at_large_size(self._limit.scalar(scalar))

    def _summand(self, product: Inner, spin: sp.Expr) -> sp.Expr:
        """The term of one site in an inner product, if the spin there has this value."""
        term = (Component(product.word, product.left) * Component(words.EMPTY, product.right)).xreplace(
            {self._own: spin}
        )
        if is_dynamic(term) or declared(Index, product.right):
            raise OverlapsDoNotClose(
                f"the overlaps do not close, because the terms of `{product}` depend on more than one spin. {_SIMULATE}"
            )
        return term

    def _rate(self, product: Inner, for_numbers: bool = False) -> sp.Expr:
        updated = self._updated(lambda value: self._summand(product, value), for_numbers)
        return updated if self.model.update == "parallel" else updated - product / N

    def _updated(self, term: Callable[[sp.Expr], sp.Expr], for_numbers: bool) -> sp.Expr:
        """The mean of term(spin) just after an update. For numbers, in a form that a quadrature resolves."""
        field, prior, temperature = self._field, self._prior, self._temperature
        values = list(prior)
        if len(values) == 1:
            return field.mean(sp.expand(term(values[0])))
        ends = values if len(values) == 2 else (sp.Min(*values), sp.Max(*values))
        low, high = map(term, ends)
        middle, half, gap = sp.expand((high + low) / 2), sp.expand((high - low) / 2), ends[1] - ends[0]

        def cold() -> sp.Expr:
            free = sp.Add(*(weight * term(value) for value, weight in prior.items())) / sp.Add(*prior.values())
            tied = sp.expand(free - middle) if field.gaussian == 0 else sp.S.Zero
            ties = field.mean(tied, lambda h: 1 - sp.sign(h) ** 2)
            return field.mean(middle) + sp.sign(gap) * field.mean_with_sign(half) + ties

        if temperature == 0:
            return cold()
        may_vanish = (for_numbers or temperature.has(t)) and not temperature.is_positive
        warm = sp.Max(temperature, sp.Float(TINY)) if may_vanish else temperature
        if len(values) > 2:
            return self._heat_bath(term, warm, (middle, half) if for_numbers and field.gaussian != 0 else None)
        bias = sp.log(prior[values[1]] / prior[values[0]]) / 2
        if for_numbers:
            return field.mean(middle) + sp.sign(gap) * field.mean_with_tanh(
                half, 2 * warm / abs(gap), sp.sign(gap) * bias
            )
        return field.mean(middle) + field.mean(half, lambda h: sp.tanh(gap / 2 * h / warm + bias))

    def _heat_bath(
        self, term: Callable[[sp.Expr], sp.Expr], temperature: sp.Expr, step: tuple[sp.Expr, sp.Expr] | None
    ) -> sp.Expr:
        """`step` is the middle and half the height of the jump that the mean of a term makes at T = 0.

        With it, a response that is sharper than the Gaussian part of the field is taken as a tanh of that height, and a
        remainder that vanishes far from 0. Each has an integral that is smooth at any temperature.
        """
        field, prior, values = self._field, self._prior, list(self._prior)
        parts = {value: algebra.coefficients(term(value)) for value in values}

        def response(factor: sp.Expr, h: sp.Expr) -> sp.Expr:
            # Each probability is written so that no overflow meets another.
            odds = {
                v: sp.Add(*(prior[w] / prior[v] * sp.exp((w - v) * h / temperature) for w in values)) for v in values
            }
            return sp.Add(*(parts[v].get(factor, 0) / odds[v] for v in values))

        factors = dict.fromkeys(factor for found in parts.values() for factor in found)
        direct = sp.Add(*(field.mean(factor, functools.partial(response, factor)) for factor in factors))
        if step is None:
            return direct
        # The remainder falls as slowly as the odds between the two closest values.
        width = 2 * temperature / sp.Min(*(abs(v - w) for v, w in itertools.combinations(values, 2)))
        middle, half = map(algebra.coefficients, step)

        def remainder(factor: sp.Expr, h: sp.Expr) -> sp.Expr:
            return response(factor, h) - middle.get(factor, 0) - half.get(factor, 0) * sp.tanh(h / width)

        sharp = field.mean(step[0]) + field.mean_with_sign(step[1], width * Component(words.EMPTY, LOGISTIC))
        sharp += sp.Add(*(field.mean_near_zero(x, functools.partial(remainder, x), width) for x in factors))
        return sp.Piecewise((sharp, width < field.spread), (direct, True))

    def undecided(self) -> list[sp.Expr]:
        """For each overlap, a number that is 0 unless terms that vanish with 1/N decide it, by breaking ties at T = 0.

        Only a field that vanishes at any overlaps counts. `rk.evolve` finds other ties on the way.
        """
        if self._temperature != 0 or self._is_exact or self._field.gaussian != 0:
            return []
        own, found = list(self._prior), []
        for product in self._products:
            steps = sp.Add(*((self._summand(product, v) - self._summand(product, own[0])) ** 2 for v in own))
            steps = steps.xreplace({entry: sp.S.One for entry in steps.atoms(Component) if gaussians(entry)})
            share = self.coded(self._field.mean(steps, lambda h: 1 - sp.sign(h) ** 2))
            variables = sorted(share.atoms(Neuron), key=lambda x: x.symbol.name)
            names = list(dict.fromkeys(x.symbol for x in variables))
            generic = {x: 1 / sp.log(3 + sp.pi * names.index(x.symbol) + sum(x.positions)) for x in variables}
            found.append(share.xreplace(generic | {t: sp.log(2)}))
        return found

    def at_start(self, written: sp.Expr) -> tuple[list[sp.Expr], list[sp.Expr]]:
        """Each overlap at the start, and the values that the start gives to the spins, as functions of a site."""
        start = at_large_size(self._limit.vector(written))
        check_finitely_many(start)
        steps = [node for node in start.atoms(sp.sign, sp.Heaviside, sp.Rel) if gaussians(node)]
        arguments = {node.lhs - node.rhs if isinstance(node, sp.Rel) else node.args[0] for node in steps}
        low, high = (
            start.xreplace({x: x.func(side, 0) if isinstance(x, sp.Rel) else x.func(side) for x in steps})
            for side in (-1, 1)
        )
        if len(arguments) > 1 or gaussians(low + sp.Dummy() * high):
            raise InvalidInput(
                f"the start `{written}` must take the values {self.model.spins.values}. At N = ∞ its Gaussian entries "
                "may enter through one threshold, as in `(xi[0] + eta / 2).map(sympy.sign)`."
            )
        field = Field(next(iter(arguments), sp.S.Zero), sp.Dummy(positive=True))
        pairs = ((self._summand(product, low), self._summand(product, high)) for product in self._products)
        means = (field.mean((b + a) / 2) + field.mean_with_sign(sp.expand((b - a) / 2)) for a, b in pairs)
        return [over_sites(mean.xreplace(field.guarded())) for mean in means], [low, high]

    def coded(self, scalar: sp.Expr) -> sp.Expr:
        """A scalar at N = ∞ in the variables of `system`."""
        scalar, variables = scalar.xreplace(self._field.guarded()), {}
        for product in scalar.atoms(Inner):
            general, position = generic_variable(product)
            variables[product] = N * Neuron(self._neurons[general].symbol, *position.values())
        return over_sites(scalar.xreplace(variables))

    @functools.cached_property
    def system(self) -> System:
        """Its vectors have one site for each combination of the disorder, and the overlaps are its variables."""
        others = self._spins.rewritten((), lambda scalar: self.coded(self.limit(scalar)))
        overlaps = ((neuron, self.coded(self._rate(p, for_numbers=True))) for p, neuron in self._neurons.items())
        update = "parallel" if self.model.update == "parallel" else None
        return replace(others, hidden=(*overlaps, *others.hidden), update=update)

    @property
    def overlap_rates(self) -> tuple[dict[Inner, sp.Expr], sp.Symbol, sp.Expr]:
        """The rate of each inner product over N as it is printed, and the Gaussian part's spread with its variance."""
        return self._rates, self._field.spread, self._field.variance

    @property
    def variables(self) -> list[sp.Expr]:
        """What the state of the generated code holds."""
        return [*map(self._shown, (p / N for p in self._products)), *self._spins.scalar_variables]

    @functools.cached_property
    def equations(self) -> Equations:
        rates = [(product / N, rate) for product, rate in self._rates.items()]
        rates += [(variable, self.limit(rate)) for variable, rate in self._spins.hidden]
        spread = [(self._field.spread, sp.sqrt(self._field.variance))] if self._field.gaussian != 0 else []
        kind = Updates if self.model.update == "parallel" else Equations
        rates, spread = ([(self._shown(x), self._shown(y)) for x, y in rows] for rows in (rates, spread))
        return kind(rates, spread)

    def _shown(self, expr: sp.Expr) -> sp.Expr:
        normal = GivenSymbol(unused_name([NORMAL.name], names_in(*self.written) | set(map(str, self.model.labels))), 0)
        return named(self._spins.recalled(expr), self.model.labels).xreplace({NORMAL: normal})

    def rate(self, scalar: sp.Expr) -> sp.Expr:
        """The time derivative of an inner product with the spins, or under parallel updates its next value."""
        expr = plain(as_scalar(scalar, "the argument of `rate`"))
        check_observable(self.model, expr)
        factor, product = expr.as_independent(Inner, as_Add=False)
        if not isinstance(product, Inner) or not is_dynamic(product) or is_dynamic(factor):
            raise InvalidInput(f"`{scalar}` is no overlap with the spins. Record it with `observe=` instead.")
        check_finitely_many(product)
        return self._shown(factor * N * self._rate(product))

    def thermodynamic_limit(self) -> "SpinFlow":
        """These equations are at N = ∞ already."""
        return self

    def truncate(self, order: int) -> "SpinFlow":
        """These equations hold no matrix, so they are closed at any order."""
        whole_number(order, "the order of a truncation", minimum=0)
        return self

    def short_time(self, order: int, initial: Initial) -> NoReturn:
        raise UnsupportedModel(
            "no short-time series is derived for discrete spins. rk.evolve() solves these equations."
        )

    @property
    def written(self) -> list[sp.Expr]:
        return self.model.written

    @functools.cached_property
    def needs_quadrature(self) -> bool:
        return any(expr.has(NORMAL, LOGISTIC) for expr in self.system.scalars)

    def combinations(self, values: Mapping[sp.Symbol, float]) -> int:
        return site_count(self.system.scalars, values)

    def own_arrays(self, values: Mapping[sp.Symbol, float], nodes: int = 2049) -> dict[sp.Symbol, np.ndarray]:
        if len(outcomes_at(self.model.spins, values)) < len(self._prior):
            raise UnsupportedModel(
                f"a weight of `{self.model.spins}` is 0 at these parameters, and these equations divide by it. Use "
                "rk.evolve(), or declare the spins without that value."
            )
        return enumerated(self.system.scalars, values, nodes if self.needs_quadrature else 1)

    def _text(self, printer: Printer) -> str:
        return self.equations._text(printer)


def check_finitely_many(*expressions: sp.Expr) -> None:
    refuse_tensors(*expressions)
    for matrix in declared(MatrixSymbol, *expressions):
        raise OverlapsDoNotClose(
            f"the overlaps do not close, because the random matrix `{matrix}` meets discrete spins. {_SIMULATE}"
        )
    for family in declared(VectorSymbol, *expressions):
        if family.period.has(N):
            raise OverlapsDoNotClose(
                f"the overlaps do not close, because `{family}` has {family.period} patterns, which grows with N. "
                f"Use a finite count; {_SIMULATE}"
            )
