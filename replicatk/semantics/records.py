"""Recorded arrays as a labelled dataset."""

import functools
import json
import math
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd
import sympy as sp
import xarray as xr

from replicatk.errors import InvalidInput
from replicatk.language.symbols import N, RandomSymbol, declared
from replicatk.language.text import unused_name
from replicatk.language.vectors import VectorExpr
from replicatk.results.provenance import described, with_versions
from replicatk.semantics.parameters import pattern_count
from replicatk.semantics.plan import Plan
from replicatk.semantics.probes import coarse_spacing, is_probed, without_probes
from replicatk.semantics.run import PreparedRun
from replicatk.semantics.two_times import TwoTime


@functools.lru_cache(maxsize=64)
def _families(plan: Plan) -> tuple[RandomSymbol, ...]:
    return tuple(family for family in declared(RandomSymbol, *plan.expressions) if family.period != 0)


def dimensions(run: PreparedRun) -> dict[str, dict[str, int]]:
    """The names and lengths of each observable's own axes."""
    families = _families(run.plan)

    def count_of(period: sp.Expr) -> int:
        """At N = ∞ only the condensed ones of αN patterns are recorded."""
        if period.has(N) and N not in run.values:
            return max((family.condensed for family in families if family.period == period), default=0)
        return pattern_count(period, run.values)

    owners = {count_of(family.period): family.name for family in reversed(families)}
    if not owners:  # hidden variables without their patterns
        owners = {count_of(i.period): "" for o in run.observables.values() for i in o.indices[:1]}
    found: dict[str, dict[str, int]] = {}
    for name, observable in run.observables.items():
        axes = found[name] = {}
        for index in observable.indices:
            length = count_of(index.period)
            stem = "pattern" if list(owners) == [length] else f"pattern_{owners.get(length) or length}"
            axes[unused_name([stem, f"{stem}_2"], axes)] = length
        if observable.is_vector:
            axes["site"] = int(run.values.get(N, 0))
    if taken := found.keys() & {"t", "sample"}.union(*found.values()):
        raise InvalidInput(
            f"'{min(taken)}' names a dimension of the result. Give the overlap or observable another name."
        )
    return found


def record_size(run: PreparedRun) -> int:
    """How many numbers are recorded at each output time."""
    return sum(math.prod(axes.values()) for axes in dimensions(run).values())


def dataset(
    run: PreparedRun, records: Mapping[str, np.ndarray], leading: Mapping[str, np.ndarray], **method: object
) -> xr.Dataset:
    """`records`, which are not copied, have the axes with the coordinates `leading`, then time, and then their own."""
    variables, coordinates, spacings, size = {}, dict(leading), {}, run.values.get(N, np.inf)
    times = without_probes(run.times.copy(), run.probes, 0)
    for name, axes in dimensions(run).items():
        if name not in records:
            continue
        record, notes = records[name], {}
        is_whole = record.shape[len(leading)] == len(run.times)
        if is_probed(len(times)) and is_whole and len(axes) < 2 and "site" not in axes:
            members = record.reshape(-1, len(run.times), math.prod(axes.values()))
            spacing = coarse_spacing(members, run.times, run.probes, size, "sample" in leading)
            if spacing < np.inf:
                notes["coarse_spacing"] = spacings[name] = spacing
        record = without_probes(record, run.probes, len(leading))
        variables[name] = xr.Variable((*leading, "t", *axes), record, notes, fastpath=True)
        coordinates["t"] = times[: record.shape[len(leading)]]
        coordinates |= {axis: np.arange(length) for axis, length in axes.items()}
    coordinates.setdefault("t", times)
    model, starts = _printed(run.plan)
    starts += tuple(f"{x} = {start}" for x, start in run.hidden_start.items() if isinstance(start, np.ndarray))
    parameters = {s: run.values[s] for s in sorted(run.values.keys() - {N}, key=lambda symbol: symbol.name)}
    attributes = {
        **model,
        **with_versions(parameters),
        "initial": "; ".join(starts),
        "supplied": ", ".join(symbol.name for symbol in run.arrays),
        "N": size,
        **({"coarse_spacings": json.dumps(spacings)} if spacings else {}),
        **method,
    }
    return _assembled(variables, coordinates, attributes)


def with_two_times(
    result: xr.Dataset, tables: Mapping[str, np.ndarray], pairs: Mapping[str, TwoTime], leading: Sequence[str]
) -> xr.Dataset:
    """With functions of two times. The attribute `two_time` of each says what it is."""
    if not tables:
        return result
    if "t0" in result.variables:
        raise InvalidInput("'t0' names the earlier of two times. Give the observable or the parameter another name.")
    reached = slice(result.sizes["t"])
    variables = {
        name: ((*leading, "t", "t0"), table[..., reached, reached], {"two_time": str(pairs[name])})
        for name, table in tables.items()
    }
    return result.assign_coords(t0=result["t"].values).assign(variables)


@functools.lru_cache(maxsize=64)
def _printed(plan: Plan) -> tuple[Mapping[str, str], tuple[str, ...]]:
    """The attributes that describe the model, and the symbolic starts."""
    starts: dict[sp.Basic, VectorExpr | sp.Expr] = {state: VectorExpr(start) for state, start in plan.start.items()}
    starts |= plan.hidden_start
    return described(plan.model, plan.expressions), tuple(f"{x} = {start}" for x, start in starts.items())


def _assembled(
    variables: Mapping[str, xr.Variable], coordinates: Mapping[str, np.ndarray], attributes: dict[str, object]
) -> xr.Dataset:
    """`xr.Dataset(variables, coordinates, attributes)`, less its alignment, which takes longer than a short run."""
    indexes: dict[Hashable, xr.indexes.Index] = {
        name: xr.indexes.PandasIndex(pd.Index(values, name=name, copy=False), name, values.dtype, fastpath=True)
        for name, values in coordinates.items()
    }
    labels = {name: index.create_variables()[name] for name, index in indexes.items()}
    return xr.Dataset._construct_direct({**variables, **labels}, set(labels), attrs=attributes, indexes=indexes)
