"""What the `rollout` commands write, on the recorded cluster."""

import pytest

from lwsctl.errors import InputError
from lwsctl.gangs.admission.gate import is_gated
from lwsctl.inputs.targets import Kind, parse_target
from lwsctl.kube.resources import PODS
from lwsctl.owners.lws import LEADER_WORKER_SETS
from lwsctl.rollouts.guard.release import release_rollout
from lwsctl.rollouts.lookup import change_rollout, read_rollout
from lwsctl.rollouts.protocol import Edit, Verb
from lwsctl.workloads.labels import APPROVED_REVISION, RETRY_TOKEN
from lwsctl.workloads.registry import kind_names
from tests.support.memory import MemoryCluster


@pytest.fixture
def cluster():
    return MemoryCluster.recorded()


def target(name):
    return parse_target(name, Kind.SERVICE, *kind_names())


def change(cluster, name, verb, **more):
    rollout, changed = change_rollout(cluster, "team", target(name), Edit(verb, **more), None)
    return rollout.view(), changed


@pytest.mark.parametrize("name", ["lws/failed", "lws/m", "dset/llm", "svc"])
def test_undo_puts_the_stable_template_back_once(cluster, name):
    view, changed = change(cluster, name, Verb.UNDO, to_revision="1")
    assert (view.images, changed) == (["app:1"], True)
    assert change(cluster, name, Verb.UNDO, to_revision="1")[1] is False


@pytest.mark.parametrize("name", ["lws/failed", "svc"])
def test_undo_names_the_revisions_that_there_are(cluster, name):
    with pytest.raises(InputError, match=r"no revision 7 \(it has 1, 2\)"):
        change(cluster, name, Verb.UNDO, to_revision="7")
    assert cluster.writes == []


@pytest.mark.parametrize("name", ["lws/soaking", "dset/llm", "svc"])
def test_an_upgrade_reaches_every_template(cluster, name):
    assert change(cluster, name, Verb.UPGRADE, images=["app:9"])[0].images == ["app:9"]


def test_retry_is_only_for_what_has_failed(cluster):
    change(cluster, "lws/failed", Verb.RETRY)
    assert RETRY_TOKEN in cluster.objects["LeaderWorkerSet", "failed"]["metadata"]["annotations"]
    with pytest.raises(InputError, match="no failed revision"):
        change(cluster, "lws/soaking", Verb.RETRY)


def test_resume_approves_the_canary_that_waits(cluster):
    view, _ = change(cluster, "lws/soaking", Verb.RESUME)
    assert view.metadata.annotations[APPROVED_REVISION] == view.update_revision


def test_release_writes_the_stable_template_back_in_the_patch_that_lets_go(cluster):
    released = release_rollout(cluster, "team", target("lws/failed"), ships_rejected=False, dry_run=None)
    view = read_rollout(cluster, "team", target("lws/failed")).view()
    assert (bool(released.written_back), view.images, view.is_held, view.is_managed) == (True, ["app:1"], False, False)
    assert cluster.written("patch", LEADER_WORKER_SETS) == ["failed"]


def test_release_keeps_hold_of_a_failed_version_whose_way_back_is_lost(cluster):
    for place in [place for place in cluster.objects if place[0] == "ControllerRevision" and "state" not in place[1]]:
        del cluster.objects[place]
    with pytest.raises(InputError, match="it stays held"):
        release_rollout(cluster, "team", target("lws/failed"), ships_rejected=False, dry_run=None)
    assert cluster.writes == []


def test_release_at_the_gate_ends_the_pause_and_lifts_the_gates(cluster):
    for name in ("lws/m", "dset/llm"):
        release_rollout(cluster, "team", target(name), ships_rejected=False, dry_run=None)
    assert "paused" not in cluster.objects["Deployment", "m"]["spec"]
    assert {pod.metadata.name for pod in cluster.list_all(PODS) if is_gated(pod)} == {"placed-1", "placed-1-1"}
