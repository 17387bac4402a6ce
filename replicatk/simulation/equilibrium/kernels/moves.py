"""The energy of a state, and its change when one spin moves, or two on the sphere.

A spin is named by `which` vector of spins it belongs to, and by its site within its species.
"""

import numpy as np

from replicatk.codegen.statics.energy_source import FUNCTIONS
from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.kernels.native import MATRIX, MODEL, call_at, inlined, kernel
from replicatk.simulation.equilibrium.structures import COUPLING, REST, SUMS, Model

SITE_TERMS, COLLECTIVE, POTENTIAL, TRIAL, TENSOR_FIELD = map(
    FUNCTIONS.index, ("site_terms", "collective", "potential", "trial", "tensor_field")
)

# An unsigned subscript needs no test for a negative one, which would keep a loop from being vectorised.
index = np.uint64


@inlined
def dot(x: np.ndarray, y: np.ndarray) -> float:
    total = 0.0
    for i in range(x.size):
        total += x[i] * y[i]
    return total


@inlined
def add(target: np.ndarray, factor: float, x: np.ndarray) -> None:
    for i in range(target.size):
        target[i] += factor * x[i]


@inlined
def add_at(target: np.ndarray, start: int, factor: float, x: np.ndarray, low: int, high: int) -> None:
    """target[start + low : start + high] += factor · x[low:high], without the cost of slices."""
    for i in range(low, high):
        target[index(start + i)] += factor * x[index(i)]


@inlined
def copy(target: np.ndarray, x: np.ndarray) -> None:
    for i in range(target.size):
        target[i] = x[i]


@inlined
def clear(target: np.ndarray) -> None:
    for i in range(target.size):
        target[i] = 0.0


@inlined
def spins_of(kind: np.ndarray) -> slice:
    """Where they lie in a state. `kind` is a row of `Model.spins`."""
    return slice(kind[at.SPIN_START], kind[at.SPIN_START] + kind[at.SIZE])


@inlined
def prior_cost(values: np.ndarray, log_prior: np.ndarray, old: float, new: float) -> float:
    """ln(weight of the old value/weight of the new one)."""
    cost = 0.0
    for v in range(log_prior.size):
        cost += log_prior[v] * (int(values[v] == old) - int(values[v] == new))
    return cost


@kernel
def _tensor_change(model: Model, state: np.ndarray, which: int, i: int, new: float, j: int, new2: float) -> float:
    spins, change = state[spins_of(model.spins[which])], 0.0
    old = spins[i]
    for site in (i, j):
        copy(model.others[:site], spins)
        copy(model.others[site : spins.size - 1], spins[site + 1 :])
        field = call_at(model.addresses[TENSOR_FIELD], (model.others, model.table[site], model.places, which))
        change += ((new if site == i else new2) - spins[site]) * field
        if j == i:
            return change
        spins[i] = new
    spins[i] = old
    return change


@inlined
def propose(model: Model, state: np.ndarray, which: int, i: int, new: float, j: int, new2: float) -> float:
    """The change of the couplings' energy if sites i and j take new values. With j = i only one site moves.

    The rest goes to `model.trial` and `model.images`.
    """
    arrays = state, model.matrix, model.sites, model.places, model.constants, model.trial, model.images
    change = call_at(model.addresses[TRIAL], (*arrays, which, i, new, j, new2))
    if model.table.shape[1] and model.spins[which, at.HAS_TENSOR]:
        change += _tensor_change(model, state, which, i, new, j, new2)
    return change


@inlined
def book(model: Model, state: np.ndarray, change: float) -> None:
    """Take over the energies of the move that was last proposed."""
    state[COUPLING] += change
    for k in range(model.trial.size):
        state[index(REST + k)] = model.trial[k]


