"""Chooses between a fused kernel and the reference, and registers the kernel with PyTorch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from deepergnn.graph import Graph

_library = torch.library.Library("deepergnn", "FRAGMENT")


def is_transformed() -> bool:
    """Whether `torch.func` or forward-mode differentiation is at work."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_plain_eager() -> bool:
    """Whether tensors hold real values and nothing is recording the operations on them."""
    return not (
        torch.compiler.is_compiling()
        or is_transformed()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._is_tracing()
    )


def has_kernels(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.float32 and not is_transformed()


def working_dtype(x: Tensor) -> torch.dtype:
    """16-bit inputs are accumulated in float32."""
    if not x.is_floating_point():
        raise TypeError(f"x must hold floating-point numbers, not {x.dtype}")
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def cast(tensor: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    return tensor if tensor is None or tensor.dtype == dtype else tensor.to(dtype)


def check_devices(x: Tensor, *others: Tensor | Graph | None) -> None:
    for other in others:
        if other is not None and other.device != x.device:
            kind = "the graph" if isinstance(other, Graph) else "another input"
            raise ValueError(f"x is on {x.device}, but {kind} is on {other.device}: use .to()")


def _contiguous(arguments: Sequence[Any]) -> list[Any]:
    return [value.contiguous() if isinstance(value, Tensor) else value for value in arguments]


@dataclass(frozen=True)
class Operator:
    """The makings of a fused operator. Each function takes the operator's arguments, in order.

    Attributes:
        schema: The arguments, in PyTorch's schema language; the first is x.
        extra_outputs: How many tensors follow the result. They have no gradient.
        reference: The outputs in plain PyTorch; any that only `backward` needs may be left off.
        forward: All the outputs, from contiguous arguments.
        shapes: Empty tensors in the shapes of the outputs.
        backward: Takes `(grad, outputs, wanted, *arguments)`, and returns the gradients of the
            leading arguments.
        needs_result: Whether `backward` reads the result, which is None otherwise.
    """

    name: str
    schema: str
    extra_outputs: int
    reference: Callable[..., Sequence[Tensor]]
    forward: Callable[..., Sequence[Tensor]]
    shapes: Callable[..., Sequence[Tensor]]
    backward: Callable[..., Sequence[Tensor | None]]
    needs_result: Callable[..., bool] = lambda *arguments: False


def register(operator: Operator) -> Callable[..., Sequence[Tensor]]:
    """Define `deepergnn::NAME` and its backward, and return a function that picks the back end."""
    name, num_outputs = operator.name, 1 + operator.extra_outputs

    def unwrap(outputs: Sequence[Tensor]) -> Any:
        return tuple(outputs) if num_outputs > 1 else outputs[0]

    def run_backward(grad: Tensor, outputs: Any, wanted: list[bool], *arguments: Any) -> Any:
        grads = operator.backward(grad.contiguous(), outputs, wanted, *_contiguous(arguments))
        return [grad for grad, is_wanted in zip(grads, wanted, strict=False) if is_wanted]

    def backward_shapes(grad: Tensor, outputs: Any, wanted: list[bool], *arguments: Any) -> Any:
        pairs = zip(arguments, wanted, strict=False)
        return [value.new_empty(value.shape) for value, is_wanted in pairs if is_wanted]

    forward_op = _define(
        name,
        f"({operator.schema}) -> ({', '.join(['Tensor'] * num_outputs)})",
        lambda *arguments: unwrap(operator.forward(*_contiguous(arguments))),
        lambda *arguments: unwrap(operator.shapes(*arguments)),
    )
    backward_op = _define(
        f"{name}_backward",
        f"(Tensor grad, Tensor?[] outputs, bool[] wanted, {operator.schema}) -> Tensor[]",
        run_backward,
        backward_shapes,
    )

    def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        result, *extras = output if num_outputs > 1 else (output,)
        ctx.mark_non_differentiable(*extras)
        ctx.set_materialize_grads(False)
        ctx.constants = [None if isinstance(value, Tensor) else value for value in inputs]
        tensors = (value if isinstance(value, Tensor) else None for value in inputs)
        ctx.save_for_backward(result if operator.needs_result(*inputs) else None, *extras, *tensors)

    def differentiate(ctx: Any, grad: Tensor | None, *unused: Any) -> tuple[Tensor | None, ...]:
        saved, wanted = ctx.saved_tensors, list(ctx.needs_input_grad)
        if grad is None:
            return (None,) * len(wanted)
        pairs = zip(saved[num_outputs:], ctx.constants, strict=True)
        arguments = [constant if tensor is None else tensor for tensor, constant in pairs]
        if torch.is_grad_enabled():
            grads = iter(_differentiable_grads(operator, grad, wanted, arguments))
        else:
            grads = iter(backward_op(grad, saved[:num_outputs], wanted, *arguments))
        return tuple(next(grads) if is_wanted else None for is_wanted in wanted)

    torch.library.register_autograd(forward_op, differentiate, setup_context=save, lib=_library)

    def call(x: Tensor, *arguments: Any) -> Sequence[Tensor]:
        if not has_kernels(x):
            return operator.reference(x, *arguments)
        outputs = forward_op(x, *arguments)
        return outputs if num_outputs > 1 else (outputs,)

    return call


def _define(name: str, schema: str, kernel: Callable[..., Any], shapes: Callable[..., Any]) -> Any:
    _library.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    _library.impl(name, kernel, "CPU")
    torch.library.register_fake(f"deepergnn::{name}", shapes, lib=_library)
    return getattr(torch.ops.deepergnn, name).default


def _differentiable_grads(
    operator: Operator, grad: Tensor, wanted: list[bool], arguments: list[Any]
) -> Sequence[Tensor]:
    """Gradients that can be differentiated again, which only the reference provides."""
    # Fresh views make each derivative partial, even if one argument was computed from another.
    pairs = list(zip(arguments, wanted, strict=True))
    views = [value.view_as(value) if is_wanted else value for value, is_wanted in pairs]
    inputs = [view for view, is_wanted in zip(views, wanted, strict=True) if is_wanted]
    result = operator.reference(*views)[0]
    return torch.autograd.grad(result, inputs, grad, create_graph=True, materialize_grads=True)
