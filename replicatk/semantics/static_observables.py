"""The argument `observe=` of the statics."""

import functools
from collections.abc import Mapping

import sympy as sp

from replicatk.errors import InvalidInput, ShapeError
from replicatk.language.indices import check_summed
from replicatk.language.memory import Delayed
from replicatk.language.symbols import Moving, as_scalar, declared, t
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
