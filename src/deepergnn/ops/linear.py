"""A Linear that also adds a residual, and writes large results to huge pages."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from deepergnn.kernels.cpu.runtime.memory import empty
from deepergnn.ops.dispatch import is_ordinary, is_plain_eager, suits_kernels

# Smaller tensors come from memory that the allocator has already touched.
_LARGE = 1 << 20


class _LargeLinear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        out = empty(x.shape[0], weight.shape[0])
        if residual is not None and bias is not None:
            return torch.add(residual, bias, out=out).addmm_(x, weight.T)
        start = bias if residual is None else residual
        if start is None:
            return torch.mm(x, weight.T, out=out)
        return torch.addmm(start, x, weight.T, out=out)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        wants_x, wants_weight, wants_bias, wants_residual = ctx.needs_input_grad
        x_grad = None
        if wants_x:
            plain = not torch.is_grad_enabled() and is_plain_eager() and is_ordinary(grad)
            x_grad = torch.mm(grad, weight, out=empty(*x.shape)) if plain else grad @ weight
        return (
            x_grad,
            grad.T @ x if wants_weight else None,
            grad.sum(0) if wants_bias else None,
            grad if wants_residual else None,
        )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None) -> Tensor:
    """x @ weightᵀ + bias + residual."""
    if x.shape[-1] != weight.shape[1]:
        raise ValueError(f"x has {x.shape[-1]} channels, but the layer expects {weight.shape[1]}")
    if (
        is_plain_eager()
        and x.dim() == 2
        and x.shape[0] * max(weight.shape) >= _LARGE
        and x.is_cpu
        and suits_kernels(x)
        and is_ordinary(x)
        and is_ordinary(weight)
        and not torch.is_autocast_enabled("cpu")
        and (residual is None or residual.shape == (x.shape[0], weight.shape[0]))
        and (residual is None or residual.dtype == x.dtype)
    ):
        return _LargeLinear.apply(x, weight, bias, residual)  # type: ignore[no-any-return, no-untyped-call]
    out = functional.linear(x, weight, bias)
    return out if residual is None else residual + out
