"""A control plane with real nodes: a kubelet, containerd and runc in nested namespaces, on a bridge."""

import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from lwsctl.kube.resources import WHOLE_NODES
from lwsctl.sandbox.pki import SERVICE_ADDRESS
from tests.e2e import supplies
from tests.support.cluster import SandboxWithKubectl
from tests.support.waiting import eventually

_BRIDGE, _GATEWAY = "nodes", "100.64.0.1"
_SILENT_SECONDS = 20
"""After which Kubernetes calls a node Unknown. Its own default is 50."""

_CONTAINERD = f"""
version = 2
[plugins."io.containerd.internal.v1.opt"]
  path = "/var/lib/containerd-opt"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{supplies.BASE_IMAGE}"
  disable_cgroup = true
  disable_apparmor = true
  disable_hugetlb_controller = true
  restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "/usr/lib/cni"
  conf_dir = "/var/lib/cni-conf"
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "featureGates": {"KubeletInUserNamespace": True},
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    "resolvConf": "",
    "evictionHard": {"memory.available": "1Ki"},
    "imageGCHighThresholdPercent": 100,
    "volumePluginDir": "/var/lib/volume-plugins",
    "nodeLeaseDurationSeconds": _SILENT_SECONDS,
}
# The node's pid 1. It waits until it has been given its end of a cable.
_BOOT = f"""
    read -r _
    mount --bind lib /var/lib
    mount --bind log /var/log
    mount -t tmpfs tmpfs /run
    mount --bind /dev/null /dev/kmsg
    mount --make-rshared /
    hostname "$NAME"
    ip link set lo up
    ip address add "$ADDRESS/24" dev eth0
    ip link set eth0 up
    ip route add default via {_GATEWAY}
    echo 1 > /proc/sys/net/ipv4/ip_forward
    containerd --config containerd.toml &
    until ctr version > /dev/null; do sleep 0.2; done
    if [ ! -e has-images ]; then
        for archive in "$@"; do ctr -n k8s.io images import "$archive"; done
        touch has-images
    fi
    "$KUBELET" --config kubelet.json --kubeconfig kubeconfig --node-ip "$ADDRESS" &
    wait
"""


def _ip(*arguments):
    subprocess.run(["ip", *map(str, arguments)], check=True)


class RealNode:
    """Its disk is `folder`, which outlasts a reboot."""

    def __init__(self, cluster, number):
        self.name = f"node-{number}"
        self._cluster, self._folder = cluster, cluster.folder / self.name
        self._address, self._pod_range = f"100.64.0.{10 + number}", f"198.18.{number}.0/24"
        self._hardware_address = f"02:00:00:00:00:{number + 1:02x}"
        self._boots = 0
        self._process = None
        self._write_disk()
        _ip("route", "add", self._pod_range, "via", self._address)

    def _write_disk(self):
        folder, plane = self._folder, self._cluster.control_plane
        (folder / "lib/cni-conf").mkdir(parents=True)
        (folder / "log").mkdir()
        addresses = {"type": "host-local", "subnet": self._pod_range, "routes": [{"dst": "0.0.0.0/0"}]}
        plugin = {"type": "bridge", "isGateway": True, "ipam": addresses}
        network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [plugin]}
        (folder / "lib/cni-conf/pods.conflist").write_text(json.dumps(network))
        (folder / "containerd.toml").write_text(_CONTAINERD)
        (folder / "kubelet.json").write_text(json.dumps(_KUBELET))
        (folder / "kubeconfig").write_text(plane.kubeconfig.read_text().replace("127.0.0.1", SERVICE_ADDRESS))

    @property
    def _cable(self):
        # The kernel takes its time to remove the cable of an earlier boot.
        return f"{self.name}-{self._boots}"

    def boot(self):
        self._boots += 1
        namespaces = ("--net", "--mount", "--pid", "--uts", "--ipc", "--kill-child", "--mount-proc")
        settings = {"NAME": self.name, "ADDRESS": self._address, "KUBELET": str(self._cluster.binaries / "kubelet")}
        with (self._folder / "console").open("a") as console:
            self._process = subprocess.Popen(
                ["unshare", *namespaces, "bash", "-euc", _BOOT, "boot", *self._cluster.images],
                cwd=self._folder,
                env=os.environ | settings,
                stdin=subprocess.PIPE,
                stdout=console,
                stderr=console,
            )
        pid = self._process.pid
        eventually(lambda: Path(f"/proc/{pid}/ns/net").readlink() != Path("/proc/self/ns/net").readlink())
        _ip("link", "add", self._cable, "type", "veth", "peer", "eth0", "address", self._hardware_address, "netns", pid)
        _ip("link", "set", self._cable, "master", _BRIDGE, "up")
        self._process.stdin.write(b"\n")
        self._process.stdin.close()

    def wait_until_ready(self):
        def is_ready():
            assert self._process.poll() is None, (self._folder / "console").read_text()[-3000:]
            node = self._cluster.client.get(WHOLE_NODES, None, self.name)
            return node.readiness == "Ready" and not node.spec.taints

        eventually(is_ready, 120)

    def cut_off(self):
        """Its processes run on, and nobody hears them."""
        _ip("link", "set", self._cable, "down")

    def reconnect(self):
        _ip("link", "set", self._cable, "up")

    def power_off(self):
        # With the cable still up, its peers would be sent resets, which a dead machine does not send.
        self.cut_off()
        self._process.kill()
        self._process.wait()

    @contextmanager
    def kubelet_frozen(self):
        """What happens on it meanwhile is reported late."""
        (init,) = _children(self._process.pid)
        (kubelet,) = (pid for pid in _children(init) if Path(f"/proc/{pid}/comm").read_text() == "kubelet\n")
        os.kill(kubelet, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(kubelet, signal.SIGCONT)


def _children(pid):
    listed = subprocess.run(["pgrep", "--parent", str(pid)], capture_output=True, text=True)
    return list(map(int, listed.stdout.split()))


class RealCluster(SandboxWithKubectl):
    """It changes the network, so it is for use inside `run_unprivileged` alone."""

    _port = 443

    def __init__(self, folder, size, **options):
        flags = ("--bind-address=0.0.0.0", "--kubelet-preferred-address-types=InternalIP")
        super().__init__(folder, nodes=0, apiserver_flags=flags, node_grace_seconds=_SILENT_SECONDS, **options)
        self.images = supplies.images()
        self.nodes = {}
        self._size = size

    def _start_kubelets(self, cleanup):
        _ip("address", "add", f"{SERVICE_ADDRESS}/32", "dev", "lo")
        _ip("link", "add", _BRIDGE, "address", "02:00:00:00:01:00", "up", "type", "bridge")
        _ip("address", "add", f"{_GATEWAY}/24", "dev", _BRIDGE)
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
        for number in range(self._size):
            node = RealNode(self, number)
            self.nodes[node.name] = node
            node.boot()
            cleanup.callback(node.power_off)
        with ThreadPoolExecutor() as pool:
            list(pool.map(RealNode.wait_until_ready, self.nodes.values()))
