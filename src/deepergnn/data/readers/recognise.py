"""From whatever the user gave as DATA to a `Dataset`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from deepergnn.data.catalogue import OGB, TU, public_address
from deepergnn.data.dataset import Dataset
from deepergnn.data.ids import IdIndex
from deepergnn.data.links import as_links
from deepergnn.data.readers import numeric, roles, side_files
from deepergnn.data.readers.edge_table import find_edges
from deepergnn.data.readers.graph_tables import read_graph_tables
from deepergnn.data.readers.molecules import find_structures, read_molecules
from deepergnn.data.readers.node_arrays import read_node_arrays
from deepergnn.data.readers.node_table import Rows
from deepergnn.data.readers.ogb import ogb_roots, read_ogb
from deepergnn.data.readers.pyg import is_pyg, read_pyg
from deepergnn.data.readers.tu import read_tu, tu_roots
from deepergnn.data.sources import ZIP_MAGIC, file_source, folder_members, zip_members
from deepergnn.data.splitting import METHODS
from deepergnn.data.tables.column import plain_form
from deepergnn.data.tables.read import read_table
from deepergnn.data.tables.table import Table, match_name
from deepergnn.errors import InputError, flag, listed, quoted, suggestion
from deepergnn.settings import Reading

_FOR_GRAPH_TABLES = ("edges", "labels", "features", "graph_id", "sender", "receiver")
_FOR_TABLES = (*_FOR_GRAPH_TABLES, "feature", "ignore", "categorical", "smiles", "time")


def read_dataset(data: Any, options: Reading, labelled: bool = True) -> Dataset:
    """`labelled=False` reads only the inputs, for prediction."""
    dataset = read_packaged(data, options, labelled)
    if dataset is None:
        dataset = _read_tables(read_table(data, options.sheet, options.decimal), options, labelled)
    if options.task == "link" or dataset.task == "link":
        dataset = as_links(dataset)
    if options.task not in (None, dataset.task):
        raise InputError(
            f"{dataset.name} holds {dataset.description}, which suits a {dataset.task} task, not "
            f"a {options.task} task."
        )
    if labelled and not dataset.num_examples:
        raise InputError(f"{dataset.name} has no rows of data.")
    return dataset


def read_packaged(data: Any, options: Reading, labelled: bool) -> Dataset | None:
    """The formats that fix their own columns; None if `data` is a table."""
    dataset = read_pyg(data, options.task) if is_pyg(data) else _read_files(data)
    if dataset is None or not labelled:
        return dataset
    _refuse(options, _FOR_TABLES, dataset.description)
    names = [column.name for column in dataset.labels]
    chosen = [match_name(target, names) for target in options.target]
    if None in chosen:
        missing = options.target[chosen.index(None)]
        raise InputError(f"{dataset.name} has no target {quoted(missing)}, only {listed(names)}.")
    if chosen:
        dataset = replace(
            dataset, labels=tuple(dataset.labels[names.index(n)] for n in chosen if n)
        )
    return _with_split_file(dataset, options)


def _read_files(data: Any) -> Dataset | None:
    if not isinstance(data, str | os.PathLike):
        return None
    name = os.fspath(data)
    path = Path(name).expanduser()
    if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises on a name that is too long.
        if (public := public_address(name)) is None:
            raise InputError(
                f"{name} does not exist, and is not the name of a public data set."
                f"{suggestion(name, [*OGB, *TU]) or ' Check the path.'}"
            )
        from deepergnn.data.download import download

        path = download(*public)
    if path.is_dir():
        members = folder_members(path)
    elif (source := file_source(path)).head().startswith(ZIP_MAGIC):
        members = zip_members(source)
        if members and all(member.endswith(".npy") for member in members):
            return read_node_arrays(numeric.read_npz(source), name, "one graph, as NumPy arrays")
    else:
        return None
    ogb, tu = ogb_roots(members), tu_roots(members)
    if len(ogb + tu) > 1:
        raise InputError(f"{name} holds several data sets: {listed(ogb + tu)}. Give one's path.")
    if ogb:
        return read_ogb(members, ogb[0], name, path.resolve().name.removesuffix(".zip"))
    if tu:
        return read_tu(members, tu[0], name)
    if path.is_dir():
        raise InputError(
            f"The folder {name} is in neither OGB's layout nor TU's; it holds {listed(members)}. "
            "For tables, give the node table's path, and the edge table's with --edges."
        )
    return None


def _read_tables(table: Table, options: Reading, labelled: bool) -> Dataset:
    if options.edges is not None:
        return read_graph_tables(table, options, labelled)
    if options.task != "link" and (found := find_structures(table, options)):
        _refuse(options, _FOR_GRAPH_TABLES, "molecules")
        dataset = read_molecules(*found, options, labelled)
        named = options.split and found[0].find(options.split)
        return _with_split_file(dataset, options) if labelled and not named else dataset
    if (
        options.task != "link"
        and options.labels is None
        and not _is_edge_list(table, options, labelled)
    ):
        if options.task == "node" or not labelled:
            raise InputError(f"The nodes in {table.file} need their edges: give them with --edges.")
        raise InputError(
            f"{table.file} has no column of SMILES; its columns are {listed(table.names)}. For "
            "molecules, name one with --smiles. For nodes, give the edge table with --edges. For "
            "an edge list, pass --task link."
        )
    return read_graph_tables(table, options, labelled)


def _is_edge_list(table: Table, options: Reading, labelled: bool) -> bool:
    if (
        len(table.names) < 2
        or options.task == "graph"
        or (labelled and (options.target or options.task))
    ):
        return False
    edges = find_edges(table, options, complete=False)
    if edges.recognised:
        return True
    senders, receivers = (
        plain_form(end.text().unique()) for end in (edges.senders, edges.receivers)
    )
    return not table.find(*roles.ID_NAMES) and senders.is_in(receivers.implode()).any()


def _with_split_file(dataset: Dataset, options: Reading) -> Dataset:
    path = options.split
    if path is None or path in (*METHODS, dataset.split_name):
        return dataset
    if not Path(path).exists() or dataset.task == "link":
        raise InputError(
            f"--split {quoted(path)} is not one of {listed(METHODS)}, nor a usable file."
        )
    ids = dataset.ids.to_series().cast(pl.String)
    rows = Rows("row", dataset.name, ids.name, IdIndex(ids))
    return replace(dataset, splits=(side_files.read_split(path, rows),))


def _refuse(options: Reading, settings: tuple[str, ...], kind: str) -> None:
    for setting in settings:
        value = getattr(options, setting)
        if value is not None and not (isinstance(value, tuple) and not value):
            hint = " It names a file; for a column, use --feature." * (setting == "features")
            raise InputError(f"{flag(setting)} does not apply to {kind}.{hint}")
