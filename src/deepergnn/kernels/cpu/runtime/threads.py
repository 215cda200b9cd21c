"""Runs a kernel's tasks on PyTorch's thread pool.

Numba's own pool would load a second OpenMP runtime, reset PyTorch's thread count and kill forked
DataLoader workers.
"""

import ctypes
import struct
from array import array
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch

from deepergnn.kernels.cpu.runtime.compiler import CALLBACK, Static, compile_kernel

Kernel = Callable[..., None]

_LIBRARY_NAMES = ("libtorch_cpu.so", "libtorch_cpu.dylib", "torch_cpu.dll")
# Elements that are worth a task of their own, and the most tasks that a sum is split into.
_TASK_SIZE = 16_384
_MAX_TASKS = 256


def _find_parallel_for() -> Any:
    """`torch_parallel_for` from PyTorch's stable C interface, or None where that is missing."""
    for name in _LIBRARY_NAMES:
        try:
            function = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / name))[
                "torch_parallel_for"
            ]
        except (OSError, AttributeError):
            continue
        function.argtypes = [ctypes.c_int64] * 3 + [ctypes.c_void_p] * 2
        return function
    return None


_parallel_for = _find_parallel_for()


def count_tasks(elements: int, limit: int = _MAX_TASKS) -> int:
    """A power of two that depends on the work alone, so that sums do not depend on the threads."""
    wanted = max(1, min(elements // _TASK_SIZE, limit, _MAX_TASKS))
    return 1 << (wanted.bit_length() - 1)


def _pack(values: tuple[Any, ...], words: list[int]) -> tuple[Any, ...]:
    """Append the values to `words`, and return the layout that says how to read them back."""
    layout: list[Any] = [type(values)]
    for value in values:
        kind = type(value)
        if value is None:
            words += (0, 0, 0)
            layout.append(torch.float32)
        elif kind is float:
            words.append(_bits_of(value))
            layout.append(float)
        elif kind is int or kind is bool:
            words.append(value)
            layout.append(int)
        elif kind is Static:
            layout.append(value)
        elif isinstance(value, tuple):
            layout.append(_pack(value, words))
        elif value.is_cpu and value.is_contiguous() and (value.data_ptr() or not value.numel()):
            words += (value.data_ptr(), value.numel(), value.shape[-1])
            layout.append(value.dtype)
        else:
            raise ValueError("a CPU kernel takes contiguous tensors that have memory on the CPU")
    return tuple(layout)


def _bits_of(value: float) -> int:
    return int.from_bytes(struct.pack("<d", value), "little", signed=True)


def launch(kernel: Kernel, tasks: int, *arguments: Any) -> None:
    """Call `kernel(task, *arguments)` for each task, in parallel.

    Tensors and None arrive as buffers (a vector is one row; leading dimensions are merged), floats
    as float32, and NamedTuples of these as themselves.
    """
    launch_in_turn([(kernel, tasks)], *arguments)


def launch_in_turn(stages: Iterable[tuple[Kernel, int]], *arguments: Any) -> None:
    """`launch` each (kernel, tasks) after the one before, packing the arguments only once."""
    words: list[int] = []
    layout = _pack(arguments, words)
    packed = array("q", words)
    address = packed.buffer_info()[0]
    for kernel, tasks in stages:
        callback = compile_kernel(kernel, layout).address
        if _parallel_for is None:
            CALLBACK(callback)(0, tasks, address)
        elif _parallel_for(0, tasks, 1, callback, address):
            raise RuntimeError(f"PyTorch's thread pool could not run {kernel.__name__}")
