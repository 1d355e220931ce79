"""Nodes and demands for tests that count room."""

import msgspec

from lwsctl.capacity.demand import Demand
from lwsctl.capacity.needs import needs_of
from lwsctl.capacity.room import Room
from lwsctl.capacity.usage import Usage
from lwsctl.kube.types.node import Node
from lwsctl.kube.types.pod import Pod, PodSpec
from lwsctl.sandbox import shapes

GPU = "nvidia.com/gpu"


def gpu_node(name, rack="r0", gpus=8, *, labels=None, **spec):
    made = shapes.node(name, 1, gpus=gpus, nics=0, labels={"rack": rack} | (labels or {}))
    made["metadata"]["uid"] = name
    return made | {"spec": spec}


def racks(*sizes):
    return [gpu_node(f"r{rack}-{number}", f"r{rack}") for rack, size in enumerate(sizes) for number in range(size)]


def asking(gpus=8, **spec):
    return {"containers": [{"name": "main", "resources": {"limits": {GPU: str(gpus)}}}]} | spec


def tenant(node, gpus=8, *, name=None, phase="Running", **metadata):
    name = name or f"tenant-{node}"
    return {
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "other", "uid": name} | metadata,
        "spec": asking(gpus, nodeName=node),
        "status": {"phase": phase},
    }


def needs(spec):
    return needs_of(msgspec.convert(spec, PodSpec))


def room(nodes, pods=(), **options):
    return Room(msgspec.convert(nodes, list[Node]), Usage(msgspec.convert(list(pods), list[Pod])).held(), **options)


def demand(size, gpus=8, *, leader=None, spec=None, **options):
    worker = needs(asking(gpus, **spec or {}))
    return Demand(tuple((rank, needs(leader) if leader and not rank else worker) for rank in range(size)), **options)
