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
    dot,
    move,
    parts_of,
    prior_cost,
    propose,
    refresh,
)
from replicatk.simulation.equilibrium.kernels.native import call_at, inlined, kernel
from replicatk.simulation.equilibrium.structures import (
    CASE_SUMS,
    GAIN,
    LOST,
    REST,
    SWING,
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


@inlined
def _shift(couplings: Couplings, k: int, step: float) -> None:
    couplings.x[k] += step
    for position in range(couplings.slots.shape[1]):
        slot = couplings.slots[k, position]
        if slot >= 0:
            couplings.storage[slot] += couplings.amplitudes[k] * step


@kernel
def langevin(model: Model, couplings: Couplings, scratch: Scratch, tilt: float, dt: float, rng: Generator) -> None:
    """One step of dx = (−x + n ∂ln Z/∂x) dt + √2 dW, with `tilt` = n/T.

    The noise is the mean of this step's and the last one's (Leimkuhler and Matthews). The stationary law is then
    exact for a linear force, and good to dt² for any other.
    """
    spins, weighted, weights = scratch.spins[0], scratch.spins[1], scratch.weights[0]
    for a in range(len(scratch.pool)):
        own = parts_of(model, scratch.pool[a])[3]
        for i in range(own.size):
            spins[i, a], weighted[i, a] = own[i], own[i] * weights[a]
    product, drive, kick = weighted[-1], tilt * dt / dot(weights, spins[-1]), np.sqrt(dt / 2)
    for k in range(couplings.x.size):
        members = couplings.members[k]
        first = weighted[members[0]]
        for position in range(2, members.size):
            factor = spins[members[position]]
            for a in range(product.size):
                product[a] = first[a] * factor[a]
            first = product
        total = dot(first, spins[members[1]])
        noise = rng.standard_normal()
        step = -dt * couplings.x[k] - drive * couplings.amplitudes[k] * total + kick * (noise + couplings.noise[k])
        couplings.noise[k] = noise
        _shift(couplings, k, step)


@inlined
def _boltzmann(cost: float) -> float:
    return np.exp(min(max(-cost, -_LARGEST), _LARGEST))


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
                case[_WEIGHT] = _boltzmann(
                    beta * (change + (model.trial[0] - state[REST])) + prior_cost(model, spins[i], new)
                )
                case[_VIOLATIONS] = model.trial[1]
                copy(case[CASE_SUMS:], model.trial[2:])
            case[_COLLECTIVE] = call_at(model.addresses[COLLECTIVE], (case[CASE_SUMS:], model.constants, out))
            case[_COLLECTIVE_VIOLATIONS] = out[0]


@kernel
def _try_entry(model: Model, scratch: Scratch, i: int, column: int, new: float, in_sums: bool, beta: float) -> None:
    """e^(−βΔH) in each state of the pool if this entry changes, with the spin at its site summed over exactly."""
    before, after, out = scratch.cases[0], scratch.cases[1], scratch.terms[-1]
    row = model.sites[i]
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
            case[_WEIGHT] = min(max(case[_WEIGHT] * _boltzmann(beta * change), 1e-150), 1e150)
        weight = _allowed_weight(before[a])
        scratch.weights[1, a] = _allowed_weight(after[a]) / weight if weight > 0 else 0.0


@kernel
def _acceptance(weights: np.ndarray, ratios: np.ndarray, drivers: int, n: float, log_odds: float) -> float:
    """exp(log_odds) (Z′/Z)ⁿ, from Z′/Z = ⟨e^(−βΔH)⟩.

    Noise of the relative variance σ² in that mean would raise its n-th power by n(n − 1)σ²/2. Taking that off restores
    detailed balance to this order, as in the penalty method of Ceperley and Dewing.

    At n > 0 each factor is capped at 1. Z times that mean is Σ min(w, w′), the same from either side, so the balance
    holds even under hard constraints, where the pool lacks the states that only the new disorder allows.
    The odds of the proposal count as a factor of w′ in that.
    """
    cap, norm, total = _boltzmann(log_odds / n) if n > 0 else np.inf, 0.0, 0.0
    for a in range(weights.size):
        norm += weights[a]
        total += weights[a] * min(ratios[a], cap)
    if total == 0:
        return 0.0
    variance, mean = 0.0, total / norm
    for a in range(weights.size):  # a state is correlated with the one before it of the same driver
        residual = weights[a] * (min(ratios[a], cap) - mean)
        previous = weights[a - drivers] * (min(ratios[a - drivers], cap) - mean) if a >= drivers else 0.0
        variance += (residual / total) * (residual + 2 * previous) / total
    return np.exp(log_odds + n * np.log(mean) - n * (n - 1) * max(variance, 0.0) / 2)


@inlined
def _count(tally: np.ndarray, log_tilt: float) -> None:
    """In equilibrium each flip is taken as often as its reverse, so their ln(Z′/Z)ⁿ add up to nothing."""
    gain = min(log_tilt, _LARGEST)
    tally[GAIN] += gain
    tally[SWING] += abs(gain)


@inlined
def _level(weights: np.ndarray) -> None:
    """In a large system many flips would leave all weight on one state. It is better to let the pool lag."""
    total = 0.0
    for a in range(weights.size):
        total += weights[a]
    is_uneven = 2 * total**2 < weights.size * dot(weights, weights)
    for a in range(weights.size):
        weights[a] = 1.0 * (weights[a] > 0) if is_uneven else weights[a] / total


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
            move(model, state, i, new)


@inlined
def _listed_entry(entries: Entries, k: int, old: float, quantile: float) -> tuple[float, float]:
    """A proposal, and the logarithm of its odds against the old value without the tilt."""
    values, place, old_place = entries.values[k], 0, 0
    while place < entries.lengths[k] - 1 and quantile >= entries.cumulative[k, place]:
        place += 1
    for other in range(entries.lengths[k]):
        if abs(values[other] - old) < abs(values[old_place] - old):
            old_place = other
    return values[place], entries.log_odds[k, place] - entries.log_odds[k, old_place]


@kernel
def flips(
    model: Model, entries: Entries, scratch: Scratch, drivers: int, beta: float, n: float, dt: float, rng: Generator
) -> None:
    """Propose new entries, and accept each with the probability min(1, (Z′/Z)ⁿ) if it comes from their own law.

    An entry of a pattern is tried with a probability of order dt. A Gaussian field makes an Ornstein-Uhlenbeck step
    of the length dt each time: with the test for acceptance, that is its Langevin dynamics without a gradient. At
    n > 0 the tilt can split its law into two wells, so now and then it tries a change of sign instead.
    """
    weights, ratios = scratch.weights[0], scratch.weights[1]
    for i in range(len(model.sites)):
        if model.stop[0]:
            return
        is_open, is_changed = False, False
        for k in range(entries.columns.size):
            column, length = entries.columns[k], entries.lengths[k]
            kept = 0.0 if length else 1 - dt if entries.in_sums[k] else _KEPT
            if rng.random() * (1 - kept) > dt:
                continue
            old, log_odds = model.sites[i, column], 0.0
            if length:
                new, log_odds = _listed_entry(entries, k, old, rng.random())
            elif n > 0 and entries.in_sums[k] and rng.random() < dt / 2:
                new = -old
            else:
                new = kept * old + np.sqrt(1 - kept**2) * rng.standard_normal()
            if new == old:
                continue
            if not is_open:
                _open_site(model, scratch, i, beta)
                is_open = True
            _try_entry(model, scratch, i, column, new, entries.in_sums[k], beta)
            acceptance = _acceptance(weights, ratios, drivers, n, log_odds)
            if rng.random() < acceptance:
                _count(scratch.tally, np.log(acceptance) - log_odds)
                model.sites[i, column], is_changed = new, True
                for a in range(len(scratch.pool)):
                    _, projections, _, spins = parts_of(model, scratch.pool[a])
                    projections[column] += spins[i] * (new - old)
                    weights[a] *= ratios[a]
                    for v in range(scratch.cases.shape[2]):
                        copy(scratch.cases[0, a, v], scratch.cases[1, a, v])
                _level(weights)
        if is_changed:
            _close_site(model, scratch, i, rng)


@kernel
def gauge(
    model: Model,
    states: np.ndarray,
    couplings: Couplings,
    scratch: Scratch,
    beta: float,
    n: float,
    dt: float,
    rng: Generator,
) -> None:
    """Try to reverse a spin in all states together with all its couplings, at each site with the probability dt.

    That leaves the energy of the couplings as it is. Planted ones would else keep their configuration for good.
    """
    weights, ratios, signs, pool = scratch.weights[0], scratch.weights[1], scratch.spins[1, :, 0], scratch.pool
    size = len(model.sites)
    for i in range(size + 1):  # the last one stands for a factor 1
        signs[i] = 1.0
        if i == size or rng.random() > dt:
            continue
        for a in range(len(pool)):
            reversed_spin = -parts_of(model, pool[a])[3][i]
            propose(model, pool[a], i, reversed_spin, i, reversed_spin)
            ratios[a] = _boltzmann(beta * (model.trial[0] - pool[a, REST]))
        if rng.random() < _acceptance(weights, ratios, len(states), n, 0.0):
            signs[i] = -1.0
            for a in range(len(pool)):
                reversed_spin = -parts_of(model, pool[a])[3][i]
                propose(model, pool[a], i, reversed_spin, i, reversed_spin)
                book(model, pool[a], 0.0)
                move(model, pool[a], i, reversed_spin)
                weights[a] *= ratios[a]
            _level(weights)
            for driver in range(len(states)):
                for rung in range(states.shape[1]):
                    parts_of(model, states[driver, rung])[3][i] *= -1
    for k in range(couplings.x.size):
        sign = 1.0
        for position in range(couplings.members.shape[1]):
            sign *= signs[couplings.members[k, position]]
        if sign < 0:
            couplings.noise[k] *= -1
            _shift(couplings, k, -2 * couplings.x[k])


@inlined
def _successor(weights: np.ndarray, driver: int, drivers: int, rng: Generator) -> int:
    """The state from which a driver goes on: one of its own, drawn by weight, or any if none of those is allowed."""
    chosen, total = -1, 0.0
    for a in range(driver, weights.size, drivers):
        total += weights[a]
        if rng.random() * total < weights[a]:
            chosen = a
    while weights[chosen] == 0 and chosen > -weights.size:
        chosen -= 1
    return chosen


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
) -> None:
    """Move the disorder, driven by each replica of `states`."""
    pool, drivers, beta = scratch.pool, len(states), ladder.betas[0]
    for _ in range(steps):
        if model.stop[0]:
            break
        for a in range(len(pool)):
            if a % drivers == 0:
                advance(model, ladder, states, pace.gap, rng)
            copy(pool[a], states[a % drivers, 0])
            scratch.weights[0, a] = 1.0
        if entries.columns.size:
            flips(model, entries, scratch, drivers, beta, n, 1 / pace.steps, rng)
            for a in range(len(pool)):
                scratch.tally[LOST] += pool[a, VIOLATIONS] > 0
            for driver in range(drivers):
                copy(states[driver, 0], pool[_successor(scratch.weights[0], driver, drivers, rng)])
        if couplings.x.size:
            if couplings.is_gauged and ladder.reflects:
                gauge(model, states, couplings, scratch, beta, n, 1 / pace.steps, rng)
            langevin(model, couplings, scratch, n * beta, 1 / pace.steps, rng)
        for driver in range(drivers):
            refresh(model, states[driver])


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
) -> None:
    """For each of `rows`: move the disorder for `steps` steps, hold it, let the spins catch up, and measure them."""
    for k in range(len(rows)):
        evolve(model, ladder, states, couplings, entries, scratch, pace, n, steps, rng)
        copy(snapshots[k], couplings.x)
        for replica in range(2):
            copy(marks[replica], parts_of(model, states[replica, 0])[3])
        advance(model, ladder, states[:2], sweeps // 2, rng)
        measure(model, ladder, states, marks, rows[k : k + 1], sweeps, histogram, rng)


_SCRATCH = native.named(
    Scratch, native.MATRIX, native.MATRIX, native.REAL[:, :, :, ::1], native.STACK, native.MATRIX, native.VECTOR
)
ANNEAL = (
    *(native.MODEL, native.LADDER, native.STACK, native.COUPLINGS, native.ENTRIES, _SCRATCH, native.PACE),
    *(native.REAL, native.INTEGER, native.MATRIX, native.MATRIX, native.INTEGER, native.HISTOGRAM, native.MATRIX),
    native.GENERATOR,
)
