import json

import pytest

from lwsctl.errors import InputError
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.install.live_opt_in import WorkloadEdit
from lwsctl.install.opt_in import disable, enable
from lwsctl.owners.lws import LEADER_WORKER_SETS
from lwsctl.runtime.fakes import RecordingClient
from lwsctl.sandbox import shapes
from lwsctl.workloads.labels import ROLLOUT
from lwsctl.workloads.settings import GUARD, PLACE, Feature


def lws(phase=None, **spec):
    made = shapes.leader_worker_set("ns", "vllm", 2, {"spec": {"containers": [{"name": "main"}]}}, **spec)
    state = {"version": 1, "uid": "u", "observedGeneration": 1, "phase": phase}
    made["metadata"] |= {"uid": "u", "annotations": {GUARD.key: "true", ROLLOUT: json.dumps(state)} if phase else {}}
    return made


def editing(change, features, *reads):
    api = RecordingClient()
    api.reply("get", LEADER_WORKER_SETS.decoded_as(dict), *reads)
    return api, WorkloadEdit(api, "ns", TargetName(Kind.LWS, "vllm"), lambda manifest: change(manifest, features))


@pytest.mark.parametrize(
    ("features", "replicas", "restarts"),
    [({GUARD: "true"}, 1, False), ({PLACE: "true"}, 1, True), ({PLACE: "true"}, 0, False)],
)
def test_only_a_change_of_the_template_restarts_pods_and_only_if_there_are_any(features, replicas, restarts):
    api, edit = editing(enable, features, lws(replicas=replicas))
    assert (edit.restarts_pods, api.writes) == (restarts, [])


def test_the_guard_is_switched_off_at_rest():
    api, edit = editing(disable, Feature.GUARD, lws("Healthy"), lws("Healthy"))
    edit.write(api)
    assert [write.body for write in api.writes] == [{"metadata": {"annotations": {GUARD.key: None}}}]


def test_a_rollout_that_began_while_the_user_thought_keeps_its_guard():
    api, edit = editing(disable, Feature.GUARD, lws("Healthy"), lws("Progressing"))
    with pytest.raises(InputError, match="a rollout is being guarded"):
        edit.write(api)
    assert api.writes == []


def test_nothing_is_written_but_the_patch_that_was_agreed_to():
    changed = lws()
    changed["spec"]["leaderWorkerTemplate"]["leaderTemplate"] = {"spec": {}}
    api, edit = editing(enable, {PLACE: "true"}, lws(), changed)
    with pytest.raises(InputError, match="someone changed lws/vllm"):
        edit.write(api)
    assert api.writes == []
