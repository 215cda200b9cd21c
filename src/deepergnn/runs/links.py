"""Using a link model: scoring given pairs, and finding each node's likeliest new links."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
import torch
from scipy.special import expit
from torch import Tensor

from deepergnn.data.arrays import Array, distinct, offsets_of, pair_keys, pairs_of, unordered_keys
from deepergnn.data.dataset import Dataset
from deepergnn.data.ids import IdIndex
from deepergnn.data.links import sample_non_edges
from deepergnn.data.neighbourhoods import Neighbourhoods
from deepergnn.data.readers.edge_table import find_edges
from deepergnn.data.sources import reading
from deepergnn.data.tables.table import Table
from deepergnn.errors import InputError, listed
from deepergnn.runs.folder import RunFolder
from deepergnn.runs.output import ERROR_COLUMN, beside
from deepergnn.settings import Config, Reading
from deepergnn.tasks.link import LinkTask, score_pairs
from deepergnn.tasks.metrics import Ranked
from deepergnn.tasks.network import Network
from deepergnn.terminal import log, progress
from deepergnn.training.checkpoint import json_tensor, load_tensors, save_tensors

_PAIRS_IN_A_CHUNK = 2**21


@dataclass(frozen=True)
class SavedGraph:
    """Nodes and their final states. Of `links`, the known pairs, `trained` marks those seen."""

    names: pl.Series
    states: Tensor
    links: Array
    trained: Array

    @classmethod
    def of(cls, task: LinkTask, network: Network) -> Self:
        dataset = task.data.dataset
        trained = np.zeros(dataset.num_examples, bool)
        trained[task.data.split.train] = True
        return cls(dataset.node_names(), task.states(network), dataset.edges, trained)

    @cached_property
    def _neighbourhoods(self) -> Neighbourhoods:
        return Neighbourhoods(self.links[:, self.trained], len(self.names))

    def scores(self, network: Network, pairs: Array) -> Array:
        """Each member's logit for each pair in `[2, ...]`: `[members, ...]`."""
        neighbourhoods = self._neighbourhoods if network.takes_pair_features else None
        return score_pairs(network, self.states, pairs, neighbourhoods)

    def save(self, folder: RunFolder) -> None:
        tensors = {
            "names": json_tensor(self.names.to_list()),
            "states": self.states,
            "links": torch.from_numpy(self.links.astype(np.int32)),
            "trained": torch.from_numpy(self.trained),
        }
        save_tensors(folder.graph_file, tensors)

    @classmethod
    def load(cls, folder: RunFolder, device: torch.device) -> Self:
        saved = load_tensors(folder.graph_file)
        with reading(str(folder.graph_file), "a run's graph"):
            names = pl.Series(json.loads(saved["names"].numpy().tobytes()), dtype=pl.String)
            links, trained = saved["links"].numpy(), saved["trained"].numpy()
            return cls(names, saved["states"].to(device), links, trained)


def predict_pairs(
    network: Network, graph: SavedGraph, chunks: Iterator[Table], options: Reading
) -> Iterator[pl.DataFrame]:
    index, names, ends = IdIndex(graph.names), None, ["", ""]
    for table in chunks:
        if names is None:
            if options.sender and not table.find(options.sender):
                options = replace(options, sender=None, receiver=None)
            names = table.names
            edges = find_edges(table, options, index, complete=False)
            table, ends = edges.table, [edges.senders.name, edges.receivers.name]
            names = table.names if len(table.names) == len(names) else names
        else:
            table.frame.columns = names
        pairs = np.stack([index.locate(table[end].text()) for end in ends])
        known = (pairs >= 0).all(0)
        logits = np.full((len(network.members), len(table)), np.nan)
        logits[:, known] = graph.scores(network, pairs[:, known])
        problems = np.where(known, None, "a node of this pair is not in the graph")  # type: ignore[call-overload]
        errors = pl.Series(ERROR_COLUMN, problems.tolist(), pl.String)
        yield beside(table.frame[ends], [*_link_columns(logits), errors])


def top_links(
    network: Network, graph: SavedGraph, count: int, wanted: tuple[str, ...]
) -> Iterator[pl.DataFrame]:
    """Exact: each chosen node is scored against every other."""
    total = len(graph.names)
    nodes = IdIndex(graph.names).locate(pl.Series(wanted)) if wanted else np.arange(total)
    if (nodes < 0).any():
        missing = [name for name, node in zip(wanted, nodes, strict=True) if node < 0]
        raise InputError(f"--node {listed(missing)}: no such node in the graph.")
    known = pairs_of(distinct(np.r_[pair_keys(*graph.links), pair_keys(*graph.links[::-1])]))
    offsets = offsets_of(np.bincount(known[0], minlength=total))
    step = max(_PAIRS_IN_A_CHUNK // max(total, 1), 1)
    with progress("Nodes", len(nodes)) as meter:
        for start in range(0, max(len(nodes), 1), step):
            block = nodes[start : start + step]
            pairs = np.stack(np.broadcast_arrays(block[:, None], np.arange(total)))
            by_member = graph.scores(network, pairs)
            scores = by_member.mean(0)
            for row, node in zip(scores, block, strict=True):
                row[known[1, offsets[node] : offsets[node + 1]]] = row[node] = -np.inf
            best, others = (t.numpy() for t in torch.from_numpy(scores).topk(min(count, total)))
            rows, ranks = np.nonzero(best > -np.inf)
            yield pl.DataFrame(
                [
                    graph.names.gather(block[rows]).alias("source"),
                    graph.names.gather(others[rows, ranks]).alias("target"),
                    pl.Series("rank", ranks + 1),
                    *_link_columns(by_member[:, rows, others[rows, ranks]].astype(float))[1:],
                ]
            )
            meter.advance(len(block))


def rank_new_links(network: Network, graph: SavedGraph, dataset: Dataset, config: Config) -> Ranked:
    """Rank the links of `dataset` that join nodes of the run's graph and were not trained on."""
    links = IdIndex(graph.names).locate(dataset.node_names())[dataset.edges]
    links = links[:, (links >= 0).all(0)]
    links = links[
        :, ~np.isin(unordered_keys(*links), unordered_keys(*graph.links[:, graph.trained]))
    ]
    if not links.shape[1]:
        raise InputError(f"{dataset.name} has no new link between nodes of the run's graph.")
    if left_out := dataset.num_examples - links.shape[1]:
        log.warning(
            "%d links were trained on or have an unknown node; they are left out.", left_out
        )
    every = np.concatenate([graph.links, links], axis=1)
    negative = sample_non_edges(graph.names, every, config.negatives, config.split_seed)["test"]
    return Ranked(*(graph.scores(network, pairs).mean(0) for pairs in (links, negative)))


def _link_columns(by_member: Array) -> list[pl.Series]:
    shares = pl.Series("prob_link_1", expit(by_member.mean(0)), pl.Float64).fill_nan(None)
    columns = [(shares > 0.5).cast(pl.Int8).alias("pred_link"), shares]
    if len(by_member) > 1:
        columns.append(pl.Series("std_link", expit(by_member).std(0, ddof=1)).fill_nan(None))
    return columns
