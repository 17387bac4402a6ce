"""The attributes that say where a result came from."""

import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version

import sympy as sp

from replicatk.language.printing import Printable
from replicatk.language.symbols import (
    Declared,
    Disorder,
    LabelsSymbol,
    ListedSymbol,
    MatrixSymbol,
    N,
    SpinSymbol,
    StateSymbol,
    TensorSymbol,
    VectorSymbol,
    declared,
)
from replicatk.language.tables import tables_in
from replicatk.results.values import INTEGER_LIMIT

# It rises when a release stores something that earlier ones would misread.
FORMAT_VERSION = 1


_installed = functools.cache(version)


def versions() -> dict[str, object]:
    return {"version": _installed("replicatk"), "format_version": FORMAT_VERSION}


def provenance(
    model: Printable | sp.Basic, expressions: Sequence[sp.Basic], parameters: Mapping[sp.Symbol | str, float]
) -> dict[str, object]:
    """`expressions` hold the model and whatever else brings disorder with it."""
    return described(model, expressions) | with_versions(parameters)


def described(model: Printable | sp.Basic, expressions: Sequence[sp.Basic]) -> dict[str, str]:
    """The part of the provenance that holds no parameter value."""
    text = model.expanded_text() if hasattr(model, "expanded_text") else str(model)
    return {"model": text, "declarations": "\n".join(_declarations(expressions))}


def with_versions(parameters: Mapping[sp.Symbol | str, float]) -> dict[str, object]:
    """The rest of it."""
    named = {name.name if isinstance(name, sp.Symbol) else name: value for name, value in parameters.items()}
    return {"parameters": json.dumps(named), **versions()}


def seed_attribute(seed: int) -> int | str:
    """A seed that is too long for netCDF's integers is kept as text."""
    return seed if seed < INTEGER_LIMIT else str(seed)


def inherited(attributes: Mapping[str, object], method: str) -> dict[str, object]:
    """For what is computed from a result with these attributes."""
    kept = ("model", "declarations", "parameters", "initial", "supplied", "N", "seed")
    return {name: attributes[name] for name in kept if name in attributes} | {"method": method} | versions()


def _declarations(expressions: Sequence[sp.Basic]) -> Iterator[str]:
    """The laws behind the names in a printed model, as the calls that declare them."""
    for x in declared(StateSymbol | Disorder, *expressions):
        kind, options = _declaring_call(x)
        if isinstance(x, ListedSymbol) and x.is_weighted:
            options["weights"] = x.weights
        if isinstance(x, VectorSymbol) and x.size != N:
            options["size"] = x.size
        if isinstance(x, MatrixSymbol) and x.shape != (N, N):
            options["size"] = x.shape
        if kind != "Vector" or options:  # a plain vector has no law
            yield f"{kind}({', '.join([repr(x.name), *(f'{name}={value}' for name, value in options.items())])})"
    for table in tables_in(*expressions):
        times = table.knots()
        yield f"{table.__name__} = interpolate({len(times)} times from {times[0]} to {times[-1]})"


def _declaring_call(x: Declared) -> tuple[str, dict[str, object]]:
    if isinstance(x, MatrixSymbol):
        symmetry = {1: "'symmetric'", -1: "'antisymmetric'"}.get(x.symmetry, x.symmetry)
        return "RandomMatrix", {"symmetry": symmetry, "scale": x.scale}
    if isinstance(x, TensorSymbol):
        return "RandomTensor", {"order": x.order, "scale": x.scale}
    if isinstance(x, SpinSymbol):
        return ("Spins", {"values": x.values}) if x.values else ("SphericalSpins", {})
    if isinstance(x, StateSymbol):
        return "Vector", {} if x.between == (-sp.oo, sp.oo) else {"between": x.between}
    if isinstance(x, LabelsSymbol):
        return "Labels", {"patterns": x.family, "values": x.values or None, "frozen": x.is_frozen}
    if x.period == 0:
        return "RandomVector", {"values": x.values or None, "frozen": x.is_frozen}
    return "Patterns", {"count": x.period, "values": x.values or None, "condensed": x.condensed, "frozen": x.is_frozen}
