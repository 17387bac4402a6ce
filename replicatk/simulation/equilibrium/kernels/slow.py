"""Disorder that moves slowly towards the law P(disorder) Zⁿ, driven by a pool of thermal states.

Time is counted in relaxation times of the free disorder, so one step lasts 1/steps.
"""

import numpy as np

from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.kernels import native
from replicatk.simulation.equilibrium.kernels.chains import Generator, advance, measure
from replicatk.simulation.equilibrium.kernels.moves import (
    COLLECTIVE,
    POTENTIAL,
    SITE_TERMS,
    add,
    clear,
    copy,
    dot,
    gather,
    index,
    prior_cost,
    propose,
    refresh,
    set_spin,
)
from replicatk.simulation.equilibrium.kernels.native import call_at, inlined, kernel
from replicatk.simulation.equilibrium.structures import (
    CASE_SUMS,
    GAIN,
    LOST,
    REST,
    SUMS,
    SWING,
    VIOLATIONS,
    Couplings,
    Entries,
    Ladder,
    Model,
    Pace,
    Scratch,
    Watch,
)

# What is known of each state of the pool with each value of the spin in hand. The site sums and the vectors
# at that site follow.
_WEIGHT, _VIOLATIONS, _COLLECTIVE, _COLLECTIVE_VIOLATIONS = range(CASE_SUMS)
# A Gaussian pattern's entry keeps this share of its value in a flip.
_KEPT = 0.5
# The product of two exponentials of this is still a number.
_LARGEST = 300.0


@inlined
def _shift(couplings: Couplings, k: int, step: float) -> None:
    couplings.x[k] += step
    for term in range(couplings.firsts[k], couplings.firsts[k + 1]):
        for slot in couplings.slots[index(term)]:
            if slot >= 0:
                couplings.storage[slot] += couplings.amplitudes[index(term)] * step


@kernel
def langevin(model: Model, couplings: Couplings, scratch: Scratch, tilt: float, dt: float, rng: Generator) -> None:
    """One step of dx = (−x + n ∂ln Z/∂x) dt + √2 dW, with `tilt` = n/T.

    The noise is the mean of this step's and the last one's (Leimkuhler and Matthews). The stationary law is then
    exact for a linear force, and good to dt² for any other.
    """
    spins, weighted, weights = scratch.spins[0], scratch.spins[1], scratch.weights[0]
    for a in range(len(scratch.pool)):
        own = scratch.pool[a, model.parts.vectors :]
        for i in range(own.size):
            spins[i, a], weighted[i, a] = own[i], own[i] * weights[a]
    product, drive, kick = weighted[-1], tilt * dt / dot(weights, spins[-1]), np.sqrt(dt / 2)
    for k in range(couplings.x.size):
        force = 0.0
        for term in range(couplings.firsts[k], couplings.firsts[k + 1]):
            members = couplings.members[index(term)]
            first = weighted[members[0]]
            for position in range(2, members.size):
                factor = spins[members[position]]
                for a in range(product.size):
                    product[a] = first[a] * factor[a]
                first = product
            force += couplings.amplitudes[index(term)] * dot(first, spins[members[1]])
        noise = rng.standard_normal()
        step = -dt * couplings.x[k] - drive * force + kick * (noise + couplings.noise[k])
        couplings.noise[k] = noise
        _shift(couplings, k, step)


@inlined
def _boltzmann(cost: float) -> float:
    return np.exp(min(max(-cost, -_LARGEST), _LARGEST))


@inlined
def _allowed_weight(cases: np.ndarray, count: int) -> float:
    total = 0.0
    for v in range(count):
        total += cases[v, _WEIGHT] * (cases[v, _VIOLATIONS] == 0)
    return total


@inlined
def _case_count(model: Model, kind: np.ndarray) -> int:
    """A site's first spin is summed over exactly, if it has one and that is discrete."""
    has_spins = kind[at.END_OF_SPINS] > kind[at.FIRST_SPIN]
    return max(1, model.spins[kind[at.FIRST_SPIN], at.VALUE_COUNT]) if has_spins else 1


@kernel
def _open_site(model: Model, scratch: Scratch, kind: np.ndarray, i: int, beta: float) -> None:
    """Each state of the pool with each value of the first spin at site i, or as it is if there is one case only."""
    cases, out, count, which = scratch.cases[0], scratch.terms[-1], _case_count(model, kind), kind[at.FIRST_SPIN]
    first_image = CASE_SUMS + model.parts.projections - SUMS
    for a in range(len(cases)):
        state = scratch.pool[a]
        for v in range(count):
            case = cases[a, v]
            old, new = (
                (state[model.spins[which, at.SPIN_START] + i], model.values[which, v]) if count > 1 else (0.0, 0.0)
            )
            if new == old:
                case[_WEIGHT], case[_VIOLATIONS] = 1.0, state[VIOLATIONS]
                copy(case[CASE_SUMS:first_image], state[SUMS:])
                for b in range(kind[at.FIRST_VECTOR], kind[at.END_OF_VECTORS]):
                    case[first_image + b] = state[model.vectors[b, at.START] + i]
            else:
                cost = beta * (propose(model, state, which, i, new, i, new) + (model.trial[0] - state[REST]))
                case[_WEIGHT] = _boltzmann(cost + prior_cost(model.values[which], model.log_prior[which], old, new))
                case[_VIOLATIONS] = model.trial[1]
                copy(case[CASE_SUMS:first_image], model.trial[2:])
                copy(case[first_image:], model.images)
            case[_COLLECTIVE] = call_at(model.addresses[COLLECTIVE], (case[CASE_SUMS:], model.constants, out))
            case[_COLLECTIVE_VIOLATIONS] = out[0]


