"""Disorder that moves slowly towards the law P(disorder) Zⁿ, driven by a pool of thermal states.

Time is counted in relaxation times of the free disorder, so one step lasts 1/steps.
"""

import numpy as np

from replicatk.simulation.equilibrium.kernels import native
from replicatk.simulation.equilibrium.kernels.chains import Generator, advance, measure
from replicatk.simulation.equilibrium.kernels.moves import (
    COLLECTIVE,
    POTENTIAL,
    SITE_TERMS,
    add,
    book,
    copy,
    move,
    parts_of,
    propose,
    refresh,
)
from replicatk.simulation.equilibrium.kernels.native import call_at, inlined, kernel
from replicatk.simulation.equilibrium.structures import (
    CASE_SUMS,
    REST,
    VIOLATIONS,
    Couplings,
    Entries,
    Histogram,
    Ladder,
    Model,
    Pace,
    Scratch,
)

# What is known of each state of the pool with each value of the spin in hand. The site sums follow.
_WEIGHT, _VIOLATIONS, _COLLECTIVE, _COLLECTIVE_VIOLATIONS = range(CASE_SUMS)
# A Gaussian pattern's entry keeps this share of its value in a flip.
_KEPT = 0.5
# The product of two exponentials of this is still a number.
_LARGEST = 300.0


@kernel
def langevin(model: Model, couplings: Couplings, scratch: Scratch, tilt: float, dt: float, rng: Generator) -> None:
    """One step of dx = (−x + n ∂ln Z/∂x) dt + √2 dW, with `tilt` = n/T.

    The noise is the mean of this step's and the last one's (Leimkuhler and Matthews). The stationary law is then
    exact for a linear force, and good to dt² for any other.
    """
    spins, count = scratch.spins, 0
    size = len(spins) - 2
    for a in range(len(scratch.pool)):
        own, is_allowed = parts_of(model, scratch.pool[a])[3], scratch.pool[a, VIOLATIONS] == 0
        count += is_allowed
        for i in range(size):
            spins[i, a] = own[i] * is_allowed
    product, drive, kick = spins[size + 1], tilt * dt / max(count, 1), np.sqrt(dt / 2)
    for k in range(couplings.x.size):
        members = couplings.members[k]
        first = spins[members[0]]
        for position in range(2, members.size):
            factor = spins[members[position]]
            for a in range(product.size):
                product[a] = first[a] * factor[a]
            first = product
        second, total = spins[members[1]], 0.0
        for a in range(product.size):
            total += first[a] * second[a]
        noise = rng.standard_normal()
        step = -dt * couplings.x[k] - drive * couplings.amplitudes[k] * total + kick * (noise + couplings.noise[k])
        couplings.x[k] += step
        couplings.noise[k] = noise
        for position in range(members.size):
            slot = couplings.slots[k, position]
            if slot >= 0:
                couplings.storage[slot] += couplings.amplitudes[k] * step


@inlined
def _boltzmann(beta: float, change: float) -> float:
    return np.exp(min(max(-beta * change, -_LARGEST), _LARGEST))


@inlined
def _allowed_weight(cases: np.ndarray) -> float:
    total = 0.0
    for v in range(len(cases)):
        total += cases[v, _WEIGHT] * (cases[v, _VIOLATIONS] == 0)
    return total


@kernel
def _open_site(model: Model, scratch: Scratch, i: int, beta: float) -> None:
    """Each state of the pool with each value at site i, or with its own if there is room for one case only."""
    cases, out = scratch.cases[0], scratch.terms[-1]
    for a in range(len(cases)):
        state = scratch.pool[a]
        sums, _, _, spins = parts_of(model, state)
        for v in range(cases.shape[1]):
            case, new = cases[a, v], model.values[v] if cases.shape[1] > 1 else spins[i]
            if new == spins[i]:
                case[_WEIGHT], case[_VIOLATIONS] = 1.0, state[VIOLATIONS]
                copy(case[CASE_SUMS:], sums)
            else:
                change = propose(model, state, i, new, i, new)
                case[_WEIGHT] = _boltzmann(beta, change + (model.trial[0] - state[REST]))
                case[_VIOLATIONS] = model.trial[1]
                copy(case[CASE_SUMS:], model.trial[2:])
            case[_COLLECTIVE] = call_at(model.addresses[COLLECTIVE], (case[CASE_SUMS:], model.constants, out))
            case[_COLLECTIVE_VIOLATIONS] = out[0]


