"""Compares a back end's kernels with the reference on a small graph, gradients included."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from deepergnn.graph import Graph
from deepergnn.kernels.reference.aggregate import aggregate
from deepergnn.kernels.reference.group_norm import group_norm
from deepergnn.kernels.reference.layer_norm import layer_norm
from deepergnn.kernels.spec import Activation, AggregationSpec, Members, NormOperands, Operands

Variant = tuple[Any, ...]  # An operator's name; for `aggregate`, its reduction and edge form too.
_Grads = Sequence[Tensor | None]

_NODES, _EDGES, _CHANNELS = 20, 800, 40
_EPS, _TOLERANCE = 1e-2, 1e-3


def check_kernels(kernels: Any, device: torch.device, variant: Variant) -> None:
    """Raise if they disagree. A new thread is outside the caller's autocast, tracing and hooks."""
    name, *options = variant
    with ThreadPoolExecutor(1) as thread:
        thread.submit(getattr(_Trial(kernels, device), name), *options).result()


class _Trial:
    def __init__(self, kernels: Any, device: torch.device) -> None:
        self._kernels, self._device = kernels, device
        self._generator = torch.Generator("cpu").manual_seed(0)

    def _indices(self, count: int, *shape: int) -> Tensor:
        return torch.randint(count, shape, generator=self._generator, dtype=torch.int32)

    def _numbers(self, *shape: int) -> Tensor:
        """Multiples of 1/8, whose sums are exact, so that ties are the same in any precision."""
        return ((self._indices(24, *shape) - 8) / 8).double().requires_grad_()

    def _moved(self, *values: Any) -> Any:
        def move(tensor: Tensor) -> Tensor:
            dtype = torch.float32 if tensor.is_floating_point() else None
            return tensor.detach().to(self._device, dtype)

        return tree_map_only(Tensor, move, values)

    def _compare(
        self, out: Tensor, backward: Callable[[Tensor], _Grads], expected: Tensor, inputs: _Grads
    ) -> None:
        upstream = self._numbers(*expected.shape)
        expected.backward(upstream)
        pairs = zip(backward(*self._moved(upstream)), inputs, strict=False)
        grads = [(got, value.grad) for got, value in pairs if value is not None]
        for got, wanted in [(out, expected), *grads]:
            if wanted is not None:
                assert got is not None
                error = (got.cpu() - wanted).abs().max() / wanted.abs().max().clamp(min=1)
                if not error < _TOLERANCE:
                    raise ArithmeticError(f"a result is off by {error:.2g} of its size")

    def aggregate(self, reduction: Any, form: Any) -> None:
        edge_index = self._indices(_NODES, 2, _EDGES)
        edge_index[0, :600] = edge_index[1, 200:] = 0  # hubs, whose edges are split
        graph = Graph(edge_index, _NODES)
        columns = {"full": _CHANNELS, "weight": 1}.get(form, 2)
        features = (
            self._indices(3, _EDGES, 2) if form == "table" else self._numbers(_EDGES, columns)
        )
        operands = Operands(
            self._numbers(_NODES, _CHANNELS),
            None if form == "none" else features,
            self._numbers(3, _CHANNELS) if form in ("dense", "table") else None,
            None if reduction in ("sum", "max", "min") else self._numbers(1),
            self._numbers(_NODES),
        )
        spec = AggregationSpec(reduction, form, low=0.0, eps=0.125, add_self=True)
        wanted = [operand is not None and operand.requires_grad for operand in operands]
        kernels = self._kernels.aggregate
        moved, incoming, outgoing = self._moved(operands, graph.incoming, graph.outgoing)
        forward = kernels.aggregate(moved, incoming, spec, True)
        saved = forward, moved, incoming, outgoing, spec, wanted
        expected = aggregate(operands, graph.incoming, spec)
        self._compare(
            forward.out, lambda grad: kernels.aggregate_backward(grad, *saved), expected, operands
        )

    def _norm_inputs(self) -> tuple[NormOperands, Activation]:
        vectors = (self._numbers(_CHANNELS) for _ in range(3))
        operands = NormOperands(self._numbers(300, _CHANNELS), *vectors)
        # No ReLU: a value within rounding of its kink would look like a fault.
        return operands, Activation(False, 0.25, torch.tensor(7))

    def group_norm(self) -> None:
        operands, activation = self._norm_inputs()
        members = Members(torch.tensor([0, 280, 300]), torch.arange(300, dtype=torch.int32).flip(0))
        kernels, moved = self._kernels.group_norm, self._moved(operands, members, activation)
        out, statistics = kernels.group_norm(*moved[:2], _EPS, moved[2])
        expected = group_norm(operands, members, _EPS, activation)[0]
        self._compare(
            out,
            lambda grad: kernels.group_norm_backward(grad, statistics, *moved),
            expected,
            operands,
        )

    def layer_norm(self) -> None:
        (x, weight, bias, *_), activation = self._norm_inputs()
        kernels, moved = self._kernels.layer_norm, self._moved(x, weight, bias, _EPS, activation)
        self._compare(
            kernels.layer_norm(*moved),
            lambda grad: kernels.layer_norm_backward(grad, *moved),
            layer_norm(x, weight, bias, _EPS, activation),
            (x, weight, bias),
        )
