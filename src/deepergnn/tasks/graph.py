"""One prediction a graph."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from deepergnn.data.arrays import Array
from deepergnn.data.batches import GraphBatches
from deepergnn.data.encoding import Tensors
from deepergnn.settings import Config
from deepergnn.tasks.base import LabelTask, Model, Runner

# With no gradients to keep, a batch this many times larger takes less memory than one in training.
EVALUATION_BATCHES = 4


class GraphRunner(Runner):
    def __init__(self, tensors: Tensors, config: Config, device: torch.device) -> None:
        super().__init__(tensors, config, device)
        self._batches, self._size = GraphBatches(tensors), config.batch_size or 1

    def steps(
        self, model: Model, rows: Array, rng: np.random.Generator
    ) -> Iterator[tuple[Tensor, Array]]:
        for batch, graphs in self._batches.of(rng.permutation(rows), self._size):
            yield model(batch.to(self.device)), graphs

    @torch.no_grad()
    def apply(self, model: Model, rows: Array) -> Array:
        batches = self._batches.of(rows, EVALUATION_BATCHES * self._size)
        return np.concatenate([model(batch.to(self.device)).cpu().numpy() for batch, _ in batches])


class GraphTask(LabelTask):
    runner_type = GraphRunner
    defaults: ClassVar[dict[str, Any]] = {
        "layers": 7, "hidden": 96, "norm": "batch", "mlp_layers": 1, "dropout": 0.1,
        "final_activation": False, "epochs": 60, "batch_size": 32, "lr": 1e-3, "clip": 0.0,
    }  # fmt: skip
