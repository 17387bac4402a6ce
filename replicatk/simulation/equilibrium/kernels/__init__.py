"""The inner loops, for Numba. They serve every model, and reach its generated functions by address."""

import functools
import hashlib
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


def call(module: str, name: str, *arguments: Any) -> Any:
    """Run a kernel, without the interpreter lock. It is compiled on first use, and kept in the cache."""
    with _LOCK:
        entry = _compiled(module, name, len(arguments))
    return entry(*arguments)


@functools.cache
def _compiled(module: str, name: str, count: int) -> Any:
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
