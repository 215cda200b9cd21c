"""What each process of `test_team.py` runs. That also calls these functions in one process."""

import os
import sys
from pathlib import Path

import numpy as np
import torch

import deepergnn as dg
from deepergnn.runs.set_up import set_up
from deepergnn.settings import Config
from deepergnn.team import join_team
from deepergnn.training.loop import Trainer
from tests import samples

NODES, EDGES = samples.communities()
# With no BatchNorm and no dropout, nothing depends on how rows are shared out.
PLAIN = samples.TINY | {"norm": "layer", "dropout": 0.0, "input_dropout": 0.0, "device": "cpu"}
# 96 molecules train: in batches of 19, shares are uneven and the last batch has one molecule.
GRAPHS = samples.molecules(), {"target": "size", "batch_size": 19, "split": "random"}
GAPPED = samples.molecules().with_columns(
    other=np.where(np.arange(120) % 3, np.nan, np.arange(120.0))
)
CASES = {
    "graphs": GRAPHS,
    "gaps": (GAPPED, GRAPHS[1] | {"target": ["size", "other"], "batch_size": 49}),
    "recompute": (GRAPHS[0], GRAPHS[1] | {"recompute": True, "virtual_node": True}),
    "reversible": (GRAPHS[0], GRAPHS[1] | {"block": "reversible", "batch_size": 33}),
    "gin": (GRAPHS[0], GRAPHS[1] | {"conv": "gin", "norm": "graph", "batch_size": 95}),
    "ensemble": (GRAPHS[0], GRAPHS[1] | {"ensemble": 2, "flag_steps": 2, "flag_size": 0.0}),
    "nodes": (NODES, {"edges": EDGES, "class_weights": "balanced"}),
    "links": (EDGES, {"batch_size": 101, "negatives": 501, "metric": "rocauc"}),
}
PARTS = {
    "two parts": (NODES, {"edges": EDGES, "parts": 2, "eval_parts": 3, "votes": 2}),
    "three parts": (
        NODES,
        {"edges": EDGES, "parts": 3, "eval_parts": 5, "partition": "metis", "norm": "batch"},
    ),
    "batch norm": (GRAPHS[0], GRAPHS[1] | {"norm": "batch", "dropout": 0.2}),
}


def start(name, team):
    data, settings = (CASES | PARTS)[name]
    return set_up(data, Config(**PLAIN | settings | {"lr": 0.0}), team)


def last_gradients(task, network):
    Trainer(task, network).run_epoch()
    return {name: parameter.grad for name, parameter in network.members[-1].named_parameters()}


def train(name, out):
    data, settings = (CASES | PARTS)[name]
    return dg.train(data, out=out, **PLAIN | settings)


def mapped_file(tensor):
    """The file that backs a tensor's memory, if any."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        addresses, *_, inode, name = [*line.split(maxsplit=5), ""][:6]
        start, stop = (int(address, 16) for address in addresses.split("-"))
        if start <= tensor.data_ptr() < stop:
            return inode, name
    return None


if __name__ == "__main__":
    folder, team, found = Path(sys.argv[1]), join_team(), {}
    for name in CASES | PARTS:
        found[name] = last_gradients(*start(name, team))
        found[name, "metrics"] = train(name, folder / name).metrics
    task, _ = start("two parts", team)
    if sys.platform == "linux":
        found["file"] = mapped_file(task.data.tensors.nodes.numbers)
    read = []
    take = type(task.data.tensors.nodes).take
    type(task.data.tensors.nodes).take = lambda x, rows: read.extend(rows.tolist()) or take(x, rows)
    last_gradients(task, _)
    found["rows read"] = read[:45]
    torch.save(found, folder / f"{os.environ['RANK']}.pt")
