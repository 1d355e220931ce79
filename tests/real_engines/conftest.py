import threading
import uuid
from contextlib import contextmanager, suppress

import pytest
import urllib3

from lwsctl.sandbox.scripts import SCRIPT
from tests.real_engines import supplies
from tests.real_engines.kubelet import EngineKubelet
from tests.support.cluster import AuditedSandbox
from tests.support.groups import GroupSpace, real_lws
from tests.support.waiting import in_background

KEY = "not-a-secret"


class EngineSandbox(AuditedSandbox):
    def _kubelet(self, manager):
        self.kubelet = EngineKubelet(manager, self.folder)
        return self.kubelet


class EngineSpace(GroupSpace):
    def running(self, command, version="1", order=""):
        template = self.template(f"engine:{version}", annotations={SCRIPT: "manual", "order": order})
        template["spec"]["containers"][0]["command"] = command
        return template

    def server_of(self, pod):
        return self.sandbox.kubelet.server_of(pod)

    @contextmanager
    def clients(self, request_for, each=2):
        """Keeps so many requests going to each of two groups. `request_for` gives the body for a pod."""
        stop = threading.Event()

        def client(group):
            while not stop.wait(0.05):
                for pod, server in self.sandbox.kubelet.serving():
                    if pod.metadata.name == f"m-{group}":
                        with suppress(urllib3.exceptions.HTTPError):
                            body = {"model": "m", "prompt": "1", "max_tokens": 4, "ignore_eos": True} | request_for(pod)
                            server.ask("POST", "/v1/completions", json=body, headers={"Authorization": f"Bearer {KEY}"})

        for group in (0, 1) * each:
            in_background(client, group)
        try:
            yield
        finally:
            stop.set()


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory):
    supplies.vllm()
    with EngineSandbox(tmp_path_factory.mktemp("sandbox"), nodes=0, real_lws=real_lws()) as own:
        yield own


@pytest.fixture
def space(sandbox, tmp_path):
    own = EngineSpace(sandbox, f"t{uuid.uuid4().hex[:8]}", tmp_path)
    try:
        yield own
        own.close()
    finally:
        sandbox.kubelet.kill_all()
