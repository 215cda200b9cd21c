import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.data import Batch, Data

import deepergnn as dg
from deepergnn.errors import InputError
from tests import samples
from tests.samples import TINY, Trap, prepared, read, write, write_ogb, write_zip


def test_ogb_text_and_binary_agree(tmp_path):
    arrays = samples.ogb_nodes()
    text = prepared(write_ogb(tmp_path / "ogbn_arxiv", arrays))
    folder = tmp_path / "binary"
    (folder / "raw").mkdir(parents=True)
    (folder / "split/time").mkdir(parents=True)
    np.savez(
        folder / "raw/data.npz",
        edge_index=np.array(arrays["raw/edge"]).T,
        num_nodes_list=[12],
        num_edges_list=[12],
        node_feat=np.float32(arrays["raw/node-feat"]),
    )
    np.savez(
        folder / "raw/node-label.npz", node_label=np.float32(arrays["raw/node-label"])[:, None]
    )
    split = {part: np.array(arrays[f"split/time/{part}"]) for part in ("train", "valid", "test")}
    torch.save(split, folder / "split/time/split_dict.pt")
    assert prepared(folder).fingerprint() == text.fingerprint()
    assert (text.dataset.task, text.dataset.metric) == ("node", "accuracy")
    assert text.split.valid.tolist() == [6, 7, 8]
    assert text.tensors.edge_index.shape == (2, 24)
    assert prepared(folder, directed=True).tensors.edge_index.shape == (2, 12)


def test_ogb_nodes_without_features_sum_their_edges(tmp_path):
    arrays = samples.ogb_nodes() | {"raw/edge-feat": [(i, 0.5) for i in range(12)]}
    del arrays["raw/node-feat"]
    numbers = prepared(write_ogb(tmp_path / "x", arrays), scale=False).tensors.nodes.numbers
    assert numbers[3, 1:].tolist() == [2 + 3, 1.0]


def test_ogb_graph_labels_may_have_gaps(tmp_path):
    arrays = {
        "raw/edge": [(0, 1), (2, 0)],
        "raw/num-node-list": [2, 1, 3],
        "raw/num-edge-list": [1, 0, 1],
        "raw/graph-label": [("1", ""), ("", ""), ("0", "1")],
    }
    dataset = read(write_ogb(tmp_path / "x", arrays))
    assert dataset.edges.T.tolist() == [[0, 1], [5, 3]]
    assert [c.categories.to_list() for c in dataset.labels] == [["1", None, "0"], [None, None, "1"]]


def link_folder(tmp_path, name, held_out):
    arrays = {k: v for k, v in samples.ogb_nodes().items() if "label" not in k and "split" not in k}
    folder = write_ogb(tmp_path / name, arrays)
    (tmp_path / name / "split/time").mkdir(parents=True)
    for part in ("valid", "test"):
        torch.save(held_out, f"{folder}/split/time/{part}.pt")
    return folder


@pytest.mark.parametrize(
    ("name", "held_out", "metric", "shape"),
    [
        ("collab", {"edge": [[0, 2], [1, 3]], "edge_neg": [[0, 6]] * 3}, "hits@50", (2, 3)),
        (
            "ogbl_citation2",
            {"source_node": [0, 1], "target_node": [2, 3], "target_node_neg": [[5, 6, 7]] * 2},
            "mrr",
            (2, 2, 3),
        ),
    ],
)
def test_ogb_links_keep_their_own_split_and_non_edges(tmp_path, name, held_out, metric, shape):
    folder = link_folder(tmp_path, name, {key: np.array(rows) for key, rows in held_out.items()})
    data = prepared(folder)
    assert data.dataset.edges[:, data.split.test].T.tolist() == [[0, 2], [1, 3]]
    assert (data.non_edges["test"].shape, data.tensors.edge_index.shape) == (shape, (2, 24))
    run = dg.train(folder, out=tmp_path / "run", **TINY)
    assert run.metrics["metric"] == metric
    assert run.evaluate(folder)["scores"] == run.metrics["scores"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"raw/edge": [(0, 1)] * 11 + [(3, 12)]}, "row 12: 12 is out of range"),
        ({"raw/edge": [(0, -1)] * 12}, "row 1: -1 is out of range"),
        ({"raw/edge": [(0, 1)] * 5}, r"shape \[5, 2\], and should have \[12, 2\]"),
        ({"raw/edge": [(0, 1, 2)] * 12}, "3 number"),
        ({"raw/node-feat": [(1, 2)] * 11}, r"node_feat has shape \[11, 2\]"),
        ({"raw/node-feat": [(1, "nan")] * 12}, "row 1 .*a number is missing"),
        ({"split/time/test": [9, 99]}, "99 is out of range"),
        ({"split/time/test": [0, 9]}, "lists example 0 twice"),
    ],
)
def test_a_faulty_ogb_folder_names_the_fault(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        read(write_ogb(tmp_path / "x", samples.ogb_nodes() | change))


def test_a_missing_ogb_file_is_named(tmp_path):
    folder = write_ogb(tmp_path / "x", samples.ogb_nodes())
    (tmp_path / "x/raw/num-edge-list.csv.gz").unlink()
    with pytest.raises(InputError, match="lacks the file raw/num-edge-list"):
        read(folder)


def test_tu_zip_and_folder_agree_and_keep_every_feature(tmp_path):
    files = samples.tu_files()
    for name, content in files.items():
        write(tmp_path / name, content)
    data = prepared(write_zip(tmp_path / "t.zip", files), scale=False, split="stratified")
    assert (
        prepared(tmp_path / "T", scale=False, split="stratified").fingerprint()
        == data.fingerprint()
    )
    assert data.encoding.targets[0].classes == ("-1", "1")
    assert data.encoding.nodes.vocabularies == {"label": ["0", "3", "7"]}
    assert data.tensors.nodes.numbers[3].tolist() == [1.5, 1.5]
    assert data.tensors.edge_index[:, :3].T.tolist() == [[0, 1], [1, 0], [1, 2]]
    assert data.tensors.edge_attr[1:3].tolist() == [[0.5, 0, 1, 0], [1.5, 0, 0, 1]]


def test_tu_drops_repeated_edges(real_data):
    assert read(real_data / "tu/IMDB-BINARY.zip").edges.shape == (2, 193_062)


def test_a_tu_edge_between_graphs_is_refused(tmp_path):
    files = samples.tu_files()
    files["T/T_A.txt"] = files["T/T_A.txt"].replace("2, 3\n", "2, 4\n", 1)
    with pytest.raises(InputError, match=r"row 3 .*joins two graphs"):
        read(write_zip(tmp_path / "t.zip", files))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edges": [[0, 4]]}, "4 is out of range"),
        ({"edges": [[0, 1, 2]]}, "edges has shape"),
        ({"node_labels": [0, 1]}, "node_labels has shape"),
        ({"node_features": [[0], [np.nan], [0], [0]]}, r"holds nan at \[1, 0\]"),
        ({"train_masks": [[True] * 4]}, "has no 'val_masks'"),
    ],
)
def test_a_faulty_npz_names_the_fault(tmp_path, change, message):
    arrays = {"node_features": np.eye(4), "node_labels": [0, 1, 0, 1], "edges": [[0, 1]]}
    np.savez(tmp_path / "g.npz", **arrays | change)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "g.npz")


