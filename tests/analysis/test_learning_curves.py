"""`rk.compare` on the curves of `rk.solve(..., along=)`, with each kind of simulation."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import replicatk as rk
from replicatk import N
from tests import learning_models as m

RIDGE, OBSERVE = rk.Hamiltonian(m.ridge), {"mse": (m.w - m.t) @ (m.w - m.t) / N}
POINT = {"T": 0, "lam": 0.1, "delta": 0.25, "observe": OBSERVE}


def ridge_error(alpha, lam=0.1, delta=0.25):
    """The bias λ² Tr G²/N and the variance Δ Tr (G − λG²)/N, from the resolvent G of Marchenko and Pastur."""
    root = np.sqrt((alpha - 1 + lam) ** 2 + 4 * lam)
    trace = (root - (alpha - 1 + lam)) / (2 * lam)
    square = trace * (1 + trace) / root
    return lam**2 * square + delta * (trace - lam * square)


@pytest.fixture(scope="module")
def curve():
    return rk.solve(RIDGE, along={m.alpha: np.linspace(0.25, 3, 12)}, **POINT)


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


def agrees(comparison, allowance):
    return all((abs(x) <= 4 * comparison.error[name] + allowance).all() for name, x in comparison.difference.items())


@pytest.mark.parametrize("simulate", [rk.minimize, rk.amp])
def test_a_learning_curve_is_one_call(curve, simulate, tmp_path):
    alphas = np.array([0.5, 1, 2])
    runs = [simulate(RIDGE, N=120, samples=12, rng=0, alpha=alpha, **POINT) for alpha in alphas]
    comparison = rk.compare(curve, runs)
    assert {"mse", "q", "M"} <= set(comparison.theory)
    np.testing.assert_allclose(comparison.theory["mse"], ridge_error(alphas), atol=1e-9)
    by_sample = np.array([x["mse_samples"] if simulate is rk.minimize else x["mse"][:, -1] for x in runs])
    np.testing.assert_allclose(comparison.mean["mse"], by_sample.mean(axis=1))
    np.testing.assert_allclose(comparison.error["mse"], by_sample.std(axis=1, ddof=1) / 12**0.5)
    assert agrees(comparison, 0.01)

    ax = comparison.plot(names="mse")
    np.testing.assert_allclose(ax.lines[0].get_ydata(), ridge_error(curve["alpha"]), atol=1e-9)
    np.testing.assert_allclose(ax.containers[0][0].get_xydata(), np.c_[alphas, by_sample.mean(axis=1)])
    rk.save(comparison, tmp_path / "curve.nc")
    xr.testing.assert_equal(rk.load(tmp_path / "curve.nc").mean, comparison.mean)


@pytest.mark.slow
@pytest.mark.parametrize("simulate", [rk.minimize, rk.amp])
def test_a_sweep_serves_as_a_list_does(curve, simulate):
    def run(alpha):
        return simulate(RIDGE, N=60, samples=4, rng=0, alpha=alpha, **POINT)

    swept, listed = (
        rk.compare(curve, rk.sweep(run, {"alpha": [0.5, 2.0]}, workers=1)),
        rk.compare(curve, [run(0.5), run(2)]),
    )
    xr.testing.assert_allclose(swept.mean, listed.mean)
    xr.testing.assert_allclose(swept.error, listed.error)


def test_the_curve_is_interpolated_within_its_error(curve):
    alphas = np.array([0.3, 1.1, 2.9])
    runs = [rk.minimize(RIDGE, N=20, samples=2, rng=0, alpha=alpha, **POINT) for alpha in alphas]
    comparison = rk.compare(curve, [run.assign(mse_error=0.0) for run in runs])
    assert (abs(comparison.theory["mse"] - ridge_error(alphas)) < comparison.error["mse"]).all()
    assert comparison.error["mse"].max() < 0.01
    assert "interpolated at 3 of 3" in repr(comparison)
    with pytest.raises(rk.InvalidInput, match="Add this value to `along`"):
        rk.compare(curve, rk.minimize(RIDGE, N=20, alpha=4, **POINT))
    with pytest.raises(rk.InvalidInput, match="no solution is at that point"):
        rk.compare(curve, rk.minimize(RIDGE, N=20, alpha=1, **POINT | {"lam": 1}))


def test_several_students_and_several_sizes():
    H = rk.Hamiltonian(m.two_students)
    runs = [rk.minimize(H, N=size, samples=40, rng=size, alpha=1.5) for size in (40, 160)]
    comparison = rk.compare(rk.solve(H, T=0, alpha=1.5), runs)
    expected = [[0.44037249827, 0.17150344937], [0.17150344937, 0.084561437431]]
    np.testing.assert_allclose(comparison.theory["q"], expected, atol=1e-8)
    assert agrees(comparison, 0)
    assert comparison.error["q"].max() < 0.03
    assert len(comparison.plot(names="q").figure.axes) == 3


def test_the_error_of_a_posterior_mean_is_not_that_of_a_sample():
    point = POINT | {"T": 0.5, "alpha": 2, "observe": OBSERVE | {"overlap": m.t @ m.w / N}}
    comparison = rk.compare(rk.solve(RIDGE, **point), rk.amp(RIDGE, N=200, rng=0, **point))
    assert "mse" not in comparison.theory
    assert "`mse` is left out" in repr(comparison)
    assert comparison.theory["overlap"] == pytest.approx(0.91557112298)
    assert agrees(comparison, 0.01)


def test_message_passing_is_compared_with_its_state_evolution():
    result = rk.amp(RIDGE, N=200, rng=0, alpha=2, **POINT | {"observe": OBSERVE | {"loss": m.ridge / N}})
    comparison = rk.compare(result)
    assert "loss" not in comparison.theory
    assert comparison.theory["mse"][-1] == pytest.approx(ridge_error(2))
    assert agrees(comparison, 0.01)
    assert comparison.plot(names="mse").get_xlabel() == "iteration"
    assert rk.compare(result, names="loss").theory["loss"].values == pytest.approx(0.18133216578)


@pytest.mark.slow
def test_monte_carlo_of_real_spins():
    point = POINT | {"T": 0.5}
    theory = rk.solve(RIDGE, along={m.alpha: [2, 2.5, 3]}, **point)
    runs = [rk.monte_carlo(RIDGE, N=size, rng=size, alpha=2, **point) for size in (15, 30)]
    comparison = rk.compare(theory, runs)
    assert comparison.theory["mse"][0] == pytest.approx(0.61480893159)
    assert {"energy", "q", "q_diag"} <= set(comparison.theory)
    assert agrees(comparison, 0)
    assert comparison.error["mse"].max() < 0.05


@pytest.mark.slow
def test_enumeration_of_two_species():
    H, point = rk.Hamiltonian(m.bipartite), {"h": 0.4, "gamma": 0.5}
    theory = rk.solve(H, along={"T": np.linspace(1, 2, 5)}, **point)
    runs = [rk.enumerate_states(H, N=size, T=T, rng=size, **point) for T in (1, 2) for size in (6, 10)]
    comparison = rk.compare(theory, runs)
    assert comparison.theory["f"][0] == pytest.approx(-1.3988224086)
    assert comparison.theory["q"].shape == (2, 2, 2)
    assert agrees(comparison, 1e-12)
    assert comparison.error["f"].max() < 0.03
    assert "q[hidden, s]: 0 on both sides" in repr(comparison)
    assert comparison.plot().get_ylabel() == r"$\langle q\rangle$ of hidden"
