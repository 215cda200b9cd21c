"""Messages and their aggregation, through an edges × channels tensor."""

import torch
from torch import Tensor

from deepergnn.graph import Adjacency
from deepergnn.kernels.reference import reducers
from deepergnn.kernels.spec import AggregationSpec, Operands


def _join(sent: Tensor, features: Tensor, matrix: Tensor | None, form: str) -> Tensor:
    if matrix is None:
        return sent * features if form == "weight" else sent + features
    if form == "table":
        return sent + torch.nn.functional.embedding(features, matrix).sum(1)
    columns = features.shape[1]
    return sent + features @ matrix[:columns] + matrix[columns:].sum(0)


def _reduce(messages: Tensor, inbox: reducers.Inbox, name: str, parameter: Tensor | None) -> Tensor:
    if name == "sum":
        return inbox.sum(messages)
    if parameter is None:
        return reducers.extreme(messages, inbox, 1.0 if name == "max" else -1.0)
    if name == "powermean":
        return reducers.power_mean(messages, inbox, parameter)
    return reducers.softmax(messages, inbox, parameter, through_weights=name == "softmax")


def aggregate(operands: Operands, incoming: Adjacency, spec: AggregationSpec) -> Tensor:
    x, features, matrix, parameter, scale = operands
    joined = x.index_select(0, incoming.neighbours)
    if features is not None:
        joined = _join(joined, features.index_select(0, incoming.edge_ids), matrix, spec.edge_form)
    messages = torch.where(joined <= spec.low, spec.low, joined)
    messages = torch.where(messages > spec.high, spec.high, messages) + spec.eps

    inbox = reducers.Inbox(incoming.rows(), incoming.degrees()[:, None])
    out = _reduce(messages, inbox, spec.reduction, parameter)
    out = out if scale is None else out * scale[:, None]
    return out + x if spec.add_self else out
