"""Text in whichever encoding and line ends it was saved with, a block at a time."""

import codecs
import io
from collections.abc import Iterator
from dataclasses import dataclass

from deepergnn.data.limits import check_limit
from deepergnn.data.sources import BLOCK_BYTES, Source
from deepergnn.errors import InputError
from deepergnn.terminal import log

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


@dataclass(frozen=True)
class Text:
    """A text file, and what a first pass in constant memory found out about it."""

    source: Source
    encoding: str
    num_lines: int
    num_characters: int
    has_quotes: bool

    def blocks(self, size: int = BLOCK_BYTES) -> Iterator[str]:
        """Whole lines, each ending in a line feed."""
        rest = ""
        for piece in _decode(self.source, self.encoding, size):
            lines, end, rest = (rest + piece).rpartition("\n")
            check_limit("bytes in a line", len(rest), self.source.name)
            if end:
                yield lines + end
        if rest:
            yield rest + "\n"

    def lines(self, block_size: int = BLOCK_BYTES) -> Iterator[str]:
        for block in self.blocks(block_size):
            yield from io.StringIO(block)

    def read(self) -> str:
        return "".join(_decode(self.source, self.encoding, BLOCK_BYTES))


def open_text(source: Source) -> Text:
    for encoding in _encodings(source):
        lines, characters, has_quotes = 1, 0, False
        try:
            for piece in _decode(source, encoding, BLOCK_BYTES):
                lines += piece.count("\n")
                characters += len(piece)
                has_quotes = has_quotes or '"' in piece
                check_limit("rows", lines - 1, source.name)
        except UnicodeError:
            continue
        if encoding == "cp1252":
            log.info("%s is not UTF-8, so it is read as Windows-1252.", source.name)
        return Text(source, encoding, lines, characters, has_quotes)
    raise InputError(f"{source.name} is not text in a known encoding. Save it as UTF-8.")


def _encodings(source: Source) -> list[str]:
    head = source.head()
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return [encoding]
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 > 8 * min(even, odd):
        return ["utf-16-le" if odd > even else "utf-16-be"]
    if sum(byte < 9 or 13 < byte < 27 for byte in head) > 2 + len(head) / 50:
        raise InputError(
            f"{source.name} is neither text nor a binary format that deepergnn reads. "
            "Save it as CSV, Parquet or an Excel workbook."
        )
    return ["utf-8", "cp1252"]


def _decode(source: Source, encoding: str, size: int) -> Iterator[str]:
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    for block in source.blocks(size):
        # Padding from fixed-width exports, and the marks of files that were joined end to end.
        yield decoder.decode(block).replace("\0", "").replace("\ufeff", "")
    yield decoder.decode(b"", final=True)
