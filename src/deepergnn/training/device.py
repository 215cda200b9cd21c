import torch

from deepergnn.errors import InputError, quoted


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = name.partition(":")
    counts = {"cpu": lambda: 1, "cuda": torch.cuda.device_count, "mps": torch.mps.device_count}
    if kind not in counts or (index and not (index.isascii() and index.isdigit())):
        raise InputError(f"--device must be auto, cpu, cuda, cuda:N or mps, not {quoted(name)}.")
    if int(index or 0) >= counts[kind]():
        raise InputError(f"PyTorch finds no device {quoted(name)} here. Use --device cpu.")
    return torch.device(kind, int(index)) if index and kind != "cpu" else torch.device(kind)
