import itertools

import numpy as np
import pytest
import scipy.special
import sympy as sp

import replicatk as rk
from replicatk import N, T, t
from tests import stream

xi, J = rk.Patterns("xi", 3, values=(-1, 1)), rk.RandomMatrix("J", "symmetric")
eta, mu, SIZE = rk.RandomVector("eta"), xi.index("mu"), 14


def written_and_by_hand(s):
    """A field with every kind of term. By hand it takes the spins, the time and the two memories."""
    m = rk.overlap("m", xi, s)
    field = (
        rk.Sum(xi[mu] * m[mu] ** 3 + xi[mu + 1] * rk.delayed(m[mu], sp.exp(-t / 2)) + J @ xi[mu] * m[mu - 1], mu)
        + J @ s * sp.cos(t)
        + (J @ s + eta).map(sp.tanh) * (s @ J @ s / N)
        - s * s.map(lambda v: v**4).sum() / N
        + eta * rk.delayed(s.sum() / N, sp.Heaviside(2.5 - t))
    )

    def by_hand(arrays, spins, time, hidden, stored):
        patterns, matrix, noise = arrays["xi"], arrays["J"], arrays["eta"]
        overlaps = patterns @ spins / SIZE
        hebbian = (overlaps**3 + np.roll(hidden, 1)) @ patterns + matrix @ (np.roll(overlaps, 1) @ patterns)
        coupled = matrix @ spins * np.cos(time) + np.tanh(matrix @ spins + noise) * (spins @ matrix @ spins) / SIZE
        return hebbian + coupled - spins * np.mean(spins**4) + noise * stored

    return field, by_hand


def heat_bath(values, field, temperature, chance):
    shares = np.cumsum(scipy.special.softmax(np.array(values) * field / max(temperature, 1e-100)))
    return values[np.searchsorted(shares[:-1], chance, side="right")]


def simulated(values, temperature, update, backend, times, kernel=None):
    s = rk.Spins("s", values)
    field, by_hand = written_and_by_hand(s)
    if kernel is not None:
        field = field.subs(sp.Heaviside(2.5 - t), kernel)
    model = rk.SpinDynamics(s, field, T, update)
    arrays, start = rk.draw_disorder(model, N=SIZE, rng=0), np.random.default_rng(0).choice(values, SIZE) * 1.0
    run = {"t": times, "initial": {s: start}, "disorder": arrays, "observe": {"s": s}, "rng": 5, "backend": backend}
    return rk.simulate(model, T=temperature, **run)["s"].values[0], arrays, start, by_hand


def check_parallel(values, temperature, backend):
    found, arrays, spins, by_hand = simulated(values, temperature, "parallel", backend, np.arange(1, 9))
    past = []
    for step, state in enumerate(found):
        # A state is held for one unit of time, and the update at its end sees all of that unit.
        past.insert(0, spins)
        hidden = sum(2 * (np.exp(-k / 2) - np.exp(-(k + 1) / 2)) * arrays["xi"] @ x / SIZE for k, x in enumerate(past))
        stored = sum(weight * x.mean() for weight, x in zip([1, 1, 0.5], past, strict=False))
        pairs = zip(by_hand(arrays, spins, step, hidden, stored), stream.uniforms(5, 0, step, 0, SIZE), strict=False)
        spins = np.array([heat_bath(values, field, temperature, chance) for field, chance in pairs], float)
        np.testing.assert_array_equal(state, spins)


def test_parallel_updates_on_every_backend(backend):
    check_parallel((-1, 0, 2), 0.7, backend)


@pytest.mark.parametrize(("values", "temperature"), [((-1, 1), 0), ((-1, 1), 0.5), ((0, 1), 0.5), ((-1, 0, 1), 0)])
def test_parallel_updates(values, temperature):
    check_parallel(values, temperature, "numpy")


