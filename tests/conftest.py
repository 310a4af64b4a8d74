import os
from pathlib import Path

import pytest
import structlog
from hypothesis import settings

# The networks here are tiny, and idle OpenMP threads would spin on the cores that the servers need.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Some tests import ONNX Runtime themselves, before the engine can switch its telemetry off.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets."""
    if not (folder := os.environ.get("YOTO_TEST_DATA")):
        pytest.skip("set YOTO_TEST_DATA to the folder of public data sets")
    return Path(folder)


@pytest.fixture(autouse=True)
def default_logging():
    """A command that runs in this process silences the logs, which a later test may want to read."""
    structlog.reset_defaults()


def pytest_make_parametrize_id(val, argname):
    """Parallel processes must agree on each test's id, and a file's bytes may hold the time of day."""
    return argname if isinstance(val, bytes) else None
