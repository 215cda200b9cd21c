"""Checks integer codes, and finds their rows in a stack of tables."""

from itertools import accumulate

import torch
from torch import Tensor

from deepergnn.indices import check_integers
from deepergnn.ops.memo import remembered
from deepergnn.tracing import define_operator


def table_rows(codes: Tensor, sizes: list[int]) -> Tensor:
    """`[rows, columns]` codes, each below its column's size, as int32 rows of the stack."""
    check_integers("categorical features", codes)
    columns = codes[:, None] if codes.dim() == 1 else codes
    if columns.dim() != 2 or columns.shape[1] != len(sizes):
        raise ValueError(
            f"categorical features must have {len(sizes)} columns, not shape {list(codes.shape)}"
        )
    rows: Tensor = remembered(codes, codes, sizes, lambda: _table_rows(columns, sizes))
    return rows


def _checked_rows(codes: Tensor, sizes: list[int]) -> Tensor:
    limits, starts = torch.tensor(
        [sizes, [0, *accumulate(sizes[:-1])]], device=codes.device
    ).unbind()
    outside = (codes < 0) | (codes >= limits)
    if outside.any():
        row, column = outside.nonzero()[0].tolist()
        raise ValueError(
            f"categorical feature {column} holds {int(codes[row, column])} in row {row}, "
            f"but has {sizes[column]} categories, numbered from 0"
        )
    return (codes + starts).to(torch.int32, memory_format=torch.contiguous_format)


_table_rows = define_operator(
    "table_rows",
    "(Tensor codes, int[] sizes) -> Tensor",
    _checked_rows,
    lambda codes, sizes: codes.new_empty(codes.shape, dtype=torch.int32),
)
