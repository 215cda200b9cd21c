"""What the convolutions share: PyG's keyword arguments, and its ways of passing a graph."""

from typing import Any

from torch import Tensor, nn

from deepergnn.graph import Graph
from deepergnn.nn.aggregator_choice import AggregatorChoice, Numbers, make_aggregator
from deepergnn.nn.modules import reset_children
from deepergnn.ops.dispatch import check_rows
from deepergnn.ops.structure import as_graph, is_sparse, sparse_entries

Features = Tensor | tuple[Tensor, Tensor | None]
Size = tuple[int | None, int | None] | None


class Convolution(nn.Module):
    """`decomposed_layers` saves memory in PyG, and changes nothing here."""

    def __init__(
        self,
        aggr: AggregatorChoice,
        numbers: Numbers,
        *,
        aggr_kwargs: dict[str, Any] | None = None,
        flow: str = "source_to_target",
        node_dim: int = -2,
        decomposed_layers: int = 1,
    ) -> None:
        super().__init__()
        if flow not in ("source_to_target", "target_to_source"):
            raise ValueError(f"flow must be source_to_target or target_to_source, not {flow!r}")
        if node_dim not in (-2, 0):
            raise ValueError(f"nodes must be the rows of x, so node_dim cannot be {node_dim}")
        self.aggr = str(aggr) if isinstance(aggr, nn.Module) else aggr
        self.aggr_module = make_aggregator(aggr, numbers, aggr_kwargs)
        self.flow, self.node_dim, self.decomposed_layers = flow, node_dim, decomposed_layers

    def reset_parameters(self) -> None:
        reset_children(self)

    def _resolve(
        self, x: Features, edges: Graph | Tensor, size: Size
    ) -> tuple[Tensor, Tensor | None, Graph]:
        """The senders' features, the receivers' if there are any, and the graph."""
        sending, receiving = x if isinstance(x, (tuple, list)) else (x, x)
        for features in (sending, sending if receiving is None else receiving):
            check_rows(features, leading=self.node_dim == -2)
        if isinstance(size, Tensor):
            raise TypeError("size must be a pair of counts; does this layer take edge features?")
        counts = [sending.shape[-2], None if receiving is None else receiving.shape[-2]]
        for side, given in enumerate(size or ()):
            if given is not None and counts[side] is not None and given != counts[side]:
                raise ValueError(f"size is {size}, but x has {counts[side]} rows")
            counts[side] = counts[side] if given is None else given
        graph = as_graph(edges, sending.shape[-2], counts[1])
        if self.flow == "source_to_target":
            return sending, receiving, graph
        if receiving is not sending or is_sparse(edges):
            raise ValueError("flow='target_to_source' takes one x and a dense edge_index")
        return sending, receiving, graph.reversed()


def sparse_features(edges: Graph | Tensor, edge_attr: Tensor | None) -> Tensor | None:
    """`edge_attr`, or failing that the vectors that a sparse adjacency holds, as in PyG."""
    if edge_attr is None and isinstance(edges, Tensor) and is_sparse(edges) and edges.dense_dim():
        return sparse_entries(edges)[1]
    return edge_attr


def sparse_weights(edges: Graph | Tensor) -> Tensor | None:
    return sparse_entries(edges)[1] if isinstance(edges, Tensor) and is_sparse(edges) else None
