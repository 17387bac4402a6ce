"""Generated modules on disk, so that a second process compiles nothing."""

import functools
import hashlib
import os
import shutil
import sys
import tempfile
import threading
import types
from pathlib import Path

import platformdirs

# A module is in `sys.modules` before it is complete.
_loading = threading.RLock()


def cache_folder() -> Path:
    return Path(os.environ.get("REPLICATK_CACHE") or platformdirs.user_cache_dir("replicatk"))


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="replicatk-")


def _name(source: str) -> str:
    return "replicatk_" + hashlib.sha256(source.encode()).hexdigest()[:32]


def load(source: str, library: str = "") -> types.ModuleType:
    """The module with this source. Numba keeps its machine code in the folder beside the file.

    It sees the names of `library`, which is an entry of its own, so that all modules share its machine code.
    """
    sources = [library, f"from {_name(library)} import *\n\n{source}"] if library else [source]
    names = list(map(_name, sources))

    def loaded(root: Path) -> types.ModuleType:
        with _loading:
            for name, text in zip(names, sources, strict=True):
                module = sys.modules.get(name) or _execute(text, root / name / f"{name}.py")
        return module

    for _ in range(2):
        try:
            return loaded(cache_folder())
        except Exception:  # a damaged entry can fail in any way while it is unpickled
            for name in names:
                shutil.rmtree(cache_folder() / name, ignore_errors=True)
                sys.modules.pop(name, None)
    return loaded(Path(_scratch().name))  # the cache cannot be written. A fault of the source itself comes up again


def _execute(source: str, path: Path) -> types.ModuleType:
    if not path.is_file() or path.read_bytes() != source.encode():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(source.encode())
        # Numba ties its cache to the file's time, which must not depend on which process wrote it last.
        os.utime(file.name, (1e9, 1e9))
        os.replace(file.name, path)
    module = types.ModuleType(path.stem)
    module.__file__ = str(path)
    sys.modules[path.stem] = module  # Numba finds a cached function's globals there
    try:
        exec(compile(source, path, "exec"), module.__dict__)
    except BaseException:
        del sys.modules[path.stem]
        raise
    return module
