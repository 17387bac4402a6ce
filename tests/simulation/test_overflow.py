"""An overflow never becomes a number. The right values come from mpmath, whose exponents have no limit."""

import mpmath
import numpy as np
import pytest
import sympy as sp
from scipy.integrate import quad, solve_ivp
from scipy.special import expit, logsumexp, softmax

import replicatk as rk
from replicatk import N, t
from replicatk.semantics.parameters import function_of_time
from tests.fake_cupy import on_host

exp, cosh, sinh, tanh, log = sp.exp, sp.cosh, sp.sinh, sp.tanh, sp.log
x, y, zero = rk.Vector("x"), sp.Symbol("y", real=True), sp.Symbol("zero")
sigmoid = exp(y) / (1 + exp(y))
FAR = np.array([-1e13 / 3, -2000, -730, -400, -31.5, -1e-9, 0.7, 72.25, 400, 730, 2000, 1e13 / 3])
COMMON = [
    exp(y / 7) / (1 + exp(y / 7)),
    sp.expand(sigmoid.diff(y)) * exp(-(y**2)),
    1 / (1 + exp(-(y - 72) / 0.1)),
    sp.Heaviside(y - 400, 1) * exp(-2 * (y - 400)),
    log(1 + exp(y)),
    sinh(y) / (1 + 2 * cosh(y)),
]
RARER = [
    exp(y) / (1 + exp(y)) ** 2,
    (exp(y) - exp(-y) / 2) / (exp(y) + exp(-y)),
    exp(-(y**2)) / (exp(-(y**2)) + exp(-((y - 0.001) ** 2) / 2)),
    exp(10.0 * y - 920.0) / (1 + exp(10.0 * y - 920.0)),
    exp(y) / (exp(y) + sp.exp(735.0)),
    exp(720) / (exp(720) + exp(10 * y)),
    cosh(y) / cosh(y + 1),
    cosh(y) / sinh(y),
    y / sinh(y) * exp(abs(y) / 2),
    cosh(y / 2) * sp.sech(y),
    log(cosh(y) + 2),
    log(3 + y**2 * exp(y)),
    log(1 + exp(y) + exp(2 * y)),
    log(1 - tanh(y) ** 2) - 1,
    (1 + exp(y)) ** sp.Rational(-1, 1000),
    sp.sqrt(1 + exp(2 * y)) * exp(-abs(y)),
    (cosh(y) / cosh(y + 0.5)) ** 41,
    2**y / (1 + 2**y),
    sp.Piecewise((1, y > 390), (0, True)) * (exp(-2 * (y - 400)) - exp(-3 * (y - 400)) / 2),
    sp.Max(y - 399, 0) * exp(400 - y),
    sp.Piecewise((exp(y), y > 0), (0, True)) / (1 + exp(y)),
    (1 + tanh(y - 399)) / 2 * exp(400 - y),
    zero * exp(y) / (zero * exp(y) + 1) + 1 / (1 + sp.Abs(y)),
    sp.Max(exp(y), exp(2 * y)) / (exp(y) + exp(2 * y)),
    tanh(exp(2 * y) - exp(y) / 2),
    sp.sign(exp(-(y**2)) - exp(-2 * y**2) / 2),
    sp.Piecewise((1, exp(y) > 2 * exp(y / 2)), (-1, True)),
    sp.Min(exp(y), 5) / (1 + sp.Min(exp(y), 5)),
    (zero + 2) ** y / (1 + (zero + 2) ** y),
    1 / (1 + sp.asinh(exp(y))),
    sp.atan2(exp(y), exp(y + 1)),
]


def exactly(function, points):
    """With 2000 digits, 1 − tanh² y survives up to y = 2000."""
    function = function.xreplace({zero: 0}).replace(tanh, lambda u: 1 - 2 / (1 + exp(2 * u)))
    with mpmath.workdps(2000 if function.has(log) else 900):
        exact = sp.lambdify(y, function, "mpmath")
        return np.array([float(exact(mpmath.mpf(float(point)))) for point in points])


