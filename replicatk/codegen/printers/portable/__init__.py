"""Source that follows `numerics/portable.py`, as syntax trees, as a module for Numba and as CUDA source."""
