"""Print tables of speed and memory beside PyG. Use an idle machine with 24 GB."""

import argparse
import platform
import warnings

import numba
import torch
import torch_geometric
from llvmlite.binding import get_host_cpu_name

from benchmarks import (
    epochs,
    graph_norm,
    layer,
    memory,
    processes,
    reversible,
    scaling,
    start_up,
    step,
)
from benchmarks.measuring import DEVICE
from deepergnn.ops.backends import describe_backend

TABLES = {
    "layer": layer.main,
    "step": step.main,
    "variants": step.variants,
    "epochs": epochs.main,
    "graph-norm": graph_norm.main,
    "memory": memory.main,
    "scaling": scaling.main,
    "reversible": reversible.main,
    "processes": processes.main,
    "start-up": start_up.main,
}

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"any of: {', '.join(TABLES)}")
parser.add_argument("--quick", action="store_true", help="smaller sizes and fewer turns")
arguments = parser.parse_args()
if unknown := set(arguments.tables) - set(TABLES):
    parser.error(f"there is no table {', '.join(unknown)}")

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
print(
    f"{get_host_cpu_name()}, {torch.backends.cpu.get_cpu_capability()}, "
    f"{torch.get_num_threads()} threads; Python {platform.python_version()}, "
    f"PyTorch {torch.__version__}, PyG {torch_geometric.__version__}, Numba {numba.__version__}"
)
if DEVICE.type == "cuda":
    print(f"{torch.cuda.get_device_name()}, with the back end {describe_backend(DEVICE)}.")
    print("The tables from memory on are measured on the CPU.")
for name in arguments.tables or TABLES:
    TABLES[name](arguments.quick)
