"""The loops of a norm over groups of rows.

Rows are listed group by group and cut into blocks. A piece is the part of one group in one block,
and is numbered `group + block`. Pieces are summed in parallel and then joined, so one large graph
and many small ones cost the same.
"""

from typing import NamedTuple

from deepergnn.kernels.cpu.activation import Finish
from deepergnn.kernels.cpu.runtime.buffer import Buffer, Tile, tile_at
from deepergnn.kernels.cpu.runtime.compiler import inlined, inlined_methods
from deepergnn.kernels.cpu.runtime.vector import LANES, Vector, at_least, multiply_add, splat, sqrt
from deepergnn.kernels.spec import INVERSE_STD, MEAN, PIVOT, SHIFT, STATISTICS, VARIANCE

BLOCK = 64
# What the backward pass holds for each group: three gradients, and two terms of that of x.
GROUP_GRADS = 5
WEIGHT_GRAD, BIAS_GRAD, MEAN_SCALE_GRAD, SLOPE, OFFSET = range(GROUP_GRADS)


@inlined_methods
class Groups(NamedTuple):
    """Group `g` is the rows `members[offsets[g]:offsets[g + 1]]`; with no members, that range."""

    offsets: Buffer
    members: Buffer

    def row_at(self, position: int) -> int:
        return self.members[position] if self.members.present else position

    def group_at(self, position: int) -> int:
        low, high = 0, self.offsets.columns - 1
        while high - low > 1:
            middle = (low + high) >> 1
            if self.offsets[middle] <= position:
                low = middle
            else:
                high = middle
        return low

    def in_block(self, block: int) -> range:
        last = min((block + 1) * BLOCK, self.offsets[self.offsets.columns - 1]) - 1
        return range(self.group_at(block * BLOCK), self.group_at(last) + 1)

    def blocks_of(self, group: int) -> range:
        return range(self.offsets[group] // BLOCK, (self.offsets[group + 1] - 1) // BLOCK + 1)

    def piece(self, group: int, block: int) -> tuple[int, int]:
        first = max(self.offsets[group], block * BLOCK)
        return first, min(self.offsets[group + 1], (block + 1) * BLOCK)


@inlined
def _normalise(x: Vector, statistics: Buffer, group: int, tile: Tile) -> Vector:
    at = group * STATISTICS
    centred = (x - statistics[at + PIVOT, tile]) - statistics[at + SHIFT, tile]
    return centred * statistics[at + INVERSE_STD, tile]


@inlined
def sum_pieces(block: int, groups: Groups, x: Buffer, sums: Buffer) -> None:
    """Σ d and Σ d², where d is the distance from the piece's first row."""
    for group in groups.in_block(block):
        first, last = groups.piece(group, block)
        at, pivot_row = 2 * (group + block), groups.row_at(first)
        for position in range(first + 1, last):
            row = groups.row_at(position)
            for start in range(0, x.columns, LANES):
                tile = tile_at(start, x.columns)
                distance = x[row, tile] - x[pivot_row, tile]
                sums[at, tile] += distance
                sums[at + 1, tile] = multiply_add(distance, distance, sums[at + 1, tile])


@inlined
def join_pieces(
    group: int,
    groups: Groups,
    x: Buffer,
    sums: Buffer,
    mean_scale: Buffer,
    eps: float,
    statistics: Buffer,
) -> None:
    """Chan's update of a mean and a sum of squares, measured from the group's first row."""
    if groups.offsets[group] == groups.offsets[group + 1]:
        return
    for start in range(0, x.columns, LANES):
        tile = tile_at(start, x.columns)
        pivot = x[groups.row_at(groups.offsets[group]), tile]
        seen, offset, squares = 0, splat(0.0), splat(0.0)
        for block in groups.blocks_of(group):
            first, last = groups.piece(group, block)
            size, total = last - first, sums[2 * (group + block), tile]
            gap = (x[groups.row_at(first), tile] - pivot) + total * (1 / size) - offset
            squares += sums[2 * (group + block) + 1, tile] - total * total * (1 / size)
            squares += gap * gap * (seen * size / (seen + size))
            seen += size
            offset += gap * (size / seen)
        mean, variance = pivot + offset, at_least(squares / seen, 0.0)
        left_in = (1.0 - mean_scale[0, tile]) * mean if mean_scale.present else splat(0.0)
        at = group * STATISTICS
        statistics[at + MEAN, tile], statistics[at + VARIANCE, tile] = mean, variance
        statistics[at + PIVOT, tile], statistics[at + SHIFT, tile] = pivot, offset - left_in
        statistics[at + INVERSE_STD, tile] = 1.0 / sqrt(variance + left_in * left_in + eps)


@inlined
def apply_norm(
    block: int, groups: Groups, x: Buffer, statistics: Buffer, finish: Finish, out: Buffer
) -> None:
    for group in groups.in_block(block):
        for position in range(*groups.piece(group, block)):
            row = groups.row_at(position)
            for start in range(0, x.columns, LANES):
                tile = tile_at(start, x.columns)
                normalised = _normalise(x[row, tile], statistics, group, tile)
                out[row, tile] = finish.forward(normalised, row, tile)


class Upstream(NamedTuple):
    grad: Buffer
    x: Buffer
    statistics: Buffer
    finish: Finish


@inlined
def _affine_grad(upstream: Upstream, group: int, row: int, tile: Tile) -> tuple[Vector, Vector]:
    normalised = _normalise(upstream.x[row, tile], upstream.statistics, group, tile)
    return upstream.finish.backward(upstream.grad[row, tile], normalised, row, tile), normalised


@inlined
def sum_piece_grads(block: int, groups: Groups, upstream: Upstream, sums: Buffer) -> None:
    for group in groups.in_block(block):
        at = 2 * (group + block)
        for position in range(*groups.piece(group, block)):
            row = groups.row_at(position)
            for start in range(0, sums.columns, LANES):
                tile = tile_at(start, sums.columns)
                grad, normalised = _affine_grad(upstream, group, row, tile)
                sums[at, tile] = multiply_add(grad, normalised, sums[at, tile])
                sums[at + 1, tile] += grad


@inlined
def join_piece_grads(
    group: int,
    groups: Groups,
    statistics: Buffer,
    sums: Buffer,
    finish: Finish,
    mean_scale: Buffer,
    x_moves_statistics: int,
    grads: Buffer,
) -> None:
    size, at = groups.offsets[group + 1] - groups.offsets[group], group * GROUP_GRADS
    for start in range(0, sums.columns if size > 0 else 0, LANES):
        tile = tile_at(start, sums.columns)
        weight_grad, bias_grad = splat(0.0), splat(0.0)
        for block in groups.blocks_of(group):
            weight_grad += sums[2 * (group + block), tile]
            bias_grad += sums[2 * (group + block) + 1, tile]
        grads[at + WEIGHT_GRAD, tile], grads[at + BIAS_GRAD, tile] = weight_grad, bias_grad
        if x_moves_statistics:
            alpha = mean_scale[0, tile] if mean_scale.present else splat(1.0)
            mean = statistics[group * STATISTICS + MEAN, tile]
            inverse_std = statistics[group * STATISTICS + INVERSE_STD, tile]
            through_shift = bias_grad - weight_grad * (1.0 - alpha) * mean * inverse_std
            alpha_grad = -1.0 * mean * through_shift * inverse_std * finish.gain(tile)
            grads[at + MEAN_SCALE_GRAD, tile] = alpha_grad
            grads[at + SLOPE, tile] = weight_grad / size
            grads[at + OFFSET, tile] = alpha * through_shift / size


@inlined
def apply_grads(
    block: int, groups: Groups, upstream: Upstream, grads: Buffer, x_grad: Buffer
) -> None:
    for group in groups.in_block(block):
        at = group * GROUP_GRADS
        for position in range(*groups.piece(group, block)):
            row = groups.row_at(position)
            for start in range(0, x_grad.columns, LANES):
                tile = tile_at(start, x_grad.columns)
                grad, normalised = _affine_grad(upstream, group, row, tile)
                grad -= multiply_add(normalised, grads[at + SLOPE, tile], grads[at + OFFSET, tile])
                inverse_std = upstream.statistics[group * STATISTICS + INVERSE_STD, tile]
                x_grad[row, tile] = grad * inverse_std * upstream.finish.gain(tile)
