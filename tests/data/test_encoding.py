import json
from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepergnn.data.encoding import Encoding, lacks_reverse
from deepergnn.errors import InputError
from tests import samples
from tests.samples import prepared


def test_nothing_is_fitted_on_held_out_rows():
    nodes, edges = samples.communities()
    nodes = nodes.with_columns(
        split=pl.Series(["train"] * 60 + ["valid", "test"] * 15), y=pl.col("age") / 7
    )
    held_out = pl.col("split") != "train"
    altered = nodes.with_columns(
        age=pl.when(held_out).then(1e6).otherwise("age"),
        y=pl.when(held_out).then(-1e6).otherwise("y"),
        town=pl.when(held_out).then(pl.lit("Quito")).otherwise("town"),
    )
    data, other = (prepared(frame, edges=edges, target="y") for frame in (nodes, altered))
    assert data.encoding == other.encoding
    assert data.encoding.nodes.shift == pytest.approx([nodes["age"][:60].mean()])
    assert data.encoding.targets[0].scale == pytest.approx(nodes["y"][:60].std(ddof=0))
    assert data.tensors.nodes.numbers[:60].std(correction=0) == pytest.approx(1)
    assert Encoding.from_json(json.loads(json.dumps(data.encoding.to_json()))) == data.encoding


def test_large_constant_sparse_and_empty_cells_stay_moderate(caplog):
    nodes, edges = samples.communities()
    nodes = nodes.select(
        "id",
        "label",
        a=pl.int_range(90) + 10**15,
        b=pl.lit(0.1),
        c=(pl.int_range(90) % 30 == 1) * 50,
        d=pl.when(pl.int_range(90) > 0).then("age"),
    )
    numbers = prepared(nodes, edges=edges).tensors.nodes.numbers
    assert numbers[:, 0].unique().numel() == 90
    assert numbers[:, 1].abs().max() < 1e-6
    assert numbers[:, 2].unique().tolist() == [0, 1]
    assert numbers[0, 3] == 0
    assert "column 'd': 1 empty cells" in caplog.text


def test_a_word_among_numbers_is_an_error_until_declared():
    nodes, edges = samples.communities()
    nodes = nodes.with_columns(pl.col("age").cast(pl.String))
    nodes[4, "age"] = "old"
    with pytest.raises(InputError, match=r"column 'age': row 5 \('old'\).*--categorical"):
        prepared(nodes, edges=edges)
    assert prepared(nodes, edges=edges, categorical="age").encoding.nodes.numeric == []


def test_listing_both_directions_changes_nothing():
    nodes, edges = samples.communities()
    both = pl.concat([edges, edges.select(source="target", target="source", weight="weight")])
    once, twice = (prepared(nodes, edges=e, scale=False).tensors for e in (edges, both))
    assert once.edge_index.equal(twice.edge_index)
    assert once.edge_attr.equal(twice.edge_attr)
    assert once.edge_index.shape[1] == 2 * edges.height


def test_self_loops_are_added_once():
    nodes, edges = samples.communities()
    edges = pl.concat([edges, edges[:1].with_columns(target="source")])
    senders, receivers = prepared(nodes, edges=edges, self_loops=True).tensors.edge_index
    assert sorted(senders[senders == receivers].tolist()) == list(range(90))


@pytest.mark.parametrize("split", ["random", "time", "kfold", "part"])
def test_held_out_pairs_carry_no_messages_and_non_edges_are_not_edges(split):
    _, edges = samples.communities()
    rows = pl.concat(
        [edges, edges.select(source="target", target="source", weight="weight"), edges]
    )
    rng = np.random.default_rng(0)
    parts = rng.choice(["train", "valid", "test"], rows.height, p=[0.9, 0.05, 0.05])
    rows = rows.with_columns(time=rng.permutation(rows.height), part=parts)
    data = prepared(rows, split=split, negatives=500)

    def pairs(array):
        return {frozenset(pair) for pair in array.T.tolist()}

    train, valid, test = (pairs(data.dataset.edges[:, part]) for part in data.split)
    assert pairs(data.tensors.edge_index) == train
    assert valid
    assert test
    assert len(train | valid | test) == len(train) + len(valid) + len(test) == edges.height
    for sampled in map(pairs, data.non_edges.values()):
        assert len(sampled) == 500
        assert {len(pair) for pair in sampled} == {2}
        assert not sampled & (train | valid | test)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=20))
def test_an_undirected_pair_has_as_many_edges_each_way(pairs):
    edges = np.array(pairs).T
    added = [(v, u) for u, v in edges[:, lacks_reverse(edges)].T.tolist()]
    assert Counter(pairs + added) == Counter(pairs) | Counter((v, u) for u, v in pairs)
