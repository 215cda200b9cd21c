"""Random graphs, and ways to compare two computations with all their gradients."""

import inspect
import os
import zlib
from typing import NamedTuple

import torch
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from torch.utils._pytree import tree_map_only

# Below, at and past a vector's 32 lanes.
channel_counts = st.sampled_from([1, 3, 7, 31, 32, 33, 64, 70])
seeds = st.integers(0, 2**31 - 1)


class Edges(NamedTuple):
    edge_index: torch.Tensor
    num_senders: int
    num_receivers: int

    @property
    def size(self):
        return self.num_senders, self.num_receivers

    @property
    def num_edges(self):
        return self.edge_index.shape[1]


@st.composite
def graphs(draw, bipartite=True, min_nodes=0):
    """With isolated nodes, repeated edges, self-loops, hubs at either end, or nothing at all."""
    node_counts = st.sampled_from([count for count in (9, 40, 2, 1, 0) if count >= min_nodes])
    senders = draw(node_counts)
    receivers = draw(node_counts) if bipartite and draw(st.booleans()) else senders
    edges = draw(st.sampled_from([30, 150, 5, 1300, 1, 0])) if senders and receivers else 0
    generator = torch.Generator().manual_seed(draw(seeds))
    ends = [torch.randint(max(n, 1), (edges,), generator=generator) for n in (senders, receivers)]
    for end in ends:
        if draw(st.booleans()):
            end[torch.rand(edges, generator=generator) < 0.9] = 0
    return Edges(torch.stack(ends), senders, receivers)


@st.composite
def batches(draw):
    """A `batch` vector that may be empty, unsorted, skip numbers, or hold graphs of one node."""
    sizes = draw(st.lists(st.sampled_from([5, 70, 1, 0, 2, 64, 200]), max_size=5))
    batch = torch.repeat_interleave(torch.tensor(sizes, dtype=torch.int64))
    if draw(st.booleans()):
        batch = batch[torch.randperm(len(batch), generator=torch.Generator().manual_seed(0))]
    return batch


def on_grid(*shape):
    """Multiples of 1/8: their sums are exact, so ties and ReLU's kink agree across precisions."""
    return (torch.randn(shape) * 8).round() / 8


def random_graph(nodes=30, edges=120):
    return torch.randint(nodes, (2, edges))


def is_interpreted():
    return os.environ.get("DEEPERGNN_BACKEND") == "triton" and not torch.cuda.is_available()


def given_for_each_backend(**strategies):
    """`given`, with fewer examples in Triton's interpreter, which differ from case to case."""

    def decorate(test):
        def run(**arguments):
            examples = 8 if is_interpreted() else settings.default.max_examples
            drawing = settings(max_examples=examples)(given(**strategies)(test))
            seed(zlib.crc32(repr(arguments).encode()))(drawing)(**arguments)

        run.__signature__ = inspect.signature(given(**strategies)(test))
        return run

    return decorate


def on(device, function):
    """The function, with its arguments moved to the device and its results moved back."""

    def move(target, values):
        return tree_map_only(torch.Tensor, lambda tensor: tensor.to(target), values)

    return lambda *args, **kwargs: move(
        "cpu", function(*move(device, args), **move(device, kwargs))
    )


def with_gradients(function, inputs, dtype=None, module=None):
    """The output, then the gradient of each float input and of the module's parameters."""
    leaves = {
        name: value.detach().to(dtype or value.dtype).requires_grad_()
        for name, value in inputs.items()
        if isinstance(value, torch.Tensor) and value.is_floating_point()
    }
    out = function(**{**inputs, **leaves})
    if module is not None:
        leaves |= {name: value for name, value in module.named_parameters() if value.requires_grad}
    upstream = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(out.dtype)
    grads = torch.autograd.grad(out, list(leaves.values()), upstream, materialize_grads=True)
    return {"out": out.detach(), **dict(zip(leaves, grads, strict=True))}


def assert_all_close(actual, expected, tolerance=2e-5):
    """Errors are measured against each tensor's largest value, or 1."""
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        assert wanted.isfinite().all(), name
        size = max(1.0, wanted.abs().max().item()) if wanted.numel() else 1.0
        torch.testing.assert_close(
            actual[name].double(),
            wanted.double(),
            rtol=0,
            atol=tolerance * size,
            msg=lambda text, name=name: f"{name}: {text}",
        )


def assert_matches_reference(function, inputs, tolerance=2e-5):
    """float32 takes the fused kernels, and float64 the reference."""
    fused, plain = (
        with_gradients(function, inputs, dtype) for dtype in (torch.float32, torch.float64)
    )
    assert_all_close(fused, plain, tolerance)


def randomise(module):
    """Move parameters off their starting values, which hide mistakes (γ = 1, β = 0, α = 1)."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(0.2 * torch.rand_like(parameter))
    return module
