import sys

import polars as pl
import pytest
from filelock import FileLock

import deepergnn as dg
from deepergnn import cli
from deepergnn.settings import Config
from deepergnn.studies.search import Search
from deepergnn.tasks.base import LabelTask
from deepergnn.training.loop import Trainer
from tests import samples

FIXED = {
    "target": "size",
    "epochs": 4,
    "layers": 2,
    "hidden": 8,
    "mlp_layers": 1,
    "aggr": "softmax",
}


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    samples.write(tmp_path / "m.csv", samples.molecules())


def test_the_recipe_repeats_the_best_trial_and_no_test_row_is_scored(monkeypatch):
    parts, outcome = set(), LabelTask.outcome
    monkeypatch.setattr(
        LabelTask, "outcome", lambda task, net, part: parts.add(part) or outcome(task, net, part)
    )
    recipe = dg.tune("m.csv", out="search", trials=10, log_test=True, **FIXED)
    assert parts == {"valid"}
    trials = pl.read_csv("search/trials.csv")
    assert "layers" not in trials.columns
    assert trials["lr"].n_unique() == 10
    assert trials.filter(state="pruned")["epochs"].max() < 4
    assert dg.train(recipe=recipe, out="best").metrics["valid"] == trials["valid"].min()
    assert dg.train("m.csv", out="plain", **FIXED).metrics["valid"] == trials["valid"][0]


def test_a_stopped_search_ends_as_an_unbroken_one(tmp_path, monkeypatch):
    dg.tune("m.csv", out="whole", trials=4, **FIXED)
    epochs, run_epoch = [], Trainer.run_epoch

    def stop_in_the_third_trial(trainer):
        epochs.append(1)
        if len(epochs) == 10:
            raise KeyboardInterrupt
        return run_epoch(trainer)

    monkeypatch.setattr(Trainer, "run_epoch", stop_in_the_third_trial)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in FIXED.items()]
    command = ["tune", "m.csv", "--out", "broken", "--trials", "4", *flags]
    assert [cli.run(command), cli.run(command)] == [130, 0]
    assert len(epochs) == 10 + 2 * 4
    for name in ("trials.csv", "recipe.toml"):
        assert (tmp_path / "broken" / name).read_text() == (tmp_path / "whole" / name).read_text()
    with pytest.raises(dg.InputError, match="other data or settings"):
        dg.tune("m.csv", out="whole", **FIXED | {"hidden": 9})
    with FileLock("whole/.lock"), pytest.raises(dg.InputError, match="Another search"):
        dg.tune("m.csv", out="whole", **FIXED)


@pytest.mark.parametrize(("metric", "sign"), [("rmse", 1), ("accuracy", -1)])
def test_later_trials_learn_from_earlier_ones(metric, sign):
    config = Config(metric=metric, epochs=1)
    search = Search(config, samples.read("m.csv", target="size"), set(Config.names()) - {"dropout"})
    ended = []
    for _ in range(30):
        trial = search.propose(ended)
        distance = abs(trial["settings"].get("dropout", 0.0) - 0.6)
        ended.append(trial | {"valid": sign * distance})
    assert sorted(abs(trial["valid"]) for trial in ended[15:])[7] < 0.08


def test_failures_are_named(tmp_path, monkeypatch):
    with pytest.raises(dg.InputError, match=r"No trial ended well.*diverged"):
        dg.tune("m.csv", out="a", trials=2, lr=1e25, norm="none", **FIXED)
    samples.write(tmp_path / "b/trials.csv", "layers = 3")
    with pytest.raises(dg.InputError, match="would be lost"):
        dg.tune("m.csv", out="b", **FIXED)
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(dg.InputError, match="pip install optuna"):
        dg.tune("m.csv", out="c", **FIXED)
