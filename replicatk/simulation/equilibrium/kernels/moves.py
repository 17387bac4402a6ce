"""The energy of a state, and its change when one spin moves, or two on the sphere.

A spin is named by `which` vector of spins it belongs to, and by its site within its species. A `kind` is a row of
`Model.spins` or of `Model.species`.
"""

from replicatk.codegen.statics.energy_source import SITE_TERMS, TENSOR_FIELD, TRIAL
from replicatk.numerics.portable import Integers, Matrix, Vector, each, inlined, reordered, summed, warp_by_warp
from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.kernels.words import call_at
from replicatk.simulation.equilibrium.structures import COUPLING, REST, SUMS, Model


@reordered
def dot(x: Vector, y: Vector) -> float:
    total = 0.0
    for i in summed(len(x)):
        total += x[i] * y[i]
    return total


@inlined
def add(target: Vector, factor: float, x: Vector) -> None:
    """Over the length of x."""
    for i in each(len(x)):
        target[i] += factor * x[i]


def copy(target: Vector, x: Vector) -> None:
    """Over the length of the target."""
    for i in each(len(target)):
        target[i] = x[i]


def fill(target: Vector, value: float) -> None:
    for i in each(len(target)):
        target[i] = value


@inlined
def spins_of(state: Vector, kind: Integers) -> Vector:
    return state[kind[at.SPIN_START] : kind[at.SPIN_START] + kind[at.SIZE]]


@inlined
def trial_of(model: Model, state: Vector) -> Vector:
    """REST, VIOLATIONS and the site sums after the move in hand."""
    return state[model.parts.trial : model.parts.images]


@inlined
def images_of(model: Model, state: Vector) -> Vector:
    """The component of each vector at the site of the move in hand, and then at its second site."""
    return state[model.parts.images : model.parts.others]


@inlined
def others_of(model: Model, state: Vector) -> Vector:
    """Room for the spins that a generated function takes."""
    return state[model.parts.others : model.parts.pending]


def energy_of(state: Vector) -> float:
    return state[COUPLING] + state[REST]


def note_if_nan(model: Model, energy: float) -> None:
    if energy != energy:
        model.faults[0] = 1


def prior_cost(model: Model, which: int, old: float, new: float) -> float:
    """ln(weight of the old value/weight of the new one)."""
    values, log_prior, cost = model.values[which], model.log_prior[which], 0.0
    for v in range(len(log_prior)):
        cost += log_prior[v] * (int(values[v] == old) - int(values[v] == new))
    return cost


def _tensor_field(model: Model, state: Vector, which: int, i: int) -> float:
    spins, others = spins_of(state, model.spins[which]), others_of(model, state)
    copy(others[:i], spins)
    copy(others[i : len(spins) - 1], spins[i + 1 :])
    return call_at(model.addresses[TENSOR_FIELD], (others, model.table[i], model.offsets, which))


def _tensor_change(model: Model, state: Vector, which: int, i: int, new: float, j: int, new2: float) -> float:
    spins = spins_of(state, model.spins[which])
    old, old2 = spins[i], spins[j]
    change = (new - old) * _tensor_field(model, state, which, i)
    if j != i:
        spins[i] = new
        change += (new2 - old2) * _tensor_field(model, state, which, j)
        spins[i] = old
    return change


@inlined
def propose_into(
    trial: Vector, model: Model, state: Vector, which: int, i: int, new: float, j: int, new2: float
) -> float:
    """The change of the couplings' energy if sites i and j take new values. With j = i only one site moves.

    The rest goes to `trial` and to the state's images.
    """
    images = state[model.parts.images :]
    change = call_at(
        model.addresses[TRIAL],
        (state, model.matrix, model.sites, model.offsets, model.constants, trial, images, which, i, new, j, new2),
    )
    if model.spins[which, at.HAS_TENSOR]:
        change += _tensor_change(model, state, which, i, new, j, new2)
    return change


@inlined
def propose(model: Model, state: Vector, which: int, i: int, new: float, j: int, new2: float) -> float:
    return propose_into(state[model.parts.trial :], model, state, which, i, new, j, new2)


@inlined
def book(model: Model, state: Vector, change: float) -> None:
    """Take over the energies of the move that was last proposed."""
    state[COUPLING] += change
    trial = model.parts.trial
    for k in range(model.parts.images - trial):
        state[REST + k] = state[trial + k]


