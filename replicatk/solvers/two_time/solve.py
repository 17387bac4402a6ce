"""The theory of two times for the runs of `rk.evolve`."""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import sympy as sp
import xarray as xr

from replicatk.codegen.backends import backend_named
from replicatk.codegen.schemes.weighting import with_present_weights
from replicatk.dynamics.mean_field.closure import closure_of
from replicatk.dynamics.mean_field.condensation import is_extensive
from replicatk.dynamics.mean_field.derivation import Uncondensed, derive
from replicatk.errors import InvalidInput, ReplicatkError
from replicatk.language import words
from replicatk.language.nodes import Component
from replicatk.language.symbols import N
from replicatk.language.text import unused_name
from replicatk.results.provenance import seed_attribute
from replicatk.runtime.memory import require_memory
from replicatk.runtime.progress import Share, progress_bar
from replicatk.runtime.workers import blas_threads
from replicatk.semantics.names import overlap_labels, overlaps_of
from replicatk.semantics.observables import Observable
from replicatk.semantics.plan import Plan
from replicatk.semantics.records import dataset, dimensions, with_two_times
from replicatk.semantics.run import PreparedRun
from replicatk.semantics.two_times import Correlation, Response, TwoTime, sides, vector_name
from replicatk.solvers.two_time.aging import Aging
from replicatk.solvers.two_time.checks import check_confinement, check_guards
from replicatk.solvers.two_time.closed import SolvedProcess, solve_closed
from replicatk.solvers.two_time.grid import Knots
from replicatk.solvers.two_time.motion import Pairs, TwoTimeJob
from replicatk.solvers.two_time.sampled import solve_sampled


class Options(NamedTuple):
    tol: float
    samples: int
    seed: int
    dt: float | None
    backend: str
    progress: bool | None


@functools.lru_cache(maxsize=64)
def _uncondensed(plan: Plan) -> dict[str, tuple[str, Observable]]:
    """For the overlaps with each family of αN patterns: the name of their r, with their own name and its definition."""
    overlaps = overlaps_of(overlap_labels(*plan.written, known=plan.model.labels))
    names = [name for name in overlaps if any(map(is_extensive, plan.observables[name].indices))]
    found: dict[str, tuple[str, Observable]] = {}
    taken = [name.removesuffix(vector_name("", is_later=True)) for name in plan.observables]
    for name in names:
        choices = ["r", f"r_{name}"] if len(names) == 1 or name == "m" else [f"r_{name}"]
        definition = Uncondensed(N * overlaps[name] ** 2, plan.observables[name].indices)
        found[unused_name(choices, [*plan.observables, *found, *taken])] = name, definition
    return found


def job_of(run: PreparedRun, pairs: Mapping[str, TwoTime]) -> tuple[TwoTimeJob, frozenset[sp.Symbol]]:
    """With the parameters that are 0."""
    plan, vanishing = run.plan, frozenset(symbol for symbol, value in run.values.items() if value == 0)
    start = [(Component(words.EMPTY, state), value) for state, value in plan.start.items()]
    observables = {**plan.observables, **{name: r for name, (_, r) in _uncondensed(plan).items()}}
    process = derive(plan.system, (*start, *plan.hidden_start.items()), tuple(observables.items()), vanishing)
    arrays = {x: value for x, value in run.hidden_start.items() if isinstance(value, np.ndarray)}
    for variable in arrays.keys() - process.variables.keys():
        raise InvalidInput(f"at N = ∞ no array can start `{variable}`, which has αN members. Give an expression.")
    correlations = {name: sides(name, observables) for name, x in pairs.items() if isinstance(x, Correlation)}
    responses = {name: (vector_name(name, True), x.kicked) for name, x in pairs.items() if isinstance(x, Response)}
    values = with_present_weights(plan.system.memories, run.values)
    return TwoTimeJob(
        process, values, Knots.of(process, values, run.times), Pairs(correlations, responses), arrays
    ), vanishing


