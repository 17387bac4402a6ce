"""A value as mantissa × exp(exponent), carried through products, powers, sums and logarithms.

A product adds the exponents of its factors, and a sum takes the largest exponent of its terms, so a mantissa stays of
order 1. That costs a little, and is done only where one exponential can undo another: in a product of several, beside
a factor that switches to 0, and under a logarithm, a root or a sign. All else stays as it was written.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import sympy as sp

from replicatk.language import algebra, words
from replicatk.language.functions import Grouped
from replicatk.language.indices import CyclicDelta, Index
from replicatk.language.nodes import Component, Inner, Leaf, Sitewise, on_site
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import declared, is_dynamic
from replicatk.semantics.overflow.nodes import VANISHED, LogAddExp, Masked, Peak, Shift, once
from replicatk.semantics.overflow.ranges import (
    can_overflow,
    constant_factor,
    is_exponential,
    is_geometric,
    mentions_exponential,
    order_of,
    tails_of_tanh,
)

_SWITCHES = (sp.Heaviside, sp.Piecewise, sp.Max, sp.Min, sp.sign, sp.floor, sp.ceiling, sp.KroneckerDelta, CyclicDelta)
# A higher power of a mantissa could itself overflow in single precision.
_HIGHEST_POWER = 16
# From e to this power on, asinh x and acosh x are ln 2x to all digits, even for a small mantissa.
_LOGARITHMIC = 60
# More digits than any arithmetic here has.
_DIGITS = 140


class Scaled(NamedTuple):
    """mantissa × exp(exponent). The `gates` are factors of the mantissa that may be exactly 0."""

    mantissa: sp.Expr
    exponent: sp.Expr = sp.S.Zero
    gates: tuple[sp.Expr, ...] = ()

    def masked(self, by_site: bool = False) -> sp.Expr:
        """The exponent, which must not count where a gate is shut.

        A gate is left out if it would turn one exponential into one for each site or, unless it switches, each pattern.
        """
        indices = set(declared(Index, self.exponent))
        gates = [
            gate
            for gate in self.gates
            if by_site or on_site(self.exponent) or not on_site(gate)
            if gate.has(*_SWITCHES) or indices.issuperset(declared(Index, gate))
        ]
        return Masked(sp.Mul(*gates), once(self.exponent)) if gates else self.exponent

    def value(self) -> sp.Expr:
        shifts = sp.Add(*(term for term in sp.Add.make_args(self.exponent) if term.has(Shift, Peak)))
        exponent = once(self.exponent - shifts) + shifts if shifts else self.exponent
        return self.mantissa * _exp(self._replace(exponent=exponent).masked())


def stable(expr: sp.Expr) -> sp.Expr:
    return Stabiliser().stable(expr)


class Stabiliser:
    """A leaf that `is_stored` is a variable, whatever it is made of."""

    def __init__(self, is_stored: Callable[[sp.Basic], bool] = lambda _: False) -> None:
        self._is_stored = is_stored
        self._is_by_site = False

    def stable(self, expr: sp.Basic) -> sp.Basic:
        """The same value. It comes out infinite, or as 0, only if it is itself out of range."""
        if not mentions_exponential(expr) or self._is_stored(expr):
            return expr
        if _needs_scaling(expr):
            return self.scaled(expr).value()
        if isinstance(expr, sp.log) and is_exponential(expr.args[0]):
            return self._logarithm(expr.args[0])
        if isinstance(expr, sp.asinh | sp.acosh) and can_overflow(expr.args[0]):
            mantissa, exponent, _ = self.scaled(expr.args[0])
            capped = -Shift(-once(exponent), -_LOGARITHMIC)
            return expr.func(mantissa * _exp(capped)) + sp.sign(mantissa) * (once(exponent) - capped)
        if isinstance(expr, sp.sign | sp.Heaviside) and _is_exponential_throughout(expr.args[0]):
            return expr.func(self.scaled(expr.args[0]).mantissa, *expr.args[1:])
        if isinstance(expr, sp.Rel) and _is_exponential_throughout(expr.lhs - expr.rhs):
            return expr.func(self.scaled(expr.lhs - expr.rhs).mantissa, 0)
        if isinstance(expr, sp.atan2) and all(map(is_exponential, expr.args)):
            return sp.atan2(*_aligned([self.scaled(argument) for argument in expr.args])[0])
        if isinstance(expr, PatternSum):
            body, indices = expr.opened()
            return PatternSum(self.stable(body), *indices)
        if isinstance(expr, Inner):
            product = self.stable(_summand(expr))
            return expr if product == _summand(expr) else algebra.dot(sp.S.One, product)
        if isinstance(expr, Leaf) and not isinstance(expr, Component):
            return expr
        is_function = isinstance(expr, sp.Function) and not isinstance(expr, sp.Piecewise)
        arguments = tuple(map(self._argument if is_function else self.stable, expr.args))
        return expr if arguments == expr.args else expr.func(*arguments)

    def _argument(self, expr: sp.Expr) -> sp.Expr:
        """A function may have a limit at ±∞, which ∞ − ∞ would spoil."""
        terms = [term for term in sp.Add.make_args(expr) if can_overflow(term)]
        sums = (node for term in terms for node in term.atoms(sp.Add, PatternSum, Inner, Component))
        if len(terms) > 1 or any(map(can_overflow, sums)):
            scaled = self.scaled(expr)
            return scaled._replace(mantissa=once(scaled.mantissa)).value()
        return self.stable(expr)

    def _logarithm(self, argument: sp.Expr) -> sp.Expr:
        exponents = []
        for term in sp.Add.make_args(argument):
            weight, rest = term.as_coeff_Mul()
            if isinstance(rest, sp.cosh):
                parts = [Scaled(weight / 2, sign * self._argument(rest.args[0])) for sign in (1, -1)]
            else:
                parts = [self.scaled(term)]
            if not all(part.mantissa.is_number and part.mantissa.is_positive for part in parts):
                whole = self.scaled(argument)
                return sp.log(whole.mantissa) + whole.exponent
            exponents += [sp.log(part.mantissa) + part.exponent for part in parts]
        return functools.reduce(LogAddExp, exponents)  # it keeps the digits of ln(1 + eˣ) where that is small

    def scaled_by_site(self, vector: sp.Expr) -> Scaled:
        """With an exponent of its own for each site, since the largest term of a sum may be 0 at some of them."""
        self._is_by_site = True
        try:
            return self.scaled(vector)
        finally:
            self._is_by_site = False

    def scaled(self, expr: sp.Expr) -> Scaled:
        if expr.is_number:
            order = order_of(expr)
            return Scaled((expr * sp.exp(-order)).evalf(_DIGITS), sp.Integer(order)) if order else Scaled(expr)
        if expr.is_Mul:
            factors = [constant_factor(expr), *(factor for factor in expr.args if not factor.is_number)]
            mantissas, exponents, gates = zip(*map(self.scaled, factors), strict=True)
            return Scaled(sp.Mul(*mantissas), sp.Add(*exponents), sum(gates, ()))
        if not is_exponential(expr) or self._is_stored(expr):
            mantissa = self.stable(expr)
            return Scaled(mantissa, gates=(mantissa,) if _is_gate(expr) else ())
        if isinstance(expr, sp.exp):
            return Scaled(sp.S.One, self._argument(expr.exp))
        if expr.is_Pow:
            return self._power(expr)
        if (rewritten := tails_of_tanh(expr)) is not None:
            return self.scaled(rewritten)
        if isinstance(expr, sp.Max | sp.Min):  # the one that is chosen may be far smaller in size than the others
            first, others = expr.args[0], expr.func(*expr.args[1:])
            is_chosen = (sp.Gt if isinstance(expr, sp.Max) else sp.Lt)(first, others, evaluate=False)
            return self._branches([(first, is_chosen), (others, sp.true)])
        if isinstance(expr, sp.Add | sp.Abs):
            mantissas, shift = _aligned([self.scaled(argument) for argument in expr.args], self._is_by_site)
            return Scaled(expr.func(*mantissas), shift)
        if isinstance(expr, sp.Piecewise):
            return self._branches(expr.args)
        if isinstance(expr, PatternSum):
            return self._over_patterns(*expr.opened())
        if isinstance(expr, Inner):
            vector, exponent = self._over_sites(_summand(expr))
            return Scaled(algebra.dot(sp.S.One, vector), exponent)
        if isinstance(expr, Component):
            vector, exponent = self._over_sites(expr.base.expr)
            return Scaled(Component(expr.word, Sitewise(vector)), exponent)
        return self._hyperbolic(expr)

    def _hyperbolic(self, expr: sp.Expr) -> Scaled:
        """sinh x is tanh x · cosh x, which keeps its digits near 0."""
        x = once(self._argument(expr.args[0]))
        size = Shift(x, -x)
        mantissa = (1 + sp.exp(-2 * size)) / 2
        if isinstance(expr, sp.sinh | sp.csch):
            mantissa *= sp.tanh(x)
        return Scaled(mantissa, size) if isinstance(expr, sp.cosh | sp.sinh) else Scaled(1 / mantissa, -size)

    def _power(self, expr: sp.Pow) -> Scaled:
        power = self.stable(expr.exp)
        if is_geometric(expr):
            sign = sp.sign(expr.base)
            size = abs(expr.base) + 1 - sign**2  # 1 in the place of 0
            return Scaled(self.stable(sign) ** power, power * self.stable(sp.log(size)))
        mantissa, exponent, gates = self.scaled(expr.base)
        if mantissa.is_positive and not (power.is_number and abs(power) <= _HIGHEST_POWER):
            return Scaled(sp.S.One, power * (exponent + sp.log(mantissa)))
        return Scaled(mantissa**power, power * exponent, gates if power.is_positive else ())

    def _branches(self, pieces: Sequence[tuple[sp.Expr, sp.Basic]]) -> Scaled:
        mantissas, exponents = [], []
        for value, written in pieces:
            branch, condition = self.scaled(value), self.stable(written)
            mantissas.append((branch.mantissa, condition))
            exponents.append((VANISHED if value.is_zero else branch.masked(), condition))
        return Scaled(sp.Piecewise(*mantissas), sp.Piecewise(*exponents))

    def _over_patterns(self, body: sp.Expr, indices: Sequence[Index]) -> Scaled:
        term = self.scaled(body)
        common, own = _separated(term, lambda part: not part.free_symbols.isdisjoint(indices), self._is_by_site)
        if own == 0:
            return Scaled(PatternSum(term.mantissa, *indices), common)
        peak = Peak.over_patterns(own, indices)
        return Scaled(PatternSum(term.mantissa * sp.exp(own - peak), *indices), common + peak)

    def _over_sites(self, component: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        """A vector of mantissas, and one exponent for all sites."""
        term = self.scaled(component)
        common, own = _separated(term, on_site, False)
        if own == 0:
            return term.mantissa, common
        peak = Peak.over_sites(own)
        return term.mantissa * sp.exp(own - peak), common + peak


def _needs_scaling(expr: sp.Basic) -> bool:
    """Whether a value that is out of range can be brought back by the last operation."""
    if expr.is_Pow:  # a root brings it back
        return is_exponential(expr.base) and not (expr.exp.is_number and abs(expr.exp) >= 1)
    if not expr.is_Mul or not (exponentials := [factor for factor in expr.args if is_exponential(factor)]):
        return False
    if order_of(constant_factor(expr)):
        return True
    if not any(map(can_overflow, exponentials)):
        return False
    return len(exponentials) > 1 or any(f.has(*_SWITCHES) for f in expr.args if f not in exponentials)


def _is_exponential_throughout(expr: sp.Expr) -> bool:
    """Whether all its terms can underflow together, and so lose their sign."""
    return all(map(is_exponential, sp.Add.make_args(expr)))


def _is_gate(factor: sp.Expr) -> bool:
    """Whether a 0 of this factor is exact, and so stays 0 beside any exponential. That of erfc x is an underflow."""
    base, power = factor.as_base_exp()
    if not power.is_positive or base.is_zero is False:
        return False
    return base.has(*_SWITCHES) or (isinstance(base, sp.Symbol | Component) and not is_dynamic(base))


def _exp(exponent: sp.Expr) -> sp.Expr:
    """SymPy takes a float or a logarithm out of an exponential, as a factor that may be out of range."""
    constant, rest = exponent.as_coeff_Add()
    value = sp.exp(exact := (sp.Rational(constant) if constant.is_Float else constant) + rest)
    return value if isinstance(value, sp.exp) or rest == 0 else sp.exp(Grouped(exact))


def _aligned(terms: Sequence[Scaled], by_site: bool = False) -> tuple[list[sp.Expr], sp.Expr]:
    """The mantissas of the terms for one common exponent, and that exponent."""
    if len({term.exponent for term in terms}) == 1:
        return [term.mantissa for term in terms], terms[0].exponent
    exponents = [once(term.masked(by_site)) for term in terms]
    shift = Shift(*exponents)
    return [term.mantissa * _exp(own - shift) for term, own in zip(terms, exponents, strict=True)], shift


def _separated(term: Scaled, varies: Callable[[sp.Expr], bool], by_site: bool) -> tuple[sp.Expr, sp.Expr]:
    """The part of the exponent that all terms of a sum have in common, and the rest."""
    own = sp.Add(*filter(varies, sp.Add.make_args(term.exponent)))
    return term.exponent - own, own if own == 0 else once(term._replace(exponent=own).masked(by_site))


def _summand(product: Inner) -> sp.Expr:
    return Component(product.word, product.left) * Component(words.EMPTY, product.right)
