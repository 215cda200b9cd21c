import json
import os
import subprocess
import sys

import polars as pl
import pytest

from deepergnn import cli
from deepergnn.errors import flag
from deepergnn.settings import Config
from tests import samples
from tests.samples import write


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "m.csv", samples.molecules())

    def call(line, status=0):
        assert cli.run(line.split()) == status
        return capsys.readouterr()

    return call


def test_from_a_spreadsheet_to_predictions(command, tmp_path):
    facts = json.loads(command("inspect m.csv --target active --json").out)
    assert (facts["task"], facts["num_graphs"], facts["targets"]) == ("graph", 120, ["active"])
    assert "no: 80, yes: 40" in command("inspect m.csv --target active").out

    write(
        tmp_path / "recipe.toml", "layers = 2\nhidden = 8\nepochs = 9\nlearn-t = true\nseed = 3\n"
    )
    trained = command(
        "train m.csv --out run --target active --recipe recipe.toml --epochs 2 "
        "--no-learn-t --seed 0"
    )
    assert "molecules in column 'smiles'" in trained.err
    config = (tmp_path / "run/config.toml").read_text().splitlines()
    assert {"layers = 2", "epochs = 2", "learn_t = false", "seed = 0"} <= set(config)

    scores = [line.partition("  (")[0] for line in trained.out.splitlines()[:2]]
    assert command("evaluate run m.csv").out.splitlines() == scores
    assert command("predict run m.csv --out p.csv").out == ""
    assert command("predict run m.csv").out == (tmp_path / "p.csv").read_text()
    command("embed run m.csv --out e.parquet")
    assert pl.read_parquet("e.parquet").height == 120
    page = (tmp_path / "run/report.html").read_bytes()
    (tmp_path / "run/report.html").unlink()
    command("report run")
    assert (tmp_path / "run/report.html").read_bytes() == page


def test_the_demo_runs_twice(command, tmp_path):
    for number in (1, 2):
        printed = command("demo --epochs 1").out
        assert "baseline, the training mean" in printed
        metrics = json.loads((tmp_path / f"runs/demo-{number}/metrics.json").read_text())
        assert sum(metrics["rows"].values()) == 1017


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train absent.csv --out run", "absent.csv does not exist"),
        ("train m.csv --out run --target sise", "Did you mean 'size'"),
        ("train m.csv --out m.csv --target size", "is a file"),
        ("train m.csv --out m.csv/run --target size", "Not a directory"),
        ("train m.csv --out run --layers many", "--layers"),
        ("train m.csv --out run --lr -1", "--lr must be"),
        ("train m.csv --out run --layer 3", "--layer"),
        ("train m.csv --out run --features size", "for a column, use --feature"),
        ("train m.csv", "--out"),
        ("train --out run", "Give the data"),
        ("train m.csv --out run --recipe m.csv", "not valid TOML"),
        ("predict . m.csv", "not a run folder"),
        ("inspect .", "neither OGB's layout nor TU's"),
        ("trian", "trian"),
    ],
)
def test_bad_input_exits_with_2_and_one_message(command, line, message):
    printed = command(line, status=2)
    assert printed.out == ""
    assert printed.err.count("error: ") == 1
    assert message in printed.err.partition("error: ")[2]


def test_every_setting_is_a_flag(command):
    words = set(command("train --help").out.split())
    assert {flag(name) for name in Config.names()} <= words


def test_help_loads_nothing_heavy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "deepergnn", "train", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "cyclopts" in loaded
    assert not loaded & {"torch", "rdkit", "polars", "matplotlib", "numpy", "numba"}


def test_recipes_are_listed_and_printed(command):
    assert "deepergcn-arxiv          DeeperGCN on ogbn-arxiv" in command("recipes").out
    assert "layers = 28" in command("recipes deepergcn-arxiv").out
    assert "[grid]" in command("recipes graphnorm-tu").out
    assert "Did you mean 'deepergcn-ppa'" in command("recipes deepergcn-pa", status=2).err


def test_prediction_loads_no_compiler_and_pipes_utf_8(command, tmp_path):
    write(tmp_path / "new.csv", "name,smiles\nα-pinene,CC1=CCC2CC1C2(C)C\n")
    command("train m.csv --out run --target size --layers 1 --epochs 1")
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "deepergnn", "predict", "run", "new.csv"],
        capture_output=True,
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        check=True,
    )
    assert "α-pinene" in result.stdout.decode()
    assert b"torch._dynamo" not in result.stderr
