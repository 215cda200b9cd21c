"""Labels as numbers: what kind each target is, its classes or its scale, and back again."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl

from deepergnn.data.arrays import Array
from deepergnn.data.dataset import Dataset
from deepergnn.data.limits import check_limit
from deepergnn.data.tables.column import MISSING_NUMBER, Column
from deepergnn.data.tables.table import match_name
from deepergnn.errors import InputError, listed, quoted
from deepergnn.settings import Reading
from deepergnn.terminal import log

TargetType = Literal["class", "number"]
UNSEEN = -1  # The label of a class that training never saw; no prediction can match it.

_BOUND = r"^(?:[<>]=?|[≤≥~])\s*"
_NEGATIVE_WORDS = ("no", "false", "inactive", "negative")
_CHOICES = (
    "Pass --censored bound to read a value such as >10 as 10, --censored drop to leave such rows "
    "out, or --target-type class if these are classes. Otherwise correct or empty the cells."
)


@dataclass(frozen=True)
class Target:
    """`classes` are in the user's spelling, and empty for a number. Of two, the last is 1."""

    name: str
    classes: tuple[str, ...] = ()
    mean: float = 0.0
    scale: float = 1.0

    @property
    def width(self) -> int:
        """The model's outputs for it."""
        return len(self.classes) if len(self.classes) > 2 else 1


def find_target_type(dataset: Dataset, options: Reading) -> TargetType:
    if stated := options.target_type or dataset.target_type:
        return stated
    kinds = {c.name: _guess_type(c, options, dataset.is_molecular) for c in dataset.labels}
    if len(set(kinds.values())) > 1:
        classes = [name for name, kind in kinds.items() if kind == "class"]
        numbers = [name for name, kind in kinds.items() if kind == "number"]
        raise InputError(
            f"{listed(classes)} hold(s) classes and {listed(numbers)} numbers, but a run predicts "
            "one kind. Choose columns with --target, or pass --target-type number."
        )
    return kinds.popitem()[1]


def label_keys(column: Column, kind: TargetType, censored: str | None) -> pl.Series:
    """Labels that compare and sort: numbers, or one spelling a class. Null if missing."""
    if kind == "number":
        return pl.Series(_uncensored(column, censored).numbers(_CHOICES)).fill_nan(None)
    keys = column.categories
    return (
        keys.set(keys.is_in(MISSING_NUMBER).fill_null(False), None) if _is_coded(column) else keys
    )


def fit_target(column: Column, keys: pl.Series, rows: Array, alone: bool) -> Target:
    """`rows` are those to learn from. One of several targets may lack a class there."""
    seen = keys.gather(rows).drop_nulls()
    if keys.dtype != pl.String:
        values = seen.to_numpy() if len(seen) else np.zeros(1)
        return Target(column.name, mean=float(values.mean()), scale=float(values.std()) or 1.0)
    classes = seen.unique()
    if len(classes) < 2 and not alone:
        classes = keys.drop_nulls().unique()
        classes = pl.Series(["0", "1"]) if classes.is_in(["0", "1"]).all() else classes
    check_limit("classes", len(classes), column.where())
    if len(classes) < 2:
        raise InputError(
            f"{column.where()}: the training rows hold only the class {listed(classes)}, and at "
            "least two are needed. Check --target, or try --split stratified."
        )
    if classes.str.to_lowercase().n_unique() < len(classes):
        log.warning("%s has classes that differ only in case: %s.", column.where(), listed(classes))
    spelled = commonest_spellings(column, keys)
    return Target(column.name, tuple(spelled.get(key, key) for key in sorted(classes, key=_rank)))


def encode_labels(dataset: Dataset, targets: tuple[Target, ...], censored: str | None) -> Array:
    """`[examples, targets]` float64: a value or a class's position; NaN where there is no label."""
    columns = {column.name: column for column in dataset.labels}
    encoded = np.empty((dataset.num_examples, len(targets)))
    for position, target in enumerate(targets):
        name = match_name(target.name, list(columns))
        if name is None and len(targets) == len(columns) == 1:
            [name] = columns
        if name is None:
            raise InputError(f"{dataset.name} has no labels for {quoted(target.name)}.")
        keys = label_keys(columns[name], "class" if target.classes else "number", censored)
        if target.classes:
            known = Column.of(name, pl.Series(target.classes), "").categories
            codes = keys.replace_strict(
                known, range(len(known)), default=UNSEEN, return_dtype=pl.Int64
            )
            keys = codes.set(keys.is_null(), None)
        encoded[:, position] = keys.cast(pl.Float64).to_numpy()
    return encoded


def _guess_type(column: Column, options: Reading, molecular: bool) -> TargetType:
    if not column.holds_numbers():
        text = column.categories.drop_nulls()
        if text.n_unique() > max(20, len(text) / 2):
            raise InputError(
                f"{column.where()} holds mostly different texts, such as {quoted(text[0])}. Check "
                "--target, write plain numbers, or pass --target-type class if these are classes."
            )
        return "class"
    values = _uncensored(column, options.censored).numbers(_CHOICES)
    labelled = values[~np.isnan(values)]
    found = np.unique(labelled)
    if options.censored or (found != np.floor(found)).any():
        return "number"
    if len(found) <= 2:
        return "class"
    counts_up = abs(found[0]) <= 1 and found[-1] - found[0] < 1.1 * len(found)
    # Nodes often have dozens of numbered classes; a molecule's 0 to 9 is more likely a count.
    most = 5 if molecular else min(200, max(5, len(labelled) // 5))
    if counts_up and len(found) <= most:
        return "class"
    if len(found) > 20:
        return "number"
    raise InputError(
        f"{column.where()} holds {len(found)} different whole numbers, from {found[0]:g} to "
        f"{found[-1]:g}. Say what they are with --target-type class or --target-type number."
    )


def _is_coded(column: Column) -> bool:
    """Whether the classes are numbers, among which `?` or `-` can only mean missing."""
    return not column.parsed[1].any()


def _uncensored(column: Column, censored: str | None) -> Column:
    if censored is None or column.values.dtype != pl.String:
        return column
    if censored == "bound":
        return replace(column, values=column.values.str.replace(_BOUND, ""))
    bounded = column.values.str.contains(_BOUND).fill_null(False)
    return replace(column, values=column.values.clone().set(bounded, None))


def _rank(key: str) -> tuple[bool, float, str]:
    try:
        return True, float(key), key
    except ValueError:
        return key not in _NEGATIVE_WORDS, np.inf, key


def commonest_spellings(column: Column, keys: pl.Series) -> dict[str, str]:
    # A column of floats has no spelling of its own: its class 1.0 is written 1.
    spellings = keys if column.values.dtype.is_float() else column.text()
    counted = pl.DataFrame({"key": keys, "spelling": spellings}).group_by(pl.all()).len()
    ranked = counted.sort("len", "spelling")
    return dict(zip(ranked["key"], ranked["spelling"], strict=True))
