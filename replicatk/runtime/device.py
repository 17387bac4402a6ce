"""The GPUs of this machine, and how much memory the current one has left."""

import contextlib
import importlib.util
import os
from collections.abc import Iterator

from replicatk.errors import TooLarge
from replicatk.runtime.memory import size_text

# At a launch the driver takes a stack for every thread that the device can hold. The tests keep kernels within this.
STACK_BYTES = 2048
# The status of CUDA_ERROR_OUT_OF_MEMORY in the driver, and of cudaErrorMemoryAllocation in the runtime.
_OUT_OF_MEMORY = 2


def visible_devices() -> list[str]:
    """The GPUs as `CUDA_VISIBLE_DEVICES` names them. There are none without CuPy or a driver."""
    if importlib.util.find_spec("cupy") is None:
        return []
    try:
        import cupy

        count = cupy.cuda.runtime.getDeviceCount()
    except (ImportError, RuntimeError):
        return []
    if listed := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return [name.strip() for name in listed.split(",")][:count]  # CUDA stops at the first that it does not know
    return list(map(str, range(count)))


def free_device_memory() -> int:
    """The bytes that new arrays can take: what the driver has, and what CuPy's pool keeps idle, within its limit."""
    import cupy

    device, pool = cupy.cuda.Device(), cupy.get_default_memory_pool()
    threads = device.attributes["MultiProcessorCount"] * device.attributes["MaxThreadsPerMultiProcessor"]
    free = device.mem_info[0] + pool.free_bytes() - threads * STACK_BYTES
    if limit := pool.get_limit():
        free = min(free, limit - pool.used_bytes())
    return max(free, 0)


def require_device_memory(needed: int, what: str, cure: str) -> int:
    """Refuse to allocate more bytes than fit. Returns how many are free."""
    free = free_device_memory()
    if needed > free:
        raise TooLarge(
            f"{what} needs {size_text(needed)} of the GPU's memory, which has {size_text(free)} free. {cure}"
        )
    return free


def is_out_of_memory(error: Exception) -> bool:
    """CuPy's pool raises a `MemoryError`. Loading a kernel and launching it take memory outside the pool."""
    import cupy

    if isinstance(error, cupy.cuda.driver.CUDADriverError | cupy.cuda.runtime.CUDARuntimeError):
        return bool(error.status == _OUT_OF_MEMORY)
    return isinstance(error, MemoryError)


def release_idle_memory() -> None:
    """Give the driver what CuPy's pool keeps for later arrays."""
    import cupy

    cupy.get_default_memory_pool().free_all_blocks()


@contextlib.contextmanager
def within_device_memory(what: str, cure: str) -> Iterator[None]:
    """For work whose needs are not known beforehand, and for a device that another process fills meanwhile."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise TooLarge(f"{what} does not fit the GPU's memory ({error}). {cure}") from error