def _solved(
    run: PreparedRun, pairs: Mapping[str, TwoTime], options: Options, advance: Callable[[float], None]
) -> SolvedProcess:
    job, vanishing = job_of(run, pairs)
    closure = closure_of(job.process, vanishing)
    if closure is None:
        backend = backend_named(options.backend)
        with backend.within_memory("this theory", "Use fewer `samples`, a shorter run, or backend='numba'."):
            solved = solve_sampled(job, options.samples, options.seed, options.dt, backend, advance)
    else:
        aging = Aging.of(job, options.tol)
        on_growing_grid = aging.solve(options.tol, advance) if aging else None
        solved = on_growing_grid or solve_closed(job, closure, options.tol, advance)
    check_guards(job, solved.records, solved.errors, options.tol)
    check_confinement(job, solved.records)
    return solved


def solve_two_times(
    runs: Sequence[PreparedRun],
    axes: Mapping[sp.Symbol, np.ndarray],
    pairs: Mapping[str, TwoTime],
    options: Options,
    place: Callable[[PreparedRun], str],
) -> xr.Dataset:
    """`place` says where on the grid of parameters, which has these `axes`, a run is."""
    runs = [replace(run, times=np.delete(run.times, run.probes), probes=np.empty(0, int)) for run in runs]
    tables = len(runs) * len(pairs) * len(runs[0].times) ** 2
    require_memory(24 * tables, "the functions of two times", "Ask for fewer output times.")
    backend, solved = backend_named(options.backend), []
    with progress_bar(len(runs), "evolve", options.progress) as bar, blas_threads(backend.blas_threads):
        for run in runs:
            try:
                solved.append(_solved(run, pairs, options, (share := Share(bar)).reach))
            except ReplicatkError as error:
                error.args = (f"{place(run)}{error}",)
                raise
            share.reach(1)
    return _result(runs[0], axes, pairs, solved, options)


def _result(
    run: PreparedRun,
    axes: Mapping[sp.Symbol, np.ndarray],
    pairs: Mapping[str, TwoTime],
    solved: Sequence[SolvedProcess],
    options: Options,
) -> xr.Dataset:
    shape, leading = tuple(map(len, axes.values())), {symbol.name: values for symbol, values in axes.items()}
    own_axes, uncondensed = dimensions(run), _uncondensed(run.plan)
    overlaps = {name for name, _ in uncondensed.values()}

    def gathered(name: str, of_errors: bool) -> np.ndarray:
        """Patterns that nothing singles out keep overlaps of 0. The guards are left out."""
        lengths = tuple(own_axes.get(name, {}).values())
        parts = []
        for each in solved:
            values = each.records.observed.get(name, np.zeros((len(run.times), *lengths)))
            if of_errors:
                values = each.errors.observed.get(name, values) if each.errors else np.zeros_like(values)
            parts.append(values[(slice(None), *map(slice, lengths))])
        return np.array(parts, float).reshape(shape + parts[0].shape)

    known = solved[0].records.observed.keys() | overlaps
    names = [name for name, lengths in own_axes.items() if name in known and all(lengths.values())]
    is_sampled = any(each.errors for each in solved)
    attributes: dict[str, float | str] = {"method": "; ".join(dict.fromkeys(each.method for each in solved))}
    attributes |= {"steps": max(each.steps for each in solved), "backend": options.backend}
    if not all(each.errors for each in solved):
        attributes |= {"tol": options.tol, "error": max(each.error for each in solved)}
    if is_sampled:
        seed = seed_attribute(options.seed)
        attributes |= {"samples": options.samples, "seed": seed, "dt": max(each.dt for each in solved)}
    if uncondensed:
        counts = {r: [m, *own_axes[m].values()] for r, (m, _) in uncondensed.items()}
        attributes["uncondensed"] = json.dumps(counts)
    run = replace(run, values={symbol: value for symbol, value in run.values.items() if symbol not in axes})
    result = dataset(run, {name: gathered(name, False) for name in names}, leading, **attributes)
    result = result.assign({r: ((*leading, "t"), gathered(r, False)) for r in uncondensed})
    result = with_two_times(result, {name: gathered(name, False) for name in pairs}, pairs, list(leading))
    if is_sampled:
        for name in (name for name in result if f"{name}_error" in result):
            raise InvalidInput(
                f"'{name}_error' names the standard error of '{name}'. Give the observable another name."
            )
        result = result.assign({f"{name}_error": (x.dims, gathered(str(name), True)) for name, x in result.items()})
    return result
