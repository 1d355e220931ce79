import json

import pytest
from click.testing import CliRunner

from lwsctl.cli.main import cli
from lwsctl.incidents.logs.culprit import judge
from lwsctl.incidents.logs.ranks import RankEvidence
from lwsctl.incidents.logs.scan import scan_text
from lwsctl.incidents.logs.signals import signal_of_exit
from tests.support import DATA

CASES = [
    path
    for path in sorted((DATA / "evidence-cases").glob("*.json"))
    if json.loads(path.read_text()).keys().isdisjoint(("merged", "stacks", "healthy", "also_accept"))
]
ORDINARY = "".join(f"2026-06-15 11:00:00,{at:03} INFO served request {at} in 0.{at} s\n" for at in range(1000))
SUMMARY = (
    "E0615 11:59:59.000000 1 torch/distributed/elastic/multiprocessing/api.py:874] failed (exitcode: 1) local_rank: 0\n"
    "Traceback (most recent call last):\n"
    + '  File "/usr/lib/python3/torch/distributed/run.py", line 892, in main\n    run(args)\n' * 12
    + "torch.distributed.elastic.multiprocessing.errors.ChildFailedError:\n"
    + "=" * 60
    + "\ntrain.py FAILED\n  error_file: <N/A>\n"
)
LOST = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [198.51.100.9]:38032\n"


def judged(*logs, exits=()):
    codes = dict(enumerate(exits))
    return judge([RankEvidence(rank, scan_text(log), codes.get(rank)) for rank, log in enumerate(logs)])


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_the_decisive_text_is_found_among_ordinary_lines_and_a_launcher_s_summary(path, tmp_path):
    case, arguments = json.loads(path.read_text()), ["postmortem", "-o", "json"]
    logs, exits = case["logs"], case["exitCodes"]
    logs = {rank: ORDINARY + log + SUMMARY * bool(log and exits.get(rank)) for rank, log in logs.items()}
    logs["9"], exits = LOST, exits | {"9": 1}
    for rank, log in logs.items():
        (tmp_path / rank).write_text(log)
        arguments.append(f"{rank}={tmp_path / rank}")
    for flag, values in (("--exit-code", exits), ("--address", case.get("addresses", {}))):
        arguments += [f"{flag}={rank}={value}" for rank, value in values.items()]
    done = CliRunner().invoke(cli, arguments)
    found = json.loads(done.stdout)
    lines = [line for block in found["evidence"] for line in block["lines"]]
    assert (case["decisive"] or "") in "\n".join(lines)
    assert 0 < len(lines) <= 30
    named = found["culprit"] and found["culprit"]["rank"]
    assert named == case["culprit"] if case["decisive"] is None else named in (None, case["culprit"])
    assert done.exit_code == 3 or not any(exits.values())


@pytest.mark.parametrize(
    "block",
    [
        "F0615 11:50:00.123456    77 allocator.cc:41] pool is exhausted",
        "E0615 11:50:00.123456    77 loader.cc:9] shard 3 is corrupt",
        "panic: runtime error: index out of range [3] with length 3\n\ngoroutine 1 [running]:",
        "thread 'main' panicked at src/router.rs:10:5:\nno backend",
        "terminate called after throwing an instance of 'std::bad_alloc'\n  what():  std::bad_alloc",
        "*** SIGSEGV received at time=1718452200 on cpu 3 ***",
        "node-1:7:9 [0] proxy.cc:1521 NCCL WARN Proxy Call to rank 1 failed (Connect)",
        "triton.runtime.errors.OutOfResources: out of resource: shared memory, Required: 106496",
        '{"level":"fatal","msg":"the config names no model"}',
    ],
)
def test_fatal_output_is_told_by_its_shape_beside_a_peer_that_lost_it(block):
    found = judged(LOST, f"{ORDINARY}{block}\n", exits=(1, 1))
    assert (found.rank, found.evidence[0].rank, found.line in block) == (1, 1, True)


def test_what_python_fails_to_clean_up_after_a_crash_is_not_the_cause():
    found = judged("RuntimeError: no kernel for head size 96\nKeyError: '/mp-8f_f5ecf'\nKilled\n", exits=(1,))
    assert found.line == "RuntimeError: no kernel for head size 96"


