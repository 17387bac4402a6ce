"""What a few differences of the rates tell about their Jacobian J. The answers only steer, so few digits are enough."""

from replicatk.numerics.integrator.run import Run
from replicatk.numerics.integrator.scales import evaluate, relative_size
from replicatk.numerics.integrator.vectors import add, copy, fill, length, rescale, shift
from replicatk.numerics.portable import NOT_A_NUMBER, Vector, each, is_finite, maximum, real, sqrt


def usual_nudge(run: Run) -> float:
    """A little above the square root of the rounding, where a difference quotient is best."""
    return 4 * sqrt(run.epsilon)


def times_jacobian(run: Run, t: float, y: Vector, direction: Vector, nudge: float, out: Vector) -> None:
    """out = J·direction, both in `run.units`. `run.base` must hold the rates at y. `out` may be `direction`."""
    nudged, units, gains, response, base = run.nudged, run.units, run.gains, run.response, run.base
    for i in each(run.size):
        nudged[i] = y[i] + nudge * units[i] * direction[i]
    evaluate(run, t, nudged, response)
    for i in each(run.size):
        out[i] = gains[i] * (response[i] - base[i]) / (nudge * units[i])


def normalise(x: Vector) -> float:
    """Bring x to the length 1, or to 0 if it has no finite length, and give the length that it had."""
    size = length(x)
    if size > 1e-300 and is_finite(size):
        rescale(x, 1 / size)
        return size
    fill(x, 0.0)
    return 0.0


def seed_probe(run: Run, probe: Vector) -> None:
    """Stiff directions are often few and lie along the state, where a random vector has almost no weight."""
    signs, y, units = run.signs, run.y, run.units
    weight = 0.03 / sqrt(float(run.size))
    for i in each(run.moving):  # a memory may be huge in its units, which are those of one step
        probe[i] += weight * signs[i] + 0.1 * y[i] / units[i]
    normalise(probe)


def fastest_rate(run: Run, probe: Vector, expected: float) -> float:
    """The spectral radius of J at the present state, by a power iteration that goes on from one call to the next.

    It is 0 where the rates have a jump or a cusp, and so no Jacobian. Only a rate above `expected` is checked for that.
    """
    nudge = usual_nudge(run)
    seed_probe(run, probe)
    evaluate(run, run.t, run.y, run.base)
    rate, growth = 0.0, 0.0
    for iteration in range(8):
        times_jacobian(run, run.t, run.y, probe, nudge, probe)
        before, rate_before = growth, rate
        growth = normalise(probe)
        if growth == 0:
            return 0.0
        rate = sqrt(growth) * sqrt(before)  # over two turns, because modes may come in rotating pairs
        has_settled = iteration > 2 and abs(rate - rate_before) < 0.1 * rate
        if has_settled or (iteration > 0 and rate < expected):
            break
    if rate < expected:
        return rate
    times_jacobian(run, run.t, run.y, probe, nudge, run.trial)
    near = length(run.trial)
    times_jacobian(run, run.t, run.y, probe, 16 * nudge, run.trial)
    return rate if length(run.trial) > near / 2 else 0.0


def hold_scalars(run: Run, values: Vector) -> None:
    """Make the rates take these values for the scalars that are held."""
    for k in range(len(run.q)):
        run.q[k] = values[k] if run.held[k] else NOT_A_NUMBER


def hold_present_scalars(run: Run, y: Vector) -> None:
    run.model.collect(real(run.t), y, run.collected, run.collected)
    hold_scalars(run, run.collected)


def hold_all_scalars(run: Run, is_held: bool) -> None:
    fill(run.held, 1.0 if is_held else 0.0)
    run.held_count = len(run.held) if is_held else 0
    hold_present_scalars(run, run.y)


def measure_scalars(run: Run, y: Vector) -> None:
    """Find `scalar_sizes`, from a small move of each part along a random direction."""
    nudged, units, signs, sizes, collected = run.nudged, run.units, run.signs, run.scalar_sizes, run.collected
    share = 1e-3 / sqrt(float(run.size))
    for i in each(run.size):
        nudged[i] = y[i] + share * units[i] * signs[i]
    run.model.collect(real(run.t), nudged, sizes, sizes)
    run.model.collect(real(run.t), y, collected, collected)
    for k in each(len(sizes)):
        sizes[k] = maximum(maximum(abs(collected[k]), 1e3 * abs(sizes[k] - collected[k])), 1e-150)


def measure_feedback(run: Run, y: Vector) -> None:
    """How each held scalar pushes the state, and how that push changes the scalars. `run.q` has their values."""
    count = len(run.q)
    measure_scalars(run, y)
    evaluate(run, run.t, y, run.base)
    for k in range(count):
        direction = run.directions[k]
        fill(direction, 0.0)
        fill(run.feedback[k], 0.0)
        if not run.held[k]:
            continue
        value = run.q[k]
        # The move is small enough for a steep function of a large multiple of q.
        run.q[k] = value + run.epsilon**0.7 * run.scalar_sizes[k]
        moved = run.q[k]
        evaluate(run, run.t, y, run.response)
        run.q[k] = value
        shift(direction[: run.moving], run.response, -1.0, run.base)
        rescale(direction, 1 / (moved - value))
        push = relative_size(run, direction)
        if not (push > 0 and is_finite(push)):
            fill(direction, 0.0)
            continue
        distance = run.epsilon ** (1 / 3) / push
        for side in range(-1, 2, 2):
            shift(run.nudged, y, side * distance, direction)
            run.model.collect(real(run.t), run.nudged, run.collected, run.collected)
            add(run.feedback[k], side * 0.5 / distance, run.collected)
        if not is_finite(length(run.feedback[k])):
            fill(run.feedback[k], 0.0)


def fastest_scalar(run: Run, y: Vector) -> float:
    """The highest rate at which a collective scalar relaxes near y. All of them are left held."""
    hold_all_scalars(run, True)
    hold_present_scalars(run, y)
    measure_feedback(run, y)
    hold_present_scalars(run, run.y)
    rate = 0.0
    for k in range(len(run.q)):
        rate = max(rate, -run.feedback[k, k])
    return rate


def hold_faster_than(run: Run, rate: float) -> None:
    """After `fastest_scalar`, keep hold of those scalars alone that relax faster than this."""
    run.held_count = 0
    for k in range(len(run.q)):
        is_held = -run.feedback[k, k] > rate
        run.held[k] = 1.0 if is_held else 0.0
        run.held_count += int(is_held)
    hold_present_scalars(run, run.y)
    copy(run.scalars[0], run.collected)
