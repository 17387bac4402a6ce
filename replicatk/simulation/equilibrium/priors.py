"""What one vector of spins is summed or integrated over, at given parameters."""

from typing import NamedTuple

import numpy as np

from replicatk.codegen.statics.energy_source import is_spherical
from replicatk.errors import InvalidInput
from replicatk.language.symbols import SpinSymbol, StateSymbol
from replicatk.semantics.laws import Law, law_of
from replicatk.semantics.parameters import Values, site_count, value_of

# Real spins are kept this share of their unit inside their bounds, where the energy may be singular.
_MARGIN = 1e-6


class SpinPrior(NamedTuple):
    """Discrete spins have a `law`. The others lie on a sphere, or have the Lebesgue measure from `low` to `high`."""

    size: int
    law: Law
    is_spherical: bool
    low: float
    high: float

    @property
    def is_discrete(self) -> bool:
        return len(self.law.values) > 0

    @property
    def is_real(self) -> bool:
        return not self.is_discrete and not self.is_spherical

    @property
    def is_unbounded(self) -> bool:
        return self.is_real and not np.isfinite(self.high - self.low)

    @property
    def is_symmetric(self) -> bool:
        return self.law.is_symmetric and self.low == -self.high

    @property
    def middle(self) -> float:
        """The mean of a spin without any energy. Where there is none, the point of the range that is closest to 0."""
        if self.is_unbounded:
            return float(np.clip(0, self.low, self.high))
        return (self.low + self.high) / 2 if self.is_real else self.law.mean

    def nearest(self, vectors: np.ndarray, unit: float) -> np.ndarray:
        """The closest configurations that these spins can take. `unit` is the typical size of a real one."""
        if self.is_discrete:
            return self.law.values[np.abs(vectors[..., None] - self.law.values).argmin(axis=-1)]
        if self.is_spherical:
            return vectors * np.sqrt(self.size) / np.linalg.norm(vectors, axis=-1, keepdims=True)
        return np.clip(vectors, self.low + _MARGIN * unit, self.high - _MARGIN * unit)

    def draw(self, rng: np.random.Generator, unit: float) -> np.ndarray:
        if not self.is_real:
            return self.nearest(self.law.draw(rng, self.size), unit)
        # Gaussian about the middle, and mirrored at a bound. Between two bounds that is about uniform.
        steps = unit * rng.standard_normal(self.size)
        is_outside = (self.middle + steps < self.low) | (self.middle + steps > self.high)
        return self.nearest(self.middle + np.where(is_outside, -steps, steps), unit)


def prior_of(state: StateSymbol, values: Values) -> SpinPrior:
    size = site_count(state.size, values)
    law = law_of(state, values) if isinstance(state, SpinSymbol) else Law(np.empty(0), np.empty(0))
    if len(set(law.values)) < len(law.values):
        raise InvalidInput(f"the values of `{state}` come out as {law.values}. Make them differ.")
    low, high = (float(end) if end.is_infinite else value_of(end, values, "the bound") for end in state.between)
    if not low < high:
        raise InvalidInput(f"the range of `{state}` comes out as ({low:g}, {high:g}). Make the first bound the lower.")
    return SpinPrior(size, law, is_spherical(state), low, high)
