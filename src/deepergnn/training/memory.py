"""Estimating the memory that training needs, before it starts.

What the layers keep for the backward pass is not worked out from the settings. It is measured on
a few hundred nodes and scaled up, so it holds for every model and back end.
"""

from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import psutil
import torch
from torch import Tensor

from deepergnn.data.batches import BYTES_TO_KEEP_AN_EDGE_SORTED, MOST_EDGES_KEPT_SORTED
from deepergnn.data.prepare import Prepared
from deepergnn.errors import InputError
from deepergnn.graph import Graph
from deepergnn.settings import Config
from deepergnn.tasks.architecture import SingleNetwork, build_network
from deepergnn.tasks.graph import EVALUATION_BATCHES
from deepergnn.team import ALONE, Team
from deepergnn.terminal import log
from deepergnn.training.device import own_random_state

GIB = 2**30
_PROBE = 128
_FLOAT = 4
# The weights, their gradients, Adam's two moments, the best epoch's, and a checkpoint's copies.
_COPIES_OF_WEIGHTS = 12
_BYTES_TO_SORT_AN_EDGE = 48
_BYTES_TO_PLACE_A_NODE = 56
# The C allocator keeps freed blocks below this size, and they fragment.
_SMALLEST_BLOCK_RETURNED = 2**25
_CGROUP = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Costs:
    """Bytes: kept for the backward pass, and in use while one layer runs."""

    kept_by_node: float
    kept_by_edge: float
    working_by_node: float
    weights: float
    copied_inputs: float


def plan_memory(data: Prepared, config: Config, device: torch.device, team: Team = ALONE) -> Config:
    """Settle `recompute`, or refuse with the flags that would make the model fit."""
    sharing = team.local_size if device.type == "cpu" else 1
    budget = config.memory * GIB if config.memory else available_memory(device) / sharing
    plain = replace(config, recompute=bool(config.recompute))
    costs = measure_costs(data, plain, device)
    if (needed := estimate(data, plain, costs, team.size)) <= budget:
        if needed > GIB:
            log.info("Training needs about %.1f GiB of the %.1f free.", needed / GIB, budget / GIB)
        return plain
    shortage = f"Training needs about {needed / GIB:.3g} GiB, and {budget / GIB:.3g} GiB is free"
    remedies = []
    if not plain.recompute and config.block != "reversible":
        lean = replace(config, recompute=True)
        lean_costs = measure_costs(data, lean, device)
        if (lean_needed := estimate(data, lean, lean_costs, team.size)) <= budget:
            if config.recompute is None:
                log.info("%s, so --recompute is on: %.3g GiB.", shortage, lean_needed / GIB)
                return lean
            remedies.append("--recompute")
        if config.recompute is None:
            plain, costs = lean, lean_costs
    remedies += _remedies(data, plain, costs, budget, team.size)
    raise InputError(
        f"{shortage}. It would fit with {' or '.join(remedies) or 'a smaller --hidden'}. "
        "To try anyway, state the memory with --memory."
    )


def estimate(data: Prepared, config: Config, costs: Costs, processes: int = 1) -> float:
    """One process's peak, in bytes, above what the loaded data takes."""
    nodes, edges = data.dataset.num_nodes, data.tensors.edge_index.shape[1]
    attr, hidden = data.tensors.edge_attr, config.hidden or 0
    outputs = 3 * _FLOAT * sum(target.width for target in data.encoding.targets)
    inputs = _FLOAT * sum(tensor.shape[1] for tensor in data.tensors.nodes)
    by_edge = _BYTES_TO_SORT_AN_EDGE + (0 if attr is None else _FLOAT * attr.shape[1])

    def step(share: float, edge_share: float, training: bool) -> float:
        by_node = costs.working_by_node + outputs + (inputs if share < 1 else 0)
        for_nodes = by_node + (costs.kept_by_node if training else 0)
        for_edges = by_edge + (costs.kept_by_edge if training else 0)
        total: float = share * nodes * for_nodes + edge_share * edges * for_edges
        tensor = share * nodes * hidden * _FLOAT / (2 if config.block == "reversible" else 1)
        return total + (min(total, GIB) if tensor < _SMALLEST_BLOCK_RETURNED else 0)

    fixed, batch_size = _COPIES_OF_WEIGHTS * costs.weights, (config.batch_size or 1) / processes
    if config.task == "graph":
        fixed += edges * BYTES_TO_KEEP_AN_EDGE_SORTED * (edges <= MOST_EDGES_KEPT_SORTED)
        largest = data.dataset.node_counts.max() / nodes
        shares = (
            min(batch_size * batches / data.dataset.num_graphs + largest, 1)
            for batches in (1, EVALUATION_BATCHES)
        )
        return fixed + max(step(s, s, training=not i) for i, s in enumerate(shares))
    if min(config.parts, config.eval_parts) == 1:
        fixed += costs.copied_inputs
    if config.task == "link":
        fixed += min(batch_size, len(data.split.train)) * 14 * hidden * _FLOAT
    if max(config.parts, config.eval_parts) > 1:
        kept = 1 / min(parts for parts in (config.parts, config.eval_parts) if parts > 1)
        fixed += nodes * _BYTES_TO_PLACE_A_NODE
        fixed += edges * (64 if config.partition == "metis" else 32 * kept / processes)
    power = 2 if config.partition == "random" else 1
    return fixed + max(
        step(1 / parts, 1 / parts**power, training)
        for parts, training in ((config.parts, True), (config.eval_parts, False))
    )


