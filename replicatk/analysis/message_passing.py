"""`rk.amp`: message passing on samples, beside its state evolution."""

import copy
import itertools
import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeGuard

import numpy as np
import sympy as sp
import xarray as xr

from replicatk.codegen.statics.on_arrays import Arrays, evaluate
from replicatk.errors import ConvergenceError, InvalidInput, UnsupportedModel
from replicatk.language import symbols
from replicatk.language.symbols import MatrixSymbol, TensorSymbol
from replicatk.results.provenance import described
from replicatk.runtime.memory import require_memory
from replicatk.runtime.point import warn
from replicatk.semantics.arguments import Numeric, Params
from replicatk.semantics.arrays import supplied_disorder
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.misplaced import ENERGY, misplaced
from replicatk.semantics.parameters import Values, real_number, require, tolerance, value_of, whole_number
from replicatk.semantics.plan import disorder_of
from replicatk.semantics.run import read_values
from replicatk.semantics.static_observables import read_scalars, self_overlaps, teacher_overlaps
from replicatk.simulation.disorder import deviation
from replicatk.simulation.draws import VECTOR_AXES, Draws, Variable, by_site, dataset_of, without
from replicatk.solvers.matrix.request import read_request
from replicatk.solvers.matrix.system import MatrixSystem, matrix_system
from replicatk.solvers.messages.estimates import is_thermal_mean, on_estimate, prediction_of
from replicatk.solvers.messages.evolution import EvolutionStep, state_evolution, until_still
from replicatk.solvers.messages.passing import Algorithm, Estimate, MessagePassing, algorithm_of
from replicatk.solvers.saddle.existence import obstacle

METHOD = "message passing"
# Without `iterations` a run ends here, since samples never settle where the replicon is negative.
_MOST_ITERATIONS = 1000
# The measurements are held this often: by each sample, continued to one length, and in the result.
_COPIES = 3
# The estimates of so many iterations are measured at once.
_BATCH = 64
# The state evolution goes on to this share of `tol`, since a slow one ends many of its steps away from its limit.
_FINER = 0.01
# Once its steps are this short, it has no more to say of a sample than the fixed point, and damping may set in.
_SETTLED = 1e-3
# Steps of the state evolution below this are the rounding of its integrals.
_FINEST = 1e-13
# Reactions serve for supplied entries whose variance is within this share of the declared one, and so many errors.
_VARIANCE_SLACK, _VARIANCE_ERRORS = 0.1, 3


