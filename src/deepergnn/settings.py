"""Every setting of a run, declared once.

A field here is a flag of the command, a keyword of `dg.train` and a key of a recipe. `None` means
"decide from the data"; a run's `config.toml` holds what was decided.
"""

import math
import os
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, Self, Union, get_args, get_origin

from deepergnn.errors import InputError, flag, listed, quoted, suggestion

TaskName = Literal["node", "graph", "link"]
Aggregator = Literal[
    "sum", "add", "mean", "max", "min", "softmax", "softmax_sg", "powermean", "power",
    "softmax_sum", "powermean_sum",
]  # fmt: skip
Derivation = Literal["none", "degree", "edges", "embedding", "constant"]
Names = tuple[str, ...]


def _setting(default: Any, help: str, low: float = -math.inf, high: float = math.inf) -> Any:
    return field(default=default, metadata={"help": help, "range": (low, high)})


def _file(help: str) -> Any:
    """A path; from Python, a data frame will do."""
    return field(default=None, metadata={"help": help, "file": True})


@dataclass(frozen=True, kw_only=True)
class _Checked:
    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if setting.metadata.get("file") and hasattr(value, "columns"):
                continue
            value = _convert(setting.name, value, setting.type)
            low, high = setting.metadata.get("range", (-math.inf, math.inf))
            if isinstance(value, int | float) and not low <= value <= high:
                bounds = f"at least {low}" if high == math.inf else f"between {low} and {high}"
                raise InputError(f"{flag(setting.name)} must be {bounds}, not {value}.")
            object.__setattr__(self, setting.name, value)

    @classmethod
    def names(cls) -> list[str]:
        return [setting.name for setting in fields(cls)]

    @classmethod
    def from_values(cls, values: dict[str, Any]) -> Self:
        for name in values:
            if name not in cls.names():
                hint = suggestion(name, cls.names())
                raise InputError(f"There is no setting {quoted(name)} here.{hint}")
        return cls(**values)

    def values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.names()}


@dataclass(frozen=True, kw_only=True)
class Files(_Checked):
    """The files beside DATA, and how to read them."""

    edges: str | None = _file("The edge table. DATA is then the node table.")
    labels: str | None = _file("Labels: one row a node or graph, or (node, label) pairs.")
    features: str | None = _file("Node features: one row a node, or JSON lists of feature ids.")
    sheet: str | None = _setting(None, "The sheet of DATA, in a workbook with several.")
    edge_sheet: str | None = _setting(None, "The sheet of --edges.")
    decimal: Literal["point", "comma"] | None = _setting(None, "The decimal mark of numbers.")
    smiles: str | None = _setting(None, "The column of SMILES.")
    id: str | None = _setting(None, "The column that names a node or a molecule.")
    graph_id: str | None = _setting(None, "The column that names a row's graph.")
    sender: str | None = _setting(None, "The column where an edge starts.")
    receiver: str | None = _setting(None, "The column where an edge ends.")
    row_numbers: int | None = _setting(
        None, "Other files name nodes by row number, counted from this (0 or 1).", 0, 1
    )


@dataclass(frozen=True, kw_only=True)
class Reading(Files):
    """What the columns mean."""

    task: TaskName | None = _setting(None, "What to predict for.")
    target: Names = _setting((), "A column to predict; repeat it, or use a pattern such as 'NR-*'.")
    target_type: Literal["class", "number"] | None = _setting(None, "What the targets hold.")
    censored: Literal["bound", "drop"] | None = _setting(
        None, "Read a label such as >10 as its bound, or drop it."
    )
    feature: Names = _setting((), "A column to use as a feature of a molecule or a graph.")
    ignore: Names = _setting((), "A column of the node or edge table that is not a feature.")
    categorical: Names = _setting((), "A feature column whose numbers are categories.")
    time: str | None = _setting(None, "The column of times or dates.")
    directed: bool = _setting(False, "Pass messages only in the direction that edges are listed.")
    split: str | None = _setting(
        None,
        "official, random, stratified, scaffold, scaffold_random, time, kfold, or a column, a "
        "file or a folder.",
    )


