"""Kernels whose terms cancel, against the exponential of the matrix of the same linear filters, to 100 digits."""

import mpmath
import numpy as np
import pytest
import scipy.linalg
import sympy as sp

import replicatk as rk
from replicatk import t

a, b, c = sp.symbols("a b c", positive=True)
k = sp.Symbol("k", real=True)
s, xi = rk.Spins("s"), rk.Patterns("xi", count=1, values=(-1, 1))
clock = rk.Hidden("clock")


def in_a_row(*times):
    return sp.Matrix(len(times), len(times), lambda i, j: sp.sympify(int(j == i + 1) - int(i == j)) / times[i])


def kernel_of(matrix):
    """Of the first variable, when the last one is driven."""
    variables = sp.Matrix([rk.Hidden(f"x{row}") for row in range(matrix.rows)])
    rates = matrix * variables + sp.eye(matrix.rows)[:, -1] * sp.cos(t)
    return rk.Dynamics(dict(zip(variables, rates, strict=True))).kernel(variables[0])


def step_response(matrix, values, time):
    driven = matrix.row_join(sp.eye(matrix.rows)[:, -1]).col_join(sp.zeros(1, matrix.rows + 1))
    exact = driven.subs({symbol: sp.Rational(value) for symbol, value in values.items()})
    with mpmath.workdps(100):
        return float(mpmath.expm(time * mpmath.matrix(exact.evalf(100)))[0, matrix.rows])


OSCILLATOR = sp.Matrix([[0, 1], [-a, -b]])
PAIRS = [{a: 0.3, b: 0.1 + 0.2}, {a: 2, b: 2}, {a: 1, b: 1 + 1e-11}, {a: 1e-9, b: 1}, {a: 1e12, b: 3e12}]
# The matrix, the kernel if the user wrote it, and the values.
CASES = {
    "two": (in_a_row(a, b), None, PAIRS),
    "written": (in_a_row(a, b), b * (sp.exp(-t / a) - sp.exp(-t / b)) / (a - b), PAIRS),
    "three": (in_a_row(a, b, c), None, [{a: 1, b: 1 + 1e-7, c: 1 - 1e-7}, {a: 1, b: 2, c: 1}]),
    "numbers": (in_a_row(0.3, 0.1 + 0.2, 0.3 + 1e-9), None, [{}]),
    "alpha": (in_a_row(a, a), None, [{a: 1e9}, {a: 1e-9}]),
    "leaky": (sp.Matrix([[0, 1], [0, -k]]), (1 - sp.exp(-k * t)) / k, [{k: 0}, {k: 1e-14}, {k: -1}]),
    "sinc": (sp.Matrix([[0, 1], [-(k**2), 0]]), sp.sin(k * t) / k, [{k: 0}, {k: 1e-9}, {k: 3}]),
    "damped": (OSCILLATOR, None, [{a: 1, b: 2 + 4e-16}, {a: 0.01, b: 0.2}, {a: 1, b: 2 - 1e-15}, {a: 1, b: 1e9}]),
    "filtered": (sp.Matrix([[0, 1, 0], [-a, -b, 1], [0, 0, -1]]), None, [{a: 1, b: 2}, {a: 2, b: 3}]),
    "cubic": (sp.Matrix([[-1, 1, 0], [0, -1, 1], [2e-16, 0, -1]]), None, [{}]),
}


@pytest.mark.parametrize("name", CASES)
def test_under_parallel_updates(name):
    matrix, kernel, points = CASES[name]
    memory = rk.delayed(rk.overlap("m", xi, s)[0], kernel or kernel_of(matrix))
    model = rk.SpinDynamics(s, xi[0], update="parallel")
    for values in points:
        run = {"t": [0, 3], "initial": {s: xi[0]}, "N": 2, "observe": {"z": memory}, "backend": "numpy"}
        expected = [step_response(matrix, values, time) for time in (1, 4)]
        np.testing.assert_allclose(rk.simulate(model, params=values, **run)["z"][0], expected, rtol=1e-11)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_in_continuous_time(name):
    matrix, kernel, points = CASES[name]
    observe = {"z": rk.delayed(1, kernel or kernel_of(matrix))}
    for values in points:
        if np.abs(np.array(matrix.subs(values), float)).max() > 1e6:
            continue
        found = rk.simulate(rk.Dynamics({clock: 1}), t=[3], initial={}, N=1, observe=observe, params=values, tol=1e-7)
        assert found["z"].item() == pytest.approx(step_response(matrix, values, 3), rel=1e-6)


def test_feedback_through_two_filters_with_nearly_equal_times():
    x, y, z = rk.Hidden("x"), rk.Hidden("y"), rk.Hidden("z")
    kernel = rk.Dynamics({y: (sp.cos(t) - y) / a, z: (y - z) / b}).kernel(z)
    model = rk.Dynamics({x: rk.delayed(x, kernel) - x})
    found = rk.simulate(model, t=[3], initial={x: 1}, N=1, a=0.3, b=0.1 + 0.2, backend="numpy")["x"]
    expected = scipy.linalg.expm(3 * np.array([[-1, 0, 1], [1 / 0.3, -1 / 0.3, 0], [0, 1 / 0.3, -1 / 0.3]]))[0, 0]
    assert found.item() == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_the_map_of_the_overlaps_has_the_same_weights(backend):
    memory = rk.delayed(rk.overlap("m", xi, s)[0], CASES["written"][1])
    model = rk.SpinDynamics(s, xi[0] * memory, update="parallel")
    found = rk.evolve(model, t=[3], initial={s: xi[0]}, observe={"z": memory}, a=2, b=2, backend=backend)["z"]
    assert found.item() == pytest.approx(step_response(in_a_row(2, 2), {}, 4), rel=1e-11)


@pytest.mark.parametrize(("other", "reason"), [(0.1 + 0.2, "rounding of its floats"), (0.3, "divides by 0")])
def test_a_kernel_that_python_has_rounded_away_is_refused(other, reason):
    kernel = CASES["written"][1].subs({a: 0.3, b: other})
    with pytest.raises(rk.InvalidInput, match=reason):
        rk.Dynamics({clock: rk.delayed(1, kernel)})


@pytest.mark.parametrize("other", [0.3, 0.1 + 0.2, 0.3 + 1e-9, 0.30001])
def test_a_delayed_difference_of_exponentials_in_a_history(other):
    observe = {"z": rk.delayed(1, CASES["written"][1].subs(t, t - 1) * sp.Heaviside(t - 1))}
    run = {"t": [3], "initial": {}, "N": 1, "method": "euler", "dt": 0.25, "backend": "numpy"}
    found = rk.simulate(rk.Dynamics({clock: 1}), observe=observe, a=0.3, b=other, **run)["z"].item()
    assert found == pytest.approx(step_response(in_a_row(a, b), {a: 0.3, b: other}, 2), rel=1e-11)


def test_a_history_takes_a_limit_only_where_there_is_one():
    def memory(kernel):
        run = {"t": [3], "initial": {}, "N": 1, "method": "euler", "dt": 0.25, "backend": "numpy"}
        return rk.simulate(rk.Dynamics({clock: 1}), observe={"z": rk.delayed(1, kernel)}, a=2, b=2, **run)["z"].item()

    # The limit is ln(1 + t)/(1 + t)².
    assert memory(((1 + t) ** -a - (1 + t) ** -b) / (b - a)) == pytest.approx(1 - (1 + np.log(4)) / 4, rel=1e-11)
    with pytest.raises(rk.InvalidInput, match="no limit"):
        memory(sp.Heaviside(1 - t) / (b - a))
