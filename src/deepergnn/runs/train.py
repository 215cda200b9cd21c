"""`train`: from data and settings to a finished run folder."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from deepergnn.errors import InputError
from deepergnn.files import write_atomically
from deepergnn.runs.finish import finish
from deepergnn.runs.folder import RunFolder
from deepergnn.runs.identity import identify, save_split
from deepergnn.runs.recipe import Recipe, format_recipe, merge_recipes, read_recipe
from deepergnn.runs.resume import check_same_data, check_same_settings, is_restart, reopen
from deepergnn.runs.run import Run, load
from deepergnn.runs.set_up import set_up
from deepergnn.runs.tensorboard import tensorboard_log
from deepergnn.tasks import Task
from deepergnn.team import Team, join_team
from deepergnn.terminal import log, progress
from deepergnn.training.loop import Trainer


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

    Under `torchrun`, every process calls this with the same arguments, and only the first writes.

    Args:
        data: A file, a folder, a public data set's name, a data frame, or PyG data. It may be left
            out if the recipe or the resumed run names it.
        out: The run folder.
        recipe: A shipped recipe's name, or a TOML file such as another run's `config.toml`.
        resume: Go on from the checkpoint in `out`, if there is one.
        overwrite: Replace the run in `out`.
        **settings: The command's flags, with underscores. They beat the recipe.
    """
    if resume and overwrite:
        raise InputError("Give either --resume or --overwrite.")
    return train_in(join_team(), RunFolder(out), recipe, (data, settings), resume, overwrite)


def train_in(
    team: Team,
    folder: RunFolder,
    recipe: str | Path | None,
    given: Recipe,
    resume: bool,
    overwrite: bool = False,
) -> Run:
    launchers = team.launchers()

    def open_folder() -> tuple[bool, list[Recipe]]:
        resuming = (is_restart(folder, launchers) or resume) and folder.manifest_file.exists()
        if not resuming:
            folder.check_free(overwrite, resume)
        saved = [folder.recipe()] if resuming else []
        return resuming, saved + ([] if recipe is None else [read_recipe(recipe)])

    resuming, recipes = team.by_leader(open_folder)
    source, config = merge_recipes([*recipes, given])
    if resuming:
        team.by_leader(lambda: check_same_settings(folder, config))

    task, network = set_up(source, config, team)
    with ExitStack() as held:
        team.by_leader(lambda: held.enter_context(folder.locked()))
        if resuming:
            team.by_leader(lambda: check_same_data(folder, task))
        else:
            # Again, since another run may have come and gone while the data was read.
            team.by_leader(lambda: folder.check_free(overwrite, resume))
            team.by_leader(lambda: _start(folder, source, task, launchers))
        trainer = Trainer(task, network, folder.checkpoint_file)
        if resuming:
            team.by_leader(lambda: reopen(folder, source, trainer))
        _run_epochs(folder, trainer)
        finish(folder, task, network, trainer.record)
    # Another machine may not see the folder, so the others read it only if they are asked to.
    return (load if team.leads else Run)(folder.path, str(task.device))


def _start(folder: RunFolder, source: Any, task: Task, launchers: list[str]) -> None:
    data = task.data
    digest, order = identify(data.dataset, data.labels)
    fingerprint = data.fingerprint()
    folder.clear()
    write_atomically(folder.config_file, format_recipe(source, task.config))
    save_split(folder, data.split, order)
    folder.write_manifest(
        {
            "fingerprint": fingerprint,
            "examples": digest,
            "threads": torch.get_num_threads(),
            "processes": task.team.size,
            "launchers": launchers,
            "encoding": data.encoding.to_json(),
        }
    )


def _run_epochs(folder: RunFolder, trainer: Trainer) -> None:
    config, record, team = trainer.config, trainer.record, trainer.task.team
    team.by_leader(folder.remove_leftovers)
    with (
        progress("Epoch", config.epochs, len(record.history)) as meter,
        tensorboard_log(folder, record, config.tensorboard and team.leads) as log_epoch,
    ):
        while not trainer.finished:
            row = trainer.run_epoch()
            team.by_leader(lambda: _write_history(folder, trainer))
            log_epoch()
            best = record.best_row["valid"]
            score = f"valid {config.metric} {row['valid']:.4f} (best {best:.4f})"
            meter.advance(note=f"loss {row['train_loss']:.4f}  {score}")


def _write_history(folder: RunFolder, trainer: Trainer) -> None:
    try:
        folder.write_history(trainer.record.history)
    except PermissionError:
        # On Windows a spreadsheet locks the file. The checkpoint has the rows, so they can wait.
        if trainer.finished:
            raise
        log.warning("%s cannot be written; close it before the last epoch.", folder.history_file)
