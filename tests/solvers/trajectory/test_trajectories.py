import numpy as np
import pytest
import sympy as sp
from scipy.integrate import solve_ivp
from scipy.special import ive, j1

import replicatk as rk
from replicatk import N
from tests import du, reference
from tests.du import A, excess, initial, m, mu, sigma, u, xi

exact = rk.hierarchy(du.model)
eta, J = rk.RandomVector("eta"), rk.RandomMatrix("J", "symmetric")


@pytest.mark.parametrize("a", reference.SEQUENCE)
def test_the_reference_overlaps(a):
    result = rk.evolve(du.model, t=reference.SEQUENCE_TIMES, initial=initial, observe={"g": u * excess}, a=a, u=2)
    assert result["m"].dims == ("t", "pattern")
    np.testing.assert_allclose(result["m"], reference.SEQUENCE[a], rtol=0, atol=1e-8)
    np.testing.assert_allclose(result["g"], reference.SEQUENCE_G[a], rtol=0, atol=1e-8)


def test_every_backend_meets_the_reference(backend):
    result = rk.evolve(du.model, t=reference.SEQUENCE_TIMES[:3], initial=initial, backend=backend, a=2, u=2)
    np.testing.assert_allclose(result["m"], reference.SEQUENCE[2][:3], rtol=0, atol=1e-8)


@pytest.mark.parametrize("tol", [1e-2, 1e-4, 1e-6])
def test_a_loose_tolerance_is_met_too(tol):
    result = rk.evolve(du.model, t=[100], initial=initial, tol=tol, a=2, u=2)
    np.testing.assert_allclose(result["m"][0], reference.SEQUENCE[2][-1], rtol=0, atol=tol)


def test_the_spherical_quench():
    model, start, observe = rk.models.spherical_quench()
    times = [*reference.QUENCH, 200]
    energy = rk.evolve(model, t=times, initial=start, observe=observe)["energy"]
    np.testing.assert_allclose(energy, [*reference.QUENCH.values(), -ive(2, 800) / ive(1, 800)], rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    "confinement",
    [
        rk.Multiplier("g", sigma) * sigma,
        rk.grad(excess**4, sigma),
        rk.grad(sp.cosh(excess), sigma),
        rk.grad(sp.expand(u * excess**2), sigma),
        rk.grad(N ** sp.Rational(3, 2) * (sigma @ sigma / N - 1) ** 2, sigma),
        rk.grad(N * (sp.sqrt(sigma @ sigma) - sp.sqrt(N)) ** 2, sigma),
        (excess + 3 * m[0]) * sigma - 3 * m[0] * sigma / 2,
    ],
    ids=str,
)
def test_every_stiff_confinement_is_the_same_constraint(confinement):
    values = {"u": 3} if confinement.component.has(u) else {}
    result = rk.evolve(du.with_force(du.cycling - confinement), t=[2], initial=initial, backend="numpy", a=2, **values)
    np.testing.assert_allclose(result["m"][0], reference.SEQUENCE[2][2], rtol=0, atol=1e-8)


def test_a_finite_coefficient_leaves_the_norm_free():
    times = np.array([0.3, 1, 4])
    model = rk.Dynamics({sigma: A @ sigma - rk.grad(N / 4 * (sigma @ sigma / N - 1) ** 2, sigma)})
    result = rk.evolve(
        model, t=times, initial={sigma: xi[0] / 2}, observe={"rho": sigma @ sigma / N}, backend="numpy", a=2
    )
    rho = 1 / (1 + 3 * np.exp(-2 * times))
    np.testing.assert_allclose(result["rho"], rho, atol=1e-8)
    np.testing.assert_allclose(result["m"][:, 0], np.sqrt(rho) * j1(4 * times) / (2 * times), atol=1e-8)


