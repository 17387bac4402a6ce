"""No step passes over a drive, however narrow it is and whatever times it.

An error estimate sees a function only at the nodes of a step. But a rate is built from sums, products and a few
elementary functions, and whatever is narrow in it comes from one of those functions, as its argument runs through
a place where it turns. So the rates also give the arguments of all such functions. Each is enclosed in an interval
over the whole step, from the inside out. Once the functions within an argument are resolved, the argument is close
to a cubic in time, which lies between its Bézier points.

- A SMOOTH function is resolved if its argument's interval is short against the *room* that it has there.
- A SWITCH, such as a sign, must keep its argument on one side of 0, and a FLOOR between two whole numbers. Steps close
  in on the crossing, and a *hop*, a step as short as the rounding of time, takes them over.

Some arguments would cross for ever. One that moves by no more than its `rounding`, such as an overlap that a symmetry
keeps at 0, is passed over. For one that chatters, each hop multiplies its `slack`, and with that the length of its next
hop, until the error control alone is left with it. Ordinary steps take the slack away again.
"""

from replicatk.numerics.integrator.run import EPSILON, Run, Tableau
from replicatk.numerics.integrator.scales import evaluate
from replicatk.numerics.integrator.vectors import copy, fill
from replicatk.numerics.portable import INFINITE, each, floor, is_finite, largest, maximum, minimum, sqrt

SMOOTH, SWITCH, FLOOR = range(3)
# The state is moved by this share to see how the arguments respond, and rounding is taken to move it by the second.
_MOVE, _ROUNDING_MOVE_OF_STATE = 1e-4, 1000 * EPSILON
# A clock moves by far more than that rounding in a step of this many hops.
_MANY_HOPS = 1e4
# The terms of a sum that is smaller than this have lost digits to underflow.
_UNDERFLOW = 1e-290


def shortest_step(run: Run) -> float:
    """A hop without slack. Near t = 0 the step in use takes the place of t."""
    return 16 * EPSILON * max(run.t, min(run.h, run.longest if run.steps else INFINITE))


def enclose_arguments(run: Run, method: Tableau) -> None:
    """Fill `low` and `high` from the values in the slopes."""
    drives = run.drives
    low, high, first, second = drives.low, drives.high, drives.first_point, drives.second_point
    start = run.slopes[0][run.size :]
    copy(low, start)
    copy(high, start)
    fill(first, 0.0)
    fill(second, 0.0)
    for row in range(1, method.last + 1):
        values = run.slopes[row][run.size :]
        first_weight, second_weight = method.bezier[0, row], method.bezier[1, row]
        for k in each(len(low)):
            low[k] = minimum(low[k], values[k])
            high[k] = maximum(high[k], values[k])
        for k in each(len(low)):
            first[k] += first_weight * (values[k] - start[k])
            second[k] += second_weight * (values[k] - start[k])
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


def smooth_load(run: Run, method: Tableau, group: int, h: float) -> float:
    """The largest share of its room that an argument of this group takes.

    Far from 0 a function may have more room. At the distance u it has max(a, b·u, 0.9·(u − c)), where c is the place
    beyond which it no longer changes. An argument may also have to keep within `bend` of a straight line.
    """
    drives, start, end = run.drives, run.drives.starts[group], run.drives.starts[group + 1]
    low, high, load, slack = drives.low[start:], drives.high[start:], drives.load[start:end], drives.slack[start:]
    a, b, c, bend = drives.rooms[group, 0], drives.rooms[group, 1], drives.rooms[group, 2], drives.rooms[group, 3]
    first, second = drives.first_point[start:], drives.second_point[start:]
    before, after = run.slopes[0][run.size + start :], run.slopes[method.last][run.size + start :]
    rounding, hops = drives.rounding[start:], h / shortest_step(run)
    for k in each(len(load)):
        distance = maximum(high[k], -low[k])
        room = maximum(maximum(a, b * distance), 0.9 * (distance - c))
        third = (after[k] - before[k]) / 3
        bent = maximum(abs(first[k] - third), abs(second[k] - 2 * third)) / bend
        share = maximum(bent, (high[k] - low[k] - rounding[k]) / room)
        load[k] = minimum(hops / slack[k], maximum(0.0, share))
    return largest(load)


def side_of(kind: int, value: float) -> float:
    """What a switch or a floor makes of its argument."""
    if kind == FLOOR:
        return floor(value)
    return 1.0 if value > 0 else -1.0 if value < 0 else 0.0


def cubic(c0: float, c1: float, c2: float, c3: float, x: float) -> float:
    return c0 + x * (c1 + x * (c2 + x * c3))


def first_zero(c0: float, c1: float, c2: float, c3: float) -> float:
    """The first x in [0, 1] at which a cubic with c0 ≥ 0 turns negative, or infinity."""
    end = 1.0
    discriminant = c2 * c2 - 3 * c1 * c3
    if discriminant > 0 and c2 + sqrt(discriminant) != 0:
        lowest = -c1 / (c2 + sqrt(discriminant))
        if lowest > 0 and lowest < 1 and cubic(c0, c1, c2, c3, lowest) < 0:
            end = lowest
    if not cubic(c0, c1, c2, c3, end) < 0:
        return INFINITE
    start = 0.0
    for _ in range(54):
        middle = (start + end) / 2
        if cubic(c0, c1, c2, c3, middle) < 0:
            end = middle
        else:
            start = middle
    return start


