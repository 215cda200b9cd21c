"""Scores pairs of nodes."""

from torch import Tensor, nn

from deepergnn.nn.fusion import norm_act_dropout
from deepergnn.nn.linear import Linear
from deepergnn.nn.modules import reset_children


class LinkPredictor(nn.Module):
    """An MLP of the product of two nodes' states, as DeeperGCN uses for links."""

    def __init__(
        self, in_channels: int, hidden_channels: int, num_layers: int = 3, dropout: float = 0.0
    ) -> None:
        super().__init__()
        if num_layers < 1:
            raise ValueError(f"num_layers must be at least 1, not {num_layers}")
        widths = [in_channels, *[hidden_channels] * (num_layers - 1)]
        self.hidden = nn.ModuleList(Linear(width, hidden_channels) for width in widths[:-1])
        self.act, self.dropout = nn.ReLU(), dropout
        self.head = Linear(widths[-1], 1)

    def reset_parameters(self) -> None:
        reset_children(self)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        """Two `[pairs, channels]` tensors to `[pairs]` logits."""
        x = first * second
        for layer in self.hidden:
            x = norm_act_dropout(None, self.act, self.dropout * self.training, layer(x), None)
        return self.head(x).squeeze(-1)  # type: ignore[no-any-return]
