"""The sandbox as a whole."""

import itertools
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self, TypeVar

from lwsctl.install.manifests import own_crds
from lwsctl.kube.client import Client, connect
from lwsctl.kube.errors import NotFound
from lwsctl.kube.resources import NODES, PODS, Resource
from lwsctl.kube.types.meta import Json
from lwsctl.owners.statefulsets import STATEFUL_SETS
from lwsctl.runtime.manager import Manager
from lwsctl.sandbox import shapes
from lwsctl.sandbox.binaries import find_binaries
from lwsctl.sandbox.controlplane import NAMESPACES, ControlPlane
from lwsctl.sandbox.heartbeats import add_heartbeats
from lwsctl.sandbox.kubelet import Kubelet
from lwsctl.sandbox.lws.real import RealLws
from lwsctl.sandbox.lws.standin import HANDS_OFF, add_stand_in
from lwsctl.sandbox.lws.webhook import register_webhook, review_pod
from lwsctl.sandbox.processes import Processes, wait_until
from lwsctl.sandbox.serving import serve_https

T = TypeVar("T")

CRDS: Resource[Json] = Resource(
    "apiextensions.k8s.io/v1", "customresourcedefinitions", "CustomResourceDefinition", namespaced=False
)
SERVICE_ACCOUNTS: Resource[Json] = Resource("v1", "serviceaccounts", "ServiceAccount")


def default_crds(real_lws: RealLws | None = None) -> list[Json]:
    return [
        *own_crds(),
        *(real_lws.crds() if real_lws else [shapes.lws_crd(), shapes.disaggregated_set_crd()]),
        shapes.minimal_crd(shapes.POD_GROUPS),
    ]