@pytest.mark.parametrize(
    ("code", "name"), [(139, "SIGSEGV"), (-11, "SIGSEGV"), (-7, "SIGBUS"), (249, "SIGBUS"), (1, None), (255, None)]
)
def test_signals_are_read_from_exit_codes(code, name):
    assert signal_of_exit(code) == name


def traceback(heading, error, top="handle"):
    return (
        f'{heading}Traceback (most recent call last):\n  File "/app/serve.py", line 9, in {top}\n    run()\n{error}\n'
    )


@pytest.mark.parametrize("tag", ["", "[rank1]: ", "(Worker pid=7) ERROR 06-15 11:02:44 [core.py:870] "])
@pytest.mark.parametrize("statement", [['raise GatedRepoError("no")'], ["fail(", '    "CUDA out of memory",', ")"]])
def test_the_line_is_the_exception_and_not_the_source_that_raised_it(statement, tag):
    source = [f"    {line}" for line in statement]
    lines = ["Traceback (most recent call last):", '  File "/app/a.py", line 9, in load', *source, "KeyError: 'x'"]
    found = judged("".join(f"{tag}{line}\n" for line in lines), exits=(1,))
    assert (found.line, found.signature) == (f"{tag}KeyError: 'x'", None)


@pytest.mark.parametrize(
    "handled",
    [
        traceback("", "ValueError: the prompt is too long") + 'INFO: 1:2 - "POST /v1/x HTTP/1.1" 400 Bad Request\n',
        traceback("ERROR:    Exception in ASGI application\n", "KeyError: 'role'"),
        traceback("INFO:nemo:an optional import failed with: ", "ImportError: libcuda.so.1: cannot open shared object"),
        traceback("Exception ignored in: <function Pool.__del__>\n", "BrokenPipeError: [Errno 32] Broken pipe"),
        "[W615 11:02:45.9 socket.cpp:697] [c10d] The client socket has failed to connect to any address of (a, 1)\n",
        "[rank2]:[W615 11:02:45.9 TCPStore.cpp:106] [c10d] recvValue failed: failed to recv, got 0 bytes\n",
        "a:1:2 [3] proxy.cc:1458 NCCL WARN [Service thread] Accept failed Resource temporarily unavailable\n",
        "WARNING 06-15 11:00:00 Failed to import vllm._C with ImportError('libcuda.so.1: cannot open shared object')\n",
        "ERROR 06-15 11:00:00 Failed to import Triton kernels\nINFO 06-15 11:00:01 Loading the model\n",
    ],
)
def test_a_handled_error_is_no_failure_and_hides_none(handled):
    assert not judged(handled).failed
    assert judged(handled + LOST, "INFO loaded\n", exits=(1, 137)).rank == 1
    assert judged(LOST, handled + traceback("", "KeyError: 'x'", "<module>"), exits=(1, 1)).line == "KeyError: 'x'"


def test_a_crash_that_follows_a_warning_is_not_taken_for_handled():
    log = traceback("WARNING could not find a config\n", "KeyError: 'x'", "<module>") + "INFO another process goes on\n"
    assert judged(log).line == "KeyError: 'x'"


def test_nccl_s_warning_explains_the_general_error_that_follows_it():
    warning = "a:1:2 [0] alloc.h:228 NCCL WARN Cuda failure 2 'out of memory'"
    assert judged(f"{warning}\nRuntimeError: NCCL Error 1: unhandled cuda error").signature == "GPUOutOfMemory"


def test_of_two_different_errors_the_one_that_is_clearly_first_is_named():
    early, late = "2026-06-15T11:00:00.0Z KeyError: 'x'", "2026-06-15T11:00:{:02}.0Z ValueError: no data"
    assert judged(late.format(30), early, exits=(1, 1)).rank == 1
    assert judged(late.format(2), early, exits=(1, 1)).rank is None
    assert judged("RuntimeError: a worker timed out", "KeyError: 'x'", exits=(1, 1)).rank == 1


def test_a_time_limit_is_nobody_s_fault():
    ended = "slurmstepd: error: *** STEP 19.0 ON a CANCELLED AT 2026-06-15T11:17:51 DUE TO TIME LIMIT ***\n"
    found = judged(ended + traceback("", "RuntimeError: the loader was killed"), "", LOST, exits=(1, 137, 1))
    assert (found.rank, "time limit" in found.hint) == (None, True)
