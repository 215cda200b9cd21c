"""GraphNorm's Theorem 3.1 on real graphs: subtracting the mean, N, preconditions Q."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from scipy.sparse.csgraph import breadth_first_order

from deepergnn.data.arrays import Array
from deepergnn.data.dataset import Dataset
from deepergnn.data.neighbourhoods import undirected_adjacency
from deepergnn.data.readers.recognise import read_dataset
from deepergnn.errors import InputError
from deepergnn.settings import Config
from deepergnn.studies.figures import picture
from deepergnn.studies.plan import Cell
from deepergnn.studies.tables import write_summary

_SAMPLES, _MOST_NODES, _DRAWN = 100, 200, 3
_ZERO = 1e-9


def measure_spectra(cell: Cell, folder: Path) -> pl.DataFrame:
    config = Config.from_values(cell.settings)
    graphs = list(_samples(read_dataset(cell.data, config, labelled=False), config.seed))
    if not graphs:
        raise InputError(f"{cell.data} has no three connected nodes, so no spectrum to show.")
    rows = []
    with picture(folder / "spectrum.png", 2, _DRAWN) as panels:
        for model, own in zip(("GIN", "GCN"), panels, strict=True):
            spectra = [singular_values(adjacency, model) for adjacency in graphs]
            for panel, (plain, shifted) in zip(own, spectra, strict=False):
                panel.plot(plain, ".-", label="Q")
                panel.plot(shifted, ".-", label="QN")
                panel.set(
                    title=f"{model}, {len(plain)} nodes", xlabel="rank", ylabel="singular value"
                )
                panel.legend()
            largest = np.mean([[values[0] for values in pair] for pair in spectra], axis=0)
            conditions = np.median([list(map(_condition, pair)) for pair in spectra], axis=0)
            rows.append([model, len(graphs), *largest, *conditions])
    names = ["largest_of_Q", "largest_of_QN", "median_condition_of_Q", "median_condition_of_QN"]
    return write_summary(pl.DataFrame(rows, ["model", "graphs", *names], orient="row"), folder)


def singular_values(adjacency: Array, model: str) -> tuple[Array, Array]:
    """Those of Q and of QN, from the largest down."""
    operator = adjacency + np.eye(len(adjacency))
    if model == "GCN":
        scale = operator.sum(1) ** -0.5
        operator = scale[:, None] * operator * scale
    shifted = operator - operator.mean(1, keepdims=True)
    return np.linalg.svd(operator, compute_uv=False), np.linalg.svd(shifted, compute_uv=False)


def _condition(values: Array) -> float:
    """Over the values that are not zero. For a complete graph, QN has none."""
    kept = values[values > _ZERO]
    return float(kept[0] / kept[-1]) if len(kept) else 1.0


def _samples(dataset: Dataset, seed: int) -> Iterator[Array]:
    """The nodes nearest to a random one, which in a small connected graph are all of them."""
    adjacency = undirected_adjacency(dataset.edges, dataset.num_nodes)
    rng = np.random.default_rng(seed)
    roots = rng.permutation(dataset.num_nodes)
    if dataset.num_graphs > 1:
        one_each = np.unique(dataset.graphs_of_nodes()[roots], return_index=True)[1]
        roots = rng.permutation(roots[one_each])
    for root in roots[:_SAMPLES]:
        near = breadth_first_order(adjacency, root, return_predecessors=False)[:_MOST_NODES]
        if len(near) > 2:
            yield adjacency[near][:, near].toarray()
