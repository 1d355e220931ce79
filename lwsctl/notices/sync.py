"""Tells each receiver what it has not been told, and marks that in the cluster."""

from collections.abc import Callable, Sequence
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
from lwsctl.notices.notice import Notice
from lwsctl.notices.receivers import NotDelivered, Receiver
from lwsctl.runtime.clock import Clock
from lwsctl.runtime.controller import RequeueAfter
from lwsctl.workloads.labels import RECORD

log = structlog.get_logger()

_LOOK_SECONDS = 1.0
_RETRY_SECONDS = 10.0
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
        clock: Clock,
    ) -> None:
        self._api, self._namespace, self._receiver, self._notices, self._clock = (
            api,
            namespace,
            receiver,
            notices,
            clock,
        )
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
        except (NotDelivered, InputError) as error:
            self.failures += 1
            log.warning(
                "a notice was not delivered, and will be tried again", receiver=self._receiver.name, why=str(error)
            )
            return RequeueAfter(_RETRY_SECONDS)
        self._told = Told(told.since, told.keys.intersection(notices).union(notice.key for notice in sent))
        self._store(self._told)
        return RequeueAfter(self._receiver.pause if sent and len(sent) == len(news) else _LOOK_SECONDS)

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
