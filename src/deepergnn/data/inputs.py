"""Which of a data set's features a model is given, and which are added to them."""

from dataclasses import replace
from typing import Any

import numpy as np

from deepergnn.data.dataset import Dataset, Features
from deepergnn.data.featurising import describe_all
from deepergnn.errors import InputError
from deepergnn.settings import Config, Derivation

# Past these, the added inputs would take too long to work out.
_MOST_MOLECULES_DESCRIBED = 20_000
_MOST_NEIGHBOURS_OF_A_LINKS_END = 200


def settle_inputs(dataset: Dataset, config: Config) -> Config:
    """Decide which inputs are added, where that is still open. The target's type is known."""
    tuned = config.defaults == "tuned"
    described = tuned and dataset.smiles is not None
    described &= dataset.num_graphs <= _MOST_MOLECULES_DESCRIBED
    defaults: dict[str, Any] = {
        "derive": _default_derivation(_without_unwanted(dataset, config)),
        "descriptors": described,
        # They need heavy input dropout, which would drown the user's own columns.
        "fingerprints": described and config.target_type == "class" and not config.feature,
    }
    if dataset.task == "link":
        degrees = np.bincount(dataset.edges.ravel()).astype(float)
        is_sparse = degrees @ degrees <= _MOST_NEIGHBOURS_OF_A_LINKS_END * degrees.sum()
        leaves_most = 3 * (config.batch_size or 0) <= dataset.num_examples
        counts_links = config.log_degree or config.derive in ("degree", "edges")
        defaults["pair_features"] = bool(tuned and is_sparse)
        defaults["hide_links"] = defaults["pair_features"] and leaves_most and not counts_links
    config = replace(config, **{k: v for k, v in defaults.items() if getattr(config, k) is None})
    if config.log_degree is None:  # A degree that counts the hidden links would give them away.
        config = replace(config, log_degree=not config.hide_links)
    return config


def with_chosen_inputs(dataset: Dataset, config: Config) -> Dataset:
    dataset = _without_unwanted(dataset, config)
    if not (config.descriptors or config.fingerprints):
        return dataset
    if dataset.smiles is None:
        raise InputError(
            f"Descriptors and fingerprints need SMILES, which {dataset.name} does not have. Give "
            "SMILES, or train with --no-descriptors --no-fingerprints."
        )
    kinds = bool(config.descriptors), bool(config.fingerprints)
    matrix = describe_all(dataset.smiles.to_list(), *kinds)
    return replace(dataset, graph_features=replace(dataset.graph_features, matrix=matrix))


def _without_unwanted(dataset: Dataset, config: Config) -> Dataset:
    if not config.edge_features:
        dataset = replace(dataset, edge_features=Features())
    if not config.node_attributes:
        dataset = replace(dataset, node_features=replace(dataset.node_features, matrix=None))
    return dataset


def _default_derivation(dataset: Dataset) -> Derivation:
    features = dataset.node_features
    only_species = dataset.published and features.names() == ["species"]
    if features and not only_species:
        return "none"
    if dataset.edge_features and dataset.task != "link":
        return "edges"
    return "embedding" if dataset.num_graphs == 1 and dataset.task != "graph" else "degree"
