"""What the two papers prove, shown on our layers."""

import pytest
import torch
from hypothesis import given
from torch import nn
from torch.nn import functional

import deepergnn as dg
from tests.support import graphs, random_graph, randomise, seeds


def aggregated(aggr, **numbers):
    torch.manual_seed(0)
    return dg.ops.aggregate(0.1 + torch.rand(30, 5), random_graph(), aggr=aggr, **numbers)


@pytest.mark.parametrize(
    ("aggr", "symbol", "approach", "limit", "y"),
    [
        ("softmax", "t", [1, 1e-2, 1e-5], "mean", 0),  # Proposition 4
        ("softmax", "t", [1, 1e2, 1e6], "max", 0),
        ("powermean", "p", [2, 1.01, 1.00001], "mean", 0),  # Proposition 5
        ("powermean", "p", [2, 1e2, 1e6], "max", 0),
        ("powermean", "p", [-2, -1e2, -1e6], "min", 0),
        ("softmax_sum", "t", [1, 1e-2, 1e-5], "sum", 1),  # Proposition 6
        ("softmax_sum", "t", [1, 1e2, 1e6], "max", 0),
        ("powermean_sum", "p", [2, 1.01, 1.00001], "sum", 1),
        ("powermean_sum", "p", [2, 1.01, 1.00001], "mean", 0),
    ],
)
def test_limits(aggr, symbol, approach, limit, y):
    results = [aggregated(aggr, y=y, **{symbol: value}) for value in approach]
    far, near, nearest = ((result - aggregated(limit)).abs().max() for result in results)
    assert far > near > nearest
    assert nearest < 2e-5


@pytest.mark.parametrize("aggr", ["softmax", "powermean", "softmax_sum", "powermean_sum", "max"])
@given(edges=graphs(bipartite=False, min_nodes=2), seed=seeds)
def test_relabelling_the_nodes_and_edges_relabels_the_output(aggr, edges, seed):
    torch.manual_seed(seed)
    model = dg.nn.DeeperGCN(5, 7, 3, 2, aggr=aggr, p=2.0, edge_dim=3, norm="layer")
    x, edge_attr = torch.randn(edges.num_senders, 5), torch.randn(edges.num_edges, 3)
    nodes, order = torch.randperm(edges.num_senders), torch.randperm(edges.num_edges)
    relabelled = model(x[nodes], nodes.argsort()[edges.edge_index[:, order]], edge_attr[order])
    expected = model(x, edges.edge_index, edge_attr)[nodes]
    torch.testing.assert_close(relabelled, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("aggr", ["softmax_sum", "powermean_sum"])
@pytest.mark.parametrize("y", [0.0, 0.1, 1.0])
def test_only_a_positive_y_tells_one_copy_from_two(aggr, y):
    graph = dg.Graph(torch.tensor([[0, 0, 0], [0, 1, 1]]), (1, 2))
    once, twice = dg.ops.aggregate(torch.rand(1, 5), graph, aggr=aggr, p=2.0, y=y)
    torch.testing.assert_close(twice, 2**y * once)
    assert torch.allclose(twice, once) == (y == 0)


def subtract_mean(x):
    """InstanceNorm's shift, N: the norm with its division undone."""
    return dg.nn.InstanceNorm(x.shape[1], eps=1.0)(x) * (x.var(0, correction=0) + 1).sqrt()


def gin_operator(edge_index, nodes, xi):
    return dg.nn.GINConv(nn.Identity(), eps=xi)(torch.eye(nodes), edge_index)


@pytest.mark.parametrize("name", ["gin", "gcn"])
@given(seed=seeds)
def test_theorem_3_1_the_shift_interlaces_the_singular_values(name, seed):
    torch.manual_seed(seed)
    upper = (torch.rand(12, 12) < 0.3).triu(1)
    edge_index = (upper | upper.T).nonzero().T
    conv = dg.nn.GCNConv(12, 12, bias=False).requires_grad_(False)
    nn.init.eye_(conv.lin.weight)
    q = gin_operator(edge_index, 12, 0.3) if name == "gin" else conv(torch.eye(12), edge_index)
    plain, shifted = (torch.linalg.svdvals(matrix).flip(0) for matrix in (q, subtract_mean(q)))
    assert shifted[0] < 1e-5
    assert (plain[:-1] <= shifted[1:] + 1e-5).all()
    assert (shifted[1:] <= plain[1:] + 1e-5).all()


def regular_graph_states(reach):
    """GIN's first layer on a ring where each node meets `reach` others on either side."""
    nodes = torch.arange(11)
    steps = [step for step in range(-reach, reach + 1) if step]
    edge_index = torch.cat([torch.stack([nodes, (nodes + step) % 11]) for step in steps], 1)
    torch.manual_seed(0)
    degrees = functional.one_hot(dg.Graph(edge_index, 11).in_degree(), 11).float()
    return dg.nn.GINConv(nn.Linear(11, 6, bias=False), eps=0.3)(degrees, edge_index)


def test_proposition_4_1_instance_norm_erases_a_regular_graph_and_graph_norm_does_not():
    sparse, dense = regular_graph_states(1), regular_graph_states(3)
    assert (
        dg.nn.InstanceNorm(6)(torch.cat([sparse, dense]), torch.arange(22) // 11).abs().max() == 0
    )
    norm = dg.nn.GraphNorm(6)
    nn.init.constant_(norm.mean_scale, 0.5)
    assert norm(sparse).abs().min() > 0.5
    assert not torch.allclose(norm(sparse), norm(dense), atol=0.5)


def test_proposition_4_2_the_shift_erases_a_complete_graphs_structure():
    edge_index = (~torch.eye(9, dtype=torch.bool)).nonzero().T
    shifted = subtract_mean(gin_operator(edge_index, 9, xi=0.3))
    torch.testing.assert_close(shifted, 0.3 * (torch.eye(9) - 1 / 9))


def test_msgnorm_is_equation_5():
    conv = randomise(dg.nn.GENConv(5, 5, msg_norm=True, learn_msg_scale=True, num_layers=1))
    x, edge_index = torch.randn(30, 5), random_graph(30, 400)
    message = dg.ops.aggregate(x, edge_index, aggr="softmax")
    scaled = (
        conv.msg_norm.scale
        * x.norm(dim=1, keepdim=True)
        * message
        / message.norm(dim=1, keepdim=True)
    )
    torch.testing.assert_close(conv(x, edge_index), conv.mlp(x + scaled))
