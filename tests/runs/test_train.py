import json
import shutil
import tomllib

import polars as pl
import pytest
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import deepergnn as dg
from tests import samples
from tests.samples import TINY, write


@pytest.fixture
def table(tmp_path):
    return write(tmp_path / "m.csv", samples.molecules())


@pytest.mark.parametrize(
    ("name", "least"), [("classes", 0.9), ("nodes", 0.85), ("graphs", 0.9), ("links", 0.7)]
)
def test_each_task_learns(trained, name, least):
    assert trained(name).run.metrics["test"] >= least


def test_regression_beats_the_mean(trained):
    metrics = trained("numbers").run.metrics
    assert metrics["metric"] == "rmse"
    assert metrics["valid"] < 0.75 * metrics["baseline"]["valid"]


def test_the_run_folder_holds_what_is_promised(trained):
    run = trained("classes").run
    assert {"metric", "valid", "test", "best_epoch"} <= json.loads(
        (run.path / "metrics.json").read_text()
    ).keys()
    assert {"epoch", "train_loss", "valid", "seconds"} <= set(run.history.columns)
    assert run.history["epoch"].to_list() == list(range(1, 13))
    assert load_file(run.path / "model.safetensors").keys() == run.model.state_dict().keys()
    config = tomllib.loads((run.path / "config.toml").read_text())
    resolved = {
        "task": "graph",
        "split": "scaffold",
        "metric": "rocauc",
        "norm": "batch",
        "batch_size": 32,
    }
    assert resolved.items() <= config.items()
    assert {file.suffix for file in run.path.iterdir()} == {
        ".toml",
        ".safetensors",
        ".json",
        ".csv",
        ".html",
    }


def test_a_runs_config_repeats_it_and_a_flag_beats_it(table, tmp_path):
    first = dg.train(table, out=tmp_path / "a", target="size", dropout=0.3, seed=4, **TINY)
    recipe = first.path / "config.toml"
    again = dg.train(out=tmp_path / "b", recipe=recipe)
    other = dg.train(table, out=tmp_path / "c", recipe=recipe, seed=0)
    weights = [(run.path / "model.safetensors").read_bytes() for run in (first, again, other)]
    assert weights[0] == weights[1] != weights[2]
    assert (other.config["seed"], other.config["dropout"]) == (0, 0.3)
    assert dg.train(out=tmp_path / "d", recipe=recipe, conv="gin").config["learn_t"] is None


def test_a_run_is_replaced_only_with_the_flag_and_only_by_one_that_can_start(table, tmp_path):
    out = tmp_path / "run"
    dg.train(table, out=out, target="size", **TINY)
    write(out / "notes.txt", "mine")
    before = {file.name: file.read_bytes() for file in out.iterdir()}
    with pytest.raises(dg.InputError, match=r"already holds a run.*--overwrite"):
        dg.train(table, out=out, target="active", **TINY)
    with pytest.raises(dg.InputError, match="no column 'activ'"):
        dg.train(table, out=out, target="activ", overwrite=True, **TINY)
    assert {file.name: file.read_bytes() for file in out.iterdir()} == before
    assert (
        dg.train(table, out=out, target="active", overwrite=True, **TINY).metrics["metric"]
        == "rocauc"
    )
    assert (out / "notes.txt").read_text() == "mine"


def test_a_newer_format_gets_a_clear_message(trained, tmp_path):
    out = shutil.copytree(trained("classes").run.path, tmp_path / "run")
    write(out / "run.json", '{"format_version": 2}')
    write(out / "config.toml", "setting_of_the_future = 1")
    for action in (dg.load, dg.report, lambda path: dg.train(out=path, resume=True)):
        with pytest.raises(dg.InputError, match=r"format version 2.*Upgrade"):
            action(out)


@pytest.mark.parametrize("name", ["run.json", "config.toml", "metrics.json", "model.safetensors"])
def test_a_damaged_run_folder_names_the_file(trained, tmp_path, name):
    out = shutil.copytree(trained("classes").run.path, tmp_path / "run")
    write(out / name, (out / name).read_bytes()[:16])
    with pytest.raises(dg.InputError, match=name):
        dg.load(out).predict(["CCO"])


@pytest.mark.parametrize(
    "settings",
    [
        {"conv": "gin", "learn_eps": True},
        {"conv": "gcn", "norm": "instance"},
        {"aggr": "softmax_sg", "t": 0.1, "block": "reversible"},
        {"aggr": ["max", "powermean_sum"], "learn_p": True, "update": "concat", "block": "dense"},
        {"virtual_node": True, "recompute": True, "class_weights": "balanced", "batch_size": 95},
    ],
    ids=str,
)
def test_model_options_train_and_load(table, tmp_path, settings):
    run = dg.train(table, out=tmp_path, target="active", **TINY | settings)
    assert dg.load(tmp_path).evaluate(table)["scores"] == run.metrics["scores"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"conv": "gin", "aggr": "max"}, "--aggr does not apply to --conv gin"),
        ({"aggr": "softmax_sg", "learn_t": True}, "cannot be built"),
        ({"parts": 2}, "--parts does not apply to a graph task"),
        ({"class_weights": "balanced"}, "these targets are numbers"),
        ({"device": "cuda:99"}, "no device 'cuda:99'"),
        ({"task": "node"}, "suits a graph task"),
        ({"feature": "size"}, "both a target and an input"),
        ({"layers": 10_000, "hidden": 16_384}, "GiB of memory"),
        ({"recipe": "absent.toml"}, "absent.toml does not exist"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_a_file_is_written(
    table, tmp_path, settings, message
):
    with pytest.raises(dg.InputError, match=message):
        dg.train(table, out=tmp_path / "run", target="size", **settings)
    assert not (tmp_path / "run").exists()


def test_one_class_in_validation_changes_only_a_default_metric(tmp_path, caplog):
    parts = pl.Series(["valid", "train", "train", "test", "test", "train"] * 20)
    frame = samples.molecules().with_columns(split=parts)
    with pytest.raises(dg.InputError, match="hold one class, so rocauc is not defined"):
        dg.train(frame, out=tmp_path, target="active", metric="rocauc", **TINY)
    assert dg.train(frame, out=tmp_path, target="active", **TINY).metrics["metric"] == "accuracy"
    assert "accuracy takes its place" in caplog.text


def test_tensorboard_gets_the_history(table, tmp_path):
    run = dg.train(table, out=tmp_path, target="size", tensorboard=True, **TINY)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.value for event in events.Scalars("valid")] == pytest.approx(
        run.history["valid"].to_list()
    )
    assert len(events.Scalars("t/layer_2")) == 2
