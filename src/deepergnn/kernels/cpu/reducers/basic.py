"""Sum, max and min, and what the other reducers inherit."""

from typing import Any, NamedTuple, TypeAlias

from deepergnn.kernels.cpu.runtime.buffer import Buffer, Tile
from deepergnn.kernels.cpu.runtime.compiler import inlined_methods
from deepergnn.kernels.cpu.runtime.vector import Vector, is_nan, splat, where

State: TypeAlias = Any


@inlined_methods
class Reducer(NamedTuple):
    """`parameters` is `[channels]` or `[1]`: t, p, or for `Extreme` the sign."""

    parameters: Buffer
    num_coefficients: int
    num_kept: int

    def parameter(self, tile: Tile) -> Vector:
        if self.parameters.columns > 1:
            return self.parameters[0, tile]
        return splat(self.parameters[0]) if self.parameters.present else splat(0.0)

    def keep(self, state: State, kept: Buffer, row: int, tile: Tile) -> None:
        pass

    def unsafe(self, state: State, parameter: Vector, addend: Vector) -> Vector:
        return splat(0.0)


@inlined_methods
class Sum(Reducer):
    def single(self, message: Vector, unused: Vector) -> State:
        return message

    def merge(self, a: State, b: State, unused: Vector) -> State:
        return a + b

    def result(self, total: State, unused: Vector, degree: int) -> Vector:
        return total

    def coefficients(self, total: State, unused: Vector, degree: int, grad: Vector) -> Any:
        return (grad,)

    def message_grad(
        self, message: Vector, unused: Vector, saved: Buffer, row: int, tile: Tile
    ) -> tuple[Vector, Vector]:
        return saved[row, tile], splat(0.0)


@inlined_methods
class Extreme(Reducer):
    """Max for a sign of 1, min for −1. The state is the best message and how many tie for it."""

    def single(self, message: Vector, sign: Vector) -> State:
        return message, splat(1.0)

    def merge(self, a: State, b: State, sign: Vector) -> State:
        (best_a, ties_a), (best_b, ties_b) = a, b
        b_wins = (sign * best_b > sign * best_a) | is_nan(best_b)
        ties = where(b_wins, ties_b, ties_a + where(best_a == best_b, ties_b, 0.0))
        return where(b_wins, best_b, best_a), ties

    def result(self, state: State, sign: Vector, degree: int) -> Vector:
        return state[0]

    def keep(self, state: State, kept: Buffer, row: int, tile: Tile) -> None:
        kept[row, tile], kept[row + 1, tile] = state

    def restore(self, result: Vector, kept: Buffer, row: int, tile: Tile) -> State:
        return kept[row, tile], kept[row + 1, tile]

    def coefficients(self, state: State, sign: Vector, degree: int, grad: Vector) -> Any:
        best, ties = state
        return best, grad / ties

    def message_grad(
        self, message: Vector, sign: Vector, saved: Buffer, row: int, tile: Tile
    ) -> tuple[Vector, Vector]:
        best, share = saved[row, tile], saved[row + 1, tile]
        return where(is_nan(best), best, where(message == best, share, 0.0)), splat(0.0)
