"""What a data set holds, for `inspect`."""

from typing import Any

import numpy as np

from deepergnn.data.dataset import PARTS, Dataset
from deepergnn.data.encoding import lacks_reverse
from deepergnn.data.prepare import report_unreadable
from deepergnn.data.readers.recognise import read_dataset
from deepergnn.data.tables.column import Column
from deepergnn.data.targets import TargetType, commonest_spellings, find_target_type, label_keys
from deepergnn.errors import InputError
from deepergnn.settings import Reading
from deepergnn.terminal import log

_MOST_CLASSES_LISTED = 50


def inspect(data: Any, **options: Any) -> dict[str, Any]:
    """Read `data` as `train` would, and describe it. Takes the keywords that say how to read.

    `num_edges` counts an undirected edge once; `num_directed_edges` counts each direction.
    """
    reading = Reading.from_values(options)
    dataset = read_dataset(data, reading)
    report_unreadable(dataset)
    directed = undirected = dataset.edges.shape[1]
    if not reading.directed:
        directed += len(lacks_reverse(dataset.edges))
        undirected = (directed + int((dataset.edges[0] == dataset.edges[1]).sum())) // 2
    return {
        "format": dataset.description,
        "task": dataset.task,
        "num_graphs": dataset.num_graphs - int((~dataset.readable()).sum()),
        "num_nodes": dataset.num_nodes,
        "num_edges": undirected,
        "num_directed_edges": directed,
        "num_skipped": int((~dataset.readable()).sum()),
        "node_features": dataset.node_features.names(),
        "edge_features": dataset.edge_features.names(),
        "graph_features": dataset.graph_features.names(),
        "targets": [column.name for column in dataset.labels],
        "possible_targets": [] if dataset.labels else list(dataset.candidates),
        "labels": _describe_labels(dataset, reading),
        "splits": [dict(zip(PARTS, map(len, split), strict=True)) for split in dataset.splits],
    }


def _describe_labels(dataset: Dataset, reading: Reading) -> dict[str, Any]:
    if not dataset.labels:
        return {}
    try:
        kind = find_target_type(dataset, reading)
        return {column.name: _describe(column, kind, reading) for column in dataset.labels}
    except InputError as error:  # It would stop training, but need not stop a look at the rest.
        log.warning("%s", error)
        return {}


def _describe(column: Column, kind: TargetType, reading: Reading) -> dict[str, Any]:
    every = label_keys(column, kind, reading.censored)
    keys = every.drop_nulls()
    facts: dict[str, Any] = {"type": kind, "labelled": len(keys)}
    if kind == "class":
        counts = keys.alias("class").value_counts().sort("count", "class", descending=[True, False])
        spelled = commonest_spellings(column, every)
        commonest = {spelled[key]: n for key, n in counts.head(_MOST_CLASSES_LISTED).rows()}
        return facts | {"num_classes": counts.height, "classes": commonest}
    if len(keys):
        facts |= {f.__name__: float(f(keys.to_numpy())) for f in (np.min, np.mean, np.max)}
    return facts
