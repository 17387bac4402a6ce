"""The argument `observe=` of the statics, and what is measured in one configuration without being asked for."""

import functools
from collections.abc import Mapping, Sequence

import sympy as sp

from replicatk.errors import InvalidInput, ShapeError
from replicatk.language.indices import check_summed, rounded
from replicatk.language.memory import Delayed
from replicatk.language.symbols import Moving, as_scalar, declared, t
from replicatk.semantics.channels import SiteAverage, SiteVector
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.names import check_names


def read_scalars(observe: Mapping[str, sp.Expr] | None, energy: sp.Expr) -> dict[str, sp.Expr]:
    """Scalars in the spins of the `energy`, as the user wrote them. They may bring parameters and disorder."""
    if not isinstance(observe, Mapping | None) or not all(isinstance(name, str) for name in observe or {}):
        raise InvalidInput("`observe` must be a dict from names to scalars, such as {'norm': w @ w / rk.N}.")
    scalars = {name: as_scalar(value, f"the observable '{name}'") for name, value in (observe or {}).items()}
    _check(tuple(scalars.items()), energy)
    return scalars


@functools.lru_cache(maxsize=128)
def _check(scalars: tuple[tuple[str, sp.Expr], ...], energy: sp.Expr) -> None:
    check_names(energy, *(scalar for _, scalar in scalars))
    for name, scalar in scalars:
        check_summed(scalar, f"the observable '{name}'")
        if foreign := [symbol for symbol in declared(Moving, scalar) if symbol not in declared(Moving, energy)]:
            raise ShapeError(
                f"the observable '{name}' refers to `{foreign[0]}`, which is no part of this Hamiltonian. Use its "
                "own spins."
            )
        if scalar.has(t, Delayed):
            raise InvalidInput(f"the observable '{name}' depends on time, which the statics lack. Leave that out.")


def self_overlaps(vectors: Sequence[SiteVector]) -> sp.Expr | sp.ImmutableMatrix:
    """A matrix with zeros between species, or a scalar for one vector."""
    rows = [[v.written @ w.written / rounded(v.size) if v.size == w.size else 0 for w in vectors] for v in vectors]
    return sp.ImmutableMatrix(rows) if len(vectors) > 1 else rows[0][0]


def teacher_overlaps(hamiltonian: Hamiltonian) -> list[SiteAverage]:
    """Those of each teacher with each vector of its species."""
    return [
        species.average_of(teacher.function * vector.function)
        for species in hamiltonian.species
        for teacher in species.teachers
        for vector in species.vectors
    ]
