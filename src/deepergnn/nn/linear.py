"""Linear layers, with PyG's initialisers and its -1 for a width found on first use."""

from torch import Tensor, nn

from deepergnn.ops.linear import linear


class Linear(nn.Linear):
    glorot = False

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.glorot:
            nn.init.xavier_uniform_(self.weight)

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias, None)


class _LazyLinear(nn.LazyLinear, Linear):
    cls_to_become = Linear


def make_linear(inputs: int, outputs: int, bias: bool = True, glorot: bool = False) -> Linear:
    layer = _LazyLinear(outputs, bias) if inputs == -1 else Linear(inputs, outputs, bias)
    if glorot:
        layer.glorot = True
        layer.reset_parameters()
    return layer
