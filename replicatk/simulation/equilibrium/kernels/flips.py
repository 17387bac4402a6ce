"""Changes of single entries of random vectors, which are accepted as a pool of thermal states says.

A *case* is a state of the pool with one value of the first spin at the site in hand. On a GPU one warp takes all this,
with a thread for each state of the pool.
"""

from replicatk.numerics.portable import (
    INFINITE,
    Integers,
    Matrix,
    Vector,
    each,
    exp,
    inlined,
    log,
    reordered,
    sqrt,
    summed,
    thread_by_thread,
)
from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.kernels.moves import (
    add,
    copy,
    dot,
    gather,
    images_of,
    note_if_nan,
    prior_cost,
    propose,
    set_spin,
    site_terms,
    trial_of,
)
from replicatk.simulation.equilibrium.kernels.streams import gaussian, random
from replicatk.simulation.equilibrium.kernels.terms import collective, potential
from replicatk.simulation.equilibrium.structures import CASE_SUMS, REST, SUMS, VIOLATIONS, Entries, Model, Pool

# What is known of a case. `_CHANGE` gathers the change of its energy under a new entry. The site sums and the vectors
# at that site follow.
_WEIGHT, _VIOLATIONS, _COLLECTIVE, _COLLECTIVE_VIOLATIONS, _CHANGE = range(CASE_SUMS)
# A Gaussian pattern's entry keeps this share of its value in a flip.
_KEPT = 0.5
# The product of two exponentials of this is still a number, and so is that of two weights between these bounds.
_LARGEST, _LIGHTEST, _HEAVIEST = 300.0, 1e-150, 1e150


def boltzmann(cost: float) -> float:
    return exp(min(max(-cost, -_LARGEST), _LARGEST))


def _allowed_weight(cases: Matrix, count: int) -> float:
    total = 0.0
    for v in range(count):
        total += cases[v, _WEIGHT] * (cases[v, _VIOLATIONS] == 0)
    return total


def _case_count(model: Model, kind: Integers) -> int:
    """A site's first spin is summed over exactly, if it has one and that is discrete."""
    if kind[at.END_OF_SPINS] == kind[at.FIRST_SPIN]:
        return 1
    return max(1, model.spins[kind[at.FIRST_SPIN], at.VALUE_COUNT])


def _open_site(model: Model, pool: Pool, kind: Integers, i: int, beta: float) -> None:
    """Each state of the pool with each value of the first spin at site i, or as it is if there is one case only."""
    count, which, first_image = (
        _case_count(model, kind),
        kind[at.FIRST_SPIN],
        CASE_SUMS + model.parts.projections - SUMS,
    )
    for a in thread_by_thread(len(pool.states)):
        state = pool.states[a]
        trial = trial_of(model, state)
        for v in range(count):
            case, old, new = pool.cases[a, v], 0.0, 0.0
            if count > 1:
                old, new = state[model.spins[which, at.SPIN_START] + i], model.values[which, v]
            if new == old:
                case[_WEIGHT], case[_VIOLATIONS] = 1.0, state[VIOLATIONS]
                copy(case[CASE_SUMS:first_image], state[SUMS:])
                for b in range(kind[at.FIRST_VECTOR], kind[at.END_OF_VECTORS]):
                    case[first_image + b] = state[model.vectors[b, at.START] + i]
            else:
                change = propose(model, state, which, i, new, i, new)
                cost = beta * (change + (trial[0] - state[REST])) + prior_cost(model, which, old, new)
                case[_WEIGHT], case[_VIOLATIONS] = boltzmann(cost), trial[1]
                copy(case[CASE_SUMS:first_image], trial[2:])
                copy(case[first_image:], images_of(model, state))
            case[_COLLECTIVE] = collective(model, case[CASE_SUMS:], trial)
            case[_COLLECTIVE_VIOLATIONS] = trial[0]


def _terms_of_case(model: Model, state: Vector, species: int, i: int, v: int, out: Vector) -> None:
    """What site i adds to the site sums, with the value number v of its first spin."""
    kind = model.species[species]
    spins = gather(model, state, kind, i)
    if _case_count(model, kind) > 1:
        spins[kind[at.FIRST_SPIN]] = model.values[kind[at.FIRST_SPIN], v]
    site_terms(model, spins, model.sites[kind[at.FIRST_SITE] + i], species, out, images_of(model, state))


