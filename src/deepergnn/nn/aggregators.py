"""Aggregators as modules, which own their learned numbers (DeeperGCN, Propositions 4 to 6)."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from deepergnn.graph import Graph
from deepergnn.nn.modules import is_exactly, reset_children
from deepergnn.ops.aggregation import aggregate
from deepergnn.ops.groups import membership


class Aggregation(nn.Module):
    """An aggregator with nothing to learn, and the base of the others."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def reset_parameters(self) -> None:
        pass

    def _options(self) -> dict[str, Any]:
        """The keywords of `ops.aggregate` that select this aggregator."""
        return {"aggr": self.name}

    def forward(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
    ) -> Tensor:
        """Aggregate along `dim`, in the groups that `index` names or `ptr` bounds, or in one."""
        if not -x.dim() <= dim < x.dim():
            raise ValueError(f"dim {dim} is out of range for x of shape {list(x.shape)}")
        x = x.movedim(dim, 0)
        if index is None and ptr is not None:
            index, dim_size = torch.repeat_interleave(ptr.diff()), ptr.shape[0] - 1
        elif index is None:
            index = x.new_zeros(x.shape[0], dtype=torch.int64)
            dim_size = 1 if dim_size is None else dim_size
        elif dim_size is None and ptr is not None:
            dim_size = ptr.shape[0] - 1
        groups = membership(index, x.shape[0], dim_size)
        rows = x.reshape(x.shape[0], math.prod(x.shape[1:]))
        out = aggregate(rows, groups, relu=False, eps=0.0, **self._options())
        return out.view(out.shape[0], *x.shape[1:]).movedim(0, dim)

    def extra_repr(self) -> str:
        return self.name


class _Generalised(Aggregation):
    """Has one number, t or p, and may multiply its result by in-degree ** y."""

    def __init__(
        self,
        name: str,
        symbol: str,
        start: float,
        learn: bool,
        channels: int,
        y: float | None,
        learn_y: bool,
    ) -> None:
        super().__init__(name)
        if channels != 1 and not learn:
            raise ValueError(f"a {symbol} for each channel must be learned")
        if learn_y and (y is None or not 0 < y < 1):
            raise ValueError(f"a learned y is a sigmoid, so it must start inside (0, 1), not {y}")
        self.learn, self.channels = learn, channels
        self._symbol, self._start, self._y = symbol, start, y
        setattr(self, symbol, nn.Parameter(torch.empty(channels)) if learn else start)
        self.y_logit = nn.Parameter(torch.empty(1)) if learn_y else None
        self.reset_parameters()

    @property
    def y(self) -> Tensor | float | None:
        return self._y if self.y_logit is None else self.y_logit.sigmoid()

    def reset_parameters(self) -> None:
        if self.learn:
            nn.init.constant_(getattr(self, self._symbol), self._start)
        if self.y_logit is not None and self._y is not None:
            nn.init.constant_(self.y_logit, math.log(self._y / (1 - self._y)))

    def _options(self) -> dict[str, Any]:
        options = {"aggr": self.name, self._symbol: getattr(self, self._symbol)}
        return options if self._y is None else {**options, "aggr": f"{self.name}_sum", "y": self.y}

    def extra_repr(self) -> str:
        return f"learn={self.learn}"


class SoftmaxAggregation(_Generalised):
    """Σ m·exp(t·m) / Σ exp(t·m): the mean at t = 0, and the maximum as t grows.

    Args:
        t: The inverse temperature, the paper's β.
        learn: Whether t is a parameter.
        semi_grad: Whether the gradient stops at the weights.
        channels: More than 1 learns a t for each channel.
        y: If given, the result is multiplied by in-degree ** y.
        learn_y: Whether y is the sigmoid of a parameter.
    """

    t: Tensor | float

    def __init__(
        self,
        t: float = 1.0,
        learn: bool = False,
        semi_grad: bool = False,
        channels: int = 1,
        *,
        y: float | None = None,
        learn_y: bool = False,
    ) -> None:
        if semi_grad and (learn or y is not None):
            raise ValueError(
                "softmax_sg stops the gradient at the weights, so it takes no learned t and no y: "
                "use softmax or softmax_sum"
            )
        name = "softmax_sg" if semi_grad else "softmax"
        super().__init__(name, "t", t, learn, channels, y, learn_y)
        self.semi_grad = semi_grad


class PowerMeanAggregation(_Generalised):
    """(Σ mᵖ / n)^(1/p): harmonic at p = −1, geometric at 0, the mean at 1, then the maximum.

    A negative input is an error, unless p is fixed at 1 or `clamp_min` removes it.

    Args:
        p: The exponent.
        learn: Whether p is a parameter.
        channels: More than 1 learns a p for each channel.
        clamp_min: Bounds the inputs and the mean of their powers, as PyG does at 1e-4.
        clamp_max: Likewise; PyG's is 100.
        y: If given, the result is multiplied by in-degree ** y.
        learn_y: Whether y is the sigmoid of a parameter.
    """

    p: Tensor | float

    def __init__(
        self,
        p: float = 1.0,
        learn: bool = False,
        channels: int = 1,
        clamp_min: float | None = None,
        clamp_max: float | None = None,
        *,
        y: float | None = None,
        learn_y: bool = False,
    ) -> None:
        super().__init__("powermean", "p", p, learn, channels, y, learn_y)
        self.min_value, self.max_value = clamp_min, clamp_max

    def _options(self) -> dict[str, Any]:
        return {**super()._options(), "clamp_min": self.min_value, "clamp_max": self.max_value}


class MultiAggregation(nn.Module):
    """Several aggregators, whose results are concatenated."""

    def __init__(self, aggrs: Sequence[nn.Module]) -> None:
        super().__init__()
        if not aggrs:
            raise ValueError("aggr must name at least one aggregator")
        self.aggrs = nn.ModuleList(aggrs)

    def reset_parameters(self) -> None:
        reset_children(self)

    def get_out_channels(self, in_channels: int) -> int:
        return in_channels * len(self.aggrs)


def aggregate_with(
    module: nn.Module, x: Tensor, graph: Graph, add_self: bool = False, **message: Any
) -> Tensor:
    """`ops.aggregate` by a module. One that is not ours, or has hooks, is given every message."""
    if is_exactly(module, Aggregation, SoftmaxAggregation, PowerMeanAggregation):
        options = module._options()  # type: ignore[operator]
        return aggregate(x, graph, add_self=add_self, **message, **options)
    if isinstance(module, MultiAggregation):
        out = torch.cat([aggregate_with(part, x, graph, **message) for part in module.aggrs], -1)
    else:
        senders, receivers = graph.edge_index
        edges = torch.arange(graph.num_edges, device=graph.device)
        to_edges = Graph(torch.stack([senders, edges]), (graph.num_senders, graph.num_edges))
        messages = aggregate(x, to_edges, aggr="sum", **message)
        out = module(messages, receivers, dim_size=graph.num_receivers, dim=-2)
    return out + x if add_self else out
