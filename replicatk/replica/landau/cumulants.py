"""The cumulants of one spin, and of one pattern's field, in a replica that is coupled to no other."""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence

import sympy as sp

from replicatk.language.measures import Variable
from replicatk.language.monomials import monomials
from replicatk.language.text import unused_name
from replicatk.replica.landau.graphs import Counting, Graph, Marks, Series, collected, linked_clusters
from replicatk.replica.landau.line_integral import LineIntegral
from replicatk.replica.theory import BETA
from replicatk.semantics.channels import OrderSymbol
from replicatk.semantics.system import Pairs

Powers = tuple[int, ...]
_LONG = 20


class Names:
    """Symbols for the averages that are not rational, which keeps every coefficient rational and short."""

    def __init__(self, taken: Collection[str]) -> None:
        self._taken = set(taken)
        self.symbols: dict[sp.Expr, sp.Symbol] = {}
        # What must be positive for the Gaussian integrals to exist.
        self.positive: list[sp.Expr] = []

    def __call__(self, expr: sp.Expr, name: str) -> sp.Expr:
        return self._symbol(expr, name) if expr.has(sp.exp, LineIntegral) else expr

    def short(self, expr: sp.Expr, name: str) -> sp.Expr:
        return self._symbol(expr, name) if sp.count_ops(expr) > _LONG else expr

    def _symbol(self, expr: sp.Expr, name: str) -> sp.Expr:
        if expr not in self.symbols:
            self.symbols[expr] = OrderSymbol(unused_name([name, *(f"{name}_{k}" for k in range(2, 99))], self._taken))
            self._taken.add(self.symbols[expr].name)
        return self.symbols[expr]


class Weight:
    """exp(exponent), which is even in `variable`, times a `prior` on listed values, or else on the real line."""

    def __init__(self, exponent: sp.Expr, variable: Variable, prior: Pairs, names: Names) -> None:
        self.variable, self.prior, self.names = variable, dict(prior), names
        self.values = list(self.prior)
        parts = monomials(exponent, [variable])
        self.constant = parts.pop(sp.S.One, sp.S.Zero)
        self.precision = -2 * parts[variable**2] if set(parts) == {variable**2} and not prior else None
        self.exponent = exponent - self.constant
        names.positive += [] if self.precision is None else [self.precision]

    def _total(self, function: sp.Expr) -> sp.Expr:
        if self.values:
            term = function * sp.exp(self.exponent)
            return sp.Add(*(weight * term.xreplace({self.variable: v}) for v, weight in self.prior.items()))
        beta = sp.Dummy(positive=True)  # so that an infinite energy gives the weight 0
        weight = sp.piecewise_fold(sp.exp(self.exponent.xreplace({BETA: beta}))).xreplace({beta: BETA})
        return LineIntegral(function * weight, self.variable)

    @property
    def log_total(self) -> sp.Expr:
        if self.precision is not None:
            return self.constant + (sp.log(2 * sp.pi) - sp.log(self.precision)) / 2
        if self.values and len(levels := {self.exponent.xreplace({self.variable: v}) for v in self.values}) == 1:
            return self.constant + levels.pop() + sp.log(sp.Add(*self.prior.values()))
        return self.constant + sp.log(self._total(sp.S.One))

    def explicit_mean(self, function: sp.Expr) -> sp.Expr:
        s = self.variable
        if self.values and len(found := {function.xreplace({s: v}) for v in self.values}) == 1:
            return found.pop()
        if self.precision is not None and function.is_polynomial(s):
            return gaussian_mean(function, s, 1 / self.precision)
        ratio = self._total(function) / self._total(sp.S.One)
        return sp.cancel(ratio) if self.values and not sp.cancel(ratio).has(sp.exp) else ratio

    def mean(self, function: sp.Expr) -> sp.Expr:
        s, total = self.variable, []
        for monomial, c in monomials(function, [s]).items():
            name = f"{s.name}{sp.degree(monomial, s)}" if monomial.is_polynomial(s) else "mean"
            total.append(c if monomial == 1 else c * self.names(self.explicit_mean(monomial), name))
        return sp.Add(*total)


