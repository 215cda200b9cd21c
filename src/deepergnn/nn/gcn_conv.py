"""The graph convolution of Kipf and Welling (2017)."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from deepergnn.graph import Graph
from deepergnn.nn.aggregator_choice import Numbers
from deepergnn.nn.aggregators import aggregate_with
from deepergnn.nn.convolution import Convolution, sparse_weights
from deepergnn.nn.linear import make_linear
from deepergnn.ops.aggregation import aggregate
from deepergnn.ops.dispatch import is_plain_eager, working_dtype
from deepergnn.ops.edge_features import weights_of
from deepergnn.ops.structure import is_sparse


class _Propagation(NamedTuple):
    """D^-½ (A + loops) D^-½ as a weight for each edge and, if loops are added, each node."""

    edge_weights: Tensor
    loop_weights: Tensor | None


# Shared by all the layers that see one unweighted graph.
_unweighted: WeakKeyDictionary[Graph, dict[Any, _Propagation]] = WeakKeyDictionary()


def _normalise(graph: Graph, weights: Tensor, fill: float | None, merge: bool) -> _Propagation:
    """Adds a loop of weight `fill` to each node. With `merge`, a given loop takes its place."""
    senders, receivers = graph.edge_index
    nodes = graph.num_nodes
    loops = weights.new_full((nodes + 1,), fill or 0.0)
    if fill is not None and merge:
        is_loop = senders == receivers
        loops = loops.index_put((torch.where(is_loop, senders, nodes),), weights)
        weights = torch.where(is_loop, 0, weights)
    # Unlike `index_add` on a GPU, this adds in a fixed order.
    ones = weights.new_ones(nodes, 1)
    summed = aggregate(ones, graph, edge_weight=weights, aggr="sum", relu=False, eps=0)
    degrees = loops[:nodes] + summed[:, 0]
    factors = torch.where(degrees == 0, 1, degrees).rsqrt() * (degrees != 0)
    loop_weights = None if fill is None else loops[:nodes] * factors.square()
    return _Propagation(factors[senders] * weights * factors[receivers], loop_weights)


class GCNConv(Convolution):
    """D^-½ (A + I) D^-½ · x · W + b.

    Args:
        in_channels: A width, or -1 to take it from the first input.
        improved: Gives added self-loops a weight of 2; as in PyG, only on a weighted graph.
        cached: Keeps the first call's normalised graph for all later calls.
        add_self_loops: By default, whenever `normalize` is set.
        normalize: Whether to divide by the square roots of the degrees.
        **kwargs: PyG's `aggr`, `aggr_kwargs`, `flow`, `node_dim` and `decomposed_layers`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        improved: bool = False,
        cached: bool = False,
        add_self_loops: bool | None = None,
        normalize: bool = True,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(kwargs.pop("aggr", "add"), Numbers(), **kwargs)
        if add_self_loops and not normalize:
            raise ValueError("add_self_loops needs normalize")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.improved, self.cached, self.normalize = improved, cached, normalize
        self.add_self_loops = normalize if add_self_loops is None else add_self_loops
        self._cache: tuple[Graph, _Propagation] | None = None
        self.lin = make_linear(in_channels, out_channels, bias=False, glorot=True)
        self.register_parameter("bias", nn.Parameter(torch.zeros(out_channels)) if bias else None)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._cache = None
        if isinstance(self.bias, Tensor):
            nn.init.zeros_(self.bias)

    def forward(
        self, x: Tensor, edge_index: Graph | Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        if not isinstance(x, Tensor):
            raise ValueError("GCNConv takes no bipartite input; GENConv and GINConv do")
        loop_weights = None
        if self._cache is not None:
            graph, (edge_weight, loop_weights) = self._cache
        else:
            graph, sparse = self._resolve(x, edge_index, None)[2], is_sparse(edge_index)
            edge_weight = sparse_weights(edge_index) if sparse else edge_weight
            if self.normalize:
                graph, propagation = self._propagation(graph, edge_weight, sparse, working_dtype(x))
                self._cache = (graph, propagation) if self.cached else None
                edge_weight, loop_weights = propagation
        x = self.lin(x)
        out = aggregate_with(self.aggr_module, x, graph, edge_weight=edge_weight, relu=False, eps=0)
        if loop_weights is not None:
            out = torch.addcmul(out, loop_weights[:, None].to(x.dtype), x)
        return out + self.bias if isinstance(self.bias, Tensor) else out

    def _propagation(
        self, graph: Graph, weights: Tensor | None, sparse: bool, dtype: torch.dtype
    ) -> tuple[Graph, _Propagation]:
        fill = (
            (2.0 if self.improved and weights is not None else 1.0) if self.add_self_loops else None
        )
        if weights is not None:
            column = weights_of(weights, graph.num_edges, dtype).features
            assert column is not None
            propagation = _normalise(graph, column[:, 0], fill, merge=not sparse)
        else:
            known = _unweighted.setdefault(graph, {}) if is_plain_eager() else {}
            key = (fill, dtype, is_plain_eager() and torch.is_inference_mode_enabled())
            if key not in known:
                ones = torch.ones(graph.num_edges, dtype=dtype, device=graph.device)
                known[key] = _normalise(graph, ones, fill, merge=True)
            propagation = known[key]
        if propagation.loop_weights is None or self.aggr in ("add", "sum"):
            return graph, propagation
        return _with_loops_as_edges(graph, *propagation)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels})"


def _with_loops_as_edges(
    graph: Graph, edge_weights: Tensor, loop_weights: Any
) -> tuple[Graph, _Propagation]:
    """Only a sum can add the loops afterwards."""
    edge_index = graph.edge_index
    is_loop = edge_index[0] == edge_index[1]
    loop_weights = loop_weights.index_add(0, edge_index[0], edge_weights * is_loop)
    others = (~is_loop).nonzero()[:, 0]
    loops = torch.arange(graph.num_nodes, device=graph.device).expand(2, -1)
    graph = Graph(torch.cat([edge_index[:, others], loops], dim=1), graph.num_nodes)
    return graph, _Propagation(torch.cat([edge_weights[others], loop_weights]), None)
