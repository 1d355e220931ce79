"""What lwsctl keeps in the cluster: JSON in an annotation or a ConfigMap, and objects that belong to another."""

from typing import TypeVar

import msgspec

from lwsctl.kube.decoding import UNDECODABLE
from lwsctl.kube.types.meta import MANAGED_BY, MANAGER, Json, ObjectReference, OwnerReference

T = TypeVar("T")


def read_stored(text: str | None, shape: type[T]) -> T | None:
    """None if it is missing or cannot be read, since anyone with the right may have edited it."""
    if not text:
        return None
    try:
        return msgspec.json.decode(text, type=shape)
    except UNDECODABLE:
        return None


def as_stored(value: object) -> str:
    return msgspec.json.encode(value).decode()


def child_metadata(owner: ObjectReference, name: str, labels: Json, *, is_controlled: bool = True) -> Json:
    """For an object of lwsctl's that the garbage collector removes with `owner`."""
    reference = OwnerReference(owner.api_version, owner.kind, owner.name, owner.uid, controller=is_controlled)
    return {
        "name": name,
        "namespace": owner.namespace,
        "labels": {MANAGED_BY: MANAGER} | labels,
        "ownerReferences": [msgspec.to_builtins(reference)],
    }
