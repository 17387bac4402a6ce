"""NVIDIA's run-time compiler, which needs no GPU."""

import ctypes
import functools
from importlib.metadata import files


@functools.cache
def _library():
    paths = {file.name.split(".")[0]: file.locate() for file in files("nvidia-cuda-nvrtc") if ".alt." not in file.name}
    ctypes.CDLL(paths["libnvrtc-builtins"])  # NVRTC opens it by name
    return ctypes.CDLL(paths["libnvrtc"])


def compile_for_sm_90(source, *options):
    """The log, which gives each kernel's registers and spills. CuPy too always flushes denormals."""
    nvrtc, program, size = _library(), ctypes.c_void_p(), ctypes.c_size_t()
    options = [option.encode() for option in ("-arch=sm_90", "--ptxas-options=-v", "--no-cache", "-ftz=true", *options)]
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"model.cu", 0, None, None) == 0
    status = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    nvrtc.nvrtcGetProgramLog(program, log := ctypes.create_string_buffer(size.value))
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    assert status == 0, log.value.decode()
    return log.value.decode()
