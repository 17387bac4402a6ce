"""`rk.minimize`: the lowest energy of each sample, and observables at that minimum."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import sympy as sp
import xarray as xr

from replicatk.codegen.statics.on_arrays import Arrays, evaluate
from replicatk.errors import InvalidInput, NoSolution
from replicatk.language import symbols, words
from replicatk.language.indices import Index, check_summed, rounded
from replicatk.language.nodes import Member, Overlap
from replicatk.language.symbols import Disorder, StateSymbol, as_scalar, declared, is_dynamic
from replicatk.language.vectors import NonScalar, as_vector, vector_of
from replicatk.results.provenance import described
from replicatk.runtime.point import warn
from replicatk.semantics.arguments import Numeric, Params
from replicatk.semantics.arrays import as_array, supplied_disorder, symbol_of
from replicatk.semantics.channels import SiteVector
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.laws import law_of
from replicatk.semantics.misplaced import ENERGY, misplaced
from replicatk.semantics.names import Labels, check_names, overlap_labels, with_distinct_labels
from replicatk.semantics.parameters import (
    GivenValues,
    Values,
    pattern_count,
    real_number,
    site_count,
    tolerance,
)
from replicatk.semantics.plan import disorder_of
from replicatk.semantics.run import read_values
from replicatk.semantics.static_observables import read_scalars, self_overlaps, teacher_overlaps
from replicatk.simulation.draws import VECTOR_AXES, Draws, Variable, by_site, dataset_of, without
from replicatk.simulation.minimum.descent import Descent, DescentOutcome, Spins
from replicatk.simulation.minimum.graph import is_discrete

Start: TypeAlias = sp.Expr | np.ndarray


def minimize(
    hamiltonian: Hamiltonian | sp.Expr,
    *,
    N: int | None = None,
    samples: int | None = None,
    rng: int | np.random.Generator | None = None,
    disorder: Mapping[object, Numeric] | None = None,
    observe: Mapping[str, sp.Expr] | None = None,
    initial: Mapping[object, object] | None = None,
    tol: float = 1e-9,
    threads: int | None = None,
    progress: bool | None = None,
    params: Mapping[sp.Symbol | str, float] | None = None,
    **parameters: float,
) -> xr.Dataset:
    """The simulation at T = 0: the minimum of the energy in each draw of the disorder.

    If the energy is not convex, the minimum may be only local. It is then the one that descent reaches from the start.

    Parameters
    ----------
    hamiltonian : Hamiltonian or expression
        The energy. One that `rk.Hamiltonian` refuses, because it has no replica theory, may be a bare expression.
    N : int, optional
        The size. It may be left out if `disorder` shows it.
    samples : int, optional
        The number of draws of the disorder: by default 16, or 1 if all of it is supplied.
    rng : int or numpy.random.Generator, optional
        The seed of the disorder and of the start.
    disorder : dict of symbol to array_like, optional
        Arrays to use in every sample, in the place of drawn ones.
    observe : dict of str to expression, optional
        Scalars to measure at each minimum.
    initial : dict of vector to expression or array_like, optional
        Where the descent starts, as in `{s: xi[0]}`. By default at random.
    tol : float
        The relative error of real spins.
    threads : int, optional
        How many samples run at once. By default one for each core.
    progress : bool, optional
        Whether to show a progress bar. By default only for long runs.
    params : dict of symbol to float, optional
        Values of parameters whose names are no keywords.
    **parameters : float
        The parameters of the model.

    Returns
    -------
    xarray.Dataset
        The `energy` over N, the overlaps and the observables. Each is a mean over the samples, with its `..._error`
        and its `..._samples`. The spins are under their own names, and `is_global` is True for a convex energy.

    Examples
    --------
    >>> import replicatk as rk
    >>> w, t = rk.Vector("w"), rk.RandomVector("t")
    >>> H = rk.Hamiltonian((w - t) @ (w - t) / 2 + w.map(sp.Abs).sum())
    >>> rk.minimize(H, disorder={t: [3, 0.5, -2]})["w"].values
    array([[ 2.,  0., -1.]])
    """
    if not isinstance(hamiltonian, Hamiltonian | sp.Expr):
        raise misplaced(hamiltonian, "`rk.minimize`", ENERGY)
    model = hamiltonian if isinstance(hamiltonian, Hamiltonian) else _checked(hamiltonian)
    energy = model.expr if isinstance(model, Hamiltonian) else model
    states = tuple(declared(StateSymbol, energy))
    starts = _read_starts(states, initial)
    asked = tuple(read_scalars(observe, energy).items())
    plan = _plan(
        hamiltonian if isinstance(hamiltonian, Hamiltonian) else energy,
        asked,
        tuple(x for x in starts.values() if isinstance(x, sp.Expr)),
    )
    arrays = supplied_disorder(disorder, plan.disorder)
    values = read_values(plan.written, arrays, N, *_at_zero_temperature(parameters, params, plan))
    draws, accuracy = Draws(plan.disorder, arrays, values, samples, rng, threads), tolerance(tol)
    quantities = _quantities(plan, values)

    def one_sample(own: Arrays, generator: np.random.Generator) -> tuple[DescentOutcome, dict[str, np.ndarray]]:
        outcome = Descent(energy, states, own, values, accuracy).run(_starts_in(starts, own, values), generator)
        return outcome, {name: x.measured({**own, **outcome.spins}, values) for name, x in quantities.items()}

    outcomes, measured = zip(*draws.each(one_sample, "minimize", progress), strict=True)
    complaints = _complaints(outcomes)
    is_global = all(outcome.is_global and outcome.is_converged for outcome in outcomes)
    kind = "a global minimum, since the energy is convex" if is_global else "a minimum that may be only local"
    attributes = plan.description | draws.attributes("minimisation", 0.0)
    attributes |= {
        "initial": ", ".join(f"{s}: {x if isinstance(x, sp.Expr) else 'an array'}" for s, x in starts.items()),
        "tol": accuracy,
        "status": " ".join(complaints) or kind,
    }
    variables = _variables(outcomes, measured, quantities, draws.size, is_exact=is_global and not draws.is_random)
    result = dataset_of([*variables, ("is_global", ((), is_global))], plan.vectors, attributes)
    for complaint in complaints:
        warn(complaint, stacklevel=2)
    return result


@functools.lru_cache(maxsize=64)
def _checked(energy: sp.Expr) -> sp.Expr:
    """A bare expression, which has not passed the checks of `rk.Hamiltonian`."""
    check_summed(energy, "the energy")
    moving = declared(symbols.Moving, energy)
    if not moving or not all(isinstance(symbol, StateSymbol) for symbol in moving) or energy.has(symbols.t):
        raise InvalidInput(
            f"`{energy}` is no energy of spins. It needs an `rk.Vector`, `rk.Spins` or `rk.SphericalSpins`, and may "
            "hold no time, multiplier or hidden variable."
        )
    return with_distinct_labels(energy)


@dataclass(frozen=True)
class _Plan:
    """What follows from the expressions alone."""

    labels: Labels
    asked: Mapping[str, sp.Expr]
    written: tuple[sp.Expr, ...]
    # First the Hamiltonian's, so that an observable or a start never changes its draw.
    disorder: tuple[Disorder, ...]
    description: dict[str, str]
    # What is measured unasked, unless an observable has taken its name.
    standard: Mapping[str, sp.Expr]
    vectors: Sequence[str]


@functools.lru_cache(maxsize=64)
def _plan(model: Hamiltonian | sp.Expr, asked: tuple[tuple[str, sp.Expr], ...], starts: tuple[sp.Expr, ...]) -> _Plan:
    energy = model.expr if isinstance(model, Hamiltonian) else model
    stages = [[energy], list(starts), [scalar for _, scalar in asked]]
    written = tuple(expr for stage in stages for expr in stage)
    check_names(*written)
    states = declared(StateSymbol, energy)
    vectors = model.vectors if isinstance(model, Hamiltonian) else [SiteVector(state, state.size) for state in states]
    standard = {"q": self_overlaps(vectors)}
    for state in states:
        name = f"magnetization_{state.name}" if len(states) > 1 else "magnetization"
        standard[name] = vector_of(state).sum() / rounded(state.size)
    if isinstance(model, Hamiltonian):
        standard |= {x.name: x.written for x in teacher_overlaps(model) if x.position is None}
    description, names = described(energy, written), [vector.name for vector in vectors]
    return _Plan(overlap_labels(energy), dict(asked), written, disorder_of(*stages), description, standard, names)


@dataclass(frozen=True)
class _MeasuredQuantity:
    """A scalar, a matrix of scalars, or the overlaps with the first `kept` patterns."""

    expr: sp.Expr
    axes: tuple[str, ...] = ()
    kept: int = 0

    def measured(self, arrays: Arrays, values: Values) -> np.ndarray:
        if self.expr.is_Matrix:
            return np.array([[evaluate(x, arrays, values) for x in row] for row in self.expr.tolist()])
        found = evaluate(self.expr, arrays, values, declared(Index, self.expr))
        return found[: self.kept] if self.kept else found


def _quantities(plan: _Plan, values: Values) -> dict[str, _MeasuredQuantity]:
    overlaps = {label: pair for label, pair in plan.labels.items() if is_dynamic(pair[1])}
    kept = {}
    for family in (family for family, _ in overlaps.values() if family.period != 0):
        count = pattern_count(family.period, values)
        kept[family] = min(count, family.condensed) if family.period.has(symbols.N) else count
    found = {name: _MeasuredQuantity(x, VECTOR_AXES if x.is_Matrix else ()) for name, x in plan.standard.items()}
    for label, (family, base) in overlaps.items():
        if family.period == 0:
            found[label.name] = _MeasuredQuantity(Overlap(family, words.EMPTY, base, label))
        elif kept[family]:
            axis = "pattern" if len(set(kept.values()) - {0}) == 1 else f"pattern_{family.name}"
            member = Member(family, Index("mu", family.period))
            found[label.name] = _MeasuredQuantity(Overlap(member, words.EMPTY, base, label), (axis,), kept[family])
    return found | {name: _MeasuredQuantity(expr) for name, expr in plan.asked.items()}


def _at_zero_temperature(keywords: Mapping[str, float], params: Params, plan: _Plan) -> GivenValues:
    """The parameters without T = 0 and n = 0, so that one set of keywords serves `rk.solve` too."""
    given, keywords, params = without(("T", "n"), keywords, params)
    for name, value in given.items():
        if real_number(value, f"`{name}`") != 0:
            raise InvalidInput(f"`rk.minimize` works at {name} = 0, not {value}. Use rk.monte_carlo() there.")
    has_temperature = any(symbols.T in symbols.free_symbols(expr) for expr in plan.written)
    return keywords | ({"T": 0.0} if has_temperature else {}), params


def _read_starts(states: Sequence[StateSymbol], initial: Mapping[object, object] | None) -> dict[StateSymbol, Start]:
    if not isinstance(initial, Mapping | None):
        raise InvalidInput(f"`initial` must be a dict from spins to their starts: {{{states[0]}: ...}}.")
    starts: dict[StateSymbol, Start] = {}
    for key, given in (initial or {}).items():
        state, role = symbol_of(key, states), f"the start of `{key}`"
        if state is None or state not in states:
            raise InvalidInput(f"`initial` has an entry for `{key}`, but the spins are {states}. Use those.")
        if not isinstance(given, sp.Expr | int | float | NonScalar):
            starts[state] = as_array(given, role)
            continue
        start = as_vector(given, role).component if isinstance(given, NonScalar) else as_scalar(given, role)
        if is_dynamic(start) or declared(Index, start):
            raise InvalidInput(f"{role}, `{given}`, may hold only disorder and parameters: no spins or free index.")
        starts[state] = start
    return starts


def _starts_in(starts: Mapping[StateSymbol, Start], disorder: Arrays, values: Values) -> Spins:
    """A discrete spin starts at the nearest of its values."""
    spins = {}
    for state, start in starts.items():
        size = site_count(state.size, values)
        array = evaluate(start, disorder, values) if isinstance(start, sp.Expr) else start
        if array.shape not in ((), (size,)):
            raise InvalidInput(f"the start of `{state}` has the shape {array.shape}. Give it {size} entries.")
        spins[state] = np.full(size, array)
        if is_discrete(state):
            choices = law_of(state, values).values
            spins[state] = choices[abs(spins[state][:, None] - choices).argmin(axis=1)]
    return spins


def _complaints(outcomes: Sequence[DescentOutcome]) -> list[str]:
    def share(count: int) -> str:
        return f"In {count} of {len(outcomes)} samples"

    complaints = []
    if broken := [outcome for outcome in outcomes if outcome.broken is not None]:
        cause = f"no spins {'exist' if broken[0].is_global else 'were found by descent'} that meet `{broken[0].broken}`"
        if len(broken) == len(outcomes):
            raise NoSolution(
                f"{cause} together with any other constraints. Use fewer or weaker constraints, or a finite loss."
            )
        complaints.append(
            f"{share(len(broken))} {cause}. Their energy is infinite, and the other means leave them out."
        )
    if count := sum(not outcome.is_converged for outcome in outcomes):
        complaints.append(
            f"{share(count)} the descent did not reach `tol`, and `converged_samples` says which. The energy may "
            "have no minimum, or jumps. Add a small penalty on the spins, or raise `tol`."
        )
    if count := sum(outcome.is_flat for outcome in outcomes):
        complaints.append(
            f"{share(count)} many configurations share the lowest energy, so the overlaps and observables are those "
            "of one among them. Add a small penalty on the spins to choose one."
        )
    return complaints


def _variables(
    outcomes: Sequence[DescentOutcome],
    measured: Sequence[Mapping[str, np.ndarray]],
    quantities: Mapping[str, _MeasuredQuantity],
    size: int,
    is_exact: bool,
) -> list[Variable]:
    """A result that `is_exact` has nothing random in it, and so no error."""
    is_met = np.array([outcome.broken is None for outcome in outcomes])
    energies = np.array([outcome.energy / size for outcome in outcomes])
    variables = _estimate("energy", (), energies, energies, is_exact)
    for name, quantity in quantities.items():
        by_sample = np.array([one[name] for one in measured])
        by_sample[~is_met] = np.nan
        variables += _estimate(name, quantity.axes, by_sample, by_sample[is_met], is_exact)
    variables.append(("converged_samples", (("sample",), np.array([outcome.is_converged for outcome in outcomes]))))
    for state in outcomes[0].spins:
        variables.append(by_site(state.name, state.size, [outcome.spins[state] for outcome in outcomes], variables))
    return variables


def _estimate(
    name: str, axes: tuple[str, ...], by_sample: np.ndarray, counted: np.ndarray, is_exact: bool
) -> list[Variable]:
    error = np.full(counted.shape[1:], 0 if is_exact else np.nan)
    with np.errstate(invalid="ignore"):
        mean = counted.mean(axis=0)
        if len(counted) > 1:
            error = counted.std(axis=0, ddof=1) / math.sqrt(len(counted))
    return [(name, (axes, mean)), (f"{name}_error", (axes, error)), (f"{name}_samples", (("sample", *axes), by_sample))]
