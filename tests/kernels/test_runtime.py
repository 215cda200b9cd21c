import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import deepergnn as dg
from deepergnn.kernels.cpu.runtime import elementary, threads
from deepergnn.kernels.cpu.runtime.buffer import tile_at
from deepergnn.kernels.cpu.runtime.compiler import inlined
from deepergnn.kernels.cpu.runtime.vector import LANES
from tests.support import random_graph


@inlined
def evaluate(task, x, out):
    for start in range(0, x.columns, LANES):
        tile = tile_at(start, x.columns)
        out[0, tile] = elementary.exp(x[0, tile])
        out[1, tile] = elementary.exp_and_expm1(x[0, tile])[1]
        out[2, tile] = elementary.log(x[0, tile])
        out[3, tile] = elementary.log1p(x[0, tile])


def evaluated(x, row):
    out = torch.empty(4, len(x))
    threads.launch(evaluate, 1, x, out)
    return out[row]


@pytest.mark.parametrize(
    ("row", "exact", "x"),
    [
        (0, torch.exp, torch.linspace(-86, 88, 100_001)),
        (1, torch.expm1, -torch.logspace(-30, 2, 100_001)),
        (
            2,
            torch.log,
            torch.cat([torch.logspace(-37, 38, 50_001), torch.linspace(0.5, 2, 50_001)]),
        ),
        (3, torch.log1p, -0.5 * torch.logspace(-30, 0, 100_001)),
    ],
)
def test_elementary_functions(row, exact, x):
    torch.testing.assert_close(evaluated(x, row).double(), exact(x.double()), rtol=6e-7, atol=0)
    assert evaluated(torch.tensor([torch.nan]), row).isnan().all()


def test_exp_underflows_to_zero():
    assert evaluated(torch.tensor([-89.0, -1e30, -torch.inf]), 0).tolist() == [0, 0, 0]


@pytest.mark.parametrize("columns", [1, 31, 33])
def test_a_partial_tile_writes_nothing_past_its_row(columns):
    memory = torch.full((4 * columns + LANES,), 7.0)
    threads.launch(evaluate, 1, torch.ones(columns), memory[: 4 * columns].view(4, columns))
    assert (memory[: 4 * columns] != 7).all()
    assert (memory[4 * columns :] == 7).all()


def test_kernels_use_pytorchs_pool_and_run_without_it(monkeypatch):
    assert threads._parallel_for is not None
    x, edge_index = torch.randn(3000, 32), random_graph(3000, 9000)
    expected = dg.ops.aggregate(x, edge_index, aggr="sum")
    monkeypatch.setattr(threads, "_parallel_for", None)
    assert torch.equal(dg.ops.aggregate(x, edge_index, aggr="sum"), expected)


def start_python(**environment):
    script = (
        "import torch, deepergnn as dg;"
        "x = torch.tensor([[1.0], [5.0], [9.0]]).repeat(1, 33);"
        "print(f'{dg.nn.SoftmaxAggregation(t=0.5)(x).mean():.4f}')"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", script], env=os.environ | environment, **pipes)


def test_compilation_is_announced_and_kept_when_two_processes_start_together(tmp_path):
    together = [start_python(NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    outputs, notices = zip(*(process.communicate() for process in together), strict=True)
    assert outputs == ("8.4037\n",) * 2
    assert "compiling" in "".join(notices)
    output, notice = start_python(NUMBA_CACHE_DIR=str(tmp_path)).communicate()
    assert output == "8.4037\n"
    assert "compiling" not in notice


def test_a_package_folder_that_cannot_be_written_uses_the_users_cache(tmp_path):
    package = tmp_path / "site" / "deepergnn"
    shutil.copytree(Path(dg.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file in the way stops root too, which permissions would not.
    (package / "kernels" / "cpu" / "runtime" / "__pycache__").touch()
    places = {"PYTHONPATH": package.parent, "HOME": tmp_path, "XDG_CACHE_HOME": tmp_path / "cache"}
    process = start_python(NUMBA_CACHE_DIR="", **{name: str(path) for name, path in places.items()})
    assert process.communicate()[0] == "8.4037\n"
    kept = list(tmp_path.rglob("*.nbc"))
    assert kept
    assert not any(file.is_relative_to(package) for file in kept)


def test_kernels_run_with_no_cache_and_no_wide_vectors():
    # This locator serves only notebooks, so no folder is found.
    process = start_python(
        NUMBA_CACHE_LOCATOR_CLASSES="IPythonCacheLocator", NUMBA_CPU_NAME="generic"
    )
    output, notice = process.communicate()
    assert output == "8.4037\n"
    assert "NUMBA_CACHE_DIR" in notice
