"""The end of every norm: its weight and bias, ReLU and dropout."""

from typing import NamedTuple

import triton.language as tl
from torch import Tensor

from deepergnn.kernels import spec
from deepergnn.kernels.gpu.runtime.programs import Block, Pointer, Static, inlined, static
from deepergnn.kernels.gpu.runtime.tiles import Tile, per_channel

_CHANNEL_STRIDE = tl.constexpr(spec.CHANNEL_STRIDE)
_FIRST_MIX, _SECOND_MIX = tl.constexpr(spec.FIRST_MIX), tl.constexpr(spec.SECOND_MIX)
_UNUSED_BITS = tl.constexpr(32 - spec.DRAW_BITS)


class Finish(NamedTuple):
    """The seed is read on the device."""

    weight: Pointer
    bias: Pointer
    relu: Static
    seed: Pointer
    threshold: float
    survivor_scale: float


def finish_with(weight: Tensor | None, bias: Tensor | None, activation: spec.Activation) -> Finish:
    dropping = activation.seed, float(activation.threshold), activation.survivor_scale
    return Finish(weight, bias, static(activation.relu), *dropping)


@inlined
def _mix(bits: Block) -> Block:
    bits = (bits ^ (bits >> 16)) * _FIRST_MIX
    return (bits ^ (bits >> 15)) * _SECOND_MIX


@inlined
def gain(finish: Finish, tile: Tile) -> Block:
    return per_channel(finish.weight, tile, 1.0)


@inlined
def _affine(finish: Finish, normalised: Block, tile: Tile) -> Block:
    return normalised * gain(finish, tile) + per_channel(finish.bias, tile, 0.0)


@inlined
def _drop(finish: Finish, value: Block, row: Block, tile: Tile) -> Block:
    if finish.seed is not None:
        row_key = _mix(row.to(tl.uint32)) ^ tl.load(finish.seed).to(tl.uint32)
        bits = _mix(row_key + tile.channel.to(tl.uint32) * _CHANNEL_STRIDE)
        draw = (bits >> _UNUSED_BITS).to(tl.float32)
        value *= tl.where(draw < finish.threshold, 0.0, finish.survivor_scale)
    return value


@inlined
def finish_forward(finish: Finish, normalised: Block, row: Block, tile: Tile) -> Block:
    value = _affine(finish, normalised, tile)
    if finish.relu:
        value = tl.where(value <= 0.0, 0.0, value)
    return _drop(finish, value, row, tile)


@inlined
def finish_backward(
    finish: Finish, grad: Block, normalised: Block, row: Block, tile: Tile
) -> Block:
    """The gradient of the value before the ReLU."""
    grad = _drop(finish, grad, row, tile)
    if finish.relu:
        grad = tl.where(_affine(finish, normalised, tile) <= 0.0, 0.0, grad)
    return grad
