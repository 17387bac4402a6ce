"""Disorder that moves slowly towards the law P(disorder) Zⁿ, driven by a pool of thermal states.

Time is counted in relaxation times of the free disorder. The replicas whose states fill the pool are its *drivers*.
"""

from replicatk.numerics.portable import (
    Integers,
    Matrix,
    Vector,
    each,
    inlined,
    reordered,
    sqrt,
    thread_by_thread,
    warp_by_warp,
)
from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.kernels.chains import sweep
from replicatk.simulation.equilibrium.kernels.flips import acceptance, boltzmann, flip_entries, reweigh
from replicatk.simulation.equilibrium.kernels.moves import copy, dot, fill, propose, refresh, set_spin
from replicatk.simulation.equilibrium.kernels.records import measure
from replicatk.simulation.equilibrium.kernels.streams import fill_with_gaussians, random
from replicatk.simulation.equilibrium.structures import Chains, Couplings, Evolution, Ladder, Model, Pool, Watch


def _take_steps(couplings: Couplings) -> None:
    """Each place of the matrix and the table gathers its own change, so that no two threads write to one."""
    x, steps, storage = couplings.x, couplings.steps, couplings.storage
    starts, shares, sources = couplings.starts, couplings.shares, couplings.sources
    for k in each(len(x)):
        x[k] += steps[k]
    for slot in each(len(storage)):
        change = 0.0
        for k in range(starts[slot], starts[slot + 1]):
            change += shares[k] * steps[sources[k]]
        storage[slot] += change


@inlined
@reordered
def _correlation(members: Integers, components: Matrix, weighted: Matrix) -> float:
    """The sum over the pool of the weight times the product of these components."""
    first, second, total = weighted[members[0]], components[members[1]], 0.0
    if len(members) == 2:
        for a in range(len(first)):
            total += first[a] * second[a]
        return total
    third = components[members[2]]
    if len(members) == 3:
        for a in range(len(first)):
            total += first[a] * second[a] * third[a]
        return total
    for a in range(len(first)):
        product = first[a] * second[a] * third[a]
        for position in range(3, len(members)):
            product *= components[members[position], a]
        total += product
    return total


@reordered
def _langevin(model: Model, couplings: Couplings, pool: Pool, tilt: float, dt: float, rng: Vector) -> None:
    """One step of dx = (−x + n ∂ln Z/∂x) dt + √2 dW, with `tilt` = n/T.

    The noise is the mean of this step's and the last one's (Leimkuhler and Matthews). The stationary law is then
    exact for a linear force, and good to dt² for any other.
    """
    components, weighted, count = pool.components, pool.weighted, len(pool.components) - 1
    for i in each(count + 1):
        for a in range(len(pool.states)):
            components[i, a] = pool.states[a, model.parts.vectors + i] if i < count else 1.0
            weighted[i, a] = components[i, a] * pool.weights[a]
    drive, kick = tilt * dt / dot(pool.weights, components[count]), sqrt(dt / 2)
    x, steps, noise = couplings.x, couplings.steps, couplings.noise
    firsts, amplitudes, members = couplings.firsts, couplings.amplitudes, couplings.members
    fill_with_gaussians(rng, steps)
    for k in each(len(x)):
        force, fresh = 0.0, steps[k]
        for term in range(firsts[k], firsts[k + 1]):
            force += amplitudes[term] * _correlation(members[term], components, weighted)
        steps[k] = -dt * x[k] - drive * force + kick * (fresh + noise[k])
        noise[k] = fresh
    _take_steps(couplings)


def _is_reversed(model: Model, pool: Pool, i: int, drivers: int, beta: float, n: float, rng: Vector) -> bool:
    """Try to reverse spin i in all states of the pool, with the energy of the couplings left as it is."""
    place = model.parts.spins + i
    for a in thread_by_thread(len(pool.states)):
        state = pool.states[a]
        propose(model, state, 0, i, -state[place], i, -state[place])
        pool.ratios[a] = boltzmann(beta * (state[model.parts.trial] - state[at.REST]))
    chance = acceptance(pool, drivers, n, 0.0)
    if not random(rng) < chance:
        return False
    for a in thread_by_thread(len(pool.states)):
        state = pool.states[a]
        coupling = state[at.COUPLING]
        set_spin(model, state, 0, i, -state[place])
        state[at.COUPLING] = coupling
    reweigh(pool)
    return True


