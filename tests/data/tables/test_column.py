import numpy as np
import polars as pl
import pytest

from deepergnn.data.tables.column import Column
from deepergnn.errors import InputError


def column(*cells):
    return Column.of("c", pl.Series(cells), "t.csv")


def test_spellings_of_one_category_meet_and_others_stay_apart():
    cells = column(
        "1", "1.0", "+1", "Yes", "YES", "Co", "CO", "Na", "NA", "None", "e\u0301", "1.10"
    )
    expected = ["1", "1", "1", "yes", "yes", "Co", "CO", "Na", None, "none", "é", "1.10"]
    assert cells.categories.to_list() == expected
    cells = column("Red", "RED", "red.", "ｒｅｄ", "New York", "new york", "AaBb", "aabb", "No")
    assert cells.categories.to_list() == ["red"] * 4 + ["new york"] * 2 + ["AaBb", "aabb", "no"]


@pytest.mark.parametrize("cell", ["(3.5)", "3.5-", "12%", "$4", "10 nM", ">10", "< 1e-3"])
def test_numbers_in_an_unread_dress_never_become_categories(cell):
    assert column("1", cell, cell, cell).holds_numbers()
    assert not column("18-24", "25-34", "2nd", cell).holds_numbers()


@pytest.mark.parametrize("cell", ["inf", "1e39", "about 3", "#DIV/0!", "(3)", "3-"])
def test_a_cell_that_is_no_number_is_named(cell):
    cells = column("1", "2", cell)
    assert cells.holds_numbers()
    with pytest.raises(InputError, match=r"t\.csv, column 'c': row 3 \("):
        cells.numbers("")


@pytest.mark.parametrize(
    "cells",
    [
        ("2024-02-01", "2023-12-31", "2024-01-15"),
        ("2024-02-01T08:00:00Z", "2024-02-01T08:00:00+02:00", "2024-02-01T07:00:00Z"),
        ("2024-02-01 08:00", "2024-02-01 06:00", "2024-02-01 07:00"),
        ("01/02/2024", "31/12/2023", "15/01/2024"),
        ("2/1/2024", "12/31/2023", "1/15/2024"),
        ("01.02.2024", "31.12.2023", "15.01.2024"),
        ("1 Feb 2024", "31 Dec 2023", "15 Jan 2024"),
        ("100", "9", "20"),
    ],
)
def test_times_sort_as_times(cells):
    assert np.argsort(column(*cells).times()).tolist() == [1, 2, 0]


def test_a_date_that_reads_two_ways_is_refused():
    with pytest.raises(InputError, match="day first or month first"):
        column("01/02/2024", "03/01/2024").times()
