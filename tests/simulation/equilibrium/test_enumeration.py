import itertools

import numpy as np
import pytest
import sympy as sp
from hypothesis import example, given, settings
from scipy.special import logsumexp

import replicatk as rk
from replicatk.verify.strategies import hamiltonians
from replicatk.verify.strategies.random_hamiltonians import RandomHamiltonian
from tests.finite_models import EXACT_SK

sk = rk.models.sherrington_kirkpatrick()
s, J = rk.Spins("s"), rk.RandomMatrix("J", "symmetric")


def test_one_sum_over_states_equals_brute_force():
    drawn = RandomHamiltonian((-1, 0.5, 2), ("matrix", "tensor 2", "site term", "Hebb", "sequence"))
    test_sums_over_states_equal_brute_force.hypothesis.inner_test(drawn)


@pytest.mark.slow
@settings(max_examples=5)
@given(hamiltonians())
@example(RandomHamiltonian((0, 1), ("tensor 1", "tensor 3", "tensor 4", "wall")))
def test_sums_over_states_equal_brute_force(drawn):
    size, temperature = (12, 0.7) if len(drawn.values) == 2 else (8, 1.1)
    point = {"N": size, "rng": 3, **drawn.parameters}
    disorder = rk.draw_disorder(drawn.hamiltonian, sample=2, **point)
    spins, energies, p = drawn.boltzmann(size, temperature, disorder)
    drawn_anew = rk.enumerate_states(drawn.hamiltonian, T=temperature, samples=3, **point)
    assert drawn_anew["log_z"][2] == pytest.approx(logsumexp(-energies / temperature), abs=1e-10)

    result = rk.enumerate_states(drawn.hamiltonian, T=temperature, disorder=disorder, **point)
    expected = {
        "f": -temperature * logsumexp(-energies / temperature) / size,
        "energy": p[p > 0] @ energies[p > 0] / size,
        "q": np.mean((p @ spins) ** 2),
        "q2": np.mean(((spins.T * p) @ spins) ** 2),
        "magnetization": np.mean(p @ spins),
    }
    assert {name: float(result[name]) for name in expected} == pytest.approx(expected, abs=1e-10)
    assert result["f_error"] == 0


@pytest.mark.parametrize("temperature", [1e-4, 0.02, 1e4])
@pytest.mark.parametrize("terms", [("matrix", "fields"), ("matrix", "tensor 3")])
def test_nothing_overflows_or_underflows(temperature, terms):
    drawn = RandomHamiltonian((-1, 1), terms)
    point = {"N": 12, "rng": 0, **drawn.parameters}
    result = rk.enumerate_states(drawn.hamiltonian, T=temperature, samples=6, **point)
    for sample in range(6):
        energies = drawn.energies(drawn.states(12), rk.draw_disorder(drawn.hamiltonian, sample=sample, **point))
        assert result["log_z"][sample] == pytest.approx(logsumexp(-energies / temperature), rel=1e-12)


def test_states_in_several_chunks_against_the_sum_over_the_magnetisation():
    size = 19
    result = rk.enumerate_states(rk.Hamiltonian(-(s.sum() ** 3) / rk.N**2), N=size, T=0.9)
    up = np.arange(size + 1)
    exponents = np.log([float(sp.binomial(size, k)) for k in up]) + (2 * up - size) ** 3 / size**2 / 0.9
    assert result["log_z"].item() == pytest.approx(logsumexp(exponents), rel=1e-13)
    assert result["magnetization"] == pytest.approx(np.exp(exponents - logsumexp(exponents)) @ (2 * up / size - 1))


def test_loops_and_pattern_overlaps_equal_their_definitions():
    drawn = RandomHamiltonian((-1, 1), ("matrix", "Hebb", "fields"))
    disorder = rk.draw_disorder(drawn.hamiltonian, N=6, rng=0)
    result = rk.enumerate_states(drawn.hamiltonian, T=1, disorder=disorder, h=0.3)
    for k in (3, 4):
        loops = [np.prod(disorder["J"][list(way), np.roll(way, 1)]) for way in itertools.permutations(range(6), k)]
        assert result[f"loop{k}"] == pytest.approx(sum(loops))
    assert result["loop2"] == pytest.approx((disorder["J"] ** 2).sum() - 5 * 0.8**2)
    spins, _, p = drawn.boltzmann(6, 1, disorder)
    m = p @ spins @ disorder["many"].T / 6
    np.testing.assert_allclose(result["m"], m)
    assert result["r"] == pytest.approx((m[1:] ** 2).sum() / 0.5)


