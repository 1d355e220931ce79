import gzip
import json

import pytest
from click.testing import CliRunner

from lwsctl.cli.main import cli
from lwsctl.incidents.logs.culprit import judge
from lwsctl.incidents.logs.excerpt import excerpt_of
from lwsctl.incidents.logs.phrases import KEYWORDS, PHRASES
from lwsctl.incidents.logs.ranks import RankEvidence
from lwsctl.incidents.logs.scan import scan_text
from lwsctl.incidents.logs.signatures import Role
from lwsctl.incidents.postmortem import assign_ranks
from lwsctl.inputs.masking import MASK, masked
from tests.support import DATA

CASES = sorted((DATA / "log-cases").glob("*.json"))
LOST = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [192.0.2.21]:38032"
TIMEOUT = "[rank0]:[E615 11:50:00.4 ProcessGroupNCCL.cpp:629] Watchdog caught collective operation timeout: WorkNCCL"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"


def verdict(*logs, exits=None, hosts=None):
    exits, hosts = exits or {}, hosts or {}
    found = judge(
        [
            RankEvidence(rank, None if log is None else scan_text(log), exits.get(rank), hosts.get(rank, ()))
            for rank, log in enumerate(logs)
        ]
    )
    return found.signature, found.rank


def as_saved(log):
    return log.encode()


def as_a_windows_terminal_saved(log):
    return "".join(f"\x1b[31m{line}\x1b[0m\r\n" for line in log.splitlines()).encode("utf-16")


def with_progress_bars_and_broken_bytes(log):
    return gzip.compress(b"\xff\xfd junk\n 10%|#   |\r 20%|##  |\r" + log.encode())


@pytest.mark.parametrize("save", [as_saved, as_a_windows_terminal_saved, with_progress_bars_and_broken_bytes])
@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_postmortem_names_the_signature_and_the_culprit(path, save, tmp_path):
    case, arguments = json.loads(path.read_text()), ["postmortem", "-o", "json"]
    for rank, log in case["logs"].items():
        (tmp_path / rank).write_bytes(save(log))
        arguments.append(f"{rank}={tmp_path / rank}")
    for flag, values in (("--exit-code", case["exitCodes"]), ("--address", case.get("addresses", {}))):
        arguments += [f"{flag}={rank}={value}" for rank, value in values.items()]
    done = CliRunner().invoke(cli, arguments)
    found = json.loads(done.stdout)
    assert (found["signature"], found["culprit"] and found["culprit"]["rank"]) == (case["signature"], case["culprit"])
    assert done.exit_code == (0 if case["signature"] is case["culprit"] is None else 3)


def test_every_phrase_can_be_reached():
    unreachable = [each.parts for each in PHRASES if not any(word in part for word in KEYWORDS for part in each.parts)]
    assert unreachable == []


def test_an_error_that_the_rank_got_over_is_no_cause():
    assert verdict(f"{OOM}\nstep 11 loss 2.1\nstep 12 loss 2.0\n") == (None, None)
    assert verdict(f"{OOM}\n" + "working\n" * 2000 + TIMEOUT, TIMEOUT) == ("CollectiveTimeout", None)


def test_an_error_far_from_the_end_still_counts_if_nothing_followed():
    assert verdict(LOST, f"{OOM}\n" + "waiting\n" * 200_000) == ("GPUOutOfMemory", 1)


def test_the_same_mistake_on_every_rank_names_none():
    assert verdict(*["serve.py: error: unrecognized arguments: --tp"] * 3) == ("BadArguments", None)


def test_a_relayed_line_from_an_unknown_host_names_no_rank():
    assert verdict(f"(RayWorkerWrapper pid=9, ip=192.0.2.77) {OOM}", "") == ("GPUOutOfMemory", None)
    assert verdict(f"[1,9]<stderr>:{OOM}", "") == ("GPUOutOfMemory", None)


def test_silence_blames_neither_a_daemon_nor_a_log_that_is_lost():
    assert verdict(TIMEOUT, "Ray runtime started.") == ("CollectiveTimeout", None)
    assert verdict(f"(Worker pid=9, ip=192.0.2.77) {TIMEOUT}", "up") == ("CollectiveTimeout", None)
    assert verdict(TIMEOUT, None) == ("CollectiveTimeout", None)


def test_a_rank_whose_log_is_lost_is_named_only_if_a_peer_points_at_it():
    assert verdict("", None, exits={1: 1}) == (None, None)
    assert verdict(LOST, None, exits={0: 1, 1: 1}, hosts={1: ("192.0.2.21",)}) == ("PeerLost", 1)


@pytest.mark.parametrize("filler", ["error ", "a.", "Error", "\x1b[", "://a:", "eyJaaaaaaaaa-", "pid=1, "])
def test_a_huge_line_is_read_at_both_ends(filler):
    log = f"{filler * 500_000} {OOM}"
    scan = scan_text(log)
    assert scan.clues[Role.LOCAL].signature == "GPUOutOfMemory"
    assert len(excerpt_of(log, scan).within(16_000)) <= 1000


def test_a_globs_files_are_ranked_in_natural_order():
    assert assign_ranks(["r1", "r10", "r2", "0=lead"]) == {0: "lead", 1: "r1", 2: "r2", 3: "r10"}
    assert assign_ranks(["worker", "leader"]) == {0: "worker", 1: "leader"}


@pytest.mark.parametrize(
    "template",
    [
        "token hf_{}",
        "cloning https://me:{}@example.com/repo",
        "Authorization: Bearer {}",
        "WANDB_API_KEY={}",
        "args: {{'api_key': ['{}']}}",
        "vllm serve --api-key {}",
        "running ['vllm', 'serve', '--api-key', '{}']",
        '{{"name": "AWS_SECRET_ACCESS_KEY", "value": "{}"}}',
        "- name: HF_TOKEN\n  value: {}",
        r'{{"config": "{{\"api_key\": \"{}\"}}"}}',
        r'{{"config": "{{\"password\":\"{}\"}}"}}',
        "secret_key = {}",
        "cloning https://{}@example.com/repo",
        "GET /model?X-Amz-Signature={}&x=1",
        "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_secrets_are_masked(template):
    log = f"{template.format('Zq81' * 9)}\n{OOM}"
    kept = excerpt_of(log, scan_text(log)).within(16_000)
    assert ("Zq81" in kept, MASK in kept, kept.endswith(OOM)) == (False, True, True)


def test_ordinary_settings_are_not_masked():
    line = "tokenizer=meta-llama/Llama-3 max_tokens=4096 hf_token=None http://host:8000/v1 task-runner-0123456789abcdef"
    assert masked(line) == line
