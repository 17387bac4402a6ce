"""`rk.lyapunov`: the exponents of the theory or of samples, with their errors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from replicatk.errors import InvalidInput
from replicatk.language import symbols
from replicatk.results.provenance import provenance, with_versions
from replicatk.semantics.misplaced import MOTION, misplaced
from replicatk.semantics.model import Model
from replicatk.semantics.parameters import positive_number, whole_number
from replicatk.semantics.run import prepare
from replicatk.semantics.seeds import seed_of
from replicatk.simulation.exponents import growth_of_samples
from replicatk.solvers.attractors.exponents import growth_of_theory
from replicatk.solvers.attractors.problem import Initial, Params, Problem, Question
from replicatk.solvers.trajectory.evolve import Theory

# The run is cut into equal blocks. The first few let the state and the tangent vectors settle, and are left out.
_BLOCKS, _LEFT_OUT = 20, 4


def lyapunov(
    model: Theory,
    *,
    t: float | None = None,
    initial: Initial | None = None,
    count: int = 1,
    N: int | None = None,
    samples: int = 1,
    rng: int | np.random.Generator | None = None,
    disorder: Mapping[Any, Any] | None = None,
    backend: str = "numba",
    threads: int | None = None,
    progress: bool | None = None,
    params: Params = None,
    **parameters: float,
) -> xr.Dataset:
    """The `count` largest Lyapunov exponents, as `["exponent"]` with `["exponent_error"]`, from the tangent dynamics.

    They are the mean rates of growth over the last four fifths of a run of duration `t` from `initial`. With `N` or
    `disorder` they are those of samples of the microscopic model, and otherwise those of the theory at N = ∞.
    """
    end, count = positive_number(t, "`t`, the duration of the run,"), whole_number(count, "`count`")
    samples, times = whole_number(samples, "`samples`"), np.linspace(0, end, _BLOCKS + 1)[_LEFT_OUT:]
    if N is None and disorder is None:
        question = Question(model, "`rk.lyapunov`", {} if initial is None else initial)
        if samples > 1:
            raise InvalidInput("the theory has no samples. Pass `N=` too, or leave `samples` out.")
        values = question.read(parameters, params)
        problem = Problem(question, [values])
        if problem.equations.is_map:
            whole_number(t, "for parallel updates `t`", minimum=_BLOCKS)
            times = times.round()
        growth = growth_of_theory(problem, values, times, count)[None]
        named = problem.named(values, problem.equations.row(values))
        attributes: dict[str, Any] = {**problem.attributes, **with_versions(named), "N": np.inf}
    else:
        if not isinstance(model, Model):
            raise misplaced(model, "`rk.lyapunov` with `N` or `disorder`", MOTION)
        if model.system.update:  # spins are refused below, whatever their times
            times = times[-1:].round()
        given = {"initial": initial, "disorder": disorder, "size": N, "keywords": parameters, "params": params}
        run, seed = prepare(model, times=times, observe=None, **given), seed_of(rng)
        if symbols.N not in run.values:
            raise InvalidInput("samples need the system size. Pass `N=`, or leave `disorder` out for the theory.")
        threads = None if threads is None else whole_number(threads, "`threads`")
        growth = growth_of_samples(run, count, samples, seed, backend, threads, progress)
        own = {symbol: value for symbol, value in run.values.items() if symbol != symbols.N}
        attributes = provenance(model, run.expressions, own)
        attributes |= {"N": run.values[symbols.N], "seed": seed if seed < 2**63 else str(seed)}
    return _averaged(growth, times).assign_attrs(attributes, method="tangent dynamics", duration=end)


@np.errstate(invalid="ignore")
def _averaged(growth: np.ndarray, times: np.ndarray) -> xr.Dataset:
    """`growth` has the axes sample, time and direction. The error is the larger of two standard errors of the mean.

    One comes from the scatter of the blocks within each sample, and the other from that of the samples.
    """
    is_lost = np.isneginf(growth[:, -1])  # a map can flatten a direction altogether
    exponents = np.where(is_lost, -np.inf, (growth[:, -1] - growth[:, 0]) / (times[-1] - times[0]))
    blocks = np.diff(growth, axis=1) / np.diff(times)[:, None]
    variance = blocks.var(axis=1, ddof=1).mean(axis=0) / blocks.shape[1]
    if len(growth) > 1:
        variance = np.maximum(variance, exponents.var(axis=0, ddof=1))
    order = np.argsort(-exponents.mean(axis=0), kind="stable")
    variables = {
        "exponent": ("index", exponents.mean(axis=0)[order]),
        "exponent_error": ("index", np.where(is_lost.any(axis=0), 0, np.sqrt(variance / len(growth)))[order]),
        "sample_exponent": (("sample", "index"), exponents[:, order]),
    }
    return xr.Dataset(variables, {"index": np.arange(len(order)), "sample": np.arange(len(growth))})
