"""The same models from other libraries' layers, with our `state_dict` keys."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.utils import scatter

from benchmarks.measuring import DEVICE

_NORMS = {"batch": nn.BatchNorm1d, "layer": nn.LayerNorm}


class DeeperGCN(nn.Module):
    """res+ with a learned softmax, as in PyG's own example."""

    def __init__(
        self,
        in_channels: int | None,
        hidden: int,
        layers: int,
        out_channels: int,
        *,
        norm: str = "batch",
        mlp_layers: int = 1,
        dropout: float = 0.0,
        recompute: bool = False,
        conv: type[nn.Module] = pyg.GENConv,
        **options: Any,
    ) -> None:
        super().__init__()
        make_conv = partial(
            conv, hidden, hidden, norm=norm, num_layers=mlp_layers, bias=True, **options
        )
        self.dropout = dropout
        self.encoder = nn.Identity() if in_channels is None else nn.Linear(in_channels, hidden)
        self.layers = nn.ModuleList([pyg.DeepGCNLayer(make_conv(), block="plain")])
        for _ in range(layers - 1):
            parts = make_conv(), _NORMS[norm](hidden), nn.ReLU()
            self.layers.append(pyg.DeepGCNLayer(*parts, "res+", dropout, recompute))
        self.final_norm = _NORMS[norm](hidden)
        self.head = nn.Linear(hidden, out_channels)

    def forward(self, x: Tensor, graph: Any, edge_attr: Tensor | None = None) -> Tensor:
        x = self.encoder(x)
        for layer in self.layers:
            x = layer(x, graph, edge_attr)
        return self.head(functional.dropout(self.final_norm(x).relu(), self.dropout, self.training))


class Embedding(nn.Module):
    """`CategoricalEmbedding`: a single lookup, where OGB's encoders make one for each column."""

    def __init__(self, sizes: Sequence[int], channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(sum(sizes), channels))
        self.register_buffer("starts", torch.tensor([0, *sizes[:-1]]).cumsum(0), persistent=False)

    def forward(self, codes: Tensor) -> Tensor:
        return functional.embedding_bag(codes + self.starts, self.weight, mode="sum")


class MoleculeNet(DeeperGCN):
    """With a bond embedding in each layer, mean pooling, and no last ReLU."""

    def __init__(self, *sizes: Any, edge_categories: Sequence[int], **options: Any) -> None:
        super().__init__(*sizes, **options)
        for layer in self.layers:
            layer.conv.lin_edge = Embedding(edge_categories, layer.conv.out_channels)

    def forward(
        self, x: Tensor, edge_index: Tensor, edge_attr: Tensor, batch: Tensor, batch_size: int
    ) -> Tensor:
        for layer in self.layers:
            x = layer(x, edge_index, edge_attr)
        x = functional.dropout(self.final_norm(x), self.dropout, self.training)
        return self.head(pyg.global_mean_pool(x, batch, batch_size))


class GIN(nn.Module):
    """The GraphNorm paper's. PyG's GINConv cannot pass `batch` on, so the MLP is run here."""

    def __init__(self, _: None, hidden: int, layers: int, out_channels: int, pool: str) -> None:
        super().__init__()
        self.pool, self.layers = pool, nn.ModuleList()
        self.neighbours = [pyg.GINConv(nn.Identity()).to(DEVICE)]  # listed, to have no state_dict
        for _ in range(layers):
            stages = nn.Linear(hidden, hidden), pyg.GraphNorm(hidden), nn.ReLU()
            conv = pyg.GINConv(nn.Sequential(*stages, nn.Linear(hidden, hidden)))
            self.layers.append(nn.ModuleDict({"conv": conv, "norm": pyg.GraphNorm(hidden)}))
        self.head = nn.Linear(hidden, out_channels)

    def forward(
        self, x: Tensor, edge_index: Tensor, edge_attr: None, batch: Tensor, batch_size: int
    ) -> Tensor:
        for index, layer in enumerate(self.layers):
            first, norm, _, second = layer.conv.nn
            h = first(self.neighbours[0](x, edge_index))
            h = layer.norm(second(norm(h, batch, batch_size).relu()), batch, batch_size).relu()
            x = x + h if index else h
        return self.head(scatter(x, batch, 0, batch_size, self.pool))


class _SymmetricProduct(torch.autograd.Function):
    """Spares PyTorch from transposing the matrix in every backward pass."""

    @staticmethod
    def forward(ctx: Any, adjacency: Tensor, x: Tensor) -> Tensor:
        ctx.adjacency = adjacency
        return adjacency @ x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, ctx.adjacency @ grad


class FactorisedConv(pyg.GENConv):
    """With no edge features, softmax is a quotient of two sparse products."""

    def forward(self, x: Tensor, adjacency: Tensor, edge_attr: None) -> Tensor:
        messages = x.relu() + self.eps
        weights = (self.aggr_module.t * messages).exp()
        total = _SymmetricProduct.apply(adjacency, weights).clamp(min=1e-30)
        return self.mlp(x + _SymmetricProduct.apply(adjacency, weights * messages) / total)


def sparse_adjacency(edge_index: Tensor, nodes: int) -> Tensor:
    ones = torch.ones(edge_index.shape[1], device=edge_index.device)
    matrix = torch.sparse_coo_tensor(edge_index, ones, (nodes, nodes), check_invariants=True)
    csr = matrix.coalesce().to_sparse_csr()
    indices = csr.crow_indices().int(), csr.col_indices().int()
    return torch.sparse_csr_tensor(*indices, csr.values(), csr.shape, check_invariants=True)


def import_dgl() -> Any:
    os.environ.setdefault("DGLBACKEND", "pytorch")
    try:
        import dgl
    except ImportError:
        return None
    return dgl


class DglConv(pyg.GENConv):
    def forward(self, x: Tensor, graph: Any, edge_attr: Tensor | None) -> Tensor:
        ops = import_dgl().ops
        if edge_attr is None:
            messages = ops.copy_u(graph, x.relu() + self.eps)
        else:
            messages = ops.u_add_e(graph, x, self.lin_edge(edge_attr)).relu() + self.eps
        weights = ops.edge_softmax(graph, messages * self.aggr_module.t)
        return self.mlp(x + ops.copy_e_sum(graph, weights * messages))
