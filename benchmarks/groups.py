"""Planning, waiting for room, and many gangs that fail at once."""

import hashlib
import statistics
import tempfile
import time
import tracemalloc
from itertools import zip_longest
from pathlib import Path

import msgspec

from benchmarks import fleet
from benchmarks.measure import LWSCTL, controller, seconds_for
from lwsctl.capacity.demand import Demand
from lwsctl.capacity.fit import fit
from lwsctl.capacity.needs import needs_of
from lwsctl.capacity.room import Room
from lwsctl.capacity.usage import Usage
from lwsctl.hardware.accelerators import KNOWN_ACCELERATORS
from lwsctl.incidents.model import INCIDENTS
from lwsctl.inputs.masking import masked
from lwsctl.kube.decoding import converted
from lwsctl.kube.resources import CONFIG_MAPS, EVENTS, NODES, PODS
from lwsctl.kube.types.node import Node
from lwsctl.kube.types.pod import Pod, PodSpec
from lwsctl.owners.lws import LEADER_WORKER_SETS
from lwsctl.owners.statefulsets import STATEFUL_SETS
from lwsctl.reports.fit import room_of, workload_fit
from lwsctl.reports.snapshot import Snapshot
from lwsctl.sandbox import Sandbox, shapes
from lwsctl.sandbox.jobs import NODE_FAULT
from lwsctl.sandbox.kubelet import LOGS
from lwsctl.sandbox.processes import wait_until
from lwsctl.workloads.labels import GANG
from lwsctl.workloads.lws_groups import as_workload
from lwsctl.workloads.objects import SavedObjects
from lwsctl.workloads.settings import TOPOLOGY


def planning():
    """As the planner does it: a fresh Room from the sums that the informer keeps, and then the search."""
    nodes = [
        msgspec.convert(shapes.node(f"node-{each}", each, gpus=8, nics=4, labels={"rack": f"r{each // 72}"}), Node)
        for each in range(5000)
    ]
    pods = []
    for serial in range(50_000):
        takes_gpus = serial % 10 == 0 and serial % 7200 > 720
        spec = shapes.pod_template(gpus=4 * takes_gpus, nodeName=f"node-{serial // 10}")["spec"]
        pods.append(msgspec.convert({"metadata": {"name": f"pod-{serial}", "uid": str(serial)}, "spec": spec}, Pod))
    tracemalloc.start()
    usage = Usage(pods)
    print(f"the sums, kept only once a gang asks to be placed: {tracemalloc.get_traced_memory()[0] / 1e6:.0f} MB")
    tracemalloc.stop()
    needs = needs_of(msgspec.convert(shapes.pod_template(gpus=8)["spec"], PodSpec))
    demand, times = Demand(tuple((rank, needs) for rank in range(64)), ("rack",)), []
    for _ in range(11):
        began = time.perf_counter()
        placement = fit(Room(nodes, usage.held()), demand)
        times.append(time.perf_counter() - began)
    print(
        f"a gang of {len(placement.nodes)} among 5,000 nodes and 50,000 pods: {statistics.median(times) * 1000:.0f} ms"
    )
    lws = converted(
        shapes.leader_worker_set("default", "many", 4, shapes.pod_template(gpus=4), replicas=1000), LEADER_WORKER_SETS
    )
    snapshot, began = Snapshot(SavedObjects(nodes), lambda: pods), time.perf_counter()
    found = workload_fit(snapshot, room_of(snapshot), as_workload(lws), KNOWN_ACCELERATORS)
    print(f"gang fit for {found.fits} groups there, without reading them: {time.perf_counter() - began:.1f} s")


def waiting():
    with Sandbox(nodes=8, rack_size=4) as sandbox, controller(sandbox.kubeconfig) as program:
        template = shapes.pod_template(
            gpus=16, labels={GANG: "true"}, annotations={TOPOLOGY.key: "rack"}, schedulingGates=[{"name": GANG}]
        )
        fleet.in_parallel(
            lambda each: sandbox.client.create(
                STATEFUL_SETS, shapes.statefulset("default", f"job-{each}", 2, template)
            ),
            range(200),
        )
        wait_until(
            "all to wait",
            lambda: sum(each.reason == "DoesNotFit" for each in sandbox.client.list_all(EVENTS)) >= 200,
            300,
        )
        cpu = program.cpu_seconds_once_quiet()
        time.sleep(30)
        print(f"200 gangs that wait for room: {(program.cpu_seconds() - cpu) / 30:.2%} of a core")


