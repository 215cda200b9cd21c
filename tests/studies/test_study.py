import subprocess
import sys
import threading

import numpy as np
import polars as pl
import pytest

import deepergnn as dg
from deepergnn import cli
from deepergnn.shipped import STUDIES
from deepergnn.studies import running
from deepergnn.studies.batch_noise import noise_of
from deepergnn.studies.folder import StudyFolder
from deepergnn.studies.plan import plan_study
from deepergnn.studies.spectrum import singular_values
from deepergnn.studies.tables import as_markdown
from deepergnn.training.loop import Trainer
from tests import samples
from tests.samples import write

STUDY = """
data = "m.csv"
target = "size"
hidden = 8
epochs = 3
log-test = true

[grid]
shape.deep = { layers = 3 }
shape."=shallow" = { layers = 1 }
seed = [0, 1]
"""


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "m.csv", samples.molecules())
    write(tmp_path / "s.toml", STUDY)


@pytest.fixture
def epochs(monkeypatch):
    """Grows by one for each epoch that this process trains."""
    trained, run_epoch = [], Trainer.run_epoch
    monkeypatch.setattr(Trainer, "run_epoch", lambda self: trained.append(1) or run_epoch(self))
    return trained


def test_the_table_is_the_mean_and_deviation_of_ordinary_runs(tmp_path):
    table = dg.study("s.toml", out="out")
    assert table["shape", "runs", "epochs"].rows() == [("deep", 2, 3), ("=shallow", 2, 3)]
    settings = {"target": "size", "hidden": 8, "epochs": 3, "layers": 1, "log_test": True}
    runs = [dg.train("m.csv", out=f"{seed}", seed=seed, **settings) for seed in (0, 1)]
    row = table.row(1, named=True)
    for part in ("valid", "test"):
        scores = [run.metrics[part] for run in runs]
        assert (row[part], row[f"{part}_std"]) == (np.mean(scores), np.std(scores, ddof=1))
    curve = (runs[0].history["test"] + runs[1].history["test"]) / 2
    assert row["optimistic_test"] == pytest.approx(curve.min())
    assert pl.read_csv("out/summary.csv")["shape"].to_list() == ["deep", "'=shallow"]
    assert f"{row['test']:.4f} ± {row['test_std']:.4f}" in (tmp_path / "out/summary.md").read_text()
    assert {p.name for p in tmp_path.glob("out/*.png")} == {
        "scores.png",
        "curves.png",
        "learned.png",
    }
    folder = pl.read_csv("out/runs.csv")["folder"][-1]
    assert dg.load(f"out/runs/{folder}").metrics == runs[1].metrics


def test_it_goes_on_from_the_epoch_where_it_stopped(epochs, monkeypatch):
    run_epoch = Trainer.run_epoch

    def stop_in_the_second_cell(trainer):
        if len(epochs) == 4:
            raise KeyboardInterrupt
        return run_epoch(trainer)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "run_epoch", stop_in_the_second_cell)
        with pytest.raises(KeyboardInterrupt):
            dg.study("s.toml", out="out", grid={"shape": ["deep"]})
    table = dg.study("s.toml", out="out")
    assert len(epochs) == 4 * 3
    assert dg.study("s.toml", out="out", grid={"seed": [1]}).equals(table)
    assert len(epochs) == 4 * 3
    with pytest.raises(dg.InputError, match="with --epochs '3', not '4'"):
        dg.study("s.toml", out="out", grid={"seed": [2]}, epochs=4)
    with pytest.raises(dg.InputError, match=r"with the data 'm\.csv', not 'other\.csv'"):
        dg.study("s.toml", "other.csv", out="out")


def test_a_held_cell_is_passed_over_and_taken_when_its_holder_dies(monkeypatch):
    cells = plan_study("s.toml", {"shape": ["deep"]}, {}).cells
    code = "import filelock, sys\nwith filelock.FileLock(sys.argv[1]): print(); input()"
    command = [sys.executable, "-uc", code, StudyFolder("out").lock(cells[0]).lock_file]
    order, train = [], running._train
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:

        def watched(folder, cell):
            order.append((cell.labels["seed"], holder.poll() is None))
            news = train(folder, cell)
            threading.Timer(0.3, lambda: (holder.kill(), holder.wait())).start()
            return news

        monkeypatch.setattr(running, "_train", watched)
        holder.stdout.readline()
        assert dg.study("s.toml", out="out", grid={"shape": ["deep"]})["runs"].to_list() == [2]
    assert [seed for seed, _ in order] == ["1", "0"]
    assert order[0][1]


def test_jobs_train_in_other_processes(epochs, capsys):
    command = "study s.toml --out out --jobs 2 --grid seed=3,4 --grid lr=0.01"
    assert cli.run(command.split()) == 0
    out, err = capsys.readouterr()
    assert epochs == []
    assert "Cell 4 of 4" in err
    assert out.splitlines()[2].startswith("| deep | 0.01 | 2 |")


