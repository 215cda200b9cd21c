"""A node that is linked to every node of its graph."""

import warnings

from torch import Tensor, nn

from deepergnn.nn.fusion import norm_act_dropout, run_mlp
from deepergnn.nn.linear import Linear
from deepergnn.nn.norms import PER_GRAPH_NORMS, make_norm
from deepergnn.ops.aggregation import aggregate
from deepergnn.ops.dispatch import is_plain_eager
from deepergnn.ops.groups import Groups, membership
from deepergnn.ops.pooling import pool


def add_to_members(x: Tensor, state: Tensor, groups: Groups) -> Tensor:
    return x + aggregate(state, groups.reversed(), aggr="sum", relu=False, eps=0.0)


class VirtualNode(nn.Module):
    """One exchange between the nodes and their graph's virtual node.

    The state gains the sum of the nodes, passes two Linear-norm-ReLU stages and dropout, and is
    added to every node. It has one row a graph, so a per-graph `norm` is replaced by `layer`.
    """

    def __init__(self, channels: int, norm: str = "batch", dropout: float = 0.0) -> None:
        super().__init__()
        norm = "layer" if norm in PER_GRAPH_NORMS else norm
        stages = [
            layer
            for _ in range(2)
            for layer in (Linear(channels, channels), make_norm(norm, channels), nn.ReLU())
        ]
        self.mlp = nn.Sequential(*(layer for layer in stages if layer is not None))
        self.dropout = dropout

    def forward(self, x: Tensor, state: Tensor, batch: Tensor | Groups) -> tuple[Tensor, Tensor]:
        """The new `x`, `[nodes, channels]`, and the new `state`, `[graphs, channels]`."""
        if is_plain_eager() and self.training and len(state) == 1 and self._never_normalised():
            warnings.warn(
                "BatchNorm cannot normalise the virtual node of a single graph; use norm='layer'",
                stacklevel=2,
            )
        groups = membership(batch, x.shape[0], state.shape[0])
        state = run_mlp(self.mlp, state + pool(x, groups, "sum"), None)
        state = norm_act_dropout(None, None, self.dropout * self.training, state, None)
        return add_to_members(x, state, groups), state

    def _never_normalised(self) -> bool:
        """A last batch of one graph is no trouble, once larger ones have set the statistics."""
        return isinstance(self.mlp[1], nn.BatchNorm1d) and not self.mlp[1].num_batches_tracked
