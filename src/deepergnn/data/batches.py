"""What a model sees in one step: some graphs, one part of a graph, or everything."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from deepergnn.data.arrays import Array, offsets_of, owners, ranges
from deepergnn.data.encoding import Tensors
from deepergnn.data.features import Inputs
from deepergnn.graph import Adjacency, Graph

_EDGES_AT_A_TIME = 2**20
MOST_EDGES_KEPT_SORTED, BYTES_TO_KEEP_AN_EDGE_SORTED = 2**26, 16


class Batch(NamedTuple):
    """`graph_of_node` is None for a single graph, unless its nodes are to be pooled."""

    nodes: Inputs
    graph: Graph
    edge_attr: Tensor | None
    graph_of_node: Tensor | None = None
    graphs: Inputs | None = None

    def to(self, device: torch.device) -> "Batch":
        if device.type == "cpu":
            return self
        return Batch(*(None if part is None else part.to(device) for part in self))  # type: ignore[arg-type]


def whole(tensors: Tensors) -> Batch:
    graph = Graph(tensors.edge_index, len(tensors.graph_of_node))
    several = len(tensors.graphs.numbers) > 1
    return Batch(
        tensors.nodes, graph, tensors.edge_attr, tensors.graph_of_node if several else None
    )


class Subgraphs:
    """Nodes in groups, with the edges inside each, laid out so that a batch is a few slices.

    Only the groups in `wanted`, if it is given, have their edges listed and may be selected.
    """

    def __init__(
        self, tensors: Tensors, group_of_node: Array, num_groups: int, wanted: Array | None = None
    ) -> None:
        self._tensors, self._edge_index = tensors, tensors.edge_index.numpy()
        self._nodes = np.argsort(group_of_node, kind="stable")
        self._node_offsets = offsets_of(np.bincount(group_of_node, minlength=num_groups))
        self._place = np.empty(len(group_of_node), np.int64)  # Of a node, within its group.
        self._place[self._nodes] = np.arange(len(group_of_node))
        self._place -= self._node_offsets[group_of_node]
        listed = group_of_node
        if wanted is not None:
            listed = np.where(np.isin(group_of_node, wanted), group_of_node, -1)
        inside = _edges_inside(self._edge_index, listed)
        group_of_edge = group_of_node[self._edge_index[0, inside]]
        self._edges = inside[np.argsort(group_of_edge, kind="stable")]
        self._edge_offsets = offsets_of(np.bincount(group_of_edge, minlength=num_groups))

    def select(self, groups: Array) -> tuple[Batch, Array]:
        """The groups side by side, each a graph of the batch; and the nodes that they hold."""
        node_counts = self._node_offsets[groups + 1] - self._node_offsets[groups]
        nodes = self._nodes[ranges(self._node_offsets[groups], node_counts)]
        attr = self._tensors.edge_attr
        batch = Batch(
            self._tensors.nodes.take(torch.from_numpy(nodes)),
            self._graph(groups, nodes, offsets_of(node_counts)),
            None if attr is None else attr.index_select(0, torch.from_numpy(self._inside(groups))),
            torch.from_numpy(owners(node_counts)),
        )
        return batch, nodes

    def _edge_counts(self, groups: Array) -> Array:
        return np.asarray(self._edge_offsets[groups + 1] - self._edge_offsets[groups])

    def _inside(self, groups: Array) -> Array:
        return self._edges[ranges(self._edge_offsets[groups], self._edge_counts(groups))]

    def _graph(self, groups: Array, nodes: Array, starts: Array) -> Graph:
        """`starts` says where each group's nodes begin in `nodes`."""
        shifts = np.repeat(starts[:-1], self._edge_counts(groups))
        edge_index = self._place[self._edge_index[:, self._inside(groups)]] + shifts
        return Graph(torch.from_numpy(edge_index), len(nodes))


class SortedSubgraphs(Subgraphs):
    """For groups that are selected again and again: edges are sorted once, and then copied."""

    def __init__(self, tensors: Tensors, group_of_node: Array, num_groups: int) -> None:
        super().__init__(tensors, group_of_node, num_groups)
        # By receiver and by sender: neighbours and edge ids, counted within their group.
        self._lists = np.empty((2, 2, len(self._edges)), np.int32)
        self._degrees = np.empty((2, len(group_of_node)), np.int32)
        piece_of_group = self._edge_offsets[:-1] // _EDGES_AT_A_TIME
        for groups in np.split(np.arange(num_groups), np.flatnonzero(np.diff(piece_of_group)) + 1):
            if len(groups):
                self._sort(groups)

    def _sort(self, groups: Array) -> None:
        """The groups are consecutive."""
        span = slice(groups[0], groups[-1] + 2)
        starts = [offsets[span] for offsets in (self._node_offsets, self._edge_offsets)]
        nodes, edges = (slice(offsets[0], offsets[-1]) for offsets in starts)
        shifts = np.stack([offsets - offsets[0] for offsets in starts])
        graph = super()._graph(groups, self._nodes[nodes], shifts[0])
        by_edge = np.repeat(shifts[:, :-1], self._edge_counts(groups), axis=1)
        for side, adjacency in enumerate((graph.incoming, graph.outgoing)):
            self._lists[side, :, edges] = torch.stack(adjacency[1:]).numpy() - by_edge
            self._degrees[side, self._nodes[nodes]] = adjacency.degrees().numpy()

    def _graph(self, groups: Array, nodes: Array, starts: Array) -> Graph:
        places = offsets_of(self._edge_counts(groups))
        shifts = np.stack([starts, places], axis=1).astype(np.int32)[..., None]
        lists = np.empty((2, 2, places[-1]), np.int32)
        spans = zip(
            self._edge_offsets[groups].tolist(), pairwise(places.tolist()), shifts, strict=False
        )
        for first, (start, stop), shift in spans:
            np.add(self._lists[..., first : first + stop - start], shift, lists[..., start:stop])
        sides = zip(self._degrees[:, nodes], lists, strict=True)
        return Graph._trusting(
            *(Adjacency(*map(torch.from_numpy, (offsets_of(n), *own))) for n, own in sides)
        )


def _edges_inside(edge_index: Array, group_of_node: Array) -> Array:
    """A group of −1 is none. No array is made that is as long as all the edges."""
    found = [np.zeros(0, np.int64)]
    for start in range(0, edge_index.shape[1], _EDGES_AT_A_TIME):
        sending, receiving = group_of_node[edge_index[:, start : start + _EDGES_AT_A_TIME]]
        found.append(start + np.flatnonzero((sending == receiving) & (sending >= 0)))
    return np.concatenate(found)


class GraphBatches:
    def __init__(self, tensors: Tensors) -> None:
        self._graphs = tensors.graphs
        keeps_sorted = tensors.edge_index.shape[1] <= MOST_EDGES_KEPT_SORTED
        kind = SortedSubgraphs if keeps_sorted else Subgraphs
        self._groups = kind(tensors, tensors.graph_of_node.numpy(), len(tensors.graphs.numbers))

    def of(self, graphs: Array) -> Batch:
        """The given graphs, in their order."""
        batch, _ = self._groups.select(graphs)
        return batch._replace(graphs=self._graphs.take(torch.from_numpy(graphs)))
