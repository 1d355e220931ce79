import json
import os
import re
import shutil
import signal

import pytest
import yaml

from lwsctl import __version__
from lwsctl.gangs.admission.podgroup import POD_GROUPS
from lwsctl.incidents.model import INCIDENTS
from lwsctl.install.manifests import manifests
from lwsctl.kube import Scope
from lwsctl.kube.resources import CONFIG_MAPS, PODS
from lwsctl.owners.jobs import JOBS
from lwsctl.owners.statefulsets import STATEFUL_SETS
from lwsctl.rollouts.guard.history import KEPT_REVISIONS
from lwsctl.runtime.election import LEASES
from lwsctl.sandbox import shapes
from lwsctl.workloads.jobsets import JOB_SETS, JOBSET_NAME, JOBSET_ROLE
from lwsctl.workloads.settings import GUARD, ON_STALL, SOAK, STALL_AFTER
from tests.support import ROOT
from tests.support.cluster import ACCOUNT, LWSCTL, WITH_DEVICE_TAINTS, AuditedSandbox
from tests.support.groups import crashing
from tests.support.metrics import answer_to, dashboard_queries, samples
from tests.support.real_jobset import jobset
from tests.support.waiting import eventually

GATE = [{"name": "lwsctl.io/gang"}]


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    """Its audit log must hold these tests' requests alone."""
    with AuditedSandbox(tmp_path_factory.mktemp("sandbox"), nodes=1, flags=WITH_DEVICE_TAINTS) as own:
        yield own


def built(sandbox, folder):
    return list(yaml.safe_load_all(sandbox.run_kubectl("kustomize", folder)))


def can(sandbox, user, *request):
    return sandbox.run_kubectl("auth", "can-i", *request, f"--as={user}", check=False).returncode == 0


def test_the_install_applies_and_its_pods_pass_pod_security(space):
    applied = space.sandbox.run_kubectl("apply", "-k", ROOT / "manifests", check=False)
    assert (applied.returncode, "PodSecurity" in applied.stderr) == (0, False)
    eventually(lambda: len(space.client.list_all(PODS, Scope("lwsctl-system"))) == 2)
    printed = list(yaml.safe_load_all(space.lwsctl("manifests").stdout))
    assert sorted(built(space.sandbox, ROOT / "manifests"), key=json_key) == sorted(printed, key=json_key)
    assert f"lwsctl:{__version__}" in str(printed)
    assert "image: reg.io/mine:1" in space.lwsctl("manifests", "--image", "reg.io/mine:1").stdout
    for role, verb, allowed in (("view", "list", True), ("view", "create", False), ("edit", "create", True)):
        space.kubectl("create", "rolebinding", user := f"{role}-{verb}", f"--clusterrole={role}", f"--user={user}")
        eventually(lambda user=user: can(space.sandbox, user, "list", "rollingservices", "-n", space.name))
        assert can(space.sandbox, user, verb, "rollingservices", "-n", space.name) == allowed


def json_key(obj):
    return json.dumps(obj, sort_keys=True)


def use_the_guard_at_the_gate(space):
    hashed = shapes.leader_worker_set(
        space.name, "hashed", 1, space.template(schedulingGates=GATE), groupIdentity="Hash"
    )
    hashed["metadata"]["annotations"] = {GUARD.key: "true", SOAK.key: "0s"}
    space.client.create(shapes.LEADER_WORKER_SETS, hashed)
    role = {"name": "decode", "spec": {"leaderWorkerTemplate": hashed["spec"]["leaderWorkerTemplate"]}}
    space.create(
        shapes.DISAGGREGATED_SETS, "set", metadata={"annotations": {GUARD.key: "true"}}, spec={"roles": [role]}
    )
    for target in ("dset/set", "lws/hashed"):
        space.lwsctl("rollout", "status", target)
    space.lwsctl("rollout", "upgrade", "lws/hashed", "--image", "app:2")


def use_incidents_and_the_guard(space):
    for number in range(KEPT_REVISIONS + 2):
        manifest = shapes.leader_worker_set(space.name, "vllm", 1, space.template(f"app:{number}"))
        manifest["metadata"]["annotations"] = {GUARD.key: "true", SOAK.key: "0s"}
        space.kubectl("apply", "--server-side", "--force-conflicts", "-f", "-", stdin=json.dumps(manifest))
        space.lwsctl("rollout", "status", "lws/vllm")
    use_the_guard_at_the_gate(space)
    space.add_statefulset("job", 1, space.template("app:rank-crash", annotations=crashing(0)))
    eventually(lambda: any(each.report.count > 1 for each in space.all(INCIDENTS)))
    kept = json.loads(space.kubectl("get", "incidents", "-o", "json"))["items"][-1]
    stale = {"report": kept["report"] | dict.fromkeys(("lastSeen", "firstSeen"), "2020-01-01T00:00:00Z")}
    names = {"labels": kept["metadata"]["labels"], "name": "stale"}
    space.kubectl("create", "-f", "-", stdin=json.dumps(kept | stale | {"metadata": names}))


