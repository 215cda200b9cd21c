"""Any table, recognised by its content, whole or a chunk at a time."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from deepergnn.data.limits import check_limit, check_memory
from deepergnn.data.sources import ZIP_MAGIC, Source, file_source, reading, zip_members
from deepergnn.data.tables.delimited import Delimited
from deepergnn.data.tables.sdf import read_sdf
from deepergnn.data.tables.table import Table, literal_name, unnamed
from deepergnn.data.tables.workbook import OLD_EXCEL_MAGIC, is_workbook, read_workbook
from deepergnn.data.text import open_text
from deepergnn.errors import InputError, listed

_BYTES_A_CELL = 16
_PARQUET_CELLS_IN_A_CHUNK = 2_000_000


def read_table(data: Any, sheet: str | None = None, decimal: str | None = None) -> Table:
    """`data` is a path, a Polars or pandas frame, or a list of SMILES."""
    chunks = list(stream_table(data, sheet, decimal, whole=True))
    frame = pl.concat([chunk.frame for chunk in chunks], rechunk=False)
    rows = np.concatenate([chunk.rows for chunk in chunks])
    # Separators at the ends of rows leave columns with neither a name nor a value.
    unused = [c.name for i, c in enumerate(frame) if c.name == unnamed(i) and not c.count()]
    return replace(chunks[0], frame=frame.drop(unused), rows=rows)


def stream_table(
    data: Any, sheet: str | None = None, decimal: str | None = None, whole: bool = False
) -> Iterator[Table]:
    """At least one chunk. `whole` says that the caller keeps them all, so they must fit memory."""
    if not isinstance(data, str | os.PathLike):
        return iter([_typed("the table", _as_frame(data), 0, decimal)])
    source = file_source(os.fspath(data))
    if source.suffix in (".pt", ".pth", ".pkl", ".pickle"):
        raise InputError(
            f"{source.name} is refused: it is a pickle, and loading one can run code. "
            "Save the data as CSV, Parquet or .npz."
        )
    if source.head().startswith(ZIP_MAGIC) and not is_workbook(members := zip_members(source)):
        if len(members) != 1:
            raise InputError(
                f"{source.name} should hold one table, an OGB data set or a TU data set, but "
                f"holds {listed(members)}."
            )
        [source] = members.values()
    head = source.head()
    if head.startswith((ZIP_MAGIC, OLD_EXCEL_MAGIC)):
        return read_workbook(source, sheet, decimal)
    if head.startswith(b"PAR1"):
        return _read_parquet(source, decimal, whole)
    text = open_text(source)
    if source.suffix in (".sdf", ".sd", ".mol"):
        if whole:
            check_memory(2 * text.num_characters, f"Reading {source.name}")
        return read_sdf(text, decimal)
    delimited = Delimited(text)
    if whole:
        cells = text.num_lines * (delimited.layout.width + 1)
        check_memory(text.num_characters + cells * _BYTES_A_CELL, f"Reading {source.name}")
    return delimited.tables(decimal)


def _read_parquet(source: Source, decimal: str | None, whole: bool) -> Iterator[Table]:
    with reading(source.name, "Parquet"), source.seekable() as stream:
        scan = pl.scan_parquet(stream)
        height, width = scan.select(pl.len()).collect().item(), len(scan.collect_schema())
        check_limit("rows", height, source.name)
        check_limit("columns", width, source.name)
        if whole:
            check_memory(height * width * _BYTES_A_CELL, f"Reading {source.name}")
        step = max(height if whole else _PARQUET_CELLS_IN_A_CHUNK // max(width, 1), 1)
        for start in range(0, max(height, 1), step):
            yield _typed(source.name, scan.slice(start, step).collect(), start, decimal)


def _typed(file: str, frame: pl.DataFrame, start: int, decimal: str | None) -> Table:
    if not frame.width:
        raise InputError(f"{file} has no columns.")
    frame = frame.rename(literal_name).with_columns(
        pl.col(pl.String).str.strip_chars().replace("", None)
    )
    return Table(file, frame, np.arange(start + 1, start + 1 + frame.height), decimal=decimal)


def _as_frame(data: Any) -> pl.DataFrame:
    if isinstance(data, pl.LazyFrame):
        return data.collect()
    if isinstance(data, pl.DataFrame):
        return data
    if hasattr(data, "iloc") and hasattr(data, "columns"):  # pandas, with no need for PyArrow
        cells = data.astype(object).where(data.notna(), None)
        return pl.DataFrame({str(name): cells[name].tolist() for name in cells}, strict=False)
    if isinstance(data, list | tuple | pl.Series | np.ndarray) or hasattr(data, "iloc"):
        smiles = [cell if isinstance(cell, str) else None for cell in data]
        if any(smiles) or not len(smiles):
            return pl.DataFrame({"smiles": smiles}, schema={"smiles": pl.String})
    raise InputError(
        f"The data must be a path, a data frame or a list of SMILES, not {type(data).__name__}."
    )
