"""One namespace of a real control plane, and lwsctl run against it as a user would run it."""

import json
import os
import signal
import subprocess
import sys
from functools import partial

from lwsctl.install.manifests import manifests
from lwsctl.kube import NotFound, Scope
from lwsctl.kube.resources import CONFIG_MAPS, EVENTS, PODS
from lwsctl.owners.statefulsets import STATEFUL_SETS
from lwsctl.rollouts.service.model import ROLLING_SERVICES
from lwsctl.sandbox import Sandbox, shapes
from tests.support.forking import Forked
from tests.support.manifests import OPT_IN
from tests.support.waiting import eventually

ACCOUNT = "system:serviceaccount:lwsctl-system:lwsctl"
LWSCTL = [sys.executable, "-m", "lwsctl"]
READS = ("get", "list", "watch")
# Release 1.34 serves DeviceTaintRules only as v1alpha3, behind a feature gate.
WITH_DEVICE_TAINTS = ("--feature-gates=DRADeviceTaints=true", "--runtime-config=resource.k8s.io/v1alpha3=true")


class SandboxWithKubectl(Sandbox):
    def __init__(self, folder, **options):
        self.folder = folder
        super().__init__(**options)

    def run_kubectl(self, *arguments, stdin=None, check=True):
        command = [self.kubectl, f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder}/cache", *arguments]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout if check else done


