"""LayerNorm, fused with ReLU and dropout. A row's statistics are cheaper to redo than to keep."""

import math

from torch import Tensor

from deepergnn.kernels.cpu.activation import Finish, finish_with
from deepergnn.kernels.cpu.runtime.buffer import Buffer, tile_at, within
from deepergnn.kernels.cpu.runtime.compiler import inlined
from deepergnn.kernels.cpu.runtime.memory import empty, zeros
from deepergnn.kernels.cpu.runtime.threads import count_tasks, launch
from deepergnn.kernels.cpu.runtime.vector import LANES, lane_sum, multiply_add, splat
from deepergnn.kernels.spec import Activation


@inlined
def _row_statistics(x: Buffer, row: int, eps: float) -> tuple[float, float]:
    """The mean and the inverse of the standard deviation."""
    total, squares = splat(0.0), splat(0.0)
    for start in range(0, x.columns, LANES):
        total += x[row, tile_at(start, x.columns)]
    mean = lane_sum(total) / x.columns
    for start in range(0, x.columns, LANES):
        tile = tile_at(start, x.columns)
        centred = within(tile, x[row, tile] - mean)
        squares = multiply_add(centred, centred, squares)
    return mean, 1 / math.sqrt(lane_sum(squares) / x.columns + eps)


@inlined
def _normalise_rows(
    task: int, tasks: int, x: Buffer, eps: float, finish: Finish, out: Buffer
) -> None:
    for row in range(x.rows * task // tasks, x.rows * (task + 1) // tasks):
        mean, inverse_std = _row_statistics(x, row, eps)
        for start in range(0, x.columns, LANES):
            tile = tile_at(start, x.columns)
            out[row, tile] = finish.forward((x[row, tile] - mean) * inverse_std, row, tile)


@inlined
def _row_grads(
    task: int,
    tasks: int,
    grad: Buffer,
    x: Buffer,
    eps: float,
    finish: Finish,
    x_grad: Buffer,
    sums: Buffer,
) -> None:
    for row in range(x.rows * task // tasks, x.rows * (task + 1) // tasks):
        mean, inverse_std = _row_statistics(x, row, eps)
        total, aligned = splat(0.0), splat(0.0)
        for start in range(0, x.columns, LANES):
            tile = tile_at(start, x.columns)
            normalised = (x[row, tile] - mean) * inverse_std
            affine_grad = finish.backward(grad[row, tile], normalised, row, tile)
            sums[2 * task, tile] = multiply_add(affine_grad, normalised, sums[2 * task, tile])
            sums[2 * task + 1, tile] += affine_grad
            normalised_grad = affine_grad * finish.gain(tile)
            x_grad[row, tile] = normalised_grad
            total += normalised_grad
            aligned += within(tile, normalised_grad * normalised)
        offset, slope = lane_sum(total) / x.columns, lane_sum(aligned) / x.columns
        for start in range(0, x.columns, LANES):
            tile = tile_at(start, x.columns)
            explained = multiply_add((x[row, tile] - mean) * inverse_std, slope, offset)
            x_grad[row, tile] = (x_grad[row, tile] - explained) * inverse_std


def layer_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, activation: Activation
) -> Tensor:
    out, tasks = empty(*x.shape), count_tasks(x.numel())
    launch(_normalise_rows, tasks, tasks, x, float(eps), finish_with(weight, bias, activation), out)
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
    tasks = count_tasks(x.numel())
    x_grad, sums = empty(*x.shape), zeros(tasks, 2, x.shape[1])
    finish = finish_with(weight, bias, activation)
    launch(_row_grads, tasks, tasks, grad, x, float(eps), finish, x_grad, sums)
    return x_grad, *sums.sum(0).unbind()
