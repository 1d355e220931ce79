"""How often suspects are truly bad, and how many bad nodes are found, in a seeded simulation of a day.

Each fleet has 200 nodes and 20 workloads of 2 gangs of 4. A gang that fails is placed afresh on free nodes.
"""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import msgspec

from lwsctl.hardware.accelerators import KNOWN_ACCELERATORS
from lwsctl.incidents.model import Culprit, Incident, Report
from lwsctl.incidents.suspects import find_suspects
from lwsctl.kube.types.meta import ObjectMeta
from lwsctl.kube.types.node import Node
from lwsctl.kube.types.pod import Pod
from lwsctl.owners.lws_labels import LWS_GROUP_INDEX, LWS_NAME, LWS_REVISION, LWS_SIZE, LWS_WORKER_INDEX
from lwsctl.owners.statefulsets import StatefulSet
from lwsctl.sandbox import shapes
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.labels import GANG
from lwsctl.workloads.objects import SavedObjects

FLEETS = 100
BAD_NODES = 4
BAD_VERSIONS = 3
STEP = timedelta(minutes=15)
START = datetime(2026, 1, 1, tzinfo=UTC)
# For each step.
BAD_NODE_CRASHES = 0.5
BAD_VERSION_CRASHES = 0.5
ANY_GANG_CRASHES = 0.002
# For each crash.
BAD_NODE_SHOWS_GPU_FAULT = 0.7
WRONG_RANK_IS_BLAMED = 0.05


def owned_by(kind, owner):
    return [{"kind": kind, "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"], "controller": True}]


def as_gang(workload, places, ready_since):
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": ready_since.isoformat()}
    labels = {LWS_NAME: workload, LWS_REVISION: "v1", LWS_GROUP_INDEX: "0"}
    pods = [
        {
            "metadata": {
                "name": f"{workload}-0{f'-{rank}' if rank else ''}",
                "namespace": "ml",
                "uid": str(rank),
                "labels": labels | {LWS_WORKER_INDEX: str(rank), GANG: "true"},
                "annotations": {LWS_SIZE: "4"},
            },
            "spec": {"nodeName": node},
            "status": {"phase": "Running", "conditions": [ready]},
        }
        for rank, node in enumerate(places)
    ]
    workers = {
        "metadata": {
            "name": f"{workload}-0",
            "namespace": "ml",
            "uid": "workers",
            "labels": labels,
            "ownerReferences": owned_by("Pod", pods[0]),
        },
        "spec": {"replicas": 3, "ordinals": {"start": 1}},
    }
    for pod in pods[1:]:
        pod["metadata"]["ownerReferences"] = owned_by("StatefulSet", workers)
    return GangFinder(SavedObjects([msgspec.convert(workers, StatefulSet), *msgspec.convert(pods, list[Pod])])).all()[0]


def one_day(rng, nodes):
    """The suspects, and the bad nodes that ever held a pod."""
    names = [node.name for node in nodes]
    bad, used = set(rng.sample(names, BAD_NODES)), set()
    # A bad version fails in its own way on its own rank, and one of them looks like a fault of the GPU.
    bad_versions = {
        f"w{number}": signature
        for number, signature in zip(range(BAD_VERSIONS), ("GPUFault", "GPUOutOfMemory", None), strict=True)
    }
    free = rng.sample(names, len(names))
    gangs = {(f"w{number // 2}", number % 2): ([free.pop() for _ in range(4)], START) for number in range(40)}
    incidents, now = [], START
    while (now := now + STEP) < START + timedelta(days=1):
        for (workload, index), (places, _) in gangs.items():
            used.update(places)
            sick = [rank for rank, node in enumerate(places) if node in bad and rng.random() < BAD_NODE_CRASHES]
            if sick:
                rank, signature = sick[0], "GPUFault" if rng.random() < BAD_NODE_SHOWS_GPU_FAULT else None
            elif workload in bad_versions and rng.random() < BAD_VERSION_CRASHES:
                rank, signature = 1, bad_versions[workload]
            elif rng.random() < ANY_GANG_CRASHES:
                rank, signature = rng.randrange(4), None
            else:
                continue
            if rng.random() < WRONG_RANK_IS_BLAMED:
                rank, signature = rng.randrange(4), None
            culprit = Culprit(rank, node=places[rank])
            report = Report(
                f"lws/{workload}",
                f"{workload}-{index}",
                "v1",
                1,
                now,
                now,
                "ExitedWithError",
                signature,
                culprit,
                recent=(now,),
            )
            incidents.append(Incident(ObjectMeta(str(len(incidents)), "ml"), report))
            free = rng.sample(free + places, len(free) + 4)
            gangs[workload, index] = ([free.pop() for _ in range(4)], now)
    running = [as_gang(workload, *state) for (workload, _), state in gangs.items()]
    found = find_suspects(nodes, incidents, lambda: running, now, KNOWN_ACCELERATORS)
    return {each.name for each in found}, bad & used


def simulate(fleets=FLEETS):
    """The share of suspects that were bad, and of bad nodes that held a pod and were found."""
    nodes = [msgspec.convert(shapes.node(f"gpu-{each}", each, gpus=8, nics=0, labels={}), Node) for each in range(200)]
    tally = Counter()
    for seed in range(fleets):
        suspects, bad = one_day(random.Random(seed), nodes)
        tally.update(suspects=len(suspects), bad=len(bad), both=len(suspects & bad))
    return tally["both"] / tally["suspects"], tally["both"] / tally["bad"]


def accuracy():
    truly_bad, found = simulate()
    print(f"{FLEETS} fleets: {truly_bad:.1%} of suspects were bad, and {found:.1%} of bad nodes were found")
