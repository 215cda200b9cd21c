import numpy as np
import polars as pl
import pytest

from deepergnn.errors import InputError
from tests import samples
from tests.samples import prepared, write


@pytest.fixture
def labelled(tmp_path):
    def prepare(cells, **settings):
        frame = samples.molecules().select("smiles", y=pl.Series((cells * 120)[:120]))
        return prepared(write(tmp_path / "m.csv", frame), target="y", **settings)

    return prepare


@pytest.mark.parametrize(
    "classes",
    [
        ("no", "yes"), ("FALSE", "TRUE"), ("-1", "1"), ("0", "2"), ("0.0", "1.0"),
        ("inactive", "active"), ("mild", "None", "severe"), ("0", "1", "2"),
    ],
)  # fmt: skip
def test_classes_keep_their_spelling_and_gaps_are_masked(labelled, classes):
    data = labelled([*classes, "", "NA", "nan"])
    count = len(classes)
    assert data.encoding.targets[0].classes == classes
    np.testing.assert_array_equal(data.labels[: count + 3, 0], [*range(count), *[np.nan] * 3])
    assert not np.isnan(data.labels[np.concatenate(data.split)]).any()


def test_one_class_may_be_spelled_several_ways(labelled):
    data = labelled(["Yes", "Yes", "yes", "No"])
    assert data.encoding.targets[0].classes == ("No", "Yes")
    assert data.labels[:4, 0].tolist() == [1, 1, 1, 0]


@pytest.mark.parametrize("cells", [["1.5", ">10", "2.5", "<0.1"], ["1.5", ">10", ">10", ">10"]])
def test_bounds_among_numbers_name_the_rows_and_the_choices(labelled, cells):
    with pytest.raises(InputError, match=r"row 3 \('>10'\).*--censored bound.*--target-type class"):
        labelled(cells)


def test_each_choice_for_bounds_does_what_it_says(labelled):
    cells = ["1.5", ">10", "2.5", "< 0.1"]
    assert labelled(cells, censored="bound").labels[:4, 0].tolist() == [1.5, 10, 2.5, 0.1]
    dropped = labelled(cells, censored="drop").labels[:4, 0]
    np.testing.assert_array_equal(dropped, [1.5, np.nan, 2.5, np.nan])
    assert set(labelled(cells, target_type="class").encoding.targets[0].classes) == set(cells)


def test_a_few_whole_numbers_are_ambiguous(labelled):
    with pytest.raises(InputError, match="--target-type class or --target-type number"):
        labelled(["3", "7", "20"])
    assert labelled([str(3 * i) for i in range(40)]).encoding.targets[0].classes == ()


def test_one_class_or_no_label_is_refused(labelled):
    with pytest.raises(InputError, match="only the class 'yes'"):
        labelled(["yes"])
    with pytest.raises(InputError, match="has no label"):
        labelled(["NA"])


def test_classes_and_numbers_do_not_mix():
    with pytest.raises(InputError, match=r"'active' hold.*'size' numbers"):
        prepared(samples.molecules(), target=["active", "size"])
