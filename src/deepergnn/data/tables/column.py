"""One column of a user's table, and what its cells mean as numbers, categories or times."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from deepergnn.data.arrays import Array
from deepergnn.errors import InputError, quoted

# "Na" is sodium and "None" may be a class, so text has fewer ways to be missing than numbers do.
MISSING_TEXT = ("NA", "na", "N/A", "n/a", "#N/A", "<NA>", "nan", "NaN", "NAN", "null", "NULL")
MISSING_NUMBER = (*MISSING_TEXT, "None", "none", "-", "--", "–", "—", "?", ".")
EITHER = "either"  # As a decimal mark: whichever of point and comma a column uses.
# A number in a dress that is not read: ">10", "(3.5)", "12%", "$4", "10 nM".
_NUMBERLIKE = r"^[^\p{L}\d]*\d[\d.,' ]*([eE][-+]?\d+)?[^\p{L}\d]*$|^[^\p{L}\d]*[\d.,]+ \S{1,5}$"

# Spellings that only one decimal mark explains.
_SURELY = {
    "comma": r"^[-+]?(\d+,(\d{1,2}|\d{4,})|(0|\d{4,}),\d+|\d{1,3}(\.\d{3})+,\d+)([eE][-+]?\d+)?$",
    "point": r"^[-+]?(\d+\.(\d{1,2}|\d{4,})|(0|\d{4,})\.\d+|\d{1,3}(,\d{3})+\.\d+)([eE][-+]?\d+)?$",
}
_GROUPED = r"^[-+]?[1-9]\d{{0,2}}([{0}]\d{{3}})+([{1}]\d+)?$"
_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y")
_CLOCKS = ("", " %H:%M:%S%.f", " %H:%M", "T%H:%M:%S%.f", "T%H:%M:%S%.f%#z", " %H:%M:%S%.f%#z")


def decimal_mark(cells: pl.Series) -> str | None:
    """The decimal mark that the cells prove, if they prove just one."""
    marks = [mark for mark, pattern in _SURELY.items() if cells.str.contains(pattern).any()]
    return marks[0] if len(marks) == 1 else None


def plain_form(cells: pl.Series) -> pl.Series:
    """Text to compare by: accents and widths made alike, and `12.0` or `1.2e1` written `12`."""
    cell = pl.first().str.normalize("NFKC").str.replace(r"^(-?\d+)[.,]0*$", "${1}")
    number = cell.cast(pl.Float64, strict=False)
    is_whole = cell.str.contains(r"^-?\d(\.\d+)?[eE]\+\d+$") & (number % 1 == 0) & (number < 2**53)
    whole = number.cast(pl.Int64, strict=False).cast(pl.String)
    return cells.to_frame().select(pl.when(is_whole).then(whole).otherwise(cell)).to_series()


def _category_keys(spellings: pl.Series) -> pl.Series:
    """`Red`, `RED` and `red.` are one category; `Co` and `CO`, or `AaBb` and `aabb`, are two."""
    cell = pl.first().str.replace(r"^\+(\d+)$", "${1}").str.replace(r"^−", "-")
    word = cell.str.strip_suffix(".")
    lower = word.str.to_lowercase()
    plainly_cased = word.str.contains(r"^(\p{Lu}?\p{Ll}+[ _-]?)+$|^[\p{Lu} _-]+$")
    is_word = plainly_cased & ~word.str.contains(r"\p{Ll}\p{Lu}") & (word.str.len_chars() > 2)
    key = pl.when(is_word | (lower == "no")).then(lower).otherwise(cell)
    keys = pl.when(~cell.is_in(MISSING_TEXT)).then(key)
    return plain_form(spellings).to_frame().select(keys).to_series()


@dataclass(frozen=True)
class Column:
    """Cells, and where they came from: `rows` numbers them as a spreadsheet would."""

    name: str
    values: pl.Series
    file: str
    rows: Array
    decimal: str | None = None

    @classmethod
    def of(cls, name: str, values: Array | pl.Series, file: str) -> Self:
        return cls(name, pl.Series(name, values), file, np.arange(1, len(values) + 1))

    def __len__(self) -> int:
        return len(self.values)

    def take(self, positions: Array) -> Self:
        """The cells at `positions`; -1 gives an empty one."""
        indices = pl.Series(positions, dtype=pl.Int64).replace(-1, None)
        rows = self.rows[positions] if len(self) else np.zeros_like(positions)
        return replace(self, values=self.values.gather(indices), rows=rows)

    def text(self) -> pl.Series:
        if self.values.dtype.is_nested() or self.values.dtype in (pl.Binary, pl.Object):
            raise InputError(
                f"{self.where()} holds {self.values.dtype}, not numbers or text. Remove it, or "
                "leave it out with --ignore."
            )
        values = self.values.fill_nan(None) if self.values.dtype.is_float() else self.values
        if values.dtype == pl.Duration:
            values = values.dt.total_seconds()
        return values.cast(pl.String).alias(self.name)

    @cached_property
    def categories(self) -> pl.Series:
        """One spelling for each category; null where the cell is missing."""
        text = self.text()
        spellings = text.drop_nulls().unique()
        keys = _category_keys(spellings)
        if keys.equals(spellings):
            return text
        return text.replace_strict(spellings, keys, default=None, return_dtype=pl.String)

    @cached_property
    def parsed(self) -> tuple[Array, Array]:
        """Float64 values, NaN where there is none; and which cells hold something else."""
        if self.values.dtype.is_numeric():
            values, unread = self.values.cast(pl.Float64).to_numpy(), np.zeros(len(self), bool)
        else:
            text = self.text()
            numbers = text.cast(pl.Float64, strict=False)
            if numbers.null_count() > text.null_count() or self.decimal == "comma":
                numbers = self._standard_spelling(text).cast(pl.Float64, strict=False)
            values = numbers.to_numpy()
            unread = (numbers.is_null() & ~text.is_in(MISSING_NUMBER)).fill_null(False).to_numpy()
        too_large = np.abs(values) > np.finfo(np.float32).max
        return np.where(too_large, np.nan, values), unread | too_large

    def holds_numbers(self) -> bool:
        """Whether most filled cells are numbers, so that the rest are mistakes, not categories."""
        values, unread = self.parsed
        if self.values.dtype.is_numeric() or not unread.any():
            return True
        numberlike = self.text().filter(unread).str.contains(_NUMBERLIKE).sum()
        return bool(np.isfinite(values).sum() + numberlike >= unread.sum() - numberlike)

    def numbers(self, remedy: str) -> Array:
        values, unread = self.parsed
        if unread.any():
            if self.text().filter(unread).str.contains(r"^[-−]?\d+,\d+$").any():
                remedy = "If a comma there is a decimal mark, pass --decimal comma; if not, point."
            raise self.error(unread, "not a finite number", remedy)
        return values

    def times(self) -> Array:
        """Numbers that sort as the times do; NaN where the cell is empty."""
        if self.values.dtype.is_temporal():
            return self.values.to_physical().cast(pl.Float64).to_numpy()
        remedy = "Write times as numbers or as YYYY-MM-DD."
        text = self.categories
        if self.holds_numbers() and np.isfinite(self.parsed[0]).any():
            return self.numbers(remedy)
        first = text.drop_nulls().head(1)
        readings = [
            text.str.to_datetime(form, strict=False, time_unit="us").to_physical()
            for form in (date + clock for date in _DATES for clock in _CLOCKS)
            if not first.str.to_datetime(form, strict=False).has_nulls()
        ]
        best = min(readings, key=pl.Series.null_count, default=text.clear(len(text)))
        if best.null_count() > text.null_count():
            raise self.error((best.is_null() & text.is_not_null()).to_numpy(), "not a time", remedy)
        for other in readings:
            if other.null_count() == best.null_count() and not other.equals(best):
                differs = other.ne_missing(best).to_numpy()
                raise self.error(differs, "either day first or month first", remedy)
        return best.cast(pl.Float64).to_numpy()

    def where(self) -> str:
        return f"{self.file}, column {quoted(self.name)}"

    def error(self, wrong: Array, problem: str, remedy: str) -> InputError:
        """`file, column 'y': row 3 ('>10'), row 9 ('<1'): problem. Remedy.`"""
        positions = np.flatnonzero(wrong)
        cells = self.take(positions[:5]).text()
        shown = ", ".join(
            f"row {self.rows[position]}" + ("" if cell is None else f" ({quoted(cell)})")
            for position, cell in zip(positions, cells, strict=False)
        )
        more = f" and {len(positions) - 5:,} more" if len(positions) > 5 else ""
        return InputError(f"{self.where()}: {shown}{more}: {problem}. {remedy}")

    def _standard_spelling(self, text: pl.Series) -> pl.Series:
        cells = text.str.normalize("NFKC").str.replace(r"^[−–]", "-")
        cells = _without(cells, " '’", _GROUPED.format(" '’", ".,"))
        mark = decimal_mark(cells) or self.decimal
        if mark == EITHER:
            mark = "comma" if cells.str.contains(",", literal=True).any() else None
        if mark == "comma":
            return _without(cells, ".", _GROUPED.format(".", ",")).str.replace(",", ".")
        return _without(cells, ",", _GROUPED.format(",", ".")) if mark else cells


def _without(cells: pl.Series, marks: str, pattern: str) -> pl.Series:
    """Take the thousands marks out of the cells that match."""
    bare = cells.str.replace_all(f"[{marks}]", "")
    return bare.zip_with(cells.str.contains(pattern).fill_null(False), cells)