def crossing(run: Run, method: Tableau, kind: int, k: int, is_ahead: bool) -> float:
    """The share of the step that is sure to pass before argument k crosses, or infinity.

    With `is_ahead` it is a forecast instead, from the end of the step on.
    """
    column, last = run.size + k, method.last
    start, end = run.slopes[0, column], run.slopes[last, column]
    first, second = run.drives.first_point[k], run.drives.second_point[k]
    c1, c2, c3 = 3 * first, 3 * second - 6 * first, end - start + 3 * (first - second)
    side = side_of(kind, end if is_ahead else start)
    misfit, seen = 0.0, INFINITE
    for row in range(1, last + 1):
        value = run.slopes[row, column]
        misfit = max(misfit, abs(value - start - cubic(0.0, c1, c2, c3, method.nodes[row])))
        if side_of(kind, value) != side and is_finite(value):
            seen = min(seen, method.nodes[row])
    if kind == SWITCH and side == 0:  # it may rest there, or leave at once
        return INFINITE if is_ahead else 0.02 * seen
    if not is_finite(misfit + c3):
        return INFINITE if is_ahead else 0.5 * seen

    share = INFINITE
    for direction in range(-1, 2, 2):
        if kind == SWITCH and direction != side:
            continue
        edge = 0.0 if kind == SWITCH else side if direction > 0 else side + 1
        if is_ahead:
            gap, speed = max(0.0, direction * (end - edge) - 3 * misfit), -direction * (c1 + 2 * c2 + 3 * c3)
            bend = max(0.0, -direction * (2 * c2 + 6 * c3))
            if speed > 0:
                share = min(share, 2 * gap / (speed + sqrt(speed * speed + 4 * bend * gap)))
        else:
            # The cubic is trusted up to a margin of misfit·(14θ − 12θ²): 4 misfits in the middle, and 2 at the end.
            gap, slope = direction * (start - edge), direction * c1 - 14 * misfit
            share = min(share, first_zero(gap, slope, direction * c2 + 12 * misfit, direction * c3))
    return share if is_ahead or share <= seen else seen


def before_crossing(share: float, h: float, hop: float) -> float:
    """The step that ends just short of a crossing, or else the hop over it."""
    return share * h - hop / 4 if share * h > hop / 2 else hop


def is_near_edge(run: Run, kind: int, k: int, margin: float) -> bool:
    """Whether argument k could cross within `margin` times the width of its interval."""
    low, high = run.drives.low[k], run.drives.high[k]
    if high - low < run.drives.rounding[k]:
        return False
    return side_of(kind, low - margin * (high - low)) != side_of(kind, high + margin * (high - low))


def allowed_step(run: Run, method: Tableau, h: float) -> float:
    """How much of a trial of length h the drives allow. Its slopes hold their arguments."""
    drives, allowed = run.drives, h
    run.drive_load = 0.0
    if len(drives.kinds) == 0:
        return h
    enclose_arguments(run, method)
    measure_argument_rounding(run, method, h)
    for group in range(len(drives.kinds)):
        if allowed < h and drives.depths[group] > drives.depths[group - 1]:
            break  # an argument means nothing until all within it is resolved
        kind = drives.kinds[group]
        if kind == SMOOTH:
            load = smooth_load(run, method, group, h)
            run.drive_load = max(run.drive_load, load)
            if load > 1 + 1e-9:
                # Near a singularity the load hardly falls with the step, so a second cut goes deeper.
                allowed = min(allowed, max(h * (0.1 if run.failures else 0.8) / load, shortest_step(run)))
            continue
        for k in range(drives.starts[group], drives.starts[group + 1]):
            hop = shortest_step(run) * drives.slack[k]
            if h > hop * (1 + 1e-9) and is_near_edge(run, kind, k, 1.0):
                share = crossing(run, method, kind, k, False)
                if max(share * h, run.last_step) <= 2 * hop:  # the state may not move at all in so short a step
                    drives.slack[k] = min(drives.most_slack[group], 2 * drives.slack[k])
                if share <= 1:
                    allowed = min(allowed, before_crossing(share, h, hop))
    # A trial far longer than the last step says little of its own beginning, so that is tried before any shorter one.
    return max(allowed, 2 * run.last_step) if h > 8 * run.last_step else allowed


def note_drives(run: Run, method: Tableau, h: float, is_ordinary: bool) -> None:
    """After a step that `allowed_step` has passed: update the slack, and find `has_jumped` and the next `limit`."""
    drives, shortest = run.drives, shortest_step(run)
    run.has_jumped, run.last_step = False, h
    run.limit = max(0.8 * h / run.drive_load, shortest) if run.drive_load > 0 else INFINITE
    for group in range(len(drives.kinds)):
        kind, start, end = drives.kinds[group], drives.starts[group], drives.starts[group + 1]
        most = drives.most_slack[group]
        if kind == SMOOTH:
            slack, load = drives.slack[start:end], drives.load[start:]
            if largest(slack) > 1 or h < 2 * shortest:
                for k in each(len(slack)):
                    has_hopped = load[k] * slack[k] * shortest > 0.999 * h
                    slack[k] = minimum(most, maximum(1.0, slack[k] * (1 / 8 + has_hopped * (8 - 1 / 8))))
            continue
        for k in range(start, end):
            hop = shortest * drives.slack[k]
            if is_near_edge(run, kind, k, 0.0) and h <= hop * (1 + 1e-9):
                drives.slack[k] = min(most, 8 * drives.slack[k])
                run.has_jumped = True
                continue
            if drives.slack[k] > 1 and (is_ordinary or h > 1000 * hop):
                drives.slack[k] = max(1.0, drives.slack[k] / 64)
            if is_near_edge(run, kind, k, 4.0):
                run.limit = min(run.limit, before_crossing(crossing(run, method, kind, k, True), h, hop))
    if run.has_jumped:  # a forecast across a jump says nothing
        run.limit = INFINITE
