"""`study`: train every cell of a grid that has not ended, and sum them up."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl
import torch
from filelock import Timeout
from joblib import Parallel, delayed

from deepergnn.errors import DivergedError, InputError, listed, quoted
from deepergnn.runs.train import train_in
from deepergnn.settings import Config
from deepergnn.studies.batch_noise import measure_batch_noise
from deepergnn.studies.folder import StudyFolder
from deepergnn.studies.plan import Cell, plan_study
from deepergnn.studies.spectrum import measure_spectra
from deepergnn.studies.summary import summarise
from deepergnn.team import ALONE
from deepergnn.terminal import log

_ANALYSES = ("spectrum", "batch-noise")


def study(
    name: str | Path,
    data: str | Path | None = None,
    *,
    out: str | Path,
    recipe: str | Path | None = None,
    grid: Mapping[str, Sequence[Any]] | None = None,
    jobs: int = 1,
    **settings: Any,
) -> pl.DataFrame:
    """Run a grid of settings, seeds and folds, and return its table.

    Calling it again goes on where it stopped, and processes that share `out` share the work.

    Args:
        name: A shipped study's name, or a TOML file.
        data: A file, a folder or a public data set's name, in place of the study's own.
        out: The study's folder.
        recipe: The recipe that every cell starts from, in place of the study's own.
        grid: For an axis, the values or labels to run. It may add an axis.
        jobs: How many cells to train at a time, each in its own process.
        **settings: The flags of `train`, which beat the study's.
    """
    if jobs < 1:
        raise InputError(f"--jobs must be at least 1, not {jobs}.")
    Config.from_values(settings)
    if any(hasattr(value, "columns") for value in settings.values()) or not isinstance(
        data, str | Path | None
    ):
        raise InputError("A study reads its data again for each cell, so it needs files.")
    plan = plan_study(name, grid or {}, settings | {"data": data, "recipe": recipe})
    if plan.analysis not in (None, *_ANALYSES):
        raise InputError(f"analysis must be {listed(_ANALYSES)}, not {quoted(plan.analysis)}.")
    if plan.analysis == "spectrum" and len(plan.cells) > 1:
        raise InputError("The spectrum analysis takes one data set, and no grid.")
    folder = StudyFolder(out)
    folder.claim()
    if plan.analysis == "spectrum":
        return measure_spectra(plan.cells[0], folder.path)
    folder.check_agrees(plan.cells)
    _train_cells(folder, plan.cells, jobs)
    if plan.analysis == "batch-noise":
        return measure_batch_noise(folder, plan.cells)
    return summarise(folder, plan.order)


def _train_cells(folder: StudyFolder, cells: list[Cell], jobs: int) -> None:
    # The second round waits for cells that others hold, and takes over any whose holder dies.
    for wait in (False, True):
        remaining = [cell for cell in cells if not folder.has_ended(cell)]
        done = len(cells) - len(remaining)
        pool = Parallel(
            max(min(jobs, len(remaining)), 1), return_as="generator_unordered", batch_size=1
        )
        for news in pool(delayed(_train_cell)(folder, cell, wait) for cell in remaining):
            if news:
                done += 1
                log.info("Cell %d of %d, %s", done, len(cells), news)


def _train_cell(folder: StudyFolder, cell: Cell, wait: bool) -> str | None:
    """What came of it; None if another process has it."""
    try:
        with folder.lock(cell).acquire(blocking=wait):
            news = "done elsewhere" if folder.has_ended(cell) else _train(folder, cell)
            return f"{cell.title}: {news}."
    except Timeout:
        return None


def _train(folder: StudyFolder, cell: Cell) -> str:
    run, settings = folder.run(cell), _own_gpu() | cell.settings
    folder.mark(cell, "started")
    try:
        metrics = train_in(ALONE, run, None, (cell.data, settings), resume=True).metrics
    except DivergedError:
        folder.mark(cell, "diverged")
        return "diverged"
    except InputError as error:
        raise InputError(f"In the cell with {cell.title}: {error}") from None
    folder.mark(cell, "finished")
    run.checkpoint_file.unlink(missing_ok=True)
    return f"valid {metrics['metric']} {metrics['valid']:.4f}"


def _own_gpu() -> dict[str, str]:
    """Under `torchrun`, each process trains cells of its own."""
    if "LOCAL_RANK" not in os.environ or not torch.cuda.is_available():
        return {}
    return {"device": f"cuda:{int(os.environ['LOCAL_RANK']) % torch.cuda.device_count()}"}
