"""Turns categories and edge features into channels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from deepergnn.graph import Adjacency, Graph
from deepergnn.indices import check_tensor
from deepergnn.nn.linear import Linear
from deepergnn.nn.modules import has_hooks, is_exactly
from deepergnn.ops.aggregation import aggregate
from deepergnn.ops.categories import table_rows
from deepergnn.ops.groups import edges_by_receiver
from deepergnn.ops.pooling import pool

# How many values each of OGB's molecule features can take.
ATOM_FEATURE_SIZES = (119, 5, 12, 12, 10, 6, 6, 2, 2)
BOND_FEATURE_SIZES = (5, 6, 2)


class CategoricalEmbedding(nn.Module):
    """The sum of one learned vector for each column of integer codes.

    Args:
        sizes: How many categories each column has. Their tables are stacked in `weight`.
        channels: The width of the result.
    """

    def __init__(self, sizes: Sequence[int], channels: int) -> None:
        super().__init__()
        if not sizes or min(sizes) < 1:
            raise ValueError(f"each column needs at least one category, not {list(sizes)}")
        self.sizes = [int(size) for size in sizes]
        self.weight = nn.Parameter(torch.empty(sum(self.sizes), channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for table in self.weight.detach().split(self.sizes):
            nn.init.xavier_uniform_(table)

    def forward(self, codes: Tensor) -> Tensor:
        """`[rows, columns]` integers to `[rows, channels]`."""
        rows = table_rows(codes, self.sizes)
        # One edge a row lets the table kernel add the vectors without listing them.
        diagonal = Adjacency.diagonal(rows.shape[0], rows.device)
        loops = Graph._trusting(diagonal, diagonal)
        blank = self.weight.new_zeros(rows.shape[0], self.weight.shape[1])
        return aggregate(blank, loops, rows, edge_matrix=self.weight, aggr="sum", relu=False, eps=0)

    def extra_repr(self) -> str:
        return f"{self.sizes}, {self.weight.shape[1]}"


class AtomEncoder(CategoricalEmbedding):
    """Embeds OGB's nine atom features."""

    def __init__(self, channels: int) -> None:
        super().__init__(ATOM_FEATURE_SIZES, channels)


class BondEncoder(CategoricalEmbedding):
    """Embeds OGB's three bond features. A convolution's `edge_categories` does so in its kernel."""

    def __init__(self, channels: int) -> None:
        super().__init__(BOND_FEATURE_SIZES, channels)


class SharedEdgeEncoder(nn.Module):
    """A Linear that several layers share, and then this layer's own."""

    def __init__(self, shared: Linear, channels: int) -> None:
        super().__init__()
        self.shared, self.own = shared, Linear(shared.out_features, channels)

    def forward(self, edge_attr: Tensor) -> Tensor:
        return self.own(self.shared(edge_attr))  # type: ignore[no-any-return]

    def composed(self) -> tuple[Tensor, Tensor]:
        """The weight and bias of the one Linear that does the same."""
        with torch.autocast(self.own.weight.device.type, enabled=False):
            weight = self.own.weight @ self.shared.weight
            return weight, torch.addmv(self.own.bias, self.own.weight, self.shared.bias)


def edge_options(encoder: nn.Module | None, edge_attr: Tensor | None) -> dict[str, Any]:
    """The keywords of `ops.aggregate` that apply an edge encoder, in the kernel if it can be."""
    if edge_attr is not None:
        check_tensor("edge_attr", edge_attr)
    if edge_attr is None or encoder is None:
        return {"edge_attr": edge_attr}
    if isinstance(encoder, CategoricalEmbedding) and is_exactly(encoder, CategoricalEmbedding):
        return {"edge_attr": table_rows(edge_attr, encoder.sizes), "edge_matrix": encoder.weight}
    if isinstance(encoder, Linear) and is_exactly(encoder, Linear):
        weight: Tensor = encoder.weight
        bias: Tensor = encoder.bias
    elif isinstance(encoder, SharedEdgeEncoder) and not any(map(has_hooks, encoder.modules())):
        weight, bias = encoder.composed()
    else:
        return {"edge_attr": encoder(edge_attr)}
    numbers = edge_attr if edge_attr.is_floating_point() else edge_attr.to(weight.dtype)
    return {"edge_attr": numbers, "edge_matrix": weight.T, "edge_bias": bias}


def sum_edge_features(graph: Graph, edge_attr: Tensor) -> Tensor:
    """Node features for a graph that has none: the sum over each node's incoming edges."""
    if not isinstance(graph, Graph):
        raise TypeError(
            "sum_edge_features takes a deepergnn.Graph, which knows the number of nodes"
        )
    if edge_attr.dim() != 2 or edge_attr.shape[0] != graph.num_edges:
        raise ValueError(
            f"edge_attr must have shape [{graph.num_edges}, columns], not {list(edge_attr.shape)}"
        )
    return pool(edge_attr, edges_by_receiver(graph), "sum")
