"""PyTorch Geometric's `Data`, `Batch` and data sets, read by their attributes."""

from dataclasses import replace
from typing import Any

import numpy as np

from deepergnn.data.arrays import Array, offsets_of
from deepergnn.data.dataset import Dataset, Features, numbered
from deepergnn.data.readers import numeric
from deepergnn.data.readers.node_arrays import MASKS, read_node_arrays
from deepergnn.data.readers.ogb import as_molecules
from deepergnn.errors import InputError

_NAME = "the PyG data"


def is_pyg(data: Any) -> bool:
    sample = data[0] if isinstance(data, list | tuple) and data else data
    return any(kind.__module__.startswith("torch_geometric") for kind in type(sample).__mro__)


def read_pyg(data: Any, task: str | None) -> Dataset:
    if hasattr(data, "to_data_list"):
        data = data.to_data_list()
    graphs = [data] if hasattr(data, "num_nodes") and hasattr(data, "to_dict") else list(data)
    if not graphs or any(getattr(graph, "edge_index", None) is None for graph in graphs):
        raise InputError("Each PyG graph needs an edge_index, and one type of node and of edge.")
    if task != "graph" and len(graphs) == 1:
        return _one_graph(graphs[0])
    counts = np.array([graph.num_nodes for graph in graphs])
    edges = np.concatenate(
        [
            numeric.check_indices(_array(graph.edge_index).T, int(count), _NAME, "nodes") + start
            for graph, count, start in zip(graphs, counts, offsets_of(counts), strict=False)
        ]
    )
    nodes = _stacked(graphs, "x", int(counts.sum()))
    bonds = _stacked(graphs, "edge_attr", len(edges))
    features = as_molecules(nodes, bonds) or (Features(matrix=nodes), Features(matrix=bonds))
    dataset = Dataset(
        name=_NAME,
        description="PyG graphs",
        task="graph",
        node_counts=counts,
        edges=edges.T,
        ids=numbered("graph", len(graphs)),
        node_features=features[0],
        edge_features=features[1],
        published=True,
    )
    if any(graph.y is None for graph in graphs):
        return dataset
    rows = [np.ravel(_array(graph.y)) for graph in graphs]
    if len({len(row) for row in rows}) > 1:
        raise InputError("Of several PyG graphs, each needs a y of the same length: its labels.")
    labels = numeric.as_matrix(np.stack(rows), len(graphs), f"{_NAME}: y", gaps=True)
    dataset = replace(dataset, labels=numeric.label_columns(labels, _NAME))
    return replace(dataset, target_type="class") if labels.dtype.kind in "biu" else dataset


def _one_graph(graph: Any) -> Dataset:
    keys = {"x": "node_features", "y": "node_labels", "edge_attr": "edge_features"}
    arrays = {key: _array(graph[name]) for name, key in keys.items() if name in graph}
    arrays["edges"] = _array(graph.edge_index).T
    arrays |= {key: _array(graph[key[:-1]]).T for key in MASKS if key[:-1] in graph}
    if "x" not in graph:
        arrays["node_features"] = np.zeros((graph.num_nodes, 0))
    return read_node_arrays(arrays, _NAME, "a PyG graph")


def _stacked(graphs: list[Any], name: str, rows: int) -> Array | None:
    if any(name not in graph for graph in graphs):
        return None
    stacked = np.concatenate([_array(graph[name]) for graph in graphs])
    return numeric.as_matrix(stacked, rows, f"{_NAME}: {name}")


def _array(value: Any) -> Array:
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
