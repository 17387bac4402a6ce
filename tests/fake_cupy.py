"""A stand-in for CuPy on the CPU. Like CuPy's, its arrays refuse to mix with NumPy's or to turn into them silently.

Kernels run under tests/host_shim.py.
"""

import contextlib
import sys
import types
import weakref
from importlib.machinery import ModuleSpec

import numpy as np
import scipy.special

from replicatk.codegen import cache
from replicatk.codegen.kernel import kernel_for
from replicatk.codegen.printers.cuda import launch
from tests.host_shim import PROCESSORS, RawKernel, resident_blocks


class Memory:
    """The bytes that are in use, the most that were, and those allowed. It counts them only under a limit.

    `reads` and `uploads` count the transfers from the device and to it.
    """

    used, peak, limit, reads, uploads = 0, 0, np.inf, 0, 0

    @classmethod
    def take(cls, array):
        if cls.used + array.nbytes > cls.limit:
            raise MemoryError(f"out of memory allocating {array.nbytes} bytes")
        cls.used += array.nbytes
        cls.peak = max(cls.peak, cls.used)
        weakref.finalize(array, cls._free, array.nbytes)

    @classmethod
    def _free(cls, size):
        cls.used -= size


class CUDADriverError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"status {status} of the driver")
        self.status = status


class CUDARuntimeError(RuntimeError):
    pass


class Device:
    """Without a number it is the current one. It has no threads to keep stacks for."""

    attributes = {"MultiProcessorCount": PROCESSORS, "MaxThreadsPerMultiProcessor": 0}  # noqa: RUF012

    def __init__(self, number=None):
        self.id, self._before = RawKernel.device if number is None else number, []

    def use(self):
        RawKernel.device = self.id
        return self

    def __enter__(self):
        self._before.append(RawKernel.device)
        RawKernel.device = self.id

    def __exit__(self, *error):
        RawKernel.device = self._before.pop()

    @property
    def mem_info(self):
        total = int(min(Memory.limit, 80e9))
        return total - Memory.used, total


def _unwrapped(value):
    if isinstance(value, np.ndarray):
        raise TypeError("a host array was mixed with device arrays")
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrapped, value))
    return value.host if isinstance(value, DeviceArray) else value


def _device_of(result, arguments):
    """A view stays where its array is. All else is computed on the current device, from arrays that are there."""
    arrays = [x for x in arguments if isinstance(x, DeviceArray)]
    if arrays and isinstance(result, np.ndarray) and result.base is not None:
        return arrays[0].device
    if any(x.device.id != RawKernel.device for x in arrays):
        raise ValueError("an array is not on the current device")
    return Device()


def _on_device(function):
    def wrapped(*arguments, **options):
        result = function(*_unwrapped(arguments), **options)
        Memory.reads += isinstance(result, bool | float) and not isinstance(result, np.generic)
        device = _device_of(result, arguments)
        return DeviceArray(result, device) if isinstance(result, np.ndarray | np.generic) else result

    return wrapped


class DeviceArray:
    __array_ufunc__ = None
    __cuda_array_interface__ = None

    def __init__(self, host, device=None):
        self.host, self.device = np.asarray(host), device or Device()
        if Memory.limit < np.inf and self.host.base is None and not weakref.getweakrefcount(self.host):
            Memory.take(self.host)

    def __array__(self, *arguments, **options):
        raise TypeError("a device array was converted to NumPy implicitly")

    def get(self):
        Memory.reads += 1
        return self.host.copy()

    T = property(lambda self: DeviceArray(self.host.T, self.device))
    data = property(lambda self: types.SimpleNamespace(ptr=self.host.ctypes.data))


for _name in ("shape", "dtype", "size", "ndim", "flags", "tolist"):
    setattr(DeviceArray, _name, property(lambda self, name=_name: getattr(self.host, name)))
for _name in "add sub mul truediv pow mod matmul and or xor rshift".split():  # noqa: SIM905
    for _prefix in ("", "r", "i"):
        setattr(DeviceArray, f"__{_prefix}{_name}__", _on_device(getattr(np.ndarray, f"__{_prefix}{_name}__")))
for _name in "neg abs lt le gt ge eq ne getitem setitem len bool float int".split():  # noqa: SIM905
    setattr(DeviceArray, f"__{_name}__", _on_device(getattr(np.ndarray, f"__{_name}__")))
