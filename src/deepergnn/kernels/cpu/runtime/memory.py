"""Uninitialised float32 tensors that are cheap to touch for the first time.

Writing a fresh large tensor costs several times more in page faults than in stores. Huge pages
remove most of that, and are asked for on our own tensors only.
"""

import ctypes
import math
import mmap
import sys

import torch
from torch import Tensor

_HUGE_PAGE = 2 << 20

_madvise = None
if sys.platform == "linux":
    _madvise = ctypes.CDLL(None).madvise
    _madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def empty(*shape: int) -> Tensor:
    tensor = torch.empty(shape, dtype=torch.float32, device="cpu")
    if _madvise is not None and tensor.nbytes >= 2 * _HUGE_PAGE:
        start = -(-tensor.data_ptr() // _HUGE_PAGE) * _HUGE_PAGE
        length = (tensor.data_ptr() + tensor.nbytes - start) // _HUGE_PAGE * _HUGE_PAGE
        _madvise(start, length, mmap.MADV_HUGEPAGE)  # only advice: a refusal changes nothing
    return tensor


def zeros(*shape: int) -> Tensor:
    if math.prod(shape) < _HUGE_PAGE // 2:
        return torch.zeros(shape, dtype=torch.float32, device="cpu")
    return empty(*shape).zero_()
