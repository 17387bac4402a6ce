"""`rk.amp`: message passing on samples, beside its state evolution."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import sympy as sp
import xarray as xr
from numpy.typing import ArrayLike

from replicatk.codegen.statics.on_arrays import Arrays, evaluate
from replicatk.errors import ConvergenceError, InvalidInput, UnsupportedModel
from replicatk.language import symbols
from replicatk.language.indices import rounded
from replicatk.language.symbols import MatrixSymbol, TensorSymbol, parameters_of
from replicatk.replica.matrix.theory import matrix_theory
from replicatk.results.provenance import described
from replicatk.runtime.memory import require_memory
from replicatk.runtime.point import warn
from replicatk.semantics.arrays import supplied_disorder
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.misplaced import ENERGY, misplaced
from replicatk.semantics.parameters import Values, real_number, require, tolerance, value_of, whole_number
from replicatk.semantics.plan import disorder_of
from replicatk.semantics.run import read_values
from replicatk.semantics.static_observables import read_scalars
from replicatk.simulation.disorder import deviation
from replicatk.simulation.draws import Draws, Variable, by_site, dataset_of, without
from replicatk.solvers.matrix.coordinates import LOWEST_FLOOR, Regime
from replicatk.solvers.messages.estimates import on_estimate, prediction_of, symbol_of_estimate
from replicatk.solvers.messages.evolution import Prior, StateEvolution, Step, state_evolution
from replicatk.solvers.messages.passing import Algorithm, Estimate, Sample, algorithm_of

Moved = TypeVar("Moved", Estimate, Step)
METHOD = "message passing"
_MOST_ITERATIONS = 1000
# The estimates of so many iterations are measured at once.
_BATCH = 64
# The state evolution of a nudge of order 1/N starts so slowly that it is followed for at least this many steps.
_LEAST_STEPS = 10


def amp(
    hamiltonian: Hamiltonian,
    *,
    N: int | None = None,
    samples: int | None = None,
    rng: int | np.random.Generator | None = None,
    disorder: Mapping[object, ArrayLike] | None = None,
    observe: Mapping[str, sp.Expr] | None = None,
    iterations: int | None = None,
    tol: float = 1e-8,
    threads: int | None = None,
    progress: bool | None = None,
    params: Mapping[sp.Symbol | str, float] | None = None,
    **parameters: float,
) -> xr.Dataset:
    """Approximate message passing at the temperature `T`, from an uninformed start, in `samples` draws of the disorder.

    Its estimate tends to the thermal mean of each vector, and at T = 0 to the minimum. The overlaps and each entry of
    `observe` are measured on that estimate, along (sample, iteration), and `..._theory` is their state evolution. The
    last estimates are under the names of their vectors. A sample stops once a step moves it by less than the share
    `tol`, and keeps its values from there on. `iterations` fixes their number, which is otherwise at most 1000.

    >>> import replicatk as rk
    >>> s, J = rk.Spins("s"), rk.RandomMatrix("J", "symmetric")
    >>> last = amp(rk.Hamiltonian(-(s @ J @ s) / 2 - s.sum()), N=500, T=1, rng=0).isel(iteration=-1)
    >>> print(f"{last['q'].mean():.2f} {last['q_theory']:.4f}")
    0.51 0.5112
    """
    if not isinstance(hamiltonian, Hamiltonian):
        raise misplaced(hamiltonian, "`rk.amp`", ENERGY)
    asked = read_scalars(observe, hamiltonian.expr)
    written, pieces = (hamiltonian.expr, *asked.values()), disorder_of([hamiltonian.expr], list(asked.values()))
    arrays = supplied_disorder(disorder, pieces)
    temperature, keywords, params = _temperature(parameters, params)
    values = read_values((*written, symbols.T), arrays, N, keywords | {"T": temperature}, params)
    draws, accuracy = Draws(pieces, arrays, values, samples, rng, threads), tolerance(tol)
    most = _MOST_ITERATIONS if iterations is None else whole_number(iterations, "`iterations`")
    quantities = _quantities(hamiltonian, asked)
    require_memory(3 * most * draws.count * len(quantities), f"{most:,} iterations", "Ask for fewer.")

    theory, regime = matrix_theory(hamiltonian), _regime(hamiltonian, values)
    extra = sorted(parameters_of(*written) - {symbols.N, *theory.parameters()}, key=str)
    evolution = state_evolution(theory, regime, tuple(extra))
    algorithm = algorithm_of(theory, regime, tuple(theory.parameters()))
    # The theory needs the laws of supplied arrays too.
    values = {**values, symbols.n: 0.0}
    require([*theory.parameters(), *extra], values, parameters_of(*written) - {symbols.N})
    _check_variances(hamiltonian, arrays, values)
    point = np.array([*(values[symbol] for symbol in evolution.coordinates.parameters[:-1]), LOWEST_FLOOR])
    prior = evolution.prior(point)

    def one_sample(own: Arrays, generator: np.random.Generator) -> _History:
        with np.errstate(all="ignore"):
            steps = _until_still(Sample(algorithm, own, values, prior, generator).steps(), accuracy, most)
            return _measured(steps, algorithm, [x.measured for x in quantities], own, values)

    histories = draws.each(one_sample, "amp", progress)
    steps = _evolved(evolution, prior, point, draws.size, accuracy, most)
    count = iterations or max(len(steps), *(len(history.values) for history in histories))
    is_converged = np.array([history.change <= accuracy for history in histories])
    complaints = _complaints(histories, steps, accuracy, iterations is None)

    measured = np.array([_continued(history.values, count) for history in histories])
    predicted = np.stack([_predicted(evolution, x.predicted, steps, point, accuracy) for x in quantities], axis=1)
    variables = _variables(quantities, measured, _continued(predicted, count))
    variables.append(("converged_samples", (("sample",), is_converged)))
    for symbol in histories[0].estimates:
        variables.append(by_site(symbol.name, symbol.size, [x.estimates[symbol] for x in histories], variables))
    status = " ".join(complaints) or ("converged" if is_converged.all() else f"stopped after {count} iterations")
    attributes = described(hamiltonian.expr, written) | draws.attributes(METHOD, temperature)
    result = dataset_of(variables, attributes | {"tol": accuracy, "status": status})
    for complaint in complaints:
        warn(complaint, stacklevel=2)
    return result


def _temperature(keywords: Mapping[str, float], params: object) -> tuple[float, dict[str, float], object]:
    """T, and the other parameters. n = 0 is accepted, so that one set of keywords serves `rk.solve` too."""
    given, keywords, params = without(("T", "n"), keywords, params)
    if real_number(given.get("n", 0), "`n`") != 0:
        raise InvalidInput(f"`rk.amp` works on quenched samples, at n = 0, not {given['n']}. Use rk.monte_carlo().")
    if "T" not in given or not 0 <= real_number(given["T"], "`T`") < math.inf:
        raise InvalidInput("`rk.amp` needs a temperature: `T=0` for the minimum, or `T=1` for a posterior's mean.")
    return float(given["T"]), keywords, params


def _regime(hamiltonian: Hamiltonian, values: Values) -> Regime:
    is_cold = values[symbols.T] == 0
    for spin in (x for species in hamiltonian.species for x in species.variables if x.values and is_cold):
        raise UnsupportedModel(
            f"at T = 0 the spins `{spin}` jump between their values, so their reaction has no slope from which "
            "`rk.amp` could take it. Use a small T."
        )
    return Regime(is_cold, False, True)


def _check_variances(hamiltonian: Hamiltonian, supplied: Arrays, values: Values) -> None:
    """The reactions are those of the declared law. Within a tenth of its variance, and its noise, they still serve."""
    families = [family for channel in hamiltonian.patterns for family in channel.families]
    for symbol in (x for x in [*families, *(coupling.disorder for coupling in hamiltonian.couplings)] if x in supplied):
        array, is_coupling = supplied[symbol], isinstance(symbol, MatrixSymbol | TensorSymbol)
        declared = deviation(symbol, values) ** 2 if is_coupling else value_of(symbol.moment(2), values)
        found = np.vdot(array, array) / array.size
        if abs(found - declared) > declared * (0.1 + 3 / math.sqrt(min(array.shape))):
            raise InvalidInput(
                f"the entries of `{symbol}` have the mean square {found:.3g}, but their declaration says {declared:.3g},"
                " on which message passing relies. Rescale the array."
            )


class _Quantity(NamedTuple):
    """It is `measured` on the symbols of the estimates, and `predicted` from the model's own."""

    name: str
    position: int | None
    measured: sp.Expr
    predicted: sp.Expr


