"""lwsctl beside Kubernetes' own EndpointSlice controller and kopf, each turning pods into one address list a gang."""

import itertools
import math
import random
import statistics
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks import fleet
from benchmarks.measure import RUNS, Program, controller, modern_sandbox
from lwsctl.kube import Object, Resource, Scope, Slim
from lwsctl.kube.resources import CONFIG_MAPS, PODS
from lwsctl.runtime import SharedInformer, ThreadGroup

CHANGES = 1000
# Cold starts and bursts vary by a third from one to the next, so three of them would make a ratio a lottery.
MORE_STARTS_AND_BURSTS = 12
TIME_LIMIT = 120
IDLE_SECONDS = 30
FIGURES = ("cold start s", "p50 ms", "p95 ms", "CPU/change ms", "in a burst ms", "memory MB", "peak MB")

_serials = itertools.count(20_000)


class Endpoint(Slim, frozen=True):
    addresses: tuple[str, ...] = ()


class EndpointSlice(Object, frozen=True):
    endpoints: tuple[Endpoint, ...] = ()


@dataclass(frozen=True)
class Contender:
    name: str
    start: Callable
    resource: Resource
    labels: str
    is_whole: Callable
    holds: Callable


def in_peers(config_map, ip):
    return f'"{ip}"' in config_map.data["peers.json"]


GO = Contender(
    "Go",
    lambda kubeconfig, binaries: Program(
        binaries / "kube-controller-manager",
        *(f"--kubeconfig={kubeconfig}", "--controllers=endpointslice", "--secure-port=0", "--leader-elect=false"),
        *("--kube-api-qps=100000", "--kube-api-burst=100000"),
    ),
    Resource("discovery.k8s.io/v1", "endpointslices", "EndpointSlice", EndpointSlice),
    "endpointslice.kubernetes.io/managed-by=endpointslice-controller.k8s.io",
    lambda made: len(made.endpoints) == fleet.GANG_SIZE,
    lambda made, ip: any(ip in endpoint.addresses for endpoint in made.endpoints),
)
LWSCTL = Contender(
    "lwsctl",
    lambda kubeconfig, _: controller(kubeconfig),
    CONFIG_MAPS,
    "app.kubernetes.io/managed-by=lwsctl",
    lambda made: "hostfile" in made.data,
    in_peers,
)
KOPF = Contender(
    "kopf",
    lambda kubeconfig, _: Program(
        *(sys.executable, "-m", "kopf", "run", "--standalone", "-A", "--quiet", Path(__file__).with_name("on_kopf.py")),
        env={"KUBECONFIG": str(kubeconfig)},
    ),
    CONFIG_MAPS,
    "published-by=kopf",
    lambda made: True,
    in_peers,
)


class Observer:
    """Notes when a contender's lists reach a watcher."""

    def __init__(self, contender, gangs):
        self._contender, self._gangs, self.whole = contender, gangs, set()
        self.awaited, self.arrived, self.at = None, threading.Event(), 0.0

    def observe(self, made):
        if self.awaited is None and self._contender.is_whole(made):
            self.whole.add(made.metadata.key)
        if self._contender.holds(made, self.awaited) if self.awaited else len(self.whole) == self._gangs:
            self.at = time.monotonic()
            self.arrived.set()

    def forget(self, made):
        pass


def follow_changes(program, observer, client, pods):
    """The p50 and p95 of the delay, and the CPU for each change, in ms."""
    time.sleep(3)  # so that what is left of the start is not billed to the changes
    cpu, delays = program.cpu_seconds(), []
    for pod in random.Random(1).sample(pods, CHANGES):
        observer.arrived.clear()
        observer.awaited, began = fleet.address(next(_serials)), time.monotonic()
        fleet.move(client, pod, observer.awaited)
        delays.append(observer.at - began if observer.arrived.wait(TIME_LIMIT) else TIME_LIMIT)
    time.sleep(1.5)  # nor the end of the changes left unbilled
    spent, cuts = program.cpu_seconds() - cpu, statistics.quantiles(delays, n=20)
    return cuts[9] * 1000, cuts[18] * 1000, spent / CHANGES * 1000


