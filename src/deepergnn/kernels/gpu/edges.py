"""The forms of edge features. Each joins an edge to its sender's row, in registers.

`join` gives the message before its clamp, with the same bits in every kernel, since max finds its
ties by comparing them. `join_grad` takes that value's gradient, records the edge's own, and returns
the sender's.
"""

import math
from typing import NamedTuple

import triton.language as tl

from deepergnn.kernels.gpu.runtime.programs import Block, Pointer, Static, inlined
from deepergnn.kernels.gpu.runtime.tiles import Tile, over_channels, per_channel, read, write

_NAN = tl.constexpr(math.nan)


class Edges(NamedTuple):
    """`features` has `columns` columns, and `matrix` has `matrix_rows` rows."""

    join: Static
    join_grad: Static
    features: Pointer
    columns: Static
    matrix: Pointer
    matrix_rows: Static
    features_grad: Pointer


@inlined
def feature(edges: Edges, edge: Block, live: Block, column: Static) -> Block:
    """`[edges, rows, 1]`. A column past the last is the 1 that multiplies a bias."""
    if column < edges.columns:
        value = tl.load(edges.features + edge * edges.columns + column, live, 0)
    else:
        value = live.to(tl.float32)
    return value


@inlined
def _add_to_feature(
    edges: Edges, edge: Block, live: Block, column: Static, products: Block, tile: Tile
) -> None:
    """Tiles of channels are launched in turn when this is wanted, so the order is fixed."""
    at = edges.features_grad + edge * edges.columns + column
    tl.atomic_add(at, over_channels(products, tile), live, sem="relaxed")


@inlined
def _unchanged(edges: Edges, x: Block, edge: Block, live: Block, tile: Tile) -> Block:
    return x


@inlined
def _passed_on(edges: Edges, grad: Block, x: Block, edge: Block, live: Block, tile: Tile) -> Block:
    return grad


@inlined
def _join_full(edges: Edges, x: Block, edge: Block, live: Block, tile: Tile) -> Block:
    return x + read(edges.features, edge, live, tile)


@inlined
def _full_grad(edges: Edges, grad: Block, x: Block, edge: Block, live: Block, tile: Tile) -> Block:
    if edges.features_grad is not None:
        write(edges.features_grad, edge, live, tile, grad)
    return grad


@inlined
def _join_dense(edges: Edges, x: Block, edge: Block, live: Block, tile: Tile) -> Block:
    for row in tl.static_range(edges.matrix_rows):
        weights = per_channel(edges.matrix + row * tile.width, tile, 0.0)
        value, weights = tl.broadcast(feature(edges, edge, live, row), weights)
        x = tl.fma(value, weights, tl.broadcast_to(x, value.shape))
    return x


@inlined
def _dense_grad(edges: Edges, grad: Block, x: Block, edge: Block, live: Block, tile: Tile) -> Block:
    if edges.features_grad is not None:
        for column in tl.static_range(edges.columns):
            weights = per_channel(edges.matrix + column * tile.width, tile, 0.0)
            _add_to_feature(edges, edge, live, column, grad * weights, tile)
    return grad


@inlined
def _join_table(edges: Edges, x: Block, edge: Block, live: Block, tile: Tile) -> Block:
    """A row that the table lacks is not read, and gives NaN."""
    for column in tl.static_range(edges.columns):
        row = feature(edges, edge, live, column).to(tl.int64)
        exists = (row >= 0) & (row < edges.matrix_rows)
        x = tl.where(exists, x + read(edges.matrix, row, live & exists, tile), _NAN)
    return x


@inlined
def _join_weight(edges: Edges, x: Block, edge: Block, live: Block, tile: Tile) -> Block:
    return x * feature(edges, edge, live, 0)


@inlined
def _weight_grad(
    edges: Edges, grad: Block, x: Block, edge: Block, live: Block, tile: Tile
) -> Block:
    if edges.features_grad is not None:
        _add_to_feature(edges, edge, live, 0, grad * x, tile)
    return grad * feature(edges, edge, live, 0)


FORMS = {
    "none": (_unchanged, _passed_on),
    "full": (_join_full, _full_grad),
    "dense": (_join_dense, _dense_grad),
    "table": (_join_table, _passed_on),
    "weight": (_join_weight, _weight_grad),
}
