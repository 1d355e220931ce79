import threading

import pytest

from lwsctl.kube import Conflict, InputError, TransportError
from lwsctl.kube.resources import PODS
from lwsctl.runtime import LeaderElector, LeaseTimings, NotLeader, ThreadDied, ThreadGroup
from lwsctl.runtime.election import LEASES
from lwsctl.runtime.fakes import FakeClock, RecordingClient
from tests.support.scripted import refusal, thing
from tests.support.waiting import eventually


def lease(holder, renewed="1999-01-01T00:00:00.000000Z", seconds=15):
    spec = {"holderIdentity": holder, "renewTime": renewed, "leaseDurationSeconds": seconds, "leaseTransitions": 3}
    return thing("lock", 1, spec=spec)


class Rig:
    def __init__(self):
        self.api, self.clock = RecordingClient(), FakeClock()
        self.elector = LeaderElector(self.api, "ns", "lock", identity="me", clock=self.clock)

    def attempt(self, *found, after=0):
        """Whether it leads afterwards, and the requests that it made."""
        self.clock.advance(after)
        self.api.actions.clear()
        self.api.reply("get", LEASES, *found)
        self.elector.try_to_lead()
        return self.elector.leading, [action.verb for action in self.api.actions]


@pytest.fixture
def rig():
    return Rig()


def test_an_absent_lease_is_created_and_then_renewed_without_a_read(rig):
    assert rig.attempt() == (True, ["get", "create"])
    assert rig.api.actions[1].body["spec"]["renewTime"] == "2026-01-01T00:00:00.000000Z"
    assert rig.attempt(after=2) == (True, ["patch"])
    assert (rig.api.actions[0].if_unchanged, "acquireTime" in rig.api.actions[0].body["spec"]) == (True, False)


def test_a_released_lease_is_free_at_once(rig):
    assert rig.attempt(lease("")) == (True, ["get", "patch"])
    assert rig.api.actions[1].body["spec"]["leaseTransitions"] == 4


def test_anothers_lease_expires_by_its_own_term_from_when_it_was_last_seen_to_change(rig):
    assert rig.attempt(lease("other", seconds=30)) == (False, ["get"])
    renewed = lease("other", "1999-01-01T00:00:02.000000Z", seconds=30)
    assert [rig.attempt(renewed, after=seconds)[0] for seconds in (29, 29, 1)] == [False, False, True]


def test_deleting_a_live_leaders_lease_does_not_make_two_leaders(rig):
    rig.attempt(lease("other"))
    assert (rig.attempt(after=14), rig.attempt(after=1)) == ((False, ["get"]), (True, ["get", "create"]))


def test_losing_the_race_for_a_free_lease_is_not_leading(rig):
    rig.api.reply("patch", LEASES, Conflict())
    assert rig.attempt(lease("")) == (False, ["get", "patch"])


@pytest.mark.parametrize(
    ("holder", "expected"), [("me", (True, ["patch", "get", "patch"])), ("other", (False, ["patch", "get"]))]
)
def test_a_renewal_that_conflicts_reads_again(rig, holder, expected):
    rig.attempt()
    rig.api.reply("patch", LEASES, Conflict())
    assert rig.attempt(lease(holder), after=2) == expected


def test_a_leader_that_cannot_renew_stops_writing_for_good(rig, server):
    rig.attempt()
    rig.api.reply("patch", LEASES, TransportError())
    assert rig.attempt(after=9)[0]
    server.script(lambda _: rig.clock.advance(1) or refusal(429))
    with pytest.raises(NotLeader):
        server.client().guarded(rig.elector.require_leadership).create(PODS, thing("p", ""))
    assert (len(server.requests), rig.attempt()) == (1, (False, []))


def test_a_renewal_that_hangs_still_ends_the_group(rig):
    elected, hang = threading.Event(), threading.Event()
    rig.api.patch = lambda *_, **__: hang.wait() and None

    def main():
        with ThreadGroup(grace=0) as group:
            rig.elector.start(group, elected.set)
            assert elected.wait(30)
            eventually(lambda: rig.clock.advance(1) or group.stopping.is_set())

    with pytest.raises(ThreadDied, match="lost the lease ns/lock"):
        main()


@pytest.mark.parametrize(("holder", "verbs"), [("me", ["get", "patch", "get", "patch"]), ("other", ["get"])])
def test_release_frees_only_its_own_lease_and_retries_a_conflict(rig, holder, verbs):
    rig.attempt()
    rig.api.actions.clear()
    rig.api.reply("get", LEASES, lease(holder), lease(holder))
    rig.api.reply("patch", LEASES, Conflict())
    rig.elector.release()
    eventually(lambda: [action.verb for action in rig.api.actions] == verbs)
    assert rig.attempt() == (False, [])


@pytest.mark.parametrize("timings", [(10, 10, 2), (15, 2, 2), (15, 10, 0)])
def test_timings_that_could_allow_two_leaders_are_refused(timings):
    with pytest.raises(InputError):
        LeaseTimings(*timings)