def points_for(function):
    """Far out, y + 1 and a tail of tanh are beyond the digits of doubles and of `exactly`."""
    return FAR if function in COMMON[:1] + COMMON[2:] else FAR[1:-1]


# Those that compile are slow.
BACKENDS = [
    "numpy",
    *(pytest.param(name, marks=pytest.mark.slow) for name in ("numba", "device")),
    pytest.param("gpu", marks=pytest.mark.gpu),
]


@pytest.mark.parametrize("backend", BACKENDS, indirect=True)
def test_common_functions_of_sites(backend):
    check_functions_of_sites(backend, COMMON)


@pytest.mark.slow
def test_rarer_functions_of_sites():
    check_functions_of_sites("numpy", RARER, zero=0)


def check_functions_of_sites(backend, functions, **parameters):
    states = [rk.Vector(f"s{k}") for k in range(len(functions))]
    model = rk.Dynamics({s: s.map(sp.Lambda(y, f)) for s, f in zip(states, functions, strict=True)})
    starts = {s: np.resize(points_for(f), len(FAR)) for s, f in zip(states, functions, strict=True)}
    found = rk.generate(model, backend)(0, starts, **parameters)
    for state, function in zip(states, functions, strict=True):
        right = exactly(function, starts[state])
        np.testing.assert_allclose(on_host(found[state]), right, rtol=1e-11, atol=1e-300, err_msg=str(function))


@pytest.mark.parametrize("function", [*COMMON, *(pytest.param(f, marks=pytest.mark.slow) for f in RARER)], ids=str)
def test_functions_of_time(function):
    points = points_for(function)
    found = function_of_time(function.xreplace({y: t, zero: 0}), "the kernel")(points)
    np.testing.assert_allclose(found, exactly(function, points), rtol=1e-11, atol=1e-300)


@pytest.mark.slow
def test_single_precision():
    model, points = rk.Dynamics({x: x.map(lambda u: sigmoid.subs(y, u) + 1 / (1 + exp(120.0 - u)))}), [-200, 1, 121]
    found = rk.generate(model, dtype="float32")(0, points)
    np.testing.assert_allclose(found, np.float32(expit(points) + expit(np.array(points) - 120.0)), rtol=1e-6)


@pytest.mark.parametrize("backend", BACKENDS, indirect=True)
@pytest.mark.parametrize("beta", [2.0, 3000.0, -1e15])
def test_sums_over_patterns_and_over_sites(backend, beta):
    size, b, rng = 600, sp.Symbol("b"), np.random.default_rng(0)
    xi, J, mask = rk.Patterns("xi", count=5), rk.RandomMatrix("J", "symmetric"), rk.RandomVector("mask")
    m, mu, nu = rk.overlap("m", xi, x), xi.index("mu"), xi.index("nu")
    X, M, state = rng.standard_normal((5, size)), rng.standard_normal((size, size)), rng.standard_normal(size)
    state += X.sum(axis=0) * 2 + X[3]
    M, overlaps, kept = M + M.T, X @ state / size, 1.0 * (abs(state) < 3)
    weights, earlier = x.map(lambda u: exp(b * u)), sp.Heaviside(mu - nu, 1)
    causal = rk.Sum(earlier * m[nu] * exp(b * m[nu]), nu) / rk.Sum(earlier * exp(b * m[nu]), nu)
    by_site = rk.Sum(xi[mu].map(lambda u: exp(b * u)), mu)
    cases = [
        (
            rk.Sum(xi[mu + 1] * exp(b * m[mu]), mu) / rk.Sum(exp(b * m[mu]), mu),
            softmax(beta * overlaps) @ np.roll(X, -1, 0),
        ),
        (
            xi[0] * log(rk.Sum(cosh(b * m[mu]), mu)) / b,
            X[0] * logsumexp(beta * np.array([overlaps, -overlaps]), b=0.5) / beta,
        ),
        (rk.Sum(xi[mu] * causal, mu), [softmax(beta * overlaps[:k]) @ overlaps[:k] for k in range(1, 6)] @ X),
        (
            rk.Sum(xi[mu] * exp(b * m[mu]), mu).map(sp.sign),
            np.sign(softmax(beta * overlaps) @ X),
        ),
        (weights / weights.sum() + J @ weights / weights.sum(), (np.eye(size) + M) @ softmax(beta * state)),
        (xi[0] * log(mask @ weights) / b, X[0] * logsumexp(beta * state[kept > 0]) / beta),
        (by_site.map(log) / b, logsumexp(beta * X, axis=0) / beta),
    ]
    outputs = [rk.Vector(f"out{k}") for k in range(len(cases))]
    model = rk.Dynamics({x: 0} | {output: rate for output, (rate, _) in zip(outputs, cases, strict=True)})
    states = dict.fromkeys([x, *outputs], state)
    found = rk.generate(model, backend)(0, states, disorder={xi: X, J: M, mask: kept}, b=beta)
    for output, (rate, right) in zip(outputs, cases, strict=True):
        np.testing.assert_allclose(on_host(found[output]), right, rtol=1e-10, atol=1e-11, err_msg=str(rate))


