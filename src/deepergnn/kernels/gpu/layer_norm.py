"""LayerNorm, fused with ReLU and dropout. A row's statistics are cheaper to redo than to keep."""

import torch
import triton.language as tl
from torch import Tensor

from deepergnn.kernels.gpu.activation import (
    Finish,
    finish_backward,
    finish_forward,
    finish_with,
    gain,
)
from deepergnn.kernels.gpu.runtime import programs
from deepergnn.kernels.gpu.runtime.programs import Block, Pointer, Tiling, inlined, kernel, launch
from deepergnn.kernels.gpu.runtime.tiles import (
    consecutive_rows,
    over_channels,
    over_rows,
    read,
    tile_at,
    write,
)
from deepergnn.kernels.spec import Activation


@inlined
def _row_statistics(
    x: Pointer, row: Block, live: Block, eps: float, tiling: Tiling
) -> tuple[Block, Block]:
    """The mean and the inverse of the standard deviation."""
    total = tl.full(row.shape, 0.0, tl.float32)
    for start in range(0, tiling.channels, tiling.lanes):
        tile = tile_at(start // tiling.lanes, tiling)
        total += over_channels(read(x, row, live, tile), tile)
    mean = total / tiling.channels
    squares = tl.full(row.shape, 0.0, tl.float32)
    for start in range(0, tiling.channels, tiling.lanes):
        tile = tile_at(start // tiling.lanes, tiling)
        centred = read(x, row, live, tile) - mean
        squares += over_channels(centred * centred, tile)
    return mean, tl.where(live, 1.0 / tl.sqrt(squares / tiling.channels + eps), 0.0)


@kernel
def _normalise_rows(
    rows: Block, tiling: Tiling, x: Pointer, eps: float, finish: Finish, out: Pointer
) -> None:
    row = consecutive_rows(tiling)
    live = row < rows
    mean, inverse_std = _row_statistics(x, row, live, eps, tiling)
    for start in range(0, tiling.channels, tiling.lanes):
        tile = tile_at(start // tiling.lanes, tiling)
        normalised = (read(x, row, live, tile) - mean) * inverse_std
        write(out, row, live, tile, finish_forward(finish, normalised, row, tile))


@kernel
def _row_grads(
    rows: Block,
    tiling: Tiling,
    grad: Pointer,
    x: Pointer,
    eps: float,
    finish: Finish,
    x_grad: Pointer,
    sums: Pointer,
) -> None:
    """`sums` is `[programs, 2, channels]`: shares of the gradients of the weight and the bias."""
    row = consecutive_rows(tiling)
    live = row < rows
    mean, inverse_std = _row_statistics(x, row, live, eps, tiling)
    at = tl.program_id(0).to(tl.int64) * 2
    total = tl.full(row.shape, 0.0, tl.float32)
    aligned = tl.full(row.shape, 0.0, tl.float32)
    for start in range(0, tiling.channels, tiling.lanes):
        tile = tile_at(start // tiling.lanes, tiling)
        normalised = (read(x, row, live, tile) - mean) * inverse_std
        affine_grad = finish_backward(finish, read(grad, row, live, tile), normalised, row, tile)
        write(sums, at, tile.inside, tile, over_rows(affine_grad * normalised))
        write(sums, at + 1, tile.inside, tile, over_rows(affine_grad))
        total += over_channels(affine_grad * gain(finish, tile), tile)
        aligned += over_channels(affine_grad * gain(finish, tile) * normalised, tile)
    for start in range(0, tiling.channels, tiling.lanes):
        tile = tile_at(start // tiling.lanes, tiling)
        normalised = (read(x, row, live, tile) - mean) * inverse_std
        affine_grad = finish_backward(finish, read(grad, row, live, tile), normalised, row, tile)
        explained = (normalised * aligned + total) / tiling.channels
        write(x_grad, row, live, tile, (affine_grad * gain(finish, tile) - explained) * inverse_std)


def layer_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, activation: Activation
) -> Tensor:
    tiling, out = programs.tiling_for(x.shape[1]), torch.empty_like(x)
    arguments = len(x), tiling, x, float(eps), finish_with(weight, bias, activation), out
    launch(_normalise_rows, (tiling.row_tiles(len(x)),), x.device, *arguments)
    return out


def layer_norm_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    activation: Activation,
) -> tuple[Tensor, ...]:
    """The gradients of x, the weight and the bias."""
    tiling, finish = programs.tiling_for(x.shape[1]), finish_with(weight, bias, activation)
    count = tiling.row_tiles(len(x))
    x_grad, sums = torch.empty_like(x), x.new_empty(count, 2, x.shape[1])
    arguments = len(x), tiling, grad, x, float(eps), finish, x_grad, sums
    launch(_row_grads, (count,), x.device, *arguments)
    return x_grad, *sums.sum(0).unbind()
