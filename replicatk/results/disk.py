"""Paths as users give them, and writing a file so that no reader ever sees half of it."""

import contextlib
import os
import stat
import uuid
from pathlib import Path

from replicatk.errors import InvalidInput

# The modes of a new file: for its owner alone, and for all whom the umask allows.
_PRIVATE, _USUAL = 0o600, 0o666


def as_path(path: object, role: str) -> Path:
    """An absolute path, with `~` and symbolic links followed."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fsdecode(path):
        raise InvalidInput(f"{role} must be a path, not {path!r}.")
    return Path(os.path.realpath(os.path.expanduser(path)))


def place_to_write(path: object) -> Path:
    """The path of a file that the user wants written. It is refused now if that cannot work, or would do harm."""
    file = as_path(path, "the place of the file")
    if not os.path.isdir(file.parent):
        raise InvalidInput(f"cannot write {file}, whose folder is missing. Name a file in a folder that exists.")
    if not os.access(file.parent, os.W_OK | os.X_OK):
        raise InvalidInput(f"cannot write {file}, since its folder is read-only. Name a file in another one.")
    if os.path.exists(file) and not os.path.isfile(file):
        raise InvalidInput(f"cannot write {file}, which is a folder or a device. Name a file in a folder that exists.")
    if os.path.exists(file) and not os.access(file, os.W_OK):
        raise InvalidInput(f"cannot write {file}, which is read-only. Name another file, or change its mode.")
    return file


def replace(path: Path, content: bytes | memoryview) -> None:
    """The new file takes the place of `path` once it is whole and on the disk, with the permissions of the old one."""
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        old = path.stat()
    except FileNotFoundError:
        old = None
    try:
        # The draft of a private file is never open to others.
        draft.touch(_PRIVATE if old else _USUAL)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if old:
            _take_permissions(draft, path, old)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _take_permissions(draft: Path, path: Path, old: os.stat_result) -> None:
    """As much as the system allows: only root gives a file away, and some file systems have no modes at all."""
    if hasattr(os, "chown"):
        with contextlib.suppress(OSError):
            os.chown(draft, -1, old.st_gid)
            os.chown(draft, old.st_uid, -1)
    with contextlib.suppress(OSError):
        draft.chmod(stat.S_IMODE(old.st_mode))
    if hasattr(os, "listxattr"):  # access control lists are among these
        with contextlib.suppress(OSError):
            for name in os.listxattr(path):
                os.setxattr(draft, name, os.getxattr(path, name))
