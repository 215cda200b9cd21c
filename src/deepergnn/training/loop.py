"""The training loop.

Each epoch is seeded from the run's seed and its own number, and its learning rate is a function
of that number. So a checkpoint needs no generator or scheduler state to continue bit for bit.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter

import numpy as np
import torch

from deepergnn.errors import DivergedError, InputError
from deepergnn.nn.learned import learned_values
from deepergnn.settings import Config
from deepergnn.tasks import Task
from deepergnn.tasks.metrics import is_better
from deepergnn.tasks.network import Network
from deepergnn.training.checkpoint import (
    Record,
    copy_weights,
    load_checkpoint,
    load_tensors,
    save_checkpoint,
)
from deepergnn.training.device import own_random_state
from deepergnn.training.replicas import averaging_gradients, copy_leaders_buffers

_SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1.0,
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
}


@contextmanager
def seeded(
    seed: int, epoch: int, device: torch.device, rank: int = 0
) -> Iterator[np.random.Generator]:
    """Seed PyTorch for a while, and leave the caller's random state as it was.

    Processes get the same generator, for the order of the data, but their own dropout.
    """
    rng = np.random.default_rng([seed, epoch])
    with own_random_state(device):
        torch.manual_seed(int(rng.integers(2**63)) + rank)
        yield rng


def learning_rate(config: Config, epoch: int) -> float:
    return (config.lr or 0.0) * _SCHEDULES[config.schedule]((epoch - 1) / (config.epochs or 1))


class Trainer:
    """Goes on from `checkpoint` if that file exists. Only a team's leader touches it."""

    def __init__(self, task: Task, network: Network, checkpoint: Path) -> None:
        self.task, self.network, self.config = task, network, task.config
        self._checkpoint = checkpoint
        self._optimiser = torch.optim.Adam(
            network.parameters(), weight_decay=self.config.weight_decay, fused=True
        )
        self.record = Record()
        if saved := task.team.by_leader(lambda: checkpoint.exists() and load_tensors(checkpoint)):
            self.record = load_checkpoint(saved, checkpoint, network, self._optimiser)
        self._model = averaging_gradients(network, task.team, task.device)

    @property
    def finished(self) -> bool:
        done = len(self.record.history)
        stalled = 0 < self.config.patience <= done - self.record.best_epoch
        return stalled or done >= (self.config.epochs or 0)

    def run_epoch(self) -> dict[str, float]:
        """Train, validate and checkpoint; return the epoch's row of the history."""
        started, epoch = perf_counter(), len(self.record.history) + 1
        lr, team = learning_rate(self.config, epoch), self.task.team
        for group in self._optimiser.param_groups:
            group["lr"] = lr
        with seeded(self.config.seed, epoch, self.task.device, team.rank) as rng:
            train_loss = self.train_epoch(epoch, rng)
        copy_leaders_buffers(self.network, team)
        valid, valid_loss = self._validate(epoch)
        row = {"epoch": epoch, "train_loss": train_loss, "valid": valid, "valid_loss": valid_loss}
        self._note(row | {"lr": lr, "seconds": round(perf_counter() - started, 4)})
        state = self.network, self._optimiser, self.record
        team.by_leader(lambda: save_checkpoint(self._checkpoint, *state))
        return self.record.history[-1]

    def train_epoch(self, epoch: int, rng: np.random.Generator) -> float:
        """The training pass alone; returns its mean loss."""
        self.network.train()
        total, terms, team = 0.0, 0.0, self.task.team
        with torch.enable_grad():
            for loss, count in self.task.losses(self._model, rng):
                summed, counted = team.total(loss.item() * count, count)
                _check_finite(summed, "training", epoch)
                self._optimiser.zero_grad()
                # Gradients are averaged over processes, but must be a mean over all the terms.
                (
                    loss if team.size == 1 else loss * (team.size * count / max(counted, 1))
                ).backward()
                if self.config.clip:
                    torch.nn.utils.clip_grad_norm_(self.network.parameters(), self.config.clip)
                self._optimiser.step()
                total, terms = total + summed, terms + counted
        return total / max(terms, 1)

    def _validate(self, epoch: int) -> tuple[float, float]:
        outcome = self.task.outcome(self.network.eval(), "valid")
        loss = self.task.loss_of(outcome, "valid")
        _check_finite(loss, "validation", epoch)
        score = outcome.score(str(self.config.metric))
        if score is None:
            raise InputError(f"{self.config.metric} is not defined on the validation rows.")
        return score, loss

    def _note(self, row: dict[str, float]) -> None:
        record = self.record
        record.history.append(row)
        for name, values in learned_values(self.network).items():
            earlier = record.learned.get(name, torch.zeros(0, len(values)))
            record.learned[name] = torch.cat([earlier, torch.tensor([values])])
        best = record.history[record.best_epoch - 1]
        # On a small validation set the score often ties, and the loss then tells epochs apart.
        wins_tie = row["valid"] == best["valid"] and row["valid_loss"] < best["valid_loss"]
        gains = is_better(str(self.config.metric), row["valid"], best["valid"])
        if gains or wins_tie or not record.best_epoch:
            record.best_epoch, record.best = len(record.history), copy_weights(self.network)


def _check_finite(loss: float, stage: str, epoch: int) -> None:
    if not math.isfinite(loss):
        raise DivergedError(
            f"Training diverged: the {stage} loss is {loss} in epoch {epoch}. Lower --lr, set "
            "--clip 1, or use a --norm other than none."
        )
