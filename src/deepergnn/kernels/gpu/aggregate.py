"""Messages and their aggregation, with no edges × channels tensor."""

from collections.abc import Sequence

import torch
import triton
from torch import Tensor

from deepergnn.graph import Adjacency
from deepergnn.kernels.gpu import aggregate_loops as loops
from deepergnn.kernels.gpu.edges import FORMS, Edges
from deepergnn.kernels.gpu.reducers.basic import EXTREME, SUM
from deepergnn.kernels.gpu.reducers.powermean import POWER_MEAN
from deepergnn.kernels.gpu.reducers.softmax import SOFTMAX, SOFTMAX_SG
from deepergnn.kernels.gpu.runtime import programs
from deepergnn.kernels.gpu.runtime.programs import Tiling, static
from deepergnn.kernels.gpu.runtime.walk import launch_walk
from deepergnn.kernels.spec import Aggregated, AggregationSpec, Operands

_REDUCERS = {
    "sum": SUM,
    "max": EXTREME,
    "min": EXTREME,
    "softmax": SOFTMAX,
    "softmax_sg": SOFTMAX_SG,
    "powermean": POWER_MEAN,
}
# Keeping a shifted reducer's state would double a layer's memory, so it is found again.
KEPT_PER_NODE = dict.fromkeys(_REDUCERS, 0)
_MOST_SUMMING_PROGRAMS = 4096  # about as many warps as an H100 runs at once


def _tiling(operands: Operands, spec: AggregationSpec) -> Tiling:
    features = operands.edge_features
    narrow = features is not None and spec.edge_form in ("dense", "table")
    columns = features.shape[1] if features is not None and narrow else 0
    return programs.tiling_for(operands.x.shape[1], columns)


def _messages(operands: Operands, adjacency: Adjacency, spec: AggregationSpec) -> loops.Messages:
    x, parameter = operands.x, operands.parameter
    if spec.reduction == "min":
        parameter = x.new_full((1,), -1.0)
    per_channel = None if parameter is None else parameter.expand(x.shape[1]).contiguous()
    bounds = float(spec.low), float(spec.high), float(spec.eps)
    return loops.Messages(adjacency.neighbours, adjacency.edge_ids, x, per_channel, *bounds)


def _edges(operands: Operands, spec: AggregationSpec, features_grad: Tensor | None = None) -> Edges:
    _, features, matrix, _, _ = operands
    columns = static(0 if features is None else features.shape[1])
    matrix_rows = static(0 if matrix is None else matrix.shape[0])
    return Edges(*FORMS[spec.edge_form], features, columns, matrix, matrix_rows, features_grad)


def _reduce(
    operands: Operands, incoming: Adjacency, spec: AggregationSpec, results: loops.Results
) -> None:
    reducer = _REDUCERS[spec.reduction]
    sizes = len(incoming.neighbours), reducer.state_size.value, _tiling(operands, spec)
    inputs = _messages(operands, incoming, spec), _edges(operands, spec), reducer
    launch_walk(loops.reduce_receivers, incoming.offsets, *sizes, *inputs, results)


def aggregate(
    operands: Operands, incoming: Adjacency, spec: AggregationSpec, keep: bool
) -> Aggregated:
    x = operands.x
    rows, channels = incoming.num_rows, x.shape[1]
    out, addend = x.new_empty(rows, channels), x if spec.add_self else None
    _reduce(operands, incoming, spec, loops.Results(operands.scale, addend, out))
    return Aggregated(out, x.new_empty(rows, 0, channels), x.new_zeros(1))


def _coefficients(
    grad: Tensor, operands: Operands, incoming: Adjacency, spec: AggregationSpec, wants_scale: bool
) -> tuple[Tensor, Tensor | None]:
    """Each receiver's coefficients, and the gradient of its scale."""
    (rows, channels), scale = grad.shape, operands.scale
    if spec.reduction == "sum" and not wants_scale:
        return grad if scale is None else grad * scale[:, None], None
    saved = grad.new_empty(rows, _REDUCERS[spec.reduction].num_coefficients.value, channels)
    tiles = _tiling(operands, spec).channel_tiles
    scale_grads = grad.new_empty(rows, tiles) if wants_scale else None
    _reduce(operands, incoming, spec, loops.Results(scale, None, None, grad, saved, scale_grads))
    return saved, None if scale_grads is None else scale_grads.sum(1)