class AuditedSandbox(SandboxWithKubectl):
    """Has the shipped ServiceAccount and its RBAC, and a log of every request made with it."""

    def __init__(self, folder, flags=(), **options):
        rules = [{"level": "Metadata", "users": [ACCOUNT]}, {"level": "None"}]
        policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": rules}
        (folder / "policy.json").write_text(json.dumps(policy))
        flags = [*flags, f"--audit-policy-file={folder}/policy.json", f"--audit-log-path={folder}/audit.log"]
        super().__init__(folder, apiserver_flags=flags, **options)

    def __enter__(self):
        super().__enter__()
        self.grant_shipped_rights()
        self.account = {"token": self.token_for("lwsctl-system", "lwsctl")}
        self.account_kubeconfig = self.control_plane.write_kubeconfig(self.folder / "account", self.account)
        return self

    def grant_shipped_rights(self, without=()):
        access = [obj for obj in manifests() if obj["kind"] in ("Namespace", "ServiceAccount") or "Role" in obj["kind"]]
        for role in (obj for obj in access if "rules" in obj):
            role["rules"] = [rule for rule in role["rules"] if set(without).isdisjoint(rule["resources"])]
        self.run_kubectl("apply", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": access}))

    def token_for(self, namespace, account, *flags):
        return self.run_kubectl("create", "token", account, "-n", namespace, "--duration=2h", *flags).strip()

    def audit(self):
        """Of the requests for objects."""
        entries = map(json.loads, (self.folder / "audit.log").read_text().split("\n")[:-1])
        return [entry for entry in entries if "objectRef" in entry]


_execute = partial(subprocess.Popen, stdin=subprocess.DEVNULL)


class Process:
    """A program whose output goes to files."""

    def __init__(self, command, log, env=None, start=_execute):
        self._stdout, self._stderr = log.with_suffix(".out"), log.with_suffix(".err")
        with self._stdout.open("w") as stdout, self._stderr.open("w") as stderr:
            self.popen = start(list(map(str, command)), stdout=stdout, stderr=stderr, env=os.environ | (env or {}))

    @property
    def stdout(self):
        return self._stdout.read_text()

    @property
    def stderr(self):
        return self._stderr.read_text()

    def logged(self, event):
        entries = [json.loads(line) for line in self.stderr.split("\n")[:-1] if line.startswith("{")]
        return [entry for entry in entries if event in entry["event"]]

    def wait(self):
        return self.popen.wait(90)

    def output(self):
        self.wait()
        return self.stdout

    def stop(self, how=signal.SIGTERM):
        self.popen.send_signal(how)
        return self.wait()


class Space:
    def __init__(self, sandbox, name, folder):
        self.sandbox, self.client, self.name, self.folder = sandbox, sandbox.client, name, folder
        self.processes = []
        sandbox.add_namespace(name)
        plane = sandbox.control_plane
        self.kubeconfig = plane.write_kubeconfig(folder / "kubeconfig", plane.admin, namespace=name)

    def close(self):
        for process in self.processes:
            process.stop(signal.SIGKILL)
            print(process.stderr)
        assert not any("Traceback" in process.stderr for process in self.processes)

    def spawn(self, *command, env=None, start=_execute):
        env = {"KUBECONFIG": str(self.kubeconfig)} | (env or {})
        self.processes.append(Process(command, self.folder / f"process-{len(self.processes)}", env, start))
        return self.processes[-1]

    def start_controller(self, *flags, kubeconfig=None, wait=True):
        kubeconfig = kubeconfig or self.sandbox.account_kubeconfig
        controller = self.spawn(*LWSCTL, "--kubeconfig", kubeconfig, "-n", self.name, *flags)
        if wait:
            eventually(lambda: controller.logged("caches synced"))
        return controller

    def start_cluster_wide_controller(self, *flags, **options):
        return self.start_controller("-A", *flags, **options)

    def spawn_lwsctl(self, *arguments, env=None):
        return self.spawn(*arguments, env=env, start=Forked)

    def lwsctl(self, *arguments, expect=0, env=None):
        process = self.spawn_lwsctl(*arguments, env=env)
        assert process.wait() == expect, process.stdout + process.stderr
        return process

    def in_cluster(self, token):
        """The environment of a pod in this namespace whose service account has that token."""
        plane, folder = self.sandbox.control_plane, self.folder / "serviceaccount"
        folder.mkdir()
        for name, text in (("token", token), ("namespace", self.name), ("ca.crt", plane.certificate.read_text())):
            (folder / name).write_text(text)
        address = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(plane.port)}
        return address | {"LWSCTL_SERVICE_ACCOUNT_DIR": str(folder), "KUBECONFIG": str(folder / "absent")}

    def kubectl(self, *arguments, **options):
        return self.sandbox.run_kubectl("-n", self.name, *arguments, **options)

    def get(self, resource, name):
        return self.client.get(resource, self.name, name)

    def all(self, resource, labels=None):
        return self.client.list_all(resource, Scope(self.name, labels))

    def exists(self, resource, name):
        try:
            return bool(self.get(resource, name))
        except NotFound:
            return False

    def create(self, resource, name, **body):
        return self.client.create(
            resource, body | {"metadata": {"name": name, "namespace": self.name} | body.get("metadata", {})}
        )

    def patch(self, resource, name, changes, **options):
        return self.client.patch(resource, self.get(resource, name), changes, **options)

    def delete(self, resource, name, **options):
        self.client.delete(resource, self.get(resource, name), **options)

    def add_node(self, suffix="node", *, labels=None, **options):
        """A node that only pods with `on_own_nodes` select."""
        self.sandbox.add_node(name := f"{self.name}-{suffix}", labels={"space": self.name} | (labels or {}), **options)
        return name

    def template(self, image="app:1", *, on_own_nodes=False, **shape):
        selector = {"space": self.name} if on_own_nodes else {"kubernetes.io/hostname": "gpu-0"}
        return shapes.pod_template(image, **{"labels": OPT_IN, "nodeSelector": selector} | shape)

    def add_statefulset(self, name, replicas, template=None, **spec):
        manifest = shapes.statefulset(self.name, name, replicas, template or self.template(), **spec)
        return self.client.create(STATEFUL_SETS, manifest)

    def add_lws(self, name, size, template=None, *, leader=None, workers=True, annotations=None, **spec):
        group = {"size": size, "workerTemplate": template or self.template()} | (
            {"leaderTemplate": leader} if leader else {}
        )
        metadata = {"name": name, "namespace": self.name, "annotations": annotations or {}}
        return self.sandbox.add_lws(
            {"metadata": metadata, "spec": {"leaderWorkerTemplate": group, **spec}}, workers=workers
        )

    def add_service(self, name, replicas, template=None, *, wait=True, **spec):
        self.create(
            ROLLING_SERVICES,
            name,
            spec={"replicas": replicas, "template": template or self.template(labels={}), **spec},
        )
        if wait:
            eventually(lambda: self.get(ROLLING_SERVICES, name).status.phase == "Healthy")

    def service_status(self, name, saying):
        def check():
            status = self.get(ROLLING_SERVICES, name).status
            assert saying in (status.message or "")
            return status

        return eventually(check)

    def peers(self, name):
        return json.loads(self.get(CONFIG_MAPS, name).data["peers.json"])

    def true_list(self, name, size, *, timeout=45, meanwhile=lambda: None):
        """Waits for a complete list that agrees with the pods as they now are."""

        def check():
            meanwhile()
            peers = self.peers(name)
            assert (peers["complete"], len(peers["members"])) == (True, size)
            for member in peers["members"]:
                pod = self.get(PODS, member["name"])
                assert (member["uid"], member["podIP"], True) == (pod.metadata.uid, pod.status.pod_ip, pod.active)
            return peers

        return eventually(check, timeout)

    def events(self, reason):
        return [event for event in self.all(EVENTS) if event.reason == reason]

    def requests(self):
        """The controller's audit entries in this namespace."""
        return [entry for entry in self.sandbox.audit() if entry.get("objectRef", {}).get("namespace") == self.name]

    def writes(self):
        return [
            f"{entry['verb']} {entry['objectRef']['resource']}/{entry['objectRef'].get('name')}"
            for entry in self.requests()
            if entry["verb"] not in READS and entry["objectRef"]["resource"] != "events"
        ]