def _gauge(model: Model, chains: Chains, evolution: Evolution, drivers: int, beta: float) -> None:
    """Try to reverse a spin in all states together with all its couplings, at each site with the probability dt.

    That leaves the energy of the couplings as it is. Planted ones would else keep their configuration for good.
    It takes a model whose spins are its only vector.
    """
    couplings, signs = evolution.couplings, evolution.pool.signs
    fill(signs, 1.0)
    for _ in warp_by_warp(1):
        for i in range(model.spins[0, at.SIZE]):
            if random(chains.rng) < evolution.dt and _is_reversed(
                model, evolution.pool, i, drivers, beta, evolution.n, chains.rng
            ):
                signs[i] = -1.0
                for chain in each(len(chains.states)):
                    chains.states[chain, model.parts.spins + i] *= -1
    for k in each(len(couplings.x)):
        members, sign = couplings.members[couplings.firsts[k]], 1.0
        for position in range(len(members)):
            sign *= signs[members[position]]
        couplings.noise[k] *= sign
        couplings.steps[k] = (sign - 1) * couplings.x[k]
    _take_steps(couplings)


def _successor(weights: Vector, driver: int, drivers: int, rng: Vector) -> int:
    """The state from which a driver goes on: one of its own, drawn by weight, or any if none of those is allowed."""
    chosen, total = len(weights) - 1, 0.0
    for visit in range(len(weights) // drivers):
        a = driver + visit * drivers
        total += weights[a]
        if random(rng) * total < weights[a]:
            chosen = a
    while weights[chosen] == 0 and chosen > 0:
        chosen -= 1
    return chosen


def _evolve(model: Model, ladder: Ladder, chains: Chains, evolution: Evolution) -> None:
    """One step of the disorder."""
    pool, rungs, beta = evolution.pool, len(ladder.betas), ladder.betas[0]
    drivers = len(chains.states) // rungs
    for visit in range(len(pool.states) // drivers):
        for _ in range(evolution.gap):
            if model.stop[0]:
                return
            sweep(model, ladder, chains, drivers)
        for driver in warp_by_warp(drivers):
            copy(pool.states[visit * drivers + driver], chains.states[driver * rungs])
    fill(pool.weights, 1.0)
    if len(evolution.entries.columns) > 0:
        for _ in warp_by_warp(1):
            for species in range(len(model.species)):
                flip_entries(
                    model, evolution.entries, pool, species, drivers, beta, evolution.n, evolution.dt, chains.rng
                )
            for a in range(len(pool.states)):
                pool.tally[at.LOST] += pool.states[a, at.VIOLATIONS] > 0
            for driver in range(drivers):
                copy(chains.states[driver * rungs], pool.states[_successor(pool.weights, driver, drivers, chains.rng)])
    if len(evolution.couplings.x) > 0:
        if evolution.couplings.is_gauged and ladder.reflects:
            _gauge(model, chains, evolution, drivers, beta)
        _langevin(model, evolution.couplings, pool, evolution.n * beta, evolution.dt, chains.rng)
    refresh(model, chains.states)


def anneal(
    model: Model,
    ladder: Ladder,
    chains: Chains,
    evolution: Evolution,
    steps: int,
    watch: Watch,
    rows: Matrix,
    sweeps: int,
    snapshots: Matrix,
    first: int,
    last: int,
) -> None:
    """For each of `rows`: move the disorder, hold it while the spins catch up, and measure them for `sweeps` sweeps.

    A turn is one of the `steps` of the disorder, or one sweep while it is held. Catching up takes `sweeps // 2`.
    """
    settled = steps + sweeps // 2
    for turn in range(first, last):
        if model.stop[0]:
            return
        epoch, moment = turn // (settled + sweeps), turn % (settled + sweeps)
        if moment < steps:
            _evolve(model, ladder, chains, evolution)
        elif moment < settled:
            sweep(model, ladder, chains, 2)
        else:
            measure(
                model, ladder, chains, watch, rows[epoch : epoch + 1], sweeps, moment - settled, moment - settled + 1
            )
        if moment == steps - 1:
            copy(snapshots[epoch], evolution.couplings.x)
            for replica in range(2):
                copy(watch.past[replica], chains.states[replica * len(ladder.betas)][model.parts.vectors :])