def storm():
    """LWS deletes the pods at once, so it is a race for their logs. Meanwhile another gang's address keeps changing."""
    with Sandbox(nodes=100) as sandbox, controller(sandbox.kubeconfig) as program:
        client, doomed, delays = sandbox.client, sandbox.client.list_all(NODES), []
        sandbox.add_node("apart", gpus=0)
        bystander = shapes.pod_template(labels={GANG: "true"}, nodeName="apart")
        client.create(STATEFUL_SETS, shapes.statefulset("default", "other", 1, bystander))
        template = shapes.pod_template("app:job", gpus=1, labels={GANG: "true"})
        client.create(shapes.LEADER_WORKER_SETS, shapes.leader_worker_set("default", "job", 8, template, replicas=100))
        wait_until("800 ready pods", lambda: sum(pod.ready for pod in client.list_all(PODS)) == 801, 300)
        fault = {"metadata": {"annotations": {NODE_FAULT: "ecc", LOGS: "long"}}}
        fleet.in_parallel(lambda node: client.patch(NODES, node, fault), doomed)

        def all_recorded():
            began, ip = time.monotonic(), fleet.address(60_000 + len(delays))
            fleet.move(client, client.get(PODS, "default", "other-0"), ip)
            wait_until("the list", lambda: ip in client.get(CONFIG_MAPS, "default", "other").data["peers.json"])
            delays.append(time.monotonic() - began)
            return len({each.report.gang for each in client.list_all(INCIDENTS)}) == 100

        wait_until("100 incidents", all_recorded, 300)
        mended = {"metadata": {"annotations": {NODE_FAULT: None}}}  # or the groups would go on crashing
        fleet.in_parallel(lambda node: client.patch(NODES, node, mended), doomed)
        program.cpu_seconds_once_quiet()
        first = {}
        for each in sorted(client.list_all(INCIDENTS), key=lambda each: each.report.first_seen):
            first.setdefault(each.report.gang, each.report)
        kept = sum(report.signature == "GPUFault" and report.culprit is not None for report in first.values())
        print(f"100 gangs of 8 with logs of 1 MB fail at once: {kept} named, peak {program.megabytes('VmHWM'):.0f} MB")
        print(f"another gang's list meanwhile: median {statistics.median(delays):.2f} s, worst {max(delays):.2f} s")


def postmortem():
    def plain(rank, step):
        return f"INFO 06-15 12:00:00 [rank {rank}] step {step} loss=0.{step % 997} lr=3e-4 tokens/s=41200\n"

    def with_an_id(_rank, step):
        return f"INFO 06-15 12:00:00 cmpl-{hashlib.md5(b'%d' % step).hexdigest()} done, error=None\n"

    for line in (plain, with_an_id):
        ending = ["torch.OutOfMemoryError: CUDA out of memory.\n"]
        logs = [[line(rank, step) for step in range(165_000)] + ending * (rank == 5) for rank in range(8)]
        steps = zip_longest(*logs)
        merged = [f"{rank}: {text}" for step in steps for rank, text in enumerate(step) if text]
        for form, files in (("a file for each rank", logs), ("merged", [merged])):
            with tempfile.TemporaryDirectory() as folder:
                paths = [Path(folder) / f"{number}.log" for number in range(len(files))]
                size = sum(path.write_text("".join(lines)) for path, lines in zip(paths, files, strict=True)) / 1e6
                seconds = seconds_for(LWSCTL, "postmortem", *paths, expect=3)
            print(f"postmortem on {size:.0f} MB of lines that are {line.__name__}, {form}: {seconds:.1f} s")
    for name, text in (("dashes", "token " + "-" * 2**20), ("key headers", "-----BEGIN PRIVATE KEY-----\n" * 37_000)):
        began = time.perf_counter()
        masked(text)
        print(f"masking 1 MB of {name}: {time.perf_counter() - began:.2f} s")
