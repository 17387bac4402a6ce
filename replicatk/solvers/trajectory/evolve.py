"""`rk.evolve`: the theory's trajectory."""

from typing import Any

import numpy as np
import xarray as xr

from replicatk.dynamics.closing import longest_word
from replicatk.dynamics.hierarchy import Hierarchy
from replicatk.dynamics.lanczos import LanczosClosure
from replicatk.dynamics.spin_flow import SpinFlow, check_finitely_many
from replicatk.errors import IntegrationError, InvalidInput, TruncationError, UnsupportedModel
from replicatk.language import symbols
from replicatk.semantics.model import Model
from replicatk.semantics.parameters import tolerance
from replicatk.semantics.results import dataset, dimensions
from replicatk.semantics.run import Run, prepare
from replicatk.semantics.sources import sources
from replicatk.semantics.spin_dynamics import SpinDynamics
from replicatk.solvers.trajectory.infinite import lanczos_problem
from replicatk.solvers.trajectory.problem import Problem
from replicatk.solvers.trajectory.refinement import refine
from replicatk.solvers.trajectory.sample import sample_problem
from replicatk.solvers.trajectory.spins import spin_problem
from replicatk.solvers.trajectory.truncated import ADVICE, hierarchy_problem

Theory = Model | Hierarchy | LanczosClosure | SpinFlow


def evolve(
    model: Theory,
    *,
    t: Any,
    initial: Any,
    tol: float = 1e-8,
    observe: Any = None,
    disorder: Any = None,
    N: int | None = None,
    backend: str = "numba",
    progress: bool | None = None,
    params: Any = None,
    **parameters: Any,
) -> xr.Dataset:
    """Solve the overlap equations from time 0, and record overlaps, multipliers, hidden variables and `observe`.

    N is infinite, unless `disorder` gives all the disorder of one sample. For a `Dynamics` the Lanczos closure is
    deepened until two depths agree to `tol`. A closed system is solved as it stands, with its steps held to `tol`.
    """
    dynamics = model.model if isinstance(model, Hierarchy | LanczosClosure | SpinFlow) else model
    if not isinstance(dynamics, Model):
        raise InvalidInput(
            f"`rk.evolve` takes an `rk.Dynamics`, `rk.SpinDynamics` or a closed system, not a {type(model).__name__}."
        )
    run = prepare(
        dynamics,
        times=t,
        initial=initial,
        observe=observe,
        disorder=disorder,
        size=N,
        keywords=parameters,
        params=params,
    )
    tol = tolerance(tol)
    _check(run)
    with np.errstate(all="ignore"):
        problem = _problem(model, run, backend)
        trajectory, depth, error = refine(problem, run, tol, progress)
    records = dict(zip(run.observables, trajectory.records, strict=False))
    result = dataset(run, records, ("t",), method=problem.method, depth=depth, tol=tol, error=error, backend=backend)
    if (failure := trajectory.failure) is None:
        return result
    kind, message = type(failure), str(failure)
    if isinstance(failure, IntegrationError) and getattr(model, "order", None) is not None:
        kind, message = TruncationError, f"{message} Or the truncation is at fault. {ADVICE}"
    raise kind(f"{message} The trajectory so far is in this error's `.partial`.", failure.time, result)


def _check(run: Run) -> None:
    for name, observable in run.observables.items():
        if observable.is_vector:
            raise InvalidInput(
                f"'{name}' is a vector, and the theory has only inner products. rk.simulate() records it."
            )
    if run.system.update:
        check_finitely_many(*run.expressions)
    else:
        sources(run.system.states.values(), [*run.system.scalars, *(o.expr for o in run.observables.values())])
    if run.arrays and (run.system.temperatures or run.system.update):
        raise UnsupportedModel(
            f"{'discrete spins have' if run.system.update else 'noise leaves'} no closed equations for one finite "
            "sample. Give no arrays and the start as an expression, for N = ∞; or use rk.simulate()."
        )
    missing = ", ".join(f"`{symbol}`" for symbol in run.disorder if symbol not in run.arrays)
    if run.arrays and missing:
        raise InvalidInput(
            f"arrays make this the theory of one sample, but `disorder=` lacks {missing}. "
            "rk.draw_disorder() makes a sample. For N = ∞, give no arrays and the start as an expression."
        )
    if not run.arrays and symbols.N in run.values:
        raise InvalidInput("the theory is at N = ∞, so leave `N` out. For a finite sample pass its `disorder=`.")
    dimensions(run)


def _problem(model: Theory, run: Run, backend: str) -> Problem:
    if isinstance(run.model, SpinDynamics):
        return spin_problem(run, run.model, backend)
    if isinstance(model, Hierarchy):
        return hierarchy_problem(run, model, backend)
    depth = model.depth if isinstance(model, LanczosClosure) else None
    if depth is not None and depth < longest_word(*run.expressions):
        raise InvalidInput(f"the model or an observable holds more matrices than the depth {depth}. Use a larger one.")
    return (sample_problem if run.arrays else lanczos_problem)(run, depth, backend)