def follow_burst(program, observer, client, pods):
    """The CPU for each change, in ms, when they are sent as fast as the API server takes them."""
    *chosen, last = random.Random(2).sample(pods, CHANGES)
    cpu = program.cpu_seconds_once_quiet()
    fleet.in_parallel(lambda pod: fleet.move(client, pod, fleet.address(next(_serials))), chosen)
    observer.arrived.clear()
    observer.awaited = fleet.address(next(_serials))
    fleet.move(client, last, observer.awaited)
    observer.arrived.wait(TIME_LIMIT)
    return (program.cpu_seconds_once_quiet() - cpu) / CHANGES * 1000


def median_of_known(figures):
    return statistics.median([figure for figure in figures if not math.isnan(figure)] or [math.nan])


def one_run(contender, client, kubeconfig, binaries, pods, *, idle=False, one_by_one=True):
    """The FIGURES. Those not measured are NaN, and a cold start that misses the time limit is infinite."""
    observer = Observer(contender, len(pods) // fleet.GANG_SIZE)
    informer = SharedInformer(client, contender.resource, scope=Scope(labels=contender.labels))
    informer.add_mirror(observer)
    with ThreadGroup() as group:
        informer.start(group)
        informer.synced.wait()
        with contender.start(kubeconfig, binaries) as program:
            timings = [math.nan] * 5
            if not observer.arrived.wait(TIME_LIMIT):
                timings[0] = math.inf  # so that the median counts it, as the slowest
                print(f"{contender.name} published {len(observer.whole)} lists in the limit of {TIME_LIMIT} s")
            else:
                timings[0] = observer.at - program.started
                if one_by_one:
                    timings[1:4] = follow_changes(program, observer, client, pods)
                timings[4] = follow_burst(program, observer, client, pods)
            memory = [program.megabytes(), program.megabytes("VmHWM")] if one_by_one else [math.nan] * 2
            if idle:
                cpu = program.cpu_seconds()
                time.sleep(IDLE_SECONDS)
                print(f"{contender.name} idle: {(program.cpu_seconds() - cpu) / IDLE_SECONDS:.2%} of a core")
    left = client.list_all(contender.resource, Scope(labels=contender.labels))
    fleet.in_parallel(lambda made: client.delete(contender.resource, made), left)
    return timings + memory


def compare(pod_count):
    with modern_sandbox() as sandbox:
        pods = fleet.populate(sandbox, pod_count // fleet.GANG_SIZE)
        sample = sandbox.client.get(PODS.decoded_as(dict), *fleet.place_of(0))
        print(f"{len(pods)} pods of {len(str(sample).replace(' ', '')) / 1000:.1f} kB; medians of several runs")
        # kopf takes many minutes over 10,000 pods.
        contenders = (GO, LWSCTL, KOPF) if pod_count <= 1000 else (GO, LWSCTL)
        runs = {contender.name: [] for contender in contenders}
        where = (sandbox.client, sandbox.kubeconfig, sandbox.binaries)
        for turn in range(RUNS):
            for contender in contenders:
                runs[contender.name].append(one_run(contender, *where, pods, idle=contender is LWSCTL and turn == 0))
        for contender in (GO, LWSCTL) * MORE_STARTS_AND_BURSTS:
            runs[contender.name].append(one_run(contender, *where, pods, one_by_one=False))
    for name, figures in runs.items():
        print(f"{name} cold starts: {' '.join(f'{each[0]:.1f}' for each in figures)}")
        print(f"{name} bursts: {' '.join(f'{each[4]:.1f}' for each in figures)}")
    medians = {name: list(map(median_of_known, zip(*figures, strict=True))) for name, figures in runs.items()}
    for other in [name for name in runs if name != LWSCTL.name]:
        medians[f"lwsctl / {other}"] = [
            ours / theirs for ours, theirs in zip(medians["lwsctl"], medians[other], strict=True)
        ]
    print(f"{'':14}" + "".join(f"{name:>15}" for name in FIGURES))
    for name, figures in medians.items():
        print(f"{name:14}" + "".join(f"{figure:15.2f}" for figure in figures))
