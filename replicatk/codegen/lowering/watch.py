"""The arguments of a model's nonlinear functions, which `rates` hands to the integrator so that no step skips a drive.

`numerics/integrator/drives.py` has the method. This file has all that it needs to know of each function: whether it
switches, and otherwise over what range of its argument it turns.
"""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import sympy as sp
from sympy.codegen.cfunctions import log1p

from replicatk.codegen.lowering.program import (
    SITE,
    SITES,
    ArgumentWatch,
    Array,
    Assign,
    Load,
    Statement,
    axes_of,
    operands,
)
from replicatk.language.symbols import t
from replicatk.numerics.floats import TINY
from replicatk.numerics.integrator.run import FLOOR, SMOOTH, SWITCH, UNLOCATED

# The room (a, b, c, bend) of `drives.smooth_load`. In each, six nodes follow the function and a product of a few such.
# An exponential turns within a few units. Where it is large or small, a power may balance it into a pulse whose width
# is the root of the exponent. It has underflowed or overflowed beyond 700.
_EXPONENTIAL = (4.0, 0.25, 700.0, math.inf)
# A power of a sum of exponentials is one exponential as long as its logarithm is straight. A base that dips towards 0
# between two nodes bends that by more than twice as much as this allows.
_STRAIGHT_EXPONENT = (4.0, 0.25, 700.0, 0.7)
_SIGMOID = (2.0, 0.6, math.inf, math.inf)
_PERIODIC = (2.0, 0.0, math.inf, math.inf)
_ROOMS = {
    **dict.fromkeys((sp.exp, sp.sinh, sp.cosh, sp.sech, sp.csch), _EXPONENTIAL),
    **dict.fromkeys((sp.tanh, sp.coth, sp.erf, sp.erfc, sp.atan, sp.asinh, log1p), _SIGMOID),
    **dict.fromkeys((sp.sin, sp.cos, sp.tan, sp.cot, sp.sec, sp.csc, sp.sinc, sp.gamma), _PERIODIC),
}
# The nodes of a step follow a polynomial up to about this degree.
_LOW_POWER = 8

Room = tuple[float, float, float, float]
_NO_ROOM: Room = (0.0, 0.0, 0.0, 0.0)
# The kind, the argument and the room.
_Way = tuple[int, sp.Expr, Room]


class _Origin(NamedTuple):
    """What a value depends on: time, the state, the state at its own site, and how many watched functions deep.

    `is_exponential` says that one of those functions is an exponential. The arguments in `waiting` are watched only
    if the value goes into a function that can be narrow.
    """

    has_time: bool = False
    has_state: bool = False
    has_own_site: bool = False
    depth: int = 0
    is_exponential: bool = False
    waiting: tuple[tuple[sp.Expr, ArgumentWatch], ...] = ()


def watched_arguments(
    statements: Sequence[Statement], moving: Collection[Array], constant: Collection[Array]
) -> dict[sp.Expr, list[ArgumentWatch]]:
    """Each argument that changes, with the ways in which it is watched. `constant` holds what only seems to change."""
    origins = {array: _Origin(has_state=True, has_own_site=SITES in array.extents) for array in moving}
    found: dict[sp.Expr, list[ArgumentWatch]] = {}

    def traced(expr: sp.Basic) -> _Origin:
        if isinstance(expr, Load):
            return _joined([origins.get(expr.array, _Origin()), *map(traced, expr.subscripts)])
        origin = _joined([_Origin(has_time=expr == t), *map(traced, expr.args)])
        if not (origin.has_time or origin.has_state) or not (ways := list(_arguments(expr, origin.is_exponential))):
            return origin
        waiting: list[tuple[sp.Expr, ArgumentWatch]] = []
        for kind, argument, room in _over_sites(expr, ways, origin.has_own_site):
            watch = ArgumentWatch(
                kind, origin.depth, room, origin.has_state, SITE in axes_of(argument), origin.has_own_site
            )
            if origin.has_own_site and not _can_be_narrow(expr):
                waiting.append((argument, watch))
            else:
                add(argument, watch)
        for argument, watch in origin.waiting if _can_be_narrow(expr) else ():
            add(argument, watch)
        is_exponential = origin.is_exponential or _ROOMS.get(type(expr)) == _EXPONENTIAL
        return origin._replace(
            depth=origin.depth + 1, is_exponential=is_exponential, waiting=(*origin.waiting, *waiting)
        )

    def add(argument: sp.Expr, watch: ArgumentWatch) -> None:
        if watch not in found.setdefault(argument, []):
            found[argument].append(watch)

    for statement in statements:
        read = [statement.value] if isinstance(statement, Assign) else operands(statement)
        origin = _joined(list(map(traced, read)))
        if statement.target.array not in constant:
            if SITE not in axes_of(statement.target):  # a sum over the sites
                origin = origin._replace(has_own_site=False, waiting=())
            origins[statement.target.array] = origin
    return found


