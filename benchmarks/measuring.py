"""Checks that contestants agree, times them in turns, and prints tables."""

import json
import resource
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

Job = Callable[[], object]
DEVICE = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")


class Timing(NamedTuple):
    """The median turn, and half the range of the turns as a share of it."""

    seconds: float
    spread: float

    def __str__(self) -> str:
        value = f"{self.seconds:.3g} s" if self.seconds >= 1 else f"{self.seconds * 1e3:.3g} ms"
        return f"{value} ±{self.spread:.0%}"

    def beside(self, ours: "Timing") -> str:
        return f"{self} (**{self.seconds / ours.seconds:.1f}×**)"

    def over_floor(self, floor: "Timing") -> str:
        return f"{floor} (ours is {self.seconds / floor.seconds:.1f}× this)"


def _now() -> float:
    torch.get_device_module(DEVICE).synchronize()
    return perf_counter()


def _time(job: Job, repeats: int = 1) -> float:
    start = _now()
    for _ in range(repeats):
        job()
    return (_now() - start) / repeats


def gpu_gigabytes(job: Job) -> float:
    """The peak of a job's own allocations."""
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    job()
    return (torch.cuda.max_memory_allocated() - before) / 1e9


def in_turns(jobs: Mapping[str, Job], turns: int = 2, shortest: float = 0.5) -> dict[str, Timing]:
    """The jobs must have been run once already, so that nothing is compiled on the clock.

    A job quicker than `shortest` seconds is timed again, repeated to fill them.
    """
    samples: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(turns):
        for name, job in jobs.items():
            seconds = _time(job)
            if seconds < shortest:
                seconds = _time(job, round(shortest / seconds) + 1)
            samples[name].append(seconds)
    return {
        name: Timing(median(times), (max(times) - min(times)) / 2 / median(times))
        for name, times in samples.items()
    }


def outcome(out: Tensor, model: nn.Module, *inputs: Tensor) -> list[Tensor]:
    """An output, and all the gradients that it left as one vector. They are then cleared."""
    leaves = [*inputs, *(parameter for _, parameter in sorted(model.named_parameters()))]
    grads = torch.cat([leaf.grad.flatten() for leaf in leaves if leaf.grad is not None])
    for leaf in leaves:
        leaf.grad = None
    return [out.detach(), grads]


def check_agreement(name: str, actual: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    """By norms, since rounding puts a few elements on the other side of a ReLU's kink."""
    for got, wanted in zip(actual, expected, strict=True):
        error = ((got - wanted).double().norm() / wanted.double().norm()).item()
        if not error < 5e-3:
            raise SystemExit(f"{name} differs from PyG by {error:.2g} of its norm")


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Markdown, a row at a time."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def in_new_process(function: Callable[..., Any], **arguments: Any) -> tuple[Any, float]:
    """A function's result, and the peak resident gigabytes of a process that ran only that."""
    call = json.dumps([function.__module__, function.__name__, arguments])
    command = [sys.executable, "-m", "benchmarks.measuring", call]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return tuple(json.loads(printed.splitlines()[-1]))


def _peak_gigabytes() -> float:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9
    # Linux's ru_maxrss starts from the parent's peak.
    with Path("/proc/self/status").open() as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024e-9


if __name__ == "__main__":
    module, name, arguments = json.loads(sys.argv[1])
    print(json.dumps([getattr(import_module(module), name)(**arguments), _peak_gigabytes()]))
