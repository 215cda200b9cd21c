"""Choosing a device, and describing the ones there are."""

import platform
from contextlib import AbstractContextManager
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import torch

from deepergnn import __version__
from deepergnn.errors import InputError, quoted
from deepergnn.ops.backends import backend_name, describe_backend
from deepergnn.team import ALONE, Team

_PACKAGES = ("torch", "numba", "triton", "numpy", "polars", "rdkit", "torch-geometric")


def choose_device(name: str, team: Team = ALONE) -> torch.device:
    """`auto` passes over MPS, which has only the reference. In a team, each has its own GPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    counts = {"cpu": lambda: 1, "cuda": torch.cuda.device_count, "mps": torch.mps.device_count}
    if kind not in counts or (index and not (index.isascii() and index.isdigit())):
        raise InputError(f"--device must be auto, cpu, cuda, cuda:N or mps, not {quoted(name)}.")
    if int(index or 0) >= counts[kind]():
        raise InputError(f"PyTorch finds no device {quoted(name)} here. Use --device cpu.")
    if kind == "mps" and team.size > 1:
        raise InputError("Several processes cannot train on mps. Use one, or --device cpu.")
    if kind == "cuda" and team.local_size > 1:
        if index or team.local_size > counts[kind]():
            raise InputError(
                f"The {team.local_size} processes on this machine each need a GPU, and it has "
                f"{counts[kind]()}. Use --device cuda with no more processes than that."
            )
        index = str(team.local_rank)
    device = torch.device("cpu") if kind == "cpu" else torch.device(kind, int(index or 0))
    backend_name(device)  # A forced back end may not suit it.
    return device


def own_random_state(device: torch.device) -> AbstractContextManager[None]:
    """Afterwards, the caller's generators are as they were."""
    if device.type == "cpu":
        return torch.random.fork_rng([])
    return torch.random.fork_rng([device], device_type=device.type)


def describe_machine() -> dict[str, Any]:
    """Versions, and each device with the back end that it gets."""
    versions = {"deepergnn": __version__, "python": platform.python_version()}
    capability = torch.backends.cpu.get_cpu_capability()
    names = {"cpu": f"{platform.machine()}, {capability}, {torch.get_num_threads()} threads"}
    for index in range(torch.cuda.device_count()):
        gpu = torch.cuda.get_device_properties(index)
        names[f"cuda:{index}"] = f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GiB"
    if torch.mps.device_count():
        names["mps:0"] = "Apple GPU"
    default = choose_device("auto")
    return {
        "versions": versions | {package: _installed(package) for package in _PACKAGES},
        "system": platform.platform(terse=True),
        "default_device": str(default),
        "devices": {
            device: {"name": name, "backend": _backend(torch.device(device))}
            for device, name in names.items()
        },
    }


def _backend(device: torch.device) -> str:
    try:
        return describe_backend(device)
    except InputError as error:
        return f"none: {error}"


def _installed(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None
