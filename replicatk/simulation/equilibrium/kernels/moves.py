"""The energy of a state, and its change when one spin moves, or two on the sphere."""

import numpy as np

from replicatk.codegen.statics.energy_source import FUNCTIONS
from replicatk.simulation.equilibrium.kernels.native import MATRIX, MODEL, call_at, inlined, kernel
from replicatk.simulation.equilibrium.structures import COUPLING, LINE, REST, SUMS, Model

SITE_TERMS, COLLECTIVE, POTENTIAL, TRIAL, TENSOR_FIELD = map(
    FUNCTIONS.index, ("site_terms", "collective", "potential", "trial", "tensor_field")
)


@inlined
def parts_of(model: Model, state: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The site sums, the projections, the fields and the spins."""
    first = REST + model.trial.size
    second = first + model.sites.shape[1]
    third = (second + LINE - 1) // LINE * LINE
    return (
        state[SUMS:first],
        state[first:second],
        state[third : third + model.matrix.shape[1]],
        state[-len(model.sites) :],
    )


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
def copy(target: np.ndarray, x: np.ndarray) -> None:
    for i in range(target.size):
        target[i] = x[i]


@inlined
def clear(target: np.ndarray) -> None:
    for i in range(target.size):
        target[i] = 0.0


@inlined
def prior_cost(model: Model, old: float, new: float) -> float:
    """ln(weight of the old value/weight of the new one)."""
    cost = 0.0
    for v in range(model.log_prior.size):
        cost += model.log_prior[v] * (int(model.values[v] == old) - int(model.values[v] == new))
    return cost


@kernel
def tensor_field(model: Model, spins: np.ndarray, site: int) -> float:
    i = np.int64(site)
    copy(model.others[:i], spins)
    copy(model.others[i:-1], spins[i + 1 :])
    return call_at(model.addresses[TENSOR_FIELD], (model.others, model.table[i], model.constants))


@inlined
def propose(model: Model, state: np.ndarray, i: int, new: float, j: int, new2: float) -> float:
    """The change of the couplings' energy if sites i and j take new values. The rest goes to `model.trial`.

    With j = i only one site moves.
    """
    sums, projections, fields, spins = parts_of(model, state)
    old, old2 = spins[i], spins[j] if j != i else new2
    step, step2, change = new - old, new2 - old2, 0.0
    if fields.size:
        change = step * (fields[i] + 0.5 * step * model.matrix[-1, i])
        if j != i:
            change += step2 * (fields[j] + 0.5 * step2 * model.matrix[-1, j] + step * model.matrix[i, j])
    if model.table.shape[1]:
        change += step * tensor_field(model, spins, i)
        if j != i:
            spins[i] = new
            change += step2 * tensor_field(model, spins, j)
            spins[i] = old
    arguments = sums, projections, model.sites[i], old, new, model.sites[j], old2, new2, model.constants, model.trial
    call_at(model.addresses[TRIAL], arguments)
    return change


@inlined
def move(model: Model, state: np.ndarray, i: int, new: float) -> None:
    """Set one spin."""
    _, projections, fields, spins = parts_of(model, state)
    step, spins[i] = new - spins[i], new
    if projections.size:
        add(projections, step, model.sites[i])
    add(fields, step, model.matrix[i])


@inlined
def book(model: Model, state: np.ndarray, change: float) -> None:
    """Take over the energies of the move that was last proposed."""
    state[COUPLING] += change
    copy(state[REST : REST + model.trial.size], model.trial)


@kernel
def recount(model: Model, state: np.ndarray) -> None:
    """The site sums and the energies, from the spins, the projections and the fields."""
    sums, _, fields, spins = parts_of(model, state)
    clear(sums)
    for i in range(spins.size):
        call_at(model.addresses[SITE_TERMS], (spins[i], model.sites[i], model.constants, model.trial))
        add(sums, 1.0, model.trial)
    state[COUPLING] = 0.5 * dot(fields, spins)
    if model.table.shape[1]:  # each coupling counts at its last site
        clear(model.others)
        for i in range(spins.size):
            field = call_at(model.addresses[TENSOR_FIELD], (model.others, model.table[i], model.constants))
            state[COUPLING] += spins[i] * field
            model.others[i] = spins[i]
    propose(model, state, np.uint64(0), spins[0], np.uint64(0), spins[0])
    book(model, state, 0.0)
    model.faults[0] += np.isnan(state[COUPLING] + state[REST])


@kernel
def refresh(model: Model, states: np.ndarray) -> None:
    """Everything in each state, from its spins."""
    for k in range(len(states)):
        _, projections, fields, spins = parts_of(model, states[k])
        clear(projections)
        for i in range(spins.size):
            add(projections, spins[i], model.sites[i])
        for i in range(fields.size):
            fields[i] = dot(model.matrix[i], spins)
        recount(model, states[k])


REFRESH = MODEL, MATRIX
