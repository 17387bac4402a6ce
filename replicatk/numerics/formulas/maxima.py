"""The highest point of a function of one variable, as a formula that has the right slope in whatever else it holds."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from replicatk.numerics.formulas import averages
from replicatk.numerics.formulas.calculus import derivative
from replicatk.numerics.formulas.graph import (
    INFINITE,
    NOT_A_NUMBER,
    Formula,
    equal,
    held,
    marked,
    maximum,
    minimum,
    where,
)
from replicatk.numerics.formulas.pieces import Piecewise, inside_of, pieces_between
from replicatk.numerics.formulas.polynomials import parabola

# A function has jumped at a corner if it differs by more than this share of its size, which rounding cannot do.
_JUMP = 1e-9
# A Newton step from a peak that is longer than this share of the width shows that the peak is a corner.
_AT_A_CORNER = 1e-8


class Extremum(NamedTuple):
    """A function has this `value` at the `place`, in the cases that hold at the place `inside`."""

    value: Formula
    place: Formula
    inside: Formula

    def mean(self, function: Piecewise) -> Formula:
        return function(self.place, self.inside)


def highest(points: Sequence[Extremum]) -> Extremum:
    """A value that is NaN wins, so that it is not lost."""
    best, *others = points
    for point in others:
        is_higher = (point.value > best.value) + (1 - equal(point.value, point.value))
        best = Extremum(*(where(is_higher, new, old) for new, old in zip(point, best, strict=True)))
    return best


def slope_and_bend(psi: Piecewise, place: Formula, inside: Formula, name: Hashable) -> tuple[Formula, Formula]:
    x = marked(place, (name, "probe"))
    slope = derivative(psi(x, inside), x)
    return slope, derivative(slope, x)


def over_pieces(
    psi: Piecewise, corners: Sequence[Formula], guess: Formula, name: Hashable, has_spikes: bool
) -> Extremum:
    """Between its corners ψ must be concave, or a parabola. With spikes, a corner may have a value of its own."""
    points = [_within(psi, low, high, guess, name) for low, high in pieces_between(corners)]
    best = highest(points + [Extremum(psi(x, x), x, x) for x in corners if has_spikes])
    if not corners:
        return best
    # At a jump the higher side counts. Elsewhere an average is taken in the cases of the place itself.
    has_jumped = psi(best.place, best.place) < best.value - _JUMP * abs(best.value)
    return best._replace(inside=where(has_jumped, best.inside, best.place))


def _within(psi: Piecewise, low: Formula | None, high: Formula | None, guess: Formula, name: Hashable) -> Extremum:
    x, inside = averages.variable((name, "sought")), inside_of(low, high)
    lowest = -INFINITE if low is None else low
    highest = INFINITE if high is None else high
    is_allowed = psi(inside, inside) > -INFINITE if low or high else None
    if (quadratic := parabola(psi(x, inside), x)) is not None:
        _, slope, bend = quadratic
        place = where(bend < 0, -slope / bend, where(slope + bend * inside > 0, INFINITE, -INFINITE))
        if low is None or high is None:
            place = where(bend > 0, NOT_A_NUMBER, place)
    else:
        # The search is skipped where ψ falls from the lower end, or rises up to the upper one.
        start, end = lowest, highest
        if low is not None:
            end = where(slope_and_bend(psi, low, inside, name)[0] < 0, low, end)
        if high is not None:
            start = where(slope_and_bend(psi, high, inside, name)[0] > 0, high, start)
        if is_allowed is not None:
            start, end = where(is_allowed, start, inside), where(is_allowed, end, inside)
        fall = -derivative(psi(x, inside), x)
        root = averages.root_of(x, fall, derivative(fall, x), start, end, guess)
        place = root + _newton_step(psi, root, inside, name)
        place = where(start < end, place, start) if low or high else place
    place = place if low is None else maximum(place, low)
    place = place if high is None else minimum(place, high)
    place = place if is_allowed is None else where(is_allowed, place, inside)
    return Extremum(psi(place, inside), place, inside)


def _newton_step(psi: Piecewise, place: Formula, inside: Formula, name: Hashable) -> Formula:
    """From a maximum it is all but 0, and its derivatives are how the maximum moves."""
    slope, bend = slope_and_bend(psi, place, inside, name)
    return -slope / bend


def anywhere(psi: Piecewise, corners: Sequence[Formula], centre: Formula, width: Formula, name: Hashable) -> Extremum:
    """For any ψ, by a search around the centre."""
    x = averages.variable((name, "sought"))
    found = held(averages.peak(x, psi(x, x), derivative(psi(x, x), x), centre, width, corners).mean(x))
    step = _newton_step(psi, found, found, name)
    place = where(abs(step) < _AT_A_CORNER * (width + abs(found)), found + step, found)
    return Extremum(psi(place, found), place, found)
