"""The order parameters that a Hamiltonian shows, and the part of its energy that is a function of them."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import sympy as sp

from replicatk.codegen.statics.energy_terms import PROJECTION, SPIN, Walled
from replicatk.language.measures import Variable
from replicatk.language.nodes import Member
from replicatk.language.symbols import RandomSymbol
from replicatk.semantics.laws import law_of
from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.system import System

# Of each family so many patterns are followed. Three make the simplest mixture.
_PATTERNS = 3
# Stands in for the values of a spin on the sphere. It resolves the spread of a spin up to q = 0.995.
_SPHERE = np.linspace(-4, 4, 65)
# The vector ζ of `weighing.py`, and what a site adds to each of its pins.
SIGNS, _SIGN = RandomSymbol("(signs)", 0, sp.Tuple(-1, 1), 0, 1), Variable("sign")
_PINS = {Variable("sign_pin"): _SIGN * SPIN, Variable("mean_pin"): SPIN, Variable("length_pin"): SPIN**2}


class OrderParameters:
    """The site sums, then the projections on the first patterns. A *point* has a value for each of them.

    On the sphere a point has s·s between the two. It takes no part in the energy.
    """

    def __init__(self, system: System) -> None:
        self.system, terms = system, system.terms
        self.is_spherical = not len(system.values)
        self.values = _SPHERE if self.is_spherical else system.values
        self.log_prior = -(_SPHERE**2) / 2 if self.is_spherical else system.log_prior
        self._model = system.model(np.empty((0, 0)), np.empty((0, 0)), np.empty((0, system.vectors)))
        self._sums = len(terms.sums)
        # Where s·s lies in a point, if it does.
        self.norm = slice(self._sums, self._sums + self.is_spherical)
        families = [family for family in terms.potentials if self._may_hide_a_well(family)]
        self.patterns = [
            Member(family, k) for family in families for k in range(len(system.columns[family]))[:_PATTERNS]
        ]
        self.has_all_patterns = all(len(system.columns[family]) <= _PATTERNS for family in families)
        self.columns = np.array([system.column(pattern) for pattern in self.patterns], dtype=np.int64)
        self._projections = [Variable(f"projection{k}") for k in range(len(self.patterns))]
        self.variables = [*terms.sums, *[Variable("norm")] * self.is_spherical, *self._projections]

        parts = [(term, factor) for factor, term in _linear_parts(terms.collective.finite)]
        self._nonlinear = [term for term, _ in parts if not isinstance(term, Variable)] + [terms.collective.violations]
        for pattern, projection in zip(self.patterns, self._projections, strict=True):
            potential = terms.potentials[pattern.family].finite.xreplace({PROJECTION: projection})
            self._nonlinear += [term for _, term in _linear_parts(potential)]
        self.is_nonlinear = np.array([any(term.has(x) for term in self._nonlinear) for x in self.variables], dtype=bool)
        self.slopes = np.array([system.number(sum(c for term, c in parts if term == x)) for x in self.variables])
        # Some sums only count the sites that break a hard constraint.
        others = {*terms.products.values(), *_PINS}
        self.counts_violations = np.array([x in terms.sums and x not in others for x in self.variables], dtype=bool)
        self.is_pin = np.array([x in _PINS for x in self.variables], dtype=bool)
        self.is_sign_pin = np.array([x in _PINS and _PINS[x].has(_SIGN) for x in self.variables], dtype=bool)

    def _may_hide_a_well(self, family: RandomSymbol) -> bool:
        """Whether one pattern can gain more than T at an overlap that chance does not give it.

        Under a quadratic potential the gain is greatest at the pattern itself, where one replica starts anyway.
        """
        system, potential = self.system, self.system.terms.potentials[family]
        if replace(system.terms, strengths={}, collective=_NO_ENERGY, potentials={family: potential}).is_quadratic:
            return False
        if law_of(family, system.problem.values).mean:  # the overlap by chance then follows the magnetisation
            return True
        overlaps = np.linspace(-1, 1, 8 * system.size + 1) * np.abs(system.values).max(initial=1)
        terms = self.pattern_energies(system.columns[family].start, system.size * overlaps)
        by_chance = np.abs(overlaps) < min(3 / np.sqrt(system.size), 0.3) * overlaps[-1]
        return bool(terms.min() < terms[by_chance].min() - system.problem.temperature)

    def pattern_energies(self, column: int, projections: np.ndarray) -> np.ndarray:
        return self._energies(projections[:, None], np.array([column], dtype=np.int64), has_sums=False)

    def _energies(self, points: np.ndarray, columns: np.ndarray, has_sums: bool = True) -> np.ndarray:
        out = np.empty(len(points))
        self.system.call("terms", "energies", self._model, np.ascontiguousarray(points), columns, has_sums, out)
        return np.where(np.isfinite(out), out, np.inf)

    def energies(self, points: np.ndarray) -> np.ndarray:
        """For points along the first axis. It is infinite where a point is forbidden, or out of the spins' reach."""
        return self._energies(points, self.columns)

    def site_terms(self, rows: np.ndarray, spins: np.ndarray) -> np.ndarray:
        """What a site adds to a point, by row of entries and by spin."""
        sums = np.empty((len(rows), len(spins), self._sums))
        self.system.call("terms", "site_terms_at", self._model, np.ascontiguousarray(rows), spins, sums)
        norm = np.broadcast_to(spins[:, None] ** 2, (len(rows), len(spins), int(self.is_spherical)))
        return np.concatenate([sums, norm, rows[:, None, self.columns] * spins[:, None]], axis=2)

    def of_state(self, state: np.ndarray) -> np.ndarray:
        sums, projections = state[at.SUMS : at.SUMS + self._sums], state[at.SUMS + self._sums :]
        return np.concatenate([sums, [self.system.size] * self.is_spherical, projections[self.columns]])

    @functools.cached_property
    def arguments(self) -> list[Callable[[np.ndarray], np.ndarray]]:
        """For each term with functions or conditions: the sum of the squares of the polynomials in them.

        A well can be too narrow for any grid. But it lies where these vanish, and they are smooth.
        """
        groups = [tuple(dict.fromkeys(_arguments(term))) for term in self._nonlinear]
        groups += [(argument,) for group in groups for argument in group]
        squares = [sum(argument**2 for argument in group) for group in dict.fromkeys(groups) if group]
        functions = [sp.lambdify([self.variables], self.system.at_point(x), dummify=True) for x in squares]
        return [lambda points, function=function: function(points.T) for function in functions]  # type: ignore[misc]

    def with_pins(self) -> "OrderParameters":
        """With the pins as further site sums, which take no part in the energy. The sphere needs none for s·s."""
        terms = self.system.terms
        pins = {pin: g for pin, g in _PINS.items() if not (self.is_spherical and g == SPIN**2)}
        terms = replace(terms, sums={**terms.sums, **pins}, entries={**terms.entries, _SIGN: SIGNS})
        return OrderParameters(self.system.with_vector(SIGNS).with_terms(terms, [])[0])

    def with_fields(self) -> tuple[System, list[int]]:
        """The system with a field on each order parameter but s·s, and the places of those in its constants."""
        terms = self.system.terms
        sums, entries = dict(terms.sums), dict(terms.entries)
        for k, (pattern, projection) in enumerate(zip(self.patterns, self._projections, strict=True)):
            entries[Variable(f"pattern{k}")] = pattern
            sums[projection] = Variable(f"pattern{k}") * SPIN
        fields = [sp.Dummy(f"field{k}") for k in range(len(sums))]
        energy = terms.collective.finite + sum(field * x for field, x in zip(fields, sums, strict=True))
        collective = Walled(energy, terms.collective.violations)
        return self.system.with_terms(replace(terms, sums=sums, entries=entries, collective=collective), fields)


