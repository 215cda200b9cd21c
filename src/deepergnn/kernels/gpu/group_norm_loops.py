"""The loops of a norm over groups of rows.

Sums over a group are a walk whose edges are its members, so one large graph is split between
programs as a hub is. The rest goes row by row.
"""

from typing import NamedTuple

import triton.language as tl

from deepergnn.kernels import spec
from deepergnn.kernels.gpu.activation import Finish, finish_backward, finish_forward, gain
from deepergnn.kernels.gpu.runtime.programs import Block, Pointer, Static, Tiling, inlined, kernel
from deepergnn.kernels.gpu.runtime.tiles import (
    Tile,
    consecutive_rows,
    over_edges,
    per_channel,
    read,
    tile_at,
    write,
)
from deepergnn.kernels.gpu.runtime.walk import (
    State,
    Walk,
    add_up,
    degree_of,
    empty_state,
    next_edges,
    owner,
    settle,
    span_at,
)

_STATISTICS, _GROUP_GRADS = tl.constexpr(spec.STATISTICS), tl.constexpr(spec.GROUP_GRADS)
_MEAN, _VARIANCE, _PIVOT, _SHIFT, _INVERSE_STD = map(tl.constexpr, range(spec.STATISTICS))
_WEIGHT, _BIAS, _MEAN_SCALE, _SLOPE, _OFFSET = map(tl.constexpr, range(spec.GROUP_GRADS))


class Norm(NamedTuple):
    """Group `g` is the rows `members[offsets[g]:offsets[g + 1]]`; with no members, that range."""

    offsets: Pointer
    members: Pointer
    x: Pointer
    mean_scale: Pointer
    statistics: Pointer


class Grads(NamedTuple):
    """`of_groups` is `[groups, GROUP_GRADS, channels]`, and starts at zero."""

    of_out: Pointer
    of_groups: Pointer
    of_x: Pointer
    statistics_are_fixed: Static


@inlined
def _row_at(norm: Norm, position: Block, live: Block) -> Block:
    if norm.members is not None:
        position = tl.load(norm.members + position, live, 0).to(tl.int64)
    return position


@inlined
def _terms_of(norm: Norm, group: Block, live: Block, tile: Tile) -> tuple[Block, Block, Block]:
    at = group * _STATISTICS
    return (
        read(norm.statistics, at + _PIVOT, live, tile),
        read(norm.statistics, at + _SHIFT, live, tile),
        read(norm.statistics, at + _INVERSE_STD, live, tile),
    )


@inlined
def _normalised(norm: Norm, terms: State, row: Block, live: Block, tile: Tile) -> Block:
    pivot, shift, inverse_std = terms
    return tl.where(live, ((read(norm.x, row, live, tile) - pivot) - shift) * inverse_std, 0.0)


@inlined
def _absorb_moments(state: State, block: State, unused: Block) -> State:
    """Chan's update of a count, a mean and a sum of squares."""
    count, mean, squares = state
    counts, means, more_squares = block
    total = count + over_edges(counts)
    move = over_edges(counts * (means - mean)) / tl.maximum(total, 1.0)
    gaps = (means - mean) - move
    squares += count * move * move + over_edges(more_squares + counts * gaps * gaps)
    return total, mean + move, squares


@kernel
def measure_groups(rows: Block, walk: Walk, tiling: Tiling, norm: Norm, eps: float) -> None:
    """Distances are measured from the group's first row."""
    tile = tile_at(tl.program_id(1), tiling)
    span = span_at(tl.program_id(0), rows, walk, tiling)
    filled = degree_of(span, tiling) > 0
    first_row = _row_at(norm, tl.load(walk.offsets + span.row, filled, 0), filled)
    pivot = read(norm.x, first_row, filled, tile)
    state = empty_state(3, tiling)
    longest = tl.max(span.count)
    done = 0
    while done < longest:
        position, live = next_edges(span, done, tiling)
        distance = read(norm.x, _row_at(norm, position, live), live, tile) - pivot
        count = live.to(tl.float32)
        state = _absorb_moments(state, (count, distance, count * 0.0), pivot)
        done += tiling.edges
    size, offset, squares = settle(state, _absorb_moments, pivot, span, walk, tile, tiling)
    if not walk.in_chunks:
        mean = pivot + offset
        variance = squares / tl.maximum(size, 1.0)
        left_in = mean * 0.0
        if norm.mean_scale is not None:
            left_in = (1.0 - per_channel(norm.mean_scale, tile, 1.0)) * mean
        inverse_std = 1.0 / tl.sqrt(variance + left_in * left_in + eps)
        at = span.row * _STATISTICS
        write(norm.statistics, at + _MEAN, span.live, tile, mean)
        write(norm.statistics, at + _VARIANCE, span.live, tile, variance)
        write(norm.statistics, at + _PIVOT, span.live, tile, pivot)
        write(norm.statistics, at + _SHIFT, span.live, tile, offset - left_in)
        write(norm.statistics, at + _INVERSE_STD, span.live, tile, inverse_std)


