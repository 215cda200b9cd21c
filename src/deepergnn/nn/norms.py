"""GraphNorm, InstanceNorm and MsgNorm."""

import torch
from torch import Tensor, nn
from torch.nn.modules.instancenorm import _InstanceNorm

from deepergnn.kernels.spec import MEAN, VARIANCE, Activation, NormOperands
from deepergnn.ops.dispatch import cast
from deepergnn.ops.groups import GraphOfRow, Groups, groups_or_none
from deepergnn.ops.normalisation import NO_ACTIVATION, normalise_groups


class GraphNorm(nn.Module):
    """γ · s / √(mean(s²) + eps) + β with s = x − α · mean(x), per graph (Cai et al. 2021).

    The parameters are `weight` (γ), `bias` (β) and `mean_scale` (α).
    """

    def __init__(
        self, in_channels: int, eps: float = 1e-5, device: torch.device | None = None
    ) -> None:
        super().__init__()
        self.in_channels, self.eps = in_channels, eps
        self.weight = nn.Parameter(torch.empty(in_channels, device=device))
        self.bias = nn.Parameter(torch.empty(in_channels, device=device))
        self.mean_scale = nn.Parameter(torch.empty(in_channels, device=device))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)
        nn.init.zeros_(self.bias)
        nn.init.ones_(self.mean_scale)

    def forward(self, x: Tensor, batch: GraphOfRow = None, batch_size: int | None = None) -> Tensor:
        """`batch` gives each node's graph, in any order; None means one graph."""
        return self._activated(x, groups_or_none(batch, x.shape[0], batch_size), NO_ACTIVATION)

    def _activated(self, x: Tensor, groups: Groups | None, activation: Activation) -> Tensor:
        operands = NormOperands(x, self.weight, self.bias, self.mean_scale)
        return normalise_groups(operands, groups, self.eps, activation)[0]

    def extra_repr(self) -> str:
        return str(self.in_channels)


class InstanceNorm(_InstanceNorm):
    """Standardises each channel within each graph: GraphNorm with α fixed at 1."""

    def __init__(
        self,
        in_channels: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: torch.device | None = None,
    ) -> None:
        super().__init__(in_channels, eps, momentum, affine, track_running_stats, device=device)

    def forward(self, x: Tensor, batch: GraphOfRow = None, batch_size: int | None = None) -> Tensor:
        """`batch` gives each node's graph, in any order; None means one graph."""
        return self._activated(x, groups_or_none(batch, x.shape[0], batch_size), NO_ACTIVATION)

    def _activated(self, x: Tensor, groups: Groups | None, activation: Activation) -> Tensor:
        if self.track_running_stats and not self.training:
            return with_running_statistics(self, x, activation)
        operands = NormOperands(x, self.weight, self.bias)
        out, statistics = normalise_groups(operands, groups, self.eps, activation)
        if self.track_running_stats and x.shape[0] > 0:
            mean, variance = statistics[:, MEAN], statistics[:, VARIANCE]
            sizes = (
                x.new_full((1,), x.shape[0], dtype=torch.int64)
                if groups is None
                else groups.in_degree()
            )
            unbiased = variance * (sizes / (sizes - 1).clamp(min=1))[:, None]
            update_running_statistics(self, mean.mean(0), unbiased.mean(0), self.momentum or 0.0)
        return out


def with_running_statistics(
    norm: InstanceNorm | nn.BatchNorm1d, x: Tensor, activation: Activation
) -> Tensor:
    assert norm.running_mean is not None
    assert norm.running_var is not None
    # Copies, since training may update them before this call's backward pass.
    fixed = norm.running_mean.clone(), norm.running_var.clone()
    operands = NormOperands(x, norm.weight, norm.bias, None, *fixed)
    return normalise_groups(operands, None, norm.eps, activation)[0]


def update_running_statistics(
    norm: InstanceNorm | nn.BatchNorm1d, mean: Tensor, variance: Tensor, momentum: float
) -> None:
    for running, latest in ((norm.running_mean, mean), (norm.running_var, variance)):
        assert running is not None
        running.lerp_(cast(latest, running.dtype), momentum)


class MessageNorm(nn.Module):
    """MsgNorm, s · ‖x‖ · msg / ‖msg‖: gives a message the length of its node's features."""

    def __init__(self, learn_scale: bool = False, device: torch.device | None = None) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(1, device=device), requires_grad=learn_scale)

    def reset_parameters(self) -> None:
        nn.init.ones_(self.scale)

    def forward(self, x: Tensor, msg: Tensor, p: float = 2.0) -> Tensor:
        length: Tensor = torch.linalg.vector_norm(x, p, dim=-1, keepdim=True)
        # In 16 bits the guard against a zero message would itself round to zero.
        wide = msg.to(torch.promote_types(msg.dtype, torch.float32))
        direction = nn.functional.normalize(wide, p=p, dim=-1).to(msg.dtype)
        return direction * (length * self.scale)

    def extra_repr(self) -> str:
        return f"learn_scale={self.scale.requires_grad}"


PER_GRAPH_NORMS = {"instance": InstanceNorm, "graph": GraphNorm}
NORMS = {"batch": nn.BatchNorm1d, "layer": nn.LayerNorm, **PER_GRAPH_NORMS}


def make_norm(name: str | None, channels: int) -> nn.Module | None:
    if not name or name == "none":
        return None
    if name not in NORMS:
        raise ValueError(f"norm must be one of {', '.join(NORMS)}, none, not {name!r}")
    return NORMS[name](channels)  # type: ignore[no-any-return]
