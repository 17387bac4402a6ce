"""Fixed disorder."""

from dataclasses import replace

import numpy as np
import pytest
import sympy as sp
from hypothesis import example, given, settings
from scipy import integrate

import replicatk as rk
from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.ladder import ladder_at
from replicatk.simulation.equilibrium.launching.on_cpu import finished
from replicatk.simulation.equilibrium.problem import read_problem
from replicatk.simulation.equilibrium.runs import SamplerRun
from replicatk.simulation.equilibrium.system import SampledSystem
from replicatk.verify.strategies import hamiltonians
from replicatk.verify.strategies.random_hamiltonians import RandomHamiltonian
from tests.finite_models import deviations

pytestmark = pytest.mark.filterwarnings("error::replicatk.SamplingWarning")

sk, hopfield = rk.models.sherrington_kirkpatrick(), rk.models.hopfield()
s, xi = rk.Spins("s"), rk.Patterns("xi", sp.Symbol("alpha", nonnegative=True) * rk.N, values=(-1, 1))


def test_energy_changes_on_the_sphere_equal_those_of_the_hamiltonian():
    drawn = RandomHamiltonian(None, ("matrix", "tensor 2", "tensor 4", "site term", "quartic", "sequence", "wall"))
    test_energy_changes_equal_those_of_the_hamiltonian.hypothesis.inner_test(drawn)


@pytest.mark.slow
@settings(max_examples=7)
@given(hamiltonians(values=((-1, 1), (-1, 0.5, 2), None)))
def test_energy_changes_equal_those_of_the_hamiltonian(drawn):
    """A chain adds up the changes of its moves, and is never told its energy again."""
    point = {"size": 6, "temperature": 5, "n": 0, "rng": 1, "disorder": None, "params": None}
    system = SampledSystem(read_problem(drawn.hamiltonian, keywords=drawn.parameters, **point))
    disorder = rk.draw_disorder(drawn.hamiltonian, N=6, rng=1, **drawn.parameters)
    run, ladder = SamplerRun(system, 0, 0), replace(ladder_at(system, [0.6, 0.1]), reflects=False)
    model, visited = run.model(), set()
    states = run.states(model, ladder)
    for _ in range(20):
        finished(run.measuring(model, ladder, states, run.watch(states), 1, 1))
        flat = states.reshape(4, -1)
        tracked = np.where(flat[:, at.VIOLATIONS], np.inf, flat[:, at.COUPLING] + flat[:, at.REST])
        np.testing.assert_allclose(tracked, drawn.energies(flat[:, -6:], disorder), atol=1e-11)
        visited |= set(map(tuple, flat[:, -6:]))
    assert len(visited) > 15
    if drawn.values is None:
        np.testing.assert_allclose((flat[:, -6:] ** 2).sum(axis=1), 6)


@pytest.mark.slow
@settings(max_examples=4)
@given(hamiltonians())
@example(RandomHamiltonian((-1, 1), ("wall",)))
def test_the_distribution_matches_enumeration(drawn):
    disorder = rk.draw_disorder(drawn.hamiltonian, N=6, rng=2, **drawn.parameters)
    point = {"N": 6, "T": 0.8, "disorder": disorder, **drawn.parameters}
    result = rk.monte_carlo(drawn.hamiltonian, rng=0, samples=32, sweeps=2048, **point)
    assert max(deviations(result, rk.enumerate_states(drawn.hamiltonian, **point)).values()) < 4.5

    spins, _, p = drawn.boltzmann(6, 0.8, disorder)
    centres = result["overlap"].values
    bins = np.rint((spins @ spins.T / 6 - centres[0]) / (centres[1] - centres[0])).astype(int)
    exact = np.bincount(bins.ravel(), np.outer(p, p).ravel(), len(centres))
    assert (abs(result["P_q"] - exact) < 5 * result["P_q_error"] + 1e-4).all()
    assert abs(result["P_q"] - exact).sum() < 0.05


def test_the_sphere_against_its_exact_magnetisation():
    """On the sphere M has the density (1 − M²)^((N − 3)/2)."""
    t, size = rk.SphericalSpins("t"), 7
    result = rk.monte_carlo(rk.Hamiltonian(-0.4 * t.sum() - t.sum() ** 3 / rk.N**2), N=size, T=1.5, rng=0, sweeps=8192)
    z, first = (
        integrate.quad(lambda m, k=k: m**k * (1 - m * m) ** 2 * np.exp(size * (0.4 * m + m**3) / 1.5), -1, 1)[0]
        for k in (0, 1)
    )
    assert max(deviations(result, {"magnetization": first / z, "q": (first / z) ** 2, "q_diag": 1}).values()) < 4
    assert result["magnetization_error"] < 0.005


def test_the_samples_are_those_of_enumeration_and_the_error_holds_their_spread():
    point = {"N": 10, "T": 0.9, "alpha": 0.4, "samples": 24, "rng": 4}
    result, exact = rk.monte_carlo(hopfield, sweeps=4096, **point), rk.enumerate_states(hopfield, **point)
    assert abs(result["energy"] - exact["energy"]) < 0.2 * exact["energy_error"]
    assert result["energy_error"] == pytest.approx(float(exact["energy_error"]), rel=0.1)
    np.testing.assert_allclose(result["m_squared"], exact["m_squared"], atol=0.005)


def test_tempering_reaches_what_one_chain_cannot_and_that_says_so():
    point = {"T": 0.12, "h": 0.1, "disorder": rk.draw_disorder(sk, N=22, rng=6)}
    result = rk.monte_carlo(sk, rng=0, sweeps=2048, **point)
    assert result.attrs["rungs"] > 2 and result["equilibrated"]
    assert max(deviations(result, rk.enumerate_states(sk, **point)).values()) < 4
    with pytest.warns(rk.SamplingWarning, match="not equilibrated"):
        assert not rk.monte_carlo(sk, rng=0, sweeps=2048, tempering=False, **point)["equilibrated"]


