import re
import runpy
from pathlib import Path

import pytest

import deepergnn as dg

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_accelerating_a_pyg_model(capsys):
    names = runpy.run_path(str(EXAMPLES / "accelerate_pyg.py"))
    printed = capsys.readouterr().out
    assert re.search(r"PyG: \d+ ms\ndeepergnn: \d+ ms", printed)
    assert float(printed.split()[-1]) < 1e-4
    assert sum(isinstance(module, dg.nn.GENConv) for module in names["model"].modules()) == 3


def test_meta_learning_finds_the_centre_of_the_tasks(capsys):
    names = runpy.run_path(str(EXAMPLES / "meta_learn_aggregators.py"))
    before, after = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert after < before / 10
    assert names["start"].tolist() == pytest.approx([4, -2], abs=0.7)
