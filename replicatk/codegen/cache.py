"""Generated source as a module, whose machine code is kept on disk so that a second process compiles nothing."""

import contextlib
import gc
import hashlib
import linecache
import os
import sys
import threading
import types
from collections.abc import Iterator
from pathlib import Path

import platformdirs

# Each generated module is named by this and the hash of its source.
PREFIX = "replicatk_generated_"
# A module is in `sys.modules` before it is complete.
_loading = threading.RLock()


def cache_folder() -> Path:
    return Path(os.path.expanduser(os.environ.get("REPLICATK_CACHE") or platformdirs.user_cache_dir("replicatk")))


def load(source: str, library: str = "") -> types.ModuleType:
    """The module with this source. Its Numba functions with `cache=True` are kept by `machine_code.py`.

    It sees the names of `library`, which is a module of its own, so that all modules share its machine code.
    """
    if library:
        source = f"from {load(library).__name__} import *\n\n{source}"
    name = PREFIX + hashlib.sha256(source.encode()).hexdigest()[:32]
    with _loading:
        return sys.modules.get(name) or _executed(name, source)


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Numba makes millions of objects as it compiles, and searching them for cycles would add a third to its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_garbage_collection()
def _executed(name: str, source: str) -> types.ModuleType:
    if "numba" in source:  # the other backends do without its import
        from replicatk.codegen.machine_code import keep_machine_code

        keep_machine_code(PREFIX, cache_folder)
    file = f"<{name}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file  # for tracebacks
    module = sys.modules[name] = types.ModuleType(name)  # Numba finds a cached function's globals there
    try:
        exec(compile(source, file, "exec"), module.__dict__)
    except BaseException:
        del sys.modules[name]
        raise
    return module
