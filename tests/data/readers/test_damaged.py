"""Whatever is done to a file, reading it gives a result or an `InputError`."""

import gzip
import io
import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rdkit import Chem

from deepergnn.errors import InputError
from tests import samples
from tests.samples import prepared, write, write_zip

CELLS = [
    "", " ", "NA", "nan", "inf", "-1", "0", "1.5", "1e400", "99999999999999999999", ">10", "1,5",
    '"', '""', "#", "é", "\t", ";", "\n", "\0", "*", "^a$", "id", "label", "split", "smiles",
    "source", "graph_id", "column_1", "time", "train", "C1CC(", "2024-01-01", "[", "{}", "null",
]  # fmt: skip
EDITS = st.lists(
    st.tuples(
        st.sampled_from(["cell", "cell", "heading", "bytes", "cut", "drop", "repeat"]),
        st.integers(0, 10**6),
        st.sampled_from(CELLS).map(str.encode) | st.binary(max_size=4),
    ),
    min_size=1,
    max_size=3,
)


def damage(content, edits):
    for kind, number, new in edits:
        place = number * 7919 % (len(content) + 1)
        pieces = re.split(rb"([,\n])", content)
        if kind in ("cell", "heading"):
            pieces[2 * (number % (4 if kind == "heading" else len(pieces))) % (len(pieces) + 1)] = (
                new
            )
        content = {
            "bytes": content[:place] + new + content[place + len(new) :],
            "cut": content[:place],
            "drop": content[:place] + content[place + 1 + number % 40 :],
            "repeat": content[:place] + content[max(place - 40, 0) :],
        }.get(kind, b"".join(pieces))
    return content


def saved(save):
    stream = io.BytesIO()
    save(stream)
    return stream.getvalue()


def cases():
    """Each is: the files, which of them is DATA, and the settings that name the others."""
    table = samples.molecules()[::4]
    nodes, edges = samples.communities(24)
    many_nodes, many_edges = samples.rings_and_paths(12)
    blocks = (Chem.MolToMolBlock(Chem.MolFromSmiles(smiles)) for smiles in table["smiles"][:12])
    arrays = {"node_features": np.eye(30), "node_labels": np.arange(30) % 2, "edges": [[0, 1]]}
    size = {"target": "size"}
    side = {
        "n.csv": nodes.drop("label").write_csv(),
        "e.csv": edges.write_csv(),
        "l.csv": nodes["id", "label"].write_csv(),
        "f.json": json.dumps({name: [1, i] for i, name in enumerate(nodes["id"])}),
        "s.csv": "id,split\n"
        + "".join(
            f"{n},{p}\n"
            for n, p in zip(nodes["id"], ["train", "train", "valid", "test"] * 6, strict=True)
        ),
    }
    return {
        "csv": ({"m.csv": table.write_csv()}, "m.csv", size),
        "classes": ({"m.csv": table.write_csv()}, "m.csv", {"target": "active", "feature": "size"}),
        "gzip": ({"m.csv": gzip.compress(table.write_csv().encode(), mtime=0)}, "m.csv", size),
        "parquet": ({"m.parquet": saved(table.write_parquet)}, "m.parquet", size),
        "workbook": ({"m.xlsx": saved(table.write_excel)}, "m.xlsx", size),
        "sdf": (
            {"m.sdf": "".join(f"{b}> <size>\n{i}.5\n\n$$$$\n" for i, b in enumerate(blocks))},
            "m.sdf",
            size,
        ),
        "nodes": (
            {"n.csv": nodes.write_csv(), "e.csv": edges.write_csv()},
            "n.csv",
            {"edges": "e.csv"},
        ),
        "side files": (
            side,
            "n.csv",
            {"edges": "e.csv", "labels": "l.csv", "features": "f.json", "split": "s.csv"},
        ),
        "graphs": (
            {"n.csv": many_nodes.write_csv(), "e.csv": many_edges.write_csv()},
            "n.csv",
            {"edges": "e.csv"},
        ),
        "links": (
            {"e.txt": "".join(f"{i} {i * i % 17} {10**9 + i}\n" for i in range(30))},
            "e.txt",
            {"split": "time"},
        ),
        "npz": ({"g.npz": saved(lambda stream: np.savez(stream, **arrays))}, "g.npz", {}),
        "ogb": (
            {f"o/{k}.csv": samples.as_text(v) for k, v in samples.ogb_nodes().items()},
            "o",
            {},
        ),
        "tu": (samples.tu_files(), "T", {}),
        "zip": (
            {"t.zip": saved(lambda stream: write_zip(stream, samples.tu_files()))},
            "t.zip",
            {},
        ),
    }


CASES = cases()


@pytest.mark.parametrize("case", CASES)
@settings(max_examples=60)
@given(which=st.integers(0, 20), edits=EDITS)
def test_a_damaged_file_gives_a_result_or_a_message(tmp_path, monkeypatch, case, which, edits):
    files, data, options = CASES[case]
    monkeypatch.chdir(tmp_path)
    for position, (name, content) in enumerate(files.items()):
        content = content.encode() if isinstance(content, str) else content
        write(
            tmp_path / name, damage(content, edits) if position == which % len(files) else content
        )
    try:
        result = prepared(data, **options)
    except InputError as error:
        message = str(error)
    else:
        assert result.tensors.nodes.numbers.isfinite().all()
        assert (result.tensors.edge_index < result.dataset.num_nodes).all()
        return
    assert len(message.split()) > 2


@pytest.mark.parametrize("case", CASES)
def test_the_undamaged_files_read(tmp_path, monkeypatch, case):
    files, data, options = CASES[case]
    monkeypatch.chdir(tmp_path)
    for name, content in files.items():
        write(tmp_path / name, content)
    assert len(prepared(data, **options).split.train) >= 6
