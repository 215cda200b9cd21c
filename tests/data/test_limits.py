import gzip
import io
import tracemalloc

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from deepergnn.data import limits
from deepergnn.errors import InputError
from tests import samples
from tests.samples import prepared, read, write, write_ogb, write_zip


@pytest.fixture
def little_memory():
    """Fails the test if Python and NumPy ever hold more than 64 MiB."""
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**26


def test_the_limits_lie_well_above_ogbn_products():
    products = {"nodes": 2_449_029, "edges": 123_718_280, "classes": 47, "unpacked bytes": 2**32}
    assert all(limits.LIMITS[name] >= 10 * count for name, count in products.items())


@pytest.mark.parametrize("unit", ["node", "edge"])
def test_a_declared_count_is_refused_before_anything_is_allocated(tmp_path, little_memory, unit):
    folder = write_ogb(tmp_path, samples.ogb_nodes() | {f"raw/num-{unit}-list": [10**12]})
    with pytest.raises(InputError, match=f"1,000,000,000,000 {unit}s; the limit is"):
        read(folder)


def test_a_huge_id_costs_nothing(tmp_path, little_memory):
    rows = "".join(f"{i},{10**12 + i % 7}\n" for i in range(40))
    assert len(prepared(write(tmp_path / "e.csv", rows), task="link").tensors.graph_of_node) == 47


def test_a_file_that_unpacks_too_far_is_refused_in_little_memory(tmp_path, little_memory):
    packed = gzip.compress(b"1,2\n" * 2**20) * 100
    with pytest.raises(InputError, match="unpacks to over 500 times its size"):
        read(write(tmp_path / "e.csv", packed))


def test_a_zip_is_judged_by_its_directory(tmp_path, monkeypatch):
    path = write_zip(tmp_path / "t.zip", samples.tu_files() | {"T/notes": "x" * 10**5})
    monkeypatch.setitem(limits.LIMITS, "unpacked bytes", 10**5)
    with pytest.raises(InputError, match="unpacked bytes; the limit is 100,000"):
        read(path)


def test_an_array_is_judged_by_its_header(tmp_path, little_memory):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (10**7, 10**7)}
    )
    with pytest.raises(InputError, match="GiB of memory"):
        read(write_zip(tmp_path / "g.npz", {"node_features.npy": header.getvalue()}))


def test_a_sheet_is_judged_by_its_extent(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "smiles")
        sheet.write("XFD1048576", "stray")
    with pytest.raises(InputError, match="reaches cell XFD1048576"):
        read(tmp_path / "t.xlsx")


def test_too_many_classes_are_refused():
    count = 13_000
    nodes = pl.DataFrame({"id": range(count), "label": range(count)})
    with pytest.raises(InputError, match="classes; the limit is 10,000"):
        prepared(nodes, edges=pl.DataFrame({"source": [0], "target": [1]}), target_type="class")


@pytest.mark.parametrize("unit", ["nodes", "edges", "columns"])
def test_tables_are_held_to_the_limits(tmp_path, monkeypatch, unit):
    monkeypatch.setitem(limits.LIMITS, unit, 2)
    with pytest.raises(InputError, match=f"{unit}; the limit is 2"):
        read(write(tmp_path / "e.csv", samples.communities()[1]))
