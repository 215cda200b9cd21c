import csv
import shutil

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import deepergnn as dg
from deepergnn.data import text
from deepergnn.runs import inference
from tests import samples
from tests.samples import TINY, write
from tests.support import on


def shuffled(frame):
    return frame.sample(fraction=1, shuffle=True, seed=1).select(reversed(frame.columns))


def assert_close(first, second):
    assert_frame_equal(first, second, check_column_order=False, abs_tol=1e-4, rel_tol=1e-4)


def test_each_row_is_kept_and_an_unreadable_one_says_why(trained):
    smiles = ["OCc1ccccc1", "C1CC(", None, "O", "[Na+].[Cl-]", "CN(C)(C)(C)C", "CCCc1ccccc1"]
    table = trained("classes").run.predict(smiles)
    assert table.columns == [
        "smiles",
        "pred_active",
        "prob_active_no",
        "prob_active_yes",
        "pred_error",
    ]
    assert table["smiles"].to_list() == smiles
    unread = [False, True, True, False, False, True, False]
    assert table["pred_error"].is_not_null().to_list() == unread
    assert (
        table["pred_active"].is_null().to_list()
        == table["prob_active_no"].is_null().to_list()
        == unread
    )
    assert table["pred_active"][[0, 6]].to_list() == ["yes", "no"]
    assert (
        table["prob_active_no"] + table["prob_active_yes"]
    ).drop_nulls().to_list() == pytest.approx([1] * 4)


@pytest.mark.parametrize(
    ("written", "predicted"),
    [("smiles\nO\n", [True]), ("CCO\n", [True]), ("smiles\nC1CC(\n", [False]), ("smiles\n", [])],
)
def test_a_file_of_one_row_or_none(trained, tmp_path, written, predicted):
    table = trained("numbers").run.predict(write(tmp_path / "m.csv", written))
    assert table["pred_size"].is_not_null().to_list() == predicted


@pytest.mark.parametrize("name", ["classes", "numbers", "extra", "nodes", "graphs"])
def test_predictions_do_not_depend_on_batch_size_or_order(trained, name):
    run, data, files = trained(name)
    expected = run.predict(data, **files)
    found = run.predict(shuffled(data), batch_size=1, **{k: shuffled(v) for k, v in files.items()})
    key = expected.columns[0]
    assert found[key].to_list() == shuffled(data)[key].unique(maintain_order=True).to_list()
    assert_close(found.sort(key), expected.sort(key))


@pytest.mark.parametrize(
    "name", ["classes", "numbers", "extra", "nodes", "parts", "graphs", "links", "featured links"]
)
def test_evaluate_reproduces_the_scores_from_a_moved_folder(trained, tmp_path, name):
    run, data, files = trained(name)
    moved = dg.load(shutil.copytree(run.path, tmp_path / "moved"))
    assert moved.evaluate(data, **files)["scores"] == run.metrics["scores"]
    again = moved.evaluate(shuffled(data), **{k: shuffled(v) for k, v in files.items()})
    assert again["same_data"]
    assert name == "parts" or again["test"] == pytest.approx(run.metrics["test"], abs=1e-4)


def test_evaluate_on_other_data_scores_every_labelled_row(trained):
    run, data, _ = trained("numbers")
    other = data[:30].with_columns(pl.when(pl.int_range(30) > 0).then(pl.col("size") + 1))
    scores = run.evaluate(other)
    errors = (run.predict(other)["pred_size"] - other["size"]).drop_nulls()
    assert (scores["same_data"], scores["valid"], scores["rows"]) == (False, None, {"test": 29})
    assert scores["test"] == pytest.approx(np.sqrt((errors**2).mean()), rel=1e-5)


def test_a_stream_of_chunks_gives_the_same_table(trained, tmp_path, monkeypatch):
    run, data, _ = trained("classes")
    path = write(tmp_path / "m.txt", data["name", "smiles"].write_csv(include_header=False))
    expected = run.predict(path)
    monkeypatch.setattr(inference, "MOLECULES_IN_A_CHUNK", 7)
    monkeypatch.setattr(text.Text.blocks, "__defaults__", (300,))
    assert expected.height == 120
    for name, read in (("p.csv.gz", pl.read_csv), ("p.parquet", pl.read_parquet)):
        run.predict_to(tmp_path / name, path)
        assert_close(read(tmp_path / name).drop("pred_error"), expected.drop("pred_error"))
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.txt", "p.csv.gz", "p.parquet"]


