"""No drive is stepped over, and no jump is taken for a blow-up. Each value is a closed form or a quadrature."""

import numpy as np
import pytest
import sympy as sp
from scipy.integrate import quad
from scipy.special import ive

import replicatk as rk

t, x, xi = rk.t, rk.Vector("x"), rk.Patterns("xi", count=1, values=(-1, 1))
m, clock = rk.overlap("m", xi, x), rk.Hidden("c")
NORM = {"r": x @ x / rk.N}
# How far each verb may be off. The noise is a mere trace, which makes the run take the steps of a noisy one.
ALLOWED = {"simulate": 1e-4, "evolve": 1e-8, "noisy": 3e-3}
VERBS = ["simulate", *(pytest.param(verb, marks=pytest.mark.slow) for verb in ("evolve", "noisy"))]


def last_overlap(verb, rate, end, start):
    """The state stays along the pattern, so the overlap obeys the same equation as one entry."""
    initial = {x: start * xi[0], clock: 0}
    model = rk.Dynamics({x: rate, clock: 1}, temperature=1e-14 if verb == "noisy" else 0)
    if verb == "evolve":
        return rk.evolve(model, t=[end], initial=initial)["m"].item()
    return rk.simulate(model, t=[end], initial=initial, N=8, rng=0)["m"].item()


# The drive, the end, and the area under the drive.
PULSES = {
    "train": (sp.exp(2000 * (sp.cos(t - 3) - 1)), 20 * np.pi, 20 * np.pi * ive(0, 2000)),
    "threshold": (sp.Heaviside(sp.sin(t) - 0.999), 1000, 159 * 2 * np.arccos(0.999)),
    "log-normal": (sp.exp(-50_000 * sp.log(t / 300) ** 2), 1000, 300 * np.sqrt(np.pi / 50_000) * np.exp(1 / 200_000)),
    "hidden clock": (20 * sp.exp(-2000 * (clock - 5) ** 2), 20, 20 * np.sqrt(np.pi / 2000)),
    "off-centre logistic": (sp.exp(5 * t) / (10**50 + sp.exp(5 * t)) ** 2 * 10**50, 100, 0.2),
    "Lorentzian in exp(t/10)": (
        1e-6 * sp.exp(t / 10) / (1e-10 + (sp.exp(t / 10) - 5) ** 2),
        40,
        np.arctan(4e5) + np.arctan(1e5 * (np.exp(4) - 5)),
    ),
    "delayed": (rk.delayed(1e4 * sp.exp(-1e8 * (t - 1) ** 2), sp.DiracDelta(t - 3.0123)), 10, np.sqrt(np.pi)),
    "late decay": (sp.Heaviside(t - 400) * sp.exp(-2 * (t - 400)), 420, 0.5),
}


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize("name", PULSES)
def test_a_pulse_adds_its_area(name, verb):
    drive, end, area = PULSES[name]
    assert last_overlap(verb, drive * xi[0], end, start=1) == pytest.approx(1 + area, rel=ALLOWED[verb])


# The rate, the end, the start, and the overlap at the end.
JUMPS = {
    "from rest": (-x + 50 * sp.Heaviside(t - 100) * xi[0], 101, 0, 50 * (1 - np.exp(-1))),
    "through a delay": (
        -x + rk.delayed(100 * sp.Heaviside(t - 5), sp.DiracDelta(t - 0.01)) * xi[0],
        7,
        1,
        np.exp(-7) + 100 * (1 - np.exp(-1.99)),
    ),
    # From an empty history, m = 1 up to t = 1, and 2 − t from there to t = 2.
    "the start, delayed": (-xi[0] * rk.delayed(m[0], sp.DiracDelta(t - 1)), 1.5, 1, 0.5),
}


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize("name", JUMPS)
def test_a_jump_is_crossed(name, verb):
    rate, end, start, right = JUMPS[name]
    assert last_overlap(verb, rate, end, start) == pytest.approx(right, rel=ALLOWED[verb])


def test_heat_that_is_switched_on():
    """An Ornstein-Uhlenbeck process."""
    model = rk.Dynamics({x: -x}, temperature=sp.Heaviside(t - 5))
    result = rk.evolve(model, t=[6], initial={x: xi[0]}, observe=NORM)
    assert result["r"].item() == pytest.approx(np.exp(-12) + 1 - np.exp(-2), abs=1e-8)


@pytest.mark.parametrize("sharpness", [10**4, 10**5])
def test_pulses_of_temperature(sharpness):
    """Free diffusion has x·x/N = 1 + 2∫T dt, with a Bessel function for each of 16 pulses."""
    k, size = sp.Symbol("k", positive=True), 4000
    model = rk.Dynamics({x: 0 * x}, temperature=20 * sp.exp(k * (sp.cos(t - 3) - 1)))
    result = rk.simulate(model, t=[100], initial={x: xi[0]}, N=size, rng=0, observe=NORM, k=sharpness)
    right = 1 + 2 * 16 * 20 * 2 * np.pi * ive(0, sharpness)
    assert result["r"].item() == pytest.approx(right, rel=4 * np.sqrt(2 / size))


