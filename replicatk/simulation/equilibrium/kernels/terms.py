"""The generated functions of a model at many points, for the search of its wells."""

import numpy as np

from replicatk.simulation.equilibrium.kernels import native
from replicatk.simulation.equilibrium.kernels.moves import COLLECTIVE, POTENTIAL, SITE_TERMS
from replicatk.simulation.equilibrium.kernels.native import call_at, kernel
from replicatk.simulation.equilibrium.structures import Model


@kernel
def site_terms_at(model: Model, rows: np.ndarray, spins: np.ndarray, out: np.ndarray) -> None:
    """What a site adds to each site sum, for each row of entries and each spin."""
    for a in range(len(rows)):
        for v in range(spins.size):
            call_at(model.addresses[SITE_TERMS], (spins[v], rows[a], model.constants, out[a, v]))


@kernel
def energies(model: Model, points: np.ndarray, patterns: np.ndarray, has_sums: bool, out: np.ndarray) -> None:
    """The energy of the site sums and of the patterns in these columns. A point ends with their projections."""
    violations, first = model.trial, points.shape[1] - patterns.size
    for a in range(len(points)):
        energy, count = 0.0, 0.0
        if has_sums:
            energy = call_at(model.addresses[COLLECTIVE], (points[a], model.constants, violations))
            count = violations[0]
        for k in range(patterns.size):
            arguments = float(patterns[k]), points[a, first + k], model.constants, violations
            energy += call_at(model.addresses[POTENTIAL], arguments)
            count += violations[0]
        out[a] = np.inf if count > 0 else energy


SITE_TERMS_AT = native.MODEL, native.MATRIX, native.VECTOR, native.STACK
ENERGIES = native.MODEL, native.MATRIX, native.INTEGERS, native.BOOLEAN, native.VECTOR
