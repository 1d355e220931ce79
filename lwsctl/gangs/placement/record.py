"""What is remembered of a placed gang from one incarnation to the next, in a ConfigMap that its workload owns."""

import hashlib
from contextlib import suppress

from lwsctl.kube.client import Api
from lwsctl.kube.errors import AlreadyExists, NotFound
from lwsctl.kube.resources import CONFIG_MAPS
from lwsctl.kube.stored import as_stored, child_metadata, read_stored
from lwsctl.kube.types.meta import Slim, Time
from lwsctl.kube.types.objects import ConfigMap
from lwsctl.runtime.clock import Clock
from lwsctl.runtime.mutation_cache import MutationCache
from lwsctl.runtime.store import Lister
from lwsctl.workloads.labels import RECORD
from lwsctl.workloads.model import Gang

_KEY = "placement.json"


class PlacementRecord(Slim, frozen=True, omit_defaults=True):
    """`attempts` have timed out since it last ran, the latest with the plan on the pod `given_back`.

    The refused nodes and domains are where that happened to its `revision`. The attempt that is `unplanned` was left to
    the scheduler, until all of it has nodes.
    """

    has_run: bool = False
    attempts: int = 0
    given_back: str = ""
    not_before: Time | None = None
    revision: str = ""
    refused_nodes: tuple[str, ...] = ()
    refused_domains: tuple[tuple[str, ...], ...] = ()
    unplanned: str = ""


def record_of(gang: Gang, config_maps: Lister[ConfigMap]) -> PlacementRecord:
    """A blank one if there is none, or only that of a predecessor of its workload."""
    stored = config_maps.get(gang.namespace, _name(gang))
    if stored and any(owner.uid == gang.workload_reference.uid for owner in stored.metadata.owner_references):
        return read_stored(stored.data.get(_KEY), PlacementRecord) or PlacementRecord()
    return PlacementRecord()


class PlacementRecords:
    """`lister` shows its writes at once."""

    def __init__(self, api: Api, config_maps: Lister[ConfigMap], clock: Clock) -> None:
        self._api = api
        self.lister = MutationCache(config_maps, clock)

    def store(self, gang: Gang, record: PlacementRecord) -> None:
        # Not as its controller, by which a StatefulSet's peer list is known.
        metadata = child_metadata(gang.workload_reference, _name(gang), {RECORD: "placement"}, is_controlled=False)
        data = {_KEY: as_stored(record)}
        if stored := self.lister.get(gang.namespace, _name(gang)):
            changes = {"metadata": {"ownerReferences": metadata["ownerReferences"]}, "data": data}
            with suppress(NotFound):
                self.lister.wrote(self._api.patch(CONFIG_MAPS, stored, changes))
                return
        try:
            self.lister.wrote(self._api.create(CONFIG_MAPS, {"metadata": metadata, "data": data}))
        except AlreadyExists:
            if not _shares_its_record(gang):  # otherwise a sibling was first
                raise


def _shares_its_record(gang: Gang) -> bool:
    """Gangs whose names do not outlast a restart, or a revision, share their role's."""
    return not gang.keeps_its_name or bool(gang.role)


def _name(gang: Gang) -> str:
    name = f"{gang.workload_name.name}-{gang.role}" if _shares_its_record(gang) else gang.name
    digest = hashlib.sha256(name.encode()).hexdigest()[:6]
    return f"{name[:200].rstrip('.-')}-placement-{digest}"
