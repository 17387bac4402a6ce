"""What both methods measure, under the names that the theory uses, and the dataset that holds it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from replicatk.errors import InvalidInput
from replicatk.language.symbols import N, RandomSymbol, parameters_of
from replicatk.simulation.disorder import deviation
from replicatk.simulation.equilibrium.system import Arrays, System


def overlap_names(system: System) -> dict[str, RandomSymbol]:
    return {label.name: family for label, (family, _) in system.problem.hamiltonian.labels.items()}


def of_family(system: System, family: RandomSymbol, by_column: np.ndarray) -> np.ndarray:
    columns = system.columns[family]
    return by_column[..., columns.start : columns.stop] if family.period != 0 else by_column[..., columns.start]


def pattern_observables(
    system: System, means: np.ndarray, squares: np.ndarray, products: np.ndarray
) -> list[tuple[str, np.ndarray]]:
    """From ⟨m⟩, ⟨m²⟩ and ⟨m⟩² for all random vectors, along the last axis."""
    found = []
    for name, family in overlap_names(system).items():
        found += [(name, of_family(system, family, means)), (f"{name}_squared", of_family(system, family, squares))]
    hamiltonian = system.problem.hamiltonian
    for patterns in hamiltonian.patterns:
        family, name = patterns.family, "r" + hamiltonian.suffix(patterns)
        own = of_family(system, family, products)
        found.append((name, own[..., family.condensed :].sum(axis=-1) * system.size / own.shape[-1]))
    return found


def loops(system: System, arrays: Arrays) -> list[tuple[str, np.ndarray]]:
    """Tr′Jᵏ for k = 2, 3, 4, for a batch of samples. At k = 2 it is the excess over the untilted mean."""
    found, size, values = [], system.size, system.problem.values
    for symbol in system.matrices:
        matrix = arrays[symbol] * ~np.eye(size, dtype=bool)
        square, suffix = matrix @ matrix, f"_{symbol.name}" * (len(system.matrices) > 1)
        returns = np.einsum("sii->si", square)
        if parameters_of(symbol.scale) <= values.keys():
            found.append((f"loop2{suffix}", returns.sum(axis=1) - size * (size - 1) * deviation(symbol, values) ** 2))
        found.append((f"loop3{suffix}", np.einsum("sij,sij->s", square, matrix)))
        # Closed walks of four steps, less those that come back to a site after two.
        matrix *= matrix
        walks, doubled = (np.einsum("sij,sij->s", x, x) for x in (square, matrix))
        found.append((f"loop4{suffix}", walks - 2 * (returns**2).sum(axis=1) + doubled))
    return found


def by_name(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    names = [name for name, _ in pairs]
    for name in (name for name in names if names.count(name) > 1):
        raise InvalidInput(f"results use the name `{name}` for a quantity of their own. Rename that overlap.")
    return dict(pairs)


def pattern_axis(system: System, family: RandomSymbol) -> tuple[str, ...]:
    counts = {len(columns) for symbol, columns in system.columns.items() if symbol.period != 0}
    return () if family.period == 0 else ("pattern" if len(counts) == 1 else f"pattern_{family.name}",)


def _family_behind(system: System, name: str) -> RandomSymbol | None:
    families = overlap_names(system)
    return families.get(name, families.get(name.removesuffix("_squared")))


def axes_of(system: System, name: str) -> tuple[str, ...]:
    family = _family_behind(system, name)
    return () if family is None else pattern_axis(system, family)


def watched(system: System, name: str, values: np.ndarray) -> np.ndarray:
    """A quantity with an axis for its members, of which αN patterns keep only the condensed ones."""
    family, members = _family_behind(system, name), values.reshape(len(values), -1)
    return members[:, : family.condensed] if family is not None and family.period.has(N) else members


def with_errors(system: System, estimates: Mapping[str, tuple[Any, Any]]) -> list[tuple[str, Any]]:
    return [
        (name + suffix, (axes_of(system, name), number))
        for name, pair in estimates.items()
        for suffix, number in zip(("", "_error"), pair, strict=True)
    ]


def dataset(variables: list[tuple[str, Any]], attributes: Mapping[str, Any]) -> xr.Dataset:
    axes = {axis for _, (own, _) in variables for axis in own}
    by_name([*variables, *((axis, None) for axis in axes)])
    data = xr.Dataset(dict(variables), attrs=dict(attributes))
    return data.assign_coords({axis: np.arange(size) for axis, size in data.sizes.items()})
