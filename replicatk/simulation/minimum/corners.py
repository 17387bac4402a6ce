"""Terms with corners. A continuous function f(z) with kinks and walls is written as

    f(z) = r(z) + Σ_k max_(low_k ≤ y ≤ high_k) y·(z − b_k),

where r has a continuous slope. A kink at b has y from 0 to the jump of the slope, an upper wall y from 0 to ∞, a lower
wall y from −∞ to 0, and an equality any y. A kink that points upwards stays in r, since no minimum sits on it.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import sympy as sp

from replicatk.errors import UnsupportedModel
from replicatk.language.functions import Grouped, corner_arguments
from replicatk.simulation.minimum.formulas import SlotFormula, SlotValues, compiled

# The point that decides which piece of a function applies, wherever the piece is then evaluated.
PROBE = sp.Dummy("probe", real=True)
# The width over which the corners that have no single argument are rounded.
WIDTH = sp.Dummy("width", positive=True)
_SWITCHES = (sp.Abs, sp.sign, sp.Heaviside, sp.Max, sp.Min, sp.Piecewise)
_STAIRS = (sp.floor, sp.ceiling, sp.Mod, sp.KroneckerDelta)
# Two values or slopes count as equal within this share of their size, which is far above their rounding.
_SAME = 1e-9
# The relative rounding of a formula or a sum: some hundreds of the last bit.
ROUNDING = 1e-13


def has_corners(formula: sp.Expr, moving: Sequence[sp.Symbol]) -> bool:
    """Whether a switch depends on the moving slots. A condition on labels alone makes no corner."""
    return bool(_switching(formula, moving)) or any(node.has(*moving) for node in formula.atoms(*_STAIRS))


def _switching(formula: sp.Expr, moving: Sequence[sp.Symbol]) -> list[sp.Expr]:
    """What changes its sign at a corner, the simplest first."""
    without_roots = formula.replace(lambda x: x.is_Pow and not x.exp.is_integer, lambda x: Grouped(x.base) ** x.exp)
    arguments = corner_arguments(without_roots) if formula.has(*_SWITCHES) else set()
    return sorted((x for x in arguments if x.has(*moving)), key=lambda x: (x.count_ops(), sp.default_sort_key(x)))


def separate_walls(formula: sp.Expr) -> list[sp.Expr]:
    """A constraint with several conditions, as a sum of constraints with one each."""
    factor, constraint = formula.as_independent(sp.Piecewise, as_Add=False)
    if isinstance(constraint, sp.Piecewise) and [value for value, _ in constraint.args] == [0, sp.oo]:
        return [factor * sp.Piecewise((0, x), (sp.oo, True)) for x in sp.And.make_args(constraint.args[0].cond)]
    if isinstance(constraint, sp.Piecewise) and [value for value, _ in constraint.args] == [sp.oo, 0]:
        return [factor * sp.Piecewise((sp.oo, x), (0, True)) for x in sp.Or.make_args(constraint.args[0].cond)]
    return [formula]


def in_one_argument(formula: sp.Expr, moving: Sequence[sp.Symbol], z: sp.Symbol) -> tuple[sp.Expr, sp.Expr] | None:
    """An argument, and the formula as a function of z = that argument alone, with corners that can be solved for."""
    candidates = [(moving[0], formula.xreplace({moving[0]: z}))] if len(moving) == 1 else []
    for switch in _switching(formula, moving)[:1]:
        argument = sp.expand_mul(switch).as_independent(*moving, as_Add=True)[1]
        candidates.append((argument, formula.subs(argument, z)))
        for slot in moving:
            if (slope := argument.diff(slot)) != 0 and not slope.has(*moving):
                solved = (z - argument.subs(slot, 0)) / slope
                candidates.append((argument, _multiplied_out(formula.xreplace({slot: solved}), slot=z)))
    return next((pair for pair in candidates if not pair[1].has(*moving) and _places(pair[1], z) is not None), None)


def _multiplied_out(formula: sp.Expr, slot: sp.Symbol) -> sp.Expr:
    sides = formula.replace(lambda x: isinstance(x, sp.Rel), lambda x: x.func(x.lhs - x.rhs, 0))
    return sides.replace(lambda x: (x.is_Add or x.is_Mul) and x.has(slot) and not x.has(sp.oo), sp.expand_mul)


def _places(formula: sp.Expr, z: sp.Symbol) -> set[sp.Expr] | None:
    """Every z at which there may be a corner. None unless each solves a linear or quadratic equation."""
    if any(node.has(z) for node in formula.atoms(*_STAIRS)):
        return None
    places = set()
    for piece in (piece for switch in _switching(formula, [z]) for piece in _pieces(switch, z)):
        polynomial = piece.as_poly(z)
        if polynomial is None or polynomial.degree() > 2:
            return None
        if polynomial.degree() == 1:
            places.add(-polynomial.nth(0) / polynomial.nth(1))
        elif polynomial.degree() == 2:
            a, b, c = polynomial.all_coeffs()
            places |= {(-b + sign * sp.sqrt(b**2 - 4 * a * c)) / (2 * a) for sign in (1, -1)}
    return {place for place in places if not place.has(sp.I)}


def _pieces(expr: sp.Expr, z: sp.Symbol) -> list[sp.Expr]:
    """The expression on each side of each of its own corners."""
    node = next((x for x in sp.preorder_traversal(expr) if isinstance(x, _SWITCHES) and x.has(z)), None)
    if node is None:
        return [expr]
    if isinstance(node, sp.Piecewise):
        sides = [value for value, _ in node.args]
    elif isinstance(node, sp.Max | sp.Min):
        sides = list(node.args)
    else:
        sides = {sp.Abs: [node.args[0], -node.args[0]], sp.sign: [1, -1], sp.Heaviside: [1, 0]}[type(node)]
    return [piece for side in sides for piece in _pieces(expr.xreplace({node: sp.sympify(side)}), z)]


def _at_probe(expr: sp.Basic, z: sp.Symbol) -> sp.Basic:
    """The piece that holds at PROBE, continued to any z."""
    if not expr.has(z) or expr == z:
        return expr
    there = expr.xreplace({z: PROBE})
    if isinstance(expr, sp.sign | sp.Heaviside | sp.Rel):
        return there
    parts = [_at_probe(argument, z) for argument in expr.args]
    if isinstance(expr, sp.Abs):
        return Grouped(parts[0] * sp.sign(expr.args[0].xreplace({z: PROBE})))
    if isinstance(expr, sp.Max | sp.Min):
        is_chosen = sp.Ge if isinstance(expr, sp.Max) else sp.Le
        arguments = [argument.xreplace({z: PROBE}) for argument in expr.args]
        conditions = [sp.And(*(is_chosen(own, x) for x in arguments[k + 1 :])) for k, own in enumerate(arguments)]
        return sp.Piecewise(*zip(parts, conditions, strict=True))
    return expr.func(*parts)


def finite_part(formula: sp.Expr) -> sp.Expr:
    """The formula without the branches that a constraint forbids."""

    def allowed(node: sp.Piecewise) -> sp.Expr:
        pieces = [piece for piece in node.args if piece.expr != sp.oo]
        return sp.Piecewise(*pieces[:-1], (pieces[-1].expr, True))

    return formula.replace(lambda x: isinstance(x, sp.Piecewise) and any(v == sp.oo for v, _ in x.args), allowed)


def violations(formula: sp.Expr) -> sp.Expr:
    """What is not 0 exactly where the formula is infinite."""
    wall = sp.Dummy(positive=True)
    return formula.xreplace({sp.oo: wall}).diff(wall)


def rounded_off(formula: sp.Expr, moving: Sequence[sp.Symbol], written: sp.Expr) -> sp.Expr:
    """With each corner rounded over WIDTH. This serves those that `in_one_argument` cannot isolate."""
    if formula.has(sp.oo):
        raise UnsupportedModel(
            f"`{written}` has a constraint on several quantities at once. Write it as a sum of constraints that each "
            "bound one, as in `Piecewise((0, u >= 1), (oo, True))`."
        )
    if any(node.has(*moving) for node in formula.atoms(sp.sign, sp.Heaviside, *_STAIRS)):
        raise jumps(written)

    def modulus(x: sp.Expr) -> sp.Expr:
        return sp.sqrt(x**2 + WIDTH**2)

    def rounded(node: sp.Expr) -> sp.Expr:
        if node.is_Pow:
            return (node.base + WIDTH**2) ** node.exp
        if isinstance(node, sp.Abs):
            return modulus(node.args[0])
        sign = 1 if isinstance(node, sp.Max) else -1
        result = node.args[0]
        for other in node.args[1:]:
            result = (result + other + sign * modulus(result - other)) / 2
        return result

    def is_corner(node: sp.Basic) -> bool:
        is_norm = node.is_Pow and node.base.is_Add and node.base.is_nonnegative and node.exp.is_integer is False
        is_rounded = node.is_Pow and node.base.has(WIDTH) and WIDTH**2 in node.base.args
        return bool((isinstance(node, sp.Abs | sp.Max | sp.Min) or (is_norm and not is_rounded)) and node.has(*moving))

    return formula.replace(is_corner, rounded)


def jumps(written: sp.Expr) -> UnsupportedModel:
    return UnsupportedModel(
        f"`{written}` jumps as the real spins move, so no descent can lower it. Use a continuous loss or penalty, a "
        "hard constraint, or discrete `rk.Spins`."
    )


class Corner(NamedTuple):
    """One term of the sum over k, with an entry for each pattern or site."""

    place: np.ndarray
    low: np.ndarray
    high: np.ndarray


class CorneredTerm:
    """A function of the slot z and of fixed slots, before it has numbers."""

    def __init__(self, formula: sp.Expr, z: sp.Symbol, written: sp.Expr) -> None:
        self.z, self.written = z, written
        self.pieces = SlotFormula(_at_probe(finite_part(formula), z), [z])
        self.forbidden = compiled(violations(formula).xreplace({z: PROBE})) if formula.has(sp.oo) else None
        self.places = [compiled(x) for x in sorted(_places(formula, z) or (), key=sp.default_sort_key)]


@dataclass
class Cornered:
    """The same in one sample. Row j of `probes` lies between the rows j − 1 and j of `places`."""

    term: CorneredTerm
    places: np.ndarray
    probes: np.ndarray
    # How much the slope rises at each place. It is 0 at a wall, beyond which the last allowed piece goes on.
    rises: np.ndarray
    corners: list[Corner]

    @classmethod
    def of(cls, term: CorneredTerm, fixed: SlotValues, count: int) -> "Cornered":
        places = _distinct(np.array([np.broadcast_to(place(fixed), count) for place in term.places]).reshape(-1, count))
        probes = _between(places)
        walls: list[Corner] = []
        if term.forbidden is not None:
            is_allowed = np.broadcast_to(term.forbidden({**fixed, PROBE: probes}) == 0, probes.shape)
            probes, walls = _confined(term, places, probes, is_allowed)
        exists = np.isfinite(places)
        finite = np.where(exists, places, 0)
        left, right = ({**fixed, term.z: finite, PROBE: side} for side in (probes[:-1], probes[1:]))

        def step(function: Callable[[SlotValues], np.ndarray]) -> np.ndarray:
            """The change across each place, and 0 where that is rounding."""
            size = abs(function({**fixed, term.z: probes, PROBE: probes})) + np.zeros_like(probes)
            change = np.where(exists & (probes[:-1] != probes[1:]), function(right) - function(left), 0)
            return np.where(abs(change) <= _SAME * np.nan_to_num(size[:-1] + size[1:], posinf=0), 0, change)

        if step(term.pieces.value).any():
            raise jumps(term.written)
        rises = step(term.pieces.slopes[term.z]) if term.pieces.slopes else np.zeros_like(places)
        if not np.isfinite(rises).all():
            raise UnsupportedModel(
                f"`{term.written}` has a cusp with an infinite slope, which holds any spin that reaches it. Round it "
                "off, as in `(x**2 + 1e-8) ** 0.25` for `sqrt(Abs(x))`."
            )
        pairs = zip(finite, np.maximum(rises, 0), strict=True)
        kinks = [Corner(place, np.zeros(count), rise) for place, rise in pairs if rise.any()]
        return cls(term, places, probes, rises, kinks + walls)

    def on_piece(self, values: SlotValues) -> tuple[SlotValues, np.ndarray, np.ndarray]:
        """The values with the probe for z, and the value and the slope of the kinks, which r lacks."""
        z = values[self.term.z]
        probe, value, slope = self.probes[0], np.zeros(len(z)), np.zeros(len(z))
        for place, beyond, rise in zip(self.places, self.probes[1:], np.maximum(self.rises, 0), strict=True):
            is_past = z > place
            probe = np.where(is_past, beyond, probe)
            value += rise * np.maximum(z - place, 0)
            slope += rise * is_past
        return {**values, PROBE: probe}, value, slope


def _distinct(places: np.ndarray) -> np.ndarray:
    """Rising along the first axis. A place that does not exist, or that comes twice, moves to +∞."""
    places = np.sort(np.where(np.isfinite(places), places, np.inf), axis=0) if len(places) > 1 else places.copy()
    places[~np.isfinite(places)] = np.inf
    places[1:][np.diff(places, axis=0) <= ROUNDING * abs(places[:-1])] = np.inf
    return np.sort(places, axis=0) if len(places) > 1 else places


def _between(places: np.ndarray) -> np.ndarray:
    """A point inside each interval. An interval that starts at +∞ repeats the one before."""
    probes = [np.where(np.isfinite(places[0]), places[0] - 1 - abs(places[0]), 0) if len(places) else np.zeros(1)]
    for left, right in itertools.pairwise([*places, np.inf]):
        inside = np.where(np.isfinite(right), (left + right) / 2, left + 1 + abs(left))
        probes.append(np.where(np.isfinite(left), inside, probes[-1]))
    return np.array(probes)


def _confined(
    term: CorneredTerm, places: np.ndarray, probes: np.ndarray, is_allowed: np.ndarray
) -> tuple[np.ndarray, list[Corner]]:
    """The probes, with those behind a wall moved inside, and the walls."""
    first, last = is_allowed.argmax(axis=0), len(probes) - 1 - is_allowed[::-1].argmax(axis=0)
    is_pinned = ~is_allowed.any(axis=0)
    is_one_point = np.isfinite(places).sum(axis=0) == 1
    if np.where(is_pinned, ~is_one_point, is_allowed.sum(axis=0) != last - first + 1).any():
        raise UnsupportedModel(
            f"`{term.written}` allows no value, or values in several separate ranges. `rk.minimize` keeps real spins "
            "within one range, or at one value."
        )
    entries, infinite = np.arange(probes.shape[1]), np.full((1, probes.shape[1]), np.inf)
    ends = np.concatenate([-infinite, places, infinite])
    lower, upper = ends[first, entries], ends[last + 1, entries]
    has_lower, has_upper = np.isfinite(lower) | is_pinned, np.isfinite(upper)
    lower = np.where(is_pinned, places[0], lower)
    walls = [
        Corner(np.where(has_lower, lower, 0), np.where(has_lower, -np.inf, 0), np.where(is_pinned, np.inf, 0)),
        Corner(np.where(has_upper, upper, 0), np.zeros(len(entries)), np.where(has_upper, np.inf, 0)),
    ]
    rows = np.clip(np.arange(len(probes))[:, None], first, np.where(is_pinned, first, last))
    return probes[rows, entries], [wall for wall in walls if (wall.low != wall.high).any()]
