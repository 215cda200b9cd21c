"""Writing files so that an interruption leaves the old content or the new, never a part."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from deepergnn.errors import InputError

PARTIAL = ".partial"
_RETRIES, _SECONDS_BETWEEN_TRIES = 20 if sys.platform == "win32" else 0, 0.1


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        _replace(scratch, path)
    except OSError as error:
        if error.filename in (None, str(scratch)):
            error.filename = str(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)


def _replace(scratch: Path, path: Path) -> None:
    """Windows refuses while another program, such as a virus scanner, has the file open."""
    for _ in range(_RETRIES):
        with suppress(PermissionError):
            scratch.replace(path)
            return
        time.sleep(_SECONDS_BETWEEN_TRIES)
    scratch.replace(path)


def write_atomically(path: Path, content: bytes | str) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def check_unused(folder: Path, names: Iterable[str]) -> None:
    """For a folder that is new to us: files of these names would be somebody else's."""
    for name in names:
        if (folder / name).exists():
            raise InputError(f"{folder} holds a {name}, which would be lost. Choose another --out.")


def cache_folder() -> Path:
    """Where downloads and featurised molecules are kept."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("DEEPERGNN_CACHE") or user_cache_path("deepergnn"))
