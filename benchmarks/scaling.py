"""Time and peak memory of one step against depth and against edges, with a plot."""

from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import torch
from matplotlib.figure import Figure
from torch.nn import functional

import deepergnn as dg
from benchmarks.measuring import in_new_process, table
from benchmarks.workloads import skewed_graph

NODES, EDGES, CHANNELS, LAYERS = 5_000, 40_000, 64, 7
BUDGET_GIGABYTES = 12
PLOT = Path("docs/images/scaling.png")
MODES: dict[str, dict[str, Any]] = {
    "deepergnn": {},
    "deepergnn, recompute": {"recompute": True},
    "deepergnn, reversible": {"block": "reversible"},
    "PyG": {"pyg": True},
    "PyG, checkpointing": {"pyg": True, "recompute": True},
}


class Point(NamedTuple):
    size: int
    seconds: float
    gigabytes: float


def one_step(layers: int, edges: int, pyg: bool = False, **options: Any) -> float:
    """The seconds of a step, after one on a tiny model has loaded whatever it needs."""
    torch.manual_seed(0)
    edge_index, x = skewed_graph(NODES, edges, 0.35), torch.randn(NODES, CHANNELS)
    build, graph = dg.nn.DeeperGCN, dg.Graph(edge_index, NODES)
    if pyg:
        from benchmarks import peers  # here, so that our own process does not hold PyG

        build, graph = peers.DeeperGCN, edge_index
    for depth in (2, layers):
        model = build(CHANNELS, CHANNELS, depth, 10, learn_t=True, dropout=0.1, **options)
        optimiser, start = torch.optim.Adam(model.parameters(), fused=True), perf_counter()
        functional.cross_entropy(model(x, graph), torch.randint(10, (NODES,))).backward()
        optimiser.step()
    return perf_counter() - start


def _series(options: dict[str, Any], varied: str, sizes: list[int]) -> list[Point]:
    """It ends where a straight line through the last two points would pass the budget."""
    points: list[Point] = []
    for size in sizes:
        if len(points) >= 2:
            before, last = points[-2:]
            slope = (last.gigabytes - before.gigabytes) / (last.size - before.size)
            if last.gigabytes + slope * (size - last.size) > BUDGET_GIGABYTES:
                break
        shape = {"layers": LAYERS, "edges": EDGES, varied: size}
        points.append(Point(size, *in_new_process(one_step, **shape, **options)))
    return points


def _measure(varied: str, sizes: list[int], modes: list[str]) -> dict[str, list[Point]]:
    found = {name: _series(MODES[name], varied, sizes) for name in modes}
    rows = [
        [name, *(f"{point.gigabytes:.2f} GB, {point.seconds:.2g} s" for point in points)]
        + [f"over {BUDGET_GIGABYTES} GB"] * (len(sizes) - len(points))
        for name, points in found.items()
    ]
    fixed = f"{EDGES:,} edges" if varied == "layers" else f"{LAYERS} layers"
    title = f"Against {varied} ({NODES:,} nodes, {CHANNELS} channels, {fixed})"
    table(title, [varied.title(), *(f"{size:,}" for size in sizes)], rows)
    return found


def _plot(columns: dict[str, dict[str, list[Point]]]) -> None:
    figure = Figure(figsize=(9, 6), layout="constrained")
    axes = figure.subplots(2, 2, sharex="col")
    for column, (varied, series) in enumerate(columns.items()):
        for row, quantity in enumerate(("gigabytes", "seconds")):
            for name, points in series.items():
                values = [point.size for point in points], [getattr(p, quantity) for p in points]
                style = "o--" if name.startswith("PyG") else "o-"
                axes[row, column].loglog(
                    *values, style, c=f"C{list(MODES).index(name)}", label=name
                )
            axes[row, column].grid(alpha=0.3)
        axes[1, column].set_xlabel(varied)
    axes[0, 0].set_ylabel("peak memory (GB)")
    axes[1, 0].set_ylabel("one training step (s)")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
    PLOT.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(PLOT, dpi=100)


def main(quick: bool) -> None:
    if quick:
        _measure("layers", [7, 56], list(MODES))
        return
    by_depth = _measure("layers", [7, 28, 112, 448, 1001], list(MODES))
    by_edges = _measure(
        "edges", [10_000, 40_000, 160_000, 640_000, 2_560_000], ["deepergnn", "PyG"]
    )
    _plot({"layers": by_depth, "edges": by_edges})
