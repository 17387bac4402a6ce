"""The routes without sampling, against closed forms and against values that were computed without replicatk."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.optimize import brentq
from scipy.special import ive

import replicatk as rk
from tests.two_time_models import (
    K3,
    K4,
    J,
    alpha,
    both,
    data,
    gain,
    linear,
    mixed,
    mu,
    network,
    rate,
    s,
    spherical,
    squared_loss,
    three_spin,
    transverse,
    u,
    v,
    x,
    xi,
    z,
)


def two_spin(times):
    """The energy, C and R of the spherical model with pair couplings at T = 0 (Cugliandolo and Dean)."""

    def log_growth(time):
        return np.log(ive(1, 4 * np.maximum(time, 1e-100)) / (2 * np.maximum(time, 1e-100))) + 4 * time

    later, earlier = times[:, None], times
    correlation = np.exp(log_growth((later + earlier) / 2) - (log_growth(later) + log_growth(earlier)) / 2)
    exponent = log_growth(abs(later - earlier) / 2) + (log_growth(earlier) - log_growth(later)) / 2
    energy = -ive(2, 4 * times) / ive(1, 4 * np.maximum(times, 1e-100))
    return energy, correlation, np.tril(np.exp(np.tril(exponent)))


@pytest.mark.parametrize(("end", "tol", "route"), [(4, 1e-8, "closed route"), (1000, 1e-4, "growing grid")])
@pytest.mark.parametrize("coupling", ["matrix", "tensor"])
def test_the_spherical_model_with_pair_couplings_meets_its_closed_form(coupling, end, tol, route):
    S = rk.RandomMatrix("S", "symmetric")
    energy = -(s @ S @ s) / 2 if coupling == "matrix" else -rk.RandomTensor("K", order=2)(s)
    times, observe = end * np.array([0, 0.01, 0.25, 1]), {"e": energy / rk.N, **both(s)}
    result = rk.evolve(spherical(energy), t=times, initial={s: u}, observe=observe, T=0, tol=tol)
    assert result.attrs["method"].endswith(route)
    assert result["C"].dims == ("t", "t0")
    for name, expected in zip("eCR", two_spin(times), strict=True):
        assert_allclose(result[name], expected, rtol=0, atol=tol)


@pytest.mark.slow
def test_the_three_spin_glass_under_noise():
    """From the equations for C and R by the trapezoid rule, extrapolated in the step, to 5e-9."""
    observe = {"e": -K3(s) / rk.N, **both(s)}
    result = rk.evolve(three_spin, t=[0, 2, 5, 10], initial={s: u}, observe=observe, T=0.5)
    assert_allclose(result["e"], [0, -0.68584376, -0.768986264, -0.808116574], rtol=0, atol=1.5e-8)
    assert_allclose(result["C"][-1], [0.165485559, 0.42189522, 0.596844188, 1], rtol=0, atol=1.5e-8)
    assert_allclose(result["R"][-1], [0.165485559, 0.0619852, 0.051380516, 1], rtol=0, atol=1.5e-8)


@pytest.mark.slow
def test_the_mixed_glass_ages_to_ten_thousand():
    """From a separate solver on a growing grid, to 5e-7."""
    observe = {"e": -(K3(s) + K4(s)) / rk.N, "kept": u @ s / rk.N}
    result = rk.evolve(mixed, t=[10, 100, 1000, 1e4], initial={s: u}, observe=observe, T=0, tol=1e-5)
    assert_allclose(result["e"], [-1.6019849, -1.6707347, -1.685707, -1.6891845], rtol=0, atol=1e-5)
    assert_allclose(result["z"], [5.6904583, 5.9337107, 5.9854288, 5.9966964], rtol=0, atol=1e-5)
    assert_allclose(result["kept"], [0.297275, 0.1438227, 0.0734551, 0.0381646], rtol=0, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("T", [0, 0.5])
def test_the_energy_tends_to_the_threshold_of_the_statics(T):
    """The marginal one-step solution has 3q(1 − q)² = T². The energy approaches it as a power of t."""
    threshold = -2 / np.sqrt(3)
    if T:
        q = brentq(lambda q: 3 * q * (1 - q) ** 2 - T**2, 1 / 3, 1)
        threshold = -(1 - q**2 * (2 * q - 1)) / (2 * T)
    result = rk.evolve(three_spin, t=[1e2, 1e3, 1e4], initial={s: u}, observe={"e": -K3(s) / rk.N}, T=T, tol=1e-5)
    first, second, third = result["e"].values
    assert third - threshold > 6e-4
    assert third - (third - second) ** 2 / (third - 2 * second + first) == pytest.approx(threshold, abs=1e-4)


@pytest.mark.slow
def test_the_fluctuation_dissipation_theorem_holds_in_equilibrium():
    times = 60 + np.arange(41) / 20
    result = rk.evolve(three_spin, t=times, initial={s: u}, observe={"e": -K3(s) / rk.N, **both(s)}, T=1.2, tol=1e-5)
    C, R = result["C"][-1].values, result["R"][-1].values
    slope = (C[:-4] - 8 * C[1:-3] + 8 * C[3:-1] - C[4:]) * 20 / 12
    assert_allclose(1.2 * R[2:-2], slope, rtol=0, atol=1e-4)
    assert_allclose(result["e"], -1 / (2 * 1.2), rtol=0, atol=1e-5)


def test_a_linear_network_on_a_grid_of_symmetries():
    """From the chain that its coefficients on an orthonormal basis obey, and R = e⁻ᵘ I₁(2g√η u)/(g√η u)."""
    result = rk.evolve(linear, t=[0, 1, 3], initial={x: u}, observe=both(x), gain=0.8, eta=[0.5, -0.5], T=0)
    expected = [[0.1654640746, 0.207487593, 0.2420578917], [0.00533001, 0.0212038766, 0.0120726565]]
    assert_allclose(result["C"].sel(t=3), expected, rtol=0, atol=1e-8)
    assert_allclose(result["R"].sel(t=3, t0=1), [0.2425302963, 0.0653484363], rtol=0, atol=1e-8)
    assert (result["R"].sel(t=1, t0=3) == 0).all()


@pytest.mark.slow
def test_a_linear_model_gives_the_same_in_both_theories():
    S, A = rk.RandomMatrix("S", "symmetric"), rk.RandomMatrix("A", "antisymmetric")
    few, hidden = rk.Patterns("few", 3, values=(-1, 2), weights=(2 / 3, 1 / 3)), rk.Hidden("h")
    m, nu = rk.overlap("m", few, x), few.index("nu")
    force = S @ x / 2 + A @ (S @ x) / 4 - x + rk.Sum(few[nu + 1] * sp.tanh(m[nu]), nu) + hidden * few[0].map(abs)
    model = rk.Dynamics({x: force, hidden: sp.sin(3 * rk.t) - hidden * m[0]}, temperature=0.2)
    run = {"t": [0, 0.4, 1], "initial": {x: few[0] + u, hidden: 1}, "tol": 1e-6}
    observe = {"norm": x @ x / rk.N, "energy": x @ S @ x / rk.N}
    by_overlaps = rk.evolve(model, observe=observe, **run)
    by_two_times = rk.evolve(model, observe={**observe, "C": rk.correlation(x)}, **run)
    assert "Lanczos" in by_overlaps.attrs["method"] and "closed route" in by_two_times.attrs["method"]
    assert rk.compare(by_overlaps, by_two_times).max_error < 5e-6
    assert_allclose(np.diag(by_two_times["C"]), by_overlaps["norm"], rtol=2e-6)


def test_a_matrix_that_meets_its_transpose_has_the_law_of_marchenko_and_pastur():
    result = rk.evolve(rk.Dynamics({x: -J.T @ (J @ x)}), t=[1.5], initial={x: u}, eta=0)
    expected = quad(lambda y: np.exp(-3 * y**2) * np.sqrt(4 - y**2) / np.pi, 0, 2)[0]
    assert result["x_norm"].item() == pytest.approx(expected, abs=1e-8)


def test_a_chaotic_network_takes_the_gaussian_route():
    """From a separate series of 120 Hermite terms, to 1e-7. Without feedback R is e⁻ᵘ."""
    result = rk.evolve(network, t=[0, 2, 4], initial={x: u}, observe=both(x), gain=2, eta=0, tol=1e-7)
    assert result.attrs["method"].endswith("Gaussian route") and "C_error" not in result
    assert_allclose(result["C"][-1], [np.exp(-4), 0.70038889, 1.37575097], rtol=0, atol=2e-7)
    assert_allclose(result["R"][-1], np.exp([-4, -2, 0]), rtol=0, atol=1e-7)


@pytest.mark.slow
def test_a_chaotic_network_reaches_the_state_of_sompolinsky_crisanti_and_sommers():
    """The variance D solves D²/2 = g² Var[ln cosh(√D z)]. At t = 70 the transient has fallen to about 1e-3."""
    result = rk.evolve(network, t=[70, 73, 75], initial={x: u}, observe=both(x), gain=2, eta=0, tol=1e-3)
    assert_allclose(result["C"][-1], [1.0345781, 1.6996598, 1.9248054], rtol=0, atol=3e-3)


def test_a_network_with_a_part_of_low_rank_reaches_its_fixed_point():
    """There x is Gaussian with a variance D, where 2⟨sech² x⟩ = 1 and D = κ² + g²⟨tanh² x⟩."""
    kappa = (2 * u + v) @ rate / rk.N
    model = rk.Dynamics({x: gain * (J @ rate) + u * kappa - x})
    result = rk.evolve(
        model, t=[30], initial={x: u}, observe={"k": kappa, "D": x @ x / rk.N}, gain=0.5, eta=0, tol=1e-6
    )
    assert_allclose([result["k"], result["D"]], [[1.289519368], [1.7878602]], rtol=0, atol=1e-6)


def test_a_pulse_between_two_outputs_is_not_passed_over():
    pulse = sp.Piecewise((100, (rk.t > 0.7) & (rk.t < 0.71)), (0, True))
    model = rk.Dynamics({x: J @ rate - x + pulse * v})
    result = rk.evolve(model, t=[2], initial={x: u}, observe={"o": v @ x / rk.N}, eta=0, tol=1e-6, backend="numpy")
    assert result["o"].item() == pytest.approx(100 * (np.exp(-1.29) - np.exp(-1.3)), abs=1e-6)


def test_a_table_may_drive_the_rate_and_the_temperature():
    table = rk.interpolate([0, 1, 2], [0, 1, 0])
    model = rk.Dynamics({x: table * v}, temperature=table)
    result = rk.evolve(model, t=[0.5, 3], initial={x: 0}, observe={"C": rk.correlation(x)}, backend="numpy")
    assert_allclose(result["C"], [[1 / 64 + 1 / 4, 1 / 8 + 1 / 4], [1 / 8 + 1 / 4, 3]], rtol=0, atol=1e-8)


def test_gradient_flow_follows_the_spectrum_of_the_data():
    def mean(function, time, load=2, ridge=0.05):
        low, high = (1 - np.sqrt(load)) ** 2, (1 + np.sqrt(load)) ** 2

        def weighted(y):
            error = (ridge + y * np.exp(-(y + ridge) * time)) / (y + ridge)
            return function(y) * error**2 * np.sqrt((high - y) * (y - low)) / (2 * np.pi * y)

        return quad(weighted, low, high)[0]

    model = rk.Dynamics({x: -rk.grad(squared_loss, x) - x / 20})
    observe = {"distance": (x - u) @ (x - u) / rk.N, "loss": squared_loss / rk.N}
    result = rk.evolve(model, t=[1, 4], initial={x: 0}, observe=observe, alpha=2)
    assert_allclose(result["distance"], [mean(lambda y: 1, time) for time in (1, 4)], rtol=0, atol=1e-8)
    assert_allclose(result["loss"], [mean(lambda y: y / 2, time) for time in (1, 4)], rtol=0, atol=1e-8)


def test_a_linear_student_of_a_nonlinear_teacher_needs_no_samples():
    """It ends at the least squares: the linear part of the labels, and the rest as noise divided by α − 1."""
    output, label = (data[mu] @ vector / sp.sqrt(rk.N) for vector in (x, u))
    model = rk.Dynamics({x: -rk.grad(rk.Sum((output - sp.erf(label / sp.sqrt(2))) ** 2 / 2, mu), x)})
    result = rk.evolve(model, t=[8], initial={x: 0}, observe={"o": x @ u / rk.N, "q": x @ x / rk.N}, alpha=5, tol=1e-5)
    assert result.attrs["method"].endswith("Gaussian route")
    assert_allclose([result["o"], result["q"]], [[np.pi**-0.5], [1 / np.pi + (1 / 3 - 1 / np.pi) / 4]], atol=1e-5)


@pytest.mark.parametrize("confinement", [z * s, rk.grad((s @ s - rk.N) ** 2, s)], ids=["multiplier", "potential"])
def test_a_loaded_sequence_with_a_transverse_force(confinement):
    """From a separate implementation of the rule with Heun steps, to 1e-5."""
    model = transverse(lambda y: y / 2 + y**3, confinement=confinement)
    result = rk.evolve(model, t=[2, 8], initial={s: rk.normalize(xi[0])}, alpha=0.2, tol=1e-4)
    assert result["m"].shape == (2, 24)
    assert_allclose(result["m"][0, :4], [0.08595, 0.416674, 0.599787, 0.421523], rtol=0, atol=1e-4)
    assert_allclose(result["m"][1, 5:8], [0.042839, 0.149916, 0.317022], rtol=0, atol=1e-4)
    assert_allclose(result["r"], [1.45076, 2.09459], rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("phi", "load"), [(lambda y: y**3, 0.2), (lambda y: sp.tanh(y) - y + y**2, 5), (lambda y: sp.exp(y) - 1, 1e-9)]
)
def test_a_load_that_vanishes_or_has_no_linear_term_leaves_the_hierarchy(phi, load):
    few, run = rk.Patterns("xi", 24), {"t": [1, 2], "tol": 1e-6, "backend": "numpy"}
    loaded = rk.evolve(transverse(phi), initial={s: xi[0]}, alpha=load, **run)
    assert_allclose(loaded["m"], rk.evolve(transverse(phi, few), initial={s: few[0]}, **run)["m"], rtol=0, atol=2e-6)


@pytest.mark.parametrize("memory", ["hidden", "kernel"])
def test_hidden_neurons_under_load_and_noise(memory):
    """Du's Fig. 1 at three loads, from a separate implementation of the rule, to 5e-5."""
    patterns = rk.Patterns("xi", alpha * rk.N, values=(-1, 1), condensed=24)
    m, hidden = rk.overlap("m", patterns, s), rk.Hidden("x", patterns)
    past = hidden[mu] if memory == "hidden" else rk.delayed(m[mu], sp.exp(-rk.t / 2) / 2)
    force = rk.Sum(patterns[mu] * (m[mu] + 2 * m[mu] ** 3) + patterns[mu + 1] * (past + past**3), mu)
    rates = {s: force - z * s} | ({hidden[mu]: (m[mu] - past) / 2} if memory == "hidden" else {})
    run = {"t": [8], "initial": {s: patterns[0]}, "alpha": [0, 0.025, 0.4], "tol": 1e-3}
    result = rk.evolve(rk.Dynamics(rates, temperature=0.1), **run).sel(t=8)
    assert_allclose((result["m"] ** 2).sum("pattern"), [0.96878, 0.95649, 0.54951], rtol=0, atol=1e-3)
    assert_allclose(result["r"], [2.32104, 2.33861, 3.14287], rtol=0, atol=1e-3)


