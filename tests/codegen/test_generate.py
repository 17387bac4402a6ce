import concurrent.futures
import multiprocessing
import re
import runpy
import sys

import numba
import numpy as np
import pytest
import scipy.special
import sympy as sp
from scipy.integrate import solve_ivp

import replicatk as rk
from replicatk import N
from tests import du, fake_cupy
from tests.du import m, mu, sigma, xi
from tests.fake_cupy import on_host

x = np.array([-800, -2, -0.5, 0, 0.25, 1, 3, 800])
c = sp.Symbol("c")
FUNCTIONS = [
    (
        lambda y: sp.Piecewise((sp.sqrt(y), y > 0), (y**2, (y < -1) & (y > -5)), (c, True)),
        np.where(x > 0, abs(x) ** 0.5, np.where(x == -2, 4, 0.7)),
    ),
    (lambda y: sp.Max(y, 0, c) + sp.Min(y, 1), np.maximum(x, 0.7) + np.minimum(x, 1)),
    (
        lambda y: sp.sign(y) + sp.Abs(y) + sp.Heaviside(y) + sp.Heaviside(y, 1),
        np.sign(x) + abs(x) + np.heaviside(x, 0.5) + (x >= 0),
    ),
    (
        lambda y: sp.erf(y) + sp.erfc(y / 2) * sp.gamma(c),
        scipy.special.erf(x) + scipy.special.erfc(x / 2) * scipy.special.gamma(0.7),
    ),
    (lambda y: sp.log(2 * sp.cosh(y)) + sp.log(1 + sp.exp(y)), np.logaddexp(x, -x) + np.logaddexp(0, x)),
    (lambda y: sp.sech(y / 9) ** 2 - sp.atan2(y, c), np.cosh(x / 9) ** -2 - np.arctan2(x, 0.7)),
    (lambda y: sp.Mod(y, 3) + sp.floor(y) - 2 ** -(y**2), x % 3 + np.floor(x) - 2 ** -(x**2)),
    (lambda y: sp.factorial(25) * y / 10**25 + sp.Float(0.1 + 0.2), 1.5511210043330986 * x + (0.1 + 0.2)),
]


