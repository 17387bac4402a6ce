"""Where a point runs: in the process of the sweep, or on a worker that has a copy of the function."""

import contextlib
import contextvars
import functools
import pickle
import random
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np
import xarray as xr

from replicatk.analysis.sweeps import settings
from replicatk.analysis.sweeps.fingerprint import Inventory
from replicatk.analysis.sweeps.grid import Label
from replicatk.analysis.sweeps.parcel import Contents, Parcel, packed, unpacked_value
from replicatk.analysis.sweeps.settings import exchanged_entries
from replicatk.analysis.sweeps.user_code import own_modules_after
from replicatk.errors import InvalidInput

# It takes the function and the values of the axes.
Call = Callable[[Any, dict[str, Any]], xr.Dataset]


class Disturbed(Exception):
    """A global generator was drawn from while several threads were at work. The point must run again."""


class Home:
    """The function itself, for the threads of this process. Any other process gets a `Parcel` in its place."""

    def __init__(self, inventory: Inventory, has_store: bool) -> None:
        self._has_store = has_store
        self.inventory, self._generators = inventory, inventory.shared_generators()
        # NumPy and `decimal` keep their settings in it, and a new thread has none.
        self._context = contextvars.copy_context()
        # Points take turns if they would change each other's variables or random numbers.
        self._takes_turns, self._turn = inventory.assigns, threading.Condition()
        self._begun, self._running = 0, 0
        self._at_the_end = contextlib.ExitStack()

    @functools.cached_property
    def packed(self) -> tuple[Parcel, dict[str, dict[Label, bytes]]]:
        return packed(self.inventory)

    @property
    def was_used(self) -> bool:
        return self._begun > 0

    def run(self, call: Call, point: Mapping[str, Label], seed: int) -> xr.Dataset:
        values = {axis: self.inventory.values[axis][label] for axis, label in point.items()}
        with self._global_generators(seed), _left_alone(self._generators):
            if self.inventory.draws_in_numba:
                _numba_seeder()(seed % 2**32)
            return self._context.copy().run(call, self.inventory.function, values)

    def clear_caches(self) -> None:
        """They would hide from a store which files the next point depends on."""
        for cached in self.inventory.walk.caches:
            cached.cache_clear()

    def close(self) -> None:
        self._at_the_end.close()

    @contextlib.contextmanager
    def _global_generators(self, seed: int) -> Iterator[None]:
        """They are seeded only while no other point runs. So if their state changes, some point has drawn from them."""
        with self._turn:
            self._turn.wait_for(lambda: not (self._takes_turns and self._running))
            if not self.was_used:
                self._at_the_end.callback(np.random.set_state, np.random.get_state())
                self._at_the_end.callback(random.setstate, random.getstate())
                if self._has_store:
                    self.clear_caches()
            self._begun, self._running = self._begun + 1, self._running + 1
            number, began_alone = self._begun, self._running == 1
            if began_alone:
                _seed_global_generators(seed)
            before = np.random.get_state(), random.getstate()
        try:
            yield
        finally:
            with self._turn:
                self._running -= 1
                self._turn.notify_all()
                was_alone = began_alone and number == self._begun
                if not was_alone and pickle.dumps(before) != pickle.dumps((np.random.get_state(), random.getstate())):
                    self._takes_turns = True
                    raise Disturbed


