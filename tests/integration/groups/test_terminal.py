import os
import pty
import re
import subprocess

from lwsctl.incidents.model import INCIDENTS
from lwsctl.sandbox.tour import read_to_end
from lwsctl.workloads.settings import GUARD
from tests.support.cluster import LWSCTL
from tests.support.groups import crashing
from tests.support.manifests import OPT_IN
from tests.support.waiting import eventually

COMMANDS = [
    "status",
    "diagnose",
    "doctor",
    "gang list",
    "gang describe deepseek-r1-decode-0",
    "gang history",
    "gang fit lws/deepseek-r1-decode",
    "node list",
    "node suspects",
    "rollout list",
    "rollout history lws/deepseek-r1-decode",
]


def on_a_terminal(space, command):
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [*LWSCTL, *command.split()],
        stdout=theirs,
        env=os.environ | {"COLUMNS": "100", "KUBECONFIG": str(space.kubeconfig)},
    ):
        os.close(theirs)
        return re.sub(r"\x1b\[[0-9;]*m", "", read_to_end(ours))


def test_every_default_table_fits_100_columns_and_cuts_no_name(space):
    nodes = [space.add_node(f"gke-us-central1-a3-megagpu-8g-pool-4f9c2d1b-x7k{each}") for each in range(3)]
    space.start_cluster_wide_controller()
    space.apply("deepseek-r1-decode", 2, space.template(gpus=8), replicas=2, annotations={GUARD.key: "true"})
    space.add_statefulset(
        "finetune",
        1,
        space.template("app:rank-crash", labels=OPT_IN, annotations=crashing(0, how="ecc"), nodeName=nodes[0]),
    )
    eventually(lambda: space.all(INCIDENTS) and space.events("InsufficientGPU"))
    shown = {command: on_a_terminal(space, command) for command in [*COMMANDS, f"node drain {nodes[0]} --dry-run"]}
    assert [line for text in shown.values() for line in text.splitlines() if len(line) > 100] == []
    assert [command for command, text in shown.items() if not text] == []
    assert all(node in shown["node list"] for node in nodes)
