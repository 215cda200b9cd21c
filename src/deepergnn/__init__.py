"""Very deep graph neural networks on fused kernels.

Names load on first use, so that importing the package and `--help` do not wait for PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from deepergnn import nn, ops
    from deepergnn.graph import Graph
    from deepergnn.nn.accelerate import accelerate

__version__ = "0.1.0"
__all__ = ["Graph", "accelerate", "nn", "ops"]

_SUBPACKAGES = ("nn", "ops")
_HOMES = {
    "Graph": "deepergnn.graph",
    "accelerate": "deepergnn.nn.accelerate",
}


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
