"""TU Dortmund's format for many small graphs."""

import numpy as np

from deepergnn.data.arrays import Array, distinct, pair_keys, pairs_of
from deepergnn.data.dataset import Dataset, Features, numbered
from deepergnn.data.readers import numeric
from deepergnn.data.sources import Source
from deepergnn.data.tables.column import Column
from deepergnn.errors import InputError

_MARKERS = ("_graph_indicator.txt", "_A.txt")


def tu_roots(members: dict[str, Source]) -> list[str]:
    roots = (path.removesuffix(m) for path in members for m in _MARKERS if path.endswith(m))
    return sorted(set(roots))


def read_tu(members: dict[str, Source], root: str, name: str) -> Dataset:
    def required(part: str) -> Source:
        if source := members.get(f"{root}_{part}.txt"):
            return source
        raise InputError(f"{name} lacks {root}_{part}.txt, which the TU format needs.")

    def optional(part: str, rows: int, dtype: type) -> Array | None:
        source = members.get(f"{root}_{part}.txt")
        return (
            numeric.as_matrix(numeric.read_numbers(source, dtype), rows, source.name)
            if source
            else None
        )

    def features(level: str, rows: int) -> Features:
        labels = optional(f"{level}_labels", rows, np.int64)
        columns = () if labels is None else numeric.label_columns(labels, name)
        names = frozenset(column.name for column in columns)
        return Features(columns, names, optional(f"{level}_attributes", rows, np.float32))

    source = required("graph_indicator")
    graphs = numeric.read_numbers(source, np.int32, unit="nodes", width=1)[:, 0]
    graphs = numeric.check_indices(graphs, len(graphs), source.name, "graphs at most", base=1)
    node_counts = np.bincount(graphs)
    source = required("A")
    listed = numeric.read_numbers(source, np.int32, unit="edges", width=2)
    edges = numeric.check_indices(listed, len(graphs), source.name, "nodes", base=1).T
    if (across := graphs[edges[0]] != graphs[edges[1]]).any():
        column = Column.of("1", listed[:, 0], source.name)
        raise column.error(
            across, "the edge joins two graphs", "The files may not belong together."
        )

    # Some sets list every edge twice.
    edge_features, keys = features("edge", len(listed)), pair_keys(*edges)
    if edge_features:
        keys, kept = np.unique(keys, return_index=True)
        edge_features = edge_features.take(kept)
    classes = optional("graph_labels", len(node_counts), np.float64)
    labels = (
        classes
        if classes is not None
        else optional("graph_attributes", len(node_counts), np.float64)
    )
    return Dataset(
        name=name,
        description=f"the TU data set {root.rpartition('/')[2]}",
        task="graph",
        node_counts=node_counts,
        graph_of_node=graphs,
        edges=pairs_of(distinct(keys)).astype(np.int32),
        ids=numbered("graph", len(node_counts)) + 1,
        node_features=features("node", len(graphs)),
        edge_features=edge_features,
        labels=() if labels is None else numeric.label_columns(labels, name),
        target_type="number" if classes is None else "class",
        metric=None if classes is None else "accuracy",
        published=True,
    )
