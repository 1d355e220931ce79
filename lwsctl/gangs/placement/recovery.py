"""Which nodes a gang's next pods should stay away from, and when they may start."""

from dataclasses import dataclass
from datetime import datetime

from lwsctl.inputs.names import is_subdomain
from lwsctl.kube.stored import read_stored
from lwsctl.kube.types.meta import ObjectMeta, Slim, Time
from lwsctl.workloads.labels import AVOID_NODES

AVOID_SECONDS = 3600


@dataclass(frozen=True)
class RecoveryAdvice:
    """`failures` are those in a row. While it is `pending`, the last one is still being judged."""

    avoid: frozenset[str] = frozenset()
    not_before: datetime | None = None
    failures: int = 0
    pending: bool = False


class AvoidRequest(Slim, frozen=True):
    nodes: tuple[str, ...]
    until: Time


def avoid_requests(workload: ObjectMeta | None, now: datetime) -> dict[str, AvoidRequest]:
    """By gang, those that `lwsctl gang restart --avoid` left on a workload and that have not run out."""
    stored = workload.annotations.get(AVOID_NODES) if workload else None
    requests = read_stored(stored, dict[str, AvoidRequest]) or {}
    return {
        gang: asked for gang, asked in requests.items() if now < asked.until and all(map(is_subdomain, asked.nodes))
    }
