"""The immutable graph that every layer shares."""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from deepergnn.indices import check_integers, sort_edges


class Adjacency(NamedTuple):
    """Edges grouped by one endpoint: node `v` owns positions `offsets[v]:offsets[v + 1]`.

    Attributes:
        offsets: `[nodes + 1]`, int64.
        neighbours: `[edges]`, int32, the other endpoint.
        edge_ids: `[edges]`, the column of `edge_index`; int32, or int64 from 2^31 edges on.
    """

    offsets: Tensor
    neighbours: Tensor
    edge_ids: Tensor

    @classmethod
    def diagonal(cls, num_nodes: int, device: torch.device) -> Self:
        """Each node's only edge is to itself."""
        nodes = torch.arange(num_nodes, dtype=torch.int32, device=device)
        return cls(torch.arange(num_nodes + 1, device=device), nodes, nodes)

    @property
    def num_rows(self) -> int:
        return self.offsets.shape[0] - 1

    def degrees(self) -> Tensor:
        return self.offsets[1:] - self.offsets[:-1]

    def rows(self) -> Tensor:
        """The node that owns each position: `[edges]`."""
        return torch.repeat_interleave(self.degrees(), output_size=self.neighbours.shape[0])


class Graph:
    """A directed graph, checked and sorted once.

    Repeated edges count each time. Edge features stay in the order of `edge_index`.

    Args:
        edge_index: `[2, edges]` integers; row 0 sends and row 1 receives. It is copied.
        num_nodes: A count, or `(senders, receivers)` for a bipartite graph. By default, one more
            than the largest index.
    """

    __slots__ = ("__weakref__", "_incoming", "_outgoing")

    def __init__(self, edge_index: Tensor, num_nodes: int | tuple[int, int] | None = None) -> None:
        if not isinstance(edge_index, Tensor):
            edge_index = torch.as_tensor(edge_index)
            edge_index = edge_index if edge_index.numel() else edge_index.long()
        if edge_index.layout != torch.strided:
            raise TypeError(
                "Graph takes an edge_index; give a sparse adjacency to a layer as it is"
            )
        check_integers("edge_index", edge_index)
        if edge_index.dim() != 2 or edge_index.shape[0] != 2:
            raise ValueError(f"edge_index must have shape [2, edges], not {list(edge_index.shape)}")
        if num_nodes is None:
            num_nodes = max(int(edge_index.max()) + 1, 0) if edge_index.numel() else 0
        counts = num_nodes if isinstance(num_nodes, tuple | list) else (num_nodes, num_nodes)
        if len(counts) != 2 or any(isinstance(count, float | str) for count in counts):
            raise TypeError(f"num_nodes must be an integer or a pair of them, not {num_nodes!r}")
        with _fit_for_training():
            tensors = sort_edges(edge_index[0], edge_index[1], *counts)
        self._incoming, self._outgoing = Adjacency(*tensors[:3]), Adjacency(*tensors[3:])

    @classmethod
    def _trusting(cls, incoming: Adjacency, outgoing: Adjacency) -> Self:
        graph = cls.__new__(cls)
        graph._incoming, graph._outgoing = incoming, outgoing
        return graph

    @property
    def incoming(self) -> Adjacency:
        """Edges by receiver. Kernels trust these tensors: never write to them."""
        return self._incoming

    @property
    def outgoing(self) -> Adjacency:
        """Edges by sender. Kernels trust these tensors: never write to them."""
        return self._outgoing

    @property
    def num_senders(self) -> int:
        return self._outgoing.num_rows

    @property
    def num_receivers(self) -> int:
        return self._incoming.num_rows

    @property
    def num_nodes(self) -> int:
        if self.num_senders != self.num_receivers:
            raise ValueError("a bipartite graph has num_senders and num_receivers, not num_nodes")
        return self.num_senders

    @property
    def num_edges(self) -> int:
        return self._incoming.neighbours.shape[0]

    @property
    def device(self) -> torch.device:
        return self._incoming.offsets.device

    @property
    def edge_index(self) -> Tensor:
        """A new `[2, edges]` int64 tensor, in the order that the graph was given."""
        by_receiver = torch.stack([self._incoming.neighbours.long(), self._incoming.rows()])
        return torch.empty_like(by_receiver).index_copy(
            1, self._incoming.edge_ids.long(), by_receiver
        )

    def in_degree(self) -> Tensor:
        """The number of edges into each receiver: `[receivers]`, int64."""
        return self._incoming.degrees()

    def reversed(self) -> "Graph":
        """The same edges, each pointing the other way. Nothing is copied."""
        return Graph._trusting(self._outgoing, self._incoming)

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> Self:
        """The same graph on another device."""
        target = torch.device(device)
        incoming, outgoing = (
            Adjacency(*(tensor.to(target, non_blocking=non_blocking) for tensor in adjacency))
            for adjacency in (self._incoming, self._outgoing)
        )
        return self._trusting(incoming, outgoing)

    def __repr__(self) -> str:
        square = self.num_senders == self.num_receivers
        nodes = self.num_senders if square else (self.num_senders, self.num_receivers)
        return f"Graph(num_nodes={nodes}, num_edges={self.num_edges}, device={self.device})"


def _fit_for_training() -> AbstractContextManager[None]:
    """A graph made while predicting may be trained on later, which inference tensors cannot."""
    if torch.compiler.is_compiling() or not torch.is_inference_mode_enabled():
        return nullcontext()
    return torch.inference_mode(False)


pytree.register_pytree_node(
    Graph,
    lambda graph: ([*graph.incoming, *graph.outgoing], None),
    lambda tensors, _: Graph._trusting(
        Adjacency(*list(tensors)[:3]), Adjacency(*list(tensors)[3:])
    ),
    serialized_type_name="deepergnn.Graph",
    flatten_with_keys_fn=lambda graph: (
        [
            (pytree.SequenceKey(position), tensor)
            for position, tensor in enumerate([*graph.incoming, *graph.outgoing])
        ],
        None,
    ),
)
