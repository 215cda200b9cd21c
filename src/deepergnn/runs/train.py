"""`train`: from data and settings to a finished run folder."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from deepergnn.data.partitions import import_metis
from deepergnn.data.prepare import Prepared, prepare
from deepergnn.data.readers.recognise import read_dataset
from deepergnn.errors import InputError, flag, listed, quoted
from deepergnn.files import write_atomically
from deepergnn.runs.finish import finish
from deepergnn.runs.folder import RunFolder
from deepergnn.runs.identity import identify, save_split
from deepergnn.runs.recipe import format_recipe, read_recipe, with_defaults
from deepergnn.runs.run import Run
from deepergnn.settings import Config, Files
from deepergnn.tasks import TASKS, Task
from deepergnn.tasks.network import STACKS, Network, foreign_settings
from deepergnn.terminal import log, progress
from deepergnn.training.checkpoint import Record
from deepergnn.training.device import choose_device
from deepergnn.training.loop import Trainer, seeded
from deepergnn.training.memory import plan_memory

# These may differ on --resume. Whether the files still hold the same data is checked by content.
_FREE_ON_RESUME = {"device", "memory", "recompute", "tensorboard", "split", *Files.names()}


def train(
    data: Any = None,
    *,
    out: str | Path,
    recipe: str | Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
    **settings: Any,
) -> Run:
    """Train a model, choose its epoch by the validation score, and test it once.

    Args:
        data: A file, a folder, a public data set's name, a data frame, or PyG data. It may be left
            out if the recipe or the resumed run names it.
        out: The run folder.
        recipe: A TOML file of settings, such as another run's `config.toml`.
        resume: Go on from the checkpoint in `out`, if there is one.
        overwrite: Replace the run in `out`.
        **settings: The command's flags, with underscores. They beat the recipe.
    """
    if resume and overwrite:
        raise InputError("Give either --resume or --overwrite.")
    folder = RunFolder(out)
    resuming = resume and folder.manifest_file.exists()
    if not resuming:
        folder.check_free(overwrite, resume)
    layers = [folder.recipe()] if resuming else []
    layers += [read_recipe(recipe)] if recipe is not None else []
    values: dict[str, Any] = {}
    source = None
    for named, layer in [*layers, (data, settings)]:
        source = source if named is None else named
        if layer.get("conv") in STACKS:  # A recipe's settings for another convolution lapse.
            values = {k: v for k, v in values.items() if k not in foreign_settings(layer["conv"])}
        values |= {name: value for name, value in layer.items() if value is not None}
    config = Config.from_values(values)
    if source is None:
        raise InputError("Give the data to train on: a file, a folder or a public data set's name.")
    if resuming:
        _check_same_settings(folder, config)

    task, network = set_up(source, config)
    if resuming:
        _check_same_data(folder, task.data)
    else:
        _start(folder, source, task)
    trainer = Trainer(task, network, folder.checkpoint_file)
    if resuming:
        _reopen(folder, source, trainer)
    _run_epochs(folder, trainer)
    finish(folder, task, network, trainer.record)
    return Run(folder.path)


def set_up(source: Any, config: Config) -> tuple[Task, Network]:
    """Everything that can go wrong with the input does so here, before a file is touched."""
    device = choose_device(config.device)
    if config.tensorboard:
        _summary_writer()
    if config.partition == "metis":
        import_metis()
    dataset = read_dataset(source, config)
    log.info("Read %s as %s.", dataset.name, dataset.description)
    data, config = prepare(dataset, config)
    config = plan_memory(data, with_defaults(config, data), device)
    task = TASKS[dataset.task](data, config, device)
    with seeded(config.seed, 0, device):
        network = Network(data.encoding, config).to(device)
    kind = {"class": "classes", "number": "numbers"}.get(str(config.target_type))
    log.info(
        "A %s task%s, scored by %s. The %s split: %s training, %s validation, %s test.",
        dataset.task,
        f" for {listed(config.target, 3)} ({kind})" if kind else "",
        config.metric,
        config.split,
        *(f"{len(part):,}" for part in data.split),
    )
    return task, network


def _start(folder: RunFolder, source: Any, task: Task) -> None:
    data = task.data
    digest, order = identify(data.dataset, data.labels)
    folder.clear()
    write_atomically(folder.config_file, format_recipe(source, task.config))
    save_split(folder, data.split, order)
    folder.write_manifest(
        {
            "fingerprint": data.fingerprint(),
            "examples": digest,
            "threads": torch.get_num_threads(),
            "encoding": data.encoding.to_json(),
        }
    )


def _check_same_settings(folder: RunFolder, config: Config) -> None:
    saved = folder.config()
    # With a constant learning rate, no epoch depends on how many follow it.
    free = _FREE_ON_RESUME | ({"epochs"} if saved.schedule == "constant" else set())
    free |= {"target", "metric"}  # Their spelling may differ; `_reopen` compares what they mean.
    for name, value in saved.values().items():
        if name not in free and getattr(config, name) != value:
            raise _changed(folder, name, value, getattr(config, name))


def _changed(folder: RunFolder, name: str, old: Any, new: Any) -> InputError:
    return InputError(
        f"Cannot resume {folder.path}: {flag(name)} has changed from {quoted(old)} to "
        f"{quoted(new)}. Leave the flag out, or start a new run."
    )


def _check_same_data(folder: RunFolder, data: Prepared) -> None:
    if data.fingerprint() != folder.manifest.get("fingerprint"):
        raise InputError(
            f"Cannot resume {folder.path}: the data, its targets or its split have changed since "
            "the run began. Give the original files, or start a new run."
        )
    if (threads := folder.manifest.get("threads")) != torch.get_num_threads():
        log.warning("The run began on %s threads; on another number, rounding differs.", threads)


def _reopen(folder: RunFolder, source: Any, trainer: Trainer) -> None:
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


def _run_epochs(folder: RunFolder, trainer: Trainer) -> None:
    config, record = trainer.config, trainer.record
    folder.remove_leftovers()
    with (
        progress("Epoch", config.epochs, len(record.history)) as meter,
        _tensorboard(folder, config, record) as log_epoch,
    ):
        while not trainer.finished:
            row = trainer.run_epoch()
            folder.write_history(record.history)
            log_epoch()
            best = record.history[record.best_epoch - 1]["valid"]
            score = f"valid {config.metric} {row['valid']:.4f} (best {best:.4f})"
            meter.advance(note=f"loss {row['train_loss']:.4f}  {score}")


def _summary_writer() -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise InputError("--tensorboard needs: pip install tensorboard") from None
    return SummaryWriter


@contextmanager
def _tensorboard(folder: RunFolder, config: Config, record: Record) -> Iterator[Callable[[], None]]:
    """Yields a function that logs the latest epoch."""
    if not config.tensorboard:
        yield lambda: None
        return
    with _summary_writer()(folder.tensorboard, purge_step=len(record.history) + 1) as writer:

        def log_epoch() -> None:
            scalars = dict(record.history[-1])
            epoch = scalars.pop("epoch")
            for name, values in record.learned.items():
                scalars |= {f"{name}/layer_{i + 1}": v for i, v in enumerate(values[-1].tolist())}
            for name, value in scalars.items():
                writer.add_scalar(name, value, epoch)

        yield log_epoch
