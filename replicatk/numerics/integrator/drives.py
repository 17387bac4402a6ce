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

Under noise a step is chosen from a forecast, before its noise is drawn. It then goes only half-way to a crossing, and
no further than the noise could carry it. Nothing is resolved far below the time over which noise beats drift.
"""

from replicatk.numerics.integrator.arguments import (
    enclose_arguments,
    measure_argument_rounding,
    measure_noise_times,
    shortest_step,
)
from replicatk.numerics.integrator.crossings import crossing, distance_to_edge, is_near_edge
from replicatk.numerics.integrator.run import SMOOTH, SWITCH, UNLOCATED, Run, Tableau
from replicatk.numerics.portable import INFINITE, each, largest, maximum, minimum

# The load of a site that may cross twice, which halves the step.
_TWO_CROSSINGS = 1.6
# Under noise, a hop is this share of the time over which noise beats drift, and an edge is this many deviations away.
_NOISY_HOP, _DEVIATIONS = 1 / 16, 4.0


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
    rounding, noise_times, shortest = drives.rounding[start:], drives.noise_times[start:], shortest_step(run)
    for k in each(len(load)):
        distance = maximum(high[k], -low[k])
        room = maximum(maximum(a, b * distance), 0.9 * (distance - c))
        third = (after[k] - before[k]) / 3
        bent = maximum(abs(first[k] - third), abs(second[k] - 2 * third)) / bend
        share = maximum(bent, (high[k] - low[k] - rounding[k]) / room)
        load[k] = minimum(h / maximum(shortest * slack[k], noise_times[k]), maximum(0.0, share / run.reach))
    return largest(load)


def unlocated_load(run: Run, method: Tableau, group: int, h: float) -> float:
    """Whether at some site this argument may cross and come back, or is near its edge while another one crosses."""
    drives, start, end = run.drives, run.drives.starts[group], run.drives.starts[group + 1]
    low, high, load, rounding = drives.low[start:], drives.high[start:], drives.load[start:end], drives.rounding[start:]
    before, after = run.slopes[0][run.size + start :], run.slopes[method.last][run.size + start :]
    for k in each(len(load)):
        load[k] = (before[k] * after[k] > 0) * 1.0 * (minimum(-low[k], high[k]) > rounding[k])
    for other in range(len(drives.kinds)):
        place = run.size + drives.starts[other]
        is_alike = drives.kinds[other] == UNLOCATED and drives.starts[other + 1] - drives.starts[other] == end - start
        if other == group or not is_alike:
            continue
        first, last = run.slopes[0][place:], run.slopes[method.last][place:]
        for k in each(len(load)):
            is_near = minimum(high[k] - 2 * low[k], 2 * high[k] - low[k]) > rounding[k]
            # Two arguments in proportion have one edge, and one that starts or ends at 0 rests there.
            one, two = before[k] * last[k], after[k] * first[k]
            is_distinct = (abs(one - two) > 1e-9 * (abs(one) + abs(two))) * 1.0 * (before[k] * after[k] != 0)
            load[k] = maximum(load[k], is_distinct * is_near * (first[k] * last[k] < 0))
    slack, noise_times, shortest = drives.slack[start:], drives.noise_times[start:], shortest_step(run)
    for k in each(len(load)):
        load[k] = minimum(h / maximum(shortest * slack[k], noise_times[k]), _TWO_CROSSINGS * load[k])
    return largest(load)


def hop_length(run: Run, k: int) -> float:
    return max(shortest_step(run) * run.drives.slack[k], _NOISY_HOP * run.drives.noise_times[k])


def before_crossing(share: float, h: float, hop: float) -> float:
    """The step that ends just short of a crossing, or else the hop over it."""
    return share * h - hop / 4 if share * h > hop / 2 else hop


def switch_allows(run: Run, method: Tableau, group: int, k: int, h: float) -> float:
    """How much of a trial of length h the argument k allows."""
    drives, kind, hop = run.drives, run.drives.kinds[group], hop_length(run, k)
    if h <= hop * (1 + 1e-9):
        return h
    is_forecast = run.is_forecast and drives.of_state[group] > 0
    allowed = h
    if is_forecast and drives.diffusion[k] > 0:
        allowed = min(h, max(hop, (distance_to_edge(run, kind, k) / _DEVIATIONS) ** 2 / drives.diffusion[k]))
    share = crossing(run, method, kind, k, False) if is_near_edge(run, kind, k, 1.0) else INFINITE
    if share > 1:
        return allowed
    if max(share * h, run.last_step) <= 2 * hop:  # the state may not move at all in so short a step
        drives.slack[k] = min(drives.most_slack[group], 2 * drives.slack[k])
    return min(allowed, max(hop, share * h / 2) if is_forecast else before_crossing(share, h, hop))


def allowed_step(run: Run, method: Tableau, h: float) -> float:
    """How much of a trial of length h the drives allow. Its slopes hold their arguments."""
    drives, allowed = run.drives, h
    run.drive_load = 0.0
    if len(drives.kinds) == 0:
        return h
    enclose_arguments(run, method)
    measure_argument_rounding(run, method, h)
    if run.is_forecast:
        measure_noise_times(run, method, h)
    for group in range(len(drives.kinds)):
        if allowed < h and drives.depths[group] > drives.depths[group - 1]:
            break  # an argument means nothing until all within it is resolved
        kind = drives.kinds[group]
        if kind < SWITCH:
            load = smooth_load(run, method, group, h) if kind == SMOOTH else unlocated_load(run, method, group, h)
            run.drive_load = max(run.drive_load, load)
            if load > 1 + 1e-9:
                # Near a singularity the load hardly falls with the step, so a second cut goes deeper.
                allowed = min(allowed, max(h * (0.1 if run.failures else 0.8) / load, shortest_step(run)))
            continue
        for k in range(drives.starts[group], drives.starts[group + 1]):
            allowed = min(allowed, switch_allows(run, method, group, k, h))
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
        if kind < SWITCH:
            slack, load = drives.slack[start:end], drives.load[start:]
            if largest(slack) > 1 or h < 2 * shortest:
                for k in each(len(slack)):
                    has_hopped = load[k] * slack[k] * shortest > 0.999 * h
                    slack[k] = minimum(most, maximum(1.0, slack[k] * (1 / 8 + has_hopped * (8 - 1 / 8))))
            continue
        for k in range(start, end):
            hop = hop_length(run, k)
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
