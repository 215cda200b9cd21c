"""CSV and its relatives: commas, tabs, semicolons, bars or spaces."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

import polars as pl

from deepergnn.data.limits import check_limit
from deepergnn.data.sources import reading
from deepergnn.data.tables.column import EITHER
from deepergnn.data.tables.layout import (
    COMMENT,
    QUOTED_EMPTY,
    SAMPLE_ROWS,
    Layout,
    Row,
    find_layout,
    is_number,
    tables_from_grid,
)
from deepergnn.data.tables.table import Table
from deepergnn.data.text import Text
from deepergnn.errors import InputError

_SEPARATORS = ("\t", ";", ",", "|")  # A tie goes to the earlier, which text holds less often.
_SPACES = " "
_SMILES_THEN_NAME = "smi"
_CELLS_IN_A_CHUNK = 500_000


class Delimited:
    def __init__(self, text: Text) -> None:
        self.text, self.file = text, text.source.name
        lines = list(islice(text.lines(2**16), SAMPLE_ROWS))
        self.separator = self._find_separator(lines)
        rows = islice(self._rows(text.lines(2**16)), SAMPLE_ROWS)
        sample = [[cell.strip() for cell in row] for row in rows]
        check_limit("columns", max(map(len, sample), default=0), self.file)
        if sample and re.fullmatch(r"sep=.\s*", lines[0]):
            sample[0] = []
        self.layout: Layout = find_layout(sample, self.file)

    def tables(self, decimal: str | None) -> Iterator[Table]:
        decimal = decimal or self.layout.decimal or (EITHER if self.separator == ";" else None)
        simple = not self.text.has_quotes and self.separator != _SMILES_THEN_NAME
        chunks = self._split_by_polars() if simple else self._split_by_csv()
        return tables_from_grid(chunks, self.layout, self.file, decimal)

    def _find_separator(self, lines: list[str]) -> str:
        if lines and (declared := re.fullmatch(r"sep=([\t;,|])\s*", lines[0])):
            return declared[1]
        if self.text.source.suffix in (".smi", ".smiles"):
            return _SMILES_THEN_NAME
        lines = [line for line in lines if line.strip() and not re.match(COMMENT, line)]
        unquoted = re.sub(r'"[^"]*"', "x", "".join(lines)).split("\n")[:-1] or [""]
        fits = {mark: _fit([line.count(mark) for line in unquoted]) for mark in _SEPARATORS}
        best = max(fits, key=fits.__getitem__)
        if fits[best]:
            return best
        words = [line.split() for line in unquoted]
        spaces_likely = self.text.source.suffix not in (".csv", ".tsv")
        if _fit([len(row) - 1 for row in words]) and (
            spaces_likely or all(map(is_number, words[-1]))
        ):
            return _SPACES
        return "\t" if self.text.source.suffix == ".tsv" else ","

    def _rows(self, lines: Iterable[str]) -> Iterator[Row]:
        if self.separator == _SMILES_THEN_NAME:
            lines = map(_blank_comments, lines)
            yield from ([*line.split(maxsplit=1), "", ""][:2] for line in lines)
            return
        if self.separator == _SPACES:
            lines = map(_single_spaces, lines)
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        count = 0
        try:
            for row in reader:
                count += 1
                yield row
        except csv.Error as error:
            raise InputError(
                f"{self.file}, row {count + 1}: a quotation mark is unclosed or out of place "
                f'({error}). Inside a quoted cell, write it twice: "".'
            ) from None

    def _split_by_csv(self) -> Iterator[pl.DataFrame]:
        """Python's reader copes with stray quotes, and says where it cannot."""
        width = self.layout.width
        rows, blank = self._rows(self.text.lines()), [""] * (width + 1)
        schema = dict.fromkeys(map(str, range(width + 1)), pl.String)
        while batch := list(islice(rows, _CELLS_IN_A_CHUNK // width + 1)):
            if width == 1:
                batch = [[QUOTED_EMPTY] if row == [""] else row for row in batch]
            fitted = (
                row + blank[len(row) :]
                if len(row) <= width
                else [*row[:width], "".join(row[width:])]
                for row in batch
            )
            yield pl.DataFrame(list(zip(*fitted, strict=True)), schema=schema, orient="col")

    def _split_by_polars(self) -> Iterator[pl.DataFrame]:
        # Spare columns catch the cells of rows that are too long.
        header = self.separator.join(map(str, range(self.layout.width + 2))) + "\n"
        for block in self.text.blocks():
            with reading(self.file, "a table"):
                chunk = pl.read_csv(
                    (
                        header + (_single_spaces(block) if self.separator == _SPACES else block)
                    ).encode(),
                    separator=self.separator,
                    quote_char=None,
                    infer_schema=False,
                    truncate_ragged_lines=True,
                )
            yield chunk


def _fit(counts: list[int]) -> float:
    """The share of lines with the usual number of separators; 0 if most lines have none."""
    if 2 * counts.count(0) > len(counts):
        return 0.0
    usual = Counter(filter(None, counts)).most_common(1)
    return usual[0][1] / len(counts) if usual else 0.0


def _blank_comments(lines: str) -> str:
    return re.sub(r"(?m)^[#%](?: .*)?$", "", lines) if "#" in lines or "%" in lines else lines


def _single_spaces(lines: str) -> str:
    lines = _blank_comments(lines).replace("\t", " ")
    while "  " in lines:
        lines = lines.replace("  ", " ")
    return lines.replace("\n ", "\n").replace(" \n", "\n").lstrip(" ")
