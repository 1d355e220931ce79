"""Two replicas behind a faulty proxy, with a gang and a rollout in motion. LWSCTL_FAULT_SEED picks another order."""

import itertools
import os
import random
import signal
from datetime import UTC, datetime

import pytest

from lwsctl.kube.resources import PODS
from lwsctl.owners.statefulsets import STATEFUL_SETS
from lwsctl.rollouts.service.model import ROLLING_SERVICES
from lwsctl.rollouts.service.revisions import revision_of
from tests.support.census import Census
from tests.support.cluster import READS, AuditedSandbox, Space
from tests.support.etcd import ask_etcd
from tests.support.proxy import FaultyProxy
from tests.support.waiting import eventually

CHANCE = random.Random(int(os.environ.get("LWSCTL_FAULT_SEED", "1")))
WORKERS = 2
FLAGS = [
    *("--leader-elect", "--leader-elect-namespace=lwsctl-system", f"--workers={WORKERS}", "--log-level=debug"),
    *("--leader-elect-lease-duration=6s", "--leader-elect-renew-deadline=5s", "--leader-elect-retry-period=0.5s"),
]


class Scene:
    def __init__(self, space):
        self.space, self.plane = space, space.sandbox.control_plane
        self.proxy, self.replicas, self.serials = FaultyProxy(self.plane.port), [], itertools.count(2)
        self.keep_running()
        space.add_statefulset("train", 4)
        space.add_lws("vllm", 3)
        space.add_service("svc", 4)

    def keep_running(self):
        """Replaces a replica that has exited, as the kubelet would. Returns the leader, if there is one."""
        self.replicas = [each for each in self.replicas if each.popen.poll() is None]
        while len(self.replicas) < 2:
            user = {"token": self.space.sandbox.token_for("lwsctl-system", "lwsctl")}
            path = self.plane.write_kubeconfig(
                self.space.folder / f"config-{next(self.serials)}", user, port=self.proxy.port
            )
            self.replicas.append(self.space.start_controller(*FLAGS, kubeconfig=path, wait=False))
        return next((each for each in self.replicas if each.logged("became the leader")), None)

    def churn(self):
        self.size = CHANCE.randint(2, 6)
        self.space.patch(STATEFUL_SETS, "train", {"spec": {"replicas": self.size}})
        eventually(lambda: self.space.delete(PODS, f"vllm-0-{CHANCE.randint(1, 2)}") or True)
        template = self.space.template(f"app:{next(self.serials)}", labels={})
        self.revision = revision_of(
            self.space.patch(ROLLING_SERVICES, "svc", {"spec": {"template": template}}).spec.template
        )

    def wait_for_a_step(self):
        eventually(lambda: self.space.all(PODS, f"lwsctl.io/revision={self.revision}"))

    def converge(self):
        def settled():
            self.keep_running()
            status = self.space.get(ROLLING_SERVICES, "svc").status
            return (status.phase, status.stable_revision) == ("Healthy", self.revision)

        eventually(settled, timeout=150)
        for gang, size in (("train", self.size), ("vllm-0", 3)):
            self.space.true_list(gang, size, timeout=100, meanwhile=self.keep_running)


def restart_the_api_server(scene, leader):
    scene.plane.stop_apiserver()
    scene.plane.start_apiserver()


def compact_etcd(scene, leader):
    def expiries():
        return sum("too old" in entry["error"] for entry in leader.logged("cannot list or watch"))

    before = expiries()
    scene.proxy.refuse()
    scene.churn()
    revision = ask_etcd(scene.plane, "maintenance/status", {})["header"]["revision"]
    ask_etcd(scene.plane, "kv/compaction", {"revision": revision})
    scene.proxy.accept()
    eventually(lambda: expiries() > before or leader.popen.poll() is not None)


def cut_a_watch_in_mid_line(scene, leader):
    before = scene.proxy.cuts
    scene.proxy.doom("cut")
    scene.churn()
    eventually(lambda: scene.proxy.cuts > before)


def swallow_every_connection(scene, leader):
    scene.proxy.doom("swallow")
    scene.churn()


def refuse_connections_until_the_leader_gives_up(scene, leader):
    scene.proxy.refuse()
    scene.churn()
    assert (leader.wait(), "lost the lease" in leader.stderr) == (1, True)
    scene.proxy.accept()


def kill_the_leader(scene, leader):
    leader.stop(signal.SIGKILL)


def freeze_the_leader_past_its_lease(scene, leader):
    def credential(entry):
        return entry["user"]["extra"]["authentication.kubernetes.io/credential-id"]

    sandbox = scene.space.sandbox
    renewals = [
        entry for entry in sandbox.audit() if (entry["verb"], entry["objectRef"]["resource"]) == ("patch", "leases")
    ]
    frozen = credential([entry for entry in renewals if entry["responseStatus"]["code"] == 200][-1])
    leader.popen.send_signal(signal.SIGSTOP)
    eventually(lambda: any(each.logged("became the leader") for each in scene.replicas if each is not leader))
    scene.churn()
    woken_at = datetime.now(UTC)
    leader.popen.send_signal(signal.SIGCONT)
    assert leader.wait() == 1
    late = [
        entry
        for entry in sandbox.audit()
        if credential(entry) == frozen
        and entry["verb"] not in READS
        and entry["objectRef"]["resource"] not in ("leases", "events")
        and datetime.fromisoformat(entry["requestReceivedTimestamp"]) > woken_at
    ]
    assert len(late) <= 2 * WORKERS


def hold_back_every_watch_and_stop_the_leader(scene, leader):
    scene.proxy.doom("hold")
    scene.churn()
    leader.stop()
    eventually(scene.keep_running)
    scene.proxy.doom(None)


def revoke_every_right_but_the_lease(scene, leader):
    sandbox = scene.space.sandbox
    sandbox.run_kubectl("delete", "clusterrolebinding", "lwsctl")
    scene.proxy.doom("close")
    scene.churn()
    eventually(lambda: any(each.logged("a feature is off") for each in scene.replicas))
    sandbox.grant_shipped_rights()


FAULTS = [
    hold_back_every_watch_and_stop_the_leader,
    revoke_every_right_but_the_lease,
    restart_the_api_server,
    compact_etcd,
    cut_a_watch_in_mid_line,
    swallow_every_connection,
    refuse_connections_until_the_leader_gives_up,
    kill_the_leader,
    freeze_the_leader_past_its_lease,
]


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    # With its watch cache, the API server would hide a compaction from its clients.
    with AuditedSandbox(folder, nodes=1, flags=["--watch-cache=false"]) as sandbox:
        space = Space(sandbox, "faults", folder)
        try:
            yield (playing := Scene(space))
            playing.proxy.refuse()
        finally:
            space.close()


@pytest.mark.parametrize("fault", CHANCE.sample(FAULTS, len(FAULTS)))
def test_everything_converges_within_its_bounds(scene, group, fault):
    eventually(lambda: scene.keep_running() and all(each.logged("caches synced") for each in scene.replicas))
    census = Census(scene.space, "svc", group)
    scene.churn()
    scene.wait_for_a_step()
    fault(scene, scene.keep_running())
    scene.converge()
    assert (census.fewest_ready, census.most) == (4, 5)
