"""The papers' recipes, at their full size, on small generated data in the published layouts."""

import numpy as np
import pytest
import torch

import deepergnn as dg
from deepergnn.nn.encoders import ATOM_FEATURE_SIZES, BOND_FEATURE_SIZES
from deepergnn.shipped import RECIPES
from tests import samples

COUNT = 120
NEWER_ATOM_ROW = 256  # The leaderboard's atom table had 173 rows, and today's has 174.
LINK_PREDICTOR = 2 * (128 * 128 + 128) + 129  # which the leaderboard leaves out
RING = [(i, (i + 1) % COUNT) for i in range(COUNT)]
SPLIT = {"split/a/train": range(60), "split/a/valid": range(60, 90), "split/a/test": range(90, 120)}


def numbers(rows, columns):
    return np.random.default_rng(0).random((rows, columns)).round(3)


def flags(columns):
    return (numbers(COUNT, columns) > 0.5).astype(int)


def one_graph(**files):
    counts = {"raw/edge": RING, "raw/num-node-list": [COUNT], "raw/num-edge-list": [COUNT]}
    return counts | {f"raw/{name.replace('_', '-')}": rows for name, rows in files.items()}


def paths(labels, **files):
    counts = {"raw/num-node-list": [3] * COUNT, "raw/num-edge-list": [2] * COUNT}
    named = {f"raw/{name.replace('_', '-')}": rows for name, rows in files.items()}
    return {"raw/edge": [(0, 1), (1, 2)] * COUNT, "raw/graph-label": labels} | counts | named


def molecules(labels):
    atoms = (numbers(3 * COUNT, 9) * 0.99 * ATOM_FEATURE_SIZES).astype(int)
    bonds = (numbers(2 * COUNT, 3) * 0.99 * BOND_FEATURE_SIZES).astype(int)
    return paths(labels, node_feat=atoms, edge_feat=bonds) | SPLIT


def classified(features, classes):
    labels = np.arange(COUNT) % classes
    return one_graph(node_feat=numbers(COUNT, features), node_label=labels) | SPLIT


# As in the real one, the held-out species are not among the training ones.
PROTEINS = one_graph(edge_feat=numbers(COUNT, 8), node_label=flags(112)) | SPLIT
PROTEINS["raw/species"] = np.arange(COUNT) // 15 + 9600
PPA = paths(np.arange(COUNT) % 37, edge_feat=numbers(2 * COUNT, 7)) | SPLIT
OGB = {
    "ogbn-proteins": (PROTEINS, 2_374_568, "rocauc"),
    "ogbn-arxiv": (classified(128, 40), 491_176, "accuracy"),
    "ogbn-products": (classified(100, 47), 253_743, "accuracy"),
    "ogbg-molhiv": (molecules(flags(1)), 531_976 + NEWER_ATOM_ROW, "rocauc"),
    "ogbg-molpcba": (molecules(flags(128)), 5_550_208 + NEWER_ATOM_ROW, "ap"),
    "ogbg-ppa": (PPA, 2_336_421, "accuracy"),
    "ogbl-collab": (one_graph(node_feat=numbers(COUNT, 128)), 117_383 + LINK_PREDICTOR, "hits@50"),
}


@pytest.mark.parametrize("name", OGB)
def test_deepergcns_recipes_have_the_leaderboards_parameters(tmp_path, monkeypatch, name):
    files, parameters, metric = OGB[name]
    samples.write_ogb(tmp_path / name, files)
    if name == "ogbl-collab":
        held_out = {"edge": np.array([[0, 2], [1, 3]]), "edge_neg": np.array([[0, 60]] * 3)}
        (tmp_path / name / "split/time").mkdir(parents=True)
        for part in ("valid", "test"):
            torch.save(held_out, tmp_path / name / f"split/time/{part}.pt")
    monkeypatch.chdir(tmp_path)
    run = dg.train(name, recipe=f"deepergcn-{name[5:]}", out="run", epochs=1)
    assert (run.metrics["parameters"], run.metrics["metric"]) == (parameters, metric)
    assert dg.load("run").evaluate(name)["scores"] == run.metrics["scores"]


@pytest.mark.parametrize("name", [name for name in RECIPES.files() if "graphnorm" in name])
def test_graphnorms_recipes_run(tmp_path, name):
    if "molhiv" in name:
        data = samples.write_ogb(tmp_path / "ogbg_molhiv", molecules(flags(1)))
    else:
        data = samples.write_zip(tmp_path / "t.zip", samples.tu_files(40))
    run = dg.train(data, recipe=name, out=tmp_path / "run", epochs=2)
    assert (run.config["norm"], run.config["layers"]) == ("graph", 4)
    assert run.history["lr"][1] == run.history["lr"][0] / 2
    assert run.evaluate(data)["scores"] == run.metrics["scores"]


@pytest.mark.parametrize("name", ["MUTAG", "PROTEINS", "IMDB-BINARY"])
def test_the_tu_recipes_take_one_category_a_node_and_nothing_else(real_data, tmp_path, name):
    data = real_data / f"tu/{name}.zip"
    model = dg.train(data, recipe=f"graphnorm-{name.lower()}", out=tmp_path, epochs=1).model
    assert (model.encoder.numbers, len(model.encoder.codes.sizes)) == (None, 1)
    assert type(model.stack.layers[0].conv) is dg.nn.GINConv


def test_a_recipe_is_a_file_before_it_is_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    samples.write(tmp_path / "deepergcn-ppa", "layers = 1\nepochs = 1\ntarget = 'size'\n")
    assert dg.train(samples.molecules(), recipe="deepergcn-ppa", out="a").config["layers"] == 1
    with pytest.raises(dg.InputError, match="Did you mean 'deepergcn-arxiv'"):
        dg.train(samples.molecules(), recipe="deepergcn-arxive", out="b")


def test_no_input_encoder_needs_inputs_of_the_models_width(tmp_path):
    nodes, edges = samples.communities()
    with pytest.raises(dg.InputError, match=r"exactly --hidden \(16\) numbers"):
        dg.train(nodes, edges=edges, out=tmp_path, input_encoder=False, **samples.TINY)
