"""A call reuses what earlier calls derived. Whatever changes between two calls must show in the second."""

import gc
import json
import tracemalloc
import weakref

import numpy as np
import pytest
import sympy as sp
import xarray as xr
from scipy.linalg import expm

import replicatk as rk
from replicatk.codegen.kernel import kernel_for
from replicatk.semantics.arrays import supplied_disorder

x, xi, J = rk.Vector("x"), rk.Patterns("xi", 2), rk.RandomMatrix("J", "symmetric")
m, h = rk.overlap("m", xi, x), rk.Hidden("h", xi)
k, c = sp.Symbol("k", positive=True), sp.Symbol("c", real=True)
linear = rk.Dynamics({x: J @ x + c * xi[0] - k * x})
decay = rk.Dynamics({x: -k * x, h: -h[xi.index()]})
VERBS = [rk.simulate, rk.evolve]


def sample(size, seed=0):
    rng = np.random.default_rng(seed)
    matrix = rng.standard_normal((size, size)) / size
    return {x: rng.standard_normal(size)}, {xi: rng.standard_normal((2, size)), J: matrix + matrix.T}


def last(verb, model, name, **arguments):
    return verb(model, t=[1.0], backend="numpy", **arguments)[name].values.ravel()


@pytest.mark.parametrize("verb", VERBS)
def test_arrays_that_change_in_place(verb):
    initial, disorder = sample(6)

    def check(k, c):
        rates, (start,), patterns = disorder[J] - k * np.eye(len(disorder[J])), initial.values(), disorder[xi]
        rest = np.linalg.solve(rates, -c * patterns[0])
        expected = patterns @ (rest + expm(rates) @ (start - rest)) / len(start)
        found = last(verb, linear, "m", initial=initial, disorder=disorder, k=k, c=c, tol=1e-8)
        np.testing.assert_allclose(found, expected, atol=1e-7)

    check(2, 1)
    check(3, 0)
    for array in (initial[x], disorder[xi], disorder[J]):
        array *= -0.5
        check(2, 1)
    for old, new in zip((initial, disorder), sample(5, seed=1), strict=True):
        old.update(new)
    check(2, 1)
    disorder[J][0, 1] += 1
    with pytest.raises(rk.InvalidInput, match="not symmetric"):
        check(2, 1)


@pytest.mark.parametrize("verb", VERBS)
def test_dicts_that_change_in_place(verb):
    signs = {"disorder": {xi: [[1, 1, 1, 1], [1, -1, 1, -1]]}} if verb is rk.simulate else {}
    initial, observe, params = {x: xi[0]}, {"seen": m[0]}, {k: 1}

    def seen():
        return last(verb, decay, "seen", initial=initial, observe=observe, params=params, tol=1e-8, **signs)

    assert seen() == pytest.approx([np.exp(-1)])
    params[k] = 2
    assert seen() == pytest.approx([np.exp(-2)])
    initial[x] = 3 * xi[0]
    assert seen() == pytest.approx([3 * np.exp(-2)])
    observe["seen"], initial[h] = h, np.array([1.0, 2.0])
    assert seen() == pytest.approx(np.exp(-1) * np.array([1, 2]))
    initial[h][0] = 5
    assert seen() == pytest.approx(np.exp(-1) * np.array([5, 2]))
    initial[h] = 4
    assert seen() == pytest.approx(np.exp(-1) * np.array([4, 4]))


def test_values_are_checked_on_every_call():
    u, radius = sp.symbols("u radius", real=True)
    model = rk.Dynamics({x: -u * (x @ x - rk.N) * x + xi[0]}, temperature=c)

    def run(**changes):
        values = {"u": 1, "radius": 1, "c": 0} | changes
        return last(rk.evolve, model, "m", initial={x: radius * xi[1]}, **values)[0]

    assert run() == pytest.approx(np.tanh(1))
    with pytest.raises(rk.UnsupportedModel, match="stable zero"):
        run(u=-1)
    with pytest.raises(rk.UnsupportedModel, match="stable zero"):
        run(radius=2)
    with pytest.raises(rk.InvalidInput, match="temperature `c` is -1"):
        run(c=-1)
    assert run(u=0, radius=2) == pytest.approx(1)
    # dm/dt = 1 − (m + T) m, which has the fixed points 1/2 and −2 at T = 3/2.
    assert run(c=1.5) == pytest.approx((1 - np.exp(-2.5)) / (2 + np.exp(-2.5) / 2))
    assert run(u=7) == pytest.approx(np.tanh(1))


