"""The generated functions of a model at many points."""

from replicatk.codegen.statics.energy_source import COLLECTIVE, POTENTIAL
from replicatk.numerics.portable import INFINITE, Cube, Integers, Matrix, Vector, inlined
from replicatk.simulation.equilibrium.kernels.moves import fill, images_of, site_terms, trial_of
from replicatk.simulation.equilibrium.kernels.words import call_at
from replicatk.simulation.equilibrium.structures import Model


def collective(model: Model, sums: Vector, violations: Vector) -> float:
    """The energy of the site sums. The number of their violations goes to the first entry of `violations`."""
    return call_at(model.addresses[COLLECTIVE], (sums, model.constants, violations))


@inlined
def potential(model: Model, state: Vector, shifts: Vector, column: int, violations: Vector) -> float:
    """The same for one pattern, with a shift of its projection on each vector."""
    return call_at(
        model.addresses[POTENTIAL], (state, model.sites, model.offsets, model.constants, violations, shifts, column)
    )


def site_terms_at(model: Model, species: Integers, rows: Matrix, spins: Cube, sums: Cube, images: Cube) -> None:
    """What a site adds to each site sum, and its vectors: for each row of entries and each of its species' `spins`."""
    for a in range(len(rows)):
        for v in range(len(spins[0])):
            site_terms(model, spins[species[a], v], rows[a], species[a], sums[a, v], images[a, v])


def energies_at(
    model: Model, state: Vector, points: Matrix, targets: Integers, patterns: Integers, has_sums: bool, out: Vector
) -> None:
    """The energy of the site sums and of the patterns in these columns.

    A point ends with the projections that go to the places `targets` of the state. The others stay as they are there.
    """
    violations, shifts = trial_of(model, state), images_of(model, state)
    fill(shifts, 0.0)
    for a in range(len(points)):
        point, energy, count = points[a], 0.0, 0.0
        if has_sums:
            energy = collective(model, point, violations)
            count = violations[0]
        for k in range(len(targets)):
            state[targets[k]] = point[len(point) - len(targets) + k]
        for k in range(len(patterns)):
            energy += potential(model, state, shifts, patterns[k], violations)
            count += violations[0]
        out[a] = INFINITE if count > 0 else energy
