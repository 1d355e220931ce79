"""Sends 50,000 pod events past the controller, and fails unless its threads, descriptors and memory stay flat."""

import sys
import time

from benchmarks import fleet
from benchmarks.measure import controller
from lwsctl.kube import Scope
from lwsctl.kube.resources import CONFIG_MAPS, PODS
from lwsctl.owners.statefulsets import STATEFUL_SETS
from lwsctl.sandbox import Sandbox
from lwsctl.sandbox.processes import wait_until

STANDING_GANGS = 25
EVENTS_IN_A_LIFE = 5 * fleet.GANG_SIZE
LIVES_IN_A_ROUND = 125
ROUNDS = 50_000 // (EVENTS_IN_A_LIFE * LIVES_IN_A_ROUND)
CRASHING = {
    "name": "server",
    "image": "x",
    "imageID": "",
    "ready": False,
    "restartCount": 1,
    "state": {"waiting": {"reason": "CrashLoopBackOff"}},
}


def live_and_die(sandbox, gang):
    """Each gang has a name of its own, so that anything kept by name or by UID would pile up."""
    client = sandbox.client
    pods = fleet.add_gang(client, gang, f"node-{gang % STANDING_GANGS}")
    for pod in pods:
        fleet.move(client, pod, fleet.address(60_000 + gang))
        client.patch(PODS, pod, {"status": {"containerStatuses": [CRASHING]}}, subresource="status")
    client.delete(STATEFUL_SETS, client.get(STATEFUL_SETS, *fleet.place_of(gang)))
    for pod in pods:
        client.delete(PODS, pod, grace_seconds=0)


def main():
    with Sandbox(nodes=0, workloads=False) as sandbox:
        fleet.populate(sandbox, STANDING_GANGS)
        for team in range(1, 1 + ROUNDS * LIVES_IN_A_ROUND // fleet.GANGS_IN_A_NAMESPACE):
            sandbox.add_namespace(f"team-{team}")
        with controller(sandbox.kubeconfig, "--leader-elect", "--http-address=127.0.0.1:0") as program:
            program.wait_for("became the leader")
            samples = []
            for number in range(ROUNDS):
                first = STANDING_GANGS + number * LIVES_IN_A_ROUND
                fleet.in_parallel(lambda gang: live_and_die(sandbox, gang), range(first, first + LIVES_IN_A_ROUND))
                ours = Scope(labels="app.kubernetes.io/managed-by=lwsctl")
                wait_until(
                    "the clean-up", lambda ours=ours: len(sandbox.client.list_all(CONFIG_MAPS, ours)) == STANDING_GANGS
                )
                time.sleep(1)
                samples.append((program.status("Threads"), program.descriptors(), program.megabytes()))
                events = (number + 1) * LIVES_IN_A_ROUND * EVENTS_IN_A_LIFE
                print("{} events: {} threads, {} descriptors, {:.1f} MB".format(events, *samples[-1]), flush=True)
    # Bounded caches go on filling, a little, until about the last round.
    (threads, descriptors, memory), last = samples[ROUNDS // 2 - 1], samples[-1]
    if last[0] > threads or last[1] > descriptors + 3 or last[2] > memory * 1.05:
        sys.exit("not flat over the second half")


if __name__ == "__main__":
    main()
