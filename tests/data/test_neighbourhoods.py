import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from deepergnn.data import neighbourhoods
from deepergnn.data.neighbourhoods import PRIOR, Neighbourhoods

NODES = 9
NODE_PAIRS = st.lists(st.tuples(*[st.integers(0, NODES - 1)] * 2), max_size=40)


def by_definition(links, first, second):
    """On the graph without the pair's own link."""
    others = [set(link) for link in links if set(link) != {first, second}]
    near = [{v for link in others if u in link for v in link} - {u} for u in range(NODES)]
    degrees = [len(near[node]) for node in near[first] & near[second]]
    return [
        len(degrees),
        sum(1 / math.log(degree) for degree in degrees),
        sum(1 / degree for degree in degrees),
        len(degrees) / max(len(near[first] | near[second]), 1),
        *sorted([len(near[first]), len(near[second])]),
    ]


@given(links=NODE_PAIRS, pairs=NODE_PAIRS, at_a_time=st.sampled_from([1, 7, 1000]))
def test_pair_features_follow_their_definitions(monkeypatch, links, pairs, at_a_time):
    monkeypatch.setattr(neighbourhoods, "_NEIGHBOURS_AT_A_TIME", at_a_time)
    pairs = [(first, second) for first, second in pairs if first != second]
    listed, asked = (np.array(each, int).reshape(-1, 2).T for each in (links, pairs))
    expected = np.reshape([by_definition(links, *pair) for pair in pairs], (-1, 6))
    found = Neighbourhoods(listed, NODES).features(asked)
    np.testing.assert_allclose(found[:, :6], np.log1p(expected), atol=1e-6)


def test_the_prior_is_how_often_a_pair_is_drawn():
    near = Neighbourhoods(np.array([[0, 0, 0, 1, 3, 4], [1, 2, 3, 2, 4, 5]]), 7)
    drawn = near.draw(10**6, np.random.default_rng(0))
    pairs = np.array(np.triu_indices(7, 1))
    ratios = [49 * (pair == drawn.T).all(1).mean() for pair in pairs.T]
    np.testing.assert_allclose(near.features(pairs)[:, PRIOR], np.log(ratios), atol=0.04)
