"""The order parameters that a Hamiltonian shows, and the part of its energy that is a function of them."""

import copy
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import sympy as sp

from replicatk.codegen.statics.energy_terms import Projection, SiteSum, Walled
from replicatk.language.measures import Variable
from replicatk.language.nodes import Member
from replicatk.language.symbols import N, RandomSymbol
from replicatk.semantics.channels import SiteVector
from replicatk.semantics.laws import law_of
from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.configurations import random_spins
from replicatk.simulation.equilibrium.site_values import SiteValues
from replicatk.simulation.equilibrium.structures import Model
from replicatk.simulation.equilibrium.system import Arrays, SampledSystem

# Of each family so many patterns are followed. Three make the simplest mixture.
_PATTERNS = 3
# So many patterns are looked at for a hidden well, if they differ by their labels or teachers.
_PROBED = 8
# The vector ζ of `weighing.py`, its entry, and its pins: the site sums of ζs, s and s².
SIGNS, _SIGN = RandomSymbol("(signs)", 0, sp.Tuple(-1, 1), 0, 1), Variable("sign")
_SIGN_PIN, _MEAN_PIN, _LENGTH_PIN = _PINS = tuple(map(Variable, ("sign_pin", "mean_pin", "length_pin")))


class OrderParameters:
    """The site sums, s·s of each sphere, and the projections on the first patterns. A *point* has a value for each.

    s·s takes no part in the energy.
    """

    def __init__(self, system: SampledSystem) -> None:
        self.system, terms, layout = system, system.terms, system.layout
        self.values = SiteValues(system)
        self._sums = len(terms.sums)
        self._spheres = [k for k, prior in enumerate(layout.priors.values()) if prior.is_spherical]
        # Where those s·s lie in a point, and what they must be.
        self.norm = slice(self._sums, self._sums + len(self._spheres))
        self.norms = np.array([prior.size for prior in layout.priors.values() if prior.is_spherical])
        self._model, self._state = self._with_teachers(None)

        families = [family for family in terms.potentials if self._may_hide_a_well(family)]
        self.has_all_patterns = all(len(layout.columns[family]) <= _PATTERNS for family in families)
        patterns = [(family, k) for family in families for k in range(len(layout.columns[family]))[:_PATTERNS]]
        self._patterns = np.array([layout.columns[family][k] for family, k in patterns], dtype=np.int64)
        followed = [(projection, k) for family, k in patterns for projection in self._moving_in(family)]
        self._projections = {pair: Variable(f"followed{k}") for k, pair in enumerate(followed)}
        self.columns = np.array([layout.columns[x.family][k] for x, k in followed], dtype=np.int64)
        self._places = np.array([self._place(*pair) for pair in followed], dtype=np.int64)
        self.variables = [*terms.sums, *(Variable(f"norm{k}") for k in self._spheres), *self._projections.values()]

        parts = [(term, factor) for factor, term in _linear_parts(terms.collective.finite)]
        self._nonlinear = [term for term, _ in parts if not isinstance(term, Variable)] + [terms.collective.violations]
        for family, k in patterns:
            self._nonlinear += [term for _, term in _linear_parts(self._potential_of(family, k))]
        self.is_nonlinear = np.array([any(term.has(x) for term in self._nonlinear) for x in self.variables], dtype=bool)
        self.slopes = np.array([system.number(sum(c for term, c in parts if term == x)) for x in self.variables])
        # Some sums only count the sites that break a hard constraint.
        others = {*terms.products.values(), *_PINS}
        self.counts_violations = np.array([x in terms.sums and x not in others for x in self.variables], dtype=bool)
        self.is_pin = np.array([x in _PINS for x in self.variables], dtype=bool)
        self.is_sign_pin = np.array([x == _SIGN_PIN for x in self.variables], dtype=bool)

    def _with_teachers(self, sample: Arrays | None) -> tuple[Model, np.ndarray]:
        """A model with the labels, and a state with the projections of the teachers, if the patterns have any."""
        system = self.system
        if not any(map(self.has_teachers, system.terms.potentials)):
            return system.model_without_disorder(), np.zeros(system.layout.state_width)
        model = system.model_of(system.sample(0) if sample is None else sample)
        return model, system.states(model, random_spins(system, np.random.default_rng(0))[None])[0]

    def in_sample(self, sample: Arrays) -> "OrderParameters":
        """With the labels and the teachers of another sample than the first."""
        other = copy.copy(self)
        other._model, other._state = self._with_teachers(sample)
        return other

    def has_teachers(self, family: RandomSymbol) -> bool:
        """Whether its potential holds labels or fixed vectors."""
        terms = self.system.terms
        return bool(terms.labels_in(family)) or any(x.vector.is_fixed for x in terms.projections_in(family))

    def _moving_in(self, family: RandomSymbol) -> list[Projection]:
        return [projection for projection in self.system.terms.projections_in(family) if not projection.vector.is_fixed]

    def _place(self, projection: Projection, k: int) -> int:
        """In a state, for the pattern k."""
        layout = self.system.layout
        return (
            layout.parts.projections
            + layout.projections[projection.vector].start
            + layout.columns[projection.family][k]
        )

    def _potential_of(self, family: RandomSymbol, k: int) -> sp.Expr:
        """Of the pattern k, as a function of its order parameters."""
        terms, layout, values = self.system.terms, self.system.layout, {}
        for x in terms.projections_in(family):
            values[terms.projections[x]] = self._projections.get((x, k), sp.Float(self._state[self._place(x, k)]))
        for x in terms.labels_in(family):
            values[terms.labels[x]] = sp.Float(self._model.sites[layout.labels[x], layout.columns[x.family][k]])
        return terms.potentials[family].finite.xreplace(values)

    def _may_hide_a_well(self, family: RandomSymbol) -> bool:
        """Whether one pattern can gain more than T at an overlap that chance does not give it.

        Under a quadratic potential the gain is greatest at the pattern itself, where one replica starts anyway. A
        convex one, as most losses are, makes no well at all.
        """
        system, moving = self.system, self._moving_in(family)
        if replace(
            system.terms, strengths={}, collective=_NO_ENERGY, potentials={family: system.terms.potentials[family]}
        ).is_pairwise:
            return False
        size, steps = system.layout.sizes[family.size], np.linspace(-1, 1, 8 * system.layout.sizes[family.size] + 1)
        by_chance = np.abs(steps) < min(3 / np.sqrt(size), 0.3)
        is_biased = bool(law_of(family, system.problem.values).mean)  # chance then follows the magnetisation
        # Along each vector, and along each two of them together and against each other.
        axes = np.diag([system.layout.sizes[x.vector.size] * self._reach(x.vector) for x in moving])
        lines = [*axes, *(x + sign * y for x, y in itertools.combinations(axes, 2) for sign in (1, -1))]
        for k in range(len(system.layout.columns[family]))[: _PROBED if self.has_teachers(family) else 1]:
            for line in lines:
                terms = self.pattern_energies(family, k, dict(zip(moving, np.outer(line, steps), strict=True)))
                if np.isfinite(terms).all() and (np.diff(terms, 2) >= -1e-12 * np.abs(terms).max()).all():
                    continue
                if is_biased or terms.min() < terms[by_chance].min() - system.problem.temperature:
                    return True
        return False

    def _reach(self, vector: SiteVector) -> float:
        """About the largest overlap that it can have with a pattern."""
        prior = self.system.problem.priors.get(vector.base)
        if prior is not None and not prior.is_real:
            return float(np.abs(prior.law.values).max(initial=1))
        sites = self.system.layout.sites[vector.size]
        images = self.values.terms(self.system.rows(self.system.sample(0)))[1][
            sites, :, list(self.system.terms.vectors).index(vector)
        ]
        return float(np.abs(images[np.isfinite(images)]).max(initial=0)) or 1

    def pattern_energies(
        self, family: RandomSymbol, k: int, projections: Mapping[Projection, np.ndarray]
    ) -> np.ndarray:
        """Of the pattern k, for many values of these projections."""
        places = np.array([self._place(projection, k) for projection in projections], dtype=np.int64)
        points, column = np.column_stack(list(projections.values())), self.system.layout.columns[family][k]
        return self._energies(points, places, np.array([column], dtype=np.int64), has_sums=False)

    def _energies(self, points: np.ndarray, places: np.ndarray, columns: np.ndarray, has_sums: bool) -> np.ndarray:
        out, points = np.empty(len(points)), np.ascontiguousarray(points)
        self.system.call("energies_at", self._model, self._state.copy(), points, places, columns, has_sums, out)
        return np.where(np.isfinite(out), out, np.inf)

    def energies(self, points: np.ndarray) -> np.ndarray:
        """For points along the first axis. It is infinite where a point is forbidden, or out of the spins' reach."""
        return self._energies(points, self._places, self._patterns, has_sums=True)

    def site_terms(self, rows: np.ndarray) -> np.ndarray:
        """What a site adds to a point, by site and by joint value of its spins."""
        sums, images = self.values.terms(rows)
        norms = self.values.at_sites().transpose(1, 0, 2)[..., self._spheres] ** 2
        numbers = [list(self.system.terms.vectors).index(x.vector) for x, _ in self._projections]
        return np.concatenate([sums, norms, rows[:, None, self.columns] * images[..., numbers]], axis=2)

    def of_state(self, state: np.ndarray) -> np.ndarray:
        return np.concatenate([state[at.SUMS : at.SUMS + self._sums], self.norms, state[self._places]])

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
        (spin,) = terms.spins.values()
        pins = {_SIGN_PIN: _SIGN * spin, _MEAN_PIN: spin} | ({} if self._spheres else {_LENGTH_PIN: spin**2})
        sums = {**terms.sums, **{pin: SiteSum(function, N) for pin, function in pins.items()}}
        terms = replace(terms, sums=sums, entries={**terms.entries, _SIGN: SIGNS})
        return OrderParameters(self.system.with_vector(SIGNS, terms))

    def with_fields(self) -> tuple[SampledSystem, list[int]]:
        """The system with a field on each order parameter but s·s, and the places of those in its constants."""
        terms = self.system.terms
        sums, entries = dict(terms.sums), dict(terms.entries)
        for k, (((family, vector), position), projection) in enumerate(self._projections.items()):
            entries[Variable(f"pattern{k}")] = Member(family, position)
            sums[projection] = SiteSum(Variable(f"pattern{k}") * terms.vectors[vector], vector.size)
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
