"""Where a read-only command looks: at a cluster, or at what someone saved of one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from lwsctl.errors import InputError
from lwsctl.incidents.model import Incident
from lwsctl.inputs.targets import TargetName
from lwsctl.kube.client import Client, Scope
from lwsctl.kube.errors import NotFound
from lwsctl.kube.resources import PODS, Resource
from lwsctl.reports.snapshot import Snapshot, read_cluster

AnIncident = TypeVar("AnIncident", bound=Incident)

NO_CRD = "the Incident CRD is not installed, so no history is kept: lwsctl manifests | kubectl apply -f -"


@dataclass(frozen=True)
class Source:
    """A `namespace` of None is all of them."""

    origin: Client | Snapshot
    namespace: str | None

    def gangs(self, asked_for: TargetName | None = None, *, required: bool = True) -> Snapshot:
        """With the pods of gangs, and perhaps no others. If they are `required`, a refusal to list them raises."""
        if isinstance(self.origin, Snapshot):
            return replace(self.origin, asked_for=asked_for)
        needed = (PODS,) if required else ()
        return read_cluster(self.origin, self.namespace, members_only=True, asked_for=asked_for, required=needed)

    def incidents(self, resource: Resource[AnIncident]) -> Sequence[AnIncident]:
        if isinstance(self.origin, Snapshot):
            saved = self.origin.objects.all(resource)
            return [incident for incident in saved if self.namespace in (None, incident.metadata.namespace)]
        try:
            return self.origin.list_all(resource, Scope(self.namespace))
        except NotFound:
            raise InputError(NO_CRD) from None
