"""Going on with a run that was stopped, if nothing that matters has changed."""

from pathlib import Path
from typing import Any

import torch

from deepergnn.errors import InputError, flag, quoted
from deepergnn.files import write_atomically
from deepergnn.runs.folder import RunFolder
from deepergnn.runs.recipe import format_recipe
from deepergnn.settings import Config, Files
from deepergnn.tasks import Task
from deepergnn.terminal import log
from deepergnn.training.loop import Trainer

MACHINE_SETTINGS = {"device", "memory", "recompute", "tensorboard"}
# These may differ on --resume. Whether the files still hold the same data is checked by content.
_FREE_ON_RESUME = {*MACHINE_SETTINGS, "precision", "split", *Files.names()}
_seen: set[Path] = set()


def is_restart(folder: RunFolder, launchers: list[str]) -> bool:
    """Whether the run is that of an earlier worker of the same `torchrun`.

    Its count of restarts cannot say: that misses some, and rises too when a run is refused.
    """
    is_new_here = folder.path not in _seen
    _seen.add(folder.path)
    try:
        return is_new_here and any(tag in folder.manifest.get("launchers", []) for tag in launchers)
    except InputError:  # No run, or a damaged one, which may still be overwritten.
        return False


def check_same_settings(folder: RunFolder, config: Config) -> None:
    saved = folder.config()
    # With a constant learning rate, no epoch depends on how many follow it.
    free = _FREE_ON_RESUME | ({"epochs"} if saved.schedule == "constant" else set())
    free |= {"target", "metric"}  # Their spelling may differ; `reopen` compares what they mean.
    for name, value in saved.values().items():
        if name not in free and getattr(config, name) != value:
            raise _changed(folder, name, value, getattr(config, name))


def _changed(folder: RunFolder, name: str, old: Any, new: Any) -> InputError:
    return InputError(
        f"Cannot resume {folder.path}: {flag(name)} has changed from {quoted(old)} to "
        f"{quoted(new)}. Leave the flag out, or start a new run."
    )


def check_same_data(folder: RunFolder, task: Task) -> None:
    if task.data.fingerprint() != folder.manifest.get("fingerprint"):
        raise InputError(
            f"Cannot resume {folder.path}: the data, its targets or its split have changed since "
            "the run began. Give the original files, or start a new run."
        )
    if (threads := folder.manifest.get("threads")) != torch.get_num_threads():
        log.warning("The run began on %s threads; on another number, rounding differs.", threads)
    if (processes := folder.manifest.get("processes")) != task.team.size:
        log.warning(
            "The run began in %s process(es); with another number, steps differ.", processes
        )


def reopen(folder: RunFolder, source: Any, trainer: Trainer) -> None:
    config, done = trainer.config, len(trainer.record.history)
    if config.metric != (metric := folder.config().metric):
        raise _changed(folder, "metric", metric, config.metric)
    if done > (config.epochs or 0):
        raise InputError(f"{folder.path} has already had {done} epochs; --epochs cannot be fewer.")
    log.info("Resuming after epoch %d.", done)
    if not trainer.finished:
        folder.metrics_file.unlink(missing_ok=True)
    write_atomically(folder.config_file, format_recipe(source, config))
    if done:
        folder.write_history(trainer.record.history)
