"""Markov chains at fixed disorder: sweeps, parallel tempering and the records of two replicas."""

import numpy as np

from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.kernels import native
from replicatk.simulation.equilibrium.kernels.moves import (
    book,
    copy,
    dot,
    index,
    move,
    prior_cost,
    propose,
    recount,
    set_spin,
    spins_of,
)
from replicatk.simulation.equilibrium.kernels.native import inlined, kernel
from replicatk.simulation.equilibrium.structures import COUPLING, REST, VIOLATIONS, Ladder, Model, Watch

Generator = np.random.Generator


# The couplings of one block of sites take about this many numbers, and stay in the cache while all chains pass it.
_BLOCK = 96 * 1024
# The shares of the moves of a real spin that reverse it, and that are up to `_FARTHEST` times longer than the rest.
# They cross the barriers within one site, and serve the sites that are much looser than others.
_REVERSALS, _LEAPS, _FARTHEST = 0.04, 0.1, 100.0
# The share of its ordinary steps that tuning lets pass. For a Gaussian law, 0.44 is best.
_ACCEPTED = 0.4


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
    model: Model,
    state: np.ndarray,
    which: int,
    sites: range,
    beta: float,
    wall: float,
    is_heat_bath: bool,
    rng: Generator,
) -> None:
    """Try one of the other values at each of these sites in turn."""
    kind, values, log_prior = model.spins[which], model.values[which], model.log_prior[which]
    spins, count = state[spins_of(kind)], kind[at.VALUE_COUNT]
    drawn, spare = values[0], values[count - 1]
    for i in sites:
        limit, old = allowance(is_heat_bath, rng), spins[index(i)]
        if count > 2:
            drawn = values[index(rng.random() * (count - 1))]
        # Without a branch, which would be guessed wrong half of the time. One of the two terms is 0.
        new = spare * (drawn == old) + drawn * (drawn != old)
        limit -= prior_cost(values, log_prior, old, new)
        if _is_taken(model, state, propose(model, state, which, i, new, i, new), beta, wall, limit):
            move(model, state, kind, i, False, True)


