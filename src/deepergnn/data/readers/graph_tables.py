"""Graphs from a node table and an edge table, or from an edge list alone."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from deepergnn.data.dataset import Dataset, Features, numbered
from deepergnn.data.readers import roles, side_files
from deepergnn.data.readers.edge_table import EdgeTable, find_edges
from deepergnn.data.readers.node_table import NodeTable, Rows, find_nodes, nodes_of_edges
from deepergnn.data.splitting import METHODS
from deepergnn.data.tables.column import Column
from deepergnn.data.tables.read import read_table
from deepergnn.data.tables.table import Table, name_key
from deepergnn.errors import InputError, listed, quoted
from deepergnn.settings import Reading, TaskName
from deepergnn.terminal import log


def read_graph_tables(table: Table, options: Reading, labelled: bool) -> Dataset:
    """`table` holds the nodes if `options.edges` is given, and otherwise the edges."""
    if options.edges is None:
        edges = find_edges(table, options)
        nodes, described = nodes_of_edges(edges), "an edge list"
    else:
        edge_table = read_table(options.edges, options.edge_sheet, options.decimal)
        nodes = find_nodes(table, edge_table, options)
        edges = find_edges(edge_table, options, nodes.nodes.index)
        key = f"ids in {quoted(nodes.nodes.key)}" if nodes.nodes.key else "no ids"
        described = f"a node table ({key}) and an edge table"
    nodes, positions = nodes.connect(edges, options)
    tables, extra = [nodes.table, edges.table], Features()
    if options.features is not None:
        extra, sources = side_files.read_features(options.features, nodes.nodes, options)
        tables += sources
    labels = None if options.labels is None else read_table(options.labels, None, options.decimal)
    task = options.task or _recognise_task(nodes, labels, options)
    if task == "graph" and nodes.graphs is None:
        raise InputError(f"For a graph task, name {table.file}'s column of graphs with --graph-id.")

    graphs = nodes.graph_of_node
    dataset = Dataset(
        name=table.file,
        description=f"{described} ({quoted(edges.senders.name)} to {quoted(edges.receivers.name)})",
        task=task,
        node_counts=np.array([len(nodes.table)]) if graphs is None else np.bincount(graphs),
        graph_of_node=graphs,
        edges=positions,
        ids=_ids(nodes, task),
        node_ids=nodes.table[nodes.nodes.key].text() if nodes.nodes.key else None,
    )
    taken = {nodes.nodes.key, nodes.graphs.key if nodes.graphs else None}
    if task == "link":
        dataset = _with_link_columns(dataset, edges, options, labelled)
    else:
        dataset = replace(dataset, edge_features=edges.features(options))
        dataset, used = _with_examples(dataset, nodes, labels, options, labelled)
        taken |= used
    if labelled:
        roles.check_named_columns(tables + ([labels] if labels else []), options)
    # A target that also stands in the node table or the feature file must not leak in from there.
    hidden = {name_key(column.name) for column in dataset.labels} | {"split"}
    own, extra = (
        replace(some, columns=tuple(c for c in some.columns if name_key(c.name) not in hidden))
        for some in (roles.feature_columns(nodes.table, taken, options), extra)
    )
    if both := {c.name for c in own.columns} & {c.name for c in extra.columns}:
        raise InputError(f"{table.file} and the feature file both have {listed(both)}. Rename one.")
    categorical = own.categorical | extra.categorical
    features = replace(extra, columns=own.columns + extra.columns, categorical=categorical)
    return replace(dataset, node_features=features)


def _recognise_task(nodes: NodeTable, labels: Table | None, options: Reading) -> TaskName:
    if nodes.graphs is None or nodes.graphs.key is None:
        return "link" if options.edges is None and labels is None else "node"
    if labels is not None:
        return "node" if nodes.nodes.key and labels.find(nodes.nodes.key) else "graph"
    names = [name for target in options.target for name in nodes.table.matching(target)]
    columns = [
        nodes.table[name] for name in names or filter(None, [nodes.table.find(*roles.TARGET_NAMES)])
    ]
    return "node" if any(_varies_in_a_graph(column, nodes).any() for column in columns) else "graph"


def _ids(nodes: NodeTable, task: TaskName) -> pl.DataFrame:
    if task == "graph" and nodes.graphs:
        return nodes.graphs.index.ids.to_frame(nodes.graphs.key)
    keys = [key for key in (nodes.graphs.key if nodes.graphs else None, nodes.nodes.key) if key]
    return nodes.table.frame[keys] if keys else numbered("node", len(nodes.table))


def _with_link_columns(
    dataset: Dataset, edges: EdgeTable, options: Reading, labelled: bool
) -> Dataset:
    time = edges.time(options)
    split = roles.split_column(edges.table, options) if labelled else None
    flagged = edges.table.find("label", "class", "y")
    if labelled and flagged and flagged in edges.features(options).names():
        log.warning(
            "Every row counts as a link, whatever its %s; remove non-links.", quoted(flagged)
        )
    if labelled and _split_file(edges.table, options):
        raise InputError(f"Links are split by a column of {edges.table.file}, not by a file.")
    return replace(
        dataset,
        edge_features=edges.features(options, time, split),
        times=edges.table[time] if time else None,
        splits=roles.own_splits(edges.table[split] if split else None, options),
    )


def _with_examples(
    dataset: Dataset, nodes: NodeTable, labels: Table | None, options: Reading, labelled: bool
) -> tuple[Dataset, set[str | None]]:
    """Add what belongs to each node or graph; also return the node table's columns so used."""
    rows = nodes.graphs if dataset.task == "graph" and nodes.graphs else nodes.nodes
    if labels is not None:
        labels = side_files.read_labels(labels, _unshared(rows, labels))
    used: set[str | None] = set()

    def home(name: str | None) -> Table:
        return labels if labels is not None and name and labels.matching(name) else nodes.table

    def column(table: Table, name: str) -> Column:
        if table is not nodes.table:
            return table[name]
        used.add(name)
        return _per_graph(table[name], nodes) if dataset.task == "graph" else table[name]

    def select(patterns: tuple[str, ...], flag: str) -> dict[str, Column]:
        return {n: column(home(p), n) for p in patterns for n in home(p).select([p], flag)}

    if options.feature and dataset.task == "node":
        raise InputError("--feature is for molecules and graphs; a node table's columns all are.")
    features = select(options.feature, "--feature")
    categorical = frozenset(n for p in options.categorical for n in home(p).matching(p))
    dataset = replace(dataset, graph_features=Features(tuple(features.values()), categorical))
    if not labelled:
        return dataset, used

    table = home("split" if options.split in (None, *METHODS) else options.split)
    split = roles.split_column(table, options)
    splits = roles.own_splits(column(table, split) if split else None, options)
    if path := _split_file(table, options):
        splits = (side_files.read_split(path, _unshared(rows, table)),)
    time = roles.time_column(home(options.time), options)
    table = nodes.table if labels is None else labels
    others = {nodes.nodes.key, rows.key, split, time, *features}
    candidates = [name for name in table.names if name not in others]
    obvious = candidates if labels is not None else filter(None, [table.find(*roles.TARGET_NAMES)])
    targets = select(options.target, "--target") or {name: column(table, name) for name in obvious}
    dataset = replace(
        dataset,
        labels=tuple(targets.values()),
        candidates=tuple(candidates),
        splits=splits,
        times=column(home(options.time), time) if time else None,
    )
    return dataset, used


