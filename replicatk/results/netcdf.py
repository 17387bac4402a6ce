"""Datasets in netCDF files, and the results that can become one."""

import hashlib
import io
import json
import re
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr

from replicatk.errors import InvalidInput
from replicatk.results.disk import as_path, place_to_write, replace
from replicatk.results.provenance import FORMAT_VERSION, versions

# What netCDF does not allow in a name. xarray lists coordinates with spaces between them, so theirs have none.
_ILLEGAL = r"^\W|^_(?=[/%])|[/%\x00-\x1f\x7f]| $"
_ESCAPED = "escaped_names"


class Result:
    """A numeric result that is not itself a dataset. `tag` names its kind in a file."""

    tag: ClassVar[str]

    def to_dataset(self) -> xr.Dataset:
        """All of it, with its provenance."""
        return self._dataset().assign_attrs(result=self.tag)

    def to_netcdf(self, path: Any) -> None:
        """The same as `rk.save(self, path)`."""
        write(self.to_dataset(), path)

    def _dataset(self) -> xr.Dataset:
        raise NotImplementedError

    @classmethod
    def from_dataset(cls, data: xr.Dataset) -> Self:
        raise NotImplementedError


def write(data: xr.Dataset, path: Any) -> None:
    path = place_to_write(path)
    names = {name: _escaped(name, name in data.coords) for name in [*data.variables, *data.dims]}
    names = {name: escaped for name, escaped in names.items() if escaped != name}
    data = storable(data).compute().rename(names)
    # Readers crash on floats of the sizes that netCDF lacks.
    odd = {name: x for name, x in data.variables.items() if x.dtype in (np.half, np.longdouble, np.clongdouble)}
    data = data.assign({name: x.astype(complex if x.dtype.kind == "c" else float) for name, x in odd.items()})
    data.attrs = versions() | data.attrs
    if names:
        data.attrs[_ESCAPED] = json.dumps({escaped: str(name) for name, escaped in names.items()})
    replace(path, _encoded(data))


def _encoded(data: xr.Dataset) -> memoryview:
    """In memory, because HDF5 crashes the process when a disk fills up under it."""
    import h5netcdf  # type: ignore[import-untyped]

    buffer = io.BytesIO()
    try:
        with h5netcdf.File(buffer, "w", decode_vlen_strings=True) as file:
            data.dump_to_store(xr.backends.H5NetCDFStore(file, mode="w"))
    except (TypeError, ValueError, AttributeError, NotImplementedError) as error:
        raise InvalidInput(f"netCDF cannot hold this result ({error}). Use arrays of numbers or text.") from error
    return buffer.getbuffer()


def read(path: str | Path) -> xr.Dataset:
    path = as_path(path, "the file to read")
    if not path.is_file():
        raise InvalidInput(f"there is no file {path}. Pass one that `rk.save` wrote, or the store of a sweep.")
    try:
        data = storable(xr.load_dataset(path, engine="h5netcdf"))
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise InvalidInput(f"{path} is not a whole netCDF file. Pass one that `rk.save` wrote.") from error
    check_format(data.attrs, path)
    return data.rename(json.loads(data.attrs.pop(_ESCAPED, "{}")))


def check_format(attributes: dict[str, Any], path: Path) -> None:
    if attributes.get("format_version", 0) > FORMAT_VERSION:
        raise InvalidInput(
            f"{path} has format {attributes['format_version']}, from replicatk {attributes.get('version')}, and this "
            f"release reads up to {FORMAT_VERSION}. Upgrade replicatk."
        )


def _escaped(name: Any, is_coordinate: bool) -> str:
    def code(match: re.Match[str]) -> str:
        return "_" * (match.start() == 0) + f"%{ord(match[0]):02X}"

    text = re.sub(_ILLEGAL + r"|\s" * is_coordinate, code, str(name))
    return text if len(text.encode()) < 256 else f"{text[:50]}%{hashlib.sha256(text.encode()).hexdigest()[:16]}"


def storable(data: xr.Dataset) -> xr.Dataset:
    """A copy whose attributes come back from a file as they are, and which recalls no earlier file."""
    data = data.drop_encoding()
    for part in list[Any]([data, *data.variables.values()]):
        part.attrs = {str(name): _attribute(value) for name, value in part.attrs.items()}
    return data


def _attribute(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, int):
        return int(value) if abs(value) < 2**63 else str(value)
    return value if isinstance(value, str | float) else json.dumps(value, default=str)
