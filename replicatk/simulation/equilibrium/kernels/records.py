"""What is measured of two replicas after each sweep."""

from replicatk.numerics.portable import Integers, Matrix, Vector, each, reordered, sqrt, summed, warp_by_warp
from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.kernels.chains import sweep, uses_blocks
from replicatk.simulation.equilibrium.kernels.moves import copy, dot, energy_of, refresh
from replicatk.simulation.equilibrium.structures import VIOLATIONS, Chains, Ladder, Model, Watch

# Sweeps by blocks round the fields, so after this many the states are computed afresh. That costs about five sweeps.
_SWEEPS_TO_REFRESH = 256


def _overlap(x: Vector, start: int, y: Vector, other_start: int, size: int) -> float:
    return dot(x[start : start + size], y[other_start:]) / size


@reordered
def _mean(x: Vector) -> float:
    total = 0.0
    for i in summed(len(x)):
        total += x[i]
    return total / len(x)


def _memory(own: Vector, other: Vector, past: Vector, start: int, size: int) -> float:
    """By how much a replica's squared overlap with its own past exceeds that of the other replica."""
    kept, chance = _overlap(own, start, past, start, size), _overlap(other, start, past, start, size)
    return kept * kept - chance * chance


def _record_pair(watch: Watch, pair: Integers, x: Vector, y: Vector, block: Vector) -> None:
    """x and y hold the vectors of the two replicas. `block` is shifted so that it counts as the first block does."""
    a, b, size, histogram = pair[0], pair[1], pair[2], pair[3]
    q, norm, norm2 = _overlap(x, a, y, b, size), _overlap(x, a, x, b, size), _overlap(y, a, y, b, size)
    mirrored = q if a == b else _overlap(y, a, x, b, size)
    block[at.Q] += (q + mirrored) / 2
    block[at.Q2] += (q * q + mirrored * mirrored) / 2
    block[at.Q_ABS] += (abs(q) + abs(mirrored)) / 2
    block[at.Q_DIAG] += (norm + norm2) / 2
    if a != b:
        return
    mean, mean2 = _mean(x[a : a + size]), _mean(y[a : a + size])
    block[at.MAGNETIZATION] += (mean + mean2) / 2
    block[at.MAGNETIZATION2] += (mean * mean + mean2 * mean2) / 2
    block[at.MEMORY] += (_memory(x, y, watch.past[0], a, size) + _memory(y, x, watch.past[1], a, size)) / 2
    block[at.SPREAD] += (norm * norm + norm2 * norm2) / 2 - q * q
    if histogram >= 0 and q == q:  # an energy that is NaN is reported later
        counts = watch.counts[histogram]
        counts[int(min(max((q - watch.lowest) / watch.width, 0), len(counts) - 1))] += 1


@reordered
def _cosine(spins: Vector, basin: Matrix) -> float:
    along, length, norm = 0.0, 0.0, 0.0
    for i in summed(len(basin[0])):
        centred = spins[i] - basin[2, i]
        along += centred * basin[0, i]
        length += centred * centred * basin[1, i]
        norm += spins[i] * spins[i]
    return along / sqrt(max(length, 1e-12 * norm + 1e-300))


def _record(model: Model, watch: Watch, first: Vector, second: Vector, row: Vector) -> None:
    """Add one record to `row`."""
    parts, scale = model.parts, 1 / watch.size
    row[at.ENERGY] += (energy_of(first) + energy_of(second)) * scale / 2
    row[at.BASIN] += _cosine(first[parts.spins :], watch.basin)
    row[at.BASIN2] += _cosine(second[parts.spins :], watch.basin)
    row[at.OWN_ENERGY] += energy_of(first)
    row[at.OWN_VIOLATIONS] += first[VIOLATIONS]
    row[at.ANY_VIOLATIONS] += first[VIOLATIONS] + second[VIOLATIONS]
    for k in range(len(watch.pairs)):
        _record_pair(watch, watch.pairs[k], first[parts.vectors :], second[parts.vectors :], row[k * at.BLOCK :])
    # In a state as in a record, the projections follow the site sums.
    linear, count = row[at.Q + at.BLOCK * len(watch.pairs) :], parts.trial - at.SUMS
    for k in each(count):
        linear[k] += (first[at.SUMS + k] + second[at.SUMS + k]) * scale / 2
    squares, u, u2 = linear[count:], first[parts.projections : parts.trial], second[parts.projections :]
    for k in each(len(u)):
        squares[k] += (u[k] * u[k] + u2[k] * u2[k]) * scale * scale / 2
        squares[len(u) + k] += u[k] * u2[k] * scale * scale


def measure(
    model: Model, ladder: Ladder, chains: Chains, watch: Watch, rows: Matrix, sweeps: int, first: int, last: int
) -> None:
    """Run the first two replicas, and add the records of `sweeps` sweeps to each of `rows`. A turn is one sweep."""
    total, wanted = len(rows) * sweeps, len(watch.snapshots)
    one, other = chains.states[0], chains.states[len(ladder.betas)]
    for turn in range(first, last):
        if model.stop[0]:
            return
        if turn > 0 and turn % _SWEEPS_TO_REFRESH == 0 and uses_blocks(model, ladder):
            refresh(model, chains.states)
        sweep(model, ladder, chains, 2)
        for _ in warp_by_warp(1):
            _record(model, watch, one, other, rows[turn // sweeps])
            taken = turn * wanted // total
            if (turn + 1) * wanted // total > taken:
                copy(watch.snapshots[taken, 0], one[model.parts.spins :])
                copy(watch.snapshots[taken, 1], other[model.parts.spins :])
