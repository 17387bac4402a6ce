import numpy as np
import pytest
from scipy.integrate import solve_ivp

import replicatk as rk
from tests.attractor_models import (
    CHASE,
    CHASE_START,
    LORENZ,
    NEURONS,
    NEURONS_START,
    PARALLEL,
    X,
    Y,
    Z,
    chase,
    g,
    h,
    jacobian,
    neurons,
    r,
    rotor,
    s,
    shooting,
    xi,
)

SQUARE = X**2 + Y**2


@pytest.mark.parametrize("growth", [1e-2, 0.5, 50])
def test_a_rotor_has_its_period_and_its_multiplier(growth):
    cycle = rk.limit_cycle(rotor(r * (1 - SQUARE), 1 + X / 2), initial={X: 0.1}, r=growth)
    period = 2 * np.pi / np.sqrt(0.75)
    assert cycle.period == pytest.approx(period, rel=1e-10)
    assert cycle.multipliers == pytest.approx([1, np.exp(-2 * growth * period)], abs=1e-8)
    assert np.hypot(cycle["X"], cycle["Y"]).values == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize(
    ("model", "start", "values", "rate", "state"),
    [
        (CHASE, CHASE_START, {"j": 1, "k": 0.8, "T": 0.5}, chase, [1, 0]),
        (NEURONS, NEURONS_START, {"lam": 1, "tau": 2, "u0": 2, "T": 0.1}, neurons, np.eye(8)[0]),
    ],
)
def test_a_cycle_is_that_of_shooting(model, start, values, rate, state):
    cycle = rk.limit_cycle(model, initial=start, **values)
    point, period = shooting(rate, state, 80)
    size = len(point)

    def variational(t, y):
        return np.append(rate(t, y[:size]), jacobian(rate, y[:size]) @ y[size:].reshape(size, size))

    end = solve_ivp(variational, (0, period), np.append(point, np.eye(size)), "DOP853", rtol=1e-10, atol=1e-11).y[
        size:, -1
    ]
    assert cycle.period == pytest.approx(period, rel=1e-9) and cycle.stable
    assert np.poly(cycle.multipliers) == pytest.approx(np.poly(end.reshape(size, size)), abs=1e-7)


@pytest.mark.slow
def test_a_relaxation_oscillation_is_resolved():
    cycle = rk.limit_cycle(rk.Dynamics({X: Y, Y: r * (1 - X**2) * Y - X}), initial={X: 2}, r=100)
    crossings = solve_ivp(
        lambda t, y: [y[1], 100 * (1 - y[0] ** 2) * y[1] - y[0]],
        (0, 340),
        [2, 0],
        "LSODA",
        rtol=1e-13,
        atol=1e-14,
        events=lambda t, y: y[0],
    ).t_events[0]
    assert cycle.period == pytest.approx(crossings[-1] - crossings[-3], rel=1e-9)


def test_a_doubled_cycle_is_not_taken_for_its_half():
    single, double = (rk.limit_cycle(LORENZ, initial={X: 1, Y: 1, Z: 20}, r=value) for value in (148.8, 148))
    assert double.period / single.period == pytest.approx(2, abs=0.02) and single.stable and double.stable


def test_a_map_has_a_whole_period():
    cycle = rk.limit_cycle(PARALLEL, initial={s: xi}, g=-1, h=0.1, T=0.5)
    first, second, third = cycle["m"].values
    assert cycle.period == 2 and isinstance(cycle.period, int)
    assert (second, third) == pytest.approx((np.tanh(0.2 - 2 * first), first), abs=1e-12)
    assert cycle.multipliers == pytest.approx([4 * (1 - first**2) * (1 - second**2)])


@pytest.mark.slow
def test_a_cold_sequence_has_the_period_of_its_trajectory():
    model, start, _ = rk.models.delayed_sequence(4)
    period = rk.limit_cycle(model, initial=start, lam=2, tau=3).period
    late = rk.evolve(model, t=np.arange(200, 300), initial=start, lam=2, tau=3)["m"].values
    assert period == next(k for k in range(1, 60) if np.allclose(late[k:], late[:-k]))


