"""lwsctl's count of room against the real kube-scheduler, on generated clusters.

LWSCTL_SCHEDULER_CASES sets how many there are.
"""

import os
import random
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from lwsctl.capacity.fit import fit
from lwsctl.gangs.placement.demands import workload_demand
from lwsctl.kube.client import EVERYTHING
from lwsctl.kube.resources import NODES, PODS
from lwsctl.kube.types.devices import CLAIM_TEMPLATES, DEVICE_CLASSES, RESOURCE_SLICES
from lwsctl.owners.lws import LeaderWorkerSet
from lwsctl.owners.lws_labels import (
    LWS_EXCLUSIVE_TOPOLOGY,
    LWS_GROUP_KEY,
    LWS_SUBGROUP_EXCLUSIVE_TOPOLOGY,
    LWS_SUBGROUP_KEY,
)
from lwsctl.reports.fit import room_of
from lwsctl.reports.snapshot import read_cluster
from lwsctl.sandbox import Sandbox, shapes
from lwsctl.workloads.lws_groups import as_workload
from tests.support.waiting import eventually

CASES = int(os.environ.get("LWSCTL_SCHEDULER_CASES", "40"))
BATCH = 40
GPU, SERVED_GPU = "nvidia.com/gpu", "example.com/gpu"
FLAGS = (
    "--feature-gates=DRAExtendedResource=true,DRADeviceTaints=true",
    "--runtime-config=resource.k8s.io/v1alpha3=true",
    "--enable-admission-plugins=ExtendedResourceToleration",
)


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox(nodes=0, apiserver_flags=FLAGS) as own:
        for name, more in (("gpu", {"extendedResourceName": SERVED_GPU}), ("channel", {})):
            selectors = [{"cel": {"expression": f"device.driver == '{name}.example.com'"}}]
            own.client.create(DEVICE_CLASSES, {"metadata": {"name": name}, "spec": {"selectors": selectors} | more})
        yield own


def exclusive_terms(key, value):
    """As LWS's webhook writes them."""
    own, others = (
        {"key": key, "operator": "In", "values": [value]},
        {"key": key, "operator": "NotIn", "values": [value]},
    )
    return (
        {"topologyKey": "rack", "labelSelector": {"matchExpressions": [own]}},
        {"topologyKey": "rack", "labelSelector": {"matchExpressions": [{"key": key, "operator": "Exists"}, others]}},
    )


def require(spec, kind, term):
    wishes = spec.setdefault("affinity", {}).setdefault(kind, {})
    wishes.setdefault("requiredDuringSchedulingIgnoredDuringExecution", []).append(term)


