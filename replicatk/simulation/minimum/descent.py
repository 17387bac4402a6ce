"""The minimum of one sample: real spins by their derivatives, and discrete spins one at a time, in turn."""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy.optimize
import sympy as sp

from replicatk.codegen.statics.on_arrays import Arrays, evaluate
from replicatk.errors import InvalidInput, NoSolution
from replicatk.language.symbols import StateSymbol
from replicatk.semantics.laws import law_of
from replicatk.semantics.parameters import Values, site_count, value_of
from replicatk.simulation.minimum import coordinates, guarantees, multipliers
from replicatk.simulation.minimum.corners import ROUNDING, finite_part
from replicatk.simulation.minimum.energy import EnergyAtPoint, SampleArrays, SmoothEnergy
from replicatk.simulation.minimum.flips import Flips, flip_program_for
from replicatk.simulation.minimum.graph import is_discrete, is_spherical
from replicatk.simulation.minimum.newton import Runaway
from replicatk.simulation.minimum.program import program_for

Spins = dict[StateSymbol, np.ndarray]
# Where corners were rounded off, an entry below this share of the typical spin is tried as an exact 0.
_NEARLY_ZERO = 1e-6
# At these multiples of the spins, only the term that grows fastest counts.
_FAR_AWAY = (1e4, 1e8)


@dataclass(frozen=True)
class DescentOutcome:
    spins: Spins
    # Infinite if a constraint is `broken`.
    energy: float
    is_global: bool = False
    is_converged: bool = True
    # Whether other configurations nearby have the same energy.
    is_flat: bool = False
    broken: sp.Expr | None = None


