"""The arrays that benchmark formats are made of: headerless text, `.npz`, and `.pt`."""

import io
import pickle
from typing import Any

import numpy as np
import polars as pl

from deepergnn.data.arrays import Array
from deepergnn.data.dataset import PARTS, Split
from deepergnn.data.limits import check_limit, check_memory
from deepergnn.data.sources import Source, reading, zip_members
from deepergnn.data.tables.column import Column
from deepergnn.data.text import open_text
from deepergnn.errors import InputError, listed, quoted


def read_numbers(
    source: Source, dtype: type, *, unit: str = "rows", width: int | None = None, gaps: bool = False
) -> Array:
    """Comma-separated numbers with no header: `[rows, columns]`. `gaps` allows NaN and blanks."""
    text = open_text(source)
    first = next((line for line in text.lines(2**16) if line.strip()), "")
    columns = first.count(",") + 1 if first else width or 1
    if width not in (None, columns):
        raise InputError(f"{source.name} has {columns} number(s) a row, and should have {width}.")
    check_limit(unit, text.num_lines - 1, source.name)
    check_limit("columns", columns, source.name)
    check_memory(text.num_lines * columns * np.dtype(dtype).itemsize, f"Reading {source.name}")
    numbers: Array = np.empty((text.num_lines, columns), dtype)
    header, done = ",".join(map(str, range(columns))) + "\n", 0
    for block in text.blocks():
        plain = block.replace(" ", "").replace('""', "")  # pandas quotes a lone empty cell.
        with reading(source.name, f"{columns} number(s) a row"):
            cells = pl.read_csv((header + plain).encode(), infer_schema=False, quote_char=None)
        rows = np.arange(done + 1, done + 1 + cells.height)
        if not gaps:
            filled = cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
            cells, rows = cells.filter(filled), rows[filled.to_numpy()]
        for position, values in enumerate(cells):
            column = Column(str(position + 1), values, source.name, rows)
            numbers[done : done + cells.height, position] = _checked(column, dtype, gaps)
        done += cells.height
    return numbers[:done]


def _checked(column: Column, dtype: type, gaps: bool) -> Array:
    remedy = "The file may be damaged."
    values = column.numbers(remedy)
    if not gaps and (missing := np.isnan(values)).any():
        raise column.error(missing, "a number is missing", remedy)
    if np.issubdtype(dtype, np.integer):
        wrong = (values != np.floor(values)) | (np.abs(values) > min(np.iinfo(dtype).max, 2**53))
        if wrong.any():
            raise column.error(wrong, "not a whole number, or out of range", remedy)
    return values


def read_npz(source: Source) -> dict[str, Array]:
    """The arrays of numbers. Nothing is unpickled."""
    arrays = {}
    for name, member in zip_members(source).items():
        with reading(source.name, "NumPy arrays"), member.opener() as stream:
            version = np.lib.format.read_magic(stream)
            header = getattr(np.lib.format, f"read_array_header_{min(version[0], 2)}_0")
            shape, _, dtype = header(stream)
            if dtype.hasobject:
                raise InputError(
                    f"{source.name} is refused: {quoted(name)} holds pickled Python objects, and "
                    "loading them can run code. Save plain arrays of numbers."
                )
            check_memory(
                int(np.prod(shape, dtype=object)) * dtype.itemsize, f"Reading {member.name}"
            )
            if dtype.kind in "biuf":
                stream.seek(0)
                arrays[name.removesuffix(".npy")] = np.lib.format.read_array(stream)
    return arrays


