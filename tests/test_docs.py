"""The manual's examples, run on small generated files of the names that it uses."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch

import deepergnn as dg
from deepergnn import cli
from deepergnn.runs import set_up
from tests import samples
from tests.samples import write

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
# The rest need a GPU, a download or hours, so their commands are only parsed.
RUNNABLE = ["README.md", "docs/commands.md", "docs/data.md", "docs/runs.md", "docs/studies.md"]
QUICKER = {"--trials 30": "--trials 2", "--jobs 2": "--grid seed=0", "layers=3,7,14": "layers=3"}


def text(page):
    return (ROOT / page).read_text("utf-8")


def blocks(page, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```", text(page), re.DOTALL | re.MULTILINE)
    return [block for kind, block in found if kind == language]


def commands(page):
    in_blocks = re.findall(r"^deepergnn (.*)", "".join(blocks(page, "")), re.MULTILINE)
    return in_blocks + re.findall(r"\| `(train [a-z][^`]*\.[^`]*)` \|", text(page))


def run_python(page):
    names = {}
    for block in blocks(page, "python"):
        exec(block, names)
    return names


@pytest.fixture
def users_folder(tmp_path, monkeypatch):
    """Every run in it is cut to one epoch of a small model."""
    monkeypatch.chdir(tmp_path)
    decide, small = set_up.with_defaults, {"epochs": 1, "layers": 1, "hidden": 8}
    monkeypatch.setattr(set_up, "with_defaults", lambda *given: replace(decide(*given), **small))
    molecules = samples.molecules().with_columns(activity="size", pIC50="size", y="active")
    for name in ("molecules", "new", "mine"):
        write(tmp_path / f"{name}.csv", molecules)
    molecules.write_excel("molecules.xlsx")
    names = pl.all().replace({"n000": "ann", "n001": "bob"})
    nodes, edges = (table.cast(pl.String).select(names) for table in samples.communities())
    write(tmp_path / "nodes.csv", nodes.with_columns(churned=pl.col("label") == "red"))
    write(tmp_path / "edges.csv", edges)
    write(tmp_path / "pairs.csv", edges[:5, :2])
    write(tmp_path / "edges.txt", edges[:, :2].write_csv(separator=" ", include_header=False))
    atoms, bonds = samples.rings_and_paths()
    write(tmp_path / "atoms.csv", atoms.drop("label"))
    write(tmp_path / "bonds.csv", bonds)
    write(tmp_path / "graphs.csv", atoms.unique("graph_id")["graph_id", "label"])
    ring = np.stack([np.arange(60), np.roll(np.arange(60), 1)], axis=1)
    np.savez("tolokers.npz", edges=ring, node_features=ring, node_labels=ring[:, 0] % 2)
    return tmp_path


@pytest.mark.parametrize("page", RUNNABLE)
def test_the_commands_run(users_folder, page):
    for block in blocks(page, "toml"):
        write(users_folder / "mine.toml", block)
    lines = [line for line in commands(page) if "# downloads" not in line]
    assert lines
    for number, line in enumerate(lines):
        for slow, quick in QUICKER.items():
            line = line.replace(slow, quick)
        if line.startswith("train") and "--out" not in line:
            line += f" --out run-{number}"
        assert cli.run(shlex.split(line, comments=True)) == 0, line


def test_every_command_in_the_manual_has_real_flags():
    lines = [line for page in PAGES for line in commands(page) if "--out" in line]
    assert lines
    for line in lines:
        cli.app.parse_args(shlex.split(line, comments=True), exit_on_error=False)


def test_every_flag_in_the_manual_exists():
    record = text("tests/release/interface.json")
    others = {"--help", "--quick", "--no-deps", "--max-restarts"}
    mentioned = {flag for page in PAGES for flag in re.findall(r"`(--[a-z-]+)", text(page))}
    assert {flag for flag in mentioned - others if f'"{flag}"' not in record} == set()


def test_every_public_name_is_in_the_manual():
    manual = "".join(map(text, PAGES))
    names = [*dg.__all__, *dg.nn.__all__, *dg.ops.__all__]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", manual)] == []


def test_the_readme_runs():
    assert run_python("README.md")["logits"].shape == (1000, 10)


def test_the_commands_page_runs(users_folder):
    assert run_python("docs/commands.md")["table"]["pred_activity"].count() == 2


def test_the_data_pages_tables_are_read(users_folder):
    [example] = [block for block in blocks("docs/data.md", "") if block.startswith("nodes.csv")]
    rows = [line.split() for line in example.splitlines()]
    for side in (0, 1):
        name, *lines = [row[side] for row in rows if len(row) > side]
        write(users_folder / name, "\n".join(lines))
    facts = dg.inspect("nodes.csv", edges="edges.csv")
    assert (facts["num_nodes"], facts["num_edges"], facts["targets"]) == (3, 2, ["label"])


def test_the_library_page_runs():
    names = run_python("docs/library.md")
    assert names["logits"].shape == (20, 2)
    assert names["both"].shape == (1000, 128)


def test_the_pyg_page_runs():
    assert isinstance(run_python("docs/pyg.md")["model"].convs[0], dg.nn.GCNConv)


def test_the_architecture_pages_norm_gets_the_batch(monkeypatch):
    norm = run_python("docs/architecture.md")["CentringNorm"]
    for table in (dg.nn.norms.NORMS, dg.nn.norms.PER_GRAPH_NORMS):
        monkeypatch.setitem(table, "centring", norm)
    model = dg.nn.DeeperGCN(None, 4, 2, None, norm="centring", final_activation=False)
    batch = torch.arange(6) // 3
    out = model(torch.randn(6, 4), torch.tensor([[0, 4], [1, 5]]), batch=batch)
    torch.testing.assert_close(dg.ops.pool(out, batch), torch.zeros(2, 4))


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text(page)):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