def test_the_gradient_of_log_sum_exp():
    xi = rk.Patterns("xi", count=6)
    m, mu = rk.overlap("m", xi, x), xi.index("mu")
    model = rk.Dynamics({x: -rk.grad(x @ x / 2 - log(rk.Sum(exp(N * m[mu]), mu)), x)})
    X = np.random.default_rng(0).choice([-1.0, 1.0], (6, 1024))
    run = rk.simulate(model, t=[0, 5], initial={x: 0.8 * X[0]}, disorder={xi: X}, backend="numpy")
    right = solve_ivp(lambda _, v: softmax(X @ v) @ X - v, (0, 5), 0.8 * X[0], rtol=1e-10, atol=1e-12).y[:, -1]
    assert run["m"].values[0, -1] == pytest.approx(X @ right / 1024, abs=1e-4)


one = rk.Patterns("xi", count=1, values=(-1, 1))
overlap = rk.overlap("m", one, x)[0]
onset, tau = sp.symbols("onset tau", positive=True)


@pytest.fixture(params=["simulate", "evolve"])
def verb(request):
    options = {"N": 8, "rng": 0} if request.param == "simulate" else {}
    return lambda *model, **others: getattr(rk, request.param)(*model, backend="numpy", **options, **others)


def test_steep_observables_and_a_steep_start(verb):
    observe = {"softplus": log(1 + exp(10.0 * overlap)) / 10, "sigmoid": sigmoid.subs(y, 10.0 * overlap)}
    start = one[0] * sigmoid.subs(y, onset)
    run = verb(rk.Dynamics({x: one[0]}), t=[0, 80], initial={x: start}, observe=observe, onset=1000)
    assert (run["softplus"].values.flat[-1], run["sigmoid"].values.flat[-1]) == pytest.approx((81, 1))


def test_a_logistic_onset_at_a_late_time(verb):
    """SymPy holds exp(720.0 − 10.0 t) as 4.9e312 exp(−10.0 t)."""
    run = verb(rk.Dynamics({x: -x + one[0] / (1 + exp(-(t - 72) / 0.1))}), t=[0, 74], initial={x: one[0]})
    right = quad(lambda u: np.exp(u - 74) * expit((u - 72) / 0.1), 60, 74, points=[72])[0]
    assert run["m"].values.flat[-1] == pytest.approx(right, abs=1e-3)


def test_a_decaying_pulse_with_a_late_onset(verb):
    model = rk.Dynamics({x: sp.Heaviside(t - onset) * exp(-(t - onset) / tau) * one[0]})
    run = verb(model, t=[0, 420], initial={x: one[0]}, onset=400, tau=0.5)
    assert run["m"].values.flat[-1] == pytest.approx(1.5, abs=1e-3)


