"""The vector functions against mpmath, through generated code, whose own arithmetic may be reordered."""

import os
import subprocess
import sys

import mpmath
import numpy as np
import pytest
import sympy as sp
from sympy.codegen.cfunctions import log1p

import replicatk as rk

FUNCTIONS = {"exp": sp.exp, "log": sp.log, "log1p": log1p, "tanh": sp.tanh, "erf": sp.erf, "sin": sp.sin, "cos": sp.cos}
ULPS = {"exp": 1.5, "log": 1.5, "log1p": 2, "tanh": 3, "erf": 3, "sin": 3, "cos": 3}
# At 0, −0, ∞, −∞ and NaN.
nan, inf = np.nan, np.inf
LIMITS = {
    "exp": [1, 1, inf, 0, nan],
    "log": [-inf, -inf, inf, nan, nan],
    "log1p": [0, -0.0, inf, nan, nan],
    "tanh": [0, -0.0, 1, -1, nan],
    "erf": [0, -0.0, 1, -1, nan],
    "sin": [0, -0.0, nan, nan, nan],
    "cos": [1, 1, nan, nan, nan],
}
STATES = {name: rk.Vector(name) for name in FUNCTIONS}
MODEL = rk.Dynamics({STATES[name]: STATES[name].map(function) for name, function in FUNCTIONS.items()})


def generated(x, dtype):
    rates = rk.generate(MODEL, dtype=dtype)(0, dict.fromkeys(STATES.values(), x))
    return {name: rates[state] for name, state in STATES.items()}


def arguments(dtype, count):
    limits, rng = np.finfo(dtype), np.random.default_rng(0)
    lowest, highest = np.log(float(limits.smallest_subnormal)), np.log(float(limits.max))
    with mpmath.workdps(40):
        # The multiples of π/2 that come nearest to a double or a single, below the reach of the pieces of π/2.
        turns = [*range(1, 9), 29, 161, 204551, 409102, *rng.integers(1, 2 ** rng.integers(4, 22, count))]
        zeros = [float(int(k) * mpmath.pi / 2) for k in turns]
    edges = [limits.smallest_subnormal, limits.smallest_normal, limits.max, 1e22, 1 - limits.eps, 1 + limits.eps, 1]
    edges += [highest - 1e-4, highest + 1e-4, -lowest, 0.6 - lowest, 0.8 - lowest, 0.5**0.5, 2**0.5, 4, 6, 20]
    drawn = [np.exp(rng.uniform(lowest, highest - 1e-4, count)), rng.uniform(0, 1, count), rng.uniform(0, 7, count)]
    sizes = np.concatenate([zeros, edges, *drawn, rng.uniform(0, -lowest, count)]).astype(dtype)
    return rng.permutation(np.concatenate([sizes, -sizes]))


def ulps(name, x, found):
    limits = np.finfo(found.dtype)
    right = getattr(mpmath, name)(mpmath.mpf(float(x)))
    if isinstance(right, mpmath.mpc):
        return 0 if np.isnan(found) else inf
    if abs(right) > float(limits.max):
        return 0 if found == mpmath.sign(right) * inf else inf
    exponent = max(mpmath.frexp(right)[1] - 1, limits.minexp)
    return float(abs(float(found) - right) / mpmath.ldexp(1, exponent - limits.nmant))


@pytest.mark.parametrize(
    ("dtype", "count"),
    [("float64", 50), *(pytest.param(dtype, 1000, marks=pytest.mark.slow) for dtype in ("float64", "float32"))],
)
def test_each_function_is_right_to_a_few_ulp(dtype, count):
    x = arguments(dtype, count)
    with mpmath.workdps(30):
        for name, found in generated(x, dtype).items():
            assert found.dtype == dtype
            errors = np.array([ulps(name, *pair) for pair in zip(x, found, strict=True)])
            assert errors.max() <= ULPS[name], (name, x[errors.argmax()])


@pytest.mark.parametrize("dtype", ["float64", pytest.param("float32", marks=pytest.mark.slow)])
def test_zeros_infinities_and_nan_at_any_place_in_an_array(dtype):
    for size in (1, 5, 16, 32, 45):
        for name, found in generated(np.resize([0, -0.0, inf, -inf, nan], size), dtype).items():
            right = np.resize(LIMITS[name], size)
            np.testing.assert_array_equal(found, right)
            np.testing.assert_array_equal(np.signbit(found[right == 0]), np.signbit(right[right == 0]))


@pytest.mark.slow
def test_a_processor_without_fused_multiply_add():
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "few_ulp or zeros"]
    subprocess.run(command, env=os.environ | {"NUMBA_CPU_NAME": "generic"}, check=True)


@pytest.mark.slow
def test_a_function_in_a_sum_and_in_the_rate_is_computed_once():
    x, xi = rk.Vector("x"), rk.Patterns("xi", count=5)
    m, mu = rk.overlap("m", xi, x), xi.index("mu")
    cos, sin = x.map(lambda y: sp.cos(2 * y)), x.map(lambda y: sp.sin(2 * y))
    shifted = rk.Sum(xi[mu] * (sp.tanh(m[mu + 1]) + m[mu] * sp.tanh(m[mu - 1])), mu)
    code = rk.generate(rk.Dynamics({x: sin.sum() * cos - (cos @ xi[0]) * sin + shifted}))
    rng = np.random.default_rng(0)
    patterns, y = rng.standard_normal((5, 37)), rng.uniform(-9, 9, 37)
    overlaps, cos, sin = patterns @ y / 37, np.cos(2 * y), np.sin(2 * y)
    weights = np.tanh(np.roll(overlaps, -1)) + overlaps * np.tanh(np.roll(overlaps, 1))
    right = sin.sum() * cos - (cos @ patterns[0]) * sin + weights @ patterns
    np.testing.assert_allclose(code(0, y, disorder={xi: patterns}), right, atol=1e-13)
    values = [getattr(statement, "value", sp.S.Zero) for statement in code._kernel.program.functions["rates"].body]
    assert [sum(value.count(function) for value in values) for function in (sp.sin, sp.cos, sp.tanh)] == [1, 1, 1]
