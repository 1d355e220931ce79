"""A cluster that grows to the size limits of Kubernetes, in which most pods belong to no gang."""

import base64
import json
import time
import uuid

import urllib3

from benchmarks import fleet
from benchmarks.measure import LWSCTL, controller, median_seconds_for, modern_sandbox
from lwsctl.kube.resources import PODS
from lwsctl.owners.jobs import COMPLETION_INDEX, JOB_NAME, JOB_UID, JOBS
from lwsctl.sandbox import shapes
from lwsctl.sandbox.processes import wait_until
from tests.support.etcd import ask_etcd
from tests.support.real_jobset import indexed_job_spec

NODES_FOR_A_GANG = NODES_FOR_A_JOB = 10
GPU_PODS_ON_A_NODE, JOB_PODS_ON_A_NODE = 4, 2
# Nodes, and pods on each.
SIZES = ((500, 10), (5000, 10), (5000, 30))
MOST_WRITES_IN_A_TRANSACTION = 128


class Cluster:
    """Every tenth node has an LWS group. The others have pods of a Job, lone pods with a GPU, and plain ones."""

    def __init__(self, sandbox):
        self._sandbox, self._pods_on_node, self._jobs = sandbox, [], []
        made = fleet.pod_manifest(0, 0)
        made["metadata"] = {"name": "web", "namespace": "model", "labels": {"app": "web"}}
        made["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "1"}}
        client, whole = sandbox.client, PODS.decoded_as(dict)
        sandbox.add_namespace("model")
        status = {"status": fleet.running(made, 0)}
        self._plain_pod = client.patch(whole, client.create(whole, made), status, subresource="status")
        client.delete(whole, self._plain_pod, grace_seconds=0)
        del self._plain_pod["metadata"]["resourceVersion"]
        with_a_gpu = self._plain_pod["spec"]["containers"][0] | {"resources": {"limits": {"nvidia.com/gpu": "1"}}}
        self._containers_with_a_gpu = [with_a_gpu]

    def grow(self, nodes, pods_on_each):
        new = range(len(self._pods_on_node), nodes)
        for namespace in sorted({namespace_of(number) for number in new}):
            self._sandbox.add_namespace(namespace)
        self._pods_on_node += fleet.in_parallel(self._add_node, new)
        self._jobs += fleet.in_parallel(self._add_job, range(len(self._jobs), nodes // NODES_FOR_A_JOB))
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
        spec = pod["spec"] | {"nodeName": f"node-{number}"}
        if slot < GPU_PODS_ON_A_NODE:
            spec["containers"] = self._containers_with_a_gpu
        if slot < JOB_PODS_ON_A_NODE:
            job = self._jobs[number // NODES_FOR_A_JOB]
            index = str((number % NODES_FOR_A_JOB - 1) * JOB_PODS_ON_A_NODE + slot)
            identity["labels"] = {JOB_NAME: job.metadata.name, JOB_UID: job.metadata.uid, COMPLETION_INDEX: index}
            identity["annotations"] = {COMPLETION_INDEX: index}
            identity["ownerReferences"] = fleet.controlled_by(JOBS, job)
        return pod | {"metadata": pod["metadata"] | identity, "spec": spec}

    def _add_job(self, number):
        size = (NODES_FOR_A_JOB - 1) * JOB_PODS_ON_A_NODE
        spec = indexed_job_spec(size, shapes.pod_template(gpus=1), backoffLimit=10 * size)
        metadata = {"name": f"train-{number}", "namespace": namespace_of(number * NODES_FOR_A_JOB)}
        return self._sandbox.client.create(JOBS, {"metadata": metadata, "spec": spec})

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
        # The server has just restarted, so it makes the first list of each custom resource wait a second.
        figures[f"{command} s"] = median_seconds_for(LWSCTL, *command.split(), "--kubeconfig", sandbox.kubeconfig)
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