@inlined
def move(model: Model, state: np.ndarray, kind: np.ndarray, i: int, is_second: bool, has_fields: bool) -> None:
    """Take over the vectors at its first or second site, with their projections, and with their fields or not."""
    for a in range(kind[at.FIRST_VECTOR], kind[at.END_OF_VECTORS]):
        vector, image = model.vectors[index(a)], model.images[index(a + is_second * len(model.vectors))]
        step = image - state[index(vector[at.START] + i)]
        state[index(vector[at.START] + i)] = image
        if step != 0 and vector[at.PROJECTIONS]:
            row = model.sites[index(kind[at.FIRST_SITE] + i)]
            add_at(state, vector[at.PROJECTIONS], step, row, 0, row.size)
        if step != 0 and has_fields and vector[at.FIELDS]:
            row = model.matrix[index(vector[at.FIRST_ROW] + i)]
            add_at(state, model.parts.fields, step, row, vector[at.LOW], vector[at.HIGH])


@kernel
def set_spin(model: Model, state: np.ndarray, which: int, i: int, new: float) -> None:
    book(model, state, propose(model, state, which, i, new, i, new))
    move(model, state, model.spins[which], i, False, True)


@inlined
def gather(model: Model, state: np.ndarray, kind: np.ndarray, i: int) -> None:
    """The spins at one site go to `model.others`, as the generated `site_terms` takes them."""
    for which in range(kind[at.FIRST_SPIN], kind[at.END_OF_SPINS]):
        model.others[which] = state[model.spins[which, at.SPIN_START] + i]


@kernel
def _tally(model: Model, state: np.ndarray) -> None:
    """The site sums and the vectors, from the spins."""
    sums = state[SUMS : model.parts.projections]
    clear(sums)
    for species in range(len(model.species)):
        kind = model.species[species]
        for i in range(kind[at.SIZE]):
            gather(model, state, kind, i)
            arrays = model.others, model.sites[kind[at.FIRST_SITE] + i], model.places, model.constants
            call_at(model.addresses[SITE_TERMS], (*arrays, model.trial, model.images, species))
            add(sums, 1.0, model.trial)
            for a in range(kind[at.FIRST_VECTOR], kind[at.END_OF_VECTORS]):
                state[model.vectors[a, at.START] + i] = model.images[a]


@kernel
def _project(model: Model, state: np.ndarray) -> None:
    """The projections and the fields, from the vectors."""
    clear(state[model.parts.projections : model.parts.vectors])
    for kind in model.species:
        for vector in model.vectors[kind[at.FIRST_VECTOR] : kind[at.END_OF_VECTORS]]:
            for i in range(kind[at.SIZE]):
                component = state[vector[at.START] + i]
                if vector[at.PROJECTIONS]:
                    row = model.sites[kind[at.FIRST_SITE] + i]
                    add_at(state, vector[at.PROJECTIONS], component, row, 0, row.size)
                if vector[at.FIELDS]:
                    row = model.matrix[vector[at.FIRST_ROW] + i]
                    add_at(state, model.parts.fields, component, row, vector[at.LOW], vector[at.HIGH])


@kernel
def recount(model: Model, state: np.ndarray, is_projected: bool) -> None:
    """Everything in a state, from its spins. The projections and the fields may be known already."""
    _tally(model, state)
    if not is_projected:
        _project(model, state)
    state[COUPLING] = 0.0
    for kind in model.species:
        for vector in model.vectors[kind[at.FIRST_VECTOR] : kind[at.END_OF_VECTORS]]:
            if vector[at.FIELDS]:
                components = state[vector[at.START] : vector[at.START] + kind[at.SIZE]]
                state[COUPLING] += 0.5 * dot(components, state[vector[at.FIELDS] :])
    for which in range(len(model.spins)):
        if model.spins[which, at.HAS_TENSOR]:  # each coupling counts at its last site
            spins = state[spins_of(model.spins[which])]
            clear(model.others)
            for i in range(spins.size):
                field = call_at(model.addresses[TENSOR_FIELD], (model.others, model.table[i], model.places, which))
                state[COUPLING] += spins[i] * field
                model.others[i] = spins[i]
    first = np.int64(0)
    set_spin(model, state, first, first, state[model.parts.spins])
    model.faults[0] += np.isnan(state[COUPLING] + state[REST])


@kernel
def refresh(model: Model, states: np.ndarray) -> None:
    for k in range(len(states)):
        recount(model, states[k], np.bool_(False))


REFRESH = MODEL, MATRIX
