"""The folder of a sweep: `sweep.json` says what it is, and `points/` has a netCDF file for each finished point."""

import json
import platform
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xarray as xr

from replicatk.analysis.sweeps.fingerprint import CODE, fingerprint
from replicatk.analysis.sweeps.grid import Grid, Label, point_hash
from replicatk.analysis.sweeps.task import FAILURE, report, stored
from replicatk.errors import InvalidInput
from replicatk.results.netcdf import check_format, replace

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
            attributes = manifest["attributes"]
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError) as error:
            raise InvalidInput(
                f"{folder} is not the store of a sweep, since it has no readable {_MANIFEST}. A new store needs a "
                "folder that is empty or does not exist yet."
            ) from error
        check_format(attributes, folder)
        return cls(folder, manifest)

    @classmethod
    def new(
        cls,
        folder: Path,
        grid: Grid,
        values: Mapping[str, Mapping[Label, Any]],
        attributes: dict[str, Any],
        fingerprints: Mapping[str, str],
    ) -> "Store":
        """As this sweep would begin it. Nothing is written yet."""
        manifest = {
            # The names of the points depend on it. Sweeps that begin a store at once share them if they are the same.
            "identity": fingerprint([attributes["rng"], sorted(grid.labels), sorted(fingerprints.items())]),
            "python": platform.python_version(),
            "attributes": attributes,
            "fingerprints": {name: [x] for name, x in fingerprints.items()},
            "labels": dict(grid.labels),
            # For each label that is only a name, the fingerprint of its value.
            "values": {
                name: {str(label): fingerprint(x) for label, x in axis.items() if not _is_label(x, label)}
                for name, axis in values.items()
            },
            "fixed": grid.fixed,
        }
        return cls(folder, manifest)

    def opened(self, takes_any_seed: bool, may_extend: bool) -> "Store":
        """This new store on the disk, or the one there that the same sweep has begun."""
        store = self
        if self.folder.is_file() or any(not file.name.startswith(".") for file in self.folder.glob("*")):
            store = Store.at(self.folder)
            # The function may be mended now, and there is nothing to lose.
            if store.manifest["identity"] != self.manifest["identity"] and store._holds_only_failures():
                for file in store._files():
                    file.unlink(missing_ok=True)
                store = self
            store._check_settings(self, takes_any_seed, may_extend)
            store._check_function(self)
            store._include(self)
        self.folder.mkdir(parents=True, exist_ok=True)
        store._write()
        (self.folder / "points").mkdir(exist_ok=True)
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

    def record(self, fingerprints: Mapping[str, str]) -> None:
        """At the end of a run, add to what other jobs have written meanwhile.

        These fingerprints count among those of the function, which may have changed what it holds, such as a cache.
        """
        now = Store.at(self.folder) if (self.folder / _MANIFEST).exists() else None
        if now and now.manifest["identity"] == self.manifest["identity"]:
            now._include(self)
            known = now.manifest["fingerprints"]
            known |= {name: list(dict.fromkeys([*known.get(name, []), x])) for name, x in fingerprints.items()}
            now._write()

    def _files(self) -> list[Path]:
        return list(self.folder.glob("points/*.nc"))

    def _holds_only_failures(self) -> bool:
        points = map(stored, files := self._files())
        return bool(files) and all(data is not None and report(data, FAILURE) for data in points)

    def _include(self, other: "Store") -> None:
        labels = {name: _merged(self.grid.labels[name], new) for name, new in other.grid.labels.items()}
        values = {name: x | other.manifest["values"][name] for name, x in self.manifest["values"].items()}
        fixed = [name for name in other.grid.fixed if len(labels[name]) == 1]
        self.manifest.update(labels=labels, values=values, fixed=fixed)

    def _write(self) -> None:
        text, file = json.dumps(self.manifest, indent=1).encode(), self.folder / _MANIFEST
        if not file.exists() or file.read_bytes() != text:
            replace(file, text)

    def _check_function(self, new: "Store") -> None:
        known, given = self.manifest["fingerprints"], new.manifest["fingerprints"]
        changed = [name for name in given if name in known and given[name][0] not in known[name]]
        changed = changed or sorted(given.keys() ^ known.keys())
        for name, labels in new.grid.labels.items():
            old, before, after = (
                set(self.grid.labels[name]),
                self.manifest["values"][name],
                new.manifest["values"][name],
            )
            differing = (x for x in labels if x in old and before.get(str(x)) != after.get(str(x)))
            changed += [f"the value {label} of `{name}`" for label in differing]
        if changed:
            python = self.manifest["python"]
            is_other = CODE in changed and python.split(".")[:2] != list(platform.python_version_tuple()[:2])
            raise InvalidInput(
                f"the store {self.folder} belongs to another function or other settings. What differs: "
                f"{', '.join(changed[:10])}{f' (it ran under Python {python})' * is_other}. {_ANOTHER} "
                "rk.load() reads what it holds."
            )

    def _check_settings(self, new: "Store", takes_any_seed: bool, may_extend: bool) -> None:
        if not takes_any_seed and new.attributes["rng"] != self.attributes["rng"]:
            raise InvalidInput(f"the store {self.folder} was run with rng={self.attributes['rng']}. {_ANOTHER}")
        old, labels = self.grid.labels, new.grid.labels
        if old.keys() != labels.keys():
            raise InvalidInput(f"the store {self.folder} has a grid of {', '.join(old)}. {_ANOTHER}")
        if (changed := [name for name in old if set(old[name]) != set(labels[name])]) and not may_extend:
            raise InvalidInput(
                f"the store {self.folder} has a grid with other values of {', '.join(changed)}. Pass `extend=True` to "
                "keep the points that the grids share, or use another `store`."
            )


def _is_label(value: Any, label: Label) -> bool:
    return isinstance(value, Label) and value == label


def _merged(old: list[Label], new: list[Label]) -> list[Label]:
    return new if set(old) <= set(new) else sorted({*old, *new}, key=lambda label: (isinstance(label, str), label))
