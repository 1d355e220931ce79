import json
from datetime import UTC, datetime

import msgspec
import pytest

from lwsctl.inputs.times import later, timestamp
from lwsctl.kube.decoding import converted
from lwsctl.kube.resources import PODS
from lwsctl.owners.lws import LEADER_WORKER_SETS
from lwsctl.owners.lws_labels import LWS_REVISION, LWS_WORKER_INDEX
from lwsctl.owners.statefulsets import StatefulSet
from lwsctl.rollouts.guard.unguarded import UnguardedJudge
from lwsctl.runtime.fakes import FakeLister
from lwsctl.workloads.lws_groups import as_workload
from tests.support import DATA
from tests.support.caches import gangs_among
from tests.support.manifests import as_pod, recorded

NOW = datetime(2026, 12, 25, 9, tzinfo=UTC)
CRASH = {"state": {"terminated": {"reason": "OOMKilled", "exitCode": 137}}}


def workload(replicas):
    return as_workload(converted({"metadata": {"name": "vllm"}, "spec": {"replicas": replicas}}, LEADER_WORKER_SETS))


class Lws:
    """Two recorded groups."""

    def __init__(self, **options):
        self.objects, self.follower = recorded("lws-two-groups"), UnguardedJudge(**options)
        self.revision = self.objects["Pod", "vllm-0"]["metadata"]["labels"][LWS_REVISION]
        self.partition = 0

    def look(self, seconds=0):
        sets = [msgspec.convert(obj, StatefulSet) for (kind, _), obj in self.objects.items() if kind == "StatefulSet"]
        gangs = gangs_among(sets, [as_pod(obj) for (kind, _), obj in self.objects.items() if kind == "Pod"])
        now = later(NOW, seconds)
        return self.follower.look(
            workload(2), revision=self.revision, partition=self.partition, gangs=gangs, incidents=[], now=now
        )

    def break_pod(self, uid, name="vllm-1-1", **container):
        pod = self.objects["Pod", name]
        pod["metadata"]["uid"] = uid
        pod["status"] |= {"conditions": [], "containerStatuses": [{"name": "worker", **container}]}

    def age(self, *leaders):
        for name in leaders:
            self.objects["Pod", name]["metadata"]["labels"][LWS_REVISION] = "old"


def test_it_waits_until_lws_has_seen_the_template():
    lws = Lws()
    assert lws.look().state == "succeeded"
    lws.revision = None
    lws.break_pod("u", **CRASH)
    assert lws.look().state == "unanswered"


def test_it_fails_fast_on_a_new_pod_but_not_on_an_old_one():
    lws = Lws()
    lws.break_pod("u", state={"waiting": {"reason": "InvalidImageName"}})
    assert (lws.look().state, lws.look().culprit) == ("failed", "vllm-1-1")
    lws.age("vllm-1")
    assert lws.look().state == "waiting"


def test_a_group_that_is_replaced_after_each_crash_counts_as_a_crash_loop():
    lws, seen = Lws(), []
    for uid in ("a", "a", "b", "c"):
        lws.break_pod(uid, **CRASH)
        seen.append(lws.look())
    assert [each.state for each in seen] == ["waiting", "waiting", "waiting", "failed"]
    assert (seen[-1].message.startswith("OOMKilled"), "memory limit" in seen[-1].hint) == (True, True)


def test_a_terminating_group_is_not_ready_whatever_the_status_says():
    lws = Lws()
    lws.objects["Pod", "vllm-1"]["metadata"]["deletionTimestamp"] = timestamp(NOW)
    assert lws.look().state == "waiting"


@pytest.mark.parametrize(
    ("partition", "old", "state"), [(2, 2, "failed"), (1, 1, "succeeded"), (1, 2, "waiting"), (2, 0, "succeeded")]
)
def test_a_partition_is_success_once_reached_unless_it_holds_every_group(partition, old, state):
    lws = Lws()
    lws.partition = partition
    lws.age(*["vllm-0", "vllm-1"][:old])
    assert (lws.look().state, "held" in lws.look().message) == (state, state == "failed")


def test_an_old_group_that_stalls_the_rollout_is_named_until_the_deadline():
    lws = Lws(deadline=5000)
    lws.age("vllm-0", "vllm-1")
    lws.break_pod("u", "vllm-0-1", **CRASH)
    results = [lws.look(seconds) for seconds in (0, 4000, 5001)]
    assert [(each.state, "old group vllm-0" in each.message) for each in results] == [("waiting", True)] * 2 + [
        ("failed", True)
    ]


def test_with_a_soak_the_recorded_crash_loop_never_succeeds():
    follower, pods, states = UnguardedJudge(soak=30), FakeLister(PODS), []
    start = datetime(2026, 12, 25, 17, 3, 31, tzinfo=UTC)
    outline = gangs_among([as_pod(recorded("lws-two-groups")["Pod", "vllm-0"])])[0]
    for line in map(json.loads, (DATA / "recorded/lws-crash-loop.jsonl").read_text().splitlines()):
        pods.add(line["object"])
        gang = msgspec.structs.replace(
            outline, pods={int(pod.metadata.labels[LWS_WORKER_INDEX]): pod for pod in pods.list()}
        )
        now = later(start, line["at"])
        states.append(
            follower.look(workload(1), revision="69cd77b9f5", partition=0, gangs=[gang], incidents=[], now=now).state
        )
    assert list(dict.fromkeys(states)) == ["waiting", "failed"]


def test_a_long_pull_is_given_the_guards_deadline():
    lws = Lws()
    lws.break_pod("pulling", state={"waiting": {"reason": "ContainerCreating"}})
    assert [lws.look(seconds).state for seconds in (0, 3599, 3600)] == ["waiting", "waiting", "failed"]
