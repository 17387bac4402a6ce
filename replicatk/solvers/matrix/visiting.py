"""Observables at a solution that the solvers for one vector have found. Its order parameters are a root here too."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from replicatk.errors import UnsupportedModel
from replicatk.language.symbols import T, n
from replicatk.semantics.parameters import Values
from replicatk.solvers.matrix.report import check_name
from replicatk.solvers.matrix.request import Request
from replicatk.solvers.matrix.system import MatrixSystem, matrix_system
from replicatk.solvers.saddle.system import described
from replicatk.solvers.solution import CONTINUOUS, MIXTURE, Solution

# The relative change of an order parameter that shows how an observable depends on it.
_NUDGE = 1e-7
# An order parameter that is 0 is changed as if it were this share of the largest.
_LEAST_SIZE = 1e-3
# The relative errors that rounding adds to an order parameter, and quadratures to an observable.
_ROUNDING, _QUADRATURE_ERROR = 1e-14, 1e-12
# The equations divide by χ, which is 0 in a frozen phase.
_LEAST_CHI = 1e-12


def with_observables(request: Request, values: Values, solution: Solution) -> Solution:
    h, found, errors, others = request.hamiltonian, dict(solution.values), dict(solution.errors), {}
    for name, scalar in request.observed:
        average = h.average_called(scalar)
        if average is None or average.key != (name, None):
            check_name(name, list(found))
        if average is None:
            others[name] = scalar
        else:
            place = () if average.position is None else average.position
            found[name], errors[name] = (np.asarray(x[average.name])[place].item() for x in (found, errors))
    if others:
        warmed = values[T] == 0 and h.constraints is h
        own = _measured(request, {**values, T: 1.0} if warmed else values, solution, others)
        found, errors = (
            part | dict(zip(others, x.tolist(), strict=True)) for part, x in zip((found, errors), own, strict=True)
        )
    parameters = {**solution.parameters, **{x.name: values[x] for x in request.parameters}}
    return replace(solution, values=found, errors=errors, parameters=parameters)


def _measured(
    request: Request, values: Values, solution: Solution, scalars: dict[str, sp.Expr]
) -> tuple[np.ndarray, np.ndarray]:
    """The error is what the errors of the order parameters make of each. For a continuous q(x) those are its steps."""
    if solution.kind == MIXTURE or (values[T] == 0 and values[n] != 0):
        raise UnsupportedModel(
            f"at {described(values)} the solution is a mixture of basins, or a limit of T = 0 at n ≠ 0. Only the site "
            "averages of the Hamiltonian can be observed there. Pass `near=` for one basin, or use a small T."
        )
    p = request.setting.rows([values])
    system = matrix_system(request.setting, request.setting.regimes(p)[0], solution.steps)
    function = system.function([system.measured.of(name, scalar) for name, scalar in scalars.items()])
    x = _unknowns(system, p[0], solution.values)
    steps = _NUDGE * np.maximum(np.abs(x), _LEAST_SIZE * np.abs(x).max())
    rows = np.hstack([x + np.vstack([0 * x, np.diag(steps)]), np.repeat(p, len(x) + 1, axis=0)])
    value, *beside = function(rows)
    if not np.isfinite(value).all():
        raise UnsupportedModel(f"the observables have no value at {described(values)}. Use a small T, or check them.")
    bounds = {name: np.asarray(error, dtype=float) for name, error in solution.errors.items()}
    if solution.kind == CONTINUOUS:  # the steps err on both sides of q(x), so that their errors cancel to first order
        bounds |= {name: bounds[name] ** 2 for name in ("q", "beta_x")}
    shifted = {name: np.asarray(solution.values[name], dtype=float) + bounds[name] for name in bounds}
    doubt = np.abs(_unknowns(system, p[0], shifted) - x) + _ROUNDING * np.abs(x)
    return value, 2 * (doubt / steps) @ np.nan_to_num(np.abs(beside - value)) + _QUADRATURE_ERROR * np.abs(value)


def _unknowns(system: MatrixSystem, p: np.ndarray, values: Mapping[str, ArrayLike]) -> np.ndarray:
    z, temperature = system.coordinates, p[0]
    x, overlaps = np.zeros(len(z.names)), np.atleast_1d(values["q"]).astype(float)
    for column, average in enumerate(system.setting.theory.unknown_averages):
        x[column] = np.ravel(values[average.name])[average.position or 0]
    (q_diag,) = np.ravel(values["q_diag"]).astype(float)
    (chi,) = np.ravel(values.get("chi", (q_diag - overlaps[-1]) / temperature if temperature else 0))
    x[system.diagonal("chi")], x[z.tilt_columns] = max(float(chi), _LEAST_CHI), values.get("beta_x", [])
    for level in range(1, system.steps + 1):
        x[system.diagonal(f"gap{level}")] = max(overlaps[level] - overlaps[level - 1], 0)
    (signal,) = system.function([z.species[0].overlaps[0][0, 0]]).at(np.append(x, p))
    x[system.diagonal("spread")] = max(overlaps[0] - signal, 0)
    return x