def test_functions_of_sites_and_of_overlaps(backend):
    """All in one model, with a state for each, so that Numba compiles once."""
    patterns = rk.Patterns("xi", len(x))
    states, index = [rk.Vector(f"s{k}") for k in range(2 * len(FUNCTIONS))], patterns.index()
    rates = {}
    for (function, _), first, second in zip(FUNCTIONS, states[::2], states[1::2], strict=True):
        rates[first] = first.map(function)
        rates[second] = rk.Sum(patterns[index] * function(patterns[index] @ second), index)
    code = rk.generate(rk.Dynamics(rates), backend)
    found = code(0, dict.fromkeys(states, x), disorder={patterns: np.eye(len(x))}, c=0.7)
    for number, state in enumerate(states):
        np.testing.assert_allclose(on_host(found[state]), FUNCTIONS[number // 2][1], rtol=1e-14, atol=1e-15)


def test_integers_never_make_integer_arithmetic(backend):
    p, shift = sp.Symbol("p", integer=True), sp.Symbol("shift", integer=True)
    patterns = rk.Patterns("xi", p)
    index = patterns.index()
    rate = rk.Sum(patterns[index + shift] * (p / N + 1 / N + sp.Mod(index - 2, p) + 2 ** (-index)), index)
    found = rk.generate(rk.Dynamics({sigma: rate}), backend)(
        0, [0, 0, 0], disorder={patterns: np.eye(3, dtype=int)}, shift=-4
    )
    np.testing.assert_allclose(on_host(found), np.roll(4 / 3 + np.array([1 + 1, 2 + 1 / 2, 0 + 1 / 4]), -4), rtol=1e-15)


def test_a_float_keeps_every_digit(backend):
    assert on_host(rk.generate(rk.Dynamics({sigma: sp.Float(0.1 + 0.2) * sigma}), backend)(0, [1]))[0] == 0.1 + 0.2


def test_high_powers_of_an_overlap_do_not_overflow(backend):
    size = 100_000
    model = rk.Dynamics({sigma: (c + 1) * rk.Sum(xi[mu] * m[mu] ** 99, mu) + c**2 * rk.Sum(xi[mu] * m[mu] ** 99, mu)})
    rate = rk.generate(model, backend)(0, np.ones(size), disorder={xi: np.ones((10, size))}, c=1)
    np.testing.assert_allclose(on_host(rate), 30)


def test_constant_and_zero_rates_have_the_full_shape(backend):
    tau = rk.Vector("tau")
    rates = rk.generate(rk.Dynamics({sigma: 0, tau: tau.map(lambda _: 2)}), backend)(0, {sigma: x, tau: x})
    np.testing.assert_array_equal([on_host(rates[sigma]), on_host(rates[tau])], [[0] * len(x), [2] * len(x)])


def test_a_subexpression_repeated_inside_a_sum_stays_there(backend):
    inner = sp.tanh(m[mu] + m[mu + 1])
    patterns = np.random.default_rng(0).standard_normal((10, len(x)))
    overlaps = patterns @ x / 1000 / len(x)
    expected = np.tanh(overlaps + np.roll(overlaps, -1))
    model = rk.Dynamics({sigma: rk.Sum(xi[mu] * inner * sp.exp(inner) * rk.Sum(inner**2, mu), mu)})
    rate = rk.generate(model, backend)(0, x / 1000, disorder={xi: patterns})
    np.testing.assert_allclose(on_host(rate), expected * np.exp(expected) * (expected**2).sum() @ patterns)


@pytest.mark.parametrize("function", [sp.sin, sp.tanh, sp.erf])
def test_an_odd_function_of_a_difference_of_two_overlaps(function):
    """SymPy takes the sign out of it or not, depending on the names of the indices."""
    patterns, nu = np.random.default_rng(0).standard_normal((10, len(x))), du.nu
    overlaps = patterns @ x / 1000 / len(x)
    table = np.vectorize(lambda y: float(function(y)))(overlaps[:, None] - overlaps)
    for first, second, sign in ((mu, nu, 1), (nu, mu, -1)):
        model = rk.Dynamics({sigma: rk.Sum(xi[mu] * rk.Sum(function(m[first] - m[second]) * m[nu], nu), mu)})
        rate = rk.generate(model, "numpy")(0, x / 1000, disorder={xi: patterns})
        np.testing.assert_allclose(rate, sign * table @ overlaps @ patterns)


def test_single_precision_stays_single():
    model = rk.Dynamics(
        {sigma: sp.pi * sigma.map(lambda y: sp.tanh(y / sp.sqrt(2)) * y**3 + sp.erf(y) / 3) + du.A @ du.cycling}
    )
    disorder = rk.draw_disorder(model, N=len(x), rng=0, a=1)
    double = rk.generate(model, "numpy")(0, x / 800, disorder=disorder)
    for backend in ("numpy", "numba"):
        code = rk.generate(model, backend, dtype="float32")
        rate = code(0, x / 800, disorder=disorder)
        assert rate.dtype == np.float32
        np.testing.assert_allclose(rate, double, atol=1e-5)
    fresh = numba.njit((), no_cfunc_wrapper=True)(code._kernel.namespace["addresses"].py_func)  # not from the cache
    (rates,) = re.findall(r"^define [^\n]*5rates.*?^}", fresh.inspect_llvm(()), re.MULTILINE | re.DOTALL)
    precisions = re.findall(r"= f(?:add|sub|mul|div)[a-z ]* (?:<\d+ x )?(double|float)", rates)
    assert set(precisions) == {"float"}


@pytest.mark.parametrize(
    ("function", "name"),
    [(lambda y: sp.besselj(1, y), "besselj"), (sp.Function("phi"), "phi"), (lambda y: sp.I * y, "I")],
)
def test_an_unsupported_function_is_named(backend, function, name):
    with pytest.raises(rk.UnsupportedModel, match=name):
        rk.generate(rk.Dynamics({sigma: sigma.map(function)}), backend)


def test_the_matrix_is_applied_once_and_no_hebbian_matrix_is_formed():
    statements = rk.generate(du.model)._kernel.program.functions["rates"].body
    assert [type(statement).__name__ for statement in statements].count("Apply") == 1
    assert all(len(statement.target.subscripts) <= 1 for statement in statements)


def test_the_compiled_source_is_the_same_for_every_count_and_order():
    assert (
        rk.generate(rk.models.transverse_force(10).model).source
        == rk.generate(rk.models.transverse_force(500).model).source
    )
    low, high = (rk.generate(rk.hierarchy(du.model).truncate(order).thermodynamic_limit())._kernel for order in (4, 40))
    assert low.namespace["rates"] is high.namespace["rates"]


@pytest.mark.parametrize("size", [1, 7, 8, 45, 523])
def test_blocked_products_at_any_size_and_count(size):
    """Numba's routines work on groups of sites and of patterns, so each kind of remainder is tried."""
    patterns, J = rk.Patterns("xi", sp.Symbol("p")), rk.RandomMatrix("J", "symmetric")
    index, rng = patterns.index(), np.random.default_rng(size)
    force = rk.Sum(patterns[index + 1] * (patterns[index] @ sigma) ** 2, index)
    code = rk.generate(rk.Dynamics({sigma: force + du.A @ force + J @ sigma}))
    for count in (1, 4, 5, 12, 13, 27):
        rows, square, y = (rng.standard_normal(shape) for shape in [(count, size), (size, size), size])
        expected = (rows @ y) ** 2 @ np.roll(rows, -1, axis=0)
        expected = expected + (square - square.T) @ expected + (square + square.T) @ y
        found = code(0, y, disorder={patterns: rows, du.A: square - square.T, J: square + square.T})
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-13 * abs(expected).max())


def test_a_batch_of_parameters_gives_each_ones_rates_and_motion(backend):
    closed = rk.hierarchy(du.model).truncate(4).thermodynamic_limit()
    strengths, code, one = [0.0, 0.5, 2.0], rk.generate(closed, backend), rk.generate(closed, "numpy")
    batch, singles = code.bind(a=strengths, u=2, N=1), [one.bind(a=a, u=2, N=1) for a in strengths]
    y = np.random.default_rng(0).uniform(0, 0.3, (3, batch.size))
    np.testing.assert_allclose(on_host(batch(0, y)), [f(0, row) for f, row in zip(singles, y, strict=True)], atol=1e-13)
    exact = [solve_ivp(f, (0, 0.505), y[0], rtol=1e-10, atol=1e-12).y[:, -1] for f in singles]
    errors = [abs(on_host(batch.advance(y[0], t=0.505, dt=dt)) - exact).max() for dt in (0.008, 0.004)]
    assert errors[1] < 1e-4
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.1)


