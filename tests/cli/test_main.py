import json
import subprocess
import sys
from pathlib import Path

import pytest

from lwsctl import __version__
from lwsctl.cli.run import command as run_command
from lwsctl.cli.text import printable
from tests.support import ROOT
from tests.support.cluster import LWSCTL

SCRIPT = [str(Path(sys.executable).with_name("lwsctl"))]


def run(program, *arguments):
    return subprocess.run([*program, *map(str, arguments)], capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    ("program", "arguments"), [(LWSCTL, []), (LWSCTL, ["--context", "x"]), (SCRIPT, ["--kubeconfig", "absent"])]
)
def test_a_missing_subcommand_prints_help_and_starts_nothing(program, arguments):
    done = run(program, *arguments)
    assert (done.returncode, done.stderr) == (0, "")
    assert "Commands:" in done.stdout


@pytest.mark.parametrize(
    "arguments",
    [
        ["--kubeconfig", "absent"],
        ["-n", "run", "--workers", "2", "--kubeconfig=absent"],
        ["run", "--kubeconfig", "absent"],
        ["--kubeconfig", "absent", "run"],
    ],
)
def test_a_missing_kubeconfig_is_one_line_and_exit_1(arguments):
    done = run(LWSCTL, *arguments)
    assert (done.returncode, done.stderr) == (1, "Error: kubeconfig absent: No such file or directory\n")


@pytest.mark.parametrize("arguments", [["--kubeconfig", "x", "rnu"], ["run", "--workers", "0"], ["run", "-n", "a/b"]])
def test_a_slip_is_a_usage_error(arguments):
    assert run(LWSCTL, *arguments).returncode == 2


def test_a_dead_thread_ends_the_controller_with_exit_1(tmp_path, server):
    cluster = {"name": "c", "cluster": {"server": server.url}}
    document = {"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}], "clusters": [cluster]}
    (tmp_path / "config").write_text(json.dumps(document))
    source = "from lwsctl.runtime import reflector; reflector.Reflector.run = lambda _: 1 / 0\n"
    done = run(
        [sys.executable, "-c", source + "from lwsctl.cli.main import main; main()"],
        "run",
        "--kubeconfig",
        tmp_path / "config",
    )
    assert done.returncode == 1
    assert "died: ZeroDivisionError" in done.stderr


def test_help_imports_nothing_heavy():
    imported = run([sys.executable, "-X", "importtime", "-m", "lwsctl"], "--help").stderr
    assert "click" in imported
    assert not [name for name in ("kubernetes", "structlog", "rich", "msgspec", "urllib3") if name in imported]


def test_control_characters_are_spelled_out():
    assert printable("é\x1b[2J\x9b\u202e\n") == "é\\x1b[2J\\x9b\\u202e\\n"


def test_the_plugin_the_version_and_completion_work(monkeypatch):
    assert run([SCRIPT[0].replace("bin/lwsctl", "bin/kubectl-lwsctl")], "--help").stdout.startswith(
        "Usage: kubectl lwsctl"
    )
    assert run(SCRIPT, "--version").stdout == f"lwsctl {__version__}\n"
    for name, value in (("_LWSCTL_COMPLETE", "bash_complete"), ("COMP_WORDS", "lwsctl node unc"), ("COMP_CWORD", "2")):
        monkeypatch.setenv(name, value)
    assert run(SCRIPT).stdout == "plain,uncordon\n"


def test_every_setting_of_the_controller_has_a_variable_and_is_in_the_manual():
    manual = (ROOT / "docs/operations.md").read_text()
    for setting in run_command.params:
        if setting.name != "all_namespaces":
            assert setting.envvar == f"LWSCTL_{setting.name.upper()}"
            assert f"--{setting.name.replace('_', '-')}`" in manual
