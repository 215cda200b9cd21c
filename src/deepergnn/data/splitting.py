"""Dividing the examples into training, validation and test rows."""

import numpy as np
import polars as pl

from deepergnn.data.arrays import Array
from deepergnn.data.dataset import PARTS, Dataset, Split
from deepergnn.data.tables.column import Column
from deepergnn.errors import InputError
from deepergnn.settings import Config
from deepergnn.terminal import log

METHODS = ("official", "random", "stratified", "scaffold", "scaffold_random", "time", "kfold")
_SPELLINGS = {
    "train": ("train", "training"),
    "valid": ("valid", "val", "validation", "validate", "dev"),
    "test": ("test", "testing"),
}


def default_methods(dataset: Dataset) -> tuple[str, ...]:
    """The default, and what to fall back on where it gives parts that cannot be scored."""
    if dataset.splits:
        return ("official",)
    random = ("random",) if dataset.task == "link" else ("random", "stratified")
    return ("scaffold", "scaffold_random", *random) if dataset.molecules else random


def make_split(
    dataset: Dataset, method: str, usable: Array, strata: Array | None, config: Config
) -> Split:
    """Split the examples that `usable` marks. `strata` is each example's class, if it has one."""
    rows = np.flatnonzero(usable)
    rng = np.random.default_rng(config.split_seed)
    shares = (config.valid_fraction, config.test_fraction)
    if sum(shares) >= 1:
        raise InputError("--valid-fraction and --test-fraction leave no rows for training.")
    if method not in METHODS[1:] or (method == dataset.split_name and dataset.splits):
        split = _own(dataset, usable, config, rng)
    elif config.fold and method != "kfold":
        raise InputError(f"--fold does not apply to the {method} split. Add --split kfold.")
    elif dataset.non_edges:
        raise InputError(f"{dataset.name} comes with its held-out links; leave --split out.")
    elif method.startswith("scaffold"):
        if dataset.molecules is None:
            raise InputError(f"--split scaffold needs SMILES, which {dataset.name} does not have.")
        order = rows if method == "scaffold" else rng.permutation(rows)
        split = by_scaffold(order, dataset.molecules.scaffolds, *shares)
    elif method == "time":
        split = _by_time(rows, dataset, *shares)
    elif method == "stratified" and strata is None:
        raise InputError("--split stratified needs labels; for links, use --split random.")
    else:
        order = rng.permutation(rows)
        if method != "random" and strata is not None:
            order = order[np.argsort(strata[order], kind="stable")]
        split = _by_fold(order, config) if method == "kfold" else _deal(order, *shares)
    return Split(*(np.sort(part) for part in split))


def split_by_column(column: Column) -> Split:
    """An empty cell puts a row in no part."""
    cells = column.categories.str.to_lowercase()
    masks = [cells.is_in(_SPELLINGS[part]).fill_null(False).to_numpy() for part in PARTS]
    unknown = cells.is_not_null().to_numpy() & ~np.any(masks, axis=0)
    if unknown.any():
        raise column.error(
            unknown,
            "not train, valid or test",
            "Write one of those or leave the cell empty, or pass --split random.",
        )
    return Split(*map(np.flatnonzero, masks))


def by_scaffold(rows: Array, scaffolds: pl.Series, valid_share: float, test_share: float) -> Split:
    """OGB's rule: the largest scaffold groups train; among equals, the one that starts later."""
    frame = pl.DataFrame({"row": rows, "scaffold": scaffolds.gather(rows)}).with_row_index()
    groups = frame.group_by("scaffold").agg("row", size=pl.len(), first=pl.col("index").min())
    train_room = (1 - valid_share - test_share) * len(rows) + 1e-9
    room = (1 - test_share) * len(rows) + 1e-9
    train: list[int] = []
    valid: list[int] = []
    test: list[int] = []
    for members in groups.sort("size", "first", descending=True)["row"].to_list():
        if len(train) + len(members) <= train_room:
            train += members
        elif len(train) + len(valid) + len(members) <= room:
            valid += members
        else:
            test += members
    return Split(*(np.array(part, np.int64) for part in (train, valid, test)))


def _own(dataset: Dataset, usable: Array, config: Config, rng: np.random.Generator) -> Split:
    if not dataset.splits:
        raise InputError(f"{dataset.name} has no split of its own. Use --split random.")
    if config.fold >= len(dataset.splits):
        raise InputError(
            f"--fold {config.fold} is out of range: {dataset.name} has {len(dataset.splits)} "
            "split(s), numbered from 0."
        )
    train, valid, test = (part[usable[part]] for part in dataset.splits[config.fold])
    if not len(valid) and len(train):
        train, valid, _ = _deal(rng.permutation(train), config.valid_fraction, 0)
        log.info("The split has no validation rows, so %d training rows serve.", len(valid))
    return Split(train, valid, test)


def _deal(order: Array, valid_share: float, test_share: float) -> Split:
    """Take the held-out rows at even steps, so that an order sorted by class is stratified."""
    held_out = []
    total = len(order)
    for share in (test_share, valid_share):
        count = min(max(round(share * total), int(share > 0)), len(order))
        chosen = ((np.arange(count) + 0.5) * len(order) / max(count, 1)).astype(np.int64)
        held_out.append(order[chosen])
        order = np.delete(order, chosen)
    return Split(order, held_out[1], held_out[0])


def _by_fold(order: Array, config: Config) -> Split:
    """Test on one fold, and draw the validation rows from the others."""
    if config.fold >= config.folds:
        raise InputError(f"--fold counts from 0, so it must be below --folds ({config.folds}).")
    tested = np.arange(len(order)) % config.folds == config.fold
    train, valid, _ = _deal(order[~tested], config.valid_fraction, 0)
    return Split(train, valid, order[tested])


def _by_time(rows: Array, dataset: Dataset, valid_share: float, test_share: float) -> Split:
    """The latest rows test. Rows of the same time stay together."""
    if dataset.times is None:
        raise InputError(f"--split time needs times: name a column of {dataset.name} with --time.")
    column = dataset.times.take(rows)
    times = column.times()
    if (empty := np.isnan(times)).any():
        raise column.error(empty, "the time is missing", "Fill it in, or use another split.")
    moments, moment_of_row, counts = np.unique(times, return_inverse=True, return_counts=True)
    later = 1 - np.cumsum(np.r_[0, counts]) / len(rows)  # The share from each moment on.
    last = len(moments)
    test_from = min(int(np.abs(later - test_share).argmin()), last - int(test_share > 0))
    valid_from = min(int(np.abs(later - test_share - valid_share).argmin()), test_from - 1)
    part = np.searchsorted([valid_from, test_from], moment_of_row, side="right")
    return Split(*(rows[part == index] for index in range(3)))
