"""Where a grid of cells keeps its table: the header, and the rows that are not data."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from deepergnn.data.tables.column import MISSING_NUMBER, decimal_mark
from deepergnn.data.tables.table import Table, literal_name, name_key, unnamed
from deepergnn.errors import InputError, quoted
from deepergnn.terminal import log

Row = list[str]

SAMPLE_ROWS = 200
# "#1" and "#tag" are names, so a comment is a lone mark, a mark before words, or a code fence.
COMMENT = r"^([#%]+($|\s+[^\d\s])|```)"
# Stands for a line that is only `""`, which unlike a blank line counts even at the end of a file.
QUOTED_EMPTY = "\0"
_HEADINGS = {"smiles", "id", "name", "node", "node_id"}  # A header's other names may be numbers.
_NUMBER = re.compile(r"[<>≤≥~=\s]*[-+−]?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """`start` is the position of the first row of data; `header` is empty if there is none."""

    start: int
    width: int
    header: Row
    header_row: int | None
    decimal: str | None


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def find_layout(sample: list[Row], file: str) -> Layout:
    """Pass over titles and comments, and judge whether the first full row is a header."""
    rows = {i: row for i, row in enumerate(sample) if any(row) and not _is_comment(row)}
    if not rows:
        raise InputError(f"{file} is empty.")
    body = list(rows.values())[len(rows) // 2 :]
    width = Counter(map(len, body)).most_common(1)[0][0]
    columns = [[row[i] for row in body if i < len(row) and row[i]] for i in range(width)]
    used = sum(map(bool, columns))
    numeric = [i for i, cells in enumerate(columns) if 2 * sum(map(is_number, cells)) > len(cells)]

    def under_numbers(row: Row) -> list[str]:
        return [row[i] for i in numeric if i < len(row) and row[i] not in ("", *MISSING_NUMBER)]

    def has_names(row: Row) -> bool:
        return not all(map(is_number, under_numbers(row)))

    def is_full(row: Row) -> bool:
        # A frame's index is saved under an empty first cell.
        filled = sum(map(bool, row)) + (not row[0] and bool(columns[0]))
        return filled >= max(0.75 * used, min(2, used))

    def is_data(row: Row) -> bool:
        return len(row) >= width and bool(under_numbers(row)) and not has_names(row)

    first = next((i for i, row in rows.items() if is_full(row) or is_data(row)), min(rows))
    # Export details can be as wide as a narrow table; a blank row then parts them from it.
    for i in range(first + 2, min(first + 12, len(sample))):
        if i in rows and not any(sample[i - 1]) and is_full(rows[i]):
            names = under_numbers(rows[i])
            if names and not any(map(is_number, names)) and sum(map(is_data, sample[:i])) < 2:
                first = i
            break

    row, above = rows[first], sample[first - 1] if first else []
    is_frame_header = len(row) > 3 and row in (_counting(len(row)), ["", *_counting(len(row) - 1)])
    is_names = not any(map(is_number, row)) and any(cell not in MISSING_NUMBER for cell in row)
    header_row: int | None = first + 1
    has_heading = not _HEADINGS.isdisjoint(map(name_key, row))
    if has_names(row) or has_heading or is_frame_header or (is_names and all(row[1:used])):
        header, start = row, first + 1
        below = rows.get(start, [])
        others = [cell for i, cell in enumerate(below) if i not in numeric]
        only_units = (has_names(below) or "-" in below) and not any(map(is_number, below))
        if only_units and width > 1 and all(cell in ("", "-") for cell in others):
            log.warning("%s, row %d holds units, and is left out.", file, start + 1)
            start += 1
    else:
        # Names in a comment, as NumPy and SNAP write them, or a header with gaps.
        header = [above[0].lstrip("#% "), *above[1:]] if above else []
        named = sum(map(bool, header))
        if len(header) != width or named < 2 or any(map(is_number, header)):
            header = []
        header_row, start = (0 if header else None), first
    cells = pl.Series([cell for row in body for cell in row[:1000]], dtype=pl.String)
    return Layout(start, len(header) or width, header, header_row, decimal_mark(cells))


def tables_from_grid(
    chunks: Iterator[pl.DataFrame], layout: Layout, file: str, decimal: str | None
) -> Iterator[Table]:
    """Tidy the grid's chunks: text columns, at least one wider than the table, and every row."""
    names, repeated = _column_names(layout)
    position, waiting = 0, None
    for chunk in chunks:
        rows = np.arange(position + 1, position + 1 + chunk.height)
        position += chunk.height
        chunk = chunk.select(pl.all().str.strip_chars().replace("", None))
        keep = (rows > layout.start) & ~_is_filler(chunk, layout.width)
        if not keep.all():
            chunk, rows = chunk.filter(keep), rows[keep]
        _check_width(chunk, rows, layout.width, file)
        if len(rows):
            if waiting is not None:
                yield _unmarked(waiting)
            frame = chunk[:, : layout.width]
            frame.columns = names
            waiting = Table(file, frame, rows, layout.header_row, decimal, repeated)
    if waiting is None:
        empty = pl.DataFrame(schema=dict.fromkeys(names, pl.String))
        waiting = Table(file, empty, np.zeros(0, np.int64), layout.header_row, decimal, repeated)
    yield _unmarked(_without_footer(waiting))


