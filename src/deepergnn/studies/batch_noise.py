"""How far the statistics that BatchNorm takes from a batch stray from the whole training set's."""

from functools import partial
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from deepergnn.data.arrays import Array
from deepergnn.errors import InputError
from deepergnn.runs.set_up import set_up
from deepergnn.studies.figures import picture
from deepergnn.studies.folder import StudyFolder
from deepergnn.studies.plan import Cell
from deepergnn.studies.tables import write_summary
from deepergnn.training.checkpoint import load_tensors
from deepergnn.training.loop import seeded

_TINY = 1e-12


def measure_batch_noise(folder: StudyFolder, cells: list[Cell]) -> pl.DataFrame:
    """At each run's chosen epoch. The table has the mean over its BatchNorms."""
    rows = []
    with picture(folder.path / "noise.png", 1, 2) as panels:
        for cell in (cell for cell in cells if folder.run(cell).model_file.exists()):
            noise = np.array([noise_of(*own) for own in _statistics(folder, cell)])
            for panel, values in zip(panels[0], noise.T, strict=True):
                panel.plot(np.arange(len(values)) + 1, values, "o-", label=cell.title)
            rows.append(
                cell.labels
                | dict(zip(("noise_of_mean", "noise_of_deviation"), noise.mean(0), strict=True))
            )
        if not rows:
            raise InputError("Every run diverged, so there is no model to measure. Lower --lr.")
        for panel, title in zip(panels[0], ("mean", "standard deviation"), strict=True):
            panel.set(title=f"Noise of a batch's {title}", xlabel="BatchNorm, in order", ylim=0)
            panel.set_ylabel("in standard deviations of the whole set")
            panel.legend()
    return write_summary(pl.DataFrame(rows), folder.path)


def noise_of(counts: Array, means: Array, variances: Array) -> tuple[float, float]:
    """From `[batches]` rows and `[batches, channels]` statistics.

    The root mean square error of a batch's mean, and of its standard deviation, as a share of the
    whole set's standard deviation, averaged over the channels.
    """
    average = partial(np.average, axis=0, weights=counts)
    of_means = average((means - average(means)) ** 2)
    whole = np.sqrt(average(variances) + of_means)
    of_deviations = average((np.sqrt(variances) - whole) ** 2)
    first, second = (np.sqrt(error) / (whole + _TINY) for error in (of_means, of_deviations))
    return float(first.mean()), float(second.mean())


@torch.no_grad()
def _statistics(folder: StudyFolder, cell: Cell) -> list[list[Array]]:
    """For each BatchNorm, what `noise_of` takes, over one epoch's batches."""
    run = folder.run(cell)
    task, network = set_up(cell.data, run.config())
    network.load_state_dict(load_tensors(run.model_file))
    model, seen = network.members[0].train(), dict[nn.Module, list[Any]]()

    def note(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        x = inputs[0].cpu().double().numpy()
        seen.setdefault(norm, []).append((len(x), x.mean(0), x.var(0)))

    for module in model.modules():
        if isinstance(module, nn.BatchNorm1d):
            module.register_forward_pre_hook(note)
    with seeded(task.config.seed, 0, task.device) as rng:
        for step in task.steps(rng):
            step(model)
    if not seen:
        raise InputError("The noise of batch statistics needs a model with --norm batch.")
    return [list(map(np.array, zip(*batches, strict=True))) for batches in seen.values()]
