"""Remembers what was built from a tensor of indices, so that all layers can share it."""

import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from deepergnn.ops.backends import is_asynchronous
from deepergnn.ops.dispatch import is_plain_eager

_Built = TypeVar("_Built")


class _Entry(NamedTuple):
    """`contents` holds a copy of the indices and what was built, until the owner dies."""

    owner: weakref.ref[Tensor]
    key: Any
    contents: list[tuple[Tensor, Any]]


_recent: deque[_Entry] = deque(maxlen=12)


def remembered(owner: Tensor, indices: Tensor, key: Any, build: Callable[[], _Built]) -> _Built:
    """`build()`, unless it was called lately for the same owner, key and values.

    Values are compared, as version counters miss writes through `.numpy()` and `.data`.
    """
    if not is_plain_eager() or indices.is_meta:
        return build()
    # A GPU's host must not wait for the comparison, so it goes by the counters if there are any.
    is_same: Callable[[Tensor, Tensor], bool] = torch.equal
    if is_asynchronous(indices.device) and not (owner.is_inference() or indices.is_inference()):
        key, is_same = (key, owner._version, indices._version), _assumed_same
    for entry in tuple(_recent):
        if entry.owner() is owner and entry.key == key:
            for copy, built in tuple(entry.contents):
                if copy.device == indices.device and is_same(copy, indices):
                    return built  # type: ignore[no-any-return]
            entry.contents.clear()
    # What is built while predicting may be trained on later, which inference tensors cannot.
    with torch.inference_mode(False):
        built = build()
    contents = [(indices.clone(), built)]
    _recent.append(_Entry(weakref.ref(owner, lambda _: contents.clear()), key, contents))
    return built


def _assumed_same(copy: Tensor, indices: Tensor) -> bool:
    """The device checks the assumption, so a write that the counters missed is never silent."""
    if copy.shape != indices.shape:
        return False
    message = "indices were changed in place through .data or another library: pass a new tensor"
    torch._assert_async((copy == indices).all(), message)
    return True
