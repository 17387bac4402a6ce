"""ψ of one member of a channel: the trace over one replica, in given fields. At T = 0 it is a proximal map."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import sympy as sp

from replicatk.codegen.statics.translation import Translation
from replicatk.errors import UnsupportedModel
from replicatk.language.functions import as_cases
from replicatk.language.symbols import T
from replicatk.numerics.formulas import laws
from replicatk.numerics.formulas.calculus import NotDifferentiable, derivative
from replicatk.numerics.formulas.correlated import Independent, matrix
from replicatk.numerics.formulas.graph import ZERO, Formula, is_finite, marked, sqrt, total, where
from replicatk.numerics.formulas.maxima import slope_and_bend
from replicatk.numerics.formulas.pieces import inside_of, pieces_between
from replicatk.replica.matrix.members import ChannelMember, corners_of
from replicatk.semantics.channels import Entry

# For each of the outermost variables, its value and a place that tells which case of a `Piecewise` holds.
Place = tuple[tuple[Formula, Formula], ...]

# Up to this many values of the listed spins, any two can take over from one another. Beyond, only neighbours are named.
_FEW_VALUES = 6


class Kink(NamedTuple):
    """ψ turns sharply where `function` is within `width` of 0. It only tells a quadrature where to look."""

    function: Formula
    width: Formula


class Thermal:
    """`fields` has the value of each of the member's field forms, and `given` that of all else in its exponent.

    For a pattern they are the centres, and `chi` is the susceptibility of its fields.
    """

    def __init__(
        self,
        member: ChannelMember,
        given: Translation,
        fields: Sequence[Formula],
        chi: np.ndarray | None,
        is_convex: bool,
    ) -> None:
        self.member, self.is_convex, self.temperature = member, is_convex, given(T)
        self.fields = [marked(field, form) for field, form in zip(fields, member.field_forms, strict=True)]
        # Each form in terms of the channel's own fields.
        count = len(member.fields)
        self.mixing = matrix((given.each(member.forms[form][:count]) for form in member.field_forms), count)
        self._spread = None if chi is None else Independent(self.mixing, chi)
        self._given = given.extended(dict(zip(member.field_forms, self.fields, strict=True)) if member.spins else {})
        self._law = functools.cache(self._law_of_next)
        try:
            self.psi = self._psi(())
            self.slopes = [derivative(self.psi, field) for field in self.fields]
            self.curvatures = matrix([derivative(x, field) for field in self.fields] for x in self.slopes)
        except NotDifferentiable as error:
            raise UnsupportedModel(
                f"the theory needs the slope of each potential, and that of `{error}` is not known. Write it with "
                "elementary functions."
            ) from None

    def mean(self, function: sp.Expr, place: Place = ()) -> Formula:
        """The thermal mean of a function of the member's variables."""
        if len(place) < len(self.member.thermal):
            return self._law(place).mean(lambda x, inside: self.mean(function, (*place, (x, inside))))
        shapes = self.member.shapes
        if all(set(corners_of(function, x)) <= set(shape.corners) for x, shape in shapes.items()):
            return self._at(place)(as_cases(function, *shapes) if shapes else function)
        # A function with corners of its own must find its own case within each piece of the exponent.
        return self._at(tuple((x, x) for x, _ in place))(function)

    def _at(self, place: Place) -> Translation:
        variables = self.member.thermal[: len(place)]
        values, insides = ({x: pair[k] for x, pair in zip(variables, place, strict=True)} for k in (0, 1))
        return self._given.in_piece(values, insides)

    def _psi(self, place: Place) -> Formula:
        """With the outermost variables held."""
        if len(place) < len(self.member.thermal):
            return self._law(place).value
        return self._at(place)(self.member.exponent)

    def _law_of_next(self, place: Place) -> laws.IntegrationLaw:
        variable, formula = self.member.thermal[len(place)], self._at(place)
        if isinstance(variable, Entry) and variable.values:
            outcomes = [(formula(value), formula(weight)) for value, weight in variable.outcomes]
            return laws.listed(variable, lambda x, _: self._psi((*place, (x, x))), self.temperature, outcomes)
        if (pin := self.member.shapes[variable].pin) is not None:
            return laws.pinned(self._real(place), *formula.each(pin))
        return laws.real(self._real(place))

    def _real(self, place: Place) -> laws.Real:
        variable = self.member.thermal[len(place)]
        shape = self.member.shapes[variable]
        # A corner that does not exist at these parameters may be put anywhere.
        corners = [where(is_finite(corner), corner, 0) for corner in self._at(place).each(shape.corners)]
        return laws.Real(
            name=variable,
            psi=lambda x, inside: self._psi((*place, (x, inside))),
            temperature=self.temperature,
            spread=self._spread_of_next(place),
            corners=corners,
            has_known_corners=shape.has_known_corners,
            has_spikes=shape.has_spikes,
            is_concave=self.is_convex,
        )

    def _spread_of_next(self, place: Place) -> laws.Spread | None:
        """The law of a pattern's next field, given the outer ones."""
        if self._spread is None:
            return None
        surprises: list[Formula] = []
        for k, field in enumerate(self.fields[: len(place) + 1]):
            centre = field + total(self._spread.weights[k, j] * surprise for j, surprise in enumerate(surprises))
            surprises.append(place[k][0] - centre if k < len(place) else ZERO)
        return laws.Spread(centre, self._spread.variances[len(place)])

    @property
    def quadratures(self) -> int:
        """How many integrals lie within one another."""
        places = (((self.temperature, self.temperature),) * k for k in range(len(self.member.thermal)))
        return sum(laws.needs_quadrature(self._law(place)) for place in places)

    def kinks(self) -> Iterator[Kink]:
        listed = [self._given.each(x.values) for x in self.member.spins if x.values]
        places = [tuple((x, x) for x in values) for values in itertools.product(*listed)]
        if self.member.shapes:
            for place in places[: _FEW_VALUES**2]:
                yield from self._at_corners(self._real(place), bool(listed))
            return
        psis = list(map(self._psi, places))
        for first, second in itertools.combinations(psis, 2) if len(psis) <= _FEW_VALUES else itertools.pairwise(psis):
            yield Kink(first - second, 4 * self.temperature)

    def _at_corners(self, variable: laws.Real, is_mixed: bool) -> Iterator[Kink]:
        """Where the most likely value reaches a corner, or leaps over a step in the potential."""
        if is_mixed:  # a listed spin can switch a real one off, where the field on that is small
            slope, bend = slope_and_bend(variable.exponent, ZERO, ZERO, variable.name)
            yield Kink(slope, sqrt(self.temperature * abs(bend)))
        for left, right in itertools.pairwise(pieces_between(variable.corners)):
            corner, sides = right[0], (inside_of(*left), inside_of(*right))
            assert corner is not None
            for own, other in (sides, sides[::-1]):
                slope, bend = slope_and_bend(variable.exponent, corner, own, variable.name)
                width = sqrt(self.temperature * abs(bend))
                yield Kink(slope, width)
                if not self.is_convex:
                    leap = sqrt(2 * abs(bend) * (variable.psi(corner, other) - variable.psi(corner, own)))
                    yield from (Kink(slope + leap, width), Kink(slope - leap, width))
