"""One copy of the prepared data a machine, which all of its processes map into memory."""

import shutil
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from deepergnn.data.arrays import Array
from deepergnn.data.dataset import Dataset, Features
from deepergnn.data.encoding import Tensors
from deepergnn.data.prepare import Prepared
from deepergnn.errors import InputError
from deepergnn.files import cache_folder
from deepergnn.team import Team


@dataclass(frozen=True)
class _Stored:
    path: Path
    is_tensor: bool

    def mapped(self) -> Array | Tensor:
        # Nothing writes to it, but PyTorch has no read-only tensors.
        array = np.asarray(np.load(self.path, mmap_mode="r+"))
        return torch.from_numpy(array) if self.is_tensor else array


def share(data: Prepared | None, team: Team) -> Prepared:
    """`data` is given by the first process of each machine, which alone keeps names and ids.

    The files are unlinked once they are mapped, so a killed run leaves none behind.
    """
    if team.size > team.local_size:
        fingerprints = team.gather(None if data is None else data.fingerprint())
        if len(set(fingerprints) - {None}) > 1:
            raise InputError("The machines have read different data. Give each the same files.")
    if max(team.gather(team.local_size)) == 1 and data is not None:
        return data
    with ExitStack() as clean_up:
        stored = team.together(lambda: None if data is None else _store(data, clean_up))
        own = team.gather(stored)[team.rank - team.local_rank]
        parts = team.together(lambda: tree_map_only(_Stored, _Stored.mapped, own))
    if data is None:
        dataset = Dataset(**parts["dataset"], ids=pl.DataFrame())
    else:
        dataset = replace(data.dataset, **parts["dataset"])
        dataset = replace(dataset, node_features=Features(), edge_features=Features())
    tensors = Tensors(**parts["tensors"], problems=np.zeros(0, object))
    return Prepared(dataset=dataset, tensors=tensors, **parts["rest"])


def _store(data: Prepared, clean_up: ExitStack) -> Any:
    cache_folder().mkdir(parents=True, exist_ok=True)
    folder, numbers = Path(tempfile.mkdtemp(prefix="shared-", dir=cache_folder())), count()
    clean_up.callback(shutil.rmtree, folder, ignore_errors=True)

    def save(values: Array | Tensor) -> _Stored:
        stored = _Stored(folder / f"{next(numbers)}.npy", isinstance(values, Tensor))
        np.save(stored.path, values.numpy() if isinstance(values, Tensor) else values)
        return stored

    def fields(record: object, *names: str) -> dict[str, Any]:
        return {name: getattr(record, name) for name in names}

    parts = {
        "dataset": fields(data.dataset, "name", "description", "task", "node_counts", "edges"),
        "tensors": {k: v for k, v in vars(data.tensors).items() if k != "problems"},
        "rest": fields(data, "encoding", "split", "labels", "non_edges"),
    }
    return tree_map_only((np.ndarray, Tensor), save, parts)