@kernel
def _try_entry(
    model: Model, scratch: Scratch, species: int, i: int, column: int, new: float, is_strong: bool, beta: float
) -> None:
    """e^(−βΔH) in each state of the pool if this entry changes, with the first spin at its site summed over."""
    before, after, out, kind = scratch.cases[0], scratch.cases[1], scratch.terms[-1], model.species[species]
    row, count, shifts = model.sites[kind[at.FIRST_SITE] + i], _case_count(model, kind), model.images
    clear(shifts)  # a label shifts no projection
    old, first_image = row[column], CASE_SUMS + model.parts.projections - SUMS
    # Then what the site adds to the sums is the same in all states of the pool.
    is_shared = count > 1 and kind[at.END_OF_SPINS] - kind[at.FIRST_SPIN] == 1
    for a in range(len(before)):
        state = scratch.pool[a]
        for v in range(count):
            case, terms, change = after[a, v], scratch.terms[v], 0.0
            copy(case, before[a, v])
            for sign, entry in ((1.0, new), (-1.0, old)):
                row[column] = entry
                for b in range(index(kind[at.FIRST_VECTOR]), index(kind[at.END_OF_VECTORS])):
                    shifts[b] = (
                        case[index(first_image) + b] * entry - state[index(model.vectors[b, at.START] + i)] * old
                    )
                arrays = state, model.sites, model.places, model.constants, out, shifts
                change += sign * call_at(model.addresses[POTENTIAL], (*arrays, column))
                case[_VIOLATIONS] += sign * out[0]
            if is_strong:
                if a == 0 or not is_shared:
                    gather(model, state, kind, i)
                    if count > 1:
                        model.others[kind[at.FIRST_SPIN]] = model.values[kind[at.FIRST_SPIN], v]
                    for entry, target in ((new, terms), (old, out)):
                        row[column] = entry
                        arguments = model.others, row, model.places, model.constants, target, model.images, species
                        call_at(model.addresses[SITE_TERMS], arguments)
                    add(terms, -1.0, out)
                add(case[CASE_SUMS:first_image], 1.0, terms)
                energy = call_at(model.addresses[COLLECTIVE], (case[CASE_SUMS:], model.constants, out))
                change += energy - case[_COLLECTIVE]
                case[_VIOLATIONS] += out[0] - case[_COLLECTIVE_VIOLATIONS]
                case[_COLLECTIVE], case[_COLLECTIVE_VIOLATIONS] = energy, out[0]
            model.faults[0] += np.isnan(change)
            case[_WEIGHT] = min(max(case[_WEIGHT] * _boltzmann(beta * change), 1e-150), 1e150)
        weight = _allowed_weight(before[a], count)
        scratch.weights[1, a] = _allowed_weight(after[a], count) / weight if weight > 0 else 0.0