def test_a_potential_of_strength_zero_confines_nothing():
    result = rk.evolve(du.model, t=[1], initial=initial, backend="numpy", a=0, u=0)
    np.testing.assert_allclose(result["m"][0, :3], [1, 1, 1 / 4], atol=1e-8)


@pytest.mark.parametrize(
    ("confinement", "start", "reason"),
    [
        (excess * sigma, xi[0] / 2, "0.25 N.*stable zero"),
        (-excess * sigma, xi[0], "stable zero"),
        (sp.tanh(excess) * sigma, xi[0], "bounded"),
        (sp.Max(excess, 0) * sigma, xi[0], "stable zero"),
        (excess / (1 + excess**2) * sigma, xi[0], "corrections"),
        (N * (m[0] - 1) * xi[0], xi[0], "no limit"),
        (rk.Multiplier("g", sigma) * sigma, xi[0] / 2, r"rk\.normalize"),
    ],
    ids=str,
)
def test_where_the_limit_is_not_a_constraint_it_is_refused(confinement, start, reason):
    with pytest.raises(rk.ReplicatkError, match=reason):
        rk.evolve(du.with_force(du.cycling - confinement), t=[1], initial={sigma: start}, a=2)


@pytest.mark.slow
def test_biased_patterns_a_field_two_states_and_two_matrices_match_a_large_sample():
    tau, zeta = rk.Vector("tau"), rk.Patterns("zeta", 3, values=(0, 1))
    c, nu = rk.overlap("c", zeta, sigma), zeta.index("nu")
    rates = {
        sigma: rk.Sum(zeta[nu + 1] * sp.tanh(2 * c[nu]), nu) + J @ tau / 2 - rk.Multiplier("g", sigma) * sigma,
        tau: sigma.map(lambda _: sp.cos(rk.t)) + A @ tau - tau * (tau @ sigma / N) ** 2,
    }
    mixture = (2 * sum(zeta) - sigma.map(lambda _: 3)).map(sp.sign)
    run = {
        "t": [0.5, 1.5],
        "initial": {sigma: mixture, tau: eta},
        "observe": {"q": sigma @ tau / N},
        "backend": "numpy",
        "a": 0.5,
    }
    model = rk.Dynamics(rates)
    comparison = rk.compare(rk.evolve(model, tol=1e-5, **run), rk.simulate(model, N=800, samples=12, rng=0, **run))
    assert all((abs(d) < 4 * comparison.error[name] + 0.004).all() for name, d in comparison.difference.items())
    assert comparison.max_error < 0.05


def test_two_matrices_in_one_combination_act_like_one():
    B = rk.RandomMatrix("B", "antisymmetric", scale=1.6)
    force = du.cycling - u * excess * sigma
    model = rk.Dynamics({sigma: force + (A + B) @ force})
    result = rk.evolve(model, t=[0.5, 1], initial=initial, a=1.2, u=2)
    np.testing.assert_allclose(result["m"], reference.SEQUENCE[2][:2], rtol=0, atol=1e-8)


def test_at_the_size_limit_the_error_says_how_far_the_tolerance_holds(monkeypatch):
    monkeypatch.setattr("replicatk.dynamics.lanczos.MAX_COORDINATES", 2**11)
    model = rk.Dynamics({sigma: (A + rk.RandomMatrix("B", "antisymmetric", scale=0.8)) @ sigma})
    with pytest.raises(rk.ConvergenceError, match=r"holds only up to t = .*depth 10") as caught:
        rk.evolve(
            model, t=np.linspace(0.1, 20, 200), initial={sigma: eta}, observe={"c": eta @ sigma / N}, tol=1e-6, a=0.6
        )
    times = caught.value.partial["t"].values
    assert 2 < times[-1] <= caught.value.time < 20
    np.testing.assert_allclose(caught.value.partial["c"], j1(2 * times) / times, atol=1e-6)


