"""The guard where no partition is allowed: Hash, DisaggregatedSets, and an LWS that has an owner."""

import json
import sys
from collections import Counter
from pathlib import Path

import pytest

from lwsctl.kube.client import Scope
from lwsctl.kube.resources import CONFIG_MAPS, DEPLOYMENTS, PODS
from lwsctl.kube.types.meta import meta_of
from lwsctl.runtime.informer import SharedInformer
from lwsctl.sandbox import shapes
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.labels import GANG
from lwsctl.workloads.objects import ServerObjects
from lwsctl.workloads.registry import gang_name_of
from lwsctl.workloads.settings import GUARD, RECOVER, SOAK, TOPOLOGY
from tests.support.cluster import READS
from tests.support.groups import ReadyGroups, crashing
from tests.support.waiting import eventually

GATE = {"schedulingGates": [{"name": GANG}]}


class Hashed:
    target, groups, canaries = "lws/m", 4, 1

    def __init__(self, space):
        self.space = space

    def manifest(self, template, replicas=4):
        return self.space.manifest("m", 2, template, replicas=replicas, groupIdentity="Hash")

    def apply(self, image="app:1", *, soak="3s", annotations=None, **shape):
        made = self.manifest(self.space.template(image, annotations=annotations, **GATE), **shape)
        made["metadata"]["annotations"] = {GUARD.key: "true", SOAK.key: soak} if soak else {}
        flags = ("--server-side", "--field-manager=gitops", "--validate=strict", "-f", "-")
        done = self.space.kubectl("apply", *flags, stdin=json.dumps(made), check=False)
        if "not declared in schema" in done.stderr or "no matches for kind" in done.stderr:
            pytest.skip("this release of LWS lacks it")
        assert not done.returncode, done.stderr

    def gangs(self):
        space = self.space
        return GangFinder(ServerObjects(space.client.list_all, Scope(space.name))).all()

    def versions(self):
        """The ready groups by image tag."""
        return Counter(gang.pods[0].spec.containers[0].image[4:] for gang in self.gangs() if gang.ready)

    def wait_for(self, versions):
        eventually(lambda: self.versions() == versions, 90)

    def start(self, **options):
        self.apply(**options)
        self.wait_for({"1": self.groups})
        self.space.lwsctl("rollout", "status", self.target)


class Disaggregated(Hashed):
    target, groups, canaries = "dset/m", 6, 2

    def manifest(self, template, prefill=4):
        group = {"size": 2, "workerTemplate": template}
        roles = [
            {"name": name, "spec": {"replicas": replicas, "leaderWorkerTemplate": group}}
            for name, replicas in (("prefill", prefill), ("decode", 2))
        ]
        kind = {"apiVersion": shapes.DISAGGREGATED_SETS.api_version, "kind": "DisaggregatedSet"}
        return kind | {"metadata": {"name": "m"}, "spec": {"roles": roles}}


class Started:
    """The most groups with another image than app:1 or app:2 that have had a node at once."""

    def __init__(self, space, group):
        self.most, informer = 0, SharedInformer(space.client, PODS, scope=Scope(space.name))
        informer.start(group)
        informer.synced.wait()

        def count(_):
            bad = (pod for pod in informer.lister.list() if pod.spec.containers[0].image not in ("app:1", "app:2"))
            leaders = {
                pod.metadata.name
                for pod in bad
                if pod.active and pod.spec.node_name and gang_name_of(pod) == pod.metadata.name
            }
            self.most = max(self.most, len(leaders))

        informer.add_handler(count, inline=True)


@pytest.mark.parametrize("kind", [Hashed, Disaggregated])
def test_bad_versions_stop_at_the_canary_and_go_back_and_a_good_one_reaches_all(space, group, kind):
    workload = kind(space)
    space.start_controller()
    workload.start()
    ready, started = ReadyGroups(space, group, 2), Started(space, group)
    for image, annotations, cause in (("app:missing", None, "ImagePull"), ("app:rank-crash", crashing(1, 5), "rank 1")):
        workload.apply(image, soak="60s", annotations=annotations)
        assert cause in space.lwsctl("rollout", "status", workload.target, expect=3).stdout
        eventually(lambda: "rolled back to" in space.json("status", expect=3)["items"][0]["summary"], 90)
        workload.wait_for({"1": workload.groups})
    workload.apply("app:2")
    space.lwsctl("rollout", "status", workload.target)
    assert workload.versions() == {"2": workload.groups}
    assert (ready.fewest >= workload.groups - 1, started.most) == (True, workload.canaries)
    assert {each["signature"] for each in space.json("gang", "history", workload.target)["items"]} == {"GPUOutOfMemory"}
    assert [each["wasHealthy"] for each in space.json("rollout", "history", workload.target)["items"]].count(True) == 2

    space.lwsctl("rollout", "undo", workload.target, "--no-wait")
    eventually(lambda: workload.versions()["1"])


