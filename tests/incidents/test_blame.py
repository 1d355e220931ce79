import pytest

from lwsctl.incidents.blame import Blame, Circumstances, blame_for

CRASH, GPU = "ExitedWithError", ("ExitedWithError", "GPUFault")


@pytest.mark.parametrize(
    ("failure", "blame"),
    [
        (Circumstances(CRASH), Blame.VERSION),
        (Circumstances("Preempted"), Blame.CLUSTER),
        (Circumstances(CRASH, "PeerLost", peer_is_silent=True), Blame.UNKNOWN),
        (Circumstances(CRASH, None, peer_was_taken=True, peer_is_silent=True), Blame.CLUSTER),
        (Circumstances("OOMKilled", peer_was_taken=True), Blame.VERSION),
        (Circumstances(CRASH, "GPUOutOfMemory", peer_is_silent=True), Blame.VERSION),
        (Circumstances(*GPU), Blame.UNKNOWN),
        (Circumstances(*GPU, node_fails_the_stable_version=True), Blame.CLUSTER),
        (Circumstances(*GPU, nodes_with_this_failure=3), Blame.VERSION),
        (Circumstances(*GPU, nodes_with_this_failure=3, runs_well_elsewhere=True), Blame.CLUSTER),
        (Circumstances(*GPU, nodes_with_this_failure=4, runs_well_elsewhere=True), Blame.VERSION),
        (Circumstances(*GPU, nodes_with_this_failure=4, nodes_with_any_failure=13), Blame.CLUSTER),
    ],
)
def test_whose_a_failure_is(failure, blame):
    assert blame_for(failure) is blame
