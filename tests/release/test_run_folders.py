"""Run folders that earlier releases wrote. Never write them again to make a test pass."""

import shutil

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import deepergnn as dg
from deepergnn.runs.folder import FORMAT_VERSION
from tests.release.freeze import CASES, EPOCHS, FROZEN

RUNS = sorted(manifest.parent for manifest in FROZEN.glob("*/*/run.json"))


@pytest.fixture(params=RUNS, ids=lambda path: f"{path.parent.name}-{path.name}")
def case(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param.parent, tmp_path / "moved"))
    data, files, _ = CASES[request.param.name]
    return dg.load(request.param.name, "cpu"), data, files


def test_every_format_has_a_run_of_each_task():
    for version in range(1, FORMAT_VERSION + 1):
        runs = [dg.load(path) for path in RUNS if path.parent.name == str(version)]
        assert {run.config["task"] for run in runs} == {"node", "graph", "link"}


def test_it_predicts_and_scores_as_it_did(case):
    run, data, files = case
    run.predict_to("now.csv", data, **files)
    expected = pl.read_csv(f"{run.path.name}-predicted.csv")
    assert_frame_equal(pl.read_csv("now.csv").select(expected.columns), expected, abs_tol=1e-4)
    scores = run.evaluate(data, **files)
    assert scores["same_data"]
    for part in ("valid", "test"):
        assert scores[part] == pytest.approx(run.metrics[part], abs=1e-4)


def test_its_report_can_be_written_again(case):
    run = case[0]
    assert run.history["epoch"].to_list() == list(range(1, EPOCHS + 1))
    assert "data:image" in dg.report(run, out="again.html").read_text("utf-8")


def test_it_trains_on_and_its_settings_repeat_it(case):
    run = case[0]
    losses = run.history["train_loss"].to_list()
    again = dg.train(recipe=run.path / "config.toml", out="again", epochs=EPOCHS + 1)
    resumed = dg.train(out=run.path, resume=True, epochs=EPOCHS + 1).history["train_loss"]
    assert resumed[:EPOCHS].to_list() == losses
    assert resumed.to_list() == pytest.approx(again.history["train_loss"].to_list(), rel=0.02)