@kernel
def _flip_pairs(model: Model, state: np.ndarray, which: int, beta: float, wall: float, rng: Generator) -> None:
    """Try other values at two sites at once, so that one can make up for what the other does to a site sum."""
    kind, values, log_prior = model.spins[which], model.values[which], model.log_prior[which]
    spins, last = state[spins_of(kind)], kind[at.VALUE_COUNT] - 1
    for _ in range(spins.size // 2):
        i, j = int(rng.random() * spins.size), int(rng.random() * (spins.size - 1))
        j += j >= i
        old, old2 = spins[i], spins[j]
        new, new2 = values[int(rng.random() * last)], values[int(rng.random() * last)]
        energy, violations = state[COUPLING] + state[REST], state[VIOLATIONS]
        set_spin(model, state, which, i, values[last] if new == old else new)
        set_spin(model, state, which, j, values[last] if new2 == old2 else new2)
        cost = beta * (state[COUPLING] + state[REST] - energy) + wall * (state[VIOLATIONS] - violations)
        cost += prior_cost(values, log_prior, old, spins[i]) + prior_cost(values, log_prior, old2, spins[j])
        if not cost < rng.standard_exponential():
            set_spin(model, state, which, j, old2)
            set_spin(model, state, which, i, old)


@kernel
def _rotate(
    model: Model,
    state: np.ndarray,
    which: int,
    sites: range,
    beta: float,
    wall: float,
    is_heat_bath: bool,
    rng: Generator,
) -> None:
    """On the sphere: try to turn each of these spins together with one other."""
    kind = model.spins[which]
    spins = state[spins_of(kind)]
    for i in sites:
        limit = allowance(is_heat_bath, rng)
        j = int(rng.random() * (spins.size - 1))
        j += j >= i
        tangent = 2 * (2 * rng.random() - 1) ** 3  # small angles and large ones, so that nothing needs tuning
        cosine, sine = (1 - tangent**2) / (1 + tangent**2), 2 * tangent / (1 + tangent**2)
        old, old2 = spins[index(i)], spins[index(j)]
        new, new2 = cosine * old + sine * old2, cosine * old2 - sine * old
        if _is_taken(model, state, propose(model, state, which, i, new, j, new2), beta, wall, limit):
            move(model, state, kind, i, False, True)
            move(model, state, kind, j, True, True)


@kernel
def _shift(
    model: Model, ladder: Ladder, rung: int, state: np.ndarray, which: int, sites: range, rng: Generator
) -> None:
    """Try a random step of each of these real spins. Each step is as likely as its reverse."""
    kind, beta, wall = model.spins[which], ladder.betas[rung], ladder.walls[rung]
    spins, low, high = state[spins_of(kind)], model.values[which, 0], model.values[which, 1]
    for i in sites:
        # Steps close to the width go further than Gaussian ones, many of which are too short to matter.
        choice, step = rng.random(), 2 * rng.random() - 1
        step = ladder.widths[rung, which] * (step + np.copysign(0.5, step))
        if choice < _LEAPS:
            step *= _FARTHEST ** (2 * choice / _LEAPS - 1)
        new = -spins[index(i)] if choice > 1 - _REVERSALS else spins[index(i)] + step
        is_taken = low < new < high
        if is_taken:
            change = propose(model, state, which, i, new, i, new)
            is_taken = _is_taken(model, state, change, beta, wall, rng.standard_exponential())
        if is_taken:
            move(model, state, kind, i, False, True)
        if ladder.is_tuning and _LEAPS <= choice <= 1 - _REVERSALS:
            ladder.widths[rung, which] *= np.exp((is_taken - _ACCEPTED) * 2 / max(spins.size, 16))


@inlined
def _exchange(ladder: Ladder, rungs: np.ndarray, rng: Generator) -> None:
    """Even pairs and then odd ones, so that a state keeps its direction along the ladder."""
    for parity in range(2):
        for k in range(parity, len(rungs) - 1, 2):
            cold, hot = rungs[k], rungs[k + 1]
            cost = (ladder.betas[k] - ladder.betas[k + 1]) * (hot[COUPLING] + hot[REST] - cold[COUPLING] - cold[REST])
            cost += (ladder.walls[k] - ladder.walls[k + 1]) * (hot[VIOLATIONS] - cold[VIOLATIONS])
            if cost < rng.standard_exponential():
                for i in range(cold.size):
                    cold[i], hot[i] = hot[i], cold[i]


@kernel
def _reflect(model: Model, state: np.ndarray, beta: float, wall: float, rng: Generator) -> None:
    """Try to reverse one vector of spins, or all of them, as far as their priors are symmetric."""
    count = len(model.spins)
    chosen = int(rng.random() * (count + 1)) if count > 1 else count
    # With spins that are the only vector, the projections and the fields just change their signs.
    is_linear = len(model.vectors) == 1
    if not is_linear and rng.random() > 0.25:  # it then costs as much as two sweeps
        return
    energy, violations = state[COUPLING] + state[REST], state[VIOLATIONS]
    for attempt in range(2):  # the second undoes the first
        for which in range(count):
            if model.spins[which, at.IS_SYMMETRIC] and chosen in (which, count):
                negated = state[model.parts.projections :] if is_linear else state[spins_of(model.spins[which])]
                for i in range(negated.size):
                    negated[i] = -negated[i]
        recount(model, state, is_linear)
        cost = beta * (state[COUPLING] + state[REST] - energy) + wall * (state[VIOLATIONS] - violations)
        if attempt or cost < rng.standard_exponential():
            return


@kernel
def advance(model: Model, ladder: Ladder, states: np.ndarray, sweeps: int, rng: Generator) -> None:
    """Sweep each rung of each replica and exchange neighbours, `sweeps` times."""
    block = 8 + _BLOCK // (1 + model.matrix.shape[1] + model.table.shape[1] + model.sites.shape[1])
    for _ in range(sweeps):
        if model.stop[0]:
            return
        # Metropolis alone would cycle where moves cost nothing, and the heat bath alone is slower.
        is_heat_bath = rng.random() < 0.3
        for which in range(len(model.spins)):
            kind = model.spins[which]
            for first in range(0, kind[at.SIZE], block):
                sites = range(first, min(first + block, kind[at.SIZE]))
                for replica in range(len(states)):
                    for k in range(states.shape[1]):
                        state, beta, wall = states[replica, k], ladder.betas[k], ladder.walls[k]
                        if kind[at.VALUE_COUNT]:
                            _flip(model, state, which, sites, beta, wall, is_heat_bath, rng)
                        elif kind[at.IS_SPHERICAL]:
                            _rotate(model, state, which, sites, beta, wall, is_heat_bath, rng)
                        else:
                            _shift(model, ladder, k, state, which, sites, rng)
        for replica in range(len(states)):
            for which in range(len(model.spins)):
                if ladder.moves_pairs and model.spins[which, at.VALUE_COUNT]:
                    for k in range(states.shape[1]):
                        _flip_pairs(model, states[replica, k], which, ladder.betas[k], ladder.walls[k], rng)
            _exchange(ladder, states[replica], rng)
            if ladder.reflects and rng.random() < 0.125:
                _reflect(model, states[replica, 0], ladder.betas[0], ladder.walls[0], rng)


@kernel
def _product(x: np.ndarray, start: int, y: np.ndarray, other: int, size: int) -> float:
    return dot(x[start : start + size], y[other:]) / size


@inlined
def _record_pair(watch: Watch, pair: np.ndarray, x: np.ndarray, y: np.ndarray, block: np.ndarray) -> None:
    """x and y hold the vectors of the two replicas. `block` is shifted so that it counts as the first block does."""
    a, b, size, histogram = pair[0], pair[1], pair[2], pair[3]
    q, norm, norm2 = _product(x, a, y, b, size), _product(x, a, x, b, size), _product(y, a, y, b, size)
    mirrored = q if a == b else _product(y, a, x, b, size)
    block[at.Q] += (q + mirrored) / 2
    block[at.Q2] += (q**2 + mirrored**2) / 2
    block[at.Q_ABS] += (abs(q) + abs(mirrored)) / 2
    block[at.Q_DIAG] += (norm + norm2) / 2
    if a != b:
        return
    mean, mean2 = 0.0, 0.0
    for i in range(a, a + size):
        mean, mean2 = mean + x[index(i)], mean2 + y[index(i)]
    block[at.MAGNETIZATION] += (mean + mean2) / (2 * size)
    block[at.MAGNETIZATION2] += (mean**2 + mean2**2) / (2 * size**2)
    for replica in range(2):
        own, other = (y, x) if replica else (x, y)
        past = watch.past[replica]
        block[at.MEMORY] += (_product(own, a, past, a, size) ** 2 - _product(other, a, past, a, size) ** 2) / 2
    block[at.SPREAD] += (norm**2 + norm2**2) / 2 - q * q
    if histogram >= 0:
        watch.counts[histogram, int(min(max((q - watch.lowest) / watch.width, 0), watch.counts.shape[1] - 1))] += 1


@kernel
def _cosine(spins: np.ndarray, basin: np.ndarray) -> float:
    along, length, norm = 0.0, 0.0, 0.0
    for i in range(basin.shape[1]):
        centred = spins[i] - basin[2, i]
        along += centred * basin[0, i]
        length += centred**2 * basin[1, i]
        norm += spins[i] ** 2
    return along / np.sqrt(max(length, 1e-12 * norm + 1e-300))


@inlined
def record(model: Model, watch: Watch, first: np.ndarray, second: np.ndarray, row: np.ndarray) -> None:
    """Add one record to `row`."""
    parts, scale = model.parts, 1 / watch.size
    row[at.ENERGY] += (first[COUPLING] + first[REST] + second[COUPLING] + second[REST]) * scale / 2
    row[at.BASIN] += _cosine(first[parts.spins :], watch.basin)
    row[at.BASIN2] += _cosine(second[parts.spins :], watch.basin)
    row[at.OWN_ENERGY] += first[COUPLING] + first[REST]
    row[at.OWN_VIOLATIONS] += first[VIOLATIONS]
    row[at.ANY_VIOLATIONS] += first[VIOLATIONS] + second[VIOLATIONS]
    for k in range(len(watch.pairs)):
        _record_pair(watch, watch.pairs[k], first[parts.vectors :], second[parts.vectors :], row[k * at.BLOCK :])
    # In a state as in a record, the projections follow the site sums.
    linear = row[at.Q + at.BLOCK * len(watch.pairs) :]
    u, u2 = first[at.SUMS : parts.end_of_projections], second[at.SUMS :]
    for k in range(u.size):
        linear[k] += (u[k] + u2[k]) * scale / 2
    squares, u, u2 = linear[u.size :], first[parts.projections : parts.end_of_projections], second[parts.projections :]
    products = squares[u.size :]
    for k in range(u.size):
        squares[k] += (u[k] ** 2 + u2[k] ** 2) * scale**2 / 2
        products[k] += u[k] * u2[k] * scale**2


@kernel
def measure(
    model: Model, ladder: Ladder, states: np.ndarray, watch: Watch, rows: np.ndarray, sweeps: int, rng: Generator
) -> None:
    """Run the first two replicas, and add the records after `sweeps` sweeps to each of `rows`."""
    total, wanted, taken = len(rows) * sweeps, len(watch.snapshots), 0
    for sweep in range(total):
        if model.stop[0]:
            return
        advance(model, ladder, states[:2], np.int64(1), rng)
        record(model, watch, states[0, 0], states[1, 0], rows[sweep // sweeps])
        if (sweep + 1) * wanted >= (taken + 1) * total:
            for replica in range(2):
                copy(watch.snapshots[taken, replica], states[replica, 0, model.parts.spins :])
            taken += 1


MEASURE = native.MODEL, native.LADDER, native.STACK, native.WATCH, native.MATRIX, native.INTEGER, native.GENERATOR
