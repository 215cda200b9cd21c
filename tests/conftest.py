import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings

# Without this module, importing ogb does not check online for a newer version.
sys.modules["outdated"] = None

# Triton reads this when it is imported. On its own it changes no back end.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

# No deadline: the first example may compile a kernel.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


def pytest_make_parametrize_id(val, argname):
    """Packed bytes hold the time, and each test process must come up with the same names."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def triton_device(monkeypatch):
    """Forces the Triton kernels, on a GPU if there is one and else in the interpreter."""
    if sys.platform != "linux":
        pytest.skip("Triton is made for Linux only")
    monkeypatch.setenv("DEEPERGNN_BACKEND", "triton")
    # Lanes that are masked off divide by zero and overflow, which NumPy would report.
    with np.errstate(all="ignore"):
        yield torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")


@pytest.fixture
def quick_triton_device(triton_device, monkeypatch):
    """The interpreter pays by the operation, so it gets large tiles; and more rows are split."""
    from deepergnn.kernels.gpu.runtime import programs

    def tiling_for(channels, columns=0):
        return programs.Tiling(*map(programs.static, (32, 32, 64, 32, channels)))

    if triton_device.type == "cpu":
        monkeypatch.setattr(programs, "tiling_for", tiling_for)
    return triton_device


@pytest.fixture(params=["numba", "triton"])
def device(request):
    """Runs a test on each back end, and gives the device for its tensors."""
    if request.param == "triton":
        return request.getfixturevalue("quick_triton_device")
    return torch.device("cpu")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public benchmark data."""
    folder = os.environ.get("DEEPERGNN_TEST_DATA")
    if not folder:
        pytest.skip("set DEEPERGNN_TEST_DATA to the folder of benchmark data")
    return Path(folder)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Keep the user's cache out of the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DEEPERGNN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
