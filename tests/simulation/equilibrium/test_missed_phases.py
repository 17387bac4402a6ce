"""Phases that no chain finds by itself, and samples too rare to be drawn, against exact sums."""

import math

import numpy as np
import pytest
import sympy as sp
from scipy.special import gammaln, logsumexp, softmax

import replicatk as rk
from replicatk.runtime.workers import workers
from replicatk.simulation.equilibrium.evolving import Moving
from replicatk.simulation.equilibrium.order_parameters import OrderParameters
from replicatk.simulation.equilibrium.phases import PhaseSurvey
from replicatk.simulation.equilibrium.problem import read_problem
from replicatk.simulation.equilibrium.system import SampledSystem

pytestmark = pytest.mark.filterwarnings("error::replicatk.SamplingWarning")

N, s, eta = rk.N, rk.Spins("s"), rk.RandomVector("eta", values=(-1, 1))
M, m, w = s.sum() / N, rk.overlap("m", eta, s), eta.sum() / N
SHORT = {"rng": 0, "samples": 8, "sweeps": 512}
slow = pytest.mark.slow


def log_binomial(n, k):
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def one_sample(energy, size, plus, T):
    """ln Z and ⟨H⟩/N of H = N energy(M, m, w), where η is +1 at `plus` sites: a sum over the spins up on each sign."""
    a, b = np.meshgrid(np.arange(plus + 1), np.arange(size - plus + 1))
    first, second = (2 * a - plus) / size, (2 * b - (size - plus)) / size
    energies = energy(first + second, first - second, 2 * plus / size - 1, np)
    logs = log_binomial(plus, a) + log_binomial(size - plus, b) - size * energies / T
    return logsumexp(logs), (softmax(logs) * energies).sum()


def tilted(energy, size, T, n):
    """f and the energy, by a sum over the number of sites with η = +1."""
    log_z, energies = np.array([one_sample(energy, size, plus, T) for plus in range(size + 1)]).T
    logs = log_binomial(size, np.arange(size + 1)) - size * np.log(2) + n * log_z
    return -T * logsumexp(logs) / (n * size), softmax(logs) @ energies


def hamiltonian(energy):
    return rk.Hamiltonian(N * energy(M, m, w, sp))


def narrow(depth):
    return lambda M, m, w, x: -M - depth * x.exp(-2500 * (M + 0.4) ** 2)


def rare(strength):
    """At n > 0 the weight may go to the samples in which nearly all entries of η are equal."""
    return lambda M, m, w, x: -strength * (M * m) ** 6


