import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

KERNELS = {
    "reduce_receivers", "gather_gradients", "measure_groups", "apply_norm", "sum_group_grads",
    "apply_grads", "_normalise_rows", "_row_grads",
}  # fmt: skip


@pytest.mark.gpu_build
@pytest.mark.skipif(sys.platform != "linux", reason="Triton is made for Linux only")
def test_every_variant_compiles_for_ampere_and_hopper_without_spilling(tmp_path):
    """In other processes, since this one may have Triton's interpreter on."""
    environment = os.environ | {"TRITON_INTERPRET": "0", "OMP_NUM_THREADS": "1"}
    processes = {}
    for architecture in ("80", "90"):
        command = [sys.executable, "-m", "tests.kernels.gpu.compile_all", architecture]
        with (tmp_path / architecture).open("w") as printed:
            processes[architecture] = subprocess.Popen(
                command, stdout=printed, env=environment, cwd=Path(__file__).parents[3]
            )
    assert [process.wait() for process in processes.values()] == [0, 0]
    for architecture in processes:
        found = list(map(json.loads, (tmp_path / architecture).read_text().splitlines()))
        assert {entry["kernel"] for entry in found} == KERNELS
        assert [entry for entry in found if entry["spilled"]] == []
