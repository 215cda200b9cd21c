"""What two nodes have in common, in the measures that link prediction has long used."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from deepergnn.data.arrays import Array

PAIR_FEATURES, PRIOR = 7, 6
_NEIGHBOURS_AT_A_TIME = 2**22


def undirected_adjacency(links: Array, num_nodes: int) -> Any:
    """A sparse matrix of 1s, from `[2, links]` in one direction or both, without loops."""
    first, second = links[:, links[0] != links[1]]
    ends = (np.r_[first, second], np.r_[second, first])
    ones = np.ones(len(ends[0]), np.float32)
    return csr_array((ones, ends), (num_nodes, num_nodes)).minimum(1)


class Neighbourhoods:
    def __init__(self, links: Array, num_nodes: int) -> None:
        self._adjacency = undirected_adjacency(links, num_nodes)
        self._degrees = np.diff(self._adjacency.indptr).astype(np.int64)
        degrees = np.maximum(self._degrees, 2)  # as that of any neighbour of two nodes is
        self._weights = np.stack([np.ones(num_nodes), 1 / np.log(degrees), 1 / degrees], axis=1)

    def shared(self, pairs: Array) -> Array:
        """`[pairs, 3]`: common neighbours, Adamic–Adar and resource allocation."""
        common = (self._adjacency[u].multiply(self._adjacency[v]) for u, v in self._pieces(pairs))
        return np.concatenate([np.zeros((0, 3)), *(rows @ self._weights for rows in common)])

    def features(self, pairs: Array) -> Array:
        """`[pairs, PAIR_FEATURES]`: those three, Jaccard's index, the two degrees, and the prior.

        A pair's own link is left out, so that training links look as held-out ones will. The prior
        is the log of how much more often `draw` gives the pair than a uniform draw would.
        """
        shared = self.shared(pairs)
        degrees = np.sort(self._degrees[pairs] - self.are_linked(pairs), axis=0)
        jaccard = shared[:, 0] / np.maximum(degrees.sum(0) - shared[:, 0], 1)
        by_walk = shared[:, 2] * len(self._degrees) ** 2 / max(self._adjacency.nnz, 1)
        logs = np.log1p(np.column_stack([shared, jaccard, *degrees, (by_walk - 1) / 2]))
        return np.asarray(logs, np.float32)

    def are_linked(self, pairs: Array) -> Array:
        if not pairs.shape[1]:
            return np.zeros(0, bool)
        return np.asarray(self._adjacency[pairs[0], pairs[1]] > 0)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """`[2, count]`: half are uniform, and half are two neighbours of a random link's end."""
        pairs = rng.integers(len(self._degrees), size=(2, count))
        if self._adjacency.nnz:
            walks, neighbours = rng.random(count) < 0.5, self._adjacency.indices
            middles = neighbours[rng.integers(len(neighbours), size=walks.sum())]
            turns = rng.integers(self._degrees[middles], size=(2, len(middles)))
            pairs[:, walks] = neighbours[self._adjacency.indptr[middles] + turns]
        return pairs

    def _pieces(self, pairs: Array) -> Iterator[Array]:
        piece_of_pair = np.cumsum(self._degrees[pairs].sum(0)) // _NEIGHBOURS_AT_A_TIME
        starts = np.flatnonzero(np.diff(piece_of_pair, prepend=-1))
        return (pairs[:, start:stop] for start, stop in pairwise([*starts, pairs.shape[1]]))
