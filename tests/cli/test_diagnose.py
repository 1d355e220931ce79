import json
import re

import pytest
import yaml
from click.testing import CliRunner

from lwsctl.cli.main import cli
from lwsctl.sandbox import shapes
from tests.support import DATA, ROOT
from tests.support.manifests import recorded

CASE = json.loads((DATA / "diagnosis-cases/mount-multi-attach.json").read_text())
POD, EVENT = CASE["pod"], CASE["events"][0] | {"kind": "Event"}
LIST = {"apiVersion": "v1", "kind": "List", "items": [POD, {"kind": "Service", "spec": 3}, EVENT]}


def diagnose(content, *arguments):
    content = content if isinstance(content, bytes | str) else json.dumps(content)
    result = CliRunner().invoke(cli, ["diagnose", "-f", "-", "--at", "2026-06-15T12:00:00Z", *arguments], input=content)
    assert result.exception is None or isinstance(result.exception, SystemExit), result.exception
    return result


def without_kind(obj):
    return {key: value for key, value in obj.items() if key != "kind"}


SAVED = {
    "yaml": yaml.safe_dump(LIST),
    "bom and crlf": json.dumps(LIST, indent=4).replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": yaml.safe_dump(LIST).replace("\n", "\r\n").encode("utf-16"),
    "yaml documents": "---\n" + yaml.safe_dump_all([POD, None, EVENT]),
    "unquoted": re.sub(r"'(20[-0-9T:]+Z|True|False)'", r"\1", yaml.safe_dump(LIST)),
    "times without a zone": json.dumps(LIST).replace('Z"', '"'),
    "json documents": json.dumps(POD, indent=1) + json.dumps(EVENT),
    "array": [POD, EVENT],
    "typed lists": "\n".join(
        json.dumps({"kind": f"{o['kind']}List", "items": [without_kind(o)]}) for o in (POD, EVENT)
    ),
    "nulls": LIST | {"items": [POD | {"spec": POD["spec"] | {"initContainers": None}}, None, EVENT | {"series": None}]},
    "twice": LIST | {"items": [POD, POD, EVENT]},
    "watch events": "\n".join(json.dumps({"type": "ADDED", "object": obj}) for obj in (POD, EVENT)),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_dump_reads_the_same_however_it_was_saved(how):
    clean, saved = diagnose(LIST, "-o", "json"), diagnose(SAVED[how], "-o", "json")
    assert [item["cause"] for item in json.loads(clean.stdout)["items"]] == ["VolumeMountError"]
    assert (saved.exit_code, saved.stdout, saved.stderr) == (3, clean.stdout, "")


def test_the_fields_of_a_verdict():
    (item,) = json.loads(diagnose(LIST, "-o", "json").stdout)["items"]
    fields = "namespace pod uid node gang rank cause severity since container resources summary evidence hint"
    assert list(item) == [*fields.split(), "drained", "signature", "line", "lines"]
    assert item["evidence"] == {"reason": "FailedAttachVolume", "message": EVENT["message"]}
    assert (item["severity"], item["since"]) == ("failing", "2026-06-15T11:15:00Z")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (
            "Name:         p\r\nNamespace:    ml\r\nNode:  x\r\n",
            "kubectl describe; save it with: kubectl get pods,events",
        ),
        ("NAME   READY   STATUS\np  0/1  Pending", "kubectl's table"),
        ("", "holds no pods"),
        ({"kind": "Service"}, "holds no pods"),
        (json.dumps(LIST)[:-40], "not valid JSON at line 1"),
        ("[" * 100_000, "nested deeper"),
        (POD | {"status": {"conditions": 3}}, "cannot be read"),
        (b"\x1f\x8b\x08\0\0\0x", "cannot be unpacked"),
        (b"```json\n{}\n```\n", "not valid YAML or JSON at line 1"),
        (b"\x7fELF\2\1\1\0\0\0x", "not a text file"),
        ({"kind": "List", "items": []}, "holds no pods"),
        ([EVENT], "holds no pods"),
        (f"[{'{},' * 500_000}{{}}]", "no Kubernetes objects"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_anything_else_gets_one_line(content, cause):
    result = diagnose(content)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert cause in result.stderr


def test_a_pod_that_cannot_be_read_is_named_and_the_rest_are_not_called_fine():
    result = diagnose([*recorded("lws-size-one").values(), POD | {"spec": 3}])
    assert (result.exit_code, result.stdout) == (1, "2 pods: 2 healthy\n")
    assert "cannot be read" in result.stderr


@pytest.mark.parametrize("output", [[], ["-o", "wide"], ["-o", "json"], ["-o", "yaml"]])
def test_text_from_the_cluster_stays_text(output):
    result = diagnose([POD, EVENT | {"message": "[bold]x[/bold]\x1b]0;owned\x07\x9b2J"}], *output)
    assert "[bold]x[/bold]" in result.stdout
    assert result.stdout.replace("\n", "").isprintable()


def coscheduled():
    return list(recorded("lws-coscheduled").values())


def test_pods_fold_by_cause_with_the_root_cause_first_and_healthy_ones_counted():
    result = diagnose(coscheduled())
    rows = [line.split("  ")[:2] for line in result.stdout.splitlines() if line[:1].isalpha()]
    assert (result.exit_code, [row[0] for row in rows]) == (3, ["CAUSE", "InsufficientGPU", "GangIncomplete"])
    assert rows[1][1] == "g-1, g-1-1"
    assert result.stdout.endswith("6 pods: 2 failing, 1 waiting, 3 healthy\n")


@pytest.mark.parametrize(
    ("arguments", "pods", "code"),
    [
        (["gang/g-0"], [("g-0", 0), ("g-0-1", 1), ("g-0-2", 2)], 0),
        (["sts/g"], [("g-1", 0), ("g-0", 0)], 3),
        (["pod/g-1-2"], [("g-1-2", 2)], 0),
        (["lws/g", "-l", "leaderworkerset.sigs.k8s.io/worker-index in (1, 7),!gone"], [("g-1-1", 1), ("g-0-1", 1)], 3),
        (["-n", "other"], [], 0),
    ],
)
def test_targets_and_selectors(arguments, pods, code):
    result = diagnose(coscheduled(), "-o", "json", *arguments)
    assert ([(item["pod"], item["rank"]) for item in json.loads(result.stdout)["items"]], result.exit_code) == (
        pods,
        code,
    )


@pytest.mark.parametrize(
    ("arguments", "code"), [(["lws/typo"], 1), (["-l", "a=b c"], 1), (["secret/x"], 2), (["--at", "noon"], 2)]
)
def test_a_slip_is_never_a_clean_bill_of_health(arguments, code):
    assert diagnose(coscheduled(), *arguments).exit_code == code


def test_earlier_failures_are_counted_by_node():
    def record(node, count):
        about = {"kind": "LeaderWorkerSet", "namespace": "default", "name": "g"}
        message = f"OOMKilled: pod g-0-1 on node {node}: container main was killed"
        return {
            "kind": "Event",
            "metadata": {"annotations": {"lwsctl.io/failed-pod": "g-0-1", "lwsctl.io/failed-node": node}},
            "involvedObject": about,
            "reason": "OOMKilled",
            "message": message,
            "count": count,
            "source": {"component": "lwsctl"},
        }

    about = {"kind": "Pod", "namespace": "default", "name": "g-0-2", "uid": "gone"}
    kubelet = {"kind": "Event", "involvedObject": about, "reason": "FailedMount", "count": 9, "source": {"host": "bad"}}
    dump = [*coscheduled(), record("ok", 1), record("bad", 4), kubelet]
    assert json.loads(diagnose(dump, "gang/g-0", "-o", "json").stdout)["earlierFailures"] == [
        {"node": "bad", "count": 5, "causes": {"OOMKilled": 4, "VolumeMountError": 1}, "pods": ["g-0-1", "g-0-2"]},
        {"node": "ok", "count": 1, "causes": {"OOMKilled": 1}, "pods": ["g-0-1"]},
    ]
    assert "earlier" not in diagnose(dump, "gang/g-1").stdout


def test_the_example_dump_has_something_to_show():
    result = diagnose((ROOT / "examples/stuck-pods.yaml").read_bytes())
    assert (result.exit_code, result.stdout.splitlines()[1].split()[0]) == (3, "OOMKilled")


def test_a_lone_leader_under_coscheduling_is_warned_of():
    objects = recorded("lws-coscheduled")
    uid = objects["StatefulSet", "g"]["metadata"]["ownerReferences"][0]["uid"]
    lws = shapes.leader_worker_set("default", "g", 3, shapes.pod_template(), replicas=2, startupPolicy="LeaderReady")
    objects["LeaderWorkerSet", "g"] = lws | {"kind": "LeaderWorkerSet", "metadata": lws["metadata"] | {"uid": uid}}
    for (kind, _), obj in objects.items():
        if kind == "Pod" and obj["metadata"]["labels"]["leaderworkerset.sigs.k8s.io/worker-index"] != "0":
            obj["spec"].pop("nodeName", None)
            obj["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"] = "group"
            obj["status"] = {"phase": "Pending"}
    assert "lwsctl.io/place" in diagnose(list(objects.values())).stdout
