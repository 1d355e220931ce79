"""Which pods a report is about, and what must be read for it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from lwsctl.inputs.selectors import Matcher
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.kube.client import Client, named
from lwsctl.kube.resources import PODS
from lwsctl.kube.types.meta import ObjectMeta
from lwsctl.kube.types.pod import Pod
from lwsctl.reports.snapshot import Snapshot, read_cluster
from lwsctl.workloads.labels import SERVICE
from lwsctl.workloads.registry import gang_name_of, owner_named


@dataclass(frozen=True)
class Selection:
    """The pods of `target`, or else all, that are in `namespace` and satisfy every matcher."""

    namespace: str | None = None
    target: TargetName | None = None
    matchers: tuple[Matcher, ...] = ()

    @property
    def kind(self) -> Kind | None:
        return self.target.kind if self.target else None

    @property
    def name(self) -> str:
        return self.target.name if self.target else ""

    @property
    def where(self) -> str:
        return f" in namespace {self.namespace}" if self.namespace else ""

    def names(self, meta: ObjectMeta) -> bool:
        return meta.name == self.name and self.namespace in (None, meta.namespace)

    def includes(self, pod: Pod) -> bool:
        meta = pod.metadata
        if self.namespace not in (None, meta.namespace) or not all(holds(meta.labels) for holds in self.matchers):
            return False
        if self.target is None:
            return True
        if self.kind is Kind.POD:
            return meta.name == self.name
        if owner := owner_named(self.target.kind):
            return owner.workload_of(pod) == self.name
        names = {Kind.GANG: gang_name_of(pod), Kind.SERVICE: meta.labels.get(SERVICE)}
        return names.get(self.target.kind) == self.name

    def includes_name(self, namespace: str, pod_name: str) -> bool:
        """Going by the name alone, since between two incarnations there may be no such pod."""
        if self.matchers or self.namespace not in (None, namespace):
            return False
        if self.kind is None:
            return True
        if self.kind is Kind.GANG:
            return re.fullmatch(rf"{re.escape(self.name)}(-\d+)?", pod_name) is not None
        owner = owner_named(self.kind)
        return owner is not None and owner.could_have_pod(self.name, pod_name)

    def includes_gang(self, namespace: str, name: str, workload: str, pods: Iterable[Pod]) -> bool:
        if self.matchers or self.kind in (Kind.POD, Kind.SERVICE):
            return any(map(self.includes, pods))
        is_named = (
            self.target is None
            or workload == str(self.target)
            or (self.kind in (Kind.GANG, Kind.STATEFUL_SET) and name == self.name)
        )
        return is_named and self.namespace in (None, namespace)

    def read(self, client: Client) -> Snapshot:
        scopes = {PODS.kind: named(self.namespace, self.name)} if self.kind is Kind.POD else {}
        return read_cluster(client, self.namespace, scopes)
