"""All that training needs to go on, in one safetensors file that is replaced atomically."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors.torch import load, save
from torch import Tensor, nn

from deepergnn.data.sources import reading
from deepergnn.files import write_atomically


@dataclass
class Record:
    """What training has produced so far.

    Attributes:
        history: One row an epoch.
        learned: For t, p, y, s and alpha, where they are learned: `[epochs, layers]`.
        best: The weights after `best_epoch`, which counts from 1.
        average: With `--average`, the running mean of the weights.
    """

    history: list[dict[str, float]] = field(default_factory=list)
    learned: dict[str, Tensor] = field(default_factory=dict)
    best_epoch: int = 0
    best: dict[str, Tensor] = field(default_factory=dict)
    average: dict[str, Tensor] = field(default_factory=dict)

    @property
    def best_row(self) -> dict[str, float]:
        return self.history[self.best_epoch - 1]


def copy_weights(network: nn.Module) -> dict[str, Tensor]:
    return {name: _on_cpu(tensor).clone() for name, tensor in network.state_dict().items()}


def save_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    write_atomically(path, save({name: _on_cpu(tensor) for name, tensor in tensors.items()}))


def load_tensors(path: Path) -> dict[str, Tensor]:
    with reading(str(path), "saved tensors"):
        return load(path.read_bytes())


def json_tensor(value: object) -> Tensor:
    return torch.frombuffer(bytearray(json.dumps(value).encode()), dtype=torch.uint8)


def save_checkpoint(
    path: Path, network: nn.Module, optimiser: torch.optim.Optimizer, record: Record
) -> None:
    moments = {
        f"{position}/{name}": tensor
        for position, state in optimiser.state_dict()["state"].items()
        for name, tensor in state.items()
    }
    groups = {
        "weights": copy_weights(network),
        "optimiser": moments,
        "best": record.best,
        "average": record.average,
        "learned": record.learned,
        "record": {"json": json_tensor([record.best_epoch, record.history])},
    }
    save_tensors(
        path, {f"{g}/{name}": t for g, group in groups.items() for name, t in group.items()}
    )


def load_checkpoint(
    saved: dict[str, Tensor], path: Path, network: nn.Module, optimiser: torch.optim.Optimizer
) -> Record:
    """`saved` is the content of `path`."""

    def group(name: str) -> dict[str, Tensor]:
        prefix = f"{name}/"
        return {k.removeprefix(prefix): t for k, t in saved.items() if k.startswith(prefix)}

    with reading(str(path), "a checkpoint of this model"):
        network.load_state_dict(group("weights"))
        state: dict[int, dict[str, Tensor]] = {}
        for key, tensor in group("optimiser").items():
            position, name = key.split("/")
            state.setdefault(int(position), {})[name] = tensor.clone()
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
        best_epoch, history = json.loads(saved["record/json"].numpy().tobytes())
    return Record(history, group("learned"), best_epoch, group("best"), group("average"))


def _on_cpu(tensor: Tensor) -> Tensor:
    return tensor.detach().cpu().contiguous()
