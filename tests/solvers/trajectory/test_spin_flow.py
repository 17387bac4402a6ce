"""The overlap flow and map of discrete spins."""

import numpy as np
import pytest
import scipy.special
import sympy as sp
from scipy.integrate import quad

import replicatk as rk
from replicatk import N, T, t
from tests import reference

s, eta = rk.Spins("s"), rk.RandomVector("eta")
xi = rk.Patterns("xi", 3, values=(-1, 1))
m, mu = rk.overlap("m", xi, s), xi.index("mu")
hebbian = rk.Sum(xi[mu] * m[mu], mu)
NUMPY = {"backend": "numpy"}


def test_the_nonreciprocal_hopfield_model(backend):
    model, initial, _ = rk.models.nonreciprocal_hopfield()
    result = rk.evolve(model, t=[5], initial=initial, j=1.3, k=0.3, T=1, backend=backend)
    np.testing.assert_allclose(result["m"][0], reference.NONRECIPROCAL_AT_5, atol=1e-8)


def test_its_period():
    model, initial, _ = rk.models.nonreciprocal_hopfield()
    found = rk.cycle(rk.evolve(model, t=np.linspace(0, 150, 601), initial=initial, j=1.3, k=0.3, T=1, **NUMPY))
    assert (found.order, found.signs) == ((0, 1, 0, 1), (1, 1, -1, -1))
    assert found.period == pytest.approx(reference.NONRECIPROCAL_PERIOD, abs=1e-6)


@pytest.mark.slow
def test_its_simulation():
    model, initial, _ = rk.models.nonreciprocal_hopfield()
    result = rk.simulate(model, t=np.arange(151), initial=initial, N=40_000, samples=10, rng=0, j=1.3, k=0.3, T=1)
    early, found = result["m"].sel(t=5), rk.cycle(result)
    assert (abs(early.mean("sample") - reference.NONRECIPROCAL_AT_5) < 3 * early.std("sample") / 3).all()
    assert abs(found.period - reference.NONRECIPROCAL_PERIOD) < 3 * 4 * found.error < 0.5


def test_the_printed_map_and_its_code(backend):
    model = rk.SpinDynamics(
        s, hebbian + 0.4 * rk.Sum(xi[mu + 1] * rk.delayed(m[mu], sp.Heaviside(2 - t)), mu), T, "parallel"
    )
    assert m[mu] in rk.hierarchy(model).equations
    signs = np.array(np.meshgrid(*[[-1, 1]] * 3)).reshape(3, -1)
    past = [np.zeros(3), np.eye(3)[0]]
    for _ in range(6):
        past.append(signs @ np.tanh((past[-1] + 0.4 * np.roll(past[-1] + past[-2], 1)) @ signs / 0.3) / 8)
    result = rk.evolve(model, t=np.arange(7), initial={s: xi[0]}, T=0.3, backend=backend)
    np.testing.assert_allclose(result["m"], past[1:], atol=1e-13)


def test_generated_code_for_a_flow():
    code = rk.generate(rk.hierarchy(rk.SpinDynamics(s, hebbian, T)), "numpy")
    assert code.variables == [m[mu]]
    np.testing.assert_allclose(code(0, [0.5, 0, 0], T=0.25), [np.tanh(2) - 0.5, 0, 0], atol=1e-15)


@pytest.mark.parametrize("temperature", [0, 0.05, 0.7])
def test_gaussian_patterns_a_random_field_and_a_noisy_start(temperature):
    zeta = rk.Patterns("zeta", 2)
    n, nu = rk.overlap("n", zeta, s), zeta.index()
    model = rk.SpinDynamics(s, rk.Sum(zeta[nu + 1] * n[nu], nu) + eta / 2 + m[0] * xi[0], T, "parallel")
    start = (zeta[0] + xi[0] / 2).map(sp.sign)
    result = rk.evolve(model, t=[0, 1], initial={s: start}, T=temperature, **NUMPY)
    first, second = np.sqrt(2 / np.pi) * np.exp(-1 / 8), scipy.special.erf(8**-0.5)
    spread = np.hypot(first, 0.5)

    def mean(power):
        def integrand(z):
            return z**power * np.tanh((second + spread * z) / (temperature or 1e-9)) * np.exp(-z * z / 2)

        return quad(integrand, -9, 9, points=[-second / spread])[0] / np.sqrt(2 * np.pi)

    np.testing.assert_allclose(result["n"], [[first, 0], [0, first / spread * mean(1)]], atol=1e-8)
    np.testing.assert_allclose(result["m"][:, 0], [second, mean(0)], atol=1e-8)


