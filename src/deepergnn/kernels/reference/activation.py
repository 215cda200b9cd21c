"""The end of every norm: its weight and bias, ReLU and dropout."""

import torch
from torch import Tensor

from deepergnn.kernels.spec import CHANNEL_STRIDE, DRAW_BITS, FIRST_MIX, SECOND_MIX, Activation

_LOW_32 = 0xFFFFFFFF


def _times(bits: Tensor, factor: int) -> Tensor:
    """The product modulo 2³². The factor is taken as signed, so that int64 cannot overflow."""
    return (bits * (factor - (factor >> 31 << 32))) & _LOW_32


def _mix(bits: Tensor) -> Tensor:
    bits = _times(bits ^ (bits >> 16), FIRST_MIX)
    return _times(bits ^ (bits >> 15), SECOND_MIX)


def finish(
    normalised: Tensor, weight: Tensor | None, bias: Tensor | None, activation: Activation
) -> Tensor:
    out = normalised if weight is None else normalised * weight
    out = out if bias is None else out + bias
    out = out.relu() if activation.relu else out
    if activation.seed is None:
        return out
    rows, channels = (torch.arange(size, device=out.device) for size in out.shape)
    row_keys = _mix(rows) ^ activation.seed
    bits = _mix((row_keys[:, None] + _times(channels, CHANNEL_STRIDE)) & _LOW_32)
    return out * (bits >> (32 - DRAW_BITS) >= activation.threshold) * activation.survivor_scale
