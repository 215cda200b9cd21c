"""One prediction a node, on the whole graph or on parts of it."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from deepergnn.data.arrays import Array
from deepergnn.data.batches import Batch, whole
from deepergnn.data.partitions import Partitioner
from deepergnn.tasks.base import LabelTask, Model, Runner


class NodeRunner(Runner):
    @cached_property
    def whole(self) -> Batch:
        return whole(self.tensors).to(self.device)

    @cached_property
    def _partitioner(self) -> Partitioner:
        return Partitioner(self.tensors, self.config.partition, self.config.seed)

    def steps(
        self, model: Model, rows: Array, rng: np.random.Generator
    ) -> Iterator[tuple[Tensor, Array]]:
        for batch, places, found in self._cover(rows, self.config.parts, rng):
            yield model(batch).index_select(0, places), rows[found]

    @torch.no_grad()
    def apply(self, model: Model, rows: Array) -> Array:
        """The mean over `votes` draws of the parts, which are the same in every call."""
        parts = self.config.eval_parts
        votes = self.config.votes if parts > 1 else 1
        rng, total = np.random.default_rng(self.config.seed), None
        for draw in range(votes):
            for batch, places, found in self._cover(rows, parts, rng, draw):
                outputs = model(batch).index_select(0, places).cpu().numpy()
                if total is None:
                    total = np.zeros((len(rows), outputs.shape[1]), np.float32)
                total[found] += outputs / votes
        assert total is not None
        return total

    def _cover(
        self, rows: Array, parts: int, rng: np.random.Generator, draw: int = 0
    ) -> Iterator[tuple[Batch, Tensor, Array]]:
        """Each batch that holds some of `rows`: where they are in it, and where in `rows`."""
        if parts == 1:
            yield self.whole, torch.from_numpy(rows).to(self.device), np.arange(len(rows))
            return
        position = np.full(len(self.tensors.graph_of_node), -1)
        position[rows] = np.arange(len(rows))
        for batch, nodes in self._partitioner.parts(parts, rng, draw):
            places = np.flatnonzero(position[nodes] >= 0)
            if len(places):
                on_device = torch.from_numpy(places).to(self.device)
                yield batch.to(self.device), on_device, position[nodes[places]]


class NodeTask(LabelTask):
    runner_type = NodeRunner
    defaults: ClassVar[dict[str, Any]] = {
        "layers": 7, "hidden": 64, "norm": "layer", "mlp_layers": 2, "dropout": 0.2,
        "final_activation": True, "epochs": 200, "lr": 3e-3, "clip": 0.0,
    }  # fmt: skip
