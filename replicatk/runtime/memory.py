"""How much more memory this process can take, under the limits of its machine, its job and its shell."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

from replicatk.errors import TooLarge

# Fewer numbers than this take less memory than Python itself, and less time to fill than it takes to ask what is free.
_ALWAYS_FITS = 10**6
# A count is reported as no more than this, since an int may be beyond any float.
_LARGEST_REPORTED = 1e300
# Sizes in bytes. From the last one on, a message gives only the power of ten.
_MEGABYTE, _GIGABYTE, _ASTRONOMICAL = 1e6, 1e9, 1e21
# A control group without a limit has `max` for it, or a number of nearly 2⁶³.
_UNLIMITED = 2**62
# Where Linux lists the control groups of a process, and where it keeps their settings.
MEMBERSHIPS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def require_memory(numbers: float, what: str, cure: str) -> None:
    """Refuse to allocate more float64 values than fit."""
    if numbers < _ALWAYS_FITS:
        return
    available, reason = min(_bytes_left())
    if 8 * numbers > available:
        needed = 8 * min(numbers, _LARGEST_REPORTED)
        raise TooLarge(
            f"{what} needs {size_text(needed)}, and the limit is the {size_text(available)} {reason}. {cure}"
        )


@contextlib.contextmanager
def within_memory(what: str, cure: str) -> Iterator[None]:
    """For work that reserves room of which it may fill little. Only the system can say whether it grants that."""
    try:
        yield
    except MemoryError as error:
        available, reason = min(_bytes_left())
        raise TooLarge(
            f"{what} needs more than the limit, which is the {size_text(available)} {reason}. {cure}"
        ) from error


def free_memory() -> int:
    """In bytes."""
    return max(0, min(_bytes_left())[0])


def size_text(count: float) -> str:
    if count < _GIGABYTE:
        return f"{max(count, 0) / _MEGABYTE:.0f} MB"
    if count < _ASTRONOMICAL:
        return f"{count / _GIGABYTE:,.1f} GB"
    return f"10^{math.log10(count / _GIGABYTE):.0f} GB"


def _bytes_left() -> Iterator[tuple[int, str]]:
    """The bytes that are left under each limit, and how to say which it is."""
    yield psutil.virtual_memory().available, "that are free"
    for left in _bytes_left_in_control_groups():
        yield left, "left of what this job or container may use"
    if hasattr(psutil, "RLIMIT_AS"):  # only these systems enforce the limits
        process = psutil.Process()
        for resource, measure, flag in [(psutil.RLIMIT_AS, "vms", "-v"), (psutil.RLIMIT_DATA, "data", "-d")]:
            limit, _ = process.rlimit(resource)
            if limit != psutil.RLIM_INFINITY:
                yield limit - getattr(process.memory_info(), measure), f"left under `ulimit {flag}`"


def _bytes_left_in_control_groups() -> Iterator[int]:
    """Slurm limits the group of the whole job, and runs a task in a group below it, so every group above counts.

    A container sees its own group at the top, whatever the path is that it is told.
    """
    for line in _text(MEMBERSHIPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # version 2 of the interface
            top, limit_file, usage_file, prefix = GROUPS, "memory.max", "memory.current", ""
        elif "memory" in controllers.split(","):
            top, limit_file, usage_file = GROUPS / controllers, "memory.limit_in_bytes", "memory.usage_in_bytes"
            prefix = "total_"
        else:
            continue
        own = PurePosixPath(path.lstrip("/"))
        for group in (top / level for level in (own, *own.parents)):
            limit = _text(group / limit_file)
            if limit.isdigit() and int(limit) < _UNLIMITED:
                used = int(_text(group / usage_file) or 0)
                # Cached files count as used, but give way to the process.
                counts = dict(map(str.split, _text(group / "memory.stat").splitlines()))
                cached = sum(int(counts.get(prefix + kind, 0)) for kind in ("active_file", "inactive_file"))
                yield int(limit) - used + cached


def _text(file: Path) -> str:
    try:
        return file.read_text().strip()
    except OSError:
        return ""
