"""Observables of two times."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.errors import InvalidInput, ShapeError
from replicatk.language.indices import check_summed
from replicatk.language.symbols import StateSymbol
from replicatk.language.vectors import NonScalar, VectorExpr, as_state, as_vector, vector_of
from replicatk.semantics.model import MotionModel
from replicatk.semantics.observables import Observed


class TwoTime(NonScalar):
    kind = "function of two times"
    hint = "Give it to `observe=` as it is, and compute with the result."


@dataclass(frozen=True, repr=False)
class Correlation(TwoTime):
    later: VectorExpr
    earlier: VectorExpr

    def _text(self, printer: Printer) -> str:
        return f"correlation({', '.join(map(printer._print, dict.fromkeys([self.later, self.earlier])))})"


@dataclass(frozen=True, repr=False)
class Response(TwoTime):
    state: StateSymbol
    kicked: StateSymbol

    def _text(self, printer: Printer) -> str:
        return f"response({', '.join(map(printer._print, dict.fromkeys([self.state, self.kicked])))})"


# What `observe=` records, by name.
Observe: TypeAlias = Mapping[str, sp.Expr | VectorExpr | Correlation | Response]


def correlation(vector: VectorExpr, earlier: VectorExpr | None = None) -> Correlation:
    """Ask for the correlation vector(t)·vector(t0)/N between all pairs of output times.

    Parameters
    ----------
    vector : vector
        Any vector expression.
    earlier : vector, optional
        Another vector to take at the time t0.

    Returns
    -------
    object
        A value for `observe=` in `rk.evolve` and `rk.simulate`. It is recorded with the dimensions `t` and `t0`, which
        both run over the output times.

    Examples
    --------
    >>> import replicatk as rk
    >>> x = rk.Vector("x")
    >>> run = {"t": [0, 1], "initial": {x: rk.RandomVector("u")}}
    >>> result = rk.evolve(rk.Dynamics({x: -x}), observe={"C": rk.correlation(x)}, **run)
    >>> result["C"].values.round(3).tolist()
    [[1.0, 0.368], [0.368, 0.135]]
    """
    role = "each argument of `rk.correlation`"
    vectors = [as_vector(x, role) for x in (vector, vector if earlier is None else earlier)]
    for checked in vectors:
        check_summed(checked.component, role)
    return Correlation(*vectors)


def response(state: VectorExpr, kicked: VectorExpr | None = None) -> Response:
    """Ask for the mean response of a component at t to an impulse at t0, for all pairs of output times.

    The impulse is added to the component's own rate, or for a spin to its field. The response is 0 for t < t0.

    Parameters
    ----------
    state : Vector or Spins
        The state that responds.
    kicked : Vector, optional
        Another state, whose rate gets the impulse instead, at the same site.

    Returns
    -------
    object
        A value for `observe=` in `rk.evolve` and `rk.simulate`. It is recorded with the dimensions `t` and `t0`, which
        both run over the output times.

    Examples
    --------
    >>> import replicatk as rk
    >>> x = rk.Vector("x")
    >>> run = {"t": [0, 1], "initial": {x: rk.RandomVector("u")}}
    >>> result = rk.evolve(rk.Dynamics({x: -x}), observe={"R": rk.response(x)}, **run)
    >>> result["R"].values.round(3).tolist()
    [[1.0, 0.0], [0.368, 1.0]]
    """
    role = "each argument of `rk.response`"
    return Response(as_state(state, role), as_state(state if kicked is None else kicked, role))


def vector_name(name: str, is_later: bool) -> str:
    """The name under which a run records one side of a correlation."""
    return f"{name} at {'t' if is_later else 't0'}"


def split(observe: Observed, model: MotionModel) -> tuple[Observed, dict[str, TwoTime]]:
    """What a run must record at each time, and the functions of two times that are made of it."""
    if not isinstance(observe, Mapping):
        return observe, {}
    pairs = {name: x for name, x in observe.items() if isinstance(x, TwoTime) and isinstance(name, str)}
    single = {name: x for name, x in observe.items() if name not in pairs}
    for name, quantity in pairs.items():
        if name in ("t", "t0", "sample"):
            raise InvalidInput(f"'{name}' names a dimension of the result. Give the observable another name.")
        if name in {x.name for x in (*model.labels, *dict(model.system.multipliers))} | set(model.own_hidden):
            raise InvalidInput(
                f"'{name}' already names an overlap, a multiplier or a hidden variable. Give the observable another."
            )
        if isinstance(quantity, Correlation):
            single[vector_name(name, True)] = quantity.later
            if quantity.earlier != quantity.later:
                single[vector_name(name, False)] = quantity.earlier
        elif isinstance(quantity, Response):
            for state in {quantity.state, quantity.kicked} - set(model.system.states):
                raise ShapeError(f"`{quantity}` refers to `{state}`, which is no state of this model.")
            single[vector_name(name, True)] = vector_of(quantity.state)
    return single, pairs


def sides(name: str, recorded: Container[str]) -> tuple[str, str]:
    """The names of the later and the earlier vector of a correlation."""
    later, earlier = vector_name(name, True), vector_name(name, False)
    return later, earlier if earlier in recorded else later


def vector_names(pairs: Mapping[str, TwoTime]) -> set[str]:
    return {vector_name(name, is_later) for name in pairs for is_later in (True, False)}
