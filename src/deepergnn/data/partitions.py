"""Cutting a large graph into parts. Edges between parts are dropped."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from deepergnn.data.arrays import Array, distinct, in_pieces, offsets_of, pair_keys, pairs_of
from deepergnn.data.batches import Batch, Subgraphs
from deepergnn.data.encoding import Tensors
from deepergnn.errors import InputError
from deepergnn.team import ALONE, Team


class Partitioner:
    """`random` is DeeperGCN's: of k parts, each keeps a node's edge one time in k. `metis` keeps
    most edges, but takes long enough that each of its cuts is made once."""

    def __init__(self, tensors: Tensors, method: str, seed: int, team: Team = ALONE) -> None:
        self._tensors, self._seed, self._team = tensors, seed, team
        self._metis = import_metis() if method == "metis" else None
        self._cuts: dict[tuple[int, int], Array] = {}

    def parts(
        self, count: int, rows: Array, rng: np.random.Generator, draw: int = 0
    ) -> Iterator[tuple[Batch, Array]]:
        """This process's share of the parts that hold some of `rows`, each with its nodes.

        Every process gets as many, so its last may be empty. With METIS, `draw` picks the cut and
        `rng` only the order.
        """
        tensors, team = self._tensors, self._team
        num_nodes = len(tensors.graph_of_node)
        count = min(count, num_nodes)
        if self._metis is None:
            part_of_node = rng.permutation(num_nodes) % count
        else:
            if (count, draw) not in self._cuts:
                self._cuts[count, draw] = team.by_leader(
                    lambda: self._cut(self._metis, count, draw)
                )
            part_of_node = rng.permutation(count)[self._cuts[count, draw]]
        useful = np.flatnonzero(np.bincount(part_of_node[rows]))
        own = [step[team.rank : team.rank + 1] for step in in_pieces(useful, team.size)]
        groups = Subgraphs(tensors, part_of_node.astype(np.int32), count, np.concatenate(own))
        several = len(tensors.graphs.numbers) > 1
        for part in own:
            batch, nodes = groups.select(part)
            graph_of_node = tensors.graph_of_node[torch.from_numpy(nodes)] if several else None
            yield batch._replace(graph_of_node=graph_of_node), nodes

    def _cut(self, metis: Any, count: int, draw: int) -> Array:
        # METIS needs both directions of each edge, once, and no self-loops.
        edges = self._tensors.edge_index.numpy()
        edges = edges[:, edges[0] != edges[1]]
        nodes, neighbours = pairs_of(distinct(np.r_[pair_keys(*edges), pair_keys(*edges[::-1])]))
        offsets = offsets_of(np.bincount(nodes, minlength=len(self._tensors.graph_of_node)))
        # A seed of 0 and one of 1 are the same to the C library's generator.
        options = metis.Options(seed=(self._seed + draw) % (2**31 - 2) + 1)
        _, parts = metis.part_graph(count, metis.CSRAdjacency(offsets, neighbours), options=options)
        return np.asarray(parts)


def import_metis() -> Any:
    try:
        import pymetis
    except ImportError:
        raise InputError("--partition metis needs: pip install pymetis") from None
    return pymetis
