"""Shares out the edges of sorted rows between programs, without the host knowing any degree.

Positions are cut into chunks. A first launch reduces each chunk that lies wholly inside one row,
which only a hub has. In a second, each row reduces the rest of its edges, fewer than two chunks'
worth, and absorbs its chunks' states. A state is a tuple of blocks, and is empty when all are zero.
"""

from typing import Any, NamedTuple, TypeAlias

import torch
import triton
import triton.language as tl
from torch import Tensor

from deepergnn.kernels.gpu.runtime.programs import (
    Block,
    Blocks,
    Pointer,
    Static,
    Tiling,
    inlined,
    launch,
)
from deepergnn.kernels.gpu.runtime.tiles import Tile, over_edges, read, write

State: TypeAlias = Blocks


class Walk(NamedTuple):
    """Row `r` owns positions `offsets[r]:offsets[r + 1]`. `partials` holds each chunk's state."""

    offsets: Pointer
    partials: Pointer
    state_size: Static
    in_chunks: Static


class Span(NamedTuple):
    """The `count` edges that a program takes from each row; every field is `[1, rows, 1]`.

    They start at position `first`, and after `head` of them skip `chunks` whole chunks, the first
    of which is `chunk`. In the first launch, `chunk` is the one being reduced.
    """

    row: Block
    live: Block
    first: Block
    count: Block
    head: Block
    chunk: Block
    chunks: Block


def launch_walk(
    kernel: Any,
    offsets: Tensor,
    positions: int,
    state_size: int,
    tiling: Tiling,
    *arguments: Any,
    grid: tuple[int, int] | None = None,
) -> None:
    """Run `kernel(rows, walk, tiling, *arguments)` on the chunks, and then on the rows."""
    rows, chunks = offsets.shape[0] - 1, positions // tiling.chunk.value
    partials = offsets.new_empty(chunks, state_size, tiling.channels.value, dtype=torch.float32)
    for in_chunks, count in ((True, chunks), (False, rows)):
        if count:
            programs = grid or (triton.cdiv(count, tiling.rows.value), tiling.channel_tiles)
            walk = Walk(offsets, partials, tl.constexpr(state_size), tl.constexpr(in_chunks))
            launch(kernel, programs, offsets.device, rows, walk, tiling, *arguments)


@inlined
def owner(offsets: Pointer, rows: Block, position: Block) -> Block:
    """The row that owns each position."""
    low = position * 0
    width = rows
    while width > 1:
        half = width // 2
        low = tl.where(tl.load(offsets + low + half) <= position, low + half, low)
        width -= half
    return low


@inlined
def count_spans(rows: Block, walk: Walk, tiling: Tiling) -> Block:
    count = rows.to(tl.int64)
    if walk.in_chunks:
        count = tl.load(walk.offsets + rows) // tiling.chunk
    return (count + (tiling.rows - 1)) // tiling.rows


@inlined
def span_at(number: Block, rows: Block, walk: Walk, tiling: Tiling) -> Span:
    index = number.to(tl.int64) * tiling.rows + tl.arange(0, tiling.rows)[None, :, None]
    if walk.in_chunks:
        first = index * tiling.chunk
        row = owner(walk.offsets, rows, first)
        live = first + tiling.chunk <= tl.load(walk.offsets + row + 1)
        count = live.to(tl.int32) * tiling.chunk
        span = Span(row, live, first, count, count, index, index * 0)
    else:
        live = index < rows
        first = tl.load(walk.offsets + index, live, 0)
        last = tl.load(walk.offsets + index + 1, live, 0)
        chunk = (first + (tiling.chunk - 1)) // tiling.chunk
        chunks = tl.maximum(last // tiling.chunk - chunk, 0)
        count = (last - first - chunks * tiling.chunk).to(tl.int32)
        head = (chunk * tiling.chunk - first).to(tl.int32)
        span = Span(index, live, first, count, head, chunk, chunks)
    return span


@inlined
def degree_of(span: Span, tiling: Tiling) -> Block:
    return (span.count + span.chunks * tiling.chunk).to(tl.float32)


@inlined
def next_edges(span: Span, done: Block, tiling: Tiling) -> tuple[Block, Block]:
    """The positions of the edges after the first `done`, and which of them exist."""
    step = done + tl.arange(0, tiling.edges)[:, None, None]
    skipped = tl.where(step >= span.head, span.chunks * tiling.chunk, 0)
    return span.first + step + skipped, step < span.count


@inlined
def empty_state(size: Static, tiling: Tiling) -> State:
    state: State = ()
    for _ in tl.static_range(size):
        state += (tl.full((1, tiling.rows, tiling.lanes), 0.0, tl.float32),)
    return state


@inlined
def add_up(state: State, block: State, unused: Block) -> State:
    """Absorbs a block of states that are plain sums."""
    totals: State = ()
    for index in tl.static_range(len(state)):
        totals += (state[index] + over_edges(block[index]),)
    return totals


@inlined
def settle(
    state: State,
    absorb: Static,
    parameter: Block,
    span: Span,
    walk: Walk,
    tile: Tile,
    tiling: Tiling,
) -> State:
    """A chunk leaves its state behind; a row absorbs those of its chunks."""
    if walk.in_chunks:
        for index in tl.static_range(walk.state_size):
            at = span.chunk * walk.state_size + index
            write(walk.partials, at, span.live, tile, state[index])
    else:
        most = tl.max(span.chunks)
        done = most * 0
        while done < most:
            step = done + tl.arange(0, tiling.edges)[:, None, None]
            block: State = ()
            for index in tl.static_range(walk.state_size):
                at = (span.chunk + step) * walk.state_size + index
                block += (read(walk.partials, at, step < span.chunks, tile),)
            state = absorb(state, block, parameter)
            done += tiling.edges
    return state
