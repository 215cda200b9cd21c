"""Runs a module again in the backward pass, instead of keeping its activations."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from itertools import count
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils.checkpoint import checkpoint

from deepergnn.ops.dispatch import is_transformed

_Copier = Callable[[Tensor], Any]


class Snapshot:
    """The tensors and modes that a module has now, which `functional_call` or `eval` may change."""

    def __init__(self, root: Module) -> None:
        self._root = root
        self._states = [
            (module, dict(module._parameters), dict(module._buffers), module.training)
            for module in root.modules()
        ]

    def _install(self, of_parameter: _Copier, of_buffer: _Copier) -> None:
        for module, parameters, buffers, training in self._states:
            for store, tensors, copy in (
                (module._parameters, parameters, of_parameter),
                (module._buffers, buffers, of_buffer),
            ):
                store.update({k: copy(value) for k, value in tensors.items() if value is not None})
            object.__setattr__(module, "training", training)

    @contextmanager
    def replaying(self, detached: bool = False) -> Iterator[None]:
        """Bring that state back. Buffers are copies, so running statistics are updated once.

        `detached` parameters are new leaves, whose gradients do not set off the originals' hooks.
        """
        present = Snapshot(self._root)
        new_leaf = cache(lambda tensor: tensor.detach().requires_grad_(tensor.requires_grad))
        self._install(new_leaf if detached else _itself, torch.clone)
        try:
            yield
        finally:
            present._install(_itself, _itself)


def _itself(tensor: Tensor) -> Tensor:
    return tensor


def recomputed(owner: Module, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call `function`, keeping only its arguments. `owner` holds every module that it uses."""
    if not torch.is_grad_enabled() or is_transformed():
        return function(*args, **kwargs)
    values = [*args, *kwargs.values()]
    # Autograd sees that a tensor was changed in place only if it is a positional argument.
    places = [place for place, value in enumerate(values) if isinstance(value, Tensor)]
    constants = [None if isinstance(value, Tensor) else value for value in values]
    num_args, names = len(args), list(kwargs)

    def call(*tensors: Tensor) -> Any:
        filled = list(constants)
        for place, tensor in zip(places, tensors, strict=True):
            filled[place] = tensor
        return function(*filled[:num_args], **dict(zip(names, filled[num_args:], strict=True)))

    tensors = [values[place] for place in places]
    if torch.compiler.is_compiling():
        # The compiler itself applies updates of buffers once.
        return checkpoint(call, *tensors, use_reentrant=False)
    snapshot, calls = Snapshot(owner), count()

    def call_or_replay(*tensors: Tensor) -> Any:
        with snapshot.replaying() if next(calls) else nullcontext():
            return call(*tensors)

    return checkpoint(call_or_replay, *tensors, use_reentrant=False)
