"""The energies along a walk through many states, for a batch of samples. On a GPU each walk gets one thread."""

from replicatk.numerics.portable import INFINITE, Cube, IntegerTable, Matrix, Vector, replaced, thread_by_thread
from replicatk.simulation.equilibrium.kernels.moves import (
    copy,
    energy_of,
    move,
    propose_into,
    recount,
)
from replicatk.simulation.equilibrium.structures import COUPLING, REST, VIOLATIONS, Model

# A walk keeps its fields up to date; or it does, and notes its changes of the energy; or it does not, and notes by how
# much its changes differ from those; or it does not, and adds that difference.
_PLAIN, _NOTING, _COMPARING, _CORRECTED = range(4)


def _allowed_energy(state: Vector) -> float:
    return INFINITE if state[VIOLATIONS] != 0 else energy_of(state)


def _walk_from(
    model: Model,
    state: Vector,
    start: Vector,
    moved: IntegerTable,
    arrivals: Vector,
    manner: int,
    within: Vector,
    energies: Vector,
) -> None:
    copy(state[model.parts.spins :], start)
    recount(model, state, False)
    energies[0] = _allowed_energy(state)
    # With one vector and no projections, a step that leaves the fields alone has only its spin to change.
    is_spin_alone = manner >= _COMPARING and len(model.vectors) == 1 and model.parts.projections == model.parts.trial
    spins = state[model.parts.spins :]
    for k in range(1, len(energies)):
        which, site, new = moved[k, 0], moved[k, 1], arrivals[k]
        # Each step is taken, so the rest of its energy and its site sums go straight into the state.
        change = propose_into(state[REST:], model, state, which, site, new, site, new)
        if manner == _NOTING:
            within[k] = change
        elif manner == _COMPARING:
            within[k] -= change
        if manner >= _COMPARING:
            change += within[k]
        state[COUPLING] += change
        if is_spin_alone:
            spins[site] = new
        else:
            move(model, state, model.spins[which], site, False, manner < _COMPARING)
        energies[k] = _allowed_energy(state)


def walk(
    shared: Model,
    matrices: Cube,
    tables: Cube,
    sites: Cube,
    states: Cube,
    starts: Matrix,
    moved: IntegerTable,
    arrivals: Vector,
    within: Matrix,
    out: Cube,
) -> None:
    """From each of the `starts`, take the steps in which the spin `moved[k]` gets the value `arrivals[k]`.

    Each walk starts afresh, so no rounding builds up. The starts differ only at sites that do not walk. So what the
    walking ones add to each other's fields is the same from every start. The first is taken twice to find that, with
    and without those fields, and it is kept in `within`. `states` and `out` are by sample and start.
    """
    is_repeated = len(starts) > 1 and len(shared.matrix[0]) > 0
    for sample in thread_by_thread(len(out) if is_repeated else 0):
        model = replaced(shared, matrix=matrices[sample], table=tables[sample], sites=sites[sample])
        for manner in range(_NOTING, _CORRECTED):
            _walk_from(model, states[sample, 0], starts[0], moved, arrivals, manner, within[sample], out[sample, 0])
    done = int(is_repeated)
    left, manner = len(starts) - done, _CORRECTED if is_repeated else _PLAIN
    for number in thread_by_thread(len(out) * left):
        sample, row = number // left, done + number % left
        model = replaced(shared, matrix=matrices[sample], table=tables[sample], sites=sites[sample])
        _walk_from(model, states[sample, row], starts[row], moved, arrivals, manner, within[sample], out[sample, row])
