"""Swaps a model's PyG layers for ours. PyG is recognised by name, and never imported."""

import logging
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import nn

from deepergnn.nn.aggregator_choice import aggregator_from_pyg
from deepergnn.nn.block import DeepGCNLayer
from deepergnn.nn.gcn_conv import GCNConv
from deepergnn.nn.gen_conv import GENConv
from deepergnn.nn.gin_conv import GINConv, GINEConv
from deepergnn.nn.linear import Linear
from deepergnn.nn.modules import has_hooks, holds_per_graph_norm, pyg_class_name, takes_batch
from deepergnn.nn.norms import GraphNorm, InstanceNorm, MessageNorm

_Model = TypeVar("_Model", bound=nn.Module)
_log = logging.getLogger("deepergnn")

# Each makes a shell with PyG's settings, which then adopts PyG's parameters and children.
_SHELLS: dict[str, Callable[[Any], nn.Module]] = {
    "GENConv": lambda m: GENConv(m.in_channels, m.out_channels, eps=m.eps, node_dim=m.node_dim),
    "GINConv": lambda m: GINConv(nn.Identity(), m.initial_eps, node_dim=m.node_dim),
    "GINEConv": lambda m: GINEConv(nn.Identity(), m.initial_eps, node_dim=m.node_dim),
    "GCNConv": lambda m: GCNConv(
        m.in_channels, m.out_channels, m.improved, m.cached, m.add_self_loops, m.normalize
    ),
    "DeepGCNLayer": lambda m: DeepGCNLayer(None, None, None, m.block, m.dropout, m.ckpt_grad),
    "GraphNorm": lambda m: GraphNorm(m.in_channels, m.eps),
    "InstanceNorm": lambda m: InstanceNorm(
        m.num_features, m.eps, m.momentum, m.affine, m.track_running_stats
    ),
    "MessageNorm": lambda m: MessageNorm(),
}
_AGGREGATORS = ("SoftmaxAggregation", "PowerMeanAggregation")
_PYG_MACHINERY = ("inspector", "fuse")


def accelerate(model: _Model) -> _Model:
    """Replace PyG's layers by ours, in place, keeping the same parameters and outputs.

    A subclass, or a layer with an option that we cannot match, is left as it is. What was done is
    logged to the `deepergnn` logger: a summary as information, each layer left as a warning.

    Our layers are not `MessagePassing` modules. Apply `to_hetero` first, and give PyG's explainers
    and `get_embeddings` a copy of the model from before.

    Returns:
        The model, or its replacement if the model is itself such a layer.
    """
    swapper = _Swapper()
    result = swapper.visit(model, "the model")
    summary = ", ".join(f"{count} {name}" for name, count in sorted(swapper.swapped.items()))
    if summary:
        _log.info("accelerate replaced %s", summary)
    else:
        _log.warning("accelerate found no PyG layer to replace")
    return result  # type: ignore[return-value]


def _is_message_passing(module: nn.Module) -> bool:
    return any(base.__name__ == "MessagePassing" for base in type(module).__mro__)


def _obstacle(module: Any) -> str | None:
    """Why our layer would not give this PyG layer's results."""
    propagation_hooks = [hooks for name, hooks in vars(module).items() if "_forward_" in name]
    if has_hooks(module) or any(propagation_hooks) or "forward" in vars(module):
        return "it has hooks"
    if any(nn.parameter.is_lazy(parameter) for parameter in module.parameters()):
        return "its widths are not known until the model has been called once"
    if pyg_class_name(module) in _AGGREGATORS and aggregator_from_pyg(module) is None:
        return "it has no lower clamp"
    if pyg_class_name(module) == "DeepGCNLayer":
        return _block_obstacle(module)
    if not _is_message_passing(module):
        return None
    if module.flow != "source_to_target" or module.node_dim != -2:
        return "it sets flow or node_dim"
    if module.explain:
        return "it is being explained"
    if getattr(module, "_cached_edge_index", None) or getattr(module, "_cached_adj_t", None):
        return "it has cached a graph"
    if aggregator_from_pyg(module.aggr_module) is None:
        return f"we have no kernel for its aggregator, {module.aggr}"
    return None


def _block_obstacle(block: Any) -> str | None:
    if takes_batch(block.conv) and (takes_batch(block.norm) or holds_per_graph_norm(block.norm)):
        return "its conv takes batch, which our block would give to the norm as well"
    if block.block == "res+" and block.norm is None and getattr(block.act, "inplace", False):
        return "its activation overwrites the input that is added back"
    return None


def _own_linear(module: Any) -> nn.Module:
    if pyg_class_name(module) != "Linear" or has_hooks(module):
        return module  # type: ignore[no-any-return]
    with torch.device("meta"):
        ours = Linear(module.weight.shape[1], module.weight.shape[0], module.bias is not None)
    ours.weight, ours.bias = module.weight, module.bias
    ours.glorot = module.weight_initializer == "glorot"
    return ours.train(module.training)


def _own_part(name: str, part: Any) -> Any:
    """A convolution's aggregator, Linear or MLP as the class that our kernels recognise."""
    if name == "aggr_module":
        return aggregator_from_pyg(part)
    if name == "mlp" and type(part).__module__.endswith("conv.gen_conv") and not has_hooks(part):
        mlp = nn.Sequential(*map(_own_linear, part))
        mlp.training = part.training
        return mlp
    return part if part is None or name == "nn" else _own_linear(part)


def _replacement(theirs: Any, class_name: str) -> nn.Module:
    if class_name in _AGGREGATORS:
        return aggregator_from_pyg(theirs) or theirs
    with torch.device("meta"):
        ours = _SHELLS[class_name](theirs)
    ours._parameters, ours._buffers = dict(theirs._parameters), dict(theirs._buffers)
    ours._modules = dict(theirs._modules)
    if _is_message_passing(theirs):
        ours._modules = {name: _own_part(name, part) for name, part in theirs._modules.items()}
    # Plain attributes too: a function as the activation, or anything that the user stored there.
    for name, value in vars(theirs).items():
        if not name.startswith("_") and name not in _PYG_MACHINERY:
            vars(ours)[name] = value
    for name in ours._modules:
        vars(ours).pop(name, None)
    return ours


class _Swapper:
    def __init__(self) -> None:
        self.swapped: Counter[str] = Counter()
        self._visited: dict[nn.Module, nn.Module] = {}  # a shared layer stays shared

    def visit(self, module: nn.Module, path: str) -> nn.Module:
        if module not in self._visited:
            self._visited[module] = result = self._swap(module, path)
            for name, child in result._modules.items():
                # PyG's propagate relies on more of an aggregator than its call.
                if child is not None and not (
                    name == "aggr_module" and _is_message_passing(result)
                ):
                    child_path = name if path == "the model" else f"{path}.{name}"
                    result._modules[name] = self.visit(child, child_path)
        return self._visited[module]

    def _swap(self, module: nn.Module, path: str) -> nn.Module:
        known = (*_SHELLS, *_AGGREGATORS)
        name = pyg_class_name(module)
        if name is not None and name in known:
            reason = _obstacle(module)
            if reason is None:
                self.swapped[name] += 1
                return _replacement(module, name)
        elif any(
            base.__name__ in known and base.__module__.startswith("torch_geometric.")
            for base in type(module).__mro__
        ):
            reason = "it is a subclass"
        else:
            return module
        _log.warning("accelerate left %s (%s) as it is: %s", path, type(module).__name__, reason)
        return module
