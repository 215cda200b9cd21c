"""One prediction a node, on the whole graph or on parts of it."""

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from deepergnn.data.arrays import Array
from deepergnn.data.batches import Batch, whole
from deepergnn.data.partitions import Partitioner
from deepergnn.tasks.base import Forward, LabelTask, NetworkCall, Runner


class NodeRunner(Runner):
    """Processes share out the parts. With only one, each runs it for its share of the rows."""

    @cached_property
    def whole(self) -> Batch:
        return whole(self.tensors).to(self.device)

    @cached_property
    def _partitioner(self) -> Partitioner:
        return Partitioner(self.tensors, self.config.partition, self.config.seed, self.team)

    def steps(self, rows: Array, rng: np.random.Generator) -> Iterator[tuple[Forward, Array]]:
        for batch, places, found in self._cover(rows, self.config.parts, rng):
            yield partial(self._outputs, batch=batch, places=places), rows[found]

    @torch.no_grad()
    def apply(self, model: NetworkCall, rows: Array) -> Array:
        """The mean over `votes` draws of the parts, which are the same in every call."""
        parts = self.config.eval_parts
        votes = self.config.votes if parts > 1 else 1
        rng, total = np.random.default_rng(self.config.seed), None
        for draw in range(votes):
            own = [
                (found, self._outputs(model, batch, places).cpu().numpy())
                for batch, places, found in self._cover(rows, parts, rng, draw)
            ]
            for found, outputs in (piece for share in self.team.gather(own) for piece in share):
                if total is None:
                    total = np.zeros((len(rows), outputs.shape[1]), np.float32)
                total[found] += outputs / votes
        assert total is not None
        return total

    def _outputs(self, model: NetworkCall, batch: Batch, places: Array) -> Tensor:
        return model(batch).index_select(0, torch.from_numpy(places).to(self.device))

    def _cover(
        self, rows: Array, parts: int, rng: np.random.Generator, draw: int = 0
    ) -> Iterator[tuple[Batch, Array, Array]]:
        """This process's batches: where some of `rows` are in each, and where in `rows`."""
        if parts == 1:
            found = np.arange(len(rows))[self.team.share(len(rows))]
            yield self.whole, rows[found], found
            return
        position = np.full(len(self.tensors.graph_of_node), -1)
        position[rows] = np.arange(len(rows))
        for batch, nodes in self._partitioner.parts(parts, rows, rng, draw):
            places = np.flatnonzero(position[nodes] >= 0)
            yield batch.to(self.device), places, position[nodes[places]]


class NodeTask(LabelTask):
    runner_type = NodeRunner
