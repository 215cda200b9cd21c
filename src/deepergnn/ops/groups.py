"""A `batch` vector as a graph with an edge from each row to its group."""

from typing import Any

import torch
from torch import Tensor

from deepergnn.graph import Adjacency, Graph
from deepergnn.indices import check_count, check_integers, sort_groups
from deepergnn.ops.memo import remembered
from deepergnn.ops.structure import as_graph, unwrapped


class Groups(Graph):
    """Every sender has exactly one edge, which the norm kernels rely on."""

    __slots__ = ()


# Models sort `batch` once, and hand their layers the `Groups`.
GraphOfRow = Tensor | Groups | None


def _groups(offsets: Tensor, members: Tensor, group_of_row: Tensor) -> Groups:
    by_row = Adjacency.diagonal(members.shape[0], members.device)._replace(neighbours=group_of_row)
    return Groups._trusting(Adjacency(offsets, members, members), by_row)


def _sorted(batch: Tensor, num_graphs: Any) -> Groups:
    if num_graphs is None:
        # `int()` would stop torch.export, for which this number is a symbol.
        num_graphs = torch.nn.functional.pad(batch.long() + 1, (0, 1)).max().item()
    return _groups(*sort_groups(batch, num_graphs))


def membership(batch: Tensor | Groups, num_rows: int, num_graphs: int | None = None) -> Groups:
    if isinstance(batch, Groups):
        as_graph(batch, num_rows, num_graphs)
        return batch
    check_integers("batch", batch)
    if batch.dim() != 1 or batch.shape[0] != num_rows:
        raise ValueError(
            f"batch must have one entry for each of the {num_rows} rows of x, "
            f"not shape {list(batch.shape)}"
        )
    vector = unwrapped(batch)
    return remembered(batch, vector, num_graphs, lambda: _sorted(vector, num_graphs))


def groups_or_none(
    batch: GraphOfRow, num_rows: int, num_graphs: int | None = None
) -> Groups | None:
    return None if batch is None else membership(batch, num_rows, num_graphs)


def edges_by_receiver(graph: Graph) -> Groups:
    """The graph's edges as rows, in the order of its `edge_index`."""
    check_count("the number of edges", graph.num_edges)
    offsets, _, edge_ids = graph.incoming
    receivers = torch.empty_like(edge_ids)
    receivers[edge_ids] = graph.incoming.rows().int()
    return _groups(offsets, edge_ids, receivers)
