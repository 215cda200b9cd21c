"""One GENConv, forward and backward."""

from collections.abc import Iterator
from functools import partial

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn

import deepergnn as dg
from benchmarks import workloads
from benchmarks.measuring import DEVICE, check_agreement, in_turns, outcome, table


def _compare(workload: workloads.Workload, edge_dim: int | None) -> list[object]:
    torch.manual_seed(0)
    torch.compiler.reset()
    edge_index, (_, _, nodes, channels) = workload.edge_index.to(DEVICE), workload
    options = {"learn_t": True, "num_layers": 1, "edge_dim": edge_dim}
    ours, theirs = (
        library.GENConv(channels, channels, **options).to(DEVICE) for library in (dg.nn, pyg)
    )
    ours.load_state_dict(theirs.state_dict())
    x, upstream = (torch.randn(nodes, channels, device=DEVICE) for _ in range(2))
    x.requires_grad_()
    edge_attr = torch.rand(edge_index.shape[1], edge_dim, device=DEVICE) if edge_dim else None

    def run(conv: nn.Module, graph: dg.Graph | Tensor) -> Tensor:
        x.grad = None
        conv.zero_grad()
        out = conv(x, graph, edge_attr)
        out.backward(upstream)
        return out

    jobs = {
        "eager": partial(run, theirs, edge_index),
        "compiled": partial(run, torch.compile(theirs), edge_index),
        "ours": partial(run, ours, dg.Graph(edge_index, nodes)),
    }
    results = {
        name: outcome(job(), ours if name == "ours" else theirs, x) for name, job in jobs.items()
    }
    for name in ("ours", "compiled"):
        check_agreement(name, results[name], results["eager"])
    times = in_turns(jobs)
    peers = (times[name].beside(times["ours"]) for name in ("eager", "compiled"))
    return [workload, edge_dim or "none", times["ours"], *peers]


def _rows(quick: bool) -> Iterator[list[object]]:
    for make in (workloads.arxiv, workloads.proteins_part, workloads.tolokers, workloads.molecules):
        if quick and make is workloads.arxiv:
            continue
        workload = workloads.unless_missing(make)
        for edge_dim in (None, 8) if workload else ():
            yield _compare(workload, edge_dim)


def main(quick: bool) -> None:
    header = ["Graph (nodes; edges; channels)", "Edge features", "deepergnn", "PyG", "PyG compiled"]
    table("One GENConv, forward and backward", header, _rows(quick))
