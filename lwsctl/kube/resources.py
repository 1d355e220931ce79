"""Where each kind lives on the API server, and which type its objects decode into."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from urllib.parse import quote

from lwsctl.errors import InputError
from lwsctl.kube.types.meta import Object, ObjectReference, meta_of
from lwsctl.kube.types.node import Node
from lwsctl.kube.types.objects import ConfigMap, ControllerRevision, Deployment, Event, ResourceQuota
from lwsctl.kube.types.pod import Pod

T = TypeVar("T")
U = TypeVar("U")

_PLAIN: Any = dict


@dataclass(frozen=True)
class Resource(Generic[T]):
    """A collection on the API server. Its objects decode into `view`: a subclass of `Object`, or by default dicts."""

    api_version: str
    plural: str
    kind: str
    view: type[T] = _PLAIN
    namespaced: bool = True
    earlier_versions: tuple[str, ...] = ()
    """Under which an older server may list and watch it instead, newest first."""

    def __str__(self) -> str:
        group = self.api_version.rpartition("/")[0]
        return f"{self.plural}.{group}" if group else self.plural

    @property
    def is_custom(self) -> bool:
        """Whether it comes from a CRD, which a cluster may lack."""
        group = self.api_version.rpartition("/")[0]
        return "." in group and not group.endswith(".k8s.io")

    def decoded_as(self, view: type[U]) -> "Resource[U]":
        return Resource(self.api_version, self.plural, self.kind, view, self.namespaced, self.earlier_versions)

    def path(self, namespace: str | None = None, name: str | None = None, subresource: str | None = None) -> str:
        """The URL path of the collection (in all namespaces if none is given), or of one object in it."""
        parts = ["", "apis" if "/" in self.api_version else "api", self.api_version]
        if self.namespaced and namespace:
            parts += ["namespaces", _segment(namespace)]
        parts.append(self.plural)
        if name is not None:
            parts.append(_segment(name))
        if subresource:
            parts.append(subresource)
        return "/".join(parts)

    def reference(self, obj: T) -> ObjectReference:
        meta = meta_of(obj)
        return ObjectReference(self.api_version, self.kind, meta.namespace, meta.name, meta.uid)


def _segment(name: str) -> str:
    # Escaping is not enough for these: servers and proxies decode a path before they route it.
    if name in ("", ".", "..") or "/" in name or "%" in name:
        raise InputError(f"{name!r} is not a valid name")
    return quote(name, safe=":")


PODS = Resource("v1", "pods", "Pod", Pod)
NODES = Resource("v1", "nodes", "Node", Object, namespaced=False)
WHOLE_NODES = NODES.decoded_as(Node)
CONFIG_MAPS = Resource("v1", "configmaps", "ConfigMap", ConfigMap)
EVENTS = Resource("v1", "events", "Event", Event)
QUOTAS = Resource("v1", "resourcequotas", "ResourceQuota", ResourceQuota)
DEPLOYMENTS = Resource("apps/v1", "deployments", "Deployment", Deployment)
CONTROLLER_REVISIONS = Resource("apps/v1", "controllerrevisions", "ControllerRevision", ControllerRevision)
