"""A solution as a dataset, and back."""

import functools
import json
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import mpmath
import numpy as np
import sympy as sp
import xarray as xr
from numpy.typing import ArrayLike

from replicatk.errors import InvalidInput
from replicatk.language.vectors import VectorExpr
from replicatk.replica.action import ReplicaAction, replicate
from replicatk.replica.substitution import Ansatz
from replicatk.results.provenance import described, with_versions
from replicatk.results.trees import as_json, from_json
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.solvers.overlap_curve import OverlapCurve

ERROR, OF_A_MATRIX = "_error", ("vector", "vector2")
# The smooth q(x) of a continuous solution, as points along the axis `node`.
_CURVE_TILTS, _CURVE, _CURVE_ERROR = "smooth_beta_x", "smooth_q", "smooth_q_bound"


class Recordable(Protocol):
    """What a record reads of a `Solution`, whose module builds on this one."""

    @property
    def ansatz(self) -> Ansatz: ...
    @property
    def parameters(self) -> Mapping[str, float]: ...
    @property
    def values(self) -> Mapping[str, Any]: ...
    @property
    def errors(self) -> Mapping[str, ArrayLike]: ...
    @property
    def modes(self) -> np.ndarray: ...
    @property
    def kind(self) -> str: ...
    @property
    def stable(self) -> bool: ...
    @property
    def steps(self) -> int: ...
    @property
    def vectors(self) -> list[VectorExpr]: ...
    @property
    def smoothing(self) -> Callable[[], OverlapCurve] | None: ...


def axes_of(solution: Recordable) -> dict[str, tuple[str, ...]]:
    """Those of each quantity: `level`, `break`, `pattern` or `basin`, and for a matrix `vector` and `vector2`."""
    h = solution.ansatz.hamiltonian
    families = {x.name: np.size(solution.values[x.name]) for x in h.averages if x.position is not None}
    are_alike = len(set(families.values())) < 2
    own = {name: "pattern" if are_alike else f"pattern_{name}" for name in families}
    if "basin_weights" in solution.values:
        own |= {name: "basin" for name in solution.values if name.startswith("basin_")}
    axes = {}
    for name, value in solution.values.items():
        of_matrix = OF_A_MATRIX if name in ("q", "q_diag", "chi") and len(h.vectors) > 1 else ()
        if np.ndim(value) > len(of_matrix):
            axes[name] = (own.get(name, "level" if len(value) > solution.steps else "break"), *of_matrix)
        else:
            axes[name] = of_matrix
    return axes


def attributes_of(solution: Recordable, parameters: Mapping[str, float]) -> dict[str, object]:
    h = solution.ansatz.hamiltonian
    return _of_the_model(h) | with_versions(parameters)


@functools.lru_cache(maxsize=64)
def _of_the_model(h: Hamiltonian) -> dict[str, str]:
    return described(h, [h.expr]) | {"method": "saddle point of the replica free energy", "definition": as_json(h.expr)}


def record_of(solution: Recordable) -> xr.Dataset:
    """Each quantity with its error. The parameters are scalar coordinates."""
    breaks, axes = solution.ansatz.breaks, axes_of(solution)
    variables: list[tuple[str, object]] = []
    for name, value in solution.values.items():
        variables += [
            (name, (axes[name], np.array(value, dtype=float))),
            (name + ERROR, (axes[name], solution.errors[name])),
        ]
    variables += [("stable", solution.stable), ("kind", solution.kind), ("steps", solution.steps)]
    variables += [("modes", ("mode", solution.modes.real)), ("modes_imaginary", ("mode", solution.modes.imag))]
    if solution.smoothing is not None:
        curve = solution.smoothing()
        variables += [(_CURVE_TILTS, ("node", curve.tilts)), (_CURVE, (("node", *axes["q"][1:]), curve.overlaps))]
        variables += [(_CURVE_ERROR, curve.error)]
    names = [*(name for name, _ in variables), *{"level", "break", "mode"}.union(*axes.values())]
    for name in (name for name in solution.values if names.count(name) > 1):
        raise InvalidInput(f"the dataset of a solution uses the name `{name}` itself. Rename that overlap.")
    coordinates: dict[str, ArrayLike] = {
        own[0]: np.arange(len(solution.values[name]))
        for name, own in axes.items()
        if own and own[0].startswith("pattern")
    }
    if len(solution.vectors) > 1:
        coordinates |= {axis: [str(vector) for vector in solution.vectors] for axis in OF_A_MATRIX}
    coordinates |= {f"{name}_parameter" if name in names else name: x for name, x in solution.parameters.items()}
    attributes = attributes_of(solution, solution.parameters)
    if any(x is not None for x in breaks):
        attributes["breaks"] = as_json(sp.Tuple(*(sp.nan if x is None else x for x in breaks)))
    if not isinstance(f := solution.values["f"], float):
        exact = {name: np.ravel(x) for name, x in solution.values.items() if np.asarray(x).dtype == object}
        texts = {name: [mpmath.nstr(x, x.context.dps + 3) for x in numbers] for name, numbers in exact.items()}
        attributes |= {"digits": f.context.dps, "decimals": json.dumps(texts)}
    return xr.Dataset(dict(variables), coordinates, attributes)