def _count_entry(
    model: Model, pool: Pool, species: int, i: int, column: int, old: float, is_strong: bool, sign: float
) -> None:
    """Add what the present entry gives to each tried case, times `sign`. The projections are those of the `old` one."""
    kind = model.species[species]
    row, count, sums = model.sites[kind[at.FIRST_SITE] + i], _case_count(model, kind), model.parts.projections - SUMS
    # Then what the site adds to the sums is the same in all states of the pool.
    is_shared = is_strong and count > 1 and kind[at.END_OF_SPINS] - kind[at.FIRST_SPIN] == 1
    for v in range(count if is_shared else 0):
        _terms_of_case(model, pool.states[0], species, i, v, pool.terms[v])
    for a in thread_by_thread(len(pool.states)):
        state = pool.states[a]
        out, shifts = trial_of(model, state), images_of(model, state)
        for v in range(count):
            case = pool.tried[a, v]
            # A label has no vectors, and so shifts no projection.
            for b in range(len(model.vectors)):
                shifts[b] = 0.0
                if kind[at.FIRST_VECTOR] <= b < kind[at.END_OF_VECTORS]:
                    shifts[b] = case[CASE_SUMS + sums + b] * row[column] - state[model.vectors[b, at.START] + i] * old
            case[_CHANGE] += sign * potential(model, state, shifts, column, out)
            case[_VIOLATIONS] += sign * out[0]
            if is_shared:
                add(case[CASE_SUMS:], sign, pool.terms[v])
            elif is_strong:
                _terms_of_case(model, state, species, i, v, out)
                add(case[CASE_SUMS:], sign, out[:sums])


@inlined
def _copy_cases(target: Matrix, cases: Matrix) -> None:
    for v in range(len(cases)):
        for k in range(len(cases[v])):
            target[v, k] = cases[v, k]


def _try_entry(
    model: Model, pool: Pool, species: int, i: int, column: int, new: float, is_strong: bool, beta: float
) -> None:
    """e^(−βΔH) in each state of the pool if this entry changes, with the first spin at its site summed over."""
    row, count = model.sites[model.species[species, at.FIRST_SITE] + i], _case_count(model, model.species[species])
    old = row[column]
    for a in thread_by_thread(len(pool.states)):
        _copy_cases(pool.tried[a], pool.cases[a])
    row[column] = new
    _count_entry(model, pool, species, i, column, old, is_strong, 1.0)
    row[column] = old
    _count_entry(model, pool, species, i, column, old, is_strong, -1.0)
    for a in thread_by_thread(len(pool.states)):
        out = trial_of(model, pool.states[a])
        for v in range(count):
            case = pool.tried[a, v]
            change = case[_CHANGE]
            if is_strong:
                energy = collective(model, case[CASE_SUMS:], out)
                change += energy - case[_COLLECTIVE]
                case[_VIOLATIONS] += out[0] - case[_COLLECTIVE_VIOLATIONS]
                case[_COLLECTIVE], case[_COLLECTIVE_VIOLATIONS] = energy, out[0]
            note_if_nan(model, change)
            case[_WEIGHT] = min(max(case[_WEIGHT] * boltzmann(beta * change), _LIGHTEST), _HEAVIEST)
            case[_CHANGE] = 0.0
        weight = _allowed_weight(pool.cases[a], count)
        pool.ratios[a] = _allowed_weight(pool.tried[a], count) / weight if weight > 0 else 0.0


def _take_entry(model: Model, pool: Pool, kind: Integers, i: int, column: int, new: float) -> None:
    """Make the entry that was last tried that of the whole pool."""
    row = model.sites[kind[at.FIRST_SITE] + i]
    step = new - row[column]
    row[column] = new
    for a in thread_by_thread(len(pool.states)):
        state = pool.states[a]
        for b in range(kind[at.FIRST_VECTOR], kind[at.END_OF_VECTORS]):
            if model.vectors[b, at.PROJECTIONS]:
                state[model.vectors[b, at.PROJECTIONS] + column] += state[model.vectors[b, at.START] + i] * step
        _copy_cases(pool.cases[a], pool.tried[a])
    reweigh(pool)


