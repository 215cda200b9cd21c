import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import deepergnn as dg
from deepergnn import cli
from deepergnn.data import descriptors
from deepergnn.training.loop import Trainer
from tests import samples
from tests.samples import TINY, write

SETTINGS = TINY | {"epochs": 5, "dropout": 0.2, "schedule": "cosine", "weight_decay": 1e-4}


def result(folder):
    """Everything but the timings."""
    files = [
        (folder / name).read_bytes()
        for name in ("model.safetensors", "metrics.json", "analysis.json")
    ]
    return files, dg.load(folder).history.drop("seconds").rows()


def flags(settings):
    return [text for k, v in settings.items() for text in (f"--{k.replace('_', '-')}", str(v))]


@pytest.fixture
def table(tmp_path):
    return write(tmp_path / "m.csv", samples.molecules())


def interrupt_in_epoch(monkeypatch, epoch):
    validate = Trainer._validate

    def stop(trainer, current):
        if current == epoch:
            raise KeyboardInterrupt
        return validate(trainer, current)

    monkeypatch.setattr(Trainer, "_validate", stop)


@pytest.mark.parametrize(
    ("task", "epoch"), [("graph", 1), ("graph", 4), ("node", 3), ("metis", 3), ("link", 3)]
)
def test_after_ctrl_c_a_run_ends_with_the_same_bits(table, tmp_path, monkeypatch, task, epoch):
    nodes, edges = (write(tmp_path / f"{i}.csv", f) for i, f in enumerate(samples.communities()))
    data, own = {
        "graph": (table, {"target": "size"}),
        "node": (nodes, {"edges": edges, "parts": 3, "eval_parts": 2}),
        "metis": (
            nodes,
            {"edges": edges, "parts": 5, "eval_parts": 4, "votes": 2, "partition": "metis"},
        ),
        "link": (edges, {"batch_size": 100, "negatives": 500}),
    }[task]
    dg.train(data, out=tmp_path / "whole", **SETTINGS | own)
    out = tmp_path / "stopped"
    with monkeypatch.context() as patch:
        interrupt_in_epoch(patch, epoch)
        assert cli.run(["train", data, "--out", str(out), *flags(SETTINGS | own)]) == 130
    with pytest.raises(dg.InputError, match=r"has not finished.*--resume"):
        dg.load(out)
    assert cli.run(["train", "--out", str(out), "--resume"]) == 0
    assert result(out) == result(tmp_path / "whole")


def test_after_kill_9_a_run_ends_with_the_same_bits(table, tmp_path):
    settings, out = SETTINGS | {"target": "size", "epochs": 40}, tmp_path / "killed"
    arguments = ["train", table, "--out", str(out), *flags(settings)]
    with subprocess.Popen([sys.executable, "-m", "deepergnn", *arguments]) as process:
        while process.poll() is None and not (out / "history.csv").exists():
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert not (out / "metrics.json").exists()
    assert cli.run([*arguments, "--resume"]) == 0
    assert result(out) == result(dg.train(table, out=tmp_path / "whole", **settings).path)


def test_a_disk_that_fills_at_any_write_loses_nothing(table, tmp_path, monkeypatch, capsys):
    settings = SETTINGS | {"target": "size", "epochs": 2}
    expected = result(dg.train(table, out=tmp_path / "whole", **settings).path)
    write_bytes, out, writes = Path.write_bytes, tmp_path / "full", []

    def fill_up(path, content):
        """Fail halfway through the first write of each file, and the second of the checkpoint."""
        name = path.name.split(f".{os.getpid()}")[0]
        writes.append(name)
        if writes.count(name) in ((1, 3) if "checkpoint" in name else (1,)):
            write_bytes(path, content[: len(content) // 2])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    failures = 0
    while cli.run(["train", table, "--out", str(out), "--resume", *flags(settings)]):
        assert "No space left on device" in capsys.readouterr().err
        assert not list(out.glob(".*"))
        failures += 1
    assert failures == len(list(out.iterdir())) + 1
    assert result(out) == expected


def test_resume_refuses_other_data_or_another_model(table, tmp_path, monkeypatch):
    out = tmp_path / "run"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        interrupt_in_epoch(patch, 2)
        dg.train(table, out=out, target="size", **SETTINGS)
    before = {file.name: file.read_bytes() for file in out.iterdir()}
    for change, message in [
        ({"hidden": 32}, "--hidden has changed from '16' to '32'"),
        ({"epochs": 9}, "--epochs has changed"),
        ({"metric": "mae"}, "--metric has changed"),
        ({"split": "random"}, "its split have changed"),
    ]:
        with pytest.raises(dg.InputError, match=message):
            dg.train(table, out=out, resume=True, **change)
    for column, cell in (("size", 9.0), ("smiles", "CCc1ccccc1")):
        frame = samples.molecules()
        frame[0, column] = cell
        with pytest.raises(dg.InputError, match=r"the data.*changed"):
            dg.train(write(tmp_path / "other.csv", frame), out=out, resume=True)
    assert {file.name: file.read_bytes() for file in out.iterdir()} == before
    moved = write(tmp_path / "moved.csv.gz", samples.molecules())
    assert dg.train(moved, out=out, resume=True).metrics["epochs"] == 5


def test_a_finished_run_at_a_constant_rate_can_be_extended(table, tmp_path):
    dg.train(table, out=tmp_path / "a", target="size", **TINY)
    dg.train(out=tmp_path / "a", resume=True, epochs=4)
    dg.train(table, out=tmp_path / "b", target="size", **TINY | {"epochs": 4})
    assert result(tmp_path / "a") == result(tmp_path / "b")


def test_a_second_command_cannot_train_in_the_same_folder(table, tmp_path, monkeypatch):
    out, validate, refusals = tmp_path / "run", Trainer._validate, []

    def intrude(trainer, epoch):
        if not refusals:
            refusals.append(None)
            for flag in ("resume", "overwrite"):
                with pytest.raises(dg.InputError, match="Another command is training"):
                    dg.train(table, out=out, target="size", **TINY, **{flag: True})
        return validate(trainer, epoch)

    monkeypatch.setattr(Trainer, "_validate", intrude)
    dg.train(table, out=out, target="size", **TINY)
    assert result(out) == result(dg.train(table, out=tmp_path / "b", target="size", **TINY).path)


def test_resume_allows_descriptors_that_round_differently(table, tmp_path, monkeypatch):
    dg.train(table, out=tmp_path / "run", target="size", descriptors=True, **TINY)
    describe = descriptors.describe
    monkeypatch.setattr(descriptors, "describe", lambda *a, **k: describe(*a, **k) * 1.000001)
    assert dg.train(out=tmp_path / "run", resume=True, epochs=3).metrics["epochs"] == 3


def test_files_that_another_program_holds_open_do_not_stop_a_run(table, tmp_path, monkeypatch):
    """As on Windows: each file is refused once, and the history all through the first epoch."""
    replace, refused = Path.replace, []

    def refuse(scratch, target):
        if refused.count(target.name) < (4 if target.name == "history.csv" else 1):
            refused.append(target.name)
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(scratch, target)

    monkeypatch.setattr("deepergnn.files._RETRIES", 2)
    monkeypatch.setattr("deepergnn.files._SECONDS_BETWEEN_TRIES", 0)
    monkeypatch.setattr(Path, "replace", refuse)
    assert dg.train(table, out=tmp_path / "run", target="size", **TINY).history.height == 2
    assert refused.count("history.csv") == 4
