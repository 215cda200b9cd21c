"""What every reader returns: graphs, raw features and raw labels. Nothing is fitted yet."""

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self

import numpy as np
import polars as pl

from deepergnn.data.arrays import Array
from deepergnn.data.tables.column import Column
from deepergnn.settings import TaskName

PARTS = ("train", "valid", "test")


class Split(NamedTuple):
    """Positions of examples."""

    train: Array
    valid: Array
    test: Array


@dataclass(frozen=True)
class Features:
    """The inputs of nodes, of edges or of graphs: one row each, in any mix of forms.

    Attributes:
        columns: A user's columns, each numeric or categorical.
        categorical: The columns that are categories even if they look like numbers.
        vocabularies: For a column whose categories are part of a benchmark, all of them.
        matrix: `[rows, k]` numbers without names.
        codes: `[rows, len(sizes)]` categories already numbered, such as OGB's atom features.
        bags: A list of feature ids a row.
    """

    columns: tuple[Column, ...] = ()
    categorical: frozenset[str] = frozenset()
    matrix: Array | None = None
    codes: Array | None = None
    sizes: tuple[int, ...] = ()
    bags: pl.Series | None = None
    vocabularies: dict[str, list[str]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.names())

    def take(self, positions: Array) -> Self:
        return replace(
            self,
            columns=tuple(column.take(positions) for column in self.columns),
            matrix=None if self.matrix is None else self.matrix[positions],
            codes=None if self.codes is None else self.codes[positions],
            bags=None if self.bags is None else self.bags.gather(positions),
        )

    def names(self) -> list[str]:
        unnamed = [
            f"({array.shape[1]} {kind})"
            for array, kind in ((self.matrix, "numbers"), (self.codes, "categories"))
            if array is not None and array.shape[1]
        ]
        bags = [] if self.bags is None else ["(lists of feature ids)"]
        return [column.name for column in self.columns] + unnamed + bags


@dataclass(frozen=True)
class Molecules:
    """What is known of each molecule beyond its graph."""

    canonical: pl.Series
    scaffolds: pl.Series


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """An example is what gets a prediction: a node, a graph, or a column of `edges`.

    Attributes:
        description: What was recognised, in words.
        node_counts: `[graphs]`. A graph's nodes are numbered consecutively, unless `graph_of_node`
            says otherwise.
        edges: `[2, edges]`, as listed. For a link task, each unordered pair once.
        node_ids: The nodes' names as the user wrote them, if they have any.
        ids: The columns that identify an example in an output file.
        labels: One column a target, one cell an example.
        candidates: Columns that could be targets, when none was named or obvious.
        published: A benchmark, whose list of classes is part of its definition.
        problems: Why an example could not be read, or null.
        splits: The data's own.
        non_edges: For "valid" and "test", the data's own: `[2, pairs]`, or `[2, links, pairs]`.
    """

    name: str
    description: str
    task: TaskName
    node_counts: Array
    edges: Array
    ids: pl.DataFrame
    graph_of_node: Array | None = None
    node_ids: pl.Series | None = None
    node_features: Features = field(default_factory=Features)
    edge_features: Features = field(default_factory=Features)
    graph_features: Features = field(default_factory=Features)
    labels: tuple[Column, ...] = ()
    candidates: tuple[str, ...] = ()
    target_type: Literal["class", "number"] | None = None
    metric: str | None = None
    published: bool = False
    problems: pl.Series | None = None
    rows: Array | None = None
    splits: tuple[Split, ...] = ()
    split_name: str = "official"
    non_edges: dict[str, Array] = field(default_factory=dict)
    times: Column | None = None
    molecules: Molecules | None = None
    smiles: pl.Series | None = None

    @property
    def num_graphs(self) -> int:
        return len(self.node_counts)

    @property
    def num_nodes(self) -> int:
        return int(self.node_counts.sum())

    @property
    def num_examples(self) -> int:
        counts = {"node": self.num_nodes, "graph": self.num_graphs, "link": self.edges.shape[1]}
        return int(counts[self.task])

    @property
    def is_molecular(self) -> bool:
        return self.node_features.codes is not None

    def graphs_of_nodes(self) -> Array:
        if self.graph_of_node is not None:
            return self.graph_of_node
        return np.repeat(np.arange(self.num_graphs), self.node_counts)

    def node_names(self) -> pl.Series:
        if self.node_ids is not None:
            return self.node_ids
        return pl.int_range(self.num_nodes, eager=True).cast(pl.String)

    def readable(self) -> Array:
        if self.problems is None:
            return np.ones(self.num_examples, bool)
        return self.problems.is_null().to_numpy()


def numbered(name: str, count: int) -> pl.DataFrame:
    """Ids for examples that have only their position."""
    return pl.int_range(count, eager=True).alias(name).to_frame()
