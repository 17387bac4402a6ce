"""The cache of Numba's machine code for generated modules. It stands in for Numba's own, which is not safe to share.

Numba runs whatever its files hold, so a damaged one crashes the process. It numbers them through an index, so two
machines that compile at once can get each other's instructions. And it raises where it cannot write. Here a file is
named by all that decides its content, begins with a checksum, and is only ever a way to save time.
"""

import contextlib
import functools
import hashlib
import pickle
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, ccallback, dispatcher, serialize
from numba.core.compiler import CompileResult

from replicatk.results.disk import replace

_CHECKSUM_BYTES = hashlib.sha256().digest_size


class MachineCode(caching.NullCache):
    """The compiled forms of one function. The name of its module must stand for the module's source."""

    def __init__(self, function: types.FunctionType, folder: Path) -> None:
        self._function, self._folder = function, folder / function.__module__

    def load_overload(self, signature: Any, context: Any) -> CompileResult | None:
        context.refresh()
        file = self._file(signature, context.codegen())
        try:
            content = file.read_bytes()
        except OSError:
            return None
        checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum != _checksum(file, code):
            return None
        return CompileResult._rebuild(context, *pickle.loads(code))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # addresses, which hold in this process alone
            return
        *parts, environments = compiled._reduce()
        # Numba would import the module of each callee. Another generated one has no file, and holds no Python objects.
        environments = [e for e in environments if "__file__" in e.globals or e.globals is self._function.__globals__]
        file, code = self._file(signature, compiled.codegen), serialize.dumps((*parts, environments))
        with contextlib.suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            replace(file, _checksum(file, code) + code)

    def _file(self, signature: Any, codegen: Any) -> Path:
        function = self._function
        enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
        identity = function.__qualname__, function.__code__.co_firstlineno, serialize.dumps(enclosed), signature
        processor = codegen.magic_tuple()  # its architecture, its name and its features
        libraries = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__
        settings = [getattr(numba.config, name) for name in ("USING_SVML", "OPT", "BOUNDSCHECK", "LOOP_VECTORIZE")]
        key = repr((function.__module__, identity, processor, libraries, settings))
        return self._folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.nbc"


def _checksum(file: Path, code: bytes) -> bytes:
    """With the name in it, a whole file under the wrong name counts as damaged too."""
    return hashlib.sha256(file.name.encode() + code).digest()


@functools.cache
def keep_machine_code(prefix: str, folder: Callable[[], Path]) -> None:
    """From now on, `cache=True` means `MachineCode` in the modules whose names begin with `prefix`, and only there.

    Numba has no option for this, and the same source must also run without replicatk once it is exported.
    """

    def cache_for(function: types.FunctionType) -> caching.NullCache | caching.FunctionCache:
        if str(function.__module__).startswith(prefix):
            return MachineCode(function, folder())
        return caching.FunctionCache(function)

    for compiler in (dispatcher, ccallback):  # of `numba.njit` and of `numba.cfunc`
        vars(compiler)["FunctionCache"] = cache_for