class Sandbox:
    """A context manager: inside it `kubeconfig` and `client` reach a real control plane, and after it nothing is left.

    It starts with `nodes` simulated nodes named `gpu-N`, of 8 GPUs and 2 NICs each. With `rack_size`, so many
    share a value of the label `rack`. A stand-in runs
    LeaderWorkerSets, unless `real_lws` names a real controller. Without `workloads` only etcd and the API server run,
    so nothing is scheduled, started or garbage-collected. With `node_grace_seconds`, the nodes send heartbeats, and
    Kubernetes' own node controller marks one that has been silent for so long.
    """

    client: Client
    control_plane: ControlPlane

    _port: int | None = None

    def __init__(
        self,
        *,
        nodes: int = 4,
        binaries: Path | None = None,
        crds: Sequence[Json] | None = None,
        workloads: bool = True,
        apiserver_flags: Sequence[str] = (),
        real_lws: RealLws | None = None,
        rack_size: int | None = None,
        node_grace_seconds: int | None = None,
    ) -> None:
        self._node_grace_seconds = node_grace_seconds
        self._nodes = nodes
        self._rack_size = rack_size
        self._given_binaries = binaries
        self._crds = default_crds(real_lws) if crds is None else crds
        self._real_lws = real_lws
        self._log_port = 0
        self._workloads = workloads
        self._apiserver_flags = apiserver_flags
        self._serials = itertools.count(1)
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        self.binaries = find_binaries(self._given_binaries)
        with ExitStack() as cleanup:
            folder = Path(tempfile.mkdtemp(prefix="lwsctl-sandbox-"))
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            self._processes = Processes(folder)
            cleanup.callback(self._processes.close)
            self.control_plane = ControlPlane(folder, self.binaries, self._processes, self._apiserver_flags, self._port)
            self.control_plane.start_etcd()
            self.control_plane.start_apiserver()
            self.client = connect(self.kubeconfig)
            # The garbage collector notices a CRD that comes after it only at its next discovery, 30 s later.
            for crd in self._crds:
                self.install_crd(crd)
            if self._workloads:
                self.control_plane.start_controllers(self._manager_flags)
                self._start_kubelets(cleanup)
                self._start_lws(cleanup)
                self.wait_for(SERVICE_ACCOUNTS, "default", "default")
            for number in range(self._nodes):
                self.add_node(
                    f"gpu-{number}", labels={"rack": f"r{number // self._rack_size}"} if self._rack_size else {}
                )
            self._cleanup = cleanup.pop_all()
        return self

    @property
    def _manager_flags(self) -> Sequence[str]:
        # The TTL controller would only annotate each node, for a kubelet that is not there.
        if (grace := self._node_grace_seconds) is None:
            return ("--controllers=*,-nodelifecycle,-ttl",)
        period = max(1, grace // 10)
        return "--controllers=*,-ttl", f"--node-monitor-grace-period={grace}s", f"--node-monitor-period={period}s"

    def _start_kubelets(self, cleanup: ExitStack) -> None:
        plane, manager = self.control_plane, Manager(self.client, component="kubelet")
        kubelet = self._kubelet(manager)
        if self._node_grace_seconds:
            add_heartbeats(manager, self._node_grace_seconds)
        group = cleanup.enter_context(manager.running())
        self._log_port = serve_https(group, plane.certificate, plane.key, kubelet.answer_for_logs)

    def _kubelet(self, manager: Manager) -> Kubelet:
        return Kubelet(manager)

    def _start_lws(self, cleanup: ExitStack) -> None:
        plane = self.control_plane
        if self._real_lws:
            self._real_lws.start(plane, self._processes, self.client)
            return
        manager = Manager(self.client, component="leaderworkerset")
        add_stand_in(manager)
        group = cleanup.enter_context(manager.running())
        webhook_port = serve_https(group, plane.certificate, plane.key, review_pod)
        register_webhook(self.client, webhook_port, plane.certificate)

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def kubeconfig(self) -> Path:
        return self.control_plane.kubeconfig

    @property
    def kubectl(self) -> Path | None:
        found = shutil.which("kubectl", path=self.binaries) or shutil.which("kubectl")
        return Path(found) if found else None

    def check(self) -> None:
        """Raises SandboxError if part of the control plane has exited."""
        self._processes.check()

    def wait_for(self, resource: Resource[T], namespace: str | None, name: str) -> T:
        def look() -> T | None:
            self.check()
            try:
                return self.client.get(resource, namespace, name)
            except NotFound:
                return None

        return wait_until(f"{resource.kind} {name}", look)

    def install_crd(self, crd: Json) -> None:
        name = self.client.create(CRDS, crd)["metadata"]["name"]

        def established() -> bool:
            conditions = self.client.get(CRDS, None, name)["status"].get("conditions") or ()
            return any((condition["type"], condition["status"]) == ("Established", "True") for condition in conditions)

        wait_until(f"CRD {name}", established)

    def add_node(self, name: str, *, gpus: int = 8, nics: int = 2, labels: Mapping[str, str] | None = None) -> None:
        node = shapes.node(
            name, next(self._serials), gpus=gpus, nics=nics, labels=labels or {}, log_port=self._log_port
        )
        self.client.create(NODES, node)

    def add_namespace(self, name: str) -> None:
        """Returns once pods can be made in it."""
        self.client.create(NAMESPACES, {"metadata": {"name": name}})
        if self._workloads:
            self.wait_for(SERVICE_ACCOUNTS, name, "default")
        else:
            self.client.create(SERVICE_ACCOUNTS, {"metadata": {"name": "default", "namespace": name}})

    def add_lws(self, manifest: Json, *, workers: bool = True) -> Json:
        """Stores a LeaderWorkerSet that the stand-in leaves alone, and makes its StatefulSets once. Returns it."""
        meta = manifest["metadata"]
        meta = meta | {"annotations": (meta.get("annotations") or {}) | {HANDS_OFF: "true"}}
        lws = self.client.create(shapes.LEADER_WORKER_SETS, manifest | {"metadata": meta})
        self.client.create(STATEFUL_SETS, shapes.leader_statefulset(lws))
        if workers and lws["spec"]["leaderWorkerTemplate"]["size"] > 1:
            for group in range(lws["spec"].get("replicas", 1)):
                self.add_workers(lws, group)
        return lws

    def add_workers(self, lws: Json, group: int) -> None:
        """Gives a group's current leader its StatefulSet of workers."""
        meta = lws["metadata"]
        leader = self.wait_for(PODS.decoded_as(dict), meta["namespace"], f"{meta['name']}-{group}")
        self.client.create(STATEFUL_SETS, shapes.worker_statefulset(lws, leader))
