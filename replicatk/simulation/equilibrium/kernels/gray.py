"""The energies of all states, and the coefficients of a quadratic Hamiltonian, for a batch of samples."""

import numpy as np

from replicatk.simulation.equilibrium.kernels import native
from replicatk.simulation.equilibrium.kernels.moves import TRIAL, add, parts_of, propose, refresh, tensor_field
from replicatk.simulation.equilibrium.kernels.native import call_at, inlined, kernel
from replicatk.simulation.equilibrium.structures import COUPLING, REST, VIOLATIONS, Model


@inlined
def _sample(model: Model, matrix: np.ndarray, table: np.ndarray, sites: np.ndarray) -> Model:
    scratch = model.trial, model.others, model.faults, model.stop
    return Model(matrix, table, sites, model.values, model.log_prior, model.constants, model.addresses, *scratch)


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
    within: np.ndarray,
    out: np.ndarray,
) -> None:
    """For each row of `outer`, which fixes the last spins, take the others along a Gray code.

    Its step k gives the spin `moved[k]` the value `arrivals[k]`. Each row starts afresh, so no rounding builds up.
    What the walking spins add to each other's fields is the same in every row, and is kept in `within`.
    """
    state = states[0]
    for sample in range(len(out)):
        model = _sample(shared, matrices[sample], tables[sample], sites[sample])
        sums, projections, fields, spins = parts_of(model, state)
        inner, totals, address = spins.size - outer.shape[1], state[REST:], model.addresses[TRIAL]
        for row in range(len(outer)):
            for i in range(spins.size):
                spins[i] = model.values[0] if i < inner else outer[row, i - inner]
            refresh(model, states)
            energies, coupling = out[sample, row], state[COUPLING]
            energies[0] = np.inf if state[VIOLATIONS] else coupling + state[REST]
            for k in range(np.uint64(1), np.uint64(energies.size)):
                site, new = np.uint64(moved[k]), arrivals[k]
                old, entries = spins[site], model.sites[site]
                if fields.size:
                    if row == 0:
                        within[k] = (new - old) * model.matrix[-1, site] / 2
                        for j in range(inner):
                            within[k] += model.matrix[site, j] * (spins[j] - model.values[0])
                    coupling += (new - old) * (fields[site] + within[k])
                if model.table.shape[1]:
                    coupling += (new - old) * tensor_field(model, spins, site)
                call_at(address, (sums, projections, entries, old, new, entries, new, new, model.constants, totals))
                if projections.size:
                    add(projections, new - old, entries)
                spins[site] = new
                energies[k] = np.inf if state[VIOLATIONS] else coupling + state[REST]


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
    """Read off H = constant + Σᵢ singles[i, sᵢ] + Σ_(j<i) pairs[i, j] (sᵢ − v)(sⱼ − v), with v the first value."""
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


# The model, the matrices, tables and sites of its samples, and room for a state.
_BATCH = native.MODEL, native.STACK, native.STACK, native.STACK, native.MATRIX
WALK = *_BATCH, native.MATRIX, native.INTEGERS, native.VECTOR, native.VECTOR, native.STACK
PROBE = *_BATCH, native.VECTOR, native.STACK, native.STACK
