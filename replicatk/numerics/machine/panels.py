"""Tilted averages over a line, by adaptive Gauss-Legendre panels.

Under a strong tilt the weight has its peaks hundreds of standard deviations out, and the integrands turn within a
thousandth of one. Panels are therefore laid at each peak and graded towards each kink. They are then split until the
highest Legendre coefficients of every integrand have died away.
"""

from __future__ import annotations

from replicatk.numerics.machine.layout import (
    MOST_PANELS,
    ROOM_PER_ENTRY,
    Machine,
    Rule,
    fill,
    outputs_of,
    registers_for,
    with_edge,
)
from replicatk.numerics.machine.sums import NO_WEIGHT, WEAK_TILT, log_mean, softened
from replicatk.numerics.machine.words import (
    INFINITE,
    NOT_A_NUMBER,
    call_at,
    exp,
    floor,
    is_finite,
    log,
    sqrt,
    take,
    vector_exp,
)
from replicatk.numerics.portable import Matrix, Struct, Vector, reordered

# The record of a panel: its ends; its largest log-weight; a bound on the log-weight between its nodes; how far that
# falls within it; and its values at the outermost nodes. Then come the integral and the tail of 1 and of each function.
LEFT, RIGHT, TOP, BOUND, FALL, AT_LEFT, AT_RIGHT, INTEGRALS = range(8)
# A kink wider than this share of the lattice needs no panels of its own.
WIDE_KINK = 0.5
# Each pass can halve a panel, and a double has no more bits than this.
MOST_PASSES = 50


class Integral(Struct):
    """The variable is centre + width · z. `is_gaussian` gives z its standard normal density."""

    machine: Machine
    body: int
    tilt: float
    centre: float
    width: float
    is_gaussian: bool
    # The largest log-weight so far.
    top: float
    registers: Matrix
    # Three rows, with a column for each node.
    rows: Matrix
    memory: Vector


def gaussian(machine: Machine, body: int, arguments: Vector, captured: Vector, results: Vector, memory: Vector) -> None:
    """The arguments are the tilt, the variance, the number of slopes, those, and each kink with its width."""
    tilt, deviation, slopes = arguments[0], sqrt(arguments[1]), int(arguments[2])
    if deviation == 0:
        registers = registers_for(machine, body, captured, 1, memory)
        registers[0, 0] = deviation
        call_at(machine.run, (machine, body, registers, memory[registers.size :]))
        for k in range(len(results)):
            results[k] = registers[outputs_of(machine, body)[k], 0]
        return
    if not is_finite(deviation):
        fill(results, NOT_A_NUMBER)
        return

    edges, memory = take(memory, (ROOM_PER_ENTRY * len(arguments),))
    reach, lattice = sqrt(2 * machine.rule.cutoff), machine.rule.lattice
    count = with_lattice(machine.rule, edges, 0, 0.0)
    farthest = 0.0
    for k in range(slopes):
        shift = tilt * deviation * arguments[3 + k]
        if shift != 0 and is_finite(shift):
            count = with_lattice(machine.rule, edges, count, shift)
            farthest = max(farthest, abs(shift))
    # If ψ′ is bounded, no weight lies far beyond the outermost peaks.
    limit = farthest + reach + lattice if slopes > 0 else INFINITE
    for k in range(3 + slopes, len(arguments), 2):
        place, width = arguments[k] / deviation, abs(arguments[k + 1]) / deviation
        if abs(place) < limit and width < WIDE_KINK * lattice:
            count = with_graded_edges(lattice, edges, count, place, width)

    integral = Integral()
    integral.tilt, integral.centre, integral.width, integral.is_gaussian = tilt, 0.0, deviation, True
    integrate(integral, machine, body, captured, edges[:count], results, memory)