def amp(
    hamiltonian: Hamiltonian,
    *,
    N: int | None = None,
    samples: int | None = None,
    rng: int | np.random.Generator | None = None,
    disorder: Mapping[object, Numeric] | None = None,
    observe: Mapping[str, sp.Expr] | None = None,
    iterations: int | None = None,
    tol: float = 1e-8,
    threads: int | None = None,
    progress: bool | None = None,
    params: Mapping[sp.Symbol | str, float] | None = None,
    **parameters: float,
) -> xr.Dataset:
    """Approximate message passing on samples, from an uninformed start, beside its state evolution.

    Its estimate tends to the thermal mean of each vector, and at T = 0 to the minimum.

    Parameters
    ----------
    hamiltonian : Hamiltonian
        The energy. For a posterior it is minus the logarithm, at T = 1.
    N : int, optional
        The size. It may be left out if `disorder` shows it.
    samples : int, optional
        The number of draws of the disorder: by default 16, or 1 if all of it is supplied.
    rng : int or numpy.random.Generator, optional
        The seed of the disorder and of the start.
    disorder : dict of symbol to array_like, optional
        Arrays to use in every sample, in the place of drawn ones.
    observe : dict of str to expression, optional
        Intensive scalars. They are measured on the estimate, and are no thermal averages.
    iterations : int, optional
        Their number. By default the run ends once all samples have stopped, or after 1000.
    tol : float
        A sample stops once a step moves it by less than this share, and keeps its values from there on.
    threads : int, optional
        How many samples run at once. By default one for each core.
    progress : bool, optional
        Whether to show a progress bar. By default only for long runs.
    params : dict of symbol to float, optional
        Values of parameters whose names are no keywords.
    **parameters : float
        `T` and the parameters of the model.

    Returns
    -------
    xarray.Dataset
        The overlaps and observables along (sample, iteration), with their state evolution as `..._theory`. The last
        estimates are under the names of their vectors.

    Examples
    --------
    >>> import replicatk as rk
    >>> s, J = rk.Spins("s"), rk.RandomMatrix("J", "symmetric")
    >>> last = rk.amp(rk.Hamiltonian(-(s @ J @ s) / 2 - s.sum()), N=500, T=1, rng=0).isel(iteration=-1)
    >>> print(f"{last['q'].mean():.2f} {last['q_theory']:.4f}")
    0.54 0.5319
    """
    if not isinstance(hamiltonian, Hamiltonian):
        raise misplaced(hamiltonian, "`rk.amp`", ENERGY)
    asked = read_scalars(observe, hamiltonian.expr)
    written, pieces = (hamiltonian.expr, *asked.values()), disorder_of([hamiltonian.expr], list(asked.values()))
    arrays = supplied_disorder(disorder, pieces)
    temperature, keywords, others = _temperature(parameters, params)
    values = read_values((*written, symbols.T), arrays, N, keywords | {"T": temperature}, others)
    draws, accuracy = Draws(pieces, arrays, values, samples, rng, threads), tolerance(tol)
    most = _MOST_ITERATIONS if iterations is None else whole_number(iterations, "`iterations`")
    quantities = _quantities(hamiltonian, asked)
    scalars = [(x.name, scalar) for x in quantities for scalar in x.scalars]
    require_memory(_COPIES * most * draws.count * len(scalars), f"{most:,} iterations", "Ask for fewer.")

    values = {**values, symbols.n: 0.0}
    system, point = _equations(hamiltonian, asked, values)
    _check_variances(hamiltonian, arrays, values)
    algorithm, evolution = algorithm_of(system.setting.theory, system.regime), state_evolution(system)
    prior = evolution.prior(point)
    course = evolution.course(prior, point, draws.size, max(_FINER * accuracy, _FINEST), most)
    predicted = np.stack([_predicted(system, *pair, course.steps, point, accuracy) for pair in scalars], axis=1)
    undamped = sum(step.change > _SETTLED for step in course.steps)
    on_estimates = [on_estimate(scalar, hamiltonian) for _, scalar in scalars]
    is_signed = np.array([x.is_signed for x in quantities for _ in x.scalars])

    def from_start(own: Arrays, generator: np.random.Generator, sign: int) -> _SampleIterations:
        with np.errstate(all="ignore"):
            sample = MessagePassing(
                algorithm, own, values, prior, lambda shape: sign * generator.standard_normal(shape)
            )
            return _measured(until_still(sample.steps(undamped), accuracy, most), algorithm, on_estimates, own, values)

    def one_sample(own: Arrays, generator: np.random.Generator) -> _SampleIterations:
        history = from_start(own, copy.deepcopy(generator), 1)
        # No data tell a vector from its negative. Of two mirrored starts, the one on the side of the theory counts.
        if course.breaks_symmetry and history.values[-1, is_signed] @ predicted[-1, is_signed] < 0:
            return from_start(own, generator, -1)
        return history

    histories = draws.each(one_sample, "amp", progress)
    count = iterations or max(len(course.steps), *(len(history.values) for history in histories))
    is_converged = np.array([history.change <= accuracy for history in histories])
    messages = _warnings(histories, course.steps, accuracy, iterations is None)

    measured = np.array([_continued(history.values, count) for history in histories])
    variables = _variables(quantities, measured, _continued(predicted, count))
    variables.append(("converged_samples", (("sample",), is_converged)))
    for symbol in histories[0].estimates:
        variables.append(by_site(symbol.name, symbol.size, [x.estimates[symbol] for x in histories], variables))
    attributes = described(hamiltonian.expr, written) | draws.attributes(METHOD, temperature)
    attributes |= {
        "tol": accuracy,
        "status": " ".join(messages) or ("converged" if is_converged.all() else f"stopped after {count} iterations"),
        # A solution has the thermal means of these, which are something else.
        "not_thermal": json.dumps([x for x in asked if temperature and not is_thermal_mean(asked[x], hamiltonian)]),
    }
    result = dataset_of(variables, [vector.name for vector in hamiltonian.vectors], attributes)
    for message in messages:
        warn(message, stacklevel=2)
    return result


