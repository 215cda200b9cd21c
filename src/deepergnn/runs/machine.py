"""What `deepergnn info` says of this machine."""

import platform
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import torch

from deepergnn.errors import InputError
from deepergnn.ops.backends import describe_backend
from deepergnn.training.device import choose_device
from deepergnn.version import __version__

_PACKAGES = ("torch", "numba", "triton", "numpy", "polars", "rdkit", "torch-geometric")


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
