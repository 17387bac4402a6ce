"""Memories: the stored past of their signals, and its integral against their kernels.

The past is as long as the kernel, and coarse where that is smooth, so a power law costs O(log t) intervals.
"""

from replicatk.numerics.integrator.run import EPSILON, MemoryIntegral, Run, Tableau
from replicatk.numerics.integrator.vectors import add, copy, fill
from replicatk.numerics.portable import Matrix, Vector, dot, each, numbered, serial

# The entries of `MemoryIntegral.counts`.
STORED, PIECES, OLDEST, NEWEST = range(4)
# A step ends as soon as the echo of more than this many whole old steps has passed.
_OLD_STEPS = 1.5


def place_in(values: Vector, count: int, x: float) -> int:
    """How many of the first `count` values, which increase, are at most x."""
    low, high = 0, count
    while low < high:
        middle = (low + high) // 2
        if values[middle] <= x:
            low = middle + 1
        else:
            high = middle
    return low


def next_legendre(degree: int, x: float, present: float, previous: float) -> float:
    return ((2 * degree + 1) * x * present - degree * previous) * (1 / (degree + 1))


@serial
def list_pieces(memory: MemoryIntegral, count: int, start: float, offset: float) -> None:
    """Cut the first `count` intervals wherever a panel of the kernel ends, as seen from the time start + offset."""
    pieces, interval, panel, low = 0, count - 1, 0, 0.0
    while interval >= 0 and panel < len(memory.coefficients):
        age = (start - memory.knots[interval]) + offset
        high = min(age, memory.edges[panel + 1])
        if high > low and memory.masses[panel + 1] > memory.masses[panel]:
            memory.piece_intervals[pieces], memory.piece_panels[pieces] = interval, panel
            memory.piece_lows[pieces], memory.piece_highs[pieces] = low, high
            pieces += 1
        low = max(low, high)
        if age <= memory.edges[panel + 1]:
            interval -= 1
        else:
            panel += 1
    memory.counts[PIECES] = pieces


def integrate_pieces(memory: MemoryIntegral, start: float, offset: float) -> None:
    """∫ kernel·P_d over each piece, for the Legendre polynomials P_d of its interval."""
    moments, edges, knots, coefficients = memory.piece_moments, memory.edges, memory.knots, memory.coefficients
    highest = len(coefficients[0]) - 1
    for piece in numbered(memory.counts[PIECES]):
        interval, panel = memory.piece_intervals[piece], memory.piece_panels[piece]
        low = memory.piece_lows[piece]
        half = (memory.piece_highs[piece] - low) / 2
        age = (start - knots[interval]) + offset
        per_panel, per_interval = 2 / (edges[panel + 1] - edges[panel]), 2 / (knots[interval + 1] - knots[interval])
        for degree in range(memory.terms):
            moments[piece, degree] = 0.0
        for node in range(memory.terms):
            lag = low + half * (1 + memory.nodes[node])
            x = (lag - edges[panel]) * per_panel - 1
            kernel = coefficients[panel, highest]
            for power in range(highest):
                kernel = kernel * x + coefficients[panel, highest - 1 - power]
            x = (age - lag) * per_interval - 1
            present = half * memory.weights[node] * kernel
            previous = 0 * present
            for degree in range(memory.terms):
                moments[piece, degree] += present
                following = next_legendre(degree, x, present, previous)
                previous = present
                present = following


@serial
def gather_moments(memory: MemoryIntegral, count: int, start: float, offset: float) -> None:
    """Add up the pieces and the deltas in `moments`, from the interval OLDEST to NEWEST."""
    terms, pieces, knots, moments = memory.terms, memory.counts[PIECES], memory.knots, memory.moments
    oldest, newest = count, -1
    if pieces > 0:
        oldest, newest = memory.piece_intervals[pieces - 1], memory.piece_intervals[0]
    for delay in range(len(memory.delays)):
        interval = place_in(knots, count, start + (offset - memory.delays[delay])) - 1
        if interval >= 0:
            oldest, newest = min(oldest, interval), max(newest, interval)
    memory.counts[OLDEST], memory.counts[NEWEST] = oldest, newest
    cleared = moments[oldest * terms :]
    for j in each(max(0, newest + 1 - oldest) * terms):
        cleared[j] = 0.0

    for piece in range(pieces):
        own = moments[memory.piece_intervals[piece] * terms :]
        for degree in each(terms):
            own[degree] += memory.piece_moments[piece, degree]
    for delay in range(len(memory.delays)):
        time = start + (offset - memory.delays[delay])
        interval = place_in(knots, count, time) - 1
        if interval >= 0:
            x = min(1.0, 2 * (time - knots[interval]) / (knots[interval + 1] - knots[interval]) - 1)
            present, previous = float(memory.delay_masses[delay]), 0.0
            for degree in range(terms):
                moments[interval * terms + degree] += present
                following = next_legendre(degree, x, present, previous)
                previous = present
                present = following


