"""The energies of all states, and the coefficients of a quadratic Hamiltonian, for a batch of samples."""

import numpy as np

from replicatk.simulation.equilibrium.kernels.moves import book, move, parts_of, propose, refresh
from replicatk.simulation.equilibrium.kernels.native import INTEGERS, MATRIX, MODEL, STACK, VECTOR, inlined, kernel
from replicatk.simulation.equilibrium.structures import COUPLING, REST, VIOLATIONS, Model


@inlined
def _sample(model: Model, matrix: np.ndarray, table: np.ndarray, sites: np.ndarray) -> Model:
    shared = model.values, model.constants, model.addresses, model.trial, model.others, model.faults
    return Model(matrix, table, sites, *shared)


@kernel
def walk(
    shared: Model,
    matrices: np.ndarray,
    tables: np.ndarray,
    sites: np.ndarray,
    states: np.ndarray,
    outer: np.ndarray,
    moved: np.ndarray,
    arrivals: np.ndarray,
    out: np.ndarray,
) -> None:
    """For each row of `outer`, which fixes the last spins, take the others along a Gray code.

    Its step k gives the spin `moved[k]` the value `arrivals[k]`. Each row starts afresh, so no rounding builds up.
    """
    state = states[0]
    for sample in range(len(out)):
        model = _sample(shared, matrices[sample], tables[sample], sites[sample])
        spins = parts_of(model, state)[3]
        inner = spins.size - outer.shape[1]
        for row in range(len(outer)):
            for i in range(spins.size):
                spins[i] = model.values[0] if i < inner else outer[row, i - inner]
            refresh(model, states)
            energies = out[sample, row]
            for k in range(energies.size):
                if k:
                    i, new = moved[k], arrivals[k]
                    book(model, state, propose(model, state, i, new, i, new))
                    move(model, state, i, new, inner)
                energies[k] = np.inf if state[VIOLATIONS] else state[COUPLING] + state[REST]


@kernel
def probe(
    shared: Model,
    matrices: np.ndarray,
    tables: np.ndarray,
    sites: np.ndarray,
    states: np.ndarray,
    constants: np.ndarray,
    singles: np.ndarray,
    pairs: np.ndarray,
) -> None:
    """Read off H = constant + Σᵢ singles[i, value of sᵢ] + Σ_(j<i) pairs[i, j] (sᵢ − v)(sⱼ − v), with v the first value."""
    state, values = states[0], shared.values
    for sample in range(len(constants)):
        model = _sample(shared, matrices[sample], tables[sample], sites[sample])
        spins = parts_of(model, state)[3]
        for i in range(spins.size):
            for j in range(spins.size):
                spins[j] = values[0]
            for is_raised in range(2):
                spins[i] = values[is_raised]
                refresh(model, states)
                if not is_raised:
                    constants[sample] = state[COUPLING] + state[REST]
                for k in range(i if is_raised else values.size):
                    j, new = (k, values[1]) if is_raised else (i, values[k])
                    change = propose(model, state, j, new, j, new) + (model.trial[0] - state[REST])
                    if is_raised:
                        pairs[sample, i, j] = (change - singles[sample, j, 1]) / (values[1] - values[0]) ** 2
                    else:
                        singles[sample, i, k] = change


WALK = MODEL, STACK, STACK, STACK, MATRIX, MATRIX, INTEGERS, VECTOR, STACK
PROBE = MODEL, STACK, STACK, STACK, MATRIX, VECTOR, STACK, STACK
