"""Reading and writing a tile of channels.

Blocks are `[edges, rows, lanes]`, or broadcast to it. Triton spreads threads over the last axes
first, so a sum over edges stays within a thread.
"""

from typing import NamedTuple

import triton.language as tl

from deepergnn.kernels.gpu.runtime.programs import Block, Pointer, Static, Tiling, inlined


class Tile(NamedTuple):
    """`channel` and `inside` are `[1, 1, lanes]`; a row has `width` channels."""

    channel: Block
    inside: Block
    width: Static


@inlined
def tile_at(number: Block, tiling: Tiling) -> Tile:
    channel = number * tiling.lanes + tl.arange(0, tiling.lanes)[None, None, :]
    return Tile(channel, channel < tiling.channels, tiling.channels)


@inlined
def read(array: Pointer, row: Block, live: Block, tile: Tile) -> Block:
    """Zero where a row is not `live`. Rows are int64, so that offsets cannot overflow."""
    tl.static_assert(row.dtype == tl.int64)
    return tl.load(array + row * tile.width + tile.channel, live & tile.inside, 0.0)


@inlined
def write(array: Pointer, row: Block, live: Block, tile: Tile, value: Block) -> None:
    tl.static_assert(row.dtype == tl.int64)
    tl.store(array + row * tile.width + tile.channel, value, live & tile.inside)


@inlined
def per_channel(vector: Pointer, tile: Tile, absent: float) -> Block:
    if vector is None:
        values = tl.full(tile.channel.shape, absent, tl.float32)
    else:
        values = tl.load(vector + tile.channel, tile.inside, absent)
    return values


@inlined
def over_edges(block: Block) -> Block:
    return tl.sum(block, 0, keep_dims=True)


@inlined
def over_rows(block: Block) -> Block:
    return tl.sum(over_edges(block), 1, keep_dims=True)


@inlined
def over_channels(block: Block, tile: Tile) -> Block:
    return tl.sum(tl.where(tile.inside, block, 0.0), 2, keep_dims=True)


@inlined
def consecutive_rows(tiling: Tiling) -> Block:
    """For a kernel that walks no edges, and so takes a row for each place of an edge."""
    rows = tl.program_id(0).to(tl.int64) * tiling.rows + tl.arange(0, tiling.rows)[None, :, None]
    return rows * tiling.edges + tl.arange(0, tiling.edges)[:, None, None]
