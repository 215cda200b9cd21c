"""The model of a run: an input encoder, a stack of convolutions, and the task's head."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from deepergnn import nn as layers
from deepergnn import ops
from deepergnn.data.batches import Batch
from deepergnn.data.encoding import Encoding
from deepergnn.data.features import UNKNOWN, Inputs
from deepergnn.data.limits import check_memory
from deepergnn.errors import InputError, flag
from deepergnn.settings import Architecture, Config

_SHARED = ("norm", "dropout", "final_activation", "recompute")
_GEN = (
    "aggr", "block", "t", "learn_t", "p", "learn_p", "y", "learn_y", "msg_norm", "learn_msg_scale",
    "update", "mlp_layers", "virtual_node",
)  # fmt: skip
# Each --conv: its stack, and the settings that only it takes.
STACKS: dict[str, tuple[str, tuple[str, ...]]] = {
    "gen": ("DeeperGCN", _GEN),
    "gin": ("GINModel", ("learn_eps",)),
    "gcn": ("GCNModel", ()),
}


def foreign_settings(conv: str) -> set[str]:
    """The settings that belong to other kinds of convolution."""
    return {name for _, names in STACKS.values() for name in names} - set(STACKS[conv][1])


class InputEncoder(nn.Module):
    """The sum of a Linear of the numbers, the categories' embeddings, and the mean of a list's."""

    def __init__(
        self, numbers: int, sizes: list[int], bag: list[str] | None, channels: int
    ) -> None:
        super().__init__()
        self.numbers = nn.Linear(numbers, channels) if numbers else None
        self.codes = layers.CategoricalEmbedding(sizes, channels) if sizes else None
        self.bags = None
        if bag is not None:
            self.bags = nn.EmbeddingBag(len(bag) + 1, channels, mode="mean", padding_idx=UNKNOWN)
            nn.init.normal_(self.bags.weight, std=channels**-0.5)

    def forward(self, inputs: Inputs) -> Tensor:
        encoders = (self.numbers, self.codes, self.bags)
        first, *rest = (f(x) for f, x in zip(encoders, inputs, strict=True) if f is not None)
        return sum(rest, first)  # type: ignore[no-any-return]


class Network(nn.Module):
    """`forward` gives one row of outputs a node or a graph. Given pairs, it scores them."""

    def __init__(self, encoding: Encoding, config: Config) -> None:
        super().__init__()
        hidden = config.hidden or 0
        rows = sum(encoding.node_sizes) + (config.layers or 0) * hidden
        check_memory(16 * rows * hidden, "With these --layers and --hidden, the model")
        numbers = encoding.nodes.num_numbers + encoding.derived.num_numbers
        self.encoder = InputEncoder(
            numbers, encoding.node_sizes, encoding.nodes.bag_vocabulary, hidden
        )
        self.stack = _build_stack(encoding, config)
        self.pool = config.pool if config.task == "graph" else None
        width: int = self.stack.out_channels
        outputs = sum(target.width for target in encoding.targets)
        self.graph_encoder = None
        self.head: nn.Module
        if config.task == "link":
            self.head = layers.LinkPredictor(width, hidden, dropout=config.dropout or 0.0)
        elif encoding.graphs.num_numbers or encoding.graphs.sizes:
            extra = encoding.graphs
            self.graph_encoder = InputEncoder(extra.num_numbers, extra.sizes, None, hidden)
            self.head = nn.Sequential(
                nn.Linear(width + hidden, hidden), nn.ReLU(), nn.Linear(hidden, outputs)
            )
        else:
            self.head = nn.Linear(width, outputs)
        self._trains_in_bfloat16 = config.precision == "bf16"
        self.width = width if self.graph_encoder is None else width + hidden

    def embed(self, batch: Batch) -> Tensor:
        """What the head sees: one row a node, or for a graph task one a graph."""
        x = self.encoder(batch.nodes).float()
        states: Tensor = self.stack(x, batch.graph, batch.edge_attr, batch=batch.graph_of_node)
        if self.pool is None or batch.graphs is None or batch.graph_of_node is None:
            return states
        count = len(batch.graphs.numbers)
        pooled = ops.pool(states, batch.graph_of_node, reduce=self.pool, num_graphs=count)
        if self.graph_encoder is None:
            return pooled
        return torch.cat([pooled, self.graph_encoder(batch.graphs)], dim=1)

    def score_links(self, states: Tensor, pairs: Tensor) -> Tensor:
        """The logit of each pair in `[2, pairs]`."""
        # Each adds its gradients in a fixed order only on that device.
        select = torch.embedding if states.is_cuda else lambda x, rows: x.index_select(0, rows)
        return self.head(*(select(states, end) for end in pairs))  # type: ignore[no-any-return]

    def forward(self, batch: Batch, pairs: Tensor | None = None) -> Tensor:
        """Evaluation is in float32 always, so that a score is the same on every device."""
        lowered = self.training and self._trains_in_bfloat16
        with torch.autocast(batch.graph.device.type, torch.bfloat16) if lowered else nullcontext():
            states = self.embed(batch)
            outputs = self.head(states) if pairs is None else self.score_links(states, pairs)
        return outputs.float()


def _build_stack(encoding: Encoding, config: Config) -> Any:
    defaults = Architecture()
    for name in sorted(foreign_settings(config.conv)):
        if getattr(config, name) != getattr(defaults, name):
            raise InputError(f"{flag(name)} does not apply to --conv {config.conv}.")
    stack, own = STACKS[config.conv]
    options = {name: getattr(config, name) for name in (*_SHARED, *own)}
    if "aggr" in options:
        options["aggr"] = config.aggr[0] if len(config.aggr) == 1 else list(config.aggr)
    try:
        build = getattr(layers, stack)
        return build(None, config.hidden, config.layers, None, **options, **encoding.edge_options)
    except ValueError as error:
        raise InputError(f"The model cannot be built: {error}") from None
