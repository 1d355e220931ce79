import uuid

import pytest

from tests.support.cluster import AuditedSandbox, Space


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory):
    with AuditedSandbox(tmp_path_factory.mktemp("sandbox"), nodes=1) as shared:
        yield shared


@pytest.fixture(scope="module")
def own_sandbox(tmp_path_factory):
    with AuditedSandbox(tmp_path_factory.mktemp("sandbox"), nodes=1) as own:
        yield own


@pytest.fixture
def space(sandbox, tmp_path):
    own = Space(sandbox, f"t{uuid.uuid4().hex[:8]}", tmp_path)
    yield own
    own.close()


@pytest.fixture
def controller(space):
    return space.start_controller()
