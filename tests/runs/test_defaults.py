from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import deepergnn as dg
from deepergnn.data.prepare import prepare
from deepergnn.runs.set_up import set_up
from deepergnn.runs.tuned import tuned_defaults
from deepergnn.settings import Config
from tests import samples

NODES, EDGES = samples.communities()
MIXED = NODES.with_columns(label=np.random.default_rng(0).choice(["a", "b"], 90))
WORDS = pl.from_numpy(np.random.default_rng(0).random((90, 500)))
STAR = pl.concat([EDGES, pl.DataFrame({"source": "n000", "target": NODES["id"], "weight": 1.0})])


def kind_of(dataset, **settings):
    return tuned_defaults(*prepare(dataset, Config(**settings))[::-1])[0]


@pytest.mark.parametrize(
    ("data", "settings", "kind"),
    [
        (NODES, {"edges": EDGES}, "neighbours that agree"),
        (NODES.hstack(WORDS), {"edges": EDGES}, "few labels, and neighbours that agree"),
        (MIXED.hstack(WORDS), {"edges": EDGES}, "many inputs a node"),
        (MIXED, {"edges": EDGES}, "low degrees"),
        (MIXED, {"edges": STAR}, "hubs"),
        (EDGES, {}, "links with pair features"),
        (samples.molecules(), {"target": "active"}, "molecules with fingerprints"),
        (samples.molecules(), {"target": "size"}, "molecules with descriptors"),
        (samples.rings_and_paths()[0], {"edges": samples.rings_and_paths()[1]}, None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_kind_of_data_is_recognised(data, settings, kind):
    assert kind_of(samples.read(data, **settings), **settings) == kind


def test_test_labels_have_no_say():
    config = Config(edges=EDGES, test_fraction=0.4)
    data, config = prepare(samples.read(NODES, edges=EDGES), config)
    labels = data.labels.copy()
    labels[data.split.test, 0] = np.random.default_rng(0).integers(3, size=len(data.split.test))
    assert tuned_defaults(config, replace(data, labels=labels))[0] == "neighbours that agree"


def test_the_users_choices_are_not_spoiled():
    deep = set_up(NODES.hstack(WORDS), Config(edges=EDGES, layers=5))[0].config
    assert (deep.layers, deep.norm) == (5, "layer")
    assert set_up(MIXED, Config(edges=EDGES, t=1.0))[0].config.aggr == ("softmax_sum",)
    assert not set_up(EDGES, Config(derive="degree"))[0].config.hide_links
    assert set_up(EDGES, Config(defaults="plain", hide_links=True))[0].config.batch_size < 100
    assert not set_up(EDGES, Config(batch_size=10**4))[0].config.hide_links


@pytest.mark.parametrize(
    ("data", "given"), [(EDGES, {}), (samples.molecules(), {"target": "size"})]
)
def test_plain_defaults_add_nothing(data, given):
    config = set_up(data, Config(defaults="plain", **given))[0].config
    extras = ("descriptors", "fingerprints", "pair_features", "hide_links", "input_dropout")
    assert [name for name in extras if getattr(config, name)] == []
    assert (config.aggr, config.update, config.average) == (("softmax",), "add", 1)


def test_a_steps_own_links_carry_no_messages():
    task, _ = set_up(EDGES, Config(**samples.TINY))
    seen = []

    def model(batch, pairs):
        links = {tuple(pair) for pair in pairs.ends.chunk(2, dim=1)[0].T.tolist()}
        carrying = {tuple(sorted(pair)) for pair in batch.graph.edge_index.T.tolist()}
        seen.append((len(links & carrying), len(links | carrying)))
        assert len(batch.edge_attr) == batch.graph.num_edges
        return pairs.features[:, 0]

    for step in task.steps(np.random.default_rng(0)):
        step(model)
    assert seen == [(0, len(task.data.split.train))] * 6


def test_the_default_link_model_keeps_up_with_adamic_adar(real_data, tmp_path):
    metrics = dg.train(real_data / "links/ca-GrQc.txt", out=tmp_path, epochs=5).metrics
    assert metrics["valid"] > metrics["baseline"]["valid"] - 0.02 > 0.6
