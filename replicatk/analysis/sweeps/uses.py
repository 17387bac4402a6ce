"""What a point takes from outside the program: files, folders and the environment.

Python announces each file that it opens and each program that it starts, through `sys.addaudithook`. It is silent about
the environment, about asking whether a file exists, and about the files of compiled libraries such as HDF5. Those pass
through `os.environ`, `os.stat` and `os.fspath`, which are wrapped while a point runs.
"""

import ast
import contextlib
import functools
import glob
import hashlib
import json
import os
import stat
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import FrameType
from typing import Any, AnyStr

import xarray as xr

from replicatk.analysis.sweeps.hashing import DIGEST_LENGTH, digest
from replicatk.analysis.sweeps.settings import OF_THE_MACHINE
from replicatk.analysis.sweeps.user_code import is_own, own_modules_after
from replicatk.results.conversion import as_dataset
from replicatk.results.disk import replace

# A use is its kind and a name. What `state` gives for it tells whether it has changed.
FILE, FOLDER, PATTERN, VARIABLE, ALL_VARIABLES, UNKNOWN = (
    "the file",
    "the list of the files in",
    "the list of the files",
    "the environment variable",
    "the list of the environment's variables",
    "whatever it gets from",
)
Use = tuple[str, str]
_MISSING = "missing"
# Hashing a larger file on each worker takes over a second, so its size and its time stand for it.
_LARGEST_HASHED = 2**28
_OF_THE_SYSTEM = ("/proc/", "/sys/", "/etc/")
# What these modules read is their own business: source code, compiled code, fonts, and the store itself.
_HOUSEKEEPING = (
    *("importlib._bootstrap", "_frozen_importlib", "importlib.metadata", "linecache", "inspect", "tempfile", "logging"),
    *("platform", "ctypes.util", "numba", "llvmlite", "threadpoolctl", "psutil", "tqdm", "distributed"),
    *("matplotlib.font_manager", "matplotlib.texmanager", "matplotlib.style", "matplotlib.backend", "hypothesis"),
    *("cupy.cuda", "cupy._environment", "jax._src.compil", "jax._src.xla_bridge"),
    *("replicatk.codegen", "replicatk.analysis.sweeps.sweep", "replicatk.analysis.sweeps.task"),
)
_ELSEWHERE = {
    **dict.fromkeys(["subprocess.Popen", "os.system", "os.posix_spawn", "os.fork"], "another program"),
    "socket.connect": "the network",
    "builtins.input": "the keyboard",
}

_stat, _fspath, _Environment = os.stat, os.fspath, type(os.environ)
# An event goes to all points that run in this process, since a point may start threads of its own.
_records: list["UseRecord"] = []
_changing, _thread = threading.Lock(), threading.local()


class UseRecord:
    """The uses of one point, each in the state in which the point found it."""

    def __init__(self, sweep: object) -> None:
        self.uses: dict[Use, str] = {}
        self._sweep, self._folder = sweep, "."
        self._read: set[Use] = set()
        self._written: set[Use] = set()

    def result(self, function: Callable[..., object], arguments: Mapping[str, object]) -> xr.Dataset:
        modules, self._folder = len(sys.modules), os.getcwd()
        try:
            with _watching(self):
                return as_dataset(function(**arguments))
        finally:
            for use, was in list(self.uses.items()):
                now = self._state(use)
                is_output = use not in self._read and (use in self._written or now != was)
                is_scratch = now == _MISSING and was != _MISSING
                if is_output or is_scratch:
                    del self.uses[use]
            for name in own_modules_after(modules):
                if file := getattr(sys.modules[name], "__file__", None):
                    self.uses[FILE, file] = self._state((FILE, file))

    def note(self, kind: str, name: str, is_read: bool, is_written: bool) -> None:
        if kind in (FILE, FOLDER, PATTERN) and not os.path.isabs(name):  # the point may have changed its folder
            name = os.path.relpath(name or ".", self._folder)
        use = kind, name
        if use not in self._written:
            if is_read or not is_written:
                self.uses[use] = self.uses.get(use) or self._state(use)
            if is_read and self.uses[use] != _MISSING:
                self._read.add(use)
        if is_written:
            self._written.add(use)

    def _state(self, use: Use) -> str:
        return state(use, self._sweep, self._folder)


