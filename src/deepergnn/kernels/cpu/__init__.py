"""Numba kernels for float32 tensors, run on PyTorch's threads."""
