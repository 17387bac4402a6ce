"""`rk.interpolate` in each place that takes a function of time, against `numpy.interp`."""

import pickle
import weakref

import numpy as np
import pandas as pd
import pytest
import sympy as sp
import xarray as xr
from scipy.integrate import quad

import replicatk as rk
from tests.fake_cupy import on_host

x, u, h = rk.Vector("x"), rk.RandomVector("u"), rk.Hidden("h")
TIMES, VALUES = np.array([0.5, 1, 1.25, 3]), np.array([1, -2, 0.5, 4])
table = rk.interpolate(TIMES, VALUES)


def looked_up(time):
    return np.interp(time, TIMES, VALUES)


def integral(function, end):
    return quad(function, 0, end, points=[*TIMES, *(end - TIMES)], epsabs=1e-13, limit=200)[0]


def test_values_and_slopes_of_the_expression():
    probes = [-3, 0.5, 0.7, 1, 2, 3, 1e9]
    np.testing.assert_allclose([float(table.subs(rk.t, time)) for time in probes], looked_up(probes), rtol=1e-14)
    np.testing.assert_allclose(sp.lambdify(rk.t, table)(np.array(probes)), looked_up(probes), rtol=1e-14)
    assert [table.subs(rk.t, 2 * rk.t).diff(rk.t).subs(rk.t, time) for time in (0, 0.3, 1, 2)] == [0, -12, 4, 0]


def test_a_table_is_a_value():
    times, values = TIMES.copy(), VALUES.copy()
    own = rk.interpolate(times, values)
    values[0] = 7
    assert own == table == pickle.loads(pickle.dumps(table)) != rk.interpolate(times, values)
    assert own.subs(rk.t, 0) == 1
    assert str(own) != str(rk.interpolate(times, values)) and sp.latex(own**2).endswith("^{2}")


@pytest.mark.parametrize(
    "given",
    [
        list,
        lambda column: tuple(map(sp.nsimplify, column)),
        lambda column: column.astype(np.float32),
        lambda column: column.astype(">f8")[:, None],
        lambda column: pd.Series(column, index=[9, 8, 7, 6], dtype="Float64"),
        xr.DataArray,
    ],
)
def test_columns_as_users_hold_them(given):
    assert rk.interpolate(given(TIMES), given(VALUES)) == table


@pytest.mark.parametrize(
    ("times", "values", "words"),
    [
        ([0, 2, 1], [0, 0, 0], "row 1 has 2.0 and row 2 has 1.0"),
        ([0, 1, 1], [0, 0, 1], "ambiguous"),
        ([0, 1], [0, np.nan], r"`values`.*NaN.*\[1\]"),
        ([0, np.inf], [0, 1], "`times`.*infinity"),
        ([0, 1], [0, 1, 2], "2 times and 3 values"),
        ([], [], "two or more"),
        ([0, 1], np.eye(2), "one column"),
        ([0, 1], [0, sp.Symbol("a")], "real numbers"),
        (pd.date_range("2020-01-01", periods=2), [0, 1], "unit of time"),
        (list(np.arange(2).astype("timedelta64[s]")), [0, 1], "unit of time"),
        ([0, 1e-300], [0, 1e300], "overflows"),
    ],
)
def test_bad_tables_are_refused(times, values, words):
    with pytest.raises(rk.InvalidInput, match=words):
        rk.interpolate(times, values)


def test_lookups_on_numpy():
    check_lookups("numpy")


@pytest.mark.slow
def test_lookups_on_each_backend(backend):
    check_lookups(backend)


def check_lookups(backend):
    """Any argument and any table, in one piece of code."""
    xi, shift = rk.Patterns("xi", 3), sp.Symbol("shift")
    mu, layer = xi.index(), rk.Hidden("layer", xi)

    def code(times, values):
        f = rk.interpolate(times, values)
        rates = {x: f * u + x.map(lambda a: f.subs(rk.t, a)), h: f.subs(rk.t, shift) + f.subs(rk.t, h)}
        return rk.generate(rk.Dynamics(rates | {layer[mu]: f.subs(rk.t, rk.t - mu)}), backend)

    rng = np.random.default_rng(0)
    state = np.array([-1e30, 0.2, 0.5, 1, 1.1, 3 - 1e-15, 3, 50 - 1e-13, 1e30, np.nan])
    long = np.cumsum(rng.uniform(1e-6, 1e-5, 10**6)), rng.normal(size=10**6)
    for times, values in [(TIMES, VALUES), long, (np.append(np.linspace(-9, -8, 999), [50, 50 + 1e-9]), np.r_[:1001])]:
        generated = code(times, values)
        assert generated.source == code(TIMES, VALUES).source
        found = generated(2.2, {x: state, h: 0.8, layer: np.zeros(3)}, disorder={u: np.ones(10)}, shift=1.1)
        expected = {x: [2.2, state], h: [1.1, 0.8], layer: [2.2 - np.arange(3)]}
        for key, arguments in expected.items():
            total = sum(np.interp(argument, times, values) for argument in arguments)
            np.testing.assert_allclose(on_host(found[key]), total, rtol=1e-13, atol=1e-13)


