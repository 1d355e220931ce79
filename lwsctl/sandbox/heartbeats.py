"""The heartbeats by which Kubernetes' node controller knows that a simulated node is alive."""

from lwsctl.inputs.times import timestamp
from lwsctl.kube.errors import NotFound
from lwsctl.kube.resources import WHOLE_NODES
from lwsctl.kube.types.node import Node
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.runtime.controller import RequeueAfter
from lwsctl.runtime.election import LEASES
from lwsctl.runtime.manager import Manager

SILENT = "sandbox.lwsctl.io/silent"
PEERS_CRASH = "peers-crash"

_NAMESPACE = "kube-node-lease"
_BEATS_IN_A_GRACE_PERIOD = 5


def is_silenced(node: Node) -> bool:
    return node.metadata.annotations.get(SILENT) in ("true", PEERS_CRASH)


def add_heartbeats(manager: Manager, grace_seconds: int) -> None:
    client, nodes = manager.client, manager.informers.informer(WHOLE_NODES)

    def beat(name: str) -> RequeueAfter | None:
        node, now = nodes.lister.get("", name), REAL_CLOCK.now()
        if node is None or is_silenced(node):
            return None
        spec = {"holderIdentity": name, "renewTime": now.strftime("%Y-%m-%dT%H:%M:%S.%fZ")}
        try:
            client.patch(LEASES, client.get(LEASES, _NAMESPACE, name), {"spec": spec})
        except NotFound:
            client.create(LEASES, {"metadata": {"name": name, "namespace": _NAMESPACE}, "spec": spec})
        if node.silent_since:
            ready = {"type": "Ready", "status": "True", "reason": "KubeletReady", "lastTransitionTime": timestamp(now)}
            client.patch(WHOLE_NODES, node, {"status": {"conditions": [ready]}}, subresource="status")
        return RequeueAfter(grace_seconds / _BEATS_IN_A_GRACE_PERIOD)

    manager.controller("heartbeats", beat, workers=2).watch(nodes)
