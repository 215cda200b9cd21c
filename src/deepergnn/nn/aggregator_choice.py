"""Builds the aggregator that a convolution's `aggr` argument asks for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from deepergnn.nn.aggregators import (
    Aggregation,
    MultiAggregation,
    PowerMeanAggregation,
    SoftmaxAggregation,
)
from deepergnn.nn.modules import has_hooks, pyg_class_name
from deepergnn.ops.aggregation import aggregator_named

AggregatorChoice = str | nn.Module | Sequence[str | nn.Module]
_PYG_FIXED = {f"{name.title()}Aggregation": name for name in ("sum", "mean", "max", "min")}


@dataclass(frozen=True, kw_only=True)
class Numbers:
    """Each aggregator takes the numbers that it has, and ignores the rest."""

    t: float = 1.0
    learn_t: bool = False
    p: float = 1.0
    learn_p: bool = False
    y: float = 0.5
    learn_y: bool = False
    channels: int = 1
    clamp_min: float | None = None
    clamp_max: float | None = None


def make_aggregator(
    aggr: AggregatorChoice, numbers: Numbers, aggr_kwargs: dict[str, Any] | None = None
) -> nn.Module:
    """`aggr_kwargs` are PyG's: the module's own arguments, which replace `numbers`."""
    if isinstance(aggr, nn.Module):
        return aggregator_from_pyg(aggr) or aggr
    if isinstance(aggr, list | tuple):
        return _several(aggr, numbers, dict(aggr_kwargs or {}))
    try:
        kind = aggregator_named(aggr)  # type: ignore[arg-type]
    except ValueError as error:
        raise ValueError(f"{error}. For PyG's other aggregators, pass the module") from None
    degree: dict[str, Any] = {"y": numbers.y, "learn_y": numbers.learn_y} if kind.uses_y else {}
    if kind.reduction == "powermean":
        if aggr_kwargs is not None:
            return PowerMeanAggregation(**{**degree, **aggr_kwargs})
        channels = numbers.channels if numbers.learn_p else 1
        clamps = numbers.clamp_min, numbers.clamp_max
        return PowerMeanAggregation(numbers.p, numbers.learn_p, channels, *clamps, **degree)
    if kind.reduction in ("softmax", "softmax_sg"):
        if aggr_kwargs is not None:
            return SoftmaxAggregation(**{**degree, **aggr_kwargs})
        channels, semi_grad = numbers.channels if numbers.learn_t else 1, aggr == "softmax_sg"
        return SoftmaxAggregation(numbers.t, numbers.learn_t, semi_grad, channels, **degree)
    if aggr_kwargs:
        raise ValueError(f"the aggregator {aggr!r} takes no aggr_kwargs")
    return Aggregation("sum" if aggr == "add" else str(aggr))


def _several(aggrs: Sequence[Any], numbers: Numbers, aggr_kwargs: dict[str, Any]) -> nn.Module:
    each = aggr_kwargs.pop("aggrs_kwargs", None) or [None] * len(aggrs)
    if aggr_kwargs.pop("mode", "cat") != "cat" or any(aggr_kwargs.values()):
        raise ValueError(
            "a list of aggregators is concatenated; for another mode pass PyG's MultiAggregation "
            "as aggr"
        )
    if len(each) != len(aggrs):
        raise ValueError(f"aggrs_kwargs has {len(each)} entries for {len(aggrs)} aggregators")
    pairs = zip(aggrs, each, strict=True)
    return MultiAggregation([make_aggregator(aggr, numbers, own) for aggr, own in pairs])


def aggregator_from_pyg(module: Any) -> nn.Module | None:
    """Our equal of a PyG aggregator, sharing its parameters, or None if there is none."""
    name = None if has_hooks(module) else pyg_class_name(module)
    ours: nn.Module
    if name in _PYG_FIXED:
        ours = Aggregation(_PYG_FIXED[name])
    elif name == "SoftmaxAggregation":
        with torch.device("meta"):
            ours = SoftmaxAggregation(
                module._init_t, module.learn, module.semi_grad, module.channels
            )
        ours.t = module.t
    elif name == "PowerMeanAggregation":
        clamps = module.min_value, module.max_value
        if clamps[0] is None or clamps[0] < 0:
            return None  # PyG would go on to raise negative inputs to the power
        with torch.device("meta"):
            ours = PowerMeanAggregation(module._init_p, module.learn, module.channels, *clamps)
        ours.p = module.p
    elif name == "MultiAggregation" and module.mode == "cat":
        parts = [aggregator_from_pyg(part) for part in module.aggrs]
        if None in parts:
            return None
        ours = MultiAggregation([part for part in parts if part is not None])
    else:
        return None
    return ours.train(module.training)
