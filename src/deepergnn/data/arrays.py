"""Names for NumPy arrays, and arithmetic on packed rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def offsets_of(counts: Array) -> Array:
    """Group `g` of packed rows owns `offsets[g]:offsets[g + 1]`."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def owners(counts: Array) -> Array:
    """The group of each packed row."""
    return np.repeat(np.arange(len(counts)), counts)


def ranges(starts: Array, counts: Array) -> Array:
    """`arange(start, start + count)` for each pair, joined."""
    offsets = offsets_of(counts)
    positions: Array = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], counts)
    return positions


def pair_keys(first: Array, second: Array) -> Array:
    """One int64 for each ordered pair of node numbers."""
    keys: Array = (first.astype(np.int64) << 32) | second
    return keys


def unordered_keys(first: Array, second: Array) -> Array:
    return pair_keys(np.minimum(first, second), np.maximum(first, second))


def pairs_of(keys: Array) -> Array:
    """The inverse of `pair_keys`: `[2, pairs]`."""
    return np.stack([keys >> 32, keys & 0xFFFFFFFF])


def distinct(values: Array) -> Array:
    """Sorted, each once. On millions of integers this is quicker than `np.unique`."""
    ordered = np.sort(values)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


def in_pieces(values: Array, size: int) -> list[Array]:
    return [values[start : start + size] for start in range(0, len(values), size)]
