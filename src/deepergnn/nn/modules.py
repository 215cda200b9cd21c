"""Questions about modules that may be anybody's."""

import inspect
from functools import cache
from typing import Any

from torch.nn import Module

from deepergnn.tracing import constant_result


def has_hooks(module: Module) -> bool:
    """A module with hooks must really be called, so it is never fused with its neighbours."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    )


def is_exactly(module: Any, *classes: type) -> bool:
    """Whether calling the module is known to do just what one of these classes does."""
    return type(module) in classes and not has_hooks(module)


@cache
def _accepts_batch(module_class: Any) -> bool:
    parameters = inspect.signature(module_class.forward).parameters.values()
    return any(each.name == "batch" or each.kind == each.VAR_KEYWORD for each in parameters)


@constant_result
def _class_takes_batch(module_class: Any) -> bool:
    return _accepts_batch(module_class)


def takes_batch(module: Any) -> bool:
    if not isinstance(module, Module):
        return False
    compiled = module._modules.get("_orig_mod")
    return bool(_class_takes_batch(type(module if compiled is None else compiled)))


def holds_per_graph_norm(module: Any) -> bool:
    parts = module.modules() if isinstance(module, Module) else ()
    return any(type(part).__name__ in ("GraphNorm", "InstanceNorm") for part in parts)


def batch_keyword(module: Any, batch: Any) -> dict[str, Any]:
    """`batch` as a keyword argument, for a module that takes one."""
    if batch is None:
        return {}
    if takes_batch(module):
        return {"batch": batch}
    if holds_per_graph_norm(module):
        raise ValueError(
            f"{type(module).__name__} holds a per-graph norm, but its forward takes no batch, so "
            "the graphs would be normalised together"
        )
    return {}


def pyg_class_name(module: object) -> str | None:
    """The name of the module's class if that is PyG's own, and not a user's subclass."""
    from_pyg = type(module).__module__.startswith("torch_geometric.nn.")
    return type(module).__name__ if from_pyg else None


def reset(module: Any) -> None:
    if hasattr(module, "reset_parameters"):
        module.reset_parameters()
    elif isinstance(module, Module):
        reset_children(module)


def reset_children(module: Module) -> None:
    for child in module.children():
        reset(child)
