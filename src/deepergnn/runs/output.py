"""Tables of predictions, and writing them a chunk at a time."""

import gzip
import sys
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from deepergnn.data.arrays import Array
from deepergnn.data.targets import Target
from deepergnn.errors import InputError
from deepergnn.files import replacing
from deepergnn.tasks.metrics import by_target, predicted, probabilities

ERROR_COLUMN = "pred_error"
_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_FORMULA = r"^[\t\r]|^\s*[=+\-@]"
_NUMBER = r"^[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?$"


def prediction_columns(targets: tuple[Target, ...], by_member: Array) -> list[pl.Series]:
    """`by_member` is `[members, rows, outputs]`."""
    values, shares, spreads = [], [], []
    for target, own in zip(targets, by_target(targets, by_member), strict=True):
        outputs = own.mean(0)
        guess = pl.Series(predicted(target, outputs))
        if len(own) > 1:
            spreads.append(pl.Series(f"std_{target.name}", _spread(target, own)))
        if target.classes:
            guess = pl.Series(target.classes).gather(guess)
            for name, share in zip(target.classes, probabilities(target, outputs).T, strict=True):
                shares.append(pl.Series(f"prob_{target.name}_{name}", share))
        # A target called "error" must not take the name of the column of problems.
        name = f"pred_{target.name}"
        values.append(guess.alias(f"{name}_value" if name == ERROR_COLUMN else name))
    return values + shares + spreads


def _spread(target: Target, by_member: Array) -> Array:
    """The members' standard deviation: of the value, or of the predicted class's probability."""
    if target.classes:
        chosen = np.arange(by_member.shape[1]), predicted(target, by_member.mean(0))
        opinions = [probabilities(target, outputs)[chosen] for outputs in by_member]
    else:
        opinions = [predicted(target, outputs) for outputs in by_member]
    return np.asarray(np.std(opinions, axis=0, ddof=1))


def embedding_columns(states: Array) -> list[pl.Series]:
    return [pl.Series(f"emb_{channel}", values) for channel, values in enumerate(states.T)]


def with_gaps(ids: pl.DataFrame, columns: Sequence[pl.Series], problems: Array) -> pl.DataFrame:
    """`columns` has a row for each example without a problem; the others get empty cells."""
    errors = pl.Series(ERROR_COLUMN, problems.tolist(), pl.String)
    places = pl.Series(np.cumsum(errors.is_null().to_numpy()) - 1).set(errors.is_not_null(), None)
    return beside(ids, [*(column.gather(places) for column in columns), errors])


def beside(ids: pl.DataFrame, columns: Sequence[pl.Series]) -> pl.DataFrame:
    """An input that is itself an earlier output has its old predictions replaced."""
    names = {column.name for column in columns}
    return pl.DataFrame([*(column for column in ids if column.name not in names), *columns])


def check_destination(out: str | Path, inputs: Iterable[Any]) -> None:
    path = Path(out).expanduser()
    suffix = _suffix(path)
    if path.is_dir() or not (suffix in _SEPARATORS or path.suffix.lower() == ".parquet"):
        raise InputError(f"--out {out} must be a file ending in .csv, .tsv, .csv.gz or .parquet.")
    for given in inputs:
        if isinstance(given, str | Path) and Path(given).expanduser().resolve() == path.resolve():
            raise InputError(f"--out {out} is also an input, which would be lost. Choose another.")


def write_table(chunks: Iterable[pl.DataFrame], out: str | Path | None) -> tuple[int, int]:
    """With no `out`, CSV goes to standard output. Returns the rows, and those with a problem."""
    counts = [0, 0]

    def counted() -> Iterable[pl.DataFrame]:
        for chunk in chunks:
            counts[0] += chunk.height
            counts[1] += chunk[ERROR_COLUMN].count() if ERROR_COLUMN in chunk.columns else 0
            yield chunk

    if out is None:
        _write_text(counted(), sys.stdout.buffer, ",")
        return counts[0], counts[1]
    path = Path(out).expanduser()
    with replacing(path) as scratch:
        if path.suffix.lower() == ".parquet":
            _write_parquet(counted(), scratch)
        else:
            packed = path.suffix.lower() == ".gz"
            with (
                scratch.open("wb") as file,
                gzip.open(file, "wb") if packed else nullcontext(file) as stream,
            ):
                _write_text(counted(), stream, _SEPARATORS[_suffix(path)])
    return counts[0], counts[1]


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _write_text(
    chunks: Iterable[pl.DataFrame], stream: IO[bytes] | gzip.GzipFile, separator: str
) -> None:
    for position, chunk in enumerate(chunks):
        chunk = chunk.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))
        safe = pl.DataFrame(_as_text(c) if c.dtype == pl.String else c for c in chunk)
        safe.columns = _as_text(pl.Series(chunk.columns)).to_list()
        stream.write(safe.write_csv(separator=separator, include_header=position == 0).encode())


def _as_text(cells: pl.Series) -> pl.Series:
    """A leading apostrophe keeps a spreadsheet from running a cell as a formula."""
    risky = cells.str.contains(_FORMULA) & ~cells.str.contains(_NUMBER)
    return ("'" + cells).zip_with(risky.fill_null(False), cells).alias(cells.name)


def _write_parquet(chunks: Iterable[pl.DataFrame], path: Path) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=path.name) as folder:
        pieces = []
        for position, chunk in enumerate(chunks):
            pieces.append(Path(folder) / f"{position}.parquet")
            chunk.write_parquet(pieces[-1])
        pl.scan_parquet(pieces, glob=False).sink_parquet(path)
