from datetime import UTC, datetime

import msgspec
import pytest

from lwsctl.kube import InputError
from lwsctl.nodes import Node, NodeEdit, NodeEditor, Taint
from lwsctl.nodes.edits import difference, is_protected, parse_labels, parse_taints
from tests.support.scripted import CUT, Reply, refusal

NOW = datetime(2026, 1, 1, tzinfo=UTC)
SYSTEM = {"key": "node.kubernetes.io/unreachable", "effect": "NoExecute", "timeAdded": "2025-01-01T00:00:00Z"}


def manifest(labels=None, annotations=None, version="1", **spec):
    metadata = {
        "name": "n",
        "uid": "u",
        "resourceVersion": version,
        "labels": labels or {},
        "annotations": annotations or {},
    }
    return {"metadata": metadata, "spec": spec}


def node(*arguments, **spec):
    return msgspec.convert(manifest(*arguments, **spec), Node)


def patch(target, user="me", **edit):
    return difference(target, NodeEdit(**edit), user, NOW).patch


def taints(*specs):
    return dict(zip(("add_taints", "remove_taints"), parse_taints(specs), strict=True))


def test_only_the_named_labels_change_and_an_empty_edit_changes_nothing():
    target = node({"keep": "1", "drop": "2", "same": "3"})
    assert patch(target, labels=parse_labels(["new=", "drop-", "same=3", "absent-"])) == {
        "metadata": {"labels": {"new": "", "drop": None}}
    }
    assert patch(target) == {}


@pytest.mark.parametrize("edit", [{"labels": {"a": "2"}}, taints("t=2:NoSchedule")])
def test_a_value_that_exists_needs_overwrite(edit):
    target = node({"a": "1"}, taints=[{"key": "t", "value": "1", "effect": "NoSchedule"}])
    with pytest.raises(InputError, match="--overwrite"):
        patch(target, **edit)
    assert "2" in str(patch(target, overwrite=True, **edit))


@pytest.mark.parametrize(
    ("spec", "left"), [("t:NoExecute-", ["NoSchedule"]), ("t=ignored:NoExecute-", ["NoSchedule"]), ("t-", [])]
)
def test_removing_taints_keeps_the_others_whole(spec, left):
    target = node(taints=[SYSTEM, {"key": "t", "effect": "NoSchedule"}, {"key": "t", "effect": "NoExecute"}])
    assert patch(target, **taints(spec))["spec"]["taints"] == [SYSTEM, *({"key": "t", "effect": each} for each in left)]


@pytest.mark.parametrize("specs", [["a"], ["a b=c"], ["=c"], ["a=b c"], ["a=" + "x" * 64], ["a=1", "a-"], ["A.b/c=d"]])
def test_invalid_labels(specs):
    with pytest.raises(InputError):
        NodeEdit(parse_labels(specs))


@pytest.mark.parametrize(
    "specs", [["t=v"], ["t:Never"], ["t:noschedule-"], ["t:NoExecute", "t=v:NoExecute"], ["t:NoExecute", "t-"]]
)
def test_invalid_taints(specs):
    with pytest.raises(InputError):
        NodeEdit(**taints(*specs))


@pytest.mark.parametrize(
    ("key", "protected"),
    [
        ("kubernetes.io/hostname", True),
        ("topology.kubernetes.io/zone", True),
        ("k8s.io/x", True),
        ("a.b.k8s.io/x", True),
        ("notkubernetes.io/x", False),
        ("kubernetes.io", False),
        ("node-role.kubernetes.io/gpu", False),
    ],
)
def test_protected_keys(key, protected):
    assert is_protected(key) == protected


@pytest.mark.parametrize("value", ["lb", None])
def test_the_load_balancer_label_never_clobbers_another_value(value):
    with pytest.raises(InputError, match="'db', not 'lb'"):
        patch(node({"nodetype": "db"}), labels={"nodetype": value}, only_if={"nodetype": "lb"})


def test_a_cordon_keeps_its_author_until_it_is_lifted_and_anothers_is_not_lifted_in_passing():
    notes = patch(node(), "ana", unschedulable=True, reason="Xid 79")["metadata"]["annotations"]
    cordoned = node(None, notes, unschedulable=True)
    assert str(cordoned.cordon) == "cordoned by ana at 2026-01-01T00:00:00Z: Xid 79"
    assert patch(cordoned, unschedulable=True, reason="mine now") == {}
    with pytest.raises(InputError, match="cordoned by ana"):
        patch(cordoned, unschedulable=False)
    assert patch(cordoned, "ana", unschedulable=False) == {
        "metadata": {"annotations": dict.fromkeys(notes)},
        "spec": {"unschedulable": None},
    }


def test_notes_left_from_an_earlier_cordon_are_not_believed():
    notes = patch(node(), unschedulable=True, reason="why")["metadata"]["annotations"]
    later = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule", "timeAdded": "2026-02-01T00:00:00Z"}
    assert node(None, notes).cordon is None
    assert node(None, notes, unschedulable=True, taints=[later]).cordon.by is None


@pytest.fixture
def editor(server):
    server.script(Reply({"metadata": {}, "status": {"userInfo": {"username": "me"}}}))
    return NodeEditor(server.client())


def test_a_taint_added_between_the_read_and_the_write_survives(server, editor):
    server.script(
        refusal(409, "Conflict"), Reply(manifest(version="2", taints=[SYSTEM])), Reply(manifest()), refusal(403)
    )
    (result,) = editor.apply([(node(), NodeEdit(add_taints=(Taint("t", effect="NoSchedule"),)))])
    sent = server.requests[3].body
    assert (sent["metadata"]["resourceVersion"], sent["spec"]["taints"][0]) == ("2", SYSTEM)
    assert (result.outcome, result.remarks) == ("changed", ["no audit Event was written: refused"])


@pytest.mark.parametrize(("fault", "said"), [(refusal(404, message="gone"), "gone"), (CUT, "may have been changed")])
def test_a_failed_patch_is_a_result_and_nothing_is_created(server, editor, fault, said):
    server.script(fault)
    (result,) = editor.apply([(node(), NodeEdit({"a": "b"}))])
    assert (result.outcome, said in result.error) == ("failed", True)
    assert [seen.method for seen in server.requests[1:]] == ["PATCH"]


@pytest.mark.parametrize(
    ("target", "edit"),
    [(node({"node-role.kubernetes.io/master": ""}), NodeEdit()), (node(), NodeEdit(**taints("node.kubernetes.io/x-")))],
)
def test_one_protected_edit_stops_all_before_any_write(server, editor, target, edit):
    with pytest.raises(InputError, match="--allow-protected"):
        editor.apply([(node(), NodeEdit({"a": "b"})), (target, edit)])
    assert len(server.requests) == 1
