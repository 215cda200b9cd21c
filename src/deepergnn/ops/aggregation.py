"""Message passing with DeeperGCN's generalised aggregators."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from deepergnn.graph import Graph
from deepergnn.kernels.spec import AggregationSpec, Operands, Reduction
from deepergnn.ops.dispatch import cast, check_devices, check_rows, working_dtype
from deepergnn.ops.edge_features import EdgeFeatures, features_of, weights_of
from deepergnn.ops.fused_aggregation import fused_aggregate
from deepergnn.ops.structure import as_graph


class Aggregator(NamedTuple):
    """in-degree ** exponent · reduction(messages), the exponent being `offset`, plus y if used."""

    reduction: Reduction
    offset: int = 0
    uses_y: bool = False


AGGREGATORS = {
    "sum": Aggregator("sum"),
    "add": Aggregator("sum"),
    "mean": Aggregator("sum", offset=-1),
    "max": Aggregator("max"),
    "min": Aggregator("min"),
    "softmax": Aggregator("softmax"),
    "softmax_sg": Aggregator("softmax_sg"),
    "softmax_sum": Aggregator("softmax", uses_y=True),
    "powermean": Aggregator("powermean"),
    "power": Aggregator("powermean"),
    "powermean_sum": Aggregator("powermean", uses_y=True),
}


def aggregator_named(name: str) -> Aggregator:
    if not isinstance(name, str) or name not in AGGREGATORS:
        raise ValueError(f"aggr must be one of {', '.join(AGGREGATORS)}, not {name!r}")
    return AGGREGATORS[name]


def aggregate(
    x: Tensor,
    graph: Graph | Tensor,
    edge_attr: Tensor | None = None,
    *,
    aggr: str | Sequence[str],
    t: float | Tensor = 1.0,
    p: float | Tensor = 1.0,
    y: float | Tensor = 0.5,
    edge_matrix: Tensor | None = None,
    edge_bias: Tensor | None = None,
    edge_weight: Tensor | None = None,
    relu: bool = True,
    eps: float = 1e-7,
    clamp_min: float | None = None,
    clamp_max: float | None = None,
    add_self: bool = False,
) -> Tensor:
    """Aggregate the messages `ReLU(x[u] + e) + eps` over each node's incoming edges u → v.

    Args:
        x: `[senders, channels]`. Leading dimensions share the graph.
        graph: A `Graph`, an `edge_index` or a sparse adjacency, whose values are not read.
        edge_attr: In the order of `edge_index`. Alone, it is e itself, `[edges, channels]`.
        aggr: A name, or several, whose results are concatenated.
        t: Softmax's inverse temperature: a number, or a tensor of 1 or `channels` values.
        p: The power mean's exponent, likewise.
        y: The exponent of the in-degree in `softmax_sum` and `powermean_sum`: one value.
        edge_matrix: `[rows, channels]`. With float features, e = edge_attr @ edge_matrix +
            edge_bias; with integer ones, e is the sum of the rows that they list.
        edge_weight: `[edges]`, in place of `edge_attr`: it multiplies x[u].
        relu: Whether messages pass through the ReLU.
        clamp_min: For the power mean, PyG's bound on the messages and on the mean of their powers.
        clamp_max: Likewise.
        add_self: Whether to add x to the result.

    Returns:
        `[receivers, channels]` for each aggregator. A node with no incoming edge gets 0.
    """
    check_rows(x, leading=True)
    graph = as_graph(graph, x.shape[-2], x.shape[-2] if add_self else None)
    check_devices(x, graph, edge_attr, edge_matrix, edge_bias, edge_weight)
    names = [aggr] if isinstance(aggr, str) else list(aggr)
    if not names:
        raise ValueError("aggr must name at least one aggregator")
    if edge_attr is not None and edge_weight is not None:
        raise ValueError("give edge_attr or edge_weight, not both")
    if edge_attr is None and (edge_matrix is not None or edge_bias is not None):
        raise ValueError("edge_matrix and edge_bias encode edge features, but edge_attr is None")
    message = AggregationSpec(
        "sum", low=0.0 if relu else -math.inf, eps=float(eps), add_self=add_self
    )

    def aggregate_rows(rows: Tensor) -> Tensor:
        if rows.dim() > 2:
            return torch.stack([aggregate_rows(part) for part in rows])
        edges = EdgeFeatures()
        if edge_attr is not None:
            edges = features_of(edge_attr, edge_matrix, edge_bias, graph.num_edges, rows)
        elif edge_weight is not None:
            edges = weights_of(edge_weight, graph.num_edges, rows.dtype)
        numbers = _Numbers(t, p, y, clamp_min, clamp_max)
        parts = [_run(aggregator_named(n), rows, graph, edges, message, numbers) for n in names]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)

    return cast(aggregate_rows(cast(x, working_dtype(x))), x.dtype)


class _Numbers(NamedTuple):
    t: float | Tensor
    p: float | Tensor
    y: float | Tensor
    clamp_min: float | None
    clamp_max: float | None


def _as_vector(name: str, value: float | Tensor, size: int, x: Tensor) -> Tensor:
    if not isinstance(value, Tensor):
        if not -math.inf < value < math.inf:
            raise ValueError(f"{name} must be a finite number, not {value}")
        return x.new_full((1,), value)
    if value.numel() not in (1, size):
        expected = "one value" if size == 1 else f"1 or {size} values"
        raise ValueError(f"{name} must hold {expected}, not {value.numel()}")
    value = value if value.dim() == 1 else value.reshape(-1)
    return value if (value.dtype, value.device) == (x.dtype, x.device) else value.to(x)


def _degree_scale(
    aggregator: Aggregator, y: float | Tensor, graph: Graph, x: Tensor
) -> Tensor | None:
    if not aggregator.uses_y and aggregator.offset == 0:
        return None
    degrees = graph.in_degree().clamp(min=1).to(x.dtype)
    if not aggregator.uses_y:
        return degrees.pow(aggregator.offset)
    return degrees.pow(_as_vector("y", y, 1, x) + aggregator.offset)


def _run(
    aggregator: Aggregator,
    x: Tensor,
    graph: Graph,
    edges: EdgeFeatures,
    message: AggregationSpec,
    numbers: _Numbers,
) -> Tensor:
    if aggregator.reduction == "powermean" and not isinstance(numbers.p, Tensor) and numbers.p == 1:
        aggregator = aggregator._replace(reduction="sum", offset=-1)
    spec = message._replace(reduction=aggregator.reduction, edge_form=edges.form)
    scale = _degree_scale(aggregator, numbers.y, graph, x)
    operands = Operands(x, edges.features, edges.matrix, None, scale)
    if spec.reduction in ("softmax", "softmax_sg"):
        operands = operands._replace(parameter=_as_vector("t", numbers.t, x.shape[1], x))
    elif spec.reduction == "powermean":
        return _power_mean(operands, graph, spec, numbers)
    return fused_aggregate(operands, graph, spec)


def _power_mean(
    operands: Operands, graph: Graph, spec: AggregationSpec, numbers: _Numbers
) -> Tensor:
    x, low, high = operands.x, numbers.clamp_min, numbers.clamp_max
    p = _as_vector("p", numbers.p, x.shape[1], x)
    if low is not None:
        spec = spec._replace(low=max(spec.low, low - spec.eps))
    if spec.low + spec.eps < 0 and spec.edge_form != "none":
        raise ValueError("the power mean of messages that may be negative needs relu or clamp_min")
    if low is None and high is None:
        return fused_aggregate(operands._replace(parameter=p), graph, spec)

    inner = spec._replace(high=math.inf if high is None else high - spec.eps, add_self=False)
    out = fused_aggregate(operands._replace(parameter=p, scale=None), graph, inner)
    has_edges = graph.in_degree()[:, None] > 0
    log_mean = torch.where(has_edges, p.detach() * out.detach().log(), -math.inf)
    bounded = log_mean.clamp(
        math.log(low) if low is not None and low > 0 else -math.inf,
        math.inf if high is None else math.log(high),
    )
    clamped = (bounded > log_mean) | (bounded < log_mean)
    root = torch.where(clamped, bounded, 0) / torch.where(clamped, p, 1)
    out = torch.where(clamped, root.exp(), out)
    out = out if operands.scale is None else out * operands.scale[:, None]
    return out + x if spec.add_self else out
