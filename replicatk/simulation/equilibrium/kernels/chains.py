"""Markov chains at fixed disorder: sweeps and parallel tempering.

A *chain* is one rung of one replica. On a GPU each gets a warp.
"""

from replicatk.numerics.portable import Integers, Matrix, Vector, each, exp, inlined, warp_by_warp
from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.kernels.moves import (
    book,
    energy_of,
    move,
    note_if_nan,
    prior_cost,
    propose,
    recount,
    set_spin,
    spins_of,
)
from replicatk.simulation.equilibrium.kernels.streams import allowance, exponential, next_place, place_after, random
from replicatk.simulation.equilibrium.kernels.words import add_far, add_near, pending_row
from replicatk.simulation.equilibrium.structures import REST, SITE_BLOCK, VIOLATIONS, Chains, Ladder, Model

# The disorder of one block of sites takes about this many numbers, and stays in the cache while all chains pass it.
_CACHED = 96 * 1024
# The share of the sweeps that use the heat bath. Metropolis alone would cycle where moves cost nothing.
_HEAT_BATH = 0.3
# The share of the sweeps after which s → −s is tried, and of those where that costs as much as two sweeps.
_REFLECTIONS, _COSTLY_REFLECTIONS = 0.125, 0.25
# The shares of the moves of a real spin that reverse it, and that are up to `_FARTHEST` times longer than the rest.
# They cross the barriers within one site, and serve the sites that are much looser than others.
_REVERSALS, _LEAPS, _FARTHEST = 0.04, 0.1, 100.0
# The share of its ordinary steps that tuning lets pass. For a Gaussian law, 0.44 is best.
_ACCEPTED = 0.4


@inlined
def _is_taken(model: Model, state: Vector, change: float, beta: float, wall: float, limit: float) -> bool:
    rest, violations = state[model.parts.trial], state[model.parts.trial + 1]
    cost = beta * (change + (rest - state[REST])) + wall * (violations - state[VIOLATIONS])
    if cost < limit:
        book(model, state, change)
        return True
    note_if_nan(model, cost)
    return False


def uses_blocks(model: Model, ladder: Ladder) -> bool:
    """States pass through all rungs, so the coldest one decides."""
    return ladder.betas[0] < model.blocks.largest_beta


def _goes_by_blocks(model: Model, ladder: Ladder, kind: Integers) -> bool:
    return kind[at.HAS_BLOCKS] > 0 and uses_blocks(model, ladder)


@inlined
def _other_value(values: Vector, old: float, uniform: float) -> float:
    """Each of the others is equally likely."""
    drawn, spare = values[0], values[len(values) - 1]
    if len(values) > 2:
        drawn = values[int(uniform * (len(values) - 1))]
    # Without a branch, which would be guessed wrong half of the time. One of the two terms is 0.
    return spare * (drawn == old) + drawn * (drawn != old)


def _flip(
    model: Model,
    ladder: Ladder,
    rung: int,
    state: Vector,
    rng: Vector,
    which: int,
    first: int,
    last: int,
    is_heat_bath: bool,
) -> None:
    """Try one of the other values at each of these sites in turn."""
    kind, beta, wall = model.spins[which], ladder.betas[rung], ladder.walls[rung]
    spins, values = spins_of(state, kind), model.values[which][: kind[at.VALUE_COUNT]]
    has_prior, by_blocks = len(model.log_prior[which]) > 0, _goes_by_blocks(model, ladder, kind)
    # If the fields alone give the cost of a flip, the generated function is needed only to keep what the records read.
    by_fields = by_blocks and model.blocks.is_whole_energy
    keeps_more = model.parts.trial > at.SUMS or len(model.vectors) > 1
    fields, pending = state[model.parts.fields + first :], state[model.parts.pending :]
    near, row_length, span = model.blocks.near, len(model.blocks.far[0]), model.blocks.span
    place, flips = int(rng[at.LEFT]), 0
    for i in range(first, last):
        place = place_after(place, rng)
        limit, old = allowance(is_heat_bath, rng, place), spins[i]
        if len(values) > 2:
            place = place_after(place, rng)
        new = _other_value(values, old, rng[at.UNIFORMS + place])
        if has_prior:
            limit -= prior_cost(model, which, old, new)
        step, change = new - old, 0.0
        if by_fields:
            change = step * (fields[i - first] + 0.5 * step * near[i, i - first])
            if beta * change >= limit:
                continue
        if by_fields and not keeps_more:
            state[at.COUPLING] += change
            spins[i] = new
        elif _is_taken(model, state, propose(model, state, which, i, new, i, new), beta, wall, limit):
            move(model, state, kind, i, False, not by_blocks)
        else:
            continue
        if by_blocks:
            add_near(fields, step, near[i])
            flips += 1
            pending[flips] = pending_row((i - first) * row_length, step / span)
    rng[at.LEFT] = place
    if by_blocks:
        pending[0] = flips


