"""Compiles the Triton kernels for one NVIDIA architecture, with no GPU, and prints what each uses.

    python -m tests.kernels.gpu.compile_all 90

The back end is called as usual, so kernels are specialised as they are on a GPU; only the launch is
left out.
"""

import json
import re
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path
from typing import get_args

import torch
import triton
from triton.backends.compiler import GPUTarget

from deepergnn.graph import Graph
from deepergnn.kernels.gpu import aggregate, group_norm, layer_norm
from deepergnn.kernels.spec import (
    Activation,
    AggregationSpec,
    EdgeForm,
    Members,
    NormOperands,
    Operands,
    Reduction,
)

NODES, EDGES = 3, 300  # enough edges for the launch that reduces chunks


class AbsentGpu:
    def __init__(self, architecture):
        self.get_current_target = lambda: GPUTarget("cuda", architecture, 32)
        self.get_current_device = self.get_current_stream = lambda *device: 0


def usage(compiled):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "kernel.cubin").write_bytes(compiled.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", path]
        printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    registers, stack = re.search(r"REG:(\d+) STACK:(\d+)", printed).groups()
    return {"kernel": compiled.name, "registers": int(registers), "spilled": int(stack)}


def aggregation(reduction, form, channels, columns, everything):
    """`everything` adds the operands and gradients that are optional."""
    graph = Graph(torch.randint(NODES, (2, EDGES)), NODES)
    width = {"full": channels, "weight": 1}.get(form, columns)
    features = torch.zeros(EDGES, width, dtype=torch.int32 if form == "table" else None)
    operands = Operands(
        torch.zeros(NODES, channels),
        None if form == "none" else features,
        torch.zeros(columns + 1, channels) if form in ("dense", "table") else None,
        None if reduction in ("sum", "max", "min") else torch.ones(1),
        torch.ones(NODES) if everything else None,
    )
    spec = AggregationSpec(reduction, form, low=0.0, add_self=everything)
    wanted = [operand is not None and operand.is_floating_point() for operand in operands]
    wanted[1] &= everything
    forward = aggregate.aggregate(operands, graph.incoming, spec, True)
    adjacencies = graph.incoming, graph.outgoing
    aggregate.aggregate_backward(forward.out, forward, operands, *adjacencies, spec, wanted)


def norms(channels, everything):
    x, vector = torch.zeros(EDGES, channels), torch.ones(channels)
    optional = vector if everything else None
    activation = Activation(True, 0.5, torch.tensor(1)) if everything else Activation()
    members = Members(torch.tensor([0, 1, EDGES]), torch.arange(EDGES).int())
    for operands, groups in (
        (NormOperands(x, optional, optional, optional), members if everything else None),
        (NormOperands(x, optional, optional, None, vector, vector), None),
    ):
        _, statistics = group_norm.group_norm(operands, groups, 1e-5, activation)
        group_norm.group_norm_backward(x, statistics, operands, groups, activation)
    layer_norm.layer_norm(x, optional, optional, 1e-5, activation)
    layer_norm.layer_norm_backward(x, x, optional, optional, 1e-5, activation)


def variants():
    for reduction, form in product(get_args(Reduction), get_args(EdgeForm)):
        yield aggregation, (reduction, form, 128, 3, True)
    # The recipes' widths, one that cannot be loaded four at a time, and the most edge columns.
    for form, channels, columns in (
        ("dense", 64, 8), ("table", 256, 3), ("none", 1, 0), ("dense", 131, 3), ("dense", 30, 8),
        ("dense", 64, 32),
    ):  # fmt: skip
        yield aggregation, ("softmax", form, channels, columns, False)
    for options in ((128, True), (64, False), (301, True), (1, True)):
        yield norms, options


if __name__ == "__main__":
    triton.runtime.driver.set_active(AbsentGpu(int(sys.argv[1])))
    run, compiled = triton.JITFunction.run, {}

    def compile_only(kernel, *arguments, warmup, **options):
        result = run(kernel, *arguments, warmup=True, **options)
        compiled[result.hash] = result

    triton.JITFunction.run = compile_only
    for call, options in variants():
        compiled.clear()
        call(*options)
        for kernel in compiled.values():
            print(json.dumps({"variant": options, **usage(kernel)}), flush=True)