@pytest.mark.parametrize(
    ("update", "temperature", "values"),
    [
        ("parallel", 0, (-1, 1)),
        pytest.param("parallel", 0.3, (-1, 0, 1), marks=pytest.mark.slow),
        pytest.param("glauber", 0, (-1, 1), marks=pytest.mark.slow),
        pytest.param("glauber", 0.3, (-1, 0, 1), marks=pytest.mark.slow),
    ],
)
def test_theory_and_simulation_agree(update, temperature, values):
    spins, sparse = rk.Spins("s", values), rk.Patterns("zeta", 2, values=(-1, 0, 0, 1))
    n, activity = rk.overlap("m", xi, spins), spins @ spins / N
    field = (
        rk.Sum(xi[mu] * n[mu] + 1.3 * xi[mu + 1] * rk.delayed(n[mu], t * sp.exp(-t) * (1 + sp.cos(t)) / 2), mu)
        + sparse[1] * rk.delayed(n[0] * activity, 1 / (1 + t) ** 2)
        + eta * (1 + sp.sin(t)) / 5
        - 3 / N * spins
    )
    model = rk.SpinDynamics(spins, field, T, update)
    run = {"t": np.arange(9), "initial": {spins: xi[0]}, "observe": {"activity": activity}, "T": temperature}
    run |= NUMPY if update == "parallel" else {}
    theory, simulation = rk.evolve(model, tol=1e-5, **run), rk.simulate(model, N=500_000, rng=0, **run)
    assert theory["m"][:, 1].max() > 0.3
    assert rk.compare(theory, simulation).max_error < 0.03


@pytest.mark.parametrize("kernel", ["exponential", "box"])
def test_a_sample_with_every_combination_of_signs_follows_the_map_exactly(kernel):
    model, initial, _ = rk.models.delayed_sequence(kernel=kernel)
    run = {"t": np.arange(150), "initial": initial, "lam": 1.5, "tau": 8, **NUMPY}
    signs = np.array(np.meshgrid(*[[-1, 1]] * 10)).reshape(10, -1)
    theory = rk.evolve(model, **run)
    assert rk.compare(theory, rk.simulate(model, disorder={"xi": signs}, **run)).max_error < 1e-14
    assert rk.cycle(theory).order == tuple(range(10))


def test_glauber_updates_at_temperature_zero():
    """The spins leave the first pattern when the memory 2(1 − exp(−t)) has reached its overlap."""
    field = hebbian + 2 * xi[1] * rk.delayed(m[0], sp.exp(-t))
    result = rk.evolve(rk.SpinDynamics(s, field), t=[0.5, 1], initial={s: xi[0]}, **NUMPY)
    np.testing.assert_allclose(result["m"], [[1, 0, 0], [2 / np.e, 1 - 2 / np.e, 0]], atol=1e-8)


@pytest.mark.parametrize("update", ["parallel", "glauber"])
def test_a_tie_that_fluctuations_decide_is_refused(update):
    start = (xi[0] + xi[1] + eta / 100).map(sp.sign)
    with pytest.raises(rk.ConvergenceError, match="fluctuations decide"):
        rk.evolve(rk.SpinDynamics(s, hebbian, update=update), t=[2], initial={s: start}, **NUMPY)


@pytest.mark.parametrize("temperature", [0.02, 1e-6])
def test_gaussian_patterns_at_a_low_temperature(temperature):
    zeta = rk.Patterns("zeta", 1)
    model = rk.SpinDynamics(s, zeta[0] * rk.overlap("m", zeta, s)[0], temperature, "parallel")
    slope = np.sqrt(2 / np.pi) / temperature
    lost = quad(lambda u: u * (1 - np.tanh(u)) * np.exp(-((u / slope) ** 2) / 2), 0, 40)[0] / slope**2
    result = rk.evolve(model, t=[1], initial={s: zeta[0].map(sp.sign)}, **NUMPY)
    assert result["m"].item() == pytest.approx(np.sqrt(2 / np.pi) * (1 - lost), abs=1e-8)


@pytest.mark.parametrize("temperature", [0.5, 2])
def test_a_gaussian_field_that_is_wider_or_narrower_than_the_temperature(temperature):
    model = rk.SpinDynamics(s, xi[0] + eta, temperature, "parallel")
    expected = quad(lambda z: np.tanh((1 + z) / temperature) * np.exp(-z * z / 2), -9, 9)[0] / np.sqrt(2 * np.pi)
    assert rk.evolve(model, t=[1], initial={s: xi[0]}, **NUMPY)["m"][0, 0] == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("values", [(1, -1), (-1, 0, 1)])
def test_cooling_to_zero_in_a_gaussian_field(values):
    spins, zeta = rk.Spins("s", values=values), rk.Patterns("zeta", 1)
    model = rk.SpinDynamics(spins, 3 * zeta[0], sp.Max(0, 0.05 - t / 10), "parallel")
    result = rk.evolve(model, t=[1, 2], initial={spins: zeta[0].map(sp.sign)}, **NUMPY)

    def weighted(z):
        return 2 * z * (scipy.special.softmax(60 * z * np.array(values)) @ values) * np.exp(-z * z / 2)

    expected = np.array([quad(weighted, 0, 9, points=[0.05, 0.5])[0], 2]) / np.sqrt(2 * np.pi)
    np.testing.assert_allclose(result["m"][:, 0], expected, atol=1e-8)


