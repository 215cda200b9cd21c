"""Sum, max and min, and what the other reducers share."""

import math
from typing import NamedTuple

import triton.language as tl

from deepergnn.kernels.gpu.runtime.programs import Block, Blocks, Static, inlined, static
from deepergnn.kernels.gpu.runtime.tiles import over_edges
from deepergnn.kernels.gpu.runtime.walk import State, add_up

_LOWEST = tl.constexpr(-math.inf)


class Reducer(NamedTuple):
    single: Static
    absorb: Static
    result: Static
    coefficients: Static
    message_grad: Static
    state_size: Static
    num_coefficients: Static


@inlined
def joint_peak(state: State, block: State, direction: Block) -> Block:
    """The largest peak, or the smallest in a negative direction. States start (peak, weight)."""
    sign = tl.where(direction < 0, -1.0, 1.0)
    own = tl.where(state[1] != 0, sign * state[0], _LOWEST)
    others = tl.max(tl.where(block[1] != 0, sign * block[0], _LOWEST), 0, keep_dims=True)
    return sign * tl.maximum(own, others)


@inlined
def _sum_single(message: Block, live: Block) -> State:
    return (tl.where(live, message, 0.0),)


@inlined
def _sum_result(state: State, unused: Block) -> Block:
    return state[0]


@inlined
def _sum_coefficients(state: State, unused: Block, grad: Block) -> Blocks:
    return (grad,)


@inlined
def _sum_message_grad(message: Block, unused: Block, saved: Blocks) -> tuple[Block, Block]:
    return saved[0], saved[0] * 0.0


SUM = Reducer(
    _sum_single, add_up, _sum_result, _sum_coefficients, _sum_message_grad, static(1), static(1)
)


@inlined
def _extreme_single(message: Block, live: Block) -> State:
    """The best message and how many tie for it. `tl.max` drops a NaN, so the count carries it."""
    return message, tl.where(live, tl.where(message == message, 1.0, message), 0.0)


@inlined
def _ties_at(state: State, peak: Block) -> Block:
    return state[1] * tl.where(state[0] == peak, 1.0, 0.0)


@inlined
def _extreme_absorb(state: State, block: State, sign: Block) -> State:
    peak = joint_peak(state, block, sign)
    return peak, _ties_at(state, peak) + over_edges(_ties_at(block, peak))


@inlined
def _extreme_result(state: State, sign: Block) -> Block:
    best, ties = state
    return tl.where(ties == ties, best, ties)


@inlined
def _extreme_coefficients(state: State, sign: Block, grad: Block) -> Blocks:
    return _extreme_result(state, sign), grad / state[1]


@inlined
def _extreme_message_grad(message: Block, sign: Block, saved: Blocks) -> tuple[Block, Block]:
    best, share = saved
    return tl.where(best == best, tl.where(message == best, share, 0.0), best), share * 0.0


# Max for a sign of 1, min for −1.
EXTREME = Reducer(
    _extreme_single,
    _extreme_absorb,
    _extreme_result,
    _extreme_coefficients,
    _extreme_message_grad,
    state_size=static(2),
    num_coefficients=static(2),
)
