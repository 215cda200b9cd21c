"""Keeps each process's copy of the network the same."""

from datetime import timedelta
from functools import cache
from typing import Any

import torch
from torch import distributed, nn

from deepergnn.team import Team

# NCCL may not notice a dead machine before this. The long waits are all on gloo.
_NCCL_TIMEOUT = timedelta(minutes=30)


def averaging_gradients(network: nn.Module, team: Team, device: torch.device) -> nn.Module:
    """A model to train through. Every process must then run each step, if only on no rows."""
    if team.size == 1:
        return network
    if device.type == "cuda":
        torch.cuda.set_device(device)
    group = _nccl() if device.type == "cuda" else team.group
    return nn.parallel.DistributedDataParallel(network, process_group=group)


@cache
def _nccl() -> Any:
    return distributed.new_group(backend="nccl", timeout=_NCCL_TIMEOUT)


def copy_leaders_buffers(network: nn.Module, team: Team) -> None:
    """The running statistics are the leader's, but the last step has changed the others'."""
    if team.size > 1:
        buffers = list(network.buffers())
        leaders = team.by_leader(lambda: [buffer.cpu() for buffer in buffers])
        for buffer, values in zip(buffers, leaders, strict=True):
            buffer.copy_(values)
