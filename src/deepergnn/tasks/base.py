"""What the training loop asks of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from deepergnn.data.arrays import Array
from deepergnn.data.encoding import Tensors
from deepergnn.data.prepare import Prepared
from deepergnn.settings import Config
from deepergnn.tasks.loss import LabelLoss
from deepergnn.tasks.metrics import Labelled, Outcome
from deepergnn.tasks.network import Network
from deepergnn.team import ALONE, Team

# A network, its `embed`, or a wrapper that averages its gradients.
NetworkCall = Callable[..., Tensor]
# One batch's loss, and how many terms it averages.
Step = Callable[[NetworkCall], tuple[Tensor, int]]
Forward = Callable[[NetworkCall], Tensor]


class Task(ABC):
    def __init__(
        self, data: Prepared, config: Config, device: torch.device, team: Team = ALONE
    ) -> None:
        self.data, self.config, self.device, self.team = data, config, device, team

    @abstractmethod
    def steps(self, rng: np.random.Generator) -> Iterator[Step]:
        """One epoch.

        Every process has the same `rng` and as many steps, each on its own share of the terms.
        """

    @abstractmethod
    def outcome(self, network: Network, part: str) -> Outcome:
        """The network's outputs on all of "valid" or "test". Call it in evaluation mode."""

    @abstractmethod
    def loss_of(self, outcome: Any, part: str) -> float:
        """The loss of what `outcome` returned."""

    @abstractmethod
    def baseline(self, part: str) -> tuple[str, Outcome]:
        """A predictor that needs no training: its name and its outputs."""


class Runner(ABC):
    """Applies a model to examples, in whatever batches suit their kind."""

    def __init__(
        self, tensors: Tensors, config: Config, device: torch.device, team: Team = ALONE
    ) -> None:
        self.tensors, self.config, self.device, self.team = tensors, config, device, team

    @abstractmethod
    def steps(self, rows: Array, rng: np.random.Generator) -> Iterator[tuple[Forward, Array]]:
        """For training: how to get each batch's outputs, and which of `rows` they belong to."""

    @abstractmethod
    def apply(self, model: NetworkCall, rows: Array) -> Array:
        """For evaluation: the outputs for `rows`, in their order."""


class LabelTask(Task):
    """Nodes and graphs differ only in their `runner_type`."""

    runner_type: ClassVar[type[Runner]]

    def __init__(
        self, data: Prepared, config: Config, device: torch.device, team: Team = ALONE
    ) -> None:
        super().__init__(data, config, device, team)
        self._targets = data.encoding.targets
        self._runner = self.runner_type(data.tensors, config, device, team)
        balanced = data.split.train if config.class_weights == "balanced" else None
        self._loss = LabelLoss(self._targets, data.labels, balanced)

    def steps(self, rng: np.random.Generator) -> Iterator[Step]:
        for forward, rows in self._runner.steps(self.data.split.train, rng):
            yield partial(self._step, forward, rows)

    def _step(self, forward: Forward, rows: Array, model: NetworkCall) -> tuple[Tensor, int]:
        return self._loss(forward(model), rows)

    def outcome(self, network: Network, part: str) -> Labelled:
        rows = getattr(self.data.split, part)
        return Labelled(self._targets, self._runner.apply(network, rows), self.data.labels[rows])

    def loss_of(self, outcome: Labelled, part: str) -> float:
        rows = getattr(self.data.split, part)
        return float(self._loss(torch.from_numpy(outcome.outputs), rows)[0])

    def baseline(self, part: str) -> tuple[str, Labelled]:
        constant = []
        for target, labels in zip(
            self._targets, self.data.labels[self.data.split.train].T, strict=True
        ):
            if target.classes:
                seen = labels[labels >= 0].astype(np.int64)
                logits = np.log(np.bincount(seen, minlength=len(target.classes)) + 0.5)
                constant.append((logits - logits[0])[-target.width :])
            else:
                constant.append(np.zeros(1))  # Outputs are relative to the training mean.
        labels = self.data.labels[getattr(self.data.split, part)]
        outputs = np.tile(np.concatenate(constant), (len(labels), 1))
        name = "the commonest class" if self._targets[0].classes else "the training mean"
        return name, Labelled(self._targets, outputs, labels)
