"""SD files, as a table: a record's title, its data fields and its structure."""

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np
import polars as pl

from deepergnn.data.limits import check_limit
from deepergnn.data.tables.table import Table, literal_name
from deepergnn.data.text import Text
from deepergnn.errors import InputError

STRUCTURE = "$structure"
_FIELD = re.compile(r"^>[^<\n]*<([^\n]+)>[^\n]*\n((?:[^\n]*\S[^\n]*\n)*)", re.MULTILINE)
_RECORDS_IN_A_CHUNK = 10_000


def read_sdf(text: Text, decimal: str | None) -> Iterator[Table]:
    file = text.source.name
    fields = dict.fromkeys(name for record in _records(text) for name in record)
    if not fields:
        raise InputError(f"{file} holds no molecules.")
    check_limit("columns", len(fields), file)
    records, done = _records(text), 0
    while batch := list(islice(records, _RECORDS_IN_A_CHUNK)):
        frame = pl.DataFrame(batch, schema=dict.fromkeys(fields, pl.String))
        yield Table(file, frame, np.arange(done + 1, done + 1 + len(batch)), decimal=decimal)
        done += len(batch)


def _records(text: Text) -> Iterator[dict[str, str | None]]:
    lines: list[str] = []
    for line in text.lines():
        if line.startswith("$$$$"):
            yield _parse("".join(lines))
            lines = []
        else:
            lines.append(line)
    if "".join(lines).strip():
        yield _parse("".join(lines))


def _parse(record: str) -> dict[str, str | None]:
    structure, end, data = record.partition("\nM  END")
    fields = {
        literal_name(name.strip()): value.strip() or None for name, value in _FIELD.findall(data)
    }
    title = "title" if any(name.lower() == "name" for name in fields) else "name"
    heading = record.partition("\n")[0].strip() or None
    return {title: heading, **fields, STRUCTURE: structure + end + "\n"}
