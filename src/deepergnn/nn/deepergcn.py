"""The whole DeeperGCN model (Li et al. 2020)."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from deepergnn.graph import Graph
from deepergnn.nn.block import BLOCKS, DeepGCNLayer
from deepergnn.nn.encoders import SharedEdgeEncoder
from deepergnn.nn.fusion import norm_act_dropout
from deepergnn.nn.gen_conv import GENConv
from deepergnn.nn.linear import make_linear
from deepergnn.nn.model import Model
from deepergnn.nn.norms import PER_GRAPH_NORMS, make_norm
from deepergnn.nn.replay import recomputed
from deepergnn.nn.reversible import Branch, ReversibleStack
from deepergnn.nn.virtual_node import VirtualNode, add_to_members
from deepergnn.ops.dispatch import cast
from deepergnn.ops.groups import Groups
from deepergnn.ops.normalisation import check_dropout


class _Layer(DeepGCNLayer):
    """A block that may hear from the virtual node just before its convolution."""

    exchange: VirtualNode | None

    def step(
        self,
        x: Tensor,
        state: Tensor | None,
        graph: Graph,
        edge_attr: Tensor | None,
        groups: Groups | None,
    ) -> tuple[Tensor, Tensor | None]:
        if self.exchange is None:
            return self(x, graph, edge_attr, batch=groups), state
        h, state = self.exchange(self._before(x, groups), state, groups)
        return self._after(x, h, groups, graph, edge_attr), state


class DeeperGCN(Model):
    """A Linear encoder, `num_layers` blocks of `GENConv`, and a Linear head.

    Args:
        in_channels: None leaves out the encoder: x is then `hidden_channels` wide already.
        out_channels: None leaves out the head; the attribute then gives the result's width.
        block: `res+`, `res`, `plain`, `dense`, or `reversible`, which keeps no activations.
        norm: `batch`, `layer`, `instance`, `graph` or `none`.
        mlp_layers: The Linear layers of each convolution.
        shared_edge_encoder: Edge features pass one Linear for all layers, then each layer's own.
        recompute: Keep one activation a layer, and run each layer again in the backward pass.
        virtual_node: Give each graph a node that is linked to all the others.
        final_activation: Whether the last norm is followed by a ReLU.
        pool: `sum`, `mean` or `max` gives one row a graph instead of one a node.

    The other arguments are those of `GENConv`.
    """

    def __init__(
        self,
        in_channels: int | None,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None,
        *,
        aggr: str | Sequence[str] = "softmax",
        t: float = 1.0,
        learn_t: bool = False,
        p: float = 1.0,
        learn_p: bool = False,
        y: float = 0.5,
        learn_y: bool = False,
        per_channel: bool = False,
        msg_norm: bool = False,
        learn_msg_scale: bool = False,
        update: str = "add",
        block: str = "res+",
        norm: str = "batch",
        mlp_layers: int = 1,
        dropout: float = 0.0,
        edge_dim: int | None = None,
        edge_categories: Sequence[int] | None = None,
        shared_edge_encoder: bool = False,
        recompute: bool = False,
        virtual_node: bool = False,
        final_activation: bool = True,
        pool: str | None = None,
    ) -> None:
        per_graph = virtual_node or norm in PER_GRAPH_NORMS
        has_edge_features = edge_dim is not None or edge_categories is not None
        super().__init__(hidden_channels, num_layers, pool, per_graph, has_edge_features)
        _check(block, hidden_channels, mlp_layers, dropout, virtual_node)
        make_conv = partial(
            GENConv,
            aggr=aggr,
            t=t,
            learn_t=learn_t,
            p=p,
            learn_p=learn_p,
            y=y,
            learn_y=learn_y,
            per_channel=per_channel,
            msg_norm=msg_norm,
            learn_msg_scale=learn_msg_scale,
            update=update,
            norm=norm,
            num_layers=mlp_layers,
            bias=True,
            edge_dim=edge_dim,
            edge_categories=edge_categories,
        )
        width, pre_activation = hidden_channels, block in ("res+", "reversible")
        self.dropout, self.recompute = dropout, recompute
        self.encoder = None if in_channels is None else make_linear(in_channels, width)
        self.virtual_start = nn.Parameter(torch.zeros(1, width)) if virtual_node else None
        self.layers = nn.ModuleList()
        self.reversible: ReversibleStack | None = None
        if block == "reversible":
            half = width // 2
            branches = [
                Branch(make_conv(half, half), make_norm(norm, half)) for _ in range(2 * num_layers)
            ]
            self.reversible = ReversibleStack(branches, dropout)
        for index in range(0 if block == "reversible" else num_layers):
            conv = make_conv(width * max(index, 1) if block == "dense" else width, width)
            if pre_activation and index == 0:
                layer = _Layer(conv, block="plain")
            else:
                activated = pre_activation or final_activation or index < num_layers - 1
                act, kind = nn.ReLU() if activated else None, block if index else "plain"
                layer = _Layer(conv, make_norm(norm, width), act, kind, dropout)
            layer.exchange = VirtualNode(width, norm, dropout) if virtual_node and index else None
            self.layers.append(layer)
        if shared_edge_encoder:
            self._share_edge_encoder(edge_dim)
        self._ends_with_norm = pre_activation
        self.final_norm = make_norm(norm, width) if pre_activation else None
        self.final_act = nn.ReLU() if pre_activation and final_activation else None
        self._add_head(width * num_layers if block == "dense" else width, out_channels)

    def _share_edge_encoder(self, edge_dim: int | None) -> None:
        if edge_dim is None:
            raise ValueError("a shared edge encoder needs numeric edge features")
        shared = make_linear(edge_dim, self.hidden_channels)
        for conv in [module for module in self.modules() if isinstance(module, GENConv)]:
            conv.lin_edge = SharedEdgeEncoder(shared, conv.out_channels)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.virtual_start is not None:
            nn.init.zeros_(self.virtual_start)

    def _embed(
        self, x: Tensor, graph: Graph, edge_attr: Tensor | None, groups: Groups | None
    ) -> Tensor:
        state, stream = None, x.dtype
        x = x if self.encoder is None else cast(self.encoder(x), stream)
        if self.virtual_start is not None and groups is not None:
            state = self.virtual_start.expand(groups.num_receivers, -1)
            x = add_to_members(x, state, groups)
        if self.reversible is not None:
            x = self.reversible.run(x, graph, edge_attr, groups)
        for layer in self.layers:
            assert isinstance(layer, _Layer)
            step = partial(recomputed, layer, layer.step) if self.recompute else layer.step
            x, state = step(x, state, graph, edge_attr, groups)
            x = cast(x, stream)  # Under autocast, a deep sum in 16 bits would lose its terms.
        if not self._ends_with_norm:
            return x
        dropout = self.dropout * self.training
        return norm_act_dropout(self.final_norm, self.final_act, dropout, x, groups)


def _check(block: str, width: int, mlp_layers: int, dropout: float, virtual_node: bool) -> None:
    if block not in (*BLOCKS, "reversible"):
        raise ValueError(f"block must be one of {', '.join(BLOCKS)}, reversible, not {block!r}")
    if mlp_layers < 1:
        raise ValueError(f"mlp_layers must be at least 1, not {mlp_layers}")
    check_dropout(dropout)
    if block == "reversible" and width % 2:
        raise ValueError(
            f"reversible blocks halve the channels, so need an even width, not {width}"
        )
    if virtual_node and block in ("reversible", "dense"):
        raise ValueError(f"a virtual node cannot be used with {block} blocks")