@pytest.mark.parametrize("row", [row for row in EXACT_SK if row[0] == 4], ids=str)
def test_f_at_integer_n(row):
    size, temperature, h, n, f, q2, _ = row
    result = rk.enumerate_states(sk, N=size, T=temperature, h=h, n=n, rng=0)
    assert abs(result["f"] - f) < 3 * result["f_error"] < 0.02
    assert abs(result["q2"] - q2) < 3 * result["q2_error"]


@pytest.mark.parametrize("row", [row for row in EXACT_SK if row[0] == 12 and row[1] <= 1.05], ids=str)
def test_collapsed_weights_raise(row):
    with pytest.raises(rk.NoSolution, match=r"effective sample size.*rk\.monte_carlo"):
        rk.enumerate_states(sk, N=12, T=row[1], h=row[2], n=row[3], rng=0, samples=20_000)


@pytest.mark.slow
def test_a_rare_sample_with_all_the_weight_calls_for_more_samples():
    """One sample in 256 has both patterns along the field. At n = 1 the sum over them is the same for each state."""
    m = rk.overlap("m", rk.Patterns("xi", 2, values=(-1, 1)), s)
    hamiltonian = rk.Hamiltonian(-rk.N * (m[0] * m[1] + m[0] ** 3 / 2) - 0.3 * s.sum())
    result = rk.enumerate_states(hamiltonian, N=4, T=0.05, n=1, rng=3)
    assert abs(result["f"] - (-1.8 + 0.05 * np.log(256) / 4)) < 3 * result["f_error"] < 0.002


def test_f_is_continuous_at_n_0():
    quenched, near = (rk.enumerate_states(sk, N=6, T=1, h=0.2, n=n, rng=0, samples=50) for n in (0, 1e-13))
    assert near["f"] == pytest.approx(float(quenched["f"]), abs=1e-11)
    assert near["f_error"] == pytest.approx(float(quenched["f_error"]), rel=0.05)


def test_frozen_disorder_stays_outside_the_logarithm():
    """For independent spins, f = −(T/n) E_frozen ln E_tilted (2 cosh)ⁿ."""
    frozen, tilted = rk.RandomVector("a", (0, 2), frozen=True), rk.RandomVector("b", (-1, 1))
    result = rk.enumerate_states(rk.Hamiltonian(-(frozen + tilted / 2) @ s), N=4, T=1, n=-1.5, rng=0, samples=200_000)
    moments = (2 * np.cosh(np.add.outer([0, 2], [-0.5, 0.5]))) ** -1.5
    assert abs(result["f"] - np.log(moments.mean(axis=1)).mean() / 1.5) < 3 * result["f_error"]
    assert abs(result["f"] - np.log(moments.mean()) / 1.5) > 5 * result["f_error"]


def test_samples_without_states():
    perceptron, point = rk.models.perceptron(spherical=False), {"N": 5, "T": 1, "alpha": 1.2, "kappa": 0, "rng": 0}
    annealed = rk.enumerate_states(perceptron, n=1, **point)
    assert np.isneginf(annealed["log_z"]).any()
    assert abs(annealed["f"] + (1 - 1.2) * np.log(2)) < 3 * annealed["f_error"]  # each constraint halves ⟨⟨Z⟩⟩
    with pytest.warns(rk.SamplingWarning, match="no state"):
        assert rk.enumerate_states(perceptron, samples=50, **point)["f"] == np.inf
    with pytest.raises(rk.UnsupportedModel, match="n ≥ 0"):
        rk.enumerate_states(perceptron, n=-1, **point)