@kernel
def _ratio(model: Model, scratch: Scratch, i: int, column: int, new: float, in_sums: bool, beta: float) -> float:
    """Z′/Z = ⟨e^(−βΔH)⟩ if this entry changes, with the spin at its site summed over exactly.

    The pool holds no state that only the new disorder allows. Detailed balance then needs the smaller of that mean
    and the share of states that stay allowed, which is symmetric in the two samples once it is multiplied by Z.
    """
    before, after, out = scratch.cases[0], scratch.cases[1], scratch.terms[-1]
    row = model.sites[i]
    count = total = kept = 0.0
    old = row[column]
    for a in range(len(before)):
        _, projections, _, spins = parts_of(model, scratch.pool[a])
        for v in range(before.shape[1]):
            spin = model.values[v] if before.shape[1] > 1 else spins[i]
            case, terms = after[a, v], scratch.terms[v]
            copy(case, before[a, v])
            cavity = projections[column] - spins[i] * old
            address, place = model.addresses[POTENTIAL], float(column)
            change = call_at(address, (place, cavity + spin * new, model.constants, out))
            case[_VIOLATIONS] += out[0]
            change -= call_at(address, (place, cavity + spin * old, model.constants, out))
            case[_VIOLATIONS] -= out[0]
            if in_sums:
                if a == 0 or before.shape[1] == 1:
                    row[column] = new
                    call_at(model.addresses[SITE_TERMS], (spin, row, model.constants, terms))
                    row[column] = old
                    call_at(model.addresses[SITE_TERMS], (spin, row, model.constants, out))
                    add(terms, -1.0, out)
                add(case[CASE_SUMS:], 1.0, terms)
                energy = call_at(model.addresses[COLLECTIVE], (case[CASE_SUMS:], model.constants, out))
                change += energy - case[_COLLECTIVE]
                case[_VIOLATIONS] += out[0] - case[_COLLECTIVE_VIOLATIONS]
                case[_COLLECTIVE], case[_COLLECTIVE_VIOLATIONS] = energy, out[0]
            model.faults[0] += np.isnan(change)
            case[_WEIGHT] = min(max(case[_WEIGHT] * _boltzmann(beta, change), 1e-150), 1e150)
        weight = _allowed_weight(before[a])
        if weight > 0:
            changed = _allowed_weight(after[a])
            count += 1
            total += changed / weight
            kept += changed > 0
    if kept < count and kept < total:
        return kept / count
    return total / count


@kernel
def _close_site(model: Model, scratch: Scratch, i: int, rng: Generator) -> None:
    """Draw the spin at site i afresh in each state of the pool, under the new entries."""
    for a in range(len(scratch.pool)):
        state, cases = scratch.pool[a], scratch.cases[0, a]
        sums, _, _, spins = parts_of(model, state)
        new, left = spins[i], rng.random() * _allowed_weight(cases)
        for v in range(len(cases)):
            spin = model.values[v] if len(cases) > 1 else spins[i]
            if spin == spins[i]:
                copy(sums, cases[v, CASE_SUMS:])
            if cases[v, _VIOLATIONS] == 0 and left >= 0:
                new, left = spin, left - cases[v, _WEIGHT]
        book(model, state, propose(model, state, i, new, i, new))
        if new != spins[i]:
            move(model, state, i, new, spins.size)