def files_among(uses: Mapping[Use, str]) -> dict[Use, str]:
    """Those that exist."""
    return {use: was for use, was in uses.items() if use[0] == FILE and was != _MISSING}


def write_uses(store: Path, uses: Mapping[Use, str]) -> None:
    """The file is named by what it holds. So points with the same uses share one, and no job overwrites another's."""
    text = json.dumps([[*use, uses[use]] for use in sorted(uses)], indent=1)
    if uses and not (file := store / "uses" / f"{_digest(text)}.json").exists():
        file.parent.mkdir(exist_ok=True)
        replace(file, text.encode())


def read_uses(store: Path) -> dict[Path, dict[Use, str]]:
    found = {}
    for file in store.glob("uses/*.json"):
        try:
            found[file] = {(kind, name): was for kind, name, was in json.loads(file.read_bytes())}
        except FileNotFoundError:  # another job has renewed it
            pass
        except (ValueError, TypeError):
            found[file] = {(UNKNOWN, f"what the damaged file {file} listed"): ""}
    return found


def changed_uses(store: Path, sweep: object) -> list[str]:
    """In words, what the stored points have used and is different now."""
    uses = {entry for some in read_uses(store).values() for entry in some.items()}
    return sorted({" ".join(use).strip() for use, was in uses if state(use, sweep) != was})


def renew_uses(store: Path, sweep: object) -> None:
    """From now on the stored points count as made from things as they are."""
    for file, uses in read_uses(store).items():
        if (now := {use: state(use, sweep) for use in uses}) != uses:
            write_uses(store, now)
            file.unlink(missing_ok=True)


def state(use: Use, sweep: object, folder: str = ".") -> str:
    """Only hashes are kept, since the environment may hold secrets. Within one `sweep`, a file is hashed once."""
    kind, name = use
    path = os.path.join(folder, name)
    try:
        if kind == FILE:
            found = _stat(path)
            if not stat.S_ISREG(found.st_mode):
                return "no plain file"
            return _content(path, found.st_size, found.st_mtime_ns, found.st_ctime_ns, sweep)
        if kind == FOLDER:
            return _digest(sorted(os.listdir(path)))
    except OSError:
        return _MISSING
    if kind == PATTERN:
        return _digest(sorted(glob.glob(name, root_dir=folder, recursive=True)))
    if kind == UNKNOWN:
        return _digest(sweep)  # which is another in each sweep
    return _digest(os.environ.get(name) if kind == VARIABLE else sorted(os.environ.keys() - OF_THE_MACHINE))


@functools.lru_cache(maxsize=2**12)
def _content(path: str, size: int, modified: int, _changed: int, _sweep: object) -> str:
    if size > _LARGEST_HASHED:
        return _digest((size, modified))
    if path.endswith(".py"):
        with contextlib.suppress(SyntaxError, ValueError):
            return _digest(ast.dump(ast.parse(Path(path).read_bytes())))  # which has no comments
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]


def _digest(value: object) -> str:
    return digest(ascii(value).encode())


@contextlib.contextmanager
def _watching(record: UseRecord) -> Iterator[None]:
    with _changing:
        _add_hook()
        _records.append(record)
        os.stat, os.fspath, os.environ.__class__ = _watched_stat, _watched_fspath, _WatchedEnvironment
    try:
        yield
    finally:
        with _changing:
            _records.remove(record)
            if not _records:
                os.stat, os.fspath, os.environ.__class__ = _stat, _fspath, _Environment


@functools.cache
def _add_hook() -> None:
    """It cannot be removed again, but does nothing between the points."""
    sys.addaudithook(lambda event, arguments: _announced(event, arguments) if _records else None)


