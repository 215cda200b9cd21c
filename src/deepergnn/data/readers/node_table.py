"""A table of nodes, and how other files refer to its rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from deepergnn.data.arrays import Array
from deepergnn.data.ids import IdIndex, check_filled, collect_ids, index_column
from deepergnn.data.limits import check_limit
from deepergnn.data.readers import roles
from deepergnn.data.readers.edge_table import EdgeTable
from deepergnn.data.tables.column import Column
from deepergnn.data.tables.table import Table
from deepergnn.errors import InputError, quoted
from deepergnn.settings import Reading
from deepergnn.terminal import log

_SAMPLE_ROWS = 1000
_CANDIDATE_COLUMNS = 20  # Ids stand near one side of a wide table.


@dataclass(frozen=True)
class Rows:
    """Nodes or graphs, as other files name them: by the ids in `index`."""

    unit: str
    file: str
    key: str | None
    index: IdIndex

    def __len__(self) -> int:
        return len(self.index)

    def locate(self, references: Column, within: Array | None = None) -> Array:
        found = self.index.locate(references.text(), within)
        if (found < 0).any():
            raise references.error(
                found < 0,
                f"no such {self.unit} in {self.file}",
                f"Add the {self.unit} there, or remove the row.",
            )
        return found


@dataclass(frozen=True)
class NodeTable:
    """`graphs` and `graph_of_node` are None for a single graph."""

    table: Table
    nodes: Rows
    graphs: Rows | None
    graph_of_node: Array | None

    def connect(self, edges: EdgeTable, options: Reading) -> tuple[Self, Array]:
        """`[2, edges]` positions; and this table as it turned out to be named by the edges."""
        if self.graphs is not None and self.graph_of_node is not None:
            return self, self._connect_within_graphs(edges, self.graphs, self.graph_of_node)
        ends = (edges.senders, edges.receivers)
        sample = pl.concat([end.text().head(_SAMPLE_ROWS).alias("") for end in ends])
        known = self.nodes.index.locate(sample) >= 0
        renamed = self
        if options.row_numbers is not None:
            renamed = self._by_row_number(options.row_numbers)
        elif not known.all() or self.nodes.key is None:
            self._check_other_columns(sample, edges, options)
            if not known.any() and len(sample):
                renamed = self._by_row_number(self._first_row_number(edges))
        return renamed, np.stack([renamed.nodes.locate(end).astype(np.int32) for end in ends])

    def _connect_within_graphs(self, edges: EdgeTable, graphs: Rows, graph_of_node: Array) -> Array:
        ends = (edges.senders, edges.receivers)
        if edges.graph:
            within = graphs.locate(edges.table[edges.graph])
            scoped = replace(self.nodes, index=IdIndex(self.nodes.index.ids, graph_of_node))
            return np.stack([scoped.locate(end, within) for end in ends])
        if self.nodes.index.repeats().any():
            raise InputError(
                f"Graphs in {self.table.file} share node ids, so {edges.table.file} needs the "
                f"column {quoted(graphs.key)} too."
            )
        senders, receivers = (self.nodes.locate(end) for end in ends)
        if (across := graph_of_node[senders] != graph_of_node[receivers]).any():
            raise edges.receivers.error(across, "the edge joins two graphs", "Remove it.")
        return np.stack([senders, receivers])

    def _check_other_columns(self, sample: pl.Series, edges: EdgeTable, options: Reading) -> None:
        if options.id or not len(sample):
            return
        for name in self.table.names:
            values = self.table.frame[name]
            if name == self.nodes.key or values.dtype.is_nested() or values.is_duplicated().any():
                continue
            if (IdIndex(self.table[name].text()).locate(sample) >= 0).all():
                current = f"not column {quoted(self.nodes.key)}" if self.nodes.key else "it seems"
                raise InputError(
                    f"The ids in {edges.table.file} match column {quoted(name)} of "
                    f"{self.table.file}, {current}. Pass --id {quoted(name)}."
                )

    def _first_row_number(self, edges: EdgeTable) -> int | None:
        """0 or 1 if the edges can only be naming rows by number; None if they are not."""
        values = np.concatenate([edges.senders.parsed[0], edges.receivers.parsed[0]])
        named_by_numbers = self.nodes.key and self.table[self.nodes.key].holds_numbers()
        low, high, count = values.min(), values.max(), len(self.table)
        if named_by_numbers or not (low >= 0 and high <= count and high - low < count):
            return None
        if low > 0 and high < count:
            raise InputError(
                f"{edges.table.file} seems to name the rows of {self.table.file} by number. Say "
                "where the numbers start with --row-numbers 0 or --row-numbers 1."
            )
        first = int(low > 0)
        log.info("%s names nodes by row number, from %d.", edges.table.file, first)
        return first

    def _by_row_number(self, first: int | None) -> Self:
        if first is None:
            return self
        numbers = pl.int_range(first, first + len(self.table), eager=True).cast(pl.String)
        return replace(self, nodes=replace(self.nodes, index=IdIndex(numbers)))


def find_nodes(table: Table, edges: Table, options: Reading) -> NodeTable:
    if len(table.names) == 1:
        table = table.take(np.flatnonzero(table.frame.to_series().is_not_null()))
    graph = table.choose(options.graph_id, "--graph-id", roles.GRAPH_ID_NAMES)
    key = table.choose(options.id, "--id", roles.ID_NAMES)
    if key is None:
        table, key = _guess_key(table, edges, graph, options)
    if not len(table):
        raise InputError(f"{table.file} has no rows.")
    check_limit("nodes", len(table), table.file)
    graphs, graph_of_node = None, None
    if graph:
        check_filled(table[graph], "Every node needs a graph.")
        spellings = table[graph].text()
        index = collect_ids(table[graph])
        in_order = pl.Series(index.locate(spellings)).unique(maintain_order=True)
        graphs = Rows("graph", table.file, graph, IdIndex(index.ids.gather(in_order)))
        graph_of_node = graphs.index.locate(spellings)
    if key:
        ids = index_column(table[key], "node", graph_of_node).ids
    elif graph:
        raise InputError(f"Name the column of node ids in {table.file} with --id.")
    else:
        ids = pl.Series([None] * len(table), dtype=pl.String)
    return NodeTable(table, Rows("node", table.file, key, IdIndex(ids)), graphs, graph_of_node)


def nodes_of_edges(edges: EdgeTable) -> NodeTable:
    """The node table of a bare edge list: the ids that occur in it."""
    index, file = collect_ids(edges.senders, edges.receivers), edges.table.file
    table = Table(file, index.ids.to_frame("node"), np.arange(1, len(index) + 1))
    return NodeTable(table, Rows("node", file, "node", index), None, None)


def _guess_key(
    table: Table, edges: Table, graph: str | None, options: Reading
) -> tuple[Table, str | None]:
    """The column that the edges' cells name most; failing that, a first column of unique text."""
    others = {graph, *table.repeated, *(n for t in options.target for n in table.matching(t))}
    texts = {
        name: table[name].text()
        for name in table.names[:_CANDIDATE_COLUMNS] + table.names[-_CANDIDATE_COLUMNS:]
        if name not in others and not table.frame[name].dtype.is_nested()
    }
    texts = {n: ids for n, ids in texts.items() if graph or ids.n_unique() > 0.9 * len(table)}
    sample = edges.take(np.arange(min(len(edges), _SAMPLE_ROWS)))
    ends = [sample[name].text() for name in sample.names[:2] + sample.names[2:][-2:]]
    hits = {
        name: sum(int((IdIndex(ids.unique()).locate(end) >= 0).sum()) for end in ends)
        for name, ids in texts.items()
    }
    key = max(hits, key=hits.__getitem__, default=None)
    if key is None or hits[key] <= len(sample):
        key = table.names[0]
        if key not in texts or (len(table.names) > 1 and table[key].holds_numbers()):
            return table, None
    if table.header_row and _is_an_end(key, texts[key], edges):
        position = table.names.index(key)
        table = table.without_header()
        key = table.names[position]
    return table, key


def _is_an_end(heading: str, ids: pl.Series, edges: Table) -> bool:
    """Whether what stands above the ids is a node too. The edges may lack a header as well."""
    first_row = edges.names[:2]
    if heading in first_row and all(name == heading or name in ids for name in first_row):
        return True
    return any(heading in edges[name].text() for name in first_row)
