"""Generated modules on disk, so that a second process compiles nothing."""

import functools
import hashlib
import os
import shutil
import sys
import tempfile
import types
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return Path(os.environ.get("REPLICATK_CACHE") or platformdirs.user_cache_dir("replicatk"))


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="replicatk-")


def load(source: str) -> types.ModuleType:
    """The module with this source. Numba keeps its machine code in the folder beside the file."""
    name = "replicatk_" + hashlib.sha256(source.encode()).hexdigest()[:32]
    if name in sys.modules:
        return sys.modules[name]
    folder = cache_folder() / name
    try:
        return _execute(source, folder / f"{name}.py")
    except Exception:  # a damaged entry can fail in any way while it is unpickled
        shutil.rmtree(folder, ignore_errors=True)
    try:
        return _execute(source, folder / f"{name}.py")
    except Exception:  # the cache cannot be written. A fault of the source itself comes up again below
        return _execute(source, Path(_scratch().name) / f"{name}.py")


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