@pytest.mark.slow
def test_a_start_that_reaches_no_cycle_is_told_where_it_goes():
    with pytest.raises(rk.NoSolution, match="comes to rest"):
        rk.limit_cycle(CHASE, initial=CHASE_START, j=1, k=0.1, T=0.5)
    with pytest.raises(rk.NoSolution, match="comes to rest"):  # just inside an unstable cycle
        rk.limit_cycle(rotor((SQUARE - 1) / 50, 1), initial={X: 0.999})
    with pytest.raises(rk.NoSolution, match="blows up"):
        rk.limit_cycle(rotor(SQUARE - 1, 1), initial={X: 1.1})
    with pytest.raises(rk.NoSolution):  # every orbit is closed, so none is approached
        rk.limit_cycle(rk.Dynamics({X: Y, Y: -X - X**3}), initial={X: 1})


@pytest.mark.slow
def test_chaos_is_no_cycle():
    with pytest.raises(rk.NoSolution, match="chaotic"):
        rk.limit_cycle(LORENZ, initial={X: 1, Y: 1, Z: 20}, r=28)


@pytest.mark.parametrize(
    ("growth", "frequency", "between", "place", "cause"),
    [
        (r - SQUARE, 1 + X / 3, (-0.5, 1), 0, "hopf"),
        (r + SQUARE - SQUARE**2, 1 + X / 3, (-0.6, 0.5), -0.25, "fold or branch point of cycles"),
        (1 - SQUARE, r - X, (0.5, 2), 1, "infinite period"),
    ],
)
def test_the_end_of_a_cycle_has_its_place_and_its_cause(growth, frequency, between, place, cause):
    end = rk.transition(rotor(growth, frequency), "cycle", vary="r", between=between, initial={X: 1.2})
    assert (end.parameters["r"], end.bifurcation) == (pytest.approx(place, abs=1e-8), cause)


@pytest.mark.slow
def test_a_cycle_ends_on_a_saddle_where_its_level_of_energy_meets_one():
    """The damping drives the energy to r, and the level 0 is the loop through the saddle at the origin."""
    energy = Y**2 / 2 - X**2 / 2 + X**3 / 3
    model = rk.Dynamics({X: Y, Y: X - X**2 - Y * (energy - r)})
    end = rk.transition(model, "cycle", vary="r", between=(-0.1, 0.05), initial={X: 1.3})
    assert (end.parameters["r"], end.bifurcation) == (pytest.approx(0, abs=1e-7), "infinite period")


def test_the_cycle_of_a_map_ends_at_the_flip():
    end = rk.transition(PARALLEL, "cycle", vary=g, between=(-1, 0), initial={s: xi}, h=0, T=0.5)
    assert (end.parameters["g"], end.bifurcation) == (pytest.approx(-0.5, abs=1e-9), "flip")


def test_jumps_a_million_times_faster_than_the_lap_are_resolved():
    # The period is Dorodnitsyn's expansion, whose next term is of the order of 1e-4.
    mu, airy_zero = 1000, 2.338107410459767
    period = (3 - 2 * np.log(2)) * mu + 3 * airy_zero / mu ** (1 / 3) - (2 / 3 * np.log(mu) + 1.3233) / mu
    cycle = rk.limit_cycle(rk.Dynamics({X: Y, Y: mu * (1 - X * X) * Y - X}), initial={X: 2, Y: 0})
    assert cycle.period == pytest.approx(period, abs=3e-4)


@pytest.mark.slow
def test_a_canard_is_the_end_of_a_cycle():
    def rates(t, y, drive):
        return [y[0] - y[0] ** 3 / 3 - y[1] + drive, 0.08 * (y[0] + 0.7 - 0.8 * y[1])]

    model = rk.Dynamics(dict(zip([X, Y], rates(0, [X, Y], h), strict=True)))
    end = rk.transition(model, "cycle", vary="h", between=(0, 1), initial={X: 1, Y: 0})
    assert end.bifurcation == "explosion"
    drives = end.parameters["h"] + np.array([-1e-5, 1e-5])
    runs = [solve_ivp(rates, (0, 600), [2, 0], args=(drive,), rtol=1e-10, atol=1e-12) for drive in drives]
    assert [np.ptp(run.y[0, run.t > 400]) > 3 for run in runs] == [False, True]
