"""Markov chains at fixed disorder: sweeps, parallel tempering and the records of two replicas."""

import numpy as np

from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.kernels import native
from replicatk.simulation.equilibrium.kernels.moves import book, dot, move, parts_of, propose, recount
from replicatk.simulation.equilibrium.kernels.native import inlined, kernel
from replicatk.simulation.equilibrium.structures import COUPLING, REST, VIOLATIONS, Histogram, Ladder, Model

Generator = np.random.Generator


@inlined
def accepts(cost: float, offset: float, rng: Generator) -> bool:
    """With the probability min(1, 1/(offset + e^cost)): Metropolis for the offset 0, and the heat bath for 1."""
    if cost <= 0 and offset == 0:
        return True
    u = rng.random()
    if u * (offset + 1 + cost * (1 + cost * (0.5 + cost * (1 / 6)))) >= 1:  # the cubic lies below the exponential
        return False
    return u * (offset + np.exp(cost)) < 1


@kernel
def sweep(model: Model, state: np.ndarray, beta: float, wall: float, offset: float, rng: Generator) -> None:
    """One attempt at each site in turn."""
    spins, values = parts_of(model, state)[3], model.values
    size, faults = spins.size, 0
    for i in range(size):
        j, old = i, spins[i]
        if values.size == 2:
            new = new2 = values[1] if old == values[0] else values[0]
        elif values.size:
            drawn = values[int(rng.random() * (values.size - 1))]
            new = new2 = values[-1] if drawn == old else drawn
        else:  # rotate with another site. The cube mixes small angles with large ones, so nothing needs tuning
            j = int(rng.random() * (size - 1))
            j += j >= i
            tangent = 2 * (2 * rng.random() - 1) ** 3
            cosine, sine = (1 - tangent**2) / (1 + tangent**2), 2 * tangent / (1 + tangent**2)
            new, new2 = cosine * old + sine * spins[j], cosine * spins[j] - sine * old
        change = propose(model, state, i, new, j, new2)
        cost = beta * (change + (model.trial[0] - state[REST])) + wall * (model.trial[1] - state[VIOLATIONS])
        faults += np.isnan(cost)
        if accepts(cost, offset, rng):
            book(model, state, change)
            move(model, state, i, new, size)
            if j != i:
                move(model, state, j, new2, size)
    model.faults[0] += faults


@inlined
def _negate(model: Model, state: np.ndarray) -> None:
    linear = state[REST + model.trial.size :]
    for i in range(linear.size):
        linear[i] = -linear[i]
    recount(model, state)


@kernel
def advance(model: Model, ladder: Ladder, rungs: np.ndarray, sweeps: int, rng: Generator) -> None:
    """Sweep each rung of one replica and exchange neighbours, `sweeps` times."""
    for _ in range(sweeps):
        # Metropolis alone would cycle where moves cost nothing, and the heat bath alone is slower.
        offset = 1.0 if rng.random() < 0.4 else 0.0
        for k in range(len(rungs)):
            sweep(model, rungs[k], ladder.betas[k], ladder.walls[k], offset, rng)
        for parity in range(2):
            for k in range(parity, len(rungs) - 1, 2):
                cold, hot = rungs[k], rungs[k + 1]
                cost = (ladder.betas[k] - ladder.betas[k + 1]) * (
                    hot[COUPLING] + hot[REST] - cold[COUPLING] - cold[REST]
                )
                cost += (ladder.walls[k] - ladder.walls[k + 1]) * (hot[VIOLATIONS] - cold[VIOLATIONS])
                if accepts(cost, 0.0, rng):
                    for i in range(cold.size):
                        cold[i], hot[i] = hot[i], cold[i]
        if ladder.reflects and rng.random() < 0.125:
            state = rungs[0]
            energy, violations = state[COUPLING] + state[REST], state[VIOLATIONS]
            _negate(model, state)
            cost = ladder.betas[0] * (state[COUPLING] + state[REST] - energy)
            if not accepts(cost + ladder.walls[0] * (state[VIOLATIONS] - violations), 0.0, rng):
                _negate(model, state)


@kernel
def record(
    model: Model, first: np.ndarray, second: np.ndarray, marks: np.ndarray, row: np.ndarray, histogram: Histogram
) -> None:
    """Add one record to `row`. `marks` holds the past of each replica, the start's direction, and ones."""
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
    row[at.BASIN] += dot(s, marks[2]) * np.sqrt(scale / max(norm, 1e-300))
    row[at.BASIN2] += dot(s2, marks[2]) * np.sqrt(scale / max(norm2, 1e-300))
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
            for replica in range(2):
                advance(model, ladder, states[replica], 1, rng)
            record(model, states[0, 0], states[1, 0], marks, rows[k], histogram)


MEASURE = (
    *(native.MODEL, native.LADDER, native.STACK, native.MATRIX, native.MATRIX),
    *(native.INTEGER, native.HISTOGRAM, native.GENERATOR),
)
