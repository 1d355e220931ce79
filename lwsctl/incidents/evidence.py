"""A member's log, read from its kubelet before it is gone."""

import re
from dataclasses import dataclass
from datetime import datetime

from lwsctl.incidents.logs.clues import Scan
from lwsctl.incidents.logs.excerpt import Excerpt, excerpt_of
from lwsctl.incidents.logs.scan import scan_text
from lwsctl.incidents.postmortem import SavedLogs, relayed_in
from lwsctl.inputs.times import parse_time
from lwsctl.kube.client import Client
from lwsctl.kube.errors import ApiError, Forbidden, TransportError
from lwsctl.kube.types.pod import Pod
from lwsctl.wording import brief

READ_SECONDS = 5.0

# A kubelet that has lost a log says so in the body of an HTTP 200.
_KUBELET_ERROR = re.compile(
    rb"(unable to retrieve container logs for|failed to try resolving symlinks in path|failed to open log file"
    rb"|failed to create fsnotify watcher|rpc error: code = )[^\n]{0,1000}\n?"
)


@dataclass(frozen=True)
class LogEvidence:
    """Either `scan` and `excerpt`, or why they are `missing`."""

    scan: Scan | None = None
    excerpt: Excerpt | None = None
    missing: str | None = None
    forbidden: bool = False
    began: datetime | None = None
    """By the kubelet's stamp on the first line."""
    relayed: SavedLogs | None = None
    """What a launcher passed on from each rank."""

    @classmethod
    def of(cls, text: str) -> "LogEvidence":
        scan = scan_text(text)
        return cls(
            scan, excerpt_of(text, scan), began=parse_time(text[:40].partition(" ")[0]), relayed=relayed_in(text)
        )

    @property
    def worth(self) -> int:
        """A later read replaces an earlier one only if it is worth as much."""
        return 0 if self.scan is None else 3 if self.scan.clues else 2 if self.scan.last_line else 1


def read_evidence(client: Client, pod: Pod, container: str, *, previous: bool, lines: int) -> LogEvidence:
    """It never raises for a log that cannot be had."""
    try:
        body = client.with_timeout(READ_SECONDS).read_log(pod, container, previous=previous, lines=lines)
    except TransportError:
        return LogEvidence(missing=f"the kubelet on {pod.spec.node_name} did not answer in {READ_SECONDS:g} s")
    except ApiError as error:
        return LogEvidence(missing=brief(str(error)), forbidden=isinstance(error, Forbidden))
    text = body.decode(errors="replace")
    return LogEvidence(missing=brief(text)) if _KUBELET_ERROR.fullmatch(body) else LogEvidence.of(text)
