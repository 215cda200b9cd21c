"""The `deepergnn` command. Each module parses, calls and prints, and imports nothing heavy."""

import errno
import logging
import os
import sys
import time
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

from deepergnn.cli import (
    demo,
    embed,
    evaluate,
    info,
    inspect,
    predict,
    recipes,
    report,
    study,
    train,
    tune,
)
from deepergnn.errors import InputError
from deepergnn.terminal import is_follower, log
from deepergnn.version import __version__

BAD_INPUT, FAILED, INTERRUPTED = 2, 1, 130
_SHARED_COMMANDS = ("train", "demo", "study")
_SECONDS_FOR_THE_LEADER = 10

app = App(
    name="deepergnn",
    help="Train very deep graph neural networks on molecules, node tables and edge lists.",
    version=__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative_iterable=(), negative_none=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
_COMMANDS = (demo, inspect, train, predict, evaluate, embed, report, recipes, study, tune, info)
for position, module in enumerate(_COMMANDS):
    app.command(getattr(module, module.__name__.rpartition(".")[2]), sort_key=position)


class _Notes(logging.Handler):
    """Looks up standard error each time, since a progress bar replaces it while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr)


def run(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    command, *_ = (sys.argv[1:] if arguments is None else arguments) or [""]
    if is_follower() and command not in _SHARED_COMMANDS:
        return 0
    notes, level = _Notes(), log.level
    log.addHandler(notes)
    log.setLevel(logging.INFO)
    try:
        app(arguments, exit_on_error=False, print_error=False)
    except (InputError, CycloptsError) as error:
        return _fail(str(error), BAD_INPUT)
    except OSError as error:
        if _is_closed_pipe(error):  # The reader has what it wanted, as `head` does.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 0
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = " Nothing is half-written: free some space, then repeat it (train: --resume)."
        reason = f"{error.filename}: {error.strerror}." if error.strerror else str(error)
        return _fail(reason + (advice if full else ""), FAILED if full else BAD_INPUT)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "memory" not in str(error).lower():
            raise
        advice = "Try --recompute, --parts, or a smaller --batch-size, --hidden or --layers."
        return _fail(f"There is not enough memory. {advice}", FAILED)
    except KeyboardInterrupt:
        log.info("Stopped. A training run goes on with --resume.")
        return INTERRUPTED
    finally:
        log.removeHandler(notes)
        log.setLevel(level)
    return 0


def main() -> None:
    # A name must not crash a terminal that lacks its script.
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            encoding = None if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    sys.exit(run())


def _is_closed_pipe(error: OSError) -> bool:
    as_on_windows = os.name == "nt" and error.errno == errno.EINVAL and error.filename is None
    return as_on_windows or isinstance(error, BrokenPipeError)


def _fail(message: str, status: int) -> int:
    if is_follower():
        # If the leader has the same error, it reports it and `torchrun` ends this process.
        time.sleep(_SECONDS_FOR_THE_LEADER)
    print(f"error: {message}", file=sys.stderr)
    return status
