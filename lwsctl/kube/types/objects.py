"""The parts that lwsctl reads of the built-in kinds other than Pod."""

from datetime import datetime

from lwsctl.kube.types.meta import LONG_AGO, Json, Object, ObjectMeta, ObjectReference, Slim, Time, require_shallow
from lwsctl.kube.types.pod import Present, Quantities

COMBINED_PREFIX = "(combined from similar events): "


class ConfigMap(Object, frozen=True):
    data: dict[str, str] = {}
    binary_data: dict[str, bytes] = {}


class QuotaSpec(Slim, frozen=True):
    hard: Quantities = {}
    scopes: tuple[str, ...] = ()
    scope_selector: Present | None = None


class QuotaStatus(Slim, frozen=True):
    used: Quantities = {}


class ResourceQuota(Object, frozen=True):
    spec: QuotaSpec = QuotaSpec()
    status: QuotaStatus = QuotaStatus()


class EventSource(Slim, frozen=True):
    component: str = ""
    host: str = ""


class EventSeries(Slim, frozen=True):
    count: int = 0
    last_observed_time: Time | None = None


class Event(Object, frozen=True):
    """An Event of core/v1 or of events.k8s.io/v1, which name the same things differently. Read the properties."""

    metadata: ObjectMeta = ObjectMeta()
    type: str = ""
    reason: str = ""
    involved_object: ObjectReference | None = None
    regarding: ObjectReference = ObjectReference()
    message: str = ""
    note: str = ""
    count: int = 0
    deprecated_count: int = 0
    series: EventSeries = EventSeries()
    first_timestamp: Time | None = None
    last_timestamp: Time | None = None
    deprecated_last_timestamp: Time | None = None
    event_time: Time | None = None
    source: EventSource | None = None
    deprecated_source: EventSource = EventSource()

    @property
    def about(self) -> ObjectReference:
        return self.involved_object or self.regarding

    @property
    def text(self) -> str:
        return (self.message or self.note).removeprefix(COMBINED_PREFIX)

    @property
    def combined(self) -> bool:
        """Whether it stands for several different messages, of which it shows the last."""
        return (self.message or self.note).startswith(COMBINED_PREFIX)

    @property
    def first_seen(self) -> datetime:
        return self.first_timestamp or self.event_time or self.last_seen

    @property
    def times(self) -> int:
        return max(self.count, self.deprecated_count, self.series.count, 1)

    @property
    def origin(self) -> EventSource:
        return self.source or self.deprecated_source

    @property
    def last_seen(self) -> datetime:
        seen = self.series.last_observed_time or self.last_timestamp or self.deprecated_last_timestamp
        return seen or self.event_time or self.metadata.creation_timestamp or LONG_AGO


class DeploymentSpec(Slim, frozen=True):
    paused: bool = False
    replicas: int = 1


class Deployment(Object, frozen=True):
    spec: DeploymentSpec = DeploymentSpec()


class ControllerRevision(Object, frozen=True):
    revision: int = 0
    data: Json = {}

    def __post_init__(self) -> None:
        require_shallow(self.data)
