"""The start of a run at finite N."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import sympy as sp

from replicatk.codegen.kernel import evaluate
from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.language import algebra
from replicatk.language.averages import average
from replicatk.language.symbols import GivenSymbol, N, StateSymbol, declared
from replicatk.semantics.limit import off_sphere
from replicatk.semantics.parameters import exact
from replicatk.semantics.run import Observable, Run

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
        if state in run.model.system.spheres:
            rho = float(vector @ vector) / len(vector)
            if rho == 0 or (abs(rho - 1) > _ROUNDING and not _is_on_sphere_in_law(run, state)):
                raise off_sphere(state, rho)
            vector /= np.sqrt(rho)
    return vectors


def _is_on_sphere_in_law(run: Run, state: StateSymbol) -> bool:
    start = run.start[state]
    if declared(GivenSymbol, start):
        return False
    try:
        rho = average(algebra.dot(start, start) / N, planar=True)
    except UnsupportedModel:
        return False
    difference = rho.subs(exact(run.values)) - 1
    return bool(difference.is_number and abs(difference) < _ROUNDING)
