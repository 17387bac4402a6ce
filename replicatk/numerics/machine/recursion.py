"""Nested tilted Gaussian averages, at a cost that is linear in the number of levels.

The backward pass tabulates ψ at each level on adaptive panels, from the innermost level out. The forward pass carries
the law of the field inwards through the same weights, and takes each level's averages with it.
"""

from __future__ import annotations

from replicatk.numerics.machine.layout import (
    ROOM_FOR_TABLES,
    ROOM_PER_ENTRY,
    VARIABLES,
    Machine,
    copy,
    fill,
    outputs_of,
    registers_for,
    with_edge,
)
from replicatk.numerics.machine.matrices import are_finite
from replicatk.numerics.machine.tables import (
    AT_NODES,
    BY_TILT,
    FUNCTIONS,
    HIGH,
    JUMP_AT_LOW,
    LAW,
    LOW,
    MOST_NODES,
    NORM,
    OUTLINE,
    PEAKS,
    Tables,
    carry_law_inwards,
    gaussian_mean,
    prepare_means,
)
from replicatk.numerics.machine.words import NOT_A_NUMBER, call_at, combination, exp, floor, is_finite, sqrt, take
from replicatk.numerics.portable import Cube, Matrix, Struct, Vector

# The record of a level: its tilt and its variance; the deviation of the field up to it, and how far the tilts can carry
# that; the error that its table may have; and the first panel of that table, and their count.
TILT, VARIANCE, SPREAD, DRIFT, ALLOWED, FIRST_PANEL, PANEL_COUNT, LEVEL = range(8)
# Stands for a variance of 0, so that a level without any spread needs no case of its own.
NO_VARIANCE = 1e-60
# The weight of the field that may lie beyond the tables, where ψ is extrapolated.
ESCAPED = 1e-10
# A table with more panels counts as not converging. It has two more at each end, in which ψ goes on as a straight line.
MOST_TABLE_PANELS, BEYOND = 400, 2
# In units of a table's range: a panel this narrow that is still rough holds a jump.
NARROWEST = 1e-14
# ψ′ is probed this close to the ends of a panel of the innermost table, where the nodes would not see a jump.
AT_THE_END = 1 - 1e-11


class Recursion(Struct):
    tables: Tables
    levels: Matrix
    # The place and the width of each.
    kinks: Matrix
    largest_slope: float
    least_slope: float
    may_jump: bool
    has_jumps: bool
    # The size of ψ′ in the table that is being made.
    size: float
    # The body of the innermost functions, with a lane for each node of a panel and for its two ends.
    body: int
    registers: Matrix
    edges: Vector
    memory: Vector


