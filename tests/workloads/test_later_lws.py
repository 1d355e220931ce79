"""DisaggregatedSets, Hash, and what later releases of LWS do, on objects that the real controllers made."""

import copy
import json
from datetime import timedelta

import pytest
from click.testing import CliRunner

from lwsctl.cli.main import cli
from lwsctl.errors import InputError
from lwsctl.gangs.admission.decision import decide
from lwsctl.incidents.history import past_of
from lwsctl.incidents.model import Incident, Report
from lwsctl.incidents.recovery import advice_from
from lwsctl.inputs.times import later
from lwsctl.install.opt_in import disable, enable, templates_of
from lwsctl.kube.decoding import converted
from lwsctl.kube.types.meta import LONG_AGO, ObjectMeta
from lwsctl.owners.disaggregated import DISAGGREGATED_SETS, SET_REVISION
from lwsctl.owners.lws_labels import LWS_GROUP_INDEX, LWS_REVISION
from lwsctl.reports.dumps import read_dump
from lwsctl.runtime.store import Store
from lwsctl.workloads.disaggregated import DisaggregatedSets
from lwsctl.workloads.labels import GANG
from lwsctl.workloads.objects import ServerObjects
from lwsctl.workloads.registry import workload_in
from lwsctl.workloads.settings import GUARD, Feature
from tests.support import DATA


def recorded(name):
    return json.loads((DATA / "recorded" / f"{name}.json").read_text())["items"]


def of_kind(objects, kind):
    return [each for each in objects if each["kind"] == kind]


@pytest.fixture
def gangs_in(tmp_path):
    def read(objects):
        (tmp_path / "dump.json").write_text(json.dumps({"kind": "List", "items": objects}))
        return read_dump([str(tmp_path / "dump.json")]).gangs

    return read


def test_a_set_s_gangs_have_its_name_its_revision_and_their_roles(gangs_in):
    gangs = gangs_in(recorded("disaggregatedset"))
    assert {(str(gang.workload_name), gang.revision, gang.ready) for gang in gangs} == {
        ("disaggregatedset/m", "fe012e12", True)
    }
    assert sorted(gang.role for gang in gangs) == ["decode"] * 2 + ["prefill"] * 4


def test_workers_are_found_by_their_owner_whatever_their_statefulset_is_called(gangs_in):
    objects = recorded("lws-hash")
    for workers in of_kind(objects, "StatefulSet"):
        old = workers["metadata"]["name"]
        workers["metadata"]["name"] = f"host-{old[-5:]}"
        for pod in (pod for pod in of_kind(objects, "Pod") if pod["metadata"]["name"] == f"{old}-1"):
            pod["metadata"]["name"] = f"host-{old[-5:]}-1"
            pod["metadata"]["ownerReferences"][0]["name"] = f"host-{old[-5:]}"
    assert [(str(gang.workload_name), len(gang.pods)) for gang in gangs_in(objects)] == [("lws/m", 2)] * 4


def failure(name, born, failed):
    report = Report(gang=name, revision="67f4bc6767", last_seen=failed, lineage="lws:m", born=born)
    return Incident(ObjectMeta(name, "default"), report)


def test_under_hash_successive_failures_add_up_and_simultaneous_ones_do_not(gangs_in):
    objects = recorded("lws-hash")
    for each in objects:
        each["metadata"]["namespace"] = "default"
    gang = gangs_in(objects)[0]
    moments = [gang.born - timedelta(seconds=seconds) for seconds in (30, 20, 10, 0)]
    in_a_row = Store.of([failure(f"m-{at}", moments[at], moments[at + 1]) for at in range(3)])
    at_once = Store.of([failure(f"m-{at}", LONG_AGO, gang.born) for at in range(3)])
    assert (len(past_of(gang, in_a_row)), len(past_of(gang, at_once))) == (3, 1)
    assert advice_from(past_of(gang, in_a_row), gang, later(gang.born, 1)).not_before

    of_kind(objects, "LeaderWorkerSet")[0]["spec"]["leaderWorkerTemplate"]["restartBackoff"] = {}
    assert advice_from(in_a_row.list(), gangs_in(objects)[0], later(gang.born, 1)).not_before is None


def test_a_group_that_lws_has_stopped_is_explained(tmp_path):
    objects = recorded("lws-hash")
    lws, leader = of_kind(objects, "LeaderWorkerSet")[0], of_kind(objects, "Pod")[0]
    labels = leader["metadata"]["labels"]
    counts = {f"{labels[LWS_REVISION]}/{labels[LWS_GROUP_INDEX]}": 2}
    lws["metadata"]["annotations"] = {"leaderworkerset.sigs.k8s.io/group-restart-counts": json.dumps(counts)}
    leader["metadata"]["annotations"]["leaderworkerset.sigs.k8s.io/group-restart-budget-exhausted"] = "true"
    leader["metadata"]["deletionTimestamp"] = leader["metadata"]["creationTimestamp"]
    (tmp_path / "dump.json").write_text(json.dumps({"kind": "List", "items": objects}))
    done = CliRunner().invoke(cli, ["diagnose", "-f", str(tmp_path / "dump.json")])
    assert (done.exit_code, "used up maxGroupRestarts (2)" in done.stdout, "To resume it" in done.stdout) == (
        3,
        True,
        True,
    )


