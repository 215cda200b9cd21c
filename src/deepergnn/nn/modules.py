"""Questions about modules that may be anybody's."""

import inspect
from functools import cache
from typing import Any

import torch
from torch.nn import Module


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
def _parameter_names(module_class: Any) -> frozenset[str]:
    return frozenset(inspect.signature(module_class.forward).parameters)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _class_takes_batch(module_class: Any) -> bool:
    return "batch" in _parameter_names(module_class)


def batch_keyword(module: Any, batch: Any) -> dict[str, Any]:
    """`batch` as a keyword argument, for a module that takes one."""
    takes = batch is not None and isinstance(module, Module) and _class_takes_batch(type(module))
    return {"batch": batch} if takes else {}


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
