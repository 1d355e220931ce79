"""Runs etcd, kube-apiserver, kube-controller-manager and kube-scheduler on loopback."""

import base64
import secrets
from collections.abc import Sequence
from pathlib import Path

import yaml

from lwsctl.errors import LwsctlError
from lwsctl.kube.client import connect
from lwsctl.kube.resources import Resource
from lwsctl.kube.types.meta import Json
from lwsctl.sandbox.pki import SERVICE_ADDRESS, write_certificate, write_key
from lwsctl.sandbox.processes import Processes, free_ports, wait_until

NAMESPACES: Resource[Json] = Resource("v1", "namespaces", "Namespace", namespaced=False)

_CLUSTER_ROLES: Resource[Json] = Resource(
    "rbac.authorization.k8s.io/v1", "clusterroles", "ClusterRole", namespaced=False
)
# etcd asks nobody who they are, so it listens only on sockets in the private folder. It wants their names as HOST:PORT.
_ETCD_SOCKET, _ETCD_PEER_SOCKET = "etcd:1", "etcd:2"
_UNTHROTTLED = ("--kube-api-qps=2000", "--kube-api-burst=4000")


class ControlPlane:
    """Keeps all its state in `folder`, which only this user can read."""

    def __init__(
        self, folder: Path, binaries: Path, processes: Processes, apiserver_flags: Sequence[str], port: int | None
    ) -> None:
        self.folder = folder
        self._binaries = binaries
        self._processes = processes
        self._apiserver_flags = apiserver_flags
        self.port = port or free_ports(1)[0]
        self.etcd_socket = folder / _ETCD_SOCKET
        self.certificate, self.key = folder / "server.crt", folder / "server.key"
        write_certificate(self.certificate, self.key)
        write_key(folder / "accounts.key")
        token = secrets.token_hex(24)
        (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        self.admin: Json = {"token": token}
        self.kubeconfig = self.write_kubeconfig(folder / "kubeconfig", self.admin)

    def write_kubeconfig(self, path: Path, user: Json, *, port: int | None = None, namespace: str = "default") -> Path:
        """A kubeconfig for another user, or for a proxy's port."""
        cluster = {
            "server": f"https://127.0.0.1:{port or self.port}",
            "certificate-authority-data": base64.b64encode(self.certificate.read_bytes()).decode(),
        }
        context = {"cluster": "sandbox", "user": "sandbox", "namespace": namespace}
        document = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "contexts": [{"name": "sandbox", "context": context}],
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": user}],
        }
        path.touch(mode=0o600)
        path.write_text(yaml.safe_dump(document))
        return path

    def start_etcd(self) -> None:
        client_url, peer_url = f"unix://{_ETCD_SOCKET}", f"unix://{_ETCD_PEER_SOCKET}"
        self._start(
            "etcd",
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            f"--listen-client-urls={client_url}",
            f"--advertise-client-urls={client_url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
        )

    def start_apiserver(self) -> None:
        """Returns once it answers."""
        self._start(
            "kube-apiserver",
            f"--etcd-servers=unix://{self.etcd_socket}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            f"--service-cluster-ip-range={SERVICE_ADDRESS}/16",
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            # With no node-lifecycle controller, nothing would lift the not-ready taint from a new node.
            "--disable-admission-plugins=TaintNodesByCondition",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--allow-privileged",
            *self._apiserver_flags,
        )
        client = connect(self.kubeconfig)

        def answers() -> bool:
            self._processes.check()
            try:
                return bool(client.get(NAMESPACES, None, "default") and client.get(_CLUSTER_ROLES, None, "view"))
            except LwsctlError:
                return False

        wait_until("the API server", answers, timeout=120)

    def stop_apiserver(self) -> None:
        self._processes.kill("kube-apiserver")

    def start_controllers(self, manager_flags: Sequence[str]) -> None:
        common: tuple[str, ...] = (
            f"--kubeconfig={self.kubeconfig}",
            "--secure-port=0",
            "--leader-elect=false",
            *_UNTHROTTLED,
        )
        common += tuple(flag for flag in self._apiserver_flags if flag.startswith("--feature-gates="))
        self._start("kube-controller-manager", *common, "--root-ca-file=server.crt", *manager_flags)
        self._start("kube-scheduler", *common)

    def _start(self, name: str, *arguments: str) -> None:
        self._processes.start(self._binaries / name, arguments)
