"""The generalised graph convolution of DeeperGCN (Li et al. 2020)."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from deepergnn.graph import Graph
from deepergnn.nn.aggregator_choice import AggregatorChoice, Numbers
from deepergnn.nn.aggregators import aggregate_with
from deepergnn.nn.convolution import Convolution, Features, Size, sparse_features
from deepergnn.nn.encoders import CategoricalEmbedding, edge_options
from deepergnn.nn.fusion import run_mlp
from deepergnn.nn.linear import Linear, make_linear
from deepergnn.nn.norms import MessageNorm, make_norm
from deepergnn.ops.groups import GraphOfRow


def _make_mlp(widths: Sequence[int], norm: str | None, bias: bool) -> nn.Sequential:
    """Laid out as PyG's, idle dropout included, so that the `state_dict` keys agree."""
    layers: list[nn.Module | None] = []
    for inputs, outputs in pairwise(widths[:-1]):
        layers += [
            Linear(inputs, outputs, bias),
            make_norm(norm, outputs),
            nn.ReLU(),
            nn.Dropout(0),
        ]
    layers.append(Linear(widths[-2], widths[-1], bias))
    return nn.Sequential(*(layer for layer in layers if layer is not None))


class GENConv(Convolution):
    """MLP(x[v] + aggregate(ReLU(x[u] + e) + eps over the edges u → v)).

    Args:
        in_channels: A width, a pair (senders, receivers), or -1 to take it from the first input.
        out_channels: The width of the messages and of the result.
        aggr: An aggregator's name or module, or a list of them, joined by `lin_aggr_out`.
        t: Softmax's inverse temperature, learned if `learn_t`.
        p: The power mean's exponent, learned if `learn_p`.
        msg_norm: Whether MsgNorm rescales the aggregate; `learn_msg_scale` learns its s.
        norm: The norm between the MLP's layers.
        num_layers: The MLP's Linear layers, `expansion` times as wide inside.
        edge_dim: The columns of float edge features. Unless it is `out_channels`, a Linear encodes
            them.
        y: The degree's exponent in `softmax_sum` and `powermean_sum`, learned if `learn_y`.
        per_channel: Whether a learned t or p has a value for each channel.
        clamp_min: With `clamp_max`, PyG's bounds for the power mean.
        update: `add` sums a node and its aggregate; `concat` gives each its own weights.
        edge_categories: For integer edge features, how many categories each column has.
        **kwargs: PyG's `aggr_kwargs`, `flow`, `node_dim` and `decomposed_layers`.
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        aggr: AggregatorChoice = "softmax",
        t: float = 1.0,
        learn_t: bool = False,
        p: float = 1.0,
        learn_p: bool = False,
        msg_norm: bool = False,
        learn_msg_scale: bool = False,
        norm: str | None = "batch",
        num_layers: int = 2,
        expansion: int = 2,
        eps: float = 1e-7,
        bias: bool = False,
        edge_dim: int | None = None,
        *,
        y: float = 0.5,
        learn_y: bool = False,
        per_channel: bool = False,
        clamp_min: float | None = None,
        clamp_max: float | None = None,
        update: str = "add",
        edge_categories: Sequence[int] | None = None,
        **kwargs: Any,
    ) -> None:
        numbers = Numbers(
            t=t,
            learn_t=learn_t,
            p=p,
            learn_p=learn_p,
            y=y,
            learn_y=learn_y,
            channels=out_channels if per_channel else 1,
            clamp_min=clamp_min,
            clamp_max=clamp_max,
        )
        super().__init__(aggr, numbers, **kwargs)
        if update not in ("add", "concat"):
            raise ValueError(f"update must be add or concat, not {update!r}")
        if edge_dim is not None and edge_categories is not None:
            raise ValueError("give edge_dim or edge_categories, not both")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.eps, self.concatenates = eps, update == "concat"

        def project(width: int | None) -> Linear | None:
            unchanged = width is None or width == out_channels
            return None if unchanged else make_linear(width or 0, out_channels, bias)

        widths = in_channels if isinstance(in_channels, Sequence) else (in_channels, in_channels)
        widen = getattr(self.aggr_module, "get_out_channels", lambda channels: channels)
        mlp_widths = [out_channels * expansion] * (num_layers - 1)
        mlp_input = out_channels * (2 if self.concatenates else 1)
        # As in PyG, a part that is not needed is not an attribute.
        parts = {
            "lin_src": project(widths[0]),
            "lin_edge": project(edge_dim)
            if edge_categories is None
            else CategoricalEmbedding(edge_categories, out_channels),
            "lin_aggr_out": project(widen(out_channels)),
            "lin_dst": project(widths[1]),
            "mlp": _make_mlp([mlp_input, *mlp_widths, out_channels], norm, bias),
            "msg_norm": MessageNorm(learn_msg_scale) if msg_norm else None,
        }
        for name, part in parts.items():
            if part is not None:
                self.add_module(name, part)

    def forward(
        self,
        x: Features,
        edge_index: Graph | Tensor,
        edge_attr: Tensor | None = None,
        size: Size = None,
        *,
        batch: GraphOfRow = None,
        _residual: Tensor | None = None,
    ) -> Tensor:
        """`x` may be a pair (senders, receivers). `batch` serves a per-graph norm in the MLP."""
        parts: dict[str, Any] = self._modules
        sending, receiving, graph = self._resolve(x, edge_index, size)
        if "lin_src" in parts:
            sending = parts["lin_src"](sending)
        if sending.shape[-1] != self.out_channels:
            raise ValueError(
                f"x has {sending.shape[-1]} channels, but the layer expects {self.out_channels}"
            )
        edges = edge_options(parts.get("lin_edge"), sparse_features(edge_index, edge_attr))
        adds_in_kernel = receiving is sending and not (
            self.concatenates
            or any(name in parts for name in ("lin_aggr_out", "lin_dst", "msg_norm"))
        )
        out = aggregate_with(
            self.aggr_module, sending, graph, adds_in_kernel, eps=self.eps, **edges
        )
        if not adds_in_kernel:
            out = self._update(out, sending, receiving)
        return run_mlp(parts["mlp"], out, batch, _residual)

    def _update(self, aggregated: Tensor, sending: Tensor, receiving: Tensor | None) -> Tensor:
        parts: dict[str, Any] = self._modules
        if "lin_aggr_out" in parts:
            aggregated = parts["lin_aggr_out"](aggregated)
        if "msg_norm" in parts:
            aggregated = parts["msg_norm"](sending if receiving is None else receiving, aggregated)
        if receiving is None:
            if self.concatenates:
                raise ValueError("update='concat' needs the receivers' features")
            return aggregated
        own = parts["lin_dst"](receiving) if "lin_dst" in parts else receiving
        return torch.cat([own, aggregated], dim=-1) if self.concatenates else aggregated + own

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, aggr={self.aggr})"
