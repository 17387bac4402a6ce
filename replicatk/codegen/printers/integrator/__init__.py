"""The source of `numerics/integrator/`, printed for Numba and for CUDA. NumPy runs it as it stands."""