def test_a_delay_of_all_overlaps_follows_the_spectrum_of_the_patterns():
    """Each mode of the Hebbian matrix obeys y′ = −λ y(t − 1), so y is 1 − λ(t − 1) + λ²(t − 2)²/2 until t = 3."""
    m = rk.overlap("m", xi, x)
    model = rk.Dynamics({x: -rk.Sum(xi[mu] * rk.delayed(m[mu], sp.DiracDelta(rk.t - 1)), mu)})
    result = rk.evolve(model, t=[1, 2, 3], initial={x: u}, observe={"o": u @ x / rk.N}, alpha=0.5, tol=1e-7)
    assert_allclose(result["o"], [1, 1 - 0.5, 1 - 2 * 0.5 + (0.5 + 0.5**2) / 2], rtol=0, atol=1e-7)
    assert (result["m"] == 0).all()


def in_a_field(linear, quadratic):
    return spherical(-K3(s) - linear * (u @ s) - quadratic * (u @ s) ** 2 / (2 * rk.N))


@pytest.mark.slow
def test_a_glass_in_a_field_is_the_same_on_both_grids():
    observe = {"e": K3(s) / rk.N, "m": u @ s / rk.N, "start": v @ s / rk.N, "z": z, **both(s)}
    run = {"initial": {s: rk.normalize(v + u / 5)}, "observe": observe, "T": 0.3, "tol": 1e-5}
    even, growing = (rk.evolve(in_a_field(0.3, 0.5), t=times, **run) for times in ([1, 2], [1, 2, 100]))
    assert [result.attrs["method"].endswith("growing grid") for result in (even, growing)] == [False, True]
    for name in observe:
        early = growing[name].sel(dict.fromkeys(even[name].dims, even["t"].values))
        assert_allclose(early, even[name], rtol=0, atol=2e-5)


