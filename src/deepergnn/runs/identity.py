"""Recognising a run's own data again, in any order of rows, so that its split can be reused."""

import hashlib

import numpy as np
import polars as pl
import torch

from deepergnn.data.arrays import Array
from deepergnn.data.dataset import Dataset, Split
from deepergnn.data.links import keys_by_name
from deepergnn.data.tables.column import plain_form
from deepergnn.runs.folder import RunFolder
from deepergnn.training.checkpoint import load_tensors, save_tensors

_UNUSED = -1


def identify(dataset: Dataset, labels: Array) -> tuple[str, Array]:
    """A digest of the examples and their labels, and the examples in the order it takes them."""
    if dataset.task == "link":
        keys = [pl.Series(keys_by_name(dataset.node_names(), dataset.edges))]
    elif dataset.molecules is not None:
        keys = [dataset.molecules.canonical]
    else:
        keys = [plain_form(ids.cast(pl.String)) for ids in dataset.ids]
    # Rounded, since a spreadsheet saves fewer digits than it was given.
    keys += [pl.Series(column.astype(np.float32)) for column in labels.T]
    frame = pl.DataFrame({str(position): key for position, key in enumerate(keys)})
    ordered = frame.with_row_index("row").sort(frame.columns, maintain_order=True)
    digest = hashlib.sha256(f"{dataset.task} {dataset.num_nodes}".encode())
    for key in ordered.drop("row"):
        is_text = key.dtype == pl.String
        values = None if is_text else np.nan_to_num(key.to_numpy(), nan=np.inf)
        digest.update(key.str.join("\n").item().encode() if values is None else values.tobytes())
    return digest.hexdigest(), ordered["row"].to_numpy()


def save_split(folder: RunFolder, split: Split, order: Array) -> None:
    parts = np.full(len(order), _UNUSED, np.int8)
    for part, rows in enumerate(split):
        parts[rows] = part
    save_tensors(folder.split_file, {"parts": torch.from_numpy(parts[order])})


def saved_split(folder: RunFolder, dataset: Dataset, labels: Array) -> Split | None:
    """The run's split, if `dataset` is what it was trained on."""
    digest, order = identify(dataset, labels)
    if digest != folder.manifest.get("examples"):
        return None
    parts = load_tensors(folder.split_file)["parts"].numpy()
    return Split(*(np.sort(order[parts == part]).astype(np.int64) for part in range(3)))
