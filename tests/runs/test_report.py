import base64
import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

import deepergnn as dg
from tests import samples
from tests.samples import TINY


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))
        pictures = (base64.b64decode(address.partition(",")[2]) for address in self.addresses)
        self.drawn = " ".join(" ".join(ElementTree.fromstring(svg).itertext()) for svg in pictures)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    ("name", "written", "drawn"),
    [
        ("classes", ["Confusion matrix", "the commonest class"], ["ROC", "precision"]),
        ("numbers", ["the training mean"], ["measured", "predicted"]),
        ("nodes", ["Confusion matrix", "green"], ["ROC", "blue"]),
        ("links", ["Adamic–Adar", "non-edges ranked as high"], ["ROC"]),
    ],
)
def test_the_page_is_self_contained_and_shows_the_results(trained, name, written, drawn):
    run = trained(name).run
    page = Page(run.path / "report.html")
    assert all(address.startswith("data:image/svg+xml") for address in page.addresses)
    for words in (*written, "The worst errors", f"{run.metrics['test']:.4f}"):
        assert words in page.text
    for words in (*drawn, "Validation score", "inverse temperature"):
        assert words in page.drawn


def test_users_text_stays_text_and_every_learned_value_is_drawn(tmp_path):
    target = "<img src=x> $\\frac$ 活性"
    frame = (
        samples.molecules().rename({"size": target}).with_columns(name=pl.lit("<script>x</script>"))
    )
    frame[0, "smiles"] = "<b>C1CC("
    learned = dict.fromkeys(("learn_p", "learn_y", "msg_norm", "learn_msg_scale"), True)
    model = {"aggr": ["softmax_sum", "powermean"], "norm": "graph", **learned}
    run = dg.train(frame, out=tmp_path, target=target, **TINY | model)
    page = Page(run.path / "report.html")
    assert not page.tags & {"script", "link", "iframe"}
    assert "<script>x</script>" in page.text
    assert "the SMILES does not parse<script>x</script><b>C1CC(" in page.text
    for words in (target, "t, the", "p, the", "y, the", "s, MsgNorm", "α, GraphNorm"):
        assert words in page.drawn


def test_the_worst_errors_and_the_confusion_matrix_match_the_predictions(trained):
    run, data, _ = trained("numbers")
    test = samples.prepared(data, target="size").split.test
    errors = (run.predict(data)["pred_size"] - data["size"]).abs().to_numpy()[test]
    worst = json.loads((run.path / "analysis.json").read_text())["worst"]["rows"]
    assert [row[0] for row in worst] == data["name"][test[np.argsort(-errors)]].to_list()

    run = trained("parts").run
    counts = np.array(
        json.loads((run.path / "analysis.json").read_text())["confusions"][0]["counts"]
    )
    assert counts.trace() / counts.sum() == pytest.approx(run.metrics["test"])


def test_several_runs_are_compared(trained, tmp_path):
    nodes, parts, links = (trained(name).run for name in ("nodes", "parts", "links"))
    page = Page(dg.report(nodes, parts.path, out=tmp_path / "a.html"))
    assert "share their data and split" in page.text
    assert "eval_parts" in page.text
    assert "hidden" not in page.text.partition("Settings that differ")[2]
    assert nodes.path.name in page.drawn
    assert (
        "do not measure the same thing"
        in Page(dg.report(nodes, links, out=tmp_path / "b.html")).text
    )
