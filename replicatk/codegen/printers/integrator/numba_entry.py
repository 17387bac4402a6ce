"""The way into the compiled integrator. The first run on a machine compiles it, and later ones do not even print it."""

import hashlib
from collections.abc import Callable
from importlib.resources import files

from replicatk.codegen import cache
from replicatk.codegen.printers.integrator.reading import INTEGRATOR
from replicatk.codegen.printers.numba_library import library
from replicatk.codegen.printers.portable.numba_source import compiling

# All that the integrator's printed source follows from.
_PACKAGES = (
    "replicatk.numerics",
    "replicatk.numerics.integrator",
    "replicatk.codegen.printers.integrator",
    "replicatk.codegen.printers.portable",
)

_ENTRY = '''\
# Of the integrator whose files have the hash {digest}.


class Integrator:
    @property
    def _numba_type_(self):
        """Numba asks for this only if it has no machine code for `launch`."""
        from replicatk.codegen import cache
        from replicatk.codegen.printers.integrator.numba_source import numba_source
        from replicatk.codegen.printers.numba_library import library

        return cache.load(numba_source({dtype!r}), library({dtype!r})).take_turns._numba_type_


take_turns = Integrator()


@entry(integer, integer)
def launch(address, turns):
    take_turns(address, turns)
'''

_launchers: dict[str, Callable[[int, int], None]] = {}


def compiled_integrator(dtype: str, progress: bool | None = None) -> Callable[[int, int], None]:
    """`launch(address of the run, turns)`. Unless `progress` is False, a terminal shows how the compiling goes."""
    if dtype not in _launchers:
        _launchers[dtype] = _loaded(dtype, shown=False if progress is False else None)
    return _launchers[dtype]


def _loaded(dtype: str, shown: bool | None) -> Callable[[int, int], None]:
    paths = (path for package in _PACKAGES for path in sorted(files(package).iterdir(), key=str))
    text = "".join(path.read_text("utf-8") for path in paths if path.name.endswith(".py"))
    source = _ENTRY.format(digest=hashlib.sha256(text.encode()).hexdigest(), dtype=dtype)
    with compiling(INTEGRATOR, dtype, shown):
        return cache.load(source, library(dtype)).launch
