"""One graph in an `.npz` file, laid out as Platonov et al. (2023) lay out theirs."""

import numpy as np

from deepergnn.data.arrays import Array
from deepergnn.data.dataset import Dataset, Features, Split, numbered
from deepergnn.data.limits import check_limit
from deepergnn.data.readers import numeric

MASKS = ("train_masks", "val_masks", "test_masks")


def read_node_arrays(arrays: dict[str, Array], name: str, description: str) -> Dataset:
    edges = numeric.need(arrays, "edges", name)
    per_node = (
        "node_labels"
        if "node_labels" in arrays and "node_features" not in arrays
        else "node_features"
    )
    count = len(np.atleast_1d(numeric.need(arrays, per_node, name)))
    check_limit("nodes", count, name)
    numeric.check_shape(edges, (None, 2), f"{name}: edges")
    features, edge_features, labels = (
        numeric.as_matrix(arrays[key], rows, f"{name}: {key}", gaps=key == "node_labels")
        if key in arrays
        else None
        for key, rows in (
            ("node_features", count), ("edge_features", len(edges)), ("node_labels", count)
        )
    )  # fmt: skip
    return Dataset(
        name=name,
        description=description,
        task="node",
        node_counts=np.array([count]),
        edges=numeric.check_indices(edges, count, f"{name}: edges", "nodes").T,
        ids=numbered("node", count),
        node_features=Features(matrix=features),
        edge_features=Features(matrix=edge_features),
        labels=() if labels is None else numeric.label_columns(labels, name),
        target_type="class" if labels is not None and labels.dtype.kind in "biu" else None,
        published=True,
        splits=_splits(arrays, count, name) if MASKS[0] in arrays else (),
    )


def _splits(arrays: dict[str, Array], count: int, name: str) -> tuple[Split, ...]:
    shape = (len(np.atleast_2d(arrays[MASKS[0]])), count)
    masks = [
        numeric.check_shape(np.atleast_2d(numeric.need(arrays, key, name)), shape, f"{name}: {key}")
        for key in MASKS
    ]
    return tuple(
        numeric.checked_split([np.flatnonzero(mask) for mask in parts], count, f"{name}: the masks")
        for parts in zip(*masks, strict=True)
    )
