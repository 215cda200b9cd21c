"""Graphs and batches as callers pass them, and what bad ones say."""

import gc
import weakref

import pytest
import torch
from hypothesis import given

import deepergnn as dg
from deepergnn.ops.structure import as_graph
from tests.support import assert_all_close, batches, channel_counts, random_graph, with_gradients

X, EDGES = torch.ones(3, 4), torch.tensor([[0, 1], [1, 2]])


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
@given(batch=batches(), channels=channel_counts)
def test_pooling_equals_a_loop_over_graphs(reduce, batch, channels):
    def loop(x):
        function = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax}[reduce]
        rows = [x[batch == graph] for graph in range(6)]
        return torch.stack([function(part, 0) if len(part) else part.sum(0) for part in rows])

    inputs = {"x": torch.randn(len(batch), channels)}
    ours = with_gradients(lambda x: dg.ops.pool(x, batch, reduce, num_graphs=6), inputs)
    assert_all_close(ours, with_gradients(loop, inputs))


def test_an_edge_index_is_sorted_once_and_forgotten_with_its_tensor():
    edge_index = random_graph()
    graph = as_graph(edge_index, 30)
    assert as_graph(edge_index, 30) is graph
    assert as_graph(edge_index, 31) is not graph
    reference = weakref.ref(graph)
    del graph, edge_index
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("view", [lambda t: t, lambda t: t.numpy(), lambda t: t.data])
def test_changes_in_place_are_seen(view):
    x, edge_index, batch = (
        torch.tensor([[1.0], [2.0], [4.0]]),
        EDGES.clone(),
        torch.tensor([0, 0, 1]),
    )

    def results():
        summed = dg.ops.aggregate(x, edge_index, aggr="sum", eps=0)
        return summed.flatten().tolist(), dg.ops.pool(x, batch, "sum").flatten().tolist()

    assert results() == ([0, 1, 2], [3, 4])
    view(edge_index)[1, 0], view(batch)[1] = 2, 1
    assert results() == ([0, 0, 3], [1, 6])


def test_strided_inputs_and_gradients():
    x = torch.randn(8, 30).T[:, ::2].requires_grad_()
    edge_index, edge_attr = random_graph(), torch.randn(1, 4).expand(120, 4)
    packed = x.detach().contiguous().requires_grad_()
    dg.ops.aggregate(x, edge_index, edge_attr, aggr="softmax").sum().backward()
    dg.ops.aggregate(packed, edge_index, edge_attr.clone(), aggr="softmax").backward(
        torch.ones(30, 4)
    )
    assert torch.equal(x.grad, packed.grad)


def test_a_list_of_aggregators_is_concatenated():
    x, edge_index = torch.randn(30, 3), random_graph()
    parts = [dg.ops.aggregate(x, edge_index, aggr=name, t=2.0) for name in ("min", "softmax")]
    assert torch.equal(
        dg.ops.aggregate(x, edge_index, aggr=["min", "softmax"], t=2.0), torch.cat(parts, 1)
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"graph": torch.tensor([[0], [3]])}, "holds 3 at position 0"),
        ({"graph": dg.Graph(EDGES, 5)}, "x has 3 rows, but the graph has 5"),
        ({"graph": dg.Graph(EDGES, (3, 9)), "add_self": True}, "3 receiving nodes .* has 9"),
        ({"graph": dg.Graph(EDGES, 3).to("meta")}, "x is on cpu, but the graph is on meta"),
        ({"graph": [[0], [1]]}, "not list"),
        ({"edge_attr": torch.ones(5, 4)}, r"each of the 2 edges, not shape \[5, 4\]"),
        ({"edge_attr": torch.ones(2, 3)}, r"must have 4 columns"),
        ({"edge_attr": torch.ones(2, 3), "edge_matrix": torch.ones(2, 4)}, "must have 2 columns"),
        (
            {"edge_attr": torch.ones(2, 2), "edge_matrix": torch.ones(2, 5)},
            "edge_matrix must have 4",
        ),
        ({"edge_attr": torch.tensor([0, 6]), "edge_matrix": torch.ones(6, 4)}, "holds 6 .* 6 rows"),
        ({"edge_attr": torch.tensor([-1, 0]), "edge_matrix": torch.ones(6, 4)}, "holds -1"),
        ({"edge_matrix": torch.ones(6, 4)}, "edge_attr is None"),
        ({"edge_attr": torch.ones(2, 4), "edge_bias": torch.ones(4)}, "needs an edge_matrix"),
        ({"edge_attr": torch.ones(2, 4), "edge_weight": torch.ones(2)}, "not both"),
        ({"edge_weight": torch.ones(3)}, "each of the 2 edges"),
        ({"aggr": "median"}, "aggr must be one of .* not 'median'"),
        ({"aggr": []}, "at least one"),
        ({"t": torch.ones(3)}, "1 or 4 values, not 3"),
        ({"t": float("inf")}, "finite"),
    ],
)
def test_bad_input_to_aggregate(changes, message, dtype):
    with pytest.raises((ValueError, TypeError), match=message):
        dg.ops.aggregate(**{"x": X.to(dtype), "graph": EDGES, "aggr": "softmax", **changes})


@pytest.mark.parametrize("function", [dg.ops.pool, dg.ops.graph_norm])
@pytest.mark.parametrize(
    ("x", "batch", "num_graphs", "message"),
    [
        (X, [0, -1, 0], None, "batch holds -1 at position 1"),
        (X, [0, 1, 2], 2, "batch holds 2 at position 2, but there are 2 graphs"),
        (X, [0, 0], None, "each of the 3 rows"),
        (X, [0.0, 0.0, 1.0], None, "integers"),
        (X, [0, 0, 10**12], None, "number of graphs must be between"),
        (X.long(), [0, 0, 1], None, "floating-point"),
        (X[:, 0], [0, 0, 1], None, r"\[nodes, channels\]"),
    ],
)
def test_bad_batches(function, x, batch, num_graphs, message):
    with pytest.raises((ValueError, TypeError), match=message):
        function(x, torch.tensor(batch), num_graphs=num_graphs)


def test_a_norm_of_the_wrong_width():
    with pytest.raises(ValueError, match=r"x has 4 channels, .* shape \[5\]"):
        dg.nn.GraphNorm(5)(X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: dg.nn.GraphNorm(4)(X, dg.Graph(EDGES, 3)),
            "batch must be a torch.Tensor, not Graph",
        ),
        (lambda: dg.ops.pool(X, dg.Graph(EDGES, 3)), "batch must be a torch.Tensor, not Graph"),
        (lambda: dg.ops.pool(X, [0, 0, 1]), "batch must be a torch.Tensor, not list"),
        (lambda: dg.nn.GENConv(4, 4)(X.numpy(), EDGES), "x must be a torch.Tensor, not ndarray"),
        (lambda: dg.nn.GENConv(4, 4)(X, EDGES, X.numpy()), "edge_attr must be a torch.Tensor"),
        (lambda: dg.nn.GINConv(torch.nn.Identity())(X, EDGES, X[:2]), "take edge features"),
        (lambda: dg.nn.sum_edge_features(EDGES, X[:2]), "takes a deepergnn.Graph"),
        (lambda: dg.Graph(EDGES, 3.0), "num_nodes must be an integer"),
        (lambda: dg.Graph(X.to_sparse()), "sparse adjacency"),
    ],
)
def test_the_wrong_kind_of_object(call, message):
    with pytest.raises(TypeError, match=message):
        call()
