"""A cluster that grows to the size limits of Kubernetes, in which most pods belong to no gang."""

import base64
import json
import time
import uuid

import urllib3

from benchmarks import fleet
from benchmarks.measure import LWSCTL, controller, modern_sandbox, seconds_for
from lwsctl.kube.resources import PODS
from lwsctl.sandbox.processes import wait_until
from tests.support.etcd import ask_etcd

NODES_FOR_A_GANG = 10
# Nodes, and pods on each.
SIZES = ((500, 10), (5000, 10), (5000, 30))
MOST_WRITES_IN_A_TRANSACTION = 128


class Cluster:
    """Every tenth node has a gang, and plain pods fill the rest."""

    def __init__(self, sandbox):
        self._sandbox, self._pods_on_node = sandbox, []
        made = fleet.pod_manifest(0, 0)
        made["metadata"] = {"name": "web", "namespace": "model", "labels": {"app": "web"}}
        made["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "1"}}
        client, whole = sandbox.client, PODS.decoded_as(dict)
        sandbox.add_namespace("model")
        status = {"status": fleet.running(made, 0)}
        self._plain_pod = client.patch(whole, client.create(whole, made), status, subresource="status")
        client.delete(whole, self._plain_pod, grace_seconds=0)
        del self._plain_pod["metadata"]["resourceVersion"]

    def grow(self, nodes, pods_on_each):
        new = range(len(self._pods_on_node), nodes)
        for namespace in sorted({namespace_of(number) for number in new}):
            self._sandbox.add_namespace(namespace)
        self._pods_on_node += fleet.in_parallel(self._add_node, new)
        slots = [(number, slot) for number, has in enumerate(self._pods_on_node) for slot in range(has, pods_on_each)]
        for start in range(0, len(slots), MOST_WRITES_IN_A_TRANSACTION):
            self._store([self._plain(*slot) for slot in slots[start : start + MOST_WRITES_IN_A_TRANSACTION]])
        self._pods_on_node = [pods_on_each] * nodes

    def _add_node(self, number):
        """Returns how many pods it has."""
        self._sandbox.add_node(f"node-{number}", nics=4, labels={"rack": f"r{number // 72}"})
        if number % NODES_FOR_A_GANG:
            return 0
        return len(fleet.add_gang(self._sandbox.client, number // NODES_FOR_A_GANG, f"node-{number}"))

    def _plain(self, number, slot):
        pod = self._plain_pod
        identity = {"name": f"web-{number}-{slot}", "namespace": namespace_of(number), "uid": str(uuid.uuid4())}
        return pod | {"metadata": pod["metadata"] | identity, "spec": pod["spec"] | {"nodeName": f"node-{number}"}}

    def _store(self, pods):
        """Straight into etcd, since the API server would take half an hour over them."""
        puts = [{"key": encoded(etcd_key(pod)), "value": encoded(json.dumps(pod))} for pod in pods]
        ask_etcd(self._sandbox.control_plane, "kv/txn", {"success": [{"requestPut": put} for put in puts]})


def namespace_of(node_number):
    return fleet.place_of(node_number // NODES_FOR_A_GANG)[0]


def etcd_key(pod):
    return "/registry/pods/{namespace}/{name}".format(**pod["metadata"])


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def measure(sandbox, nodes, pods):
    with controller(sandbox.kubeconfig, "--http-address=127.0.0.1:0") as program:
        program.wait_for("caches synced")
        figures = {"start s": time.monotonic() - program.started}
        program.cpu_seconds_once_quiet()
        figures["memory MB"] = program.megabytes()
        relist(sandbox, program)
        figures["peak in a relist MB"] = program.megabytes("VmHWM")
    for command in ("status -A", "diagnose -A", "node list"):
        figures[f"{command} s"] = seconds_for(LWSCTL, *command.split(), "--kubeconfig", sandbox.kubeconfig)
    print(
        f"{pods} pods, {nodes} nodes: " + ", ".join(f"{name} {each:.1f}" for name, each in figures.items()),
        flush=True,
    )


def relist(sandbox, program):
    """A server that has restarted no longer has the version that the watch had reached."""
    url = f"http://127.0.0.1:{program.logged('serving')[0]['port']}/metrics"
    plane = sandbox.control_plane
    plane.stop_apiserver()
    plane.start_apiserver()
    wait_until("a relist", lambda: b'lists_total{resource="pods"} 1.0' not in urllib3.request("GET", url).data, 600)
    program.cpu_seconds_once_quiet()


def growing():
    with modern_sandbox() as sandbox:
        cluster = Cluster(sandbox)
        for nodes, pods_on_each in SIZES:
            cluster.grow(nodes, pods_on_each)
            measure(sandbox, nodes, nodes * pods_on_each)
