"""How long commands take."""

import json
import statistics
import tempfile

from benchmarks import fleet
from benchmarks.measure import LWSCTL, RUNS, median_seconds_for, seconds_for
from lwsctl.sandbox import Sandbox


def help_text():
    print(f"lwsctl --help: {median_seconds_for(LWSCTL, '--help', runs=11) * 1000:.0f} ms")


def diagnose():
    """Every tenth gang cannot be placed."""
    message = "0/1250 nodes are available: 1250 Insufficient nvidia.com/gpu."
    refused = {
        "phase": "Pending",
        "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}],
    }
    items = []
    for serial in range(10_000):
        gang, rank = divmod(serial, fleet.GANG_SIZE)
        pod = fleet.pod_manifest(gang, rank) | {"kind": "Pod"}
        pod["metadata"]["uid"] = str(serial)
        pod["spec"]["containers"][0]["env"] += [
            {"name": f"SETTING_{number}", "value": "x" * 40} for number in range(30)
        ]
        pod["spec"]["nodeName"] *= bool(gang % 10)
        items.append(pod | {"status": fleet.running(pod, serial) if gang % 10 else refused})
    with tempfile.NamedTemporaryFile("w", suffix=".json") as dump:
        json.dump({"kind": "List", "items": items}, dump, indent=4)
        dump.flush()
        for output in ([], ["-o", "json"]):
            taken = median_seconds_for(LWSCTL, "diagnose", "-f", dump.name, *output, expect=3)
            print(
                f"10,000 pods in {dump.tell() / 1e6:.0f} MB of JSON, {' '.join(output) or 'as a table'}: {taken:.2f} s"
            )


def label():
    with Sandbox(nodes=1000, workloads=False) as sandbox:
        where = f"--kubeconfig={sandbox.kubeconfig}"
        kubectl = (sandbox.kubectl, f"--cache-dir={sandbox.kubeconfig.parent}/cache", "label", "nodes")
        times = {kubectl: [], (LWSCTL, "node", "label"): []}
        for turn in range(2 * RUNS + 1):  # the two are close, and single runs vary by a fifth
            for number, command in enumerate(times):
                times[command].append(seconds_for(*command, where, "--all", "--overwrite", f"rack=r{turn}-{number}"))
    theirs, ours = map(statistics.median, times.values())
    print(f"1,000 nodes: kubectl {theirs:.2f} s, lwsctl with its audit Events {ours:.2f} s, ratio {ours / theirs:.2f}")
