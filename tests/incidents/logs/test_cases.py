"""Every case, however its lines are wrapped, and whether its ranks have a file each or share one."""

import json
import re

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from lwsctl.cli.main import cli
from lwsctl.incidents.evidence import LogEvidence
from lwsctl.incidents.logs.culprit import judge
from lwsctl.incidents.logs.merged import form_of, ranks_by_name
from lwsctl.incidents.logs.ranks import RankEvidence
from tests.support import DATA

FOLDERS = ("log-cases", "evidence-cases")
CASES = {path.stem: json.loads(path.read_text()) for name in FOLDERS for path in sorted((DATA / name).glob("*.json"))}
RANK_BY_RANK = [name for name, case in CASES.items() if "logs" in case]
STAMP = "2026-06-15T11:40:01.100000000Z"

PROGRAM_WRAPPERS = {
    "colour": lambda line: f"\x1b[1;31m{line}\x1b[0m",
    "json": lambda line: json.dumps({"log": f"{line}\n", "stream": "stderr", "time": STAMP}),
}
RUNTIME_WRAPPERS = {
    "timestamp": lambda line: f"{STAMP} {line}",
    "cri": lambda line: f"{STAMP} stderr F {line}",
    "cut": lambda line: f"{STAMP} stderr P {line[:20]}\n{STAMP} stderr F {line[20:]}",
    "prefix": lambda line: f"[pod/job-0/main] {STAMP} {line}",
}
MERGERS = {
    "kubectl": lambda rank, line: f"[pod/job-{rank}/main] {line}",
    "stern": lambda rank, line: f"\x1b[36mjob-{rank}\x1b[0m \x1b[36mmain\x1b[0m {STAMP} {line}",
    "srun": lambda rank, line: f"{rank:2}: {line}",
    "mpirun": lambda rank, line: f"[1,{rank}]<stderr>:{line}",
    "pdsh": lambda rank, line: f"job-{rank}: {line}",
}


def lines_of(log):
    """Without the stamps that a case has already."""
    return re.sub(r"(?m)^\S+T\S+Z ", "", log).removesuffix("\n").split("\n") if log else []


def as_the_controller_judges(case, wrap):
    ranks = [
        RankEvidence(
            int(rank),
            LogEvidence.of("".join(f"{wrap(line)}\n" for line in lines_of(log))).scan,
            case["exitCodes"].get(rank),
            (case.get("addresses", {}).get(rank, ""),),
        )
        for rank, log in case["logs"].items()
    ]
    return judge(ranks)


def postmortem(name, *arguments, stdin=None):
    case = CASES[name]
    for flag, values in (("--exit-code", case["exitCodes"]), ("--address", case.get("addresses", {}))):
        arguments += tuple(f"{flag}={rank}={value}" for rank, value in values.items())
    stalled = ["--stalled"] if name.startswith("hang-") else []
    done = CliRunner().invoke(cli, ["postmortem", "-o", "json", *stalled, *map(str, arguments)], input=stdin)
    assert done.exit_code in (0, 3), done.output
    return json.loads(done.stdout) | {"failed": done.exit_code == 3}


def files_of(case, folder, wrap=str):
    logs = {f"{rank}=": log for rank, log in case["logs"].items()} if "logs" in case else {"": case["merged"]}
    for number, (rank, log) in enumerate(logs.items()):
        (folder / str(number)).write_text("".join(f"{wrap(line)}\n" for line in lines_of(log)), newline="")
        yield f"{rank}{folder / str(number)}"
    for rank, dump in case.get("stacks", {}).items():
        (folder / f"{rank}.json").write_text(json.dumps(dump))
        yield f"--stacks={rank}={folder / rank}.json"


def gist(found):
    return found["failed"], found["signature"], found["culprit"] and found["culprit"]["rank"]


@pytest.mark.parametrize("name", RANK_BY_RANK)
@settings(max_examples=8)
@given(st.sampled_from([None, *PROGRAM_WRAPPERS]), st.sampled_from([*RUNTIME_WRAPPERS, None]))
def test_no_wrapper_around_a_line_changes_the_verdict(name, inner, outer):
    def wrap(line):
        return RUNTIME_WRAPPERS.get(outer, str)(PROGRAM_WRAPPERS.get(inner, str)(line))

    assert as_the_controller_judges(CASES[name], wrap) == as_the_controller_judges(CASES[name], str)


@pytest.mark.parametrize("stamped", [False, True])
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "decisive" in case])
def test_the_output_holds_the_decisive_text_and_names_no_wrong_rank(name, stamped, tmp_path):
    case = CASES[name]
    found = postmortem(name, *files_of(case, tmp_path, RUNTIME_WRAPPERS["timestamp"] if stamped else str))
    failed, signature, rank = gist(found)
    lines = [line for block in found["evidence"] for line in block["lines"]]
    assert (case["decisive"] or "") in "\n".join(lines)
    assert 0 < len(lines) <= 30
    right = [case["culprit"], *case.get("also_accept", ())]
    assert rank in (right if case["decisive"] is None else [*right, None])
    assert (failed, signature) == (not case.get("healthy"), case.get("signature", signature))