def _quantities(hamiltonian: Hamiltonian, asked: Mapping[str, sp.Expr]) -> list[_Quantity]:
    """An observable takes the place of any other quantity with its name."""
    standard = []
    for vector in (vector for vector in hamiltonian.vectors if not vector.is_fixed):
        name = "q" if len(hamiltonian.vectors) == 1 else f"q_{vector.name}"
        standard.append((name, None, vector.written @ vector.written / rounded(vector.size)))
    learnt = [x for terms in matrix_theory(hamiltonian).species for row in terms.learnt for x in row]
    named = [label.name for label in hamiltonian.labels]
    for average in hamiltonian.averages:
        if average in learnt or average.name in named or average.name.startswith("magnetization"):
            standard.append((average.name, average.position, average.written))
    chosen = [*(x for x in standard if x[0] not in asked), *((name, None, x) for name, x in asked.items())]
    return [_Quantity(name, position, on_estimate(x, hamiltonian), x) for name, position, x in chosen]


class _History(NamedTuple):
    """`values` has a row for each iteration. The rest belongs to the last one."""

    values: np.ndarray
    estimates: Arrays
    change: float


def _until_still(steps: Iterator[Moved], accuracy: float, most: int, least: int = 1) -> Iterator[Moved]:
    """Or until the change is NaN."""
    for count, step in enumerate(itertools.islice(steps, most), 1):
        yield step
        if math.isnan(step.change) or (step.change <= accuracy and count >= least):
            return