def _rotate(
    model: Model,
    ladder: Ladder,
    rung: int,
    state: Vector,
    rng: Vector,
    which: int,
    first: int,
    last: int,
    is_heat_bath: bool,
) -> None:
    """On the sphere: try to turn each of these spins together with one other."""
    kind, beta, wall = model.spins[which], ladder.betas[rung], ladder.walls[rung]
    spins = spins_of(state, kind)
    for i in range(first, last):
        limit = allowance(is_heat_bath, rng, next_place(rng))
        j = _other_site(rng, len(spins), i)
        centred = 2 * random(rng) - 1
        tangent = 2 * centred * centred * centred  # small angles and large ones, so that nothing needs tuning
        square = tangent * tangent
        cosine, sine = (1 - square) / (1 + square), 2 * tangent / (1 + square)
        new, new2 = cosine * spins[i] + sine * spins[j], cosine * spins[j] - sine * spins[i]
        if _is_taken(model, state, propose(model, state, which, i, new, j, new2), beta, wall, limit):
            move(model, state, kind, i, False, True)
            move(model, state, kind, j, True, True)


def _other_site(rng: Vector, size: int, i: int) -> int:
    j = int(random(rng) * (size - 1))
    return j + (j >= i)


def _shift(
    model: Model, ladder: Ladder, rung: int, state: Vector, rng: Vector, which: int, first: int, last: int
) -> None:
    """Try a random step of each of these real spins. Each step is as likely as its reverse."""
    kind, beta, wall = model.spins[which], ladder.betas[rung], ladder.walls[rung]
    spins, low, high = spins_of(state, kind), model.values[which, 0], model.values[which, 1]
    for i in range(first, last):
        choice = random(rng)
        step = 2 * random(rng) - 1
        # Steps close to the width go further than Gaussian ones, many of which are too short to matter.
        step = ladder.widths[rung, which] * (step + (step > 0) - 0.5)
        if choice < _LEAPS:
            step *= _FARTHEST ** (2 * choice / _LEAPS - 1)
        new = -spins[i] if choice > 1 - _REVERSALS else spins[i] + step
        is_taken = low < new < high
        if is_taken:
            change = propose(model, state, which, i, new, i, new)
            is_taken = _is_taken(model, state, change, beta, wall, exponential(rng))
        if is_taken:
            move(model, state, kind, i, False, True)
        if ladder.is_tuning and _LEAPS <= choice <= 1 - _REVERSALS:
            ladder.widths[rung, which] *= exp((is_taken - _ACCEPTED) * 2 / max(len(spins), 16))


def _cost_since(state: Vector, energy: float, violations: float, beta: float, wall: float) -> float:
    return beta * (energy_of(state) - energy) + wall * (state[VIOLATIONS] - violations)


def _set_other_value(model: Model, state: Vector, which: int, i: int, rng: Vector) -> float:
    """Returns the cost under the prior."""
    values, last = model.values[which], model.spins[which, at.VALUE_COUNT] - 1
    old, drawn = state[model.spins[which, at.SPIN_START] + i], values[int(random(rng) * last)]
    new = values[last] if drawn == old else drawn
    set_spin(model, state, which, i, new)
    return prior_cost(model, which, old, new)


