"""PowerMean aggregation: (Σ mᵖ / n)^(1/p). A message of zero gives the limit, a negative one NaN.

It is a log-sum-exp of u = p·(ln m − peak), the peak being the ln m of largest p·ln m. The state is
the peak, n, Σ exp u and Σ expm1 u.
"""

import triton.language as tl

from deepergnn.kernels import spec
from deepergnn.kernels.gpu.reducers.basic import Reducer, joint_peak
from deepergnn.kernels.gpu.runtime.elementary import expm1, log1p
from deepergnn.kernels.gpu.runtime.programs import Block, Blocks, inlined, static
from deepergnn.kernels.gpu.runtime.walk import State, add_up

_LOG_OF_ZERO = tl.constexpr(spec.LOG_OF_ZERO)
_SMALLEST_P = tl.constexpr(spec.SMALLEST_P)
_SMALLEST_NORMAL = tl.constexpr(spec.SMALLEST_NORMAL)


@inlined
def _nonzero(p: Block) -> Block:
    return tl.where(tl.abs(p) < _SMALLEST_P, _SMALLEST_P, p)


@inlined
def _log_message(message: Block) -> Block:
    return tl.where(tl.abs(message) < _SMALLEST_NORMAL, _LOG_OF_ZERO, tl.log(message))


@inlined
def _single(message: Block, live: Block) -> State:
    count = live.to(tl.float32)
    return _log_message(message), count, count, count * 0.0


@inlined
def _measured_from(peak: Block, state: State, p: Block) -> State:
    old_peak, count, total, excess = state
    gap = tl.where(count != 0, p * (old_peak - peak), 0.0)
    decay = tl.exp(gap)
    return count, decay * total, decay * excess + expm1(gap) * count


@inlined
def _absorb(state: State, block: State, exponent: Block) -> State:
    p = _nonzero(exponent)
    peak = joint_peak(state, block, p)
    sums = add_up(_measured_from(peak, state, p), _measured_from(peak, block, p), p)
    return peak, sums[0], sums[1], sums[2]


@inlined
def _log_result_over_peak(state: State, exponent: Block) -> Block:
    """The sum of expm1 has the digits near p = 0, and the sum of exp elsewhere."""
    _, count, total, excess = state
    mean = total / count
    return tl.where(mean < 0.5, tl.log(mean), log1p(excess / count)) / _nonzero(exponent)


@inlined
def _result(state: State, exponent: Block) -> Block:
    return tl.exp(state[0] + _log_result_over_peak(state, exponent))


@inlined
def _coefficients(state: State, exponent: Block, grad: Block) -> Blocks:
    over_peak = _log_result_over_peak(state, exponent)
    return state[0], grad * tl.exp(state[0] + over_peak) / state[1], over_peak


@inlined
def _message_grad(message: Block, exponent: Block, saved: Blocks) -> tuple[Block, Block]:
    """With d = ln(m / result) and v = p·d, p's share is d²·(v·eᵛ − eᵛ + 1) / v²."""
    peak, share, over_peak = saved
    p = _nonzero(exponent)
    deviation = (_log_message(message) - peak) - over_peak
    v = p * deviation
    weight = tl.exp(v)
    series = 1 / 2 + v * (1 / 3 + v * (1 / 8 + v * (1 / 30 + v * (1 / 144 + v * (1 / 840)))))
    closed_form = ((v - 1.0) * weight + 1.0) / (p * p)
    curvature = tl.where(tl.abs(v) < 0.5, deviation * deviation * series, closed_form)
    reciprocal = tl.where(message < _SMALLEST_NORMAL, 0.0, 1.0 / message)
    return share * weight * reciprocal, share * curvature


POWER_MEAN = Reducer(_single, _absorb, _result, _coefficients, _message_grad, static(4), static(3))
