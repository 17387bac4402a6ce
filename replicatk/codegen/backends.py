"""The backends: how each prints a program, and where it keeps its arrays."""

import functools
import operator
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from types import ModuleType
from typing import TypeAlias

import numpy as np
import scipy.special
from numpy.typing import ArrayLike, DTypeLike

from replicatk.codegen.printers.array_source import ArrayPrinter
from replicatk.codegen.printers.cuda.source import CudaPrinter
from replicatk.codegen.printers.numba_source import NumbaPrinter
from replicatk.codegen.printers.source import SourcePrinter
from replicatk.errors import BackendUnavailable, InvalidInput
from replicatk.runtime.device import within_device_memory

# A constant of more bytes is not kept on the device between runs. Its upload is little beside the work on it.
_LARGEST_CONSTANT = 2**14

# An array of NumPy or of CuPy, as the backend has it. CuPy copies NumPy's interface, so one type describes both.
BackendArray: TypeAlias = np.ndarray


@dataclass(frozen=True)
class Backend:
    name: str
    printer: type[SourcePrinter]
    xp: ModuleType = np
    special: ModuleType = scipy.special
    to_host: Callable[[BackendArray], np.ndarray] = np.asarray
    # Like `xp.asarray`, for an array that nothing will write to.
    constant: Callable[..., BackendArray] = np.asarray
    address: Callable[[BackendArray], int] = lambda array: array.ctypes.data
    # Beside compiled loops, BLAS gets only a scheme's small products, where threads cost far more than they gain.
    blas_threads: int | None = None
    # The first call of a time loop reads about this many numbers. The clock sets the length of the later ones.
    chunk: int = 10**6
    # The device that is current now. Work that enters it later is done there.
    device: Callable[[], AbstractContextManager] = nullcontext
    # Turns running out of the device's memory into a refusal, given what was attempted and the cure.
    within_memory: Callable[[str, str], AbstractContextManager] = lambda what, cure: nullcontext()


def backend_named(name: str) -> Backend:
    if name == "numba":
        return Backend(name, NumbaPrinter, blas_threads=1, chunk=10**7)
    if name == "numpy":
        return Backend(name, ArrayPrinter)
    if name == "cupy":
        return _cupy()
    raise InvalidInput(f"there is no backend {name!r}. Choose 'numba', 'numpy' or 'cupy'.")


def _cupy() -> Backend:
    try:
        import cupy
        import cupyx.scipy.special
    except ImportError as error:
        raise BackendUnavailable(
            f"backend='cupy' needs CuPy, which could not be imported ({error}). Install replicatk with the extra "
            "`cuda12` or `cuda13`, to match your CUDA, or use backend='numba'."
        ) from error
    try:
        devices, reason = cupy.cuda.runtime.getDeviceCount(), "no device was found"
    except RuntimeError as error:
        devices, reason = 0, str(error)
    if not devices:
        raise BackendUnavailable(
            f"CuPy is installed, but there is no usable GPU ({reason}). Check the NVIDIA driver with "
            "`nvidia-smi`, or use backend='numba'."
        )
    return Backend(
        "cupy",
        CudaPrinter,
        cupy,
        cupyx.scipy.special,
        to_host=cupy.asnumpy,
        constant=functools.partial(_constant_on_device, cupy),
        address=operator.attrgetter("data.ptr"),
        chunk=10**9,
        device=cupy.cuda.Device,
        within_memory=within_device_memory,
    )


def _constant_on_device(cupy: ModuleType, value: ArrayLike, dtype: DTypeLike | None = None) -> BackendArray:
    """A run has some twenty small tables. The thousands of runs of a batch share one upload of each."""
    array = np.asarray(value, dtype)
    if array.nbytes > _LARGEST_CONSTANT:
        return cupy.asarray(array)
    return _uploaded(cupy, cupy.cuda.Device().id, array.tobytes(), array.dtype, array.shape)


@functools.lru_cache(maxsize=256)
def _uploaded(cupy: ModuleType, device: int, content: bytes, dtype: np.dtype, shape: tuple[int, ...]) -> BackendArray:
    """The copy is waited for, since a later run may be on another stream.

    It stays out of CuPy's pool, where it could be cut from a large idle block and keep all of that from being freed.
    """
    with cupy.cuda.using_allocator(None):
        return cupy.asarray(np.frombuffer(content, dtype).reshape(shape), blocking=True)
