"""The CUDA backend: the program as kernels, the C++ that they call, and their launch."""
