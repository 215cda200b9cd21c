from typing import NamedTuple

import pytest

import deepergnn as dg
from tests import samples


class Case(NamedTuple):
    run: dg.Run
    data: object
    files: dict


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A small run of each kind, trained when first asked for."""
    nodes, edges = samples.communities()
    many_nodes, many_edges = samples.rings_and_paths()
    recipes = {
        "classes": (samples.molecules(), {}, {"target": "active", "epochs": 12}),
        "numbers": (samples.molecules(), {}, {"target": "size", "epochs": 25, "pool": "sum"}),
        "extra": (
            samples.molecules(),
            {},
            {"target": "active", "feature": "size", "norm": "graph"},
        ),
        "nodes": (nodes, {"edges": edges}, {"epochs": 30}),
        "parts": (nodes, {"edges": edges}, {"parts": 3, "eval_parts": 2, "votes": 3}),
        "graphs": (many_nodes, {"edges": many_edges}, {"epochs": 25, "split": "stratified"}),
        "links": (edges, {}, {"epochs": 40, "metric": "rocauc", "negatives": 1000}),
        "featured links": (nodes, {"edges": edges}, {"task": "link", "negatives": 1000}),
    }
    cases = {}

    def get(name):
        if name not in cases:
            data, files, settings = recipes[name]
            settings = samples.TINY | {"lr": 0.01} | files | settings
            cases[name] = Case(
                dg.train(data, out=tmp_path_factory.mktemp("run"), **settings), data, files
            )
        return cases[name]

    return get
