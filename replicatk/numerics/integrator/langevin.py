"""The controller for equations with noise, and for fixed steps. The step is the model's own, of Euler or Heun.

Heun's method has a relative bias of about (rate·dt)²/4, so the step follows the fastest rate of the model, and halves
or doubles at a *review*. It also follows the drives, which a *look* along the drift ahead finds, and ends at each of
their switches. Neither sees the noise to come, so the choice of the step biases nothing. A fixed step is reviewed too,
but only to report on it.
"""

from replicatk.numerics.integrator.adaptive import MOST_STEPS
from replicatk.numerics.integrator.arguments import measure_argument_noise, shortest_step
from replicatk.numerics.integrator.drives import allowed_step, note_drives
from replicatk.numerics.integrator.history import before_echo, has_room
from replicatk.numerics.integrator.jacobian import fastest_scalar, hold_all_scalars, hold_present_scalars
from replicatk.numerics.integrator.output import record
from replicatk.numerics.integrator.pace import (
    heating,
    noise_size,
    prepare_probes,
    rate_to_resolve,
    sample_ahead,
    slip,
    typical_rate,
)
from replicatk.numerics.integrator.remembering import correct_memories, predict_memories, start_signals, step_in_pieces
from replicatk.numerics.integrator.run import (
    COLLAPSED,
    NEEDS_ROOM,
    RATE_NOT_FINITE,
    RUNNING,
    STATE_NOT_FINITE,
    STEP_TOO_LONG,
    TOO_SLOW,
    Run,
)
from replicatk.numerics.integrator.scales import part_of, set_floors
from replicatk.numerics.integrator.vectors import add, copy, fill, length, rescale
from replicatk.numerics.portable import INFINITE, NOT_A_NUMBER, floor, is_finite, sqrt

# The draws from here on give the noise between the ends of a step.
BRIDGE = 2**47
# How many times the step can be halved before it is lost in the rounding of the time.
LEVELS = 44
# A fixed step that is far from unstable is reviewed after an eighth of the steps so far, and at least this often.
_LONGEST_GAP = 8192


def integrate_in_steps(run: Run, turns: int) -> None:
    """Go on for up to this many turns, each of which takes one step or records one output."""
    if not run.has_started:
        run.has_started, run.dt, run.h, run.gap = True, run.longest_dt, run.longest_dt, 1
        run.horizon, run.is_forecast = INFINITE, not run.is_fixed
        set_floors(run)
        start_signals(run)
        if len(run.noisy_parts) == 0:  # such steps repeat a published run, so only the start is looked at
            prepare_probes(run, run.dt)
            run.fastest, run.review_at = fastest_scalar(run, run.y), BRIDGE
            hold_all_scalars(run, False)
    for _ in range(turns):
        if run.status != RUNNING:
            return
        time = run.times[run.row]
        rounding = 1e-9 * run.dt + 1e-15 * time
        if time <= run.t + rounding:
            if is_state_finite(run):
                record(run, run.y)
        elif not run.has_kick:
            draw_kick(run)
        elif time < run.stop - rounding:
            record_within_step(run, time)
        else:
            finish_step(run)


def is_state_finite(run: Run) -> bool:
    if is_finite(length(run.y)):
        run.finite_until = run.t
    else:
        run.status = STATE_NOT_FINITE
    return run.status == RUNNING


def step_length(run: Run) -> float:
    return run.dt if run.is_fixed else run.stop - run.t


def draw_kick(run: Run) -> None:
    """Choose the next step, and find what it adds to the state besides the drift."""
    if not run.is_fixed and not has_room(run):
        run.status = NEEDS_ROOM
        return
    if run.steps >= run.review_at and is_state_finite(run):
        review(run)
    if not run.is_fixed and len(run.drives.kinds) > 0 and run.t >= run.look_after and run.status == RUNNING:
        look_ahead(run)
    if run.status != RUNNING:
        return
    if run.is_fixed:
        run.stop = (run.steps + 1) * run.dt
    else:
        run.stop = min((floor(run.t / run.dt * (1 + 1e-15) + 1e-6) + 1) * run.dt, run.horizon)
        span = before_echo(run, run.stop - run.t)
        if span < run.stop - run.t:
            run.stop = run.t + span
    dt = step_length(run)
    if len(run.noisy_parts) > 0:
        run.model.noise(run.steps, run.t, dt, run.key, run.sample, run.y, run.kick, run.slopes)
    if run.ring_length > 0:
        run.model.recall(
            run.steps, dt, run.y, run.q, run.kick, run.slopes, 1, run.ring_length, run.ring, run.ring_weights
        )
    elif len(run.memories) > 0:
        predict_memories(run, dt)
    run.has_kick, run.side_share = True, 0.0


