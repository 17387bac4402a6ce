"""Several vectors, species, maps, teachers and labels, against energies that are written directly in NumPy."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
import sympy as sp
from scipy.special import logsumexp, softmax

import replicatk as rk
from replicatk import N
from tests import learning_models as lm
from tests.finite_models import deviations
from tests.learning_models import J, W, c, d, eps, hidden, mu, s, s0, u, xi, y

pytestmark = pytest.mark.filterwarnings("error::replicatk.SamplingWarning")
slow = pytest.mark.slow


class Case(NamedTuple):
    expr: sp.Expr
    point: dict
    # For each vector of spins: its values, its size, and its weights.
    spins: dict
    # From the disorder and an array of configurations for each vector of spins: the energies, and the vectors of q.
    by_hand: Callable


def form(x, matrix, z):
    return np.einsum("ki,ij,kj->k", x, matrix, z)


def bipartite(x, s, b):
    return -form(s, x["W"], b) - 0.4 * (s.sum(1) + b.sum(1)), {"hidden": b, "s": s}


def potts(x, k):
    cos, sin = np.cos(2 * np.pi * k / 3), np.sin(2 * np.pi * k / 3)
    return -(form(cos, x["J"], cos) + form(sin, x["J"], sin)) / 2 - 0.5 * cos.sum(1), {str(c): cos, str(d): sin}


def student(x, s):
    fields = (x["s0"] - s) @ x["xi"].T / np.sqrt(s.shape[1])
    return ((fields + np.sqrt(0.5) * x["eps"]) ** 2).sum(1) / 2, {"s": s}


def perceptron(x, s):
    return np.where((np.sign(x["xi"] @ x["s0"]) * (s @ x["xi"].T) >= 0).all(1), 0, np.inf), {"s": s}


def dense(x, s):
    return -((s @ x["memories"].T) ** 3).sum(1) / s.shape[1] ** 2, {"s": s}


gate = rk.Spins("gate", values=(0, 1, 2), weights=(0.5, 0.3, 0.2))
gated, field = s.map(lambda a, b: a * b, gate), rk.RandomVector("field", size=lm.gamma * N)
masked = s.map(lambda a, b: a * b, lm.mask)
A, K = rk.RandomMatrix("A", symmetry=0.4), rk.RandomTensor("K", 3)
MIXED = (
    gated @ A @ s
    + s @ A @ s / 3
    + masked @ J @ s0
    + gate @ W @ hidden
    + K(s)
    + rk.Sum(sp.log(1 + sp.exp(eps[mu] * y(lm.sparse) - u(gated))) + u(s) * u(gated) / 4, mu)
    - (field @ hidden) * gate.sum() / N
)


def mixed(x, s, gate, b):
    size, gated, masked = s.shape[1], s * gate, s * x["mask"]
    u, v, teacher = (z @ x["xi"].T / np.sqrt(size) for z in (gated, s, x["t"] * x["mask"]))
    energy = form(gated, x["A"], s) + form(s, x["A"], s) / 3 + masked @ x["J"] @ x["s0"] + form(gate, x["W"], b)
    energy += s[:, list(itertools.combinations(range(size), 3))].prod(axis=2) @ x["K"]
    energy += (np.logaddexp(0, x["eps"] * teacher - u) + v * u / 4).sum(1) - (b @ x["field"]) * gate.sum(1) / size
    return energy, {"gate": gate, "hidden": b, "s": s, "mask*s": masked, "s0": 0 * s + x["s0"], "gate*s": gated}


branch = rk.Patterns("branch", lm.alpha * N, condensed=0, size=lm.gamma * N)
TREE = rk.Sum((eps[mu] - sp.tanh(u(s)) - branch[mu] @ hidden / sp.sqrt(N)) ** 2 / 2, mu) - 0.3 * s.sum()


def tree(x, s, b):
    errors = x["eps"] - np.tanh(s @ x["xi"].T / np.sqrt(s.shape[1])) - b @ x["branch"].T / np.sqrt(s.shape[1])
    return (errors**2).sum(1) / 2 - 0.3 * s.sum(1), {"hidden": b, "s": s}


LAW = {"values": (-1, 0, 1), "weights": (lm.rho / 2, 1 - lm.rho, lm.rho / 2)}
spike, signal = rk.Spins("spike", **LAW), rk.RandomVector("signal", frozen=True, **LAW)
SPIKED = (
    -sp.sqrt(lm.lam) * (spike @ J @ spike) / 2 - lm.lam * ((signal @ spike) ** 2 / 2 - (spike @ spike) ** 2 / 4) / N
)


def spiked(x, v):
    return -form(v, x["J"], v) - 4 * ((v @ x["signal"]) ** 2 / 2 - (v**2).sum(1) ** 2 / 4) / v.shape[1], {"spike": v}


active = sp.Symbol("active", positive=True)
cell = rk.Spins("cell", values=(0, 1))
code = rk.Patterns("code", lm.alpha * N, values=(-active, 1 - active), weights=(1 - active, active))
SPARSE = -N * rk.Sum(rk.overlap("m", code, cell)[mu] ** 2, mu) / (2 * active * (1 - active)) + 0.6 * cell.sum()


def sparse(x, v):
    return -((v @ x["code"].T) ** 2).sum(1) / (0.42 * v.shape[1]) + 0.6 * v.sum(1), {"cell": v}


memories = rk.Patterns("memories", lm.alpha * N**2, values=(-1, 1))
overlap, nu = rk.overlap("m", memories, s), memories.index("nu")
SIGNS = (-1, 1)
CASES = {
    "bipartite": Case(
        lm.bipartite, {"N": 8, "h": 0.4, "gamma": 0.5}, {"s": (SIGNS, 8, 1), "hidden": (SIGNS, 4, 1)}, bipartite
    ),
    "potts": Case(lm.potts, {"N": 7, "h": 0.5}, {"colour": ((0, 1, 2), 7, 1)}, potts),
    "student": Case(lm.squares(s0, s), {"N": 10, "alpha": 1.2, "delta": 0.5}, {"s": (SIGNS, 10, 1)}, student),
    "perceptron": Case(lm.binary_perceptron, {"N": 11, "alpha": 0.55}, {"s": (SIGNS, 11, 1)}, perceptron),
    "mixed": Case(
        MIXED,
        {"N": 4, "alpha": 1.25, "gamma": 0.75, "rho": 0.7},
        {"s": (SIGNS, 4, 1), "gate": ((0, 1, 2), 4, (0.5, 0.3, 0.2)), "hidden": (SIGNS, 3, 1)},
        mixed,
    ),
    "dense": Case(-N * rk.Sum(overlap[nu] ** 3, nu), {"N": 8, "alpha": 0.1}, {"s": (SIGNS, 8, 1)}, dense),
    "spiked": Case(SPIKED, {"N": 7, "lam": 4, "rho": 0.6}, {"spike": ((-1, 0, 1), 7, (0.3, 0.4, 0.3))}, spiked),
    "sparse": Case(SPARSE, {"N": 10, "alpha": 0.3, "active": 0.3}, {"cell": ((0, 1), 10, 1)}, sparse),
    "tree": Case(TREE, {"N": 8, "alpha": 0.75, "gamma": 0.5}, {"s": (SIGNS, 8, 1), "hidden": (SIGNS, 4, 1)}, tree),
}


def brute_force(case, disorder, temperature):
    """ln Z, the energy, the overlaps, and the probability and the vectors of each state."""
    sites = [(values, np.broadcast_to(w, len(values))) for values, size, w in case.spins.values() for _ in range(size)]
    states = np.array(list(itertools.product(*(values for values, _ in sites))), dtype=float)
    log_prior = np.log(list(itertools.product(*(weights for _, weights in sites)))).sum(axis=1)
    ends = np.cumsum([size for _, size, _ in case.spins.values()])
    parts = np.split(states, ends[:-1], axis=1)
    energies, vectors = case.by_hand(disorder, *parts)
    p, vectors = softmax(log_prior - energies / temperature), [vectors[name] for name in sorted(vectors)]

    def matrix(value):
        return np.squeeze([[value(x, z) if x.shape == z.shape else 0 for z in vectors] for x in vectors])

    found = {
        "energy": p[p > 0] @ energies[p > 0] / case.point["N"],
        "q": matrix(lambda x, z: np.mean((p @ x) * (p @ z))),
        "q_diag": matrix(lambda x, z: np.mean(p @ (x * z))),
        "q2": matrix(lambda x, z: np.mean((x.T * p @ x) * (z.T * p @ z))),
    }
    for name, spins in zip(case.spins, parts, strict=True):
        found["magnetization" + (f"_{name}" if len(parts) > 1 else "")] = np.mean(p @ spins)
    return logsumexp(log_prior - energies / temperature), found, p, vectors


def sample_of(case, rng=3):
    hamiltonian = rk.Hamiltonian(case.expr)
    return hamiltonian, rk.draw_disorder(hamiltonian, rng=rng, **case.point)


@pytest.mark.parametrize("name", CASES)
def test_enumeration_equals_brute_force(name):
    hamiltonian, disorder = sample_of(case := CASES[name])
    log_z, expected, _, _ = brute_force(case, disorder, 0.9)
    result = rk.enumerate_states(hamiltonian, T=0.9, samples=1, rng=3, **case.point)
    assert ("tables" in result.attrs["method"]) == (name in ("bipartite", "potts", "student", "sparse"))
    np.testing.assert_allclose(result["log_z"], log_z, rtol=1e-12)
    for quantity, value in expected.items():
        np.testing.assert_allclose(result[quantity], value, atol=1e-11, err_msg=quantity)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_monte_carlo_equals_brute_force(name):
    hamiltonian, disorder = sample_of(case := CASES[name])
    result = rk.monte_carlo(hamiltonian, T=1.3, disorder=disorder, samples=16, sweeps=2048, rng=0, **case.point)
    assert max(deviations(result, brute_force(case, disorder, 1.3)[1]).values()) < 5
    assert result["q_error"].max() < 0.02
    np.testing.assert_allclose(result["P_q"].sum("overlap"), 1)


def test_vectors_are_labelled_by_their_printed_names():
    result = rk.enumerate_states(rk.Hamiltonian(lm.potts), N=4, T=1, h=0.5, samples=2, rng=0)
    assert result["q"].dims == result["q_diag_error"].dims == ("vector", "vector2")
    assert list(result["vector"].values) == list(result["vector2"].values) == [str(c), str(d)]


def test_observables_are_thermal_averages():
    """They may be nonlinear, and may bring parameters and disorder that the Hamiltonian lacks."""
    hamiltonian, disorder = sample_of(case := CASES["perceptron"])
    _, _, p, (spins,) = brute_force(case, disorder, 1)
    probe, power = rk.RandomVector("probe"), sp.Symbol("power")
    disorder["probe"], teacher = np.arange(11.0), spins @ disorder["s0"] / 11
    observe = {
        "angle": sp.acos(s0 @ s / N),
        "margin": rk.Sum(sp.sqrt(sp.sign(y(s0)) * u(s)), mu) / N,  # it is not real in a forbidden state
        "own": sp.Abs(probe @ s / N) ** power,
    }
    margins = np.abs(spins @ disorder["xi"].T / np.sqrt(11))
    expected = {"angle": p @ np.arccos(teacher), "margin": p @ np.sqrt(margins).sum(1) / 11, "M": p @ teacher}
    expected["own"] = p @ np.abs(spins @ disorder["probe"] / 11) ** 1.5
    point = {"T": 1, "disorder": disorder, "observe": observe, "power": 1.5, **case.point}
    exact = rk.enumerate_states(hamiltonian, **point)
    assert {name: float(exact[name]) for name in expected} == pytest.approx(expected, rel=1e-11)
    sampled = rk.monte_carlo(hamiltonian, rng=0, sweeps=1024, **point)
    assert max(deviations(sampled, expected).values()) < 4 and sampled["angle_error"] < 0.01


@pytest.mark.parametrize("verb", [rk.monte_carlo, rk.enumerate_states])
@pytest.mark.parametrize("name", ["q", "energy", "u"])
def test_an_observable_cannot_take_a_name_in_use(verb, name):
    with pytest.raises(rk.InvalidInput, match=f"`{name}`.*Rename"):
        verb(rk.Hamiltonian(lm.binary_perceptron), N=5, T=1, alpha=0.4, samples=2, observe={name: s.sum()})


def test_two_copies_are_one_model_at_twice_the_n():
    a, b = rk.Spins("a"), rk.Spins("b")
    point = {"N": 5, "T": 1.5, "h": 0.5, "samples": 2000, "rng": 0}
    two = rk.enumerate_states(rk.Hamiltonian(-(a @ J @ a + b @ J @ b) / 2 - lm.h * (a + b).sum()), n=-0.5, **point)
    one = rk.enumerate_states(rk.Hamiltonian(-(a @ J @ a) / 2 - lm.h * a.sum()), n=-1, **point)
    np.testing.assert_allclose(two["f"], 2 * one["f"], rtol=1e-11)
    np.testing.assert_allclose(two["q"], np.full((2, 2), one["q"]), rtol=1e-10)
    np.testing.assert_allclose(two["q_diag"], [[1, one["q"]], [one["q"], 1]], rtol=1e-10)


def noisy_student(frozen):
    return rk.Hamiltonian(rk.Sum((y(s0) + rk.Labels("eps", xi, frozen=frozen)[mu] / sp.sqrt(2) - u(s)) ** 2 / 2, mu))


def test_frozen_labels_stay_outside_the_tilt():
    """With one spin and one pattern, ⟨⟨Zⁿ⟩⟩ at n = 1 is a Gaussian integral, and the other average a quadrature."""
    labels, weights = np.polynomial.hermite_e.hermegauss(40)
    weights, variance = weights / weights.sum(), 1 + 4 / 0.5  # of the error, where the spin is wrong, plus T, over T
    mean_z = np.exp(-(labels**2) / 2) + np.exp(-(labels**2) / (2 * variance)) / np.sqrt(variance)
    for frozen, log_moment in ((True, weights @ np.log(mean_z)), (False, np.log(weights @ mean_z))):
        result = rk.enumerate_states(noisy_student(frozen), N=1, T=0.5, n=1, alpha=1, samples=2**19, rng=0)
        assert abs(result["f"] + 0.5 * log_moment) < 3.5 * result["f_error"] < 0.06


# Independent enumerations with samples weighted by Zⁿ: the model, its point, and f with its standard error.
ENUMERATED = [
    (rk.Hamiltonian(lm.bipartite), {"N": 10, "T": 1, "h": 0.4, "gamma": 0.5, "n": 0}, -1.38906, 0.00039),
    (rk.Hamiltonian(lm.bipartite), {"N": 10, "T": 1, "h": 0.4, "gamma": 0.5, "n": -1}, -1.37519, 0.00036),
    (rk.Hamiltonian(lm.potts), {"N": 8, "T": 0.8, "h": 0.5, "n": 0}, -1.10232, 0.00041),
    (rk.Hamiltonian(lm.potts), {"N": 8, "T": 0.8, "h": 0.5, "n": -1}, -1.09076, 0.00035),
    (noisy_student(False), {"N": 6, "T": 2, "alpha": 1, "n": -0.5, "disorder": {s0: np.ones(6)}}, -0.55221, 0.0004),
]


@slow
@pytest.mark.parametrize(("hamiltonian", "point", "f", "error"), ENUMERATED)
def test_the_free_energy_matches_independent_enumerations(hamiltonian, point, f, error):
    result = rk.enumerate_states(hamiltonian, samples=8192, rng=0, **point)
    assert deviations(result, {"f": f, "f_error": error}, ["f"])["f"] < 3.5 and result["f_error"] < 0.003


gain = rk.Labels("gain", xi, values=(-1, 2), weights=(0.7, 0.3), frozen=False)
TILTED = {
    "rectangle": (lm.bipartite, {"h": 0.2, "gamma": 0.5, "n": -1.5}),
    "shared matrix": (lm.potts, {"h": 0.3, "n": 2}),
    "partly symmetric": (gated @ A @ s + (s @ A @ s) / 2 - 0.3 * s.sum(), {"n": 1, "T": 2}),
    "tilted labels": (noisy_student(False).expr, {"alpha": 1, "n": -0.4, "disorder": {s0: np.ones(4)}}),
    "two families": (
        TREE + rk.Sum(gain[mu] * u(s) / 2, mu),
        {"alpha": 0.5, "gamma": 0.5, "n": 1.5, "disorder": {eps: [1, -0.5]}},
    ),
}


@slow
@pytest.mark.parametrize("name", TILTED)
def test_evolving_disorder_reaches_the_law_that_enumeration_weighs(name):
    hamiltonian, point = rk.Hamiltonian(TILTED[name][0]), {"N": 4, "T": 1.2, "rng": 0, **TILTED[name][1]}
    point["observe"] = {"square": (hamiltonian.expr / N) ** 2}
    exact, untilted = (rk.enumerate_states(hamiltonian, samples=20_000, **point | x) for x in ({}, {"n": 0}))
    result = rk.monte_carlo(hamiltonian, duration=120, **point)
    assert max(deviations(result, exact, ["energy", "q", "q2", "q_diag", "square"]).values()) < 4
    assert deviations(result, untilted, ["energy"])["energy"] > 6


@slow
def test_evolved_disorder_comes_back_in_the_shapes_that_it_is_given_in():
    hamiltonian = rk.Hamiltonian(TILTED["two families"][0] + lm.bipartite)
    point = {"N": 4, "T": 2, "h": 0, "alpha": 0.75, "gamma": 0.5, "samples": 1, "rng": 0}
    result = rk.monte_carlo(hamiltonian, n=0.1, duration=2, separation=256, **point)
    drawn = rk.draw_disorder(hamiltonian, N=4, alpha=0.75, gamma=0.5, rng=0)
    assert {name: result[name][0].shape for name in drawn if name != "eps"} == {
        name: array.shape for name, array in drawn.items() if name != "eps"
    }
    assert "eps" not in result and not np.allclose(result["W"][0], drawn["W"])


def test_a_vector_that_would_change_with_the_disorder_is_refused_where_it_cannot_evolve():
    hamiltonian = rk.Hamiltonian(lm.squares(s0, s))
    assert rk.enumerate_states(hamiltonian, N=3, T=2, n=0.2, alpha=1, delta=1, samples=4000, rng=0)["f_error"] < 0.1
    tilted = rk.Hamiltonian(rk.RandomVector("eta") @ J @ s)
    with pytest.raises(rk.UnsupportedModel, match=r"`eta`.*frozen=True"):
        rk.monte_carlo(tilted, N=3, T=2, n=0.2)


def test_a_narrow_well_of_two_species_is_found_and_weighed():
    first, second = s.sum() / N, 2 * hidden.sum() / N
    energy = first + second + 3.5 * sp.exp(-900 * ((first + 0.4) ** 2 + (second - 0.2) ** 2))
    result = rk.monte_carlo(rk.Hamiltonian(-N * energy), N=80, T=1, gamma=0.5, sweeps=256, rng=0)
    assert (result["magnetization_s"], result["magnetization_hidden"]) == pytest.approx((-0.4, 0.2), abs=1e-3)


@slow
def test_the_hard_phase_of_a_planted_problem_is_not_equilibrated():
    """The teacher has all the weight, and no chain from outside finds it."""
    hamiltonian, point = rk.Hamiltonian(lm.squares(s0, s)), {"N": 150, "T": 0.002, "alpha": 0.3, "delta": 0.002}
    with pytest.warns(rk.SamplingWarning, match="not equilibrated"):
        assert not rk.monte_carlo(hamiltonian, samples=8, sweeps=128, rng=0, **point)["equilibrated"]
    informed = rk.monte_carlo(hamiltonian, samples=8, sweeps=128, rng=0, initial={s: s0}, **point)
    assert informed["M"] > 0.99 and not informed["left_basin"]
