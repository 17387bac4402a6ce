"""A stand-in for CuPy on the CPU. Like CuPy's, its arrays refuse to mix with NumPy's or to turn into them silently."""

import contextlib
import operator
import sys
import types

import numpy as np
import scipy.special

from replicatk.codegen.kernel import kernel_for


def _unwrapped(value):
    if isinstance(value, np.ndarray):
        raise TypeError("a host array was mixed with device arrays")
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrapped, value))
    return value.data if isinstance(value, DeviceArray) else value


def _on_device(function):
    def wrapped(*arguments, **options):
        result = function(*_unwrapped(arguments), **options)
        return DeviceArray(result) if isinstance(result, np.ndarray | np.generic) else result

    return wrapped


class DeviceArray:
    __array_ufunc__ = None

    def __init__(self, data):
        self.data = np.asarray(data)

    def __array__(self, *arguments, **options):
        raise TypeError("a device array was converted to NumPy implicitly")

    shape = property(lambda self: self.data.shape)
    dtype = property(lambda self: self.data.dtype)
    size = property(lambda self: self.data.size)
    T = property(lambda self: DeviceArray(self.data.T))


for _name in "add sub mul truediv pow mod matmul and or xor rshift".split():  # noqa: SIM905
    for _prefix in ("", "r", "i"):
        setattr(DeviceArray, f"__{_prefix}{_name}__", _on_device(getattr(np.ndarray, f"__{_prefix}{_name}__")))
for _name in "neg abs lt le gt ge eq ne getitem setitem len bool float int".split():  # noqa: SIM905
    setattr(DeviceArray, f"__{_name}__", _on_device(getattr(np.ndarray, f"__{_name}__")))
for _name in ("copy", "ravel", "reshape", "all", "max"):
    setattr(DeviceArray, _name, _on_device(getattr(np.ndarray, _name)))


def _module(name, source):
    module = types.ModuleType(name)
    module.__getattr__ = lambda attribute: _on_device(getattr(source, attribute))
    module.__path__, module.__file__ = [], name
    return module


def _upload(function):
    return lambda value, **options: DeviceArray(
        function(getattr(value, "data", value) if isinstance(value, DeviceArray) else value, **options)
    )


@contextlib.contextmanager
def installed(monkeypatch, device_count=lambda: 1):
    cupy, cupyx = _module("cupy", np), types.ModuleType("cupyx")
    cupy.asarray, cupy.array, cupy.asnumpy = _upload(np.asarray), _upload(np.array), operator.attrgetter("data")
    cupy.linalg = _module("cupy.linalg", np.linalg)
    cupy.cuda = types.SimpleNamespace(runtime=types.SimpleNamespace(getDeviceCount=device_count))
    cupyx.scipy = types.SimpleNamespace(special=_module("cupyx.scipy.special", scipy.special))
    modules = {"cupy": cupy, "cupyx": cupyx, "cupyx.scipy": cupyx.scipy, "cupyx.scipy.special": cupyx.scipy.special}
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    kernel_for.cache_clear()
    yield cupy
    kernel_for.cache_clear()


def on_host(array):
    return array.data if isinstance(array, DeviceArray) else np.asarray(array)
