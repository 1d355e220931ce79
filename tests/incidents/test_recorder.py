import itertools
import json
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from lwsctl.incidents.evidence import LogEvidence, read_evidence
from lwsctl.incidents.history import surplus
from lwsctl.incidents.logs.excerpt import stored_size
from lwsctl.incidents.model import Incident, Report
from lwsctl.inputs.times import later, timestamp
from lwsctl.kube.types.meta import ObjectMeta
from lwsctl.owners.lws_labels import LWS_NAME
from lwsctl.pods.diagnosis import diagnose
from lwsctl.workloads.settings import KEEP_LOGS
from tests.support import DATA
from tests.support.incident_world import IncidentWorld
from tests.support.manifests import as_pod, pod_of, statefulset
from tests.support.scripted import Reply

OOM = "torch.OutOfMemoryError: CUDA out of memory."
LOST = "RuntimeError: Connection closed by peer [198.18.0.2]:1"


class Train(IncidentWorld):
    """A running StatefulSet, whose ranks restart in place."""

    def __init__(self, size=3, **options):
        super().__init__(**options)
        self.owner = statefulset(replicas=size)
        self.statefulsets.add(self.owner)
        self.members = [pod_of(self.owner, rank, on=f"node-{rank}") for rank in range(size)]
        for rank, member in enumerate(self.members):
            member["metadata"]["creationTimestamp"] = self.now
            member["status"] |= {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
            self.show(rank, restartCount=0, ready=True, state={"running": {"startedAt": self.now}})
        self.clock.advance(100)

    @property
    def now(self):
        return timestamp(self.clock.now())

    def show(self, rank, **container):
        status = self.members[rank]["status"].setdefault("containerStatuses", [{"name": "main"}])[0]
        status |= container
        self.see(self.members[rank])

    def die(self, rank, log, code=1, **end):
        self.logs[f"train-{rank}"] = log
        started = self.members[rank]["status"]["containerStatuses"][0]["state"]["running"]["startedAt"]
        self.show(
            rank,
            ready=False,
            state={"terminated": {"exitCode": code, "startedAt": started, "finishedAt": self.now} | end},
        )

    def rise(self, rank):
        status = self.members[rank]["status"]["containerStatuses"][0]
        running = {"running": {"startedAt": self.now}}
        self.show(rank, ready=True, restartCount=status["restartCount"] + 1, lastState=status["state"], state=running)

    def delete(self, rank, reason=None):
        member = self.members[rank]
        member["metadata"] |= {
            "deletionTimestamp": timestamp(later(self.clock.now(), 30)),
            "deletionGracePeriodSeconds": 30,
        }
        if reason:
            member["status"]["conditions"].append({"type": "DisruptionTarget", "status": "True", "reason": reason})
        self.see(member)

    def finish_deleting(self, rank):
        """The kubelet's own delete, at which the API server overwrites the time."""
        self.members[rank]["metadata"] |= {"deletionTimestamp": self.now, "deletionGracePeriodSeconds": 0}
        self.see(self.members[rank])

    def replace(self, rank):
        member = self.members[rank] = pod_of(self.owner, rank, on="spare")
        member["metadata"] |= {"uid": f"second-{rank}", "creationTimestamp": self.now}
        member["status"] |= {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        self.show(rank, restartCount=0, ready=True, state={"running": {"startedAt": self.now}})


def who(reports):
    return [(each.count, each.cause, each.signature, each.culprit and each.culprit.rank) for each in reports]


@pytest.mark.parametrize("killed_at", [None, 19.5, 21, 23, 53, 71])
def test_the_recorded_crash_loop_is_one_incident_of_two_whenever_the_controller_dies(killed_at):
    world = IncidentWorld(datetime(2026, 12, 25, 17, 3, 31, tzinfo=UTC))
    logs = json.loads((DATA / "log-cases/real-missing-file.json").read_text())["logs"]
    kills = [killed_at] if killed_at else []
    world.logs = dict(zip(("crash-0", "crash-0-1", "crash-0-2"), logs.values(), strict=True))
    world.sets.add({"metadata": {"name": "crash", "namespace": "default", "uid": "lws"}})
    for line in map(json.loads, (DATA / "recorded/lws-crash-loop.jsonl").read_text().splitlines()):
        world.work(line["at"] - world.clock.monotonic())
        if kills and line["at"] > kills[0]:
            kills.pop()
            world.restart()
        pod = line["object"]
        if (owner := pod["metadata"]["ownerReferences"][0])["name"] == "crash-0":
            leader = {
                "kind": "Pod",
                "name": "crash-0",
                "uid": world.pods.get("default", "crash-0").metadata.uid,
                "controller": True,
            }
            meta = {"name": "crash-0", "namespace": "default", "uid": owner["uid"], "ownerReferences": [leader]}
            meta["labels"] = {LWS_NAME: "crash"}
            world.statefulsets.add({"metadata": meta, "spec": {"replicas": 2, "ordinals": {"start": 1}}})
        world.see(pod, gone=line["type"] == "DELETED")
    (report,) = world.work(60)
    assert who([report]) == [(2, "ExitedWithError", None, 2)]
    assert "FileNotFoundError" in report.culprit.line
    # Killed at 71 s, it has written the second failure, and its successor does not take up the victims.
    victims = None if killed_at == 71 else 1
    assert [(each.rank, each.exit_code) for each in report.members] == [(2, 1), (0, victims), (1, victims)]
    assert 'open("/data/shard-00017.bin")' in report.members[0].log


def test_ranks_that_restart_in_place_count_once_a_round():
    world = Train()
    for _ in range(3):
        world.die(1, OOM)
        world.work(1)
        world.rise(1)
        for victim in (0, 2):
            world.work(1)
            world.die(victim, LOST)
            world.rise(victim)
        world.work(4)
    assert who(world.work(60)) == [(3, "ExitedWithError", "GPUOutOfMemory", 1)]
    assert world.recorder.reasons == ["Incident"] * 3


def test_a_known_error_is_written_before_any_other_log_is_read():
    world = Train()
    world.die(1, OOM)
    assert (who(world.work()), world.reads) == ([(1, "ExitedWithError", "GPUOutOfMemory", 1)], [("train-1", False)])


def fail_other_gangs(world, count):
    """Rank 1 of each has yet to notice, so that its recording stays open."""
    ended = {"terminated": {"exitCode": 1, "startedAt": world.now, "finishedAt": world.now}}
    for number in range(count):
        owner = statefulset(f"other{number}", replicas=2)
        world.statefulsets.add(owner)
        for rank, state in ((1, {"running": {"startedAt": world.now}}), (0, ended)):
            pod = pod_of(owner, rank, on="elsewhere")
            pod["status"] |= {"phase": "Running", "containerStatuses": [{"name": "main", "state": state}]}
            world.see(pod)


@pytest.mark.parametrize(("others", "lines"), [(0, 10_000), (7, 200)])
def test_only_in_a_storm_is_the_log_of_a_victim_skimmed(others, lines):
    world = Train()
    fail_other_gangs(world, others)
    world.die(1, OOM)
    world.work(1)
    assert (world.lines_asked["train-1"], world.lines_asked["train-0"]) == ([10_000], [lines])


def test_a_skimmed_log_is_read_again_whole_if_the_first_to_die_was_a_victim():
    world = Train()
    fail_other_gangs(world, 7)
    world.logs["train-2"] = OOM + "\nINFO shutting down" * 500
    world.die(0, LOST)
    world.subject.read("default/train:2")  # while the first one's read still waits its turn
    (report,) = (each for each in world.work(1) if each.gang == "train")
    assert world.lines_asked["train-2"] == [200, 10_000]
    assert who([report]) == [(1, "ExitedWithError", "GPUOutOfMemory", 2)]


def test_the_first_to_die_may_be_a_victim():
    world = Train()
    world.logs["train-2"] = OOM
    world.die(0, LOST)
    assert who(world.work()) == [(1, "ExitedWithError", "GPUOutOfMemory", 2)]


def test_a_log_that_had_already_moved_is_read_again_as_the_previous_one():
    world = Train()
    world.die(1, "")
    assert world.work(1) == []
    world.logs["train-1"] = OOM
    world.rise(1)
    assert (who(world.work()), world.reads[-1]) == ([(1, "ExitedWithError", "GPUOutOfMemory", 1)], ("train-1", True))


def test_the_termination_message_stands_in_for_a_lost_log_and_a_missing_one_is_explained():
    world = Train()
    world.logs["train-0"] = LogEvidence(missing="the kubelet did not answer")
    world.die(1, LogEvidence(missing="gone"), message=OOM)
    world.work(1)
    (report,) = world.work(60)
    assert [(each.log, each.log_missing) for each in report.members[:2]] == [
        (OOM, None),
        (None, "the kubelet did not answer"),
    ]


@pytest.mark.parametrize("reason", [None, "EvictionByEvictionAPI"])
def test_a_deletion_or_a_drain_is_no_incident_and_neither_are_the_deaths_that_it_causes(reason):
    world = Train()
    world.delete(1, reason)
    world.die(1, "stopping", 143)
    world.see(world.members[1], gone=True)
    world.work(3)
    world.die(0, LOST)
    world.rise(0)
    world.work(300)
    world.die(0, "TimeoutError: no peers")
    assert (world.work(60), world.reads) == ([], [])


@pytest.mark.parametrize(
    ("reason", "cause"),
    [("PreemptionByScheduler", "Preempted"), ("TerminationByKubelet", "Evicted"), ("DeletionByPodGC", "NodeLost")],
)
def test_what_the_cluster_takes_is_an_incident(reason, cause):
    world = Train()
    world.delete(1, reason)
    world.work(1)
    world.die(1, "stopping", 143)
    world.die(0, LOST)
    assert who(world.work(60)) == [(1, cause, None, 1)]


def test_an_old_restart_is_not_news_to_a_controller_that_starts():
    world = Train()
    world.subject.on_pod = lambda _: ()
    world.die(1, OOM)
    world.rise(1)
    world.clock.advance(3600)
    world.restart()
    assert world.work(60) == []


@pytest.mark.parametrize("annotated", [False, True])
def test_verdicts_can_be_kept_without_log_text(annotated):
    world = Train(keep_logs=annotated)
    world.members[0]["metadata"]["annotations"] = {KEEP_LOGS.key: "false"} if annotated else {}
    world.show(0)
    world.die(1, OOM)
    reports = world.work(60)
    assert (who(reports), "CUDA" in str(reports)) == ([(1, "ExitedWithError", "GPUOutOfMemory", 1)], False)


@pytest.mark.parametrize("node", ["n", "n" * 250])
def test_a_gang_of_512_fits_in_256_kib(node):
    world = Train(512)
    for rank, member in enumerate(world.members):
        world.logs[f"train-{rank}"] = ("<é>" * 100 + "\n") * 30 + LOST
        member["spec"]["nodeName"] = node
        world.show(rank)
    world.die(7, ("<é>" * 300 + "\n") * 100 + OOM)
    world.work(1)
    (report,) = world.work(60)
    assert (stored_size(report) < 250 * 1024, len(report.members), report.members[0].log.endswith(OOM)) == (
        True,
        512,
        True,
    )


def test_a_workload_keeps_each_gangs_latest_and_twenty_more_for_a_month():
    now = datetime(2026, 1, 9, tzinfo=UTC)

    def incident(gang, minutes):
        return Incident(ObjectMeta(f"{gang}-{minutes}"), Report(gang=gang, last_seen=now - timedelta(minutes=minutes)))

    incidents = [
        *(incident(f"g{n}", 500) for n in range(100)),
        *(incident("busy", n) for n in range(23)),
        incident("old", 30 * 1440),
    ]
    assert {each.metadata.name for each in surplus(incidents, now)} == {"busy-21", "busy-22", "old-43200"}


@pytest.mark.parametrize(
    "body", [b"unable to retrieve container logs for containerd://1f", b'failed to try resolving symlinks in path "/x"']
)
def test_a_kubelets_error_under_http_200_is_no_log(server, body):
    server.script(Reply(body))
    found = read_evidence(server.client(), as_pod(pod_of(statefulset(), 0)), "main", previous=False, lines=10)
    assert (found.scan, found.missing) == (None, body.decode())


def test_a_peer_that_dies_and_restarts_within_the_second_of_a_drain_is_no_incident():
    world = Train()
    world.delete(1, "EvictionByEvictionAPI")
    started = world.members[0]["status"]["containerStatuses"][0]["state"]["running"]
    ended = {"terminated": {"exitCode": 1, "finishedAt": world.now} | started}
    world.show(0, restartCount=1, lastState=ended, state={"running": {"startedAt": world.now}})
    assert (world.work(60), world.reads) == ([], [])


def test_the_kubelets_last_delete_does_not_make_the_deaths_of_a_drain_older_than_the_drain():
    world = Train()
    world.delete(1, "EvictionByEvictionAPI")
    world.work(2)
    world.die(1, "stopping", 143)
    world.die(0, LOST)
    world.work(2)
    world.finish_deleting(1)
    world.see(world.members[1], gone=True)
    assert (world.work(60), world.reads) == ([], [])


def test_a_death_that_is_reported_late_follows_the_removal_before_it_and_not_the_latest():
    world = Train(4)
    world.delete(1)
    world.work(2)
    died = world.now
    world.work(2)
    world.finish_deleting(1)
    world.see(world.members[1], gone=True)
    world.delete(2)
    world.die(0, LOST, finishedAt=died)
    assert (world.work(60), world.reads) == ([], [])


def test_a_death_for_want_of_a_peer_stays_excused_once_the_peer_is_back():
    world = Train()
    world.delete(1)
    world.see(world.members[1], gone=True)
    world.work(3)
    world.die(0, LOST)
    world.rise(0)
    world.work(60)
    world.die(0, "TimeoutError: no peers")
    world.rise(0)
    world.replace(1)
    world.work(60)
    world.die(1, OOM)
    assert [each.first_failure for each in world.work(1)] == ["second-1/main/0"]


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_controller_that_starts_at_the_end_of_a_drain_finds_no_incident(is_replaced):
    world = Train()
    world.delete(1, "EvictionByEvictionAPI")
    world.work(2)
    world.die(1, "stopping", 143)
    world.die(0, LOST)
    world.work(2)
    world.subject.on_pod = lambda _: ()
    world.finish_deleting(1)
    if is_replaced:
        world.replace(1)
    world.restart()
    assert (world.work(60), world.reads) == ([], [])


def test_a_crash_is_still_news_to_a_controller_that_starts_after_the_gang_had_healed_from_a_drain():
    world = Train()
    world.subject.on_pod = lambda _: ()
    world.replace(1)
    world.work(100)
    world.die(1, OOM)
    world.restart()
    assert who(world.work(60)) == [(1, "ExitedWithError", "GPUOutOfMemory", 1)]


def test_a_log_that_comes_late_improves_the_verdict_and_the_failure_counts_once():
    world = Train()
    world.die(0, LOST)
    world.work(1)
    (early,) = world.work(6)
    world.die(2, OOM)
    (late,) = world.work(1)
    assert (early.signature, late.signature, late.culprit.rank, late.count) == ("PeerLost", "GPUOutOfMemory", 2, 1)
    assert (late.evidence[0].rank, late.evidence[0].lines) == (2, (OOM,))


def test_a_rank_that_its_liveness_probe_stopped_is_named():
    world = Train()
    world.die(1, "SignalException: Process 1 got signal: 15", code=143)
    world.work(1)
    (report,) = world.work(6)
    assert (report.culprit.rank, report.culprit.signal, "liveness" in report.hint) == (1, "SIGTERM", True)


def test_the_log_of_the_next_run_is_not_taken_for_that_of_the_one_that_died():
    world = Train()
    next_run = LogEvidence.of(f"{timestamp(later(world.clock.now(), 5))} loading weights")
    world.subject._read_log = lambda _pod, _container, previous, _lines: LogEvidence.of(OOM) if previous else next_run
    world.die(1, "")
    (report,) = world.work(6)
    assert (report.culprit.rank, report.signature) == (1, "GPUOutOfMemory")


def test_the_log_of_an_init_container_that_failed_is_kept_and_so_is_that_of_one_that_still_runs():
    world, running = Train(size=2), {"running": {"startedAt": "2026-01-01T00:00:00Z"}}
    ended = {"terminated": {"exitCode": 1, "startedAt": "2026-01-01T00:00:00Z", "finishedAt": world.now}}
    logs = {("train-0", "fetch"): "fetching shard 3", ("train-1", "fetch"): "OSError: No space left on device"}
    world.subject._read_log = lambda pod, container, *_: LogEvidence.of(logs.get((pod.metadata.name, container), ""))
    for member, state in zip(world.members, (running, ended), strict=True):
        member["spec"]["initContainers"] = [{"name": "fetch"}]
        member["status"] = {
            "initContainerStatuses": [{"name": "fetch", "state": state}],
            "containerStatuses": [{"name": "main", "state": {"waiting": {"reason": "PodInitializing"}}}],
        }
        world.see(member)
    world.work(1)
    (report,) = world.work(60)
    assert (report.culprit.rank, report.culprit.container, report.signature) == (1, "fetch", "DiskFull")
    assert [member.log.strip() for member in report.members] == [logs["train-1", "fetch"], logs["train-0", "fetch"]]


def stamped(text, at):
    return "".join(f"{timestamp(at)} {line}\n" for line in text.splitlines())


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("skews", [(0, 0, 0), (3, 0, 0), (0, 3, 0), (-2, 2, 1)])
@pytest.mark.parametrize(
    ("log", "end", "verdict"),
    [
        ("step 4", {"code": 137}, ("Killed", "PeerLost", 1)),
        ("step 4", {"code": 143}, ("Killed", None, 1)),
        ("step 4", {"code": 137, "reason": "OOMKilled"}, ("OOMKilled", None, 1)),
        ("KeyError: 'rope_theta'", {}, ("ExitedWithError", None, 1)),
    ],
)
def test_neither_the_order_of_arrival_nor_the_nodes_clocks_change_the_verdict(order, skews, log, end, verdict):
    world = Train()
    died = world.clock.now()
    for rank in order:
        at = died + timedelta(seconds=skews[rank] + (rank != 1))
        text, how = (log, end) if rank == 1 else ("RuntimeError: Connection closed by peer", {})
        world.die(rank, stamped(text, died - timedelta(seconds=9)), finishedAt=timestamp(at), **how)
        world.work(3)
    assert who(world.work(60)) == [(1, *verdict)]


def test_a_rank_whose_kill_is_reported_after_its_restart_keeps_the_exit_code_and_the_log_of_that_run():
    world = Train()
    killed = world.clock.now()
    world.clock.advance(1)
    world.logs["train-1"], world.previous_logs["train-1"] = stamped(OOM, world.clock.now()), stamped("step 4", killed)
    for victim in (0, 2):
        world.die(victim, LOST)
    world.work(1)
    ended = {
        "terminated": {
            "exitCode": 137,
            "startedAt": timestamp(killed - timedelta(seconds=100)),
            "finishedAt": timestamp(killed),
        }
    }
    world.show(1, ready=False, restartCount=1, lastState=ended, state={"running": {"startedAt": world.now}})
    (report,) = world.work(60)
    assert (report.culprit.rank, report.culprit.exit_code, report.members[0].log) == (1, 137, "step 4")


def test_a_kill_that_is_reported_after_the_owner_began_to_delete_the_gang_still_names_its_rank():
    world = Train()
    killed = world.now
    world.die(0, LOST)
    world.work(1)
    for rank in (1, 2):
        world.delete(rank)
    world.work(2)
    world.die(1, "step 4", 137, finishedAt=killed)
    world.die(2, "step 4", 143)
    assert who(world.work(60)) == [(1, "Killed", "PeerLost", 1)]


def test_a_lost_node_is_an_incident_though_the_gang_crashed_and_recovered_just_before():
    world = Train()
    world.die(0, OOM)
    world.rise(0)
    world.work(60)
    (incident,) = world.incidents.list()
    world.incidents.add(
        msgspec.structs.replace(incident, report=msgspec.structs.replace(incident.report, down_since=None))
    )
    world.work(240)
    world.members[2]["status"]["conditions"] = [{"type": "Ready", "status": "False", "lastTransitionTime": world.now}]
    world.see(world.members[2])
    assert who(world.work(60))[1:] == [(1, "NodeLost", None, 2)]


@pytest.mark.parametrize("leader_was_alive", [False, True])
def test_a_standby_writes_what_it_saw_once_it_leads_unless_the_leader_had(leader_was_alive):
    world = Train()
    if leader_was_alive:
        world.die(1, OOM)
        world.work(60)
        world.restart(leading=False)
    else:
        world.restart(leading=False)
        world.die(1, OOM)
    before = world.work(1)
    world.logs.clear()
    for member in world.members:
        world.see(member, gone=True)
    assert world.work(15) == before == before[:leader_was_alive]
    world.subject.start_writing()
    assert who(world.work(1)) == [(1, "ExitedWithError", "GPUOutOfMemory", 1)]


def test_a_container_that_was_restarted_along_with_a_sibling_is_no_failure():
    world = Train()
    along = {"terminated": {"exitCode": 137, "reason": "RestartingAllContainers"}}
    world.show(1, ready=False, restartCount=1, lastState=along, state={"running": {"startedAt": world.now}})
    assert world.work(60) == []
    assert diagnose(world.members[1], [], world.clock.now()).cause == "NotReady"


def test_an_engine_that_exits_with_0_after_an_error_is_not_told_to_keep_running():
    world = Train(size=1)
    world.die(0, (DATA / "vllm/logs/one-pod-worker-raises.log").read_text(), 0, finishedAt="2026-12-30T04:00:00Z")
    (report,) = world.work(60)
    assert (report.cause, report.exception, "keeps running" in report.hint) == (
        "ExitedWithError",
        "RuntimeError",
        False,
    )
