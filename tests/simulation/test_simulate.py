import io
import json
import subprocess
import sys

import numpy as np
import pytest
import scipy.special
import scipy.stats
import sympy as sp
import xarray as xr
from scipy.integrate import solve_ivp

import replicatk as rk
from replicatk import N
from tests import du, reference
from tests.du import A, initial, sigma, xi

g = rk.Multiplier("g", sigma)


def by_hand(disorder, u=2):
    """The paper's equation in NumPy, and its start."""
    patterns, matrix = disorder["xi"], disorder["A"]
    size = len(matrix)

    def rate(t, s):
        force = np.roll((patterns @ s / size) ** 3, 1) @ patterns - u * (s @ s - size) * s
        return force + matrix @ force

    return rate, patterns[0] * np.sqrt(size) / np.linalg.norm(patterns[0])


@pytest.mark.slow
def test_the_default_is_right_where_the_papers_step_is_wrong():
    disorder, times = rk.draw_disorder(du.model, N=501, rng=0, a=2), np.linspace(0, 20, 21)
    rate, start = by_hand(disorder)
    patterns, turning = disorder["xi"], np.eye(501) + disorder["A"]
    turned = turning @ np.roll(patterns, -1, axis=0).T

    def jacobian(t, s):
        recall = turned * 3 * (patterns @ s / 501) ** 2 @ patterns / 501
        return recall - 2 * (s @ s - 501) * turning - 4 * np.outer(turning @ s, s)

    solved = solve_ivp(rate, (0, 20), start, "LSODA", times, jac=jacobian, rtol=1e-10, atol=1e-10)
    truth = (patterns @ solved.y / 501).T
    run = {"t": times, "initial": initial, "disorder": disorder, "u": 2}
    assert np.abs(rk.simulate(du.model, **run)["m"][0] - truth).max() < 1e-4
    assert np.abs(rk.simulate(du.model, tol=1e-7, **run)["m"][0] - truth).max() < 1e-7
    with pytest.warns(UserWarning, match="unstable"):
        assert np.abs(rk.simulate(du.model, method="euler", dt=1e-3, **run)["m"][0] - truth).max() > 0.1


def test_euler_repeats_the_papers_steps(backend):
    disorder = rk.draw_disorder(du.model, N=37, rng=0, a=2)
    rate, s = by_hand(disorder)
    for _ in range(100):
        s = s + 1e-3 * rate(0, s)
    times = [0.0123, 0.1, 0.1005]
    result = rk.simulate(
        du.model, t=times, initial=initial, disorder=disorder, method="euler", dt=1e-3, backend=backend, u=2
    )
    np.testing.assert_allclose(
        result["m"][0, 1:], np.array([s, s + 5e-4 * rate(0, s)]) @ disorder["xi"].T / 37, atol=1e-13
    )


@pytest.mark.parametrize("confinement", [du.u * du.excess, du.u * du.excess**3, du.u * sp.sinh(du.excess)], ids=str)
def test_the_steps_do_not_grow_with_the_stiffness(confinement):
    model = du.with_force(du.cycling - confinement * sigma)
    runs = [
        rk.simulate(model, t=[10], initial=initial, N=size, rng=0, a=2, u=u)
        for size, u in ((400, 2), (400, 2e4), (40_000, 2))
    ]
    assert max(run.attrs["steps"] for run in runs) < min(150, 2 * runs[0].attrs["steps"])


def test_a_start_off_the_sphere_passes_through_the_fast_layer():
    result = rk.simulate(du.model, t=[1e-3], initial={sigma: xi[0] / 2}, N=50_000, rng=0, a=2, u=2)
    assert result["m"][0, 0, 0] == pytest.approx(scipy.special.j1(4 * np.log(2)) / (2 * np.log(2)), abs=0.02)


def test_a_stiff_coefficient_can_be_observed_between_steps():
    times = reference.SEQUENCE_TIMES[:3]
    result = rk.simulate(
        du.model, t=times, initial=initial, observe={"g": du.u * du.excess}, N=100_000, rng=0, a=2, u=200
    )
    np.testing.assert_allclose(result["g"][0], reference.SEQUENCE_G[2][:3], atol=0.01)


@pytest.mark.parametrize("method", [{}, {"method": "euler", "dt": 0.01}])
def test_a_multiplier_keeps_the_norm(backend, method):
    model = du.with_force(du.cycling - g * sigma)
    run = {
        "t": [0, 0.777, 3],
        "observe": {"rho": sigma @ sigma / N},
        "N": 50,
        "rng": 0,
        "a": 2,
        "backend": backend,
        **method,
    }
    np.testing.assert_allclose(rk.simulate(model, initial={sigma: xi[0]}, **run)["rho"], 1, atol=1e-13)
    with pytest.raises(rk.InvalidInput, match=r"rk\.normalize"):
        rk.simulate(model, initial={sigma: 2 * xi[0]}, **run)


