"""What the whole models share: how their input is checked and their output read."""

import torch
from torch import Tensor, nn

from deepergnn.graph import Graph
from deepergnn.nn.linear import Linear
from deepergnn.nn.modules import reset_children
from deepergnn.ops.dispatch import check_rows
from deepergnn.ops.groups import Groups, groups_or_none
from deepergnn.ops.pooling import check_reduction, pool
from deepergnn.ops.structure import as_graph


class Model(nn.Module):
    """Node states from `_embed`, then an optional pooling by graph and an optional Linear head."""

    def __init__(
        self, hidden_channels: int, num_layers: int, pool: str | None, per_graph: bool, edges: bool
    ) -> None:
        """`per_graph` and `edges` say whether the layers read `batch` and `edge_attr`."""
        super().__init__()
        for name, value in (("hidden_channels", hidden_channels), ("num_layers", num_layers)):
            if value < 1:
                raise ValueError(f"{name} must be at least 1, not {value}")
        if pool is not None:
            check_reduction(pool)
        self.hidden_channels, self.num_layers, self.pool = hidden_channels, num_layers, pool
        self._reads_batch, self._reads_edges = per_graph or pool is not None, edges

    def _add_head(self, width: int, out_channels: int | None, dropout: float = 0.0) -> None:
        self.head = None if out_channels is None else Linear(width, out_channels)
        self.logit_dropout = dropout
        self.out_channels = width if out_channels is None else out_channels

    def reset_parameters(self) -> None:
        reset_children(self)

    def _embed(
        self, x: Tensor, graph: Graph, edge_attr: Tensor | None, groups: Groups | None
    ) -> Tensor:
        raise NotImplementedError

    def forward(
        self,
        x: Tensor,
        edge_index: Graph | Tensor,
        edge_attr: Tensor | None = None,
        *,
        batch: Tensor | None = None,
        batch_size: int | None = None,
    ) -> Tensor:
        """One row a node or, with `pool`, a graph. `batch` gives each node's graph."""
        check_rows(x)
        if self._reads_edges and edge_attr is None:
            raise ValueError("this model was built for edge features, but edge_attr is None")
        nodes = x.shape[0]
        if self._reads_batch and batch is None:
            batch, batch_size = x.new_zeros(nodes, dtype=torch.int64), 1
        groups = groups_or_none(batch, nodes, batch_size) if self._reads_batch else None
        x = self._embed(x, as_graph(edge_index, nodes, nodes), edge_attr, groups)
        x = x if self.pool is None else pool(x, groups, self.pool)
        if self.head is None:
            return x
        return nn.functional.dropout(self.head(x), self.logit_dropout, self.training)
