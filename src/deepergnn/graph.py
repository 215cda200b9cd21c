"""The immutable graph that every layer shares."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Self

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

    __slots__ = ("__weakref__", "_incoming", "_outgoing")

    def __init__(self, edge_index: Tensor, num_nodes: int | tuple[int, int] | None = None) -> None:
        if not isinstance(edge_index, Tensor):
            edge_index = torch.as_tensor(edge_index)
        check_integers("edge_index", edge_index)
        if edge_index.dim() != 2 or edge_index.shape[0] != 2:
            raise ValueError(f"edge_index must have shape [2, edges], not {list(edge_index.shape)}")
        if num_nodes is None:
            num_nodes = max(int(edge_index.max()) + 1, 0) if edge_index.numel() else 0
        counts = num_nodes if isinstance(num_nodes, tuple | list) else (num_nodes, num_nodes)
        with _fit_for_training():
            tensors = torch.ops.deepergnn.sort_edges(edge_index[0], edge_index[1], *counts)
        self._incoming, self._outgoing = Adjacency(*tensors[:3]), Adjacency(*tensors[3:])

    @classmethod
    def _trusting(cls, incoming: Adjacency, outgoing: Adjacency) -> Self:
        graph = cls.__new__(cls)
        graph._incoming, graph._outgoing = incoming, outgoing
        return graph

    @classmethod
    def _of_groups(cls, batch: Tensor, num_groups: int | None) -> Self:
        """An edge from each row `i` to the group `batch[i]`."""
        if num_groups is None:
            # `int()` would stop torch.export, for which this number is a symbol.
            count: Any = torch.nn.functional.pad(batch.long() + 1, (0, 1)).max().item()
            num_groups = count
        with _fit_for_training():
            offsets, rows, groups = torch.ops.deepergnn.sort_groups(batch, num_groups)
            each_row = _one_edge_each(batch.shape[0], batch.device)
        return cls._trusting(Adjacency(offsets, rows, rows), each_row._replace(neighbours=groups))

    @classmethod
    def _of_self_loops(cls, num_nodes: int, device: torch.device) -> Self:
        each_node = _one_edge_each(num_nodes, device)
        return cls._trusting(each_node, each_node)

    def _edges_to_receivers(self) -> Self:
        """The graph whose senders are this graph's edges, each linked to its own receiver."""
        offsets, _, edge_ids = self._incoming
        receivers = torch.empty_like(edge_ids)
        receivers[edge_ids] = self._incoming.rows().int()
        by_edge = _one_edge_each(self.num_edges, self.device)._replace(neighbours=receivers)
        return self._trusting(Adjacency(offsets, edge_ids, edge_ids), by_edge)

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
    for value in map(int, indices.aminmax()):
        if not 0 <= value < count:
            position = int((indices == value).nonzero()[0, 0])
            raise ValueError(
                f"{name} holds {value} at position {position}, but there are {count} {unit}, "
                "numbered from 0"
            )


def _fit_for_training() -> AbstractContextManager[None]:
    """A graph made while predicting may be trained on later, which inference tensors cannot."""
    if torch.compiler.is_compiling() or not torch.is_inference_mode_enabled():
        return nullcontext()
    return torch.inference_mode(False)


def _edge_id_dtype(num_edges: int) -> torch.dtype:
    return torch.int32 if num_edges < 2**31 else torch.int64


def _one_edge_each(num_nodes: int, device: torch.device) -> Adjacency:
    nodes = torch.arange(num_nodes, dtype=torch.int32, device=device)
    return Adjacency(torch.arange(num_nodes + 1, device=device), nodes, nodes)


def _check_count(name: str, count: int) -> None:
    if not 0 <= count <= MAX_NODES:
        raise ValueError(f"{name} must be between 0 and {MAX_NODES}, not {count}")


def _sort(keys: Tensor, num_keys: int) -> tuple[Tensor, Tensor]:
    """Where each key's run starts, and the stable order that sorts the keys."""
    offsets = keys.new_zeros(num_keys + 1, dtype=torch.int64)
    torch.cumsum(torch.bincount(keys, minlength=num_keys), 0, out=offsets[1:])
    return offsets, torch.argsort(keys, stable=True).to(_edge_id_dtype(keys.shape[0]))


def _group(keys: Tensor, others: Tensor, num_keys: int) -> Adjacency:
    offsets, order = _sort(keys, num_keys)
    return Adjacency(offsets, others.index_select(0, order), order)


# Operators, so that torch.compile and torch.export can trace past the checks on values.
@torch.library.custom_op("deepergnn::sort_edges", mutates_args=())
def _sort_edges(
    senders: Tensor, receivers: Tensor, num_senders: int, num_receivers: int
) -> list[Tensor]:
    _check_count("num_nodes", num_senders)
    _check_count("num_nodes", num_receivers)
    check_range("edge_index[0]", senders, num_senders, "nodes")
    check_range("edge_index[1]", receivers, num_receivers, "nodes")
    senders, receivers = senders.int(), receivers.int()
    return [*_group(receivers, senders, num_receivers), *_group(senders, receivers, num_senders)]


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


@torch.library.custom_op("deepergnn::sort_groups", mutates_args=())
def _sort_groups(batch: Tensor, num_groups: int) -> list[Tensor]:
    _check_count("the number of graphs", num_groups)
    check_range("batch", batch, num_groups, "graphs")
    groups = batch.to(torch.int32, copy=True, memory_format=torch.contiguous_format)
    return [*_sort(groups, num_groups), groups]


@_sort_groups.register_fake
def _(batch: Tensor, num_groups: int) -> list[Tensor]:
    rows, groups = (batch.new_empty(batch.shape, dtype=torch.int32) for _ in range(2))
    return [batch.new_empty(num_groups + 1, dtype=torch.int64), rows, groups]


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
