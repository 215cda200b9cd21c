"""GraphNorm alone, forward and backward."""

from functools import partial

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn

import deepergnn as dg
from benchmarks.measuring import DEVICE, check_agreement, in_turns, outcome, table

ROWS, CHANNELS = 100_000, 256


def _compare(graphs: int, turns: int) -> list[object]:
    torch.manual_seed(0)
    torch.compiler.reset()
    x, upstream, copy = (torch.randn(ROWS, CHANNELS, device=DEVICE) for _ in range(3))
    x.requires_grad_()
    batch = torch.arange(ROWS, device=DEVICE) * graphs // ROWS

    def run(norm: nn.Module) -> Tensor:
        x.grad = None
        out = norm(x, batch, graphs)
        out.backward(upstream)
        return out

    norms = {
        "ours": dg.nn.GraphNorm(CHANNELS).to(DEVICE),
        "eager": pyg.GraphNorm(CHANNELS).to(DEVICE),
        "compiled": torch.compile(pyg.GraphNorm(CHANNELS).to(DEVICE)),
    }
    results = {name: outcome(run(norm), norm, x) for name, norm in norms.items()}
    for name in ("ours", "compiled"):
        check_agreement(name, results[name], results["eager"])
    jobs = {name: partial(run, norm) for name, norm in norms.items()}
    jobs["floor"] = lambda: (copy.copy_(x.detach()), torch.mul(x.detach(), upstream, out=copy))
    ours, eager, compiled, least = in_turns(jobs, turns).values()
    return [f"{graphs:,}", ours, eager.beside(ours), compiled.beside(ours), ours.over_floor(least)]


def main(quick: bool) -> None:
    header = ["Graphs", "deepergnn", "PyG", "PyG compiled", "Floor (one pass each way)"]
    rows = (_compare(graphs, 2 if quick else 5) for graphs in ((4000,) if quick else (4000, 1)))
    table(f"GraphNorm on {ROWS:,} × {CHANNELS}, forward and backward", header, rows)
