"""Writes a gang's peer list to its ConfigMap, and never to anyone else's."""

from lwsctl.errors import InputError
from lwsctl.gangs import keys
from lwsctl.gangs.children import RECHECK_FOREIGN_SECONDS, Children, by_gang, is_ours, metadata_repairs
from lwsctl.gangs.confirmation import Confirm
from lwsctl.gangs.peers.formats import CONFIG_MAP_BYTES, config_map_data
from lwsctl.gangs.peers.peerlist import PeerList
from lwsctl.gangs.peers.reading import parse_peers
from lwsctl.kube.client import Api
from lwsctl.kube.resources import CONFIG_MAPS
from lwsctl.kube.types.meta import Json
from lwsctl.kube.types.objects import ConfigMap
from lwsctl.runtime.clock import Clock
from lwsctl.runtime.config_warnings import ConfigWarning
from lwsctl.runtime.store import Lister
from lwsctl.workloads.model import Gang
from lwsctl.workloads.settings import CONFIG_MAP

_OUR_KEYS = (keys.PEERS_JSON, keys.WORKER_INFO, keys.HOSTFILE)
# While a gang comes up its list is of no use yet, so progress is written at this pace, not for each pod.
_PROGRESS_SECONDS = 1.0


class Publisher:
    """Calls for one gang must not overlap, which the work queue ensures."""

    def __init__(self, api: Api, config_maps: Lister[ConfigMap], confirm: Confirm, clock: Clock) -> None:
        self._children = Children(api, CONFIG_MAPS, config_maps, confirm, clock)
        self._confirm = confirm
        # The version and size of each list that the caches have agreed with. They only move on from there.
        self._agreed: dict[str, tuple[str, int]] = {}
        self._clock = clock
        self._progress: dict[str, tuple[str, float]] = {}
        self._sent: dict[str, tuple[object, ...]] = {}

    def is_echo(self, config_map: ConfigMap) -> bool:
        """Whether the ConfigMap is just as it was last sent. It can be called from any thread, and says so once.

        It goes by content, since the watch often shows a write before the reply tells its resourceVersion.
        """
        meta, owner = config_map.metadata, config_map.metadata.controller
        found = (meta.name, owner and owner.uid, config_map.data)
        return any(self._sent.pop(key, None) == found for key in by_gang(config_map))

    def publish(
        self, gang: Gang, peers: PeerList, names: tuple[str, ...], warnings: list[ConfigWarning]
    ) -> tuple[list[str], float | None]:
        """Makes exactly the named ConfigMaps hold the list.

        Returns the names of those that are the gang's, and the seconds until the next call, if one is due.
        """
        try:
            delays = [self._publish_as(name, gang, peers, warnings) for name in names]
        except BaseException:
            self._sent.pop(gang.key, None)  # if it lands after all, it must be looked at
            raise
        return self._keep_only(gang.key, gang, names), min(filter(None, delays), default=None)

    def withdraw(self, key: str, gang: Gang | None) -> None:
        self._agreed.pop(key, None)
        self._progress.pop(key, None)
        self._sent.pop(key, None)
        self._children.forget(key)
        self._keep_only(key, gang, ())

    def _publish_as(self, name: str, gang: Gang, peers: PeerList, warnings: list[ConfigWarning]) -> float | None:
        def content() -> Json:
            data = config_map_data(peers, CONFIG_MAP_BYTES, warnings)
            self._sent[gang.key] = (name, gang.owner.uid, data)
            return {"data": data}

        current, is_new = self._children.find_or_create(gang, name, content)
        if current is None:
            return None
        if not is_new:
            self._sent.pop(gang.key, None)
            if not is_ours(current, gang):
                warnings.append(_in_the_way(name, gang))
                return RECHECK_FOREIGN_SECONDS
            repairs, data = metadata_repairs(current, gang), _data_changes(current, peers, warnings)
            if not (repairs or data):
                self._agreed[gang.key] = (current.metadata.resource_version, peers.size)
                return None
            if not (peers.complete or repairs) and (wait := self._progress_due_in(gang, current)) > 0:
                return wait
            if self._would_lose_facts(gang, current, peers):
                self._confirm(gang.key, gang)
            result = {key: text for key, text in (current.data | data).items() if text is not None}
            self._sent[gang.key] = (name, gang.owner.uid, result)
            current = self._children.patch(current, repairs | ({"data": data} if data else {}))
        self._agreed[gang.key] = (current.metadata.resource_version, peers.size)
        if peers.complete:
            self._progress.pop(gang.key, None)
        else:
            self._progress[gang.key] = (current.metadata.resource_version, self._clock.monotonic() + _PROGRESS_SECONDS)
        return None

    def _progress_due_in(self, gang: Gang, current: ConfigMap) -> float:
        """Zero unless `current` is an incomplete list that was only just written."""
        version, due = self._progress.get(gang.key, ("", 0.0))
        return due - self._clock.monotonic() if version == current.metadata.resource_version else 0.0

    def _would_lose_facts(self, gang: Gang, current: ConfigMap, peers: PeerList) -> bool:
        """Whether the new list is smaller, or drops members that someone with a newer cache may have put there."""
        version, size = self._agreed.get(gang.key, (None, 0))
        if version == current.metadata.resource_version:
            return peers.size < size
        try:
            stored = parse_peers(current.data.get(keys.PEERS_JSON, ""))
        except InputError:
            return False
        kept = {(member.uid, member.pod_ip) for member in peers.members}
        return peers.size < stored.size or any((member.uid, member.pod_ip) not in kept for member in stored.members)

    def _keep_only(self, key: str, gang: Gang | None, names: tuple[str, ...]) -> list[str]:
        """Deletes the gang's other ConfigMaps, and returns the names of those that are left."""
        own = self._children.of(key)
        self._children.delete(key, gang, [config_map for config_map in own if config_map.metadata.name not in names])
        return [config_map.metadata.name for config_map in own if config_map.metadata.name in names]


def _in_the_way(name: str, gang: Gang) -> ConfigWarning:
    other_way = "rename the LeaderWorkerSet" if gang.has_leader else f"set the pod template annotation {CONFIG_MAP.key}"
    return ConfigWarning(
        "ConfigMapConflict",
        f"ConfigMap {name} is not this gang's, so it is left alone and no peer list is published; "
        f"delete it, or {other_way}",
    )


def _data_changes(current: ConfigMap, peers: PeerList, warnings: list[ConfigWarning]) -> Json:
    """Those of our keys that are out of date, with None for one that has to go."""
    foreign = [text.encode() for key, text in current.data.items() if key not in _OUR_KEYS]
    room = CONFIG_MAP_BYTES - sum(map(len, (*foreign, *current.binary_data.values())))
    wanted = config_map_data(peers, room, warnings)
    return {key: wanted.get(key) for key in _OUR_KEYS if wanted.get(key) != current.data.get(key)}
