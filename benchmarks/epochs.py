"""A training epoch over many small graphs, batching included."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

import deepergnn as dg
from benchmarks import peers, workloads
from benchmarks.floor import floor
from benchmarks.measuring import DEVICE, Job, check_agreement, in_turns, outcome, table
from deepergnn.data.arrays import in_pieces
from deepergnn.data.batches import GraphBatches
from deepergnn.data.prepare import prepare
from deepergnn.data.readers.recognise import read_dataset
from deepergnn.nn.encoders import BOND_FEATURE_SIZES
from deepergnn.settings import Config

# Node inputs, the graph, edge_attr, the batch vector and the labels.
Batch = tuple[Tensor, Any, Tensor | None, Tensor, Tensor]


class Recipe(NamedTuple):
    title: str
    file: str
    batch_size: int
    hidden: int
    layers: int
    ours: Callable[..., nn.Module]
    theirs: Callable[..., nn.Module]


_MOLECULES = {"learn_t": True, "edge_categories": BOND_FEATURE_SIZES, "dropout": 0.2}
RECIPES = [
    Recipe(
        *("DeeperGCN, ogbg-molhiv", "ogb/ogbg_molhiv", 32, 256, 7),
        partial(dg.nn.DeeperGCN, **_MOLECULES, final_activation=False, pool="mean"),
        partial(peers.MoleculeNet, **_MOLECULES),
    ),
    Recipe(
        *("GIN + GraphNorm, NCI1", "tu/NCI1.zip", 128, 64, 4),
        *(partial(build, pool="sum") for build in (dg.nn.GINModel, peers.GIN)),
    ),
    Recipe(
        *("GIN + GraphNorm, COLLAB", "tu/COLLAB.zip", 128, 64, 4),
        *(partial(build, pool="mean") for build in (dg.nn.GINModel, peers.GIN)),
    ),
]


class Loaders:
    """The training graphs, in the same order through our batching and through PyG's."""

    def __init__(self, recipe: Recipe, most_batches: int | None) -> None:
        config = Config(defaults="plain")
        data, _ = prepare(read_dataset(workloads.data_file(recipe.file), config), config)
        self.sizes, self.size = data.encoding.node_sizes, recipe.batch_size
        self.labels = torch.from_numpy(data.labels[:, 0]).long()
        order = np.random.default_rng(0).permutation(data.split.train)
        self.order = order[: most_batches and most_batches * self.size]
        self.batches = GraphBatches(data.tensors)
        self.graphs = [
            Data(x, graph.edge_index, edge_attr, label)
            for x, graph, edge_attr, _, label in self.ours(1, torch.device("cpu"))
        ]

    def ours(self, size: int | None = None, device: torch.device = DEVICE) -> Iterator[Batch]:
        for rows in in_pieces(self.order, size or self.size):
            batch, labels = self.batches.of(rows).to(device), self.labels[rows].to(device)
            x = batch.nodes.codes if self.sizes else batch.nodes.numbers
            yield x, batch.graph, batch.edge_attr, batch.graph_of_node, labels

    def theirs(self) -> Iterator[Batch]:
        for batch in DataLoader(self.graphs, self.size):
            batch = batch if DEVICE.type == "cpu" else batch.to(DEVICE)
            yield batch.x, batch.edge_index, batch.edge_attr, batch.batch, batch.y


class Classifier(nn.Module):
    def __init__(self, recipe: Recipe, loaders: Loaders, ours: bool, **options: Any) -> None:
        super().__init__()
        embedding = dg.nn.CategoricalEmbedding if ours else peers.Embedding
        self.encoder = (
            embedding(loaders.sizes, recipe.hidden)
            if loaders.sizes
            else nn.Linear(loaders.graphs[0].num_features, recipe.hidden)
        )
        sizes = None, recipe.hidden, recipe.layers, int(loaders.labels.max()) + 1
        self.stack = (recipe.ours if ours else recipe.theirs)(*sizes, **options)

    def forward(self, batch: Batch) -> Tensor:
        x, graph, edge_attr, members, labels = batch
        return self.stack(self.encoder(x), graph, edge_attr, batch=members, batch_size=len(labels))


def _backward(model: nn.Module, batch: Batch) -> Tensor:
    logits = model(batch)
    functional.cross_entropy(logits, batch[-1]).backward()
    return logits


def _epoch(model: nn.Module, load: Callable[[], Iterable[Batch]]) -> Job:
    """Warmed up on the first batches and on the short last one, which is compiled apart."""
    optimiser = torch.optim.Adam(model.parameters(), 1e-4, fused=True)

    def run(batches: Iterable[Batch]) -> None:
        for batch in batches:
            optimiser.zero_grad()
            _backward(model, batch)
            optimiser.step()

    run([*islice(load(), 32), *deque(load(), maxlen=1)])
    return lambda: run(load())


def _compare(recipe: Recipe, quick: bool) -> list[object]:
    torch.manual_seed(0)
    torch.compiler.reset()
    loaders = Loaders(recipe, (640 // recipe.batch_size) if quick else None)
    weights = Classifier(recipe, loaders, ours=True).state_dict()

    for name, values in weights.items():
        if name.endswith("mean_scale"):
            # At α = 1 a complete graph normalises to pure rounding error, which nobody can match.
            values.fill_(0.5)

    def load(ours: bool, **options: Any) -> nn.Module:
        model = Classifier(recipe, loaders, ours, **options)
        model.load_state_dict(weights)
        return model.to(DEVICE)

    undropped = {"dropout": 0.0} if "dropout" in recipe.ours.keywords else {}
    checked = [(load(True, **undropped), loaders.ours), (load(False, **undropped), loaders.theirs)]
    results = [outcome(_backward(net, next(read())), net) for net, read in checked]
    check_agreement("ours", *results)
    graphs = [batch[1] for batch in loaders.ours()]
    jobs = {
        "ours": _epoch(load(True), loaders.ours),
        "eager": _epoch(load(False), loaders.theirs),
        "compiled": _epoch(torch.compile(load(False), dynamic=True), loaders.theirs),
        "floor": floor(load(True).stack.layers, graphs, recipe.hidden, recipe.layers),
    }
    jobs["floor"]()
    ours, eager, compiled, least = in_turns(jobs).values()
    shape = f"{recipe.layers} × {recipe.hidden}; {len(graphs):,} of {recipe.batch_size}"
    peers_times = eager.beside(ours), compiled.beside(ours)
    return [recipe.title, shape, ours, *peers_times, ours.over_floor(least)]


def main(quick: bool) -> None:
    rows = (workloads.unless_missing(partial(_compare, recipe, quick)) for recipe in RECIPES)
    header = ["Model and data", "Size; batches", "deepergnn", "PyG", "PyG compiled", "Floor"]
    table("Part of an epoch" if quick else "An epoch", header, filter(None, rows))
