"""GraphNorm, InstanceNorm and BatchNorm, fused with ReLU and dropout."""

from typing import Any

import torch
from torch import Tensor

from deepergnn.kernels.gpu import group_norm_loops as loops
from deepergnn.kernels.gpu.activation import finish_with
from deepergnn.kernels.gpu.runtime import programs
from deepergnn.kernels.gpu.runtime.programs import Tiling, launch, static
from deepergnn.kernels.gpu.runtime.walk import launch_walk
from deepergnn.kernels.spec import (
    GROUP_GRADS,
    SLOPE,
    STATISTICS,
    Activation,
    Members,
    NormOperands,
    fixed_statistics,
)


def _arrange(operands: NormOperands, members: Members | None, statistics: Tensor) -> loops.Norm:
    x = operands.x
    # Made on the device: copying a list there would make the host wait.
    offsets, rows = members or (torch.arange(2, device=x.device) * len(x), None)
    return loops.Norm(offsets, rows, x, operands.mean_scale, statistics)


def _launch_by_row(kernel: Any, tiling: Tiling, norm: loops.Norm, *arguments: Any) -> None:
    grid = tiling.row_tiles(len(norm.x)), tiling.channel_tiles
    launch(kernel, grid, norm.x.device, len(norm.statistics), tiling, norm, *arguments)


def group_norm(
    operands: NormOperands, members: Members | None, eps: float, activation: Activation
) -> tuple[Tensor, Tensor]:
    """The output and the statistics. With no members, all rows are one group."""
    x, weight, bias, _, mean, variance = operands
    tiling, out = programs.tiling_for(x.shape[1]), torch.empty_like(x)
    if mean is None or variance is None:
        groups = 1 if members is None else len(members.offsets) - 1
        norm = _arrange(operands, members, x.new_empty(groups, STATISTICS, x.shape[1]))
        launch_walk(loops.measure_groups, norm.offsets, len(x), 3, tiling, norm, float(eps))
    else:
        norm = _arrange(operands, members, fixed_statistics(mean, variance, eps))
    _launch_by_row(loops.apply_norm, tiling, norm, finish_with(weight, bias, activation), out)
    return out, norm.statistics


def group_norm_backward(
    grad: Tensor,
    statistics: Tensor,
    operands: NormOperands,
    members: Members | None,
    activation: Activation,
) -> tuple[Tensor, ...]:
    """The gradients of x, the weight, the bias and the mean scale."""
    x, weight, bias, _, fixed_mean, _ = operands
    norm, tiling = _arrange(operands, members, statistics), programs.tiling_for(x.shape[1])
    finish, fixed = finish_with(weight, bias, activation), fixed_mean is not None
    of_groups = x.new_zeros(len(statistics), GROUP_GRADS, x.shape[1])
    grads = loops.Grads(grad, of_groups, torch.empty_like(x), static(fixed))
    only_activates = fixed and weight is None and bias is None
    if not only_activates:
        launch_walk(loops.sum_group_grads, norm.offsets, len(x), 2, tiling, norm, finish, grads)
    _launch_by_row(loops.apply_grads, tiling, norm, finish, grads)
    return grads.of_x, *of_groups.sum(0).unbind()[:SLOPE]