def line(machine: Machine, body: int, arguments: Vector, captured: Vector, results: Vector, memory: Vector) -> None:
    """The arguments are the tilt, a centre and a width, and the corners."""
    centre, width = arguments[1], arguments[2]
    if not (is_finite(centre) and 0 < width < INFINITE):
        fill(results, NOT_A_NUMBER)
        return
    edges, memory = take(memory, (ROOM_PER_ENTRY * len(arguments),))
    count = with_lattice(machine.rule, edges, 0, 0.0)
    for k in range(3, len(arguments)):
        if is_finite(arguments[k]):
            count = with_edge(edges, count, (arguments[k] - centre) / width)
    # There may be a distant well, or nothing may be allowed short of a corner that lies further still.
    count = with_edge(edges, count, edges[0] - 2000)
    count = with_edge(edges, count, edges[count - 1] + 2000)
    for side in range(-1, 2, 2):
        count = with_edge(edges, count, side * 50.0)
        count = with_edge(edges, count, side * 300.0)

    integral = Integral()
    integral.tilt, integral.centre, integral.width, integral.is_gaussian = arguments[0], centre, width, False
    integrate(integral, machine, body, captured, edges[:count], results, memory)


def with_lattice(rule: Rule, edges: Vector, count: int, peak: float) -> int:
    """Edges at the multiples of one spacing, so that those of neighbouring peaks coincide."""
    reach = sqrt(2 * rule.cutoff) / rule.lattice
    first = floor(peak / rule.lattice - reach)
    for k in range(int(min(-floor(-peak / rule.lattice - reach) - first, 2 * reach + 2)) + 1):
        count = with_edge(edges, count, rule.lattice * (first + k))
    return count


def with_graded_edges(lattice: float, edges: Vector, count: int, place: float, width: float) -> int:
    """Each panel is further from the kink than the one before by one factor, up to the spacing of the lattice."""
    count = with_edge(edges, count, place)
    offset = lattice * width / 2
    while 1e-20 < offset < lattice:
        count = with_edge(edges, count, place - offset)
        count = with_edge(edges, count, place + offset)
        offset *= lattice
    return count


def integrate(
    integral: Integral, machine: Machine, body: int, captured: Vector, edges: Vector, results: Vector, memory: Vector
) -> None:
    """The results are NaN if the panels do not converge."""
    functions = 1 + len(results)
    panels, memory = take(memory, (len(edges) + MOST_PANELS, INTEGRALS + 2 * functions))
    totals, memory = take(memory, (2, functions))
    integral.rows, memory = take(memory, (3, len(machine.rule.nodes)))
    integral.registers = registers_for(machine, body, captured, len(machine.rule.nodes), memory)
    integral.machine, integral.body, integral.top = machine, body, NO_WEIGHT
    integral.memory = memory[integral.registers.size :]

    # From the middle outwards, so that panels without any weight are recognised as such.
    count = len(edges) - 1
    for k in range(count):
        place = k + count // 2 if k + count // 2 < count else count - 1 - k
        sample(integral, edges[place], edges[place + 1], panels[k])
    for _ in range(MOST_PASSES):
        add_up(panels[:count], integral.top, totals[0], totals[1])
        if totals[0, 0] != totals[0, 0] or count + 4 > len(panels):
            break
        before, count = count, refine(integral, panels, count, totals[1])
        if count == before:
            for k in range(len(results)):
                results[k] = totals[0, k + 1] / totals[0, 0]
            density = -machine.rule.log_root_two_pi if integral.is_gaussian else log(integral.width)
            results[0] = log_mean(machine, integral.tilt, integral.top + density + log(totals[0, 0]), results[0])
            return
    fill(results, NOT_A_NUMBER)


def sample(integral: Integral, left: float, right: float, panel: Vector) -> None:
    """Fill the record of a panel. Its integrals are relative to its largest weight."""
    machine, registers = integral.machine, integral.registers
    logs, weights, own = integral.rows[0], integral.rows[1], integral.rows[2]
    nodes, half, centre, width = machine.rule.nodes, (right - left) / 2, integral.centre, integral.width
    curvature = -0.5 if integral.is_gaussian else 0.0
    for i in range(len(nodes)):
        z = left + half + half * nodes[i]
        registers[0, i] = centre + width * z
        logs[i] = curvature * z * z
    call_at(machine.run, (machine, integral.body, registers, integral.memory))

    outputs = outputs_of(machine, integral.body)
    psi, tilt = registers[outputs[0]], integral.tilt
    for i in range(len(nodes)):
        logs[i] += tilt * psi[i]
    panel[LEFT], panel[RIGHT] = left, right
    outline(logs, panel)
    top = panel[TOP]
    integral.top = max(integral.top, top)
    # No integrand makes up for twice the cutoff.
    if panel[BOUND] < integral.top - 2 * machine.rule.cutoff:
        fill(panel[INTEGRALS:], 0.0)
        return
    for i in range(len(nodes)):
        weights[i] = logs[i] - top
    vector_exp(weights, weights)
    rule_weights = machine.rule.weights
    for i in range(len(nodes)):
        weights[i] *= half * rule_weights[i]
        own[i] = 1.0
    project(weights, own, machine.rule.tails, panel[INTEGRALS:])
    if 0 < abs(tilt) < WEAK_TILT:
        for i in range(len(nodes)):
            own[i] = softened(psi[i], tilt)
        psi = own
    project(weights, psi, machine.rule.tails, panel[INTEGRALS + 2 :])
    for k in range(1, len(outputs)):
        project(weights, registers[outputs[k]], machine.rule.tails, panel[INTEGRALS + 2 + 2 * k :])


