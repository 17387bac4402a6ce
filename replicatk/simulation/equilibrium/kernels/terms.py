"""The generated functions of a model at many points."""

import numpy as np

from replicatk.simulation.equilibrium.kernels import native
from replicatk.simulation.equilibrium.kernels.moves import COLLECTIVE, POTENTIAL, SITE_TERMS, clear
from replicatk.simulation.equilibrium.kernels.native import call_at, kernel
from replicatk.simulation.equilibrium.structures import Model


@kernel
def site_terms_at(
    model: Model, species: np.ndarray, rows: np.ndarray, spins: np.ndarray, sums: np.ndarray, images: np.ndarray
) -> None:
    """What a site adds to each site sum, and its vectors: for each row of entries and each of its species' `spins`."""
    for a in range(len(rows)):
        for v in range(spins.shape[1]):
            arrays = spins[species[a], v], rows[a], model.places, model.constants, sums[a, v], images[a, v]
            call_at(model.addresses[SITE_TERMS], (*arrays, species[a]))


@kernel
def energies(
    model: Model,
    state: np.ndarray,
    points: np.ndarray,
    places: np.ndarray,
    patterns: np.ndarray,
    has_sums: bool,
    out: np.ndarray,
) -> None:
    """The energy of the site sums and of the patterns in these columns.

    A point ends with the projections that go to the `places` of the state. The others stay as they are there.
    """
    violations, first = model.trial, points.shape[1] - places.size
    clear(model.images)
    for a in range(len(points)):
        energy, count = 0.0, 0.0
        if has_sums:
            energy = call_at(model.addresses[COLLECTIVE], (points[a], model.constants, violations))
            count = violations[0]
        for k in range(places.size):
            state[places[k]] = points[a, first + k]
        for column in patterns:
            arrays = state, model.sites, model.places, model.constants, violations, model.images
            energy += call_at(model.addresses[POTENTIAL], (*arrays, column))
            count += violations[0]
        out[a] = np.inf if count > 0 else energy


SITE_TERMS_AT = native.MODEL, native.INTEGERS, native.MATRIX, native.STACK, native.STACK, native.STACK
ENERGIES = native.MODEL, native.VECTOR, native.MATRIX, native.INTEGERS, native.INTEGERS, native.BOOLEAN, native.VECTOR
