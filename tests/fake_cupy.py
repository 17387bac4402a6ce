"""A stand-in for CuPy on the CPU. Like CuPy's, its arrays refuse to mix with NumPy's or to turn into them silently.

Kernels run under tests/host_shim.py.
"""

import contextlib
import sys
import types
import weakref

import numpy as np
import scipy.special

from replicatk.codegen.kernel import kernel_for
from tests.host_shim import PROCESSORS, RawModule


class Memory:
    """The bytes that are in use and allowed, and how often the host has read from the device."""

    used, limit, reads = 0, np.inf, 0

    @classmethod
    def take(cls, array):
        if cls.used + array.nbytes > cls.limit:
            raise MemoryError(f"out of memory allocating {array.nbytes} bytes")
        cls.used += array.nbytes
        weakref.finalize(array, cls._free, array.nbytes)

    @classmethod
    def _free(cls, size):
        cls.used -= size


def _unwrapped(value):
    if isinstance(value, np.ndarray):
        raise TypeError("a host array was mixed with device arrays")
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrapped, value))
    return value.host if isinstance(value, DeviceArray) else value


def _on_device(function):
    def wrapped(*arguments, **options):
        result = function(*_unwrapped(arguments), **options)
        Memory.reads += isinstance(result, bool | float) and not isinstance(result, np.generic)
        return DeviceArray(result) if isinstance(result, np.ndarray | np.generic) else result

    return wrapped


class DeviceArray:
    __array_ufunc__ = None
    __cuda_array_interface__ = None

    def __init__(self, host):
        self.host = np.asarray(host)
        if Memory.limit < np.inf and self.host.base is None and not weakref.getweakrefcount(self.host):
            Memory.take(self.host)

    def __array__(self, *arguments, **options):
        raise TypeError("a device array was converted to NumPy implicitly")

    def get(self):
        Memory.reads += 1
        return self.host.copy()

    T = property(lambda self: DeviceArray(self.host.T))
    data = property(lambda self: types.SimpleNamespace(ptr=self.host.ctypes.data))


for _name in ("shape", "dtype", "size", "ndim", "flags", "tolist"):
    setattr(DeviceArray, _name, property(lambda self, name=_name: getattr(self.host, name)))
for _name in "add sub mul truediv pow mod matmul and or xor rshift".split():  # noqa: SIM905
    for _prefix in ("", "r", "i"):
        setattr(DeviceArray, f"__{_prefix}{_name}__", _on_device(getattr(np.ndarray, f"__{_prefix}{_name}__")))
for _name in "neg abs lt le gt ge eq ne getitem setitem len bool float int".split():  # noqa: SIM905
    setattr(DeviceArray, f"__{_name}__", _on_device(getattr(np.ndarray, f"__{_name}__")))
for _name in ("copy", "dot", "ravel", "reshape", "all", "max", "sum", "mean"):
    setattr(DeviceArray, _name, _on_device(getattr(np.ndarray, _name)))


# Besides NumPy's ufuncs of real numbers. Each of these is in CuPy too, which many others of NumPy are not.
_FUNCTIONS = """arange ascontiguousarray concatenate copyto einsum empty_like max nan_to_num ones roll searchsorted
stack sum tile where zeros zeros_like standard_normal""".split()  # noqa: SIM905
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
    return module


def _upload(function):
    """An upload is a copy, so later changes on the host do not reach the device."""
    return lambda value, **options: DeviceArray(
        function(value.host, **options) if isinstance(value, DeviceArray) else np.array(value, **options)
    )


def _empty(shape, dtype=float):
    """Filled with what spoils any result that reads it."""
    return DeviceArray(np.full(shape, np.nan if np.dtype(dtype).kind == "f" else 2**30, dtype))


@contextlib.contextmanager
def installed(monkeypatch, device_count=lambda: 1):
    cupy, cupyx = _module("cupy", np), types.ModuleType("cupyx")
    cupy.asarray, cupy.array, cupy.asnumpy = _upload(np.asarray), _upload(np.array), DeviceArray.get
    cupy.empty, cupy.RawModule = _empty, RawModule
    cupy.random = _module("cupy.random", np.random)
    cupy.get_default_memory_pool = lambda: types.SimpleNamespace(free_all_blocks=lambda: None)
    cupy.__version__, cupy.ndarray = "13.6.0", DeviceArray  # which xarray asks for
    cupy.cuda = types.SimpleNamespace(
        runtime=types.SimpleNamespace(getDeviceCount=device_count),
        Device=lambda: types.SimpleNamespace(id=-1, attributes={"MultiProcessorCount": PROCESSORS}),
    )
    cupyx.scipy = types.SimpleNamespace(special=_module("cupyx.scipy.special", scipy.special))
    modules = {"cupy": cupy, "cupyx": cupyx, "cupyx.scipy": cupyx.scipy, "cupyx.scipy.special": cupyx.scipy.special}
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr(RawModule, "launches", [])
    kernel_for.cache_clear()
    yield cupy
    kernel_for.cache_clear()


def on_host(array):
    return array.get() if hasattr(array, "__cuda_array_interface__") else np.asarray(array)
