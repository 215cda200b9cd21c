"""From a `Dataset` to what training needs: labels, a split, and fitted tensors."""

import hashlib
import json
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from deepergnn.data.arrays import Array
from deepergnn.data.dataset import Dataset, Split
from deepergnn.data.encoding import Encoding, Tensors, fit_encoding
from deepergnn.data.inputs import settle_inputs
from deepergnn.data.links import sample_non_edges
from deepergnn.data.splitting import default_methods, make_split
from deepergnn.data.targets import Target, encode_labels, find_target_type, fit_target, label_keys
from deepergnn.errors import InputError, listed
from deepergnn.settings import Config
from deepergnn.terminal import log


@dataclass(frozen=True)
class Prepared:
    """`labels` is `[examples, targets]`, and `non_edges` is filled for a link task."""

    dataset: Dataset
    encoding: Encoding
    tensors: Tensors
    split: Split
    labels: Array
    non_edges: dict[str, Array]

    def fingerprint(self) -> str:
        """Changes if the data that training sees does.

        Derived inputs are left out: their last bits vary with NumPy, RDKit and the processor.
        """
        fitted, named = self.encoding.to_json(), len(self.encoding.graphs.numeric)
        del fitted["derived"]
        for statistic in ("shift", "scale", "fill"):
            del fitted["graphs"][statistic][named:]
        digest = hashlib.sha256(json.dumps(fitted).encode())
        nodes, graphs = self.tensors.nodes, self.tensors.graphs
        nodes = nodes._replace(numbers=nodes.numbers[:, : self.encoding.nodes.num_numbers])
        graphs = graphs._replace(numbers=graphs.numbers[:, :named])
        inputs = (*nodes, *graphs, self.tensors.edge_attr, self.tensors.graph_of_node)
        arrays = [tensor.numpy() for tensor in inputs if tensor is not None]
        arrays += [self.dataset.edges.astype(np.int64), np.nan_to_num(self.labels, nan=np.inf)]
        for array in (*arrays, *self.split, *self.non_edges.values()):
            digest.update(str(array.shape).encode())
            digest.update(np.ascontiguousarray(array).ravel().data)
        return digest.hexdigest()


def prepare(dataset: Dataset, config: Config) -> tuple[Prepared, Config]:
    """Also returns `config` with all that was decided from the data filled in."""
    config = replace(config, task=dataset.task)
    report_unreadable(dataset)
    targets: tuple[Target, ...] = ()
    if dataset.task == "link":
        if config.directed:
            raise InputError("Links are predicted between unordered pairs; leave --directed out.")
        split, config = _choose_split(dataset, np.ones(dataset.num_examples, bool), [], config)
    else:
        targets, split, config = _fit_targets(dataset, config)
        _report_shared_molecules(dataset, split)
    config = settle_inputs(dataset, config)
    encoding, tensors = fit_encoding(dataset, split.train, targets, config)
    if not (encoding.node_sizes or tensors.nodes.numbers.shape[1] or tensors.nodes.bags.shape[1]):
        raise InputError(f"The nodes of {dataset.name} have no features; leave --derive out.")
    labels = encode_labels(dataset, targets, config.censored)
    return Prepared(dataset, encoding, tensors, split, labels, non_edges(dataset, config)), config


def non_edges(dataset: Dataset, config: Config) -> dict[str, Array]:
    if dataset.task != "link" or dataset.non_edges:
        return dataset.non_edges
    return sample_non_edges(
        dataset.node_names(), dataset.edges, config.negatives, config.split_seed
    )


def skipped_rows(dataset: Dataset) -> pl.DataFrame:
    """The row, the identifying cells and the problem of each example that could not be read."""
    if dataset.problems is None:
        return pl.DataFrame()
    numbers = pl.DataFrame({"row in file": dataset.rows, "reason skipped": dataset.problems})
    cells = dataset.ids.drop(numbers.columns, strict=False)
    return numbers.hstack(cells).filter(~dataset.readable())


def report_unreadable(dataset: Dataset) -> None:
    skipped = skipped_rows(dataset)
    if skipped.height:
        shown = [f"  row {row}: {problem}" for row, problem, *_ in skipped.head(20).rows()]
        more = [f"  and {skipped.height - 20:,} more"] if skipped.height > 20 else []
        heading = f"{dataset.name}: {skipped.height:,} row(s) cannot be read, and are skipped:"
        log.warning("%s", "\n".join([heading, *shown, *more]))


def _fit_targets(dataset: Dataset, config: Config) -> tuple[tuple[Target, ...], Split, Config]:
    if not dataset.labels:
        among = f" Its columns include {listed(dataset.candidates)}." if dataset.candidates else ""
        raise InputError(
            f"Say what to predict for {dataset.name}: a column with --target, a file with "
            f"--labels, or for new edges --task link.{among}"
        )
    kind = find_target_type(dataset, config)
    keys = [label_keys(column, kind, config.censored) for column in dataset.labels]
    usable = dataset.readable() & np.any([key.is_not_null().to_numpy() for key in keys], axis=0)
    if not usable.any():
        raise InputError(f"{dataset.labels[0].where()} has no label in a row that can be read.")
    split, config = _choose_split(dataset, usable, keys, config)
    # A benchmark's classes are part of its definition, whether or not training has each.
    rows = np.flatnonzero(usable) if dataset.published and kind == "class" else split.train
    targets = tuple(
        fit_target(column, key, rows, alone=len(keys) == 1)
        for column, key in zip(dataset.labels, keys, strict=True)
    )
    names = tuple(target.name for target in targets)
    return targets, split, replace(config, target=names, target_type=kind)


def _choose_split(
    dataset: Dataset, usable: Array, keys: list[pl.Series], config: Config
) -> tuple[Split, Config]:
    strata = keys[0].rank("dense").fill_null(0).to_numpy() if keys else None
    methods = (config.split,) if config.split else default_methods(dataset)
    for method in methods:
        split = make_split(dataset, method, usable, strata, config)
        flaw = _flaw(split, keys, config)
        if flaw is None or method == methods[-1]:
            break
        log.warning("The %s split %s, so it is not used. --split %s insists.", method, flaw, method)
    for name, part in zip(("training", "validation"), split, strict=False):
        if not len(part):
            remedy = (
                "It needs more." if method in ("random", "stratified") else "Try --split random."
            )
            raise InputError(
                f"{dataset.name} has {usable.sum():,} usable row(s), and the {method} split leaves "
                f"none for {name}. {remedy}"
            )
    return split, replace(config, split=method)


def _flaw(split: Split, keys: list[pl.Series], config: Config) -> str | None:
    held_out = split[1:] if config.test_fraction else split[1:2]
    intended = (1 - config.valid_fraction - config.test_fraction) * sum(map(len, split))
    if len(split.train) < intended / 2 or not all(map(len, held_out)):
        return "leaves a part nearly empty"
    if keys and all(key.dtype == pl.String for key in keys):
        for part in (split.train, *held_out):
            if all(key.gather(part).drop_nulls().n_unique() < 2 for key in keys):
                return "leaves a part with only one class"
    return None


def _report_shared_molecules(dataset: Dataset, split: Split) -> None:
    if dataset.molecules is not None:
        parts = [dataset.molecules.canonical.gather(part).unique() for part in split]
        everywhere = pl.concat(parts)
        if shared := everywhere.filter(everywhere.is_duplicated()).n_unique():
            log.warning(
                "%d molecule(s) appear in more than one part of the split, which flatters the "
                "scores. Remove the repeats, or use --split scaffold.",
                shared,
            )
