"""Reads off the few numbers that say what a model has learned to do."""

from torch import Tensor, nn

from deepergnn.nn.aggregators import PowerMeanAggregation, SoftmaxAggregation
from deepergnn.nn.norms import GraphNorm, MessageNorm


def _numbers(module: nn.Module) -> dict[str, Tensor | float | None]:
    if isinstance(module, SoftmaxAggregation):
        return {"t": module.t, "y": module.y}
    if isinstance(module, PowerMeanAggregation):
        return {"p": module.p, "y": module.y}
    if isinstance(module, MessageNorm) and module.scale.requires_grad:
        return {"s": module.scale}
    return {"alpha": module.mean_scale} if isinstance(module, GraphNorm) else {}


def learned_values(model: nn.Module) -> dict[str, list[float]]:
    """Each learned t, p, y, MsgNorm's s and GraphNorm's alpha, in order, averaged over channels."""
    values: dict[str, list[float]] = {}
    for module in model.modules():
        for name, value in _numbers(module).items():
            if isinstance(value, Tensor):
                values.setdefault(name, []).append(value.detach().float().mean().item())
    return values