def test_derived_equations_ask_for_the_size_only_if_it_matters():
    def bound(model, **arguments):
        return rk.generate(rk.hierarchy(model).truncate(1).thermodynamic_limit(), "numpy").bind(a=1, **arguments)

    held = rk.Dynamics({sigma: du.A @ sigma + du.xi[0] - rk.Multiplier("g", sigma) * sigma})
    y = np.linspace(1, 2, (f := bound(held)).size)
    np.testing.assert_array_equal(f(0, y), bound(held, N=77)(0, y))
    with pytest.raises(rk.InvalidInput, match="`N=`"):
        bound(rk.Dynamics({sigma: du.A @ sigma + du.xi[0] - du.excess * sigma}))


def test_a_wrong_batch_is_named():
    code = rk.generate(rk.Dynamics({sigma: c * du.u * sigma}), "numpy")
    with pytest.raises(rk.InvalidInput, match=r"lengths \[2, 3\]"):
        code.bind(N=4, c=[1, 2], u=np.ones(3))
    with pytest.raises(rk.InvalidInput, match="each of 2 parameter values"):
        code.bind(N=4, c=[1, 2], u=1)(0, np.ones((3, 4)))
    with pytest.raises(rk.UnsupportedModel, match="without noise"):
        rk.generate(rk.Dynamics({sigma: -sigma}, 1), "numpy").bind(N=1).advance([1], t=1, dt=0.1)


def test_threads_may_share_a_bound_function():
    disorder = rk.draw_disorder(du.model, N=300, rng=0, a=2)
    f, states = rk.generate(du.model).bind(disorder=disorder, u=2), np.random.default_rng(0).normal(size=(400, 300))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(lambda y: f(0, y), states)), [f(0, y) for y in states])


def test_an_exported_module_runs_on_its_own(tmp_path):
    disorder = rk.draw_disorder(du.model, N=len(x), rng=0, a=2)
    code = rk.generate(du.model, "numpy")
    assert "import replicatk" not in code.source
    module = runpy.run_path(str(code.export(tmp_path / "exported.py")))
    data, q, rate = (
        module["setup"](np, scipy.special, len(x), 2, len(x), 10, disorder["xi"], disorder["A"]),
        np.empty(1),
        np.empty(len(x)),
    )
    module["collect"](0, x / 800, q, q, *data)
    module["rates"](0, x / 800, q, rate, *data)
    np.testing.assert_allclose(rate, rk.generate(du.model)(0, x / 800, disorder=disorder, u=2))


@pytest.mark.slow
def test_models_and_code_work_in_another_process():
    disorder, exact = rk.draw_disorder(du.model, N=len(x), rng=0, a=2), rk.hierarchy(du.model)
    code, run = rk.generate(du.model), {"t": [1], "initial": du.initial, "a": 0.5, "u": 2, "backend": "numpy"}
    expected = code(0, x, disorder=disorder, u=2)
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        np.testing.assert_array_equal(pool.submit(code, 0, x, disorder=disorder, u=2).result(), expected)
        np.testing.assert_array_equal(pool.submit(code.bind(disorder=disorder, u=2), 0, x).result(), expected)
        for closed in (du.model, exact.truncate(2), exact.lanczos(3)):
            np.testing.assert_allclose(
                pool.submit(rk.evolve, closed, **run).result()["m"], rk.evolve(closed, **run)["m"], atol=1e-13
            )
        error = pool.submit(rk.evolve, exact.truncate(2), **{**run, "t": [1, 9], "a": 2}).exception()
        assert error.partial.sizes["t"] == 1


class TestCupy:
    def test_a_missing_library_is_named(self, monkeypatch):
        monkeypatch.setitem(sys.modules, "cupy", None)
        with pytest.raises(rk.BackendUnavailable, match=r"needs CuPy.*cuda12"):
            rk.simulate(du.model, t=[1], initial=du.initial, N=10, a=1, u=1, backend="cupy")

    def test_a_missing_gpu_is_named(self, monkeypatch):
        def no_driver():
            raise RuntimeError("cudaErrorInsufficientDriver")

        with (
            fake_cupy.installed(monkeypatch, no_driver),
            pytest.raises(rk.BackendUnavailable, match=r"no usable GPU.*Driver"),
        ):
            rk.generate(du.model, "cupy")
