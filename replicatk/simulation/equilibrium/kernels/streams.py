"""Random numbers from the counter-based stream, so that every backend gets the same ones.

Each chain has a row of its own, `rng`, which holds a supply of uniform numbers and their logarithms. A GPU's compiler
may take the parts of an expression in any order, so no expression draws twice.
"""

from replicatk.numerics.portable import Vector, inlined, sqrt
from replicatk.simulation.equilibrium.kernels.words import cos, normals, uniforms, vector_log
from replicatk.simulation.equilibrium.structures import CHAIN, DRAWS, KEY, LEFT, LOGARITHMS, SUPPLY, UNIFORMS

_FULL_TURN = 6.283185307179586


def _refill(rng: Vector) -> None:
    uniforms(int(rng[KEY]), int(rng[CHAIN]), int(rng[DRAWS]), 0, rng[UNIFORMS:LOGARITHMS])
    vector_log(rng[UNIFORMS:LOGARITHMS], rng[LOGARITHMS:])
    rng[DRAWS] += 1


@inlined
def next_place(rng: Vector) -> int:
    """The place in the supply of a number that has not been used."""
    place = int(rng[LEFT]) - 1
    if place < 0:
        _refill(rng)
        place = SUPPLY - 1
    rng[LEFT] = place
    return place


def random(rng: Vector) -> float:
    """Uniform between 0 and 1, and never either."""
    return rng[UNIFORMS + next_place(rng)]


def exponential(rng: Vector) -> float:
    return -rng[LOGARITHMS + next_place(rng)]


def gaussian(rng: Vector) -> float:
    radius = sqrt(2 * exponential(rng))
    return radius * cos(_FULL_TURN * random(rng))


def fill_with_gaussians(rng: Vector, out: Vector) -> None:
    normals(int(rng[KEY]), int(rng[CHAIN]), int(rng[DRAWS]), 0, 1.0, out)
    rng[DRAWS] += 1
