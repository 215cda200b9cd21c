"""Remembers what was built from a tensor of indices, so that all layers can share it."""

import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from deepergnn.ops.dispatch import is_plain_eager

_Built = TypeVar("_Built")


class _Entry(NamedTuple):
    """`contents` holds a copy of the indices and what was built, until the owner dies."""

    owner: weakref.ref[Tensor]
    key: Any
    contents: list[tuple[Tensor, Any]]


_recent: deque[_Entry] = deque(maxlen=12)
_NOTHING = torch.empty(0, device="cpu")


def remembered(
    owner: Tensor, indices: Tensor | None, key: Any, build: Callable[[], _Built]
) -> _Built:
    """`build()`, unless it was called lately for the same owner, key and values.

    Values are compared, as version counters miss writes through `.numpy()` and `.data`. With no
    `indices` only the counter is, which spares a GPU's host from waiting.
    """
    if not is_plain_eager() or owner.is_meta:
        return build()
    if indices is None:
        indices, key = _NOTHING, (key, owner.is_inference() or owner._version)
    for entry in tuple(_recent):
        if entry.owner() is owner and entry.key == key:
            for copy, built in tuple(entry.contents):
                if indices is _NOTHING or (copy.device == indices.device and copy.equal(indices)):
                    return built  # type: ignore[no-any-return]
            entry.contents.clear()
    # What is built while predicting may be trained on later, which inference tensors cannot.
    with torch.inference_mode(False):
        built = build()
    contents = [(indices.clone(), built)]
    _recent.append(_Entry(weakref.ref(owner, lambda _: contents.clear()), key, contents))
    return built
