import os
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

# Without this module, importing ogb does not check online for a newer version.
sys.modules["outdated"] = None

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


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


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