def test_counts_and_laws_follow_their_parameters():
    p = sp.Symbol("p", integer=True, positive=True)
    patterns = rk.Patterns("xi", p, values=(-c, c))
    model = rk.Dynamics({x: -x})
    for count, size in [(2, 1.0), (3, 1.0), (3, 0.5)]:
        result = rk.simulate(model, t=[0], initial={x: patterns[0]}, N=8, p=count, c=size, backend="numpy")
        assert result.sizes["pattern"] == count
        assert result.m[0, 0, 0] == pytest.approx(size**2)
        assert json.loads(result.attrs["parameters"]) == {"c": size, "p": count}


def test_a_result_is_an_ordinary_dataset_of_its_own():
    initial, disorder = sample(4)
    times = np.array([0.0, 1.0])

    def run():
        arguments = {"initial": initial, "disorder": disorder, "observe": {"x": x}, "backend": "numpy"}
        return rk.simulate(linear, t=times, k=1, c=1, rng=0, **arguments)

    first = run()
    variables = {"m": (("sample", "t", "pattern"), first.m.values), "x": (("sample", "t", "site"), first.x.values)}
    coordinates = {"sample": [0], "t": [0.0, 1.0], "pattern": [0, 1], "site": [0, 1, 2, 3]}
    expected = xr.Dataset(variables, coordinates, first.attrs).copy(deep=True)
    xr.testing.assert_identical(first, expected)
    first.x.values[:], first.attrs["model"], first.t.attrs["units"] = 0, "changed", "s"
    second = run()
    times[1] = 2
    xr.testing.assert_identical(second, expected)


@pytest.mark.parametrize("verb", VERBS)
def test_no_array_is_kept_alive(verb):
    initial, disorder = sample(6)
    initial[h] = np.ones(2)
    model = rk.Dynamics({x: J @ x - x, h: m[xi.index()]})
    result = verb(model, t=[1], initial=initial, disorder=disorder, backend="numpy")
    references = [weakref.ref(array) for array in (*initial.values(), *disorder.values(), result.m.values)]
    del initial, disorder, result
    gc.collect()
    assert all(reference() is None for reference in references)


def test_a_truncation_generates_its_code_once():
    model, initial, _ = rk.models.transverse_force(3)
    closed = rk.hierarchy(model).truncate(2)
    rk.evolve(closed, t=[0.1], initial=initial, a=1, u=1, backend="numpy")
    before = kernel_for.cache_info().misses
    rk.evolve(closed, t=[0.1], initial=initial, a=0.5, u=2, backend="numpy")
    assert kernel_for.cache_info().misses == before


@pytest.mark.parametrize("symmetry, sign", [("symmetric", 1), ("antisymmetric", -1)])
def test_every_entry_of_a_supplied_matrix_is_checked(symmetry, sign):
    declared = rk.RandomMatrix("M", symmetry)
    upper = np.triu(np.random.default_rng(0).standard_normal((700, 700)), 1)
    matrix = np.ascontiguousarray(upper + sign * upper.T)

    def read(array):
        return supplied_disorder({declared: array}, [declared.symbol])[declared.symbol]

    tracemalloc.start()
    same = read(matrix)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert same is matrix
    assert peak < matrix.nbytes / 5
    by_columns = read(matrix.T)
    assert by_columns.flags.c_contiguous
    assert np.shares_memory(by_columns, matrix) == (sign > 0)
    np.testing.assert_array_equal(by_columns, matrix.T)
    for place in [(0, 1), (699, 0), (127, 128), (300, 699), (699, 698)]:
        for change, message in [(1e-3, f"not {symmetry}"), (np.nan, "NaN"), (np.inf, "infinity")]:
            wrong = matrix.copy()
            wrong[place] += change
            with pytest.raises(rk.InvalidInput, match=message):
                read(wrong)
    rounded = matrix + 1e-9 * upper
    np.testing.assert_array_equal(read(rounded), (rounded + sign * rounded.T) / 2)
    matrix[5, 600], matrix[600, 5] = np.inf, sign * np.inf
    with pytest.raises(rk.InvalidInput, match=r"infinity at \[5, 600\]"):
        read(matrix)