def test_the_gradient_of_a_tabulated_potential():
    force = rk.grad(x.map(lambda a: table.subs(rk.t, a)).sum(), x)
    found = rk.generate(rk.Dynamics({x: force}), "numpy")(0, [0, 0.7, 1.1, 2, 5])
    np.testing.assert_allclose(found, [0, -6, 10, 2, 0])


def test_rates_signals_kernels_and_observables():
    """The kernel is a triangle so narrow that no sampling of the lags would find it."""
    pulse = rk.interpolate([0.7, 0.7001, 0.7002], [0, 1e4, 0])
    observe = {
        "drive": table,
        "signal": rk.delayed(table, sp.exp(-rk.t)),
        "kernel": rk.delayed(rk.t, table),
        "pulse": rk.delayed(rk.t, pulse),
    }
    run = {"t": [2, 4], "initial": {x: u}, "N": 2, "method": "heun", "dt": 1 / 512, "backend": "numpy"}
    result = rk.simulate(rk.Dynamics({x: -x, h: table}), observe=observe, **run).isel(sample=0)
    for end in run["t"]:
        expected = {
            "h": integral(looked_up, end),
            "drive": looked_up(end),
            "signal": integral(lambda time, end=end: np.exp(time - end) * looked_up(time), end),
            "kernel": integral(lambda lag, end=end: looked_up(lag) * (end - lag), end),
            "pulse": end - 0.7001,
        }
        for name, value in expected.items():
            assert float(result[name].sel(t=end)) == pytest.approx(value, abs=1e-5), name
    assert "interpolate(4 times from 0.5 to 3.0)" in result.attrs["declarations"]


def test_a_kernel_with_more_rows_than_a_formula_may_have_panels():
    lags = np.linspace(0, 2, 60_001)
    memory = rk.delayed(1, rk.interpolate(lags, np.sin(lags)))
    run = {"t": [2], "initial": {x: u}, "N": 2, "method": "heun", "dt": 0.125, "backend": "numpy"}
    result = rk.simulate(rk.Dynamics({x: -x}), observe={"memory": memory}, **run)
    assert result["memory"].item() == pytest.approx(np.trapezoid(np.sin(lags), lags), abs=1e-12)


def test_caches_do_not_keep_every_table(monkeypatch):
    def used_once(height):
        f = rk.interpolate([0, 1], [0, height])
        model = rk.Dynamics({x: sp.Max(f, 1) * u})
        rk.simulate(model, t=[1], initial={x: u}, N=2, method="euler", dt=0.5, backend="numpy")
        return weakref.ref(f.rows)

    rows = used_once(17)
    monkeypatch.setattr("replicatk.language.tables._ROOM", 1)
    rk.interpolate([0, 1], [0, 18])
    assert rows() is None


def test_the_theory():
    m = rk.overlap("m", u, x)
    result = rk.evolve(
        rk.Dynamics({x: table * u - x}), t=[4], initial={x: u}, observe={"f": table * m}, backend="numpy"
    )
    expected = np.exp(-4) + integral(lambda time: np.exp(time - 4) * looked_up(time), 4)
    assert float(result["m"][0]) == pytest.approx(expected, abs=1e-6)
    assert float(result["f"][0]) == pytest.approx(4 * expected, abs=4e-6)


def test_a_schedule_of_the_temperature():
    """It gives the same path as the formula for the same ramp."""
    run = {"t": [1, 3], "initial": {x: u}, "N": 5, "rng": 0, "dt": 0.05, "observe": {"x": x}, "backend": "numpy"}
    first, second = (
        rk.simulate(rk.Dynamics({x: -x}, temperature=schedule), **run)["x"]
        for schedule in (rk.interpolate([0, 2], [1, 0.2]), sp.Max(1 - 0.4 * rk.t, 0.2))
    )
    np.testing.assert_allclose(first, second, atol=1e-9)
    dip = rk.interpolate([1, 1 + 1e-7, 1 + 2e-7], [1, -1, 1])
    with pytest.raises(rk.InvalidInput, match="at least 0"):
        rk.simulate(rk.Dynamics({x: -x}, temperature=dip), **run)


@pytest.mark.parametrize("update", ["parallel", "glauber"])
@pytest.mark.parametrize("backend", ["numpy", pytest.param("numba", marks=pytest.mark.slow)])
def test_the_field_of_spins(update, backend):
    """Half of the sites get the field 40 units of time late."""
    s, field = rk.Spins("s"), rk.interpolate([0, 40], [1, -1.05])
    model = rk.SpinDynamics(s, u.map(lambda delay: field.subs(rk.t, rk.t - delay)), update=update)
    run = {"initial": {s: -np.ones(8)}, "disorder": {u: [0, 40] * 4}, "rng": 0, "backend": backend}
    assert rk.simulate(model, t=[19, 40, 80], **run)["magnetization"].values.tolist() == [[1, 0, -1]]


def test_what_takes_no_table():
    with pytest.raises(rk.UnsupportedModel, match="table"):
        rk.Hamiltonian(rk.Spins("s").map(lambda a: table.subs(rk.t, a)).sum())
    with pytest.raises(rk.UnsupportedModel, match="table"):
        rk.hierarchy(rk.Dynamics({x: table * u})).short_time(2, {x: u})[x @ u / rk.N]
