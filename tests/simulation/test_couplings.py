"""Maps of several vectors, matrices of any symmetry and tensors, run against the same equations on NumPy arrays."""

import itertools
import math
import pickle
import sys

import numpy as np
import pytest
import sympy as sp
from scipy.integrate import solve_ivp

import replicatk as rk
from tests import fake_cupy
from tests.fake_cupy import on_host
from tests.nvrtc import compile_for_sm_90

alpha, gain, eta = sp.symbols("alpha gain eta", real=True)
x, s, spins = rk.Vector("x"), rk.Vector("s"), rk.Spins("spins")
J, u, v = rk.RandomMatrix("J", symmetry=eta), rk.RandomVector("u"), rk.RandomVector("v")
z, rate = rk.Multiplier("z", s), x.map(sp.tanh)
K = {order: rk.RandomTensor(f"K{order}", order) for order in range(1, 7)}
energy = -K[3](s) - K[4](s)
glass = rk.Dynamics({s: -rk.grad(energy, s) - z * s}, temperature=rk.T)


def contraction(entries, order, state):
    """K(s) and its gradient, entry by entry."""
    groups = np.array(list(itertools.combinations(range(len(state)), order)), dtype=int).reshape(-1, order)
    gradient = np.zeros(len(state))
    for place in range(order):
        np.add.at(gradient, groups[:, place], entries * np.delete(state[groups], place, axis=1).prod(axis=1))
    return entries @ state[groups].prod(axis=1), gradient


def test_rates_on_numpy():
    check_rates("numpy")


@pytest.mark.slow
def test_rates_on_each_backend(backend):
    check_rates(backend)


def check_rates(backend):
    """One model, so that each backend compiles once. The sizes reach each remainder of the blocked loops."""
    xi = rk.Patterns("xi", 2)
    mu = xi.index()
    families = rk.Sum((J.T @ xi[mu].map(sp.Mul, x)).map(sp.sin), mu)
    model = rk.Dynamics(
        {
            x: J @ rate + s.map(lambda a, b, c: a * sp.Max(b, c), J.T @ J.T @ x, u) + families,
            s: sum(order * rk.grad(K[order](s), s) for order in (1, 2, 3, 6)) + K[2](x) * (J @ rk.grad(K[3](x), x)),
        }
    )
    code = rk.generate(pickle.loads(pickle.dumps(model)), backend)
    for size in (1, 2, 3, 6, 7, 8, 13, 20):
        d = rk.draw_disorder(model, N=size, rng=size, eta=0.3)
        d["J"] = M = d["J"] + np.eye(size)  # a supplied array is used as it is
        a, b = np.random.default_rng(size).normal(size=(2, size))
        found = code(0, {x: a, s: b}, disorder=d)
        expected = M @ np.tanh(a) + b * np.maximum(M.T @ M.T @ a, d["u"]) + np.sin((d["xi"] * a) @ M).sum(axis=0)
        np.testing.assert_allclose(on_host(found[x]), expected, atol=1e-12)
        expected = sum(order * contraction(d[f"K{order}"], order, b)[1] for order in (1, 2, 3, 6))
        expected += contraction(d["K2"], 2, a)[0] * M @ contraction(d["K3"], 3, a)[1]
        np.testing.assert_allclose(on_host(found[s]), expected, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(("order", "size"), [(2, 700), (3, 90), (28, 30)])
def test_large_tensors_and_high_orders(backend, order, size):
    """On a GPU the first two take the whole grid."""
    dtype, tolerance = ("float32", 1e-5) if order == 2 else ("float64", 1e-13)
    tensor, rng = rk.RandomTensor("K", order), np.random.default_rng(0)
    entries, state = rng.normal(size=math.comb(size, order)), rng.uniform(0.5, 1.5, size) * rng.choice([-1, 1], size)
    code = rk.generate(rk.Dynamics({s: rk.grad(tensor(s), s)}), backend, dtype)
    expected = contraction(entries, order, state)[1]
    found = on_host(code(0, state, disorder={tensor: entries}))
    np.testing.assert_allclose(found, expected, atol=tolerance * np.abs(expected).max())


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="NVRTC is installed on Linux only")
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_nvrtc_compiles_tensors_transposes_and_tables(monkeypatch, dtype):
    model = rk.Dynamics({s: rk.interpolate([0, 1], [1, 2]) * J.T @ rk.grad(K[3](s), s)})
    with fake_cupy.installed(monkeypatch):
        names = {}
        exec(rk.generate(model, "cupy", dtype).source, names)
    assert "warning" not in compile_for_sm_90(names["SOURCE"], *names["OPTIONS"])


