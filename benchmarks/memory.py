"""The peak memory of DeeperGCN's recipes, on generated graphs of the real sizes."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn import functional

import deepergnn as dg
from benchmarks.measuring import in_new_process, table
from benchmarks.workloads import skewed_graph

_FIXED_SOFTMAX = {"aggr": "softmax_sg", "t": 0.1, "dropout": 0.5}
_PROTEINS = {"learn_t": True, "norm": "layer", "mlp_layers": 2, "dropout": 0.1, "edge_dim": 8}
_ARXIV = {"nodes": 169_343, "edges": 2_484_942, "sizes": [128, 128, 28, 40], **_FIXED_SOFTMAX}
_PRODUCTS = {"sizes": [100, 128, 14, 47], **_FIXED_SOFTMAX}
RECIPES: dict[str, dict[str, Any]] = {
    "arxiv, 28 × 128, full batch": _ARXIV,
    "the same with recomputation": {**_ARXIV, "recompute": True},
    "proteins, 112 × 64, full batch, recomputation": {
        **{"nodes": 132_534, "edges": 79_122_504, "sizes": [8, 64, 112, 112]},
        **{"recompute": True, **_PROTEINS},
    },
    "products, 14 × 128, one of ten parts": {"nodes": 244_903, "edges": 1_482_000, **_PRODUCTS},
    "products, full-batch evaluation": {
        **{"nodes": 2_449_029, "edges": 126_167_308, "training": False, **_PRODUCTS}
    },
}


def one_step(
    nodes: int, edges: int, sizes: list[int], training: bool = True, **options: Any
) -> float:
    """The loss of one step, or of one evaluation. The caller keeps its `edge_index`."""
    torch.manual_seed(0)
    edge_index = skewed_graph(nodes, edges, 0.35, sort=False)
    graph, x = dg.Graph(edge_index, nodes), torch.randn(nodes, sizes[0])
    edge_attr = torch.rand(edges, options["edge_dim"]) if "edge_dim" in options else None
    model = dg.nn.DeeperGCN(*sizes, **options).train(training)
    with torch.set_grad_enabled(training):
        logits = model(x, graph, edge_attr)
        loss = functional.cross_entropy(logits, torch.randint(sizes[-1], (nodes,)))
    if training:
        loss.backward()
        torch.optim.Adam(model.parameters()).step()
    return loss.item()


def _rows(quick: bool) -> Iterator[list[object]]:
    for title, recipe in list(RECIPES.items())[: 2 if quick else None]:
        loss, gigabytes = in_new_process(one_step, **recipe)
        if not math.isfinite(loss):
            raise SystemExit(f"{title}: the loss is {loss}")
        size = f"{recipe['nodes']:,}; {recipe['edges']:,}"
        yield [title, size, f"{gigabytes:.1f} GB"]


def main(quick: bool) -> None:
    table("Peak memory of one step", ["Recipe", "Nodes; edges", "Peak"], _rows(quick))