def test_pickles_are_refused_and_never_run(tmp_path):
    trap = Trap(tmp_path / "ran")
    np.savez(tmp_path / "g.npz", edges=np.array([trap], dtype=object))
    torch.save(trap, tmp_path / "g.pt")
    plain = link_folder(tmp_path, "plain", {})
    write(tmp_path / "plain/split/time/valid.pt", pickle.dumps(trap, protocol=2))
    for path in (
        tmp_path / "g.npz",
        tmp_path / "g.pt",
        link_folder(tmp_path, "x", {"edge": trap}),
        plain,
    ):
        with pytest.raises(InputError, match=r"refused.*pickle"):
            read(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["../x", "T/../../x", "/x", "..\\x"])
def test_a_zip_member_outside_the_archive_is_refused(tmp_path, name):
    path = write_zip(tmp_path / "t.zip", samples.tu_files() | {name: "1"})
    with pytest.raises(InputError, match="points outside the archive"):
        read(path)
    assert [file.name for file in tmp_path.iterdir()] == ["t.zip"]


def test_pyg_graphs_train_as_a_list_or_a_batch(tmp_path):
    edge_index = torch.tensor([[0, 1], [1, 2]])
    graphs = [Data(torch.randn(3, 2), edge_index, y=torch.tensor([i % 2])) for i in range(40)]
    assert prepared(graphs).fingerprint() == prepared(Batch.from_data_list(graphs)).fingerprint()
    assert read(graphs).edges[:, 2:4].tolist() == [[3, 4], [4, 5]]
    assert dg.train(graphs, out=tmp_path, **TINY).predict(graphs[:1]).height == 1


def test_a_pyg_graph_keeps_its_masks():
    part = torch.arange(9) // 3
    masks = {f"{name}_mask": part == i for i, name in enumerate(("train", "val", "test"))}
    data = prepared(Data(torch.eye(9), torch.tensor([[0], [1]]), y=torch.arange(9) % 3, **masks))
    assert (data.dataset.task, data.split.test.tolist()) == ("node", [6, 7, 8])


@pytest.mark.parametrize("name", ["species", "node_species"])
def test_species_are_read_as_published_and_as_ogb_renames_them(tmp_path, name):
    folder = write_ogb(tmp_path, samples.ogb_nodes() | {f"raw/{name}": [9606] * 12})
    assert "species" in read(folder).node_features.names()


def test_a_label_that_pandas_left_empty_is_missing(tmp_path):
    folder = write_ogb(tmp_path, samples.ogb_nodes() | {"raw/node-label": ['""', *[0, 1] * 5, 1]})
    assert np.isnan(prepared(folder).labels[:, 0]).tolist() == [True] + [False] * 11


def test_collab_mirrors_every_row_and_a_note_is_no_split(tmp_path):
    held_out = {"edge": np.array([[0, 2]]), "edge_neg": np.array([[0, 6]])}
    folder = Path(link_folder(tmp_path, "ogbl-collab", held_out))
    write_ogb(folder, {"raw/edge": [(0, 1), (1, 0), (0, 1)] * 4})
    samples.write(folder / "split/README.md", "A note")
    assert prepared(str(folder)).tensors.edge_index.shape == (2, 24)
