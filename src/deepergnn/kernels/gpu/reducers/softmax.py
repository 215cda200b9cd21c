"""SoftMax aggregation: Σ w·m / Σ w with w = exp(t·(m − peak)), the peak having the largest t·m.

The state is the peak, Σ w, Σ w·m and Σ w·(m − peak). The gradient multiplies m − result by t, and
only the last sum gives that difference with enough digits when t is large.
"""

import triton.language as tl

from deepergnn.kernels.gpu.reducers.basic import Reducer, joint_peak
from deepergnn.kernels.gpu.runtime.programs import Block, Blocks, inlined, static
from deepergnn.kernels.gpu.runtime.walk import State, add_up


@inlined
def _single(message: Block, live: Block) -> State:
    weight = live.to(tl.float32)
    return message, weight, tl.where(live, message, 0.0), weight * 0.0


@inlined
def _measured_from(peak: Block, state: State, t: Block) -> State:
    old_peak, total, weighted, centred = state
    gap = tl.where(total != 0, old_peak - peak, 0.0)
    decay = tl.exp(t * gap)
    return decay * total, decay * weighted, decay * centred + decay * gap * total


@inlined
def _absorb(state: State, block: State, t: Block) -> State:
    peak = joint_peak(state, block, t)
    sums = add_up(_measured_from(peak, state, t), _measured_from(peak, block, t), t)
    return peak, sums[0], sums[1], sums[2]


@inlined
def _result(state: State, t: Block) -> Block:
    return state[2] / state[1]


@inlined
def _coefficients(state: State, t: Block, grad: Block) -> Blocks:
    peak, total, _, centred = state
    return peak, grad / total, centred / total


@inlined
def _stopped_grad(message: Block, t: Block, saved: Blocks) -> tuple[Block, Block]:
    direct = saved[1] * tl.exp(t * (message - saved[0]))
    return direct, direct * 0.0


@inlined
def _message_grad(message: Block, t: Block, saved: Blocks) -> tuple[Block, Block]:
    direct = _stopped_grad(message, t, saved)[0]
    deviation = (message - saved[0]) - saved[2]
    spread = direct * deviation
    return spread * t + direct, spread * deviation


SOFTMAX = Reducer(_single, _absorb, _result, _coefficients, _message_grad, static(4), static(3))
# The gradient stops at the weights.
SOFTMAX_SG = SOFTMAX._replace(message_grad=_stopped_grad, num_coefficients=static(2))
