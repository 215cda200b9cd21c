"""The optional TensorBoard log of a run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from deepergnn.errors import InputError
from deepergnn.runs.folder import RunFolder
from deepergnn.training.checkpoint import Record


def summary_writer() -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise InputError("--tensorboard needs: pip install tensorboard") from None
    return SummaryWriter


@contextmanager
def tensorboard_log(
    folder: RunFolder, record: Record, wanted: bool
) -> Iterator[Callable[[], None]]:
    """Yields a function that logs the latest epoch."""
    if not wanted:
        yield lambda: None
        return
    with summary_writer()(folder.tensorboard, purge_step=len(record.history) + 1) as writer:

        def log_epoch() -> None:
            scalars = dict(record.history[-1])
            epoch = scalars.pop("epoch")
            for name, values in record.learned.items():
                scalars |= {f"{name}/layer_{i + 1}": v for i, v in enumerate(values[-1].tolist())}
            for name, value in scalars.items():
                writer.add_scalar(name, value, epoch)

        yield log_epoch
