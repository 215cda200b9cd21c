"""The end of every norm: its weight and bias, ReLU and dropout."""

import math
from typing import NamedTuple

from torch import Tensor

from deepergnn.kernels.cpu.runtime.buffer import Buffer, Tile
from deepergnn.kernels.cpu.runtime.compiler import inlined, inlined_methods
from deepergnn.kernels.cpu.runtime.vector import (
    Vector,
    at_least,
    lane_numbers,
    multiply_add,
    splat,
    to_float,
    where,
)
from deepergnn.kernels.spec import CHANNEL_STRIDE, DRAW_BITS, FIRST_MIX, SECOND_MIX, Activation


@inlined
def _mix(bits: Vector) -> Vector:
    bits = (bits ^ (bits >> 16)) * FIRST_MIX
    return (bits ^ (bits >> 15)) * SECOND_MIX


@inlined_methods
class Finish(NamedTuple):
    weight: Buffer
    bias: Buffer
    low: float
    threshold: float
    survivor_scale: float
    seed: int

    def gain(self, tile: Tile) -> Vector:
        return self.weight[0, tile] if self.weight.present else splat(1.0)

    def affine(self, normalised: Vector, tile: Tile) -> Vector:
        bias = self.bias[0, tile] if self.bias.present else splat(0.0)
        return multiply_add(normalised, self.gain(tile), bias)

    def drop(self, value: Vector, row: int, tile: Tile) -> Vector:
        if self.threshold == 0:
            return value
        row_key = _mix(lane_numbers() * 0 + row) ^ self.seed
        bits = _mix(row_key + (lane_numbers() + tile.start) * CHANNEL_STRIDE)
        draw = to_float(bits >> (32 - DRAW_BITS))
        return value * where(draw < self.threshold, 0.0, self.survivor_scale)

    def forward(self, normalised: Vector, row: int, tile: Tile) -> Vector:
        return self.drop(at_least(self.affine(normalised, tile), self.low), row, tile)

    def backward(self, grad: Vector, normalised: Vector, row: int, tile: Tile) -> Vector:
        """The gradient of `affine`."""
        return where(self.affine(normalised, tile) <= self.low, 0.0, self.drop(grad, row, tile))


def finish_with(weight: Tensor | None, bias: Tensor | None, activation: Activation) -> Finish:
    return Finish(
        weight,
        bias,
        0.0 if activation.relu else -math.inf,
        float(activation.threshold),
        activation.survivor_scale,
        0 if activation.seed is None else int(activation.seed),
    )
