import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import flowdet  # noqa: F401  turns onnxruntime's telemetry off before any test imports it
from flowdet import redaction
from tests.support import lacking

# Tests run side by side, and OpenMP's threads spin for one another when they must share the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real images and outside models."""
    folder = os.environ.get("FLOWDET_TEST_DATA")
    if not folder:
        lacking("needs real data: set FLOWDET_TEST_DATA")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def python38():
    """An old interpreter with numpy and onnxruntime, as a vendor's would be."""
    return os.environ.get("FLOWDET_TEST_PYTHON38") or lacking(
        "needs Python 3.8: run tools/install_python38.sh DIR, and set FLOWDET_TEST_PYTHON38=DIR/bin/python"
    )


@pytest.fixture(autouse=True)
def no_known_secrets():
    """A process hides the secrets of every graph that it has loaded, also in a later test's messages."""
    redaction._known.clear()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
