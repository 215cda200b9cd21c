"""The graph isomorphism convolution (Xu et al. 2019), and its form with edge features."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from deepergnn.graph import Graph
from deepergnn.nn.aggregator_choice import Numbers
from deepergnn.nn.aggregators import Aggregation, aggregate_with
from deepergnn.nn.convolution import Convolution, Features, Size, sparse_features, sparse_weights
from deepergnn.nn.encoders import CategoricalEmbedding, edge_options
from deepergnn.nn.fusion import run_mlp
from deepergnn.nn.linear import make_linear
from deepergnn.nn.modules import reset
from deepergnn.ops.backends import is_asynchronous
from deepergnn.ops.dispatch import is_plain_eager
from deepergnn.ops.groups import GraphOfRow


class _Isomorphism(Convolution):
    eps: Tensor

    def __init__(
        self, nn: Callable[..., Tensor], eps: float = 0.0, train_eps: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(kwargs.pop("aggr", "add"), Numbers(), **kwargs)
        self.nn, self.initial_eps = nn, eps
        if train_eps:
            self.eps = torch.nn.Parameter(torch.full((1,), float(eps)))
        else:
            self.register_buffer("eps", torch.full((1,), float(eps)))
        reset(nn)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        torch.nn.init.constant_(self.eps, self.initial_eps)

    def _convolve(
        self, x: Features, edges: Graph | Tensor, size: Size, batch: GraphOfRow, **message: Any
    ) -> Tensor:
        sending, receiving, graph = self._resolve(x, edges, size)
        readable = is_plain_eager() and self.eps.is_cpu and not is_asynchronous(self.eps.device)
        eps_is_zero = readable and not self.eps.requires_grad and not self.eps
        adds_in_kernel = (
            eps_is_zero and receiving is sending and isinstance(self.aggr_module, Aggregation)
        )
        out = aggregate_with(self.aggr_module, sending, graph, adds_in_kernel, eps=0.0, **message)
        if receiving is not None and not adds_in_kernel:
            if receiving.shape[-1] != out.shape[-1]:
                raise ValueError(
                    f"the receivers have {receiving.shape[-1]} channels, but their aggregated "
                    f"messages have {out.shape[-1]}"
                )
            out = torch.addcmul(out, 1 + self.eps, receiving)
        return run_mlp(self.nn, out, batch)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(nn={self.nn})"


class GINConv(_Isomorphism):
    """nn((1 + ε) · x[v] + Σ x[u] over the edges u → v).

    Args:
        nn: Any function of the rows. As in PyG, its parameters are reset.
        eps: ε, learned if `train_eps`.
        **kwargs: PyG's `aggr`, `aggr_kwargs`, `flow`, `node_dim` and `decomposed_layers`.
    """

    def forward(
        self,
        x: Features,
        edge_index: Graph | Tensor,
        size: Size = None,
        *,
        batch: GraphOfRow = None,
    ) -> Tensor:
        """`x` may be a pair (senders, receivers). `batch` serves per-graph norms in `nn`."""
        # PyG multiplies by a sparse adjacency only for these, and otherwise reads its pattern.
        weighted = self.aggr in ("add", "sum", "mean", "min", "max")
        weights = sparse_weights(edge_index) if weighted else None
        return self._convolve(x, edge_index, size, batch, relu=False, edge_weight=weights)


def _input_width(nn: Any) -> int:
    first = nn[0] if isinstance(nn, torch.nn.Sequential) else nn
    for name in ("in_features", "in_channels"):
        if hasattr(first, name):
            return int(getattr(first, name))
    raise ValueError("to encode edge features, nn must start with a layer that has in_features")


class GINEConv(_Isomorphism):
    """nn((1 + ε) · x[v] + Σ ReLU(x[u] + e) over the edges u → v), after Hu et al. (2020).

    Args:
        edge_dim: The columns of float edge features, for a Linear to encode.
        edge_categories: For integer edge features, how many categories each column has.

    The other arguments are those of `GINConv`.
    """

    def __init__(
        self,
        nn: Callable[..., Tensor],
        eps: float = 0.0,
        train_eps: bool = False,
        edge_dim: int | None = None,
        *,
        edge_categories: Sequence[int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(nn, eps, train_eps, **kwargs)
        if edge_dim is not None and edge_categories is not None:
            raise ValueError("give edge_dim or edge_categories, not both")
        self.lin: torch.nn.Module | None = None
        if edge_dim is not None:
            self.lin = make_linear(edge_dim, _input_width(nn))
        elif edge_categories is not None:
            self.lin = CategoricalEmbedding(edge_categories, _input_width(nn))

    def forward(
        self,
        x: Features,
        edge_index: Graph | Tensor,
        edge_attr: Tensor | None = None,
        size: Size = None,
        *,
        batch: GraphOfRow = None,
    ) -> Tensor:
        edge_attr = sparse_features(edge_index, edge_attr)
        if edge_attr is None:
            raise ValueError("GINEConv needs edge_attr; GINConv does without")
        return self._convolve(x, edge_index, size, batch, **edge_options(self.lin, edge_attr))