@inlined
def _take_entry(model: Model, scratch: Scratch, kind: np.ndarray, i: int, column: int, new: float) -> None:
    """Make the entry that was last tried that of the whole pool."""
    row, weights = model.sites[kind[at.FIRST_SITE] + i], scratch.weights
    step, row[column] = new - row[column], new
    for a in range(len(scratch.pool)):
        state = scratch.pool[a]
        for b in range(kind[at.FIRST_VECTOR], kind[at.END_OF_VECTORS]):
            if model.vectors[b, at.PROJECTIONS]:
                state[model.vectors[b, at.PROJECTIONS] + column] += state[model.vectors[b, at.START] + i] * step
        weights[0, a] *= weights[1, a]
        for v in range(scratch.cases.shape[2]):
            copy(scratch.cases[0, a, v], scratch.cases[1, a, v])
    _level(weights[0])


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
def _close_site(model: Model, scratch: Scratch, kind: np.ndarray, i: int, rng: Generator) -> None:
    """Draw the first spin at site i afresh in each state of the pool, under the new entries."""
    count = _case_count(model, kind)
    # With one case, a move that leaves any spin as it is brings the energy up to date.
    which, site = (kind[at.FIRST_SPIN], i) if count > 1 else (0, 0)
    for a in range(len(scratch.pool)):
        state, cases = scratch.pool[a], scratch.cases[0, a]
        old = state[model.spins[which, at.SPIN_START] + site]
        new, left = old, rng.random() * _allowed_weight(cases, count)
        for v in range(count):
            spin = model.values[which, v] if count > 1 else old
            if spin == old:
                copy(state[SUMS : model.parts.projections], cases[v, CASE_SUMS:])
            if cases[v, _VIOLATIONS] == 0 and left >= 0:
                new, left = spin, left - cases[v, _WEIGHT]
        set_spin(model, state, which, site, new)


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
    model: Model,
    entries: Entries,
    scratch: Scratch,
    species: int,
    drivers: int,
    beta: float,
    n: float,
    dt: float,
    rng: Generator,
) -> None:
    """Propose new entries, and accept each with the probability min(1, (Z′/Z)ⁿ) if it comes from their own law.

    An entry of a pattern is tried with a probability of order dt. A Gaussian field or label makes an
    Ornstein-Uhlenbeck step of the length dt each time: with the test for acceptance, that is its Langevin dynamics
    without a gradient. At n > 0 the tilt can split its law into two wells, so now and then it tries a change of sign.
    """
    kind = model.species[species]
    for i in range(kind[at.SIZE]):
        if model.stop[0]:
            return
        is_open, is_changed = False, False
        for k in range(entries.columns.size):
            column, length = entries.columns[k], entries.lengths[k]
            kept = 0.0 if length else 1 - dt if entries.is_strong[k] else _KEPT
            if entries.species[k] != species or rng.random() * (1 - kept) > dt:
                continue
            old, log_odds = model.sites[kind[at.FIRST_SITE] + i, column], 0.0
            if length:
                new, log_odds = _listed_entry(entries, k, old, rng.random())
            elif n > 0 and entries.is_strong[k] and rng.random() < dt / 2:
                new = -old
            else:
                new = kept * old + np.sqrt(1 - kept**2) * rng.standard_normal()
            if new == old:
                continue
            if not is_open:
                _open_site(model, scratch, kind, i, beta)
                is_open = True
            _try_entry(model, scratch, species, i, column, new, entries.is_strong[k], beta)
            acceptance = _acceptance(scratch.weights[0], scratch.weights[1], drivers, n, log_odds)
            if rng.random() < acceptance:
                _count(scratch.tally, np.log(acceptance) - log_odds)
                _take_entry(model, scratch, kind, i, column, new)
                is_changed = True
        if is_changed:
            _close_site(model, scratch, kind, i, rng)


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
    It takes a model whose spins are its only vector.
    """
    weights, ratios, signs, pool = scratch.weights[0], scratch.weights[1], scratch.spins[1, :, 0], scratch.pool
    size, first = model.spins[0, at.SIZE], model.parts.spins
    for i in range(size + 1):  # the last one stands for a factor 1
        signs[i] = 1.0
        if i == size or rng.random() > dt:
            continue
        for a in range(len(pool)):
            propose(model, pool[a], np.int64(0), i, -pool[a, first + i], i, -pool[a, first + i])
            ratios[a] = _boltzmann(beta * (model.trial[0] - pool[a, REST]))
        if rng.random() < _acceptance(weights, ratios, len(states), n, 0.0):
            signs[i] = -1.0
            for a in range(len(pool)):
                coupling = pool[a, at.COUPLING]
                set_spin(model, pool[a], np.int64(0), i, -pool[a, first + i])
                pool[a, at.COUPLING] = coupling
                weights[a] *= ratios[a]
            _level(weights)
            for driver in range(len(states)):
                for rung in range(states.shape[1]):
                    states[driver, rung, first + i] *= -1
    for k in range(couplings.x.size):
        sign = 1.0
        for position in range(couplings.members.shape[1]):
            sign *= signs[couplings.members[couplings.firsts[k], position]]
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
            for species in range(len(model.species)):
                flips(model, entries, scratch, species, drivers, beta, n, 1 / pace.steps, rng)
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
    watch: Watch,
    rows: np.ndarray,
    sweeps: int,
    snapshots: np.ndarray,
    rng: Generator,
) -> None:
    """For each of `rows`: move the disorder for `steps` steps, hold it, let the spins catch up, and measure them."""
    for k in range(len(rows)):
        evolve(model, ladder, states, couplings, entries, scratch, pace, n, steps, rng)
        copy(snapshots[k], couplings.x)
        for replica in range(2):
            copy(watch.past[replica], states[replica, 0, model.parts.vectors :])
        advance(model, ladder, states[:2], sweeps // 2, rng)
        measure(model, ladder, states, watch, rows[k : k + 1], sweeps, rng)


_SCRATCH = native.named(
    Scratch, native.MATRIX, native.MATRIX, native.REAL[:, :, :, ::1], native.STACK, native.MATRIX, native.VECTOR
)
ANNEAL = (
    *(native.MODEL, native.LADDER, native.STACK, native.COUPLINGS, native.ENTRIES, _SCRATCH, native.PACE),
    *(native.REAL, native.INTEGER, native.WATCH, native.MATRIX, native.INTEGER, native.MATRIX, native.GENERATOR),
)
