"""Runs a module again in the backward pass, instead of keeping its activations."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.nn import Module
from torch.utils.checkpoint import checkpoint

from deepergnn.ops.dispatch import is_transformed


class Snapshot:
    """The tensors and modes that a module has now, which `functional_call` or `eval` may change."""

    def __init__(self, root: Module) -> None:
        self._root = root
        self._states = [
            (module, dict(module._parameters), dict(module._buffers), module.training)
            for module in root.modules()
        ]

    def _install(self, copy_buffers: bool) -> None:
        for module, parameters, buffers, training in self._states:
            module._parameters.update(parameters)
            for name, buffer in buffers.items():
                module._buffers[name] = (
                    buffer.clone() if copy_buffers and buffer is not None else buffer
                )
            object.__setattr__(module, "training", training)

    @contextmanager
    def replaying(self) -> Iterator[None]:
        """Bring that state back. Buffers are copies, so running statistics are updated once."""
        present = Snapshot(self._root)
        self._install(copy_buffers=True)
        try:
            yield
        finally:
            present._install(copy_buffers=False)


def recomputed(owner: Module, function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, keeping only the arguments. `owner` holds every module it uses."""
    if not torch.is_grad_enabled() or is_transformed():
        return function(*arguments)
    if torch.compiler.is_compiling():
        # The compiler itself applies updates of buffers once.
        return checkpoint(function, *arguments, use_reentrant=False)
    snapshot, calls = Snapshot(owner), 0

    def run(*values: Any) -> Any:
        nonlocal calls
        calls += 1
        with snapshot.replaying() if calls > 1 else nullcontext():
            return function(*values)

    return checkpoint(run, *arguments, use_reentrant=False)
