import gc
import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests import network

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, suppress_health_check=HealthCheck)
settings.register_profile("long", settings.get_profile("quick"), derandomize=False, max_examples=2000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

# A shell's background job ignores SIGINT, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
# The imports create a million objects, which the garbage collector would traverse often at its default threshold.
gc.set_threshold(50_000)

# pytest-xdist assigns files in this order. One worker compiles most kernels for the first file while the other runs
# files that need none. Slow files come next, so that the workers finish together.
PRIORITY_PREFIXES = (
    "tests/regimes/models/test_coherence.py",
    "tests/service/test_calendars.py",
    "tests/service/sources/",
    "tests/test_docs.py",
    "tests/regimes/estimators/",
    "tests/regimes/evaluation/",
    "tests/service/",
)


def pytest_configure(config):
    """Block non-loopback connections before collection, so that imports and fixtures of every scope are covered."""
    patch = pytest.MonkeyPatch()
    config.add_cleanup(network.install_guard(patch).close)
    config.add_cleanup(patch.undo)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [*(item.nodeid.startswith(prefix) for prefix in PRIORITY_PREFIXES), True].index(True))


@pytest.fixture(autouse=True)
def assert_no_external_connection():
    yield
    hosts, network.blocked_hosts[:] = list(network.blocked_hosts), []
    assert not hosts, f"The test tried to reach {hosts}"


@pytest.fixture(scope="session")
def data_directory():
    """The directory of real market files, which cannot be shipped with the project."""
    directory = os.environ.get("REGIMES_TEST_DATA")
    if not directory:
        pytest.skip("REGIMES_TEST_DATA is not set")
    return Path(directory)