@inlined
def move(model: Model, state: Vector, kind: Integers, i: int, is_second: bool, with_fields: bool) -> None:
    """Take over the vectors at the first or the second site of that move, with their projections and fields."""
    parts = model.parts
    for a in range(kind[at.FIRST_VECTOR], kind[at.END_OF_VECTORS]):
        vector, image = model.vectors[a], state[parts.images + a + is_second * len(model.vectors)]
        step = image - state[vector[at.START] + i]
        state[vector[at.START] + i] = image
        if step != 0 and vector[at.PROJECTIONS] > 0:
            add(state[vector[at.PROJECTIONS] :], step, model.sites[kind[at.FIRST_SITE] + i])
        if step != 0 and vector[at.FIELDS] > 0 and with_fields:
            low, high = vector[at.LOW], vector[at.HIGH]
            add(state[parts.fields + low :], step, model.matrix[vector[at.FIRST_ROW] + i][low:high])


def set_spin(model: Model, state: Vector, which: int, i: int, new: float) -> None:
    book(model, state, propose(model, state, which, i, new, i, new))
    move(model, state, model.spins[which], i, False, True)


def gather(model: Model, state: Vector, kind: Integers, i: int) -> Vector:
    """The spins at one site, as the generated `site_terms` takes them."""
    spins = others_of(model, state)
    for which in range(kind[at.FIRST_SPIN], kind[at.END_OF_SPINS]):
        spins[which] = state[model.spins[which, at.SPIN_START] + i]
    return spins


def site_terms(model: Model, spins: Vector, row: Vector, species: int, sums: Vector, images: Vector) -> None:
    call_at(model.addresses[SITE_TERMS], (spins, row, model.offsets, model.constants, sums, images, species))


def _tally(model: Model, state: Vector) -> None:
    """The site sums and the vectors, from the spins."""
    sums, images = state[SUMS : model.parts.projections], images_of(model, state)
    terms = trial_of(model, state)[: len(sums)]
    fill(sums, 0.0)
    for species in range(len(model.species)):
        kind = model.species[species]
        for i in range(kind[at.SIZE]):
            spins = gather(model, state, kind, i)
            site_terms(model, spins, model.sites[kind[at.FIRST_SITE] + i], species, terms, images)
            add(sums, 1.0, terms)
            for a in range(kind[at.FIRST_VECTOR], kind[at.END_OF_VECTORS]):
                state[model.vectors[a, at.START] + i] = images[a]


def _project(model: Model, state: Vector) -> None:
    """The projections and the fields, from the vectors."""
    fill(state[model.parts.projections : model.parts.vectors], 0.0)
    for species in range(len(model.species)):
        kind = model.species[species]
        for a in range(kind[at.FIRST_VECTOR], kind[at.END_OF_VECTORS]):
            vector = model.vectors[a]
            for i in range(kind[at.SIZE]):
                component, low = state[vector[at.START] + i], vector[at.LOW]
                if vector[at.PROJECTIONS]:
                    add(state[vector[at.PROJECTIONS] :], component, model.sites[kind[at.FIRST_SITE] + i])
                if vector[at.FIELDS]:
                    row = model.matrix[vector[at.FIRST_ROW] + i]
                    add(state[model.parts.fields + low :], component, row[low : vector[at.HIGH]])


def _coupling_energy(model: Model, state: Vector) -> float:
    energy, others = 0.0, others_of(model, state)
    for species in range(len(model.species)):
        kind = model.species[species]
        for a in range(kind[at.FIRST_VECTOR], kind[at.END_OF_VECTORS]):
            start, fields = model.vectors[a, at.START], model.vectors[a, at.FIELDS]
            if fields:
                energy += 0.5 * dot(state[start : start + kind[at.SIZE]], state[fields:])
    for which in range(len(model.spins)):
        if model.spins[which, at.HAS_TENSOR]:  # each coupling counts at its last site
            spins = spins_of(state, model.spins[which])
            fill(others, 0.0)
            for i in range(len(spins)):
                field = call_at(model.addresses[TENSOR_FIELD], (others, model.table[i], model.offsets, which))
                energy += spins[i] * field
                others[i] = spins[i]
    return energy


def recount(model: Model, state: Vector, is_projected: bool) -> None:
    """Everything in a state, from its spins. The projections and the fields may be known already."""
    _tally(model, state)
    if not is_projected:
        _project(model, state)
    state[COUPLING] = _coupling_energy(model, state)
    set_spin(model, state, 0, 0, state[model.parts.spins])  # a move that changes nothing finds the rest of the energy
    note_if_nan(model, energy_of(state))


def refresh(model: Model, states: Matrix) -> None:
    for k in warp_by_warp(len(states)):
        recount(model, states[k], False)
