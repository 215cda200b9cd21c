import copy
import pickle

import pytest
import torch
from hypothesis import given

import deepergnn as dg
from deepergnn import indices
from tests.support import graphs, random_graph


@given(graphs())
def test_both_orders_list_the_given_edges(edges):
    graph = dg.Graph(edges.edge_index, edges.size)
    assert (graph.num_senders, graph.num_receivers, graph.num_edges) == (
        *edges.size,
        edges.num_edges,
    )
    assert torch.equal(graph.edge_index, edges.edge_index)
    assert torch.equal(graph.reversed().edge_index, edges.edge_index.flip(0))
    assert torch.equal(graph.in_degree(), edges.edge_index[1].bincount(minlength=edges.size[1]))


def test_offsets_and_edge_ids_hold_more_than_two_billion_edges():
    with torch._subclasses.FakeTensorMode():
        graph = dg.Graph(torch.empty(2, 2**31 + 1, dtype=torch.int32), 10)
    assert graph.incoming.edge_ids.dtype == graph.outgoing.edge_ids.dtype == torch.int64
    assert dg.Graph(random_graph(), 30).incoming.offsets.dtype == torch.int64


def test_kernels_read_64_bit_edge_ids(monkeypatch):
    edge_index, x, edge_attr = random_graph(), torch.randn(30, 5), torch.randn(120, 5)
    expected = dg.ops.aggregate(x, dg.Graph(edge_index, 30), edge_attr, aggr="sum")
    monkeypatch.setattr(indices, "_edge_id_dtype", lambda _: torch.int64)
    graph = dg.Graph(edge_index, 30)
    assert graph.incoming.edge_ids.dtype == torch.int64
    assert torch.equal(dg.ops.aggregate(x, graph, edge_attr, aggr="sum"), expected)


def test_int32_and_strided_indices_give_the_same_graph():
    edge_index = random_graph()
    for variant in (edge_index.int(), edge_index.T.contiguous().T, edge_index.numpy()):
        assert torch.equal(dg.Graph(variant, 30).edge_index, edge_index)


def test_the_graph_does_not_follow_later_writes():
    edge_index = random_graph().int()
    graph, original = dg.Graph(edge_index, 30), edge_index.long()
    edge_index.fill_(10**6)
    assert torch.equal(graph.edge_index, original)


def test_copies_and_moves():
    graph = dg.Graph(random_graph(), (30, 31))
    for other in (copy.deepcopy(graph), pickle.loads(pickle.dumps(graph)), graph.to("cpu")):
        assert torch.equal(other.edge_index, graph.edge_index)
    assert graph.to("meta").device.type == "meta"


@pytest.mark.parametrize(
    ("edge_index", "num_nodes", "error", "message"),
    [
        ([[0, -1], [1, 2]], 3, ValueError, r"edge_index\[0\] holds -1 at position 1"),
        ([[0, 1], [7, 2]], 3, ValueError, r"edge_index\[1\] holds 7 at position 0.* 3 nodes"),
        ([[0, 1], [2**32, 2]], 3, ValueError, "holds 4294967296"),
        ([[0, 4], [0, 4]], (5, 2), ValueError, "holds 4 .* 2 nodes"),
        ([[0, 1], [1, 2], [2, 0]], 3, ValueError, r"shape \[2, edges\], not \[3, 2\]"),
        ([[0.0], [1.0]], 2, TypeError, "integers, not torch.float32"),
        ([[0], [10**12]], None, ValueError, "num_nodes must be between 0 and 2147483647"),
        ([[0], [1]], -2, ValueError, "num_nodes must be between"),
    ],
)
def test_bad_input_is_named(edge_index, num_nodes, error, message):
    with pytest.raises(error, match=message):
        dg.Graph(torch.tensor(edge_index), num_nodes)
