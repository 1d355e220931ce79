import signal

import pytest
import structlog
from hypothesis import HealthCheck, settings

from lwsctl.runtime import ThreadGroup

pytest.register_assert_rewrite("tests.support")

from tests.support.scripted import ScriptedServer  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# Tests press Ctrl-C on their children, which would inherit its being ignored if the suite runs in the background.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """The slow files go first, so that no worker is left with one at the end."""
    items.sort(key=lambda item: {"integration", "sandbox"}.isdisjoint(item.path.parts[-3:]))


@pytest.fixture(autouse=True)
def _no_real_cluster(monkeypatch, tmp_path):
    """Whatever a test runs, it must not find the developer's own cluster or proxy."""
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1,localhost")
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    yield
    structlog.reset_defaults()


@pytest.fixture
def logs():
    with structlog.testing.capture_logs() as entries:
        yield entries


@pytest.fixture
def server():
    with ScriptedServer() as scripted:
        yield scripted


@pytest.fixture
def group():
    with ThreadGroup(grace=0.2) as threads:
        yield threads
