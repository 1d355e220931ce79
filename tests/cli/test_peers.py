import json
import subprocess

import pytest
from click.testing import CliRunner

from lwsctl.cli.main import cli
from lwsctl.gangs.peers.reading import Identity
from tests.support.cluster import LWSCTL, Process
from tests.support.gang_world import GangWorld
from tests.support.manifests import node
from tests.support.waiting import eventually


@pytest.fixture
def data():
    world = GangWorld.plain(annotations={"lwsctl.io/address": "dns"})
    world.nodes.add(node("node", {"nic.lwsctl.io/1": "203.0.113.1"}))
    return world.data()


def peers(text, *arguments, **env):
    return CliRunner().invoke(cli, ["peers", "--from-file", "-", *arguments], input=text, env=env)


def test_every_format_is_derived_from_peers_json(data):
    for output, key in (("yaml", "worker-info.yaml"), ("hostfile", "hostfile"), ("json", "peers.json")):
        assert peers(data["peers.json"], "-o", output).stdout.strip() == data[key].strip()


@pytest.mark.parametrize("identity", [{"POD_UID": "uid-train-1"}, {"POD_NAME": "train-1"}, {"HOSTNAME": "train-1"}])
def test_env_can_be_sourced(data, identity):
    script = (
        peers(data["peers.json"], "-o", "env", **identity).stdout + "echo $MASTER_ADDR $NNODES $NODE_RANK $PEER_IPS"
    )
    assert subprocess.check_output(["sh", "-c", script], text=True) == "198.18.0.1 2 1 198.18.0.1,198.18.0.2\n"


def test_a_nics_addresses_replace_the_pod_ips(data):
    assert peers(data["peers.json"], "-o", "hostfile", "--nic", "1").stdout == "203.0.113.1 slots=1\n" * 2
    assert "train-0 on node node has no NIC 7 (it has 1)" in peers(data["peers.json"], "--nic", "7").stderr


@pytest.mark.parametrize(
    ("change", "env", "cause"),
    [
        ({}, {"POD_UID": "newer"}, "predecessor"),
        ({"complete": False, "waitingFor": ["train-1"]}, {}, "waiting for train-1"),
        ({"complete": False, "reason": "TooLarge"}, {}, "TooLarge"),
        ({"version": 2}, {}, "format version 2"),
        ({"size": 3}, {}, "ranks are missing"),
        (
            {"members": [{"rank": 0, "name": "a", "uid": "", "nodeName": "", "podIP": "$(reboot)"}]},
            {},
            "invalid name or address",
        ),
    ],
)
def test_a_list_that_cannot_be_used_is_one_line_and_no_output(data, change, env, cause, tmp_path):
    result = peers(json.dumps(json.loads(data["peers.json"]) | change), "--output-file", str(tmp_path / "out"), **env)
    assert (result.exit_code, result.stderr.count("\n"), list(tmp_path.iterdir())) == (1, 1, [])
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("environ", "gang"),
    [
        ({"LWS_LEADER_ADDRESS": "vllm-0.vllm.ml", "HOSTNAME": "gpu-node-7"}, "vllm-0"),
        ({"KUBERNETES_SERVICE_HOST": "x", "HOSTNAME": "my-train-12.svc.ml"}, "my-train"),
        ({"POD_NAME": "train-0", "HOSTNAME": "gpu-node-7"}, "train"),
        ({"HOSTNAME": "laptop-2"}, None),
    ],
)
def test_a_pod_works_out_its_own_gang(environ, gang):
    assert Identity.of(environ, "host").gang == gang


def test_it_waits_for_a_mounted_file_and_writes_its_own_whole(data, tmp_path):
    (mounted := tmp_path / "peers.json").touch()
    command = [
        *LWSCTL,
        "peers",
        "--wait",
        "--from-file",
        tmp_path,
        "-o",
        "hostfile",
        "--output-file",
        tmp_path / "hosts",
    ]
    process = Process(command, tmp_path / "log")
    eventually(lambda: "Waiting for" in process.stderr)
    (tmp_path / "next").write_text(data["peers.json"], "utf-8-sig")
    (tmp_path / "next").replace(mounted)
    assert (process.wait(), (tmp_path / "hosts").read_text()) == (0, data["hostfile"])
    assert not list(tmp_path.glob(".*"))
