"""The energies along a walk through many states, for a batch of samples."""

import numpy as np

from replicatk.simulation.equilibrium.kernels import native
from replicatk.simulation.equilibrium.kernels.moves import book, copy, index, move, propose, recount
from replicatk.simulation.equilibrium.kernels.native import inlined, kernel
from replicatk.simulation.equilibrium.structures import COUPLING, REST, VIOLATIONS, Model


@inlined
def _sample(model: Model, matrix: np.ndarray, table: np.ndarray, sites: np.ndarray) -> Model:
    layout = model.species, model.spins, model.vectors, model.values, model.log_prior, model.places, model.constants
    scratch = model.trial, model.images, model.others, model.faults, model.stop
    return Model(matrix, table, sites, *layout, model.parts, model.addresses, *scratch)


@kernel
def walk(
    shared: Model,
    matrices: np.ndarray,
    tables: np.ndarray,
    sites: np.ndarray,
    state: np.ndarray,
    starts: np.ndarray,
    moved: np.ndarray,
    arrivals: np.ndarray,
    within: np.ndarray,
    out: np.ndarray,
) -> None:
    """From each of the `starts`, take the steps in which the spin `moved[k]` gets the value `arrivals[k]`.

    Each row starts afresh, so no rounding builds up. The starts differ only at sites that do not walk. So what the
    walking ones add to each other's fields is the same in every row. The first row is taken twice to find that, with
    and without those fields, and it is kept in `within`.
    """
    is_repeated = len(starts) > 1 and matrices.shape[2] > 0
    for sample in range(len(out)):
        model = _sample(shared, matrices[sample], tables[sample], sites[sample])
        for row in range(-1 if is_repeated else 0, len(starts)):
            copy(state[model.parts.spins :], starts[max(row, 0)])
            recount(model, state, np.bool_(False))
            energies = out[sample, max(row, 0)]
            energies[0] = np.inf if state[VIOLATIONS] else state[COUPLING] + state[REST]
            for k in range(index(1), index(energies.size)):
                which, site, new = moved[k, 0], moved[k, 1], arrivals[k]
                change = propose(model, state, which, site, new, site, new)
                if is_repeated:
                    if row <= 0:
                        within[k] = change if row < 0 else within[k] - change
                    change += within[k]
                book(model, state, change)
                move(model, state, model.spins[index(which)], site, False, row < 0 or not is_repeated)
                energies[k] = np.inf if state[VIOLATIONS] else state[COUPLING] + state[REST]


WALK = (
    *(native.MODEL, native.STACK, native.STACK, native.STACK, native.VECTOR),
    *(native.MATRIX, native.TABLE, native.VECTOR, native.VECTOR, native.STACK),
)
