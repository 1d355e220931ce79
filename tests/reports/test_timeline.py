from datetime import timedelta

import msgspec
import pytest

from lwsctl.engines.start_log import turns_in
from lwsctl.incidents.outages.starts import seconds_to_start
from lwsctl.inputs.times import parse_time, timestamp
from lwsctl.kube.types.objects import Event
from lwsctl.owners.statefulsets import STATEFUL_SETS
from lwsctl.reports.slow_starts import who_holds_up
from lwsctl.reports.timeline import timeline
from tests.support import DATA
from tests.support.caches import gangs_among
from tests.support.manifests import THEN, as_pod, pod_of, statefulset

JOINS = "world_size=4 rank=0 local_rank=0 distributed_init_method=tcp://x backend=nccl"
JOINED = "rank 0 in world size 4 is assigned as DP rank 0"
LOADS, LOADED = "Loading model from scratch...", "Model loading took 61 GiB memory and 120 seconds"


def minute(number):
    return parse_time(THEN) + timedelta(minutes=number)


def log(*lines):
    return "".join(f"{timestamp(minute(at))} {words}\n" for at, words in lines)


def gang_of(*members):
    """Each member is the minute at which it began to run, and that at which it was ready. None is not yet."""
    owner, pods = statefulset(replicas=len(members)), []
    for rank, (ran, ready) in enumerate(members):
        pod = pod_of(owner, rank, gpus=8)
        pod["metadata"]["creationTimestamp"] = THEN
        state = {"waiting": {}} if ran is None else {"running": {"startedAt": timestamp(minute(ran))}}
        readiness = {"status": str(ready is not None), "lastTransitionTime": timestamp(minute(ready or 0))}
        pod["status"] = {
            "phase": "Running",
            "conditions": [
                {"type": "PodScheduled", "lastTransitionTime": timestamp(minute(1))},
                {"type": "Ready"} | readiness,
            ],
            "containerStatuses": [{"name": "main", "ready": ready is not None, "state": state}],
        }
        pods.append(as_pod(pod))
    return gangs_among([msgspec.convert(owner, STATEFUL_SETS.view)], pods)[0]


def pulled(rank, *minutes):
    reasons = zip(("Pulling", "Pulled"), minutes, strict=False)
    return {f"uid-train-{rank}": [Event(reason=reason, first_timestamp=minute(at)) for reason, at in reasons]}


def in_minutes(spans):
    return [(part.phase, part.seconds / 60, part.done) for part in spans]


def test_the_real_vllm_s_log():
    turns = list(turns_in((DATA / "vllm/logs/start-up.log").read_text()))
    assert [(turn.phase, turn.at.strftime("%M:%S")) for turn in turns] == [
        ("Rendezvous", "43:08"),
        ("Starting", "43:09"),
    ]


@pytest.mark.parametrize(
    ("lines", "phases"),
    [
        (
            ["Starting to load model m...", "Loading model weights took 14 GB", "Dynamo bytecode transform time: 9 s",
             "torch.compile takes 40 s in total", "Capturing cudagraphs for decoding."],
            ["Loading", "Starting", "Compiling", "Starting", "WarmingUp"],
        ),
        (
            ["Init torch distributed begin.", "Init parallel ends. elapsed=2", "Load weight begin. avail mem=78",
             "Load weight end. elapsed=9", "Capture cuda graph begin.", "Capture cuda graph end. elapsed"],
            ["Rendezvous", "Starting", "Loading", "Starting", "WarmingUp", "Starting"],
        ),
        (["[x TP0] Load weight begin.", "[x TP1] Load weight begin.", "[x TP0] Load weight end."], ["Loading"]),
        (["Loading checkpoint", "compiling kernels", "warming up"], []),
    ],
)  # fmt: skip
def test_wording_old_new_and_unknown(lines, phases):
    assert [turn.phase for turn in turns_in(log(*enumerate(lines)))] == phases


def test_the_phases_add_up_to_the_start():
    said = log(
        (8, JOINS), (9, JOINED), (9, LOADS), (17, LOADED), (17, "Starting torch.compile"), (23, "torch.compile took")
    )
    gang = gang_of((7, 25))
    assert in_minutes(timeline(gang, pulled(0, 1, 6), {"uid-train-0": said}, minute(90))[0]) == [
        *(("Scheduling", 1, True), ("Pulling", 5, True), ("Initializing", 1, True), ("Starting", 1, True)),
        *(("Rendezvous", 1, True), ("Loading", 8, True), ("Compiling", 6, True), ("Starting", 2, True)),
    ]
    assert seconds_to_start(gang) == 25 * 60


def blamed(gang, logs, events=None, at=16):
    by_uid = {f"uid-train-{rank}": text for rank, text in logs.items()}
    return who_holds_up(gang, timeline(gang, events or {}, by_uid, minute(at)), by_uid)


def test_a_worker_with_no_probe_is_named_though_it_is_ready():
    logs = dict.fromkeys(range(4), log((2, LOADS), (4, LOADED))) | {1: log((2, LOADS), (3, "shard 3/40"))}
    assert blamed(gang_of((1, None), *[(1, 1)] * 3), logs) == (
        "rank 1 has been loading weights for 14m; the other 3 finished in 2m; its log ends: shard 3/40"
    )


def test_those_who_wait_at_the_rendezvous_are_not_blamed():
    waits = dict.fromkeys((0, 1), log((2, JOINS)))
    assert blamed(gang_of((1, None), (1, None), (None, None)), waits, pulled(2, 1)).startswith(
        "rank 2 has been pulling"
    )
    assert blamed(gang_of(*[(1, None)] * 3), waits | {2: log((2, "mounting"))}).startswith("rank 2 has been starting")


def test_nobody_is_named_without_evidence_or_early_on():
    assert blamed(gang_of((1, None), (1, 1)), {}) is None
    assert blamed(gang_of((1, None), (1, 1)), {0: log((2, LOADS))}, at=2.5) is None
    assert blamed(gang_of((1, None), (1, None)), dict.fromkeys((0, 1), log((2, LOADS)))).startswith("every rank")
