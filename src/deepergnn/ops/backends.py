"""Which kernels serve a device, and whether they can be trusted there."""

import logging
import os
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import torch

from deepergnn.errors import InputError, quoted
from deepergnn.ops.self_check import Variant, check_kernels
from deepergnn.tracing import constant_result

SETTING = "DEEPERGNN_BACKEND"
_PACKAGES = {"numba": "cpu", "triton": "gpu"}
_NATIVE = {"cpu": "numba", "cuda": "triton"}

_log = logging.getLogger(__name__)  # Unlike its parent, it is heard from every process of a team.
_passed: set[tuple[torch.device, Variant]] = set()
_failures: dict[torch.device, str] = {}


class Kernels(NamedTuple):
    """A back end's modules."""

    aggregate: Any
    group_norm: Any
    layer_norm: Any


@cache
def _load(name: str) -> Kernels:
    package = f"deepergnn.kernels.{_PACKAGES[name]}"
    return Kernels(*(import_module(f"{package}.{module}") for module in Kernels._fields))


def backend_name(device: torch.device) -> str:
    """`numba`, `triton` or `reference`: the one that is forced, or else the device's own."""
    forced, native = os.environ.get(SETTING) or "auto", _NATIVE.get(device.type, "reference")
    if forced in ("auto", native):
        return native
    interpreted = device.type == "cpu" and os.environ.get("TRITON_INTERPRET") == "1"
    if forced == "reference" or (forced == "triton" and interpreted):
        return forced
    if forced not in _PACKAGES:
        raise InputError(
            f"{SETTING} must be auto, numba, triton or reference, not {quoted(forced)}."
        )
    raise InputError(f"{SETTING} is {forced}, which cannot run on {device}. Unset it.")


def kernels_for(device: torch.device) -> Kernels:
    """A program that was traced with the fused operators needs kernels whatever is forced."""
    name = backend_name(device)
    return _load(_NATIVE[device.type] if name == "reference" else name)


@constant_result
def is_asynchronous(device: torch.device) -> bool:
    """Whether reading a value would make the host wait for the kernels."""
    return backend_name(device) == "triton"


@constant_result
def can_fuse(device: torch.device, variant: Variant) -> bool:
    """Unless Triton is forced, each variant of its kernels is checked on its first use."""
    name = backend_name(device)
    if name != "triton" or os.environ.get(SETTING) == name:
        return name != "reference"
    if device not in _failures and (device, variant) not in _passed:
        try:
            check_kernels(_load(name), device, variant)
            _passed.add((device, variant))
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # A missing package, compiler or driver raises what it likes.
            _failures[device] = f"{type(error).__name__}: {error}".strip()
            _log.warning(
                "deepergnn's Triton kernels fail on %s, so it uses the plain PyTorch reference, "
                "which is slower and takes more memory. %s",
                *(device, _failures[device]),
            )
    return device not in _failures


def describe_backend(device: torch.device) -> str:
    """The back end that the default model gets, after the check of its kernels."""
    variants: list[Variant] = [("aggregate", "softmax", "none"), ("group_norm",), ("layer_norm",)]
    if all(can_fuse(device, variant) for variant in variants):
        return backend_name(device)
    return f"reference ({_failures[device]})" if device in _failures else "reference"
