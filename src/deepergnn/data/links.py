"""A graph's edges as the examples of a link task, and pairs that are not edges."""

from dataclasses import replace

import numpy as np
import polars as pl

from deepergnn.data.arrays import Array, distinct, pairs_of, unordered_keys
from deepergnn.data.dataset import Dataset, Split
from deepergnn.errors import InputError
from deepergnn.terminal import log


def as_links(dataset: Dataset) -> Dataset:
    """Each unordered pair once, so that holding it out hides both directions and all repeats."""
    if dataset.non_edges:
        return dataset  # Published with its own links.
    if dataset.num_graphs != 1:
        raise InputError(f"A link task needs one graph; {dataset.name} has {dataset.num_graphs:,}.")
    if dataset.task != "link":
        dataset = replace(dataset, task="link", splits=(), times=None, metric=None)
    dataset = replace(dataset, labels=(), target_type=None)
    keys = unordered_keys(*dataset.edges)
    proper = dataset.edges[0] != dataset.edges[1]
    if loops := len(proper) - int(proper.sum()):
        log.info("%s: %d rows join a node to itself, and are left out.", dataset.name, loops)
    if not (dataset.edge_features or dataset.times or dataset.splits):
        return replace(dataset, edges=pairs_of(distinct(keys[proper])).astype(np.int32))

    # A pair keeps its earliest row. Features break ties, so the order of rows does not matter.
    order = {"key": pl.Series(keys)}
    if dataset.times is not None:
        order["time"] = pl.Series(dataset.times.times())
    order |= {f"feature {i}": c.text() for i, c in enumerate(dataset.edge_features.columns)}
    frame = pl.DataFrame(order).with_row_index("row").filter(proper)
    ordered = frame.sort(list(order), maintain_order=True)
    kept = ordered.filter(pl.col("key").is_first_distinct())["row"].to_numpy()
    return replace(
        dataset,
        edges=pairs_of(keys[kept]).astype(np.int32),
        edge_features=dataset.edge_features.take(kept),
        times=None if dataset.times is None else dataset.times.take(kept),
        splits=tuple(_split_of_pairs(split, keys, kept, dataset.name) for split in dataset.splits),
    )


def _split_of_pairs(split: Split, keys: Array, kept: Array, name: str) -> Split:
    """A pair that rows place in several parts goes to the last, so that it stays held out."""
    part_of_pair, conflicts = np.full(len(kept), -1), 0
    for part, rows in enumerate(split):
        pairs = np.flatnonzero(np.isin(keys[kept], keys[rows]))
        conflicts += int((part_of_pair[pairs] >= 0).sum())
        part_of_pair[pairs] = part
    if conflicts:
        log.warning(
            "%s: %d pairs are in two parts of the split; they are held out.", name, conflicts
        )
    return Split(*(np.flatnonzero(part_of_pair == part) for part in range(3)))


def keys_by_name(names: pl.Series, pairs: Array) -> Array:
    """A key for each pair that depends on the nodes' names, not on the order of their rows."""
    return unordered_keys(*(names.rank("ordinal").to_numpy().astype(np.int64) - 1)[pairs])


def sample_non_edges(names: pl.Series, links: Array, count: int, seed: int) -> dict[str, Array]:
    """For "valid" and "test", `[2, count]` distinct unlinked pairs; all there are, if fewer."""
    nodes, linked = len(names), distinct(keys_by_name(names, links))
    by_name = names.arg_sort().to_numpy().astype(np.int64)
    available = nodes * (nodes - 1) // 2 - len(linked)
    if available <= 0:
        raise InputError("Every pair of nodes is already linked, so there is nothing to predict.")
    if available < count:
        log.warning("The graph has only %d non-edges to rank links against.", available)
    samples = {}
    for stream, part in enumerate(("valid", "test")):
        rng = np.random.default_rng([seed, stream])
        if available <= 2 * count:
            keys = np.setdiff1d(unordered_keys(*np.triu_indices(nodes, 1)), linked)
        else:
            keys = np.zeros(0, np.int64)
            while len(keys) < count:
                first, second = rng.integers(nodes, size=(2, 2 * count))
                drawn = distinct(unordered_keys(first, second)[first != second])
                nearest = linked[np.searchsorted(linked, drawn).clip(max=len(linked) - 1)]
                keys = distinct(np.concatenate([keys, drawn[nearest != drawn]]))
        samples[part] = by_name[pairs_of(rng.permutation(keys)[:count])]
    return samples
