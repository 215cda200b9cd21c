"""How long the command and the first training step take to start."""

import os
import subprocess
import sys
import tempfile
from time import perf_counter

from benchmarks.measuring import table

_FIRST_STEP = """
import torch, deepergnn as dg
model = dg.nn.DeeperGCN(None, 8, 2, 1, learn_t=True, edge_categories=[5, 6, 2], pool="mean")
atoms, bonds = torch.ones(9, 9).long(), torch.ones(20, 3).long()
model(dg.nn.AtomEncoder(8)(atoms), torch.randint(9, (2, 20)), bonds).sum().backward()
"""


def _seconds(*arguments: str, **environment: str) -> str:
    start, options = perf_counter(), {"env": os.environ | environment, "capture_output": True}
    subprocess.run([sys.executable, *arguments], check=True, **options)
    return f"{perf_counter() - start:.1f} s"


def main(quick: bool) -> None:
    with tempfile.TemporaryDirectory() as cache:
        first, later = (_seconds("-c", _FIRST_STEP, NUMBA_CACHE_DIR=cache) for _ in range(2))
    rows = [
        ["`deepergnn --help`", _seconds("-m", "deepergnn", "--help")],
        ["A molecule model's first step, compiling its kernels", first],
        ["The same in a later process", later],
    ]
    table("Start-up, as a whole process", ["What", "Time"], rows)
