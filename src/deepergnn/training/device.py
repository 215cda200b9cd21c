"""Choosing a device."""

from contextlib import AbstractContextManager

import torch

from deepergnn.errors import InputError, quoted
from deepergnn.ops.backends import backend_name
from deepergnn.team import ALONE, Team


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
