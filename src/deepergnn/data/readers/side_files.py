"""Labels, features and splits that come in files of their own."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from deepergnn.data.arrays import Array
from deepergnn.data.dataset import Features, Split
from deepergnn.data.ids import collect_ids
from deepergnn.data.limits import check_limit, check_memory
from deepergnn.data.readers import roles
from deepergnn.data.readers.node_table import Rows
from deepergnn.data.readers.ogb import read_split_folder
from deepergnn.data.sources import file_source, folder_members, reading
from deepergnn.data.splitting import split_by_column
from deepergnn.data.tables.column import Column
from deepergnn.data.tables.read import read_table
from deepergnn.data.tables.table import Table, literal_name
from deepergnn.data.text import open_text
from deepergnn.errors import InputError, listed
from deepergnn.settings import Reading
from deepergnn.terminal import log


def read_labels(table: Table, rows: Rows) -> Table:
    """One row for each of `rows`, from rows of labels or from (id, label) pairs."""
    table, key = _find_key(table, rows)
    if key and len(table.names) == 2 and table[key].text().is_duplicated().any():
        return _spread_pairs(table, key, rows)
    return _align(table, key, rows, "label")


def read_features(data: Any, rows: Rows, options: Reading) -> tuple[Features, list[Table]]:
    """The features, and the table that they came from, if any."""
    if isinstance(data, str) and file_source(data).suffix == ".json":
        return _read_lists(data, rows), []
    table = _align(*_find_key(read_table(data, decimal=options.decimal), rows), rows, "feature")
    return roles.feature_columns(table, (), options), [table]


def read_split(path: str, rows: Rows) -> Split:
    """A table that gives each row's part, or a folder of positions as OGB has."""
    if Path(path).is_dir():
        return read_split_folder(folder_members(Path(path), depth=1), len(rows), path)
    table = _align(*_find_key(read_table(path), rows), rows, "split")
    name = table.find("split") or (table.names[0] if len(table.names) == 1 else None)
    if name is None:
        raise InputError(f"{path} needs a column 'split'. Its columns are {listed(table.names)}.")
    return split_by_column(table[name])


def _find_key(table: Table, rows: Rows) -> tuple[Table, str | None]:
    """The column of ids. Without one, the table's rows are in the order of `rows`."""
    if len(table.names) < 2 or rows.index.ids.is_null().all():
        return table, None
    usual = roles.ID_NAMES if rows.unit == "node" else (*roles.GRAPH_ID_NAMES, "id")
    if table.header_row is not None and (key := table.find(*filter(None, [rows.key]), *usual)):
        return table, key
    first = table.names[0]
    if table.header_row and rows.index.locate(pl.Series([first]))[0] >= 0:
        table = table.without_header()
        return table, table.names[0]
    ids = table[first].text()
    if len(table) != len(rows):
        return table, first if (rows.index.locate(ids) >= 0).any() and ids.n_unique() > 2 else None
    # A first label or feature of 0s and 1s matches ids too, but only two of them.
    is_key = (rows.index.locate(ids) >= 0).all() and 2 * ids.n_unique() > len(rows)
    return table, first if is_key else None


def _align(table: Table, key: str | None, rows: Rows, stem: str) -> Table:
    one_short = key is None and len(table) == len(rows) - 1
    if one_short and all(name in table[name].text() for name in table.names):
        table = table.without_header()  # What looked like a header is a row of classes.
    if key is None and len(table) != len(rows):
        raise InputError(
            f"{table.file} has {len(table):,} rows and {rows.file} has {len(rows):,} {rows.unit}s. "
            f"Give it one row for each, in the same order, or a first column of {rows.unit} ids."
        )
    if key is not None:
        found = rows.locate(table[key])
        if (repeats := ~pl.Series(found).is_first_distinct()).any():
            problem = f"this {rows.unit} already has a row"
            raise table[key].error(repeats.to_numpy(), problem, "Keep one of them.")
        positions = np.full(len(rows), -1)
        positions[found] = np.arange(len(found))
        if stem == "feature" and len(found) < len(rows):
            log.warning("%s has no row for %d nodes.", table.file, len(rows) - len(found))
        frame = table.frame.drop(key).select(
            pl.all().gather(pl.Series(positions).replace(-1, None))
        )
        table = replace(table, frame=frame, rows=np.append(table.rows, 0)[positions])
    if table.header_row is None:
        width = len(table.names)
        names = [stem] if width == 1 else [f"{stem}_{i + 1}" for i in range(width)]
        table = replace(table, frame=table.frame.rename(dict(zip(table.names, names, strict=True))))
    return table


def _spread_pairs(table: Table, key: str, rows: Rows) -> Table:
    """One column of 0s and 1s for each label. A row that is in no pair has no labels."""
    [other] = (name for name in table.names if name != key)
    owners, labels = rows.locate(table[key]), collect_ids(table[other])
    check_limit("classes", len(labels), table[other].where())
    check_memory(8 * len(rows) * len(labels), f"The labels in {table.file}")
    chosen = labels.locate(table[other].text())
    matrix: Array = np.full((len(rows), len(labels)), np.nan, np.float32)
    matrix[owners] = 0
    matrix[owners[chosen >= 0], chosen[chosen >= 0]] = 1
    names = [f"label_{name}" if name.isdigit() else literal_name(name) for name in labels.ids]
    frame = pl.DataFrame(matrix, schema=names, orient="row").fill_nan(None).cast(pl.Int8)
    return Table(table.file, frame, np.zeros(len(rows), np.int64))


def _read_lists(path: str, rows: Rows) -> Features:
    with reading(path, "JSON"):
        lists = json.loads(open_text(file_source(path)).read())
    if not isinstance(lists, dict) or not all(
        isinstance(ids, list) and all(type(item) in (int, str) for item in ids)
        for ids in lists.values()
    ):
        raise InputError(f'{path} must give each node a list of feature ids: {{"7": [3, 12]}}.')
    with reading(path, "JSON"):
        nodes = Column.of("(the keys)", pl.Series(list(lists), dtype=pl.String), path)
        bags: list[list[str]] = [[] for _ in range(len(rows))]
        for position, ids in zip(rows.locate(nodes), lists.values(), strict=True):
            bags[position] = sorted(set(map(str, ids)))
        return Features(bags=pl.Series(bags, dtype=pl.List(pl.String)))
