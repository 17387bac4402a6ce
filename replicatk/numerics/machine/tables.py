"""The tables of `recursion.py`: functions of a field as Chebyshev polynomials on panels, and their Gaussian means.

The first function is ψ, the second ψ′ and the third ψ″. A mean is taken on nodes that all fields share, wherever few
enough of them resolve a panel. It leaves its weights on a trail, so that the law of the field can later be carried
back.
"""

from __future__ import annotations

from replicatk.numerics.machine.layout import Machine, copy, fill
from replicatk.numerics.machine.words import (
    INFINITE,
    NOT_A_NUMBER,
    combination,
    exp,
    floor,
    log,
    log1p,
    projections,
    sqrt,
    take,
    vector_exp,
)
from replicatk.numerics.portable import Cube, Matrix, Struct, Vector, reordered

# The record of a panel: its ends, into how many pieces its shared nodes cut it (or 0), and where those start.
LOW, HIGH, PIECES, START = range(4)
# The rows of a panel's values that come before its functions. A node has the slope of ψ in the tilt; the mean of the δ
# peaks of ψ″; its stretch of the trail and the sum of the weights there; and its weight in the law of the field.
BY_TILT, PEAKS, TRAIL_START, TRAIL_END, NORM, LAW, FUNCTIONS = range(7)
# On a panel, tilt · ψ lies between LEAST and MOST above a concave parabola about the middle. Its curvature is at most
# SHARPEST, and ψ′ jumps by JUMP_AT_LOW at its left end. The weight of one field then has a CENTRE and a HEIGHT.
VALUE, SLOPE, CURVATURE, LEAST, MOST, SHARPEST, JUMP_AT_LOW, CENTRE, HEIGHT, OUTLINE = range(10)
# The rows of the quadrature's nodes: the field, the logarithm of the weight without the Gaussian, and the functions.
FIELD, LOG_WEIGHT, AT_NODES = range(3)
# A record on the trail: its panel, or SHARED; its first node; and its count of nodes. Their weights follow, and after
# those of a panel their places in it.
SHARED, RECORD = -1, 3
# The Gauss-Legendre nodes that one standard deviation needs.
NODES_PER_DEVIATION = 3.6
# With more pieces than this, most shared nodes would serve no field.
MOST_PIECES = 24
# The nodes that can be shared, and as many for one field alone.
MOST_NODES = 8200


class Tables(Struct):
    """The panels of all levels, and the work space for the Gaussian means of one level's table."""

    machine: Machine
    panels: Matrix
    values: Cube
    trail: Vector
    trail_length: int
    # The table that is being averaged: its first panel, their count, and the tilt and the deviation of its level.
    first: int
    count: int
    tilt: float
    deviation: float
    coefficients: Cube
    outlines: Matrix
    nodes: Matrix
    shared_count: int
    scratch: Vector


def prepare_means(tables: Tables) -> None:
    """Outline each panel of the table, and lay the shared nodes."""
    rule, deviation = tables.machine.rule, tables.deviation
    degree = len(rule.nodes)
    tables.shared_count = 0
    for w in range(tables.count):
        panel, values = tables.panels[tables.first + w], tables.values[tables.first + w]
        for k in range(len(tables.coefficients[w])):
            combination(rule.to_coefficients, values[FUNCTIONS + k], tables.coefficients[w, k])
        half = (panel[HIGH] - panel[LOW]) / 2
        outline_panel(rule.nodes, values, tables.coefficients[w, 0], tables.tilt, half, tables.outlines[w])
        pieces = pieces_for(tables, w, 2 * half / deviation)
        panel[PIECES], panel[START] = 0.0, tables.shared_count
        if pieces <= MOST_PIECES and tables.shared_count + pieces * degree <= MOST_NODES:
            panel[PIECES] = pieces
            places = tables.scratch[: int(pieces) * degree]
            first = tables.shared_count
            lay_evenly(tables, -1.0, 1.0, places, tables.nodes[LOG_WEIGHT][first:], half / deviation)
            for j in range(len(places)):
                tables.nodes[FIELD, first + j] = panel[LOW] + half + half * places[j]
            interpolate(tables, w, places, first)
            tables.shared_count += len(places)


