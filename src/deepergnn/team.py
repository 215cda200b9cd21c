"""The processes that train one model together, as `torchrun` started them.

Every process must call the same methods in the same order. Alone, they cost nothing.
"""

import atexit
import hashlib
import os
import secrets
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import psutil
import torch
from torch import distributed

from deepergnn.errors import InputError

_Value = TypeVar("_Value")
# The others wait while one process reads the data. A dead process is noticed at once.
_PATIENCE = timedelta(hours=12)


@dataclass(frozen=True)
class Team:
    """The leader has rank 0. The `local` numbers count the processes of this machine."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    group: Any = None

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, count: int) -> slice:
        """This process's part of `count` things. The parts are in order; the last may be empty."""
        return slice(*(-(-count * rank // self.size) for rank in (self.rank, self.rank + 1)))

    def gather(self, value: _Value) -> list[_Value]:
        """Every process's value, by rank."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value, self.group)
        return values

    def total(self, *numbers: float) -> list[float]:
        if self.size == 1:
            return list(numbers)
        sums = torch.tensor(numbers, dtype=torch.float64)
        distributed.all_reduce(sums, group=self.group)
        return sums.tolist()

    def together(self, work: Callable[[], _Value]) -> _Value:
        """Each does its own work. If any meets bad input or a bad disk, all raise that error."""
        if self.size == 1:
            return work()
        try:
            result = work()
        except (InputError, OSError) as error:
            self.gather(error)
            raise
        for failure in self.gather(None):
            if failure is not None:
                raise failure
        return result

    def by_leader(self, work: Callable[[], _Value]) -> _Value:
        """The leader does the work, and all get its result or its error."""
        results: list[Any] = [self.together(work if self.leads else lambda: None)]
        if self.size > 1:
            distributed.broadcast_object_list(results, 0, self.group)
        return results[0]  # type: ignore[no-any-return]

    def launchers(self) -> list[str]:
        """A tag for each `torchrun` behind the team, which stays when it restarts its workers."""
        tag = ""
        if "TORCHELASTIC_RUN_ID" in os.environ:
            parent = psutil.Process(os.getppid())
            identity = f"{socket.gethostname()} {parent.pid} {parent.create_time():.0f}"
            tag = hashlib.sha256(identity.encode()).hexdigest()[:16]
        return sorted(set(self.gather(tag)) - {""})


ALONE = Team()


@cache
def join_team() -> Team:
    """Control messages go by gloo, whatever carries the gradients."""
    if "RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return ALONE
    if distributed.is_initialized():
        group = distributed.new_group(backend="gloo", timeout=_PATIENCE)
    else:
        store, rank, size = next(distributed.rendezvous("env://", timeout=_PATIENCE))  # type: ignore[attr-defined]
        store = distributed.PrefixStore(_name_attempt(store, rank, size), store)  # type: ignore[attr-defined]
        distributed.init_process_group("gloo", None, _PATIENCE, size, rank, store)
        atexit.register(distributed.destroy_process_group)
        group = distributed.group.WORLD
    local = int(os.environ.get("LOCAL_RANK", 0)), int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return Team(distributed.get_rank(), distributed.get_world_size(), *local, group)


def _name_attempt(store: Any, rank: int, size: int) -> str:
    """A prefix for the store's keys, which is new each time that the workers start.

    `torchrun` keeps its store when it restarts them, so they would read the addresses of dead
    processes; and its count of restarts differs between machines. Each follower leaves a random
    word, under which the leader answers.
    """
    word = f"deepergnn/{secrets.token_hex(8)}"
    if rank:
        store.set(f"deepergnn/asking/{rank}", word)
        attempt: str = store.get(word).decode()
        store.set(f"{attempt}/answered/{rank}", "")
        return attempt
    for follower in range(1, size):
        while not store.check([f"{word}/answered/{follower}"]):
            store.set(store.get(f"deepergnn/asking/{follower}").decode(), word)
            time.sleep(0.01)
    return word
