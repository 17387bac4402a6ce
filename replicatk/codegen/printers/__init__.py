"""From the array program to source for NumPy, Numba or CUDA."""
