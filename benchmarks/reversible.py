"""Very deep reversible models on a real graph: the drift of their gradients, and their loss."""

import copy
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

import deepergnn as dg
from benchmarks import workloads
from benchmarks.measuring import outcome, table

CHANNELS = 32


def _row(layers: int, steps: int) -> list[object]:
    torch.manual_seed(0)
    workload, x, labels = workloads.node_file("cora")
    graph = dg.Graph(workload.edge_index, workload.num_nodes)
    options = {"block": "reversible", "norm": "layer", "learn_t": True, "dropout": 0.1}
    model = dg.nn.DeeperGCN(x.shape[1], CHANNELS, layers, int(labels.max()) + 1, **options)

    def backward(network: nn.Module) -> Tensor:
        loss = functional.cross_entropy(network(x, graph), labels)
        loss.backward()
        return loss

    optimiser, losses = torch.optim.Adam(model.parameters(), 3e-3, fused=True), []
    for _ in range(steps):
        losses.append(backward(model).item())
        optimiser.step()
        optimiser.zero_grad()

    stored, grads = copy.deepcopy(model), []
    stored.reversible.keep_activations = True
    for network in (model, stored):
        torch.manual_seed(1)
        grads.append(outcome(backward(network), network)[1].double())
    drift = (grads[0] - grads[1]).norm() / grads[1].norm()
    constant = torch.special.entr(labels.bincount() / len(labels)).sum()
    history = " → ".join(f"{losses[step]:.3f}" for step in (0, steps // 2, -1))
    return [f"{layers:,}", steps, history, f"{constant:.3f}", f"{drift:.1e}"]


def main(quick: bool) -> None:
    plan = [(112, 10)] if quick else [(112, 25), (1001, 25)]
    rows = (workloads.unless_missing(partial(_row, *entry)) for entry in plan)
    header = ["Layers", "Steps", "Loss: first, middle, last", "Best constant", "Gradient drift"]
    table(f"Reversible models on Cora, {CHANNELS} channels", header, filter(None, rows))
