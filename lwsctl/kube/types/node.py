"""The parts of a Node that an operator needs."""

from datetime import datetime
from typing import Literal

from lwsctl.inputs.times import later, parse_time
from lwsctl.kube.types.meta import LONG_AGO, Condition, Json, Object, Slim, Time, find_condition
from lwsctl.kube.types.pod import Quantities

CORDONED_BY = "lwsctl.io/cordoned-by"
CORDONED_AT = "lwsctl.io/cordoned-at"
CORDON_REASON = "lwsctl.io/cordon-reason"
CORDON_STAYS = "lwsctl.io/cordon-stays"

_ROLE_PREFIX = "node-role.kubernetes.io/"
_CONTROL_PLANE_ROLES = {"control-plane", "controlplane", "master"}
_CLOCK_SLACK_SECONDS = 10 * 60


class Taint(Slim, frozen=True, omit_defaults=True):
    """Its identity is its key and effect. These are all of a taint's fields, so a list of them can be written back."""

    key: str
    value: str = ""
    effect: str = ""
    time_added: Time | None = None

    def __str__(self) -> str:
        return f"{self.key}{f'={self.value}' if self.value else ''}{f':{self.effect}' if self.effect else ''}"


class Cordon(Slim, frozen=True):
    """`by` is None for a cordon that was not made through lwsctl."""

    by: str | None = None
    at: str | None = None
    reason: str | None = None

    def __str__(self) -> str:
        if self.by is None:
            return "cordoned outside lwsctl"
        return f"cordoned by {self.by} at {self.at}{f': {self.reason}' if self.reason else ''}"


class NodeSpec(Slim, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class Address(Slim, frozen=True):
    type: str = ""
    address: str = ""


class Image(Slim, frozen=True):
    names: tuple[str, ...] | None = None
    size_bytes: int = 0


class NodeStatus(Slim, frozen=True):
    allocatable: Quantities = {}
    conditions: tuple[Condition, ...] = ()
    addresses: tuple[Address, ...] = ()
    node_info: Json = {}
    images: tuple[Image, ...] = ()
    capacity: Quantities = {}


class Node(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def internal_ips(self) -> list[str]:
        return [address.address for address in self.status.addresses if address.type == "InternalIP"]

    @property
    def readiness(self) -> Literal["Ready", "NotReady", "Unknown"]:
        """Unknown is a kubelet that has gone silent, as opposed to one that reports trouble."""
        ready = find_condition(self.status.conditions, "Ready")
        status = ready.status if ready else None
        return "Ready" if status == "True" else "NotReady" if status == "False" else "Unknown"

    @property
    def silent_since(self) -> datetime | None:
        """When Kubernetes gave up waiting for its kubelet, if it has."""
        ready = find_condition(self.status.conditions, "Ready")
        return (ready.last_transition_time or LONG_AGO) if ready and ready.status == "Unknown" else None

    @property
    def roles(self) -> list[str]:
        labels = self.metadata.labels
        roles = {key.removeprefix(_ROLE_PREFIX) for key in labels if key.startswith(_ROLE_PREFIX)}
        roles.add(labels.get("kubernetes.io/role", ""))
        if "node.kubernetes.io/microk8s-controlplane" in labels:
            roles.add("control-plane")
        return sorted(roles - {""})

    @property
    def is_control_plane(self) -> bool:
        """Distributions differ in the label and in its value, so any of them counts, with any value."""
        return not _CONTROL_PLANE_ROLES.isdisjoint(self.roles)

    @property
    def cordon(self) -> Cordon | None:
        if not self.spec.unschedulable:
            return None
        notes = self.metadata.annotations
        # kubectl uncordon leaves our annotations behind. The system's taint shows when the present cordon began.
        began = next(
            (taint.time_added for taint in self.spec.taints if taint.key == "node.kubernetes.io/unschedulable"), None
        )
        noted = parse_time(notes.get(CORDONED_AT, ""))
        if began and noted and began > later(noted, _CLOCK_SLACK_SECONDS):
            return Cordon()
        return Cordon(notes.get(CORDONED_BY), notes.get(CORDONED_AT), notes.get(CORDON_REASON))
