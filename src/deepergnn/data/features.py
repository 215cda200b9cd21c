"""Features as tensors. What is fitted here is saved with the run, and applied to new data."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
import torch
from torch import Tensor

from deepergnn.data.arrays import Array, owners, ranges
from deepergnn.data.dataset import Features
from deepergnn.data.limits import check_memory
from deepergnn.data.tables.column import Column
from deepergnn.data.tables.table import name_key
from deepergnn.errors import InputError, listed, quoted
from deepergnn.terminal import log

UNKNOWN = 0  # The code of a category that is missing, or that training never saw.
# With more categories than this, those seen once count as unknown, which trains that code too.
_FEW_CATEGORIES = 32
_ROWS_AT_A_TIME = 2**16
_REMEDY = "Correct or empty the cells, or pass --categorical or --ignore with the column's name."


class Inputs(NamedTuple):
    """`numbers` are floats, `codes` categories and `bags` padded lists: `[rows, width >= 0]`."""

    numbers: Tensor
    codes: Tensor
    bags: Tensor

    def take(self, rows: Tensor) -> "Inputs":
        return Inputs(*(tensor.index_select(0, rows) for tensor in self))

    def to(self, device: torch.device) -> "Inputs":
        return Inputs(*(tensor.to(device) for tensor in self))


@dataclass(frozen=True)
class Schema:
    """How the features of nodes, edges or graphs become `Inputs`.

    Attributes:
        numeric: The columns of numbers. The `matrix_width` unnamed ones follow them.
        shift, scale: A number becomes `(x - shift) / scale`, and a missing one `fill` first.
        vocabularies: The categories of each other column. The `fixed_sizes` codes follow them.
        bag_vocabulary: The feature ids in lists, or None if there are no lists.
    """

    numeric: list[str]
    matrix_width: int
    shift: list[float]
    scale: list[float]
    fill: list[float]
    vocabularies: dict[str, list[str]]
    fixed_sizes: list[int]
    bag_vocabulary: list[str] | None

    @property
    def num_numbers(self) -> int:
        return len(self.shift)

    @property
    def sizes(self) -> list[int]:
        return [len(words) + 1 for words in self.vocabularies.values()] + self.fixed_sizes

    @classmethod
    def fit(cls, features: Features, rows: Array, scaled: bool) -> Self:
        """Look only at `rows`, the training rows."""
        numeric, vocabularies, statistics = [], {}, [np.zeros((3, 0))]
        for column in features.columns:
            if column.name in features.categorical or not column.holds_numbers():
                fixed = features.vocabularies.get(column.name)
                cells = column.categories.gather(rows)
                vocabularies[column.name] = fixed or _vocabulary(cells, column)
                continue
            values = column.numbers(_REMEDY)
            if missing := int(np.isnan(values).sum()):
                log.warning("%s: %d empty cells take the mean.", column.where(), missing)
            numeric.append(column.name)
            statistics.append(_statistics(values[:, None], rows, scaled))
        if features.matrix is not None:
            statistics.append(_statistics(features.matrix, rows, scaled))
        shift, scale, fill = np.concatenate(statistics, axis=1).tolist()
        bags = None if features.bags is None else features.bags.gather(rows).explode().drop_nulls()
        return cls(
            numeric,
            len(shift) - len(numeric),
            shift,
            scale,
            fill,
            vocabularies,
            list(features.sizes),
            None if bags is None else bags.unique().sort().to_list(),
        )

    def encode(self, features: Features, count: int, unit: str, problems: Array | None) -> Inputs:
        """An unreadable cell is an error, unless there are `problems` to note it in, by row."""
        self._check_forms(features, unit)
        columns = self._find_columns(features, unit)
        check_memory(4 * count * (self.num_numbers + len(self.sizes)), f"The {unit} features")
        numbers = np.empty((count, self.num_numbers), np.float32)
        for position, name in enumerate(self.numeric):
            column = columns[name]
            values, unread = column.parsed
            if problems is None:
                column.numbers("Correct or empty the cells.")
            else:
                problems[unread] = f"column {quoted(column.name)} does not hold a finite number"
            values = np.where(np.isnan(values), self.fill[position], values)
            numbers[:, position] = (values - self.shift[position]) / self.scale[position]
        if self.matrix_width and features.matrix is not None:
            first = len(self.numeric)
            shift, scale, fill = np.array([self.shift, self.scale, self.fill])[:, first:]
            for start in range(0, count, _ROWS_AT_A_TIME):
                block = slice(start, start + _ROWS_AT_A_TIME)
                values = features.matrix[block]
                numbers[block, first:] = (np.where(np.isnan(values), fill, values) - shift) / scale
        codes = np.empty((count, len(self.sizes)), np.int32)
        for position, (name, words) in enumerate(self.vocabularies.items()):
            codes[:, position] = codes_of(columns[name].categories, words)
        if self.fixed_sizes and features.codes is not None:
            codes[:, len(self.vocabularies) :] = features.codes
        bags = np.zeros((count, 0), np.int32)
        if self.bag_vocabulary is not None and features.bags is not None:
            bags = _padded(features.bags, self.bag_vocabulary)
        return Inputs(*map(torch.from_numpy, (numbers, codes, bags)))

    def _check_forms(self, features: Features, unit: str) -> None:
        width = 0 if features.matrix is None else features.matrix.shape[1]
        if width != self.matrix_width:
            raise InputError(
                f"The model takes an array of {self.matrix_width} {unit} features, and this data "
                f"has {width}. Give data in the form that it was trained on."
            )
        if list(features.sizes) != self.fixed_sizes:
            kind = "molecules" if self.fixed_sizes else "graphs that are not molecules"
            raise InputError(f"The model was trained on {kind}, and cannot take this data.")
        if self.bag_vocabulary is not None and features.bags is None:
            raise InputError("The model takes lists of feature ids: give them with --features.")

    def _find_columns(self, features: Features, unit: str) -> dict[str, Column]:
        given = {name_key(column.name): column for column in features.columns}
        given |= {column.name: column for column in features.columns}
        found = {
            name: given.get(name) or given.get(name_key(name))
            for name in (*self.numeric, *self.vocabularies)
        }
        if missing := [name for name, column in found.items() if column is None]:
            raise InputError(
                f"The data lacks the {unit} feature column(s) {listed(missing)}, which the model "
                "was trained on. Add them, or give their file with --features."
            )
        return {name: column for name, column in found.items() if column is not None}


def codes_of(cells: pl.Series, vocabulary: list[str]) -> Array:
    if not vocabulary:
        return np.full(len(cells), UNKNOWN)
    codes = range(1, len(vocabulary) + 1)
    return cells.replace_strict(
        vocabulary, codes, default=UNKNOWN, return_dtype=pl.Int32
    ).to_numpy()


def _vocabulary(cells: pl.Series, column: Column) -> list[str]:
    counted = cells.drop_nulls().alias("cell").value_counts()
    if counted.height > _FEW_CATEGORIES:
        counted = counted.filter(pl.col("count") > 1)
        if 2 * counted["count"].sum() < cells.count():
            log.warning(
                "%s: most values occur once, so it says little; see --ignore.", column.where()
            )
    return counted["cell"].sort().to_list()


def _statistics(matrix: Array, rows: Array, scaled: bool) -> Array:
    """Shift, scale and mean of each column: `[3, columns]`.

    Flags and sparse counts are divided by their largest value: standardising a word that few
    training rows hold would blow it up.
    """

    def total(measure: Any) -> Array:
        sums = np.zeros(matrix.shape[1])
        for start in range(0, len(rows), _ROWS_AT_A_TIME):
            block = matrix[rows[start : start + _ROWS_AT_A_TIME]].astype(np.float64)
            sums = measure(sums, block)
        return sums

    count = np.maximum(total(lambda sums, x: sums + (~np.isnan(x)).sum(0)), 1)
    mean = total(lambda sums, x: sums + np.nansum(x, 0)) / count
    if not scaled:
        return np.stack([np.zeros_like(mean), np.ones_like(mean), mean])
    spread = np.sqrt(total(lambda sums, x: sums + np.nansum((x - mean) ** 2, 0)) / count)
    largest = total(lambda most, x: np.fmax(most, np.fmax.reduce(np.abs(x), 0)))
    zeros = total(lambda sums, x: sums + (x == 0).sum(0))
    ones = total(lambda sums, x: sums + (x == 1).sum(0))
    sparse = (zeros > 0.8 * count) | (zeros + ones == count)
    scale = np.where(sparse, largest, spread)
    usable = scale > 1e-12 * largest
    return np.stack(
        [np.where(sparse, 0, mean), np.where(usable, scale, np.maximum(largest, 1)), mean]
    )


def _padded(bags: pl.Series, vocabulary: list[str]) -> Array:
    lengths = bags.list.len().to_numpy().astype(np.int64)
    longest = max(int(lengths.max(initial=0)), 1)
    check_memory(4 * len(bags) * longest, "The lists of feature ids")
    padded = np.full((len(bags), longest), UNKNOWN, np.int32)
    codes = codes_of(bags.explode().drop_nulls(), vocabulary)
    padded[owners(lengths), ranges(np.zeros_like(lengths), lengths)] = codes
    return padded
