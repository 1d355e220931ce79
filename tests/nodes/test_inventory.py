import uuid

import msgspec
import pytest

from lwsctl.kube import InputError, LwsctlError
from lwsctl.kube.resources import WHOLE_NODES
from lwsctl.nodes import Node, select_nodes, summarise
from lwsctl.reports.dumps import read_saved
from lwsctl.runtime.fakes import RecordingClient
from tests.support import DATA
from tests.support.manifests import THEN, as_pod
from tests.support.scripted import CUT, refusal


def node(name="n", *addresses, labels=None, ready=None, allocatable=None):
    status = {
        "addresses": [{"type": "InternalIP", "address": address} for address in addresses],
        "conditions": [{"type": "Ready", "status": ready}] if ready else [],
        "allocatable": allocatable or {},
    }
    return msgspec.convert({"metadata": {"name": name, "labels": labels or {}}, "status": status}, Node)


def pod(count, resource="nvidia.com/gpu", on="n", phase="Running", deleted=None):
    spec = {"nodeName": on, "containers": [{"resources": {"requests": {resource: str(count)}}}]}
    return as_pod(
        {
            "metadata": {"name": str(uuid.uuid4()), "deletionTimestamp": deleted},
            "spec": spec,
            "status": {"phase": phase},
        }
    )


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"node-role.kubernetes.io/control-plane": ""}, True),
        ({"node-role.kubernetes.io/control-plane": "true"}, True),
        ({"node-role.kubernetes.io/master": "false"}, True),
        ({"node-role.kubernetes.io/controlplane": "true"}, True),
        ({"kubernetes.io/role": "master"}, True),
        ({"node.kubernetes.io/microk8s-controlplane": "x"}, True),
        ({"kubernetes.io/role": "agent", "node-role.kubernetes.io/worker": ""}, False),
    ],
)
def test_every_distributions_control_plane_is_known(labels, expected):
    assert node(labels=labels).is_control_plane == expected


def test_a_silent_kubelet_is_not_the_same_as_an_unready_one():
    assert [node(ready=each).readiness for each in ("True", "False", "Unknown", None)] == [
        "Ready",
        "NotReady",
        "Unknown",
        "Unknown",
    ]


def counts(allocatable, pods):
    return msgspec.structs.astuple(summarise([node(allocatable=allocatable)], pods)[0].accelerators)[:3]


def test_use_is_counted_as_the_scheduler_counts_it_and_is_unknown_without_pods():
    pods = [pod(1), pod(2, deleted=THEN), pod(4, phase="Failed"), pod(4, on="other"), pod(4, on=""), pod(1, "rdma/hca")]
    assert counts({"nvidia.com/gpu": "8", "rdma/hca": "1k"}, pods) == (8, 3, 5)
    assert counts({"nvidia.com/gpu": "2"}, pods) == (2, 3, 0)
    assert counts({"nvidia.com/gpu": "8"}, None) == (8, None, None)


def test_neuron_chips_are_not_counted_twice():
    allocatable = {"aws.amazon.com/neuron": "16", "aws.amazon.com/neuroncore": "32"}
    assert counts(allocatable, [pod(3, "aws.amazon.com/neuroncore")]) == (16, 2, 14)


FLEET = [node("a"), node("b"), node("c", "192.0.2.1"), node("d", "192.0.2.1"), node("e", "192.0.2.2", "2001:db8::1")]


def select(*arguments, **options):
    api = RecordingClient()
    api.reply("list", WHOLE_NODES, FLEET)
    return [each.name for each in select_nodes(api, *arguments, **options)]


def test_nodes_without_an_address_or_sharing_one_each_get_a_row():
    assert [each.name for each in summarise(FLEET, [])] == select() == list("abcde")


def test_nodes_are_found_by_name_or_address_once_each():
    assert (select(["2001:DB8:0::1", "a", "192.0.2.2"]), select([])) == (["e", "a"], [])


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        ({"targets": ["192.0.2.1"]}, "several nodes"),
        ({"targets": ["node/typo", "typo"]}, "not found"),
        ({"selector": ""}, "selector"),
    ],
)
def test_an_unclear_choice_is_an_error(choice, cause):
    with pytest.raises(InputError, match=cause):
        select(**choice)


@pytest.mark.parametrize("fault", [refusal(403), refusal(500), CUT])
def test_a_failure_is_never_an_empty_list(server, fault):
    server.script(*[fault] * 4)
    with pytest.raises(LwsctlError):
        select_nodes(server.client())


def test_lost_gpus_are_counted():
    nodes = read_saved([str(DATA / "inputs/nodes-with-lost-gpus.json")]).nodes
    assert [(each.accelerators.total, each.accelerators.lost) for each in summarise(nodes, [])] == [(7, 1), (0, 8)]
