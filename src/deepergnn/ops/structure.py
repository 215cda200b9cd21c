"""Turns what callers pass for a graph into a `Graph`, sorting it only once."""

import torch
from torch import Tensor

from deepergnn.graph import Graph
from deepergnn.ops.memo import remembered


def unwrapped(indices: Tensor) -> Tensor:
    """The plain tensor inside PyG's `EdgeIndex` or `Index`."""
    return indices.as_tensor() if hasattr(indices, "as_tensor") else indices


def is_sparse(edges: Graph | Tensor) -> bool:
    return isinstance(edges, Tensor) and edges.layout != torch.strided


def sparse_entries(adjacency: Tensor) -> tuple[Tensor, Tensor]:
    """The `edge_index` and the values of a sparse matrix whose rows receive, as in PyG."""
    if adjacency.layout == torch.sparse_coo:
        adjacency = adjacency.coalesce()
        return adjacency.indices().flip(0), adjacency.values()
    if adjacency.layout == torch.sparse_csr:
        receivers = torch.repeat_interleave(adjacency.crow_indices().diff())
        return torch.stack([adjacency.col_indices(), receivers]), adjacency.values()
    if adjacency.layout == torch.sparse_csc:
        senders = torch.repeat_interleave(adjacency.ccol_indices().diff())
        return torch.stack([senders, adjacency.row_indices()]), adjacency.values()
    raise TypeError(f"a sparse adjacency must be COO, CSR or CSC, not {adjacency.layout}")


def as_graph(edges: Graph | Tensor, num_senders: int, num_receivers: int | None = None) -> Graph:
    """A `Graph` from a `Graph`, an `edge_index`, PyG's `EdgeIndex` or a sparse adjacency.

    `num_receivers` defaults to what `edges` says of itself, and else to `num_senders`.
    """
    if isinstance(edges, Graph):
        graph = edges
    elif not isinstance(edges, Tensor):
        raise TypeError(
            "the graph must be a deepergnn.Graph, an edge_index tensor or a torch.sparse "
            f"adjacency, not {type(edges).__name__}"
        )
    elif is_sparse(edges):
        edge_index, size = sparse_entries(edges.detach())[0], (edges.shape[1], edges.shape[0])
        graph = remembered(edges, edge_index, size, lambda: Graph(edge_index, size))
    else:
        if num_receivers is None and hasattr(edges, "sparse_size"):
            num_receivers = edges.sparse_size(1)
        edge_index = unwrapped(edges)
        size = (num_senders, num_senders if num_receivers is None else num_receivers)
        graph = remembered(edges, edge_index, size, lambda: Graph(edge_index, size))
    if graph.num_senders != num_senders:
        raise ValueError(f"x has {num_senders} rows, but the graph has {graph.num_senders} nodes")
    if num_receivers is not None and graph.num_receivers != num_receivers:
        raise ValueError(
            f"{num_receivers} receiving nodes were given, but the graph has {graph.num_receivers}"
        )
    return graph