@pytest.mark.slow
def test_a_late_onset_in_a_truncated_hierarchy():
    A = rk.RandomMatrix("A", "antisymmetric")
    model = rk.Dynamics({x: sp.Heaviside(t - 72) * exp(-(t - 72) / 0.1) * (A @ x + x)})
    run = rk.evolve(rk.hierarchy(model).truncate(6), t=[0, 80], initial={x: one[0]})
    bessel = float(mpmath.besselj(1, 0.2) / 0.1)  # ξ·exp(sA)ξ/N = J₁(2s)/s, at s = ∫ drive = 0.1
    assert run["m"].values.flat[-1] == pytest.approx(np.exp(0.1) * bessel, abs=1e-5)


def test_a_kernel_with_a_late_onset(verb):
    memory = rk.delayed(overlap, sp.Heaviside(t - 72) * exp(-(t - 72) / 0.1))
    run = verb(rk.Dynamics({x: 0 * x}), t=[0, 75], initial={x: one[0]}, observe={"memory": memory})
    assert run["memory"].values.flat[-1] == pytest.approx(0.1, abs=1e-4)


def recalled(field, values=(-1, 1), update="parallel", temperature=0, end=2):
    s, xi = rk.Spins("s", values=values), rk.Patterns("xi", count=5, values=values)
    m, mu = rk.overlap("m", xi, s), xi.index("mu")
    model = rk.SpinDynamics(s, field(xi, m, mu), update=update, temperature=temperature)
    X = np.random.default_rng(0).choice(np.array(values, float), (5, 1500))
    options = {"backend": "numpy"} if update == "parallel" else {}
    return X, rk.simulate(model, t=[0, end], initial={s: X[0]}, disorder={xi: X}, observe={"s": s}, rng=0, **options)


@pytest.mark.parametrize(("offset", "temperature"), [(0, 0), (0, 0.5), (-2, 0)])
def test_exponential_memory_of_spins(offset, temperature):
    """The field is e¹⁵⁰⁰ or e⁻¹⁵⁰⁰."""

    def field(xi, m, mu):
        return rk.Sum(xi[mu + 1] * exp(N * (m[mu] + offset)), mu)

    X, run = recalled(field, temperature=temperature)
    np.testing.assert_array_equal(run["s"].values[0, -1], X[2])


@pytest.mark.slow
def test_exponential_memory_under_glauber_updates():
    X, run = recalled(lambda xi, m, mu: rk.Sum(xi[mu] * exp(N * m[mu]), mu), update="glauber", temperature=0.5)
    np.testing.assert_array_equal(run["s"].values[0, -1], X[0])


def test_where_the_leading_pattern_is_zero_the_next_decides():
    X, run = recalled(lambda xi, m, mu: rk.Sum(xi[mu] * exp(3 * N * m[mu]), mu), values=(-1, 0, 1), end=1)
    ranked = X[np.argsort(-X @ X[0])]
    decided = ranked.any(axis=0)
    right = ranked[(ranked != 0).argmax(axis=0), np.arange(1500)]
    np.testing.assert_array_equal(run["s"].values[0, -1][decided], right[decided])


@pytest.mark.parametrize("temperature", [0, 0.5])
def test_a_field_that_stays_infinite_is_refused(temperature):
    with pytest.raises(rk.IntegrationError, match="field"):
        recalled(lambda xi, m, mu: xi[0] * (N * m[0]) ** 200, temperature=temperature)


def test_what_is_safe_as_written_is_left_alone():
    rate = x.map(lambda u: 1 / (1 + exp(-u)) + exp(-(u**2)) * (1 - tanh(u) ** 2)) - exp(-t) * x
    statements = rk.generate(rk.Dynamics({x: rate}), "numpy")._kernel.program.functions["rates"].body
    assert sum(statement.value.count(exp) for statement in statements) == 3
