"""Observables of two times."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from replicatk.errors import InvalidInput, ShapeError
from replicatk.language.indices import check_summed
from replicatk.language.symbols import StateSymbol
from replicatk.language.vectors import NonScalar, VectorExpr, as_state, as_vector, vector_of
from replicatk.semantics.model import Model


class TwoTime(NonScalar):
    kind = "function of two times"
    hint = "Give it to `observe=` as it is, and compute with the result."


@dataclass(frozen=True, repr=False)
class Correlation(TwoTime):
    later: VectorExpr
    earlier: VectorExpr

    def _text(self, printer: Any) -> str:
        return f"correlation({', '.join(map(printer._print, dict.fromkeys([self.later, self.earlier])))})"


@dataclass(frozen=True, repr=False)
class Response(TwoTime):
    state: StateSymbol
    kicked: StateSymbol

    def _text(self, printer: Any) -> str:
        return f"response({', '.join(map(printer._print, dict.fromkeys([self.state, self.kicked])))})"


def correlation(vector: VectorExpr, earlier: VectorExpr | None = None) -> Correlation:
    """For `observe=`: vector(t)·vector(t0)/N, over all pairs of output times.

    With a second vector it is vector(t)·earlier(t0)/N. Either may be any vector expression.

    >>> import replicatk as rk
    >>> correlation(rk.Vector("x").map(abs))
    correlation(Abs(x))
    """
    role = "each argument of `rk.correlation`"
    vectors = [as_vector(x, role) for x in (vector, vector if earlier is None else earlier)]
    for checked in vectors:
        check_summed(checked.component, role)
    return Correlation(*vectors)


def response(state: VectorExpr, kicked: VectorExpr | None = None) -> Response:
    """For `observe=`: the mean response of a component at t to an impulse at t0, over all pairs of output times.

    The impulse is added to the component's own rate, or to the same component of the rate of `kicked`. For a spin it is
    added to its field. The response is 0 for t < t0.

    >>> import replicatk as rk
    >>> response(rk.Vector("x"))
    response(x)
    """
    role = "each argument of `rk.response`"
    return Response(as_state(state, role), as_state(state if kicked is None else kicked, role))


def vector_name(name: str, is_later: bool) -> str:
    """The name under which a run records one side of a correlation."""
    return f"{name} at {'t' if is_later else 't0'}"


def split(observe: Any, model: Model) -> tuple[Any, dict[str, TwoTime]]:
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


def sides(name: str, recorded: Mapping[str, Any]) -> tuple[str, str]:
    """The names of the later and the earlier vector of a correlation."""
    later, earlier = vector_name(name, True), vector_name(name, False)
    return later, earlier if earlier in recorded else later


def vector_names(pairs: Mapping[str, TwoTime]) -> set[str]:
    return {vector_name(name, is_later) for name in pairs for is_later in (True, False)}