def _gather(
    operands: Operands,
    adjacency: Adjacency,
    spec: AggregationSpec,
    into: loops.Gathering,
    features_grad: Tensor | None = None,
) -> None:
    tiling = _tiling(operands, spec)
    count = _summing_programs(adjacency, tiling)
    inputs = (
        _messages(operands, adjacency, spec),
        _edges(operands, spec, features_grad),
        _REDUCERS[spec.reduction],
    )
    in_turn = features_grad is not None and spec.edge_form != "full"
    for first in range(tiling.channel_tiles if in_turn else 1):
        launch_walk(
            loops.gather_gradients,
            *(adjacency.offsets, len(adjacency.neighbours), 1, tiling, *inputs, into, first),
            grid=(count, 1 if in_turn else tiling.channel_tiles),
        )


def _summing_programs(adjacency: Adjacency, tiling: Tiling) -> int:
    most = max(adjacency.num_rows, len(adjacency.neighbours) // tiling.chunk.value)
    return min(int(triton.cdiv(most, tiling.rows.value)), _MOST_SUMMING_PROGRAMS)


def _table_grad(
    table: Tensor,
    codes: Tensor,
    saved: Tensor,
    operands: Operands,
    graph: tuple[Adjacency, Adjacency],
    spec: AggregationSpec,
) -> Tensor:
    """The edges are sorted by the rows that they list, and each row gathers as a sender does."""
    listed, order = codes.flatten().sort(stable=True)
    rows = torch.arange(len(table) + 1, dtype=listed.dtype, device=listed.device)
    edge_ids = order // codes.shape[1]
    senders, receivers = (
        torch.empty_like(ends).scatter_(0, ids.long(), ends)[edge_ids] for _, ends, ids in graph
    )
    by_row = Adjacency(torch.searchsorted(listed, rows), receivers, edge_ids)
    grad = torch.empty_like(table)
    _gather(operands, by_row, spec, loops.Gathering(saved, senders, None, grad, None, static(1)))
    return grad


def aggregate_backward(
    grad: Tensor,
    forward: Aggregated,
    operands: Operands,
    incoming: Adjacency,
    outgoing: Adjacency,
    spec: AggregationSpec,
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    """The gradient of x, and of each other operand that is wanted."""
    x, features, matrix, parameter, _ = operands
    _, wants_features, wants_matrix, wants_parameter, wants_scale = wanted
    saved, scale_grad = _coefficients(grad, operands, incoming, spec, wants_scale)

    dense_rows = len(matrix) if matrix is not None and spec.edge_form == "dense" else 0
    num_sums = 1 + dense_rows * wants_matrix
    sums = features_grad = matrix_grad = parameter_grad = None
    if wants_parameter or num_sums > 1:
        count = _summing_programs(outgoing, _tiling(operands, spec))
        sums = x.new_zeros(2 * count, num_sums, x.shape[1])
    if wants_features and features is not None:
        features_grad = torch.zeros_like(features)
    x_grad, addend = torch.empty_like(x), grad if spec.add_self else None
    into = loops.Gathering(saved, None, addend, x_grad, sums, static(num_sums))
    _gather(operands, outgoing, spec, into, features_grad)

    if sums is not None:
        totals = sums.sum(0)
        matrix_grad = totals[1:]
        parameter_grad = None if parameter is None else totals[0].sum_to_size(parameter.shape)
    if wants_matrix and spec.edge_form == "table" and matrix is not None and features is not None:
        matrix_grad = _table_grad(matrix, features, saved, operands, (incoming, outgoing), spec)
    return [x_grad, features_grad, matrix_grad, parameter_grad, scale_grad]
