"""Speed up a PyG model with one line, and time a training pass before and after."""

import time

import torch
from torch import nn
from torch_geometric.nn import DeepGCNLayer, GENConv, Sequential

import deepergnn as dg

NODES, EDGES, CHANNELS = 5_000, 100_000, 64

torch.manual_seed(0)
x, edge_index = torch.randn(NODES, CHANNELS), torch.randint(NODES, (2, EDGES))
blocks = [
    DeepGCNLayer(GENConv(CHANNELS, CHANNELS, learn_t=True), nn.LayerNorm(CHANNELS), nn.ReLU())
    for _ in range(3)
]
model = Sequential("x, edge_index", [(block, "x, edge_index -> x") for block in blocks])


def timed_pass() -> tuple[torch.Tensor, float]:
    model(x, edge_index).square().mean().backward()  # the first pass may compile kernels
    start = time.perf_counter()
    out = model(x, edge_index)
    out.square().mean().backward()
    return out, time.perf_counter() - start


before, pyg_seconds = timed_pass()
dg.accelerate(model)
after, our_seconds = timed_pass()

print(f"PyG: {pyg_seconds * 1e3:.0f} ms")
print(f"deepergnn: {our_seconds * 1e3:.0f} ms")
print(f"largest difference: {(after - before).abs().max():.1e}")