def is_message_passing(result: object) -> TypeGuard[xr.Dataset]:
    return isinstance(result, xr.Dataset) and result.attrs.get("method") == METHOD


def _temperature(keywords: Mapping[str, float], params: Params) -> tuple[float, dict[str, float], Params]:
    """T, and the other parameters. n = 0 is accepted, so that one set of keywords serves `rk.solve` too."""
    given, keywords, params = without(("T", "n"), keywords, params)
    if real_number(given.get("n", 0), "`n`") != 0:
        raise InvalidInput(f"`rk.amp` works on quenched samples, at n = 0, not {given['n']}. Use rk.monte_carlo().")
    if "T" not in given or not 0 <= real_number(given["T"], "`T`") < math.inf:
        raise InvalidInput("`rk.amp` needs a temperature: `T=0` for the minimum, or `T=1` for a posterior's mean.")
    return float(given["T"]), keywords, params


def _equations(
    hamiltonian: Hamiltonian, asked: Mapping[str, sp.Expr], values: Values
) -> tuple[MatrixSystem, np.ndarray]:
    """Those of the theory, and their row of parameters. They need the laws of supplied arrays too."""
    setting = read_request(hamiltonian, None, observe=asked).setting
    require(setting.parameters, values, setting.parameters)
    rows = setting.rows([values])
    system = matrix_system(setting, setting.regimes(rows)[0], 0)
    discrete = [spin for species in hamiltonian.species for spin in species.variables if spin.values]
    if discrete and system.regime.is_cold:
        raise UnsupportedModel(
            f"at T = 0 the spins `{discrete[0]}` jump between their values, so their reaction has no slope from which "
            "`rk.amp` could take it. Use a small T."
        )
    if reason := obstacle(system, rows[0]):
        raise UnsupportedModel(reason)
    return system, rows[0]


def _check_variances(hamiltonian: Hamiltonian, supplied: Arrays, values: Values) -> None:
    """The reactions are those of the declared law."""
    families = [family for channel in hamiltonian.patterns for family in channel.families]
    for symbol in (x for x in [*families, *(coupling.disorder for coupling in hamiltonian.couplings)] if x in supplied):
        array, is_coupling = supplied[symbol], isinstance(symbol, MatrixSymbol | TensorSymbol)
        declared = deviation(symbol, values) ** 2 if is_coupling else value_of(symbol.moment(2), values)
        found = np.vdot(array, array) / array.size
        if abs(found - declared) > declared * (_VARIANCE_SLACK + _VARIANCE_ERRORS / math.sqrt(min(array.shape))):
            raise InvalidInput(
                f"the entries of `{symbol}` have the mean square {found:.3g}, but their declaration says "
                f"{declared:.3g}, on which message passing relies. Rescale the array."
            )


class _EstimatedQuantity(NamedTuple):
    """The `scalars` fill an array with these `axes`. It `is_signed` if it is an overlap or a magnetisation."""

    name: str
    scalars: Sequence[sp.Expr]
    axes: Mapping[str, int]
    is_signed: bool = False


def _quantities(hamiltonian: Hamiltonian, asked: Mapping[str, sp.Expr]) -> list[_EstimatedQuantity]:
    """An observable takes the place of any other quantity with its name."""
    q = self_overlaps(hamiltonian.vectors)
    if q.is_Matrix:
        found = {"q": _EstimatedQuantity("q", list(q), dict.fromkeys(VECTOR_AXES, q.rows))}
    else:
        found = {"q": _EstimatedQuantity("q", [q], {})}
    names = {x.name for x in teacher_overlaps(hamiltonian)} | {x.name for x in hamiltonian.labels}
    averages = [x for x in hamiltonian.averages if x.name in names or x.name.startswith("magnetization")]
    counts = Counter(x.name for x in averages if x.position is not None)
    for name in dict.fromkeys(x.name for x in averages):
        axis = "pattern" if len(set(counts.values())) == 1 else f"pattern_{name}"
        axes = {axis: counts[name]} if name in counts else {}
        found[name] = _EstimatedQuantity(name, [x.written for x in averages if x.name == name], axes, True)
    return list((found | {name: _EstimatedQuantity(name, [scalar], {}) for name, scalar in asked.items()}).values())


