"""The controller for equations without noise. It chooses each step, and leaves the step itself to a stepper."""

from replicatk.numerics.integrator.arguments import shortest_step
from replicatk.numerics.integrator.collocation import collocation_step, interpolate_scalars, slope_weights
from replicatk.numerics.integrator.drives import allowed_step, note_drives
from replicatk.numerics.integrator.explicit import explicit_stages, explicit_step
from replicatk.numerics.integrator.history import before_echo, echo_width, has_room, memories_at, store_step
from replicatk.numerics.integrator.jacobian import hold_scalars
from replicatk.numerics.integrator.output import leave_trail, record
from replicatk.numerics.integrator.run import (
    COLLAPSED,
    COLLOCATION,
    EXPLICIT,
    NEEDS_ROOM,
    RATE_NOT_FINITE,
    RUNNING,
    SLIDING,
    TOO_SLOW,
    Run,
)
from replicatk.numerics.integrator.scales import (
    measure_rounding,
    note_sizes,
    part_of,
    relative_size,
    set_floors,
    set_scales,
)
from replicatk.numerics.integrator.stiffness import (
    is_strained,
    probe_spectrum,
    review_method,
    stable_step,
    tableau_in_use,
)
from replicatk.numerics.integrator.vectors import add, combine, copy, fill, length, root_mean_square
from replicatk.numerics.portable import INFINITE, is_finite, real

# The pace of a run is checked once in this many steps. It is refused if it would need more than MOST_STEPS.
WINDOW, MOST_STEPS = 1000, 1e9
# Hops need not meet the tolerance. So many in a row that miss it are no jump, but the end of the solution.
_MOST_FORCED = 40


def integrate(run: Run, turns: int) -> None:
    """Go on for up to this many turns, each of which tries one step or records one output."""
    if not run.has_started:
        start(run)
    for _ in range(turns):
        if run.status != RUNNING or (run.trail_count > 0 and run.trail_count == len(run.trail)):
            return
        if run.times[run.row] <= run.t:
            record_output(run)
        elif has_room(run):
            try_step(run)
        else:
            run.status = NEEDS_ROOM


def start(run: Run) -> None:
    end = run.times[len(run.times) - 1]
    run.has_started, run.limit, run.h = True, INFINITE, end
    run.method = COLLOCATION if len(run.memories) > 0 else EXPLICIT
    run.method_before = run.method
    set_floors(run)
    copy(run.y_before, run.y)
    if end == 0:
        return
    # A step over which neither the state nor any mode changes by more than the tolerance suggests.
    set_scales(run, run.y, run.slopes[0], end)
    probe_spectrum(run, end)
    speed = 0.0
    for k in range(len(run.sizes)):
        if run.sizes[k] > run.floors[k] and run.parts[k] < run.moving:
            speed = max(speed, root_mean_square(part_of(run, run.slopes[0], k)) / run.scales[k])
    rate = max(run.fastest, speed) if is_finite(speed) else 0.0
    run.h = end / max(1.0, end * rate / (2 * run.tolerance ** (1 / tableau_in_use(run).order)))
    run.probed_step = 1 / run.fastest if run.fastest > 0 else run.h


def record_output(run: Run) -> None:
    """From the polynomial of the last step, so the output times change no step."""
    time, method = run.times[run.row], tableau_in_use(run)
    if time == run.t:
        record(run, run.y)
        return
    h, rows = run.t - run.t_before, len(method.nodes)
    theta = (time - run.t_before) / h
    if run.method == EXPLICIT and run.guide_length == 0:
        explicit_stages(run, h, method.last + 1, rows - 1)
        run.guide_length = h
    weights, power = run.weights[:rows], 1.0
    fill(weights, 0.0)
    for degree in range(len(method.dense)):
        power *= theta
        add(weights, power, method.dense[degree])
    combine(run.trial, run.y_before, h, weights, run.slopes, rows)
    memories_at(run, time, run.trial)
    if run.has_constraints:
        run.model.project(real(time), run.trial, run.q, run.trial)
    if run.held_count:  # computing a stiff scalar from y would magnify the small error of y
        slope_weights(method, theta, run.weights)
        interpolate_scalars(run, run.collected)
        hold_scalars(run, run.collected)
    record(run, run.trial)
    if run.held_count:
        hold_scalars(run, run.scalars[method.last])


def leave_last_step(run: Run) -> None:
    """Its outputs are recorded, so its end becomes the start of the next."""
    last = tableau_in_use(run).last
    h, work = run.t - run.t_before, float(run.evaluations - run.evaluations_before)
    run.evaluations_before = run.evaluations
    is_hard = is_strained(run, h)
    copy(run.slopes[0], run.slopes[last])
    copy(run.scalars[0], run.scalars[run.radau.last])
    copy(run.y_before, run.y)
    run.t_before = run.t
    review_method(run, h, work, is_hard)