def _split_file(table: Table, options: Reading) -> str | None:
    path = options.split
    return (
        path
        if path and path not in METHODS and not table.find(path) and Path(path).exists()
        else None
    )


def _unshared(rows: Rows, other: Table) -> Rows:
    if rows.key and rows.index.repeats().any():
        raise InputError(
            f"Graphs in {rows.file} share node ids, so {other.file} cannot name nodes by them. "
            "Put its columns in the node table."
        )
    return rows


def _varies_in_a_graph(column: Column, nodes: NodeTable) -> np.ndarray:
    frame = pl.DataFrame({"graph": nodes.graph_of_node, "cell": column.categories})
    first = pl.col("cell").drop_nulls().first().over("graph")
    return frame.select((pl.col("cell") != first).fill_null(False)).to_series().to_numpy()


def _per_graph(column: Column, nodes: NodeTable) -> Column:
    """A graph's value, which its nodes repeat or leave empty."""
    assert nodes.graphs is not None
    assert nodes.graph_of_node is not None
    if (varies := _varies_in_a_graph(column, nodes)).any():
        raise column.error(
            varies, "differs from an earlier row of its graph", "Give a graph one value."
        )
    filled = np.flatnonzero(column.categories.is_not_null())
    positions = np.full(len(nodes.graphs), -1)
    positions[nodes.graph_of_node[filled]] = filled
    return column.take(positions)
