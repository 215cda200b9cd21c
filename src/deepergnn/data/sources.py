"""Bytes from files, folders and zips, unpacked as they are read. Nothing is ever extracted."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from polars.exceptions import PanicException

from deepergnn.data.limits import check_limit, check_memory, check_unpacked
from deepergnn.errors import InputError, quoted

BLOCK_BYTES = 2**22
ZIP_MAGIC = b"PK\x03\x04"
_UNPACKERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
}
_ZSTANDARD_MAGIC = b"\x28\xb5\x2f\xfd"


@contextmanager
def reading(name: str, expected: str) -> Iterator[None]:
    """Turn a parser's failure into a message. Damaged files raise nearly every exception type."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except PermissionError:
        raise InputError(f"{name} cannot be read: permission denied.") from None
    except (Exception, PanicException) as error:
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
        raise InputError(
            f"{name} cannot be read as {expected} ({reason}). It may be damaged or cut short; "
            "save or download it again."
        ) from None


@dataclass(frozen=True)
class Source:
    """One file, on disk or inside a zip. `size` is what it takes there."""

    name: str
    size: int
    opener: Callable[[], IO[bytes]]

    @property
    def suffix(self) -> str:
        """The extension under any compression's, in lower case."""
        return PurePosixPath(re.sub(r"\.(gz|bz2|xz)$", "", self.name.lower())).suffix

    def blocks(self, size: int = BLOCK_BYTES) -> Iterator[bytes]:
        with reading(self.name, "a file"), self.opener() as stream:
            magic = stream.read(6)
            stream.seek(0)
            if magic.startswith(_ZSTANDARD_MAGIC):
                raise InputError(f"{self.name} is packed with Zstandard; unpack it, or use gzip.")
            unpack = next((f for key, f in _UNPACKERS.items() if magic.startswith(key)), None)
            unpacked, total = unpack(stream) if unpack else stream, 0
            while block := unpacked.read(size):
                total += len(block)
                check_unpacked(total, self.size, self.name)
                yield block

    def head(self) -> bytes:
        return next(self.blocks(4096), b"")

    def read(self) -> bytes:
        check_memory(2 * sum(map(len, self.blocks())), f"Reading {self.name}")
        return b"".join(self.blocks())

    def seekable(self) -> IO[bytes]:
        """For formats whose index is at the end: the file itself, unless it must be unpacked."""
        with self.opener() as stream:
            plain = isinstance(stream, io.BufferedReader) and stream.read(4096) == self.head()
        return self.opener() if plain else io.BytesIO(self.read())


def file_source(path: str | Path) -> Source:
    path = Path(path).expanduser()
    with reading(str(path), "a file"):
        if not path.is_file():
            problem = "is not a regular file" if path.exists() else "does not exist"
            raise InputError(f"{path} {problem}. Check the path.")
        size = path.stat().st_size
    check_limit("unpacked bytes", size, str(path))
    return Source(str(path), size, lambda: path.open("rb"))


def zip_members(source: Source) -> dict[str, Source]:
    """The files in a zip by path, after checking their names and sizes."""
    with reading(source.name, "a zip"), source.seekable() as stream, zipfile.ZipFile(stream) as zip:
        entries = zip.infolist()
    check_unpacked(sum(entry.file_size for entry in entries), source.size, source.name)
    members = {}
    for entry in entries:
        path = PurePosixPath(entry.filename.replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts or re.match(r"[A-Za-z]:", entry.filename):
            raise InputError(
                f"{source.name} is refused: its member {quoted(entry.filename)} points outside "
                "the archive."
            )
        if entry.filename[-1:] not in "/\\" and not _is_clutter(path):
            opener = partial(_open_member, source, entry.filename)
            members[str(path)] = Source(f"{source.name}/{path}", entry.compress_size, opener)
    return members


def folder_members(folder: Path, depth: int = 4) -> dict[str, Source]:
    """The files down to `depth` levels, by relative path."""
    paths = (path for level in range(depth) for path in sorted(folder.glob("*/" * level + "*")))
    with reading(str(folder), "a folder"):
        return {
            path.relative_to(folder).as_posix(): file_source(path)
            for path in paths
            if path.is_file() and not _is_clutter(PurePosixPath(path.relative_to(folder)))
        }


def _is_clutter(path: PurePosixPath) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in path.parts)


def _open_member(source: Source, name: str) -> IO[bytes]:
    stream = source.seekable()
    member = zipfile.ZipFile(stream).open(name)  # noqa: SIM115 - the caller closes it
    close_member = member.close

    def close() -> None:
        close_member()
        stream.close()

    member.close = close  # type: ignore[method-assign]
    return member
