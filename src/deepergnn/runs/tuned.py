"""The tuned defaults: what kind of data this is, and what that kind changes in the plain ones.

Each was chosen on validation scores; docs/results.md lists the data.
"""

from typing import Any

import numpy as np

from deepergnn.data.prepare import Prepared
from deepergnn.settings import Config

_NODES = {"mlp_layers": 1, "lr": 1e-2, "average": 10}
_KINDS: dict[str, dict[str, Any]] = {
    "few labels, and neighbours that agree": _NODES | {
        "layers": 1, "norm": "none", "smoothing": 10, "dropout": 0.7, "input_dropout": 0.8,
        "weight_decay": 5e-3, "epochs": 150,
    },
    "neighbours that agree": _NODES | {"layers": 2, "smoothing": 10, "dropout": 0.5, "epochs": 150},
    "many inputs a node": _NODES | {
        "layers": 4, "aggr": ("softmax_sum",), "update": "concat", "dropout": 0.5,
        "input_dropout": 0.5, "epochs": 150,
    },
    "low degrees": _NODES | {
        "layers": 14, "hidden": 48, "aggr": ("sum",), "update": "concat", "norm": "batch",
        "lr": 2e-2, "epochs": 600,
    },
    "hubs": _NODES | {"layers": 7, "hidden": 48, "aggr": ("softmax_sum",), "update": "concat"},
    "molecules with fingerprints": {"layers": 3, "input_dropout": 0.7, "lr": 3e-4, "epochs": 30},
    "molecules with descriptors": {"layers": 3, "average": 8},
    "links with pair features": {
        "norm": "layer", "dropout": 0.3, "input_dropout": 0.5, "lr": 5e-3, "epochs": 50,
    },
}  # fmt: skip
_AGREEING, _FEWEST_EDGES_TO_TELL = 0.5, 20
_MANY_INPUTS, _HIGHEST_LOW_DEGREE = 500, 32


def tuned_defaults(config: Config, data: Prepared) -> tuple[str | None, dict[str, Any]]:
    """The kind of data, if it is one that has been tuned for, and its defaults."""
    kind = _kind_of(config, data)
    defaults = dict(_KINDS.get(kind or "", {}))
    # What suits the kind's own model must not spoil one that the user chose.
    if (config.layers or 1) > 1 and defaults.get("norm") == "none":
        del defaults["norm"]
    if "aggr" in defaults and (config.learn_y or (config.t, config.learn_t) != (None, None)):
        defaults["aggr"] = ("softmax_sum",)
    return kind, defaults


def _kind_of(config: Config, data: Prepared) -> str | None:
    if config.task == "link":
        return "links with pair features" if config.pair_features else None
    if config.task == "graph":
        if config.fingerprints:
            return "molecules with fingerprints"
        return "molecules with descriptors" if config.descriptors else None
    encoding = data.encoding
    if _agreement(data) > _AGREEING:
        few = len(data.split.train) < encoding.nodes.num_numbers
        return "few labels, and neighbours that agree" if few else "neighbours that agree"
    inputs = encoding.nodes.num_numbers + sum(encoding.node_sizes)
    if inputs + len(encoding.nodes.bag_vocabulary or ()) >= _MANY_INPUTS:
        return "many inputs a node"
    degrees = np.bincount(data.tensors.edge_index[1].numpy(), minlength=1)
    return "low degrees" if degrees.max() <= _HIGHEST_LOW_DEGREE else "hubs"


def _agreement(data: Prepared) -> float:
    """Adjusted homophily, on training and validation labels: 0 by chance, and 1 at most."""
    targets = data.encoding.targets
    if len(targets) > 1 or not targets[0].classes:
        return 0.0
    rows = np.r_[data.split.train, data.split.valid]
    classes = np.full(data.dataset.num_nodes, -1, np.int32)
    classes[rows] = data.labels[rows, 0]
    edges = data.dataset.edges
    ends = classes[edges]
    ends = ends[:, (ends >= 0).all(0) & (edges[0] != edges[1])]
    if ends.shape[1] < _FEWEST_EDGES_TO_TELL:
        return 0.0
    by_chance = np.square(np.bincount(ends.ravel()) / ends.size).sum()
    return float((np.mean(ends[0] == ends[1]) - by_chance) / max(1 - by_chance, 1e-9))
