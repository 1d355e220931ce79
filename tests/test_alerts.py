import subprocess

import pytest
import yaml

from tests.support import ROOT
from tests.support.debian import program_from_debian
from tests.support.metrics import dashboard_queries

MONITORING = ROOT / "manifests/components/monitoring"
RULES = list(yaml.safe_load_all((MONITORING / "monitoring.yaml").read_text()))[1]["spec"]
JOB = 'job="lwsctl-metrics"'
# For each alert: a series, values at which it must be quiet, and values at which it must fire.
CASES = {
    "LwsctlNoLeader": (f"leader_election_master_status{{{JOB}}}", "1+0x60", "0+0x60"),
    "LwsctlPodGatedTooLong": ("lwsctl_oldest_gated_pod_age_seconds", "200+0x60", "0+60x60"),
    "LwsctlGangIncomplete": ('lwsctl_gangs{state="incomplete"}', "0+0x40 1+0x20", "1+0x60"),
    "LwsctlRolloutDegraded": ('lwsctl_rollouts{phase="Degraded"}', "0+0x60", "1+0x60"),
    "LwsctlGuardedRolloutDegraded": ('lwsctl_guarded_rollouts{phase="Degraded"}', "0+0x60", "1+0x60"),
    "LwsctlGuardBlocked": ('lwsctl_guard_blocked{workload="vllm"}', "1+0x30 stale", "1+0x60"),
    "LwsctlRestartLoop": ("lwsctl_restart_loops", "1+0x30 0+0x30", "1+0x60"),
    "LwsctlGangStalled": ("lwsctl_stalled_gangs", "1+0x30 0+0x30", "1+0x60"),
    "LwsctlGangDown": ("lwsctl_down_gangs", "1+0x30 stale", "1+0x60"),
    "LwsctlSuspectNodes": ("lwsctl_suspect_nodes", "0+0x55 1+0x5", "1+0x60"),
    "LwsctlFeatureOff": ('lwsctl_feature_enabled{feature="incidents"}', "1+0x60", "0+0x60"),
    "LwsctlReconcileErrors": (f"controller_runtime_reconcile_errors_total{{{JOB}}}", "7+0x60", "0+1x60"),
}


@pytest.fixture(scope="module")
def promtool():
    program = program_from_debian("promtool", "prometheus")

    def run(*arguments):
        done = subprocess.run([program, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


@pytest.mark.parametrize("alert", [rule["alert"] for rule in RULES["groups"][0]["rules"]])
def test_an_alert_fires_when_it_should_and_only_then(promtool, tmp_path, alert):
    series, *levels = CASES[alert]
    firing = f'count(ALERTS{{alertname="{alert}", alertstate="firing"}}) or vector(0)'
    tests = [
        {
            "interval": "1m",
            "input_series": [{"series": series, "values": values}],
            "promql_expr_test": [
                {"expr": firing, "eval_time": "60m", "exp_samples": [{"labels": "{}", "value": count}]}
            ],
        }
        for count, values in enumerate(levels)
    ]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(RULES))
    (tmp_path / "test.yaml").write_text(yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": tests}))
    promtool("test", "rules", tmp_path / "test.yaml")


def test_the_dashboards_queries_are_valid(promtool, tmp_path):
    rules = [{"record": f"query:{number}", "expr": query} for number, query in enumerate(dashboard_queries())]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yaml")
