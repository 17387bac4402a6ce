"""Kernels that are sums of polynomials times exponentials, taken apart by their exponents."""

from collections import defaultdict
from typing import NamedTuple

import sympy as sp

from replicatk.language.symbols import t

_ZERO = sp.S.Zero


class Mode(NamedTuple):
    """t**power · exp(growth·t) · cos(frequency·t), or the same with the sine."""

    power: int
    growth: sp.Expr
    frequency: sp.Expr
    is_sine: bool = False


_Terms = list[tuple[Mode, sp.Expr]]


class _NoModes(Exception):
    """The kernel is no sum of modes."""


class Part(NamedTuple):
    """exp(growth·t) Σ_k t^k (cosines[k] cos(frequency·t) + sines[k] sin(frequency·t))."""

    growth: sp.Expr
    frequency: sp.Expr
    cosines: tuple[sp.Expr, ...]
    sines: tuple[sp.Expr, ...]

    def derivative(self) -> "Part":
        """By t."""
        a, b, powers = (*self.cosines, _ZERO), (*self.sines, _ZERO), range(len(self.cosines))
        return self._replace(
            cosines=tuple(self.growth * a[k] + self.frequency * b[k] + (k + 1) * a[k + 1] for k in powers),
            sines=tuple(self.growth * b[k] - self.frequency * a[k] + (k + 1) * b[k + 1] for k in powers),
        )

    def antiderivative(self, time: int) -> sp.Expr:
        """At one time. It solves the equations of `derivative` from the highest power down."""
        growth, frequency = self.growth, self.frequency
        if growth == 0 and frequency == 0:
            return sp.Add(*(weight * time ** (k + 1) / (k + 1) for k, weight in enumerate(self.cosines)))
        total, a, b, square = _ZERO, _ZERO, _ZERO, growth**2 + frequency**2
        for k in reversed(range(len(self.cosines))):
            x, y = self.cosines[k] - (k + 1) * a, self.sines[k] - (k + 1) * b
            a, b = (growth * x - frequency * y) / square, (growth * y + frequency * x) / square
            total += time**k * (a * sp.cos(frequency * time) + b * sp.sin(frequency * time))
        return total * sp.exp(growth * time)


def parts(kernel: sp.Expr) -> list[Part] | None:
    """One for each exponent of the kernel, or None if it is no such sum."""
    try:
        terms = _merged(_terms(kernel))
    except _NoModes:
        return None
    groups: dict[tuple[sp.Expr, sp.Expr], dict[tuple[int, bool], sp.Expr]] = defaultdict(dict)
    for mode, weight in terms:
        groups[mode.growth, mode.frequency][mode.power, mode.is_sine] = weight
    found = []
    for growth, frequency in sorted(groups, key=sp.default_sort_key):
        weights = groups[growth, frequency]
        powers = range(max(power for power, _ in weights) + 1)
        cosines, sines = (tuple(weights.get((k, is_sine), _ZERO) for k in powers) for is_sine in (False, True))
        found.append(Part(growth, frequency, cosines, sines))
    return found


def _terms(expr: sp.Expr) -> _Terms:
    if not expr.has(t):
        return [(Mode(0, _ZERO, _ZERO), expr)]
    if expr == t:
        return [(Mode(1, _ZERO, _ZERO), sp.S.One)]
    if expr.is_Add:
        return [term for argument in expr.args for term in _terms(argument)]
    if expr.is_Mul:
        return _product(*map(_terms, expr.as_two_terms()))
    if isinstance(expr, sp.sinh | sp.cosh):
        return _terms(expr.rewrite(sp.exp, deep=False))
    if isinstance(expr, sp.exp):
        slope, offset = _linear(expr.exp)
        return [(Mode(0, slope, _ZERO), sp.exp(offset))]
    if isinstance(expr, sp.sin | sp.cos):
        slope, offset = _linear(expr.args[0])
        phase = offset - sp.pi / 2 if isinstance(expr, sp.sin) else offset
        return [(Mode(0, _ZERO, slope), sp.cos(phase)), (Mode(0, _ZERO, slope, True), -sp.sin(phase))]
    if expr.is_Pow and not expr.base.has(t):
        return _terms(sp.exp(expr.exp * sp.log(expr.base), evaluate=False))
    if expr.is_Pow and expr.exp.is_number and expr.exp.is_positive and (expr.exp % 1).is_zero:
        return _product(_terms(expr.base), _terms(expr.base ** (int(expr.exp) - 1)))
    raise _NoModes


def _linear(argument: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    if not argument.is_polynomial(t) or (slope := sp.expand(argument.diff(t))).has(t, sp.I):
        raise _NoModes
    return slope, argument.xreplace({t: _ZERO})


def _product(first: _Terms, second: _Terms) -> _Terms:
    """By the formulas that turn a product of sines and cosines into a sum."""
    found = []
    for a, x in first:
        for b, y in second:
            for side in (1, -1):
                sign = (-1 if a.is_sine else 1) * side if b.is_sine else 1
                frequency = a.frequency + side * b.frequency
                mode = Mode(a.power + b.power, a.growth + b.growth, frequency, a.is_sine != b.is_sine)
                found.append((mode, sign * x * y / 2))
    return _merged(found)


def _merged(terms: _Terms) -> _Terms:
    total: dict[Mode, sp.Expr] = defaultdict(lambda: _ZERO)
    for mode, weight in terms:
        if mode.frequency.could_extract_minus_sign():
            mode = mode._replace(frequency=-mode.frequency)
            if mode.is_sine:
                weight = -weight
        if not (mode.is_sine and mode.frequency == 0):
            total[mode] += weight
    return [(mode, weight) for mode, weight in total.items() if weight != 0]
