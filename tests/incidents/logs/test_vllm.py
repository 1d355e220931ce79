"""Logs and stacks of the real vLLM, which exits with 0 whatever befell it."""

import pytest

from lwsctl.incidents.logs.culprit import judge
from lwsctl.incidents.logs.ranks import RankEvidence
from lwsctl.incidents.logs.scan import scan_text
from lwsctl.incidents.stalls.dumps import read_dump
from lwsctl.incidents.stalls.stacks import judge_stacks
from tests.support import DATA


def judged(*names, exited=(0,)):
    texts = ((DATA / f"vllm/logs/{name}.log").read_bytes().decode() for name in names)
    return judge(
        [RankEvidence(rank, scan_text(text), 0 if rank in exited else None) for rank, text in enumerate(texts)]
    )


@pytest.mark.parametrize("exited", [(), (0,)])
@pytest.mark.parametrize(
    ("name", "signal", "line"),
    [
        ("one-pod-worker-raises", None, "RuntimeError: the fake model was told to fail"),
        ("one-pod-worker-killed", "SIGKILL", "VllmWorker-1 died unexpectedly (exit code: -9), shutting down executor."),
    ],
)
def test_a_fatal_block_that_ends_a_log_outranks_exit_code_0(name, signal, line, exited):
    found = judged(name, exited=exited)
    assert (found.failed, found.rank, found.signature, found.signal) == (True, 0, None, signal)
    assert found.line.endswith(line)


@pytest.mark.parametrize("exited", [(), (0,)])
@pytest.mark.parametrize("name", ["start-up", "one-pod-sigterm-while-busy", "gang-hang-rank1"])
def test_a_start_and_a_shutdown_are_no_failures(name, exited):
    assert not judged(name, exited=exited).failed


@pytest.mark.parametrize("workers", [1, 2])
def test_a_leader_that_timed_out_is_not_blamed(workers):
    found = judged("gang-hang-rank0", *["gang-hang-rank1"] * workers)
    assert (found.signature, found.rank) == ("CollectiveTimeout", None)
    assert found.line.endswith("RPC call to sample_tokens timed out.")


def test_a_worker_in_another_pod_is_named():
    killed = judged("gang-hang-rank0", "gang-killed-rank1", "gang-killed-rank2", exited=(0, 2))
    assert (killed.rank, killed.signal, "died unexpectedly" in killed.line) == (2, "SIGKILL", True)
    raised = judged("gang-hang-rank0", "gang-hang-rank1", "gang-raises-rank2")
    assert (raised.rank, raised.line.endswith("RuntimeError: the fake model was told to fail")) == (2, True)


@pytest.mark.parametrize(("gang", "rank"), [("healthy", None), ("rank2-hangs", 2)])
def test_stacks_compare_the_workers_alone(gang, rank):
    dumps = {number: (DATA / f"vllm/stacks/{gang}-rank{number}.json").read_text() for number in range(3)}
    assert judge_stacks({number: read_dump(dump) for number, dump in dumps.items()}).rank == rank
