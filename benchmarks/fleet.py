"""Gangs of realistic pods, written straight to an API server on which no controller runs."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from ipaddress import ip_address

import msgspec

from lwsctl.kube import Resource
from lwsctl.kube.resources import PODS
from lwsctl.kube.types.pod import Pod
from lwsctl.owners.lws_labels import LWS_GROUP_INDEX, LWS_NAME, LWS_REVISION, LWS_SIZE, LWS_WORKER_INDEX
from lwsctl.owners.statefulsets import STATEFUL_SETS
from lwsctl.sandbox import shapes
from lwsctl.sandbox.scripts import Scene, pod_status
from lwsctl.workloads.labels import GANG

SERVICES = Resource("v1", "services", "Service")
GANG_SIZE = 8
GANGS_IN_A_NAMESPACE = 25


def in_parallel(function, items):
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(function, items))


def place_of(gang):
    return f"team-{gang // GANGS_IN_A_NAMESPACE}", f"vllm-{gang}"


def address(serial):
    return str(ip_address("198.18.0.0") + serial)


def pod_manifest(gang, rank, owners=(), node=None):
    """About 5 kB as the API server sends it."""
    namespace, leader = place_of(gang)
    name = f"{leader}-{rank}" if rank else leader
    labels = {
        GANG: "true",
        LWS_NAME: "vllm",
        LWS_GROUP_INDEX: str(gang),
        LWS_WORKER_INDEX: str(rank),
        LWS_REVISION: "64b457b5c5",
        "leaderworkerset.sigs.k8s.io/group-key": f"{gang:040}",
        "statefulset.kubernetes.io/pod-name": name,
        "controller-revision-hash": f"{leader}-7f787bc6f",
        "apps.kubernetes.io/pod-index": str(rank),
    }
    container = {
        "name": "server",
        "image": "registry.example.com/ml/vllm:0.11.2",
        "env": [{"name": "LWS_GROUP_SIZE", "value": "8"}, {"name": "LWS_WORKER_INDEX", "value": str(rank)}],
        "resources": {"limits": {"nvidia.com/gpu": "1", "memory": "64Gi"}},
    }
    annotations = {LWS_SIZE: str(GANG_SIZE), "leaderworkerset.sigs.k8s.io/leader-name": leader}
    return {
        "metadata": {
            "name": name,
            "namespace": namespace,
            "labels": labels,
            "annotations": annotations,
            "ownerReferences": list(owners),
        },
        "spec": {"nodeName": node or f"node-{gang}", "hostname": name, "subdomain": leader, "containers": [container]},
    }


def running(manifest, serial):
    return pod_status(msgspec.convert(manifest, Pod), Scene("ready"), [address(serial)], datetime.now(UTC))


def add_pod(client, gang, rank, node, owners=()):
    manifest = pod_manifest(gang, rank, owners, node)
    pod = client.create(PODS, manifest)
    return client.patch(PODS, pod, {"status": running(manifest, gang * GANG_SIZE + rank)}, subresource="status")


def add_gang(client, gang, node):
    """An LWS-shaped group. Returns its pods."""
    namespace, name = place_of(gang)
    leader = add_pod(client, gang, 0, node)
    selector = {LWS_NAME: "vllm", LWS_GROUP_INDEX: str(gang)}
    template = {
        "metadata": {"labels": {GANG: "true"}},
        "spec": {"containers": pod_manifest(gang, 1)["spec"]["containers"]},
    }
    workers = shapes.statefulset(namespace, name, GANG_SIZE - 1, template, selector=selector, ordinals={"start": 1})
    workers["metadata"] |= {"labels": selector, "ownerReferences": controlled_by(PODS, leader)}
    owners = controlled_by(STATEFUL_SETS, client.create(STATEFUL_SETS, workers))
    return [leader, *(add_pod(client, gang, rank, node, owners) for rank in range(1, GANG_SIZE))]


def controlled_by(resource, owner):
    return [msgspec.to_builtins(resource.reference(owner).as_controller())]


def populate(sandbox, gangs):
    """One node with 4 NIC labels and one headless Service for each gang. Returns all the pods."""
    for namespace in sorted({place_of(gang)[0] for gang in range(gangs)}):
        sandbox.add_namespace(namespace)

    def build(gang):
        namespace, name = place_of(gang)
        sandbox.add_node(f"node-{gang}", nics=4)
        spec = {
            "clusterIP": "None",
            "publishNotReadyAddresses": True,
            "selector": {LWS_GROUP_INDEX: str(gang)},
        }
        sandbox.client.create(SERVICES, {"metadata": {"name": name, "namespace": namespace}, "spec": spec})
        return add_gang(sandbox.client, gang, f"node-{gang}")

    return [pod for pods in in_parallel(build, range(gangs)) for pod in pods]


def move(client, pod, ip):
    client.patch(PODS, pod, {"status": {"podIP": ip, "podIPs": [{"ip": ip}]}}, subresource="status")
