import pytest
import yaml
from click.testing import CliRunner

from lwsctl.cli.main import cli

MANIFEST = """\
# The model server.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: vllm
spec:
  leaderWorkerTemplate:
    size: 2  # one for each node
    leaderTemplate:
      spec:
        containers:
          - {name: main, image: "vllm:1.10"}
    workerTemplate:
      spec:
        schedulingGates:
          - name: other
---
kind: Service
metadata:
  name: vllm
"""
ORDERED = "kind: StatefulSet\nmetadata: {name: db}\nspec: {template: {spec: {}}}"


def run(*arguments, text=MANIFEST):
    return CliRunner().invoke(cli, [*arguments, "-f", "-"], input=text)


def test_the_guard_alone_touches_no_template():
    result = run("enable", "--guard")
    assert result.stdout == MANIFEST.replace("vllm\nspec", 'vllm\n  annotations:\n    lwsctl.io/guard: "true"\nspec')
    assert "restarts no pods" in result.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_placement_goes_on_both_templates_and_comes_off_without_a_trace(encoding):
    result = run(
        "enable", "lws/vllm", "--topology", "rack", "--recover", text=MANIFEST.replace("\n", "\r\n").encode(encoding)
    )
    group = next(yaml.safe_load_all(result.stdout))["spec"]["leaderWorkerTemplate"]
    for template in (group["leaderTemplate"], group["workerTemplate"]):
        assert template["metadata"]["annotations"] == {"lwsctl.io/topology": "rack", "lwsctl.io/recover": "true"}
        assert {"name": "lwsctl.io/gang"} in template["spec"]["schedulingGates"]
    assert "restarts running pods" in result.stderr
    assert run("enable", "--recover", text=result.stdout).stdout == result.stdout
    assert run("disable", text=result.stdout).stdout == MANIFEST


def test_the_gate_stays_while_a_feature_needs_it():
    both = run("enable", "--place", "--recover").stdout
    one = run("disable", "--place", text=both).stdout
    assert ("name: lwsctl.io/gang" in one, "name: lwsctl.io/gang" in run("disable", "--recover", text=one).stdout) == (
        True,
        False,
    )


@pytest.mark.parametrize(
    ("arguments", "text", "cause"),
    [
        (["--guard"], ORDERED, "is for a LeaderWorkerSet"),
        (["--place"], ORDERED, "Parallel"),
        (["--topology", "a b"], MANIFEST, "not a node label"),
        (["lws/other"], MANIFEST, "holds no lws/other"),
        ([], "kind: StatefulSet\nspec: 3", "no pod template"),
    ],
)
def test_what_cannot_work_is_refused(arguments, text, cause):
    result = run("enable", *arguments, text=text)
    assert (result.exit_code, result.stdout, cause in result.stderr) == (1, "", True)


def test_opting_in_with_no_feature_restarts_nothing():
    result = run("enable", text=ORDERED)
    assert yaml.safe_load(result.stdout)["metadata"]["labels"] == {"lwsctl.io/gang": "true"}
    assert "restarts no pods" in result.stderr
