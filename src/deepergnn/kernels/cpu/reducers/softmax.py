"""SoftMax aggregation: Σ w·m / Σ w with w = exp(t·m).

With one coefficient fewer than the most, the gradient stops at the weights.
"""

import math
from typing import Any

from deepergnn.kernels.cpu.reducers.basic import Reducer, State
from deepergnn.kernels.cpu.runtime.buffer import Buffer, Tile
from deepergnn.kernels.cpu.runtime.compiler import inlined_methods
from deepergnn.kernels.cpu.runtime.elementary import exp
from deepergnn.kernels.cpu.runtime.vector import (
    Vector,
    at_most,
    magnitude,
    multiply_add,
    negative,
    splat,
    where,
)

# Rounding t·m costs a weight |t·m| / 2 units in the last place: at most 20 here.
_MAX_EXPONENT = 40.0
_MIN_TOTAL, _MAX_TOTAL = math.exp(-_MAX_EXPONENT), math.exp(_MAX_EXPONENT)


@inlined_methods
class DirectSoftmax(Reducer):
    """The formula as it is written, which is quick and right while t·m is moderate."""

    def single(self, message: Vector, t: Vector) -> State:
        weight = exp(at_most(t * message, 2 * _MAX_EXPONENT))
        return weight, weight * message

    def merge(self, a: State, b: State, t: Vector) -> State:
        return a[0] + b[0], a[1] + b[1]

    def result(self, state: State, t: Vector, degree: int) -> Vector:
        total, weighted = state
        return weighted / total

    def unsafe(self, state: State, t: Vector, addend: Vector) -> Vector:
        # `restore` gets the result back by subtracting the addend, so that must be moderate too.
        extreme = (state[0] < _MIN_TOTAL) | (state[0] > _MAX_TOTAL)
        return where(extreme | (magnitude(t * addend) > _MAX_EXPONENT), 1.0, 0.0)

    def keep(self, state: State, kept: Buffer, row: int, tile: Tile) -> None:
        kept[row, tile] = state[0]

    def restore(self, result: Vector, kept: Buffer, row: int, tile: Tile) -> State:
        return kept[row, tile], kept[row, tile] * result

    def coefficients(self, state: State, t: Vector, degree: int, grad: Vector) -> Any:
        total, weighted = state
        return grad / total, weighted / total

    def message_grad(
        self, message: Vector, t: Vector, saved: Buffer, row: int, tile: Tile
    ) -> tuple[Vector, Vector]:
        direct = saved[row, tile] * exp(t * message)
        if self.num_coefficients == 1:
            return direct, splat(0.0)
        deviation = message - saved[row + 1, tile]
        spread = direct * deviation
        return multiply_add(spread, t, direct), spread * deviation


@inlined_methods
class ShiftedSoftmax(Reducer):
    """For any t: w = exp(t·(m − peak)), where the peak is the message of largest t·m.

    The state is the peak, Σ w, Σ w·m and Σ w·(m − peak). The gradient multiplies m − result by t,
    and only the last sum gives that difference with enough digits when t is large.
    """

    def single(self, message: Vector, t: Vector) -> State:
        return message, splat(1.0), message, splat(0.0)

    def merge(self, a: State, b: State, t: Vector) -> State:
        (peak_a, total_a, weighted_a, centred_a), (peak_b, total_b, weighted_b, centred_b) = a, b
        gap = peak_b - peak_a
        b_wins = t * gap > 0.0
        decay = exp(negative(magnitude(t * gap)))
        keep_a, keep_b = where(b_wins, decay, 1.0), where(b_wins, 1.0, decay)
        recentring = decay * gap * where(b_wins, negative(total_a), total_b)
        return (
            where(b_wins, peak_b, peak_a),
            multiply_add(total_a, keep_a, total_b * keep_b),
            multiply_add(weighted_a, keep_a, weighted_b * keep_b),
            multiply_add(centred_a, keep_a, multiply_add(centred_b, keep_b, recentring)),
        )

    def result(self, state: State, t: Vector, degree: int) -> Vector:
        return state[2] / state[1]

    def coefficients(self, state: State, t: Vector, degree: int, grad: Vector) -> Any:
        peak, total, _, centred = state
        return peak, grad / total, centred / total

    def message_grad(
        self, message: Vector, t: Vector, saved: Buffer, row: int, tile: Tile
    ) -> tuple[Vector, Vector]:
        from_peak = message - saved[row, tile]
        direct = saved[row + 1, tile] * exp(t * from_peak)
        if self.num_coefficients == 2:
            return direct, splat(0.0)
        deviation = from_peak - saved[row + 2, tile]
        spread = direct * deviation
        return multiply_add(spread, t, direct), spread * deviation
