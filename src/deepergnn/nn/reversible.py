"""Blocks whose input can be rebuilt from their output, after RevGNN (Li et al. 2021).

The channels are two halves, and each branch adds a function of one half to the other. The
backward pass subtracts the same value again, so no activation is kept.

The halves are carried in float64. Adding a float32 value to them is then exact, or so nearly that
each branch sees the same bits in both passes, and rounding does not build up with depth.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from deepergnn.graph import Graph
from deepergnn.kernels.spec import Activation
from deepergnn.nn.fusion import normalise
from deepergnn.nn.replay import Snapshot
from deepergnn.ops.dispatch import is_plain_eager
from deepergnn.ops.groups import GraphOfRow
from deepergnn.ops.normalisation import draw_activation


class _Call(NamedTuple):
    """Everything but tensors with gradients. An activation holds its branch's dropout seed."""

    graph: Graph
    batch: GraphOfRow
    activations: list[Activation]
    dtype: torch.dtype


class Branch(nn.Module):
    """Norm, ReLU, dropout and a convolution, on half of the channels."""

    def __init__(self, conv: nn.Module, norm: nn.Module | None) -> None:
        super().__init__()
        self.conv, self.norm = conv, norm

    def forward(self, half: Tensor, edge_attr: Tensor | None, call: _Call, index: int) -> Tensor:
        h = normalise(self.norm, half, call.batch, call.activations[index])
        return self.conv(h, call.graph, edge_attr, batch=call.batch)  # type: ignore[no-any-return]


def _halves(x: Tensor) -> list[Tensor]:
    carried = torch.float32 if x.device.type == "mps" else torch.float64  # MPS has no float64
    return [
        half.to(carried, copy=True, memory_format=torch.contiguous_format) for half in x.chunk(2, 1)
    ]


class ReversibleStack(nn.Module):
    """Two branches a layer. `keep_activations` gives the same result by ordinary autograd."""

    def __init__(self, branches: Sequence[Branch], dropout: float) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)
        self.dropout = dropout
        self.keep_activations = False

    def run(self, x: Tensor, graph: Graph, edge_attr: Tensor | None, batch: GraphOfRow) -> Tensor:
        dropout = self.dropout * self.training
        activations = [draw_activation(True, dropout, x.device) for _ in self.branches]
        call = _Call(graph, batch, activations, x.dtype)
        return self(x, edge_attr, call, self.keep_activations)  # type: ignore[no-any-return]

    def forward(self, x: Tensor, edge_attr: Tensor | None, call: _Call, keep: bool) -> Tensor:
        if keep or not torch.is_grad_enabled() or not is_plain_eager():
            return torch.cat(self._couple(x, edge_attr, call), dim=1).to(x.dtype)
        inputs = (self, call, x, edge_attr, *self.parameters())
        return _Reversed.apply(*inputs)  # type: ignore[no-any-return, no-untyped-call]

    def _couple(self, x: Tensor, edge_attr: Tensor | None, call: _Call) -> list[Tensor]:
        halves = _halves(x)
        for index, branch in enumerate(self.branches):
            changed, source = index % 2, halves[1 - index % 2].to(call.dtype)
            halves[changed] = halves[changed] + branch(source, edge_attr, call, index)
        return halves


class _Reversed(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        stack: ReversibleStack,
        call: _Call,
        x: Tensor,
        edge_attr: Any,
        *parameters: Tensor,
    ) -> Tensor:
        halves = stack._couple(x, edge_attr, call)
        device = x.device.type
        ctx.autocast = (device, torch.get_autocast_dtype(device), torch.is_autocast_enabled(device))
        ctx.stack, ctx.call, ctx.snapshot = stack, call, Snapshot(stack)
        ctx.save_for_backward(*halves, x, edge_attr, *parameters)
        return torch.cat([half.to(x.dtype) for half in halves], dim=1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        left, right, x, edge_attr, *_ = ctx.saved_tensors
        second_order = torch.is_grad_enabled()
        with ctx.snapshot.replaying(detached=not second_order), torch.enable_grad():
            if second_order:
                return None, None, *_differentiable_grads(ctx, grad, x, edge_attr)
            return None, None, *_unwind(ctx, grad, [left, right], edge_attr)


def _grads(out: Tensor, inputs: Sequence[Any], grad: Tensor, **options: bool) -> list[Any]:
    """`autograd.grad`, with None for each input that has no gradient."""
    needed = [value is not None and value.requires_grad for value in inputs]
    wanted = [value for value, is_needed in zip(inputs, needed, strict=True) if is_needed]
    found = iter(torch.autograd.grad(out, wanted, grad, allow_unused=True, **options))
    return [next(found) if is_needed else None for is_needed in needed]


def _differentiable_grads(ctx: Any, grad: Tensor, x: Tensor, edge_attr: Any) -> list[Any]:
    """Second derivatives need the activations, so the stack runs again and keeps them."""
    # Fresh views make each derivative partial, even if one input was computed from another.
    x, edge_attr = x.view_as(x), None if edge_attr is None else edge_attr.view_as(edge_attr)
    views = {name: value.view_as(value) for name, value in ctx.stack.named_parameters()}
    with torch.autocast(*ctx.autocast):
        out = torch.func.functional_call(ctx.stack, views, (x, edge_attr, ctx.call, True))
    return _grads(out, [x, edge_attr, *views.values()], grad, create_graph=True)


def _unwind(ctx: Any, grad: Tensor, halves: list[Tensor], edge_attr: Any) -> list[Any]:
    stack, call = ctx.stack, ctx.call
    if edge_attr is not None:
        edge_attr = edge_attr.detach().requires_grad_(edge_attr.requires_grad)
    half_grads = [half.contiguous() for half in grad.chunk(2, dim=1)]
    inputs = [edge_attr, *stack.parameters()]
    # Made first: small lasting tensors among the passing activations would fragment the heap.
    totals = {
        id(value): torch.zeros_like(value)
        for value in inputs
        if value is not None and value.requires_grad
    }
    for index, branch in reversed(list(enumerate(stack.branches))):
        changed, other = index % 2, 1 - index % 2
        source = halves[other].detach().to(call.dtype).requires_grad_()
        with torch.autocast(*ctx.autocast):
            out = branch(source, edge_attr, call, index)
        halves[changed] = halves[changed] - out.detach()
        shared = [edge_attr, *branch.parameters()]
        source_grad, *grads = _grads(out, [source, *shared], half_grads[changed].to(out.dtype))
        half_grads[other] = half_grads[other] + source_grad
        for value, found in zip(shared, grads, strict=True):
            if found is not None:
                totals[id(value)] += found
    return [torch.cat(half_grads, dim=1), *(totals.get(id(value)) for value in inputs)]