def _joined(origins: Sequence[_Origin]) -> _Origin:
    return _Origin(
        any(origin.has_time for origin in origins),
        any(origin.has_state for origin in origins),
        any(origin.has_own_site for origin in origins),
        max((origin.depth for origin in origins), default=0),
        any(origin.is_exponential for origin in origins),
        tuple(dict.fromkeys(pair for origin in origins for pair in origin.waiting)),
    )


def _can_be_narrow(node: sp.Basic) -> bool:
    """A sine, a root or a logarithm of a site's own state has no narrow feature, unless a further function makes one.

    To watch it would stop the run whenever one of the sites passes 0, and limit the step where all of them rotate.
    """
    if isinstance(node, sp.Pow):
        return not (node.exp.is_number and 0 < node.exp <= _LOW_POWER)
    return not isinstance(node, sp.sin | sp.cos | sp.log)


def _over_sites(node: sp.Basic, ways: Sequence[_Way], has_own_site: bool) -> Iterator[_Way]:
    """Finding the crossing of each site would take O(N) steps. That pays only for jumps that the site does not time."""
    is_corner = isinstance(node, sp.Abs | sp.Max | sp.Min)
    for kind, argument, room in ways:
        if kind == SWITCH and (has_own_site or (is_corner and SITE in axes_of(argument))):
            yield UNLOCATED, argument, room
        elif kind == FLOOR and has_own_site:
            yield SMOOTH, sp.pi * argument, _PERIODIC
            yield UNLOCATED, sp.sin(sp.pi * argument), room
        else:
            yield kind, argument, room


def _arguments(node: sp.Basic, is_exponential: bool) -> Iterator[_Way]:
    """Each way in which a function can turn."""
    if type(node) in _ROOMS:
        yield SMOOTH, node.args[0], _ROOMS[type(node)]
    elif isinstance(node, sp.log):
        yield SMOOTH, *_ratio(node.args[0], 1, is_exponential)
    elif isinstance(node, sp.Pow):
        yield from ((SMOOTH, argument, room) for argument, room in _of_power(node.base, node.exp, is_exponential))
    elif isinstance(node, sp.Heaviside | sp.sign | sp.Abs | sp.atan2):
        yield SWITCH, node.args[0], _NO_ROOM
    elif isinstance(node, sp.Rel | sp.Max | sp.Min):
        yield from ((SWITCH, first - second, _NO_ROOM) for first, second in itertools.combinations(node.args, 2))
    elif isinstance(node, sp.floor):
        yield FLOOR, node.args[0], _NO_ROOM
    elif isinstance(node, sp.ceiling):
        yield FLOOR, -node.args[0], _NO_ROOM
    elif isinstance(node, sp.Mod):
        yield FLOOR, node.args[0] / node.args[1], _NO_ROOM


def _ratio(base: sp.Expr, power: float, is_exponential: bool) -> tuple[sp.Expr, Room]:
    """A power has no scale. Its base may change by the factor that changes it tenfold, and at most by 10.

    An exponential would run through 600 such steps on its way to overflow, so there the logarithm is watched.
    """
    power = max(1.0, abs(power))
    if is_exponential:
        return power * sp.log(sp.Abs(base)), _STRAIGHT_EXPONENT
    return base, (TINY, 1 - 10 ** (-1 / power), math.inf, math.inf)


def _of_power(base: sp.Expr, exponent: sp.Expr, is_exponential: bool) -> Iterator[tuple[sp.Expr, Room]]:
    if exponent.has(t, Load):
        yield exponent * sp.log(sp.Abs(base)), _EXPONENTIAL
        return
    if exponent.could_extract_minus_sign() or (exponent.is_number and not (exponent % 1).is_zero):
        yield _ratio(base, float(exponent) if exponent.is_number else 1, is_exponential)
    if not exponent.is_number or exponent > _LOW_POWER:
        # This is the logarithm of the power where the base is near 1, which is where a high power turns.
        yield exponent * sp.log((1 + base**2) / 2), _EXPONENTIAL
