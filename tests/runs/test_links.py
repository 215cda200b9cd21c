import itertools

import polars as pl
import pytest

import deepergnn as dg
from tests.samples import write


def test_pairs_are_scored_in_order_and_an_unknown_node_keeps_its_row(trained, tmp_path):
    pairs = write(tmp_path / "p.txt", "n000 n003\nn003 n000\nn000 stranger\nn001 n002\n")
    table = trained("links").run.predict(pairs)
    assert table["column_2"].to_list() == ["n003", "n000", "stranger", "n002"]
    assert table["pred_error"].is_null().to_list() == [True, True, False, True]
    assert table["prob_link_1"][0] == pytest.approx(table["prob_link_1"][1])
    assert table["prob_link_1"][2] is None


def test_top_links_are_the_best_pairs_that_are_not_yet_linked(trained):
    run, edges, _ = trained("links")
    names = [f"n{i:03}" for i in range(90)]
    linked = {frozenset(row) for row in edges["source", "target"].rows()}
    new = [pair for pair in itertools.permutations(names, 2) if frozenset(pair) not in linked]
    scores = run.predict(pl.DataFrame(new, schema=["source", "target"], orient="row"), edges=edges)
    best = (
        scores.sort("source", "prob_link_1", descending=[False, True])
        .group_by("source", maintain_order=True)
        .head(3)
    )
    top = run.predict(edges, top=3)
    assert top["source"].to_list() == best["source"].to_list()
    assert top["rank"].to_list() == [1, 2, 3] * 90
    assert top["prob_link_1"].to_list() == pytest.approx(best["prob_link_1"].to_list(), abs=1e-5)
    everything = run.predict(edges, top=1000, node=["n007"])
    assert set(everything["source", "target"].rows()) == {pair for pair in new if pair[0] == "n007"}


def test_a_model_with_node_features_scores_pairs_from_its_saved_graph(trained):
    run, nodes, files = trained("featured links")
    assert run.predict(pl.DataFrame({"a": ["n000"], "b": ["n001"]}))["prob_link_1"].count() == 1
    assert run.predict(nodes, top=2, **files).height == 180


def test_evaluate_on_other_links_leaves_out_those_trained_on(trained):
    run, edges, _ = trained("links")
    scores = run.evaluate(pl.concat([edges, edges[:1].with_columns(source=pl.lit("new"))]))
    assert not scores["same_data"]
    assert scores["rows"]["test"] == run.metrics["rows"]["valid"] + run.metrics["rows"]["test"]


def test_top_is_only_for_links(trained):
    with pytest.raises(dg.InputError, match="--top needs a link model"):
        trained("classes").run.predict(["C"], top=3)
