"""Kernels that are sums of polynomials times exponentials, as linear systems of hidden variables."""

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


class Filter(NamedTuple):
    """dx/dt = matrix·x + drive·signal. Its first variable is the signal, convolved with one part of a kernel."""

    matrix: sp.Matrix
    drive: sp.Matrix
    # exp(matrix), which is known in closed form.
    propagator: sp.Matrix

    def over_one_step(self) -> tuple[sp.Matrix, sp.Matrix]:
        """The exact map over unit time, during which the signal is constant."""
        size = self.matrix.rows
        if self.matrix.det(method="berkowitz") == 0:  # a polynomial kernel, whose matrix is nilpotent
            integral = sum((self.matrix**k / sp.factorial(k + 1) for k in range(size)), sp.zeros(size))
        else:
            integral = self.matrix.inv(method="ADJ") * (self.propagator - sp.eye(size))
        return self.propagator, (integral * self.drive).applyfunc(sp.expand)


def filters(kernel: sp.Expr) -> list[Filter] | None:
    """One Jordan block for each exponent of the kernel, or None if it is no such sum."""
    if kernel.has(sp.DiracDelta):
        return None
    lag = sp.Dummy(positive=True)  # which settles Heaviside(t), |t| and t > 0
    try:
        terms = _merged(_terms(kernel.xreplace({t: lag}).xreplace({lag: t})))
    except _NoModes:
        return None
    groups: dict[tuple[sp.Expr, sp.Expr], dict[tuple[int, bool], sp.Expr]] = defaultdict(dict)
    for mode, weight in terms:
        groups[mode.growth, mode.frequency][mode.power, mode.is_sine] = weight
    return [_block(*exponent, groups[exponent]) for exponent in sorted(groups, key=sp.default_sort_key)]


def _block(growth: sp.Expr, frequency: sp.Expr, weights: dict[tuple[int, bool], sp.Expr]) -> Filter:
    """x_k′ = λx_k + x_(k+1) + k! c_k·signal makes x_0 the response to Σ c_k tᵏ exp(λt)."""
    powers = range(max(power for power, _ in weights) + 1)
    cosine, sine = sp.cos(frequency), sp.sin(frequency)
    rate, turn = sp.Matrix([[growth, frequency], [-frequency, growth]]), sp.Matrix([[cosine, sine], [-sine, cosine]])
    parts = [False] if frequency == 0 else [False, True]  # the cosine, and the sine if there is one
    rate, turn, unit = rate[: len(parts), : len(parts)], turn[: len(parts), : len(parts)], sp.eye(len(parts))
    matrix = [[rate * int(j == k) + unit * int(j == k + 1) for j in powers] for k in powers]
    propagator = [[turn * (sp.exp(growth) / sp.factorial(j - k) if j >= k else 0) for j in powers] for k in powers]
    drive = [sp.factorial(k) * weights.get((k, part), _ZERO) for k in powers for part in parts]
    return Filter(sp.Matrix(sp.BlockMatrix(matrix)), sp.Matrix(drive), sp.Matrix(sp.BlockMatrix(propagator)))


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
            mode, weight = mode._replace(frequency=-mode.frequency), -weight if mode.is_sine else weight
        if not (mode.is_sine and mode.frequency == 0):
            total[mode] += weight
    return [(mode, weight) for mode, weight in total.items() if weight != 0]
