"""A node that is linked to every node of its graph."""

from torch import Tensor, nn

from deepergnn.graph import Graph
from deepergnn.nn.fusion import norm_act_dropout, run_mlp
from deepergnn.nn.linear import Linear
from deepergnn.nn.norms import make_norm
from deepergnn.ops.aggregation import aggregate
from deepergnn.ops.pooling import pool
from deepergnn.ops.structure import membership


def add_to_members(x: Tensor, state: Tensor, groups: Graph) -> Tensor:
    return x + aggregate(state, groups.reversed(), aggr="sum", relu=False, eps=0.0)


class VirtualNode(nn.Module):
    """One exchange between the nodes and their graph's virtual node.

    The state gains the sum of the nodes, passes two Linear-norm-ReLU stages and dropout, and is
    added to every node. It has one row a graph, so a per-graph `norm` is replaced by `layer`.
    """

    def __init__(self, channels: int, norm: str = "batch", dropout: float = 0.0) -> None:
        super().__init__()
        norm = "layer" if norm in ("graph", "instance") else norm
        stages = [
            layer
            for _ in range(2)
            for layer in (Linear(channels, channels), make_norm(norm, channels), nn.ReLU())
        ]
        self.mlp = nn.Sequential(*(layer for layer in stages if layer is not None))
        self.dropout = dropout

    def forward(self, x: Tensor, state: Tensor, batch: Tensor | Graph) -> tuple[Tensor, Tensor]:
        """The new `x`, `[nodes, channels]`, and the new `state`, `[graphs, channels]`."""
        groups = membership(batch, x.shape[0], state.shape[0])
        state = run_mlp(self.mlp, state + pool(x, groups, "sum"), None)
        state = norm_act_dropout(None, None, self.dropout * self.training, state, None)
        return add_to_members(x, state, groups), state