def nested_gaussians(
    machine: Machine, body: int, arguments: Vector, captured: Vector, results: Vector, memory: Vector
) -> None:
    """See `formulas.averages.NestedGaussians` for the arguments and for the rows of the results."""
    count, functions, degree = int(arguments[0]), len(outputs_of(machine, body)), len(machine.rule.nodes)
    work, tables = Recursion(), Tables()
    work.tables, tables.machine, work.body = tables, machine, body
    work.largest_slope, work.least_slope, work.may_jump = arguments[1], arguments[2], arguments[3] != 0
    work.kinks = arguments[4 + 2 * count :].reshape(((len(arguments) - 4) // 2 - count, 2))
    work.levels, memory = take(memory, (count, LEVEL))
    work.edges, memory = take(memory, (ROOM_PER_ENTRY * (2 + len(work.kinks)),))
    room, memory = take(memory, (ROOM_FOR_TABLES,))
    work.registers = registers_for(machine, body, captured, degree + 2, memory)
    work.memory = memory[work.registers.size :]

    panels = ROOM_FOR_TABLES // 4 // ((FUNCTIONS + functions) * degree)
    tables.panels, room = take(room, (panels, 4))
    tables.values, room = take(room, (panels, FUNCTIONS + functions, degree))
    tables.coefficients, room = take(room, (MOST_TABLE_PANELS + 2 * BEYOND, functions, degree))
    tables.outlines, room = take(room, (MOST_TABLE_PANELS + 2 * BEYOND, OUTLINE))
    tables.nodes, room = take(room, (AT_NODES + functions, 2 * MOST_NODES))
    tables.scratch, tables.trail = take(room, ((1 + degree) * MOST_NODES,))

    # A field that leaves the range of the tables gets a wider one.
    margin = 0.0
    while margin < 10 and set_ranges(work, arguments[4:], margin) and backward_pass(work):
        if forward_pass(work, results.reshape((count + 2, functions))) <= ESCAPED:
            return
        margin = max(1.0, 3 * margin)
    fill(results, NOT_A_NUMBER)


def set_ranges(work: Recursion, given: Vector, margin: float) -> bool:
    """`given` starts with the tilt and the variance of each level. False if one of those is not allowed."""
    rule, outermost_kink = work.tables.machine.rule, 0.0
    for k in range(len(work.kinks)):
        if is_finite(work.kinks[k, 0]):
            outermost_kink = max(outermost_kink, abs(work.kinks[k, 0]))
    variance, outwards, inwards, gain, is_tilted = 0.0, 0.0, 0.0, 1.0, False
    for j in range(len(work.levels)):
        level = work.levels[j]
        level[TILT], level[VARIANCE] = given[2 * j], max(given[2 * j + 1], NO_VARIANCE)
        if not (is_finite(level[TILT] + level[VARIANCE]) and given[2 * j + 1] >= 0):
            return False
        variance += level[VARIANCE]
        level[SPREAD] = sqrt(variance)
        # A negative tilt draws the field to the lowest ψ, which is among the kinks.
        pull = level[TILT] * level[VARIANCE] * work.largest_slope
        outwards, inwards = outwards + max(pull, 0.0), inwards + max(-pull, 0.0)
        is_tilted = is_tilted or level[TILT] != 0
        extra = margin + (0.3 if is_tilted and work.largest_slope == 0 else 0.0)
        level[DRIFT] = outwards + min(inwards, outermost_kink) + extra * sqrt(2 * rule.table_cutoff * variance)
        # An error in ψ counts with the tilts that are still to come.
        gain = max(gain, abs(level[TILT]) * level[SPREAD] * work.largest_slope)
        level[ALLOWED] = rule.table_tolerance / min(gain, 1e3)
    return True


def backward_pass(work: Recursion) -> bool:
    """False if a table does not converge. The outermost mean is the first node of panel 0."""
    tables, first = work.tables, 1
    tables.trail_length = 0
    for j in range(len(work.levels) - 1, -1, -1):
        count = tabulate(work, j, first)
        if count == 0:
            return False
        work.levels[j, FIRST_PANEL], work.levels[j, PANEL_COUNT] = first, count
        use_table(work, j)
        for w in range(count):
            tables.outlines[w, JUMP_AT_LOW] = 0.0
        if work.may_jump and j == len(work.levels) - 1:
            work.has_jumps = differentiate(work)
        prepare_means(tables)
        first += count
    fill(tables.values[0].ravel(), 0.0)
    gaussian_mean(tables, 0.0, tables.values[0], 0)
    return is_finite(tables.values[0, FUNCTIONS, 0])


def use_table(work: Recursion, level: int) -> None:
    tables, own = work.tables, work.levels[level]
    tables.first, tables.count = int(own[FIRST_PANEL]), int(own[PANEL_COUNT])
    tables.tilt, tables.deviation = own[TILT], sqrt(own[VARIANCE])


def lay_edges(work: Recursion, level: int) -> int:
    """A lattice that resolves the law of the field, graded towards each kink as the inner levels have smoothed it."""
    own, edges = work.levels[level], work.edges
    limit = own[DRIFT] + sqrt(2 * work.tables.machine.rule.table_cutoff) * own[SPREAD]
    spacing = max(4.3 * own[SPREAD], limit / 12)
    origin = work.kinks[0, 0] if len(work.kinks) > 0 and abs(work.kinks[0, 0]) < limit else 0.0
    count = 0
    for k in range(int(floor(0.05 - (limit + origin) / spacing)), 1 - int(floor(0.05 - (limit - origin) / spacing))):
        count = with_edge(edges, count, origin + k * spacing)
    low, high, inner = edges[0], edges[count - 1], 0.0
    for j in range(level + 1, len(work.levels)):
        inner += work.levels[j, VARIANCE]
    for k in range(len(work.kinks)):
        place, offset = work.kinks[k, 0], sqrt((1.5 * work.kinks[k, 1]) ** 2 + 9 * inner)
        if abs(place) < limit:
            count = with_edge(edges, count, min(max(place, low), high))
            while 1e-12 * spacing < offset < 0.7 * spacing:
                count = with_edge(edges, count, min(max(place - offset, low), high))
                count = with_edge(edges, count, min(max(place + offset, low), high))
                offset *= 2.5
    return count


def tabulate(work: Recursion, level: int, first: int) -> int:
    """The table of a level, in the panels from `first` on. Returns their count, or 0 if it does not converge."""
    tables, own, edges = work.tables, work.levels[level], work.edges
    is_innermost, edge_count = level == len(work.levels) - 1, lay_edges(work, level)
    left, span = edges[0], edges[edge_count - 1] - edges[0]
    work.size = slope_size(work, is_innermost, left, left + span)
    place, last = first + BEYOND, min(first + BEYOND + MOST_TABLE_PANELS, len(tables.panels) - BEYOND)
    for k in range(1, edge_count):
        # A rough panel is halved. The right ends of the halves that are still to do wait behind the edges.
        waiting, depth = edges[edge_count:], 0
        waiting[0] = edges[k]
        while depth >= 0:
            if place >= last:
                return 0
            right, trail_length, values = waiting[depth], tables.trail_length, tables.values[place]
            error = sample_panel(work, is_innermost, left, right, values)
            if not are_finite(values[FUNCTIONS : FUNCTIONS + 2].ravel()):
                return 0
            # An error counts with the weight of the field there.
            beyond = max(max(left, -right) - own[DRIFT], 0.0) / own[SPREAD]
            if error > work.size * own[ALLOWED] * exp(beyond**2 / 4):
                if right - left > 2 * NARROWEST * span:
                    depth += 1
                    waiting[depth], tables.trail_length = (left + right) / 2, trail_length
                    continue
                for row in range(FUNCTIONS, len(values)):
                    fill(values[row], values[row, 0])
            tables.panels[place, LOW], tables.panels[place, HIGH] = left, right
            place, left, depth = place + 1, right, depth - 1
    extend(tables, first + BEYOND, -1, span)
    extend(tables, place - 1, 1, span)
    return place + BEYOND - first


def slope_size(work: Recursion, is_innermost: bool, low: float, high: float) -> float:
    """A first value for the largest |ψ′| in a table: at its ends, or over that range in the table inside it."""
    tables, size = work.tables, work.least_slope
    if is_innermost:
        ends, _ = take(work.memory, (len(work.registers), 2))
        for row in range(tables.machine.code[work.body + VARIABLES], len(ends)):
            fill(ends[row], work.registers[row, 0])
        ends[0, 0], ends[0, 1] = low, high
        call_at(tables.machine.run, (tables.machine, work.body, ends, work.memory[ends.size :]))
        slopes = ends[outputs_of(tables.machine, work.body)[1]]
        return max(max(size, abs(slopes[0])), abs(slopes[1]))
    for p in range(tables.first + BEYOND, tables.first + tables.count - BEYOND):
        if tables.panels[p, LOW] < high and tables.panels[p, HIGH] > low:
            size = max(size, abs(tables.values[p, FUNCTIONS + 1, len(tables.machine.rule.nodes) // 2]))
    return size


def sample_panel(work: Recursion, is_innermost: bool, left: float, right: float, values: Matrix) -> float:
    """Fill in the functions at its nodes. Returns the error of the polynomial for ψ′."""
    tables, machine, registers = work.tables, work.tables.machine, work.registers
    nodes, middle, half = machine.rule.nodes, (left + right) / 2, (right - left) / 2
    degree, outputs, error = len(nodes), outputs_of(machine, work.body), 0.0
    slope, found = values[FUNCTIONS + 1], tables.scratch[:degree]
    if is_innermost:
        for i in range(degree):
            registers[0, i] = middle + half * nodes[i]
        registers[0, degree], registers[0, degree + 1] = middle - half * AT_THE_END, middle + half * AT_THE_END
        call_at(machine.run, (machine, work.body, registers, work.memory))
        for k in range(len(outputs)):
            copy(registers[outputs[k]][:degree], values[FUNCTIONS + k])
        combination(machine.rule.to_ends, slope, found[:2])
        for side in range(2):
            error = max(error, abs(found[side] - registers[outputs[1], degree + side]) / 10)
    else:
        for i in range(degree):
            gaussian_mean(tables, middle + half * nodes[i], values, i)
    for i in range(degree):
        work.size = max(work.size, abs(slope[i]))
    combination(machine.rule.to_coefficients, slope, found)
    return max(error, abs(found[degree - 2]) + abs(found[degree - 1]))


def extend(tables: Tables, last: int, side: int, span: float) -> None:
    """Beyond the `last` panel on one side, ψ is a straight line and the other functions are constant."""
    rule, ends = tables.machine.rule, tables.scratch[:2]
    end = tables.panels[last, HIGH if side > 0 else LOW]
    near = end
    for step in range(1, BEYOND + 1):
        # Most fields need only the first panel, and it is narrow enough for shared nodes.
        place, far = last + side * step, end + side * span * (0.5 if step < BEYOND else 4.0)
        tables.panels[place, LOW], tables.panels[place, HIGH] = min(near, far), max(near, far)
        values = tables.values[place]
        for row in range(FUNCTIONS, len(values)):
            combination(rule.to_ends, tables.values[last, row], ends)
            fill(values[row], ends[1 if side > 0 else 0])
        for i in range(len(rule.nodes)):
            values[FUNCTIONS, i] += values[FUNCTIONS + 1, i] * (
                (near + far + abs(far - near) * rule.nodes[i]) / 2 - end
            )
        near = far


def differentiate(work: Recursion) -> bool:
    """Fill in the smooth part of ψ″ from ψ′, and the jumps of ψ′ between the panels. Returns whether one is large."""
    tables, rule = work.tables, work.tables.machine.rule
    rows, _ = take(tables.scratch, (2, len(rule.nodes)))
    ends, before, largest = rows[1][:2], 0.0, 0.0
    for w in range(tables.count):
        panel, values = tables.panels[tables.first + w], tables.values[tables.first + w]
        for i in range(len(rule.nodes)):
            rows[0, i] = (values[FUNCTIONS + 1, i] - values[FUNCTIONS + 1, 0]) * 2 / (panel[HIGH] - panel[LOW])
        combination(rule.to_slopes, rows[0], values[FUNCTIONS + 2])
        combination(rule.to_ends, values[FUNCTIONS + 1], ends)
        if w > 0 and abs(ends[0] - before) > 1e-14 * work.size:
            tables.outlines[w, JUMP_AT_LOW] = ends[0] - before
            largest = max(largest, abs(ends[0] - before))
        before = ends[1]
    return largest > 1e-5 * work.size


def forward_pass(work: Recursion, results: Matrix) -> float:
    """Returns the weight that has left the tables."""
    tables, escaped = work.tables, 0.0
    outer = tables.values[:1]
    fill(results.ravel(), 0.0)
    fill(outer[0, NORM][1:], 1.0)
    outer[0, LAW, 0] = 1.0
    for j in range(len(work.levels)):
        use_table(work, j)
        carry_law_inwards(tables, outer)
        inner = tables.values[tables.first : tables.first + tables.count]
        results[1 + j, 0] = law_mean(outer, BY_TILT, 1)
        for k in range(1, len(results[0])):
            results[1 + j, k] = law_mean(inner, FUNCTIONS + k, 2)
        if j == len(work.levels) - 1:
            for k in range(1, len(results[0])):
                results[0, k] = law_mean(inner, FUNCTIONS + k, 1)
            results[0, 2] += law_mean(outer, PEAKS, 1)
        escaped += abs(law_mean(inner[:BEYOND], LAW, 0)) + abs(law_mean(inner[len(inner) - BEYOND :], LAW, 0))
        outer = inner[BEYOND : len(inner) - BEYOND]
    results[0, 0] = tables.values[0, FUNCTIONS, 0]
    results[len(results) - 1, 0] = 1.0 if work.may_jump and work.has_jumps else 0.0
    return escaped


def law_mean(values: Cube, row: int, power: int) -> float:
    """The mean of the power 0, 1 or 2 of one row, under the law of the field on some panels."""
    total = 0.0
    for p in range(len(values)):
        for i in range(len(values[p, LAW])):
            x = values[p, row, i]
            total += values[p, LAW, i] * (1.0 if power == 0 else x if power == 1 else x * x)
    return total
