"""The kernels in Numba. The first run on a machine compiles them, and later ones do not even print them."""

import hashlib
import threading
from collections.abc import Callable
from importlib.resources import files

import numpy as np

from replicatk.codegen import cache
from replicatk.codegen.printers.numba_library import library, text_of
from replicatk.codegen.printers.portable.numba_source import compiling, numba_parts
from replicatk.simulation.equilibrium.launching.calls import ENTRIES, KernelCall, Result, Task, kernels, packed

# An enumeration compiles the first few entries, Monte Carlo one more, and evolving disorder all. Each set serves
# those before it.
_SETS = tuple(ENTRIES[: ENTRIES.index(last) + 1] for last in ("walk", "measure", "anneal"))
# All that the printed source follows from, besides the kernels themselves.
_PRINTERS = (__package__, "replicatk.codegen.printers.portable")

_ENTRY = '''\
# Of the samplers whose files have the hash {digest}.


class Kernels:
    @property
    def _numba_type_(self):
        """Numba asks for this only if it has no machine code for `launch`."""
        from replicatk.codegen import cache
        from replicatk.codegen.printers.numba_library import library
        from replicatk.simulation.equilibrium.launching.on_cpu import numba_source

        return cache.load(numba_source({entries!r}), library("float64")).dispatch._numba_type_


dispatch = Kernels()


@entry(integer, integer, integer)
def launch(number, address, last):
    dispatch(number, address, 0, last)
'''

# For each entry that is loaded: `launch(its number, the address of its arguments, its turns)`.
_launchers: dict[str, Callable[[int, int, int], None]] = {}
_loading = threading.Lock()


def numba_source(entries: tuple[str, ...]) -> str:
    """It follows the library, and defines `dispatch(number of the entry, address, first turn, last turn)`."""
    lines = ["@compiled(None, integer, integer, integer, integer)", "def dispatch(number, address, first, last):"]
    for number, name in enumerate(entries):
        lines.append(f"    if number == {number}:")
        lines.append(f"        of_{name} = struct_at(address, {name.upper()}())")
        lines.append(f"        {name}({kernels().invocation(name, f'of_{name}.{{}}')})")
    words = text_of("numba_words.py", __package__)
    return "\n\n".join([*numba_parts(kernels(), kernels().read(*entries), words), "\n".join(lines)]) + "\n"


def compile_kernels(name: str, progress: bool | None = None) -> None:
    """Load this entry and those before it. Ctrl-C stops their compilation in the main thread only."""
    with _loading:
        if name in _launchers:
            return
        paths = (path for package in _PRINTERS for path in sorted(files(package).iterdir(), key=str))
        texts = [path.read_text("utf-8") for path in paths if path.name.endswith(".py")]
        described = repr((texts, kernels().texts(), kernels().read(*ENTRIES).constants))
        entries = next(entries for entries in _SETS if name in entries)
        source = _ENTRY.format(digest=hashlib.sha256(described.encode()).hexdigest(), entries=entries)
        with compiling(kernels(), "float64", False if progress is False else None):
            launch = cache.load(source, library("float64")).launch
        for entry in entries:
            _launchers.setdefault(entry, launch)


def _launch(call: KernelCall) -> None:
    compile_kernels(call.name)
    words = np.empty(kernels().most_words, np.int64)
    filled = packed(call, words.ctypes.data, lambda array: array.ctypes.data)
    words[: len(filled)] = filled
    _launchers[call.name](ENTRIES.index(call.name), words.ctypes.data, call.turns)


def finished(task: Task[Result]) -> Result:
    """The result of a task, whose calls run in this thread and without the interpreter lock."""
    try:
        while True:
            _launch(next(task))
    except StopIteration as end:
        return end.value