def test_a_nonlinear_map_and_a_recorded_state(backend):
    J = rk.RandomMatrix("J", "symmetric")
    model = rk.Dynamics({sigma: (J + A) @ sigma.map(sp.tanh) - sigma})
    disorder, start = rk.draw_disorder(model, N=30, rng=0, a=1), np.linspace(-1, 1, 30)
    truth = solve_ivp(
        lambda t, s: (disorder["J"] + disorder["A"]) @ np.tanh(s) - s, (0, 3), start, rtol=1e-11, atol=1e-11
    )
    result = rk.simulate(model, t=[3], initial={sigma: start}, disorder=disorder, observe={"x": sigma}, backend=backend)
    assert result["x"].dims == ("sample", "t", "site")
    np.testing.assert_allclose(result["x"][0, 0], truth.y[:, -1], atol=1e-5)


class TestTridiagonal:
    @pytest.mark.slow
    def test_it_has_the_law_of_the_dense_matrix_at_small_n(self):
        observe = {"x": xi[0] @ A**2 @ xi[0] / N, "y": xi[0] @ A**3 @ xi[1] / N, "z": xi[2] @ A**6 @ xi[2] / N}
        run = {
            "t": [0],
            "initial": initial,
            "observe": observe,
            "N": 4,
            "samples": 1500,
            "backend": "numpy",
            "a": 2,
            "u": 2,
        }
        fast, dense = rk.simulate(du.model, rng=0, **run), rk.simulate(du.model, rng=1, matrix="dense", **run)
        assert (fast.attrs["matrix"], dense.attrs["matrix"]) == ("tridiagonal", "dense")
        for name, expr in observe.items():
            assert scipy.stats.ks_2samp(fast[name][:, 0], dense[name][:, 0]).pvalue > 0.01
            assert (
                abs(fast[name].mean() - float(rk.average(expr).subs({N: 4, du.a: 2})))
                < 4 * fast[name].std() / 1500**0.5
            )

    @pytest.mark.parametrize(
        ("rate", "arguments"),
        [
            (A @ sigma + rk.Patterns("zeta", 2, values=(-1, 1))[0], {}),
            (A @ sigma + rk.RandomMatrix("B", "antisymmetric") @ sigma, {}),
            (du.a * rk.RandomMatrix("J", "symmetric") @ sigma, {}),
            (A @ sigma + sigma.map(sp.tanh), {}),
            (A @ sigma + sigma.map(lambda _: 1), {}),
            (A @ sigma * sigma.sum(), {}),
            (A @ sigma, {"observe": {"x": sigma.sum()}}),
            (A @ sigma, {"observe": {"x": sigma}}),
            (A @ sigma, {"initial": {sigma: xi[0].map(sp.sign)}}),
            (A @ sigma, {"initial": {sigma: np.ones(6)}}),
            (A @ sigma, {"disorder": {xi: np.ones((10, 6))}}),
        ],
    )
    def test_it_is_not_used_where_the_sites_matter(self, rate, arguments):
        run = {"t": [0], "initial": initial, "N": 6, "a": 1, "backend": "numpy", **arguments}
        assert rk.simulate(rk.Dynamics({sigma: rate}), **run).attrs["matrix"] == "dense"
        with pytest.raises(rk.InvalidInput, match="would change"):
            rk.simulate(rk.Dynamics({sigma: rate}), matrix="tridiagonal", **run)


@pytest.mark.slow
def test_a_seed_fixes_the_disorder(backend):
    def run(**changes):
        return rk.simulate(
            du.model,
            **{
                "t": [1],
                "initial": initial,
                "N": 40,
                "samples": 2,
                "rng": 7,
                "a": 2,
                "u": 2,
                "matrix": "dense",
                **changes,
            },
        )["m"]

    first = run()
    assert not np.allclose(first[0], first[1])
    assert not np.allclose(first, run(rng=8))
    np.testing.assert_array_equal(first, run(samples=3)[:2])
    np.testing.assert_array_equal(first, run(t=[0.1, 0.35, 1])[:, -1:])
    # A further observable may call for a finer run, so the two agree only as well as `tol` asks.
    with_another = run(backend=backend, observe={"x": rk.RandomVector("b") @ sigma}, tol=1e-8)
    np.testing.assert_allclose(run(tol=1e-8), with_another, atol=1e-8)
    np.testing.assert_array_equal(first[1], run(disorder=rk.draw_disorder(du.model, N=40, rng=7, sample=1, a=2))[0])


def test_an_unseeded_run_can_be_repeated_from_its_attributes():
    run = {"t": [1], "initial": initial, "N": 40, "a": 2, "u": 2}
    first = rk.simulate(du.model, **run)
    assert json.loads(first.attrs["parameters"]) == {"a": 2, "u": 2}
    xr.testing.assert_identical(first, rk.simulate(du.model, rng=first.attrs["seed"], **run))


