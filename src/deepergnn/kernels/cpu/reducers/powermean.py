"""PowerMean aggregation: (Σ mᵖ / n)^(1/p). A message of zero gives the limit, and no gradient."""

import math
from typing import Any

from deepergnn.kernels.cpu.reducers.basic import Reducer, State
from deepergnn.kernels.cpu.runtime.buffer import Buffer, Tile
from deepergnn.kernels.cpu.runtime.compiler import inlined, inlined_methods
from deepergnn.kernels.cpu.runtime.elementary import exp, exp_and_expm1, log, log1p
from deepergnn.kernels.cpu.runtime.vector import (
    Vector,
    at_most,
    magnitude,
    multiply_add,
    negative,
    splat,
    where,
)
from deepergnn.kernels.spec import LOG_OF_ZERO, SMALLEST_NORMAL, SMALLEST_P

# Small gradients are divided by the total, so it may not be large. It may be as small as eps⁴.
_MAX_EXPONENT = 40.0
_MIN_TOTAL, _MAX_TOTAL = math.exp(-66), math.exp(_MAX_EXPONENT)
_SMALLEST_DIRECT_P = 0.5  # the root multiplies the sum's error by 1 / p


@inlined
def _log_message(message: Vector) -> Vector:
    return where(message < SMALLEST_NORMAL, LOG_OF_ZERO, log(message))


@inlined
def _reciprocal(message: Vector) -> Vector:
    return where(message < SMALLEST_NORMAL, 0.0, 1.0 / message)


@inlined_methods
class DirectPowerMean(Reducer):
    """The formula as it is written, which is quick and right while p is moderate.

    The second coefficient serves only the gradient of p.
    """

    def single(self, message: Vector, p: Vector) -> State:
        return exp(at_most(p * _log_message(message), _MAX_EXPONENT + 1))

    def merge(self, a: State, b: State, p: Vector) -> State:
        return a + b

    def result(self, total: State, p: Vector, degree: int) -> Vector:
        return exp(log(total / degree) / p)

    def unsafe(self, total: State, p: Vector, addend: Vector) -> Vector:
        extreme = (total < _MIN_TOTAL) | (total > _MAX_TOTAL)
        return where(extreme | (magnitude(p) < _SMALLEST_DIRECT_P), 1.0, 0.0)

    def keep(self, total: State, kept: Buffer, row: int, tile: Tile) -> None:
        kept[row, tile] = total

    def restore(self, result: Vector, kept: Buffer, row: int, tile: Tile) -> State:
        return kept[row, tile]

    def coefficients(self, total: State, p: Vector, degree: int, grad: Vector) -> Any:
        log_result = log(total / degree) / p
        return grad * (exp(log_result) / total), log_result

    def message_grad(
        self, message: Vector, p: Vector, saved: Buffer, row: int, tile: Tile
    ) -> tuple[Vector, Vector]:
        log_message = _log_message(message)
        share = saved[row, tile] * exp(p * log_message)
        if self.num_coefficients == 1:
            return share * _reciprocal(message), splat(0.0)
        return share * _reciprocal(message), share * (log_message - saved[row + 1, tile]) * (1 / p)


@inlined_methods
class MeanOfPowers(DirectPowerMean):
    """The same, of messages that have been raised to the power already."""

    def single(self, power: Vector, p: Vector) -> State:
        return power


@inlined
def _log_result_over_peak(state: State, p: Vector) -> Vector:
    """The sum of expm1 has the digits near p = 0, and the sum of exp elsewhere."""
    _, count, total, excess = state
    mean = total / count
    return where(mean < 0.5, log(mean), log1p(excess / count)) / p


@inlined_methods
class ShiftedPowerMean(Reducer):
    """For any p: a log-sum-exp of u = p·(ln m − peak), the peak being the ln m of largest p·ln m.

    The state is the peak, n, Σ exp u and Σ expm1 u.
    """

    def parameter(self, tile: Tile) -> Vector:
        p = self.parameters[0, tile] if self.parameters.columns > 1 else splat(self.parameters[0])
        return where(magnitude(p) < SMALLEST_P, SMALLEST_P, p)

    def single(self, message: Vector, p: Vector) -> State:
        return _log_message(message), splat(1.0), splat(1.0), splat(0.0)

    def merge(self, a: State, b: State, p: Vector) -> State:
        (peak_a, count_a, total_a, excess_a), (peak_b, count_b, total_b, excess_b) = a, b
        gap = p * (peak_b - peak_a)
        b_wins = gap > 0.0
        decay, loss = exp_and_expm1(negative(magnitude(gap)))
        keep_a, keep_b = where(b_wins, decay, 1.0), where(b_wins, 1.0, decay)
        lost = multiply_add(loss, where(b_wins, count_a, count_b), excess_b * keep_b)
        return (
            where(b_wins, peak_b, peak_a),
            count_a + count_b,
            multiply_add(total_a, keep_a, total_b * keep_b),
            multiply_add(excess_a, keep_a, lost),
        )

    def result(self, state: State, p: Vector, degree: int) -> Vector:
        return exp(state[0] + _log_result_over_peak(state, p))

    def coefficients(self, state: State, p: Vector, degree: int, grad: Vector) -> Any:
        peak, over_peak = state[0], _log_result_over_peak(state, p)
        return peak, grad * exp(peak + over_peak) / degree, over_peak

    def message_grad(
        self, message: Vector, p: Vector, saved: Buffer, row: int, tile: Tile
    ) -> tuple[Vector, Vector]:
        """With d = ln(m / result) and v = p·d, p's share is d²·(v·eᵛ − eᵛ + 1) / v²."""
        share = saved[row + 1, tile]
        deviation = (_log_message(message) - saved[row, tile]) - saved[row + 2, tile]
        v = p * deviation
        weight = exp(v)
        series = multiply_add(v, 1 / 5760, 1 / 840)
        for coefficient in (1 / 144, 1 / 30, 1 / 8, 1 / 3, 1 / 2):
            series = multiply_add(v, series, coefficient)
        closed_form = multiply_add(v - 1.0, weight, 1.0) * (1.0 / (p * p))
        curvature = where(magnitude(v) < 0.5, deviation * deviation * series, closed_form)
        return share * weight * _reciprocal(message), share * curvature
