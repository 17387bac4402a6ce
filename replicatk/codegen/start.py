"""The start of a run at finite N."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import sympy as sp

from replicatk.codegen.flow import evaluate
from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.language import algebra
from replicatk.language.averages import average
from replicatk.language.symbols import GivenSymbol, N, SpinSymbol, StateSymbol, declared
from replicatk.semantics.limit import off_sphere
from replicatk.semantics.observables import Observable
from replicatk.semantics.parameters import Values, exact, pattern_count, real_number
from replicatk.semantics.run import Run
from replicatk.semantics.start import HiddenStart
from replicatk.semantics.system import System

# Single-precision data is this close to its sphere.
_ROUNDING = 1e-5


def starting_vectors(run: Run, arrays: Mapping[sp.Symbol, Any]) -> dict[StateSymbol, np.ndarray]:
    """Each start as an array.

    Under a multiplier it must lie on the sphere, up to rounding or to the fluctuations of a random vector, and is
    then put there exactly.
    """
    observables = [Observable(component, is_vector=True) for component in run.start.values()]
    vectors = dict(zip(run.start, evaluate(observables, run.values, arrays), strict=True))
    for state, vector in vectors.items():
        if not np.isfinite(vector).all():
            raise InvalidInput(f"the start of `{state}` comes out as NaN or infinite. Check it and its parameters.")
        if state in run.system.spheres:
            rho = float(vector @ vector) / len(vector)
            if rho == 0 or (
                abs(rho - 1) > _ROUNDING and not _is_on_sphere_in_law(run.start[state], tuple(run.values.items()))
            ):
                raise off_sphere(state, rho)
            vector /= np.sqrt(rho)
        if isinstance(state, SpinSymbol):
            vectors[state] = on_values(vector, state, run.values)
    return vectors


def on_values(vector: np.ndarray, spins: SpinSymbol, values: Values) -> np.ndarray:
    """The start of discrete spins, freed of rounding."""
    allowed = np.array([real_number(value.subs(dict(values)), f"the value `{value}`") for value in spins.values])
    nearest = allowed[np.abs(vector[:, None] - allowed).argmin(axis=1)]
    for entry in vector[~(np.abs(vector - nearest) <= _ROUNDING * np.abs(allowed).max())]:
        raise InvalidInput(
            f"the start of `{spins}` has the entry {entry:g}, but the spins take the values {spins.values}. "
            "A noisy copy of a pattern is `(xi[0] + rk.RandomVector('eta') / 2).map(sympy.sign)`."
        )
    return nearest


def starting_scalars(
    system: System, start: HiddenStart, values: Values, arrays: Mapping[sp.Symbol, Any]
) -> list[np.ndarray]:
    """The hidden variables and the memories. What has no start of its own is 0."""
    found = []
    for variable in system.scalar_variables:
        shape = tuple(pattern_count(period, values) for period in variable.symbol.periods)
        value = start.get(variable, np.zeros(shape))
        if isinstance(value, sp.Expr):
            (value,) = evaluate([Observable(value, variable.positions)], values, arrays)
        if value.shape != shape or not np.isfinite(value).all():
            raise InvalidInput(f"the start of `{variable.symbol}` must be finite and have the shape {shape}: {value}.")
        found.append(value)
    return found


@functools.lru_cache(maxsize=16)
def _is_on_sphere_in_law(start: sp.Expr, values: tuple[tuple[sp.Symbol, float], ...]) -> bool:
    if declared(GivenSymbol, start):
        return False
    try:
        rho = average(algebra.dot(start, start) / N, planar=True)
    except UnsupportedModel:
        return False
    difference = rho.subs(exact(dict(values))) - 1
    return bool(difference.is_number and abs(difference) < _ROUNDING)
