"""The folder of a sweep.

`sweep.json` says what it is, `points/` has a netCDF file for each finished point, and `uses/` lists what those points
have read.
"""

import json
import os
import platform
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import NotRequired, TypedDict

import xarray as xr

from replicatk.analysis.sweeps.fingerprint import CODE, NAMES, Inventory
from replicatk.analysis.sweeps.format_1 import Format1
from replicatk.analysis.sweeps.grid import AxisLabel, Grid, merged_labels, point_hash
from replicatk.analysis.sweeps.hashing import digest
from replicatk.analysis.sweeps.task import FAILURE, report, stored
from replicatk.analysis.sweeps.uses import changed_uses, read_uses, renew_uses
from replicatk.errors import InvalidInput, SweepWarning
from replicatk.results.disk import replace
from replicatk.results.netcdf import check_format
from replicatk.runtime.point import warn

_MANIFEST = "sweep.json"
_UNRECORDED = " (which release 0.3.0 did not record)"
# A message names no more of the things that differ.
_MOST_NAMED = 10
_ANOTHER = "Use another `store`, or delete this one."


class Manifest(TypedDict):
    """What `sweep.json` holds."""

    # The names of the points depend on it, so those of another function are never taken for these.
    identity: str
    python: str
    attributes: dict[str, object]
    # Whether `uses/` speaks for all points. Release 0.3.0 wrote neither.
    is_watched: NotRequired[bool]
    fingerprints: dict[str, list[str]]
    labels: dict[str, list[AxisLabel]]
    # For each label that is only a name, the fingerprint of its value.
    values: dict[str, dict[str, str]]
    fixed: list[str]


