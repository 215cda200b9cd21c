"""Our layers take PyG's arguments and `state_dict`, and give its outputs and gradients."""

import inspect

import pytest
import torch
import torch_geometric.nn as pyg
from hypothesis import given
from torch import nn
from torch_geometric import EdgeIndex
from torch_geometric.utils import coalesce, to_torch_coo_tensor

import deepergnn as dg
from tests.support import (
    assert_all_close,
    batches,
    graphs,
    random_graph,
    randomise,
    seeds,
    with_gradients,
)

PYG_CLAMPS = {"clamp_min": 1e-4, "clamp_max": 100.0}


def pair(make):
    """PyG's layer and ours, each having loaded the other's weights."""
    theirs, ours = randomise(make(pyg)), make(dg.nn)
    ours.load_state_dict(theirs.state_dict())
    theirs.load_state_dict(ours.state_dict())
    assert list(ours.state_dict()) == list(theirs.state_dict())
    return theirs, ours


def assert_same(make, call, inputs, tolerance=1e-4):
    """Ours runs fused in float32, and PyG in float64."""
    theirs, ours = pair(make)
    expected = with_gradients(
        lambda **given: call(theirs, **given), inputs, torch.float64, theirs.double()
    )
    actual = with_gradients(lambda **given: call(ours, **given), inputs, module=ours)
    assert_all_close(actual, expected, tolerance)
    assert_all_close(dict(ours.named_buffers()), dict(theirs.named_buffers()))


def mlp(channels):
    return nn.Sequential(nn.Linear(channels, 9), nn.LayerNorm(9), nn.ReLU(), nn.Linear(9, 4))


@pytest.mark.parametrize(
    "name",
    [
        *("GENConv", "DeepGCNLayer", "MessageNorm", "GraphNorm", "InstanceNorm"),
        *("GINConv", "GINEConv", "GCNConv", "SoftmaxAggregation", "PowerMeanAggregation"),
    ],
)
def test_arguments_and_defaults(name):
    def positional(function):
        parameters = inspect.signature(function).parameters.values()
        listed = [(p.name, p.default) for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]
        return [(name, None if name in PYG_CLAMPS else default) for name, default in listed]

    theirs, ours = getattr(pyg, name), getattr(dg.nn, name)
    assert positional(ours.__init__) == positional(theirs.__init__)
    if name != "DeepGCNLayer":
        assert positional(ours.forward) == positional(theirs.forward)


@pytest.mark.parametrize(
    ("in_channels", "options"),
    [
        (7, {}),
        (7, {"aggr": "add", "bias": True, "edge_dim": 3}),
        (7, {"aggr": "mean", "edge_dim": 7, "num_layers": 1}),
        (5, {"aggr": "max", "edge_dim": 3, "norm": None}),
        (7, {"aggr": "min", "num_layers": 3, "expansion": 3}),
        (7, {"aggr": "softmax_sg", "t": 0.1}),
        (7, {"learn_t": True, "t": 2.0, "msg_norm": True, "learn_msg_scale": True, "eps": 1e-3}),
        (7, {"aggr_kwargs": {"learn": True, "channels": 7}}),
        (7, {"aggr": "power"}),
        (7, {"aggr": "powermean", "aggr_kwargs": {"p": 2.0, "learn": True, **PYG_CLAMPS}}),
        (7, {"aggr": "powermean", "aggr_kwargs": {"p": -1.0, "clamp_min": 0.3, "clamp_max": 2.0}}),
        (7, {"aggr": ["sum", "max", "softmax"], "bias": True}),
        (7, {"flow": "target_to_source", "decomposed_layers": 1}),
    ],
)
@given(edges=graphs(bipartite=False), seed=seeds)
def test_gen_conv(in_channels, options, edges, seed):
    torch.manual_seed(seed)
    inputs = {"x": torch.randn(edges.num_senders, in_channels)}
    if "edge_dim" in options:
        inputs["edge_attr"] = torch.randn(edges.num_edges, options["edge_dim"])
    assert_same(
        lambda library: library.GENConv(in_channels, 7, **{"norm": "layer", **options}),
        lambda conv, **given: conv(edge_index=edges.edge_index, **given),
        inputs,
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda library: library.GENConv((5, 6), 7, norm="layer"),
        lambda library: library.GENConv((5, 5), 5, norm="layer", aggr=pyg.aggr.StdAggregation()),
        lambda library: library.GINConv(mlp(5), 0.3, train_eps=True),
    ],
)
@pytest.mark.parametrize("with_receivers", [True, False])
def test_bipartite(make, with_receivers):
    edge_index = torch.stack([torch.randint(30, (99,)), torch.randint(11, (99,))])
    inputs = {"x": torch.randn(30, 5)}
    if with_receivers:
        inputs["other"] = torch.randn(12, getattr(make(pyg), "in_channels", (5, 5))[1])
    assert_same(
        make, lambda conv, x, other=None: conv((x, other), edge_index, size=(30, 12)), inputs
    )


