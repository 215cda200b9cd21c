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
from deepergnn.tasks.base import NetworkCall, Step
from deepergnn.tasks.metrics import is_better
from deepergnn.tasks.network import Network
from deepergnn.training.adversary import adversarial_passes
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
# The product of two weights above this is still a normal float32.
_NEGLIGIBLE_WEIGHT = 1e-15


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
    """Goes on from `checkpoint` if that file exists. Only a team's leader touches it.

    In an epoch, each member of an ensemble makes its own pass over the data, in its own order.
    """

    def __init__(self, task: Task, network: Network, checkpoint: Path | None = None) -> None:
        self.task, self.network, self.config = task, network, task.config
        self._checkpoint = checkpoint
        self._optimiser = torch.optim.Adam(
            network.parameters(), weight_decay=self.config.weight_decay or 0.0, fused=True
        )
        self.record = Record()
        if checkpoint and task.team.by_leader(checkpoint.exists):
            saved = task.team.by_leader(lambda: load_tensors(checkpoint))
            self.record = load_checkpoint(saved, checkpoint, network, self._optimiser)
        self._models = [averaging_gradients(m, task.team, task.device) for m in network.members]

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
        with self._averaged(epoch):
            row = {"epoch": epoch, "train_loss": train_loss, **self._validate(epoch), "lr": lr}
            self._note(row | {"seconds": round(perf_counter() - started, 4)})
        if path := self._checkpoint:
            team.by_leader(
                lambda: save_checkpoint(path, self.network, self._optimiser, self.record)
            )
        return self.record.history[-1]

    def train_epoch(self, epoch: int, rng: np.random.Generator) -> float:
        """The training pass alone; returns its mean loss."""
        self.network.train()
        total, terms = 0.0, 0.0
        with torch.enable_grad():
            for model in self._models:
                for step in self.task.steps(rng):
                    summed, counted = self._take(step, model, epoch)
                    total, terms = total + summed, terms + counted
        return total / max(terms, 1)

    def _take(self, step: Step, model: NetworkCall, epoch: int) -> tuple[float, float]:
        """The step's summed loss and its number of terms, over all processes."""
        config, team = self.config, self.task.team
        passes = adversarial_passes(model, config.flag_steps, config.flag_size)
        self._optimiser.zero_grad()
        for attempt in passes:
            loss, count = step(attempt)
            summed, counted = team.total(loss.item() * count, count)
            _check_finite(summed, "training", epoch)
            # Gradients are averaged over processes, but must be a mean over all the terms.
            weight = team.size * count / max(counted, 1) / len(passes)
            (loss if weight == 1 else loss * weight).backward()
        if config.clip:
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), config.clip)
        self._optimiser.step()
        if config.weight_decay and self.task.device.type == "cpu":
            _zero_negligible_weights(self.network)
        return summed, counted

    @contextmanager
    def _averaged(self, epoch: int) -> Iterator[None]:
        """For a while, the network holds the running mean of its weights."""
        if (self.config.average or 1) == 1:
            yield
            return
        # The mean reaches back a third of the epochs at most, so the first ones do not linger.
        share = 1 / min(self.config.average or 1, max(epoch / 3, 1))
        own, earlier = copy_weights(self.network), self.record.average
        self.record.average = {
            name: earlier[name].lerp(new, share)
            if earlier and new.is_floating_point()
            else new.clone()
            for name, new in own.items()
        }
        self.network.load_state_dict(self.record.average)
        yield
        self.network.load_state_dict(own)

    def _validate(self, epoch: int) -> dict[str, float]:
        outcome = self.task.outcome(self.network.eval(), "valid")
        loss = self.task.loss_of(outcome, "valid")
        _check_finite(loss, "validation", epoch)
        score = outcome.score(str(self.config.metric))
        if score is None:
            raise InputError(f"{self.config.metric} is not defined on the validation rows.")
        scores = {"valid": score, "valid_loss": loss}
        if self.config.log_test and len(self.task.data.split.test):
            score = self.task.outcome(self.network, "test").score(str(self.config.metric))
            scores["test"] = math.nan if score is None else score
        return scores

    def _note(self, row: dict[str, float]) -> None:
        record = self.record
        record.history.append(row)
        for name, values in learned_values(self.network.members[0]).items():
            earlier = record.learned.get(name, torch.zeros(0, len(values)))
            record.learned[name] = torch.cat([earlier, torch.tensor([values])])
        best = record.best_row
        # On a small validation set the score often ties, and the loss then tells epochs apart.
        wins_tie = row["valid"] == best["valid"] and row["valid_loss"] < best["valid_loss"]
        gains = is_better(str(self.config.metric), row["valid"], best["valid"])
        if gains or wins_tie or not record.best_epoch:
            record.best_epoch, record.best = len(record.history), copy_weights(self.network)


@torch.no_grad()
def _zero_negligible_weights(network: Network) -> None:
    """Decay takes unused weights down to subnormal numbers, on which Intel CPUs are far slower."""
    for weight in network.parameters():
        torch.hardshrink(weight, _NEGLIGIBLE_WEIGHT, out=weight)


def _check_finite(loss: float, stage: str, epoch: int) -> None:
    if not math.isfinite(loss):
        raise DivergedError(
            f"Training diverged: the {stage} loss is {loss} in epoch {epoch}. Lower --lr, set "
            "--clip 1, or use a --norm other than none."
        )
