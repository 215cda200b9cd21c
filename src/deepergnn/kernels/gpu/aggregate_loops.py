"""The loops of an aggregation, shared by every reducer and every form of edge features.

The forward pass walks the receivers. The backward pass does so again, for their coefficients, and
then walks the senders, so no two programs write to the same row.
"""

from typing import NamedTuple

import triton.language as tl

from deepergnn.kernels.gpu.edges import Edges, feature
from deepergnn.kernels.gpu.reducers.basic import Reducer
from deepergnn.kernels.gpu.runtime.programs import (
    Block,
    Blocks,
    Pointer,
    Static,
    Tiling,
    inlined,
    kernel,
)
from deepergnn.kernels.gpu.runtime.tiles import (
    Tile,
    over_channels,
    over_rows,
    per_channel,
    read,
    tile_at,
    write,
)
from deepergnn.kernels.gpu.runtime.walk import (
    Span,
    State,
    Walk,
    add_up,
    count_spans,
    degree_of,
    empty_state,
    next_edges,
    settle,
    span_at,
)


class Messages(NamedTuple):
    """`neighbours` and `edge_ids` go by position. `parameter` is `[channels]`: t, p or a sign."""

    neighbours: Pointer
    edge_ids: Pointer
    x: Pointer
    parameter: Pointer
    low: float
    high: float
    eps: float


class Results(NamedTuple):
    """out = addend + scale · result.

    Given the `grad` of out, what is written is `saved`, `[receivers, coefficients, channels]`, and
    `scale_grads`, `[receivers, channel tiles]`.
    """

    scale: Pointer = None
    addend: Pointer = None
    out: Pointer = None
    grad: Pointer = None
    saved: Pointer = None
    scale_grads: Pointer = None


class Gathering(NamedTuple):
    """Each row of `out` gets its `addend`, and the gradients that its edges send back.

    Attributes:
        senders: By position, where the rows are not the senders themselves.
        sums: `[2, programs, num_sums, channels]`: the gradient of the parameter, and then that of
            each row of a dense matrix, summed by each program of the two launches.
    """

    saved: Pointer
    senders: Pointer
    addend: Pointer
    out: Pointer
    sums: Pointer
    num_sums: Static


@inlined
def _listed(indices: Pointer, position: Block, live: Block) -> Block:
    return tl.load(indices + position, live, 0).to(tl.int64)


@inlined
def _activate(messages: Messages, joined: Block) -> Block:
    """`where` lets a NaN through."""
    floored = tl.where(joined <= messages.low, messages.low, joined)
    return tl.where(floored > messages.high, messages.high, floored) + messages.eps


@kernel
def reduce_receivers(
    rows: Block,
    walk: Walk,
    tiling: Tiling,
    messages: Messages,
    edges: Edges,
    reducer: Reducer,
    results: Results,
) -> None:
    tile = tile_at(tl.program_id(1), tiling)
    span = span_at(tl.program_id(0), rows, walk, tiling)
    parameter = per_channel(messages.parameter, tile, 1.0)
    state = empty_state(reducer.state_size, tiling)
    longest = tl.max(span.count)
    done = 0
    while done < longest:
        position, live = next_edges(span, done, tiling)
        sent = read(messages.x, _listed(messages.neighbours, position, live), live, tile)
        joined = edges.join(edges, sent, _listed(messages.edge_ids, position, live), live, tile)
        state = reducer.absorb(state, reducer.single(_activate(messages, joined), live), parameter)
        done += tiling.edges
    state = settle(state, reducer.absorb, parameter, span, walk, tile, tiling)
    if not walk.in_chunks:
        _write_results(state, parameter, reducer, results, span, tile, tiling)


