"""GraphNorm, InstanceNorm and BatchNorm, fused with ReLU and dropout."""

from functools import lru_cache

import torch
from torch import Tensor

from deepergnn.kernels.cpu import group_norm_loops as loops
from deepergnn.kernels.cpu.activation import finish_with
from deepergnn.kernels.cpu.runtime.memory import empty, zeros
from deepergnn.kernels.cpu.runtime.threads import launch
from deepergnn.kernels.spec import STATISTICS, Activation, Members, NormOperands


@lru_cache(maxsize=8)
def _all_rows(rows: int) -> loops.Groups:
    no_members = torch.empty(0, dtype=torch.int32, device="cpu")
    return loops.Groups(torch.tensor([0, rows], device="cpu"), no_members)


def _layout(x: Tensor, members: Members | None) -> tuple[loops.Groups, int, int]:
    """The groups, how many there are, and the number of blocks."""
    groups = _all_rows(x.shape[0]) if members is None else loops.Groups(*members)
    return groups, groups.offsets.shape[0] - 1, -(-x.shape[0] // loops.BLOCK)


def group_norm(
    operands: NormOperands, members: Members | None, eps: float, activation: Activation
) -> tuple[Tensor, Tensor]:
    """The output and the statistics. With no members, all rows are one group."""
    x, weight, bias, mean_scale, mean, variance = operands
    groups, num_groups, blocks = _layout(x, members)
    if mean is not None and variance is not None:
        terms = [mean, variance, mean, torch.zeros_like(mean), (variance + eps).rsqrt()]
        statistics = torch.stack(terms)[None]
    else:
        sums = zeros(num_groups + blocks, 2, x.shape[1])
        statistics = zeros(num_groups, STATISTICS, x.shape[1])
        launch(loops.sum_pieces, blocks, groups, x, sums)
        launch(loops.join_pieces, num_groups, groups, x, sums, mean_scale, eps, statistics)
    out = empty(*x.shape)
    finish = finish_with(weight, bias, activation)
    launch(loops.apply_norm, blocks, groups, x, statistics, finish, out)
    return out, statistics


def group_norm_backward(
    grad: Tensor,
    statistics: Tensor,
    operands: NormOperands,
    members: Members | None,
    activation: Activation,
) -> tuple[Tensor, Tensor]:
    """The gradient of x, and those of the weight, the bias and the mean scale as three rows."""
    x, weight, bias, mean_scale, fixed_mean, _ = operands
    groups, num_groups, blocks = _layout(x, members)
    finish = finish_with(weight, bias, activation)
    upstream = loops.Upstream(grad, x, statistics, finish)
    grads = zeros(num_groups, loops.GROUP_GRADS, x.shape[1])
    if fixed_mean is None or weight is not None or bias is not None:
        sums = zeros(num_groups + blocks, 2, x.shape[1])
        launch(loops.sum_piece_grads, blocks, groups, upstream, sums)
        inputs = (groups, statistics, sums, finish, mean_scale, fixed_mean is None)
        launch(loops.join_piece_grads, num_groups, *inputs, grads)
    x_grad = empty(*x.shape)
    launch(loops.apply_grads, blocks, groups, upstream, grads, x_grad)
    return x_grad, grads[:, : loops.SLOPE].sum(0)
