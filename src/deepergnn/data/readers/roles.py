"""The roles that a table's columns play: target, split, time and feature."""

import re
from collections.abc import Iterable
from pathlib import Path

from deepergnn.data.dataset import Features, Split
from deepergnn.data.splitting import METHODS, split_by_column
from deepergnn.data.tables.column import Column
from deepergnn.data.tables.table import Table, name_key
from deepergnn.errors import InputError, listed, quoted
from deepergnn.settings import Reading

ID_NAMES = ("id", "node_id", "node", "nodeid", "node_idx", "vertex", "vertex_id")
GRAPH_ID_NAMES = ("graph_id", "graph", "graphid")
TARGET_NAMES = ("label", "labels", "target", "class", "y")
TIME_NAMES = ("time", "timestamp", "unix_time", "datetime", "date", "year", "ts")


def split_column(table: Table, options: Reading) -> str | None:
    """The column that --split names; otherwise one called `split`, which is never a feature."""
    wanted = options.split
    if wanted is None or wanted in METHODS or (not table.find(wanted) and Path(wanted).exists()):
        return table.find("split")
    if found := table.find(wanted):
        return found
    raise InputError(
        f"--split {quoted(wanted)} is not one of {listed(METHODS)}, nor a file, nor a column of "
        f"{table.file}, whose columns are {listed(table.names)}."
    )


def own_splits(column: Column | None, options: Reading) -> tuple[Split, ...]:
    if column is None or (options.split in METHODS and options.split != "official"):
        return ()
    return (split_by_column(column),)


def time_column(table: Table, options: Reading) -> str | None:
    return table.choose(options.time, "--time", TIME_NAMES if options.split == "time" else ())


def feature_columns(table: Table, others: Iterable[str | None], options: Reading) -> Features:
    """Every column that has no other role and is not ignored."""
    left_out = {*others, *_matches(table, options.ignore)}
    return named_features(table, [name for name in table.names if name not in left_out], options)


def named_features(table: Table, names: list[str], options: Reading) -> Features:
    # By name, so that the order of the columns cannot change the model.
    columns = tuple(table[name] for name in sorted(names, key=_natural_order))
    return Features(columns, frozenset(_matches(table, options.categorical)))


def check_named_columns(tables: list[Table], options: Reading) -> None:
    """A misspelt --ignore would silently leave a column among the features."""
    for flag, patterns in (("--ignore", options.ignore), ("--categorical", options.categorical)):
        for pattern in patterns:
            if not any(table.matching(pattern) for table in tables):
                tables[0].require(pattern, flag)


def _natural_order(name: str) -> list[str]:
    """`w2` before `w10`."""
    return [
        piece.zfill(20) if piece.isdigit() else piece
        for piece in re.split(r"(\d+)", name_key(name))
    ]


def _matches(table: Table, patterns: Iterable[str]) -> list[str]:
    return [name for pattern in patterns for name in table.matching(pattern)]