@pytest.mark.parametrize(
    ("values", "temperature", "backend"), [((-1, 0, 2), 0.7, "numba"), ((-1, 1), 0, "numpy"), ((0, 1), 0.5, "numpy")]
)
def test_glauber_updates(values, temperature, backend):
    found, arrays, spins, by_hand = simulated(values, temperature, "glauber", backend, np.arange(1, 9) / 2, sp.exp(-t))
    hidden, stored = np.zeros(3), 0
    for index in range(4 * SIZE):
        where, chance = stream.uniforms(5, 0, index // SIZE, 0, 2 * SIZE)[2 * (index % SIZE) :][:2]
        # A state is held for the time 1/N, and the update at its end sees all of that time.
        hidden += (2 * arrays["xi"] @ spins / SIZE - hidden) * -np.expm1(-1 / (2 * SIZE))
        stored += (spins.mean() - stored) * -np.expm1(-1 / SIZE)
        field = by_hand(arrays, spins, index / SIZE, hidden, stored)[int(where * SIZE)]
        spins[int(where * SIZE)] = heat_bath(values, field, temperature, chance)
        if (index + 1) % (SIZE // 2) == 0:
            np.testing.assert_array_equal(found[index // (SIZE // 2)], spins)


@pytest.mark.slow
def test_glauber_updates_reach_the_boltzmann_distribution():
    s = rk.Spins("s", (-1, 0, 1))
    energy = -(s @ J @ s) / 2 - eta @ s / 2
    model = rk.SpinDynamics(s, -rk.grad(energy, s), temperature=0.8)
    arrays = rk.draw_disorder(model, N=3, rng=1)
    run = {"initial": {s: [0, 0, 0]}, "disorder": arrays, "observe": {"s": s}, "rng": 0}
    found = rk.simulate(model, t=np.arange(1, 20_001) * 8, **run)["s"].values[0]
    states = np.array(list(itertools.product((-1, 0, 1), repeat=3)))
    law = scipy.special.softmax((np.sum(states @ arrays["J"] * states, axis=1) + states @ arrays["eta"]) / 2 / 0.8)
    counts = np.bincount(((found + 1) @ [9, 3, 1]).astype(int), minlength=27)
    assert scipy.stats.chisquare(counts, law * len(found)).pvalue > 0.01


@pytest.mark.parametrize("update", ["parallel", "glauber"])
def test_rounding_does_not_decide_a_tie(update):
    s, ones = rk.Spins("s"), rk.Spins("s").map(lambda _: 1)
    a, b, c = sp.symbols("a b c")
    field = a * xi[0] + b * xi[1] - c * xi[2]
    run = {"initial": {s: ones}, "disorder": {xi: np.ones((3, 1000))}, "rng": 0, "backend": "numpy"}
    found = rk.simulate(rk.SpinDynamics(s, field, update=update), t=[4], a=0.1, b=0.2, c=0.3, **run)
    assert abs(found["m"][0, 0, 0]) < 0.12
    found = rk.simulate(rk.SpinDynamics(s, field, update=update), t=[4], a=1e-21, b=2e-21, c=4e-21, **run)
    assert found["m"][0, 0, 0] < -0.9


def test_many_patterns_and_a_matrix_alone():
    s, many = rk.Spins("s"), rk.Patterns("xi", sp.Symbol("alpha") * N, values=(-1, 1))
    m, nu = rk.overlap("m", many, s), many.index()
    model = rk.SpinDynamics(s, rk.Sum(many[nu] * m[nu], nu) - many.count / N * s, update="parallel")
    run = {"t": [1], "initial": {s: many[0]}, "N": 2000, "samples": 4, "rng": 0, "backend": "numpy"}
    # The first step of the Hopfield model is exactly erf(1/√(2α)).
    assert rk.simulate(model, alpha=0.5, **run)["m"][:, 0, 0].mean() == pytest.approx(scipy.special.erf(1), abs=0.02)
    run["initial"] = {s: np.ones(2000)}
    assert abs(rk.simulate(rk.SpinDynamics(s, J @ s, update="parallel"), **run)["magnetization"].mean()) < 0.06


def test_glauber_updates_say_that_they_stay_on_the_cpu():
    model, initial, _ = rk.models.nonreciprocal_hopfield()
    with pytest.raises(rk.UnsupportedModel, match="on the CPU"):
        rk.simulate(model, t=[1], initial=initial, N=10, j=1, k=0, T=1, backend="cupy")


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"t": [0.5]}, "whole times"),
        ({"dt": 0.1, "method": "euler"}, "leave `method`"),
        ({"initial": {"s": np.arange(10) % 2}}, "entry 0, but the spins take"),
        ({"matrix": "tridiagonal"}, "discrete"),
    ],
)
def test_bad_arguments_name_the_cause(arguments, reason):
    model, initial, _ = rk.models.delayed_sequence()
    with pytest.raises(rk.InvalidInput, match=reason):
        rk.simulate(
            model, **{"t": [1], "initial": initial, "N": 10, "lam": 1, "tau": 8, "backend": "numpy", **arguments}
        )


