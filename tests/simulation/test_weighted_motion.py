"""`weights=` in the drawing of disorder, in the theory of a motion and in its simulation."""

import itertools

import numpy as np
import pytest
import sympy as sp
from scipy.integrate import quad
from scipy.special import softmax

import replicatk as rk

a, b, h = sp.symbols("a b h")


def retrieval(spins, patterns, update="glauber", noise=0):
    m, mu = rk.overlap("m", patterns, spins), patterns.index("mu")
    field = rk.Sum(patterns[mu] * m[mu], mu) + noise * rk.RandomVector("eta")
    return rk.SpinDynamics(spins, field, temperature=rk.T, update=update)


def test_entries_are_drawn_by_their_weights_and_change_little_with_them():
    s, xi = rk.Spins("s"), rk.Patterns("xi", 2, values=(0, 1), weights=(1 - a, a))
    for model in (retrieval(s, xi), rk.Hamiltonian(-(xi[0] @ s))):
        drawn = {x: rk.draw_disorder(model, N=20000, rng=0, a=x)["xi"] for x in (0, 0.49, 0.5, 1)}
        assert {x: entries.mean() for x, entries in drawn.items()} == pytest.approx({x: x for x in drawn}, abs=0.008)
        assert not drawn[0].any()
        assert (drawn[0.49] <= drawn[0.5]).all()
    with pytest.raises(rk.InvalidInput, match=r"at a = 1.2, `xi` has the weight -0.2"):
        rk.draw_disorder(model, N=4, a=1.2)


def test_a_flow_with_weights_is_that_with_repeated_values():
    s, found = rk.Spins("s"), []
    laws = [{"values": (-1, 3), "weights": (1 - a, a)}, {"values": (-1, -1, -1, 3)}]
    for law, point in zip(laws, [{"a": 0.25}, {}], strict=True):
        xi = rk.Patterns("xi", 2, **law)
        start = {s: xi[0].map(sp.sign)}
        found.append(rk.evolve(retrieval(s, xi), t=[1, 3], initial=start, T=2, backend="numpy", **point)["m"])
    np.testing.assert_allclose(*found, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("values", [(1, -2), (-1, 0, 2)])
def test_one_update_is_the_heat_bath_with_the_prior(values, backend):
    weights = (a, 1 - a) if len(values) == 2 else (a, (1 - a) / 4, 3 * (1 - a) / 4)
    s, eta = rk.Spins("s", values, weights), rk.RandomVector("eta")
    model = rk.SpinDynamics(s, eta + eta.map(lambda _: h), temperature=rk.T, update="parallel")
    run = {"t": [1], "initial": {s: eta.map(lambda _: values[0])}, "observe": {"mean": s.sum() / rk.N}, "h": 0.4}
    for temperature, share in itertools.product((2, 0.2, 0), (0.1, 0, 1)):
        prior = np.array([float(weight.subs(a, share)) for weight in weights])
        possible = np.array(values)[prior > 0]

        def mean(z, temperature=temperature, prior=prior[prior > 0], possible=possible):
            law = softmax(possible * (0.4 + z) / max(temperature, 1e-12) + np.log(prior))
            return law @ possible * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)

        expected = quad(mean, -9, 9, points=[-0.4], epsabs=1e-12, limit=200)[0]
        point = {"T": temperature, "a": share}
        assert rk.evolve(model, **run, **point, backend="numpy")["mean"].item() == pytest.approx(expected, abs=1e-7)
        sample = rk.simulate(model, N=200_000, rng=0, **run, **point, backend=backend)
        assert sample["mean"].item() == pytest.approx(expected, abs=0.012)


@pytest.mark.slow
@pytest.mark.parametrize(("values", "weights"), [((-1, 1), (a, 1 - a)), ((-1, 0, 1, 2), (a, 0.5 - a, 0.5, 0))])
def test_glauber_updates_reach_the_weighted_boltzmann_law(values, weights):
    s, J = rk.Spins("s", values, weights), rk.RandomMatrix("J", "symmetric")
    matrix = np.array([[0, 0.8, -0.3], [0.8, 0, 0.5], [-0.3, 0.5, 0]])
    states = np.array(list(itertools.product(values, repeat=3)))
    prior = np.prod(list(itertools.product([float(sp.sympify(w).subs(a, 0.2)) for w in weights], repeat=3)), axis=1)
    law = prior * np.exp(np.einsum("ki,ij,kj->k", states, matrix, states) / 2)
    run = rk.simulate(
        rk.SpinDynamics(s, J @ s, temperature=1),
        t=np.arange(10, 4000),
        initial={s: np.ones(3)},
        disorder={J: matrix},
        observe={"mean": s.sum() / rk.N},
        samples=4,
        rng=0,
        a=0.2,
    )
    assert run["mean"].mean().item() == pytest.approx(law @ states.mean(axis=1) / law.sum(), abs=0.02)


@pytest.mark.slow
def test_a_spin_in_no_field_is_drawn_from_its_prior_at_zero_temperature():
    s, mask = rk.Spins("s", (-1, 0, 1), weights=(0.1, 0.2, 0.7)), rk.RandomVector("mask", (0, -1), weights=(0.6, 0.4))
    model = rk.SpinDynamics(s, mask, update="parallel")
    run = {"t": [1], "initial": {s: mask}, "observe": {"mean": s.sum() / rk.N}, "backend": "numpy"}
    assert rk.evolve(model, **run)["mean"].item() == pytest.approx(0.6 * 0.6 - 0.4)
    assert rk.simulate(model, N=100_000, rng=0, **run)["mean"].item() == pytest.approx(0.6 * 0.6 - 0.4, abs=0.012)


@pytest.mark.slow
def test_brute_force_confirms_motions_with_weights():
    xi = rk.Patterns("xi", 2, values=(-1, 0, 2), weights=(a, b, sp.Symbol("c")))
    rk.verify.model(retrieval(rk.Spins("s", (-1, 0, 1), weights=(a, 1 - a - b, b)), xi), checks="rates")
    x, mu = rk.Vector("x"), xi.index("mu")
    report = rk.verify.model(rk.Dynamics({x: -x + rk.Sum(xi[mu] * sp.tanh(xi[mu] @ x / rk.N), mu)}))
    assert sum(result.ran for result in report.checks) > 3
