"""From data and settings to a task and an untrained network.

Everything that can go wrong with the input does so here, before the run folder is touched.
"""

from dataclasses import replace
from typing import Any

import torch

from deepergnn.data.dataset import Dataset
from deepergnn.data.partitions import import_metis
from deepergnn.data.prepare import Prepared, prepare
from deepergnn.data.readers.recognise import read_dataset
from deepergnn.data.sharing import share
from deepergnn.errors import InputError, listed
from deepergnn.runs.defaults import with_defaults
from deepergnn.runs.tensorboard import summary_writer
from deepergnn.settings import Config, Files
from deepergnn.tasks import TASKS, Task
from deepergnn.tasks.architecture import build_network
from deepergnn.tasks.network import Network
from deepergnn.team import ALONE, Team
from deepergnn.terminal import log
from deepergnn.training.device import choose_device
from deepergnn.training.loop import seeded
from deepergnn.training.memory import plan_memory


def set_up(source: Any, config: Config, team: Team = ALONE) -> tuple[Task, Network]:
    """The first process of each machine reads the data, and the leader settles the settings."""
    device = team.together(lambda: choose_device(config.device, team))
    if len(set(team.gather(device.type))) > 1:
        raise InputError("Only some of the machines have a GPU. Use --device cpu.")
    own, settled = team.together(
        lambda: (None, config) if team.local_rank else _prepare(source, config, device, team)
    )
    decided = {k: v for k, v in settled.values().items() if k not in Files.names()}
    decided["recompute"] = any(team.gather(settled.recompute))  # if any machine needs it
    settled = replace(settled, **team.by_leader(lambda: decided))
    data = share(own, team)
    task = TASKS[data.dataset.task](data, settled, device, team)
    with seeded(settled.seed, 0, device):
        network = build_network(data.encoding, settled).to(device)
    _announce(task)
    return task, network


def _prepare(
    source: Any, config: Config, device: torch.device, team: Team
) -> tuple[Prepared, Config]:
    if config.tensorboard:
        summary_writer()
    if config.partition == "metis":
        import_metis()
    dataset = source if isinstance(source, Dataset) else read_dataset(source, config)
    log.info("Read %s as %s.", dataset.name, dataset.description)
    data, config = prepare(dataset, config)
    return data, plan_memory(data, with_defaults(config, data), device, team)


def _announce(task: Task) -> None:
    config, size = task.config, task.team.size
    kind = {"class": "classes", "number": "numbers"}.get(str(config.target_type))
    log.info(
        "A %s task%s, scored by %s. The %s split: %s training, %s validation, %s test.",
        config.task,
        f" for {listed(config.target, 3)} ({kind})" if kind else "",
        config.metric,
        config.split,
        *(f"{len(part):,}" for part in task.data.split),
    )
    if size > 1 or task.device.type != "cpu":
        log.info("Training on %s%s.", task.device.type, f", in {size} processes" * (size > 1))
    if config.task == "node" and config.parts < size:
        log.warning("A node task gains from %d processes only with --parts %d or more.", size, size)