def outline_panel(nodes: Vector, values: Matrix, psi: Vector, tilt: float, half: float, outline: Vector) -> None:
    """`psi` are its Chebyshev coefficients."""
    bend = min(tilt * psi[2], 0.0)
    value, slope = tilt * psi[0] - bend, tilt * psi[1]
    least, most, sharpest = INFINITE, -INFINITE, 0.0
    for i in range(len(nodes)):
        excess = tilt * values[FUNCTIONS, i] - value - (slope + 2 * bend * nodes[i]) * nodes[i]
        least, most = min(least, excess), max(most, excess)
        sharpest = max(sharpest, abs(tilt * values[FUNCTIONS + 2, i]))
    outline[VALUE], outline[SLOPE], outline[CURVATURE] = value, slope / half, 4 * bend / half**2
    outline[LEAST], outline[MOST], outline[SHARPEST] = least, most, sharpest


def pieces_for(tables: Tables, w: int, width: float) -> float:
    """How many rules resolve the weight over this many standard deviations of a panel."""
    narrowing = sqrt(1 + tables.deviation**2 * tables.outlines[w, SHARPEST])
    return -floor(-width * narrowing * NODES_PER_DEVIATION / len(tables.machine.rule.nodes))


def lay_evenly(tables: Tables, low: float, high: float, places: Vector, log_weights: Vector, unit: float) -> None:
    """As many Gauss-Legendre rules as fill `places`, side by side. Their weights are multiplied by `unit`."""
    nodes, logs = tables.machine.rule.nodes, tables.machine.rule.log_weights
    half = (high - low) * len(nodes) / len(places) / 2
    log_half = log(half * unit)
    for piece in range(len(places) // len(nodes)):
        for i in range(len(nodes)):
            places[piece * len(nodes) + i] = low + half * (2 * piece + 1 + nodes[i])
            log_weights[piece * len(nodes) + i] = log_half + logs[i]


def chebyshev(tables: Tables, places: Vector) -> Matrix:
    """A row for each polynomial, and a column for each place. It lies in the scratch, after room for the places."""
    basis, _ = take(tables.scratch[MOST_NODES:], (len(tables.machine.rule.nodes), len(places)))
    fill(basis[0], 1.0)
    copy(places, basis[1])
    for d in range(2, len(basis)):
        for j in range(len(places)):
            basis[d, j] = 2 * places[j] * basis[d - 1, j] - basis[d - 2, j]
    return basis


def interpolate(tables: Tables, w: int, places: Vector, first: int) -> None:
    """Give the nodes from `first` on the functions at these places of a panel, and tilt their weights."""
    basis = chebyshev(tables, places)
    for k in range(len(tables.coefficients[w])):
        combination(basis, tables.coefficients[w, k], tables.nodes[AT_NODES + k][first : first + len(places)])
    logs, psi, tilt = tables.nodes[LOG_WEIGHT][first:], tables.nodes[AT_NODES][first:], tables.tilt
    for j in range(len(places)):
        logs[j] += tilt * psi[j]


def choose_nodes(tables: Tables, field: float) -> bool:
    """Put a record on the trail for each stretch in which the weight counts. False if there is no room for them."""
    deviation, degree, cutoff = tables.deviation, len(tables.machine.rule.nodes), tables.machine.rule.table_cutoff
    panels, outlines, inverse = tables.panels[tables.first :], tables.outlines, 1 / tables.deviation
    top = -INFINITE
    for w in range(tables.count):
        outline, offset = outlines[w], field - (panels[w, LOW] + panels[w, HIGH]) / 2
        precision = 1 - outline[CURVATURE] * deviation**2
        centre = deviation * (outline[SLOPE] + outline[CURVATURE] * offset) / precision
        height = (
            outline[VALUE] + offset * (outline[SLOPE] + outline[CURVATURE] * offset / 2) + precision * centre**2 / 2
        )
        nearest = min(max(centre, (panels[w, LOW] - field) * inverse), (panels[w, HIGH] - field) * inverse)
        top = max(top, height + outline[LEAST] - precision * (nearest - centre) ** 2 / 2)
        outline[CENTRE], outline[HEIGHT] = centre, height + outline[MOST]

    last, free = -1, tables.shared_count
    for w in range(tables.count):
        centre, precision = outlines[w, CENTRE], 1 - outlines[w, CURVATURE] * deviation**2
        left, right = (panels[w, LOW] - field) * inverse, (panels[w, HIGH] - field) * inverse
        distance = max(max(left - centre, centre - right), 0.0)
        deficit = top - outlines[w, HEIGHT] + precision * distance**2 / 2
        if not deficit < cutoff:
            continue
        reach = sqrt(2 * (outlines[w, HEIGHT] - top + cutoff) / precision)
        low, high = max(left, centre - reach), min(right, centre + reach)
        pieces = panels[w, PIECES]
        width = (right - left) / pieces
        if tables.trail_length + 3 * MOST_NODES > len(tables.trail):
            return False
        # One rule resolves a weight that falls by a factor of e for each node, and a lighter one may fall further.
        if pieces > 0 and precision * distance * width < 1.25 * degree + 1.5 * max(deficit, 0.0):
            first = int(panels[w, START] + degree * floor((low - left) / width))
            end = int(panels[w, START] + degree * min(floor((high - left) / width) + 1, pieces))
            last = with_shared_nodes(tables, last, first, end - first)
        else:
            last, free = -1, with_own_nodes(tables, w, field, low, high, low > left and high < right, free)
            if free < 0:
                return False
    return True


def with_shared_nodes(tables: Tables, last: int, first: int, count: int) -> int:
    """They join the `last` record if they follow on from its nodes. Returns the place of their record."""
    trail = tables.trail
    if last < 0 or trail[last + 1] + trail[last + 2] != first:
        last = tables.trail_length
        trail[last], trail[last + 1], trail[last + 2] = SHARED, first, 0.0
        tables.trail_length += RECORD
    trail[last + 2] += count
    tables.trail_length += count
    return last


def with_own_nodes(tables: Tables, w: int, field: float, low: float, high: float, is_inside: bool, free: int) -> int:
    """Nodes for one field, from `low` to `high` standard deviations. Returns the next free node, or else −1."""
    rule, deviation, outline = tables.machine.rule, tables.deviation, tables.outlines[w]
    panel, centre, precision = tables.panels[tables.first + w], outline[CENTRE], 1 - outline[CURVATURE] * deviation**2
    half = (panel[HIGH] - panel[LOW]) / 2
    # Within one panel the weight may be a Gaussian times a smooth function, for which one rule of its own is enough.
    is_gaussian = is_inside and deviation * outline[SHARPEST] * half < 0.5
    fall = precision * abs((high - centre) ** 2 - (low - centre) ** 2) / 2
    pieces = 1.0 if is_gaussian else max(pieces_for(tables, w, high - low), 2.0 if fall > 20 else 1.0)
    if not free + pieces * len(rule.nodes) <= tables.shared_count + MOST_NODES:
        return -1
    count = int(pieces) * len(rule.nodes)
    record = tables.trail[tables.trail_length :]
    record[0], record[1], record[2] = w, free, count
    tables.trail_length += RECORD + 2 * count
    places, logs = record[RECORD + count : RECORD + 2 * count], tables.nodes[LOG_WEIGHT][free:]
    if is_gaussian:
        for j in range(count):
            places[j], logs[j] = centre + rule.hermite[0, j], rule.hermite[1, j]
    else:
        lay_evenly(tables, low, high, places, logs, 1.0)
    offset = field - panel[LOW] - half
    for j in range(count):
        logs[j] -= places[j] ** 2 / 2
        places[j] = (offset + deviation * places[j]) / half
    interpolate(tables, w, places, free)
    return free + count


def next_record(trail: Vector, place: int) -> int:
    return place + RECORD + int(trail[place + 2]) * (1 if trail[place] == SHARED else 2)


def gaussian_mean(tables: Tables, field: float, values: Matrix, node: int) -> None:
    """The next level out at one field, as a column of `values`. ψ becomes (1/tilt) ln E exp(tilt · ψ)."""
    trail, nodes, tilt, start = tables.trail, tables.nodes, tables.tilt, tables.trail_length
    if not choose_nodes(tables, field):
        values[FUNCTIONS, node] = NOT_A_NUMBER
        return
    # Every fourth node is enough to keep the exponentials in range, and to tell how much ψ varies.
    top, lowest, highest, place = -INFINITE, INFINITE, -INFINITE, start
    while place < tables.trail_length:
        first, logs = int(trail[place + 1]), trail[place + RECORD : place + RECORD + int(trail[place + 2])]
        curvature = 0.5 / tables.deviation**2
        if trail[place] == SHARED:
            add_gaussian(nodes[LOG_WEIGHT][first:], nodes[FIELD][first:], field, curvature, logs)
        else:
            copy(nodes[LOG_WEIGHT][first : first + len(logs)], logs)
        for j in range(2, len(logs), 4):
            top = max(top, logs[j])
            lowest, highest = min(lowest, nodes[AT_NODES, first + j]), max(highest, nodes[AT_NODES, first + j])
        place = next_record(trail, place)

    # The sums of 1, of ψ′², and of each function, with ψ counted from its middle.
    sums, middle, place = tables.scratch[: len(nodes)], (lowest + highest) / 2, start
    fill(sums, 0.0)
    while place < tables.trail_length:
        weights = trail[place + RECORD : place + RECORD + int(trail[place + 2])]
        for j in range(len(weights)):
            weights[j] -= top
        vector_exp(weights, weights)
        add_moments(weights, nodes, int(trail[place + 1]), middle, sums)
        place = next_record(trail, place)
    norm = sums[0]
    for k in range(len(nodes) - AT_NODES):
        values[FUNCTIONS + k, node] = sums[AT_NODES + k] / norm
    mean = middle + values[FUNCTIONS, node]

    if abs(tilt) * (highest - lowest) < 1.5:  # the plain logarithm cancels, but ⟨exp(−tilt · (ψ − mean))⟩ − 1 does not
        spread, place = 0.0, start
        while place < tables.trail_length:
            weights = trail[place + RECORD : place + RECORD + int(trail[place + 2])]
            spread += exponential_excess(weights, nodes[AT_NODES][int(trail[place + 1]) :], mean, tilt) / norm
            place = next_record(trail, place)
        growth = tilt * tilt * spread
        by_tilt = spread * (log1p(growth) / growth if growth > 0 else 1.0)
    else:
        by_tilt = (mean - (top + log(norm) - tables.machine.rule.log_root_two_pi) / tilt) / tilt
    peaks = delta_peaks(tables, field, top) / norm
    values[FUNCTIONS, node] = mean - tilt * by_tilt
    values[FUNCTIONS + 2, node] += peaks + tilt * (sums[1] / norm - values[FUNCTIONS + 1, node] ** 2)
    values[BY_TILT, node], values[PEAKS, node], values[NORM, node] = by_tilt, peaks, norm
    values[TRAIL_START, node], values[TRAIL_END, node] = start, tables.trail_length


def add_gaussian(logs: Vector, fields: Vector, field: float, curvature: float, out: Vector) -> None:
    for j in range(len(out)):
        out[j] = logs[j] - curvature * (fields[j] - field) ** 2


@reordered
def add_moments(weights: Vector, nodes: Matrix, first: int, middle: float, sums: Vector) -> None:
    psi, slope, bend = nodes[AT_NODES][first:], nodes[AT_NODES + 1][first:], nodes[AT_NODES + 2][first:]
    norm, of_psi, of_slope, of_square, of_bend = 0.0, 0.0, 0.0, 0.0, 0.0
    for j in range(len(weights)):
        norm += weights[j]
        of_psi += weights[j] * (psi[j] - middle)
        of_slope += weights[j] * slope[j]
        of_square += weights[j] * slope[j] * slope[j]
        of_bend += weights[j] * bend[j]
    sums[0] += norm
    sums[1] += of_square
    sums[AT_NODES] += of_psi
    sums[AT_NODES + 1] += of_slope
    sums[AT_NODES + 2] += of_bend
    for k in range(AT_NODES + 3, len(nodes)):
        total = 0.0
        for j in range(len(weights)):
            total += weights[j] * nodes[k, first + j]
        sums[k] += total


@reordered
def exponential_excess(weights: Vector, psi: Vector, mean: float, tilt: float) -> float:
    """The sum of weight · (exp(−t) − 1 + t)/tilt² for t = tilt · (ψ − mean), by its Taylor series."""
    total = 0.0
    for j in range(len(weights)):
        excess, series, coefficient = psi[j] - mean, 0.0, 1 / 6402373705728000  # 18!
        for power in range(18, 1, -1):
            series = coefficient - series * (tilt * excess)
            coefficient *= power
        total += weights[j] * excess * excess * series
    return total


def delta_peaks(tables: Tables, field: float, top: float) -> float:
    """The jumps of ψ′, each with its weight relative to exp(top)."""
    total = 0.0
    for w in range(tables.count):
        if tables.outlines[w, JUMP_AT_LOW] != 0:
            psi, z = 0.0, (tables.panels[tables.first + w, LOW] - field) / tables.deviation
            for d in range(len(tables.coefficients[w, 0])):
                psi += tables.coefficients[w, 0, d] * (1 - 2 * (d % 2))
            total += tables.outlines[w, JUMP_AT_LOW] * exp(tables.tilt * psi - z * z / 2 - top)
    return total / tables.deviation


def carry_law_inwards(tables: Tables, outer: Cube) -> None:
    """From the law of the field on the `outer` panels, which hold the means of this table, to the law on its own."""
    trail, degree = tables.trail, len(tables.machine.rule.nodes)
    masses, moments = tables.nodes[LOG_WEIGHT], tables.coefficients
    shared = 0.0
    for w in range(tables.count):
        fill(moments[w, 0], 0.0)
        shared += tables.panels[tables.first + w, PIECES] * degree
    fill(masses[: int(shared)], 0.0)
    for p in range(len(outer)):
        for i in range(degree):
            place, share = int(outer[p, TRAIL_START, i]), outer[p, LAW, i] / outer[p, NORM, i]
            while place < outer[p, TRAIL_END, i]:
                weights = trail[place + RECORD : place + RECORD + int(trail[place + 2])]
                if trail[place] == SHARED:
                    own = masses[int(trail[place + 1]) :]
                    for j in range(len(weights)):
                        own[j] += share * weights[j]
                else:
                    places = trail[place + RECORD + len(weights) : place + RECORD + 2 * len(weights)]
                    add_chebyshev_moments(tables, places, weights, share, moments[int(trail[place])])
                place = next_record(trail, place)
    for w in range(tables.count):
        panel = tables.panels[tables.first + w]
        if panel[PIECES] > 0:
            places = tables.scratch[: int(panel[PIECES]) * degree]
            lay_evenly(tables, -1.0, 1.0, places, tables.nodes[FIELD], 1.0)
            first = int(panel[START])
            add_chebyshev_moments(tables, places, masses[first : first + len(places)], 1.0, moments[w])
        projections(tables.machine.rule.to_coefficients, moments[w, 0], 1.0, tables.values[tables.first + w, LAW])


def add_chebyshev_moments(tables: Tables, places: Vector, weights: Vector, share: float, moments: Matrix) -> None:
    """To the first row of `moments`. The second is work space."""
    projections(chebyshev(tables, places), weights, 1.0, moments[1])
    for d in range(len(moments[0])):
        moments[0, d] += share * moments[1, d]
