"""What a run records: the overlaps, multipliers and hidden variables, and what `observe=` asks for."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import sympy as sp

from replicatk.errors import InvalidInput, ShapeError
from replicatk.language.hidden import HiddenLayer
from replicatk.language.indices import Index
from replicatk.language.patterns import Overlaps
from replicatk.language.symbols import (
    Moving,
    N,
    as_scalar,
    declared,
)
from replicatk.language.vectors import VectorExpr, vector_of
from replicatk.semantics.model import MotionModel, plain
from replicatk.semantics.names import overlap_labels, overlaps_of
from replicatk.semantics.system import norm_of

# What `observe=` asks to be recorded at each time, by name.
Observed: TypeAlias = Mapping[str, object] | None


@dataclass(frozen=True)
class Observable:
    """A scalar or a whole vector to record, with an axis for each of `indices`."""

    expr: sp.Expr
    indices: tuple[Index, ...] = ()
    is_vector: bool = False
    # Whether the steps must resolve it as they do a drive, so that a check at their ends misses nothing.
    is_watched: bool = False

    def rewritten(self, expr: sp.Expr) -> "Observable":
        """The same axes, even if the new expression no longer depends on them."""
        return replace(self, expr=expr)


def read_observables(model: MotionModel, observe: Observed) -> dict[str, Observable]:
    """The entries of `observe=`. A whole family gets an axis."""
    if not isinstance(observe, Mapping | None) or not all(isinstance(name, str) for name in observe or {}):
        raise InvalidInput(
            "`observe` must be a dict from names to expressions, such as {'norm': sigma @ sigma / rk.N}."
        )
    observables = {}
    for name, quantity in (observe or {}).items():
        if isinstance(quantity, Overlaps | HiddenLayer):
            quantity = quantity[quantity.index()]
        if isinstance(quantity, VectorExpr):
            expr, is_vector = quantity.component, True
        else:
            expr, is_vector = as_scalar(quantity, f"the observable '{name}'"), False
        check_observable(model, expr)
        observables[name] = Observable(expr, tuple(declared(Index, expr)), is_vector)
    return observables


@functools.lru_cache(maxsize=256)
def check_observable(model: MotionModel, expr: sp.Expr) -> None:
    """Refuse an expression that refers to a moving quantity of another model."""
    for symbol in declared(Moving, expr):
        if symbol not in declared(Moving, *model.system.expressions):
            raise ShapeError(f"`{expr}` refers to `{symbol}`, which is no part of this model. Use the model's own.")


def all_observables(
    model: MotionModel, written: Sequence[sp.Expr], asked: Mapping[str, Observable]
) -> dict[str, Observable]:
    """Every overlap, multiplier and hidden variable, then what was asked for.

    If that is nothing, the norms, or the magnetization of spins.
    """
    overlaps = overlaps_of(overlap_labels(*written, known=model.labels))
    found = {name: Observable(m, tuple(declared(Index, m))) for name, m in overlaps.items()}
    found |= {g.name: Observable(g) for g, _ in model.system.multipliers}
    found |= {name: Observable(x, x.positions) for name, x in model.own_hidden.items()}
    for name, observable in asked.items():
        spelled = observable.rewritten(plain(observable.expr))
        if name in found and _with_standard_index(spelled) != found[name].expr:
            raise InvalidInput(
                f"'{name}' already names an overlap, a multiplier or a hidden variable. Give the observable another."
            )
        found[name] = spelled
    if not found and model.system.update:
        (spins,) = model.system.states
        return {"magnetization": Observable(vector_of(spins).sum() / N)}
    return found or {f"{state.name}_norm": Observable(norm_of(state) / N) for state in model.system.states}


def _with_standard_index(observable: Observable) -> sp.Expr:
    return observable.expr.xreplace({index: Index("mu", index.period) for index in observable.indices})