def test_an_unknown_identity_is_refused_and_its_pods_are_let_through(gangs_in):
    objects = [each for each in recorded("lws-hash") if each["kind"] != "StatefulSet"]
    lws = of_kind(objects, "LeaderWorkerSet")[0]
    lws["spec"]["groupIdentity"] = "Future"
    for pod in of_kind(objects, "Pod"):
        pod["spec"]["schedulingGates"] = [{"name": GANG}]
    with pytest.raises(InputError, match="does not know groupIdentity"):
        enable(lws, {})
    admission = decide(gangs_in(objects)[0], [], default_scheduler_ok=False)
    assert (len(admission.due), admission.needs_crd) == (1, False)


def test_a_label_that_lws_left_on_its_statefulsets_does_not_opt_in(gangs_in):
    objects = recorded("lws-hash")
    for workers in of_kind(objects, "StatefulSet"):
        workers["metadata"]["labels"][GANG] = "true"
        del workers["spec"]["template"]["spec"]["schedulingGates"]
    assert not any(gang.opted_in for gang in gangs_in(objects))


def test_guarding_a_set_gates_every_role_and_disabling_takes_that_out():
    (parent,) = of_kind(recorded("disaggregatedset"), "DisaggregatedSet")
    disable(parent, Feature(0))
    enable(parent, {GUARD: "true"})
    assert [each["spec"]["schedulingGates"] for each in templates_of(parent)] == [[{"name": GANG}]] * 2
    disable(parent, Feature.GUARD)
    assert not any("schedulingGates" in each["spec"] for each in templates_of(parent))


@pytest.mark.parametrize(
    ("second", "status", "groups"),
    [({"replicas": 2}, {}, 8), ({"scaling": {"mode": "External"}}, {"replicas": 7, "desiredReplicas": 9}, 9)],
)
def test_sub_roles_add_up(second, status, groups):
    role = {"name": "decode", "spec": {"replicas": 1}, "subRoles": [{"replicas": 6}, second]}
    made = {
        "metadata": {"name": "m"},
        "spec": {"roles": [role]},
        "status": {"roleStatuses": [{"name": "decode"} | status]},
    }
    assert workload_in(converted(made, DISAGGREGATED_SETS)).shape.gangs == groups


class SetAndChildren:
    """A recorded set, whose revision is `fe012e12`."""

    def __init__(self, *, has_a_status):
        objects = recorded("disaggregatedset")
        (self.parent,) = of_kind(objects, "DisaggregatedSet")
        self.children = of_kind(objects, "LeaderWorkerSet")
        self.known = {"fe012e12": copy.deepcopy(self.parent["spec"])}
        if not has_a_status:
            del self.parent["status"]

    def edit(self, change):
        for role in self.parent["spec"]["roles"]:
            change(role["spec"]["leaderWorkerTemplate"]["workerTemplate"]["spec"])

    def let_lws_act(self, change):
        for child in copy.deepcopy(self.children):
            child["metadata"] |= {"name": child["metadata"]["name"] + "-next", "uid": child["metadata"]["uid"] + "2"}
            child["metadata"]["labels"][SET_REVISION] = "next"
            change(child["spec"]["leaderWorkerTemplate"]["workerTemplate"]["spec"])
            self.children.append(child)

    def objects(self):
        def list_all(resource, _):
            return [child if resource.view is dict else converted(child, resource) for child in self.children]

        return ServerObjects(list_all)

    def revision(self):
        parent = converted(self.parent, DISAGGREGATED_SETS)
        return DisaggregatedSets().revision_in_spec(self.objects(), parent, self.parent["spec"], self.known, None)


EDITS = {
    "an image": lambda pod: pod["containers"][0].update(image="other"),
    "a variable": lambda pod: pod["containers"][0].update(env=[{"name": "A", "value": "b"}]),
    "a removal": lambda pod: pod["containers"][0].pop("resources"),
    "a false": lambda pod: pod.update(automountServiceAccountToken=False),
}


@pytest.mark.parametrize("has_a_status", [False, True])
@pytest.mark.parametrize("edit", EDITS)
def test_any_change_of_a_set_s_templates_is_the_revision_that_lws_makes_of_it(edit, has_a_status):
    world = SetAndChildren(has_a_status=has_a_status)
    assert world.revision() == "fe012e12"
    world.edit(EDITS[edit])
    assert has_a_status or world.revision() is None
    world.let_lws_act(EDITS[edit])
    assert world.revision() == "next"


@pytest.mark.parametrize("edit", ["a variable", "an image"])
def test_with_no_status_a_set_that_is_first_seen_is_compared_with_its_children(edit):
    world = SetAndChildren(has_a_status=False)
    world.known = {}
    world.parent["spec"]["roles"][0]["spec"]["leaderWorkerTemplate"]["workerTemplate"]["metadata"]["labels"]["app"] = (
        "mine"
    )
    world.edit(lambda pod: pod["containers"][0]["resources"]["limits"].update({"nvidia.com/gpu": 1}))
    assert world.revision() == "fe012e12"
    world.edit(EDITS[edit])
    assert world.revision() is None


def test_with_no_status_groups_are_counted_by_the_children_and_an_autoscaled_set_is_not_held():
    world = SetAndChildren(has_a_status=False)
    parent = converted(world.parent, DISAGGREGATED_SETS)
    assert DisaggregatedSets().count_groups(world.objects(), parent, None) == (6, 6)
    assert DisaggregatedSets().count_groups(world.objects(), parent, "next") == (6, 0)
    assert DisaggregatedSets().read_workload(parent).unknown_setting is None
    world.parent["spec"]["roles"][0]["scaling"] = {"mode": "External"}
    autoscaled = converted(world.parent, DISAGGREGATED_SETS)
    assert "autoscaled" in DisaggregatedSets().read_workload(autoscaled).unknown_setting