@pytest.mark.parametrize("kind", [Hashed, Disaggregated])
def test_a_controller_that_is_killed_between_its_writes_still_rolls_back(space, group, kind):
    workload = kind(space)
    controller = space.start_controller()
    workload.start()
    controller.stop()
    ready, started = ReadyGroups(space, group, 2), Started(space, group)
    workload.apply("app:missing")
    flags = ("--kubeconfig", space.sandbox.account_kubeconfig, "-n", space.name)
    runs = []

    def has_rolled_back():
        if not runs or runs[-1].popen.poll() is not None:
            killer = (sys.executable, "-m", "tests.support.killer", str(1 + len(runs) % 3))
            runs.append(space.spawn(*killer, *flags, env={"PYTHONPATH": str(Path(__file__).parents[3])}))
        images = {pod.spec.containers[0].image for pod in space.all(PODS)}
        return started.most and images == {"app:1"} and workload.versions() == {"1": workload.groups}

    eventually(has_rolled_back, 150)
    assert len(runs) > 3
    assert (ready.fewest >= workload.groups - 1, started.most) == (True, workload.canaries)


def test_under_hash_stable_groups_start_during_a_soak_and_release_needs_no_controller(space):
    workload, controller = Hashed(space), space.start_controller()
    workload.start()
    workload.apply("app:2", soak="manual")
    workload.wait_for({"1": 3, "2": 1})
    stable = next(gang for gang in workload.gangs() if gang.pods[0].spec.containers[0].image == "app:1")
    space.lwsctl("gang", "restart", stable.name)
    eventually(lambda: stable.name not in {gang.name for gang in workload.gangs()})
    workload.wait_for({"1": 3, "2": 1})
    workload.apply("app:2", soak="manual", replicas=12)
    workload.wait_for({"1": 9, "2": 3})
    assert space.get(DEPLOYMENTS, "m").spec.paused

    controller.stop()
    space.lwsctl("rollout", "release", "lws/m")
    assert not space.get(DEPLOYMENTS, "m").spec.paused
    space.start_controller()
    workload.wait_for({"2": 12})


def test_a_set_is_one_row_and_costs_nothing_at_rest_and_goes_on_once_the_annotation_is_gone(space):
    workload = Disaggregated(space)
    space.start_controller()
    workload.start()
    (row,) = space.json("status")["items"]
    assert (row["workload"], [(role["name"], role["ready"]) for role in row["roles"]]) == (
        "disaggregatedset/m",
        [("prefill", 4), ("decode", 2)],
    )
    assert space.json("gang", "fit", "dset/m")["items"][0]["fits"] == 6

    def costs_nothing():
        before = len(space.sandbox.audit())
        space.lwsctl("diagnose", "dset/m")
        since = space.sandbox.audit()[before:]
        return not [
            each
            for each in since
            if each["verb"] != READS[-1] and each.get("objectRef", {}).get("namespace") == space.name
        ]

    eventually(costs_nothing)
    workload.apply("app:2", soak="manual")
    eventually(lambda: "waits at the gate" in space.lwsctl("diagnose", "dset/m").stdout)
    assert workload.versions()["2"] <= 2
    workload.apply("app:2", soak="manual", prefill=8)
    eventually(lambda: workload.versions().total() >= 9, 90)
    assert workload.versions()["1"] >= 2
    workload.apply("app:2", soak=None)
    workload.wait_for({"2": 6})


def test_under_hash_a_placed_gang_starts_and_its_crashes_add_up_to_a_loop(space):
    space.add_rack("a", 1)
    space.start_controller()
    annotations = {TOPOLOGY.key: "rack", RECOVER.key: "true"} | crashing(1)
    Hashed(space).apply("app:rank-crash", soak=None, annotations=annotations, replicas=1)
    eventually(lambda: len(space.json("gang", "history", "lws/m")["items"]) >= 3, 90)
    row = eventually(lambda: space.json("status", expect=3)["items"][0])
    assert (row["cause"], row["restarts"] >= 3) == ("RestartLoop", True)


def test_an_owner_that_overwrites_the_whole_lws_is_not_fought_and_its_bad_version_is_held(space, group):
    owner = space.create(CONFIG_MAPS.decoded_as(dict), "service")

    def overwrite(image):
        template = space.template(image, annotations={GUARD.key: "true", SOAK.key: "2s"}, **GATE)
        made = space.manifest("m", 2, template, replicas=3)
        made["metadata"]["ownerReferences"] = [
            shapes.controller_reference(owner | {"apiVersion": "v1", "kind": "ConfigMap"})
        ]
        verb = "replace" if space.exists(shapes.LEADER_WORKER_SETS, "m") else "create"
        eventually(lambda: not space.kubectl(verb, "-f", "-", stdin=json.dumps(made), check=False).returncode)

    space.start_controller()
    overwrite("app:1")
    space.lwsctl("rollout", "status", "lws/m")
    started = Started(space, group)
    overwrite("app:missing")
    assert "whatever owns" in space.lwsctl("rollout", "status", "lws/m", expect=3).stdout
    overwrite("app:missing")
    assert "another controller owns" in space.lwsctl("rollout", "undo", "lws/m", expect=1).stderr
    assert (started.most, meta_of(space.get(shapes.LEADER_WORKER_SETS, "m")).annotations) == (1, {})
    overwrite("app:2")
    space.wait_for_versions("m", "2", "2", "2")


@pytest.mark.parametrize("kind", [Hashed, Disaggregated])
def test_a_drain_moves_one_group_of_a_role_at_a_time(space, group, kind):
    workload = kind(space)
    space.start_controller()
    workload.apply(soak=None)
    workload.wait_for({"1": workload.groups})
    space.add_node("spare")
    ready = ReadyGroups(space, group, 2)
    space.lwsctl("node", "drain", space.nodes[0])
    assert (ready.fewest, workload.versions()) == (workload.groups - workload.canaries, {"1": workload.groups})
