"""Kernels to hidden variables and back, and the checks on both as they are written."""

import numpy as np
import pytest
import scipy.linalg
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad

import replicatk as rk
from replicatk import N, t
from replicatk.language.precise import Precise
from replicatk.semantics.memory.filters import filters
from tests.du import m, mu, nu, sigma, xi

tau, omega = sp.symbols("tau omega", positive=True)
VALUES = {tau: 1.7, omega: 0.9}
x, y = rk.Hidden("x", xi), rk.Hidden("y", xi)
FACTORS = [
    t,
    1 + t**2,
    sp.exp(1 - t / tau),
    sp.cos(omega * t + 1),
    sp.sin(omega * t),
    sp.sin(-2 * t),
    sp.sinh(t / 3),
    2**-t,
]
products = st.lists(st.sampled_from(FACTORS), min_size=1, max_size=3).map(sp.prod)


def numbers(matrix):
    return np.array(matrix.subs(VALUES), float)


@pytest.mark.slow
@settings(max_examples=25)
@given(st.lists(products, min_size=1, max_size=2).map(sum))
def test_the_hidden_variables_respond_with_the_kernel(kernel):
    found = [(scipy.linalg.expm(1.3 * numbers(f.matrix)) @ numbers(f.drive))[0, 0] for f in filters(kernel)]
    assert sum(found) == pytest.approx(float(kernel.subs(VALUES).subs(t, 1.3)), abs=1e-11)


@pytest.mark.parametrize("kernel", [1 + t**2, t * sp.exp(-t / tau) * sp.sin(omega * t + 1), t**2 * sp.exp(-t)], ids=str)
def test_their_map_over_one_step_is_exact(kernel):
    (block,) = filters(kernel, is_discrete=True)
    propagator, drive = (numbers(matrix.replace(Precise, lambda formula: formula)) for matrix in block)
    assert (propagator @ propagator @ drive)[0, 0] == pytest.approx(quad(sp.lambdify(t, kernel.subs(VALUES)), 2, 3)[0])


def test_a_kernel_may_say_that_its_lag_is_positive():
    written = [sp.Heaviside(t) * sp.exp(-t), sp.exp(-abs(t)), sp.Piecewise((sp.exp(-t), t >= 0), (0, True))]
    assert all(filters(kernel) == filters(sp.exp(-t)) for kernel in written)


def test_other_kernels_have_none():
    assert not any(filters(w) for w in (sp.exp(-(t**2)), 1 / (1 + t), sp.sqrt(t), sp.Heaviside(1 - t), 1 / sp.cosh(t)))


@pytest.mark.parametrize(
    ("rates", "kernel"),
    [
        ({x[mu]: (m[mu] - 3 * x[mu]) / tau}, sp.exp(-3 * t / tau) / tau),
        ({x[mu]: (y[mu] - x[mu]) / tau, y[mu]: (m[mu] - y[mu]) / tau}, t * sp.exp(-t / tau) / tau**2),
        ({x[mu]: y[mu], y[mu]: m[mu] - 2 * y[mu] - (1 + omega**2) * x[mu]}, sp.exp(-t) * sp.sin(omega * t) / omega),
        ({x[mu]: y[mu] - x[mu] + m[mu], y[mu]: x[mu] - 2 * y[mu]}, None),
    ],
)
def test_the_kernel_of_linear_hidden_variables(rates, kernel):
    model = rk.Dynamics({sigma: rk.Sum(xi[mu + 1] * x[mu] ** 3, mu) - sigma, **rates})
    expected = (
        scipy.linalg.expm(2 * np.array([[-1, 1], [1, -2]]))[0, 0] if kernel is None else kernel.subs(t, 2).subs(VALUES)
    )
    assert float(model.kernel(x).subs(t, 2).subs(VALUES)) == pytest.approx(float(expected))
    again = model.with_kernels().with_hidden()
    values = {symbol.name: value for symbol, value in VALUES.items() if sp.Tuple(*model.written).has(symbol)}
    first, second = (rk.evolve(one, t=[2], initial={sigma: xi[0]}, backend="numpy", **values) for one in (model, again))
    np.testing.assert_allclose(first["m"], second["m"], atol=1e-9)


a, b = sp.symbols("a b")
OSCILLATOR = sp.Matrix([[0, 1], [-a, -b]])


@pytest.mark.parametrize(
    "matrix",
    [
        OSCILLATOR,
        sp.Matrix([[-1, a], [b, -1]]),
        sp.Matrix([[0, 1], [-(a**2), 0]]),
        sp.Matrix([[-1, 1, 0], [0, -2, 1], [-10, 0, -3]]),
        sp.Matrix([[0, 1, 0], [-a, -b, 1], [0, 0, -5]]),
        sp.diag(OSCILLATOR, OSCILLATOR) + sp.Matrix(4, 4, lambda i, j: int((i, j) == (1, 2))),
    ],
    ids=["oscillator", "coupled", "undamped", "cubic", "filtered", "twice"],
)
def test_a_kernel_holds_whether_or_not_the_filter_oscillates(matrix):
    variables, drive = sp.Matrix([rk.Hidden(f"x{k}") for k in range(matrix.rows)]), sp.ones(matrix.rows, 1)
    rates = dict(zip(variables, matrix * variables + drive * m[0], strict=True))
    kernel = rk.Dynamics({sigma: variables[0] * xi[0], **rates}).kernel(variables[0])
    assert not kernel.has(sp.I)
    for values in ({a: 2, b: 1}, {a: 1, b: 3}, {a: 1, b: 2}, {a: -2, b: 1}, {a: 0, b: 0}):
        expected = scipy.linalg.expm(1.3 * numbers(matrix.subs(values)))[0].sum()
        assert sp.lambdify(t, kernel.xreplace(sp.sympify(values)))(1.3) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("friction", [1, 2, 3])