def remember(memory: MemoryIntegral, count: int, start: float, offset: float, out: Vector) -> None:
    """The memories at start + offset, from the stored intervals. `count` may take in one more, the step in hand."""
    list_pieces(memory, count, start, offset)
    if memory.counts[PIECES] > 0:
        integrate_pieces(memory, start, offset)
    gather_moments(memory, count, start, offset)
    end = min(memory.counts[NEWEST] + 1, memory.counts[STORED]) * memory.terms
    first = max(0, min(memory.counts[OLDEST] * memory.terms, end))
    for signal in range(memory.size):
        out[signal] = dot(memory.series[signal][first:end], memory.moments[first:end], 1.0)


def memories_at(run: Run, time: float, y: Vector) -> None:
    """Put the memories into y, at a time that is stored."""
    for k in range(len(run.memories)):
        memory = run.memories[k]
        remember(memory, memory.counts[STORED], time, 0.0, y[memory.start :])


def weigh_node(run: Run, method: Tableau, row: int, offset: float, h: float) -> None:
    """Prepare `memories_at_node` for the node at `offset` within a step of length h."""
    for k in range(len(run.memories)):
        memory = run.memories[k]
        stored = memory.counts[STORED]
        memory.knots[stored + 1] = run.t + h
        remember(memory, stored + 1, run.t, offset, memory.known[row])
        own = memory.own[row][: method.last + 1]
        fill(own, 0.0)
        if memory.counts[NEWEST] == stored:
            for degree in range(len(method.legendre)):
                add(own, memory.moments[stored * memory.terms + degree], method.legendre[degree])


def memories_at_node(run: Run, row: int, slopes: Matrix, y: Vector) -> None:
    """Put the memories into y, with the signals of the step in hand from the slopes."""
    for k in range(len(run.memories)):
        memory = run.memories[k]
        values = y[memory.start : memory.start + memory.size]
        copy(values, memory.known[row])
        for j in range(len(memory.own[row])):
            if memory.own[row, j] != 0:
                add(values, memory.own[row, j], slopes[j][memory.start :])


def has_room(run: Run) -> bool:
    spare = 2
    for k in range(len(run.memories)):
        spare = min(spare, len(run.memories[k].knots) - run.memories[k].counts[STORED])
    return spare == 2


@serial
def remove_knots(memory: MemoryIntegral, first: int, number: int) -> None:
    """Remove `number` knots from `first` on, each with the interval that it starts."""
    stored, terms = memory.counts[STORED] - number, memory.terms
    for knot in range(first, stored + 1):
        memory.knots[knot], memory.echoes[knot] = memory.knots[knot + number], memory.echoes[knot + number]
        memory.step_counts[knot] = memory.step_counts[knot + number]
    for signal in range(memory.size):
        target, source = memory.series[signal][first * terms :], memory.series[signal][(first + number) * terms :]
        for j in each((stored - first) * terms):
            target[j] = source[j]
    memory.counts[STORED] = stored


@serial
def weigh_merger(memory: MemoryIntegral, first: int) -> None:
    """`transfer` takes the series on two neighbouring intervals to one series with the same moments."""
    terms, knots = memory.terms, memory.knots
    middle = 2 * (knots[first + 1] - knots[first]) / (knots[first + 2] - knots[first]) - 1
    for side in range(2):
        left, right = middle if side else -1.0, 1.0 if side else middle
        for degree in range(terms):
            row = memory.transfer[degree][side * terms :]
            for j in each(terms):
                row[j] = 0.0
        for node in range(terms):
            x = left + (right - left) * (1 + memory.nodes[node]) / 2
            present, previous = memory.weights[node] * (right - left) / 2, 0.0
            for degree in range(terms):
                row = memory.transfer[degree][side * terms :]
                for j in each(terms):
                    row[j] += (degree + 0.5) * present * memory.polynomials[node, j]
                following = next_legendre(degree, x, present, previous)
                previous = present
                present = following


def merge_intervals(memory: MemoryIntegral, first: int) -> None:
    """A kernel that is a polynomial over two intervals sees only their joint moments."""
    terms = memory.terms
    weigh_merger(memory, first)
    for signal in range(memory.size):
        both = memory.series[signal][first * terms : (first + 2) * terms]
        for degree in range(terms):
            memory.moments[degree] = dot(memory.transfer[degree], both, 1.0)
        copy(both[:terms], memory.moments)
    remove_knots(memory, first + 1, 1)


