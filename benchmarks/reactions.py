"""How quickly, and with how many writes, the controller reacts on a whole sandbox."""

import signal
import statistics
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import urllib3

from benchmarks import fleet
from benchmarks.measure import RUNS, Program, controller
from lwsctl.install.opt_in import enable
from lwsctl.kube import Resource, Scope
from lwsctl.kube.resources import CONFIG_MAPS, PODS
from lwsctl.owners.lws import LEADER_WORKER_SETS
from lwsctl.owners.statefulsets import STATEFUL_SETS
from lwsctl.pods import diagnose
from lwsctl.pods.verdict import Cause
from lwsctl.rollouts.service.model import ROLLING_SERVICES
from lwsctl.rollouts.service.revisions import revision_of
from lwsctl.runtime import SharedInformer, ThreadGroup
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.sandbox import Sandbox, shapes
from lwsctl.sandbox.processes import free_ports, wait_until
from lwsctl.workloads.labels import GANG
from lwsctl.workloads.settings import GUARD
from tests.support.caches import state_of
from tests.support.debian import alertmanager_in

DEPLOYMENTS = Resource("apps/v1", "deployments", "Deployment")
SERVICES = ROLLING_SERVICES.decoded_as(dict)
REPLICAS = 20


@contextmanager
def working_cluster():
    with Sandbox() as sandbox, controller(sandbox.kubeconfig) as program, ThreadGroup() as group:
        program.wait_for("caches synced")
        yield sandbox.client, group


class Seen(list):
    """Every state of a resource's objects, with the time at which it arrived."""

    def __init__(self, client, resource, group):
        self._grown = threading.Condition()
        informer = SharedInformer(client, resource, scope=Scope("default"))
        informer.add_handler(self._note)
        informer.start(group)
        informer.synced.wait()

    def _note(self, change):
        with self._grown:
            self.append((time.monotonic(), change.sides[-1]))
            self._grown.notify_all()

    def first(self, holds):
        with self._grown:
            found = self._grown.wait_for(lambda: next((at for at, obj in self if holds(obj)), None), timeout=300)
        if not found:
            raise TimeoutError
        return found


def big_gang():
    with working_cluster() as (client, group):
        pods, lists = Seen(client, PODS, group), Seen(client, CONFIG_MAPS, group)
        client.create(
            STATEFUL_SETS, shapes.statefulset("default", "big", 512, shapes.pod_template(labels={GANG: "true"}))
        )
        lists.first(lambda made: "hostfile" in made.data)
        writes = sum(made.metadata.name == "big" for _, made in lists)
        print(f"a gang of 512 came up with {len(pods)} pod events and {writes} writes")


def _spec(name, image):
    return {"replicas": REPLICAS, "template": shapes.pod_template(image, labels={"app": name})}


def _is_done(obj, generation):
    status = obj.get("status", {})
    counts = [status.get(name) for name in ("replicas", "updatedReplicas", "availableReplicas")]
    return (
        status.get("observedGeneration") == generation
        and counts == [REPLICAS] * 3
        and status.get("phase", "Healthy") == "Healthy"
    )


def rollout():
    same_surge = {
        "selector": {"matchLabels": {"app": "theirs"}},
        "strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
    }
    with working_cluster() as (client, group):
        rivals = {}
        for resource, name, more in ((DEPLOYMENTS, "theirs", same_surge), (SERVICES, "ours", {})):
            seen = Seen(client, resource, group)
            made = client.create(
                resource, {"metadata": {"name": name, "namespace": "default"}, "spec": _spec(name, "app:0") | more}
            )
            seen.first(lambda obj: _is_done(obj, 1))
            rivals[resource] = (name, made, seen, [])
        for version in range(1, 2 * RUNS):
            for resource, (name, made, seen, times) in rivals.items():
                seen.clear()
                began = time.monotonic()
                generation = client.patch(resource, made, {"spec": _spec(name, f"app:{version}")})["metadata"][
                    "generation"
                ]
                times.append(seen.first(lambda obj, generation=generation: _is_done(obj, generation)) - began)
                time.sleep(1)
    theirs, ours = (statistics.median(rival[3]) for rival in rivals.values())
    print(f"{REPLICAS} replicas: Deployment {theirs:.2f} s, RollingService {ours:.2f} s, ratio {ours / theirs:.2f}")


