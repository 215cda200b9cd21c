"""A table of edges: which columns are its ends, its times and its features."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from deepergnn.data.dataset import Features
from deepergnn.data.ids import IdIndex, check_filled
from deepergnn.data.limits import check_limit
from deepergnn.data.readers import roles
from deepergnn.data.tables.column import Column
from deepergnn.data.tables.table import Table, name_key, unnamed
from deepergnn.errors import InputError, listed
from deepergnn.settings import Reading

_END_NAMES = (
    ("source", "target"), ("src", "dst"), ("from", "to"), ("sender", "receiver"), ("u", "v"),
    ("source", "destination"), ("head", "tail"), ("start", "end"), ("src", "dest"), ("src", "tgt"),
)  # fmt: skip
_EARLIEST_UNIX_TIME = 10**8


@dataclass(frozen=True)
class EdgeTable:
    table: Table
    senders: Column
    receivers: Column
    graph: str | None
    recognised: bool

    def features(self, options: Reading, *others: str | None) -> Features:
        ends = (self.senders.name, self.receivers.name, self.graph)
        return roles.feature_columns(self.table, (*ends, *others), options)

    def time(self, options: Reading) -> str | None:
        """The column of times: by name, or where there are no names, one of Unix times."""
        if self.table.header_row is not None or options.time:
            return self.table.choose(options.time, "--time", roles.TIME_NAMES)
        last = self.table[self.table.names[-1]]
        if last.name == self.receivers.name:
            return None
        is_time = options.split == "time" or (last.parsed[0] > _EARLIEST_UNIX_TIME).all()
        return last.name if is_time or last.text().str.contains(r"^\d{4}-\d\d-").all() else None


def find_edges(
    table: Table, options: Reading, nodes: IdIndex | None = None, complete: bool = True
) -> EdgeTable:
    """`nodes` helps to tell a first edge from a header. `complete` refuses empty ends."""
    check_limit("edges", len(table), table.file)
    graph = table.find(options.graph_id) if options.graph_id else table.find(*roles.GRAPH_ID_NAMES)
    names = [name for name in table.names if name != graph]
    if table.header_row and names[:1] == [unnamed(0)] and len(names) > 2:
        names = names[1:]  # A data frame's index.
        table = replace(table, frame=table.frame.drop(unnamed(0)))
    if len(names) < 2:
        raise InputError(
            f"{table.file} has only the column {listed(table.names)}; an edge table needs one for "
            "each end. Check that a comma, semicolon or tab parts them."
        )
    ends = _named_ends(table, options, names)
    usual = tuple(map(name_key, names[:2])) in _END_NAMES
    if not (usual or options.sender or graph) and _starts_with_an_edge(table, names, nodes):
        table = table.without_header()
        names, ends = table.names, None
    senders, receivers = (table[name] for name in ends or names[:2])
    if complete:
        for column in (senders, receivers):
            check_filled(column, "An edge needs both its ends.")
    return EdgeTable(table, senders, receivers, graph, ends is not None)


def _named_ends(table: Table, options: Reading, names: list[str]) -> tuple[str, str] | None:
    if options.sender or options.receiver:
        if not (options.sender and options.receiver):
            raise InputError("Give both --sender and --receiver.")
        return table.require(options.sender, "--sender"), table.require(
            options.receiver, "--receiver"
        )
    if table.header_row is None:
        return None
    bare = {re.sub(r"_?(node)?_?(id)?$", "", name_key(name)): name for name in names}
    for first, second in _END_NAMES:
        if first in bare and second in bare:
            return bare[first], bare[second]
    twins = defaultdict(list)  # Such as prot1 and prot2, or user_a and user_b.
    for name in sorted(names, key=name_key):
        if twin := re.fullmatch(r"(.*[^\d_])(_?[12]|_[ab])", name_key(name)):
            twins[twin[1]].append(name)
    twins.pop("column", None)
    pairs = [pair for pair in twins.values() if len(pair) == 2]
    return (pairs[0][0], pairs[0][1]) if len(pairs) == 1 else None


def _starts_with_an_edge(table: Table, names: list[str], nodes: IdIndex | None) -> bool:
    """Whether the supposed names of the ends are themselves nodes."""
    if not table.header_row:
        return False
    if nodes is not None:
        return bool(np.any(nodes.locate(pl.Series(names[:2])) >= 0))
    return any(table[name].text().is_in(names[:2]).any() for name in names[:2])
