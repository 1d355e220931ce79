"""A namespace on real nodes, in which gangs of `rank.py` run."""

from pathlib import Path

import urllib3

from lwsctl.incidents.model import WHOLE_INCIDENTS
from lwsctl.kube.resources import CONFIG_MAPS, NODES, PODS
from lwsctl.owners.lws_labels import LWS_WORKER_INDEX
from lwsctl.owners.statefulsets import STATEFUL_SETS
from lwsctl.sandbox import shapes
from tests.e2e import supplies
from tests.e2e.rank import HTTP_PORT
from tests.support.cluster import Space
from tests.support.groups import GroupSpace
from tests.support.waiting import eventually

# The shell stays, since as pid 1 the rank would ignore its own signals.
_WAIT_FOR_PEERS = """
    trap 'exit 143' TERM
    until [ -s /peers/hostfile ] && grep -q "$POD_UID" /peers/peers.json; do sleep 0.2; done
    read -r MASTER_ADDR _ < /peers/hostfile
    export MASTER_ADDR NNODES=$(grep -c . /peers/hostfile) NODE_RANK=${WORKER_INDEX:-${HOSTNAME##*-}}
"""
_MEET_IN_A_FOLDER = """
    trap 'exit 143' TERM
    [ "$JOB_COMPLETION_INDEX" != 0 ] || echo "$POD_IP" > /peers/leader
    until [ -s /peers/leader ]; do sleep 0.2; done
    export MASTER_ADDR=$(cat /peers/leader) NNODES=3 NODE_RANK=$JOB_COMPLETION_INDEX
"""
_GPU = "nvidia.com/gpu"
PLAIN = "python3 /app/rank.py"
TORCHRUN = """GLOO_SOCKET_IFNAME=eth0 OMP_NUM_THREADS=1 /torch/bin/python -m torch.distributed.run \\
    --nnodes $NNODES --node-rank $NODE_RANK --master-addr $MASTER_ADDR /app/rank.py"""


def _field(path):
    return {"fieldRef": {"fieldPath": path}}


class RealSpace(GroupSpace):
    def __init__(self, cluster, name, folder):
        Space.__init__(self, cluster, name, folder)
        self.nodes = []
        self.create(CONFIG_MAPS, "app", data={"rank.py": Path(__file__).with_name("rank.py").read_text()})

    def close(self):
        print(self.kubectl("get", "pods,incidents", "-o", "wide", check=False).stdout)
        super().close()

    def template(self, command=PLAIN, *, env=None, probes=("readinessProbe",), **spec):
        """Of a rank that takes its peers from the list in its own annotations, and a node that no other rank has."""
        variables = [{"name": name, "value": str(value)} for name, value in (env or {}).items()]
        variables.append({"name": "POD_UID", "valueFrom": _field("metadata.uid")})
        variables.append({"name": "WORKER_INDEX", "valueFrom": _field(f"metadata.labels['{LWS_WORKER_INDEX}']")})
        probe = {"httpGet": {"port": HTTP_PORT}, "periodSeconds": 1, "timeoutSeconds": 2, "failureThreshold": 2}
        peer_files = [
            {"path": "hostfile"} | _field("metadata.annotations['lwsctl.io/hostfile']"),
            {"path": "peers.json"} | _field("metadata.annotations['lwsctl.io/peers']"),
        ]
        volumes = [
            {"name": "app", "configMap": {"name": "app"}},
            {"name": "peers", "downwardAPI": {"items": peer_files}},
        ]
        if command == TORCHRUN:
            volumes.append({"name": "torch", "hostPath": {"path": str(supplies.torch())}})
        container = {
            "name": "main",
            "image": supplies.BASE_IMAGE,
            "command": ["bash", "-c", f"{_WAIT_FOR_PEERS}\n{command} &\nwait $!"],
            "env": variables,
            "volumeMounts": [{"name": volume["name"], "mountPath": f"/{volume['name']}"} for volume in volumes],
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        }
        spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule"}
        spread |= {"labelSelector": {"matchLabels": {"lwsctl.io/gang": "true"}}, "nodeTaintsPolicy": "Honor"}
        return {
            "metadata": {"labels": {"lwsctl.io/gang": "true"}, "annotations": {"lwsctl.io/deliver": "true"}},
            "spec": {
                "containers": [container | dict.fromkeys(probes, probe)],
                "volumes": volumes,
                "dnsPolicy": "Default",
                "terminationGracePeriodSeconds": 3,
                "topologySpreadConstraints": [spread],
                "securityContext": {
                    "runAsUser": 1000,
                    "runAsNonRoot": True,
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
                **spec,
            },
        }

    def unasked_template(self):
        """Of torchrun with a GPU, and nothing of lwsctl's. There is no DNS, so rank 0 is told by a shared folder."""
        for node in self.client.list_all(NODES):
            self.client.patch(NODES, node, {"status": {"capacity": {_GPU: "1"}}}, subresource="status")
        made = self.template(TORCHRUN)
        spec, container = made["spec"], made["spec"]["containers"][0]
        (meeting := self.folder / "meeting").mkdir()
        meeting.chmod(0o777)
        spec["volumes"][1] = {"name": "peers", "hostPath": {"path": str(meeting)}}
        container["command"][-1] = f"{_MEET_IN_A_FOLDER}\n{TORCHRUN} &\nwait $!"
        container["env"].append({"name": "POD_IP", "valueFrom": _field("status.podIP")})
        container["resources"] = {"limits": {_GPU: "1"}}
        del spec["topologySpreadConstraints"]
        return {"spec": spec}

    def run_lws(self, name, size=3, template=None, timeout=60, **options):
        """Returns its first gang, once all serve."""
        self.apply(name, size, template, **options)
        return self.ready(name, options.get("replicas", 1), timeout)[0]

    def run_statefulset(self, name, size=3, template=None):
        self.client.create(STATEFUL_SETS, shapes.statefulset(self.name, name, size, template or self.template()))
        return self.ready_pods(size)

    def ready_pods(self, count, timeout=60):
        def check():
            pods = [pod for pod in self.all(PODS) if pod.ready]
            assert len(pods) == count
            return pods

        return eventually(check, timeout)

    def order(self, pod, fault):
        urllib3.request("POST", f"http://{pod.status.pod_ip}:{HTTP_PORT}/{fault}")

    def incident(self, condition=lambda report: True, timeout=60):
        """Waits for one whose report meets the condition."""

        def check():
            reports = [incident.report for incident in self.all(WHOLE_INCIDENTS)]
            assert any(map(condition, reports)), reports
            return next(filter(condition, reports))

        return eventually(check, timeout)