def test_the_hebbian_diagonal_does_not_matter():
    run = {"t": [2], "initial": {s: (xi[0] + 2 * eta).map(sp.sign)}, **NUMPY}
    whole, without = (rk.evolve(rk.SpinDynamics(s, field), **run)["m"] for field in (hebbian, hebbian - 3 * s / N))
    expected = 1 - (1 - scipy.special.erf(8**-0.5)) * np.exp(-2)
    np.testing.assert_allclose([whole[0], without[0]], [[expected, 0, 0]] * 2, atol=1e-8)


def test_a_tie_that_a_self_coupling_decides_is_refused():
    """Where the pattern is 0, the field is −s/N alone. That empties a site, where a true tie leaves it to chance."""
    units, sparse = rk.Spins("s", values=(0, 1)), rk.Patterns("xi", 1, values=(0, 1))
    field = sparse[0] * rk.overlap("m", sparse, units)[0]
    run = {"t": [3], "initial": {units: sparse[0]}, **NUMPY}
    tied, decided = (rk.SpinDynamics(units, h, update="parallel") for h in (field, field - units / N))
    assert rk.evolve(decided, **run)["m"].item() == pytest.approx(0.5)
    run["observe"] = {"activity": units.sum() / N}
    assert rk.evolve(tied, **run)["activity"].item() == pytest.approx(0.75)
    with pytest.raises(rk.UnsupportedModel, match="fall with 1/N"):
        rk.evolve(decided, **run)


def test_it_answers_the_calls_of_a_hierarchy():
    zeta, z = rk.Patterns("zeta", 1), sp.Symbol("z")
    flow = rk.hierarchy(rk.SpinDynamics(s, z * zeta[0] * rk.overlap("m", zeta, s)[0], 1))
    assert flow.truncate(2).thermodynamic_limit() is flow
    names = [symbol.name for symbol in sp.Tuple(*flow.equations.values()).free_symbols]
    assert len(set(names)) == len(names)
    with pytest.raises(rk.UnsupportedModel, match="no short-time series"):
        flow.short_time(2, {s: zeta[0].map(sp.sign)})


@pytest.mark.parametrize(
    ("field", "arguments", "reason"),
    [
        (hebbian + rk.RandomMatrix("J", "symmetric") @ s, {}, "matrix `J` meets discrete spins"),
        (hebbian + s / 2, {}, "at that site"),
        (hebbian + eta.map(sp.tanh), {}, "not linear in its Gaussian"),
        (rk.Patterns("zeta", N / 10)[0], {}, "grows with N"),
        (rk.Patterns("zeta", 40, values=(-1, 1))[0], {}, "limit for an average"),
        (hebbian, {"initial": {s: xi[0] / 2}}, "the spins take the values"),
        (hebbian, {"initial": {s: eta}}, "one threshold"),
        (hebbian, {"disorder": {xi: np.ones((3, 4))}}, "one finite sample"),
    ],
)
def test_what_has_no_flow_of_overlaps_is_refused(field, arguments, reason):
    run = {"t": [1], "initial": {s: xi[0]}, **NUMPY, **arguments}
    with pytest.raises(rk.ReplicatkError, match=reason):
        rk.evolve(rk.hierarchy(rk.SpinDynamics(s, field, 1)), **run)


def test_the_code_of_a_flow_takes_a_temperature_of_zero():
    model = rk.models.nonreciprocal_hopfield().model
    rates = rk.generate(rk.hierarchy(model), "numpy")(0, [0.5, 0.1], T=0, j=1, k=0.5)
    # The field 0.45 ξ⁰ + 0.35 ξ¹ has the sign of the first pattern.
    np.testing.assert_allclose(rates, [1 - 0.5, 0 - 0.1])


@pytest.mark.parametrize("values", [(-1, 0, 1), (-2, 0, 0.5, 3)])
def test_the_generated_rates_of_many_valued_spins_at_any_temperature(values):
    u, eta = rk.Spins("u", values), rk.Patterns("eta", count=1)
    field = eta[0] * rk.overlap("m", eta, u)[0] + u.map(lambda _: sp.Rational(3, 10))
    code = rk.generate(rk.hierarchy(rk.SpinDynamics(u, field, temperature=rk.T)), "numpy")
    for temperature in (0, 1e-9, 1e-4, 0.02, 0.17, 0.34, 0.36, 2):

        def integrand(z, temperature=temperature):
            shares = scipy.special.softmax(np.array(values) * (0.7 * z + 0.3) / max(temperature, 1e-100))
            return z * (shares @ values) * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)

        near = -3 / 7 + min(temperature, 0.05) * np.array([-100, -10, -1, 0, 1, 10, 100])
        mean = quad(integrand, -10, 10, points=near, epsabs=1e-12, epsrel=1e-12, limit=200)[0]
        assert code(0.0, np.array([0.7]), T=temperature)[0] == pytest.approx(mean - 0.7, abs=1e-10)
