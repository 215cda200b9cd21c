"""GraphNorm (Cai et al. 2021), of which InstanceNorm and BatchNorm are special cases."""

import torch
from torch import Tensor

from deepergnn.kernels.reference.activation import finish
from deepergnn.kernels.spec import Activation, Members, NormOperands


def _group_of_each_row(members: Members) -> Tensor:
    listed = torch.repeat_interleave(members.offsets.diff(), output_size=members.rows.shape[0])
    return torch.empty_like(listed).index_copy(0, members.rows.long(), listed)


def group_norm(
    operands: NormOperands, members: Members | None, eps: float, activation: Activation
) -> tuple[Tensor, Tensor]:
    """The output and the statistics. With no members, all rows are one group."""
    x, weight, bias, mean_scale, mean, variance = operands
    if members is None:
        group, sizes = x.new_zeros(x.shape[0], dtype=torch.int64), x.new_full((1,), x.shape[0])
    else:
        group, sizes = _group_of_each_row(members), members.offsets.diff()

    def group_mean(values: Tensor) -> Tensor:
        totals = values.new_zeros(sizes.shape[0], x.shape[1]).index_add(0, group, values)
        return totals / sizes.clamp(min=1)[:, None]

    if mean is not None and variance is not None:
        mean, variance = mean[None], variance[None]
        pivot, shift, inverse_std = mean, torch.zeros_like(mean), (variance + eps).rsqrt()
    else:
        pivot = group_mean(x.detach())
        offset = group_mean(x - pivot[group])
        mean, variance = pivot + offset, group_mean((x - pivot[group] - offset[group]).square())
        left_in = torch.zeros_like(mean) if mean_scale is None else (1 - mean_scale) * mean
        shift, inverse_std = offset - left_in, (variance + left_in.square() + eps).rsqrt()
    out = finish((x - pivot[group] - shift[group]) * inverse_std[group], weight, bias, activation)
    return out, torch.stack([mean, variance, pivot, shift, inverse_std], dim=1).detach()