@dataclass(frozen=True, kw_only=True)
class Preparation(_Checked):
    """How rows are split and turned into numbers."""

    valid_fraction: float = _setting(0.1, "The share of rows for validation.", 0.001, 0.9)
    test_fraction: float = _setting(0.1, "The share of rows for testing.", 0, 0.9)
    folds: int = _setting(10, "The number of folds of --split kfold.", 2, 1000)
    fold: int = _setting(0, "The fold to test on, or which official split, from 0.", 0)
    split_seed: int = _setting(0, "The seed of the split and of the sampled non-edges.", 0, 2**31)
    negatives: int = _setting(100_000, "The non-edges to rank held-out links against.", 1, 10**8)
    scale: bool = _setting(True, "Scale numeric features by the training rows.")
    self_loops: bool = _setting(False, "Add an edge from each node to itself.")
    derive: Derivation | None = _setting(
        None, "Add node inputs: the degree, the summed edge features, a learned vector, or a 1."
    )
    log_degree: bool | None = _setting(None, "With --derive, also add the logarithm of the degree.")
    edge_features: bool = _setting(True, "Use the edges' features.")
    node_attributes: bool = _setting(True, "Use the nodes' unnamed numbers, such as TU's.")
    descriptors: bool | None = _setting(None, "Add 59 RDKit descriptors of each molecule.")
    fingerprints: bool | None = _setting(None, "Add each molecule's Morgan fingerprint.")


@dataclass(frozen=True, kw_only=True)
class Architecture(_Checked):
    """The model."""

    conv: Literal["gen", "gin", "gcn"] = _setting("gen", "DeeperGCN's convolution, GIN or GCN.")
    layers: int | None = _setting(None, "The number of convolutions.", 1, 10_000)
    hidden: int | None = _setting(None, "The width of each layer.", 1, 16_384)
    norm: Literal["batch", "layer", "instance", "graph", "none"] | None = _setting(
        None, "The normalisation."
    )
    dropout: float | None = _setting(None, "The dropout rate.", 0, 0.99)
    input_dropout: float | None = _setting(None, "The dropout rate of numeric inputs.", 0, 0.99)
    logit_dropout: float = _setting(0.0, "The dropout rate of the outputs.", 0, 0.99)
    pool: Literal["mean", "sum", "max"] | None = _setting(
        None, "How nodes are pooled into a graph."
    )
    final_activation: bool | None = _setting(None, "End the stack with a ReLU.")
    recompute: bool | None = _setting(
        None, "Save memory by recomputing layers in the backward pass; by default, when needed."
    )
    aggr: tuple[Aggregator, ...] = _setting((), "The aggregator; repeat it to combine.")
    block: Literal["res+", "res", "plain", "dense", "reversible"] = _setting(
        "res+", "How layers are joined."
    )
    t: float | None = _setting(None, "The softmax's inverse temperature; by default 1.")
    learn_t: bool | None = _setting(None, "Learn t in each layer.")
    p: float = _setting(1.0, "The power mean's exponent.")
    learn_p: bool = _setting(False, "Learn p in each layer.")
    y: float = _setting(0.5, "The degree exponent of softmax_sum and powermean_sum.")
    learn_y: bool = _setting(False, "Learn y in each layer.")
    msg_norm: bool = _setting(False, "Use MsgNorm.")
    learn_msg_scale: bool = _setting(False, "Learn MsgNorm's scale s.")
    update: Literal["add", "concat"] | None = _setting(None, "How a node meets its neighbourhood.")
    mlp_layers: int | None = _setting(None, "The Linear layers in a convolution.", 1, 16)
    virtual_node: bool = _setting(False, "Join each graph's nodes through a virtual node.")
    learn_eps: bool = _setting(False, "Learn GIN's ε.")
    input_encoder: bool = _setting(True, "Map the node inputs to --hidden channels first.")
    category_width: int = _setting(
        0, "Embed node categories this wide, and join them to the numbers; 0 adds them.", 0, 16_384
    )
    shared_edge_encoder: bool = _setting(
        False, "Pass numeric edge features through one Linear that all layers share."
    )
    pair_features: bool | None = _setting(
        None, "Also score a link by its ends' common neighbours and degrees."
    )
    smoothing: int | None = _setting(
        None,
        "Spread a node task's outputs along the edges this many times, as APPNP does.",
        0,
        1000,
    )
    ensemble: int = _setting(1, "Train this many networks, and predict their mean.", 1, 1000)


