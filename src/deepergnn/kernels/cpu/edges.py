"""The forms of edge features. Each joins an edge to its sender's row, in registers.

`join` gives the message before its clamp. `join_grad` takes that value's gradient, records the
edge's own, and returns the sender's. An edge belongs to one task, so it writes its own gradient
freely; a matrix's gradient is summed in one copy a task.
"""

from typing import NamedTuple

from deepergnn.kernels.cpu.runtime.buffer import Buffer, Tile, prefetch, within
from deepergnn.kernels.cpu.runtime.compiler import inlined_methods
from deepergnn.kernels.cpu.runtime.vector import Vector, lane_sum, multiply_add

_CACHED_VALUES = 1 << 23  # more features than this come from main memory


class Edges(NamedTuple):
    """The fields of every form. `columns` is `features.columns`, compiled in."""

    features: Buffer
    columns: int
    matrix: Buffer
    features_grad: Buffer
    matrix_grads: Buffer


@inlined_methods
class NoEdges(Edges):
    def fetch_run(self, ids: Buffer, first: int, stop: int, tile: Tile) -> None:
        pass

    def fetch(self, edge: int, tile: Tile) -> None:
        pass

    def join(self, x: Vector, edge: int, tile: Tile) -> Vector:
        return x

    def join_grad(self, task: int, grad: Vector, x: Vector, edge: int, tile: Tile) -> Vector:
        return grad


@inlined_methods
class FullEdges(Edges):
    def fetch_run(self, ids: Buffer, first: int, stop: int, tile: Tile) -> None:
        pass

    def fetch(self, edge: int, tile: Tile) -> None:
        prefetch(self.features, (edge, tile))

    def join(self, x: Vector, edge: int, tile: Tile) -> Vector:
        return x + self.features[edge, tile]

    def join_grad(self, task: int, grad: Vector, x: Vector, edge: int, tile: Tile) -> Vector:
        if self.features_grad.present:
            self.features_grad[edge, tile] = grad
        return grad


@inlined_methods
class _NarrowEdges(Edges):
    def fetch_run(self, ids: Buffer, first: int, stop: int, tile: Tile) -> None:
        """Asked for in a tight loop, scattered features overlap their page-table walks."""
        if tile.start == 0 and self.features.rows * self.columns > _CACHED_VALUES:
            for position in range(first, stop):
                prefetch(self.features, ids[position] * self.columns)

    def fetch(self, edge: int, tile: Tile) -> None:
        prefetch(self.features, edge * self.columns)


@inlined_methods
class DenseEdges(_NarrowEdges):
    def join(self, x: Vector, edge: int, tile: Tile) -> Vector:
        if self.matrix.rows > self.columns:
            x += self.matrix[self.columns, tile]
        for column in range(self.columns):
            feature = self.features[edge * self.columns + column]
            x = multiply_add(feature, self.matrix[column, tile], x)
        return x

    def join_grad(self, task: int, grad: Vector, x: Vector, edge: int, tile: Tile) -> Vector:
        first = task * self.matrix.rows
        if self.matrix_grads.present:
            if self.matrix.rows > self.columns:
                self.matrix_grads[first + self.columns, tile] += grad
            for column in range(self.columns):
                feature = self.features[edge * self.columns + column]
                total = self.matrix_grads[first + column, tile]
                self.matrix_grads[first + column, tile] = multiply_add(feature, grad, total)
        if self.features_grad.present:
            for column in range(self.columns):
                products = within(tile, grad * self.matrix[column, tile])
                self.features_grad[edge, column] += lane_sum(products)
        return grad


@inlined_methods
class TableEdges(_NarrowEdges):
    def join(self, x: Vector, edge: int, tile: Tile) -> Vector:
        for column in range(self.columns):
            x += self.matrix[self.features[edge * self.columns + column], tile]
        return x

    def join_grad(self, task: int, grad: Vector, x: Vector, edge: int, tile: Tile) -> Vector:
        if self.matrix_grads.present:
            for column in range(self.columns):
                row = task * self.matrix.rows + self.features[edge * self.columns + column]
                self.matrix_grads[row, tile] += grad
        return grad


@inlined_methods
class WeightedEdges(_NarrowEdges):
    def join(self, x: Vector, edge: int, tile: Tile) -> Vector:
        return x * self.features[edge]

    def join_grad(self, task: int, grad: Vector, x: Vector, edge: int, tile: Tile) -> Vector:
        if self.features_grad.present:
            self.features_grad[edge] += lane_sum(within(tile, grad * x))
        return grad * self.features[edge]


FORMS = {
    "none": NoEdges,
    "full": FullEdges,
    "dense": DenseEdges,
    "table": TableEdges,
    "weight": WeightedEdges,
}
