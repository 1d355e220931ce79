from datetime import UTC, datetime

import pytest

from lwsctl.kube import Forbidden, NotFound, TransportError
from lwsctl.kube.errors import ServerError
from lwsctl.kube.resources import EVENTS
from lwsctl.kube.types.meta import ObjectReference
from lwsctl.runtime import EventRecorder, Note
from lwsctl.runtime.fakes import FakeClock, RecordingClient
from tests.support.waiting import eventually

POD = ObjectReference("v1", "Pod", "ns", "p", "uid")


class Rig:
    def __init__(self, group, clock):
        self.api, self.clock, self.marks = RecordingClient(), clock, 0
        self.recorder = EventRecorder(self.api, "test", clock=clock)
        self.recorder.start(group)

    def record(self, *messages, about=POD, reason="Why", essential=False):
        """Returns the writes that these notes caused."""
        before = len(self.api.actions)
        for message in messages:
            self.recorder.record(Note(about, "Warning", reason, message, essential))
        self.marks += 1
        self.recorder.record(Note(POD, "Normal", "Mark", mark := str(self.marks), essential=True))
        eventually(lambda: self.api.actions and self.api.actions[-1].body["message"] == mark)
        return self.api.actions[before:-1]


@pytest.fixture
def rig(group):
    return Rig(group, FakeClock(auto_advance=True))


def counts(writes):
    return [(write.verb, write.body["count"]) for write in writes]


def test_a_repeat_patches_the_count_and_an_expired_event_is_made_again(rig):
    rig.api.reply("patch", EVENTS, None, NotFound())
    assert counts(rig.record("m", "m", "m")) == [("create", 1), ("patch", 2), ("patch", 3), ("create", 3)]


def test_a_successor_of_the_same_name_has_its_own_count(rig):
    rig.record("m")
    assert counts(rig.record("m", about=ObjectReference("v1", "Pod", "ns", "p", "another"))) == [("create", 1)]


def test_similar_events_are_combined_from_the_tenth_until_a_quiet_spell(rig):
    writes = rig.record(*(f"m{number}" for number in range(1, 12)))
    assert counts(writes) == [("create", 1)] * 10 + [("patch", 2)]
    assert [write.body["message"] for write in writes[8:10]] == ["m9", "(combined from similar events): m10"]
    rig.clock.advance(601)
    assert rig.record("fresh")[0].body["message"] == "fresh"


def test_spam_is_held_back_but_counted_and_hides_no_other_reason(rig):
    assert len(rig.record(*["m"] * 40)) == 25
    assert len(rig.record("m", reason="Other")) == 1
    rig.clock.advance(300)
    assert counts(rig.record("m", "m")) == [("patch", 41)]


def test_essential_events_all_get_through(rig):
    messages = [f"step {number}" for number in range(60)]
    assert [write.body["message"] for write in rig.record(*messages, essential=True)] == messages


def test_only_faults_of_the_network_are_retried_and_not_for_ever(rig):
    rig.api.reply("create", EVENTS, Forbidden(), *[TransportError()] * 13)
    messages = [write.body["message"] for write in rig.record("refused", "lost", "late")]
    assert messages == ["refused"] + ["lost"] * 12 + ["late"] * 2


def test_an_event_about_a_node_goes_to_the_default_namespace(rig):
    assert rig.record("m", about=ObjectReference("v1", "Node", "", "n", "uid"))[0].key.startswith("default/n.")


def test_a_flood_is_dropped_rather_than_blocking(logs):
    recorder = EventRecorder(RecordingClient(), "test")
    for number in range(1005):
        recorder.record(Note(POD, "Normal", "Why", str(number)))
    assert sum(entry["event"].startswith("dropping") for entry in logs) == 5


def test_stopping_abandons_a_retry(group):
    rig = Rig(group, FakeClock())
    rig.api.reply("create", EVENTS, TransportError())
    rig.recorder.record(Note(POD, "Normal", "Why", "m"))
    eventually(lambda: rig.clock.sleeps)
    group.stop()
    assert group.join(30)
    assert len(rig.api.actions) == 1


def test_names_sort_in_the_order_of_recording_within_a_second(rig):
    writes = []
    for step in range(12):
        rig.clock.advance(0.001)
        writes += rig.record(f"step {step}", essential=True)
    names = [write.body["metadata"]["name"] for write in writes]
    assert (names, len(names)) == (sorted(set(names)), 12)


def test_a_standing_warning_outlasts_refusals_holds_up_nothing_and_has_one_name_in_every_process(rig, group):
    note = Note(POD, "Warning", "Why", "stands", standing=True)
    rig.api.reply("create", EVENTS, ServerError(code=503))
    rig.recorder.record(note)
    assert rig.record("other")[-1].body["message"] == "other"
    rig.api.reply("create", EVENTS, *[ServerError(code=503)] * 14)
    eventually(
        lambda: rig.clock.advance(5) or (rig.api.actions[-1].result and rig.api.actions[-1].body["message"] == "stands")
    )

    successor = Rig(group, FakeClock(datetime(2027, 1, 1, tzinfo=UTC)))
    successor.recorder.record(note)
    assert eventually(lambda: successor.api.actions)[0].key == rig.api.actions[-1].key
