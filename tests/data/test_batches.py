import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from deepergnn.data import batches
from deepergnn.data.batches import GraphBatches, SortedSubgraphs, Subgraphs
from deepergnn.data.partitions import Partitioner
from tests import samples
from tests.samples import prepared


def test_a_batch_holds_its_graphs_in_the_order_asked():
    frame = samples.molecules()
    chosen = np.array([17, 3, 90])
    batch = GraphBatches(prepared(frame, target="size").tensors).of(chosen)
    alone = prepared(frame[chosen], target="size", split="random").tensors

    def bonds(edge_index, attr):
        return sorted(torch.cat([edge_index.T, attr], dim=1).tolist())

    assert batch.nodes.codes.equal(alone.nodes.codes)
    assert batch.graph_of_node.equal(alone.graph_of_node)
    assert bonds(batch.graph.edge_index, batch.edge_attr) == bonds(
        alone.edge_index, alone.edge_attr
    )


@pytest.fixture(scope="module")
def tensors():
    nodes, edges = samples.communities()
    return prepared(nodes, edges=edges, directed=True).tensors


@given(
    group_of_node=st.lists(st.integers(0, 6), min_size=90, max_size=90).map(np.array),
    chosen=st.lists(st.integers(0, 7), max_size=8).map(lambda groups: np.array(groups, int)),
    at_a_time=st.sampled_from([3, 50, 10_000]),
)
def test_sorting_once_gives_the_same_batches(
    tensors, monkeypatch, group_of_node, chosen, at_a_time
):
    monkeypatch.setattr(batches, "_EDGES_AT_A_TIME", at_a_time)
    copied, plain = (
        kind(tensors, group_of_node, 8).select(chosen)[0] for kind in (SortedSubgraphs, Subgraphs)
    )
    for side in ("incoming", "outgoing"):
        torch.testing.assert_close(getattr(copied.graph, side), getattr(plain.graph, side))


@pytest.mark.parametrize(("method", "share"), [("random", 1 / 3), ("metis", 0.97)])
def test_parts_cover_the_nodes_and_keep_exactly_the_edges_inside_them(method, share):
    nodes, edges = samples.communities()
    tensors = prepared(nodes, edges=edges).tensors
    weights = dict(
        zip(
            map(tuple, tensors.edge_index.T.tolist()), tensors.edge_attr[:, 0].tolist(), strict=True
        )
    )
    parts = list(Partitioner(tensors, method, 0).parts(3, np.arange(90), np.random.default_rng(0)))
    kept = sum(batch.graph.num_edges for batch, _ in parts)
    assert kept / len(weights) == pytest.approx(share, abs=0.07)
    assert sorted(np.concatenate([members for _, members in parts])) == list(range(90))
    for batch, members in parts:
        found = members[batch.graph.edge_index.numpy()].T.tolist()
        inside = {pair: w for pair, w in weights.items() if set(pair) <= set(members)}
        assert dict(zip(map(tuple, found), batch.edge_attr[:, 0].tolist(), strict=True)) == inside
        assert batch.nodes.numbers.equal(tensors.nodes.numbers[members])