def _flip_pairs(model: Model, state: Vector, which: int, beta: float, wall: float, rng: Vector) -> None:
    """Try other values at two sites at once, so that one can make up for what the other does to a site sum."""
    spins = spins_of(state, model.spins[which])
    for _ in range(len(spins) // 2):
        i = int(random(rng) * len(spins))
        j = _other_site(rng, len(spins), i)
        old, old2, energy, violations = spins[i], spins[j], energy_of(state), state[VIOLATIONS]
        cost = _set_other_value(model, state, which, i, rng)
        cost += _set_other_value(model, state, which, j, rng)
        cost += _cost_since(state, energy, violations, beta, wall)
        if not cost < exponential(rng):
            set_spin(model, state, which, j, old2)
            set_spin(model, state, which, i, old)


def _exchange(ladder: Ladder, rungs: Matrix, rng: Vector) -> None:
    """Even pairs and then odd ones, so that a state keeps its direction along the ladder."""
    for parity in range(2):
        for k in range(parity, len(rungs) - 1, 2):
            cold, hot = rungs[k], rungs[k + 1]
            beta, wall = ladder.betas[k] - ladder.betas[k + 1], ladder.walls[k] - ladder.walls[k + 1]
            if _cost_since(hot, energy_of(cold), cold[VIOLATIONS], beta, wall) < exponential(rng):
                for i in each(len(cold)):
                    kept = cold[i]
                    cold[i] = hot[i]
                    hot[i] = kept


def _reverse(model: Model, state: Vector, chosen: int) -> None:
    """The `chosen` vector of spins, or all if there is no such one, as far as their priors are symmetric."""
    # With spins that are the only vector, the projections and the fields just change their signs.
    is_linear = len(model.vectors) == 1
    for which in range(len(model.spins)):
        if model.spins[which, at.IS_SYMMETRIC] > 0 and (chosen == which or chosen == len(model.spins)):
            negated = state[model.parts.projections :] if is_linear else spins_of(state, model.spins[which])
            for i in each(len(negated)):
                negated[i] = -negated[i]
    recount(model, state, is_linear)


def _reflect(model: Model, state: Vector, beta: float, wall: float, rng: Vector) -> None:
    """Try to reverse one vector of spins, or all of them."""
    if len(model.vectors) > 1 and random(rng) > _COSTLY_REFLECTIONS:
        return
    chosen, energy, violations = int(random(rng) * (len(model.spins) + 1)), energy_of(state), state[VIOLATIONS]
    _reverse(model, state, chosen)
    cost = _cost_since(state, energy, violations, beta, wall)
    if not cost < exponential(rng):
        _reverse(model, state, chosen)


def _sweep_spins(model: Model, ladder: Ladder, chains: Chains, count: int, which: int, is_heat_bath: bool) -> None:
    """One vector of spins in the first `count` chains. They all pass one block of sites before any goes on."""
    kind, rungs = model.spins[which], len(ladder.betas)
    numbers = 1 + len(model.matrix[0]) + len(model.table[0]) + len(model.sites[0])
    by_blocks, blocks, parts = _goes_by_blocks(model, ladder, kind), model.blocks, model.parts
    block, first = SITE_BLOCK if by_blocks else 8 + _CACHED // numbers, 0
    while first < kind[at.SIZE]:
        last = min(first + block, kind[at.SIZE])
        for chain in warp_by_warp(count):
            state, rng, rung = chains.states[chain], chains.streams[chain], chain % rungs
            if kind[at.VALUE_COUNT]:
                _flip(model, ladder, rung, state, rng, which, first, last, is_heat_bath)
            elif kind[at.IS_SPHERICAL]:
                _rotate(model, ladder, rung, state, rng, which, first, last, is_heat_bath)
            else:
                _shift(model, ladder, rung, state, rng, which, first, last)
        if by_blocks:
            add_far(blocks.far[first:last], blocks.scale, chains.states[:count], parts.pending, parts.fields)
        first = last


def sweep(model: Model, ladder: Ladder, chains: Chains, replicas: int) -> None:
    """Sweep each rung of the first so many replicas, and exchange neighbouring rungs."""
    rungs, is_heat_bath = len(ladder.betas), random(chains.rng) < _HEAT_BATH
    for which in range(len(model.spins)):
        _sweep_spins(model, ladder, chains, replicas * rungs, which, is_heat_bath)
        if ladder.moves_pairs and model.spins[which, at.VALUE_COUNT] > 0:
            for chain in warp_by_warp(replicas * rungs):
                beta, wall = ladder.betas[chain % rungs], ladder.walls[chain % rungs]
                _flip_pairs(model, chains.states[chain], which, beta, wall, chains.streams[chain])
    for replica in warp_by_warp(replicas):
        states, rng = chains.states[replica * rungs : (replica + 1) * rungs], chains.streams[replica * rungs]
        _exchange(ladder, states, rng)
        if ladder.reflects and random(rng) < _REFLECTIONS:
            _reflect(model, states[0], ladder.betas[0], ladder.walls[0], rng)
