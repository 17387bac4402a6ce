"""The start of a run at finite N."""

import functools
from collections.abc import Mapping

import numpy as np
import sympy as sp

from replicatk.codegen.flow import evaluate
from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.language import algebra
from replicatk.language.averages import average
from replicatk.language.nodes import Component
from replicatk.language.symbols import GivenSymbol, N, SpinSymbol, StateSymbol, declared
from replicatk.semantics.arrays import InputArray
from replicatk.semantics.limit import off_sphere
from replicatk.semantics.observables import Observable
from replicatk.semantics.parameters import Values, pattern_count, value_of, with_values
from replicatk.semantics.run import PreparedRun
from replicatk.semantics.start import HiddenStart
from replicatk.semantics.system import System

# Single-precision data is this close to its sphere.
_ROUNDING = 1e-5


def starting_vectors(run: PreparedRun, arrays: Mapping[sp.Symbol, InputArray]) -> dict[StateSymbol, np.ndarray]:
    """Each start as an array.

    Under a multiplier it must lie on the sphere, up to rounding or to the fluctuations of a random vector, and is
    then put there exactly.
    """
    vectors = {state: _entries(start, run.values, arrays) for state, start in run.start.items()}
    for state, vector in vectors.items():
        if not np.isfinite(vector).all():
            raise InvalidInput(f"the start of `{state}` comes out as NaN or infinite. Check it and its parameters.")
        if state in run.system.spheres:
            rho = float(vector @ vector) / len(vector)
            if rho == 0 or (abs(rho - 1) > _ROUNDING and not _is_on_sphere_in_law(run.start[state], run.values)):
                raise off_sphere(state, rho)
            vector /= np.sqrt(rho)
        if isinstance(state, SpinSymbol):
            vectors[state] = on_values(vector, state, run.values)
    return vectors


def _entries(vector: sp.Expr, values: Values, arrays: Mapping[sp.Symbol, InputArray]) -> np.ndarray:
    """A new array. A vector that is one of `arrays` as it stands needs no generated code."""
    if isinstance(vector, Component) and not vector.word and vector.base in arrays:
        return np.array(arrays[vector.base])
    return evaluate([Observable(vector, is_vector=True)], values, arrays)[0]


def on_values(vector: np.ndarray, spins: SpinSymbol, values: Values) -> np.ndarray:
    """The start of discrete spins, freed of rounding."""
    allowed = np.array([value_of(value, values, "the value") for value in spins.values])
    nearest = allowed[np.abs(vector[:, None] - allowed).argmin(axis=1)]
    for entry in vector[~(np.abs(vector - nearest) <= _ROUNDING * np.abs(allowed).max())]:
        raise InvalidInput(
            f"the start of `{spins}` has the entry {entry:g}, but the spins take the values {spins.values}. "
            "A noisy copy of a pattern is `(xi[0] + rk.RandomVector('eta') / 2).map(sympy.sign)`."
        )
    return nearest


def starting_scalars(
    system: System, start: HiddenStart, values: Values, arrays: Mapping[sp.Symbol, InputArray]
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


def _is_on_sphere_in_law(start: sp.Expr, values: Values) -> bool:
    rho = with_values(_mean_square(start), values)
    return bool(rho.is_number and rho.is_finite and abs(complex(rho) - 1) < _ROUNDING)


@functools.lru_cache(maxsize=64)
def _mean_square(start: sp.Expr) -> sp.Expr:
    """The mean of start·start/N over the disorder, or NaN if that is not known."""
    if declared(GivenSymbol, start):
        return sp.nan
    try:
        return average(algebra.dot(start, start) / N, planar=True)
    except UnsupportedModel:
        return sp.nan
