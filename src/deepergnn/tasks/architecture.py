"""The network that a run's settings describe: an input encoder, a stack, and the task's head."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from deepergnn import nn as layers
from deepergnn import ops
from deepergnn.data.batches import Batch
from deepergnn.data.encoding import Encoding
from deepergnn.data.limits import check_memory
from deepergnn.data.neighbourhoods import PAIR_FEATURES, PRIOR
from deepergnn.errors import InputError, flag
from deepergnn.graph import Graph
from deepergnn.settings import Architecture, Config
from deepergnn.tasks.input_encoder import InputEncoder
from deepergnn.tasks.network import Ensemble, Network, Pairs

Perturb = Callable[[Tensor], Tensor]

_SHARED = ("norm", "dropout", "final_activation", "recompute")
_GEN = (
    "aggr", "block", "t", "learn_t", "p", "learn_p", "y", "learn_y", "msg_norm", "learn_msg_scale",
    "update", "mlp_layers", "virtual_node", "shared_edge_encoder",
)  # fmt: skip
# Each --conv: its stack, and the settings that only it takes.
STACKS: dict[str, tuple[str, tuple[str, ...]]] = {
    "gen": ("DeeperGCN", _GEN),
    "gin": ("GINModel", ("learn_eps",)),
    "gcn": ("GCNModel", ()),
}
_PAIR_CHANNELS = 32
_RESTART = 0.1


def foreign_settings(conv: str) -> set[str]:
    """The settings that belong to other kinds of convolution."""
    return {name for _, names in STACKS.values() for name in names} - set(STACKS[conv][1])


def build_network(encoding: Encoding, config: Config) -> Network:
    hidden = config.hidden or 0
    rows = config.ensemble * (sum(encoding.node_sizes) + (config.layers or 0) * hidden)
    check_memory(16 * rows * hidden, "With these --layers, --hidden and --ensemble, the model")
    members = [SingleNetwork(encoding, config) for _ in range(config.ensemble)]
    return Ensemble(members) if len(members) > 1 else members[0]


class SingleNetwork(Network):
    def __init__(self, encoding: Encoding, config: Config) -> None:
        super().__init__()
        hidden = config.hidden or 0
        self.encoder = _build_encoder(encoding, config)
        self.stack = _build_stack(encoding, config)
        self.pool = config.pool if config.task == "graph" else None
        self.width = self.stack.out_channels
        outputs = sum(target.width for target in encoding.targets)
        self.graph_encoder = None
        self.head: nn.Module
        if config.task == "link":
            self.head = layers.LinkPredictor(self.width, hidden, dropout=config.dropout or 0.0)
        elif (extra := encoding.graphs).num_numbers or extra.sizes:
            dropout = config.input_dropout or 0.0
            self.graph_encoder = InputEncoder(extra.num_numbers, extra.sizes, None, hidden, dropout)
            self.width += hidden
            self.head = _two_layers(self.width, hidden, outputs)
        else:
            self.head = nn.Linear(self.width, outputs)
        self.takes_pair_features = bool(config.pair_features)
        if self.takes_pair_features:
            self.pair_head = _two_layers(PAIR_FEATURES, _PAIR_CHANNELS, 1)
        self._logit_dropout, self._smoothing = config.logit_dropout, config.smoothing or 0
        self._trains_in_bfloat16 = config.precision == "bf16"

    @property
    def members(self) -> Sequence[Network]:
        return [self]

    def embed(self, batch: Batch, perturb: Perturb | None = None) -> Tensor:
        x = batch.nodes.numbers if self.encoder is None else self.encoder(batch.nodes).float()
        x = x if perturb is None else perturb(x)
        states: Tensor = self.stack(x, batch.graph, batch.edge_attr, batch=batch.graph_of_node)
        if self.pool is None or batch.graphs is None or batch.graph_of_node is None:
            return states
        count = len(batch.graphs.numbers)
        pooled = ops.pool(states, batch.graph_of_node, reduce=self.pool, num_graphs=count)
        if self.graph_encoder is None:
            return pooled
        return torch.cat([pooled, self.graph_encoder(batch.graphs)], dim=1)

    def score_links(self, states: Tensor, pairs: Pairs) -> Tensor:
        # Each adds its gradients in a fixed order only on that device.
        select = torch.embedding if states.is_cuda else lambda x, rows: x.index_select(0, rows)
        logits: Tensor = self.head(*(select(states, end) for end in pairs.ends))
        if pairs.features is not None:
            logits = logits + self.pair_head(pairs.features)[:, 0] + pairs.features[:, PRIOR]
        return logits[None]

    def forward(
        self, batch: Batch, pairs: Pairs | None = None, perturb: Perturb | None = None
    ) -> Tensor:
        """Given `pairs`, it scores them. `perturb` changes the encoded node inputs.

        Evaluation is in float32 always, so that a score is the same on every device.
        """
        lowered = self.training and self._trains_in_bfloat16
        with torch.autocast(batch.graph.device.type, torch.bfloat16) if lowered else nullcontext():
            states = self.embed(batch, perturb)
            outputs = self.head(states) if pairs is None else self.score_links(states, pairs)
        outputs = _smoothed(outputs.float(), batch.graph, self._smoothing)
        return nn.functional.dropout(outputs, self._logit_dropout, self.training)


def _smoothed(outputs: Tensor, graph: Graph, rounds: int) -> Tensor:
    """APPNP (Gasteiger et al. 2019): personalised PageRank on GCN's normalised adjacency."""
    if not rounds:
        return outputs
    scale, spread = (graph.in_degree()[:, None] + 1.0).rsqrt(), outputs
    for _ in range(rounds):
        sent = spread * scale
        heard = (ops.aggregate(sent, graph, aggr="sum", relu=False, eps=0.0) + sent) * scale
        spread = torch.lerp(heard, outputs, _RESTART)
    return spread


def _two_layers(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def _build_encoder(encoding: Encoding, config: Config) -> InputEncoder | None:
    numbers = encoding.nodes.num_numbers + encoding.derived.num_numbers
    sizes, bag, hidden = encoding.node_sizes, encoding.nodes.bag_vocabulary, config.hidden or 0
    if config.input_encoder:
        dropout = config.input_dropout or 0.0
        return InputEncoder(numbers, sizes, bag, hidden, dropout, config.category_width)
    if numbers != hidden or sizes or bag is not None:
        raise InputError(
            f"With no input encoder, the nodes need exactly --hidden ({hidden}) numbers and no "
            f"categories; they have {numbers} numbers. Add --input-encoder."
        )
    return None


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
