"""Groups that live and die. With LWSCTL_SANDBOX_REAL_LWS=PROGRAM:MANIFESTS they run under a real LWS controller."""

import uuid

import pytest

from tests.support.cluster import AuditedSandbox
from tests.support.groups import GroupSpace, real_lws


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with AuditedSandbox(tmp_path_factory.mktemp("sandbox"), nodes=0, real_lws=real_lws()) as own:
        yield own


@pytest.fixture
def space(sandbox, tmp_path):
    own = GroupSpace(sandbox, f"t{uuid.uuid4().hex[:8]}", tmp_path)
    yield own
    own.close()
