"""Markov chains at fixed disorder: sweeps, parallel tempering and the records of two replicas."""

import numpy as np

from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.kernels import native
from replicatk.simulation.equilibrium.kernels.moves import book, dot, move, parts_of, prior_cost, propose, recount
from replicatk.simulation.equilibrium.kernels.native import inlined, kernel
from replicatk.simulation.equilibrium.structures import COUPLING, REST, VIOLATIONS, Histogram, Ladder, Model

Generator = np.random.Generator


# The couplings of one block of sites take about this many numbers, and stay in the cache while all chains pass it.
_BLOCK = 96 * 1024


@inlined
def allowance(is_heat_bath: bool, rng: Generator) -> float:
    """A move is taken if it costs less: with the probability 1/(1 + e^cost), or by Metropolis min(1, e^−cost)."""
    if is_heat_bath:
        return np.log(1 / (1 - rng.random()) - 1)
    return rng.standard_exponential()


@inlined
def _is_taken(model: Model, state: np.ndarray, change: float, beta: float, wall: float, limit: float) -> bool:
    cost = beta * (change + (model.trial[0] - state[REST])) + wall * (model.trial[1] - state[VIOLATIONS])
    if cost < limit:
        book(model, state, change)
        return True
    if np.isnan(cost):
        model.faults[0] += 1
    return False


@inlined
def _flip(
    model: Model, state: np.ndarray, first: int, last: int, beta: float, wall: float, is_heat_bath: bool, rng: Generator
) -> None:
    """Try one of the other values at each of these sites in turn."""
    spins, values = parts_of(model, state)[3], model.values
    drawn, spare = values[0], values[-1]
    for i in range(np.uint64(first), np.uint64(last)):
        limit = allowance(is_heat_bath, rng)
        if values.size > 2:
            drawn = values[np.uint64(rng.random() * (values.size - 1))]
        # Without a branch, which would be guessed wrong half of the time. One of the two terms is 0.
        new = spare * (drawn == spins[i]) + drawn * (drawn != spins[i])
        limit -= prior_cost(model, spins[i], new)
        if _is_taken(model, state, propose(model, state, i, new, i, new), beta, wall, limit):
            move(model, state, i, new)


@kernel
def _set(model: Model, state: np.ndarray, i: int, new: float) -> None:
    book(model, state, propose(model, state, i, new, i, new))
    move(model, state, i, new)


