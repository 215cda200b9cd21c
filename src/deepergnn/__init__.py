"""Very deep graph neural networks on fused kernels.

Names load on first use, so that importing the package and `--help` do not wait for PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from deepergnn.version import __version__ as __version__

if TYPE_CHECKING:
    from deepergnn import nn, ops
    from deepergnn.data.summary import inspect
    from deepergnn.errors import InputError
    from deepergnn.graph import Graph
    from deepergnn.nn.accelerate import accelerate
    from deepergnn.runs.run import Run, load, report
    from deepergnn.runs.train import train
    from deepergnn.studies.running import study
    from deepergnn.studies.tuning import tune

__all__ = [
    "Graph",
    "InputError",
    "Run",
    "accelerate",
    "inspect",
    "load",
    "nn",
    "ops",
    "report",
    "study",
    "train",
    "tune",
]

_SUBPACKAGES = ("nn", "ops")
_HOMES = {
    "Graph": "deepergnn.graph",
    "InputError": "deepergnn.errors",
    "Run": "deepergnn.runs.run",
    "accelerate": "deepergnn.nn.accelerate",
    "inspect": "deepergnn.data.summary",
    "load": "deepergnn.runs.run",
    "report": "deepergnn.runs.run",
    "study": "deepergnn.studies.running",
    "train": "deepergnn.runs.train",
    "tune": "deepergnn.studies.tuning",
}


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
