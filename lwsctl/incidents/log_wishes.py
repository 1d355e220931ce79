"""Whether a workload lets what its containers wrote be kept."""

from collections.abc import Iterable

from lwsctl.incidents.model import KEEP_LOGS
from lwsctl.kube.types.meta import ObjectMeta
from lwsctl.workloads.model import Gang


def allows_logs(gang: Gang) -> bool:
    """A workload that cannot be read keeps text out too, since its wish is not known."""
    is_unknown = gang.is_replica and gang.applied is None
    return not (is_unknown or forbids_logs(metadata_of(gang)))


def forbids_logs(sources: Iterable[ObjectMeta]) -> bool:
    """Anything but "true" does."""
    return any(meta.annotations.get(KEEP_LOGS, "true") != "true" for meta in sources)


def metadata_of(gang: Gang) -> list[ObjectMeta]:
    """Of each object on which the wish may stand."""
    return [source.metadata for source in (gang.applied, gang.maker, *gang.pods.values()) if source]
