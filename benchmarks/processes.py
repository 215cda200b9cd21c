"""What a partitioned node task costs in one process and in two, each with one thread."""

import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from time import perf_counter, sleep

import numpy as np
import psutil

from benchmarks.measuring import table
from benchmarks.workloads import skewed_graph
from deepergnn.data.partitions import Partitioner
from deepergnn.runs.set_up import set_up
from deepergnn.settings import Config
from deepergnn.team import join_team
from deepergnn.training.loop import Trainer

NODES, FEATURES, EDGES_A_NODE, NODES_A_PART = 400_000, 100, 30, 50_000
# DeeperGCN's recipe for ogbn-products.
RECIPE = {"layers": 14, "hidden": 128, "mlp_layers": 1, "norm": "batch", "dropout": 0.5}


def _cost(work: Callable[[], object]) -> str:
    """Seconds, and the peak of the memory that it adds, mapped files aside."""

    def own() -> int:
        memory = psutil.Process().memory_info()
        return memory.rss - getattr(memory, "shared", 0)

    def sample() -> None:
        while not done.is_set():
            samples.append(own())
            sleep(0.01)

    samples, done, start = [own()], threading.Event(), perf_counter()
    threading.Thread(target=sample, daemon=True).start()
    work()
    done.set()
    return f"{perf_counter() - start:.2g} s, {(max(samples) - samples[0]) / 1e9:.2f} GB"


def measure(path: Path, parts: int) -> dict[str, str]:
    """Runs in each process."""
    team, made, rng = join_team(), [], np.random.default_rng(0)
    config = Config(
        device="cpu",
        parts=parts,
        eval_parts=parts,
        aggr="softmax_sg",
        t=0.1,
        defaults="plain",
        **RECIPE,
    )
    costs = {"prepare": _cost(lambda: made.extend(set_up(path, config, team)))}
    task, network = made
    data, trainer = task.data, Trainer(task, network)
    arrays = [*data.tensors.nodes, data.tensors.edge_index, data.tensors.graph_of_node]
    arrays += [data.dataset.edges, data.labels, *data.split]
    costs["data"] = f"{sum(array.nbytes for array in arrays) / 1e9:.2f} GB"
    cut = Partitioner(data.tensors, "random", 0, team).parts(parts, data.split.train, rng)
    costs["cut"] = _cost(lambda: all(cut))
    next(task.steps(rng))(network)[0].backward()  # compiles the kernels
    return costs | {"epoch": _cost(lambda: trainer.train_epoch(1, rng))}


def main(quick: bool) -> None:
    if quick:
        return
    rng, rows = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as folder:
        np.savez(
            path := Path(folder) / "graph.npz",
            edges=skewed_graph(NODES, NODES * EDGES_A_NODE, 0.35, sort=False).chunk(2, 1)[0].T,
            node_features=rng.standard_normal((NODES, FEATURES), np.float32),
            node_labels=rng.integers(47, size=NODES),
        )
        for count in (1, 2):
            launch = ["-m", "torch.distributed.run", "--master-addr", "127.0.0.1"]
            command = [sys.executable, *launch, f"--nproc-per-node={count}", "-m", __name__, path]
            environment = os.environ | {"OMP_NUM_THREADS": "1"}
            printed = subprocess.check_output(command, env=environment)
            for rank, costs in enumerate(json.loads(printed)):
                rows.append([f"{rank + 1} of {count}", *costs.values()])
    title = f"{NODES:,} nodes, {NODES * EDGES_A_NODE:,} edges, parts of {NODES_A_PART:,} nodes"
    header = ["Process", "Reading and preparing", "Prepared data", "Cutting", "A training epoch"]
    table(title, header, rows)


if __name__ == "__main__":
    everyone = join_team().gather(measure(Path(sys.argv[1]), NODES // NODES_A_PART))
    if join_team().leads:
        print(json.dumps(everyone))