def _unmarked(table: Table) -> Table:
    if table.frame.width > 1:
        return table
    return replace(table, frame=table.frame.select(pl.first().replace(QUOTED_EMPTY, None)))


def _counting(count: int) -> Row:
    return list(map(str, range(count)))


def _is_comment(row: Row) -> bool:
    if row[0] == "#" and len(row) > 1 and all(row) and not any(map(is_number, row)):
        return False  # The header of a column of row numbers.
    return bool(re.match(COMMENT, row[0])) or (row[0].startswith("#") and not any(row[1:]))


def _column_names(layout: Layout) -> tuple[list[str], frozenset[str]]:
    header = [" ".join(name.split()) for name in layout.header or [""] * layout.width]
    names: dict[str, None] = {}
    repeated = set()
    for position, name in enumerate(header):
        name = literal_name(name or unnamed(position))
        while name in names:
            repeated.add(name)
            name += f" ({position + 1})"
        names[name] = None
    return list(names), frozenset(repeated)


def _is_filler(chunk: pl.DataFrame, width: int) -> np.ndarray:
    first, alone = pl.first(), pl.all_horizontal(pl.exclude(chunk.columns[0]).is_null())
    filler = first.str.contains(COMMENT) & ((first != "#") | alone)
    if width > 1:  # In a single column, a blank line is an empty cell.
        filler |= alone & (first.is_null() | first.str.starts_with("#"))
    return chunk.select(filler.fill_null(False)).to_series().to_numpy()


def _check_width(chunk: pl.DataFrame, rows: np.ndarray, width: int, file: str) -> None:
    beyond = chunk[:, width:].select(pl.coalesce(pl.all())).to_series()
    if beyond.count():
        position = int(beyond.is_not_null().arg_true()[0])
        raise InputError(
            f"{file}, row {rows[position]}: {quoted(beyond[position])} stands beyond the table's "
            f"{width} column(s). Put quotes around any cell that contains the separator, and give "
            "each column a name."
        )


def _without_footer(table: Table) -> Table:
    filled = table.frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series().arg_true()
    count = int(filled[-1]) + 1 if len(filled) else 0
    if count > 2 and table.frame.width > 1:
        label, *rest = table.frame.row(count - 1)
        if _TOTAL.fullmatch(name_key(label or "").replace("_", " ")) and all(
            cell is None or is_number(cell) for cell in rest
        ):
            count -= 1
            log.warning("%s, row %d holds totals, and is left out.", table.file, table.rows[count])
    return table if count == len(table) else table.take(np.arange(count))
