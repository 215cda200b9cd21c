"""The loss over several targets with gaps: squared error or cross-entropy, a mean over labels."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deepergnn.data.arrays import Array
from deepergnn.data.targets import Target


class LabelLoss:
    """`balanced_on` lists the rows whose class frequencies set the weights, if any are wanted."""

    def __init__(
        self, targets: tuple[Target, ...], labels: Array, balanced_on: Array | None = None
    ) -> None:
        self._targets = targets
        known = ~np.isnan(labels)
        if targets[0].classes:
            known &= labels >= 0
        mean, scale = np.array([(target.mean, target.scale) for target in targets]).T
        values = np.where(known, (labels - mean) / scale, 0)
        weights = known.astype(np.float32)
        if balanced_on is not None:
            for position, target in enumerate(targets):
                classes, counted = (
                    values[:, position].astype(np.int64),
                    known[balanced_on, position],
                )
                counts = np.bincount(classes[balanced_on][counted], minlength=len(target.classes))
                balance = counts.sum() / np.maximum(np.count_nonzero(counts) * counts, 1)
                weights[:, position] *= np.where(counts, balance, 1)[classes]
        self._known = known.sum(1)
        self._values = torch.from_numpy(values.astype(np.float32))
        self._weights = torch.from_numpy(weights)

    def __call__(self, outputs: Tensor, rows: Array) -> tuple[Tensor, int]:
        """The loss of `outputs`, which belong to `rows`, and the number of labels it averages."""
        index = torch.from_numpy(rows)
        values, weights = (t[index].to(outputs.device) for t in (self._values, self._weights))
        if not self._targets[0].classes:
            losses = (outputs - values).square()
        elif outputs.shape[1] == len(self._targets):
            losses = _cross_entropy(outputs, values)
        else:
            pieces = outputs.split([target.width for target in self._targets], dim=1)
            losses = torch.cat(list(map(_cross_entropy, pieces, values.split(1, dim=1))), dim=1)
        count = int(self._known[rows].sum())
        return (losses * weights).sum() / max(count, 1), count


def _cross_entropy(logits: Tensor, classes: Tensor) -> Tensor:
    if logits.shape == classes.shape:
        return functional.binary_cross_entropy_with_logits(logits, classes, reduction="none")
    return functional.cross_entropy(logits, classes[:, 0].long(), reduction="none")[:, None]