def rollback():
    with working_cluster() as (client, group):
        pods, states = Seen(client, PODS, group), Seen(client, ROLLING_SERVICES, group)
        made = client.create(
            SERVICES, {"metadata": {"name": "svc", "namespace": "default"}, "spec": _spec("svc", "app:0")}
        )
        states.first(lambda service: service.status.phase == "Healthy")
        for tag in ("missing", "oom"):
            pods.clear()
            states.clear()
            revision = revision_of(
                client.patch(SERVICES, made, {"spec": _spec("svc", f"app:{tag}")})["spec"]["template"]
            )
            shown = pods.first(lambda pod: any(each.state.waiting for each in pod.status.container_statuses))
            done = states.first(
                lambda it, bad=revision: it.status.update_revision == bad and "rolled back" in it.status.message
            )
            print(f"{tag}: rolled back {done - shown:.2f} s after the first sign in pod status")


def guarded_rollback():
    with working_cluster() as (client, group):
        pods, sets = Seen(client, PODS, group), Seen(client, LEADER_WORKER_SETS, group)
        made = shapes.leader_worker_set("default", "vllm", 2, shapes.pod_template(), replicas=4)
        enable(made, {GUARD: "true"})
        lws = client.create(shapes.LEADER_WORKER_SETS, made)
        sets.first(lambda each: (state := state_of(each)) and state.is_at_rest)
        change = {"spec": {"leaderWorkerTemplate": {"workerTemplate": shapes.pod_template("app:missing")}}}
        client.patch(shapes.LEADER_WORKER_SETS, lws, change)
        shown = pods.first(lambda pod: diagnose(pod, (), REAL_CLOCK.now()).cause is Cause.IMAGE_PULL_ERROR)
        undone = sets.first(lambda each: (state := state_of(each)) and state.failure)
        print(f"the guard took the partition back {undone - shown:.2f} s after a missing image showed")


def notice():
    """From a crash that shows in pod status until Alertmanager lists an alert with its rank, node and line."""
    with tempfile.TemporaryDirectory() as folder, Sandbox() as sandbox, ThreadGroup() as group:
        program = alertmanager_in(Path(folder))
        address, config = f"127.0.0.1:{free_ports(1)[0]}", Path(folder, "config.yml")
        config.write_text("route: {receiver: nobody}\nreceivers: [{name: nobody}]\n")
        flags = (f"--config.file={config}", f"--storage.path={folder}", "--cluster.listen-address=")
        with (
            Program(program, f"--web.listen-address={address}", *flags, cwd=folder),
            controller(sandbox.kubeconfig, f"--alertmanager-url=http://{address}", "--notice-log-line") as lwsctl,
        ):
            lwsctl.wait_for("caches synced")
            pods = Seen(sandbox.client, PODS, group)
            delays = [_until_told(sandbox.client, pods, address, f"job{run}") for run in range(RUNS)]
    print(f"a crash reached Alertmanager in at most {max(delays):.1f} s")


def _until_told(client, pods, address, name):
    def has_crashed(pod):
        return pod.metadata.name.startswith(name) and any(it.state.terminated for it in pod.status.container_statuses)

    def is_told():
        alerts = urllib3.request("GET", f"http://{address}/api/v2/alerts").json()
        ours = [alert for alert in alerts if alert["labels"].get("workload") == f"lws/{name}"]
        return any({"rank", "node"} <= alert["labels"].keys() and alert["annotations"].get("line") for alert in ours)

    template = shapes.pod_template("app:rank-crash", labels={GANG: "true"})
    made = client.create(shapes.LEADER_WORKER_SETS, shapes.leader_worker_set("default", name, 4, template))
    crashed = pods.first(has_crashed)
    wait_until("the alert", is_told)
    delay = time.monotonic() - crashed
    client.delete(shapes.LEADER_WORKER_SETS, made)
    return delay


def failover():
    with Sandbox(nodes=0, workloads=False) as sandbox:
        fleet.populate(sandbox, 25)
        for how in (signal.SIGTERM, signal.SIGKILL):
            exits, takeovers = [], []
            for turn in range(RUNS):
                flags = ("--leader-elect", f"--leader-elect-name=run-{how.value}-{turn}")
                with controller(sandbox.kubeconfig, *flags) as leader:
                    leader.wait_for("became the leader")
                    with controller(sandbox.kubeconfig, *flags) as standby:
                        standby.wait_for("waiting for the lease")
                        time.sleep(2 + turn * 0.7)  # another point in the renewal cycle each time
                        began = time.monotonic()
                        leader.process.send_signal(how)
                        leader.process.wait()
                        exits.append(time.monotonic() - began)
                        wait_until("the takeover", lambda standby=standby: standby.logged("became the leader"))
                        takeovers.append(time.monotonic() - began)
            print(f"{how.name}: exit in at most {max(exits):.2f} s, takeover in at most {max(takeovers):.1f} s")