def use_the_restart_of_a_jobset(space):
    """No JobSet controller runs, so its Job is made by hand."""
    made = jobset(space.name, "quiet", 1, space.template(labels={JOBSET_NAME: "quiet", JOBSET_ROLE: "node"}))
    made["metadata"]["annotations"] = {STALL_AFTER.key: "1s", ON_STALL.key: "Restart"}
    owner = shapes.controller_reference(space.client.create(JOB_SETS.decoded_as(dict), made))
    metadata = {"ownerReferences": [owner], "labels": {JOBSET_NAME: "quiet"}}
    space.create(JOBS, "quiet-node-0", metadata=metadata, spec=made["spec"]["replicatedJobs"][0]["template"]["spec"])


def test_every_verb_that_is_granted_is_used(space):
    space.sandbox.install_crd(shapes.minimal_crd(JOB_SETS.decoded_as(dict)))
    controller = space.start_controller(
        "--leader-elect", "--leader-elect-namespace=lwsctl-system", "--leader-elect-name=verbs"
    )
    use_the_restart_of_a_jobset(space)
    space.create(CONFIG_MAPS, "taken")
    space.add_statefulset("taken", 0)
    space.add_statefulset("stuck", 1, space.template("app:never-ready"))
    space.add_statefulset("train", 1, space.template(schedulingGates=GATE))
    for replicas in (2, 0):
        space.patch(STATEFUL_SETS, "train", {"spec": {"replicas": replicas}})
        space.true_list("train", replicas)
    space.patch(
        STATEFUL_SETS,
        "train",
        {"spec": {"template": {"metadata": {"labels": {"lwsctl.io/gang": None}}, "spec": {"schedulingGates": None}}}},
    )
    eventually(lambda: not space.all(POD_GROUPS) and not space.exists(CONFIG_MAPS, "train"))
    space.add_service("svc", 1, revisionHistoryLimit=0, onFailure="Pause")
    space.lwsctl("rollout", "upgrade", "svc", "--image", "app:2")
    space.lwsctl("rollout", "upgrade", "svc", "--image", "app:missing", expect=3)
    space.lwsctl("rollout", "retry", "svc", expect=3)
    space.lwsctl("rollout", "stop", "svc")
    space.lwsctl("rollout", "undo", "svc", "--no-wait")
    for verb in ("start", "stop"):
        space.lwsctl("rollout", verb, "svc")
    use_incidents_and_the_guard(space)
    granted = {
        (resource, verb)
        for obj in manifests()
        if obj["kind"].endswith("Role") and not any("aggregate-to" in label for label in obj["metadata"]["labels"])
        for rule in obj["rules"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }

    def all_used():
        entries = [(entry["objectRef"], entry["verb"]) for entry in space.sandbox.audit()]
        used = {("/".join(filter(None, (ref["resource"], ref.get("subresource")))), verb) for ref, verb in entries}
        assert used == granted
        return True

    eventually(all_used)
    assert not any(resource == "secrets" or "*" in resource + verb for resource, verb in granted)
    assert {verb for resource, verb in granted if resource == "nodes"} == {"list", "watch"}
    assert controller.stop() == 0


def test_the_overlay_confines_an_install_to_its_namespace(space):
    shutil.copytree(ROOT / "manifests", copy := space.folder / "manifests")
    overlay = copy / "overlays/single-namespace/kustomization.yaml"
    overlay.write_text(overlay.read_text().replace("namespace: ml", f"namespace: {space.name}"))
    assert "Namespace" not in [obj["kind"] for obj in built(space.sandbox, overlay.parent)]
    space.sandbox.run_kubectl("apply", "-k", overlay.parent)
    assert not can(space.sandbox, f"system:serviceaccount:{space.name}:lwsctl", "list", "pods", "-n", "default")
    assert can(space.sandbox, ACCOUNT, "list", "nodes")
    container = json.loads(space.kubectl("get", "deployment", "lwsctl", "-o", "json"))["spec"]["template"]["spec"][
        "containers"
    ][0]
    environment = space.in_cluster(space.sandbox.token_for(space.name, "lwsctl")) | {
        container["env"][0]["name"]: space.name
    }
    controller = space.spawn(*LWSCTL, *container["args"], "--http-address=127.0.0.1:0", env=environment)
    space.add_statefulset("train", 1)
    space.true_list("train", 1)
    assert space.get(LEASES, "lwsctl").spec.holder_identity == controller.logged("became the leader")[0]["identity"]


def test_in_the_cluster_a_rotated_token_is_picked_up(space):
    def bound_token(secret):
        space.sandbox.run_kubectl("create", "secret", "generic", secret, "-n", "lwsctl-system")
        return space.sandbox.token_for(
            "lwsctl-system", "lwsctl", "--bound-object-kind=Secret", f"--bound-object-name={secret}"
        )

    environment = space.in_cluster(old := bound_token("old"))
    controller = space.spawn(*LWSCTL, "run", "-n", space.name, env=environment)
    space.add_statefulset("before", 1)
    space.true_list("before", 1)
    (space.folder / "next").write_text(bound_token("new"))
    (space.folder / "next").replace(space.folder / "serviceaccount/token")
    space.sandbox.run_kubectl("delete", "secret", "old", "-n", "lwsctl-system")
    eventually(lambda: space.kubectl("get", "pods", f"--token={old}", check=False).returncode != 0)
    space.add_statefulset("after", 1)
    space.true_list("after", 1)
    assert old not in controller.stderr


def test_a_standby_is_ready_writes_nothing_and_takes_over_a_released_lease(space):
    # A term this long can only end by release.
    flags = ("--leader-elect", "--leader-elect-lease-duration=1h", "--http-address=127.0.0.1:0")
    leader = space.start_controller(*flags, kubeconfig=space.kubeconfig)
    eventually(lambda: leader.logged("became the leader"))
    standby = space.start_controller(*flags, kubeconfig=space.kubeconfig)
    space.add_statefulset("train", 1)
    space.true_list("train", 1)
    assert answer_to(standby, "readyz").status == 200
    assert samples(standby)["leader_election_master_status", "lwsctl"] == 0
    assert not [key for key in samples(standby) if key[0] == "rest_client_requests_total" and "GET" not in key]
    assert leader.stop(signal.SIGTERM) == 0
    space.patch(STATEFUL_SETS, "train", {"spec": {"replicas": 2}})
    space.true_list("train", 2)
    assert space.get(LEASES, "lwsctl").spec.lease_transitions == 1


def test_the_metrics_describe_the_workloads_and_the_alerts_use_them(space):
    controller = space.start_controller("--http-address=127.0.0.1:0", "--leader-elect", kubeconfig=space.kubeconfig)
    eventually(lambda: controller.logged("became the leader"))
    space.add_lws("good", 2, replicas=2)
    space.add_lws("held", 2, space.template(schedulingGates=GATE), workers=False)
    space.add_statefulset("bad", 1, space.template("app:missing"))
    space.add_service("svc", 1)
    expected = {
        ("lwsctl_gangs", space.name, "ready", "good"): 2,
        ("lwsctl_gangs", space.name, "incomplete", "good"): 0,
        ("lwsctl_gangs", space.name, "incomplete", "held"): 1,
        ("lwsctl_gangs", space.name, "complete", "bad"): 1,
        ("lwsctl_failing_pods", "ImagePullError", space.name): 1,
        ("lwsctl_rollouts", space.name, "Healthy"): 1,
        ("lwsctl_pod_time_to_ready_seconds_count",): 5,
        ("lwsctl_informer_lists_total", "pods"): 1,
        ("leader_election_master_status", "lwsctl"): 1,
        ("workqueue_depth", "gangs"): 0,
    }

    def as_expected():
        found = samples(controller)
        assert {key: found.get(key) for key in expected} == expected
        return found

    found = eventually(as_expected)
    assert found["lwsctl_oldest_gated_pod_age_seconds",] > 0
    assert not [key for key in found if "good-0" in "".join(key)]
    component = os.path.relpath(ROOT / "manifests", space.folder)
    (space.folder / "kustomization.yaml").write_text(
        f"resources: [{component}/base]\ncomponents: [{component}/components/monitoring]"
    )
    (rules,) = [obj for obj in built(space.sandbox, space.folder) if obj["kind"] == "PrometheusRule"]
    named = {
        name for rule in rules["spec"]["groups"][0]["rules"] for name in re.findall(r"[a-z]+(?:_[a-z]+)+", rule["expr"])
    }
    named |= set(re.findall(r"(?<![$\w])[a-z]+(?:_[a-z]+)+(?=[{\[])", " ".join(dashboard_queries())))
    served = answer_to(controller, "metrics").data.decode()
    declared = set(re.findall(r"# TYPE (\w+)", served)) | {key[0] for key in found}
    assert len(named) > 12
    assert named - declared == set()
