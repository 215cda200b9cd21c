"""The immutable graph that every layer shares."""

import operator
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

MAX_NODES = 2**31 - 1
_INDEX_DTYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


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

    __slots__ = ("_incoming", "_outgoing")

    def __init__(self, edge_index: Tensor, num_nodes: int | tuple[int, int] | None = None) -> None:
        if not isinstance(edge_index, Tensor):
            edge_index = torch.as_tensor(edge_index)
        check_integers("edge_index", edge_index)
        if edge_index.dim() != 2 or edge_index.shape[0] != 2:
            raise ValueError(f"edge_index must have shape [2, edges], not {list(edge_index.shape)}")
        if num_nodes is None:
            num_nodes = max(int(edge_index.max()) + 1, 0) if edge_index.numel() else 0
        counts = num_nodes if isinstance(num_nodes, tuple | list) else (num_nodes, num_nodes)
        tensors = torch.ops.deepergnn.sort_edges(edge_index[0], edge_index[1], *counts)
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

    def reversed(self) -> Self:
        """The same edges, each pointing the other way. Nothing is copied."""
        return self._trusting(self._outgoing, self._incoming)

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


def check_integers(name: str, tensor: Tensor) -> None:
    if tensor.dtype not in _INDEX_DTYPES:
        raise TypeError(f"{name} must hold integers, not {tensor.dtype}")


def check_range(name: str, indices: Tensor, count: int, unit: str) -> None:
    """Raise unless every index lies in `range(count)`."""
    if indices.numel() == 0:
        return
    for value in map(int, torch.aminmax(indices)):
        if not 0 <= value < count:
            position = int((indices == value).nonzero()[0, 0])
            raise ValueError(
                f"{name} holds {value} at position {position}, but there are {count} {unit}, "
                "numbered from 0"
            )


def _edge_id_dtype(num_edges: int) -> torch.dtype:
    return torch.int32 if num_edges < 2**31 else torch.int64


def _group(keys: Tensor, others: Tensor, num_keys: int) -> Adjacency:
    offsets = keys.new_zeros(num_keys + 1, dtype=torch.int64)
    torch.cumsum(torch.bincount(keys, minlength=num_keys), 0, out=offsets[1:])
    order = torch.argsort(keys, stable=True).to(_edge_id_dtype(keys.shape[0]))
    return Adjacency(offsets, others.index_select(0, order), order)


# An operator, so that torch.compile and torch.export can trace past the checks on values.
@torch.library.custom_op("deepergnn::sort_edges", mutates_args=())
def _sort_edges(
    senders: Tensor, receivers: Tensor, num_senders: int, num_receivers: int
) -> list[Tensor]:
    for count in (num_senders, num_receivers):
        if not 0 <= operator.index(count) <= MAX_NODES:
            raise ValueError(f"num_nodes must be between 0 and {MAX_NODES}, not {count}")
    check_range("edge_index[0]", senders, num_senders, "nodes")
    check_range("edge_index[1]", receivers, num_receivers, "nodes")
    # A graph made while predicting may be trained on later.
    with torch.inference_mode(False):
        senders, receivers = senders.int(), receivers.int()
        return [
            *_group(receivers, senders, num_receivers),
            *_group(senders, receivers, num_senders),
        ]


@_sort_edges.register_fake
def _(senders: Tensor, receivers: Tensor, num_senders: int, num_receivers: int) -> list[Tensor]:
    edges = senders.shape[0]
    return [
        senders.new_empty(size, dtype=dtype)
        for rows in (num_receivers, num_senders)
        for size, dtype in (
            (rows + 1, torch.int64),
            (edges, torch.int32),
            (edges, _edge_id_dtype(edges)),
        )
    ]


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
