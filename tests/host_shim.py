"""CuPy's `RawKernel` without a GPU: g++ compiles the unchanged CUDA source, and host_shim.cpp runs its threads."""

import ctypes
import functools
import hashlib
import itertools
import re
import shutil
import subprocess
import tempfile
import types
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).parent
PROCESSORS = 2
_folder = tempfile.TemporaryDirectory(prefix="replicatk-shim-")
# The fortified longjmp forbids jumps between stacks, and a shadow stack would too.
_COMPILER = ["g++", "-std=c++17", "-fPIC", "-U_FORTIFY_SOURCE", "-fcf-protection=none", "-Wno-unknown-pragmas"]
# Launches take turns in the order in which they run their blocks.
_backwards = itertools.cycle([0, 1])


def _build(*arguments):
    done = subprocess.run([*_COMPILER, *map(str, arguments)], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


@functools.cache
def _runtime():
    if not shutil.which(_COMPILER[0]):
        pytest.skip("g++ is not installed, and runs the CUDA source on the CPU")
    path = Path(_folder.name) / "runtime.so"
    _build("-O2", "-fno-omit-frame-pointer", "-shared", HERE / "host_shim.cpp", "-o", path)
    _build("-x", "c++-header", HERE / "host_shim.h", "-o", Path(_folder.name) / "host_shim.h.gch")
    runtime = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    runtime.launch.restype = ctypes.c_char_p
    return runtime


@functools.cache
def _library(code):
    _runtime()
    path = Path(_folder.name) / f"{hashlib.sha256(code.encode()).hexdigest()}.cpp"
    exposed = "".join(f"EXPOSE({name})\n" for name in re.findall(r"__global__ .* (\w+)\(\n", code))
    path.write_text(f'#include "host_shim.h"\n{code}\n{exposed}', encoding="utf-8")
    _build("-shared", path, "-o", path.with_suffix(".so"))
    return ctypes.CDLL(path.with_suffix(".so"))


@functools.cache
def _types(code, name):
    type_at = getattr(_library(code), f"type_{name}")
    type_at.restype = ctypes.c_char_p
    return [kind.decode() for kind in itertools.takewhile(bool, map(type_at, itertools.count()))]


def resident_blocks(function, threads, shared_bytes):
    """For one multiprocessor, which as on an H100 holds 512 threads of 128 registers."""
    assert isinstance(function, int)
    assert shared_bytes == 0
    return 512 // threads


class RawKernel:
    """Unlike CuPy, it checks each argument against the kernel's signature, and its device.

    `launches` logs the function, the blocks and whether they cooperate. `grids` logs blocks, threads and team.
    """

    launches, grids, device = [], [], 0
    kernel = types.SimpleNamespace(ptr=0)

    def __init__(self, code, name, options, *, enable_cooperative_groups=False):
        assert isinstance(options, tuple)
        assert code.isascii()  # CuPy writes it to a file in the locale's encoding
        self.code, self.name, self.is_cooperative = code, name, enable_cooperative_groups

    def __call__(self, grid, block, arguments):
        assert not any(isinstance(x, np.ndarray | int | float) and not isinstance(x, np.generic) for x in arguments)
        given = [("" if isinstance(x, np.generic) else "*") + x.dtype.name for x in arguments]
        assert given == _types(self.code, self.name)
        assert all(isinstance(x, np.generic) or x.device.id == RawKernel.device or not x.size for x in arguments)
        assert all(type(x) is tuple for x in (grid, block, arguments))
        (blocks,), (threads,) = grid, block
        assert blocks <= PROCESSORS * resident_blocks(0, threads, 0) or not self.is_cooperative
        assert threads <= int(re.search(r"__launch_bounds__\((\d+)", self.code)[1])
        cells = [np.array(x if isinstance(x, np.generic) else np.uint64(x.data.ptr)) for x in arguments]
        addresses = (ctypes.c_void_p * len(cells))(*(cell.ctypes.data for cell in cells))
        self.launches.append((self.name.removeprefix("launch_"), blocks, self.is_cooperative))
        self.grids.append((blocks, threads, int(arguments[1])))
        function = getattr(_library(self.code), f"call_{self.name}")
        if failure := _runtime().launch(function, addresses, blocks, threads, self.is_cooperative, next(_backwards)):
            raise RuntimeError(failure.decode())
