"""GraphNorm, InstanceNorm and BatchNorm, fused with ReLU and dropout."""

from functools import lru_cache

import torch
from torch import Tensor

from deepergnn.kernels.cpu import group_norm_loops as loops
from deepergnn.kernels.cpu.activation import finish_with
from deepergnn.kernels.cpu.runtime.memory import empty, zeros
from deepergnn.kernels.cpu.runtime.threads import launch_in_turn
from deepergnn.kernels.spec import (
    GROUP_GRADS,
    SLOPE,
    STATISTICS,
    Activation,
    Members,
    NormOperands,
    fixed_statistics,
)


@lru_cache(maxsize=8)
def _all_rows(rows: int) -> Members:
    unlisted = torch.empty(0, dtype=torch.int32, device="cpu")
    return Members(torch.tensor([0, rows], device="cpu"), unlisted)


def _arrange(
    operands: NormOperands, members: Members | None, statistics: Tensor, activation: Activation
) -> tuple[loops.Norm, int, int]:
    """The kernels' first argument, the number of groups, and the number of blocks."""
    x, weight, bias, mean_scale, _, _ = operands
    (rows, channels), groups = x.shape, statistics.shape[0]
    blocks = -(-rows // loops.BLOCK)
    sums, finish = empty(groups + blocks, 2, channels), finish_with(weight, bias, activation)
    norm = loops.Norm(*(members or _all_rows(rows)), x, mean_scale, statistics, sums, finish)
    return norm, groups, blocks


def group_norm(
    operands: NormOperands, members: Members | None, eps: float, activation: Activation
) -> tuple[Tensor, Tensor]:
    """The output and the statistics. With no members, all rows are one group."""
    x, _, _, _, mean, variance = operands
    if mean is None or variance is None:
        statistics = zeros(
            1 if members is None else len(members.offsets) - 1, STATISTICS, x.shape[1]
        )
    else:
        statistics = fixed_statistics(mean, variance, eps)
    norm, groups, blocks = _arrange(operands, members, statistics, activation)
    measuring = [(loops.sum_pieces, blocks), (loops.join_pieces, groups)] if mean is None else []
    out = empty(*x.shape)
    launch_in_turn([*measuring, (loops.apply_norm, blocks)], norm, float(eps), out)
    return out, statistics


def group_norm_backward(
    grad: Tensor,
    statistics: Tensor,
    operands: NormOperands,
    members: Members | None,
    activation: Activation,
) -> tuple[Tensor, ...]:
    """The gradients of x, the weight, the bias and the mean scale."""
    x, weight, bias, _, fixed_mean, _ = operands
    norm, groups, blocks = _arrange(operands, members, statistics, activation)
    fixed = fixed_mean is not None
    grads = loops.Grads(grad, zeros(groups, GROUP_GRADS, x.shape[1]), empty(*x.shape), fixed)
    summing = [(loops.sum_piece_grads, blocks), (loops.join_piece_grads, groups)]
    only_activates = fixed and weight is None and bias is None
    launch_in_turn([*([] if only_activates else summing), (loops.apply_grads, blocks)], norm, grads)
    return grads.of_x, *grads.of_groups.sum(0).unbind()[:SLOPE]