def finish_step(run: Run) -> None:
    dt = step_length(run)
    step_in_pieces(run, dt, 0.0, 1.0, run.kick, run.y)
    run.t_before = run.t
    run.t, run.steps, run.has_kick = run.stop, run.steps + 1, False
    run.longest = max(run.longest, dt)
    if run.ring_length == 0 and len(run.memories) > 0:
        correct_memories(run, dt)
    if run.has_jumped:
        run.review_at, run.gap, run.driven, run.has_jumped = run.steps, 1, INFINITE, False
    if run.steps % 16 == 0:  # often enough to name the time of a failure, and too rarely to cost anything
        is_state_finite(run)


def share_of_kick(run: Run, part: int, share: float) -> float:
    """How much of a part's variance a share of the step holds. Its temperature is linear in time over the step."""
    dt = step_length(run)
    for k in range(0 if run.is_autonomous else len(run.noisy_parts)):
        if run.noisy_parts[k] == part:
            early = noise_size(run, k, run.t + 1e-6 * dt, dt) ** 2
            late = noise_size(run, k, run.stop - 1e-6 * dt, dt) ** 2
            if early + late > 0:
                return min(share * (2 * early + (late - early) * share) / (early + late), 1 - 1e-15)
    return share


def record_within_step(run: Run, time: float) -> None:
    """By a Brownian bridge from the output before it to the end of the step, which leaves the trajectory as it is."""
    dt, before, kick = step_length(run), run.side_share, run.trial
    share = (time - run.t) / dt
    if before == 0:
        fill(run.side_kick, 0.0)
        copy(run.side_state, run.y)
    fill(kick, 0.0)
    if len(run.noisy_parts) > 0:
        draw = BRIDGE + run.steps if before == 0 else BRIDGE + BRIDGE // 2 + run.row
        run.model.noise(draw, run.t, dt, run.key, run.sample, run.y, kick, run.slopes)
    for k in range(len(run.scales)):
        start, end = share_of_kick(run, k, before), share_of_kick(run, k, share)
        taken, part = (end - start) / (1 - start), part_of(run, kick, k)
        rescale(part, sqrt(taken * (1 - end)))
        add(part, taken, part_of(run, run.kick, k))
        add(part, -taken, part_of(run, run.side_kick, k))
    add(run.side_kick, 1.0, kick)
    step_in_pieces(run, dt, before, share, kick, run.side_state)
    run.side_share = share
    if is_finite(length(run.side_state)):
        record(run, run.side_state)
    else:
        run.status = STATE_NOT_FINITE


def set_level(run: Run, level: int) -> None:
    run.durations[run.level] += run.t - run.level_start
    run.level, run.level_start = level, run.t
    run.dt = run.longest_dt * 0.5**level
    run.h = run.dt


def allowed_reach(run: Run) -> float:
    """The product of a rate and the step at which the bias is the tolerance."""
    return 2 * sqrt(run.tolerance)


def review(run: Run) -> None:
    """Reviews grow rarer while nothing changes."""
    run.gap = min(2 * run.gap, run.longest_gap)
    prepare_probes(run, run.dt / allowed_reach(run))
    held_before = run.held_count
    run.fastest = rate_to_resolve(run, 0.3 / run.dt if run.is_fixed else 8 * allowed_reach(run) / run.longest_dt)
    if not is_finite(length(run.base[: run.size])):
        run.status = RATE_NOT_FINITE
    elif run.is_fixed:
        review_fixed_step(run)
    else:
        is_comparable = run.steps > 0 and run.held_count == held_before and run.driven < INFINITE
        if is_comparable and run.fastest * max(run.dt, run.t - run.t_before) > max(0.1, 3.5 * allowed_reach(run)):
            run.status = STEP_TOO_LONG  # for the steps that are already taken
        else:
            run.heating = heating(run)
            adapt_step(run)
    run.review_at, run.driven = run.steps + run.gap, 0.0
    fill(run.q, NOT_A_NUMBER)


