"""LayerNorm, then ReLU and dropout."""

from torch import Tensor
from torch.nn import functional

from deepergnn.kernels.reference.activation import finish
from deepergnn.kernels.spec import Activation


def layer_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, activation: Activation
) -> Tensor:
    return finish(functional.layer_norm(x, x.shape[1:], eps=eps), weight, bias, activation)