@pytest.mark.parametrize("update", ["parallel", "glauber"])
def test_a_field_of_nan_is_reported(update):
    s = rk.Spins("s")
    model = rk.SpinDynamics(s, xi[0] * sp.sqrt(2.5 - t), update=update)
    with pytest.raises(rk.IntegrationError, match="NaN") as caught:
        rk.simulate(model, t=[1, 5], initial={s: xi[0]}, N=10, backend="numpy")
    assert 2.5 <= caught.value.time <= 3


def test_a_high_power_of_an_overlap_does_not_overflow():
    s = rk.Spins("s")
    model = rk.SpinDynamics(s, rk.Sum(xi[mu] * rk.overlap("m", xi, s)[mu] ** 201, mu))
    assert rk.simulate(model, t=[1], initial={s: xi[0]}, N=100, rng=0, backend="numpy")["m"][0, 0, 0] == 1


@pytest.mark.parametrize("backend", ["numpy", pytest.param("numba", marks=pytest.mark.slow)])
@pytest.mark.parametrize("orders", [(1, 3), (2, 4), (9, 3)])
def test_glauber_updates_with_tensors(orders, backend):
    """The energy of the second tensor stands in the field too, so that one is needed at all sites."""
    s, size, values = rk.Spins("s", (-1, 0, 2)), 10, (-1, 0, 2)
    first, second = (rk.RandomTensor(name, order) for name, order in zip("KL", orders, strict=True))
    model = rk.SpinDynamics(s, rk.grad(first(s) + second(s) + second(s) ** 2 / N, s), 0.9)
    arrays, spins = rk.draw_disorder(model, N=size, rng=0), np.random.default_rng(0).choice([-1.0, 2.0], size)
    run = {"t": [1, 2, 3], "initial": {s: spins.copy()}, "disorder": arrays, "observe": {"s": s}, "backend": backend}
    found = rk.simulate(model, rng=5, **run)["s"].values[0]

    def energy(name, order, state):
        return arrays[name] @ state[np.array(list(itertools.combinations(range(size), order)))].prod(axis=1)

    for index in range(3 * size):
        where, chance = stream.uniforms(5, 0, index // size, 0, 2 * size)[2 * (index % size) :][:2]
        is_updated = np.arange(size) == int(where * size)
        slopes = [
            energy(name, order, np.where(is_updated, 1, spins)) - energy(name, order, np.where(is_updated, 0, spins))
            for name, order in zip("KL", orders, strict=True)
        ]
        field = slopes[0] + slopes[1] * (1 + 2 * energy("L", orders[1], spins) / size)
        spins[is_updated] = heat_bath(values, field, 0.9, chance)
        if (index + 1) % size == 0:
            np.testing.assert_array_equal(found[index // size], spins)