def _announced(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        path, _, flags = arguments
        is_new = flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL)
        _note(FILE, path, is_read=not is_new, is_written=bool(is_new))
    elif event in ("sqlite3.connect", "ctypes.dlopen"):
        _note(FILE, arguments[0])
    elif event == "os.rename":
        _note(FILE, arguments[1], is_written=True)
    elif event in ("os.listdir", "os.scandir"):
        _note(FOLDER, arguments[0] or ".")
    elif event == "glob.glob/2":
        _note(PATTERN, os.path.join(arguments[2] or "", arguments[0]))
    elif event in ("pathlib.Path.glob", "pathlib.Path.rglob"):
        _note(PATTERN, Path(glob.escape(str(arguments[0])), "**" if event.endswith("rglob") else "", arguments[1]))
    elif event in _ELSEWHERE:
        _note(UNKNOWN, _ELSEWHERE[event])


def _watched_stat(
    path: int | str | bytes | os.PathLike, *, dir_fd: int | None = None, follow_symlinks: bool = True
) -> os.stat_result:
    _note(FILE, path)
    return _stat(path, dir_fd=dir_fd, follow_symlinks=follow_symlinks)


def _watched_fspath(path: AnyStr | os.PathLike[AnyStr]) -> AnyStr:
    """Also pieces of paths come by here, so only a file that exists counts."""
    name = _fspath(path)
    _note(FILE, name, must_exist=True)
    return name


class _WatchedEnvironment(_Environment):  # type: ignore[misc, valid-type]
    def __getitem__(self, name: str) -> str:
        if name not in OF_THE_MACHINE:
            _note(VARIABLE, name, is_read=True)
        return super().__getitem__(name)

    def __setitem__(self, name: str, value: str) -> None:
        _note(VARIABLE, name, is_written=True)
        super().__setitem__(name, value)

    def __iter__(self) -> Iterator[str]:
        _note(ALL_VARIABLES, "")
        return super().__iter__()


def _note(kind: str, name: object, is_read: bool = False, is_written: bool = False, must_exist: bool = False) -> None:
    if getattr(_thread, "is_noting", False) or not isinstance(name, str | bytes | os.PathLike):
        return
    _thread.is_noting = True  # looking at a file is an event too
    try:
        name = os.fsdecode(name)
        if "\0" in name or (must_exist and not os.path.isfile(name)) or not _is_for_the_user(kind, sys._getframe(2)):
            return
        if kind == FILE and name.endswith(".py") and not is_read:  # the names of scripts are handled for many reasons
            return
        if kind not in (FILE, FOLDER, PATTERN) or _may_be_data(kind, os.path.abspath(name)):
            for record in list(_records):
                record.note(kind, name, is_read, is_written)
    finally:
        _thread.is_noting = False


def _may_be_data(kind: str, path: str) -> bool:
    return is_own(path) and not path.startswith(_OF_THE_SYSTEM) and not (kind == FILE and os.path.isdir(path))


def _is_for_the_user(kind: str, frame: FrameType | None) -> bool:
    """Whether the calls that led to an event come from the point's own work."""
    while frame and frame.f_code is not UseRecord.result.__code__:
        module = frame.f_globals.get("__name__") or ""
        if module.startswith(_HOUSEKEEPING) and not is_own(frame.f_code.co_filename):
            return False
        if is_own(frame.f_code.co_filename):
            return not module.startswith("replicatk_")
        # A pattern counts in the place of the folders that are searched for it.
        is_search = module == "glob" or (module == "pathlib" and "select" in frame.f_code.co_name)
        if is_search and kind != PATTERN:
            return False
        # Libraries look up much in the environment that differs from job to job, and has no bearing on a result.
        is_plain = module in ("os", "collections.abc", os.path.__name__, __name__)
        if kind in (VARIABLE, ALL_VARIABLES) and not is_plain:
            return False
        frame = frame.f_back
    return True