@dataclass(frozen=True, kw_only=True)
class Optimisation(_Checked):
    """Training."""

    epochs: int | None = _setting(None, "The passes over the training rows.", 1)
    batch_size: int | None = _setting(None, "The graphs or pairs in a step, over all processes.", 1)
    lr: float | None = _setting(None, "Adam's learning rate.", 0, 1e30)
    schedule: Literal["constant", "linear", "cosine"] = _setting(
        "constant", "How the learning rate falls to 0."
    )
    weight_decay: float | None = _setting(None, "Adam's L2 penalty.", 0, 1e30)
    clip: float | None = _setting(None, "The largest gradient norm; 0 for no limit.", 0)
    class_weights: Literal["none", "balanced"] = _setting(
        "none", "Weigh each class by the inverse of its frequency."
    )
    flag_steps: int = _setting(0, "FLAG's adversarial passes in each step; 3 is usual.", 0, 100)
    flag_size: float = _setting(1e-3, "How far each of FLAG's passes shifts the inputs.", 0, 1e30)
    hide_links: bool | None = _setting(None, "A step's own links carry no messages in it.")
    average: int | None = _setting(
        None, "Score and keep a running mean of the weights of about this many epochs.", 1
    )
    patience: int = _setting(0, "Stop after this many epochs with no gain; 0 for never.", 0)
    metric: str | None = _setting(None, "accuracy, rocauc, ap, rmse, mae, mrr or hits@K.")
    parts: int = _setting(1, "Train a node task on this many parts of the graph.", 1, 10**6)
    eval_parts: int = _setting(1, "Evaluate and predict on this many parts.", 1, 10**6)
    partition: Literal["random", "metis"] = _setting("random", "How the parts are cut.")
    votes: int = _setting(1, "Average the outputs of this many draws of --eval-parts.", 1, 1000)
    seed: int = _setting(0, "The seed of the weights, the batches and dropout.", 0, 2**31)
    device: str = _setting("auto", "auto, cpu, cuda, cuda:N or mps.")
    precision: Literal["32", "bf16"] = _setting("32", "The matrix products' format in training.")
    memory: float | None = _setting(
        None, "The GiB that each process may use; by default, what is free.", 1e-6
    )
    defaults: Literal["tuned", "plain"] = _setting(
        "tuned", "Fill open settings by the kind of data, or plainly, with no extra inputs."
    )
    log_test: bool = _setting(
        False, "Also score the test rows each epoch. Nothing is chosen by it."
    )
    tensorboard: bool = _setting(False, "Also log to RUN/tensorboard.")


@dataclass(frozen=True, kw_only=True)
class Config(Optimisation, Architecture, Preparation, Reading):
    """All the settings of a run."""


def _convert(name: str, value: Any, hint: Any) -> Any:
    """`value` as the declared type, whether it came from a flag, a recipe or Python."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        inner = next(argument for argument in arguments if argument is not NoneType)
        return None if value is None else _convert(name, value, inner)
    if origin is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_convert(name, item, arguments[0]) for item in items)
    if origin is Literal:
        if isinstance(value, str | int) and str(value) in arguments:
            return str(value)
        raise InputError(f"{flag(name)} must be one of {listed(arguments)}, not {quoted(value)}.")
    if hint is str and isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if isinstance(value, bool):
        if hint is bool:
            return value
    elif hint is int and isinstance(value, Integral):
        return int(value)
    elif hint is float and isinstance(value, Real) and math.isfinite(value):
        return float(value)
    wanted = {str: "text", bool: "true or false", int: "a whole number", float: "a finite number"}
    raise InputError(f"{flag(name)} must be {wanted[hint]}, not {quoted(value)}.")
