"""Whether a workload lets what its containers wrote be kept."""

from collections.abc import Iterable

from lwsctl.kube.types.meta import ObjectMeta
from lwsctl.runtime.config_warnings import ConfigWarning
from lwsctl.workloads.model import Gang
from lwsctl.workloads.settings import KEEP_LOGS


def allows_logs(gang: Gang) -> bool:
    """A workload that cannot be read keeps text out too, since its wish is not known."""
    is_unknown = gang.is_replica and gang.workload is None
    return not (is_unknown or forbids_logs(metadata_of(gang)))


def forbids_logs(sources: Iterable[ObjectMeta]) -> bool:
    """A value that cannot be read does too."""
    errors: list[ConfigWarning] = []
    return not all(KEEP_LOGS.read(meta.annotations, errors) for meta in sources) or bool(errors)


def metadata_of(gang: Gang) -> list[ObjectMeta]:
    """Of each object on which the wish may stand."""
    return [source.metadata for source in (gang.workload, gang.blueprint.pod_set, *gang.pods.values()) if source]