@dataclass(frozen=True)
class Store:
    folder: Path
    manifest: Manifest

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
        check_format(attributes.get("format_version", 0), attributes.get("version"), folder)
        return cls(folder, manifest)

    @classmethod
    def new(cls, folder: Path, grid: Grid, inventory: Inventory, attributes: dict[str, object]) -> "Store":
        """As this sweep would begin it. Nothing is written yet."""
        fingerprints = inventory.fingerprints()
        identity = json.dumps([attributes["rng"], sorted(grid.labels), sorted(fingerprints.items())])
        manifest: Manifest = {
            "identity": digest(identity.encode()),
            "python": platform.python_version(),
            "attributes": attributes,
            "is_watched": True,
            "fingerprints": {name: [x] for name, x in fingerprints.items()},
            "labels": dict(grid.labels),
            "values": {axis: {str(k): x for k, x in hashes.items()} for axis, hashes in inventory.value_hashes.items()},
            "fixed": grid.fixed,
        }
        return cls(folder, manifest)

    def opened(
        self, inventory: Inventory, sweep: object, takes_any_seed: bool, may_extend: bool, trust: bool
    ) -> "Store":
        """This new store on the disk, or the one there that the same sweep has begun."""
        if self._is_taken():
            Store.at(self.folder)  # not even the lock is put into a folder of other files
        self.folder.mkdir(parents=True, exist_ok=True)
        with self._lock():
            store = Store.at(self.folder) if self._is_taken() else self
            try:
                store._check_settings(self, takes_any_seed, may_extend)
                changed = store._differences(self, inventory) + store.unaccounted(sweep)
                if changed and not trust:
                    raise store.refusal(changed)
            except InvalidInput:
                if not store._holds_only_failures():
                    raise
                # The function may be mended now, and there is nothing to lose.
                for file in [*store._files(), *read_uses(self.folder)]:
                    file.unlink(missing_ok=True)
                store, changed = self, []
            if changed or "is_watched" not in store.manifest:
                store.manifest["fingerprints"] = self.manifest["fingerprints"]
            store.manifest["is_watched"] = trust or store.manifest.get("is_watched", False)
            store._include(self)
            if changed:
                message = f"the store {self.folder} is trusted, although this differs: {_listed(changed)}."
                warn(message, stacklevel=3, category=SweepWarning)
                renew_uses(self.folder, sweep)
            store._write()
        (self.folder / "points").mkdir(exist_ok=True)
        return store

    def unaccounted(self, sweep: object) -> list[str]:
        """What the points have used outside the program, and may be different now."""
        if self.manifest.get("is_watched"):
            return changed_uses(self.folder, sweep)
        uses = {use for some in read_uses(self.folder).values() for use in some}
        return sorted(" ".join(use).strip() + _UNRECORDED for use in uses)

    def refusal(self, changed: list[str]) -> InvalidInput:
        python, note = self.manifest["python"], ""
        if CODE in changed and python.split(".")[:2] != list(platform.python_version_tuple()[:2]):
            note = f" (it ran under Python {python})"
        return InvalidInput(
            f"the store {self.folder} belongs to another function or other settings. What differs: {_listed(changed)}"
            f"{note}. {_ANOTHER} If you know that its points still hold, pass `trust=True`. rk.load() reads them."
        )

    @property
    def grid(self) -> Grid:
        return Grid(self.manifest["labels"], self.manifest["fixed"])

    @property
    def attributes(self) -> dict[str, object]:
        return self.manifest["attributes"]

    def file(self, point: Mapping[str, AxisLabel]) -> Path:
        return self.folder / "points" / f"{point_hash(self.manifest['identity'], point):016x}.nc"

    def points(self, grid: Grid) -> list[xr.Dataset | None]:
        return [stored(self.file(point)) for point in grid]

    def record(self, fingerprints: Mapping[str, str]) -> None:
        """At the end of a run, add to what other jobs have written meanwhile.

        These fingerprints count among those of the function, which may have changed what it holds, such as a cache.
        """
        if not (self.folder / _MANIFEST).exists():
            return
        with self._lock():
            now = Store.at(self.folder)
            if now.manifest["identity"] == self.manifest["identity"]:
                now._include(self)
                known = now.manifest["fingerprints"]
                known |= {name: list(dict.fromkeys([*known.get(name, []), x])) for name, x in fingerprints.items()}
                now._write()

    def _lock(self) -> AbstractContextManager[object]:
        """Jobs that share a store take turns to read and write `sweep.json`."""
        if not os.access(self.folder, os.W_OK):  # a finished sweep is only read
            return nullcontext()
        import filelock  # which a worker need not load

        return filelock.FileLock(self.folder / ".lock")

    def _is_taken(self) -> bool:
        return self.folder.is_file() or any(not file.name.startswith(".") for file in self.folder.glob("*"))

    def _files(self) -> list[Path]:
        return list(self.folder.glob("points/*.nc"))

    def _holds_only_failures(self) -> bool:
        points = map(stored, files := self._files())
        return bool(files) and all(data is not None and report(data, FAILURE) for data in points)

    def _include(self, other: "Store") -> None:
        labels = {name: merged_labels(name, self.grid.labels[name], new) for name, new in other.grid.labels.items()}
        values = {}
        for axis, known in self.manifest["values"].items():
            others = sorted(known.keys() - map(str, other.grid.labels[axis]))
            values[axis] = {label: known[label] for label in others} | other.manifest["values"][axis]
        fingerprints = other.manifest["fingerprints"] | self.manifest["fingerprints"]
        fixed = [name for name in other.grid.fixed if len(labels[name]) == 1]
        self.manifest.update({"labels": labels, "values": values, "fixed": fixed, "fingerprints": fingerprints})

    def _write(self) -> None:
        text, file = json.dumps(self.manifest, indent=1).encode(), self.folder / _MANIFEST
        if not file.exists() or file.read_bytes() != text:
            replace(file, text)

    def _differences(self, new: "Store", inventory: Inventory) -> list[str]:
        """In words, how the function and the values of the axes differ from those of the stored points.

        A name that only one side has belongs to a value that only that side has, or else `NAMES` differs.
        """
        known, values, unrecorded = self.manifest["fingerprints"], new.manifest["values"], []
        given = {name: x[0] for name, x in new.manifest["fingerprints"].items()}
        if "is_watched" not in self.manifest:
            old = Format1(inventory)
            given, values = old.fingerprints, old.values
            unrecorded = sorted(given.keys() ^ known.keys()) + [x + _UNRECORDED for x in old.unrecorded()]
        changed = [name for name, x in given.items() if name in known and x not in known[name]]
        if CODE in changed and any(f"`{name}`" in changed for name in inventory.arguments()):
            changed.remove(CODE)  # it includes them
        if NAMES in changed and len(changed) > 1:
            changed.remove(NAMES)
        for axis, labels in new.grid.labels.items():
            old_labels, before = set(self.grid.labels[axis]), self.manifest["values"][axis]
            differing = (x for x in labels if x in old_labels and before.get(str(x)) != values[axis].get(str(x)))
            changed += [f"the value {label} of `{axis}`" for label in differing]
        return changed or unrecorded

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


def _listed(changed: list[str]) -> str:
    return ", ".join(changed[:_MOST_NAMED])
