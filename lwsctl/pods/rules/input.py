"""Everything that the rules of a diagnosis may look at."""

from collections.abc import Container, Iterable
from dataclasses import dataclass
from datetime import datetime

from lwsctl.hardware.accelerators import Accelerators
from lwsctl.kube.types.meta import LONG_AGO
from lwsctl.kube.types.objects import Event
from lwsctl.kube.types.pod import Pod


@dataclass(frozen=True)
class RuleInput:
    """`events` are this very pod's, newest first."""

    pod: Pod
    events: list[Event]
    now: datetime
    accelerators: Accelerators

    def seconds_since(self, moment: datetime | None) -> float:
        """An unknown moment counts as the pod's creation."""
        return (self.now - (moment or self.pod.metadata.creation_timestamp or self.now)).total_seconds()

    def latest(self, reasons: Container[str], *, container: str | None = None, saying: str = "") -> Event | None:
        """The newest Event with one of these reasons that is not about another container."""
        for event in self.events:
            path = event.about.field_path
            ours = container is None or not path or path.endswith(f"{{{container}}}")
            if event.reason in reasons and ours and saying in event.text:
                return event
        return None


def refuses_workers_of(event: Event, leader: Pod) -> bool:
    """LWS reports on its own object that it could not make a leader's workers."""
    about, meta = event.about, leader.metadata
    is_refusal = (event.reason, about.kind, about.namespace) == ("FailedCreate", "LeaderWorkerSet", meta.namespace)
    return is_refusal and f"leader pod {meta.name}:" in event.text


def own_events(pod: Pod, events: Iterable[Event]) -> list[Event]:
    """Matched by UID, as a gang's pods reuse their names. Without a UID, by name and time."""
    meta = pod.metadata

    def belongs(event: Event) -> bool:
        about = event.about
        if refuses_workers_of(event, pod):
            return event.last_seen >= (meta.creation_timestamp or LONG_AGO)
        if about.uid and meta.uid:
            return about.uid == meta.uid
        same_name = about.kind in ("", "Pod") and about.name == meta.name and about.namespace in ("", meta.namespace)
        return same_name and event.last_seen >= (meta.creation_timestamp or LONG_AGO)

    return sorted(filter(belongs, events), key=lambda event: event.last_seen, reverse=True)
