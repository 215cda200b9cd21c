"""Adds to what later releases must keep: `python -m tests.release.freeze`. It replaces nothing."""

import json
from contextlib import chdir
from pathlib import Path

import deepergnn as dg
from deepergnn.runs.folder import FORMAT_VERSION
from tests import samples
from tests.release import interface

FROZEN = Path(__file__).with_name("formats")
EPOCHS = 3
# The data, the files beside it, and the settings. Between them they hold every kind of weight.
CASES = {
    "molecules": (
        "molecules.csv",
        {},
        {"target": "active", "feature": "size", "fingerprints": True, "virtual_node": True},
    ),
    "graphs": (
        "graph-nodes.csv",
        {"edges": "graph-edges.csv"},
        {"conv": "gin", "learn_eps": True, "split": "stratified", "ensemble": 2},
    ),
    "nodes": (
        "nodes.csv",
        {"edges": "edges.csv"},
        {"aggr": ("softmax_sum", "powermean"), "learn_p": True, "learn_y": True, "msg_norm": True},
    ),
    "numbers": (
        "nodes.csv",
        {"edges": "edges.csv"},
        {"target": "age", "block": "reversible", "norm": "instance", "defaults": "plain"},
    ),
    "links": ("edges.csv", {}, {"negatives": 200}),
}


def freeze_interface():
    now = interface.current()
    if interface.RECORD.exists() and (lost := interface.breaks(interface.recorded(), now)):
        raise SystemExit("\n".join(lost))
    lines = (f"  {json.dumps(name)}: {json.dumps(words)}" for name, words in sorted(now.items()))
    interface.RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def freeze_runs(folder):
    """The data and the predictions lie beside the runs."""
    tables = [samples.molecules()[::2], *samples.communities(45), *samples.rings_and_paths(20)]
    names = ("molecules", "nodes", "edges", "graph-nodes", "graph-edges")
    for name, table in zip(names, tables, strict=True):
        samples.write(folder / f"{name}.csv", table)
    with chdir(folder):
        for name, (data, files, settings) in CASES.items():
            small = {"layers": 2, "hidden": 4, "epochs": EPOCHS, "device": "cpu"}
            run = dg.train(data, out=name, **files, **settings, **small)
            run.predict_to(f"{name}-predicted.csv", data, **files)


if __name__ == "__main__":
    freeze_interface()
    if not (folder := FROZEN / str(FORMAT_VERSION)).exists():
        freeze_runs(folder)
