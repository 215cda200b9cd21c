"""Makes one differentiable function from a fused kernel and its reference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from deepergnn.ops.backends import can_fuse
from deepergnn.ops.dispatch import is_batched, is_ordinary, is_plain_eager, suits_kernels
from deepergnn.tracing import LIBRARY, define_operator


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
        fits: Whether the shapes agree. Callers check them, but a traced program has lost that.
        needs_result: Whether `backward` reads the result, which is None otherwise.
        options: The arguments that choose between different kernels.
    """

    name: str
    schema: str
    extra_outputs: int
    reference: Callable[..., Sequence[Tensor]]
    forward: Callable[..., Sequence[Tensor]]
    shapes: Callable[..., Sequence[Tensor]]
    backward: Callable[..., Sequence[Tensor | None]]
    fits: Callable[..., bool]
    needs_result: Callable[..., bool] = lambda *arguments: False
    options: Callable[..., tuple[str, ...]] = lambda *arguments: ()


def register(operator: Operator) -> Callable[..., Sequence[Tensor]]:
    """Define `deepergnn::NAME` and its backward, and return a function that picks the back end.

    In plain eager mode that function goes round the dispatcher, which on a batch of molecules
    costs about as much as a kernel.
    """
    num_outputs = 1 + operator.extra_outputs

    def forward(*arguments: Any) -> Any:
        return _unwrap(operator.forward(*_contiguous(arguments)))

    def backward(grad: Tensor, outputs: Any, wanted: Sequence[bool], *arguments: Any) -> Any:
        grads = operator.backward(grad.contiguous(), outputs, wanted, *_contiguous(arguments))
        return [grad for grad, is_wanted in zip(grads, wanted, strict=False) if is_wanted]

    def checked_forward(*arguments: Any) -> Any:
        if not operator.fits(*arguments):
            shapes = [list(value.shape) for value in arguments if isinstance(value, Tensor)]
            raise ValueError(f"{operator.name} was given shapes that do not agree: {shapes}")
        return forward(*arguments)

    forward_op = define_operator(
        operator.name,
        f"({operator.schema}) -> ({', '.join(['Tensor'] * num_outputs)})",
        checked_forward,
        lambda *arguments: _unwrap(operator.shapes(*arguments)),
    )
    backward_op = define_operator(
        f"{operator.name}_backward",
        f"(Tensor grad, Tensor?[] outputs, bool[] wanted, {operator.schema}) -> Tensor[]",
        # An operator's outputs may not share memory.
        lambda *arguments: [
            grad.clone() if grad._is_view() else grad for grad in backward(*arguments)
        ],
        _gradient_shapes,
    )

    def save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        result, *extras = output if num_outputs > 1 else (output,)
        ctx.mark_non_differentiable(*extras)
        ctx.set_materialize_grads(False)
        tensors = [value if isinstance(value, Tensor) else None for value in inputs]
        ctx.constants = [
            value if tensor is None else None for value, tensor in zip(inputs, tensors, strict=True)
        ]
        ctx.save_for_backward(result if operator.needs_result(*inputs) else None, *extras, *tensors)

    def differentiate(ctx: Any, grad: Tensor | None, *unused: Any) -> tuple[Tensor | None, ...]:
        saved, wanted = ctx.saved_tensors, ctx.needs_input_grad
        if grad is None or grad._is_zerotensor():
            return (None,) * len(wanted)
        pairs = zip(saved[num_outputs:], ctx.constants, strict=True)
        arguments = [constant if tensor is None else tensor for tensor, constant in pairs]
        if torch.is_grad_enabled() or is_batched(grad):
            grads = iter(_reference_grads(operator, grad, wanted, arguments))
        else:
            run = backward if is_plain_eager() and is_ordinary(grad) else backward_op
            grads = iter(run(grad, saved[:num_outputs], wanted, *arguments))
        return tuple([next(grads) if is_wanted else None for is_wanted in wanted])

    def forward_and_save(ctx: Any, *arguments: Any) -> Any:
        save(ctx, arguments, output := forward(*arguments))
        return output

    torch.library.register_autograd(forward_op, differentiate, setup_context=save, lib=LIBRARY)
    methods = {"forward": staticmethod(forward_and_save), "backward": staticmethod(differentiate)}
    direct: Any = type(f"deepergnn_{operator.name}", (torch.autograd.Function,), methods)

    def call(x: Tensor, *arguments: Any) -> Sequence[Tensor]:
        variant = (operator.name, *operator.options(x, *arguments))
        if not (suits_kernels(x) and can_fuse(x.device, variant)):
            return operator.reference(x, *arguments)
        outputs = (direct.apply if is_plain_eager() and is_ordinary(x) else forward_op)(
            x, *arguments
        )
        return outputs if num_outputs > 1 else (outputs,)

    return call


def _contiguous(arguments: Sequence[Any]) -> list[Any]:
    return [value.contiguous() if isinstance(value, Tensor) else value for value in arguments]


def _unwrap(outputs: Sequence[Tensor]) -> Any:
    return tuple(outputs) if len(outputs) > 1 else outputs[0]


def _gradient_shapes(grad: Tensor, outputs: Any, wanted: list[bool], *arguments: Any) -> Any:
    pairs = zip(arguments, wanted, strict=False)
    return [value.new_empty(value.shape) for value, is_wanted in pairs if is_wanted]


def _reference_grads(
    operator: Operator, grad: Tensor, wanted: Sequence[bool], arguments: list[Any]
) -> Sequence[Tensor]:
    """Gradients that can be differentiated again or batched, which only the reference provides."""
    again = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast(grad.device.type, enabled=False):
        # Fresh views make each derivative partial, even if one argument was computed from another.
        pairs = zip(arguments, wanted, strict=True)
        views = [value.view_as(value) if is_wanted else value for value, is_wanted in pairs]
        result = operator.reference(*views)[0]
    inputs = [view for view, is_wanted in zip(views, wanted, strict=True) if is_wanted]
    return torch.autograd.grad(result, inputs, grad, create_graph=again, materialize_grads=True)
