"""Declaring kernels, shaping their programs, and launching them.

Kernels keep to what both Triton's compiler and its interpreter accept: `while` for loops over
loaded bounds, no `libdevice`, no autotuning, and a compile-time value is never assigned to a name.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import torch
import triton
import triton.language as tl

_Function = TypeVar("_Function", bound=Callable[..., Any])
# Triton reads a kernel's annotations, and accepts only its own types and NamedTuples there.
Block: TypeAlias = tl.tensor  # A program's values, or one scalar.
Blocks: TypeAlias = tl.tuple
Pointer: TypeAlias = tl.tensor  # A PyTorch tensor; or None, which is compiled in.
Static: TypeAlias = tl.constexpr  # A number or an `inlined` function that is compiled in.

_THREADS = 32  # A program is one warp, so it never waits at a barrier for another.
_CHUNK = 256
_REGISTERS = 255  # Left to itself, the assembler spills a few to fit more programs.


def inlined(function: _Function) -> _Function:
    """Make a function callable from kernels."""
    return cast(_Function, triton.jit(function))


def kernel(function: Callable[..., None]) -> Any:
    """Arguments that change from launch to launch must not compile the kernel again."""
    return triton.jit(function, do_not_specialize=["rows", "first_tile"])


def static(value: int) -> Static:
    return tl.constexpr(value)


class Tiling(NamedTuple):
    """A program works on `rows` rows, `edges` edges of each at a time, and `lanes` channels.

    A row of very many edges is split into chunks of `chunk`, which other programs reduce.
    """

    rows: Static
    edges: Static
    lanes: Static
    chunk: Static
    channels: Static

    @property
    def channel_tiles(self) -> int:
        return int(-(-self.channels.value // self.lanes.value))

    def row_tiles(self, rows: int) -> int:
        """The programs of a kernel that takes `consecutive_rows`."""
        return int(-(-rows // (self.rows.value * self.edges.value)))


def tiling_for(channels: int, columns: int = 0) -> Tiling:
    """Each column of edge features takes registers, which leaves fewer for edges and channels."""
    edges, per_thread = (4, 4) if columns <= 3 else (2, 4) if columns <= 8 else (1, 1)
    across = per_thread * _THREADS
    lanes = min(max(triton.next_power_of_2(channels), _THREADS), across)
    return Tiling(*map(static, (across // lanes, edges, lanes, _CHUNK, channels)))


def launch(kernel: Any, grid: tuple[int, ...], device: torch.device, *arguments: Any) -> None:
    if all(grid):
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            kernel[grid](*arguments, num_warps=1, maxnreg=_REGISTERS)
