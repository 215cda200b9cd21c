"""Functions that only `libdevice` has, which Triton's interpreter cannot run."""

import triton.language as tl

from deepergnn.kernels.gpu.runtime.programs import Block, inlined


@inlined
def expm1(x: Block) -> Block:
    tail = 1 / 24 + x * (1 / 120 + x * (1 / 720 + x * (1 / 5040)))
    series = x * (1.0 + x * (1 / 2 + x * (1 / 6 + x * tail)))
    return tl.where(tl.abs(x) < 0.35, series, tl.exp(x) - 1.0)


@inlined
def log1p(x: Block) -> Block:
    """Near zero, 2·atanh(s) with s = x / (2 + x)."""
    s = x / (2.0 + x)
    square = s * s
    series = 2.0 * s * (1.0 + square * (1 / 3 + square * (1 / 5 + square * (1 / 7))))
    return tl.where(tl.abs(x) < 0.25, series, tl.log(1.0 + x))
