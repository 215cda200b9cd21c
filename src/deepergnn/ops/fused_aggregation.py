"""The operator `deepergnn::aggregate`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from deepergnn.graph import Adjacency, Graph
from deepergnn.indices import check_range
from deepergnn.kernels.reference import aggregate as reference
from deepergnn.kernels.spec import Aggregated, AggregationSpec, Operands
from deepergnn.ops.backends import is_asynchronous, kernels_for
from deepergnn.ops.dispatch import is_plain_eager
from deepergnn.ops.operator import Operator, register

_SCHEMA = (
    "Tensor x, Tensor? edge_features, Tensor? edge_matrix, Tensor? parameter, Tensor? scale, "
    "Tensor in_offsets, Tensor in_neighbours, Tensor in_edge_ids, "
    "Tensor out_offsets, Tensor out_neighbours, Tensor out_edge_ids, "
    "str reduction, str edge_form, float low, float high, float eps, bool add_self, bool keep"
)


def _regroup(flat: Sequence[Any]) -> tuple[Operands, Adjacency, Adjacency, AggregationSpec]:
    incoming, outgoing = Adjacency(*flat[5:8]), Adjacency(*flat[8:11])
    return Operands(*flat[:5]), incoming, outgoing, AggregationSpec(*flat[11:-1])


def _check_values(operands: Operands, spec: AggregationSpec) -> None:
    """Checks that read values are made inside the operator, where tracing does not see them."""
    x, features, matrix, _, _ = operands
    if spec.edge_form == "table" and features is not None and matrix is not None:
        check_range("edge_attr", features, matrix.shape[0], "rows in the table")
    if spec.reduction == "powermean" and spec.low + spec.eps < 0 and (x < -spec.eps).any():
        raise ValueError(
            f"the power mean is not defined for negative inputs such as {x[x < 0].min().item():g}; "
            "set clamp_min, or use p=1 or softmax"
        )


def _reference(*flat: Any) -> tuple[Tensor]:
    operands, incoming, _, spec = _regroup(flat)
    if is_plain_eager() and not operands.x.is_meta:
        _check_values(operands, spec)
    return (reference.aggregate(operands, incoming, spec),)


def _forward(*flat: Any) -> Aggregated:
    operands, incoming, _, spec = _regroup(flat)
    device = operands.x.device
    if not is_asynchronous(device):  # There the kernels answer a bad value with NaN.
        _check_values(operands, spec)
    return kernels_for(device).aggregate.aggregate(operands, incoming, spec, flat[-1])  # type: ignore[no-any-return]


def _shapes(*flat: Any) -> Aggregated:
    (x, *_), incoming, _, spec = _regroup(flat)
    rows, channels = incoming.num_rows, x.shape[1]
    per_node = kernels_for(x.device).aggregate.KEPT_PER_NODE[spec.reduction]
    kept = x.new_empty(rows, per_node if flat[-1] else 0, channels)
    return Aggregated(x.new_empty(rows, channels), kept, x.new_empty(1))


def _backward(grad: Tensor, outputs: list[Tensor], wanted: list[bool], *flat: Any) -> Any:
    kernels, forward = kernels_for(grad.device).aggregate, Aggregated(*outputs)
    # A program exported without gradients kept nothing, and may yet be trained.
    if forward.kept.shape[1] < kernels.KEPT_PER_NODE[flat[11]]:
        forward = _forward(*flat[:-1], True)
    return kernels.aggregate_backward(grad, forward, *_regroup(flat), wanted[:5])


def _fits(*flat: Any) -> bool:
    (x, features, matrix, parameter, scale), incoming, outgoing, spec = _regroup(flat)
    edges, channels = incoming.neighbours.shape[0], x.shape[-1]
    feature_columns = {"full": channels, "weight": 1}.get(spec.edge_form)
    return (
        x.shape == (outgoing.num_rows, channels)
        and (not spec.add_self or incoming.num_rows == outgoing.num_rows)
        and (features is None or features.shape == (edges, feature_columns or features.shape[-1]))
        and (matrix is None or matrix.shape[1:] == (channels,))
        and (spec.edge_form != "dense" or 0 <= len(flat[2]) - flat[1].shape[1] <= 1)
        and (parameter is None or parameter.shape in ((1,), (channels,)))
        and (scale is None or scale.shape == (incoming.num_rows,))
    )


_aggregate = register(
    Operator(
        *("aggregate", _SCHEMA, 2, _reference, _forward, _shapes, _backward, _fits),
        needs_result=lambda *flat: flat[11] in ("softmax", "softmax_sg"),
        options=lambda *flat: flat[11:13],
    )
)


def fused_aggregate(operands: Operands, graph: Graph, spec: AggregationSpec) -> Tensor:
    """The caller has checked the shapes, and cast the operands to the working dtype."""
    keep = torch.is_grad_enabled() and any(
        operand is not None and operand.requires_grad for operand in operands
    )
    return _aggregate(*operands, *graph.incoming, *graph.outgoing, *spec, keep)[0]
