"""Recognises the form of a call's edge features, and checks their shapes."""

from typing import NamedTuple

import torch
from torch import Tensor

from deepergnn.kernels.spec import EdgeForm
from deepergnn.ops.dispatch import cast

# Wider features are about as large as their encoding, which a matrix product then makes faster.
MAX_FUSED_COLUMNS = 32


class EdgeFeatures(NamedTuple):
    form: EdgeForm = "none"
    features: Tensor | None = None
    matrix: Tensor | None = None


def _check_rows(name: str, values: Tensor, num_edges: int) -> None:
    if values.dim() not in (1, 2) or values.shape[0] != num_edges:
        raise ValueError(
            f"{name} must have one row for each of the {num_edges} edges, "
            f"not shape {list(values.shape)}"
        )


def _check_columns(name: str, values: Tensor, columns: int, reason: str) -> None:
    if values.dim() != 2 or values.shape[1] != columns:
        raise ValueError(
            f"{name} must have {columns} columns ({reason}), not shape {list(values.shape)}"
        )


def weights_of(edge_weight: Tensor, num_edges: int, dtype: torch.dtype) -> EdgeFeatures:
    _check_rows("edge_weight", edge_weight, num_edges)
    column = edge_weight[:, None] if edge_weight.dim() == 1 else edge_weight
    _check_columns("edge_weight", column, 1, "one weight an edge")
    return EdgeFeatures("weight", column.to(dtype))


def features_of(
    edge_attr: Tensor, matrix: Tensor | None, bias: Tensor | None, num_edges: int, x: Tensor
) -> EdgeFeatures:
    """`x` gives the channels and the working dtype."""
    _check_rows("edge_attr", edge_attr, num_edges)
    edge_attr = edge_attr[:, None] if edge_attr.dim() == 1 else edge_attr
    channels, dtype = x.shape[1], x.dtype
    if bias is not None and (matrix is None or not edge_attr.is_floating_point()):
        raise ValueError("edge_bias needs an edge_matrix and a floating-point edge_attr")
    if matrix is None:
        _check_columns("edge_attr", edge_attr, channels, "as x has, unless edge_dim encodes it")
        return EdgeFeatures("full", edge_attr.to(dtype))

    _check_columns("edge_matrix", matrix, channels, "as x has")
    if not edge_attr.is_floating_point():
        rows = edge_attr if edge_attr.dtype == torch.int32 else edge_attr.long()
        return EdgeFeatures("table", rows, cast(matrix, dtype))

    _check_columns("edge_attr", edge_attr, matrix.shape[0], "the edge_dim of its encoder")
    if bias is not None and bias.shape != (channels,):
        raise ValueError(f"edge_bias must have shape [{channels}], not {list(bias.shape)}")
    edge_attr, matrix = edge_attr.to(dtype), matrix.to(dtype)
    if edge_attr.shape[1] > MAX_FUSED_COLUMNS:
        encoded = edge_attr @ matrix if bias is None else torch.addmm(bias, edge_attr, matrix)
        return EdgeFeatures("full", encoded.to(dtype))
    matrix = matrix if bias is None else torch.cat([matrix, bias.to(dtype)[None]])
    return EdgeFeatures("dense", edge_attr, matrix)
