"""A true integral is never refuted, however narrow its peak, and a false one still is."""

import pytest
import sympy as sp
from sympy import Integral, Rational, exp, oo, pi, sqrt

import replicatk as rk
from replicatk.verify import Counterexample, Inconclusive, identity

x, y = sp.symbols("x y", real=True)
k = sp.Symbol("k", integer=True)
LINE, UNIT = (x, -oo, oo), (x, 0, 1)
c, K = Rational(3, 7), 10**6
# Each is an integral and its value.
RESOLVED = {
    "a Gaussian": (Integral(K * exp(-((K * (x - c)) ** 2)), LINE), sqrt(pi)),
    "far out": (Integral(exp(-((x - 10**5) ** 2)), LINE), sqrt(pi)),
    "in a sine": (Integral(K * sp.cos(x) * exp(-((K * (sp.sin(x) - c)) ** 2)), UNIT), sqrt(pi)),
    "in a logarithm": (Integral(K / x * sp.sech(K * sp.log(x / 37)) ** 2, (x, 0, oo)), 2),
    "on a background": (Integral(sp.cos(x) + exp(x - (K * (exp(x) - 2)) ** 2), UNIT), sp.sin(1) + sqrt(pi) / K),
    "a Lorentzian": (Integral(K * exp(x) / (1 + K**2 * (exp(x) - 2) ** 2), LINE), pi / 2 + sp.atan(2 * K)),
    "a cusp": (Integral(K * sp.cosh(x) * exp(-K * abs(sp.sinh(x) - c)), LINE), 2),
    "a root": (Integral(K**2 * exp(-K * sqrt(x)), (x, 0, oo)), 2),
    "two steps": (Integral(sp.tanh(K * (x - c)) - sp.tanh(K * (x - c) - 50), UNIT), Rational(100, K)),
    "a window": (Integral(sp.Piecewise((exp(x), abs(exp(x) - 2) < Rational(1, K)), (0, True)), UNIT), Rational(2, K)),
    "a tent": (Integral(K * sp.Max(0, 1 - K * abs(x - c)), UNIT), 1),
    "a high power": (Integral(K * sp.sin(x - c) * sp.cos(x - c) ** K * sp.sign(x - c), UNIT), Rational(2 * K, K + 1)),
    "a sum of peaks": (Integral(sp.Sum(K * exp(-((K * (x - k * c)) ** 2)), (k, 1, 3)), LINE), 3 * sqrt(pi)),
    "a comb": (Integral(exp(K * (sp.cos(x - 1) - 1)), (x, 0, 10 * pi)), 10 * pi * sp.besseli(0, K) * exp(-K)),
    "a damped wave": (Integral(sp.cos(5 * x) * exp(-x), (x, 0, oo)), Rational(1, 26)),
    "a slow tail": (Integral(x ** Rational(-3, 2), (x, 1, oo)), 2),
    "singular ends": (Integral(1 / sqrt(x) + sp.log(1 - x), UNIT), 1),
    "a flat end": (Integral(exp(-1 / x) / x**2, UNIT), exp(-1)),
    "0/0": (Integral(sp.sin(x) / x, (x, -1, 1)), 2 * sp.Si(1)),
    "backwards": (Integral(exp(x), (x, 0, -oo)), -1),
    "two Gaussians": (Integral(exp(-(x**2) - y**2 + 9 * x * y / 5), LINE, (y, -oo, oo)), 10 * pi / sqrt(19)),
    "two with tanh": (Integral(sp.tanh(x + y) * x * exp(-(x**2)) * exp(-(y**2)) * y, LINE, (y, -oo, oo)) + 1, 1),
    "a triangle": (Integral(exp(x + y), (x, 0, y), (y, 0, 1)), (sp.E - 1) ** 2 / 2),
    "a moving corner": (Integral(abs(x - y), UNIT, (y, 0, 1)), Rational(1, 3)),
}
UNRESOLVED = {
    "narrower than doubles": (Integral(K**4 * exp(-((K**4 * (x - c)) ** 2)), UNIT), sqrt(pi)),
    "such a Lorentzian": (Integral(K**4 / (1 + K**8 * (x**2 - c) ** 2) * 2 * x, UNIT), pi),
    "in the inner variable": (Integral(K * sp.sech(K * (x - c)) ** 2 * y, UNIT, (y, 0, 1)), 1),
    "in the outer variable": (Integral(K * exp(-((K * (y - c)) ** 2) - x), (x, 0, oo), (y, 0, 1)), sqrt(pi)),
    "at an end": (Integral(K * exp(-K * y - x), (x, 0, oo), (y, 0, 1)), 1),
    "a ridge": (Integral(K * exp(-((K * (x - y)) ** 2)), LINE, (y, 0, 1)), sqrt(pi)),
}


@pytest.mark.parametrize("name", RESOLVED)
def test_an_integral_is_told_from_a_value_close_to_it(name):
    integral, value = RESOLVED[name]
    assert identity(integral, value, examples=4).examples
    with pytest.raises(Counterexample):
        identity(integral, value * Rational(1001, 1000), examples=4)


@pytest.mark.parametrize("name", UNRESOLVED)
def test_a_peak_that_the_nodes_cannot_resolve_refutes_nothing(name):
    with pytest.raises(Inconclusive):
        identity(*UNRESOLVED[name], examples=4)


def test_a_peak_is_found_wherever_it_lies_among_the_nodes():
    peak = Integral(1000 * exp(-((1000 * (x - y)) ** 2)), LINE)
    for centre in range(1000, 1060):
        assert identity(peak, sqrt(pi), example={"y": centre / 100}).examples


def test_a_memory_with_a_narrow_kernel():
    lag = rk.t - Rational(1, 7)
    memory = rk.delayed(sp.Symbol("a", positive=True), 10**4 * exp(-((10**4 * lag) ** 2)))
    assert identity(memory, sqrt(pi) * sp.Symbol("a", positive=True), t=2, examples=8).examples
