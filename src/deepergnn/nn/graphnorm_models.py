"""The GIN and GCN models of the GraphNorm paper (Cai et al. 2021)."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from deepergnn.graph import Graph
from deepergnn.nn.block import DeepGCNLayer
from deepergnn.nn.gcn_conv import GCNConv
from deepergnn.nn.gen_conv import GENConv
from deepergnn.nn.gin_conv import GINConv, GINEConv
from deepergnn.nn.linear import Linear
from deepergnn.nn.model import Model
from deepergnn.nn.norms import PER_GRAPH_NORMS, make_norm
from deepergnn.ops.groups import Groups


class _PostNormModel(Model):
    """Convolution, norm and ReLU, with a residual from the second convolution on."""

    def __init__(
        self,
        in_channels: int | None,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None,
        *,
        norm: str = "graph",
        dropout: float = 0.0,
        edge_dim: int | None = None,
        edge_categories: Sequence[int] | None = None,
        final_activation: bool = True,
        recompute: bool = False,
        pool: str | None = None,
        logit_dropout: float = 0.0,
    ) -> None:
        per_graph = norm in PER_GRAPH_NORMS
        has_edge_features = edge_dim is not None or edge_categories is not None
        super().__init__(hidden_channels, num_layers, pool, per_graph, has_edge_features)
        if logit_dropout and out_channels is None:
            raise ValueError("logit_dropout needs a head, so out_channels cannot be None")
        self._edges: dict[str, Any] = {"edge_dim": edge_dim, "edge_categories": edge_categories}
        self.layers = nn.ModuleList()
        for index in range(num_layers):
            inputs = hidden_channels if index or in_channels is None else in_channels
            conv = self._make_conv(inputs, norm)
            act = nn.ReLU() if final_activation or index < num_layers - 1 else None
            after, block = make_norm(norm, hidden_channels), "res" if index else "plain"
            self.layers.append(DeepGCNLayer(conv, after, act, block, dropout, recompute))
        self._add_head(hidden_channels, out_channels, logit_dropout)

    def _make_conv(self, inputs: int, norm: str) -> nn.Module:
        raise NotImplementedError

    def _embed(
        self, x: Tensor, graph: Graph, edge_attr: Tensor | None, groups: Groups | None
    ) -> Tensor:
        if edge_attr is not None and not self._reads_edges:
            raise ValueError("to use edge_attr, build the model with edge_dim or edge_categories")
        edges = () if edge_attr is None else (edge_attr,)
        for layer in self.layers:
            x = layer(x, graph, *edges, batch=groups)
        return x


class GINModel(_PostNormModel):
    """Each layer is aggregate, Linear, norm, ReLU, Linear, norm, ReLU.

    With edge features the convolution is `GINEConv`. `learn_eps` learns each layer's ε; the other
    arguments are those of `GCNModel`.
    """

    def __init__(
        self,
        in_channels: int | None,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None,
        *,
        learn_eps: bool = False,
        **options: Any,
    ) -> None:
        self._learn_eps = learn_eps
        super().__init__(in_channels, hidden_channels, num_layers, out_channels, **options)

    def _make_conv(self, inputs: int, norm: str) -> nn.Module:
        width = self.hidden_channels
        stages = [Linear(inputs, width), make_norm(norm, width), nn.ReLU(), Linear(width, width)]
        mlp = nn.Sequential(*(stage for stage in stages if stage is not None))
        if self._reads_edges:
            return GINEConv(mlp, train_eps=self._learn_eps, **self._edges)
        return GINConv(mlp, train_eps=self._learn_eps)


class GCNModel(_PostNormModel):
    """Each layer is `GCNConv`, norm, ReLU.

    With edge features, a layer adds a node to the mean of its messages and applies a Linear, as the
    paper does for molecules.

    Args:
        in_channels: None means `hidden_channels`.
        out_channels: None leaves out the head.
        norm: `graph`, `instance`, `batch`, `layer` or `none`.
        dropout: Applied after every layer.
        edge_dim: The columns of float edge features.
        edge_categories: For integer edge features, how many categories each column has.
        final_activation: Whether the last norm is followed by a ReLU.
        recompute: Keep one activation a layer, and run each layer again in the backward pass.
        pool: `sum`, `mean` or `max` gives one row a graph instead of one a node.
        logit_dropout: Applied to the head's output, as in the paper, where it is 0.5.
    """

    def _make_conv(self, inputs: int, norm: str) -> nn.Module:
        if self._reads_edges:
            width = self.hidden_channels
            return GENConv(inputs, width, "mean", num_layers=1, bias=True, **self._edges)
        return GCNConv(inputs, self.hidden_channels)
