"""A table whose columns are found by name, whatever its case and spacing."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Self

import numpy as np
import polars as pl

from deepergnn.data.arrays import Array
from deepergnn.data.tables.column import Column
from deepergnn.errors import InputError, listed, quoted, suggestion


def name_key(name: str) -> str:
    """What `Node ID`, `node_id` and `node-id` share."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def unnamed(position: int) -> str:
    return f"column_{position + 1}"


def literal_name(name: str) -> str:
    """Polars takes `*` and `^…$` for patterns; a space at the end keeps them names."""
    return f"{name} " if name == "*" or (name.startswith("^") and name.endswith("$")) else name


def match_name(name: str, names: Sequence[str]) -> str | None:
    if name in names:
        return name
    alike = [other for other in names if name_key(other) == name_key(name)]
    return alike[0] if len(alike) == 1 else None


@dataclass(frozen=True)
class Table:
    """Cells as they were written: text, unless the format has types.

    Attributes:
        rows: The number of each row in its file, counting the header and any title.
        header_row: The header's number, or None if there is none.
        repeated: Names that the header gives to several columns.
    """

    file: str
    frame: pl.DataFrame
    rows: Array
    header_row: int | None = 0
    decimal: str | None = None
    repeated: frozenset[str] = frozenset()

    def __len__(self) -> int:
        return self.frame.height

    @property
    def names(self) -> list[str]:
        return self.frame.columns

    def __getitem__(self, name: str) -> Column:
        if name in self.repeated:
            raise InputError(f"{self.file} has several columns named {quoted(name)}. Rename them.")
        return Column(name, self.frame.get_column(name), self.file, self.rows, self.decimal)

    def find(self, *names: str) -> str | None:
        """The first of `names` that the table has, as the table spells it."""
        return next(filter(None, (match_name(name, self.names) for name in names)), None)

    def require(self, name: str, flag: str) -> str:
        if found := self.find(name):
            return found
        raise InputError(
            f"{self.file} has no column {quoted(name)} ({flag}).{suggestion(name, self.names)} "
            f"Its columns are {listed(self.names)}."
        )

    def choose(self, given: str | None, flag: str, usual: Iterable[str]) -> str | None:
        """The column that a flag names, else one with a usual name."""
        return self.require(given, flag) if given else self.find(*usual)

    def matching(self, pattern: str) -> list[str]:
        if found := self.find(pattern):
            return [found]
        return [name for name in self.names if fnmatchcase(name.casefold(), pattern.casefold())]

    def select(self, patterns: Iterable[str], flag: str) -> list[str]:
        """The columns that names or patterns such as `NR-*` pick; each must pick one."""
        groups = (self.matching(pattern) or [self.require(pattern, flag)] for pattern in patterns)
        return list(dict.fromkeys(name for group in groups for name in group))

    def take(self, positions: Array) -> Self:
        return replace(self, frame=self.frame[positions], rows=self.rows[positions])

    def without_header(self) -> Self:
        """The table again, where what looked like a header is the first row of data."""
        if not self.header_row:
            return self
        names = [unnamed(position) for position in range(self.frame.width)]
        first = pl.DataFrame([self.names], schema=names, orient="row")
        frame = pl.concat([first, self.frame.rename(dict(zip(self.names, names, strict=True)))])
        return replace(self, frame=frame, rows=np.r_[self.header_row, self.rows], header_row=None)
