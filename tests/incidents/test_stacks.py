import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig

import pytest
from click.testing import CliRunner

from lwsctl.cli.main import cli
from lwsctl.incidents.stalls.collector import collect, lagging_hosts
from lwsctl.incidents.stalls.dumps import Collected, read_dump
from lwsctl.incidents.stalls.stacks import judge_stacks
from tests.support import DATA

PROGRAM = """
import sys, time
def all_reduce(): print(flush=True); time.sleep(300)
def load_batch():
    secret = "never shown"
    print(flush=True)
    while True: pass
globals()[sys.argv[1]]()
"""


@pytest.fixture
def start():
    started = []

    def one(function):
        started.append(subprocess.Popen([sys.executable, "-c", PROGRAM, function], stdout=subprocess.PIPE))
        started[-1].stdout.readline()
        return started[-1]

    yield one
    for process in started:
        process.kill()
        process.communicate()


def test_real_py_spy_names_the_rank_that_spins_and_then_one_that_is_stopped(start):
    ranks = [start(function) for function in ("all_reduce", "load_batch", "all_reduce")]
    members = {rank: collect([process.pid], None) for rank, process in enumerate(ranks)}
    if not members[0].looks[0][0].threads:
        pytest.skip("this user may not trace its own processes")
    verdict = judge_stacks(members)
    assert (verdict.rank, verdict.why, "never shown" in repr(members)) == (1, "it alone stays in load_batch", False)
    ranks[2].send_signal(signal.SIGSTOP)
    os.waitpid(ranks[2].pid, os.WUNTRACED)
    verdict = judge_stacks(members | {2: collect([ranks[2].pid], None)})
    assert (verdict.rank, "rank 2: all_reduce < <module> (stopped)" in verdict.groups) == (2, True)


@pytest.mark.parametrize("path", sorted((DATA / "hangs").glob("*.json")), ids=lambda path: path.stem)
def test_recorded_dumps_name_the_culprit_only_of_a_gang_that_is_said_to_hang(path, tmp_path):
    case, arguments = json.loads(path.read_text()), ["postmortem", "-o", "json"]
    for rank, dump in case["stacks"].items():
        (tmp_path / rank).write_text(json.dumps(dump))
        arguments.append(f"--stacks={rank}={tmp_path / rank}")
    if case["culprit"] is None:
        assert CliRunner().invoke(cli, arguments).exit_code == 2
        return
    arguments += ["--stalled", *([f"--stopped={case['stopped']}"] if "stopped" in case else [])]
    assert json.loads(CliRunner().invoke(cli, arguments).stdout)["culprit"]["rank"] == case["culprit"]


def test_py_spy_s_text_reads_like_its_json(start):
    program = shutil.which("py-spy", path=sysconfig.get_path("scripts"))
    command = [program, "dump", "--nonblocking", "--pid", str(start("all_reduce").pid)]
    text, as_json = (subprocess.run(command + flags, capture_output=True, text=True) for flags in (["-l"], ["--json"]))
    if text.returncode:
        pytest.skip("this user may not trace its own processes")
    (of_text,), (of_json,) = (read_dump(done.stdout).looks[0] for done in (text, as_json))
    assert of_text.main_stack == of_json.main_stack != ()


def nccl_says(*counts, missing=()):
    ranks = [{"host": f"10.0.0.{at}", "collective_counts": {"AllReduce": count}} for at, count in enumerate(counts)]
    communicator = {"ranks": ranks, "missing_ranks": [{"host": f"10.0.0.{at}"} for at in missing]}
    return lagging_hosts(json.dumps({"communicators": [communicator]}).encode())


HOSTS = {f"10.0.0.{rank}": rank for rank in range(3)}


@pytest.mark.parametrize(
    ("first", "second", "rank"),
    [((7, 6, 7), (7, 6, 7), 1), ((7, 6, 7), (9, 9, 8), None), ((6, 7), (6, 7), 0), ((7, 6), (7, 6), 1)],
)
def test_nccl_names_a_rank_only_if_it_lags_at_both_looks(first, second, rank):
    assert judge_stacks({0: Collected(lagging=(nccl_says(*first), nccl_says(*second)))}, HOSTS).rank == rank


def test_two_nodes_that_each_call_the_other_missing_name_nobody():
    members = {rank: Collected(lagging=(nccl_says(missing=[1 - rank]),) * 2) for rank in (0, 1)}
    assert judge_stacks(members, HOSTS).rank is None


def test_nccl_may_know_a_pod_by_another_address_than_its_ip():
    members = {0: Collected(lagging=(nccl_says(7, 6),) * 2), 1: Collected(addresses=("10.0.0.1",))}
    assert judge_stacks(members, {"198.18.0.1": 0, "198.18.0.2": 1}).rank == 1
