"""A function and the values of its axes, packed for a worker.

The user's modules are rebuilt there as real modules, from the variables that they have in this process. So a worker
needs none of their files and does not run them again, and it has what the script or the notebook has changed in them.
"""

import builtins
import functools
import importlib
import importlib.util
import io
import pickle
import sys
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from types import ModuleType

import cloudpickle
import numpy as np

from replicatk.analysis.sweeps import settings
from replicatk.analysis.sweeps.fingerprint import Inventory
from replicatk.analysis.sweeps.grid import AxisLabel
from replicatk.analysis.sweeps.hashing import RandomGenerator
from replicatk.analysis.sweeps.reduction import PROTOCOL, ModuleVariable, Namespace, Reduction
from replicatk.analysis.sweeps.user_code import is_own_module
from replicatk.errors import InvalidInput


@dataclass(frozen=True)
class Parcel:
    """What all points of a sweep have in common."""

    token: uuid.UUID
    # The names under which the user's modules are imported, and the folders in which others are found.
    modules: list[str] = field(compare=False)
    folders: list[str] = field(compare=False)
    only_axis: str | None = field(compare=False)
    draws_in_numba: bool = field(compare=False)
    settings: bytes = field(compare=False)
    contents: bytes = field(compare=False)


@dataclass(frozen=True)
class Contents:
    function: Callable[..., object]
    # What the values of the axes share with the function or with each other. They refer to it by its place here.
    common: list[object]
    generators: list[RandomGenerator]
    # For some modules of libraries, the variables that the user may have replaced.
    patches: dict[ModuleType, dict[str, object]]


def packed(inventory: Inventory) -> tuple[Parcel, dict[str, dict[AxisLabel, bytes]]]:
    """With each value that is more than its label. A point carries only its own values, since they may be large."""
    own, patches = [], dict[ModuleType, dict[str, object]]()
    for variable in inventory.variables:
        if (module := variable.namespace.module) and not is_own_module(module):
            patches.setdefault(module, {})[variable.name] = variable.value
        elif variable not in inventory.optional or _can_be_sent(inventory, variable.value):
            own.append(variable)
    namespaces = [
        x for x in inventory.walk.reduce.namespaces.values() if x.name and (not x.module or is_own_module(x.module))
    ]
    common = [*namespaces, *inventory.walk.modules, *inventory.walk.shared.values()]
    contents = Contents(inventory.function, common, inventory.shared_generators(), patches)
    try:
        content = _Sender(inventory, own).dumps((contents, own))
    except Exception as error:  # each library has its own way to refuse
        named = {inventory.title(x): x.value for x in own} | {
            f"`{name}`": x for name, x in inventory.arguments().items()
        }
        culprits = (name for name, value in named.items() if not _can_be_sent(inventory, value))
        raise _refusal(next(culprits, "the function"), error) from error

    places = {id(value): place for place, value in enumerate(common)}
    values: dict[str, dict[AxisLabel, bytes]] = {axis: {} for axis in inventory.values}
    for axis, labels in inventory.value_hashes.items():
        for label in labels:
            try:
                values[axis][label] = _ValueSender(inventory, places).dumps(inventory.values[axis][label])
            except Exception as error:
                raise _refusal(f"the value {label} of `{axis}`", error) from error
    modules = [x.name for x in namespaces if x.module]
    chosen = cloudpickle.dumps(settings.current(inventory.walk.strings))
    folders = list(sys.path)
    parcel = Parcel(uuid.uuid4(), modules, folders, inventory.only_axis, inventory.draws_in_numba, chosen, content)
    return parcel, values


def unpacked_value(content: bytes, contents: Contents) -> object:
    class Receiver(pickle.Unpickler):
        def persistent_load(self, place: int) -> object:
            return contents.common[place]

    return Receiver(io.BytesIO(content)).load()


class _Sender(pickle.Pickler):
    def __init__(self, inventory: Inventory, variables: Collection[ModuleVariable] = ()) -> None:
        self._file, self._reduce, self._variables = io.BytesIO(), inventory.walk.reduce, dict.fromkeys(variables)
        self._views = inventory.views
        super().__init__(self._file, PROTOCOL)

    def dumps(self, value: object) -> bytes:
        self.dump(value)
        return self._file.getvalue()

    def reducer_override(self, value: object) -> Reduction:
        """A function or a module brings its variables, so that they are there before any of the user's code runs."""
        if isinstance(value, np.number):  # lists hold millions, and they need nothing of ours
            return NotImplemented
        match value:
            case ModuleVariable() if value in self._variables or not value.namespace.name:
                return setattr, (value.namespace, value.name, value.value)
            case ModuleVariable():
                return tuple, ()
            case Namespace():
                return _module, (value.name, value.module is not None, *self._described(value))
            case ModuleType() if is_own_module(value):
                namespace = self._reduce.namespace(vars(value))
                variables = [x for x in self._variables if x.namespace is namespace]
                return _first, (namespace,), variables, None, None, _first
            case ModuleType():
                return importlib.import_module, (value.__name__,)
        reduced = self._views.get(id(value)) or self._reduce(value)
        return NotImplemented if isinstance(reduced, str) else reduced

    def _described(self, namespace: Namespace) -> tuple[dict[str, object], list[str]]:
        """What the module knows of itself, and the names of the variables that are left behind."""
        variables = namespace.variables
        known: dict[str, object] = {name: variables[name] for name in ("__file__", "__package__") if name in variables}
        if isinstance(folders := variables.get("__path__"), Iterable):
            known["__path__"] = list(folders)
        left = [name for name in variables if ModuleVariable(namespace, name) not in self._variables]
        return known, [name for name in left if namespace.name and not name.startswith("__")]


class _ValueSender(_Sender):
    def __init__(self, inventory: Inventory, places: Mapping[int, int]) -> None:
        super().__init__(inventory)
        self._places = places

    def persistent_id(self, value: object) -> int | None:
        return self._places.get(id(value))


def _can_be_sent(inventory: Inventory, value: object) -> bool:
    try:
        _Sender(inventory).dumps(value)
    except Exception:
        return False
    return True


def _refusal(what: str, error: Exception) -> InvalidInput:
    return InvalidInput(
        f"{what} cannot be sent to another process ({error}). Create that object inside a function, which may have "
        "`functools.cache`, or pass a `ThreadPoolExecutor`."
    )


def _first(*values: object) -> object:
    return values[0]


def _module(name: str, is_imported: bool, known: dict[str, object], left: list[str]) -> ModuleType:
    """The worker has put an empty module under each name that an import may ask for."""
    module = sys.modules[name] if is_imported else ModuleType(name)
    vars(module).update(known, __builtins__=builtins, __getattr__=functools.partial(_missing, name, left))
    if not name:
        del module.__name__
    elif known.get("__file__") and name != "__main__":  # for `importlib.resources`
        module.__spec__ = importlib.util.spec_from_file_location(name, str(known["__file__"]))
    return module


def _missing(module: str, left: list[str], name: str) -> None:
    """An AttributeError could pass for a setting that was never made."""
    if name in left:
        raise InvalidInput(
            f"`{module}.{name}` has not come to this worker, because it cannot be sent or because no code that the "
            f"function uses names it. Write `{module}.{name}` in the function, or pass a `ThreadPoolExecutor`."
        )
    raise AttributeError(f"module {module!r} has no attribute {name!r}")
