"""What `torch.compile` and `torch.export` must be told, without the second that importing the
compiler takes. PyTorch's own decorators for this import it."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

_Function = TypeVar("_Function", bound=Callable[..., Any])

LIBRARY = torch.library.Library("deepergnn", "FRAGMENT")


def define_operator(
    name: str, schema: str, kernel: Callable[..., Any], shapes: Callable[..., Any]
) -> Any:
    """`torch.ops.deepergnn.NAME`. A tracer calls `shapes`, and never looks inside `kernel`."""
    LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"deepergnn::{name}", shapes, lib=LIBRARY)
    return getattr(torch.ops.deepergnn, name).default


def constant_result(function: _Function) -> _Function:
    """As `torch.compiler.assume_constant_result`."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function