def fields_of(data: xr.Dataset) -> dict[str, Any]:
    """It may have been one of many, and then has NaN for the levels and the quantities that it lacks."""
    steps, modes = int(data["steps"]), data["modes"].values + 1j * data["modes_imaginary"].values
    data = data.isel({"level": slice(steps + 1) if steps else 0, "break": slice(steps)}, missing_dims="ignore")
    names = [name for name in map(str, data) if name + ERROR in data and not name.startswith("coexisting.")]
    found = {name: (data[name].values, data[name + ERROR].values) for name in names}
    _check_quantities(data, found, steps)
    kept = {name: _present(value) for name, (value, _) in found.items() if not np.isnan(value).all()}
    values, errors = {}, {}
    for name, where in kept.items():
        values[name], errors[name] = (array[where] if array.ndim else float(array) for array in found[name])
    context = mpmath.mp.clone()
    context.dps = data.attrs.get("digits", 15)
    for name, texts in json.loads(data.attrs.get("decimals", "{}")).items():
        values[name] = np.array(list(map(context.mpf, texts))).reshape(np.shape(values[name]))[()]
    breaks = None
    if "breaks" in data.attrs:  # NaN stands for a free one
        breaks = [None if x is sp.nan else x for x in from_json(data.attrs["breaks"])]
    ansatz = _action(data.attrs["definition"]).ansatz(steps if breaks is None else len(breaks), breaks)
    parameters = json.loads(data.attrs["parameters"])
    _check_model(ansatz.hamiltonian, values, parameters)
    return {
        "ansatz": ansatz,
        "parameters": parameters,
        "values": values,
        "errors": errors,
        "modes": np.real_if_close(modes[~np.isnan(modes)]),
        "kind": str(data["kind"].item()),
        "smoothing": _smoothing(data),
    }


def _smoothing(data: xr.Dataset) -> Callable[[], OverlapCurve] | None:
    if not {_CURVE_TILTS, _CURVE, _CURVE_ERROR} <= set(data) or not data[_CURVE].count():
        return None
    nodes = _present(data[_CURVE].values)
    tilts, overlaps = data[_CURVE_TILTS].values[nodes], data[_CURVE].values[nodes]
    return functools.partial(OverlapCurve, tilts, overlaps, float(data[_CURVE_ERROR]))


def _present(value: np.ndarray) -> np.ndarray:
    """The entries along the first axis that are not NaN."""
    return np.flatnonzero(~np.isnan(value).all(axis=tuple(range(1, value.ndim))))


def _check_quantities(data: xr.Dataset, found: Mapping[str, tuple[np.ndarray, np.ndarray]], steps: int) -> None:
    """Each has an error of its own shape, and q and x have an entry for each level and each break."""
    for name in map(str, data):
        if name.endswith(ERROR) and name not in found and name.removesuffix(ERROR) not in data:
            raise InvalidInput(f"`{name}` is there without its value")
    for name, (value, error) in found.items():
        if (
            value.shape != error.shape
            or len(set(data[name].dims) - {*OF_A_MATRIX}) > 1
            or (value.dtype.kind, error.dtype.kind) != ("f", "f")
        ):
            raise InvalidInput(f"`{name}` and its error are not numbers of one shape")
    for name, count in {"f": 1, "q": steps + 1, "x": steps}.items():
        entries = data.get(name, xr.DataArray([])).isel(dict.fromkeys(OF_A_MATRIX, 0), missing_dims="ignore")
        if (entries.count() if name in found else 0) != count:
            raise InvalidInput(f"with {steps} steps `{name}` should have {count} entries")


def _check_model(hamiltonian: Hamiltonian, values: Mapping[str, ArrayLike], parameters: Mapping[str, object]) -> None:
    """The solution has all that its Hamiltonian calls for."""
    for name, count in Counter(average.name for average in hamiltonian.averages).items():
        if np.size(values.get(name, [])) != count:
            raise InvalidInput(f"`{name}` should have {count} entries")
    for symbol in replicate(hamiltonian).theory.parameters():
        if not isinstance(parameters.get(symbol.name), int | float):
            raise InvalidInput(f"the parameter `{symbol}` has no value")


@functools.lru_cache(maxsize=64)
def _action(definition: str) -> ReplicaAction:
    return replicate(Hamiltonian(from_json(definition)))
