"""Public data trains from its files as they are published."""

import pytest

import deepergnn as dg

# DATA, the files beside it, other settings, and the expected metric and training rows.
CASES = {
    "molesol": ("ogb/ogbg_molesol", {}, {}, "rmse", 902),
    "MUTAG": ("tu/MUTAG.zip", {}, {}, "accuracy", 150),
    "IMDB": ("tu/IMDB-BINARY.zip", {}, {"conv": "gin"}, "accuracy", 800),
    "BBBP": ("molecules/BBBP.csv", {}, {}, "rocauc", 1631),
    "minesweeper": ("nodes/minesweeper.npz", {}, {}, "rocauc", 5000),
    "humloc": (
        "nodes/humloc/nodes.csv",
        {
            "edges": "edge_list.csv.gz",
            "features": "features.csv.gz",
            "labels": "labels.csv.gz",
            "split": "split.csv",
        },
        {},
        "rocauc",
        1675,
    ),
    "blogcatalog": (
        "nodes/blogcatalog/nodes.csv",
        {"edges": "edges.csv.gz", "labels": "group-edges.csv"},
        {},
        "rocauc",
        8250,
    ),
    "twitch": (
        "nodes/twitch_engb/ENGB_target.csv",
        {"edges": "ENGB_edges.csv", "features": "ENGB_features.json.gz"},
        {"id": "new_id", "target": "mature"},
        "rocauc",
        5700,
    ),
    "lastfm": (
        "nodes/lastfm_asia/lastfm_asia_target.csv",
        {"edges": "lastfm_asia_edges.csv"},
        {},
        "accuracy",
        6100,
    ),
    "GrQc": ("links/ca-GrQc.txt", {}, {}, "hits@50", 11_588),
    "CollegeMsg": ("links/CollegeMsg.txt.gz", {}, {"split": "time"}, "hits@50", 11_070),
}


@pytest.mark.parametrize("name", CASES)
def test_it_trains_and_evaluates(real_data, tmp_path, name):
    data, files, settings, metric, rows = CASES[name]
    data = real_data / data
    files = {flag: data.with_name(file) for flag, file in files.items()}
    run = dg.train(data, out=tmp_path, layers=2, hidden=16, epochs=1, **files, **settings)
    assert (run.metrics["metric"], run.metrics["rows"]["train"]) == (metric, rows)
    files.pop("split", None)
    assert run.evaluate(data, **files)["scores"] == run.metrics["scores"]


@pytest.mark.parametrize(
    ("data", "counts"),
    [
        ("ogb/ogbg_molhiv", ("graph", 41_127, 1_049_163, 1_129_688)),
        ("ogb/ogbl_ddi", ("link", 1, 4267, 1_067_911 + 2 * 133_489)),
        ("tu/REDDIT-BINARY.zip", ("graph", 2000, 859_254, 1_991_016 // 2)),
        ("nodes/tolokers.npz", ("node", 1, 11_758, 519_000)),
        ("links/ca-AstroPh.txt.gz", ("link", 1, 18_772, 198_110 - 60)),
    ],
)
def test_counts_match_the_published_ones(real_data, data, counts):
    facts = dg.inspect(real_data / data)
    assert tuple(facts[key] for key in ("task", "num_graphs", "num_nodes", "num_edges")) == counts


def test_a_model_trained_on_ogbs_folder_reads_the_same_molecules_as_smiles(real_data, tmp_path):
    folder = real_data / "ogb/ogbg_molesol"
    run = dg.train(folder, out=tmp_path, layers=2, hidden=16, epochs=1)
    column = "pred_measured log solubility in mols per litre"
    from_smiles = run.predict(real_data / "molecules/delaney-processed.csv")[column]
    assert from_smiles.to_list() == pytest.approx(run.predict(folder)[column].to_list(), abs=1e-4)
