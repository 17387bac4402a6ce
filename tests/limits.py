"""The limits that a shell or a batch system puts on a process."""

import contextlib

import psutil
import pytest


@contextlib.contextmanager
def _limited(name, size):
    resource = pytest.importorskip("resource")
    kind = getattr(resource, name)
    limits = resource.getrlimit(kind)
    resource.setrlimit(kind, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, limits)


def full_disk(size):
    """No file can grow beyond this many bytes."""
    return _limited("RLIMIT_FSIZE", size)


def memory_left(size, name="RLIMIT_AS"):
    """The process can take this many bytes more."""
    if not hasattr(psutil, name):
        pytest.skip("this system does not enforce limits on memory")
    used = psutil.Process().memory_info()
    return _limited(name, size + (used.vms if name == "RLIMIT_AS" else used.data))
