"""One prediction a graph."""

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from deepergnn.data.arrays import Array, in_pieces
from deepergnn.data.batches import GraphBatches
from deepergnn.tasks.base import Forward, LabelTask, NetworkCall, Runner

# With no gradients to keep, a batch this many times larger takes less memory than one in training.
EVALUATION_BATCHES = 4


class GraphRunner(Runner):
    """Processes share out the graphs of each batch."""

    @cached_property
    def _batches(self) -> GraphBatches:
        return GraphBatches(self.tensors)

    def _outputs(self, model: NetworkCall, graphs: Array) -> Tensor:
        return model(self._batches.of(graphs).to(self.device))

    def steps(self, rows: Array, rng: np.random.Generator) -> Iterator[tuple[Forward, Array]]:
        for graphs in in_pieces(rng.permutation(rows), self.config.batch_size or 1):
            own = graphs[self.team.share(len(graphs))]
            yield partial(self._outputs, graphs=own), own

    @torch.no_grad()
    def apply(self, model: NetworkCall, rows: Array) -> Array:
        size = -(-EVALUATION_BATCHES * (self.config.batch_size or 1) // self.team.size)
        pieces = in_pieces(rows[self.team.share(len(rows))], size)
        own = [self._outputs(model, graphs).cpu().numpy() for graphs in pieces]
        return np.concatenate([piece for share in self.team.gather(own) for piece in share])


class GraphTask(LabelTask):
    runner_type = GraphRunner
