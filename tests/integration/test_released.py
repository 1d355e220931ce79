"""What release 0.1.0 printed and stored, against today's code on a real API server."""

import json
from datetime import UTC, datetime

import msgspec

from lwsctl.inputs.times import timestamp
from lwsctl.kube.resources import CONFIG_MAPS, NODES, PODS, Resource
from lwsctl.owners.statefulsets import STATEFUL_SETS
from lwsctl.rollouts.service.model import ROLLING_SERVICES
from lwsctl.sandbox import shapes
from tests.support import DATA
from tests.support.surface import json_facts, released
from tests.support.waiting import eventually

STORED = DATA / "released" / "stored.json"
COMMANDS = [
    "diagnose",
    "gang list",
    "gang describe train",
    "peers train",
    "rollout list",
    "rollout history svc",
    "node list {node}",
    "node describe {node}",
    "node labels {node}",
    "node taints {node}",
]


def test_every_released_json_field_is_still_printed(space, controller):
    node = space.add_node()
    space.add_statefulset("train", 2, space.template(gpus=1, on_own_nodes=True))
    space.add_statefulset("broken", 1, space.template("app:oom"))
    space.add_service("svc", 1)
    space.true_list("train", 2)
    eventually(lambda: space.events("OOMKilled"))
    space.delete(STATEFUL_SETS, "broken")
    eventually(lambda: not space.exists(PODS, "broken-0"))
    space.lwsctl("node", "cordon", node, "--reason", "repair")
    space.lwsctl("node", "taint", node, "repair=xid:NoSchedule")

    facts = set()
    for command in COMMANDS:
        printed = space.lwsctl(*command.format(node=node).split(), "-o", "json").stdout
        facts.update(json_facts(json.loads(printed), command))
    assert released("json") - facts == set()


def restore(space, obj, owners=()):
    meta = {key: obj["metadata"].get(key, {}) for key in ("labels", "annotations")}
    meta |= {"name": obj["metadata"]["name"], "namespace": space.name, "ownerReferences": list(owners)}
    resource = Resource(obj["apiVersion"], f"{obj['kind'].lower()}s", obj["kind"])
    made = space.client.create(resource, obj | {"metadata": meta})
    return resource, made


def test_a_stored_service_keeps_its_revisions_and_can_be_undone(space):
    stored = json.loads(STORED.read_text())
    resource, service = restore(space, stored["service"])
    space.client.patch(resource, service, {"status": stored["service"]["status"]}, subresource="status")
    owner = msgspec.to_builtins(resource.reference(service).as_controller())
    for revision in stored["revisions"]:
        restore(space, revision, [owner])
    space.start_controller()

    def history():
        return json.loads(space.lwsctl("rollout", "history", "svc", "-o", "json").stdout)["items"]

    assert [each | {"created": None} for each in history()] == [each | {"created": None} for each in stored["history"]]
    space.lwsctl("rollout", "undo", "svc", "--to-revision", "1")
    assert space.get(ROLLING_SERVICES, "svc").status.stable_revision == stored["history"][0]["revision"]
    assert len(history()) == len(stored["history"])


def test_a_stored_peer_list_is_read_and_its_config_map_is_taken_over(space):
    config_map = json.loads(STORED.read_text())["configMap"]
    path = space.folder / "peers.json"
    path.write_text(config_map["data"]["peers.json"])
    for layout, key in (("json", "peers.json"), ("yaml", "worker-info.yaml"), ("hostfile", "hostfile")):
        assert (
            space.lwsctl("peers", "--from-file", path, "-o", layout).stdout.strip() == config_map["data"][key].strip()
        )

    _, made = restore(space, config_map)
    space.add_statefulset("train", 2)
    space.start_controller()
    space.true_list("train", 2)
    assert space.get(CONFIG_MAPS, "train").metadata.uid == made["metadata"]["uid"]


def test_a_stored_incident_opens_whole_and_then_outlives_its_workload(space):
    def opened():
        (listed,) = json.loads(space.lwsctl("gang", "history", "-o", "json").stdout)["items"]
        assert listed["culprit"]["line"] in space.lwsctl("incident", listed["id"]).stdout
        assert space.lwsctl("gang", "logs", "m-0").stdout.strip() == stored["report"]["members"][0]["log"].strip()
        return listed["id"]

    stored, lws = json.loads((STORED.parent / "incident.json").read_text()), space.add_lws("m", 1)
    now = timestamp(datetime.now(UTC))
    stored["report"] |= {"firstSeen": now, "lastSeen": now, "recent": [now]}
    resource, made = restore(space, stored, [shapes.controller_reference(lws)])
    name, before = made["metadata"]["name"], opened()
    space.start_controller()
    eventually(lambda: "ownerReferences" not in space.get(resource, name)["metadata"])
    assert (opened(), space.get(resource, name)["report"].items() >= stored["report"].items()) == (before, True)
    space.kubectl("delete", "lws", "m", "--cascade=foreground")
    assert opened() == before


def test_a_stored_cordon_keeps_its_author_and_reason(space):
    node, annotations = space.add_node(), json.loads(STORED.read_text())["cordon"]
    space.patch(NODES, node, {"metadata": {"annotations": annotations}, "spec": {"unschedulable": True}})
    (listed,) = json.loads(space.lwsctl("node", "list", node, "-o", "json").stdout)["items"]
    assert listed["cordon"] == {"by": "admin", "at": annotations["lwsctl.io/cordoned-at"], "reason": "repair"}
