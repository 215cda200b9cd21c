"""Norms, each with an optional ReLU and dropout in the same pass."""

import torch
from torch import Tensor

from deepergnn.kernels.spec import Activation, NormOperands
from deepergnn.ops import fused_norms
from deepergnn.ops.dispatch import cast, check_devices, check_rows, working_dtype
from deepergnn.ops.groups import GraphOfRow, Groups, groups_or_none

NO_ACTIVATION = Activation()


def check_dropout(dropout: float) -> None:
    if not 0 <= dropout <= 1:
        raise ValueError(f"dropout must be between 0 and 1, not {dropout}")


def draw_activation(relu: bool, dropout: float, device: torch.device) -> Activation:
    """The dropout's seed comes from PyTorch's generator, so `torch.manual_seed` repeats it."""
    check_dropout(dropout)
    seed = torch.randint(2**31, (), device=device) if dropout > 0 else None
    return Activation(relu, float(dropout), seed)


def _checked(x: Tensor, *vectors: Tensor | None) -> list[Tensor | None]:
    """x and its per-channel vectors, in the working dtype."""
    check_rows(x)
    for vector in vectors:
        if vector is not None and vector.shape != x.shape[1:]:
            raise ValueError(
                f"x has {x.shape[1]} channels, but the norm's parameters have shape "
                f"{list(vector.shape)}"
            )
    check_devices(x, *vectors)
    dtype = working_dtype(x)
    return [None if tensor is None else cast(tensor, dtype) for tensor in (x, *vectors)]


def normalise_groups(
    operands: NormOperands, groups: Groups | None, eps: float, activation: Activation
) -> tuple[Tensor, Tensor]:
    """The output and the statistics. With no `groups`, there is one group of all rows."""
    check_devices(operands.x, groups)
    members = (None, None) if groups is None else groups.incoming[:2]
    out, statistics = fused_norms.group_norm(*_checked(*operands), *members, eps, *activation)
    return cast(out, operands.x.dtype), statistics


def layer_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, activation: Activation
) -> Tensor:
    return cast(fused_norms.layer_norm(*_checked(x, weight, bias), eps, *activation)[0], x.dtype)


def activate(x: Tensor, activation: Activation) -> Tensor:
    """ReLU and dropout with no norm before them."""
    if activation.seed is None:
        return x.relu() if activation.relu else x
    rows = x.reshape(-1, x.shape[-1])
    mean, variance = x.new_zeros(x.shape[-1]), x.new_ones(x.shape[-1])
    unchanged = NormOperands(rows, fixed_mean=mean, fixed_variance=variance)
    out = normalise_groups(unchanged, None, 0.0, activation)[0]
    return out if x.dim() == 2 else out.view(x.shape)


def graph_norm(
    x: Tensor,
    batch: GraphOfRow = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    mean_scale: Tensor | None = None,
    *,
    eps: float = 1e-5,
    num_graphs: int | None = None,
) -> Tensor:
    """GraphNorm: weight · s / √(mean(s²) + eps) + bias, with s = x − mean_scale · mean(x).

    Means are over the nodes of each graph. Without `mean_scale` this is InstanceNorm.

    Args:
        x: `[nodes, channels]`.
        batch: `[nodes]`, each node's graph, in any order. None means one graph.
        weight: `[channels]`, as are `bias` and `mean_scale` (the paper's γ, β and α).
        num_graphs: By default, one more than the largest entry of `batch`.
    """
    check_rows(x)
    groups = groups_or_none(batch, x.shape[0], num_graphs)
    operands = NormOperands(x, weight, bias, mean_scale)
    return normalise_groups(operands, groups, eps, NO_ACTIVATION)[0]
