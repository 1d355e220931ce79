"""Leader election on a Lease, as client-go does it."""

import random
import socket
import threading
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

import structlog

from lwsctl.errors import InputError, LwsctlError
from lwsctl.inputs.times import later, parse_time
from lwsctl.kube.client import Api
from lwsctl.kube.errors import AlreadyExists, Conflict, NotFound
from lwsctl.kube.resources import Resource
from lwsctl.kube.retry import retry_on_conflict
from lwsctl.kube.types.meta import Json, Object, Slim
from lwsctl.runtime.clock import REAL_CLOCK, Clock
from lwsctl.runtime.metrics import LEADING
from lwsctl.runtime.threads import ThreadGroup

log = structlog.get_logger()

_JITTER = 1.2
_RELEASE_SECONDS = 0.6


class LeaseSpec(Slim, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    renew_time: str = ""
    lease_transitions: int = 0


class Lease(Object, frozen=True):
    spec: LeaseSpec = LeaseSpec()


# On the lease, for `lwsctl doctor`.
RUNNING_VERSION = "lwsctl.io/version"
WATCHING = "lwsctl.io/watching"
DISABLED = "lwsctl.io/disabled"
FEATURES_OFF = "lwsctl.io/features-off"

STOOD_DOWN = "lwsctl-prepare-uninstall"
"""The holder of a lease that no controller is to take."""

LEASES = Resource("coordination.k8s.io/v1", "leases", "Lease", Lease)


def is_held(lease: Lease, now: datetime) -> bool:
    """By the wall clock, which is good enough to tell a person and not for an election."""
    if lease.spec.holder_identity == STOOD_DOWN:
        return False
    renewed = parse_time(lease.spec.renew_time)
    return bool(lease.spec.holder_identity and renewed and now < later(renewed, 2 * lease.spec.lease_duration_seconds))


def listed_on(lease: Lease, annotation: str) -> list[str]:
    return list(filter(None, lease.metadata.annotations.get(annotation, "").split(",")))


def leader_for(leases: Iterable[Lease], namespace: str, now: datetime) -> Lease | None:
    """The lease of a running controller that watches the namespace. One that elects no leader holds none."""
    held = (lease for lease in leases if is_held(lease, now))
    return next((lease for lease in held if lease.metadata.annotations.get(WATCHING, "") in ("", namespace)), None)


def runs_feature(lease: Lease, feature: str) -> bool:
    return feature not in listed_on(lease, DISABLED) + listed_on(lease, FEATURES_OFF)


class NotLeader(LwsctlError):
    """This process does not hold the lease, or can no longer be sure that it does."""


@dataclass(frozen=True)
class LeaseTimings:
    """In seconds. A leader gives up `renew_deadline` after its last renewal, and others wait for `duration`."""

    duration: int = 15
    renew_deadline: float = 10.0
    retry_period: float = 2.0

    def __post_init__(self) -> None:
        if not self.duration > self.renew_deadline > _JITTER * self.retry_period > 0:
            raise InputError(f"the lease duration must exceed the renew deadline, and that {_JITTER} retry periods")


DEFAULT_LEASE_TIMINGS = LeaseTimings()


class LeaderElector:
    """Leads at most once. Only its own clock's pace matters: a lease expires a term after it was last seen to change.

    It is not fencing. Pass `require_leadership` to `Client.guarded`, and at most the writes already sent can be late.
    """

    def __init__(
        self,
        api: Api,
        namespace: str,
        name: str,
        *,
        identity: str | None = None,
        timings: LeaseTimings = DEFAULT_LEASE_TIMINGS,
        clock: Clock = REAL_CLOCK,
        describe: Callable[[], Mapping[str, str]] = dict,
    ) -> None:
        """What `describe` gives is kept in the lease's annotations."""
        self._describe = describe
        self.identity = identity or f"{socket.gethostname()}_{uuid.uuid4()}"
        self._api = api
        self._namespace = namespace
        self._name = name
        self._timings = timings
        self._clock = clock
        self._lock = threading.Lock()
        self._seen: Lease | None = None
        self._changed_at = 0.0
        self._leads_until: float | None = None
        self._resigned = False
        self.stood_by = False
        LEADING.labels(name).set_function(lambda: self.leading)

    @property
    def leading(self) -> bool:
        return not self._resigned and self._leads_until is not None and self._clock.monotonic() < self._leads_until

    def require_leadership(self) -> None:
        if not self.leading:
            raise NotLeader(f"lost the lease {self._namespace}/{self._name}")

    def start(self, group: ThreadGroup, on_elected: Callable[[], None]) -> None:
        """Losing the lease fails the group. Call `release` once the group has stopped."""
        group.go("election", lambda: self._campaign(group, on_elected))

    def try_to_lead(self) -> bool:
        """One attempt to acquire or renew."""
        with self._lock:
            began = self._clock.monotonic()
            if self._resigned or (self._leads_until is not None and not self.leading):
                return False
            try:
                won = self._claim()
            except LwsctlError as error:
                report = log.debug if isinstance(error, Conflict | AlreadyExists) else log.warning
                report("cannot take or renew the lease", lease=f"{self._namespace}/{self._name}", error=str(error))
                return False
            if won:
                # From before the request, since a rival's term starts no earlier than that.
                self._leads_until = began + self._timings.renew_deadline
            elif self._leads_until is not None:
                self._leads_until = began
            return won

    def release(self) -> None:
        """Stops leading, and frees the lease if that can be done at once. Otherwise it expires."""
        self._resigned = True

        def free() -> None:
            lease = self._api.get(LEASES, self._namespace, self._name)
            if lease.spec.holder_identity == self.identity:
                self._api.patch(
                    LEASES, lease, {"spec": {"holderIdentity": "", "leaseDurationSeconds": 1}}, if_unchanged=True
                )
                log.info("released the lease")

        def attempt() -> None:
            with self._lock, suppress(LwsctlError):
                if self._leads_until is not None:
                    retry_on_conflict(free)

        thread = threading.Thread(target=attempt, name="release", daemon=True)
        thread.start()
        thread.join(_RELEASE_SECONDS)

    def _campaign(self, group: ThreadGroup, on_elected: Callable[[], None]) -> None:
        stop = group.stopping
        log.info("waiting for the lease", lease=f"{self._namespace}/{self._name}", identity=self.identity)
        while not self.try_to_lead():
            self.stood_by = True
            pause = self._timings.retry_period * (1 + _JITTER * random.random())
            if self._clock.sleep(min(pause, self._term_left() or pause), stop):
                return
        log.info("became the leader", identity=self.identity)
        # Renewals have a thread of their own, so that one that hangs cannot keep this one from giving up.
        group.go("renewal", lambda: self._renew(stop))
        on_elected()
        while not self._clock.sleep(min(0.5, self._timings.retry_period), stop):
            self.require_leadership()

    def _renew(self, stop: threading.Event) -> None:
        while not self._clock.sleep(self._timings.retry_period, stop):
            self.try_to_lead()

    def _term_left(self) -> float:
        term = self._seen.spec.lease_duration_seconds if self._seen and self._seen.spec.holder_identity else 0
        return max(0.0, self._changed_at + term - self._clock.monotonic())

    def _claim(self) -> bool:
        if self._seen and self.leading:
            with suppress(Conflict, NotFound):
                return self._write(self._seen)
        try:
            lease = self._observe(self._api.get(LEASES, self._namespace, self._name))
        except NotFound:
            # A lease that was deleted under a live leader is still that leader's until its term would have ended.
            if self._seen and self._seen.spec.holder_identity not in (self.identity, STOOD_DOWN) and self._term_left():
                return False
            metadata = {"name": self._name, "namespace": self._namespace, "annotations": self._describe()}
            return bool(self._observe(self._api.create(LEASES, {"metadata": metadata, "spec": self._record(0)})))
        if lease.spec.holder_identity != self.identity and self._term_left():
            return False
        return self._write(lease)

    def _write(self, lease: Lease) -> bool:
        taking_over = lease.spec.holder_identity != self.identity
        record = self._record(lease.spec.lease_transitions + 1 if taking_over else None)
        changes: Json = {"spec": record}
        if not (about := self._describe()).items() <= lease.metadata.annotations.items():
            changes["metadata"] = {"annotations": about}
        return bool(self._observe(self._api.patch(LEASES, lease, changes, if_unchanged=True)))

    def _record(self, transitions: int | None) -> Json:
        now = self._clock.now().strftime("%Y-%m-%dT%H:%M:%S.%fZ")  # the server wants exactly six digits
        record = {"holderIdentity": self.identity, "leaseDurationSeconds": self._timings.duration, "renewTime": now}
        return record if transitions is None else record | {"acquireTime": now, "leaseTransitions": transitions}

    def _observe(self, lease: Lease) -> Lease:
        if self._seen is None or self._seen.spec != lease.spec:
            self._changed_at = self._clock.monotonic()
        self._seen = lease
        return lease