@pytest.mark.parametrize("value", [-1, -0.6, 0, 0.5, 1])
def test_the_law_of_a_matrix(value):
    size, scaled = 600, rk.RandomMatrix("J", eta, scale=2)
    matrix = rk.draw_disorder(rk.Dynamics({x: scaled @ x}), N=size, rng=1, eta=value)["J"] * np.sqrt(size) / 2
    upper, lower = matrix[np.triu_indices(size, 1)], matrix.T[np.triu_indices(size, 1)]
    assert not matrix.diagonal().any()
    errors = 4 * np.sqrt(2 / len(upper))
    np.testing.assert_allclose(np.cov(upper, lower), [[1, value], [value, 1]], atol=errors)
    assert abs(value) < 1 or (lower == value * upper).all()


def test_the_law_of_a_tensor():
    """⟨K(s)²⟩ = N/2 on the sphere, as N grows."""
    entries = rk.draw_disorder(glass, N=40, rng=0)
    for order in (3, 4):
        drawn = entries[f"K{order}"]
        assert drawn.shape == (math.comb(40, order),)
        variance = math.factorial(order) / (2 * 40 ** (order - 1))
        assert np.mean(drawn**2) / variance == pytest.approx(1, abs=4 * np.sqrt(2 / len(drawn)))


def test_a_seed_draws_what_release_0_3_drew():
    """Also beside new kinds of disorder, whose names come first."""
    S, A, xi = rk.RandomMatrix("S", "symmetric"), rk.RandomMatrix("W", "antisymmetric"), rk.Patterns("xi", 2)
    model = rk.Dynamics({x: (S + A + J) @ x + u + xi[1] + rk.grad(K[2](x), x)})
    drawn = rk.draw_disorder(model, N=3, rng=7, sample=2, eta=0)
    found = [drawn["S"][0, 1], drawn["W"][2, 1], drawn["u"][2], drawn["xi"][1, 0]]
    assert found == [-0.10777038190380678, 0.24091642897064838, -0.1531385334004122, 2.204192544673112]


def test_bad_values_and_sizes_are_refused():
    network = rk.Dynamics({x: J @ rate})
    run = {"t": [1], "initial": {x: u}, "N": 10}
    with pytest.raises(rk.InvalidInput, match="from -1 to 1"):
        rk.simulate(network, eta=1.01, **run)
    with pytest.raises(rk.InvalidInput, match="no value for `eta`"):
        rk.simulate(network, **run)
    with pytest.raises(rk.InvalidInput, match="not antisymmetric"):
        rk.simulate(rk.Dynamics({x: J @ x}), eta=-1, matrix="tridiagonal", **run)
    run = {"t": [1], "initial": {s: u}, "T": 0}
    with pytest.raises(rk.TooLarge, match="K3"):
        rk.simulate(glass, N=10_000, **run)
    for array, words in [(np.ones(11), "asks for 10"), (np.ones((5, 5)), "3 axes"), (np.eye(25, 5), "3 axes")]:
        with pytest.raises(rk.InvalidInput, match=words):
            rk.simulate(glass, N=5, disorder={K[3]: array}, **run)
    with pytest.raises(rk.InvalidInput, match="not symmetric"):
        rk.simulate(glass, disorder={K[3]: np.arange(125).reshape(5, 5, 5)}, **run)


