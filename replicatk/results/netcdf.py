"""Datasets in netCDF files, and the results that can become one."""

import io
import os
from pathlib import Path
from typing import ClassVar, Self

import xarray as xr

from replicatk.errors import InvalidInput
from replicatk.results.disk import as_path, place_to_write, replace
from replicatk.results.encoding import decoded, encoded
from replicatk.results.provenance import FORMAT_VERSION, versions
from replicatk.runtime.memory import require_memory

# What reading raises where a part is missing, or is of another kind or shape than it should be.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)
# The memory that writing takes, in sizes of the result, and that reading takes, in sizes of the file. Both hold the
# bytes of the file beside the arrays.
_COPIES_TO_WRITE, _COPIES_TO_READ = 1.5, 2


class Result:
    """A numeric result that is not itself a dataset. `tag` names its kind in a file."""

    tag: ClassVar[str]

    def to_dataset(self) -> xr.Dataset:
        """All of it, with its provenance."""
        return self._dataset().assign_attrs(result=self.tag)

    def to_netcdf(self, path: str | os.PathLike[str]) -> None:
        """The same as `rk.save(self, path)`."""
        write(self.to_dataset(), path)

    def _dataset(self) -> xr.Dataset:
        raise NotImplementedError

    @classmethod
    def from_dataset(cls, data: xr.Dataset) -> Self:
        raise NotImplementedError


def write(data: xr.Dataset, path: str | os.PathLike[str]) -> None:
    path = place_to_write(path)
    require_memory(_COPIES_TO_WRITE * data.nbytes / 8, "writing this result", "Save it in parts.")
    data = data.compute()
    data.attrs = versions() | data.attrs
    if (claimed := data.attrs["format_version"]) not in range(FORMAT_VERSION + 1):
        raise InvalidInput(f"the attribute `format_version`, here {claimed!r}, is that of the file. Rename yours.")
    replace(path, _content(data))


def _content(data: xr.Dataset) -> memoryview:
    """In memory, because HDF5 crashes the process when a disk fills up under it."""
    import h5netcdf  # type: ignore[import-untyped]

    buffer = io.BytesIO()
    try:
        with h5netcdf.File(buffer, "w", decode_vlen_strings=True) as file:
            encoded(data).dump_to_store(xr.backends.H5NetCDFStore(file, mode="w"))
    except InvalidInput:
        raise
    except (TypeError, ValueError, OverflowError, AttributeError, NotImplementedError) as error:
        raise InvalidInput(f"netCDF cannot hold this result ({error}). Use arrays of numbers or text.") from error
    return buffer.getbuffer()


def read(path: str | Path) -> xr.Dataset:
    path = as_path(path, "the file to read")
    if not path.is_file():
        raise InvalidInput(f"there is no file {path}. Pass one that `rk.save` wrote, or the store of a sweep.")
    require_memory(
        _COPIES_TO_READ * path.stat().st_size / 8, f"reading {path}", "xarray.open_dataset() reads it in parts."
    )
    try:
        raw = xr.load_dataset(path, engine="h5netcdf", decode_cf=False)
        check_format(raw.attrs.get("format_version", 0), raw.attrs.get("version"), path)
        return decoded(raw)
    except InvalidInput:
        raise
    except PermissionError as error:
        raise InvalidInput(f"you may not read {path}. Ask its owner to change its mode.") from error
    except (OSError, RuntimeError, *MALFORMED) as error:
        raise InvalidInput(f"{path} is not a whole netCDF file. Pass one that `rk.save` wrote.") from error


def check_format(format_version: int, version: object, path: Path) -> None:
    """`version` is the release that wrote the file."""
    if format_version > FORMAT_VERSION:
        raise InvalidInput(
            f"{path} has format {format_version}, from replicatk {version}, and this "
            f"release reads up to {FORMAT_VERSION}. Upgrade replicatk."
        )
