"""Random numbers from the counter-based stream, so that every backend gets the same ones.

Each chain has a row of its own, `rng`, which holds a supply of uniform numbers and their logarithms. A GPU's compiler
may take the parts of an expression in any order, so no expression draws twice.
"""

from replicatk.numerics.portable import Vector, each, inlined, sqrt
from replicatk.simulation.equilibrium.kernels.words import cos, normals, uniforms, vector_log
from replicatk.simulation.equilibrium.structures import (
    CHAIN,
    DRAWS,
    HAS_ODDS,
    KEY,
    LEFT,
    LOGARITHMS,
    ODDS,
    SUPPLY,
    UNIFORMS,
)

_FULL_TURN = 6.283185307179586


def _refill(rng: Vector) -> None:
    uniforms(int(rng[KEY]), int(rng[CHAIN]), int(rng[DRAWS]), 0, rng[UNIFORMS:LOGARITHMS])
    vector_log(rng[UNIFORMS:LOGARITHMS], rng[LOGARITHMS:ODDS])
    rng[DRAWS] += 1
    rng[HAS_ODDS] = 0


@inlined
def place_after(place: int, rng: Vector) -> int:
    """The supply is used from its end. A loop may keep the place itself, and store it in `LEFT` when it is done."""
    if place == 0:
        _refill(rng)
        return SUPPLY - 1
    return place - 1


@inlined
def next_place(rng: Vector) -> int:
    """The place in the supply of a number that has not been used."""
    place = place_after(int(rng[LEFT]), rng)
    rng[LEFT] = place
    return place


def random(rng: Vector) -> float:
    """Uniform between 0 and 1, and never either."""
    return rng[UNIFORMS + next_place(rng)]


def exponential(rng: Vector) -> float:
    return -rng[LOGARITHMS + next_place(rng)]


def _fill_odds(rng: Vector) -> None:
    odds = rng[ODDS:]
    for k in each(SUPPLY):
        odds[k] = 1 / rng[UNIFORMS + k] - 1
    vector_log(odds, odds)
    rng[HAS_ODDS] = 1


@inlined
def allowance(is_heat_bath: bool, rng: Vector, place: int) -> float:
    """A move is taken if it costs less: with the probability 1/(1 + e^cost), or by Metropolis min(1, e^−cost)."""
    if not is_heat_bath:
        return -rng[LOGARITHMS + place]
    if rng[HAS_ODDS] == 0:
        _fill_odds(rng)
    return rng[ODDS + place]


def gaussian(rng: Vector) -> float:
    radius = sqrt(2 * exponential(rng))
    return radius * cos(_FULL_TURN * random(rng))


def fill_with_gaussians(rng: Vector, out: Vector) -> None:
    normals(int(rng[KEY]), int(rng[CHAIN]), int(rng[DRAWS]), 0, 1.0, out)
    rng[DRAWS] += 1