@inlined
def _write_results(
    state: State,
    parameter: Block,
    reducer: Reducer,
    results: Results,
    span: Span,
    tile: Tile,
    tiling: Tiling,
) -> None:
    result = tl.where(degree_of(span, tiling) > 0, reducer.result(state, parameter), 0.0)
    factor = span.live.to(tl.float32)
    if results.scale is not None:
        factor = tl.load(results.scale + span.row, span.live, 0.0)
    if results.grad is None:
        value = result * factor
        if results.addend is not None:
            value += read(results.addend, span.row, span.live, tile)
        write(results.out, span.row, span.live, tile, value)
    else:
        grad = read(results.grad, span.row, span.live, tile)
        if results.scale_grads is not None:
            at = results.scale_grads + span.row * tl.num_programs(1) + tl.program_id(1)
            tl.store(at, over_channels(grad * result, tile), span.live)
        coefficients = reducer.coefficients(state, parameter, grad * factor)
        for index in tl.static_range(reducer.num_coefficients):
            row = span.row * reducer.num_coefficients + index
            write(results.saved, row, span.live, tile, coefficients[index])


@inlined
def _edge_grads(
    messages: Messages,
    reducer: Reducer,
    saved: Pointer,
    parameter: Block,
    joined: Block,
    position: Block,
    live: Block,
    tile: Tile,
) -> tuple[Block, Block]:
    """The gradient of `joined`, and each edge's share of the parameter's."""
    first = _listed(messages.neighbours, position, live) * reducer.num_coefficients
    coefficients: Blocks = ()
    for index in tl.static_range(reducer.num_coefficients):
        coefficients += (read(saved, first + index, live, tile),)
    grad, share = reducer.message_grad(_activate(messages, joined), parameter, coefficients)
    blocked = (joined <= messages.low) | (joined > messages.high)
    return tl.where(live & ~blocked, grad, 0.0), tl.where(live, share, 0.0)


@kernel
def gather_gradients(
    rows: Block,
    walk: Walk,
    tiling: Tiling,
    messages: Messages,
    edges: Edges,
    reducer: Reducer,
    into: Gathering,
    first_tile: Block,
) -> None:
    """A program takes many spans, so that there are few copies of the sums."""
    tile = tile_at(first_tile + tl.program_id(1), tiling)
    parameter = per_channel(messages.parameter, tile, 1.0)
    sums = empty_state(into.num_sums, tiling)
    spans = count_spans(rows, walk, tiling)
    number = tl.program_id(0).to(tl.int64)
    while number < spans:
        span = span_at(number, rows, walk, tiling)
        if into.senders is None:
            own = read(messages.x, span.row, span.live, tile)
        total = empty_state(1, tiling)
        longest = tl.max(span.count)
        done = 0
        while done < longest:
            position, live = next_edges(span, done, tiling)
            if into.senders is None:
                sent = own
            else:
                sent = read(messages.x, _listed(into.senders, position, live), live, tile)
            edge = _listed(messages.edge_ids, position, live)
            joined = edges.join(edges, sent, edge, live, tile)
            grad, share = _edge_grads(
                messages, reducer, into.saved, parameter, joined, position, live, tile
            )
            terms: Blocks = (share,)
            for row in tl.static_range(into.num_sums - 1):
                terms += (grad * feature(edges, edge, live, row),)
            sums = add_up(sums, terms, parameter)
            total = add_up(
                total, (edges.join_grad(edges, grad, sent, edge, live, tile),), parameter
            )
            done += tiling.edges
        value = settle(total, add_up, parameter, span, walk, tile, tiling)[0]
        if not walk.in_chunks:
            if into.addend is not None:
                value += read(into.addend, span.row, span.live, tile)
            write(into.out, span.row, span.live, tile, value)
        number += tl.num_programs(0)
    if into.sums is not None:
        copy = tl.program_id(0).to(tl.int64)
        if walk.in_chunks:
            copy += tl.num_programs(0)
        for index in tl.static_range(into.num_sums):
            write(
                into.sums, copy * into.num_sums + index, tile.inside, tile, over_rows(sums[index])
            )
