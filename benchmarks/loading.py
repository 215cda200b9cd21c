"""How loading and prediction scale with the size of the input.

    python -m benchmarks.loading [edge-list] [node-table] [molecules] [predict] [--quick]

Each measurement is a fresh process on a generated file. Loading is everything between the file
and the first epoch: reading, matching ids, splitting, encoding and sorting the graph. Imports are
outside the time, and the memory is the peak above what they left, worker processes included.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from time import perf_counter, sleep

import numpy as np
import polars as pl
import psutil

SIZES = {
    "edge-list": (2_000_000, 20_000_000),
    "node-table": (2_000_000, 20_000_000),
    "molecules": (10_000, 100_000),
    "predict": (100_000, 1_000_000),
}
EDGES_A_NODE = 20
_PIECES = ("C", "CC", "N", "O", "C(=O)", "C(C)", "C(F)", "S", "C=C")
_RINGS = ("c1ccccc1", "C1CCNCC1", "c1ccncc1", "C1CC1", "c1ccsc1")


def write_graph(folder: Path, edges: int) -> None:
    """Random edges between nodes whose ids are scattered below 10^12."""
    rng, count = np.random.default_rng(0), edges // EDGES_A_NODE
    ids = rng.choice(10**12, count, replace=False)
    ends = {name: ids[rng.integers(count, size=edges)] for name in ("source", "target")}
    pl.DataFrame(ends).write_csv(folder / "edges.csv")
    features = {f"x{i}": rng.normal(size=count).round(3) for i in range(8)}
    labels = rng.choice(["a", "b", "c"], count)
    pl.DataFrame({"id": ids, **features, "label": labels}).write_csv(folder / "nodes.csv")


def write_molecules(path: Path, count: int) -> None:
    """Random chains that end in a ring, of about 13 atoms."""
    rng = np.random.default_rng(0)
    parts = [pl.Series(_PIECES).gather(rng.integers(len(_PIECES), size=count)) for _ in range(5)]
    smiles = sum(parts[1:], parts[0]) + pl.Series(_RINGS).gather(rng.integers(5, size=count))
    frame = pl.DataFrame({"id": np.arange(count), "smiles": smiles, "y": rng.random(count)})
    frame.write_csv(path)


def measure(case: str, folder: Path) -> dict[str, float]:
    """Runs in the fresh process."""
    import deepergnn as dg
    from deepergnn.data.batches import GraphBatches, whole
    from deepergnn.data.prepare import prepare
    from deepergnn.data.readers.recognise import read_dataset
    from deepergnn.settings import Config

    def load(name: str, batches, **settings) -> None:
        config = Config(defaults="plain", **settings)
        batches(prepare(read_dataset(folder / name, config), config)[0].tensors)

    if case == "predict":
        write_molecules(folder / "few.csv", 200)
        model = {"layers": 3, "hidden": 32, "defaults": "plain"}
        run = dg.train(folder / "few.csv", out=folder / "run", epochs=1, **model)
    work = {
        "edge-list": lambda: load("edges.csv", whole),
        "node-table": lambda: load("nodes.csv", whole, edges=folder / "edges.csv"),
        "molecules": lambda: load("molecules.csv", GraphBatches),
        "predict": lambda: run.predict_to(folder / "out.csv", folder / "molecules.csv"),
    }[case]
    samples = [resident()]

    def watch() -> None:
        while True:
            samples.append(resident())
            sleep(0.05)

    threading.Thread(target=watch, daemon=True).start()
    started = perf_counter()
    work()
    return {"seconds": perf_counter() - started, "bytes": max(samples) - samples[0]}


def resident() -> int:
    total, process = 0, psutil.Process()
    for member in (process, *process.children()):
        with suppress(psutil.NoSuchProcess):
            total += member.memory_info().rss
    return total


def run_case(case: str, size: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if case in ("edge-list", "node-table"):
            write_graph(folder, size)
        else:
            write_molecules(folder / "molecules.csv", size)
        command = [sys.executable, "-m", "benchmarks.loading", case, "--measure", name]
        environment = os.environ | {"DEEPERGNN_CACHE": name}
        printed = subprocess.check_output(command, env=environment)
        if case == "predict":
            predicted = pl.scan_csv(folder / "out.csv").select(pl.col("pred_y").count())
            assert predicted.collect().item() == size
        return json.loads(printed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", help=", ".join(SIZES))
    parser.add_argument("--quick", action="store_true", help="a tenth of each size")
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(arguments.cases[0], arguments.measure)))
        return
    print("| Case | Rows | Seconds | Peak MB |\n|---|---|---|---|")
    for case in arguments.cases or SIZES:
        for size in SIZES[case]:
            size //= 10 if arguments.quick else 1
            result = run_case(case, size)
            cells = (case, f"{size:,}", f"{result['seconds']:.1f}", f"{result['bytes'] / 1e6:,.0f}")
            print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
