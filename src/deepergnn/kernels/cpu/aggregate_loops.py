"""The loops of an aggregation, shared by every reducer and every form of edge features.

The forward pass walks the receivers. The backward pass finds each receiver's coefficients and then
walks the senders, so no two tasks write to the same row.
"""

from typing import Any, NamedTuple

from numpy import float32

from deepergnn.kernels.cpu.reducers.basic import State
from deepergnn.kernels.cpu.runtime.buffer import Buffer, Tile, prefetch, tile_at, within
from deepergnn.kernels.cpu.runtime.compiler import inlined
from deepergnn.kernels.cpu.runtime.vector import (
    LANES,
    Vector,
    at_least,
    at_most,
    lane_sum,
    splat,
    where,
)

_LOOKAHEAD = 16  # edges between asking for a row and reading it
_RUN = 512  # edges summed apart before joining the total, so that a hub's rounding stays small


class Walk(NamedTuple):
    """An `Adjacency`, shared out between tasks."""

    offsets: Buffer
    neighbours: Buffer
    edge_ids: Buffer
    tasks: int


class Messages(NamedTuple):
    x: Buffer
    edges: Any
    low: float
    high: float
    eps: float


class Results(NamedTuple):
    """out = addend + scale · result. `kept` is `[receivers, num_kept, channels]`."""

    scale: Buffer
    addend: Buffer
    out: Buffer
    kept: Buffer


class Coefficients(NamedTuple):
    """`saved` is `[receivers, num_coefficients, channels]`, made from the gradient of out."""

    grad: Buffer
    saved: Buffer
    scale_grad: Buffer


@inlined
def _first_row(walk: Walk, task: int) -> int:
    """Tasks get equal shares of edges plus rows."""
    low, high = 0, walk.offsets.columns - 1
    wanted = (walk.offsets[high] + high) * task // walk.tasks
    while low < high:
        middle = (low + high) >> 1
        if walk.offsets[middle] + middle < wanted:
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def _ahead(walk: Walk, position: int) -> int:
    return min(position + _LOOKAHEAD, int(walk.neighbours.columns) - 1)


@inlined
def _activate(messages: Messages, joined: Vector) -> Vector:
    return at_most(at_least(joined, messages.low), messages.high) + messages.eps


@inlined
def _message(walk: Walk, messages: Messages, position: int, tile: Tile) -> Vector:
    ahead = _ahead(walk, position)
    prefetch(messages.x, (walk.neighbours[ahead], tile))
    messages.edges.fetch(walk.edge_ids[ahead], tile)
    sent = messages.x[walk.neighbours[position], tile]
    return _activate(messages, messages.edges.join(sent, walk.edge_ids[position], tile))


@inlined
def _reduce(
    walk: Walk, messages: Messages, reducer: Any, parameter: Vector, row: int, tile: Tile
) -> State:
    """The state of a receiver that has at least one edge."""
    first, last = walk.offsets[row], walk.offsets[row + 1]
    state = reducer.single(splat(1.0), parameter)  # replaced by the first run
    start = first
    while start < last:
        stop = min(start + _RUN, last)
        messages.edges.fetch_run(walk.edge_ids, start, stop, tile)
        run = reducer.single(_message(walk, messages, start, tile), parameter)
        for position in range(start + 1, stop):
            single = reducer.single(_message(walk, messages, position, tile), parameter)
            run = reducer.merge(run, single, parameter)
        state = run if start == first else reducer.merge(state, run, parameter)
        start = stop
    return state


@inlined
def reduce_receivers(
    task: int, incoming: Walk, messages: Messages, reducer: Any, results: Results, unsafe: Buffer
) -> None:
    """`unsafe[0]` is set if a result cannot be trusted, and every task then gives up."""
    scale, addend, out, kept = results
    for row in range(_first_row(incoming, task), _first_row(incoming, task + 1)):
        if unsafe[0]:
            return
        degree = incoming.offsets[row + 1] - incoming.offsets[row]
        factor = scale[row] if scale.present else float32(1)
        doubts = splat(0.0)
        for start in range(0, out.columns, LANES):
            tile = tile_at(start, out.columns)
            value = addend[row, tile] if addend.present else splat(0.0)
            if degree > 0:
                parameter = reducer.parameter(tile)
                state = _reduce(incoming, messages, reducer, parameter, row, tile)
                doubts += within(tile, reducer.unsafe(state, parameter, value * (1 / factor)))
                if kept.present:
                    reducer.keep(state, kept, row * reducer.num_kept, tile)
                value += reducer.result(state, parameter, degree) * factor
            out[row, tile] = value
        if lane_sum(doubts) > 0:
            unsafe[0] = 1