def test_a_kernel_with_cases_runs_in_each(friction):
    model = rk.Dynamics({sigma: -x[0] * xi[0], x[mu]: y[mu], y[mu]: m[mu] - x[mu] - b * y[mu]})
    run = {"t": [3], "initial": {sigma: xi[0]}, "b": friction, "backend": "numpy"}
    np.testing.assert_allclose(rk.evolve(model.with_kernels(), **run)["m"], rk.evolve(model, **run)["m"], atol=1e-8)


def test_a_symbolic_cubic_is_refused():
    z = rk.Hidden("z", xi)
    with pytest.raises(rk.UnsupportedModel, match="Put in numbers"):
        rk.Dynamics({sigma: 0, x[mu]: y[mu], y[mu]: z[mu], z[mu]: m[mu] - a * x[mu] - z[mu]}).kernel(x)


def test_shifted_copies_of_a_memory_share_their_variables():
    rate = rk.Sum(xi[mu] * rk.delayed(m[mu - 1], sp.exp(-t)) * rk.delayed(m[mu + 2], sp.exp(-t)), mu)
    assert len(rk.Dynamics({sigma: rate}).system.hidden) == 1


def test_shifting_time_leaves_the_lag_alone():
    memory = rk.delayed(m[0] * sp.cos(t), sp.exp(-t / tau))
    shifted = rk.delayed(m[0] * sp.cos(t - 2), sp.exp(-t / tau))
    assert memory.subs(t, t - 2) == memory.xreplace({t: t - 2}) == memory.replace(t, t - 2) == shifted
    assert (memory * xi[0]).subs(t, t - 2) == shifted * xi[0]
    assert memory.subs(tau, 2).kernel == sp.exp(-t / 2)
    w = sp.Function("w")
    assert rk.delayed(m[0], w(t)).subs(w(t), sp.exp(-t)) == rk.delayed(m[0], sp.exp(-t))


@pytest.mark.parametrize("moving", [m[0], x[0], 1 + t, N, rk.delayed(m[0], 1)], ids=str)
def test_nothing_that_moves_is_substituted_into_a_kernel(moving):
    memory = rk.delayed(1, sp.exp(-t / tau))
    for substitute in (memory.subs, memory.xreplace):
        with pytest.raises(rk.InvalidInput, match="anything that moves"):
            substitute({tau: moving})


def test_gradients_hold_the_past_fixed_and_reach_hidden_variables():
    memory = rk.delayed(m[mu], sp.exp(-t))
    assert rk.grad(N * rk.Sum(m[mu + 1] * memory, mu), sigma) == rk.Sum(xi[mu + 1] * memory, mu)
    assert rk.grad(rk.Sum(x[mu] ** 2 * m[mu + 1], mu), x[nu]) == 2 * x[nu] * m[nu + 1]


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: rk.delayed(sigma, sp.exp(-t)), "Delay the overlaps"),
        (lambda: rk.delayed(m[0], lambda lag: 1), "not a function"),
        (lambda: rk.delayed(m[0], sp.exp(-m[1] * t)), "only `rk.t` and parameters"),
        (lambda: rk.Dynamics({sigma: rk.delayed(m[0], sp.exp(-sp.Symbol("t"))) * xi[0]}), "is not `rk.t`"),
        (lambda: rk.Dynamics({sigma: x[0] * xi[0]}), "`x`, which has no rate"),
        (lambda: rk.Dynamics({sigma: 0, x[mu]: m[nu]}), "free index `nu`"),
        (lambda: rk.Dynamics({sigma: 0, x[0]: m[0]}), "only some members"),
        (lambda: rk.Dynamics({sigma: 0, x[mu]: 0, x[nu]: 1}), "more than one rate"),
        (lambda: rk.Dynamics({sigma: 0, x[mu]: sigma}), "scalar"),
        (lambda: rk.Dynamics({sigma: 0, rk.Hidden("m", xi)[mu]: m[mu]}), "named `m`"),
        (lambda: rk.Dynamics({sigma: 0}, temperature=-1), "at least 0"),
        (lambda: rk.Dynamics({sigma: 0}, temperature=m[0]), "only parameters"),
        (lambda: rk.Dynamics({sigma: 0, x[mu]: m[mu] - x[mu] ** 3}).kernel(x), "no convolution"),
        (lambda: rk.Dynamics({sigma: 0, x[mu]: m[mu] - x[mu + 1]}).kernel(x), "no convolution"),
        (lambda: rk.SpinDynamics(sigma, xi[0]), "continuous"),
        (lambda: rk.SpinDynamics(rk.Spins("s"), xi[0], update="metropolis"), "'glauber' or 'parallel'"),
        (lambda: rk.SpinDynamics(rk.Spins("s"), sigma), "refers to `sigma`"),
    ],
)
def test_what_is_ill_formed_names_the_cause(build, reason):
    with pytest.raises(rk.ReplicatkError, match=reason):
        build()
