"""Link prediction as in DeeperGCN: an MLP on the product of two nodes' states."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from deepergnn.data.arrays import Array, in_pieces
from deepergnn.data.batches import Batch, whole
from deepergnn.tasks.base import Model, Task
from deepergnn.tasks.metrics import Ranked
from deepergnn.tasks.network import Network

PAIRS_AT_A_TIME = 2**14


class LinkTask(Task):
    """Only the training links are in `data.tensors`, so no held-out pair carries a message.

    Processes share out the pairs, and each passes messages over the whole graph.
    """

    defaults: ClassVar[dict[str, Any]] = {
        "layers": 3, "hidden": 64, "norm": "batch", "mlp_layers": 1, "dropout": 0.0,
        "final_activation": True, "epochs": 200, "batch_size": 65_536, "lr": 1e-2, "clip": 1.0,
    }  # fmt: skip

    @cached_property
    def _graph(self) -> Batch:
        return whole(self.data.tensors).to(self.device)

    def losses(self, model: Model, rng: np.random.Generator) -> Iterator[tuple[Tensor, int]]:
        for rows in in_pieces(rng.permutation(self.data.split.train), self.config.batch_size or 1):
            links = self.data.dataset.edges[:, rows]
            uniform = rng.integers(self.data.dataset.num_nodes, size=links.shape)
            own = np.stack([links, uniform], axis=1)[..., self.team.share(len(rows))]
            positive, negative = model(self._graph, _on(self.device, own)).view(own.shape[1:])
            yield _loss(positive, negative), len(positive)

    @torch.no_grad()
    def states(self, network: Network) -> Tensor:
        return network.embed(self._graph)

    def outcome(self, network: Network, part: str) -> Ranked:
        states = self.states(network)

        def scores(pairs: Array) -> Array:
            own = score_pairs(network, states, pairs[:, self.team.share(pairs.shape[1])])
            return np.concatenate(self.team.gather(own))

        return Ranked(*map(scores, self._pairs(part)))

    def loss_of(self, outcome: Ranked, part: str) -> float:
        return float(_loss(torch.from_numpy(outcome.positive), torch.from_numpy(outcome.negative)))

    def baseline(self, part: str) -> tuple[str, Ranked]:
        from scipy.sparse import csr_array

        first, second = self.data.dataset.edges[:, self.data.split.train]
        ends = (np.r_[first, second], np.r_[second, first])
        shape = (self.data.dataset.num_nodes,) * 2
        adjacency = csr_array((np.ones(len(ends[0]), np.float32), ends), shape).minimum(1)

        def shared(pairs: Array) -> Array:
            counts = [adjacency[u].multiply(adjacency[v]).sum(1) for u, v in _pieces(pairs)]
            return np.concatenate(counts).reshape(pairs.shape[1:])

        return "common neighbours", Ranked(*map(shared, self._pairs(part)))

    def _pairs(self, part: str) -> tuple[Array, Array]:
        return self.data.dataset.edges[:, getattr(self.data.split, part)], self.data.non_edges[part]


@torch.no_grad()
def score_pairs(network: Network, states: Tensor, pairs: Array) -> Array:
    """The logit of each pair in `[2, ...]`."""
    pieces = (_on(states.device, piece) for piece in _pieces(pairs))
    scores = [network.score_links(states, piece).cpu().numpy() for piece in pieces]
    return np.concatenate(scores).reshape(pairs.shape[1:])


def _pieces(pairs: Array) -> Iterator[Array]:
    flat = pairs.reshape(2, -1)
    for start in range(0, max(flat.shape[1], 1), PAIRS_AT_A_TIME):
        yield flat[:, start : start + PAIRS_AT_A_TIME]


def _on(device: torch.device, pairs: Array) -> Tensor:
    return torch.from_numpy(pairs.reshape(2, -1).astype(np.int64)).to(device)


def _loss(positive: Tensor, negative: Tensor) -> Tensor:
    """The mean of no pairs is 0."""
    first, second = (softplus(x).sum() / max(x.numel(), 1) for x in (-positive, negative))
    return first + second