def _measured(
    steps: Iterator[Estimate], algorithm: Algorithm, scalars: Sequence[sp.Expr], disorder: Arrays, values: Values
) -> _History:
    names = [
        [
            *(None if x.is_fixed else symbol_of_estimate(x) for x in site.terms.channel.vectors),
            *(x.vector for x in site.spins),
        ]
        for site in algorithm.sites
    ]
    rows, last = [], {}
    while batch := list(itertools.islice(steps, _BATCH)):
        estimates = {
            symbol: np.array([step.columns[species][:, k] for step in batch])
            for species, own in enumerate(names)
            for k, symbol in enumerate(own)
            if symbol is not None
        }
        found = [np.broadcast_to(evaluate(x, {**disorder, **estimates}, values), len(batch)) for x in scalars]
        rows.append(np.reshape(found, (len(scalars), len(batch))).T)
        last, change = {symbol: array[-1].copy() for symbol, array in estimates.items()}, batch[-1].change
    return _History(np.concatenate(rows), last, change)


def _evolved(
    evolution: StateEvolution, prior: Prior, point: np.ndarray, size: int, accuracy: float, most: int
) -> list[Step]:
    """From the prior. The nudge of the samples counts only if it grows, so that they break a symmetry."""
    with np.errstate(all="ignore"):
        plain, nudged = (
            list(_until_still(evolution.steps(start, point), accuracy, most, _LEAST_STEPS))
            for start in (prior.x, evolution.nudged(prior, size))
        )
    # Otherwise the two differ by a share of order 1/N.
    scale = max(abs(nudged[-1].x).max(), abs(prior.x).max())
    return plain if abs(plain[-1].x - nudged[-1].x).max() <= scale / math.sqrt(size) else nudged


def _predicted(
    evolution: StateEvolution, scalar: sp.Expr, steps: Sequence[Step], point: np.ndarray, accuracy: float
) -> np.ndarray:
    prediction, found = prediction_of(evolution.equations, scalar), np.full(len(steps), np.nan)
    rows = [k for k, step in enumerate(steps) if step.change <= accuracy or not prediction.needs_fixed_point]
    if rows:
        found[rows] = prediction.function([np.append(steps[k].x, point) for k in rows])[:, 0]
    return found


def _continued(rows: np.ndarray, count: int) -> np.ndarray:
    """The last row holds for all later iterations."""
    return rows[np.minimum(np.arange(count), len(rows) - 1)]


def _variables(quantities: Sequence[_Quantity], measured: np.ndarray, predicted: np.ndarray) -> list[Variable]:
    """Their last axis runs over the quantities. The overlaps with a family of patterns share a name."""
    columns = {x.name: [k for k, other in enumerate(quantities) if other.name == x.name] for x in quantities}
    families = {x.name: len(columns[x.name]) for x in quantities if x.position is not None}
    variables: list[Variable] = []
    for name, own in columns.items():
        axes = ("pattern" if len(set(families.values())) == 1 else f"pattern_{name}",) if name in families else ()
        chosen = own if axes else own[0]
        variables.append((name, (("sample", "iteration", *axes), measured[..., chosen])))
        variables.append((f"{name}_theory", (("iteration", *axes), predicted[..., chosen])))
    return variables


def _complaints(histories: Sequence[_History], steps: Sequence[Step], accuracy: float, should_end: bool) -> list[str]:
    cause = (
        "A site or a pattern then has no finite mean in the fields that reach it, as where nothing confines the spins, "
        "or supplied entries are far from independent. Add a penalty on the spins, or raise T."
    )
    diverged = [len(history.values) for history in histories if math.isnan(history.change)]
    if len(diverged) == len(histories):
        raise ConvergenceError(f"message passing diverges in every sample, from iteration {min(diverged)} on. {cause}")
    complaints = []
    if diverged:
        complaints.append(f"{len(diverged)} of {len(histories)} samples diverge, and end in NaN. {cause}")
    if should_end and (count := sum(history.change > accuracy for history in histories)):
        complaints.append(
            f"{count} of {len(histories)} samples have not reached `tol` in {_MOST_ITERATIONS} iterations, and "
            "`converged_samples` says which. They never do where the replicon is negative. Otherwise pass more "
            "`iterations`, or a larger N."
        )
    if any(step.has_jumps for step in steps):
        complaints.append(
            "A proximal map jumps, since the energy is not convex. The samples miss the reaction of those jumps, and "
            "need not follow the state evolution. Use a small T."
        )
    return complaints