def gaussian_mean(polynomial: sp.Expr, x: sp.Symbol, variance: sp.Expr) -> sp.Expr:
    degrees = {sp.degree(monomial, x): c for monomial, c in monomials(polynomial, [x]).items()}
    return sp.Add(*(c * sp.factorial2(k - 1) * variance ** (k // 2) for k, c in degrees.items() if k % 2 == 0))


class Cumulants:
    """Joint cumulants of the spin and of some functions of it, from their moments. The spin's power comes first."""

    def __init__(self, moment: Callable[[Powers], sp.Expr], odd: Sequence[bool]) -> None:
        self._odd, self._moment = (True, *odd), functools.cache(moment)
        self.of = functools.cache(self._of)

    def _is_odd(self, powers: Powers) -> bool:
        return bool(sum(itertools.compress(powers, self._odd)) % 2)

    def _of(self, powers: Powers) -> sp.Expr:
        """The moment, less its splits into the cumulant that holds one chosen factor and a moment of the others."""
        if self._is_odd(powers):
            return sp.S.Zero
        chosen = next(k for k, power in enumerate(powers) if power)
        free = [power - (k == chosen) for k, power in enumerate(powers)]
        total = [self._moment(powers)]
        for others in itertools.product(*(range(power + 1) for power in free)):
            if any(others) and not self._is_odd(others):
                own = tuple(map(int.__sub__, powers, others))
                total.append(-math.prod(map(math.comb, free, others)) * self.of(own) * self._moment(others))
        return sp.factor(sp.Add(*total))

    def joint(self, degree: int, sources: Sequence[int]) -> sp.Expr:
        return self.of((degree, *(sources.count(k) for k in range(len(self._odd) - 1))))


def pattern_cumulants(exponent: sp.Expr, u: Variable, variance: sp.Expr, names: Names) -> tuple[sp.Expr, Cumulants]:
    """ln z(0) and the cumulants for z(y) = E exp(exponent(y + u)), where u has this variance.

    ∂/∂y plays the part of the spin. By the heat equation, a change of the variance is a source for half its square.
    """
    weight = Weight(exponent - u**2 / (2 * variance), u, (), names)

    def moment(powers: Powers) -> sp.Expr:
        k = powers[0] + 2 * powers[1]
        terms = sp.hermite_prob_poly(k, u, polys=True).terms()
        return weight.mean(sp.Add(*(c * u**j / variance ** ((k + j) // 2) for (j,), c in terms))) / 2 ** powers[1]

    if weight.precision is not None:
        return weight.constant - sp.log(sp.factor(weight.precision * variance)) / 2, Cumulants(moment, [False])
    return weight.log_total - sp.log(2 * sp.pi * variance) / 2, Cumulants(moment, [False])


def mark_sets(variables: Sequence[int], counting: Counting, limit: int) -> Iterator[Marks]:
    """Every product of the variables up to an order."""
    yield ()
    for k, variable in enumerate(variables):
        if (room := limit - counting.variables[variable]) >= 0:
            yield from ((variable, *rest) for rest in mark_sets(variables[k:], counting, room))


def repeats(marks: Marks) -> int:
    return math.prod(math.factorial(marks.count(mark)) for mark in set(marks))


def log_trace(cumulants: Cumulants, sources: dict[int, int], counting: Counting, limit: int) -> Series:
    """ln Tr exp(½ Σ Q_ab s_a s_b + Σ x_a g(s_a)) less its value at 0. `sources` gives each variable x its g."""

    @functools.cache
    def vertex(degree: int, room: int) -> Series:
        products = (marks for marks in mark_sets(sorted(sources), counting, room) if marks or degree)
        return collected(
            (Graph((marks,)), cumulants.joint(degree, [sources[mark] for mark in marks]) / repeats(marks))
            for marks in products
        )

    terms = []
    for size in range(limit // 2 + 1):
        for graph, c in linked_clusters(size).items():
            room = limit - counting.order(graph)
            slots = [vertex(graph.degree(v), room) for v in range(len(graph.marks))]
            for parts, d in counting.choices(slots, room):
                terms.append((graph._replace(marks=tuple(part.marks[0] for part in parts)), c * d))
    return collected(terms)