def try_step(run: Run) -> None:
    if run.t_before < run.t:
        leave_last_step(run)
    if not is_finite(length(run.slopes[0][: run.size])):
        run.status = RATE_NOT_FINITE
        return
    end, method = run.times[len(run.times) - 1], tableau_in_use(run)
    natural = stable_step(run, max(run.h, shortest_step(run)))
    h = before_echo(run, min(natural, run.limit))
    is_last = run.t + h >= end
    h = end - run.t if is_last else h

    run.guide_length = 0.0 if run.method == EXPLICIT else run.guide_length
    error = explicit_step(run, h) if run.method == EXPLICIT else collocation_step(run, h)
    allowed = allowed_step(run, method, h)
    is_hop = h <= 1.5 * shortest_step(run) or (len(run.memories) > 0 and h <= 4.5 * echo_width(run))
    # The arguments of a trial that has gone far wrong mean nothing, so it may not cut the step without bound.
    if allowed < h and not is_hop and (error <= 1 or allowed > 0.1 * h):
        run.limit, run.guide_length = allowed, 0.0
        run.failures += 1
        run.rejections += int(run.drives.has_switch_of_state and run.h < 100 * h)
    elif error <= 1 or (is_hop and is_finite(error)):
        accept_step(run, end if is_last else run.t + h, h, error, h >= natural)
    elif is_hop:
        run.status = COLLAPSED
    else:
        run.h = h * max(0.1, 0.9 * error ** (-1 / method.order) if is_finite(error) else 0.3)
        run.failures, run.rejections = run.failures + 1, run.rejections + 1
        measure_rounding(run)


def accept_step(run: Run, time: float, h: float, error: float, is_ordinary: bool) -> None:
    """An ordinary step is one that neither a drive nor the end of the run has cut short."""
    method = tableau_in_use(run)
    note_drives(run, method, h, is_ordinary)
    growth = 0.9 * max(error, 1e-10) ** (-1 / method.order)
    if run.method == COLLOCATION and run.contraction > 0:  # beyond this, more sweeps cost more than the step gains
        growth = min(growth, max(0.7, 0.3 / run.contraction))
    if is_ordinary:
        run.h = h * min(growth, 1.0 if run.failures else 10.0)
    elif error > 1e-4 and error <= 1 and not run.has_jumped:  # a far shorter step says nothing of the next
        run.h = min(run.h, h * growth)

    copy(run.y, run.trial)
    if run.has_constraints:
        run.model.project(real(time), run.trial, run.q, run.y)
    run.t, run.steps, run.failures, run.error = time, run.steps + 1, 0, error
    run.longest = max(run.longest, h)
    note_sizes(run)
    for k in range(len(run.sizes) - len(run.memories), len(run.sizes)):
        run.signal_peaks[k] = max(run.signal_peaks[k], root_mean_square(part_of(run, run.slopes[method.last], k)))
    store_step(run, method, min(run.h, run.limit))
    if run.has_jumped:
        run.guide_length, run.probed_step = 0.0, 0.0
    if run.held_count:
        hold_scalars(run, run.scalars[method.last])
    if run.later_tolerance > 0 and time > run.careful_until:
        run.tolerance, run.reach = run.later_tolerance, 1.0
    leave_trail(run)
    check_progress(run, error)


def check_progress(run: Run, error: float) -> None:
    if error > 1:
        run.forced += 1
    elif run.t - run.t_before > 100 * shortest_step(run):
        run.forced = 0
    if run.forced > _MOST_FORCED:
        # A state that blows up moves by a good part of itself in a hop, and is as large as it has ever been.
        is_largest = False
        for k in range(len(run.sizes)):
            is_largest = is_largest or run.sizes[k] == run.peaks[k]
        is_fast = relative_size(run, run.slopes[0]) * shortest_step(run) > 1e-6
        run.status = COLLAPSED if is_largest and is_fast else SLIDING
    if run.steps % WINDOW:
        return
    passed = run.t - run.window_start
    needed = WINDOW * (run.times[len(run.times) - 1] - run.t) / passed
    # Steps keep failing, though they are far shorter than any smooth change.
    if run.rejections > WINDOW / 2 and needed > 100 * WINDOW and run.fastest * passed < 0.01 * WINDOW:
        run.status = SLIDING
    elif needed > MOST_STEPS and run.steps > 100 * WINDOW:
        run.status = TOO_SLOW
    run.window_start, run.rejections, run.mean_step = run.t, 0, passed / WINDOW
