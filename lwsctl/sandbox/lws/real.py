"""Runs a real LeaderWorkerSet controller, with its webhooks, beside the sandbox's control plane."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import yaml

from lwsctl.kube.client import Client
from lwsctl.kube.errors import ServerError
from lwsctl.kube.types.meta import Json
from lwsctl.owners.lws_labels import LWS_NAME
from lwsctl.sandbox import shapes
from lwsctl.sandbox.controlplane import ControlPlane
from lwsctl.sandbox.processes import Processes, SandboxError, free_ports, wait_until
from lwsctl.sandbox.shapes import LEADER_WORKER_SETS, MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS


@dataclass(frozen=True)
class RealLws:
    """`program` is the controller. `manifests` is the `config` folder of its source, with crd/bases and webhook."""

    program: Path
    manifests: Path

    def crds(self) -> list[Json]:
        found = [crd for path in sorted(self.manifests.glob("crd/bases/*.yaml")) for crd in _documents(path)]
        if not found:
            raise SandboxError(f"{self.manifests} has no crd/bases: name the config folder of LWS's source")
        return found

    def start(self, plane: ControlPlane, processes: Processes, client: Client) -> None:
        """Returns once its webhooks answer."""
        webhooks = self.manifests / "webhook" / "manifests.yaml"
        start_operator(self.program, "config.lws.x-k8s.io/v1alpha1", webhooks, LWS_NAME, plane, processes, client)

        def answers() -> bool:
            processes.check()
            probe = shapes.leader_worker_set("default", "probe", 1, shapes.pod_template())
            try:
                return "networkConfig" in client.dry_run().create(LEADER_WORKER_SETS, probe)["spec"]
            except ServerError:
                return False

        wait_until("the webhooks of LWS", answers)


def start_operator(
    program: Path,
    config_version: str,
    webhooks: Path,
    pod_label: str,
    plane: ControlPlane,
    processes: Processes,
    client: Client,
) -> None:
    """For LWS, or another that is configured as it is. Its webhooks see only the pods that have `pod_label`."""
    (port,) = free_ports(1)
    for name, source in (("tls.crt", plane.certificate), ("tls.key", plane.key)):
        shutil.copy(source, plane.folder / name)
    config = {
        "apiVersion": config_version,
        "kind": "Configuration",
        "internalCertManagement": {"enable": False},
        "leaderElection": {"leaderElect": False},
        "webhook": {"host": "127.0.0.1", "port": port, "certDir": str(plane.folder)},
        "metrics": {"bindAddress": "0"},
        "health": {"healthProbeBindAddress": "0"},
    }
    (plane.folder / f"{port}.yaml").write_text(yaml.safe_dump(config))
    processes.start(program.absolute(), [f"--kubeconfig={plane.kubeconfig}", f"--config={port}.yaml"])

    for configuration in _documents(webhooks):
        configuration["metadata"]["name"] += f"-{port}"
        for hook in configuration["webhooks"]:
            path = hook["clientConfig"]["service"]["path"]
            hook["clientConfig"] = shapes.webhook_address(port, path, plane.certificate)
            if "pods" in hook["rules"][0]["resources"]:  # as its own kustomization narrows them
                hook["objectSelector"] = {"matchExpressions": [{"key": pod_label, "operator": "Exists"}]}
        is_mutating = configuration["kind"] == MUTATING_WEBHOOKS.kind
        client.create(MUTATING_WEBHOOKS if is_mutating else VALIDATING_WEBHOOKS, configuration)


def _documents(path: Path) -> list[Json]:
    try:
        return list(filter(None, yaml.safe_load_all(path.read_bytes())))
    except OSError as error:
        raise SandboxError(f"cannot read {path}: {error.strerror}") from None
