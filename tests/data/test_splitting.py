import numpy as np
import polars as pl
import pytest

from deepergnn.errors import InputError
from tests import samples
from tests.samples import prepared, read, write


def as_lists(split):
    return [sorted(part.tolist()) for part in split]


@pytest.mark.parametrize(
    ("name", "target"), [("molbace", "Class"), ("molbbbp", "p_np"), ("molesol", "measured*")]
)
def test_the_scaffold_split_equals_ogbs(real_data, name, target):
    folder = real_data / f"ogb/ogbg_{name}"
    ours = prepared(folder / "mapping/mol.csv.gz", target=target).split
    assert as_lists(ours) == as_lists(read(folder).splits[0])


def test_ogbs_split_folder_fits_a_table_with_skipped_rows(tmp_path):
    frame = samples.molecules()
    frame[0, "smiles"] = "C1CC("
    parts = {"train": range(100), "valid": range(100, 110), "test": range(110, 120)}
    data = prepared(frame, target="size", split=samples.write_ogb(tmp_path, parts))
    assert as_lists(data.split) == [list(range(1, 100)), list(parts["valid"]), list(parts["test"])]


@pytest.mark.parametrize("method", ["scaffold", "scaffold_random"])
def test_no_scaffold_is_in_two_parts(method):
    split = prepared(samples.molecules(), target="size", split=method).split
    assert [len(set(part // 6)) for part in split] == [16, 2, 2]
    assert [len(part) for part in split] == [96, 12, 12]


def test_molecules_of_one_scaffold_fall_back_to_a_random_split(caplog):
    frame = pl.DataFrame({"smiles": ["C" * n for n in range(1, 31)], "y": np.arange(30) / 7})
    assert [len(part) for part in prepared(frame).split] == [24, 3, 3]
    assert "The scaffold split leaves a part nearly empty" in caplog.text
    with pytest.raises(InputError, match="Try --split random"):
        prepared(frame, split="scaffold")


def test_a_random_split_follows_its_own_seed():
    def split(**settings):
        return as_lists(
            prepared(samples.molecules(), target="size", split="random", **settings).split
        )

    assert split() == split(seed=5) != split(split_seed=5)
    assert sorted(np.concatenate(split())) == list(range(120))
    assert list(map(len, split(valid_fraction=0.25, test_fraction=0))) == [90, 30, 0]


@pytest.mark.parametrize("seed", range(3))
def test_a_stratified_split_keeps_the_shares(seed):
    data = prepared(samples.molecules(), target="active", split="stratified", split_seed=seed)
    assert [data.labels[part].mean() for part in data.split] == pytest.approx([1 / 3] * 3)


def test_folds_test_each_row_once():
    runs = [
        prepared(samples.molecules(), target="active", split="kfold", folds=4, fold=fold)
        for fold in range(4)
    ]
    assert sorted(np.concatenate([data.split.test for data in runs])) == list(range(120))
    for data in runs:
        assert sorted(np.concatenate(data.split)) == list(range(120))
        assert data.labels[data.split.test].sum() == 10


def test_a_time_split_tests_the_latest_and_keeps_ties_together():
    years = 2000 + np.random.default_rng(0).integers(20, size=120)
    frame = samples.molecules().with_columns(made=pl.Series([f"{year}-06-01" for year in years]))
    train, valid, test = prepared(frame, target="size", split="time", time="made").split
    assert years[train].max() < years[valid].min() <= years[valid].max() < years[test].min()
    assert abs(len(test) - 12) <= 5


def test_a_split_column_in_any_spelling(tmp_path):
    frame = samples.molecules().with_columns(Set=pl.Series(["Training", "VAL", "test", None] * 30))
    split = prepared(write(tmp_path / "m.csv", frame), target="size", split="set").split
    assert as_lists(split) == [list(range(start, 120, 4)) for start in range(3)]
    frame[2, "Set"] = "tset"
    with pytest.raises(InputError, match=r"row 3 \('tset'\): not train, valid or test"):
        prepared(frame, target="size", split="Set")
    with pytest.raises(InputError, match="--split 'sets' is not one of"):
        prepared(frame, target="size", split="sets")


def test_validation_rows_come_from_training_where_a_split_has_none():
    frame = samples.molecules().with_columns(split=pl.Series(["train"] * 100 + ["test"] * 20))
    train, valid, test = prepared(frame, target="size").split
    assert (len(train), len(valid), test.tolist()) == (90, 10, list(range(100, 120)))


def test_fold_chooses_among_official_splits(real_data):
    path = real_data / "nodes/minesweeper.npz"
    expected = np.flatnonzero(np.load(path)["test_masks"][3])
    np.testing.assert_array_equal(prepared(path, fold=3).split.test, expected)
    with pytest.raises(InputError, match="has 10 split"):
        prepared(path, fold=10)
