"""A namespace, with nodes of its own, in which LeaderWorkerSets are run by a controller."""

import json
import math
import os
from collections import Counter
from pathlib import Path

from lwsctl.kube.client import Scope
from lwsctl.kube.resources import NODES, PODS
from lwsctl.owners.statefulsets import STATEFUL_SETS
from lwsctl.runtime.informer import SharedInformer
from lwsctl.sandbox import RealLws, shapes
from lwsctl.sandbox.jobs import CRASH_AFTER, CRASH_RANK, CRASH_WITH
from lwsctl.sandbox.shapes import LEADER_WORKER_SETS as RAW_SETS
from lwsctl.workloads.labels import GANG
from lwsctl.workloads.registry import gang_name_of
from lwsctl.workloads.settings import TOPOLOGY
from tests.support.caches import gangs_among
from tests.support.cluster import Space
from tests.support.waiting import eventually


def real_lws():
    setting = os.environ.get("LWSCTL_SANDBOX_REAL_LWS")
    return RealLws(*map(Path, setting.split(os.pathsep))) if setting else None


def crashing(rank, after=1, how="gpu-oom"):
    """The annotations of a template whose tag is rank-crash."""
    return {CRASH_RANK: str(rank), CRASH_AFTER: str(after), CRASH_WITH: how}


class GroupSpace(Space):
    def __init__(self, sandbox, name, folder):
        super().__init__(sandbox, name, folder)
        self.nodes = []
        self.add_node("cpu", gpus=0)

    def close(self):
        """The sandbox is shared, and a group in a crash loop would keep it busy."""
        try:
            super().close()
        finally:
            for optional in ("disaggregatedsets", "jobsets"):
                self.kubectl("delete", optional, "--all", "--wait=false", check=False)
            self.kubectl("delete", "leaderworkersets,statefulsets,jobs,deployments", "--all", "--wait=false")
            for node in self.nodes:
                self.delete(NODES, node)

    def add_node(self, suffix="node", **options):
        self.nodes.append(super().add_node(suffix, **options))
        return self.nodes[-1]

    def add_rack(self, rack, count, **labels):
        return [self.add_node(f"{rack}-{number}", labels={"rack": rack} | labels) for number in range(count)]

    def template(self, image="app:1", **shape):
        made = super().template(image, **{"labels": {}, "on_own_nodes": True} | shape)
        # A server-side apply turns a map that it empties into a null, which LWS's CRD refuses.
        metadata = {key: value for key, value in made.pop("metadata").items() if value}
        return made | {"metadata": {"labels": {"app": "test"} | metadata.pop("labels", {})} | metadata}

    def manifest(self, name, size, template=None, *, labels=None, annotations=None, group=None, rolling=None, **spec):
        made = shapes.leader_worker_set(self.name, name, size, template or self.template(), **spec)
        made["metadata"] |= {"labels": labels or {}, "annotations": annotations or {}}
        made["spec"]["leaderWorkerTemplate"] |= group or {}
        if rolling:
            made["spec"]["rolloutStrategy"] = {"type": "RollingUpdate", "rollingUpdateConfiguration": rolling}
        return made

    def apply(self, *arguments, **options):
        """Server-side and by force, as a GitOps tool does."""
        flags = ("--server-side", "--force-conflicts", "--field-manager=gitops")
        self.kubectl("apply", *flags, "-f", "-", stdin=json.dumps(self.manifest(*arguments, **options)))

    def set_partition(self, name, partition):
        strategy = {"rollingUpdateConfiguration": {"partition": partition}}
        self.patch(RAW_SETS, name, {"spec": {"rolloutStrategy": strategy}})

    def gangs(self, name):
        found = gangs_among(self.all(STATEFUL_SETS), self.all(PODS))
        return {gang.index: gang for gang in found if str(gang.workload_name) == f"lws/{name}"}

    def versions(self, name):
        """The image tags of each group in order, with `?` after a group that is not wholly ready."""
        return [
            "+".join(sorted({pod.spec.containers[0].image.rpartition(":")[2] for pod in gang.pods.values()}))
            + ("" if gang.ready else "?")
            for _, gang in sorted(self.gangs(name).items())
        ]

    def wait_for_versions(self, name, *tags, timeout=60):
        def check():
            assert self.versions(name) == list(tags)
            return self.gangs(name)

        return eventually(check, timeout)

    def placed_template(self, image="app:1", annotations=None, **shape):
        """Of a pod that takes a whole node and waits at the gate."""
        gated = {"labels": {GANG: "true"}, "schedulingGates": [{"name": GANG}], "gpus": 8}
        return self.template(image, annotations=annotations or {TOPOLOGY.key: "rack"}, **gated | shape)

    def racks_of(self, gang):
        return {pod.spec.node_name.split("-")[1] for pod in gang.pods.values()}

    def ready(self, name, count, timeout=60):
        def check():
            found = [gang for gang in self.gangs(name).values() if gang.ready]
            assert len(found) == count
            return found

        return eventually(check, timeout)

    def json(self, *arguments, expect=0):
        return json.loads(self.lwsctl(*arguments, "-o", "json", expect=expect).stdout)


class ReadyGroups:
    """The fewest ready groups that any state of the pods has shown."""

    def __init__(self, space, group, size):
        self.fewest, informer = math.inf, SharedInformer(space.client, PODS, scope=Scope(space.name))
        informer.start(group)
        informer.synced.wait()

        def count(_):
            ready = Counter(gang_name_of(pod) for pod in informer.lister.list() if pod.ready)
            self.fewest = min(self.fewest, sum(number == size for number in ready.values()))

        informer.add_handler(count, inline=True)


def knows_hash(space):
    """LWS up to v0.10 does not."""
    return not real_lws() or "groupIdentity" in json.dumps(real_lws().crds())
