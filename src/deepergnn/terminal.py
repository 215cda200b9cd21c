"""Progress and notes, on standard error."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import parent_process
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

log = logging.getLogger("deepergnn")

_SECONDS_BETWEEN_LINES = 10.0


def is_follower() -> bool:
    """Whether `torchrun` started this process, and another one speaks for it."""
    return "WORLD_SIZE" in os.environ and os.environ.get("RANK", "0") != "0"


log.addFilter(lambda record: not is_follower())


@contextmanager
def quietly() -> Iterator[None]:
    """For work that would only repeat its notes and warnings."""
    was_disabled, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = was_disabled


class Meter:
    """A progress bar on a terminal; elsewhere, a log line every few seconds."""

    def __init__(self, bar: Progress, title: str, total: int | None, done: int) -> None:
        self._bar, self._title, self._total, self._done = bar, title, total, done
        self._task = bar.add_task(title, total=total, completed=done, note="")
        self._last_line = monotonic()

    def expect(self, total: int | None) -> None:
        self._total = total
        self._bar.update(self._task, total=total)

    def advance(self, steps: int = 1, note: str = "") -> None:
        self._done += steps
        self._bar.update(self._task, completed=self._done, note=note)
        if self._bar.disable and monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = monotonic()
            of_total = f" of {self._total:,}" if self._total else ""
            log.info("%s", f"{self._title}: {self._done:,}{of_total}  {note}".rstrip())


@contextmanager
def progress(title: str, total: int | None = None, done: int = 0) -> Iterator[Meter]:
    console = Console(stderr=True)
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=is_follower() or parent_process() is not None or not console.is_terminal,
    ) as bar:
        yield Meter(bar, title, total, done)
