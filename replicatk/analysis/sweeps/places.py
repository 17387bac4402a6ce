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

import numpy as np
import xarray as xr

from replicatk.analysis.sweeps import settings
from replicatk.analysis.sweeps.fingerprint import Inventory
from replicatk.analysis.sweeps.grid import AxisLabel
from replicatk.analysis.sweeps.hashing import RandomGenerator
from replicatk.analysis.sweeps.parcel import Contents, Parcel, packed, unpacked_value
from replicatk.analysis.sweeps.settings import exchanged_entries
from replicatk.analysis.sweeps.user_code import own_modules_after
from replicatk.errors import InvalidInput

# It takes the function and the values of the axes.
PointCall = Callable[[Callable[..., object], dict[str, object]], xr.Dataset]
# Numba's generators take seeds below this.
_NUMBA_SEEDS = 2**32
# A message names no more of the variables that have changed.
_MOST_NAMED = 5


class GeneratorRace(Exception):
    """A global generator was drawn from while several threads were at work. The point must run again."""


class LocalFunction:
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
    def packed(self) -> tuple[Parcel, dict[str, dict[AxisLabel, bytes]]]:
        return packed(self.inventory)

    @property
    def was_used(self) -> bool:
        return self._begun > 0

    def run(self, call: PointCall, point: Mapping[str, AxisLabel], seed: int) -> xr.Dataset:
        values = {axis: self.inventory.values[axis][label] for axis, label in point.items()}
        with self._global_generators(seed), _left_alone(self._generators):
            if self.inventory.draws_in_numba:
                _numba_seeder()(seed % _NUMBA_SEEDS)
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
                    raise GeneratorRace


class WorkerFunction:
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
        self._modules: dict[str, ModuleType | None] = {name: ModuleType(name) for name in self.parcel.modules}
        self._settings: settings.ProcessState = pickle.loads(self.parcel.settings)
        self._contents: Contents | None = None
        self._values: dict[tuple[str, AxisLabel], object] = {}

    def run(
        self, call: PointCall, point: Mapping[str, AxisLabel], pickles: Mapping[str, bytes], seed: int
    ) -> xr.Dataset:
        with self._installed() as contents, _left_alone(contents.generators):
            values: dict[str, object] = dict(point)
            values |= {axis: self._value(axis, point[axis], x, contents) for axis, x in pickles.items()}
            _seed_global_generators(seed)
            if self.parcel.draws_in_numba:
                _numba_seeder()(seed % _NUMBA_SEEDS)
            return call(contents.function, values)

    def changes(self, point: Mapping[str, AxisLabel], pickles: Mapping[str, bytes]) -> str:
        """In words, what its points have changed so far and this one could read."""
        with self._installed() as contents:
            values = {axis: {point[axis]: self._value(axis, point[axis], x, contents)} for axis, x in pickles.items()}
            state = Inventory(contents.function, values, "arrays").lasting_state()
        changed = [name for name, x in state.items() if self._first_state.setdefault(name, x) != x]
        return ", ".join(changed[:_MOST_NAMED])

    def _value(self, axis: str, label: AxisLabel, content: bytes, contents: Contents) -> object:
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
            stack.callback(self._take_settings, settings.exchanged(self._settings))
            self._contents = self._contents or pickle.loads(self.parcel.contents)[0]
            for module, patches in self._contents.patches.items():
                stack.callback(exchanged_entries, vars(module), exchanged_entries(vars(module), patches))
            yield self._contents

    def _take_settings(self, before: settings.ProcessState) -> None:
        """What a point has set lasts to the next one."""
        self._settings = settings.exchanged(before)

    def _take_modules(self, before: dict[str, ModuleType | None], count: int) -> None:
        """Also those that the point has imported from their files, which may change before the next sweep."""
        self._modules = exchanged_entries(sys.modules, dict.fromkeys(own_modules_after(count)) | before)


# A worker keeps so many values of the axes, which may be large, and the copies of so many sweeps.
_KEPT_VALUES, _KEPT_COPIES = 16, 4
_kept_copy = functools.lru_cache(_KEPT_COPIES)(WorkerFunction)
_workers_turn = threading.RLock()


@contextlib.contextmanager
def worker_copy(parcel: Parcel) -> Iterator[WorkerFunction]:
    """Modules, settings and the global generators belong to a whole process, so the threads of a worker take turns."""
    with _workers_turn:
        yield _kept_copy(parcel)


def shared_generator(which: str) -> InvalidInput:
    return InvalidInput(
        f"the function draws from the one generator {which}, so its points would share random numbers or depend on "
        "their order. Give it a parameter `rng` instead, and each point gets its own."
    )


@contextlib.contextmanager
def _left_alone(generators: list[RandomGenerator]) -> Iterator[None]:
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
