"""What the error of a step is measured against.

Each part of y is held to the tolerance relative to its own size, however small that gets, because what decays may
grow again. Two things bound the scale from below. A part that starts from 0 has no size yet, and takes its `floor`
until it has outgrown that. And no part can be more accurate than the `rounding` of its rate.
"""

from replicatk.numerics.integrator.run import Run
from replicatk.numerics.integrator.vectors import add, fill, root_mean_square
from replicatk.numerics.portable import INFINITE, Vector, each, is_finite, largest, maximum, real, sqrt

# A part is followed down to this size. Products of two such numbers still do not underflow.
_SMALLEST = 1e-150
# A start below this counts as 0, and is then measured against this share of the size that it will reach.
_ZERO, _FLOOR_SHARE = 1e-60, 1e-3
# Such a part is expected to go at least this share of the way that its first rate would take it in the whole run.
_TRAVEL_SHARE = 1e-4
# A move of this relative size is far above rounding, and its square is far below.
_ROUNDING_MOVE = 1e-11


def part_of(run: Run, x: Vector, k: int) -> Vector:
    return x[run.parts[k] : run.parts[k + 1]]


def evaluate(run: Run, t: float, y: Vector, out: Vector) -> None:
    """The rates, with the scalars of `run.q`."""
    run.model.rates(real(t), y, run.q, out)
    run.evaluations += 1


def note_sizes(run: Run) -> None:
    """Take in the sizes of a new y."""
    for k in range(len(run.sizes)):
        run.sizes[k] = root_mean_square(part_of(run, run.y, k))
    for k in each(len(run.sizes)):
        run.peaks[k] = maximum(run.peaks[k], run.sizes[k])
        run.floors[k] = run.floors[k] * (run.sizes[k] < run.floors[k])


def set_floors(run: Run) -> None:
    """At the start, whose rates are left in the slopes.

    `floors` comes with the size that each part is expected to reach, where that is known.
    """
    for k in range(len(run.sizes)):
        run.sizes[k] = root_mean_square(part_of(run, run.y, k))
    guess = min(largest(run.sizes), 1.0) if largest(run.sizes) > _ZERO else 1.0
    evaluate(run, 0.0, run.y, run.slopes[0])
    for k in range(len(run.sizes)):
        # A part may be in other units than the rest. A probe of it must then still show above the rounding of its rate.
        travel = root_mean_square(part_of(run, run.slopes[0], k)) * run.times[len(run.times) - 1]
        least = _TRAVEL_SHARE * travel if run.parts[k] < run.moving and is_finite(travel) else 0.0
        expected = run.floors[k] if run.floors[k] > _ZERO else max(guess, least)
        run.floors[k] = _FLOOR_SHARE * expected if run.sizes[k] <= _ZERO else 0.0
    note_sizes(run)


def set_scales(run: Run, ahead: Vector, signals: Vector, h: float) -> None:
    """For a step of length h that ends at the state `ahead`, where the memories have these signals."""
    for k in range(len(run.sizes)):
        size = max(run.sizes[k], root_mean_square(part_of(run, ahead, k)))
        scale = max(size, run.floors[k])
        if run.parts[k] >= run.moving:
            # A memory may well be 0, so it is its signal that must be accurate. The error of a step is h times that
            # of the signal. A step far shorter than the others may err by more, or none could pass a cusp.
            signal = max(run.signal_peaks[k], root_mean_square(part_of(run, signals, k)))
            scale = max(signal, run.floors[k]) * max(h, 0.01 * run.longest)
        run.scales[k] = max(max(scale, _SMALLEST), run.rounding[k] * h / run.tolerance)


def relative_size(run: Run, x: Vector) -> float:
    """The size of the part of x that is largest against its scale. NaN counts as infinite."""
    worst = 0.0
    for k in range(len(run.scales)):
        size = root_mean_square(part_of(run, x, k)) / run.scales[k]
        worst = max(worst, size if is_finite(size) else INFINITE)
    return worst


def set_units(run: Run) -> None:
    """In these units, a change of one part by its scale has the length 1. Linear algebra is done in them."""
    for k in range(len(run.scales)):
        unit = part_of(run, run.units, k)
        fill(unit, run.scales[k] * sqrt(float(len(unit))))


def measure_rounding(run: Run) -> None:
    """Find the rounding of each part's rate as its second difference, if some part is small enough for it to count."""
    peak, is_needed = largest(run.peaks), False
    for k in range(len(run.scales)):
        is_needed = is_needed or run.scales[k] * run.tolerance < 1e-13 * peak
    if not is_needed:
        return
    evaluate(run, run.t, run.y, run.base)
    second_difference = run.trial
    fill(second_difference, 0.0)
    for side in range(-1, 2, 2):
        for k in range(len(run.scales)):
            moved, y, signs = part_of(run, run.nudged, k), part_of(run, run.y, k), part_of(run, run.signs, k)
            move = side * _ROUNDING_MOVE * run.peaks[k]
            for i in each(len(moved)):
                moved[i] = y[i] + move * signs[i]
        evaluate(run, run.t, run.nudged, run.response)
        add(run.response, -1.0, run.base)
        add(second_difference, 1.0, run.response)
    # More than this would be a jump in the rate, and no rounding.
    most = 1e-13 * peak * max(run.fastest, 1 / run.h)
    for k in range(len(run.scales)):
        found = 4 * root_mean_square(part_of(run, second_difference, k))
        if found < most:
            run.rounding[k] = max(found, run.rounding[k] / 2)
