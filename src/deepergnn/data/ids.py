"""Matching the ids in one file to the rows of another."""

import numpy as np
import polars as pl

from deepergnn.data.arrays import Array, distinct
from deepergnn.data.limits import check_limit
from deepergnn.data.tables.column import Column, plain_form

_JOINT = "\x1f"


class IdIndex:
    """Ids match as text; failing that as numbers (`12.0`, `012`), if just one id is that number.

    Ids are never used as positions, so their size costs nothing.
    """

    def __init__(self, ids: pl.Series, within: Array | None = None) -> None:
        """`within` gives each id a graph, where different graphs may use the same ids."""
        self.ids, self._within = ids, within

    def __len__(self) -> int:
        return len(self.ids)

    def locate(self, references: pl.Series, within: Array | None = None) -> Array:
        """The position of each reference, or -1."""
        found = _look_up(_joined(self.ids, self._within), _joined(references, within))
        missed = np.flatnonzero(found < 0)
        if len(missed):
            found[missed] = _look_up(
                _joined(_as_number(self.ids), self._within),
                _joined(_as_number(references[missed]), None if within is None else within[missed]),
            )
        return found

    def repeats(self) -> Array:
        return ~_joined(self.ids, self._within).is_first_distinct().to_numpy()


def index_column(ids: Column, unit: str, within: Array | None = None) -> IdIndex:
    check_filled(ids, f"Every {unit} needs an id.")
    index = IdIndex(ids.text(), within)
    if (repeats := index.repeats()).any():
        raise ids.error(
            repeats,
            "this id is already used by an earlier row",
            f"Give each {unit} one row, or name the column of ids with --id (and, for several "
            "graphs, --graph-id).",
        )
    return index


def check_filled(column: Column, remedy: str) -> None:
    if (empty := column.text().is_null()).any():
        raise column.error(empty.to_numpy(), "the cell is empty", remedy)


def collect_ids(*columns: Column) -> IdIndex:
    """Each id in the columns once, in an order that does not depend on that of the rows."""
    integers = [_integers(column.text()) for column in columns]
    if all(numbers is not None for numbers in integers):
        each = [distinct(numbers.to_numpy()) for numbers in integers if numbers is not None]
        ids = pl.Series("id", distinct(np.concatenate(each))).cast(pl.String)
    else:
        spellings = pl.concat([column.text().unique().alias("id") for column in columns]).unique()
        frame = pl.DataFrame({"id": spellings, "plain": plain_form(spellings)}).drop_nulls()
        order = (pl.col("plain").str.len_bytes(), "plain", pl.col("id").str.len_bytes(), "id")
        ids = frame.sort(order).unique("plain", keep="first", maintain_order=True)["id"]
    check_limit("nodes", len(ids), columns[0].file)
    return IdIndex(ids)


def _joined(ids: pl.Series, within: Array | None) -> pl.Series:
    return ids if within is None else pl.Series(within).cast(pl.String) + _JOINT + ids


def _as_number(ids: pl.Series) -> pl.Series:
    return plain_form(ids).str.replace(r"^0+(\d+)$", "${1}")


def _integers(ids: pl.Series) -> pl.Series | None:
    """The ids as numbers if each is written as one plainly. Numbers match far quicker than text."""
    numbers = ids.cast(pl.UInt64, strict=False)
    if numbers.has_nulls():
        return None
    padded = ids.str.starts_with("0") & (ids != "0")
    return None if (padded | ids.str.starts_with("+")).any() else numbers


def _look_up(keys: pl.Series, references: pl.Series) -> Array:
    if (numbers := _integers(keys)) is not None and (others := _integers(references)) is not None:
        keys, references = numbers, others
    known = keys.to_frame("key").with_row_index("position").filter(pl.col("key").is_unique())
    joined = references.to_frame("key").join(known, on="key", how="left", maintain_order="left")
    return joined["position"].cast(pl.Int64).fill_null(-1).to_numpy(writable=True)
