"""The least that a step could take: its matrix products, and a plain neighbour sum each way."""

from collections.abc import Sequence

import torch
from torch import nn

import deepergnn as dg
from benchmarks.measuring import DEVICE, Job
from deepergnn.kernels.cpu.runtime.memory import empty, zeros
from deepergnn.kernels.spec import AggregationSpec, Operands
from deepergnn.ops.backends import kernels_for


def floor(model: nn.Module, graphs: Sequence[dg.Graph], channels: int, layers: int) -> Job:
    """One step on each graph. Products of edge features are left out, and write to warm memory."""
    linears = [
        module.weight.detach()
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear) and "lin_edge" not in name
    ]
    most_nodes = max(graph.num_nodes for graph in graphs)
    widths = {channels, *(width for weight in linears for width in weight.shape)}
    inputs = {width: empty(most_nodes, width).normal_().to(DEVICE) for width in widths}
    outputs = {width: zeros(most_nodes, width).to(DEVICE) for width in widths}
    aggregate = kernels_for(DEVICE).aggregate.aggregate

    def run() -> None:
        for graph in graphs:
            nodes = graph.num_nodes
            for weight in linears:
                wide_out, wide_in = weight.shape
                x, grad = inputs[wide_in][:nodes], inputs[wide_out][:nodes]
                torch.mm(x, weight.T, out=outputs[wide_out][:nodes])
                torch.mm(grad, weight, out=outputs[wide_in][:nodes])
                torch.mm(grad.T, x)
            operands = Operands(inputs[channels][:nodes])
            for adjacency in [graph.incoming, graph.outgoing] * layers:
                aggregate(operands, adjacency, AggregationSpec("sum"), keep=False)

    return run