@pytest.mark.parametrize(
    ("make", "edge_shape"),
    [
        (lambda library: library.GINConv(mlp(5)), None),
        (lambda library: library.GINConv(mlp(5), 0.5, aggr="mean"), None),
        (lambda library: library.GINConv(mlp(5), train_eps=True), None),
        (lambda library: library.GINEConv(mlp(5)), (5,)),
        (lambda library: library.GINEConv(mlp(5), train_eps=True, edge_dim=3), (3,)),
        (lambda library: library.GCNConv(5, 6), None),
        (lambda library: library.GCNConv(5, 6, improved=True, bias=False), None),
        (lambda library: library.GCNConv(5, 6, add_self_loops=False), None),
        (lambda library: library.GCNConv(5, 6, aggr="mean"), None),
        (lambda library: library.GCNConv(5, 6, improved=True), ()),
        (lambda library: library.GCNConv(5, 6, normalize=False), ()),
    ],
)
@given(edges=graphs(bipartite=False), seed=seeds)
def test_gin_and_gcn(make, edge_shape, edges, seed):
    torch.manual_seed(seed)
    inputs = {"x": torch.randn(edges.num_senders, 5)}
    if edge_shape is not None:
        inputs["features"] = 0.1 + torch.rand(edges.num_edges, *edge_shape)
    assert_same(make, lambda conv, x, **rest: conv(x, edges.edge_index, *rest.values()), inputs)


CONVOLUTIONS = [
    lambda library: library.GENConv(5, 5, norm="layer"),
    lambda library: library.GINConv(mlp(5)),
    lambda library: library.GCNConv(5, 6),
]


@pytest.mark.parametrize("make", CONVOLUTIONS)
@pytest.mark.parametrize("layout", ["edge index", torch.sparse_coo, torch.sparse_csr])
def test_other_forms_of_graph(make, layout):
    edge_index = coalesce(random_graph())
    weights = 0.5 + torch.rand(edge_index.shape[1])

    def call(conv, x):
        if layout == "edge index":
            return conv(x, EdgeIndex(edge_index, sparse_size=(30, 30)).sort_by("col")[0])
        adjacency = to_torch_coo_tensor(edge_index, weights.to(x.dtype), size=30)
        return conv(x, adjacency if layout == torch.sparse_coo else adjacency.to_sparse_csr())

    assert_same(make, call, {"x": torch.randn(30, 5)})


def test_a_sparse_adjacency_of_vectors_and_one_in_columns():
    edge_index = coalesce(random_graph())
    x, edge_attr = torch.randn(30, 5), torch.randn(edge_index.shape[1], 3)
    conv = dg.nn.GENConv(5, 5, edge_dim=3, norm="layer")
    vectors = to_torch_coo_tensor(edge_index.flip(0), edge_attr, size=30)
    torch.testing.assert_close(conv(x, vectors), conv(x, edge_index, edge_attr))
    columns = to_torch_coo_tensor(edge_index.flip(0), size=30).to_sparse_csc()
    torch.testing.assert_close(conv(x, columns), conv(x, edge_index))


@pytest.mark.parametrize("make", CONVOLUTIONS)
def test_several_signals_on_one_graph(make):
    edge_index = random_graph()
    assert_same(make, lambda conv, x: conv(x, edge_index), {"x": torch.randn(2, 30, 5)})


def test_a_cached_gcn_keeps_its_first_graph():
    first, second = random_graph(), random_graph()
    assert_same(
        lambda library: library.GCNConv(5, 6, cached=True),
        lambda conv, x: conv(x, first) * conv(x, second),
        {"x": torch.randn(30, 5)},
    )


