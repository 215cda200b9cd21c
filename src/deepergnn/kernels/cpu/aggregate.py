"""Messages and their aggregation, with no edges × channels tensor."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from deepergnn.graph import Adjacency
from deepergnn.kernels.cpu import aggregate_loops as loops
from deepergnn.kernels.cpu.edges import FORMS
from deepergnn.kernels.cpu.reducers.basic import Extreme, Reducer, Sum
from deepergnn.kernels.cpu.reducers.powermean import DirectPowerMean, MeanOfPowers, ShiftedPowerMean
from deepergnn.kernels.cpu.reducers.softmax import DirectSoftmax, ShiftedSoftmax
from deepergnn.kernels.cpu.runtime.compiler import static
from deepergnn.kernels.cpu.runtime.memory import empty, zeros
from deepergnn.kernels.cpu.runtime.threads import count_tasks, launch
from deepergnn.kernels.spec import Aggregated, AggregationSpec, Operands


class _Method(NamedTuple):
    reducer: type[Reducer]
    num_coefficients: int


# The first is tried first. The second takes over where that finds itself unsafe.
_METHODS = {
    "sum": [_Method(Sum, 1)],
    "max": [_Method(Extreme, 2)],
    "min": [_Method(Extreme, 2)],
    "softmax": [_Method(DirectSoftmax, 2), _Method(ShiftedSoftmax, 3)],
    "softmax_sg": [_Method(DirectSoftmax, 1), _Method(ShiftedSoftmax, 2)],
    "powermean": [_Method(DirectPowerMean, 2), _Method(ShiftedPowerMean, 3)],
}
KEPT_PER_NODE = {"sum": 0, "max": 2, "min": 2, "softmax": 1, "softmax_sg": 1, "powermean": 1}
_SIGNS = {"max": zeros(1).fill_(1), "min": zeros(1).fill_(-1)}


def _reducer(method: _Method, operands: Operands, spec: AggregationSpec) -> Reducer:
    parameters = _SIGNS.get(spec.reduction, operands.parameter)
    sizes = static(method.num_coefficients), static(KEPT_PER_NODE[spec.reduction])
    return method.reducer(parameters, *sizes)


def _walk(adjacency: Adjacency, channels: int, matrix_rows: int = 0) -> loops.Walk:
    rows = adjacency.num_rows
    # Each task has a copy of the matrix's gradient: together they stay well below the size of x.
    limit = max(2, rows // (8 * matrix_rows)) if matrix_rows else rows
    tasks = count_tasks((adjacency.neighbours.shape[0] + rows) * channels, limit)
    return loops.Walk(*adjacency, tasks)


def _messages(
    operands: Operands,
    spec: AggregationSpec,
    features_grad: Tensor | None = None,
    matrix_grads: Tensor | None = None,
) -> loops.Messages:
    features = operands.edge_features
    columns = static(0 if features is None or spec.edge_form == "full" else features.shape[1])
    edges = FORMS[spec.edge_form](
        features, columns, operands.edge_matrix, features_grad, matrix_grads
    )
    return loops.Messages(operands.x, edges, float(spec.low), float(spec.high), spec.eps)


def aggregate(
    operands: Operands, incoming: Adjacency, spec: AggregationSpec, keep: bool
) -> Aggregated:
    """`keep` says whether a backward pass may follow."""
    x = operands.x
    rows, channels = incoming.num_rows, x.shape[1]
    walk, messages = _walk(incoming, channels), _messages(operands, spec)
    out, kept = empty(rows, channels), empty(rows, KEPT_PER_NODE[spec.reduction] * keep, channels)
    results = loops.Results(operands.scale, x if spec.add_self else None, out, kept)
    for fallback, method in enumerate(_METHODS[spec.reduction]):
        unsafe = zeros(1)
        inputs = _factorised(messages, _reducer(method, operands, spec), spec)
        launch(loops.reduce_receivers, walk.tasks, walk, *inputs, results, unsafe)
        if not unsafe.item():
            return Aggregated(out, kept, unsafe.fill_(1) if fallback else unsafe)
    raise AssertionError("the last method is never unsafe")


def _factorised(
    messages: loops.Messages, reducer: Reducer, spec: AggregationSpec
) -> tuple[loops.Messages, Reducer]:
    """Take the powers once a node instead of once an edge, where that is possible.

    Softmax would have to gather two tensors in place of one, which costs a large graph more than
    its exponentials do.
    """
    if spec.edge_form != "none" or type(reducer) is not DirectPowerMean:
        return messages, reducer
    powers, tasks = empty(*messages.x.shape), count_tasks(messages.x.numel())
    launch(loops.states_of_senders, tasks, tasks, messages, reducer, powers)
    return loops.Messages(powers, messages.edges, -math.inf, math.inf, 0.0), MeanOfPowers(*reducer)


def _coefficients(
    grad: Tensor,
    forward: Aggregated,
    operands: Operands,
    incoming: Adjacency,
    spec: AggregationSpec,
    method: _Method,
    wants_scale: bool,
) -> loops.Coefficients:
    (rows, channels), scale = grad.shape, operands.scale
    if spec.reduction == "sum" and not wants_scale:
        scaled = grad if scale is None else torch.mul(grad, scale[:, None], out=empty(*grad.shape))
        return loops.Coefficients(grad, scaled, None)
    saved = empty(rows, method.num_coefficients, channels)
    into = loops.Coefficients(grad, saved, zeros(rows) if wants_scale else None)
    walk, reducer = _walk(incoming, channels), _reducer(method, operands, spec)
    if hasattr(reducer, "restore"):
        addend = operands.x if spec.add_self else None
        results = loops.Results(scale, addend, forward.out, forward.kept)
        launch(loops.coefficients_from_kept, walk.tasks, walk, reducer, results, into)
    else:
        messages = _messages(operands, spec)
        launch(loops.coefficients_from_edges, walk.tasks, walk, messages, reducer, scale, into)
    return into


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
    method = _METHODS[spec.reduction][int(forward.fell_back)]
    if method.reducer is DirectPowerMean and not wants_parameter:
        method = method._replace(num_coefficients=1)
    _, saved, scale_grad = _coefficients(
        grad, forward, operands, incoming, spec, method, wants_scale
    )

    walk = _walk(outgoing, x.shape[1], 0 if matrix is None else matrix.shape[0])
    x_grad = empty(*x.shape)
    features_grad = matrix_grads = None
    if wants_features and features is not None:
        features_grad = (empty if spec.edge_form == "full" else zeros)(*features.shape)
    if wants_matrix and matrix is not None:
        matrix_grads = zeros(walk.tasks, *matrix.shape)
    parameter_grads = zeros(walk.tasks, x.shape[1]) if wants_parameter else None
    messages = _messages(operands, spec, features_grad, matrix_grads)
    inputs = (messages, _reducer(method, operands, spec), saved, grad if spec.add_self else None)
    launch(loops.gather_gradients, walk.tasks, walk, *inputs, x_grad, parameter_grads)
    return [
        x_grad,
        features_grad,
        None if matrix_grads is None else matrix_grads.sum(0),
        None
        if parameter_grads is None or parameter is None
        else parameter_grads.sum_to_size(parameter.shape),
        scale_grad,
    ]
