"""The inner loops, for Numba. They serve every model, and reach its generated functions by address."""

import functools
import hashlib
import importlib
import threading
from pathlib import Path
from typing import Any

from replicatk.codegen.cache import load

_SOURCE = """\
# For the kernels with the fingerprint {fingerprint}.
import numba

from {package}.{module} import {SIGNATURE} as signature, {name} as kernel


@numba.njit(signature, cache=True, nogil=True)
def entry({arguments}):
    return kernel({arguments})
"""
_LOCK = threading.Lock()


def compiled(module: str, name: str) -> Any:
    """A kernel that runs without the interpreter lock. Ctrl-C stops its compilation in the main thread only."""
    with _LOCK:
        return _compiled(module, name)


@functools.cache
def _compiled(module: str, name: str) -> Any:
    count = len(getattr(importlib.import_module(f"{__name__}.{module}"), name.upper()))
    folder = Path(__file__).parent
    text = b"".join(path.read_bytes() for path in [*sorted(folder.glob("*.py")), folder.parent / "structures.py"])
    source = _SOURCE.format(
        fingerprint=hashlib.sha256(text).hexdigest(),
        package=__name__,
        module=module,
        name=name,
        SIGNATURE=name.upper(),
        arguments=", ".join(f"x{k}" for k in range(count)),
    )
    return load(source).entry
