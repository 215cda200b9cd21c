"""A whole `Dataset` as tensors: the edges that carry messages, and every input."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
import torch
from torch import Tensor

from deepergnn.data.arrays import Array, pair_keys
from deepergnn.data.dataset import Dataset, Features
from deepergnn.data.features import Inputs, Schema, codes_of
from deepergnn.data.inputs import with_chosen_inputs
from deepergnn.data.limits import check_memory
from deepergnn.data.tables.column import Column
from deepergnn.data.targets import Target
from deepergnn.errors import InputError
from deepergnn.settings import Config


@dataclass(frozen=True)
class Tensors:
    """Graphs, ready for a model.

    Attributes:
        edge_index: `[2, edges]`, directed.
        edge_attr: Floats, or integer categories, or None.
        graph_of_node: `[nodes]`.
        problems: For each example, why it cannot be predicted, or None.
    """

    nodes: Inputs
    edge_index: Tensor
    edge_attr: Tensor | None
    graphs: Inputs
    graph_of_node: Tensor
    problems: Array


@dataclass(frozen=True)
class Encoding:
    """Everything that is fitted to the training rows.

    Attributes:
        derived: The schema of the node inputs that `--derive` adds.
        node_ids: The nodes that have a learned vector.
    """

    nodes: Schema
    edges: Schema
    graphs: Schema
    derived: Schema
    node_ids: list[str] | None
    targets: tuple[Target, ...]

    @property
    def node_sizes(self) -> list[int]:
        learned = [] if self.node_ids is None else [len(self.node_ids) + 1]
        return self.nodes.sizes + self.derived.sizes + learned

    @property
    def edge_options(self) -> dict[str, Any]:
        """The keyword by which a model is told what `edge_attr` holds."""
        if self.edges.num_numbers:
            return {"edge_dim": self.edges.num_numbers + sum(self.edges.sizes)}
        return {"edge_categories": self.edges.sizes} if self.edges.sizes else {}

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        nodes, edges, graphs, derived = (
            Schema(**saved[key]) for key in ("nodes", "edges", "graphs", "derived")
        )
        targets = (Target(**t | {"classes": tuple(t["classes"])}) for t in saved["targets"])
        return cls(nodes, edges, graphs, derived, saved["node_ids"], tuple(targets))


def fit_encoding(
    dataset: Dataset, train: Array, targets: tuple[Target, ...], config: Config
) -> tuple[Encoding, Tensors]:
    """`train` lists the training examples. In a link task, only they carry messages."""
    dataset, chosen = with_chosen_inputs(dataset, config), np.zeros(dataset.num_examples, bool)
    chosen[train] = True
    if dataset.task == "link":
        dataset = keep_edges(dataset, train)
        trains = np.bincount(dataset.edges.ravel(), minlength=dataset.num_nodes) > 0
    else:
        trains = chosen[dataset.graphs_of_nodes()] if dataset.task == "graph" else chosen
    node_rows = np.flatnonzero(trains)
    edge_rows = np.zeros(0, np.int64)
    if dataset.edge_features:
        edge_rows = np.flatnonzero(trains[dataset.edges[0]] | trains[dataset.edges[1]])
    edges = Schema.fit(dataset.edge_features, edge_rows, config.scale)
    messages = _messages(dataset, edges, config)
    derived = _derive(dataset, edges, messages, config)
    encoding = Encoding(
        Schema.fit(dataset.node_features, node_rows, config.scale),
        edges,
        Schema.fit(dataset.graph_features, train, config.scale),
        Schema.fit(derived, node_rows, config.scale),
        dataset.node_names().sort().to_list() if config.derive == "embedding" else None,
        targets,
    )
    return encoding, _assemble(dataset, encoding, messages, derived, lenient=False)


def encode(dataset: Dataset, encoding: Encoding, config: Config, lenient: bool = False) -> Tensors:
    """`lenient` turns an unreadable cell of an example into its problem, not an error."""
    dataset = with_chosen_inputs(dataset, config)
    messages = _messages(dataset, encoding.edges, config)
    derived = _derive(dataset, encoding.edges, messages, config)
    return _assemble(dataset, encoding, messages, derived, lenient)


def keep_edges(dataset: Dataset, kept: Array) -> Dataset:
    features = dataset.edge_features.take(kept)
    return replace(dataset, edges=dataset.edges[:, kept], edge_features=features)


def lacks_reverse(edges: Array) -> Array:
    """The edges whose reverse is not listed. A reverse that is listed once serves one repeat."""
    if (edges[0] < edges[1]).all():
        return np.arange(edges.shape[1])
    keys, reverses = pair_keys(edges[0], edges[1]), pair_keys(edges[1], edges[0])
    lacking = ~pl.Series(reverses).is_in(pl.Series(keys).implode()).to_numpy()
    keys, reverses = keys[~lacking], reverses[~lacking]
    reverses.sort()
    if not np.array_equal(np.sort(keys), reverses):
        earlier = pl.DataFrame({"key": keys}).select(pl.int_range(pl.len()).over("key")).to_series()
        listed = np.searchsorted(reverses, keys, "right") - np.searchsorted(reverses, keys)
        lacking[~lacking] = earlier.to_numpy() >= listed
    return np.flatnonzero(lacking)


def _messages(dataset: Dataset, schema: Schema, config: Config) -> tuple[Tensor, Tensor | None]:
    edges = dataset.edges.astype(np.int32, copy=False)
    inputs = schema.encode(dataset.edge_features, edges.shape[1], "edge", None)
    attr: Tensor | None = inputs.codes if schema.sizes else None
    if schema.num_numbers:
        attr = _as_floats(inputs, schema)
    if not config.directed:
        mirrored = lacks_reverse(edges)
        edges = np.concatenate([edges, edges[::-1, mirrored]], axis=1)
        attr = None if attr is None else torch.cat([attr, attr[torch.from_numpy(mirrored)]])
    if config.self_loops:
        bare = np.setdiff1d(np.arange(dataset.num_nodes), edges[0, edges[0] == edges[1]])
        edges = np.concatenate([edges, np.stack([bare, bare]).astype(np.int32)], axis=1)
        attr = None if attr is None else torch.cat([attr, attr.new_zeros(len(bare), attr.shape[1])])
    return torch.from_numpy(np.ascontiguousarray(edges)), attr


def _as_floats(inputs: Inputs, schema: Schema) -> Tensor:
    if not schema.sizes:
        return inputs.numbers
    check_memory(12 * len(inputs.codes) * sum(schema.sizes), "The one-hot edge categories")
    one_hot = (
        torch.nn.functional.one_hot(codes.long(), size).float()
        for codes, size in zip(inputs.codes.T, schema.sizes, strict=True)
    )
    return torch.cat([inputs.numbers, *one_hot], dim=1)


def _derive(
    dataset: Dataset, schema: Schema, messages: tuple[Tensor, Tensor | None], config: Config
) -> Features:
    if config.derive in (None, "none"):
        return Features()
    edge_index, attr = messages
    degrees = np.bincount(edge_index[1].numpy(), minlength=dataset.num_nodes)
    matrix = np.log1p(degrees)[:, None] if config.log_degree else np.zeros((len(degrees), 0))
    if config.derive == "constant":
        matrix = np.concatenate([matrix, np.ones((len(degrees), 1))], axis=1)
    if config.derive == "degree":
        return Features((Column.of("degree", degrees, ""),), frozenset({"degree"}), matrix)
    if config.derive == "edges":
        if attr is None:
            raise InputError(f"--derive edges needs edge features, and {dataset.name} has none.")
        if not attr.is_floating_point():
            attr = _as_floats(Inputs(torch.zeros(len(attr), 0), attr, attr), schema)
        sums = attr.new_zeros(dataset.num_nodes, attr.shape[1]).index_add_(0, edge_index[1], attr)
        matrix = np.concatenate([matrix, sums.numpy()], axis=1)
    return Features(matrix=matrix)


def _assemble(
    dataset: Dataset,
    encoding: Encoding,
    messages: tuple[Tensor, Tensor | None],
    derived: Features,
    lenient: bool,
) -> Tensors:
    problems = np.full(0 if dataset.task == "link" else dataset.num_examples, None, object)
    noted = {dataset.task: problems} if lenient else {}
    own = encoding.nodes.encode(dataset.node_features, dataset.num_nodes, "node", noted.get("node"))
    added = encoding.derived.encode(derived, dataset.num_nodes, "derived", None)
    codes = [own.codes, added.codes]
    if encoding.node_ids is not None:
        learned = codes_of(dataset.node_names(), encoding.node_ids).astype(np.int32)
        codes.append(torch.from_numpy(learned)[:, None])
    numbers = torch.cat([own.numbers, added.numbers], dim=1) if derived else own.numbers
    graphs = encoding.graphs.encode(
        dataset.graph_features, dataset.num_graphs, "graph", noted.get("graph")
    )
    if dataset.problems is not None:
        unread = ~dataset.readable()
        problems[unread] = dataset.problems.filter(unread).to_numpy()
    nodes = Inputs(numbers, torch.cat(codes, dim=1), own.bags)
    graph_of_node = torch.from_numpy(dataset.graphs_of_nodes().astype(np.int64))
    return Tensors(nodes, *messages, graphs, graph_of_node, problems)
