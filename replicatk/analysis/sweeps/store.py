"""The folder of a sweep: `sweep.json` says what it is, and `points/` has a netCDF file for each finished point."""

import json
import platform
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xarray as xr

from replicatk.analysis.sweeps.fingerprint import CODE
from replicatk.analysis.sweeps.grid import Grid, Label, point_hash
from replicatk.analysis.sweeps.task import stored
from replicatk.errors import InvalidInput
from replicatk.results.netcdf import check_format, replacing

_MANIFEST = "sweep.json"
_ANOTHER = "Use another `store`, or delete this one."


@dataclass(frozen=True)
class Store:
    folder: Path
    manifest: dict[str, Any]

    @classmethod
    def at(cls, folder: Path) -> "Store":
        try:
            manifest = json.loads((folder / _MANIFEST).read_bytes())
            check_format(manifest["attributes"], folder)
        except (
            FileNotFoundError,
            NotADirectoryError,
            json.JSONDecodeError,
            UnicodeError,
            KeyError,
            TypeError,
        ) as error:
            raise InvalidInput(
                f"{folder} is not the store of a sweep, since it has no readable {_MANIFEST}. A new store needs a "
                "folder that is empty or does not exist yet."
            ) from error
        return cls(folder, manifest)

    @classmethod
    def for_sweep(
        cls,
        folder: Path,
        grid: Grid,
        attributes: dict[str, Any],
        fingerprints: Mapping[str, str],
        takes_any_seed: bool,
        may_extend: bool,
    ) -> "Store":
        """A new store, or the one that the same sweep has begun."""
        # The names of the points depend on `identity`, so two sweeps that begin one store at once share none.
        manifest = {"identity": uuid.uuid4().hex, "python": platform.python_version(), "attributes": attributes}
        manifest |= {"fingerprints": {}, "labels": grid.labels, "fixed": grid.fixed}
        if folder.is_file() or any(not file.name.startswith(".") for file in folder.glob("*")):
            store = cls.at(folder)
            store._check_function(fingerprints)
            store._check_settings(grid, None if takes_any_seed else attributes["rng"], may_extend)
            labels = {name: _merged(store.grid.labels[name], new) for name, new in grid.labels.items()}
            store.manifest.update(labels=labels, fixed=[name for name in grid.fixed if len(labels[name]) == 1])
        else:
            folder.mkdir(parents=True, exist_ok=True)
            store = cls(folder, manifest)
        store.accept(fingerprints)
        (folder / "points").mkdir(exist_ok=True)
        return store

    @property
    def grid(self) -> Grid:
        return Grid(self.manifest["labels"], self.manifest["fixed"])

    @property
    def attributes(self) -> dict[str, Any]:
        return self.manifest["attributes"]

    def file(self, point: Mapping[str, Label]) -> Path:
        return self.folder / "points" / f"{point_hash(self.manifest['identity'], point):016x}.nc"

    def points(self, grid: Grid) -> list[xr.Dataset | None]:
        return [stored(self.file(point)) for point in grid]

    def accept(self, fingerprints: Mapping[str, str]) -> None:
        """Count these among the states of the function. It may change what it holds, such as a list of its calls."""
        known = self.manifest["fingerprints"]
        known |= {name: list(dict.fromkeys([*known.get(name, []), x])) for name, x in fingerprints.items()}
        text, file = json.dumps(self.manifest, indent=1).encode(), self.folder / _MANIFEST
        if not file.exists() or file.read_bytes() != text:
            with replacing(file) as draft:
                draft.write_bytes(text)

    def _check_function(self, fingerprints: Mapping[str, str]) -> None:
        known = self.manifest["fingerprints"]
        changed = [name for name, x in fingerprints.items() if x not in known.get(name, [x])]
        changed = changed or [name for name in fingerprints.keys() ^ known.keys() if name.startswith("`")]
        if changed:
            python = self.manifest["python"]
            is_other = CODE in changed and python.split(".")[:2] != list(platform.python_version_tuple()[:2])
            raise InvalidInput(
                f"the store {self.folder} belongs to another function or other settings. What differs: "
                f"{', '.join(changed)}{f' (it ran under Python {python})' * is_other}. {_ANOTHER} "
                "rk.load() reads what it holds."
            )

    def _check_settings(self, grid: Grid, seed: Any, may_extend: bool) -> None:
        if seed not in (None, self.attributes["rng"]):
            raise InvalidInput(f"the store {self.folder} was run with rng={self.attributes['rng']}. {_ANOTHER}")
        old = self.grid.labels
        if old.keys() != grid.labels.keys():
            raise InvalidInput(f"the store {self.folder} has a grid of {', '.join(old)}. {_ANOTHER}")
        if (changed := [name for name in old if set(old[name]) != set(grid.labels[name])]) and not may_extend:
            raise InvalidInput(
                f"the store {self.folder} has a grid with other values of {', '.join(changed)}. Pass `extend=True` to "
                "keep the points that the grids share, or use another `store`."
            )


def _merged(old: list[Label], new: list[Label]) -> list[Label]:
    return new if set(old) <= set(new) else sorted({*old, *new}, key=lambda label: (isinstance(label, str), label))
