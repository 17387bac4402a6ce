"""Printing the kernels for Numba and for CUDA, and calling them.

| Module | Job |
|---|---|
| `calls.py` | The kernels as a portable package, and a call of one as a row of words. |
| `on_cpu.py`, `numba_words.py` | Numba compiles the kernels once for all models. |
| `cuda_source.py`, `words.cuh` | CUDA compiles them together with each model. |
| `on_gpu.py` | The calls of many runs as one launch. |
"""
