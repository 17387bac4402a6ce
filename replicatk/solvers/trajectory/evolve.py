"""`rk.evolve`: the theory's trajectory."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import sympy as sp
import xarray as xr

from replicatk.codegen.schemes.trajectory import stacked
from replicatk.dynamics.closing import longest_word
from replicatk.dynamics.hierarchy import Hierarchy
from replicatk.dynamics.lanczos import LanczosClosure
from replicatk.dynamics.spin_flow import SpinFlow, check_finitely_many
from replicatk.errors import (
    IntegrationError,
    InvalidInput,
    OverlapsDoNotClose,
    ReplicatkError,
    TruncationError,
    UnsupportedModel,
)
from replicatk.language import symbols
from replicatk.runtime.memory import require_memory, within_memory
from replicatk.semantics.arguments import GridParams, Initial, Numeric, Seed, SuppliedDisorder
from replicatk.semantics.misplaced import misplaced
from replicatk.semantics.model import MotionModel
from replicatk.semantics.parameters import positive_number, tolerance, whole_number
from replicatk.semantics.plan import Plan
from replicatk.semantics.records import dataset, dimensions, record_size
from replicatk.semantics.run import PreparedRun, prepare_all
from replicatk.semantics.seeds import seed_of
from replicatk.semantics.sources import sources
from replicatk.semantics.spin_dynamics import SpinDynamics
from replicatk.semantics.two_times import Observe, split, vector_names
from replicatk.solvers.trajectory.grid import ParameterGrid
from replicatk.solvers.trajectory.lanczos import lanczos_problem
from replicatk.solvers.trajectory.problem import TrajectoryProblem
from replicatk.solvers.trajectory.refinement import SolvedTrajectory, solve_all
from replicatk.solvers.trajectory.sample import KrylovSpaces, sample_problem
from replicatk.solvers.trajectory.spins import spin_problem
from replicatk.solvers.trajectory.truncated import ADVICE, hierarchy_problem
from replicatk.solvers.two_time.sampled import DEFAULT_SAMPLES
from replicatk.solvers.two_time.solve import Options, solve_two_times

Theory = MotionModel | Hierarchy | LanczosClosure | SpinFlow


def evolve(
    model: Theory,
    *,
    t: Numeric | None = None,
    initial: Initial | None = None,
    tol: float = 1e-8,
    observe: Observe | None = None,
    disorder: SuppliedDisorder | None = None,
    N: int | None = None,
    samples: int = DEFAULT_SAMPLES,
    rng: Seed = None,
    dt: float | None = None,
    backend: str = "numba",
    progress: bool | None = None,
    params: GridParams = None,
    **parameters: Numeric,
) -> xr.Dataset:
    """Solve the theory of a motion at N = ∞.

    Where the overlaps obey closed equations, those are solved. Any other model, and any that is asked for
    `rk.correlation` or `rk.response`, is solved by the theory of two times, which `rk.mean_field` prints. Some of those
    theories must be sampled, and each result then has its standard error as `["..._error"]`.

    Parameters
    ----------
    model : Dynamics, SpinDynamics or closed system
        The equations of motion, or a closure of their `rk.hierarchy`, which is solved as it stands.
    t : array
        The output times, in increasing order. The motion starts at time 0.
    initial : dict
        The start of each vector, as an expression such as `xi[0]`. A hidden variable starts at 0 unless it is named
        too.
    tol : float
        The error allowed in all that is recorded, unless the theory is sampled.
    observe : dict, optional
        What else to record, by name: scalars, `rk.correlation` and `rk.response`. Overlaps, multipliers and hidden
        variables are always recorded.
    disorder : dict, optional
        Arrays for all the disorder of one finite sample. The result is then the theory of that sample, and the start
        may be an array.
    N : int, optional
        The size of that sample, where its arrays leave it open.
    samples : int
        The number of sites that a sampled theory follows.
    rng : int or numpy.random.Generator, optional
        The seed of a sampled theory.
    dt : float, optional
        The step of a sampled theory. By default it keeps the bias below the standard error.
    backend : {"numba", "numpy", "cupy"}
        Where the generated code runs: compiled on the CPU, as plain NumPy, or on a GPU.
    progress : bool, optional
        Whether to show a progress bar. By default one appears after a second, on a terminal or in a notebook.
    params : dict, optional
        Values of parameters by symbol or name, for those that cannot be keywords.
    **parameters : float or list of float
        The value of each parameter of the model, by name. A list becomes a dimension of the result, and several lists
        make a grid.

    Returns
    -------
    xarray.Dataset
        Each recorded quantity over `t`. The attribute `method` says how it was solved.

    Examples
    --------
    >>> import replicatk as rk
    >>> x, u, A = rk.Vector("x"), rk.RandomVector("u"), rk.RandomMatrix("A", "antisymmetric")
    >>> run = {"t": [0, 1, 2], "initial": {x: u}, "observe": {"m": u @ x / rk.N}, "backend": "numpy"}
    >>> rk.evolve(rk.Dynamics({x: A @ x}), **run)["m"].values.round(4).tolist()  # the Bessel function J₁(2t)/t
    [1.0, 0.5767, -0.033]
    """
    dynamics = model.model if isinstance(model, Hierarchy | LanczosClosure | SpinFlow) else model
    if not isinstance(dynamics, MotionModel):
        raise misplaced(model, "`rk.evolve`", "an `rk.Dynamics`, an `rk.SpinDynamics` or a closed system")
    grid = ParameterGrid(parameters, params)
    observe, pairs = split(observe, dynamics)
    runs = prepare_all(dynamics, grid.points, times=t, initial=initial, observe=observe, disorder=disorder, size=N)
    tol, samples = tolerance(tol), whole_number(samples, "`samples`")
    if dt is not None:
        dt = positive_number(dt, "`dt`")
    for name, observable in runs[0].observables.items():
        if observable.is_vector and name not in vector_names(pairs):
            raise InvalidInput(
                f"'{name}' is a vector, and the theory has only inner products. rk.simulate() records it."
            )
    if not runs[0].arrays and symbols.N in runs[0].values:
        raise InvalidInput("the theory is at N = ∞, so leave `N` out. For a finite sample pass its `disorder=`.")
    has_two_times = isinstance(model, MotionModel) and not runs[0].arrays
    if not pairs:
        try:
            return _by_overlaps(model, runs, grid, tol, backend, progress)
        except OverlapsDoNotClose:
            if not has_two_times:
                raise
    if not has_two_times:
        raise UnsupportedModel(
            "functions of two times need the model itself, at N = ∞: no closure of it, and no arrays. "
            "rk.simulate() gives them for one sample."
        )
    axes, options = grid.axes(runs[0]), Options(tol, samples, seed_of(rng), dt, backend, progress)
    with np.errstate(all="ignore"), within_memory("the theory of two times", "Use fewer `samples` or a shorter run."):
        return solve_two_times(runs, axes, pairs, options, lambda run: _place(run, axes))


def _by_overlaps(
    model: Theory, runs: Sequence[PreparedRun], grid: ParameterGrid, tol: float, backend: str, progress: bool | None
) -> xr.Dataset:
    for run in {run.plan: run for run in runs}.values():  # a temperature of 0 changes the system
        _check(run)
    axes = grid.axes(runs[0])
    rows = len(runs) * len(runs[0].times)
    require_memory(
        4 * rows * record_size(runs[0]), "the output", "Ask for fewer times, parameter values or observables."
    )
    with np.errstate(all="ignore"), within_memory("this trajectory", "Use fewer patterns or times, or a smaller N."):
        problems, spaces = [], KrylovSpaces()
        for run in runs:
            try:
                problems.append((_problem(model, run, backend, spaces), run))
            except ReplicatkError as error:
                error.args = (f"{_place(run, axes)}{error}",)
                raise
        refined = solve_all(problems, tol, backend, progress)
    result = _result(runs[0], axes, refined, tol=tol, backend=backend)
    for run, (trajectory, *_) in zip(runs, refined, strict=True):
        if failure := trajectory.failure:
            kind, message = type(failure), f"{_place(run, axes)}{failure}"
            if isinstance(failure, IntegrationError) and getattr(model, "order", None) is not None:
                kind, message = TruncationError, f"{message} Or the truncation is at fault. {ADVICE}"
            raise kind(f"{message} The trajectory so far is in this error's `.partial`.", failure.time, result)
    return result


def _place(run: PreparedRun, axes: Iterable[sp.Symbol]) -> str:
    return "".join(f"at {symbol.name} = {run.values[symbol]:g}, " for symbol in axes)


def _result(
    run: PreparedRun, axes: Mapping[sp.Symbol, np.ndarray], refined: Sequence[SolvedTrajectory], **options: object
) -> xr.Dataset:
    """The parameters that vary are coordinates, and the attributes give the deepest closure and the largest error."""
    shape, coordinates = tuple(map(len, axes.values())), {symbol.name: values for symbol, values in axes.items()}
    records = (x.reshape(shape + x.shape[1:]) for x in stacked([each.trajectory for each in refined]))
    return dataset(
        replace(run, values={symbol: value for symbol, value in run.values.items() if symbol not in axes}),
        dict(zip(run.observables, records, strict=True)),
        coordinates,
        method=refined[0].method,
        depth=max(each.depth for each in refined),
        steps=max(each.trajectory.steps for each in refined),
        error=max(each.error for each in refined),
        **options,
    )


@functools.lru_cache(maxsize=64)
def _check_closed(plan: Plan) -> None:
    if plan.system.update:
        check_finitely_many(*plan.expressions)
    else:
        sources(plan.system.states.values(), [*plan.system.scalars, *(o.expr for o in plan.observables.values())])


def _check(run: PreparedRun) -> None:
    _check_closed(run.plan)
    if run.arrays and (run.system.temperatures or run.system.update):
        raise UnsupportedModel(
            f"{'discrete spins have' if run.system.update else 'noise leaves'} no closed equations for one finite "
            "sample. Give no arrays and the start as an expression, for N = ∞; or use rk.simulate()."
        )
    missing = ", ".join(f"`{symbol.name}`" for symbol in run.disorder if symbol not in run.arrays)
    if run.arrays and missing:
        raise InvalidInput(
            f"arrays make this the theory of one sample, but `disorder=` lacks {missing}. "
            "rk.draw_disorder() makes a sample. For N = ∞, give no arrays and the start as an expression."
        )
    dimensions(run)


def _problem(model: Theory, run: PreparedRun, backend: str, spaces: KrylovSpaces) -> TrajectoryProblem:
    if isinstance(run.model, SpinDynamics):
        return spin_problem(run, run.model, backend)
    if isinstance(model, Hierarchy):
        return hierarchy_problem(run, model, backend)
    depth = model.depth if isinstance(model, LanczosClosure) else None
    if depth is not None and depth < longest_word(*run.expressions):
        raise InvalidInput(f"the model or an observable holds more matrices than the depth {depth}. Use a larger one.")
    return sample_problem(run, depth, backend, spaces) if run.arrays else lanczos_problem(run, depth, backend)