def measure_costs(data: Prepared, config: Config, device: torch.device) -> Costs:
    with own_random_state(device):
        network = build_network(data.encoding, config).members[0].to(device)
        assert isinstance(network, SingleNetwork)
        base, more_nodes, more_edges = (
            _kept_bytes(network, data.tensors.edge_attr, _PROBE * nodes, _PROBE * edges, config)
            for nodes, edges in ((1, 1), (2, 1), (1, 2))
        )
    stages = config.mlp_layers or 2
    row = _FLOAT * max(network.stack.out_channels, config.hidden or 0)
    return Costs(
        kept_by_node=(more_nodes - base) / _PROBE,
        kept_by_edge=(more_edges - base) / _PROBE,
        working_by_node=row * (2 + 4 * stages + 2 * max(len(config.aggr), 1)),
        weights=config.ensemble * sum(parameter.nbytes for parameter in network.parameters()),
        copied_inputs=0 if device.type == "cpu" else sum(x.nbytes for x in data.tensors.nodes),
    )


def available_memory(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    free: float = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # A container's limit, which psutil does not see.
        limit = int((_CGROUP / "memory.max").read_text())
        free = min(free, limit - psutil.Process().memory_info().rss)
    return free


def _kept_bytes(
    network: SingleNetwork, attr: Tensor | None, nodes: int, edges: int, config: Config
) -> int:
    device = next(network.parameters()).device
    x = torch.randn(nodes, config.hidden or 0, device=device, requires_grad=True)
    graph = Graph(torch.randint(nodes, (2, edges)), nodes).to(device)
    attr = None if attr is None else attr.new_zeros(edges, attr.shape[1]).to(device)
    kept: dict[int, Tensor] = {}

    def keep(tensor: Tensor) -> Tensor:
        # Detached, since holding an output that holds this hook would never be freed.
        return kept.setdefault(tensor.untyped_storage().data_ptr(), tensor.detach())

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(keep, lambda t: t):
        network.stack(x, graph, attr, batch=torch.arange(nodes, device=device) % 2)
    return sum(tensor.untyped_storage().nbytes() for tensor in kept.values())


def _remedies(
    data: Prepared, config: Config, costs: Costs, budget: float, processes: int
) -> list[str]:
    """The least change to the batches or parts, and to the width, that is enough."""

    def fits(changed: Config, scale: float = 1.0) -> bool:
        scaled = Costs(*(cost * scale for cost in astuple(costs)))
        scaled = replace(scaled, copied_inputs=costs.copied_inputs)
        return estimate(data, changed, scaled, processes) <= budget

    factors = [2**power for power in range(1, 13)]
    batches: dict[str, Config] = {}
    for factor in factors:
        if config.task == "node":
            parts = min(config.parts * factor, 10**6)
            batches[f"--parts {parts}"] = replace(config, parts=parts)
            both = replace(config, parts=parts, eval_parts=parts)
            batches[f"--parts {parts} --eval-parts {parts}"] = both
        elif size := (config.batch_size or 1) // factor:
            batches[f"--batch-size {size}"] = replace(config, batch_size=size)
    by_batches = (flags for flags, changed in batches.items() if fits(changed))
    widths = [width for factor in factors if (width := (config.hidden or 0) // factor) >= 8]
    by_width = (
        f"--hidden {width}"
        for width in widths
        if fits(replace(config, hidden=width), width / (config.hidden or 1))
    )
    return [flags for found in (by_batches, by_width) if (flags := next(found, None))]