@reordered
def acceptance(pool: Pool, drivers: int, n: float, log_odds: float) -> float:
    """exp(log_odds) (Z′/Z)ⁿ, from Z′/Z = ⟨e^(−βΔH)⟩.

    Noise of the relative variance σ² in that mean would raise its n-th power by n(n − 1)σ²/2. Taking that off restores
    detailed balance to this order, as in the penalty method of Ceperley and Dewing.

    At n > 0 each factor is capped at 1. Z times that mean is Σ min(w, w′), the same from either side, so the balance
    holds even under hard constraints, where the pool lacks the states that only the new disorder allows.
    The odds of the proposal count as a factor of w′ in that.
    """
    weights, ratios = pool.weights, pool.ratios
    cap, norm, total = boltzmann(log_odds / n) if n > 0 else INFINITE, 0.0, 0.0
    for a in summed(len(weights)):
        norm += weights[a]
        total += weights[a] * min(ratios[a], cap)
    if total == 0:
        return 0.0
    variance, mean = 0.0, total / norm
    for a in summed(len(weights)):  # a state is correlated with the one before it of the same driver
        residual = weights[a] * (min(ratios[a], cap) - mean)
        previous = weights[a - drivers] * (min(ratios[a - drivers], cap) - mean) if a >= drivers else 0.0
        variance += (residual / total) * (residual + 2 * previous) / total
    return exp(log_odds + n * log(mean) - n * (n - 1) * max(variance, 0.0) / 2)


def reweigh(pool: Pool) -> None:
    """After a flip. In a large system many would leave all weight on one state. It is better to let the pool lag."""
    weights, total = pool.weights, 0.0
    for a in each(len(weights)):
        weights[a] *= pool.ratios[a]
    for a in summed(len(weights)):
        total += weights[a]
    is_uneven = 2 * total * total < len(weights) * dot(weights, weights)
    for a in each(len(weights)):
        weights[a] = 1.0 * (weights[a] > 0) if is_uneven else weights[a] / total


def _close_site(model: Model, pool: Pool, kind: Integers, i: int, rng: Vector) -> None:
    """Draw the first spin at site i afresh in each state of the pool, under the new entries."""
    count, quantiles = _case_count(model, kind), pool.ratios
    # With one case, a move that leaves any spin as it is brings the energy up to date.
    which, site = kind[at.FIRST_SPIN] if count > 1 else 0, i if count > 1 else 0
    for a in range(len(quantiles)):
        quantiles[a] = random(rng)
    for a in thread_by_thread(len(pool.states)):
        state, cases = pool.states[a], pool.cases[a]
        old = state[model.spins[which, at.SPIN_START] + site]
        new, left = old, quantiles[a] * _allowed_weight(cases, count)
        for v in range(count):
            spin = model.values[which, v] if count > 1 else old
            if spin == old:
                copy(state[SUMS : model.parts.projections], cases[v][CASE_SUMS:])
            if cases[v, _VIOLATIONS] == 0 and left >= 0:
                new, left = spin, left - cases[v, _WEIGHT]
        set_spin(model, state, which, site, new)


def _drawn_place(entries: Entries, k: int, quantile: float) -> int:
    """Of the listed value that is proposed."""
    place = 0
    while place < entries.lengths[k] - 1 and quantile >= entries.cumulative[k, place]:
        place += 1
    return place


def _nearest_place(entries: Entries, k: int, value: float) -> int:
    values, place = entries.values[k], 0
    for other in range(entries.lengths[k]):
        if abs(values[other] - value) < abs(values[place] - value):
            place = other
    return place


def flip_entries(
    model: Model,
    entries: Entries,
    pool: Pool,
    species: int,
    drivers: int,
    beta: float,
    n: float,
    dt: float,
    rng: Vector,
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
        for k in range(len(entries.columns)):
            column, length, is_strong = entries.columns[k], entries.lengths[k], entries.is_strong[k] > 0
            kept = 0.0 if length else 1 - dt if is_strong else _KEPT
            if entries.species[k] != species or random(rng) * (1 - kept) > dt:
                continue
            old = model.sites[kind[at.FIRST_SITE] + i, column]
            new, log_odds = -old, 0.0
            if length:
                place = _drawn_place(entries, k, random(rng))
                new = entries.values[k, place]
                log_odds = entries.log_odds[k, place] - entries.log_odds[k, _nearest_place(entries, k, old)]
            elif not (n > 0 and is_strong and random(rng) < dt / 2):
                new = kept * old + sqrt(1 - kept * kept) * gaussian(rng)
            if new == old:
                continue
            if not is_open:
                _open_site(model, pool, kind, i, beta)
                is_open = True
            _try_entry(model, pool, species, i, column, new, is_strong, beta)
            chance = acceptance(pool, drivers, n, log_odds)
            if random(rng) < chance:
                # In equilibrium each flip is taken as often as its reverse, so their ln(Z′/Z)ⁿ add up to nothing.
                gain = min(log(chance) - log_odds, _LARGEST)
                pool.tally[at.GAIN] += gain
                pool.tally[at.SWING] += abs(gain)
                _take_entry(model, pool, kind, i, column, new)
                is_changed = True
        if is_changed:
            _close_site(model, pool, kind, i, rng)
