"""A solution as a dataset, and back."""

import functools
import json
from typing import Any

import mpmath
import numpy as np
import sympy as sp
import xarray as xr

from replicatk.errors import InvalidInput
from replicatk.replica.action import replicate
from replicatk.results.provenance import provenance
from replicatk.results.trees import as_json, from_json
from replicatk.semantics.hamiltonian import Hamiltonian

_ERROR = "_error"


def record_of(solution: Any) -> xr.Dataset:
    """Each quantity with its error, over `level`, `break` or `pattern`. The parameters are scalar coordinates."""
    h, breaks = solution.ansatz.hamiltonian, solution.ansatz.breaks
    families = {x.name: np.size(solution.values[x.name]) for x in h.averages if x.position is not None}
    axes = {name: "pattern" + f"_{name}" * (len(set(families.values())) > 1) for name in families}
    variables: list[tuple[str, Any]] = []
    for name, value in solution.values.items():
        axis = [axes.get(name, "level" if np.size(value) > solution.steps else "break")] * np.ndim(value)
        variables += [(name, (axis, np.array(value, dtype=float))), (name + _ERROR, (axis, solution.errors[name]))]
    variables += [("stable", solution.stable), ("kind", solution.kind), ("steps", solution.steps)]
    variables += [("modes", ("mode", solution.modes.real)), ("modes_imaginary", ("mode", solution.modes.imag))]
    names = [*(name for name, _ in variables), "level", "break", "mode", *set(axes.values())]
    for name in (name for name in families.keys() | solution.values.keys() if names.count(name) > 1):
        raise InvalidInput(f"the dataset of a solution uses the name `{name}` itself. Rename that overlap.")
    coordinates = {axes[name]: np.arange(size) for name, size in families.items()}
    coordinates |= {name + "_parameter" * (name in names): value for name, value in solution.parameters.items()}
    attributes = provenance(h, [h.expr], solution.parameters)
    attributes |= {"method": "saddle point of the replica free energy", "definition": as_json(h.expr)}
    if any(x is not None for x in breaks):
        attributes["breaks"] = as_json(sp.Tuple(*(sp.nan if x is None else x for x in breaks)))
    if not isinstance(solution.f, float):
        exact = {name: np.ravel(x) for name, x in solution.values.items() if np.asarray(x).dtype == object}
        texts = {name: [mpmath.nstr(x, x.context.dps + 3) for x in numbers] for name, numbers in exact.items()}
        attributes |= {"digits": solution.f.context.dps, "decimals": json.dumps(texts)}
    return xr.Dataset(dict(variables), coordinates, attributes)


def fields_of(data: xr.Dataset) -> dict[str, Any]:
    """It may have been one of many, and then has NaN for the levels and the quantities that it lacks."""
    steps, modes = int(data["steps"]), data["modes"].values + 1j * data["modes_imaginary"].values
    data = data.isel({"level": slice(steps + 1) if steps else 0, "break": slice(steps)}, missing_dims="ignore")
    names = [name for name in map(str, data) if name + _ERROR in data and not name.startswith("coexisting.")]
    found = {name: (data[name].values, data[name + _ERROR].values) for name in names}
    kept = {name: np.flatnonzero(~np.isnan(value)) for name, (value, _) in found.items() if not np.isnan(value).all()}
    values, errors = (
        {name: found[name][k][where] if found[name][k].ndim else float(found[name][k]) for name, where in kept.items()}
        for k in range(2)
    )
    context = mpmath.mp.clone()
    context.dps = data.attrs.get("digits", 15)
    for name, texts in json.loads(data.attrs.get("decimals", "{}")).items():
        values[name] = np.array(list(map(context.mpf, texts))).reshape(np.shape(values[name]))[()]
    breaks = [None if x is sp.nan else x for x in from_json(data.attrs["breaks"])] if "breaks" in data.attrs else None
    return {
        "ansatz": _action(data.attrs["definition"]).ansatz(steps if breaks is None else len(breaks), breaks),
        "parameters": json.loads(data.attrs["parameters"]),
        "values": values,
        "errors": errors,
        "modes": np.real_if_close(modes[~np.isnan(modes)]),
        "kind": str(data["kind"].item()),
    }


@functools.lru_cache(maxsize=64)
def _action(definition: str) -> Any:
    return replicate(Hamiltonian(from_json(definition)))
