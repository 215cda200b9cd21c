"""Writing files so that an interruption leaves the old content or the new, never a part."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from deepergnn.errors import InputError

PARTIAL = ".partial"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    except OSError as error:
        if error.filename in (None, str(scratch)):
            error.filename = str(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)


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