@pytest.mark.parametrize("tool", MERGERS)
@pytest.mark.parametrize("name", [name for name in RANK_BY_RANK if all(CASES[name]["logs"].values())])
def test_merging_does_not_change_the_verdict(name, tool, tmp_path):
    case = CASES[name]
    apart = list(files_of(case, tmp_path))
    numbered = [
        (number, MERGERS[tool](int(rank), line))
        for rank, log in case["logs"].items()
        for number, line in enumerate(lines_of(log))
    ]
    lines = [line for _, line in (numbered if tool == "kubectl" else sorted(numbered, key=lambda pair: pair[0]))]
    stacks = [argument for argument in apart if argument.startswith("--")]
    assert gist(postmortem(name, "-", *stacks, stdin="\n".join(lines))) == gist(postmortem(name, *apart))


@pytest.mark.parametrize(
    ("tool", "ranks"),
    [
        ("kubectl", {"vllm-3-2": 2, "vllm-3": 0}),
        ("kubectl", {"train-10": 10, "train-2": 2}),
        ("kubectl", {"set-workers-0-3-bx7kq": 3, "set-workers-0-1-zz2wl": 1}),
        ("kubectl", {"bert-worker-0": 1, "bert-master-0": 0, "bert-worker-1": 2}),
        ("pdsh", {"gpu10": 1, "gpu9": 0}),
    ],
)
def test_a_rank_comes_from_the_pod_s_name_or_the_host_s_place(tool, ranks):
    form = form_of("\n".join([MERGERS[tool](0, "a line")] * 2).encode())
    assert ranks_by_name(list(ranks), form) == ranks


@pytest.mark.parametrize(
    "path", [*sorted((DATA / "vllm/logs").iterdir()), DATA / "README.md"], ids=lambda path: path.name
)
def test_one_rank_s_log_is_not_taken_for_a_merged_one(path):
    assert form_of(path.read_bytes()) is None
    assert form_of(b"   0: std::panicking::begin_panic\n   1: router::main\n   2: core::ops::call_once\n") is None


def test_srun_s_own_line_names_the_task_that_was_killed():
    lost = "0: RuntimeError: Connection closed by peer\n0: bye\n1: step 9\n1: step 10\n"
    found = postmortem("srun-node-failure", "-", stdin=f"{lost}srun: error: node-b: task 1: Killed\n")
    assert (found["culprit"]["rank"], found["culprit"]["signal"]) == (1, "SIGKILL")


def test_a_merged_file_shows_each_rank_s_name():
    done = CliRunner().invoke(cli, ["postmortem", "-"], input=CASES["kubectl-prefix-zmq-port"]["merged"])
    assert done.stdout.startswith("Rank 1 started it (vllm-0-1)")
    assert "Rank 0 (vllm-0):" in done.stdout


@pytest.mark.parametrize(
    ("name", "rank", "advice"),
    [
        ("efa-security-group", None, "security group"),
        ("ray-worker-port-blocked", 1, "firewall"),
        ("dynamo-model-on-leader-only", 1, "Only rank 1 lacks that file.*log of rank 0"),
        ("real-sigbus", ..., "/dev/shm"),
        ("real-segv-faulthandler", ..., "Native code"),
        ("real-size-bigger", None, "different sizes"),
        ("hang-broadcast-size-mismatch", 0, "different sizes"),
        ("real-early-exit0", ..., "exit code 0"),
        ("real-hang-gil-sigabrt", ..., "no progress"),
        ("ascend-port-down", 1, "NPUs' network ports"),
        ("jax-heartbeat-names-task", 2, "stopped sending heartbeats"),
        ("kubectl-prefix-zmq-port", 1, "port is taken"),
        ("mpirun-tags-horovod-oom", 2, "batch size"),
        ("rank0-extra-barrier", 0, "after all the others had finished"),
        ("sglang-unbalanced-memory", None, "old processes on the other GPUs"),
        ("srun-node-failure", None, "lost a node"),
        ("timestamps-bare-valueerror", 1, "Read the log of rank 1"),
        ("verl-thread-limit", 1, "log of rank 0, which relays it"),
        ("verl-tpu-hbm", 0, "HBM"),
        ("watchdog-different-ops", None, "different collective calls"),
    ],
)
def test_the_hint_follows_from_the_evidence(name, rank, advice, tmp_path):
    found = postmortem(name, *files_of(CASES[name], tmp_path))
    assert gist(found)[2] == (CASES[name]["culprit"] if rank is ... else rank)
    assert re.search(advice, found["hint"])
