"""Checks and sorts tensors of indices."""

import torch
from torch import Tensor

from deepergnn.tracing import define_operator

MAX_NODES = 2**31 - 1
_INDEX_DTYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def check_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, not {type(value).__name__}")


def check_integers(name: str, tensor: Tensor) -> None:
    check_tensor(name, tensor)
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


def _edge_id_dtype(num_edges: int) -> torch.dtype:
    return torch.int32 if num_edges < 2**31 else torch.int64


def check_count(name: str, count: int) -> None:
    if not 0 <= count <= MAX_NODES:
        raise ValueError(f"{name} must be between 0 and {MAX_NODES}, not {count}")


def _sort(keys: Tensor, num_keys: int) -> tuple[Tensor, Tensor]:
    """Where each key's run starts, and the stable order that sorts the keys."""
    offsets = keys.new_zeros(num_keys + 1, dtype=torch.int64)
    torch.cumsum(torch.bincount(keys, minlength=num_keys), 0, out=offsets[1:])
    return offsets, torch.argsort(keys, stable=True).to(_edge_id_dtype(keys.shape[0]))


def _group(keys: Tensor, others: Tensor, num_keys: int) -> list[Tensor]:
    offsets, order = _sort(keys, num_keys)
    return [offsets, others.index_select(0, order), order]


def _sort_edges(
    senders: Tensor, receivers: Tensor, num_senders: int, num_receivers: int
) -> list[Tensor]:
    """The three tensors of an `Adjacency` by receiver, then of one by sender."""
    check_count("num_nodes", num_senders)
    check_count("num_nodes", num_receivers)
    check_range("edge_index[0]", senders, num_senders, "nodes")
    check_range("edge_index[1]", receivers, num_receivers, "nodes")
    senders, receivers = senders.int(), receivers.int()
    return [*_group(receivers, senders, num_receivers), *_group(senders, receivers, num_senders)]


def _edge_shapes(
    senders: Tensor, receivers: Tensor, num_senders: int, num_receivers: int
) -> list[Tensor]:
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


def _sort_groups(batch: Tensor, num_groups: int) -> list[Tensor]:
    """Each group's offset, the rows group by group, and `batch` as int32."""
    check_count("the number of graphs", num_groups)
    check_range("batch", batch, num_groups, "graphs")
    groups = batch.to(torch.int32, copy=True, memory_format=torch.contiguous_format)
    return [*_sort(groups, num_groups), groups]


def _group_shapes(batch: Tensor, num_groups: int) -> list[Tensor]:
    rows, groups = (batch.new_empty(batch.shape, dtype=torch.int32) for _ in range(2))
    return [batch.new_empty(num_groups + 1, dtype=torch.int64), rows, groups]


# Operators, so that torch.compile and torch.export can trace past the checks on values.
sort_edges = define_operator(
    "sort_edges",
    "(Tensor senders, Tensor receivers, SymInt num_senders, SymInt num_receivers) -> Tensor[]",
    _sort_edges,
    _edge_shapes,
)
sort_groups = define_operator(
    "sort_groups", "(Tensor batch, SymInt num_groups) -> Tensor[]", _sort_groups, _group_shapes
)
