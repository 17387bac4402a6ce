"""What both methods measure, under the names that the theory uses, and the dataset that holds it."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from replicatk.codegen.statics.energy_terms import site_vector
from replicatk.codegen.statics.on_arrays import evaluate
from replicatk.errors import InvalidInput
from replicatk.language.symbols import MatrixSymbol, N, RandomSymbol, parameters_of
from replicatk.semantics.channels import SiteVector
from replicatk.simulation.disorder import deviation
from replicatk.simulation.equilibrium.system import Arrays, SampledSystem

# The quantities that have an entry for each pair of vectors, where there are several.
_OF_PAIRS = ("q", "q2", "q_abs", "q_diag")
_VECTOR_AXES = ("vector", "vector2")

Value = TypeVar("Value")
# The mean and the error of each quantity.
Estimates = dict[str, tuple[np.ndarray | float, np.ndarray | float]]
# Each variable of a dataset: its name, and its axes with its values.
Variables = list[tuple[str, tuple[tuple[str, ...], ArrayLike]]]

# ⟨m⟩, ⟨m²⟩ and ⟨m⟩² of a vector with all random vectors, along the last axis.
Overlaps = tuple[np.ndarray, np.ndarray, np.ndarray]


def magnetizations(
    system: SampledSystem, moments: Callable[[SiteVector], Sequence[np.ndarray]]
) -> list[tuple[str, np.ndarray]]:
    """From the mean of Σs/size and of its square, for each vector of spins."""
    found: list[tuple[str, np.ndarray]] = []
    for state in system.terms.spins:
        name = f"magnetization_{state.name}" if len(system.terms.spins) > 1 else "magnetization"
        found += zip((name, f"{name}_squared"), moments(site_vector(state)), strict=True)
    return found


def by_pairs(system: SampledSystem, value: Callable[[SiteVector, SiteVector], np.ndarray]) -> np.ndarray:
    """A symmetric matrix over the vectors, if there are several, with zeros between species."""
    vectors = system.terms.replicated
    if len(vectors) == 1:
        return value(vectors[0], vectors[0])
    pairs = itertools.combinations_with_replacement(enumerate(vectors), 2)
    values = {(a, b): value(x, y) for (a, x), (b, y) in pairs if x.size == y.size}
    matrix = np.zeros((len(values[0, 0]), len(vectors), len(vectors)))
    for (a, b), entry in values.items():
        matrix[:, a, b] = matrix[:, b, a] = entry
    return matrix


def overlap_names(system: SampledSystem) -> dict[str, tuple[RandomSymbol, SiteVector]]:
    labels = system.problem.hamiltonian.labels
    return {label.name: (family, SiteVector(base, family.size)) for label, (family, base) in labels.items()}


def _of_family(system: SampledSystem, family: RandomSymbol, by_column: np.ndarray) -> np.ndarray:
    columns = system.layout.columns[family]
    return by_column[..., columns.start : columns.stop] if family.period != 0 else by_column[..., columns.start]


def pattern_observables(system: SampledSystem, overlaps: Mapping[SiteVector, Overlaps]) -> list[tuple[str, np.ndarray]]:
    found, terms = [], system.terms
    for name, (family, vector) in overlap_names(system).items():
        means, squares, _ = (_of_family(system, family, part) for part in overlaps[vector])
        found += [(name, means), (f"{name}_squared", squares)]
    families = [family for family in terms.potentials if family.period.has(N)]
    for family in families:
        moving = [x.vector for x in terms.projections_in(family) if not x.vector.is_fixed]
        if len(moving) == len(terms.families_with(family)) == 1:
            own, size = _of_family(system, family, overlaps[moving[0]][2]), system.layout.sizes[family.size]
            name = f"r_{family.name}" if len(families) > 1 else "r"
            found.append((name, own[..., family.condensed :].sum(axis=-1) * size / own.shape[-1]))
    return found


def asked(system: SampledSystem, arrays: Arrays, spins: np.ndarray) -> dict[str, np.ndarray]:
    """The user's observables in each configuration. The leading axes of the `arrays` and of the `spins` broadcast."""
    problem, given = system.problem, {**arrays, **system.layout.by_state(spins)}
    return {name: evaluate(expr, given, problem.values) for name, expr in problem.observed.items()}