@pytest.mark.slow
def test_a_strong_field_brings_the_glass_to_its_replica_symmetric_state():
    """There q/(1 − q)² = β²(3q²/2 + h²), m = βh(1 − q), and K/N = β(1 − q³)/2 (Crisanti and Sommers)."""
    T, h, observe = 0.3, 2, {"e": K3(s) / rk.N, "m": u @ s / rk.N, "C": rk.correlation(s)}
    result = rk.evolve(in_a_field(h, 0), t=[500, 1000], initial={s: v}, observe=observe, T=T, tol=1e-4)
    q = brentq(lambda q: q * T**2 - (1 - q) ** 2 * (1.5 * q**2 + h**2), 0, 1)
    found = [result["C"][1, 0], result["m"][1], result["e"][1]]
    assert_allclose(found, [q, h * (1 - q) / T, (1 - q**3) / (2 * T)], rtol=0, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, sp.Rational(1, 10**9)])
def test_a_planted_vector_is_found_late_or_never(seed):
    """A spike θ beside pair couplings is found with m² = 1 − 1/θ², from any overlap but 0."""
    S = rk.RandomMatrix("S", "symmetric")
    model = spherical(-(s @ S @ s) / 2 - 3 * (u @ s) ** 2 / (2 * rk.N))
    run = {"initial": {s: rk.normalize(v + seed * u)}, "observe": {"m": u @ s / rk.N, "C": rk.correlation(s)}}
    result = rk.evolve(model, t=[30], T=0, tol=1e-3, **run)
    assert result["m"].item() == pytest.approx(np.sqrt(8 / 9) if seed else 0, abs=1e-3)


@pytest.mark.slow
def test_a_long_run_on_the_gaussian_route_finds_its_step():
    """The first trial steps are so long that the state blows up, unless the output times cut them short."""
    run = {"initial": {x: u}, "gain": 2, "eta": 0, "tol": 1e-3}
    alone, guided = (rk.evolve(network, t=times, **run)["x_norm"].values[-1] for times in ([20], np.arange(21)))
    assert alone == pytest.approx(guided, abs=2e-3)
    with pytest.raises(rk.TooLarge, match=r"A run to t = (\d\d|\d(\.\d)?e\+02) would fit"):
        rk.evolve(network, t=[1e4], **run)