@kernel
def _flip_pairs(model: Model, state: np.ndarray, beta: float, wall: float, rng: Generator) -> None:
    """Try other values at two sites at once, so that one can make up for what the other does to a site sum."""
    spins, values = parts_of(model, state)[3], model.values
    for _ in range(spins.size // 2):
        i, j = np.uint64(rng.random() * spins.size), np.uint64(rng.random() * (spins.size - 1))
        j += np.uint64(j >= i)
        old, old2 = spins[i], spins[j]
        new, new2 = values[int(rng.random() * (values.size - 1))], values[int(rng.random() * (values.size - 1))]
        energy, violations = state[COUPLING] + state[REST], state[VIOLATIONS]
        _set(model, state, i, values[-1] if new == old else new)
        _set(model, state, j, values[-1] if new2 == old2 else new2)
        cost = beta * (state[COUPLING] + state[REST] - energy) + wall * (state[VIOLATIONS] - violations)
        cost += prior_cost(model, old, spins[i]) + prior_cost(model, old2, spins[j])
        if not cost < allowance(False, rng):
            _set(model, state, j, old2)
            _set(model, state, i, old)


@kernel
def _rotate(
    model: Model, state: np.ndarray, first: int, last: int, beta: float, wall: float, is_heat_bath: bool, rng: Generator
) -> None:
    """On the sphere: try to turn each of these spins together with one other."""
    spins = parts_of(model, state)[3]
    for i in range(np.uint64(first), np.uint64(last)):
        limit = allowance(is_heat_bath, rng)
        j = np.uint64(rng.random() * (spins.size - 1))
        j += np.uint64(j >= i)
        tangent = 2 * (2 * rng.random() - 1) ** 3  # small angles and large ones, so that nothing needs tuning
        cosine, sine = (1 - tangent**2) / (1 + tangent**2), 2 * tangent / (1 + tangent**2)
        new, new2 = cosine * spins[i] + sine * spins[j], cosine * spins[j] - sine * spins[i]
        if _is_taken(model, state, propose(model, state, i, new, j, new2), beta, wall, limit):
            move(model, state, i, new)
            move(model, state, j, new2)


@inlined
def _negate(model: Model, state: np.ndarray) -> None:
    linear = state[REST + model.trial.size :]
    for i in range(linear.size):
        linear[i] = -linear[i]
    recount(model, state)


@inlined
def _exchange(ladder: Ladder, rungs: np.ndarray, rng: Generator) -> None:
    """Even pairs and then odd ones, so that a state keeps its direction along the ladder."""
    for parity in range(2):
        for k in range(parity, len(rungs) - 1, 2):
            cold, hot = rungs[k], rungs[k + 1]
            cost = (ladder.betas[k] - ladder.betas[k + 1]) * (hot[COUPLING] + hot[REST] - cold[COUPLING] - cold[REST])
            cost += (ladder.walls[k] - ladder.walls[k + 1]) * (hot[VIOLATIONS] - cold[VIOLATIONS])
            if cost < allowance(False, rng):
                for i in range(cold.size):
                    cold[i], hot[i] = hot[i], cold[i]


@kernel
def _reflect(model: Model, state: np.ndarray, beta: float, wall: float, rng: Generator) -> None:
    energy, violations = state[COUPLING] + state[REST], state[VIOLATIONS]
    _negate(model, state)
    cost = beta * (state[COUPLING] + state[REST] - energy) + wall * (state[VIOLATIONS] - violations)
    if not cost < allowance(False, rng):
        _negate(model, state)


@kernel
def advance(model: Model, ladder: Ladder, states: np.ndarray, sweeps: int, rng: Generator) -> None:
    """Sweep each rung of each replica and exchange neighbours, `sweeps` times."""
    size = len(model.sites)
    block = 8 + _BLOCK // (1 + model.matrix.shape[1] + model.table.shape[1] + model.sites.shape[1])
    for _ in range(sweeps):
        if model.stop[0]:
            return
        # Metropolis alone would cycle where moves cost nothing, and the heat bath alone is slower.
        is_heat_bath = rng.random() < 0.3
        for first in range(0, size, block):
            last = min(first + block, size)
            for replica in range(len(states)):
                for k in range(states.shape[1]):
                    state, beta, wall = states[replica, k], ladder.betas[k], ladder.walls[k]
                    if model.values.size:
                        _flip(model, state, first, last, beta, wall, is_heat_bath, rng)
                    else:
                        _rotate(model, state, first, last, beta, wall, is_heat_bath, rng)
        for replica in range(len(states)):
            if ladder.moves_pairs:
                for k in range(states.shape[1]):
                    _flip_pairs(model, states[replica, k], ladder.betas[k], ladder.walls[k], rng)
            _exchange(ladder, states[replica], rng)
            if ladder.reflects and rng.random() < 0.125:
                _reflect(model, states[replica, 0], ladder.betas[0], ladder.walls[0], rng)


@inlined
def record(
    model: Model, first: np.ndarray, second: np.ndarray, marks: np.ndarray, row: np.ndarray, histogram: Histogram
) -> None:
    """Add one record to `row`.

    `marks` holds the past of each replica, the start's direction from the middle of the values, ones, and that middle.
    """
    (sums, u, _, s), (sums2, u2, _, s2) = parts_of(model, first), parts_of(model, second)
    scale = 1 / s.size
    q, norm, norm2 = dot(s, s2) * scale, dot(s, s) * scale, dot(s2, s2) * scale
    mean, mean2 = dot(s, marks[3]) * scale, dot(s2, marks[3]) * scale
    row[at.ENERGY] += (first[COUPLING] + first[REST] + second[COUPLING] + second[REST]) * scale / 2
    row[at.Q] += q
    row[at.Q2] += q * q
    row[at.Q_ABS] += abs(q)
    row[at.Q_DIAG] += (norm + norm2) / 2
    row[at.MAGNETIZATION] += (mean + mean2) / 2
    row[at.MAGNETIZATION2] += (mean**2 + mean2**2) / 2
    own, crossed = dot(s, marks[0]) ** 2 + dot(s2, marks[1]) ** 2, dot(s, marks[1]) ** 2 + dot(s2, marks[0]) ** 2
    row[at.MEMORY] += (own - crossed) * scale**2 / 2
    row[at.SPREAD] += (norm**2 + norm2**2) / 2 - q * q
    middle = marks[4, 0]
    offset = middle * dot(marks[2], marks[3])
    length, length2 = norm - middle * (2 * mean - middle), norm2 - middle * (2 * mean2 - middle)
    row[at.BASIN] += (dot(s, marks[2]) - offset) * np.sqrt(scale / max(length, 1e-12 * norm + 1e-300))
    row[at.BASIN2] += (dot(s2, marks[2]) - offset) * np.sqrt(scale / max(length2, 1e-12 * norm2 + 1e-300))
    row[at.OWN_ENERGY] += first[COUPLING] + first[REST]
    row[at.OWN_VIOLATIONS] += first[VIOLATIONS]
    row[at.ANY_VIOLATIONS] += first[VIOLATIONS] + second[VIOLATIONS]
    for k in range(sums.size):
        row[at.RECORD_SUMS + k] += (sums[k] + sums2[k]) * scale / 2
    first_overlap = at.RECORD_SUMS + sums.size
    overlaps, squares, products = row[first_overlap:], row[first_overlap + u.size :], row[first_overlap + 2 * u.size :]
    for k in range(u.size):
        overlaps[k] += (u[k] + u2[k]) * scale / 2
        squares[k] += (u[k] ** 2 + u2[k] ** 2) * scale**2 / 2
        products[k] += u[k] * u2[k] * scale**2
    histogram.counts[min(max(int((q - histogram.lowest) / histogram.width), 0), histogram.counts.size - 1)] += 1


@kernel
def measure(
    model: Model,
    ladder: Ladder,
    states: np.ndarray,
    marks: np.ndarray,
    rows: np.ndarray,
    sweeps: int,
    histogram: Histogram,
    rng: Generator,
) -> None:
    """Run the first two replicas, and add the records after `sweeps` sweeps to each of `rows`."""
    for k in range(len(rows)):
        for _ in range(sweeps):
            if model.stop[0]:
                return
            advance(model, ladder, states[:2], 1, rng)
            record(model, states[0, 0], states[1, 0], marks, rows[k], histogram)


MEASURE = (
    *(native.MODEL, native.LADDER, native.STACK, native.MATRIX, native.MATRIX),
    *(native.INTEGER, native.HISTOGRAM, native.GENERATOR),
)
