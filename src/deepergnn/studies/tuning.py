"""`tune`: an Optuna search on the validation score. The test rows are never scored.

Ended trials are kept in one JSON file, and each new trial's sampler is seeded by its number. So a
search that was stopped goes on as one that was not.
"""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl
from filelock import FileLock, Timeout

from deepergnn.data.dataset import Dataset
from deepergnn.data.readers.recognise import read_dataset
from deepergnn.errors import InputError
from deepergnn.files import check_unused, write_atomically
from deepergnn.runs.folder import read_json, write_json
from deepergnn.runs.output import write_table
from deepergnn.runs.recipe import format_recipe, merge_recipes, read_recipe
from deepergnn.runs.resume import MACHINE_SETTINGS
from deepergnn.runs.set_up import set_up
from deepergnn.settings import Config
from deepergnn.studies.search import Search, Trial
from deepergnn.tasks.metrics import direction
from deepergnn.terminal import log, progress, quietly
from deepergnn.training.loop import Trainer


def tune(
    data: Any = None,
    *,
    out: str | Path,
    recipe: str | Path | None = None,
    trials: int = 30,
    **settings: Any,
) -> Path:
    """Search for the settings with the best validation score; return the recipe that holds them.

    Args:
        data: As for `train`.
        out: The search's folder. If it holds the same search, that goes on.
        recipe: The settings of the first trial, and of all that is not searched.
        trials: How many trials the folder should hold in the end.
        **settings: The flags of `train`. They stay fixed.
    """
    if trials < 1:
        raise InputError(f"--trials must be at least 1, not {trials}.")
    folder = Path(out).expanduser()
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--out {folder} is a file; a search needs a folder.")
    recipes = [] if recipe is None else [read_recipe(recipe)]
    source, config = merge_recipes([*recipes, (data, settings)])
    config = replace(config, log_test=False)
    dataset = read_dataset(source, config)
    task, _ = set_up(dataset, config)
    fixed = {name for name, value in settings.items() if value is not None}
    search = Search(task.config, dataset, fixed)
    essentials = {k: v for k, v in vars(task.config).items() if k not in MACHINE_SETTINGS}
    identity = [
        task.data.fingerprint(),
        list(search.space),
        format_recipe(None, Config(**essentials)),
    ]
    del task
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / ".lock", blocking=False):
            ended = _earlier_trials(folder, identity)
            while len(ended) < trials:
                trial = search.propose(ended)
                ended.append(_try(trial, search, source, dataset, config))
                write_json(folder / "search.json", {"identity": identity, "trials": ended}, None)
                _write_results(folder, ended, search.metric)
                score = "" if trial["valid"] is None else f", valid {trial['valid']:.4f}"
                log.info("Trial %d of %d: %s%s.", len(ended), trials, trial["state"], score)
            if not _write_results(folder, ended, search.metric):
                raise InputError(f"No trial ended well. The last: {ended[-1]['problem']}")
    except Timeout:
        raise InputError(f"Another search is running in {folder}.") from None
    return folder / "recipe.toml"


def _earlier_trials(folder: Path, identity: list[Any]) -> list[Trial]:
    if not (folder / "search.json").exists():
        check_unused(folder, ("recipe.toml", "trials.csv"))
        return []
    saved = read_json(folder / "search.json")
    if json.dumps(saved.get("identity")) != json.dumps(identity):
        raise InputError(
            f"{folder} holds a search with other data or settings. Repeat its command, or choose "
            "another --out."
        )
    return list(saved["trials"])


def _try(trial: Trial, search: Search, source: Any, dataset: Dataset, base: Config) -> Trial:
    """Fills in the trial. One that diverges, or does not fit in memory, has failed."""
    try:
        with quietly():
            task, network = set_up(dataset, replace(base, **trial["settings"]))
        trainer = Trainer(task, network)
        with progress("Epoch", task.config.epochs) as meter:
            while not trainer.finished and trial["state"] == "complete":
                trainer.run_epoch()
                best = trainer.record.best_row["valid"]
                trial["curve"].append(best)
                meter.advance(note=f"best valid {search.metric} {best:.4f}")
                if not trainer.finished and search.is_hopeless(trial):
                    trial["state"] = "pruned"
    except InputError as error:
        trial.update(state="failed", problem=str(error))
        return trial
    resolved = replace(task.config, recompute=base.recompute)
    trial.update(valid=trial["curve"][-1], recipe=format_recipe(source, resolved))
    return trial


def _write_results(folder: Path, trials: list[Trial], metric: str) -> bool:
    """Whether there is a best trial yet."""
    rows = [
        {"trial": number, "state": trial["state"], "valid": trial["valid"]}
        | {"epochs": len(trial["curve"]), **trial["settings"], "problem": trial["problem"]}
        for number, trial in enumerate(trials, 1)
    ]
    write_table([pl.DataFrame(rows, infer_schema_length=None)], folder / "trials.csv")
    complete = [trial for trial in trials if trial["state"] == "complete"]
    if complete:
        best = max(complete, key=lambda trial: direction(metric) * trial["valid"])
        place = f"Trial {trials.index(best) + 1} of {len(trials)}"
        heading = f"# {place}: valid {metric} {best['valid']:.5g}\n"
        write_atomically(folder / "recipe.toml", heading + best["recipe"])
    return bool(complete)
