"""Runs a norm, ReLU and dropout as one kernel where the modules are known, and else in turn."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from deepergnn.kernels.spec import MEAN, VARIANCE, Activation, NormOperands
from deepergnn.nn.linear import Linear
from deepergnn.nn.modules import (
    batch_keyword,
    has_hooks,
    holds_per_graph_norm,
    is_exactly,
    pyg_class_name,
)
from deepergnn.nn.norms import (
    GraphNorm,
    InstanceNorm,
    update_running_statistics,
    with_running_statistics,
)
from deepergnn.ops import normalisation
from deepergnn.ops.groups import GraphOfRow, groups_or_none
from deepergnn.ops.linear import linear
from deepergnn.ops.normalisation import NO_ACTIVATION, activate, draw_activation

Layer = Callable[..., Tensor]
_FUSED_NORMS = (nn.BatchNorm1d, nn.LayerNorm, GraphNorm, InstanceNorm)


def _batch_norm(norm: nn.BatchNorm1d, x: Tensor, activation: Activation) -> Tensor:
    rows, tracks = x.shape[0], norm.running_mean is not None
    # One row has no variance. PyTorch raises; the running statistics let training go on.
    if tracks and (not norm.training or rows < 2):
        return with_running_statistics(norm, x, activation)
    operands = NormOperands(x, norm.weight, norm.bias)
    out, statistics = normalisation.normalise_groups(operands, None, norm.eps, activation)
    if tracks and norm.track_running_stats and norm.num_batches_tracked is not None:
        batches = norm.num_batches_tracked.add_(1)
        momentum = 1 / int(batches) if norm.momentum is None else norm.momentum
        variance = statistics[0, VARIANCE] * (rows / (rows - 1))
        update_running_statistics(norm, statistics[0, MEAN], variance, momentum)
    return out


def normalise(norm: Layer | None, x: Tensor, batch: GraphOfRow, activation: Activation) -> Tensor:
    """activation(norm(x)), with `batch` given to a norm that takes it."""
    if isinstance(norm, nn.Module) and pyg_class_name(norm) == "BatchNorm" and not has_hooks(norm):
        norm = norm.get_submodule("module") if x.shape[0] > 1 else norm
    if x.dim() == 2 and is_exactly(norm, *_FUSED_NORMS):
        if isinstance(norm, nn.BatchNorm1d):
            return _batch_norm(norm, x, activation)
        if isinstance(norm, GraphNorm | InstanceNorm):
            return norm._activated(x, groups_or_none(batch, x.shape[0]), activation)
        if isinstance(norm, nn.LayerNorm) and norm.normalized_shape == (x.shape[1],):
            return normalisation.layer_norm(x, norm.weight, norm.bias, norm.eps, activation)
    return activate(x if norm is None else _call(norm, x, batch), activation)


def _can_walk(layer: Any, batch: GraphOfRow) -> bool:
    """Its hooks are passed over only where calling it would keep `batch` from a norm."""
    return type(layer) is nn.Sequential and (
        not has_hooks(layer) or (batch is not None and holds_per_graph_norm(layer))
    )


def _call(layer: Layer, x: Tensor, batch: GraphOfRow) -> Tensor:
    if _can_walk(layer, batch):
        return run_mlp(layer, x, batch)
    return layer(x, **batch_keyword(layer, batch))


def norm_act_dropout(
    norm: Layer | None, act: Layer | None, dropout: float, x: Tensor, batch: GraphOfRow
) -> Tensor:
    if act is None or is_exactly(act, nn.ReLU):
        return normalise(norm, x, batch, draw_activation(act is not None, dropout, x.device))
    x = act(normalise(norm, x, batch, NO_ACTIVATION))
    return activate(x, draw_activation(False, dropout, x.device))


def run_mlp(mlp: Layer, x: Tensor, batch: GraphOfRow, residual: Tensor | None = None) -> Tensor:
    """mlp(x) + residual. A `Sequential` is run layer by layer, so that its norms get `batch`."""
    layers: list[Any] = list(mlp) if _can_walk(mlp, batch) else [mlp]  # type: ignore[call-overload]
    while layers:
        layer = layers.pop(0)
        if is_exactly(layer, *_FUSED_NORMS):
            act = layers.pop(0) if layers and is_exactly(layers[0], nn.ReLU) else None
            x = norm_act_dropout(layer, act, 0.0, x, batch)
        elif is_exactly(layer, Linear, nn.Linear):
            if not layers:
                return linear(x, layer.weight, layer.bias, residual)
            x = linear(x, layer.weight, layer.bias, None)
        elif not (is_exactly(layer, nn.Dropout) and layer.p == 0):
            x = _call(layer, x, batch)
    return x if residual is None else residual + x