_NO_ENERGY = Walled(sp.S.Zero, sp.S.Zero)


def _linear_parts(expr: sp.Expr) -> Iterator[tuple[sp.Expr, sp.Expr]]:
    """Pairs of a constant and the function of the order parameters that it multiplies."""
    for term in (term for term in sp.Add.make_args(expr) if term.has(Variable)):
        constant, varying = term.as_independent(Variable, as_Add=False)
        parts = _linear_parts(varying) if varying.is_Add else [(sp.S.One, varying)]
        yield from ((constant * inner, part) for inner, part in parts)


def _arguments(expr: sp.Basic, is_inside: bool = False) -> Iterator[sp.Expr]:
    """The polynomials that stand inside a function, a condition, a root or a denominator."""
    if not expr.has(Variable):
        return
    if isinstance(expr, sp.Rel):
        yield from _arguments(expr.lhs - expr.rhs, True)
    elif isinstance(expr, sp.Piecewise):
        for value, condition in expr.args:
            yield from (*_arguments(value), *_arguments(condition))
    elif _is_polynomial(expr):
        yield from [expr] if is_inside else []
    else:
        is_arithmetic = expr.is_Add or expr.is_Mul
        for argument in expr.args:
            yield from _arguments(argument, not is_arithmetic)


def _is_polynomial(expr: sp.Basic) -> bool:
    if isinstance(expr, Variable) or not expr.has(Variable):
        return True
    is_power = expr.is_Pow and expr.exp.is_Integer and expr.exp > 0
    return bool(expr.is_Add or expr.is_Mul or is_power) and all(map(_is_polynomial, expr.args))
