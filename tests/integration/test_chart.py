import json
import shutil
import subprocess

import pytest
import yaml

from lwsctl import __version__
from lwsctl.install.features import is_needed
from lwsctl.install.manifests import manifests
from lwsctl.kube.resources import PODS
from lwsctl.sandbox import Sandbox
from lwsctl.sandbox.binaries import find_binaries
from tests.support import ROOT
from tests.support.cluster import LWSCTL
from tests.support.helm import CHART, helm
from tests.support.waiting import eventually

FEATURES = {
    "rollingServices": "rolling-services",
    "guard": "guard",
    "incidents": "incidents",
    "incidentLogs": "incident-logs",
    "podGroups": "pod-groups",
}


def rendered(*settings):
    text = helm("template", "lwsctl", CHART, "-n", "lwsctl-system", *(f"--set={each}" for each in settings)).stdout
    return list(filter(None, yaml.safe_load_all(text)))


def comparable(objects):
    """Helm makes the namespace itself, and has to be told to keep the CRDs."""
    found = {(obj["kind"], obj["metadata"]["name"]): obj for obj in objects if obj["kind"] != "Namespace"}
    for (kind, _), obj in found.items():
        obj.get("rules", []).sort(key=lambda rule: json.dumps(rule, sort_keys=True))
        if kind == "CustomResourceDefinition":
            obj["metadata"].pop("annotations", None)
    return found


def rights(objects):
    role = next(obj for obj in objects if obj["kind"].endswith("Role") and obj["metadata"]["name"] == "lwsctl")
    return {(resource, verb) for rule in role["rules"] for resource in rule["resources"] for verb in rule["verbs"]}


def test_the_chart_installs_what_the_manifests_do():
    assert comparable(rendered()) == comparable(manifests())
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == __version__


def test_its_monitoring_is_what_kustomize_gives(tmp_path):
    shutil.copytree(ROOT / "manifests", tmp_path / "manifests")
    (tmp_path / "kustomization.yaml").write_text(
        "resources: [manifests/base]\ncomponents: [manifests/components/monitoring]"
    )
    built = subprocess.run([find_binaries() / "kubectl", "kustomize", tmp_path], capture_output=True, check=True).stdout
    assert comparable(rendered("monitoring.enabled=true,monitoring.dashboard=true")) == comparable(
        yaml.safe_load_all(built)
    )


@pytest.mark.parametrize(("value", "feature"), FEATURES.items())
def test_a_feature_goes_with_its_permissions(value, feature):
    objects, whole = rendered(f"features.{value}=false"), rights(manifests())
    assert rights(objects) == {right for right in whole if is_needed(*right, [feature])} != whole
    assert f"--disable={feature}" in str(objects)


def test_the_values_of_a_chart_that_had_no_notices_still_do():
    assert comparable(rendered("notices=null", "collectStacks=null", "features.engines=null")) == comparable(
        manifests()
    )


def test_a_misspelt_value_is_refused():
    assert "gaurd" in helm("template", CHART, "--set=features.gaurd=false", check=False).stderr


def test_notices_and_stacks_bring_their_settings_and_their_right():
    values = "collectStacks=true,notices.webhookSecret=slack,notices.alertmanagerUrl=http://am:9093"
    text = str(rendered(values))
    wanted = ("--collector-image=lwsctl:", "pods/ephemeralcontainers", "'secretName': 'slack'", "http://am:9093")
    assert [each for each in wanted if each not in text] == []


def test_install_upgrade_and_uninstall(tmp_path):
    with Sandbox(nodes=1, crds=[]) as sandbox:
        where = ("-n", "lwsctl-system", "--kubeconfig", sandbox.kubeconfig)

        def kubectl(*arguments):
            return subprocess.run([sandbox.kubectl, *where[2:], *arguments], capture_output=True, text=True).stdout

        def lwsctl(*arguments):
            return subprocess.run([*LWSCTL, *arguments, *where[2:]], capture_output=True, text=True)

        assert "RollingService and Incident missing" in lwsctl("doctor").stdout
        assert "lwsctl prepare-uninstall -A" in helm("install", "lwsctl", CHART, "--create-namespace", *where).stdout
        assert "is installed in lwsctl-system, and still starting" in lwsctl("doctor").stdout
        eventually(lambda: sum(pod.ready for pod in sandbox.client.list_all(PODS)) == 2)
        eventually(lambda: lwsctl("rollout", "start", "svc", "--image", "app:1", "--no-wait").returncode == 0)

        crd = shutil.copytree(CHART, tmp_path / "next") / "files/incident-crd.yaml"
        crd.write_text(crd.read_text().replace("singular: incident}", "singular: incident, shortNames: [inc]}"))
        helm("upgrade", "lwsctl", tmp_path / "next", "--set=watchNamespace=default,features.guard=false", *where)
        assert "inc" in kubectl("get", "crd", "incidents.lwsctl.io", "-o", "jsonpath={.spec.names.shortNames}")
        account = "--as=system:serviceaccount:lwsctl-system:lwsctl"
        eventually(
            lambda: (
                [kubectl("auth", "can-i", "list", "pods", "-n", each, account) for each in ("default", "kube-system")]
                == ["yes\n", "no\n"]
            )
        )

        helm("uninstall", "lwsctl", *where)
        assert "svc" in kubectl("get", "rollingservices")
