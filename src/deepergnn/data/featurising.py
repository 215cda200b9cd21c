"""Featurising many molecules: on every core, and only once for a given list."""

import hashlib
import json
import zipfile
import zlib
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
from joblib import Parallel, cpu_count, delayed
from rdkit import __version__ as rdkit_version

from deepergnn.data import descriptors
from deepergnn.data.arrays import Array
from deepergnn.data.chemistry import Featurised, featurise
from deepergnn.files import cache_folder, replacing
from deepergnn.terminal import progress

# Below these, starting the workers or touching the disk costs more than it saves.
PARALLEL_FROM = 5_000
CACHED_FROM = 1_000
_MOLECULES_IN_A_JOB = 500
_CACHE_VERSION = 2
_Piece = TypeVar("_Piece")


def featurise_all(
    structures: list[str | None], notation: str, *, identify: bool, once: bool = False
) -> Featurised:
    """`once` is for a chunk of a stream, which gets neither a cache entry nor a progress bar."""
    if once or len(structures) < CACHED_FROM:
        return _compute(structures, notation, identify, shown=False)
    key = json.dumps([_CACHE_VERSION, rdkit_version, notation, identify, structures])
    path = cache_folder() / "molecules" / f"{hashlib.sha256(key.encode()).hexdigest()}.npz"
    with suppress(OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error):
        return _load(path)
    molecules = _compute(structures, notation, identify, shown=True)
    with suppress(OSError):  # A cache that cannot be written only costs time.
        _save(path, molecules)
    return molecules


def describe_all(smiles: list[str | None], with_descriptors: bool, fingerprints: bool) -> Array:
    work = partial(descriptors.describe, descriptors=with_descriptors, fingerprints=fingerprints)
    return np.concatenate(_in_jobs(work, smiles, shown=False))


def _in_jobs(
    work: Callable[[list[str | None]], _Piece], structures: list[str | None], shown: bool
) -> list[_Piece]:
    starts = range(0, max(len(structures), 1), _MOLECULES_IN_A_JOB)
    shares = [structures[start : start + _MOLECULES_IN_A_JOB] for start in starts]
    workers = min(cpu_count(), len(starts)) if len(structures) >= PARALLEL_FROM else 1
    pieces = []
    with progress("Featurising", len(structures)) if shown else nullcontext() as meter:
        results = Parallel(workers, return_as="generator")(map(delayed(work), shares))
        for piece, share in zip(results, shares, strict=True):
            pieces.append(piece)
            if meter:
                meter.advance(len(share))
    return pieces


def _compute(
    structures: list[str | None], notation: str, identify: bool, shown: bool
) -> Featurised:
    pieces = _in_jobs(partial(featurise, notation=notation, identify=identify), structures, shown)
    atoms, bonds, counts, texts = zip(*pieces, strict=True)
    return Featurised(
        np.concatenate(atoms),
        np.concatenate(bonds),
        np.concatenate(counts),
        [text for piece in texts for text in piece],
    )


def _save(path: Path, molecules: Featurised) -> None:
    atoms, bonds, counts, texts = molecules
    encoded = np.frombuffer(json.dumps(texts).encode(), np.uint8)
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, atoms=atoms, bonds=bonds, counts=counts, texts=encoded)


def _load(path: Path) -> Featurised:
    with path.open("rb") as file, np.load(file) as saved:
        texts = list(map(tuple, json.loads(saved["texts"].tobytes())))
        return Featurised(saved["atoms"], saved["bonds"], saved["counts"], texts)