def test_a_glass_descends_as_on_arrays():
    size, times = 9, [0, 0.5, 2]
    run = {"t": times, "initial": {s: rk.normalize(u)}, "observe": {"e": energy / rk.N, "s": s}, "T": 0, "tol": 1e-8}
    result = rk.simulate(glass, N=size, rng=3, backend="numpy", **run)
    d = rk.draw_disorder(glass, N=size, rng=3, initial=run["initial"])

    def drift(_, state):
        force = contraction(d["K3"], 3, state)[1] + contraction(d["K4"], 4, state)[1]
        return force - state * (force @ state) / size

    start = d["u"] / np.sqrt(np.mean(d["u"] ** 2))
    path = solve_ivp(drift, (0, 2), start, "DOP853", times, rtol=1e-11, atol=1e-11).y.T
    np.testing.assert_allclose(result["s"][0], path, atol=1e-7)
    energies = [-(contraction(d["K3"], 3, y)[0] + contraction(d["K4"], 4, y)[0]) / size for y in path]
    np.testing.assert_allclose(result["e"][0], energies, atol=1e-7)
    assert "RandomTensor('K3', order=3, scale=1)" in result.attrs["declarations"]

    full = np.zeros((size,) * 3)
    groups = np.array(list(itertools.combinations(range(size), 3)))
    for axes in itertools.permutations(groups.T):
        full[axes] = d["K3"]
    supplied = rk.simulate(glass, disorder=d | {"K3": full.tolist()}, backend="numpy", **run)
    np.testing.assert_array_equal(supplied["s"], result["s"])


@pytest.mark.slow
def test_the_energy_of_a_warm_glass():
    """Above its dynamic transition the energy is −⟨H²⟩/(NT), with the exact variance of this N."""
    size, temperature = 24, 2.0
    run = {"t": np.arange(5, 40), "initial": {s: u}, "observe": {"e": energy / rk.N}, "samples": 16, "rng": 0}
    means = rk.simulate(glass, N=size, T=temperature, dt=0.01, **run)["e"].mean("t")
    # On the sphere ⟨s₁² … s_p²⟩ = N^p/(N (N + 2) … (N + 2p − 2)).
    variance = sum(size / 2 * math.prod((size - k) / (size + 2 * k) for k in range(p)) for p in (3, 4))
    assert float(means.mean()) == pytest.approx(-variance / (size * temperature), abs=4 * float(means.std()) / 4)


@pytest.mark.parametrize("update", ["parallel", "glauber"])
@pytest.mark.parametrize("backend", ["numpy", pytest.param("numba", marks=pytest.mark.slow)])
def test_spins_follow_the_transposed_matrix(update, backend):
    """A transposed array in the place of a transposed matrix gives the same flips."""
    matrix = np.random.default_rng(0).normal(size=(15, 15))
    run = {"t": [1, 2, 3], "initial": {spins: np.ones(15)}, "observe": {"s": spins}, "rng": 0, "backend": backend}
    first, second, third = (
        rk.simulate(rk.SpinDynamics(spins, M @ spins, update=update), disorder={J: array}, **run)["s"].values
        for M, array in [(J.T, matrix), (J, matrix.T), (J, matrix)]
    )
    assert (first == second).all() and (first != third).any()
    assert update == "glauber" or (third[0, 0] == np.sign(matrix.sum(axis=1))).all()


@pytest.mark.slow
def test_a_network_with_a_low_rank_part(backend):
    model = rk.Dynamics({x: gain * (J @ rate) + u * ((2 * u + v) @ rate) / rk.N - x})
    run = {"N": 70, "rng": 5, "initial": {x: v}, "gain": 1.5, "eta": 0.4}
    d = rk.draw_disorder(model, **run)
    result = rk.simulate(model, t=[3], observe={"x": x}, tol=1e-7, backend=backend, **run)
    matrix = 1.5 * d["J"] + np.outer(d["u"], 2 * d["u"] + d["v"]) / 70
    expected = solve_ivp(lambda _, y: matrix @ np.tanh(y) - y, (0, 3), d["v"], "DOP853", rtol=1e-11, atol=1e-11)
    np.testing.assert_allclose(result["x"][0, 0], expected.y[:, -1], atol=1e-6)
    assert "RandomMatrix('J', symmetry=eta, scale=1)" in result.attrs["declarations"]


def test_verify_checks_the_code_of_such_a_model():
    model = rk.Dynamics({s: rk.grad(K[3](s), s) + J.T @ s.map(sp.Mul, u) - z * s})
    assert all(check.ran for check in rk.verify.model(model, checks=["numpy backend"]).checks)