def thin_out(memory: MemoryIntegral, time: float) -> None:
    """Forget or merge what no moment from `time` on can tell apart."""
    stored = memory.counts[STORED]
    expired = place_in(memory.knots, stored, time - memory.window * (1 + 1e-9)) - 1
    if expired > stored // 4:  # in bulk, since all that remains has to move
        remove_knots(memory, 0, expired)
        return
    panels, merged = len(memory.smooth_lengths), 0
    first = stored - 3
    while first >= 0 and merged < 2 and panels > 0 and memory.smooth_lengths[panels - 1] > 0:
        panel = min(place_in(memory.edges, panels, time - memory.knots[first + 2]), panels) - 1
        if memory.knots[first + 2] - memory.knots[first] <= memory.smooth_lengths[max(panel, 0)] / 2:
            merge_intervals(memory, first)
            first, merged = first - 1, merged + 1
        first -= 1


def echo_width(run: Run) -> float:
    """Rounding may move an echo of a jump by this much."""
    return 64 * EPSILON * max(run.t, run.longest)


def before_echo(run: Run, h: float) -> float:
    """The step h, shortened so that no feature of a kernel passes over a feature of its signal.

    Where the kernel has a feature at some lag, the memory repeats what the signal did that long ago. Steps were short
    where that was narrow, so a step may take in only a few of the old ones. It ends just before the echo of a jump, and
    a hop follows. Steps that were short only because of this rule count for less, or they would breed without end.
    """
    width = echo_width(run)
    for k in range(len(run.memories)):
        memory = run.memories[k]
        knots = memory.counts[STORED] + 1
        for feature in range(len(memory.features)):
            blur, then = memory.feature_widths[feature], run.t - memory.features[feature]
            if blur >= h:
                continue
            first = place_in(memory.knots, knots, then - width)
            for knot in range(first, knots):
                gap = memory.knots[knot] - then
                if gap > h + width:
                    break
                old_steps = memory.step_counts[knot] - memory.step_counts[first]
                # Heun's method has no error control, so its steps repeat those that were much shorter one by one.
                is_far = old_steps > _OLD_STEPS or (run.is_forecast and old_steps > 0.5 and gap < 0.6 * h)
                if memory.echoes[knot] > 0 and blur == 0:
                    h = min(h, gap - width if gap > 2 * width else gap + 2 * width)
                elif memory.echoes[knot] > 0 or is_far:
                    h = min(h, max(max(gap, blur), 4 * width))
    return h


def echoes_heard(run: Run, start: float, end: float) -> int:
    """How many more echoes the jumps have that reached a memory in a step."""
    heard, width = 0, echo_width(run)
    for k in range(len(run.memories)):
        memory = run.memories[k]
        knots = memory.counts[STORED] + 1
        for feature in range(len(memory.features)):
            lag = memory.features[feature]
            if memory.feature_widths[feature] == 0 and end - start < 8 * width:
                first = place_in(memory.knots, knots, start - lag - width)
                for knot in range(first, place_in(memory.knots, knots, end - lag)):
                    heard = max(heard, memory.echoes[knot])
    return heard


def store_step(run: Run, method: Tableau, unshortened: float) -> None:
    """Add the signals of the step from `t_before` to `t`, which would have had the length `unshortened` but for echoes.

    An echo of a jump counts as a jump, one degree weaker.
    """
    if len(run.memories) == 0:
        return
    heard = echoes_heard(run, run.t_before, run.t)
    echoes = run.echoes if run.has_jumped else max(0, heard - 1)
    run.has_jumped = run.has_jumped or heard > 0
    for k in range(len(run.memories)):
        memory = run.memories[k]
        thin_out(memory, run.t_before)
        stored, series = memory.counts[STORED], memory.series
        for degree in range(memory.terms):
            coefficients = run.nudged[: memory.size]
            fill(coefficients, 0.0)
            if degree < len(method.legendre):
                for j in range(method.last + 1):
                    add(coefficients, method.legendre[degree, j], run.slopes[j][memory.start :])
            for signal in each(memory.size):
                series[signal, stored * memory.terms + degree] = coefficients[signal]
        memory.knots[stored + 1] = run.t
        memory.echoes[stored + 1] = echoes
        memory.step_counts[stored + 1] = memory.step_counts[stored] + min(1.0, (run.t - run.t_before) / unshortened)
        memory.counts[STORED] = stored + 1
