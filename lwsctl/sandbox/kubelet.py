"""The one simulated part: plays every node's kubelet. The addresses that it hands out are never dialled."""

import itertools
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address

from lwsctl.kube.client import Client
from lwsctl.kube.errors import NotFound
from lwsctl.kube.resources import NODES, PODS
from lwsctl.kube.types.meta import Json, split_key
from lwsctl.kube.types.pod import Pod
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.runtime.controller import Controller, RequeueAfter
from lwsctl.runtime.informer import InformerFactory
from lwsctl.runtime.ratelimit import ExponentialLimiter
from lwsctl.runtime.threads import ThreadGroup
from lwsctl.sandbox.scripts import pod_status, scene_at, script_of

IP_FAMILY = "sandbox.lwsctl.io/ip-family"

_FIRST_IPV4 = ip_address("198.18.0.0")
_FIRST_IPV6 = ip_address("2001:db8::")


@dataclass
class _Life:
    uid: str
    started: float
    addresses: list[str]
    shown: tuple[str, int] | None = None


class Kubelet:
    """Writes a pod's status only when its scene changes, so that what a test writes there stands.

    It leaves alone the pods of a node that is not Ready, as a dead node would.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._informers = InformerFactory(client)
        self._pods = self._informers.informer(PODS, fields="spec.nodeName!=")
        self._nodes = self._informers.informer(NODES.decoded_as(dict))
        self._lives: dict[str, _Life] = {}
        self._serials = itertools.count(1)
        self._controller = Controller("kubelet", self._sync, workers=4, limiter=ExponentialLimiter(cap=1.0))
        self._controller.watch(self._pods)

    def start(self, group: ThreadGroup) -> None:
        self._informers.start(group)
        self._controller.start(group)

    def _sync(self, key: str) -> RequeueAfter | None:
        pod = self._pods.lister.get(*split_key(key))
        if pod is None:
            self._lives.pop(key, None)
            return None
        node = self._nodes.lister.get("", pod.spec.node_name)
        if node is None or not _is_ready(node):
            return RequeueAfter(1.0)
        with suppress(NotFound):
            return self._stop(pod) if pod.metadata.terminating else self._run(key, pod, node)
        return None

    def _stop(self, pod: Pod) -> RequeueAfter | None:
        if script_of(pod) == "slow-stop" and pod.metadata.deletion_timestamp:
            left = (pod.metadata.deletion_timestamp - REAL_CLOCK.now()).total_seconds()
            if left > 0:
                return RequeueAfter(left)
        self._client.delete(PODS, pod, grace_seconds=0)
        return None

    def _run(self, key: str, pod: Pod, node: Json) -> RequeueAfter | None:
        script = script_of(pod)
        if script == "manual" or pod.finished:
            return None
        life = self._lives.get(key)
        if life is None or life.uid != pod.metadata.uid:
            life = self._lives[key] = _Life(pod.metadata.uid, REAL_CLOCK.monotonic(), self._addresses(pod, node))
        scene = scene_at(script, REAL_CLOCK.monotonic() - life.started)
        if life.shown != (scene.state, scene.restarts):
            status = pod_status(pod, scene, life.addresses, REAL_CLOCK.now())
            self._client.patch(PODS, pod, {"status": status}, subresource="status")
            life.shown = (scene.state, scene.restarts)
        return None if scene.lasts is None else RequeueAfter(scene.lasts)

    def _addresses(self, pod: Pod, node: Json) -> list[str]:
        if pod.spec.host_network:
            return [node["status"]["addresses"][0]["address"]]
        serial = next(self._serials)
        four, six = str(_FIRST_IPV4 + serial), str(_FIRST_IPV6 + serial)
        return {"IPv6": [six], "dual": [four, six]}.get(pod.metadata.annotations.get(IP_FAMILY, ""), [four])


def _is_ready(node: Json) -> bool:
    conditions = node.get("status", {}).get("conditions", ())
    return any((condition["type"], condition["status"]) == ("Ready", "True") for condition in conditions)