@pytest.mark.parametrize("method", [{}, {"method": "euler", "dt": 1e-3}])
@pytest.mark.parametrize("rate", [sp.sqrt(1 - rk.t) * sigma, sigma @ sigma / N * sigma / 2], ids=["NaN", "blow-up"])
def test_a_failure_is_prompt_and_keeps_the_trajectory(backend, method, rate):
    with pytest.raises(rk.IntegrationError, match=r"t = (1|0\.99)") as caught:
        rk.simulate(rk.Dynamics({sigma: rate}), t=[0, 0.5, 2], initial=initial, N=10, rng=0, backend=backend, **method)
    assert caught.value.time == pytest.approx(1, abs=0.02)
    assert caught.value.partial["t"].values.tolist() == [0, 0.5]
    assert np.isfinite(caught.value.partial["m"]).all()


def test_jumps_are_crossed_and_sliding_along_one_is_an_error():
    pulse = rk.Dynamics({sigma: sp.Piecewise((sigma @ sigma / N, (rk.t > 7) & (rk.t < 7.25)), (0, True)) * -sigma})
    result = rk.simulate(pulse, t=np.linspace(0, 10, 51), initial={sigma: [1.0]}, backend="numpy")
    assert result["sigma_norm"][0, -1] == pytest.approx(1 / 1.5, abs=1e-4)
    friction, run = rk.Dynamics({sigma: -sigma.map(sp.sign)}), {"t": [10], "initial": {sigma: [1.0, 20.0]}}
    # The first entry chatters about 0, which its norm does not show.
    assert rk.simulate(friction, **run)["sigma_norm"].item() == pytest.approx(50, rel=1e-4)
    with pytest.raises(rk.IntegrationError, match="slides"):
        rk.simulate(friction, **run, observe={"s": sigma})


def test_the_progress_bar(monkeypatch):
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    rk.simulate(du.model, t=[1], initial=initial, N=40, a=2, u=2)
    assert not sys.stderr.getvalue()
    rk.simulate(du.model, t=[1], initial=initial, N=40, a=2, u=2, progress=True)
    assert "simulate" in sys.stderr.getvalue()


def test_a_huge_dense_matrix_is_refused():
    with pytest.raises(rk.TooLarge, match=r"N = 1,000,000.*8,000\.0 GB.*limit.*rk\.evolve"):
        rk.simulate(du.model, t=[1], initial=initial, N=10**6, matrix="dense", a=2, u=2)


def test_a_count_proportional_to_n_is_rounded():
    many = rk.Patterns("xi", sp.Symbol("alpha") * N)
    index, overlaps = many.index(), rk.overlap("m", many, sigma)
    model = rk.Dynamics({sigma: rk.Sum(many[index] * overlaps[index - 1], index)})
    for alpha, count in ((0.29, 29), (0.126, 13)):
        result = rk.simulate(
            model,
            t=[0],
            initial={sigma: many[-1]},
            observe={"p": rk.Sum(1, index)},
            N=100,
            alpha=alpha,
            backend="numpy",
        )
        assert result.sizes["pattern"] == result["p"].item() == count
        assert result["m"].argmax("pattern").item() == count - 1


@pytest.mark.slow
def test_the_error_against_infinite_size_falls_as_the_inverse_root():
    run = {"t": np.linspace(0, 10, 21), "initial": initial, "a": 2, "u": 2}
    theory, sizes = rk.evolve(du.model, **run)["m"], [250, 1000, 4000, 16_000]
    errors = [
        float(((rk.simulate(du.model, N=size, samples=32, rng=size, **run)["m"] - theory) ** 2).mean()) ** 0.5
        for size in sizes
    ]
    assert np.polyfit(np.log(sizes), np.log(errors), 1)[0] == pytest.approx(-0.5, abs=0.08)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_a_million_sites_fit_in_a_gigabyte():
    script = """
import json, pathlib, replicatk as rk
model, initial, _ = rk.models.transverse_force()
m = rk.simulate(model, t=[5], initial=initial, N=10**6, rng=0, a=2, u=2)["m"].values[0, 0]
print(json.dumps([m.tolist(), int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])]))
"""
    overlaps, kilobytes = json.loads(
        subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    )
    assert kilobytes * 1024 < 1e9
    np.testing.assert_allclose(overlaps, reference.SEQUENCE[2][3], atol=0.01)


def test_a_state_that_all_but_vanishes_comes_back():
    result = rk.simulate(rk.Dynamics({sigma: (rk.t - 10) * sigma}), t=[20], initial={sigma: [1.0]}, backend="numpy")
    assert result["sigma_norm"].item() == pytest.approx(1, abs=1e-4)


def test_a_state_that_is_lost_in_rounding_does_not_stall():
    model = rk.Dynamics({sigma: sigma.map(lambda x: sp.exp(-x) - 1) - sigma})
    result = rk.simulate(model, t=[60], initial={sigma: [1.0, -0.5]})
    assert result["sigma_norm"].item() < 1e-20
    assert result.attrs["steps"] < 3000