@inlined
def states_of_senders(task: int, tasks: int, messages: Messages, reducer: Any, out: Buffer) -> None:
    """With no edge features a message is the sender's own, so its state is made once."""
    for row in range(out.rows * task // tasks, out.rows * (task + 1) // tasks):
        for start in range(0, out.columns, LANES):
            tile = tile_at(start, out.columns)
            message = _activate(messages, messages.x[row, tile])
            out[row, tile] = reducer.single(message, reducer.parameter(tile))


@inlined
def _save_coefficients(
    reducer: Any, state: State, degree: int, scale: Buffer, into: Coefficients, row: int, tile: Tile
) -> None:
    parameter, grad = reducer.parameter(tile), into.grad[row, tile]
    if into.scale_grad.present:
        products = grad * reducer.result(state, parameter, degree)
        into.scale_grad[row] += lane_sum(within(tile, products))
    if scale.present:
        grad *= scale[row]
    coefficients = reducer.coefficients(state, parameter, degree, grad)
    for index in range(reducer.num_coefficients):
        into.saved[row * reducer.num_coefficients + index, tile] = coefficients[index]


@inlined
def coefficients_from_edges(
    task: int, incoming: Walk, messages: Messages, reducer: Any, scale: Buffer, into: Coefficients
) -> None:
    for row in range(_first_row(incoming, task), _first_row(incoming, task + 1)):
        degree = incoming.offsets[row + 1] - incoming.offsets[row]
        for start in range(0, into.grad.columns if degree > 0 else 0, LANES):
            tile = tile_at(start, into.grad.columns)
            state = _reduce(incoming, messages, reducer, reducer.parameter(tile), row, tile)
            _save_coefficients(reducer, state, degree, scale, into, row, tile)


@inlined
def coefficients_from_kept(
    task: int, incoming: Walk, reducer: Any, results: Results, into: Coefficients
) -> None:
    """`out` is absent for a reducer that restores its state without the result."""
    scale, addend, out, kept = results
    rows, channels = into.grad.rows, into.grad.columns
    for row in range(rows * task // incoming.tasks, rows * (task + 1) // incoming.tasks):
        degree = incoming.offsets[row + 1] - incoming.offsets[row]
        for start in range(0, channels if degree > 0 else 0, LANES):
            tile = tile_at(start, channels)
            result = splat(0.0)
            if out.present:
                result = out[row, tile] - addend[row, tile] if addend.present else out[row, tile]
                result = result / scale[row] if scale.present else result
            state = reducer.restore(result, kept, row * reducer.num_kept, tile)
            _save_coefficients(reducer, state, degree, scale, into, row, tile)


@inlined
def gather_gradients(
    task: int,
    outgoing: Walk,
    messages: Messages,
    reducer: Any,
    saved: Buffer,
    addend: Buffer,
    x_grad: Buffer,
    parameter_grads: Buffer,
) -> None:
    edges, width = messages.edges, reducer.num_coefficients
    for row in range(_first_row(outgoing, task), _first_row(outgoing, task + 1)):
        last = outgoing.offsets[row + 1]
        for start in range(0, x_grad.columns, LANES):
            tile = tile_at(start, x_grad.columns)
            parameter = reducer.parameter(tile)
            sent = messages.x[row, tile]
            total = addend[row, tile] if addend.present else splat(0.0)
            first = outgoing.offsets[row]
            while first < last:
                stop = min(first + _RUN, last)
                edges.fetch_run(outgoing.edge_ids, first, stop, tile)
                run, parameter_run = splat(0.0), splat(0.0)
                for position in range(first, stop):
                    ahead = _ahead(outgoing, position)
                    for index in range(width):
                        prefetch(saved, (outgoing.neighbours[ahead] * width + index, tile))
                    edges.fetch(outgoing.edge_ids[ahead], tile)

                    edge, receiver = outgoing.edge_ids[position], outgoing.neighbours[position]
                    joined = edges.join(sent, edge, tile)
                    grad, parameter_grad = reducer.message_grad(
                        _activate(messages, joined), parameter, saved, receiver * width, tile
                    )
                    grad = where((joined <= messages.low) | (joined > messages.high), 0.0, grad)
                    run += edges.join_grad(task, grad, sent, edge, tile)
                    parameter_run += parameter_grad
                total += run
                if parameter_grads.present:
                    parameter_grads[task, tile] += parameter_run
                first = stop
            x_grad[row, tile] = total
