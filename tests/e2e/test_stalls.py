"""A real rank hangs, and py-spy reads it from an ephemeral container."""

import json

from tests.e2e import supplies
from tests.support.waiting import eventually

RESTART = {"lwsctl.io/stall-after": "5s", "lwsctl.io/on-stall": "Restart"}


def stacks(space, gang, *flags, expect=0):
    return space.lwsctl("gang", "stacks", gang, "--yes", "-o", "json", *flags, expect=expect)


def test_a_frozen_rank_that_fails_its_probe_is_named_and_its_gang_restarted(space):
    gang = space.run_lws("job", annotations=RESTART)
    eventually(lambda: "step 12" in space.kubectl("logs", "job-0"))
    assert not space.kubectl("get", "incidents")
    space.order(gang.pods[2], "freeze")
    report = space.incident(lambda report: report.culprit)
    assert (report.cause, report.culprit.rank) == ("Stalled", 2)
    assert any("load_batch" in line for line in report.stacks)
    eventually(lambda: space.ready("job", 1)[0].owner.uid != gang.owner.uid, 90)
    space.incident(lambda report: report.down_since is None and len(report.restarts) == 1)


def test_stacks_are_read_from_pods_of_many_processes_under_restricted_pod_security(space):
    space.sandbox.run_kubectl("label", "namespace", space.name, "pod-security.kubernetes.io/enforce=restricted")
    gang = space.run_lws("job", template=space.template(env={"HELPERS": 8}))
    space.order(gang.pods[1], "hang")
    found = json.loads(stacks(space, "job-0").stdout)
    assert (found["rank"], found["why"]) == (1, "it alone stays in load_batch")

    absent = f"--image={supplies.LWSCTL_REPOSITORY}:absent"
    refusal = stacks(space, "job-0", absent, "--timeout=10m", expect=1).stderr
    assert "the collector cannot start" in refusal
    assert "no rank's stacks could be read" in refusal


def test_under_host_pid_the_collector_reads_only_its_own_pod(space):
    ours = space.run_lws("ours", template=space.template(hostPID=True))
    theirs = space.run_lws("theirs", template=space.template(hostPID=True))
    space.order(ours.pods[1], "hang")
    space.order(
        next(pod for pod in theirs.pods.values() if pod.spec.node_name == ours.pods[2].spec.node_name), "freeze"
    )
    found = json.loads(stacks(space, "ours-0").stdout)
    assert found["rank"] == 1
    assert "stopped" not in str(found["groups"])