def symmetric_matrices(system: SampledSystem) -> list[MatrixSymbol]:
    return list(dict.fromkeys(x.disorder for x in system.layout.matrices if x.disorder.symmetry == 1))


def loops(system: SampledSystem, arrays: Arrays) -> list[tuple[str, np.ndarray]]:
    """Tr′Jᵏ for k = 2, 3, 4, for a batch of samples. At k = 2 it is the excess over the untilted mean."""
    found, matrices, values = [], symmetric_matrices(system), system.problem.values
    for symbol in (symbol for symbol in matrices if symbol in arrays):
        size = system.layout.sizes[symbol.shape[0]]
        matrix = arrays[symbol] * ~np.eye(size, dtype=bool)
        square = matrix @ matrix
        suffix = f"_{symbol.name}" if len(matrices) > 1 else ""
        returns = np.einsum("sii->si", square)
        if parameters_of(symbol.scale) <= values.keys():
            found.append((f"loop2{suffix}", returns.sum(axis=1) - size * (size - 1) * deviation(symbol, values) ** 2))
        found.append((f"loop3{suffix}", np.einsum("sij,sij->s", square, matrix)))
        # Closed walks of four steps, less those that come back to a site after two.
        matrix *= matrix
        walks, doubled = (np.einsum("sij,sij->s", x, x) for x in (square, matrix))
        found.append((f"loop4{suffix}", walks - 2 * (returns**2).sum(axis=1) + doubled))
    return found


def by_name(pairs: list[tuple[str, Value]]) -> dict[str, Value]:
    names = [name for name, _ in pairs]
    for name in (name for name in names if names.count(name) > 1):
        raise InvalidInput(
            f"results use the name `{name}` for a quantity of their own. Rename that overlap or observable."
        )
    return dict(pairs)


def pattern_axis(system: SampledSystem, family: RandomSymbol) -> tuple[str, ...]:
    counts = {len(columns) for symbol, columns in system.layout.columns.items() if symbol.period != 0}
    return () if family.period == 0 else ("pattern" if len(counts) == 1 else f"pattern_{family.name}",)


def _family_behind(system: SampledSystem, name: str) -> RandomSymbol | None:
    families = {label: family for label, (family, _) in overlap_names(system).items()}
    return None if name in system.problem.observed else families.get(name, families.get(name.removesuffix("_squared")))


def vector_axes(system: SampledSystem, count: int) -> tuple[str, ...]:
    return _VECTOR_AXES[:count] if len(system.terms.replicated) > 1 else ()


def axes_of(system: SampledSystem, name: str) -> tuple[str, ...]:
    if name in _OF_PAIRS and name not in system.problem.observed:
        return vector_axes(system, 2)
    family = _family_behind(system, name)
    return () if family is None else pattern_axis(system, family)


def watched(system: SampledSystem, name: str, values: np.ndarray) -> np.ndarray:
    """A quantity with an axis for its members, of which αN patterns keep only the condensed ones."""
    family, members = _family_behind(system, name), values.reshape(len(values), -1)
    return members[:, : family.condensed] if family is not None and family.period.has(N) else members


def with_errors(system: SampledSystem, estimates: Estimates) -> Variables:
    return [
        (name + suffix, (axes_of(system, name), number))
        for name, pair in estimates.items()
        for suffix, number in zip(("", "_error"), pair, strict=True)
    ]


def dataset(system: SampledSystem, variables: Variables, attributes: Mapping[str, object]) -> xr.Dataset:
    axes = {axis for _, (own, _) in variables for axis in own}
    by_name([*variables, *((axis, None) for axis in axes)])
    data = xr.Dataset(dict(variables), attrs=dict(attributes))
    names = [vector.name for vector in system.terms.replicated]
    return data.assign_coords({x: names if x in _VECTOR_AXES else np.arange(size) for x, size in data.sizes.items()})