@pytest.mark.parametrize("name", ["GENConv", "GCNConv"])
def test_widths_found_on_first_use(name):
    x, edge_index = torch.randn(30, 5), random_graph()
    theirs, ours, unused = (getattr(library, name)(-1, 7) for library in (pyg, dg.nn, dg.nn))
    assert ours(x, edge_index).shape == theirs(x, edge_index).shape
    unused.load_state_dict(theirs.state_dict())
    torch.testing.assert_close(unused(x, edge_index), theirs(x, edge_index))


@pytest.mark.parametrize(
    "make",
    [
        lambda library: library.GraphNorm(7, eps=1e-2),
        lambda library: library.InstanceNorm(7, eps=1e-2),
        lambda library: library.InstanceNorm(7, 1e-2, 0.3, affine=True, track_running_stats=True),
    ],
)
@given(batch=batches().filter(len), seed=seeds)
def test_norms_in_training_and_then_evaluation(make, batch, seed):
    torch.manual_seed(seed)
    inputs = {"x": 1 + torch.randn(len(batch), 7)}

    def call(norm, x):
        trained = norm(x, batch)
        for name, buffer in norm.named_buffers():  # PyG leaves its running statistics in the graph
            setattr(norm, name, buffer.detach())
        return trained + norm.eval()(2 * x, batch)

    assert_same(make, call, inputs)


@pytest.mark.parametrize("block", ["res+", "res", "dense", "plain"])
@pytest.mark.parametrize(
    "parts",
    [
        lambda: (nn.BatchNorm1d(6), nn.ReLU()),
        lambda: (nn.BatchNorm1d(6, momentum=None, affine=False), nn.ReLU(inplace=True)),
        lambda: (nn.BatchNorm1d(6, track_running_stats=False), torch.tanh),
        lambda: (pyg.BatchNorm(6), None),
        lambda: (nn.LayerNorm(6), nn.PReLU()),
        lambda: (None, nn.ReLU()),
        lambda: (None, None),
    ],
)
def test_blocks(block, parts):
    edge_index = random_graph()

    def call(layer, x, edge_attr):
        return layer(x, edge_index, edge_attr) + layer.eval()(x, edge_index, edge_attr=edge_attr)

    assert_same(
        lambda library: library.DeepGCNLayer(library.GENConv(6, 6, edge_dim=3), *parts(), block),
        call,
        {"x": torch.randn(30, 6), "edge_attr": torch.randn(120, 3)},
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda library: library.SoftmaxAggregation(0.5, learn=True),
        lambda library: library.SoftmaxAggregation(semi_grad=True),
        lambda library: library.PowerMeanAggregation(2.0, learn=True, **PYG_CLAMPS),
    ],
)
@pytest.mark.parametrize(
    ("shape", "where"),
    [
        ((6, 4), {}),
        ((6, 4), {"index": torch.tensor([3, 0, 0, 3, 1, 0]), "dim_size": 5}),
        ((6, 4), {"index": torch.tensor([0, 0, 2, 2, 2, 2]), "ptr": torch.tensor([0, 2, 2, 6])}),
        ((2, 6, 4), {"index": torch.tensor([0, 0, 1, 1, 1, 0])}),
        ((6, 2, 4), {"index": torch.tensor([0, 0, 1, 1, 1, 0]), "dim": 0}),
    ],
)
def test_aggregators_alone(make, shape, where):
    assert_same(make, lambda module, x: module(x, **where), {"x": 3 * torch.randn(shape)})


def test_groups_given_by_ptr_alone():
    x, module = torch.randn(6, 4), dg.nn.SoftmaxAggregation()
    by_index = module(x, torch.tensor([0, 0, 2, 2, 2, 2]))
    assert torch.equal(module(x, ptr=torch.tensor([0, 2, 2, 6])), by_index)


def test_inside_pygs_sequential():
    edge_index, batch = random_graph(), torch.arange(30) // 10

    def make(library):
        layers = [
            (library.GCNConv(5, 6), "x, edge_index -> x"),
            (library.GraphNorm(6), "x, batch -> x"),
            nn.ReLU(inplace=True),
            (library.GENConv(6, 6), "x, edge_index -> x"),
            (library.SoftmaxAggregation(learn=True), "x, batch -> x"),
        ]
        return pyg.Sequential("x, edge_index, batch", layers)

    assert_same(make, lambda model, x: model(x, edge_index, batch), {"x": torch.randn(30, 5)})
