import re
from pathlib import Path

import pytest

import deepergnn as dg

ROOT = Path(__file__).parents[1]


def run_examples(page):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL):
        exec(block, names)
    return names


def test_the_library_page_runs():
    names = run_examples("docs/library.md")
    assert names["logits"].shape == (20, 2)
    assert names["both"].shape == (1000, 128)


def test_the_pyg_page_runs():
    assert isinstance(run_examples("docs/pyg.md")["model"].convs[0], dg.nn.GCNConv)


@pytest.mark.parametrize(
    "page", ["README.md", *sorted(f"docs/{p.name}" for p in ROOT.glob("docs/*.md"))]
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", (ROOT / page).read_text("utf-8"))
    assert [target for target in targets if not ((ROOT / page).parent / target).exists()] == []