def test_an_ordered_phase_that_a_random_start_never_finds_is_not_missed():
    result = rk.monte_carlo(rk.Hamiltonian(-(s.sum() ** 6) / rk.N**5), N=80, T=0.8, rng=0, sweeps=256)
    assert result["energy"] == pytest.approx(-1, abs=1e-4)  # a flip costs 14 T


def test_a_basin_is_kept_or_its_loss_is_reported():
    point = {"N": 400, "T": 0.4, "initial": {s: xi[0]}, "rng": 0, "samples": 8, "sweeps": 256}
    kept = rk.monte_carlo(hopfield, alpha=0.02, **point)
    assert not kept["left_basin"] and abs(kept["m"][0] - 0.98) < 0.02 and abs(kept["m"][1:]).max() < 0.1
    with pytest.warns(rk.SamplingWarning, match="left the basin"):
        lost = rk.monte_carlo(hopfield, alpha=0.3, **point)
    assert lost["left_basin_samples"].all() and not lost["equilibrated"]


def test_spins_that_are_never_negative_can_leave_a_basin_too():
    t, eta = rk.Spins("t", (1, 2)), rk.RandomVector("eta", (1, 2))
    with pytest.warns(rk.SamplingWarning, match="left the basin"):
        rk.monte_carlo(rk.Hamiltonian(-0.1 * t.sum()), N=100, T=1, initial={t: eta}, rng=0, samples=8, sweeps=64)


def test_hebbian_couplings_are_never_formed():
    """A matrix at this size would take 320 GB."""
    start = {s: rk.Patterns("xi", 3, values=(-1, 1))[1]}
    point = {"size": 200_000, "temperature": 0.5, "n": 0, "rng": 0, "disorder": None, "keywords": {}, "params": None}
    system = SampledSystem(read_problem(rk.models.hopfield(3), initial=start, **point))
    m = SamplerRun(system, 0, 0).records(ladder_at(system, [1.0]), 2, 8)[0][1, system.layout.first_sum + 1]
    assert m == pytest.approx(np.tanh(m / 0.5), abs=1e-3) and m > 0.9


def test_threads_change_nothing():
    one, three = (rk.monte_carlo(sk, N=24, T=0.4, h=0.1, samples=9, sweeps=512, rng=5, threads=k) for k in (1, 3))
    assert one.attrs["rungs"] > 1 and one.identical(three)


@pytest.mark.parametrize(
    ("options", "error", "reason"),
    [
        ({"N": 10**6}, rk.TooLarge, r"GB.*rk\.solve"),
        ({"samples": 0}, rk.InvalidInput, "samples"),
        ({"n": -1, "sweeps": 10}, rk.InvalidInput, "duration"),
        ({"initial": [1] * 6}, rk.InvalidInput, "dict"),
        ({"initial": {s: [1, 0, 1, 1, 1, 1]}}, rk.InvalidInput, "entry 0"),
        ({"initial": {s: [1] * 5}}, rk.InvalidInput, "shape"),
        ({"initial": {s: [1] * 6}, "tempering": True}, rk.InvalidInput, "basin"),
    ],
)
def test_refusals(options, error, reason):
    with pytest.raises(error, match=reason):
        rk.monte_carlo(sk, **{"N": 6, "T": 1, "h": 0} | options)


def test_constraints_that_nothing_meets_are_refused():
    with pytest.raises(rk.NoSolution, match="hard constraints"):
        rk.monte_carlo(rk.models.perceptron(False), N=5, T=1, alpha=4, kappa=0.5, rng=0, samples=8, sweeps=64)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::replicatk.SamplingWarning")
@pytest.mark.parametrize("samples", [None, 3, 16], ids=["one given sample", "3 samples", "16 samples"])
def test_error_bars_cover_the_truth(samples):
    point = {"N": 8, "T": 0.7, "h": 0.2} | ({} if samples else {"disorder": rk.draw_disorder(sk, N=8, rng=0)})
    exact = rk.enumerate_states(sk, rng=999, samples=samples and 200_000, **point)
    results = [rk.monte_carlo(sk, rng=seed, samples=samples, sweeps=256, **point) for seed in range(150)]
    scores = np.array(
        [list(deviations(result, {x: exact[x] for x in ("energy", "q", "q2")}).values()) for result in results]
    )
    assert (abs((scores < 1).mean(axis=0) - 0.68) < 0.12).all()
    assert ((scores < 2).mean(axis=0) > (0.8 if samples == 3 else 0.89)).all()
    assert np.mean([result["equilibrated"] for result in results]) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hamiltonian", "sizes", "point"),
    [
        (rk.models.ghatak_sherrington(), (40, 120), {"T": 1, "h": 0.3, "D": 0.2}),
        (rk.models.perceptron(), (20, 40), {"T": 1, "alpha": 0.6, "kappa": 0}),
        (rk.models.p_spin(2, spherical=True), (30, 90), {"T": 1.2, "h": 0.7}),
    ],
    ids=["three states", "perceptron", "spherical 2-spin"],
)
def test_large_systems_approach_the_theory(hamiltonian, sizes, point):
    theory = rk.solve(rk.replicate(hamiltonian).ansatz(steps=0), **point)
    comparison = rk.compare(theory, [rk.monte_carlo(hamiltonian, N=size, rng=size, **point) for size in sizes])
    for name, difference in comparison.difference.items():
        assert (abs(difference) <= 4 * comparison.error[name] + 0.003).all(), comparison
    assert comparison.error["q"] < 0.03
