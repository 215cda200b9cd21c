import numpy as np
import torch

from deepergnn.settings import Config
from deepergnn.tasks.node import NodeRunner
from tests import samples


def runner(**settings):
    nodes, edges = samples.communities()
    data = samples.prepared(nodes, edges=edges)
    return NodeRunner(data.tensors, Config(**settings), torch.device("cpu"))


def own_feature_and_degree(batch):
    return torch.stack([batch.nodes.numbers[:, 0], batch.graph.in_degree().float()], dim=1)


def test_votes_average_over_different_partitions():
    rows = np.arange(89, 0, -2)
    exact = runner().apply(own_feature_and_degree, rows)
    one, many = (
        runner(eval_parts=3, votes=n).apply(own_feature_and_degree, rows) for n in (1, 200)
    )
    np.testing.assert_allclose(many[:, 0], exact[:, 0], atol=1e-4)
    # A neighbour shares a node's part 29 times in 89.
    assert abs(many[:, 1] - exact[:, 1] * 29 / 89).max() < 0.5 < abs(one[:, 1] - many[:, 1]).max()


def test_an_epoch_on_parts_trains_each_row_once_and_redraws_them():
    rows, rng, parts = np.arange(0, 90, 2), np.random.default_rng(0), runner(parts=4)
    epochs = [list(parts.steps(rows, rng)) for _ in range(2)]
    assert sorted(np.concatenate([found for _, found in epochs[0]])) == rows.tolist()
    assert epochs[0][0][1].tolist() != epochs[1][0][1].tolist()
    for forward, found in epochs[0]:
        assert forward(own_feature_and_degree)[:, 0].equal(parts.tensors.nodes.numbers[found, 0])