class Copy:
    """A worker's copy. It lasts from point to point, as in a plain loop, with all that it has derived and compiled."""

    def __init__(self, parcel: Parcel) -> None:
        self.parcel = parcel
        # The seconds of its slowest point that was checked, and how many points it has run twice.
        self.slowest, self.repeats = 0.0, 0
        self.start_over()
        sys.path += [folder for folder in parcel.folders if folder not in sys.path]

    def start_over(self) -> None:
        self.points = 0
        self._first_state: dict[str, str] = {}
        self._modules: dict[str, Any] = {name: ModuleType(name) for name in self.parcel.modules}
        self._settings = pickle.loads(self.parcel.settings)
        self._contents: Contents | None = None
        self._values: dict[tuple[str, Label], Any] = {}

    def run(self, call: Call, point: Mapping[str, Any], seed: int) -> xr.Dataset:
        with self._installed() as contents, _left_alone(contents.generators):
            values = {axis: self._value(axis, entry, contents) for axis, entry in point.items()}
            _seed_global_generators(seed)
            if self.parcel.draws_in_numba:
                _numba_seeder()(seed % 2**32)
            return call(contents.function, values)

    def changes(self, point: Mapping[str, Any]) -> str:
        """In words, what its points have changed so far and this one could read."""
        with self._installed() as contents:
            values = {axis: {x[0]: self._value(axis, x, contents)} for axis, x in point.items() if isinstance(x, tuple)}
            state = Inventory(contents.function, values, "arrays").lasting_state()
        return ", ".join([name for name, x in state.items() if self._first_state.setdefault(name, x) != x][:5])

    def _value(self, axis: str, entry: Label | tuple[Label, bytes], contents: Contents) -> Any:
        if not isinstance(entry, tuple):
            return entry
        label, content = entry
        if axis == self.parcel.only_axis:  # so no other point has this value
            return unpacked_value(content, contents)
        if (axis, label) not in self._values:
            if len(self._values) >= _KEPT_VALUES:
                del self._values[next(iter(self._values))]
            self._values[axis, label] = unpacked_value(content, contents)
        self._values[axis, label] = self._values.pop((axis, label))  # now the last to be dropped
        return self._values[axis, label]

    @contextlib.contextmanager
    def _installed(self) -> Iterator[Contents]:
        """Its modules and settings are those of the process, which afterwards is as it was."""
        with contextlib.ExitStack() as stack:
            stack.callback(self._take_modules, exchanged_entries(sys.modules, self._modules), len(sys.modules))
            before = settings.exchanged(self._settings)
            stack.callback(lambda: self._settings.update(settings.exchanged(before)))
            self._contents = self._contents or pickle.loads(self.parcel.contents)[0]
            for module, patches in self._contents.patches.items():
                stack.callback(exchanged_entries, vars(module), exchanged_entries(vars(module), patches))
            yield self._contents

    def _take_modules(self, before: dict[str, Any], count: int) -> None:
        """Also those that the point has imported from their files, which may change before the next sweep."""
        self._modules = exchanged_entries(sys.modules, dict.fromkeys(own_modules_after(count)) | before)


# A worker keeps so many values of the axes, which may be large, and the copies of so many sweeps.
_KEPT_VALUES, _KEPT_COPIES = 16, 4
_kept_copy = functools.lru_cache(_KEPT_COPIES)(Copy)
_workers_turn = threading.RLock()


@contextlib.contextmanager
def worker_copy(parcel: Parcel) -> Iterator[Copy]:
    """Modules, settings and the global generators belong to a whole process, so the threads of a worker take turns."""
    with _workers_turn:
        yield _kept_copy(parcel)


def shared_generator(which: str) -> InvalidInput:
    return InvalidInput(
        f"the function draws from the one generator {which}, so its points would share random numbers or depend on "
        "their order. Give it a parameter `rng` instead, and each point gets its own."
    )


@contextlib.contextmanager
def _left_alone(generators: list[Any]) -> Iterator[None]:
    before = pickle.dumps(generators)
    yield
    if pickle.dumps(generators) != before:
        raise shared_generator("that it brings with it")


def _seed_global_generators(seed: int) -> None:
    np.random.seed(np.random.SeedSequence([seed, 2]).generate_state(4))
    random.seed(f"point {seed}")


@functools.cache
def _numba_seeder() -> Callable[[int], None]:
    """Compiled code has global generators of its own, which only compiled code can seed."""
    import numba

    @numba.njit
    def seed_both(seed: int) -> None:
        np.random.seed(seed)
        random.seed(seed ^ 1)

    return seed_both