for _name in ("copy", "dot", "ravel", "reshape", "swapaxes", "all", "max", "min", "sum", "mean"):
    setattr(DeviceArray, _name, _on_device(getattr(np.ndarray, _name)))


# Besides NumPy's ufuncs of real numbers. Each of these is in CuPy too, which many others of NumPy are not.
_FUNCTIONS = """arange ascontiguousarray concatenate copyto einsum empty_like matmul max nan_to_num ones roll
searchsorted stack sum tile where zeros zeros_like standard_normal seed""".split()  # noqa: SIM905
_TAKE_LISTS = ("concatenate", "stack", "ones", "zeros", "standard_normal")


def _module(name, source):
    def function(attribute):
        found = getattr(source, attribute)
        if attribute not in _FUNCTIONS and (not isinstance(found, np.ufunc) or found.signature):
            raise AttributeError(f"check that CuPy has `{attribute}`, and then list it in tests/fake_cupy.py")

        def checked(*arguments, **options):
            if attribute not in _TAKE_LISTS and any(isinstance(x, list) for x in arguments):
                raise TypeError("CuPy does not take a list for an array")
            return _on_device(found)(*arguments, **{key: _unwrapped(x) for key, x in options.items()})

        return checked

    module = types.ModuleType(name)
    module.__getattr__, module.__path__, module.__file__ = function, [], name
    module.__spec__ = ModuleSpec(name, None)
    return module


def _upload(function):
    """An upload is a copy, so later changes on the host do not reach the device. So is a move from another device."""

    def uploaded(value, blocking=False, **options):
        if not isinstance(value, DeviceArray):
            Memory.uploads += 1
            return DeviceArray(np.array(value, **options))
        return DeviceArray((function if value.device.id == RawKernel.device else np.array)(value.host, **options))

    return uploaded


def _empty(shape, dtype=float):
    """Filled with what spoils any result that reads it."""
    return DeviceArray(np.full(shape, np.nan if np.dtype(dtype).kind == "f" else 2**30, dtype))


@contextlib.contextmanager
def installed(monkeypatch, device_count=lambda: 1):
    cupy, cupyx = _module("cupy", np), types.ModuleType("cupyx")
    cupy.asarray, cupy.array, cupy.asnumpy = _upload(np.asarray), _upload(np.array), DeviceArray.get
    cupy.empty, cupy.RawKernel = _empty, RawKernel
    cupy.random = _module("cupy.random", np.random)
    cupy.get_default_memory_pool = lambda: types.SimpleNamespace(
        free_all_blocks=lambda: None, free_bytes=lambda: 0, get_limit=lambda: 0, used_bytes=lambda: Memory.used
    )
    cupy.__version__, cupy.ndarray = "14.2.0", DeviceArray  # which xarray asks for
    cupy.cuda = types.SimpleNamespace(
        runtime=types.SimpleNamespace(getDeviceCount=device_count, CUDARuntimeError=CUDARuntimeError),
        driver=types.SimpleNamespace(
            occupancyMaxActiveBlocksPerMultiprocessor=resident_blocks, CUDADriverError=CUDADriverError
        ),
        Device=Device,
        get_current_stream=lambda: types.SimpleNamespace(synchronize=lambda: None),
        using_allocator=contextlib.nullcontext,
    )
    cupyx.scipy = types.SimpleNamespace(special=_module("cupyx.scipy.special", scipy.special))
    modules = {"cupy": cupy, "cupyx": cupyx, "cupyx.scipy": cupyx.scipy, "cupyx.scipy.special": cupyx.scipy.special}
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr(RawKernel, "launches", [])
    monkeypatch.setattr(RawKernel, "grids", [])
    _forget_kernels()
    yield cupy
    _forget_kernels()


def _forget_kernels():
    """On a machine with a GPU, the stand-in and CuPy must not get one another's."""
    kernel_for.cache_clear()
    for name, module in list(sys.modules.items()):
        if name.startswith(cache.PREFIX) and hasattr(module, "launch_teams"):
            del sys.modules[name]
    launch.compiled.cache_clear()
    launch.planned.cache_clear()


def on_host(array):
    return array.get() if hasattr(array, "__cuda_array_interface__") else np.asarray(array)
