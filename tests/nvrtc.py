"""NVIDIA's run-time compiler and its disassembler, which need no GPU."""

import ctypes
import functools
import re
import subprocess
import tempfile
from importlib.metadata import files


@functools.cache
def _library():
    paths = {file.name.split(".")[0]: file.locate() for file in files("nvidia-cuda-nvrtc") if ".alt." not in file.name}
    ctypes.CDLL(paths["libnvrtc-builtins"])  # NVRTC opens it by name
    return ctypes.CDLL(paths["libnvrtc"])


@functools.lru_cache(maxsize=4)
def compiled_for_sm_90(source, *options):
    """The log, with each kernel's registers and spills, and the machine code. CuPy too always flushes denormals."""
    nvrtc, program, size = _library(), ctypes.c_void_p(), ctypes.c_size_t()
    options = [option.encode() for option in ("-arch=sm_90", "--ptxas-options=-v", "--no-cache", "-ftz=true", *options)]
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"model.cu", 0, None, None) == 0
    status = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    nvrtc.nvrtcGetProgramLog(program, log := ctypes.create_string_buffer(size.value))
    assert status == 0, log.value.decode()
    nvrtc.nvrtcGetCUBINSize(program, ctypes.byref(size))
    nvrtc.nvrtcGetCUBIN(program, cubin := ctypes.create_string_buffer(size.value))
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return log.value.decode(), cubin.raw


def compile_for_sm_90(source, *options):
    return compiled_for_sm_90(source, *options)[0]


def inner_loops(cubin, function):
    """The instructions of each loop that holds no other, in the function whose label starts with this."""
    (program,) = (file.locate() for file in files("nvidia-cuda-nvdisasm") if file.name == "nvdisasm")
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin)
        file.flush()
        listing = subprocess.run([program, "-c", file.name], capture_output=True, text=True, check=True).stdout
    (text,) = (part for part in listing.split("\n$") if part.startswith(function))
    loops, labels, instructions = [], {}, []
    for line in text.splitlines():
        if label := re.match(r"(\.L_x_\d+):", line):
            labels[label[1]] = len(instructions)
        elif instruction := re.search(r"\*/\s+(?:@!?U?P\d )?(\w+)(?:.*`\((\S+)\))?", line):
            instructions.append(instruction[1])
            if instruction[1] == "BRA" and instruction[2] in labels:
                loops.append(instructions[labels[instruction[2]] :])
                labels.clear()
    return loops
