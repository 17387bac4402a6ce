import numpy as np
import pytest
import sympy as sp
import xarray as xr

import replicatk as rk
from tests import du, reference

TIMES = np.linspace(0, 60, 1201)
NOISE = np.random.default_rng(0).standard_normal((len(TIMES), 5))


def pulses(phase, order=(0, 1, 2, 3, 4)):
    """Gaussian pulses of height 0.8, one for each unit of the phase."""
    distance = (phase[:, None] - np.argsort(order) + 2.5) % 5 - 2.5
    return 0.8 * np.exp(-2 * distance**2)


def test_the_measures_of_known_pulses():
    found = rk.cycle(pulses(TIMES / 1.7, order=(0, 3, 1, 4, 2)), t=TIMES)
    assert found.order == (0, 3, 1, 4, 2)
    assert [found.time_per_pattern, found.period, found.peak] == pytest.approx([1.7, 8.5, 0.8], abs=1e-8)
    assert found.sharpness == pytest.approx(1 - np.exp(-2), abs=1e-6)


def test_a_cycle_may_run_backwards_or_above_a_background():
    assert rk.cycle(pulses(-TIMES / 2), t=TIMES).order == (0, 4, 3, 2, 1)
    assert rk.cycle(0.3 + pulses(TIMES / 2) / 2, t=TIMES).period == pytest.approx(10)


def test_output_times_that_may_miss_patterns_are_refused():
    def result(method):
        data = {"m": (("t", "pattern"), pulses(4 * np.arange(40)))}
        return xr.Dataset(data, {"t": np.arange(40)}, {"method": method})

    assert rk.cycle(result("parallel")).order == (0, 4, 3, 2, 1)
    with pytest.raises(rk.InvalidInput, match="more finely"):
        rk.cycle(result("heun"))


def test_noise_at_the_crossings_adds_no_visits():
    found = rk.cycle(pulses(TIMES / 3) + 0.02 * NOISE, t=TIMES)
    assert (found.order, len(found.visits)) == ((0, 1, 2, 3, 4), 21)
    assert found.time_per_pattern == pytest.approx(3, abs=0.02)


@pytest.mark.parametrize(
    ("overlaps", "reason"),
    [
        (pulses(0 * TIMES), "stays at pattern 0"),
        (pulses(np.minimum(TIMES, 13)), "for the last time at t = 12.5, to pattern 3"),
        (pulses(TIMES / 20), "ends before the order repeats"),
        (pulses(TIMES) * np.exp(-TIMES / 100)[:, None], "die out"),
        (0.4 + (pulses(TIMES) - 0.2) * np.exp(-TIMES / 15)[:, None], "mixture of the patterns [0, 1, 2, 3, 4]"),
        (0.4 + NOISE[:, :2] / 100, "mixture of the patterns [0, 1]"),
        (pulses(53 - abs(TIMES - 53)), "leaves its order at t = 53.5"),
        (pulses(6 * np.log1p(TIMES)), "keep growing"),
        (np.repeat(NOISE[:61], 20, axis=0)[: len(TIMES)], ""),
        (NOISE, "no fixed order"),
        (0 * NOISE, "above chance"),
    ],
)
def test_what_does_not_cycle(overlaps, reason):
    found = rk.cycle(overlaps, t=TIMES)
    assert not found
    assert reason in str(found)
    assert np.isnan(found.time_per_pattern)


def test_samples_are_averaged_and_one_that_stops_is_named():
    def result(*phases):
        return xr.Dataset({"n": (("sample", "t", "pattern"), [pulses(phase) for phase in phases])}, {"t": TIMES})

    found = rk.cycle(result(TIMES, TIMES / 2))
    assert [found.time_per_pattern, found.error] == pytest.approx([1.5, 0.5])
    found = rk.cycle(result(TIMES, 0 * TIMES))
    assert "1 of 2 samples" in found.reason
    assert [bool(one) for one in found.samples] == [True, False]
    with pytest.raises(rk.InvalidInput, match=r"one of \['n'\]"):
        rk.cycle(result(TIMES), "m")
    with pytest.raises(rk.InvalidInput, match="as \\(t, pattern\\)"):
        rk.cycle(NOISE.T, t=TIMES)


@pytest.mark.slow
@pytest.mark.parametrize("a", reference.SEQUENCE_CYCLE)
def test_the_time_per_pattern_under_a_transverse_force(a):
    found = rk.cycle(rk.evolve(du.model, t=np.linspace(0, 120, 1201), initial=du.initial, a=a, u=2))
    assert found.order == tuple(range(10))
    assert (found.time_per_pattern, found.peak) == pytest.approx(reference.SEQUENCE_CYCLE[a], abs=1e-6)


def rotation():
    v, xi = rk.Vector("v"), rk.Patterns("xi", count=3)
    m, mu = rk.overlap("m", xi, v), xi.index("mu")
    drive = rk.Sum((xi[mu + 1] - xi[mu - 1] + xi[mu]) * sp.tanh(2 * m[mu]), mu)
    return rk.Dynamics({v: drive - (v @ v / rk.N) * v}), {v: xi[0]}


@pytest.mark.slow
@pytest.mark.parametrize("verb", ["evolve", "simulate"])
def test_coarse_output_times_never_give_a_wrong_cycle(verb):
    model, initial = rotation()
    options = {"tol": 1e-5} if verb == "evolve" else {"N": 2000, "rng": 0, "samples": 2}

    def run(spacing, count):
        return getattr(rk, verb)(model, t=spacing * np.arange(count), initial=initial, **options)

    fine = run(0.1, 601)
    period = rk.cycle(fine).period
    assert period == pytest.approx(3.049, rel=1e-3 if verb == "evolve" else 0.05)
    assert rk.cycle(run(period / 14, 100)).period == pytest.approx(period, rel=0.01)
    assert rk.cycle(fine.isel(t=slice(None, None, 3))).period == pytest.approx(period, rel=0.01)
    for stride in (15, 30, 31, 61):
        with pytest.raises(rk.InvalidInput, match="more finely"):
            rk.cycle(fine.isel(t=slice(None, None, stride)))
    for laps in (0.5, 0.49, 0.98, 1, 1.02, 1 + 1 / 14, 2.01, 3):
        coarse = run(laps * period, 16)
        for result in (coarse, coarse["m"]):
            with pytest.raises(rk.InvalidInput, match="more finely"):
                rk.cycle(result)


def test_a_map_that_is_recorded_once_in_each_lap_is_refused():
    s, xi = rk.Spins("s"), rk.Patterns("xi", count=3, values=(-1, 1))
    m, mu = rk.overlap("m", xi, s), xi.index("mu")
    model = rk.SpinDynamics(s, rk.Sum(xi[mu + 1] * m[mu], mu), update="parallel")
    run = {"initial": {s: xi[0]}, "N": 400, "rng": 0, "backend": "numpy"}
    every, coarse = (rk.simulate(model, t=np.arange(0, 31, spacing), **run) for spacing in (1, 3))
    assert rk.cycle(every).order == (0, 1, 2)
    xr.testing.assert_equal(coarse, every.isel(t=slice(None, None, 3)))
    for result in (coarse, every.isel(t=slice(None, None, 3))):
        with pytest.raises(rk.InvalidInput, match="whole laps"):
            rk.cycle(result)
