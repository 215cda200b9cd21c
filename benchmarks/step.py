"""A whole training step on one large graph: forward, backward and Adam."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

import deepergnn as dg
from benchmarks import peers, workloads
from benchmarks.floor import floor
from benchmarks.measuring import (
    DEVICE,
    Job,
    check_agreement,
    gpu_gigabytes,
    in_turns,
    outcome,
    table,
)


class Recipe(NamedTuple):
    """`layers` is as many as PyG can train within 20 GB."""

    workload: Callable[[], workloads.Workload]
    layers: int
    inputs: int
    classes: int
    options: dict[str, Any]


_DENSE = {"norm": "layer", "mlp_layers": 2, "dropout": 0.1}
ARXIV = Recipe(workloads.arxiv, 2, 128, 40, {"norm": "batch", "dropout": 0.5})
PROTEINS = Recipe(workloads.proteins_part, 16, 8, 112, {**_DENSE, "edge_dim": 8})
TOLOKERS = Recipe(workloads.tolokers, 12, 10, 2, _DENSE)
SOFTMAX = {"aggr": "softmax", "learn_t": True}


class Problem:
    """Random features and labels on a recipe's graph."""

    def __init__(self, recipe: Recipe, workload: workloads.Workload, layers: int) -> None:
        torch.manual_seed(0)
        self.recipe, self.workload, self.layers = recipe, workload, layers
        self.edge_index, nodes = workload.edge_index.to(DEVICE), workload.num_nodes
        self.graph = dg.Graph(self.edge_index, nodes)
        self.x = torch.randn(nodes, recipe.inputs).to(DEVICE)
        self.labels = torch.randint(recipe.classes, (nodes,)).to(DEVICE)
        columns = recipe.options.get("edge_dim")
        self.edge_attr = torch.rand(self.graph.num_edges, columns).to(DEVICE) if columns else None

    def model(self, build: Callable[..., nn.Module], **options: Any) -> nn.Module:
        _, _, inputs, classes, shared = self.recipe
        sizes = inputs, self.workload.channels, self.layers, classes
        return build(*sizes, **shared | options).to(DEVICE)

    def backward(self, model: nn.Module, graph: Any) -> Tensor:
        logits = model(self.x, graph, self.edge_attr)
        functional.cross_entropy(logits, self.labels).backward()
        return logits

    def step(self, model: nn.Module, graph: Any) -> Job:
        optimiser = torch.optim.Adam(model.parameters(), 1e-3, fused=True)

        def run() -> None:
            optimiser.zero_grad()
            self.backward(model, graph)
            optimiser.step()

        return run


def _contestants(problem: Problem) -> dict[str, tuple[Callable[..., nn.Module], Any]]:
    edge_index, nodes = problem.edge_index, problem.workload.num_nodes
    found = {"eager": (peers.DeeperGCN, edge_index), "ours": (dg.nn.DeeperGCN, problem.graph)}
    if DEVICE.type == "cpu" and (dgl := peers.import_dgl()):
        graph = dgl.graph(tuple(edge_index), num_nodes=nodes)
        found["dgl"] = partial(peers.DeeperGCN, conv=peers.DglConv), graph
    if problem.edge_attr is None:
        adjacency = peers.sparse_adjacency(edge_index, nodes)
        found["sparse"] = partial(peers.DeeperGCN, conv=peers.FactorisedConv), adjacency
    return found


def _compare(problem: Problem, quick: bool) -> list[object]:
    torch.compiler.reset()
    weights = copy.deepcopy(problem.model(dg.nn.DeeperGCN, **SOFTMAX).state_dict())

    def load(build: Callable[..., nn.Module], **options: Any) -> nn.Module:
        model = problem.model(build, **SOFTMAX, **options)
        model.load_state_dict(weights)
        return model

    results, jobs = {}, {}
    for name, (build, graph) in _contestants(problem).items():
        model = load(build, dropout=0.0)  # each library draws its own masks
        results[name] = outcome(problem.backward(model, graph), model)
        check_agreement(name, results[name], results["eager"])
        jobs[name] = problem.step(load(build), graph)
    jobs["compiled"] = problem.step(torch.compile(load(peers.DeeperGCN)), problem.edge_index)
    jobs["floor"] = floor(model, [problem.graph], problem.workload.channels, problem.layers)
    for name in ("compiled", "floor", "ours"):  # These compile; the check has warmed up the rest.
        jobs[name]()
    # The first step after a peer has filled the memory pays for the pages that it gave back.
    times = in_turns(jobs, shortest=0.5 if quick else 5)
    ours = times["ours"]
    others = [
        times[name].beside(ours) if name in times else "–"
        for name in ("eager", "compiled", "dgl", "sparse")
    ]
    row = [problem.workload, problem.layers, ours, *others, ours.over_floor(times["floor"])]
    if DEVICE.type == "cuda":
        peaks = (gpu_gigabytes(jobs[name]) for name in ("ours", "eager", "compiled"))
        row.append("; ".join(f"{peak:.2f}" for peak in peaks))
    return row


def _problems(quick: bool) -> Iterator[Problem]:
    for recipe in (PROTEINS, TOLOKERS) if quick else (ARXIV, PROTEINS, TOLOKERS):
        if workload := workloads.unless_missing(recipe.workload):
            yield Problem(recipe, workload, 2 if quick else recipe.layers)


def main(quick: bool) -> None:
    header = ["Graph (nodes; edges; channels)", "Layers", "deepergnn", "PyG", "PyG compiled"]
    rows = (_compare(problem, quick) for problem in _problems(quick))
    memory = ["GB: ours; PyG; compiled"] if DEVICE.type == "cuda" else []
    table("A training step", [*header, "DGL", "torch.sparse", "Floor", *memory], rows)


def _variants(problem: Problem, turns: int) -> list[object]:
    aggregators = [SOFTMAX, {"aggr": "powermean", "p": 2.0, "learn_p": True}, {"aggr": "max"}]
    models = [problem.model(dg.nn.DeeperGCN, **options) for options in aggregators]
    problem.workload = (workload := problem.workload)._replace(channels=100)
    models.append(problem.model(dg.nn.DeeperGCN, **SOFTMAX))
    jobs = {str(index): problem.step(model, problem.graph) for index, model in enumerate(models)}
    for job in jobs.values():
        job()
    softmax, *others = in_turns(jobs, turns).values()
    ratios = (f"{other.seconds / softmax.seconds:.2f}×" for other in others)
    return [workload, problem.layers, softmax, *ratios]


def variants(quick: bool) -> None:
    header = ["Graph (nodes; edges; channels)", "Layers", "Softmax", "Power mean", "Max"]
    rows = (_variants(problem, 2 if quick else 5) for problem in _problems(quick))
    table("Our step, relative to softmax", [*header, "Softmax, 100 channels"], rows)