def test_a_diverged_cell_is_counted_and_the_rest_go_on():
    grid = {"shape": ["deep"], "lr": [1e25, 0.01]}
    table = dg.study("s.toml", out="out", grid=grid, seed=0, norm="none")
    assert table["runs", "diverged"].rows() == [(0, 1), (1, 0)]
    assert table["test"].is_null().to_list() == [True, False]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (STUDY, {"layers": 2}, "set both by the axis 'shape' and by --layers"),
        (STUDY + "layers = [1]", {}, "set both by the axis 'layers' and by the axis 'shape'"),
        (STUDY, {"grid": {"shape": ["wide"]}}, "takes 'deep', '=shallow', not 'wide'"),
        (STUDY, {"grid": {"hiden": [1]}}, "Did you mean 'hidden'"),
        (STUDY + "dropout = [0.1, 2]", {}, r"s\.toml: --dropout must be between"),
        (STUDY + "dropout = 0.1", {}, "must be a list of values"),
        (STUDY + "dropout = []", {}, "must be a list of values"),
        ("grid = 3", {}, "grid must be a table"),
        ("[grid]\nseed = [0]", {}, "Give the data"),
        ("analysis = 'x'\n" + STUDY, {}, "analysis must be"),
        (STUDY, {"grid": {"seed": range(400), "fold": range(400)}}, "320,000 cells"),
        (STUDY, {"jobs": 0}, "--jobs must be"),
        (STUDY, {"data": samples.molecules()}, "needs files"),
    ],
    ids=lambda value: value[-20:] if isinstance(value, str) else "",
)
def test_a_faulty_study_is_refused_before_anything_runs(tmp_path, text, options, message):
    write(tmp_path / "s.toml", text)
    with pytest.raises(dg.InputError, match=message):
        dg.study("s.toml", out="out", **options)
    assert not (tmp_path / "out").exists()


def test_nobodys_files_are_replaced(tmp_path):
    data = write(tmp_path / "out/summary.csv", samples.molecules())
    with pytest.raises(dg.InputError, match=r"summary\.csv, which would be lost"):
        dg.study("s.toml", data, out="out")


def test_unlike_runs_are_not_passed_off_as_alike(tmp_path):
    dg.study("s.toml", out="out", grid={"shape": ["deep"], "seed": [0]})
    table = dg.study("s.toml", out="out", grid={"shape": ["=shallow"], "seed": [0]}, epochs=1)
    assert table["given"].to_list() == ["", "epochs=1"]
    write(tmp_path / "m.csv", samples.molecules().with_columns(pl.col("size") * 1000))
    with pytest.raises(dg.InputError, match="changed between the runs of one row"):
        dg.study("s.toml", out="out", grid={"shape": ["deep"]})
    with pytest.raises(dg.InputError, match="--fold does not apply to the scaffold split"):
        dg.study("s.toml", out="folds", grid={"fold": [1, 2]})
    with pytest.raises(dg.InputError, match="about several data sets"):
        dg.study("graphnorm-tu", "m.csv", out="seven")
    with pytest.raises(dg.InputError, match="one data set, and no grid"):
        dg.study("graphnorm-spectrum", "m.csv", out="two", grid={"seed": [0, 1]})


def test_a_command_that_was_refused_can_be_corrected():
    grid = {"shape": ["deep"], "seed": [0]}
    with pytest.raises(dg.InputError, match=r"In the cell with shape deep, seed 0: .*'sise'"):
        dg.study("s.toml", out="out", grid=grid, target="sise")
    assert dg.study("s.toml", out="out", grid=grid)["runs"].to_list() == [1]


@pytest.mark.parametrize("name", STUDIES.files())
def test_each_shipped_study_runs_small(tmp_path, name):
    data = samples.write_zip(tmp_path / "t.zip", samples.tu_files(40))
    whole = plan_study(name, {"set": ["MUTAG"]} if "-tu" in name else {}, {"data": data})
    grid = {axis: labels[:1] for axis, labels in whole.order.items()}
    varied = next((axis for axis in grid if axis != "set"), None)
    if varied:
        grid[varied] = whole.order[varied][:2]
    table = dg.study(name, data, out="out", grid=grid, epochs=1)
    assert table.height == (1 if varied == "seed" else 2)
    assert table.select(pl.col(pl.Float64)).select(pl.all().is_nan().any()).sum_horizontal()[0] == 0
    assert list(tmp_path.glob("out/*.png"))


def test_subtracting_the_mean_leaves_a_complete_graph_nothing():
    plain, shifted = singular_values(1 - np.eye(4), "GIN")
    np.testing.assert_allclose([plain, shifted], [[4, 0, 0, 0], [0] * 4], atol=1e-12)
    plain, shifted = singular_values(np.eye(3, k=1) + np.eye(3, k=-1), "GCN")
    np.testing.assert_allclose(plain, [1, 1 / 2, 1 / 6])
    assert (shifted <= plain + 1e-12).all()
    assert (shifted[:-1] >= plain[1:] - 1e-12).all()


def test_batch_noise_is_in_deviations_of_the_whole_set():
    # Two batches of one channel, with means ±3 and deviation 4: the whole set's is 5.
    noise = noise_of(np.array([10, 10]), np.array([[3.0], [-3.0]]), np.array([[16.0], [16.0]]))
    assert noise == pytest.approx((3 / 5, 1 / 5))


def test_labels_stay_text_in_markdown():
    assert as_markdown(pl.DataFrame({"a": ["x|<b>\ny"]})).splitlines()[2] == r"| x\|\<b\> y |"
