"""Expressions as JSON, so that a file can hold its model. Reading one calls constructors, and evaluates no text.

A node is a list of its kind and its arguments, and an integer stands for itself. The kinds are part of the file format.
"""

import contextlib
import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import sympy as sp
import sympy.codegen.cfunctions

from replicatk.errors import InvalidInput, quoted
from replicatk.language import indices, memory, nodes, spins, sums, symbols, words

Json: TypeAlias = int | float | str | Sequence["Json"] | Mapping[str, "Json"] | None

_OURS: dict[str, type] = {
    "spins": symbols.SpinSymbol,
    "vectors": symbols.RandomSymbol,
    "matrix": symbols.MatrixSymbol,
    "state": symbols.StateSymbol,
    "labels": symbols.LabelsSymbol,
    "label of": nodes.LabelOf,
    "size": symbols.Size,
    "between": symbols.Between,
    "transposed": words.Transposed,
    "tensor": symbols.TensorSymbol,
    "label": symbols.Label,
    "index": indices.Bound,
    "position": indices.Position,
    "delta": indices.CyclicDelta,
    "member": nodes.Member,
    "sitewise": nodes.Sitewise,
    "component": nodes.Component,
    "inner": nodes.Inner,
    "overlap": nodes.Overlap,
    "contraction": spins.Contraction,
    "sum": sums.PatternSum,
}
_KINDS = {kind: name for name, kind in _OURS.items()}
_SYMPY = ("sympy.core.", "sympy.functions.", "sympy.logic.boolalg", sympy.codegen.cfunctions.__name__)


def as_json(expr: sp.Basic) -> str:
    return json.dumps(_tree(expr), separators=(",", ":"), ensure_ascii=False)


def from_json(text: str) -> sp.Basic:
    return _expression(json.loads(text))


def exact_json(expr: sp.Basic) -> str | None:
    """None for an expression that would not come back as it is, such as an integral or an undefined function."""
    with contextlib.suppress(AttributeError, TypeError, ValueError):
        if from_json(text := as_json(expr)) == expr:
            return text
    return None


def _tree(expr: sp.Basic) -> Json:
    kind = _KINDS.get(type(expr), type(expr).__name__)
    if isinstance(expr, symbols.Declared):
        return [kind, expr.name, *map(_tree, expr.details)]
    if isinstance(expr, sp.Symbol):
        return ["Symbol", expr.name, dict(sorted(expr.assumptions0.items()))]
    if isinstance(expr, sp.Rational):
        return expr.p if expr.q == 1 else ["Rational", expr.p, expr.q]
    if isinstance(expr, sp.Float):
        return ["Float", _tree(sp.Rational(expr)), expr._prec]
    if isinstance(expr, memory.Delayed):  # the format writes its lag as the time
        return [kind, _tree(expr.signal), _tree(expr.kernel)]
    return [kind, *map(_tree, expr.args)]


def _expression(tree: Json) -> sp.Basic:
    match tree:
        case int():
            return sp.Integer(tree)
        case ["Symbol", str(name), dict(assumptions)]:
            return sp.Symbol(name, **assumptions)
        case ["Float", value, int(bits)]:
            return sp.Float(_expression(value), precision=bits)
        case [str(kind), str(name), *details] if issubclass(_OURS.get(kind, object), symbols.Declared):
            return _OURS[kind](name, *map(_expression, details))
        case [str(kind), *arguments] if kind in _constructors():
            return _constructors()[kind](*map(_expression, arguments))
    raise InvalidInput(f"the stored model holds `{quoted(tree)}`, which is no expression of the language")


@functools.cache
def _constructors() -> dict[str, type]:
    def descendants(kind: type) -> Iterator[type]:
        children: list[type] = kind.__subclasses__()
        for child in children:
            yield from (child, *descendants(child))

    return {kind.__name__: kind for kind in descendants(sp.Basic) if str(kind.__module__).startswith(_SYMPY)} | _OURS
