"""A cluster that grows tenfold, in which most pods belong to no gang."""

import time

import urllib3

from benchmarks import fleet
from benchmarks.measure import LWSCTL, controller, seconds_for
from lwsctl.kube.resources import PODS
from lwsctl.sandbox import Sandbox
from lwsctl.sandbox.processes import wait_until

PODS_ON_A_NODE = 10
NODES_FOR_A_GANG = 10


def grow(sandbox, first_node, last_node):
    """One pod in about twelve is a gang's."""
    gangs = range(first_node // NODES_FOR_A_GANG, last_node // NODES_FOR_A_GANG)
    for namespace in sorted({fleet.place_of(gang)[0] for gang in gangs}):
        sandbox.add_namespace(namespace)

    def fill(number):
        node, gang = f"node-{number}", number // NODES_FOR_A_GANG
        sandbox.add_node(node, nics=4, labels={"rack": f"r{number // 72}"})
        members = fleet.add_gang(sandbox.client, gang, node) if number % NODES_FOR_A_GANG == 0 else ()
        for rank in range(PODS_ON_A_NODE - len(members)):
            made = fleet.pod_manifest(gang, rank, node=node)
            made["metadata"] |= {"name": f"web-{number}-{rank}", "labels": {"app": f"web-{gang}"}, "annotations": {}}
            made["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "1"}}
            pod = sandbox.client.create(PODS, made)
            sandbox.client.patch(PODS, pod, {"status": fleet.running(made, number)}, subresource="status")

    fleet.in_parallel(fill, range(first_node, last_node))


def measure(sandbox, nodes):
    with controller(sandbox.kubeconfig, "--http-address=127.0.0.1:0") as program:
        program.wait_for("caches synced")
        figures = {"start s": time.monotonic() - program.started}
        program.cpu_seconds_once_quiet()
        figures["memory MB"] = program.megabytes()
        relist(sandbox, program)
        figures["peak in a relist MB"] = program.megabytes("VmHWM")
    for command in ("status -A", "diagnose -A", "node list"):
        figures[f"{command} s"] = seconds_for(LWSCTL, *command.split(), "--kubeconfig", sandbox.kubeconfig)
    print(
        f"{nodes * PODS_ON_A_NODE} pods, {nodes} nodes: "
        + ", ".join(f"{name} {each:.1f}" for name, each in figures.items()),
        flush=True,
    )


def relist(sandbox, program):
    """A server that has restarted no longer has the version that the watch had reached."""
    url = f"http://127.0.0.1:{program.logged('serving')[0]['port']}/metrics"
    plane = sandbox.control_plane
    plane.stop_apiserver()
    plane.start_apiserver()
    wait_until("a relist", lambda: b'lists_total{resource="pods"} 1.0' not in urllib3.request("GET", url).data, 600)
    program.cpu_seconds_once_quiet()


def tenfold():
    with Sandbox(nodes=0, workloads=False) as sandbox:
        for before, nodes in ((0, 500), (500, 5000)):
            grow(sandbox, before, nodes)
            measure(sandbox, nodes)