def test_an_output_within_a_step_sees_the_temperature_rise():
    times, size = np.array([0.01, 0.1, 1, 10]), 20_000
    model = rk.Dynamics({x: 0 * x}, temperature=t)
    result = rk.simulate(model, t=times, initial={x: 0 * xi[0]}, N=size, rng=0, observe=NORM)
    np.testing.assert_allclose(result["r"][0], times**2, rtol=4 * np.sqrt(2 / size))


def test_a_kernel_of_narrow_echoes():
    """Its many sharp features must not shorten all later steps."""
    kernel = sp.exp(-t / 20 + 20000 * (sp.cos(t - 3) - 1))
    result = rk.simulate(
        rk.Dynamics({x: xi[0] - x}), t=[40], N=4, rng=0, initial={x: xi[0]}, observe={"d": rk.delayed(m[0], kernel)}
    )
    peaks = 3 + 2 * np.pi * np.arange(6)
    right = sum(quad(lambda u: np.exp(-u / 20 + 20000 * (np.cos(u - 3) - 1)), at - 0.1, at + 0.1)[0] for at in peaks)
    assert result["d"].item() == pytest.approx(right, rel=1e-6)
    assert result.attrs["steps"] < 2000


def box(u, start, width):
    """Its area is 1."""
    return (sp.Heaviside(u - start) - sp.Heaviside(u - start - width)) / width


area, one = rk.Hidden("area"), xi[0].map(lambda _: 1)
# Functions of a site that moves at the speed 1 from 0, and their integrals up to 9.5.
OF_A_SITE = {
    "box": (lambda u: box(u, 3, 0.3), 1),
    "threshold on a cosine": (lambda u: sp.Heaviside(sp.cos(u) - 0.99), 3 * np.arccos(0.99)),
    "tent": (lambda u: 10 * sp.Max(0, 1 - 10 * abs(u - 3)), 1),
    "sawtooth": (lambda u: sp.Heaviside(0.01 - sp.Mod(u, 1)), 0.1),
    "Lorentzian": (lambda u: 1e-6 / (1e-12 + (u - 3) ** 2), np.arctan(3e6) + np.arctan(6.5e6)),
}


@pytest.mark.parametrize("name", ["box", *(pytest.param(name, marks=pytest.mark.slow) for name in list(OF_A_SITE)[1:])])
def test_a_pulse_that_each_site_times(name):
    function, right = OF_A_SITE[name]
    model = rk.Dynamics({x: one, area: x.map(function).sum() / rk.N})
    assert rk.simulate(model, t=[9.5], initial={x: 0 * one}, N=8)["area"].item() == pytest.approx(right, rel=1e-4)


@pytest.mark.slow
def test_a_pulse_that_each_site_times_under_weak_noise():
    pulse = x.map(lambda u: 50 * sp.exp(-2500 * (u - 3) ** 2) / sp.sqrt(sp.pi))
    model = rk.Dynamics({x: one, area: pulse.sum() / rk.N}, temperature=1e-5)
    assert rk.simulate(model, t=[8], initial={x: 0 * one}, N=1000, rng=0)["area"].item() == pytest.approx(1, abs=3e-3)


@pytest.mark.slow
def test_the_corners_of_many_sites_are_not_found_one_by_one():
    field, phases = rk.RandomVector("a"), np.random.default_rng(0).uniform(0, 2 * np.pi, 2000)
    model = rk.Dynamics({x: field.map(lambda a: sp.Max(0, sp.sin(t + a)))})
    result = rk.simulate(model, t=[2 * np.pi], initial={x: 0 * phases}, disorder={field: phases}, observe=NORM)
    assert result["r"].item() == pytest.approx(4, rel=1e-4)
    assert result.attrs["steps"] < 1000


def test_under_noise_a_clock_may_speed_up():
    model = rk.Dynamics({x: -x, clock: t, area: box(clock, 3, 1e-3) * t}, temperature=0.1)
    assert rk.simulate(model, t=[8], initial={x: xi[0]}, N=50, rng=0)["area"].item() == pytest.approx(1, abs=1e-3)


def test_a_switch_that_a_noisy_overlap_times_has_no_bias():
    """A Brownian motion with the drift 1 spends the mean time w in an interval of width w."""
    model = rk.Dynamics({x: xi[0], area: box(m[0], 3, 0.1)}, temperature=0.1)
    found = rk.simulate(model, t=[8], initial={x: 0 * xi[0]}, N=100, samples=200, rng=0)["area"].values
    assert found.std() < 0.2
    assert found.mean() == pytest.approx(1, abs=4 * found.std() / np.sqrt(found.size))


@pytest.mark.slow
def test_a_memory_of_spins_starts_with_a_jump_that_a_clock_times():
    spins, memory = rk.Spins("s"), rk.delayed(box(rk.delayed(sp.S.One, sp.S.One), 3.303, 0.02), sp.exp(-t / 5))
    model = rk.SpinDynamics(spins, xi[0] * memory, temperature=1)
    result = rk.simulate(model, t=[6], initial={spins: xi[0]}, N=100, rng=0, observe={"z": memory})
    assert result["z"].item() == pytest.approx(np.exp(-(6 - 3.313) / 5), rel=1e-3)