def test_a_limit_that_fluctuations_decide_is_refused():
    model = rk.Dynamics({sigma: rk.Sum(xi[mu] * sp.sign(m[mu]), mu) - sigma})
    with pytest.raises(rk.ConvergenceError, match="fluctuations"):
        rk.evolve(model, t=[1], initial=initial, backend="numpy")


def test_blow_up_is_reported_with_its_time():
    with pytest.raises(rk.IntegrationError, match="blows up") as caught:
        rk.evolve(rk.Dynamics({sigma: m[0] * sigma}), t=[0.5, 2], initial=initial, backend="numpy")
    assert caught.value.time == pytest.approx(1)
    np.testing.assert_allclose(caught.value.partial["m"][:, 0], [2])


class TestTruncations:
    def test_they_converge_for_a_weak_force(self):
        errors = []
        for order in (2, 8, 24):
            result = rk.evolve(exact.truncate(order), t=reference.SEQUENCE_TIMES[:4], initial=initial, a=0.5, u=2)
            errors.append(np.abs(result["m"].values - reference.SEQUENCE[0.5][:4]).max())
        assert errors[0] > 1e-3 > errors[1] > 1e-8 > errors[2]

    @pytest.mark.parametrize("order", [2, 4, 32])
    def test_they_raise_on_leaving_their_bounds(self, order):
        with pytest.raises(rk.TruncationError, match="Lanczos") as caught:
            rk.evolve(exact.truncate(order), t=np.linspace(0, 40, 81), initial=initial, a=2, u=2)
        assert (caught.value.partial["m"] ** 2).sum("pattern").max() < 1.03

    def test_the_printed_equations_approach_the_result_as_n_grows(self):
        weak = exact.truncate(2).thermodynamic_limit()
        limit = rk.evolve(weak, t=[3], initial=initial, a=0.5, u=2)["m"].values[0]
        start = np.append(np.outer([1, 0, -0.25], np.eye(10)[0]), 1)
        rates = rk.generate(weak, "numpy").bind(N=10**6, a=0.5, u=2)
        np.testing.assert_allclose(
            solve_ivp(rates, (0, 3), start, "Radau", rtol=1e-8, atol=1e-10).y[:10, -1], limit, atol=1e-6
        )

    def test_for_one_sample_they_converge_to_it(self):
        run = {"t": [3], "initial": initial, "disorder": rk.draw_disorder(du.model, N=300, rng=0, a=0.3), "u": 2}
        assert rk.compare(rk.evolve(exact.truncate(16), **run), rk.simulate(du.model, tol=1e-8, **run)).max_error < 1e-7


def test_one_dense_sample_agrees_with_its_simulation():
    disorder = rk.draw_disorder(du.model, N=1000, rng=0, a=2)
    run = {"t": np.linspace(0, 20, 41), "initial": initial, "disorder": disorder, "a": 2, "u": 2}
    theory = rk.evolve(du.model, **run)
    assert 10 * theory.attrs["depth"] < 1000  # a true closure, not the whole space
    assert rk.compare(theory, rk.simulate(du.model, tol=1e-7, **run)).max_error < 1e-6


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"N": 100}, "N = ∞"),
        ({"disorder": {xi: np.ones((10, 20))}}, "lacks `A`"),
        ({"initial": {sigma: np.ones(20)}}, "start as an expression"),
        ({"observe": {"state": sigma}}, "is a vector"),
        ({"observe": {"total": sigma @ sigma}}, "divide it by"),
        ({"tol": 0}, "between"),
    ],
)
def test_bad_requests(arguments, reason):
    with pytest.raises(rk.ReplicatkError, match=reason):
        rk.evolve(du.model, **{"t": [1], "initial": initial, "a": 2, "u": 2, **arguments})


def test_float_exponents_count_their_powers_of_n():
    def run(root):
        model = rk.Dynamics({sigma: du.cycling - rk.grad((root(sigma @ sigma) - sp.sqrt(N)) ** 2, sigma)})
        return rk.evolve(model, t=[1], initial=initial, backend="numpy")["m"]

    np.testing.assert_allclose(run(lambda x: x**0.5), run(sp.sqrt), atol=1e-10)


