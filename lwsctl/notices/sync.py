"""Tells each receiver what it has not been told, and marks that in the cluster."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime

import structlog

from lwsctl.errors import InputError
from lwsctl.kube.client import Api
from lwsctl.kube.errors import NotFound
from lwsctl.kube.resources import CONFIG_MAPS
from lwsctl.kube.stored import as_stored, read_stored
from lwsctl.kube.types.meta import MANAGED_BY, MANAGER, Slim, Time
from lwsctl.kube.types.objects import ConfigMap
from lwsctl.notices.delivery import NotDelivered, Refused
from lwsctl.notices.notice import Notice
from lwsctl.notices.receivers import Receiver
from lwsctl.runtime.clock import Clock
from lwsctl.runtime.controller import RequeueAfter
from lwsctl.runtime.events import Note, Recorder
from lwsctl.runtime.ratelimit import ExponentialLimiter
from lwsctl.workloads.labels import RECORD

log = structlog.get_logger()

_LOOK_SECONDS = 1.0
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 10.0, 300.0
_LONGEST_RETRY_AFTER_SECONDS = 3600.0
_KEY = "told.json"


class Told(Slim, frozen=True):
    """Notices began at `since`, and these `keys` have been sent."""

    since: Time
    keys: frozenset[str] = frozenset()


class Notifier:
    """For one receiver. `notices` gives all that there are, with the incidents from a time on."""

    def __init__(
        self,
        api: Api,
        namespace: str,
        receiver: Receiver,
        notices: Callable[[datetime], Sequence[Notice]],
        recorder: Recorder,
        clock: Clock,
    ) -> None:
        self._api, self._namespace, self._receiver = api, namespace, receiver
        self._notices, self._recorder, self._clock = notices, recorder, clock
        self._waits = ExponentialLimiter(_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS)
        self._is_refusing = False
        self._name = f"lwsctl-notices-{receiver.name}"
        self._mark: ConfigMap | None = None
        self._told: Told | None = None
        self._stored: Told | None = None
        self.failures = 0

    def sync_notice(self, _key: str) -> RequeueAfter:
        """The mark follows each message, so a restart between the two repeats that one and loses none."""
        told = self._told = self._told or self._read()
        self._store(told)
        notices = {notice.key: notice for notice in self._notices(told.since)}
        news = [notice for key, notice in notices.items() if key not in told.keys]
        try:
            sent = self._receiver.send(news, [notice for notice in notices.values() if notice.lasts], self._clock.now())
        except Refused as refusal:
            self._warn_of(refusal)
            self._mark_as_told(told, notices, refusal.notices or news)
            return RequeueAfter(self._receiver.pause if refusal.notices else self._waits.when(""))
        except (NotDelivered, InputError) as error:
            self.failures += 1
            asked = min(error.retry_after, _LONGEST_RETRY_AFTER_SECONDS) if isinstance(error, NotDelivered) else 0
            seconds = max(self._waits.when(""), asked)
            log.warning("a notice was not delivered", receiver=self._receiver.name, why=str(error), retry_in=seconds)
            return RequeueAfter(seconds)
        self._waits.forget("")
        self._is_refusing &= not sent
        self._mark_as_told(told, notices, sent)
        return RequeueAfter(self._receiver.pause if sent and len(sent) == len(news) else _LOOK_SECONDS)

    def _mark_as_told(self, told: Told, current: Iterable[str], sent: Iterable[Notice]) -> None:
        self._told = Told(told.since, told.keys.intersection(current).union(notice.key for notice in sent))
        self._store(self._told)

    def _warn_of(self, refusal: Refused) -> None:
        """Once, until it takes a message again."""
        self.failures += 1
        if not self._is_refusing and self._mark:
            self._is_refusing = True
            message = (
                f"the {self._receiver.name} refuses notices, and each that it refuses is dropped: {refusal}. "
                "Check its URL with lwsctl run --test-notice"
            )
            log.warning(message)
            self._recorder.record(Note(CONFIG_MAPS.reference(self._mark), "Warning", "NoticeRefused", message))

    def _read(self) -> Told:
        with suppress(NotFound):
            self._mark = self._api.get(CONFIG_MAPS, self._namespace, self._name)
            self._stored = read_stored(self._mark.data.get(_KEY), Told)
        return self._stored or Told(self._clock.now().replace(microsecond=0))

    def _store(self, told: Told) -> None:
        if told == self._stored:
            return
        data = {_KEY: as_stored(told)}
        try:
            if self._mark:
                self._mark = self._api.patch(CONFIG_MAPS, self._mark, {"data": data})
            else:
                labels = {MANAGED_BY: MANAGER, RECORD: "notices"}
                metadata = {"name": self._name, "namespace": self._namespace, "labels": labels}
                self._mark = self._api.create(CONFIG_MAPS, {"metadata": metadata, "data": data})
        except NotFound:
            self._mark = None
            raise
        self._stored = told