def read_pt(source: Source) -> dict[str, Any]:
    """A dictionary of arrays saved by `torch.save`, through PyTorch's restricted loader."""
    import torch

    rebuild = np.empty(0).__reduce__()[0]
    allowed: list[Any] = [np.ndarray, np.dtype, rebuild]
    allowed += [(rebuild, "numpy.core.multiarray._reconstruct")]  # Its name before NumPy 2.
    allowed += [type(np.dtype(code)) for code in "?bBhHiIlLqQefd"]
    with reading(source.name, "saved arrays"), torch.serialization.safe_globals(allowed):
        try:
            saved = torch.load(io.BytesIO(source.read()), map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise InputError(
                f"{source.name} is refused: it holds pickled objects that PyTorch's restricted "
                "loader does not take, and loading them can run code. Save plain tensors."
            ) from None
        return _as_arrays(saved)


def _as_arrays(saved: Any) -> dict[str, Any]:
    return {
        key: _as_arrays(value) if isinstance(value, dict) else np.asarray(value)
        for key, value in saved.items()
    }


def need(arrays: dict[str, Any], key: str, file: str) -> Any:
    if key not in arrays:
        raise InputError(f"{file} has no {quoted(key)}. It holds {listed(arrays)}.")
    return arrays[key]


def check_shape(array: Array, shape: tuple[int | None, ...], what: str) -> Array:
    fits = isinstance(array, np.ndarray) and array.ndim == len(shape)
    if not fits or any(
        want not in (None, has) for want, has in zip(shape, array.shape, strict=True)
    ):
        wanted = ", ".join("any" if size is None else f"{size}" for size in shape)
        raise InputError(f"{what} has shape {list(np.shape(array))}, and should have [{wanted}].")
    return array


def as_matrix(array: Array, rows: int, what: str, gaps: bool = False) -> Array:
    """`[rows, k]`, finite unless `gaps` allows NaN."""
    matrix = check_shape(array[:, None] if array.ndim == 1 else array, (rows, None), what)
    check_limit("columns", matrix.shape[1], what)
    if matrix.dtype.kind == "f" and matrix.size:
        wrong = np.isinf(matrix) if gaps else ~np.isfinite(matrix)
        if wrong.any():
            row, column = np.unravel_index(wrong.argmax(), wrong.shape)
            raise InputError(
                f"{what} holds {matrix[row, column]} at [{row}, {column}]. Fill it with a number."
            )
    return matrix


def check_indices(indices: Array, count: int | Array, what: str, unit: str, base: int = 0) -> Array:
    """Indices counted from `base`, each below its `count`; returns them as integers from 0."""
    if indices.dtype.kind not in "iuf":
        raise InputError(f"{what} must hold whole numbers, not {indices.dtype}.")
    wrong = ~((indices >= base) & (indices < count + base))
    if indices.dtype.kind == "f":
        wrong |= indices != np.floor(indices)
    if wrong.any():
        place = np.unravel_index(wrong.argmax(), wrong.shape)
        available = np.broadcast_to(count, wrong.shape)[place]
        raise InputError(
            f"{what}, row {place[0] + 1}: {indices[place]} is out of range, as there are "
            f"{available:,} {unit}, numbered from {base}."
        )
    whole = indices if indices.dtype in (np.int32, np.int64) else indices.astype(np.int64)
    return whole - base if base else whole


def checked_split(parts: list[Array], count: int, what: str) -> Split:
    split = Split(
        *(
            check_indices(np.ravel(part), count, f"{what}, {name}", "examples").astype(np.int64)
            for name, part in zip(PARTS, parts, strict=True)
        )
    )
    uses = np.bincount(np.concatenate(split), minlength=count)
    if (uses > 1).any():
        raise InputError(f"{what} lists example {uses.argmax()} twice. Keep each in one part.")
    return split


def label_columns(labels: Array, file: str, names: list[str] | None = None) -> tuple[Column, ...]:
    width = labels.shape[1]
    if names is None or len(names) != width:
        names = ["label"] if width == 1 else [f"label_{i}" for i in range(width)]
    labels = labels.astype(np.int8) if labels.dtype == bool else labels
    labels = labels.astype(np.float32) if labels.dtype == np.float16 else labels
    return tuple(Column.of(name, labels[:, i], file) for i, name in enumerate(names))
