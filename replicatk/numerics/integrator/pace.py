"""How fast a noisy model changes near its present state, from a few evaluations of its rates.

The probes are the same for every seed, and take nothing from the noise of the run.
"""

from replicatk.numerics.integrator.history import place_in
from replicatk.numerics.integrator.jacobian import (
    fastest_rate,
    fastest_scalar,
    hold_all_scalars,
    hold_faster_than,
    normalise,
    times_jacobian,
    usual_nudge,
)
from replicatk.numerics.integrator.run import Run
from replicatk.numerics.integrator.scales import evaluate, note_sizes, part_of, set_units
from replicatk.numerics.integrator.vectors import add, copy, fill, root_mean_square, shift
from replicatk.numerics.portable import INFINITE, Vector, dot, each, is_finite, real, sqrt

# Holding scalars makes a step several times dearer, so it must allow one that is this much longer.
_WORTH_HOLDING = 24


def noise_size(run: Run, k: int, time: float, dt: float) -> float:
    """How far the noise of one step moves an entry of the k-th noisy part."""
    run.model.amplitudes(real(time), run.y, run.q, run.response)
    return run.response[k] * sqrt(dt)


def thermal_state(run: Run, dt: float, out: Vector) -> float:
    """The state after a move of the size that the noise of one step has. Gives that size."""
    copy(out, run.y)
    size = 0.0
    for k in range(len(run.noisy_parts)):
        move = noise_size(run, k, run.t + dt / 2, dt)
        add(part_of(run, out, run.noisy_parts[k]), move, part_of(run, run.signs, run.noisy_parts[k]))
        size = max(size, move)
    return size


def prepare_probes(run: Run, duration: float) -> None:
    """Set the units, and let each memory move as its signal times the mean of its kernel over this duration."""
    note_sizes(run)
    for k in range(len(run.scales)):
        run.scales[k] = max(run.peaks[k], run.floors[k])
    set_units(run)
    for k in range(len(run.memories)):
        memory = run.memories[k]
        edge = place_in(memory.edges, len(memory.edges), duration) - 1
        mass = float(memory.masses[edge])
        if edge + 1 < len(memory.edges):
            share = (duration - memory.edges[edge]) / (memory.edges[edge + 1] - memory.edges[edge])
            mass += share * (memory.masses[edge + 1] - mass)
        for delay in range(len(memory.delays)):
            mass += abs(memory.delay_masses[delay]) if memory.delays[delay] <= duration else 0.0
        fill(run.gains[memory.start : memory.start + memory.size], mass / duration)


def rate_to_resolve(run: Run, harmless: float) -> float:
    """The fastest rate that the step must resolve, after holding the scalars for which that pays."""
    was_held, expected = run.held_count > 0, 1.2 * run.fastest
    hold_all_scalars(run, False)
    fastest = fastest_rate(run, run.probes[0], expected)
    if not run.may_hold or not (was_held or fastest > harmless or run.steps == 0):
        return fastest
    # A steep confinement is soft at its very centre, so it is probed where the noise of a step would lead.
    thermal_state(run, run.dt, run.side_kick)
    stiffest = fastest_scalar(run, run.side_kick)
    slow = fastest_rate(run, run.probes[1], expected)
    if not stiffest > max(_WORTH_HOLDING * slow, harmless) / (4 if was_held else 1):
        hold_all_scalars(run, False)
        return fastest
    hold_faster_than(run, max(3 * slow, 1e-3 * stiffest))
    return slow if run.held_count == len(run.q) else fastest_rate(run, run.probes[2], expected)


def typical_rate(run: Run, dt: float) -> float:
    """The rate that the noise of one step meets. It sees the jumps and bends that a Jacobian misses."""
    size = thermal_state(run, dt, run.nudged)
    if size == 0:
        return 0.0
    evaluate(run, run.t, run.y, run.base)
    evaluate(run, run.t, run.nudged, run.response)
    add(run.response, -1.0, run.base)
    rate = 0.0
    for k in range(len(run.noisy_parts)):
        change = root_mean_square(part_of(run, run.response, run.noisy_parts[k]))
        rate = max(rate, change / size if is_finite(change) else INFINITE)
        if run.held_count:  # the held scalars will soon push back as hard as the state is now pushed
            push = root_mean_square(part_of(run, run.base, run.noisy_parts[k]))
            rate = max(rate, push / max(run.scales[run.noisy_parts[k]], size))
    return rate


def heating(run: Run) -> float:
    """Each of Heun's steps multiplies the energy of an oscillation by 1 + (ω·dt)⁴/4, and only damping takes that away.

    This is the resulting bias over dt³, for the fastest pair of modes. They are those of J in the plane of its probe.
    """
    first, second, product = run.probes[int(run.held_count > 0)], run.side_kick, run.trial
    evaluate(run, run.t, run.y, run.base)
    times_jacobian(run, run.t, run.y, first, usual_nudge(run), second)
    j11 = dot(first, second, 1.0)
    add(second, -j11, first)
    j21 = normalise(second)
    times_jacobian(run, run.t, run.y, second, usual_nudge(run), product)
    j12, j22 = dot(first, product, 1.0), dot(second, product, 1.0)
    square = -j12 * j21 - (j11 - j22) ** 2 / 4
    if not square > 0:
        return 0.0
    # Where many modes mix, a damping below a tenth of the frequency may be none at all.
    damping = max(abs(j11 + j22) - 0.1 * sqrt(square), 1 / run.times[len(run.times) - 1])
    return square * square / (4 * damping)


def sample_ahead(run: Run, span: float, inset: float, follows_drift: bool) -> None:
    """Fill the slopes with the rates over the time ahead, on the straight line of the drift or at the present state."""
    nodes, moving = run.lookout.nodes, run.moving
    evaluate(run, run.t + inset, run.y, run.slopes[0])
    copy(run.trial, run.y)
    for row in range(1, len(nodes)):
        if follows_drift:
            shift(run.trial[:moving], run.y, nodes[row] * span, run.slopes[0])
        evaluate(run, run.t + inset + nodes[row] * (span - 2 * inset), run.trial, run.slopes[row])


def slip(run: Run, dt: float, follows_drift: bool) -> float:
    """The relative error of one step from rates and temperatures that are not linear in time over it."""
    nodes, last = run.lookout.nodes, run.lookout.last
    inset = 1e-6 * dt  # so that a jump at an end of the step does not count
    sample_ahead(run, dt, inset, follows_drift)
    first, final, bend, worst = run.slopes[0], run.slopes[last], run.nudged, 0.0
    for row in range(1, last):
        share, rates = nodes[row], run.slopes[row]
        for i in each(run.size):
            bend[i] = rates[i] - (1 - share) * first[i] - share * final[i]
        for k in range(len(run.scales)):
            size = run.scales[k] + dt * root_mean_square(part_of(run, rates, k))
            error = dt * root_mean_square(part_of(run, bend, k)) * run.gains[run.parts[k]] / size
            worst = max(worst, error if is_finite(error) else INFINITE)
        for k in range(0 if run.is_autonomous else len(run.noisy_parts)):
            heat = noise_size(run, k, run.t + share * dt, dt) ** 2
            line = (1 - share) * noise_size(run, k, run.t + inset, dt) ** 2
            line += share * noise_size(run, k, run.t + dt - inset, dt) ** 2
            worst = max(worst, abs(heat - line) / (run.scales[run.noisy_parts[k]] ** 2 + max(heat, line)))
    return worst