@pytest.mark.parametrize(
    ("pulse", "area"),
    [
        (sp.Piecewise((1, (rk.t > 53) & (rk.t < 53.001)), (0, True)), 0.001),
        (sp.Heaviside(0.01 - sp.Abs(rk.t - 500)), 0.02),
        (sp.Piecewise((1, sp.Mod(rk.t, 300) < 0.01), (0, True)), 0.04),
        (sp.exp(-((rk.t - 53) ** 2) * 10**4), np.sqrt(np.pi) / 100),
        (rk.Sum(sp.Max(0, 1 - 100 * sp.Abs(rk.t - 7 * (mu + 1))), mu), 0.1),
    ],
    ids=str,
)
def test_a_short_pulse_is_not_stepped_over(pulse, area):
    model, run = rk.Dynamics({sigma: pulse * xi[0]}), {"t": [1000], "initial": initial, "backend": "numpy"}
    assert rk.evolve(model, **run)["m"][0, 0] == pytest.approx(1 + area, abs=1e-8)
    assert rk.simulate(model, disorder={xi: np.ones((10, 3))}, **run)["m"][0, 0, 0] == pytest.approx(1 + area, abs=1e-5)


@pytest.mark.parametrize("close", [lambda model: model, rk.hierarchy])
def test_a_potential_that_turns_repulsive_ends_the_run(close):
    model = rk.Dynamics({sigma: -sp.cos(rk.t) * excess * sigma})
    with pytest.raises(rk.IntegrationError, match="repelling") as caught:
        rk.evolve(close(model), t=[1, 2], initial=initial, backend="numpy")
    assert caught.value.time == pytest.approx(np.pi / 2, abs=0.02)


def test_two_states_with_different_stiff_potentials():
    tau = rk.Vector("tau")

    def run(first, second):
        model = rk.Dynamics({sigma: du.cycling + tau - first, tau: sigma - second})
        return rk.evolve(model, t=[1], initial={sigma: xi[0], tau: xi[1]}, backend="numpy")["m"]

    soft = run(rk.grad(N * (sp.sqrt(sigma @ sigma) - sp.sqrt(N)) ** 2, sigma), rk.grad((tau @ tau - N) ** 2, tau))
    np.testing.assert_allclose(soft, run(rk.Multiplier("g", sigma) * sigma, rk.Multiplier("h", tau) * tau), atol=1e-8)


@pytest.mark.parametrize(
    ("rate", "arguments"),
    [
        (xi[0] * sp.sign(xi[0] @ xi[1]) ** 2, {}),
        (-sigma, {"initial": {sigma: xi[0] * sp.Heaviside(xi[0] @ xi[0] - N)}}),
        (-sigma, {"observe": {"positive": sp.Piecewise((1, m[1] > 0), (0, True))}}),
    ],
)
def test_what_stays_random_at_infinite_size_is_refused(rate, arguments):
    with pytest.raises(rk.ReplicatkError, match="fluctuations"):
        rk.evolve(rk.Dynamics({sigma: rate}), **{"t": [1], "initial": initial, "backend": "numpy", **arguments})


@pytest.mark.parametrize(("seed", "tol"), [(1e-6, 1e-8), (1e-8, 1e-6), (1e-10, 1e-8)])
def test_a_tiny_component_grows_at_the_right_rate(seed, tol):
    times = np.linspace(0, 3 - np.log(seed), 50)
    model = rk.Dynamics({sigma: xi[0] * (m[0] - m[0] ** 3)})
    result = rk.evolve(model, t=times, initial={sigma: xi[1] + seed * xi[0]}, tol=tol, backend="numpy")
    np.testing.assert_allclose(result["m"][:, 0], (1 + (seed**-2 - 1) * np.exp(-2 * times)) ** -0.5, rtol=0, atol=tol)