@pytest.mark.parametrize(
    ("energy", "size", "T"),
    [
        pytest.param(narrow(1.7), 100, 1, id="narrow well", marks=slow),
        pytest.param(narrow(0.85), 100, 1, id="metastable narrow well", marks=slow),
        pytest.param(lambda M, m, w, x: x.cos(25 * M) / 10 - M / 10, 1000, 0.3, id="many wells", marks=slow),
        pytest.param(
            lambda M, m, w, x: -M - 2 / (1 + 4000 * ((M + 0.4) ** 2 + (m - 0.2) ** 2)), 200, 1, id="point", marks=slow
        ),
    ],
)
def test_the_heaviest_well_is_sampled(energy, size, T):
    model = hamiltonian(energy)
    disorder = {"eta": np.resize([1, -1], size)} if model.labels else None
    result = rk.monte_carlo(model, N=size, T=T, disorder=disorder, **SHORT)
    right = one_sample(energy, size, size // 2, T)[1]
    assert result["energy"] == pytest.approx(right, abs=4 * result["energy_error"].item() + 1e-6)
    assert result["energy_error"] < 0.002


@slow
def test_wells_that_share_the_weight_and_never_mix_are_not_equilibrated():
    assert -0.74 < one_sample(narrow(0.94), 100, 50, 1)[1] < -0.56  # between those of the two wells
    with pytest.warns(rk.SamplingWarning, match="not equilibrated"):
        rk.monte_carlo(hamiltonian(narrow(0.94)), N=100, T=1, **SHORT)


@slow
def test_a_phase_that_is_left_out_goes_into_the_error():
    result = rk.monte_carlo(hamiltonian(narrow(1.015)), N=100, T=1, **SHORT)
    miss = abs(result["energy"] - one_sample(narrow(1.015), 100, 50, 1)[1])
    assert 1e-5 < miss < 3 * result["energy_error"] < 1e-3


@slow
def test_a_narrow_well_beside_couplings_against_enumeration():
    J = rk.RandomMatrix("J", "symmetric")
    model = rk.Hamiltonian(-(s @ J @ s) / 4 - N * (2 * M + 3.6 * sp.exp(-2500 * (M + 0.5) ** 2)))
    point = {"N": 20, "T": 1, "disorder": rk.draw_disorder(model, N=20, rng=0)}
    result, exact = rk.monte_carlo(model, **point, **SHORT), rk.enumerate_states(model, **point)
    assert exact["magnetization"] == pytest.approx(-0.5, abs=1e-3)
    assert abs(result["energy"] - exact["energy"]) < 4 * result["energy_error"] < 0.01


@slow
def test_a_narrow_well_on_the_sphere():
    """There M has the density (1 − M²)^((N − 3)/2)."""
    grid = np.linspace(-1, 1, 200_001)[1:-1]
    energies = narrow(1.7)(grid, 0, 0, np)
    right = softmax(48.5 * np.log(1 - grid**2) - 100 * energies) @ energies
    result = rk.monte_carlo(
        rk.Hamiltonian(N * narrow(1.7)(rk.SphericalSpins("t").sum() / N, 0, 0, sp)), N=100, T=1, **SHORT
    )
    assert abs(result["energy"] - right) < 4 * result["energy_error"] < 0.002


@slow
def test_a_narrow_well_in_a_sum_over_patterns():
    xi = rk.Patterns("xi", 2, values=(-1, 1))
    overlap, mu = rk.overlap("m", xi, s), xi.index("mu")
    model = rk.Hamiltonian(-N * rk.Sum(sp.exp(-900 * (overlap[mu] - 0.4) ** 2), mu) - s.sum() / 2)
    result = rk.monte_carlo(
        model, N=200, T=1, disorder={xi: [np.resize([1, -1], 200), np.resize([1, 1, -1, -1], 200)]}, **SHORT
    )
    assert result["m"].values == pytest.approx([0.4, 0.4], abs=0.002)


@slow
@pytest.mark.parametrize(("strength", "size"), [(1.2, 20), (0.7, 40)], ids=["rare phase", "metastable rare phase"])
def test_evolving_disorder_ends_in_the_heaviest_phase(strength, size):
    result = rk.monte_carlo(hamiltonian(rare(strength)), N=size, T=1, n=3, rng=0, duration=8)
    assert result["energy"] == pytest.approx(tilted(rare(strength), size, 1, 3)[1], abs=1e-3)


@slow
def test_negative_n_ends_in_the_phase_that_the_tilt_prefers():
    """Without the tilt M = 0 is the best well, and disorder that starts there stays for long."""

    def energy(M, m, w, x):
        return -(M**3) - 1.1 * m

    result = rk.monte_carlo(hamiltonian(energy), N=150, T=0.5, n=-1, rng=0, duration=16)
    assert abs(result["energy"] - tilted(energy, 150, 0.5, -1)[1]) < 4 * result["energy_error"] < 0.04


@slow
def test_disorder_that_stays_in_either_of_two_mirror_phases_is_not_equilibrated():
    def energy(M, m, w, x):
        return w**6 - M / 5

    assert tilted(energy, 30, 1, -2)[1] > 0.9
    with pytest.warns(rk.SamplingWarning, match="different"):
        rk.monte_carlo(hamiltonian(energy), N=30, T=1, n=-2, rng=0, duration=8, separation=1024)


def two_replicas_of_p_spins(order, size, T):
    """f from ⟨⟨Z²⟩⟩, a sum over the number k of sites at which the replicas differ."""
    variance = math.factorial(order) / (2 * size ** (order - 1))
    sums = [
        sum((-1) ** j * math.comb(k, j) * math.comb(size - k, order - j) for j in range(order + 1))
        for k in range(size + 1)
    ]
    logs = log_binomial(size, np.arange(size + 1)) + variance * (math.comb(size, order) + np.array(sums)) / T**2
    return -T * (size * np.log(2) + logsumexp(logs)) / (2 * size)


def crystal_glass(crystal):
    u = rk.Spins("u", values=(-1, 0, 1))
    return rk.Hamiltonian(-(u @ rk.RandomMatrix("J", "symmetric") @ u) / 2 + crystal * (u @ u))


def two_replicas_of_crystal_glass(crystal, size, T):
    """The energy, and ln⟨⟨Z²⟩⟩ of the empty and of the full phase, by the numbers of sites with each pair of spins."""
    equal, opposite, first, second = np.meshgrid(*[np.arange(size + 1)] * 4, sparse=True)
    counts = equal, opposite, first, second, size - equal - opposite - first - second
    lengths = equal + opposite + first, equal + opposite + second
    variance = (sum(x * (x - 1) for x in lengths) + 2 * ((equal - opposite) ** 2 - equal - opposite)) / (2 * size)
    logs = gammaln(size + 1) - sum(gammaln(np.maximum(x + 1, 0)) for x in counts) + np.log(2) * (size - counts[-1])
    logs += variance / (2 * T**2) - crystal * sum(lengths) / T
    energy = (softmax(logs) * (crystal * sum(lengths) - variance / T)).sum() / (2 * size)
    is_full = np.broadcast_to(sum(lengths) > size, logs.shape)
    return energy, logsumexp(logs[~is_full]), logsumexp(logs[is_full])


@slow
@pytest.mark.parametrize("crystal", [1.5, 2], ids=["planted phase", "metastable planted phase"])
def test_a_phase_of_planted_couplings_is_weighed(crystal):
    """Both phases last for good, so no run could tell which is the heavier."""
    energy, *weights = two_replicas_of_crystal_glass(crystal, 30, 0.3)
    result = rk.monte_carlo(crystal_glass(crystal), N=30, T=0.3, n=2, rng=0, duration=16)
    assert abs(result["energy"] - energy) < 3.5 * result["energy_error"] < 0.06

    point = {"size": 30, "temperature": 0.3, "n": 2, "rng": 0, "disorder": None, "keywords": {}, "params": None}
    system = SampledSystem(read_problem(crystal_glass(crystal), **point))
    samples = [system.sample(k) for k in range(4)]
    with workers(1) as pool:
        found = PhaseSurvey(OrderParameters(system), samples, Moving(system), pool).weights
    assert (abs(found.logs[:, 0] - weights) < np.minimum(found.errors[:, 0], 10)).all()


@slow
def test_a_planted_phase_that_ties_with_another_is_not_equilibrated():
    _, empty, full = two_replicas_of_crystal_glass(1.72, 30, 0.3)
    assert abs(empty - full) < 3
    with pytest.warns(rk.SamplingWarning, match="different phases"):
        rk.monte_carlo(crystal_glass(1.72), N=30, T=0.3, n=2, rng=0, duration=8)


@slow
def test_couplings_that_freeze_the_spins_still_explore_their_configurations():
    """Both replicas share one configuration, which feels the field twice."""
    result = rk.monte_carlo(rk.models.sherrington_kirkpatrick(), N=24, T=0.3, h=0.1, n=2, rng=0, duration=64)
    assert abs(result["magnetization"] - np.tanh(0.2 / 0.3)) < 3.5 * result["magnetization_error"] < 0.05


@pytest.mark.parametrize(
    ("energy", "n"),
    [
        pytest.param(rare(1.2), 3, id="aligned entries"),
        pytest.param(lambda M, m, w, x: w**6 - M / 5, -2, id="negative n", marks=slow),
        pytest.param(lambda M, m, w, x: -x.exp(-900 * (w - 0.75) ** 2) - M / 5, 1, id="narrow well", marks=slow),
    ],
)
def test_enumeration_refuses_where_undrawn_samples_carry_the_weight(energy, n):
    with pytest.raises(rk.NoSolution, match="too rare") as refusal:
        rk.enumerate_states(hamiltonian(energy), N=16, T=1, n=n, rng=0, samples=64)
    estimate = float(str(refusal.value).split("f ≈ ")[1].split(",")[0])
    assert estimate == pytest.approx(tilted(energy, 16, 1, n)[0], abs=0.05)


@slow
@pytest.mark.parametrize("strength", [0.15, 0.3, 0.5, 0.6])
def test_undrawn_samples_with_a_small_share_widen_the_errors(strength):
    result = rk.enumerate_states(hamiltonian(rare(strength)), N=14, T=1, n=3, rng=0, samples=300)
    f, energy = tilted(rare(strength), 14, 1, 3)
    assert abs(result["f"] - f) < 3 * result["f_error"] < 1e-3
    assert abs(result["energy"] - energy) < 3 * result["energy_error"]


@slow
@pytest.mark.parametrize("T", [0.2, 0.25, 0.3, 0.8])
def test_enumeration_of_couplings_is_right_or_refuses(T):
    """With seven spins in each coupling the drawn weights stay even, long after planted samples have taken over."""
    try:
        result = rk.enumerate_states(rk.Hamiltonian(-rk.RandomTensor("K", 7)(s)), N=12, T=T, n=2, rng=0, samples=300)
    except rk.NoSolution:
        assert T < 0.5
    else:
        assert abs(result["f"] - two_replicas_of_p_spins(7, 12, T)) < 3.5 * result["f_error"]


@slow
def test_the_energy_of_a_light_well_fails_the_last_checks():
    """The narrow well has the energy −1.3 and the weight e¹⁷¹, and the broad one −0.76 and e¹¹³."""
    point = {"size": 100, "temperature": 1, "n": 0, "rng": 0, "disorder": None, "keywords": {}, "params": None}
    with workers(1) as pool:
        survey = PhaseSurvey(
            OrderParameters(SampledSystem(read_problem(hamiltonian(narrow(1.7)), **point))), [{}] * 2, None, pool
        )
    for check in (lambda energies: survey.doubts(energies, is_tempered=True), survey.stranded):
        assert check(np.array([-0.76, -0.76])) and not check(np.array([-1.3, -1.3]))