class Descent:
    """One sample. `given` holds the starts that the user chose."""

    def __init__(
        self, energy: sp.Expr, states: tuple[StateSymbol, ...], disorder: Arrays, values: Values, tolerance: float
    ) -> None:
        self.expr, self.disorder, self.values, self.tolerance = energy, disorder, values, tolerance
        self.discrete = tuple(state for state in states if is_discrete(state))
        self.real = tuple(state for state in states if not is_discrete(state))

    def run(self, given: Spins, rng: np.random.Generator) -> DescentOutcome:
        spins = {state: self._random(state, rng) for state in (*self.discrete, *self.real)} | given
        with np.errstate(all="ignore"):
            if not self.discrete:
                return self._lower_real(spins, may_start_at_zero=not given)
            while True:
                outcome = self._lower_real(spins, may_start_at_zero=False) if self.real else None
                spins = outcome.spins if outcome else spins
                flips = self._flips(spins)
                has_changed = flips.descend({s: law_of(s, self.values).values for s in self.discrete}, rng)
                if outcome is None:
                    return self._of_discrete(flips.spins)
                if not has_changed or outcome.broken is not None:
                    return replace(outcome, is_global=False, is_flat=False)
                spins = spins | flips.spins

    def _range(self, state: StateSymbol) -> tuple[float, float]:
        low, high = (
            float(end) if end.is_infinite else value_of(end, self.values, "the bound") for end in state.between
        )
        if not low < high:
            raise InvalidInput(
                f"`{state}` lies between {low:g} and {high:g}, which is no range. Raise the upper bound."
            )
        return low, high

    def _random(self, state: StateSymbol, rng: np.random.Generator) -> np.ndarray:
        size = site_count(state.size, self.values)
        if is_discrete(state):
            return law_of(state, self.values).draw(rng, size)
        low, high = self._range(state)
        if math.isfinite(low) and math.isfinite(high):
            return rng.uniform(low, high, size)
        normal = rng.standard_normal(size)
        if math.isfinite(low):
            return low + abs(normal)
        return high - abs(normal) if math.isfinite(high) else normal

    def _flips(self, spins: Spins) -> Flips:
        program = flip_program_for(self.expr, self.discrete)
        return Flips(program, SampleArrays(program.graph, {**self.disorder, **spins}, self.values), spins)

    def _by_term(self, spins: Spins, expr: sp.Expr) -> dict[sp.Expr, float]:
        return {x: float(evaluate(x, {**self.disorder, **spins}, self.values)) for x in sp.Add.make_args(expr)}

    def _of_discrete(self, spins: Spins) -> DescentOutcome:
        terms = self._by_term(spins, self.expr)
        broken = next((term for term, value in terms.items() if value == math.inf), None)
        return DescentOutcome(spins, sum(terms.values()), broken=broken)

    def _lower_real(self, spins: Spins, may_start_at_zero: bool) -> DescentOutcome:
        program = program_for(self.expr, self.real)
        sample = SampleArrays(program.graph, {**self.disorder, **spins}, self.values)
        sizes = [len(spins[state]) for state in self.real]
        low, high = np.repeat([self._range(state) for state in self.real], sizes, axis=0).T
        x = np.clip(np.concatenate([spins[state] for state in self.real]), low, high)
        energy = SmoothEnergy(program, sample)
        is_convex = guarantees.is_convex(energy, x)
        start = energy.at(np.clip(0, low, high)) if is_convex and may_start_at_zero else None
        if start is None or not np.isfinite(start.value + start.gradient).all():
            start = energy.at(x)
        if not math.isfinite(start.value):
            raise self._undefined(spins)
        try:
            bounds = scipy.optimize.Bounds(low, high) if np.isfinite([low, high]).any() else None
            found = self._minimum(start, is_convex, bounds)
        except Runaway as runaway:
            raise self._unbounded(spins | self._spins_at(energy, runaway.x)) from None

        held, point = found.held or {}, found.point
        spins = spins | {state: point.values[slot].copy() for state, slot in program.graph.spins.items()}
        for state, slot in program.graph.spins.items():
            if slot in held:  # exactly on their corners, so that zeros can be counted
                spins[state] = np.where(np.isnan(held[slot]), spins[state], held[slot])
        if found.broken is not None:
            return DescentOutcome(spins, math.inf, is_convex, broken=found.broken)
        if not is_convex:
            self._check_far_away(spins, point.exact_value)
        value = point.exact_value
        if program.is_rounded_off:
            spins, value = self._sharpened(spins)
        is_flat = found.is_converged and guarantees.is_flat(point, held)
        return DescentOutcome(spins, value, is_convex, found.is_converged, is_flat)

    def _minimum(
        self, start: EnergyAtPoint, is_convex: bool, bounds: scipy.optimize.Bounds | None
    ) -> multipliers.Minimum:
        if is_convex and coordinates.serves(start.energy):
            if (found := coordinates.minimum_of(start, self.tolerance)).is_converged:
                return found
            start = found.point
        return multipliers.minimum_of(start, self.tolerance, is_convex, bounds)

    def _spins_at(self, energy: SmoothEnergy, x: np.ndarray) -> Spins:
        values = energy.forward(x)
        return {state: values[slot] for state, slot in energy.program.graph.spins.items()}

    def _sharpened(self, spins: Spins) -> tuple[Spins, float]:
        """The spins, with exact zeros if those are no worse, and their energy with sharp corners."""
        zeros = {s: np.where(abs(spins[s]) < _NEARLY_ZERO * spins[s].std(), 0, spins[s]) for s in self.real}
        terms = finite_part(self.expr)
        before, after = (sum(self._by_term(x, terms).values()) for x in (spins, spins | zeros))
        return (spins | zeros, after) if after <= before + ROUNDING * abs(before) else (spins, before)

    def _check_far_away(self, spins: Spins, lowest: float) -> None:
        """A well may lie beside a slope without end. Look for one along the spins, a uniform vector and one site."""
        for state in self.real:
            if is_spherical(state) or np.isfinite(ends := self._range(state)).all():
                continue
            own = spins[state]
            rays = np.array([own, np.ones(len(own)), np.arange(len(own)) == 0]) * (1 + abs(own).max())
            far = np.clip(np.multiply.outer(_FAR_AWAY, np.concatenate([rays, -rays])), *ends)
            near, farther = evaluate(self.expr, {**self.disorder, **spins, state: far}, self.values)
            falls = (near < lowest) & (farther - lowest <= 2 * (near - lowest))
            if falls.any():
                raise self._unbounded(spins | {state: far[0, falls.argmax()]})

    def _unbounded(self, far: Spins) -> NoSolution:
        terms = self._by_term(far, finite_part(self.expr))
        state = max(self.real, key=lambda state: abs(far[state]).max())
        own = {term: value for term, value in terms.items() if term.has(state) and not math.isnan(value)}
        term = min(own, key=own.__getitem__, default=self.expr)
        return NoSolution(
            f"the energy has no minimum: `{term}` keeps falling as `{state}` grows. Confine `{state}` by a term that "
            "grows faster, by `between=`, or as `rk.SphericalSpins`."
        )

    def _undefined(self, spins: Spins) -> InvalidInput:
        terms = self._by_term(spins, finite_part(self.expr))
        term = next((term for term, value in terms.items() if not math.isfinite(value)), self.expr)
        return InvalidInput(
            f"`{term}` is not a finite real number at the start. Keep the spins where it is defined with `between=`, "
            "or choose a start with `initial=`."
        )