class Case:
    """A namespace with nodes and tenants of its own, and one gang."""

    def __init__(self, sandbox, seed):
        self.sandbox, self.client, self.name, self.dice = sandbox, sandbox.client, f"case-{seed}", random.Random(seed)
        self.gpus_by = self.dice.choice(["plugin", "plugin", "claim", "class"])
        self.wants_channel = self.dice.random() < 0.2
        self.layout = self.dice.choice(["anywhere", "rack", "exclusive", "subgroups"])
        self.size = 4 if self.layout == "subgroups" else self.dice.randint(1, 4)
        self.worker = self.spec(self.dice.choice([1, 2, 4]), self.wants_channel)
        self.leader = self.dice.choice([self.worker, self.spec(0), self.spec(2)])
        self.nodes, self.pods = [], []

    def spec(self, gpus, channel=False):
        name = {"plugin": GPU, "class": SERVED_GPU}.get(self.gpus_by)
        claims = [f"gpu-{gpus}"] * bool(gpus and not name) + ["channel-1"] * channel
        resources = {"requests": {"cpu": self.dice.choice(["1", "8", "24"])}, "claims": [{"name": it} for it in claims]}
        if gpus and name:
            resources["limits"] = {name: str(gpus)}
        return {
            "containers": [{"name": "main", "image": "app:1", "resources": resources}],
            "nodeSelector": {"case": self.name},
            "resourceClaims": [{"name": it, "resourceClaimTemplateName": it} for it in claims],
        }

    def build(self):
        self.sandbox.add_namespace(self.name)
        for kind, count in (("gpu", 1), ("gpu", 2), ("gpu", 4), ("channel", 1)):
            request = {"name": "it", "exactly": {"deviceClassName": kind, "count": count}}
            metadata = {"name": f"{kind}-{count}", "namespace": self.name}
            self.client.create(
                CLAIM_TEMPLATES, {"metadata": metadata, "spec": {"spec": {"devices": {"requests": [request]}}}}
            )
        for number in range(self.dice.randint(2, 6)):
            self.add_node(f"{self.name}-{number}")
        for number in range(self.dice.randint(0, 3)):
            self.add_tenant(f"tenant-{number}")

    def add_node(self, name):
        dice, gpus = self.dice, self.dice.choice([0, 4, 4, 8])
        labels = {"case": self.name, "rack": f"{self.name}-{dice.choice('ab')}"}
        node = shapes.node(name, 1, gpus=gpus * (self.gpus_by == "plugin"), nics=0, labels=labels)
        taint = dice.choice([None, None, None, GPU, GPU, "repair"] if dice.random() < 0.6 else [None])
        node["spec"] = {"taints": [{"key": taint, "effect": "NoSchedule"}] if taint else []}
        node["spec"]["unschedulable"] = dice.random() < 0.08
        self.nodes.append(self.client.create(NODES, node))
        for kind, count in (("gpu", gpus * (self.gpus_by != "plugin")), ("channel", 1)):
            xid = [{"key": "gpu.nvidia.com/xid", "value": "79", "effect": "NoSchedule"}]
            devices = [{"name": f"d{at}", "taints": xid * (dice.random() < 0.08)} for at in range(count)]
            pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
            spec = {"driver": f"{kind}.example.com", "nodeName": name, "pool": pool, "devices": devices}
            self.client.create(RESOURCE_SLICES, {"metadata": {"name": f"{name}-{kind}"}, "spec": spec})

    def add_tenant(self, name):
        spec, labels = self.spec(self.dice.choice([0, 1, 4]), self.dice.random() < 0.2), {}
        manner = self.dice.choice(["plain", "plain", "repels", "exclusive"])
        if manner == "repels":
            scope = self.dice.choice(["rack", "kubernetes.io/hostname"])
            require(spec, "podAntiAffinity", {"topologyKey": scope, "labelSelector": {"matchLabels": {"app": "gang"}}})
        elif manner == "exclusive":
            labels = {LWS_GROUP_KEY: name}
            require(spec, "podAntiAffinity", exclusive_terms(LWS_GROUP_KEY, name)[1])
        self.add_pod(name, labels, spec)

    def add_pod(self, name, labels, spec):
        self.client.create(PODS, {"metadata": {"name": name, "namespace": self.name, "labels": labels}, "spec": spec})
        self.pods.append(name)

    def demand(self):
        metadata = {
            "labels": {"app": "gang"},
            "annotations": {"lwsctl.io/topology": "rack"} if self.layout == "rack" else {},
        }
        group = {
            "size": self.size,
            "leaderTemplate": {"metadata": metadata, "spec": self.leader},
            "workerTemplate": {"metadata": metadata, "spec": self.worker},
        } | ({"subGroupPolicy": {"subGroupSize": 2}} if self.layout == "subgroups" else {})
        key = {"exclusive": LWS_EXCLUSIVE_TOPOLOGY, "subgroups": LWS_SUBGROUP_EXCLUSIVE_TOPOLOGY}.get(self.layout)
        own = {"name": "gang", "namespace": self.name, "annotations": {key: "rack"} if key else {}}
        lws = msgspec.convert({"metadata": own, "spec": {"leaderWorkerTemplate": group}}, LeaderWorkerSet)
        return workload_demand(as_workload(lws))

    def add_gang(self, placement):
        """Pinned as planned. Without a plan, the scheduler chooses within the gang's own rules."""
        for rank in range(self.size):
            spec = msgspec.json.decode(msgspec.json.encode(self.worker if rank else self.leader))
            labels = {"app": "gang", LWS_GROUP_KEY: "gang"}
            if self.layout == "subgroups":
                labels[LWS_SUBGROUP_KEY] = f"half-{rank // 2}"
            key = LWS_SUBGROUP_KEY if self.layout == "subgroups" else LWS_GROUP_KEY
            together, apart = exclusive_terms(key, labels[key])
            if self.layout != "anywhere":
                require(spec, "podAffinity", together)
            if self.layout in ("exclusive", "subgroups"):
                require(spec, "podAntiAffinity", apart)
            if placement:
                spec["nodeSelector"]["kubernetes.io/hostname"] = placement.nodes[rank]
            self.add_pod(f"gang-{rank}", labels, spec)


def answered(client, cases):
    """By namespace and name, once the scheduler has bound or refused every pod."""
    pods = {(pod.metadata.namespace, pod.metadata.name): pod for pod in client.list_all(PODS, EVERYTHING)}
    own = {(case.name, name): pods[case.name, name] for case in cases for name in case.pods}
    for pod in own.values():
        refusal = pod.condition("PodScheduled")
        assert pod.spec.node_name or (
            refusal and refusal.reason == "Unschedulable" and "resourceclaim" not in refusal.message.lower()
        ), pod
    return own


@pytest.mark.parametrize("first", range(0, CASES, BATCH))
def test_a_plan_is_bound_as_planned_and_what_is_called_too_big_is_never_placed_whole(sandbox, first):
    client, cases = sandbox.client, [Case(sandbox, seed) for seed in range(first, min(CASES, first + BATCH))]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(Case.build, cases))
        for (namespace, name), pod in eventually(lambda: answered(client, cases), 120).items() if cases else ():
            if not pod.spec.node_name:
                client.delete(PODS, pod)
                next(case for case in cases if case.name == namespace).pods.remove(name)
        room = room_of(read_cluster(client, None, may_lag=False))
        plans = [fit(room, case.demand()) for case in cases]
        list(pool.map(Case.add_gang, cases, plans))

    def disagreements():
        pods = answered(client, cases)
        whole = [all(pods[case.name, f"gang-{rank}"].spec.node_name for rank in range(case.size)) for case in cases]
        assert [
            case.name for case, plan, is_whole in zip(cases, plans, whole, strict=True) if bool(plan) != is_whole
        ] == []
        return pods

    try:
        assert all(plan.exact for plan in plans if plan)
        assert 0 < sum(map(bool, plans)) < len(cases)
        eventually(disagreements, 60)
    finally:
        for node in (node for case in cases for node in case.nodes) if CASES > BATCH else ():
            client.delete(NODES, node)
