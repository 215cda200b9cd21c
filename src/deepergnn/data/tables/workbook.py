"""Excel and OpenDocument workbooks."""

import re
from collections.abc import Iterator

import fastexcel
import polars as pl

from deepergnn.data.limits import check_memory
from deepergnn.data.sources import ZIP_MAGIC, Source, reading, zip_members
from deepergnn.data.tables.layout import SAMPLE_ROWS, find_layout, tables_from_grid
from deepergnn.data.tables.table import Table, match_name
from deepergnn.errors import InputError, listed, quoted

OLD_EXCEL_MAGIC = b"\xd0\xcf\x11\xe0"
_BYTES_A_CELL = 64


def is_workbook(members: dict[str, Source]) -> bool:
    return any(name.startswith("xl/workbook.") or name == "content.xml" for name in members)


def read_workbook(source: Source, sheet: str | None, decimal: str | None) -> Iterator[Table]:
    if source.head().startswith(ZIP_MAGIC):
        _check_extents(source)
    with reading(source.name, "a workbook"):
        book = fastexcel.read_excel(source.read())
        name = _choose_sheet(book, sheet, source.name)
        grid = _cells(book, name)
    file = f"{source.name} (sheet {quoted(name)})" if len(book.sheet_names) > 1 else source.name
    sample = [[(cell or "").strip() for cell in row] for row in grid.head(SAMPLE_ROWS).rows()]
    layout = find_layout(sample, file)
    grid = grid.with_columns(pl.lit(None, pl.String).alias("beyond"))
    return tables_from_grid(iter([grid]), layout, file, decimal)


def _check_extents(source: Source) -> None:
    """A sheet is loaded as a full rectangle, however few of its cells are filled."""
    for name, member in zip_members(source).items():
        extent = re.search(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"', member.head())
        if extent and name.startswith("xl/worksheets/"):
            columns = sum(26**i * (letter - 64) for i, letter in enumerate(extent[1][::-1]))
            corner = (extent[1] + extent[2]).decode()
            what = f"{source.name} has a sheet that reaches cell {corner}. Reading it"
            check_memory(columns * int(extent[2]) * _BYTES_A_CELL, what)


def _choose_sheet(book: fastexcel.ExcelReader, wanted: str | None, file: str) -> str:
    names = book.sheet_names
    if wanted:
        if found := match_name(wanted, names):
            return found
        raise InputError(f"{file} has no sheet {quoted(wanted)}. Its sheets are {listed(names)}.")
    if len(names) > 1:  # Pass over hidden sheets, empty ones, and a column of notes.
        sheets = [book.load_sheet(name, header_row=None, n_rows=1) for name in names]
        widths = {sheet.name: sheet.width for sheet in sheets if sheet.visible == "visible"}
        tables, filled = ([n for n, width in widths.items() if width > least] for least in (1, 0))
        names = tables or filled or names[:1]
    if len(names) > 1:
        raise InputError(
            f"{file} has the sheets {listed(names)}. Choose one with --sheet (for the edge table, "
            "--edge-sheet)."
        )
    return names[0]


def _cells(book: fastexcel.ExcelReader, name: str) -> pl.DataFrame:
    text = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
    numbers = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="float").to_polars()
    return pl.DataFrame(map(_exact, text, numbers))


def _exact(cells: pl.Series, numbers: pl.Series) -> pl.Series:
    # As text, numbers are rounded to nine places, which would turn a concentration of 1e-10 to 0.
    rounded = cells.cast(pl.Float64, strict=False) != numbers
    cells = numbers.cast(pl.String).zip_with(rounded.fill_null(False), cells)
    if cells.str.contains(r"\d,\d").any():
        # Beside numbers typed with decimal commas, a true 1.234 must not pass for 1234.
        return cells.str.replace(r"^(-?\d{1,3}\.\d{3})$", "${1}0")
    return cells
