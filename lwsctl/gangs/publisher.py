"""Writes a gang's peer list to its ConfigMap, and never to anyone else's."""

from collections.abc import Iterable
from contextlib import suppress

import msgspec

from lwsctl.gangs import keys
from lwsctl.gangs.formats import CONFIG_MAP_BYTES, config_map_data
from lwsctl.gangs.membership import Gang
from lwsctl.gangs.peerlist import PeerList
from lwsctl.gangs.problems import Problem
from lwsctl.kube.client import Api
from lwsctl.kube.errors import AlreadyExists, Conflict, NotFound
from lwsctl.kube.meta import MANAGED_BY, MANAGER, Json, join_key
from lwsctl.kube.objects import ConfigMap
from lwsctl.kube.resources import CONFIG_MAPS
from lwsctl.runtime.clock import Clock
from lwsctl.runtime.mutation_cache import MutationCache
from lwsctl.runtime.store import Lister

_OUR_KEYS = (keys.PEERS_JSON, keys.WORKER_INFO, keys.HOSTFILE)
# While a gang comes up its list is of no use yet, so progress is written at this pace, not for each pod.
_PROGRESS_SECONDS = 1.0
# Other people's ConfigMaps are not watched, so one that is in the way has to be polled.
_RECHECK_FOREIGN_SECONDS = 10.0


def published_gang(config_map: ConfigMap) -> str | None:
    """The gang whose list lwsctl wrote into this ConfigMap, if any."""
    meta = config_map.metadata
    if (mark := meta.annotations.get(keys.PUBLISHED_AS)) is not None:
        gang, _, name = mark.partition("/")
        return gang if name == meta.name else None
    owner = meta.controller
    return owner.name if meta.managed and owner and owner.kind in ("Pod", "StatefulSet") else None


def by_gang(config_map: ConfigMap) -> Iterable[str]:
    gang = published_gang(config_map)
    return (join_key(config_map.metadata.namespace, gang),) if gang else ()


class Publisher:
    """Calls for one gang must not overlap, which the work queue ensures."""

    def __init__(self, api: Api, config_maps: Lister[ConfigMap], clock: Clock) -> None:
        self._api = api
        self._cache = MutationCache(config_maps, clock)
        self._clock = clock
        self._progress: dict[str, tuple[str, float]] = {}
        self._blocked: set[str] = set()

    def publish(self, gang: Gang, peers: PeerList, names: tuple[str, ...], problems: list[Problem]) -> float | None:
        """Makes exactly the named ConfigMaps hold the list. Returns the seconds until the next call, if one is due."""
        delays = [self._publish_as(name, gang, peers, problems) for name in names]
        self._delete_all_but(gang.key, names)
        if not any(delays):
            self._blocked.discard(gang.key)
        return min(filter(None, delays), default=None)

    def withdraw(self, key: str) -> None:
        self._progress.pop(key, None)
        self._blocked.discard(key)
        self._delete_all_but(key, ())

    def _publish_as(self, name: str, gang: Gang, peers: PeerList, problems: list[Problem]) -> float | None:
        current = self._cache.get(gang.namespace, name)
        if current is None and gang.key in self._blocked:
            with suppress(NotFound):
                current = self._api.get(CONFIG_MAPS, gang.namespace, name)
        if current is None:
            if not gang.owner_alive:
                return None
            try:
                self._remember(gang, peers, self._api.create(CONFIG_MAPS, _new(name, gang, peers, problems)))
                return None
            except AlreadyExists:
                current = self._api.get(CONFIG_MAPS, gang.namespace, name)
        if not _is_ours(current, gang):
            self._blocked.add(gang.key)
            problems.append(_in_the_way(name, gang))
            return _RECHECK_FOREIGN_SECONDS
        changes = _changes(current, gang, peers, problems)
        if not changes:
            return None
        if not peers.complete and "metadata" not in changes and (wait := self._progress_due_in(gang, current)) > 0:
            return wait
        try:
            self._remember(gang, peers, self._api.patch(CONFIG_MAPS, current, changes, if_unchanged=True))
        except NotFound as error:
            self._cache.deleted(current)
            raise Conflict(str(error)) from None
        return None

    def _remember(self, gang: Gang, peers: PeerList, written: ConfigMap) -> None:
        self._cache.wrote(written)
        if peers.complete:
            self._progress.pop(gang.key, None)
        else:
            self._progress[gang.key] = (written.metadata.resource_version, self._clock.monotonic() + _PROGRESS_SECONDS)

    def _progress_due_in(self, gang: Gang, current: ConfigMap) -> float:
        """Zero unless `current` is an incomplete list that was only just written."""
        version, due = self._progress.get(gang.key, ("", 0.0))
        return due - self._clock.monotonic() if version == current.metadata.resource_version else 0.0

    def _delete_all_but(self, key: str, names: tuple[str, ...]) -> None:
        for config_map in self._cache.by_index(by_gang, key):
            if config_map.metadata.name not in names and not config_map.metadata.terminating:
                with suppress(NotFound, Conflict):
                    self._api.delete(CONFIG_MAPS, config_map)
                self._cache.deleted(config_map)


def _is_ours(config_map: ConfigMap, gang: Gang) -> bool:
    """One that lost our label is still ours while this very gang owns it."""
    owner = config_map.metadata.controller
    owned = owner is not None and owner.uid == gang.owner.uid
    return published_gang(config_map) == gang.name and (config_map.metadata.managed or owned)


def _in_the_way(name: str, gang: Gang) -> Problem:
    other_way = "rename the LeaderWorkerSet" if gang.led else f"set the pod template annotation {keys.CONFIG_MAP}"
    return Problem(
        "ConfigMapConflict",
        f"ConfigMap {name} is not this gang's, so it is left alone and no peer list is published; "
        f"delete it, or {other_way}",
    )


def _new(name: str, gang: Gang, peers: PeerList, problems: list[Problem]) -> Json:
    metadata = {
        "name": name,
        "namespace": gang.namespace,
        "labels": {MANAGED_BY: MANAGER},
        "annotations": {keys.PUBLISHED_AS: f"{gang.name}/{name}"},
        "ownerReferences": [msgspec.to_builtins(gang.owner.as_controller())],
    }
    return {"metadata": metadata, "data": config_map_data(peers, CONFIG_MAP_BYTES, problems)}


def _changes(current: ConfigMap, gang: Gang, peers: PeerList, problems: list[Problem]) -> Json:
    """The merge patch that brings our keys and marks up to date and leaves the rest."""
    meta = current.metadata
    foreign = [text.encode() for key, text in current.data.items() if key not in _OUR_KEYS]
    room = CONFIG_MAP_BYTES - sum(map(len, (*foreign, *current.binary_data.values())))
    wanted = config_map_data(peers, room, problems)
    data = {key: wanted.get(key) for key in _OUR_KEYS if wanted.get(key) != current.data.get(key)}
    metadata: Json = {}
    if not meta.managed:
        metadata["labels"] = {MANAGED_BY: MANAGER}
    if keys.PUBLISHED_AS not in meta.annotations:
        metadata["annotations"] = {keys.PUBLISHED_AS: f"{gang.name}/{meta.name}"}
    if gang.owner_alive and (meta.controller is None or meta.controller.uid != gang.owner.uid):
        others = [owner for owner in meta.owner_references if not owner.controller and owner.uid != gang.owner.uid]
        metadata["ownerReferences"] = msgspec.to_builtins([gang.owner.as_controller(), *others])
    return {section: content for section, content in (("metadata", metadata), ("data", data)) if content}