@reordered
def project(weights: Vector, x: Vector, tails: Matrix, out: Vector) -> None:
    """The integral of weight · x, and the size of its two highest Legendre coefficients."""
    total, first, second = 0.0, 0.0, 0.0
    for i in range(len(weights)):
        term = weights[i] * x[i]
        term = term if weights[i] != 0 else 0.0
        total += term
        first += term * tails[0, i]
        second += term * tails[1, i]
    out[0], out[1] = total, abs(first) + abs(second)


def outline(logs: Vector, panel: Vector) -> None:
    """The log-weight is smooth even where the weight is a spike, so its nodes bound what lies between them."""
    last, best, lowest, top = len(logs) - 1, 0, logs[0], logs[0]
    for i in range(len(logs)):
        lowest = min(lowest, logs[i])
        best = i if logs[i] > top else best
        top = max(top, logs[i])
    panel[TOP] = max(top, NO_WEIGHT)
    if top == -INFINITE:
        panel[BOUND] = top
    elif best == 0 or best == last:
        panel[BOUND] = top + 0.3 * (top - logs[1 if best == 0 else last - 1])
    else:
        panel[BOUND] = top + (top - min(logs[best - 1], logs[best + 1]))
    panel[FALL], panel[AT_LEFT], panel[AT_RIGHT] = top - lowest, logs[0], logs[last]


def add_up(panels: Matrix, top: float, sums: Vector, sizes: Vector) -> None:
    """The integrals relative to exp(top), and what they would be if no panels cancelled."""
    fill(sums, 0.0)
    fill(sizes, 0.0)
    for p in range(len(panels)):
        scale = exp(panels[p, TOP] - top)
        for k in range(len(sums)):
            sums[k] += scale * panels[p, INTEGRALS + 2 * k]
            sizes[k] += abs(scale * panels[p, INTEGRALS + 2 * k])
    # A mean that is much smaller than 1 is needed only to that absolute accuracy.
    for k in range(len(sums)):
        sizes[k] = max(sizes[k], 1e-3 * sizes[0])


def refine(integral: Integral, panels: Matrix, count: int, sizes: Vector) -> int:
    """Split the panels that are not resolved, and go on beyond an end that still has weight. Returns the new count."""
    rule, top, before = integral.machine.rule, integral.top, count
    first, last = 0, 0
    for p in range(before):
        first = p if panels[p, LEFT] < panels[first, LEFT] else first
        last = p if panels[p, RIGHT] > panels[last, RIGHT] else last
    if panels[first, AT_LEFT] > top - 0.9 * rule.cutoff:
        sample(integral, 2 * panels[first, LEFT], panels[first, LEFT], panels[count])
        count += 1
    if panels[last, AT_RIGHT] > top - 0.9 * rule.cutoff:
        sample(integral, panels[last, RIGHT], 2 * panels[last, RIGHT], panels[count])
        count += 1
    for p in range(before):
        panel = panels[p]
        # The nodes can miss a weight that falls steeply.
        is_rough = panel[BOUND] > top - rule.cutoff and panel[FALL] > 1.5 * rule.cutoff
        scale = exp(panel[TOP] - top)
        for k in range(len(sizes)):
            is_rough = is_rough or scale * panel[INTEGRALS + 2 * k + 1] > rule.tolerance * sizes[k]
        if is_rough and count < len(panels):
            middle = (panel[LEFT] + panel[RIGHT]) / 2
            sample(integral, middle, panel[RIGHT], panels[count])
            sample(integral, panel[LEFT], middle, panel)
            count += 1
    return count
