"""Recorded arrays as a labelled dataset."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from replicatk.errors import InvalidInput
from replicatk.language.symbols import N, RandomSymbol, declared
from replicatk.language.text import unused_name
from replicatk.language.vectors import VectorExpr
from replicatk.results.provenance import provenance
from replicatk.semantics.parameters import pattern_count
from replicatk.semantics.run import Run


def dimensions(run: Run) -> dict[str, dict[str, int]]:
    """The names and lengths of each observable's own axes."""
    families = [family for family in declared(RandomSymbol, *run.expressions) if family.period != 0]
    owners = {pattern_count(family.period, run.values): family.name for family in reversed(families)}
    if not owners:  # hidden variables without their patterns
        owners = {pattern_count(i.period, run.values): "" for o in run.observables.values() for i in o.indices[:1]}
    found: dict[str, dict[str, int]] = {}
    for name, observable in run.observables.items():
        axes = found[name] = {}
        for index in observable.indices:
            length = pattern_count(index.period, run.values)
            stem = "pattern" if list(owners) == [length] else f"pattern_{owners.get(length) or length}"
            axes[unused_name([stem, f"{stem}_2"], axes)] = length
        if observable.is_vector:
            axes["site"] = int(run.values[N])
    if taken := found.keys() & {"t", "sample"}.union(*found.values()):
        raise InvalidInput(
            f"'{min(taken)}' names a dimension of the result. Give the overlap or observable another name."
        )
    return found


def dataset(run: Run, records: Mapping[str, np.ndarray], leading: tuple[str, ...], **method: Any) -> xr.Dataset:
    """`records` has the axes `leading`, which end in time, and then each observable's own."""
    axes = dimensions(run)
    starts = {state: VectorExpr(start) for state, start in run.start.items()} | dict(run.hidden_start)
    data = xr.Dataset({name: ((*leading, *axes[name]), array) for name, array in records.items()})
    coordinates = {name: run.times[:size] if name == "t" else np.arange(size) for name, size in data.sizes.items()}
    parameters = {s: value for s, value in sorted(run.values.items(), key=str) if s != N}
    return data.assign_coords(coordinates).assign_attrs(
        provenance(run.model, run.expressions, parameters),
        initial="; ".join(f"{variable} = {start}" for variable, start in starts.items()),
        supplied=", ".join(symbol.name for symbol in run.arrays),
        N=run.values.get(N, np.inf),
        **method,
    )
