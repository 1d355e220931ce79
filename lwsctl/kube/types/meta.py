"""Object metadata and identity, for slim structs and plain dicts alike."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import msgspec

from lwsctl.inputs.documents import MAX_DEPTH
from lwsctl.inputs.times import MAX_SECONDS

Json = dict[str, Any]
Time = Annotated[datetime, msgspec.Meta(tz=True)]

LONG_AGO = datetime.fromtimestamp(0, UTC)

MANAGED_BY = "app.kubernetes.io/managed-by"
MANAGER = "lwsctl"
MANAGED_SELECTOR = f"{MANAGED_BY}={MANAGER}"


class Slim(msgspec.Struct, frozen=True, rename="camel", gc=False):
    """A view of part of an API object. It is shared between threads, so its dicts are read-only by convention.

    It lacks most fields of the real object, so it is never sent back to the server.
    """


class OwnerReference(Slim, frozen=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False
    block_owner_deletion: bool = False


class ObjectMeta(Slim, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: Time | None = None
    deletion_timestamp: Time | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    finalizers: tuple[str, ...] = ()
    deletion_grace_period_seconds: int = 0

    @property
    def key(self) -> str:
        return join_key(self.namespace, self.name)

    @property
    def terminating(self) -> bool:
        return self.deletion_timestamp is not None

    @property
    def deletion_began(self) -> datetime | None:
        """`deletion_timestamp` is the end of the grace period, and this its start."""
        if self.deletion_timestamp is None:
            return None
        return self.deletion_timestamp - timedelta(seconds=min(self.deletion_grace_period_seconds, MAX_SECONDS))

    @property
    def controller(self) -> OwnerReference | None:
        for reference in self.owner_references:
            if reference.controller:
                return reference
        return None

    @property
    def managed(self) -> bool:
        return self.labels.get(MANAGED_BY) == MANAGER


class Object(Slim, frozen=True):
    """Any API object, seen through its metadata. Subclass it to read more."""

    metadata: ObjectMeta


class Condition(Slim, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: Time | None = None


class ObjectReference(Slim, frozen=True, omit_defaults=True):
    api_version: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""
    field_path: str = ""

    def as_controller(self) -> OwnerReference:
        """The owner reference that makes this object the controller of a child."""
        return OwnerReference(self.api_version, self.kind, self.name, self.uid, controller=True)


def find_condition(conditions: tuple[Condition, ...], kind: str) -> Condition | None:
    for condition in conditions:
        if condition.type == kind:
            return condition
    return None


def owner_of(meta: ObjectMeta) -> ObjectReference | None:
    """A reference to the object's controller, which is always in the object's own namespace."""
    owner = meta.controller
    return ObjectReference(owner.api_version, owner.kind, meta.namespace, owner.name, owner.uid) if owner else None


def meta_of(obj: Any) -> ObjectMeta:
    """The metadata of a slim struct or of a plain dict."""
    if isinstance(obj, dict):
        present = {field: value for field, value in obj["metadata"].items() if value is not None}
        return msgspec.convert(present, ObjectMeta)
    meta: ObjectMeta = obj.metadata
    return meta


def key_of(obj: Any) -> str:
    """`namespace/name`, or the bare name of a cluster-scoped object."""
    return meta_of(obj).key


def join_key(namespace: str, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name


def split_key(key: str) -> tuple[str, str]:
    namespace, _, name = key.rpartition("/")
    return namespace, name


def require_shallow(value: Any) -> None:
    """For the `__post_init__` of a view that keeps free-form JSON, which code then walks by recursion."""
    level = [value]
    for _ in range(MAX_DEPTH):
        containers = (holder.values() if isinstance(holder, dict) else holder for holder in level)
        level = [item for items in containers for item in items if isinstance(item, dict | list)]
        if not level:
            return
    raise ValueError(f"it is nested deeper than the limit of {MAX_DEPTH} levels")


def creation_time(obj: Object) -> datetime:
    return obj.metadata.creation_timestamp or LONG_AGO