def step_load(run: Run, level: int) -> float:
    """By what factor the step of this level is longer than the tolerance allows."""
    dt = run.longest_dt * 0.5**level
    reach = max(run.fastest, typical_rate(run, dt)) * dt
    span = min(dt, run.horizon - run.t) if run.horizon > run.t else dt
    third_order = max(8 * slip(run, span, True), run.heating * dt**3)
    return max(reach / allowed_reach(run), (third_order / run.tolerance) ** (1 / 3))


def adapt_step(run: Run) -> None:
    level = run.calm_level
    load = step_load(run, level)
    if load < 0.45 and level > 0 and step_load(run, level - 1) < 1:
        level -= 1
    while not load <= (1.4 if run.steps else 1.0):
        level += 1
        if level == LEVELS:
            run.status = COLLAPSED
            return
        load = step_load(run, level)
    if level != run.calm_level:
        run.gap, run.calm_level, run.look_after = 2, level, run.t
    if level > run.level or len(run.drives.kinds) == 0:
        set_level(run, level)
    end = run.times[len(run.times) - 1]
    if run.steps > 100_000 and run.steps * (end - run.t) > MOST_STEPS * run.t and end - run.t > MOST_STEPS * run.dt:
        run.status, run.mean_step = TOO_SLOW, run.dt


def look_ahead(run: Run) -> None:
    """Find how far the drives are resolved, and give each of them the same share of its room as a rate gets."""
    steps = max(4.0, 1 / allowed_reach(run))
    wanted = steps * run.dt
    span = wanted
    if run.held_count:
        hold_present_scalars(run, run.y)
    if run.drives.has_state:
        measure_argument_noise(run)
    run.failures = 0
    while True:
        sample_ahead(run, span, 0.0, True)
        allowed = allowed_step(run, run.lookout, span)
        if allowed >= span or span <= 1.5 * shortest_step(run):
            break
        span, run.failures = allowed, run.failures + 1
    note_drives(run, run.lookout, span, span == wanted)
    fill(run.q, NOT_A_NUMBER)

    level = run.level
    if not run.has_jumped:
        level = max(run.calm_level, level - 1)
        while steps * run.longest_dt * 0.5**level * run.drive_load > span and level + 1 < LEVELS:
            level += 1
    if level != run.level:
        set_level(run, level)
    # A straight line is good only so far, so with a switch of the state the next look comes half-way.
    known = min(span, steps * run.dt)
    known = known / 2 if run.drives.has_switch_of_state else max(known / 2, known - run.dt)
    run.horizon = run.t + span if span < wanted else INFINITE
    run.look_after = run.horizon if span < wanted and span <= run.dt else run.t + known
    if run.has_jumped and span > run.dt:  # an argument with so much slack only chatters
        run.has_jumped = False
    run.driven += run.drive_load
    if run.driven > 1:
        run.review_at = min(run.review_at, run.steps + 1)


def review_fixed_step(run: Run) -> None:
    """Note the first bias above 5%, and end the run if the step is unstable."""
    dt, typical = run.dt, typical_rate(run, run.dt)
    reach = max(run.fastest, typical) * dt
    if not (run.fastest * dt < 2 and typical * dt < 1):
        run.status, run.fastest = STEP_TOO_LONG, reach / dt
        return
    bias = reach * reach / 4 if run.is_second_order else reach / 2  # of the stationary variance, in a linear model
    if not run.is_autonomous:
        bias = max(bias, slip(run, dt, False))
    if bias > 0.05 and run.bias == 0:
        run.bias, run.bias_time = bias, run.t

    is_calm = reach < 0.25 and run.held_count == 0
    run.longest_gap = min(max(128, run.steps // 8 if is_calm else 0), _LONGEST_GAP)
    left = int((run.times[len(run.times) - 1] - run.t) / dt + 1e-6)
    run.gap = max(1, min(min(run.gap, run.longest_gap), left - 1))
    while run.gap > 1 and not run.is_autonomous:  # no drive may turn between two reviews
        sample_ahead(run, run.gap * dt, 1e-6 * dt, False)
        if allowed_step(run, run.lookout, run.gap * dt) >= run.gap * dt:
            break
        run.gap = run.gap // 2
