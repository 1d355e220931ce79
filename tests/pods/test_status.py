from datetime import UTC, datetime

import pytest

from lwsctl.hardware.accelerators import KNOWN_ACCELERATORS
from lwsctl.kube import Forbidden
from lwsctl.kube.resources import EVENTS
from lwsctl.pods.failure_tracker import LISTS_PER_SWEEP, FailureTracker
from lwsctl.pods.status import PodStatusCache
from lwsctl.runtime import Change
from lwsctl.runtime.fakes import FakeClock, RecordingClient
from tests.support.manifests import THEN, as_pod


def second(number):
    return datetime(2026, 1, 1, 0, 0, number, tzinfo=UTC)


def pod(*, uid="u", node="n", waiting=None, refusal=None, deleted=None, **conditions):
    """Each condition is given as the second at which it turned true, or as its negative for false."""
    listed = [
        {"type": kind, "status": str(at >= 0), "reason": "Because", "lastTransitionTime": second(abs(at))}
        for kind, at in conditions.items()
    ]
    if refusal:
        listed[0] |= {"reason": "Unschedulable", "message": refusal}
    containers = [{"name": "main", "state": {"waiting": {"reason": waiting}}}] if waiting else []
    metadata = {"name": "p", "namespace": "ns", "uid": uid, "creationTimestamp": THEN, "deletionTimestamp": deleted}
    status = {"conditions": listed, "containerStatuses": containers}
    return as_pod({"metadata": metadata, "spec": {"nodeName": node}, "status": status})


READY = {"PodScheduled": 1, "Initialized": 2, "Ready": 3}


@pytest.fixture
def announced():
    return []


@pytest.fixture
def cache(announced):
    return PodStatusCache(lambda pod, milestone, when: announced.append((milestone, when.second)))


def test_each_milestone_is_announced_once_and_readiness_can_be_lost(cache, announced):
    for state in (pod(node=""), pod(PodScheduled=1), pod(**READY), pod(**READY), pod(**READY | {"Ready": -9})):
        cache.observe(state)
    assert cache.of(pod()).ready is None
    cache.observe(pod(**READY | {"Ready": 20}))
    assert cache.of(pod()).ready == second(20)
    assert announced == [("scheduled", 1), ("initialized", 2), ("ready", 3)]


def test_a_pod_that_was_ready_before_a_restart_is_not_announced_as_ready_again(cache, announced):
    cache.observe(pod(**READY | {"Ready": -9}))
    cache.observe(pod(**READY | {"Ready": 20}))
    assert ("ready", 20) not in announced


@pytest.mark.parametrize("trouble", [{"deleted": THEN}, {"waiting": "CrashLoopBackOff"}])
def test_a_pod_stops_counting_before_its_condition_says_so(cache, trouble):
    cache.observe(pod(**READY, **trouble))
    assert cache.of(pod()).ready is None


def test_scheduling_failures_are_counted_by_refusal_and_timed_by_the_clock(cache):
    for refusal in ("no gpu", "no gpu", "no cpu"):
        cache.observe(pod(node="", PodScheduled=-5, refusal=refusal))
    status = cache.of(pod())
    assert (status.scheduling_failures, status.unschedulable_for(second(35))) == (2, 30)


def test_pods_of_one_name_stay_apart_and_each_entry_goes_with_its_pod(cache):
    old, new = pod(uid="old", **READY), pod(uid="new", waiting="ErrImagePull")
    cache.observe(old)
    cache.observe(new)
    assert (cache.of(old).unready, cache.of(new).unready) == ((), (("main", "ErrImagePull"),))
    cache.forget(old)
    assert (cache.of(old).ready, cache.unready_pods()) == (None, [new])
    cache.forget(new)
    assert (len(cache), cache.unready_pods()) == (0, [])


class Rig:
    def __init__(self):
        self.api, self.clock, self.cache, self.failures = RecordingClient(), FakeClock(), PodStatusCache(), []
        self.investigator = FailureTracker(
            self.api,
            self.cache,
            is_managed=lambda pod: pod.metadata.uid != "foreign",
            on_failure=lambda pod, verdict: self.failures.append(verdict.cause),
            accelerators=KNOWN_ACCELERATORS,
            clock=self.clock,
        )

    def see(self, *pods):
        for each in pods:
            self.cache.observe(each)
            self.investigator.on_change(Change(None, each))

    def sweep(self):
        self.clock.advance(15)
        self.api.actions.clear()
        self.investigator.sweep()
        return [action.body.fields for action in self.api.actions]


def test_a_failure_is_reported_once_for_each_change_of_cause():
    rig = Rig()
    rig.see(
        *(
            pod(waiting=reason)
            for reason in ("ErrImagePull", "ContainerCreating", "ImagePullBackOff", "RunContainerError")
        )
    )
    rig.sweep()
    rig.see(pod(**READY), pod(waiting="RunContainerError"), pod(uid="foreign", waiting="ErrImagePull"))
    assert rig.failures == ["ImagePullError", "StartError", "StartError"]


def test_a_sweep_finds_what_only_events_or_the_clock_can_tell():
    rig = Rig()
    rig.see(pod(waiting="ContainerCreating"), pod(uid="unplaced", node=""), pod(uid="fine", **READY))
    rig.clock.advance(60)
    rig.api.reply("list", EVENTS, [{"involvedObject": {"uid": "u"}, "reason": "FailedMount"}])
    assert rig.sweep() == ["involvedObject.uid=u"]
    rig.see(pod(waiting="ContainerCreating"))
    assert rig.failures == ["VolumeMountError", "NoScheduler"]


def test_sweeps_keep_to_their_budget_and_every_pod_gets_its_turn():
    rig = Rig()
    rig.see(*(pod(uid=str(number), waiting="ContainerCreating") for number in range(2 * LISTS_PER_SWEEP)))
    first, then = rig.sweep(), rig.sweep()
    assert (len(first), len({*first, *then})) == (LISTS_PER_SWEEP, 2 * LISTS_PER_SWEEP)
    rig.api.reply("list", EVENTS, Forbidden())
    assert len(rig.sweep()) == 1
