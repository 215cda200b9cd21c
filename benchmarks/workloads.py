"""The graphs that are timed: generated in the shapes of OGB's, or read from the benchmark data."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

_Result = TypeVar("_Result")


class Workload(NamedTuple):
    name: str
    edge_index: Tensor
    num_nodes: int
    channels: int

    def __str__(self) -> str:
        return f"{self.name} ({self.num_nodes:,}; {self.edge_index.shape[1]:,}; {self.channels})"


class MissingDataError(Exception):
    pass


def data_file(name: str) -> Path:
    folder = os.environ.get("DEEPERGNN_TEST_DATA")
    if not folder or not (Path(folder) / name).exists():
        raise MissingDataError(f"set DEEPERGNN_TEST_DATA to a folder that holds {name}")
    return Path(folder) / name


def unless_missing(make: Callable[[], _Result]) -> _Result | None:
    try:
        return make()
    except MissingDataError as error:
        print(f"Skipped: {error}", file=sys.stderr)
        return None


def skewed_graph(nodes: int, edges: int, skew: float, sort: bool = True) -> Tensor:
    """Undirected, with a node's expected degree falling as rank ** -skew, in a random node order.

    Nothing is near anything else in memory, which is the worst case for a kernel that gathers.
    """
    rng = np.random.default_rng(0)
    label, pairs = rng.permutation(nodes).astype(np.int32), edges // 2
    edge_index = np.empty((2, 2 * pairs), np.int64)
    for end in range(2):
        ranks = nodes * rng.random(pairs, np.float32) ** (1 / (1 - skew))
        edge_index[end, :pairs] = label[np.minimum(ranks.astype(np.int32), nodes - 1)]
        edge_index[1 - end, pairs:] = edge_index[end, :pairs]
    # PyG's data sets come sorted by sender.
    return torch.from_numpy(edge_index[:, np.argsort(edge_index[0])].copy() if sort else edge_index)


def arxiv() -> Workload:
    return Workload("arxiv-shaped", skewed_graph(169_343, 2_484_942, 0.5), 169_343, 128)


def proteins_part() -> Workload:
    return Workload("proteins-shaped part", skewed_graph(13_253, 791_000, 0.35), 13_253, 64)


def molecules() -> Workload:
    """32 chains, each closed into a few rings."""
    nodes = torch.arange(820)
    molecule = nodes * 32 // 820
    chain = nodes[:-1][molecule[:-1] == molecule[1:]]
    rings = nodes[:-5][molecule[:-5] == molecule[5:]][::7][:92]
    bonds = torch.cat([torch.stack([chain, chain + 1]), torch.stack([rings, rings + 5])], dim=1)
    return Workload("32 molecules", torch.cat([bonds, bonds.flip(0)], dim=1), 820, 256)


def node_file(name: str) -> tuple[Workload, Tensor, Tensor]:
    """A real graph, its features and its labels."""
    with np.load(data_file(f"nodes/{name}.npz")) as file:
        pairs = torch.from_numpy(file["edges"]).T
        x, labels = torch.from_numpy(file["node_features"]), torch.from_numpy(file["node_labels"])
    edge_index = torch.cat([pairs, pairs.flip(0)], dim=1)
    edge_index = edge_index[:, edge_index[0].argsort(stable=True)]
    return Workload(name, edge_index, len(x), 64), x.float(), labels.long()


def tolokers() -> Workload:
    return node_file("tolokers")[0]
