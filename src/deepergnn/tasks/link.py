"""Link prediction as in DeeperGCN: an MLP on the product of two nodes' states."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from deepergnn.data.arrays import Array, in_pieces, unordered_keys
from deepergnn.data.batches import Batch, whole
from deepergnn.data.neighbourhoods import PRIOR, Neighbourhoods
from deepergnn.graph import Graph
from deepergnn.tasks.base import Step, Task
from deepergnn.tasks.metrics import Ranked
from deepergnn.tasks.network import Network, Pairs

PAIRS_AT_A_TIME = 2**14


class LinkTask(Task):
    """Only the training links are in `data.tensors`, so no held-out pair carries a message.

    Processes share out the pairs, and each passes messages over the whole graph.
    """

    @cached_property
    def _graph(self) -> Batch:
        return whole(self.data.tensors).to(self.device)

    @cached_property
    def _neighbourhoods(self) -> Neighbourhoods:
        dataset = self.data.dataset
        return Neighbourhoods(dataset.edges[:, self.data.split.train], dataset.num_nodes)

    @cached_property
    def _keys_of_edges(self) -> Array:
        return unordered_keys(*self.data.tensors.edge_index.numpy())

    @property
    def _for_features(self) -> Neighbourhoods | None:
        return self._neighbourhoods if self.config.pair_features else None

    def steps(self, rng: np.random.Generator) -> Iterator[Step]:
        for rows in in_pieces(rng.permutation(self.data.split.train), self.config.batch_size or 1):
            links = self.data.dataset.edges[:, rows]
            if self.config.pair_features:
                others = self._neighbourhoods.draw(len(rows), rng)
            else:
                others = rng.integers(self.data.dataset.num_nodes, size=links.shape)
            own = np.stack([links, others], axis=1)[..., self.team.share(len(rows))]
            graph = self._without(links) if self.config.hide_links else self._graph
            yield self._step(graph, own)

    def _step(self, graph: Batch, ends: Array) -> Step:
        """`ends` is `[2, 2, count]`: along its middle axis, links and then drawn pairs."""
        pairs, count = _as_pairs(ends, self._for_features, self.device), ends.shape[2]
        shift = torch.zeros(2, count, device=self.device)
        if pairs.features is not None:
            # Taking the prior off undoes the uneven draw. Drawn links and loops do not count.
            others = ends[:, 1]
            void = self._neighbourhoods.are_linked(others) | (others[0] == others[1])
            shift -= pairs.features[:, PRIOR].view(2, count)
            shift[1].masked_fill_(torch.from_numpy(void).to(self.device), -torch.inf)
        return lambda model: (_loss(*model(graph, pairs).view(2, count) + shift), count)

    def _without(self, links: Array) -> Batch:
        edge_index, attr = self.data.tensors.edge_index, self._graph.edge_attr
        hidden = np.isin(self._keys_of_edges, unordered_keys(*links))
        kept = torch.from_numpy(np.flatnonzero(~hidden))
        graph = Graph(edge_index[:, kept].to(self.device), self.data.dataset.num_nodes)
        attr = None if attr is None else attr[kept.to(self.device)]
        return self._graph._replace(graph=graph, edge_attr=attr)

    @torch.no_grad()
    def states(self, network: Network) -> Tensor:
        return network.embed(self._graph)

    def outcome(self, network: Network, part: str) -> Ranked:
        states = self.states(network)

        def scores(pairs: Array) -> Array:
            share = pairs[:, self.team.share(pairs.shape[1])]
            own = score_pairs(network, states, share, self._for_features).mean(0)
            return np.concatenate(self.team.gather(own))

        return Ranked(*map(scores, self._pairs(part)))

    def loss_of(self, outcome: Ranked, part: str) -> float:
        return float(_loss(torch.from_numpy(outcome.positive), torch.from_numpy(outcome.negative)))

    def baseline(self, part: str) -> tuple[str, Ranked]:
        def adamic_adar(pairs: Array) -> Array:
            return self._neighbourhoods.shared(pairs.reshape(2, -1))[:, 1].reshape(pairs.shape[1:])

        return "Adamic–Adar", Ranked(*map(adamic_adar, self._pairs(part)))

    def _pairs(self, part: str) -> tuple[Array, Array]:
        return self.data.dataset.edges[:, getattr(self.data.split, part)], self.data.non_edges[part]


@torch.no_grad()
def score_pairs(
    network: Network, states: Tensor, pairs: Array, neighbourhoods: Neighbourhoods | None
) -> Array:
    """Each member's logit for each pair in `[2, ...]`: `[members, ...]`."""
    flat, scores = pairs.reshape(2, -1), []
    for start in range(0, max(flat.shape[1], 1), PAIRS_AT_A_TIME):
        piece = _as_pairs(flat[:, start : start + PAIRS_AT_A_TIME], neighbourhoods, states.device)
        scores.append(network.score_links(states, piece).cpu().numpy())
    return np.concatenate(scores, axis=1).reshape(len(network.members), *pairs.shape[1:])


def _as_pairs(pairs: Array, neighbourhoods: Neighbourhoods | None, device: torch.device) -> Pairs:
    flat = pairs.reshape(2, -1).astype(np.int64)
    ends = torch.from_numpy(flat).to(device)
    if neighbourhoods is None:
        return Pairs(ends, None)
    return Pairs(ends, torch.from_numpy(neighbourhoods.features(flat)).to(device))


def _loss(positive: Tensor, negative: Tensor) -> Tensor:
    """The mean of no pairs is 0."""
    first, second = (softplus(x).sum() / max(x.numel(), 1) for x in (-positive, negative))
    return first + second
