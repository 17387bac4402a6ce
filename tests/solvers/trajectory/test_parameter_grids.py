"""Lists of parameter values in `rk.evolve`."""

import json
import tracemalloc

import numpy as np
import pytest
import scipy.linalg
import sympy as sp

import replicatk as rk
from tests import du, reference
from tests.du import initial, sigma

x, (b, c) = rk.Hidden("x"), sp.symbols("lambda c")
ETA = rk.RandomVector("eta")
LOGISTIC = rk.Dynamics({x: b * x * (1 - x)})


@pytest.mark.slow
def test_each_list_is_a_dimension(backend):
    times, rates, starts = np.array([0.5, 3]), [2, 0, -1], np.array([0.1, 0.7])
    found = rk.evolve(LOGISTIC, t=times, initial={x: c}, backend=backend, c=starts, params={b: rates})
    assert found["x"].dims == ("c", "lambda", "t")
    assert (found["c"].values.tolist(), found["lambda"].values.tolist()) == (starts.tolist(), rates)
    expected = 1 / (1 + (1 / found["c"] - 1) * np.exp(-found["lambda"] * found["t"]))
    assert abs(found["x"] - expected).max() < 1e-8


@pytest.mark.slow
def test_each_value_gets_the_depth_that_it_needs():
    scales = list(reference.SEQUENCE)
    found = rk.evolve(du.model, t=reference.SEQUENCE_TIMES, initial=initial, a=scales, u=2)
    np.testing.assert_allclose(found["m"], [reference.SEQUENCE[a] for a in scales], rtol=0, atol=1e-8)
    assert json.loads(found.attrs["parameters"]) == {"u": 2}
    assert found.attrs["error"] <= 1e-8


@pytest.mark.slow
@pytest.mark.parametrize(
    ("example", "run"),
    [
        (lambda: rk.models.spherical_quench(rk.T), {"T": [0, 0.5]}),
        (rk.models.transverse_force, {"a": 0.5, "u": [0, 2]}),
        (rk.models.delayed_sequence, {"lam": 1.3, "tau": [2, 3]}),
        (lambda: (rk.Dynamics({x: sp.Heaviside(rk.t - c)}), {x: 0}, None), {"c": [0.25, 0.5, 0.25]}),
    ],
    ids=["noise", "confinement", "map", "switch"],
)
def test_values_may_lead_to_different_equations(example, run, backend):
    model, start, observe = example()
    (name,) = (key for key, value in run.items() if isinstance(value, list))
    shared = {"t": [1], "initial": start, "observe": observe, "tol": 1e-5}
    found = rk.evolve(model, backend=backend, **shared, **run)
    for k, value in enumerate(run[name]):
        alone = rk.evolve(model, backend="numpy", **shared, **run | {name: value})
        for key in alone:
            np.testing.assert_allclose(found[key][k], alone[key], atol=1e-9)


@pytest.mark.slow
def test_a_failure_names_its_value_and_keeps_the_others(backend):
    truncation = rk.hierarchy(du.model).truncate(4)
    with pytest.raises(rk.TruncationError, match="at a = 2, the truncation") as caught:
        rk.evolve(truncation, t=[1, 8], initial=initial, tol=1e-4, backend=backend, a=[0.1, 2, 0.2], u=2)
    assert caught.value.partial["m"].notnull().all("pattern").values.tolist() == [[1, 1], [1, 0], [1, 1]]


def test_lists_that_make_no_grid_are_named():
    p, named = sp.Symbol("p"), sp.Symbol("pattern")
    xi = rk.Patterns("xi", p)
    model = rk.Dynamics({sigma: named * c * (xi[0] @ sigma) / rk.N * xi[1] - sigma})
    run = {"t": [1], "initial": {sigma: xi[0]}, "p": 2, "c": 1, "pattern": 1}
    for change, error, reason in [
        ({"p": [2, 3]}, rk.InvalidInput, "pattern count"),
        ({"pattern": [1, 2]}, rk.InvalidInput, "name already"),
        ({"c": []}, rk.InvalidInput, "empty"),
        ({"c": [1, np.nan]}, rk.InvalidInput, "finite"),
        ({"c": [[1, 2], [3]]}, rk.InvalidInput, "one finite"),
        ({"d": [1, 2]}, rk.InvalidInput, "neither"),
        ({"c": range(2000), "pattern": range(2000)}, rk.TooLarge, "4,000,000"),
    ]:
        with pytest.raises(error, match=reason):
            rk.evolve(model, **run | change)


@pytest.mark.slow
@pytest.mark.parametrize("closed", [lambda model: model, lambda model: rk.hierarchy(model).truncate(4)])
def test_a_value_may_leave_nothing_to_watch(closed):
    """The sign of a confinement is watched only where that depends on the state."""
    m = du.xi[0] @ sigma / rk.N
    model = rk.Dynamics({sigma: du.cycling - du.u * (1 + c * m) * du.excess * sigma})
    run = {"t": [1], "initial": initial, "backend": "numpy", "tol": 1e-5, "u": 2}
    found = rk.evolve(closed(model), c=[0, 0.25], **run)
    for value in (0, 0.25):
        np.testing.assert_array_equal(found["m"].sel(c=value), rk.evolve(closed(model), c=value, **run)["m"])


@pytest.mark.parametrize("temperatures", [[0, 0.5], [0.5, 0]])
def test_noise_on_one_sample_is_refused_wherever_it_stands_in_a_list(temperatures):
    model = rk.Dynamics({sigma: -sigma}, temperature=rk.T)
    with pytest.raises(rk.UnsupportedModel, match="noise leaves no closed equations"):
        rk.evolve(model, t=[1], initial={sigma: np.ones(5)}, T=temperatures)


def test_a_refusal_names_its_value():
    with pytest.raises(rk.InvalidInput, match="at c = 0, the start is zero"):
        rk.evolve(rk.Dynamics({sigma: -sigma}), t=[1], initial={sigma: c * ETA}, disorder={ETA: [0.5, 1]}, c=[1, 0])


@pytest.mark.slow
def test_the_points_of_one_sample_hold_one_basis_at_a_time():
    J, size, depth = rk.RandomMatrix("J", "symmetric"), 1000, 60
    model = rk.Dynamics({sigma: J @ sigma})
    closure, start = rk.hierarchy(model).lanczos(depth), {sigma: (ETA + c * ETA.map(sp.tanh))}
    disorder = rk.draw_disorder(model, N=size, rng=0, initial=start, c=0)
    run = {"t": [0.1], "initial": start, "disorder": disorder, "backend": "numpy", "tol": 1e-4}

    def peak(values):
        tracemalloc.start()
        found = rk.evolve(closure, c=values, **run)["sigma_norm"]
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used, found

    (few, _), (many, found) = peak([0, 1]), peak(range(40))
    assert many - few < 5 * (8 * depth * size)
    vectors = disorder["eta"] + np.arange(40)[:, None] * np.tanh(disorder["eta"])
    moved = vectors @ scipy.linalg.expm(0.1 * disorder["J"])
    np.testing.assert_allclose(found[:, 0], (moved**2).mean(axis=1), rtol=1e-4)
