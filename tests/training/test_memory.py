import logging
import re

import pytest
import torch

import deepergnn as dg
from deepergnn.runs.set_up import set_up
from deepergnn.settings import Config
from deepergnn.training.memory import GIB, estimate, measure_costs
from tests import samples

NODES, EDGES = samples.communities(1500)
DEEP = {
    "edges": EDGES[::40],
    "layers": 16,
    "hidden": 16,
    "mlp_layers": 1,
    "norm": "batch",
    "epochs": 2,
}


def costs_and_estimate(**settings):
    task, _ = set_up(NODES, Config(**DEEP | settings))
    costs = measure_costs(task.data, task.config, torch.device("cpu"))
    return costs, estimate(task.data, task.config, costs) / GIB


@pytest.mark.parametrize(
    ("settings", "low", "high"),
    [({}, 2, 4.5), ({"recompute": True}, 0.9, 1.3), ({"block": "reversible"}, 0, 0.3)],
)
def test_the_probe_counts_what_a_layer_keeps(settings, low, high):
    costs, _ = costs_and_estimate(**settings)
    assert low <= costs.kept_by_node / (4 * DEEP["hidden"] * DEEP["layers"]) <= high


def test_recomputation_is_turned_on_when_needed_and_changes_nothing(tmp_path, caplog):
    caplog.set_level(logging.INFO, "deepergnn")
    between = (costs_and_estimate()[1] + costs_and_estimate(recompute=True)[1]) / 2
    plain = dg.train(NODES, out=tmp_path / "a", **DEEP)
    assert "--recompute" not in caplog.text
    lean = dg.train(NODES, out=tmp_path / "b", memory=between, **DEEP)
    assert "so --recompute is on" in caplog.text
    assert (plain.config["recompute"], lean.config["recompute"]) == (False, True)
    torch.testing.assert_close(lean.model.state_dict(), plain.model.state_dict())
    with pytest.raises(dg.InputError, match="would fit with --recompute"):
        set_up(NODES, Config(memory=between, recompute=False, **DEEP))


def test_the_flags_that_a_refusal_names_do_fit():
    memory = 0.7 * costs_and_estimate(recompute=True)[1]
    with pytest.raises(
        dg.InputError, match=r"would fit with --parts \d+.* or --hidden 8"
    ) as refusal:
        set_up(NODES, Config(memory=memory, **DEEP))
    for remedy in str(refusal.value).split(" or "):
        flags = {k.replace("-", "_"): int(v) for k, v in re.findall(r"--([\w-]+) (\d+)", remedy)}
        assert set_up(NODES, Config(memory=memory, **DEEP | flags))[0].config.recompute is not None