def test_new_categories_and_classes_work_and_a_missing_column_is_named(trained):
    run, nodes, files = trained("nodes")
    new = nodes.with_columns(town=pl.lit("Quito"), extra=1)
    new[0, "label"] = "mauve"
    assert run.predict(new, **files)["pred_label"].null_count() == 0
    right = (run.predict(new, **files)["pred_label"] == new["label"]).mean()
    assert run.evaluate(new, **files)["test"] == pytest.approx(right)
    with pytest.raises(dg.InputError, match=r"lacks the node feature column\(s\) 'age'"):
        run.predict(nodes.drop("age"), **files)
    with pytest.raises(dg.InputError, match="--edges"):
        run.predict(nodes)


def test_a_molecules_extra_column_is_needed_and_a_bad_cell_spoils_only_its_row(trained):
    run = trained("extra").run
    table = run.predict(pl.DataFrame({"smiles": ["CCO"] * 3, "SIZE": ["1", "big", "9"]}))
    assert table["pred_error"].is_null().to_list() == [True, False, True]
    assert table["prob_active_yes"][0] != table["prob_active_yes"][2]
    with pytest.raises(dg.InputError, match="no column 'size'"):
        run.predict(["CCO"])


def test_an_edge_list_with_labels_predicts_without_them(tmp_path):
    nodes, edges = samples.communities()
    run = dg.train(edges, labels=nodes["id", "label"], out=tmp_path, **TINY)
    assert run.predict(edges)["node"].to_list() == nodes["id"].to_list()


def test_formulas_stay_text_in_csv_and_numbers_stay_numbers(tmp_path):
    frame = samples.molecules().with_columns(pl.col("active").replace({"no": "-1", "yes": "=yes"}))
    names = ["=1+1", "+cmd", "@SUM(A1)", "-x", "-5", "<script>", "a,b"]
    frame = frame.with_columns(name=pl.Series((names * 20)[:120])).rename({"name": "=name"})
    run = dg.train(
        frame,
        out=tmp_path / "run",
        target="active",
        target_type="class",
        **TINY | {"epochs": 10, "lr": 0.01},
    )
    run.predict_to(tmp_path / "p.csv", frame)
    rows = list(csv.DictReader((tmp_path / "p.csv").read_text().splitlines()))
    assert [row["'=name"] for row in rows[:7]] == ["'=1+1", "'+cmd", "'@SUM(A1)", "'-x", *names[4:]]
    assert {row["pred_active"] for row in rows} == {"-1", "'=yes"}
    assert run.predict(frame)["=name"].to_list() == frame["=name"].to_list()


def test_an_input_is_never_the_output_and_a_failure_keeps_the_old_file(trained, tmp_path):
    run = trained("classes").run
    path, out = write(tmp_path / "m.csv", "smiles\nCCO\n"), write(tmp_path / "p.csv", "old")
    with pytest.raises(dg.InputError, match="is also an input"):
        run.predict_to(path, path)
    with pytest.raises(dg.InputError, match="no column of SMILES"):
        run.predict_to(out, pl.DataFrame({"a": [1], "b": [2]}))
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {
        "m.csv": "smiles\nCCO\n",
        "p.csv": "old",
    }


@pytest.mark.parametrize(
    ("name", "rows"), [("classes", 120), ("nodes", 90), ("graphs", 40), ("links", 90)]
)
def test_embeddings_have_a_row_an_example(trained, name, rows):
    run, data, files = trained(name)
    vectors = run.embed(data, **files).select(pl.col("^emb_.*$"))
    assert vectors.shape == (rows, 32 if name == "classes" else 16)  # with its descriptors
    assert vectors.n_unique() >= 5


def test_the_head_of_an_embedding_is_the_prediction(trained):
    run, data, _ = trained("classes")
    vectors = run.embed(data).select(pl.col("^emb_.*$")).to_torch()
    expected = run.predict(data)["prob_active_yes"].to_numpy()
    np.testing.assert_allclose(
        on(next(run.model.parameters()).device, run.model.head)(vectors).sigmoid().detach()[:, 0],
        expected,
        atol=1e-5,
    )


def test_descriptors_of_another_rdkit_get_a_warning(trained, monkeypatch, caplog):
    run = trained("classes").run
    run.predict(["CCO"])
    assert "RDKit" not in caplog.text
    monkeypatch.setattr("deepergnn.runs.run.rdkit_version", "2099.1")
    run.predict(["CCO"])
    assert "those of 2099.1 may differ" in caplog.text