def test_supplied_disorder_means_what_the_expression_says():
    K, rng = rk.RandomTensor("K", 3, scale=sp.Symbol("unused")), np.random.default_rng(0)
    matrix, cube = rng.integers(-2, 3, (5, 5)), rng.normal(size=(5, 5, 5))
    matrix, cube = matrix + matrix.T, sum(cube.transpose(order) for order in itertools.permutations(range(3)))
    t = rk.Spins("t", (-1, 0, 1))
    spins, triples = RandomHamiltonian((-1, 0, 1), ()).states(5), np.array(list(itertools.combinations(range(5), 3)))
    energies = ((spins @ matrix) * spins).sum(axis=1) + spins[:, triples].prod(axis=2) @ cube[tuple(triples.T)]
    upper = np.zeros_like(cube)
    upper[tuple(triples.T)] = cube[tuple(triples.T)]
    for tensor in (cube, np.asfortranarray(upper), cube[tuple(triples.T)].tolist()):
        result = rk.enumerate_states(rk.Hamiltonian(t @ J @ t + K(t)), T=2, disorder={J: matrix.tolist(), K: tensor})
        assert result["log_z"].item() == pytest.approx(logsumexp(-energies / 2))
    with pytest.raises(rk.InvalidInput, match="not symmetric"):
        rk.enumerate_states(rk.Hamiltonian(K(t)), T=2, disorder={K: rng.normal(size=(5, 5, 5))})


def test_names_stay_text_and_the_temperature_may_stand_in_h():
    odd = sp.Symbol('lambda"\n'), sp.Symbol("np"), sp.Symbol("samples")
    hamiltonian = rk.Hamiltonian(-(odd[0] + odd[1] * odd[2] * rk.T) * s.sum())
    result = rk.enumerate_states(hamiltonian, N=3, T=2, params=dict(zip(odd, (0.5, 0.1, 3), strict=True)))
    assert result["f"] == pytest.approx(-2 * np.log(2 * np.cosh(1.1 / 2)))


def test_threads_change_nothing():
    one, three = (rk.enumerate_states(sk, N=14, T=1, h=0.1, n=-1, samples=600, rng=5, threads=k) for k in (1, 3))
    assert one.identical(three)


@pytest.mark.parametrize(
    ("hamiltonian", "options", "error", "reason"),
    [
        (sk, {"N": 60}, rk.TooLarge, r"2\^60.*limit.*monte_carlo"),
        (rk.models.p_spin(spherical=True), {"N": 4}, rk.UnsupportedModel, "sphere"),
        (sk, {}, rk.InvalidInput, "N="),
        (sk, {"N": 4, "T": 0}, rk.UnsupportedModel, "T = 0"),
        (sk, {"N": 4, "T": -1}, rk.InvalidInput, "nonnegative"),
        (sk, {"N": 4, "T": None}, rk.InvalidInput, "no value for `T`"),
        (sk, {"N": 4, "field": 1}, rk.InvalidInput, "parameters are: T, h"),
        (sk.expr, {"N": 4}, rk.InvalidInput, "rk.Hamiltonian"),
        (rk.Hamiltonian(sp.Symbol("h") * s.sum() + rk.N * sp.sqrt(s.sum() / rk.N)), {"N": 4}, rk.InvalidInput, "NaN"),
    ],
)
def test_refusals(hamiltonian, options, error, reason):
    with pytest.raises(error, match=reason):
        rk.enumerate_states(hamiltonian, **{"T": 1, "h": 0.1} | options)


@pytest.mark.slow
@pytest.mark.parametrize(("row", "samples"), [(EXACT_SK[3], 500), (EXACT_SK[9], 4000), (EXACT_SK[0], 60_000)], ids=str)
def test_error_bars_cover_the_truth(row, samples):
    """Heavy tails widen the error on purpose, so there it may cover more often."""
    size, temperature, h, n, f, _, _ = row
    scores = []
    for seed in range(100):
        try:
            result = rk.enumerate_states(sk, N=size, T=temperature, h=h, n=n, rng=seed, samples=samples)
        except rk.NoSolution:
            continue
        scores.append(float(abs(result["f"] - f) / result["f_error"]))
    assert len(scores) > 70
    assert 0.55 < np.mean(np.array(scores) < 1) < (0.82 if temperature > 1 else 0.95)
    assert np.mean(np.array(scores) < 2) > 0.89