class _SampleIterations(NamedTuple):
    """`values` has a row for each iteration. The rest belongs to the last one."""

    values: np.ndarray
    estimates: Arrays
    change: float


def _measured(
    steps: Iterator[Estimate], algorithm: Algorithm, scalars: Sequence[sp.Expr], disorder: Arrays, values: Values
) -> _SampleIterations:
    rows, last = [], {}
    while batch := list(itertools.islice(steps, _BATCH)):
        estimates = {
            symbol: np.array([step.columns[species][:, k] for step in batch])
            for species, own in enumerate(algorithm.estimated)
            for k, symbol in enumerate(own)
            if symbol is not None
        }
        found = [np.broadcast_to(evaluate(x, {**disorder, **estimates}, values), len(batch)) for x in scalars]
        rows.append(np.reshape(found, (len(scalars), len(batch))).T)
        last, change = {symbol: array[-1].copy() for symbol, array in estimates.items()}, batch[-1].change
    return _SampleIterations(np.concatenate(rows), last, change)


def _predicted(
    system: MatrixSystem, name: str, scalar: sp.Expr, steps: Sequence[EvolutionStep], point: np.ndarray, accuracy: float
) -> np.ndarray:
    prediction, found = prediction_of(system, name, scalar), np.full(len(steps), np.nan)
    rows = [k for k, step in enumerate(steps) if step.change <= accuracy or not prediction.needs_fixed_point]
    if rows:
        found[rows] = prediction.function([np.append(steps[k].x, point) for k in rows])[:, 0]
    return found


def _continued(rows: np.ndarray, count: int) -> np.ndarray:
    """The last row holds for all later iterations."""
    return rows[np.minimum(np.arange(count), len(rows) - 1)]


def _variables(quantities: Sequence[_EstimatedQuantity], measured: np.ndarray, predicted: np.ndarray) -> list[Variable]:
    """Their last axis runs over the scalars of all quantities."""
    variables: list[Variable] = []
    ends = itertools.accumulate((len(x.scalars) for x in quantities), initial=0)
    for quantity, (first, last) in zip(quantities, itertools.pairwise(ends), strict=True):
        for suffix, axes, table in (("", ("sample", "iteration"), measured), ("_theory", ("iteration",), predicted)):
            numbers = table[..., first:last].reshape(*table.shape[:-1], *quantity.axes.values())
            variables.append((quantity.name + suffix, ((*axes, *quantity.axes), numbers)))
    return variables


def _warnings(
    histories: Sequence[_SampleIterations], steps: Sequence[EvolutionStep], accuracy: float, should_end: bool
) -> list[str]:
    cause = (
        "A site or a pattern then has no finite mean in the fields that reach it, as where nothing confines the spins, "
        "or supplied entries are far from independent. Add a penalty on the spins, or raise T."
    )
    diverged = [len(history.values) for history in histories if math.isnan(history.change)]
    if len(diverged) == len(histories):
        raise ConvergenceError(f"message passing diverges in every sample, from iteration {min(diverged)} on. {cause}")
    messages = []
    if diverged:
        messages.append(f"{len(diverged)} of {len(histories)} samples diverge, and end in NaN. {cause}")
    if should_end and (count := sum(history.change > accuracy for history in histories)):
        messages.append(
            f"{count} of {len(histories)} samples have not reached `tol` in {_MOST_ITERATIONS} iterations, and "
            "`converged_samples` says which. They never do where the replicon is negative. Otherwise pass more "
            "`iterations`, or a larger N."
        )
    if any(step.has_jumps for step in steps):
        messages.append(
            "A proximal map jumps, since the energy is not convex. The samples miss the reaction of those jumps, and "
            "need not follow the state evolution. Use a small T."
        )
    return messages
