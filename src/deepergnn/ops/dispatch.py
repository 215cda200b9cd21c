"""Says when the fused kernels can run, and in which dtype."""

import torch
from torch import Tensor
from torch.autograd import forward_ad

from deepergnn.graph import Graph
from deepergnn.indices import check_tensor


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


def is_ordinary(x: Tensor) -> bool:
    """Whether x's values are in its memory: not so for a subclass, or PyTorch's symbolic zeros."""
    plain = type(x) in (Tensor, torch.nn.Parameter) and torch._C._has_storage(x)
    return plain and not (x._is_zerotensor() or x.is_neg())


def is_batched(grad: Tensor) -> bool:
    """Whether `vmap` or `is_grads_batched` is carrying several gradients in this one."""
    return is_transformed() or torch._C._functorch.is_legacy_batchedtensor(grad)


def suits_kernels(x: Tensor) -> bool:
    return x.dtype == torch.float32 and not is_transformed()


def working_dtype(x: Tensor) -> torch.dtype:
    """16-bit inputs are accumulated in float32."""
    if not x.is_floating_point():
        raise TypeError(f"x must hold floating-point numbers, not {x.dtype}")
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Quicker than a `to` that changes nothing."""
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def check_rows(x: Tensor, leading: bool = False) -> None:
    """`leading` allows more dimensions before the nodes."""
    check_tensor("x", x)
    if x.dim() < 2 or (x.dim() > 2 and not leading):
        raise ValueError(f"x must have shape [nodes, channels], not {list(x.shape)}")


def check_devices(x: Tensor, *others: Tensor | Graph | None) -> None:
    for other in others:
        if not (other is None or isinstance(other, Graph)):
            check_tensor("each input", other)
        if other is not None and other.device != x.device:
            kind = "the graph" if isinstance(other, Graph) else "another input"
            raise ValueError(f"x is on {x.device}, but {kind} is on {other.device}: use .to()")
