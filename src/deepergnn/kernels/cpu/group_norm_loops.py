"""The loops of a norm over groups of rows. Each pass is three kernels that take the same arguments.

Rows are listed group by group and cut into blocks. A piece is the part of one group in one block,
and is numbered `group + block`. Pieces are summed in parallel and then joined, so one large graph
and many small ones cost the same.
"""

from typing import NamedTuple

from deepergnn.kernels.cpu.activation import Finish
from deepergnn.kernels.cpu.runtime.buffer import Buffer, Tile, tile_at
from deepergnn.kernels.cpu.runtime.compiler import inlined, inlined_methods
from deepergnn.kernels.cpu.runtime.vector import LANES, Vector, at_least, multiply_add, splat, sqrt
from deepergnn.kernels.spec import (
    BIAS_GRAD,
    GROUP_GRADS,
    INVERSE_STD,
    MEAN,
    MEAN_SCALE_GRAD,
    OFFSET,
    PIVOT,
    SHIFT,
    SLOPE,
    STATISTICS,
    VARIANCE,
    WEIGHT_GRAD,
)

BLOCK = 64


@inlined_methods
class Norm(NamedTuple):
    """Group `g` is the rows `members[offsets[g]:offsets[g + 1]]`; with no members, that range.

    `sums` is `[pieces, 2, channels]`, uninitialised.
    """

    offsets: Buffer
    members: Buffer
    x: Buffer
    mean_scale: Buffer
    statistics: Buffer
    sums: Buffer
    finish: Finish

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

    def groups_in(self, block: int) -> range:
        last = min((block + 1) * BLOCK, self.x.rows) - 1
        return range(self.group_at(block * BLOCK), self.group_at(last) + 1)

    def blocks_of(self, group: int) -> range:
        return range(self.offsets[group] // BLOCK, (self.offsets[group + 1] - 1) // BLOCK + 1)

    def piece(self, group: int, block: int) -> tuple[int, int]:
        first = max(self.offsets[group], block * BLOCK)
        return first, min(self.offsets[group + 1], (block + 1) * BLOCK)

    def clear_sums(self, group: int, block: int) -> int:
        """Returns the first of the piece's two rows."""
        at = 2 * (group + block)
        for start in range(0, self.x.columns, LANES):
            tile = tile_at(start, self.x.columns)
            self.sums[at, tile] = self.sums[at + 1, tile] = 0.0
        return at

    def normalised(self, group: int, row: int, tile: Tile) -> Vector:
        at, statistics = group * STATISTICS, self.statistics
        centred = (self.x[row, tile] - statistics[at + PIVOT, tile]) - statistics[at + SHIFT, tile]
        return centred * statistics[at + INVERSE_STD, tile]


@inlined
def sum_pieces(block: int, norm: Norm, eps: float, out: Buffer) -> None:
    """Σ d and Σ d², where d is the distance from the piece's first row."""
    x, sums = norm.x, norm.sums
    for group in norm.groups_in(block):
        first, last = norm.piece(group, block)
        at, pivot_row = norm.clear_sums(group, block), norm.row_at(first)
        for position in range(first + 1, last):
            row = norm.row_at(position)
            for start in range(0, x.columns, LANES):
                tile = tile_at(start, x.columns)
                distance = x[row, tile] - x[pivot_row, tile]
                sums[at, tile] += distance
                sums[at + 1, tile] = multiply_add(distance, distance, sums[at + 1, tile])


@inlined
def join_pieces(group: int, norm: Norm, eps: float, out: Buffer) -> None:
    """Chan's update of a mean and a sum of squares, measured from the group's first row."""
    x, sums, statistics, mean_scale = norm.x, norm.sums, norm.statistics, norm.mean_scale
    for start in range(0, x.columns if norm.offsets[group + 1] > norm.offsets[group] else 0, LANES):
        tile = tile_at(start, x.columns)
        pivot = x[norm.row_at(norm.offsets[group]), tile]
        seen, offset, squares = 0, splat(0.0), splat(0.0)
        for block in norm.blocks_of(group):
            first, last = norm.piece(group, block)
            size, total = last - first, sums[2 * (group + block), tile]
            gap = (x[norm.row_at(first), tile] - pivot) + total * (1 / size) - offset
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
def apply_norm(block: int, norm: Norm, eps: float, out: Buffer) -> None:
    for group in norm.groups_in(block):
        for position in range(*norm.piece(group, block)):
            row = norm.row_at(position)
            for start in range(0, out.columns, LANES):
                tile = tile_at(start, out.columns)
                out[row, tile] = norm.finish.forward(norm.normalised(group, row, tile), row, tile)


class Grads(NamedTuple):
    """`of_groups` is `[groups, GROUP_GRADS, channels]`, and starts at zero."""

    of_out: Buffer
    of_groups: Buffer
    of_x: Buffer
    statistics_are_fixed: int


@inlined
def sum_piece_grads(block: int, norm: Norm, grads: Grads) -> None:
    sums = norm.sums
    for group in norm.groups_in(block):
        at = norm.clear_sums(group, block)
        for position in range(*norm.piece(group, block)):
            row = norm.row_at(position)
            for start in range(0, sums.columns, LANES):
                tile = tile_at(start, sums.columns)
                normalised = norm.normalised(group, row, tile)
                grad = norm.finish.backward(grads.of_out[row, tile], normalised, row, tile)
                sums[at, tile] = multiply_add(grad, normalised, sums[at, tile])
                sums[at + 1, tile] += grad


@inlined
def join_piece_grads(group: int, norm: Norm, grads: Grads) -> None:
    size, at = norm.offsets[group + 1] - norm.offsets[group], group * GROUP_GRADS
    sums, results = norm.sums, grads.of_groups
    for start in range(0, sums.columns if size > 0 else 0, LANES):
        tile = tile_at(start, sums.columns)
        weight_grad, bias_grad = splat(0.0), splat(0.0)
        for block in norm.blocks_of(group):
            weight_grad += sums[2 * (group + block), tile]
            bias_grad += sums[2 * (group + block) + 1, tile]
        results[at + WEIGHT_GRAD, tile], results[at + BIAS_GRAD, tile] = weight_grad, bias_grad
        if not grads.statistics_are_fixed:
            alpha = norm.mean_scale[0, tile] if norm.mean_scale.present else splat(1.0)
            mean = norm.statistics[group * STATISTICS + MEAN, tile]
            inverse_std = norm.statistics[group * STATISTICS + INVERSE_STD, tile]
            through_shift = bias_grad - weight_grad * (1.0 - alpha) * mean * inverse_std
            alpha_grad = -1.0 * mean * through_shift * inverse_std * norm.finish.gain(tile)
            results[at + MEAN_SCALE_GRAD, tile] = alpha_grad
            results[at + SLOPE, tile] = weight_grad / size
            results[at + OFFSET, tile] = alpha * through_shift / size


@inlined
def apply_grads(block: int, norm: Norm, grads: Grads) -> None:
    terms = grads.of_groups
    for group in norm.groups_in(block):
        at = group * GROUP_GRADS
        for position in range(*norm.piece(group, block)):
            row = norm.row_at(position)
            for start in range(0, terms.columns, LANES):
                tile = tile_at(start, terms.columns)
                normalised = norm.normalised(group, row, tile)
                grad = norm.finish.backward(grads.of_out[row, tile], normalised, row, tile)
                grad -= multiply_add(normalised, terms[at + SLOPE, tile], terms[at + OFFSET, tile])
                inverse_std = norm.statistics[group * STATISTICS + INVERSE_STD, tile]
                grads.of_x[row, tile] = grad * inverse_std * norm.finish.gain(tile)