@kernel
def flips(model: Model, entries: Entries, scratch: Scratch, beta: float, n: float, dt: float, rng: Generator) -> None:
    """Propose new entries from their own law, and accept each with the probability min(1, (Z′/Z)ⁿ).

    An entry of a pattern is tried with a probability of order dt. A Gaussian field makes an Ornstein-Uhlenbeck step
    of the length dt each time: with the test for acceptance, that is its Langevin dynamics without a gradient.
    """
    for i in range(len(model.sites)):
        is_open, is_changed = False, False
        for k in range(entries.columns.size):
            column, length = entries.columns[k], entries.lengths[k]
            kept = 0.0 if length else 1 - dt if entries.in_sums[k] else _KEPT
            if rng.random() * (1 - kept) > dt:
                continue
            old = model.sites[i, column]
            if length:
                new = entries.laws[k, int(rng.random() * length)]
            else:
                new = kept * old + np.sqrt(1 - kept**2) * rng.standard_normal()
            if new == old:
                continue
            if not is_open:
                _open_site(model, scratch, i, beta)
                is_open = True
            ratio = _ratio(model, scratch, i, column, new, entries.in_sums[k], beta)
            if ratio > 0 and rng.random() < np.exp(n * np.log(ratio)):
                model.sites[i, column], is_changed = new, True
                for a in range(len(scratch.pool)):
                    _, projections, _, spins = parts_of(model, scratch.pool[a])
                    projections[column] += spins[i] * (new - old)
                    for v in range(scratch.cases.shape[2]):
                        copy(scratch.cases[0, a, v], scratch.cases[1, a, v])
        if is_changed:
            _close_site(model, scratch, i, rng)


@kernel
def evolve(
    model: Model,
    ladder: Ladder,
    states: np.ndarray,
    couplings: Couplings,
    entries: Entries,
    scratch: Scratch,
    pace: Pace,
    n: float,
    steps: int,
    rng: Generator,
) -> float:
    """Move the disorder, with each replica of `states` as a driver. Returns the share of the pool that was forbidden."""
    pool, drivers, beta, lost = scratch.pool, len(states), ladder.betas[0], 0
    for _ in range(steps):
        for a in range(len(pool)):
            advance(model, ladder, states[a % drivers], pace.gap, rng)
            copy(pool[a], states[a % drivers, 0])
        if entries.columns.size:
            flips(model, entries, scratch, beta, n, 1 / pace.steps, rng)
            for a in range(len(pool)):
                lost += pool[a, VIOLATIONS] > 0
            for driver in range(drivers):  # each goes on from its last state, or from the last that is still allowed
                a = len(pool) - drivers + driver
                while pool[a, VIOLATIONS] > 0 and a > -len(pool):
                    a -= 1
                copy(states[driver, 0], pool[a])
        if couplings.x.size:
            langevin(model, couplings, scratch, n * beta, 1 / pace.steps, rng)
        for driver in range(drivers):
            refresh(model, states[driver])
    return lost / (steps * len(pool))


@kernel
def anneal(
    model: Model,
    ladder: Ladder,
    states: np.ndarray,
    couplings: Couplings,
    entries: Entries,
    scratch: Scratch,
    pace: Pace,
    n: float,
    steps: int,
    marks: np.ndarray,
    rows: np.ndarray,
    sweeps: int,
    histogram: Histogram,
    snapshots: np.ndarray,
    rng: Generator,
) -> float:
    """For each of `rows`: move the disorder for `steps` steps, hold it, let the spins catch up, and measure them."""
    lost = 0.0
    for k in range(len(rows)):
        lost += evolve(model, ladder, states, couplings, entries, scratch, pace, n, steps, rng)
        copy(snapshots[k], couplings.x)
        for replica in range(2):
            copy(marks[replica], parts_of(model, states[replica, 0])[3])
            advance(model, ladder, states[replica], sweeps // 2, rng)
        measure(model, ladder, states, marks, rows[k : k + 1], sweeps, histogram, rng)
    return lost / len(rows)


_SCRATCH = native.named(Scratch, native.MATRIX, native.REAL[:, :, :, ::1], native.MATRIX, native.MATRIX)
ANNEAL = (
    *(native.MODEL, native.LADDER, native.STACK, native.COUPLINGS, native.ENTRIES, _SCRATCH, native.PACE),
    *(native.REAL, native.INTEGER, native.MATRIX, native.MATRIX, native.INTEGER, native.HISTOGRAM, native.MATRIX),
    native.GENERATOR,
)
