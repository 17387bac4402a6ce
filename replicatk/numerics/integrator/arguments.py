"""What a trial step shows of the watched arguments: their range, their rounding and their noise. See `drives.py`."""

from replicatk.numerics.integrator.run import EPSILON, Run, Tableau
from replicatk.numerics.integrator.scales import evaluate
from replicatk.numerics.integrator.vectors import copy, fill, shift
from replicatk.numerics.portable import INFINITE, each, maximum, minimum

# The state is moved by this share to see how the arguments respond, and rounding is taken to move it by the second.
_MOVE, _ROUNDING_MOVE_OF_STATE = 1e-4, 1000 * EPSILON
# A clock moves by far more than that rounding in a step of this many hops.
_MANY_HOPS = 1e4
# The terms of a sum that is smaller than this have lost digits to underflow.
_UNDERFLOW = 1e-290
# The draws from here on probe the noise of the arguments, and move nothing.
_PROBE_DRAWS = 2**46


def shortest_step(run: Run) -> float:
    """A hop without slack. Near t = 0 the step in use takes the place of t."""
    return 16 * EPSILON * max(run.t, min(run.h, run.longest if run.steps else INFINITE))


def enclose_arguments(run: Run, method: Tableau) -> None:
    """Fill `low` and `high` from the values in the slopes."""
    drives = run.drives
    low, high, first, second = drives.low, drives.high, drives.first_point, drives.second_point
    start, slopes, last = run.slopes[0][run.size :], run.slopes, method.last
    fill(first, 0.0)
    fill(second, 0.0)
    copy(low, start)
    copy(high, start)
    for row in range(1, last + 1, 3):  # three rows share each pass, and the last may stand in for those beyond it
        row1, row2 = min(row + 1, last), min(row + 2, last)
        x0, x1, x2 = slopes[row][run.size :], slopes[row1][run.size :], slopes[row2][run.size :]
        for k in each(len(low)):
            low[k] = minimum(minimum(low[k], x0[k]), minimum(x1[k], x2[k]))
            high[k] = maximum(maximum(high[k], x0[k]), maximum(x1[k], x2[k]))
        for side in range(2):
            point, weights = second if side else first, method.bezier[side]
            w0, w1, w2 = weights[row], weights[row1] * (row1 > row), weights[row2] * (row2 > row1)
            for k in each(len(low)):
                point[k] += w0 * (x0[k] - start[k]) + w1 * (x1[k] - start[k]) + w2 * (x2[k] - start[k])
    for k in each(len(low)):
        low[k] = minimum(low[k], start[k] + minimum(first[k], second[k]))
        high[k] = maximum(high[k], start[k] + maximum(first[k], second[k]))


def measure_argument_rounding(run: Run, method: Tableau, h: float) -> None:
    """At `run.trial`, the end of the step. It costs an evaluation, so smooth functions get it only after a failure."""
    drives, nudged, trial, signs = run.drives, run.nudged, run.trial, run.signs
    rounding, moved, unmoved = drives.rounding, run.response[run.size :], run.slopes[method.last][run.size :]
    is_needed = drives.has_switch_of_state or (drives.has_state and run.failures > 0)
    if not is_needed or h < _MANY_HOPS * shortest_step(run):
        fill(rounding, 0.0)
        return
    for i in each(run.size):
        nudged[i] = trial[i] * (1 + _MOVE * signs[i])
    evaluate(run, run.t + h, nudged, run.response)
    for k in each(len(rounding)):
        rounding[k] = maximum(_UNDERFLOW, abs(moved[k] - unmoved[k]) * (_ROUNDING_MOVE_OF_STATE / _MOVE))


def measure_argument_noise(run: Run) -> None:
    """Bring the running mean in `diffusion` up to date, with a kick from the present state."""
    diffusion, moved, unmoved = run.drives.diffusion, run.response[run.size :], run.base[run.size :]
    evaluate(run, run.t, run.y, run.base)
    # The first call takes several kicks, since one may be small by chance. They are short, so the response is linear.
    dt = 1e-4 * run.dt
    for turn in range(1 if run.steps else 4):
        fill(run.side_kick, 0.0)
        draw = _PROBE_DRAWS + 4 * run.steps + turn
        run.model.noise(draw, run.t, dt, run.key, run.sample, run.y, run.side_kick, run.slopes)
        shift(run.nudged, run.y, 1.0, run.side_kick)
        evaluate(run, run.t, run.nudged, run.response)
        for k in each(len(diffusion)):
            diffusion[k] = 0.75 * diffusion[k] + 0.25 * maximum(0.0, (moved[k] - unmoved[k]) ** 2 / dt)


def measure_noise_times(run: Run, method: Tableau, h: float) -> None:
    """For each argument, the time over which its noise moves it further than its drift."""
    noise_times, diffusion = run.drives.noise_times, run.drives.diffusion
    start, end = run.slopes[0][run.size :], run.slopes[method.last][run.size :]
    for k in each(len(noise_times)):
        noise_times[k] = maximum(0.0, diffusion[k] * (h / (end[k] - start[k])) ** 2)