@inlined
def _next_members(groups: Block, norm: Norm, tiling: Tiling) -> tuple[Block, Block, Block]:
    """A program's rows, their groups, and which of them exist."""
    position = consecutive_rows(tiling)
    live = position < tl.load(norm.offsets + groups)
    return _row_at(norm, position, live), owner(norm.offsets, groups, position), live


@kernel
def apply_norm(rows: Block, tiling: Tiling, norm: Norm, finish: Finish, out: Pointer) -> None:
    tile = tile_at(tl.program_id(1), tiling)
    row, group, live = _next_members(rows, norm, tiling)
    normalised = _normalised(norm, _terms_of(norm, group, live, tile), row, live, tile)
    write(out, row, live, tile, finish_forward(finish, normalised, row, tile))


@kernel
def sum_group_grads(
    rows: Block, walk: Walk, tiling: Tiling, norm: Norm, finish: Finish, grads: Grads
) -> None:
    tile = tile_at(tl.program_id(1), tiling)
    span = span_at(tl.program_id(0), rows, walk, tiling)
    terms = _terms_of(norm, span.row, span.live, tile)
    inverse_std = terms[2]
    state = empty_state(2, tiling)
    longest = tl.max(span.count)
    done = 0
    while done < longest:
        position, live = next_edges(span, done, tiling)
        row = _row_at(norm, position, live)
        normalised = _normalised(norm, terms, row, live, tile)
        grad = finish_backward(finish, read(grads.of_out, row, live, tile), normalised, row, tile)
        state = add_up(state, (grad * normalised, grad), inverse_std)
        done += tiling.edges
    weight_grad, bias_grad = settle(state, add_up, inverse_std, span, walk, tile, tiling)
    if not walk.in_chunks:
        size = degree_of(span, tiling)
        at, filled = span.row * _GROUP_GRADS, size > 0
        write(grads.of_groups, at + _WEIGHT, filled, tile, weight_grad)
        write(grads.of_groups, at + _BIAS, filled, tile, bias_grad)
        if not grads.statistics_are_fixed:
            alpha = per_channel(norm.mean_scale, tile, 1.0)
            mean = read(norm.statistics, span.row * _STATISTICS + _MEAN, filled, tile)
            through_shift = bias_grad - weight_grad * (1.0 - alpha) * mean * inverse_std
            alpha_grad = -mean * through_shift * inverse_std * gain(finish, tile)
            write(grads.of_groups, at + _MEAN_SCALE, filled, tile, alpha_grad)
            write(grads.of_groups, at + _SLOPE, filled, tile, weight_grad / size)
            write(grads.of_groups, at + _OFFSET, filled, tile, alpha * through_shift / size)


@kernel
def apply_grads(rows: Block, tiling: Tiling, norm: Norm, finish: Finish, grads: Grads) -> None:
    tile = tile_at(tl.program_id(1), tiling)
    row, group, live = _next_members(rows, norm, tiling)
    terms = _terms_of(norm, group, live, tile)
    normalised = _normalised(norm, terms, row, live, tile)
    grad = finish_backward(finish, read(grads.of_out, row, live, tile), normalised, row, tile)
    slope = read(grads.of_groups, group * _GROUP_GRADS + _SLOPE, live, tile)
    grad -= normalised * slope + read(grads.of_groups, group * _GROUP_GRADS + _OFFSET, live, tile)
    write(grads.of_x, row, live, tile, grad * terms[2] * gain(finish, tile))
