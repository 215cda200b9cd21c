"""Small generated data sets in each format, with labels that a model can learn."""

import gzip
import itertools
import zipfile

import numpy as np
import polars as pl

from deepergnn.data.prepare import prepare
from deepergnn.data.readers.recognise import read_dataset
from deepergnn.settings import Config

TINY = {"layers": 2, "hidden": 16, "epochs": 2}

_CORES = [
    "c1ccccc1", "C1CCCCC1", "c1ccncc1", "C1CCNCC1", "c1ccsc1", "C1CCOC1", "C1CC1", "c1ccoc1",
    "C1CCC1", "c1cncnc1", "C1CCCC1", "C1COCCN1", "c1ccc2ccccc2c1", "C1CCCCCC1", "C1CCSC1",
    "c1cscn1", "C1CNCCN1", "C1CCNC1", "c1cocn1", "C1COC1",
]  # fmt: skip
_TAILS = ["C", "CCC", "OC", "OCCC", "NC", "ClCC"]


def molecules():
    """`active` is whether the side chain holds oxygen, and `size` grows with the atoms."""
    rows = [
        (f"m{i}", tail + core, "yes" if "O" in tail else "no", len(tail + core) / 4 + 0.01)
        for i, (core, tail) in enumerate(itertools.product(_CORES, _TAILS))
    ]
    return pl.DataFrame(rows, schema=["name", "smiles", "active", "size"], orient="row")


def communities(count=90, seed=0):
    """Nodes in three groups, and edges that mostly stay inside one."""
    rng = np.random.default_rng(seed)
    group = np.arange(count) % 3
    ids = np.array([f"n{i:03}" for i in range(count)])
    nodes = pl.DataFrame(
        {
            "id": ids,
            "age": (30 + 10 * group + rng.normal(0, 4, count)).round(2),
            "town": rng.choice(["Oslo", "Zürich", "Lima"], count),
            "label": np.array(["red", "green", "blue"])[group],
        }
    )
    first, second = np.triu_indices(count, 1)
    kept = rng.random(len(first)) < np.where(group[first] == group[second], 0.3, 0.005)
    weights = rng.random(kept.sum()).round(2)
    return nodes, pl.DataFrame(
        {"source": ids[first[kept]], "target": ids[second[kept]], "weight": weights}
    )


def rings_and_paths(count=40):
    """Graphs whose label is their shape. Node ids start again in each."""
    nodes, edges = [], []
    for graph in range(count):
        size, shape = 4 + graph % 5, "ring" if graph % 2 else "path"
        nodes += [(f"g{graph}", node, shape) for node in range(size)]
        edges += [(f"g{graph}", n, (n + 1) % size) for n in range(size - (shape == "path"))]
    return (
        pl.DataFrame(nodes, schema=["graph_id", "id", "label"], orient="row"),
        pl.DataFrame(edges, schema=["graph_id", "source", "target"], orient="row"),
    )


def write(path, content):
    """Write a frame as CSV, or text, or bytes; return the path as text."""
    content = content.write_csv() if isinstance(content, pl.DataFrame) else content
    content = content.encode() if isinstance(content, str) else content
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(content, mtime=0) if path.suffix == ".gz" else content)
    return str(path)


def as_text(rows):
    return "".join(",".join(map(str, np.atleast_1d(row))) + "\n" for row in rows)


def write_ogb(folder, arrays):
    """`arrays` maps a path such as `raw/edge` to its rows."""
    for stem, rows in arrays.items():
        write(folder / f"{stem}.csv.gz", as_text(rows))
    return str(folder)


def ogb_nodes():
    return {
        "raw/edge": [(i, (i + 1) % 12) for i in range(12)],
        "raw/num-node-list": [12],
        "raw/num-edge-list": [12],
        "raw/node-feat": [(i % 3 + 0.5, -i / 4) for i in range(12)],
        "raw/node-label": [i % 3 for i in range(12)],
        "split/time/train": range(6),
        "split/time/valid": range(6, 9),
        "split/time/test": range(9, 12),
    }


def tu_files(count=12):
    """Paths of three nodes, each edge listed in both directions."""
    steps = [(1, 2), (2, 1), (2, 3), (3, 2)]
    return {
        "T/T_A.txt": "".join(f"{3 * g + a}, {3 * g + b}\n" for g in range(count) for a, b in steps),
        "T/T_graph_indicator.txt": as_text(np.repeat(np.arange(count) + 1, 3)),
        "T/T_graph_labels.txt": as_text([-1, 1] * (count // 2)),
        "T/T_node_labels.txt": as_text([0, 7, 0, 0, 3, 0] * (count // 2)),
        "T/T_node_attributes.txt": as_text((i / 2, 1.5) for i in range(3 * count)),
        "T/T_edge_labels.txt": as_text([0, 0, 2, 2] * count),
        "T/T_edge_attributes.txt": as_text([0.5, 0.5, 1.5, 1.5] * count),
    }


def write_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return str(path)


def read(data, **settings):
    return read_dataset(data, Config(**settings))


def prepared(data, **settings):
    config = Config(**settings)
    return prepare(read_dataset(data, config), config)[0]


def named_edges(dataset):
    names = dataset.node_names().to_list()
    return [(names[a], names[b]) for a, b in dataset.edges.T]


class Trap:
    """Unpickling it creates a file, which shows that code was run."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")
