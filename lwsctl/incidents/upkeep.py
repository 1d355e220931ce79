"""What becomes of an Incident after it is written: its verdict is revised, its outage ends, its text goes."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

from lwsctl.engines.settings import settings_of
from lwsctl.gangs.confirmation import live_finder
from lwsctl.incidents.archive import Archive
from lwsctl.incidents.history import TEXT_SECONDS, past_of
from lwsctl.incidents.log_wishes import forbids_logs, metadata_of
from lwsctl.incidents.lost_nodes import as_node_lost, silent_nodes_behind
from lwsctl.incidents.model import NOT_KEPT, Incident, by_gang_key, by_slot
from lwsctl.inputs.times import later
from lwsctl.kube.client import Api
from lwsctl.kube.errors import Forbidden
from lwsctl.kube.resources import WHOLE_NODES
from lwsctl.kube.types.meta import ObjectReference, join_key, split_key
from lwsctl.kube.types.node import Node
from lwsctl.kube.types.pod import Pod
from lwsctl.pods.verdict import Cause
from lwsctl.runtime.clock import Clock
from lwsctl.runtime.handlers import Change
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.model import Gang
from lwsctl.workloads.owner import ObjectOwner
from lwsctl.workloads.registry import split_workload

# Between two incarnations a gang has no pod for a few seconds. One that stays away for this long was scaled away.
GONE_SECONDS = 120.0


class Upkeep:
    def __init__(self, api: Api, finder: GangFinder, archive: Archive, clock: Clock) -> None:
        self._api, self._finder, self._archive, self._clock = api, finder, archive, clock
        self._gone_since: dict[str, datetime] = {}

    def pod_keys(self, change: Change[Pod]) -> Iterable[str]:
        """The gangs whose outage may have ended, since a pod has turned ready or gone, or whose text is unwanted."""
        pod = change.sides[-1]
        if forbids_logs([pod.metadata]) and not (change.old and change.new and forbids_logs([change.old.metadata])):
            return self._finder.keys_for(pod)
        has_turned_ready = pod.ready and not (change.old and change.old.ready)
        if change.new and not has_turned_ready:
            return ()
        gang = self._finder.outline_around(pod)
        slots = [join_key(gang.namespace, gang.slot)] if gang else self._finder.keys_for(pod)
        incidents = (incident for slot in slots for incident in self._archive.lister.by_index(by_slot, slot))
        return [key for incident in incidents if incident.report.down_since for key in by_gang_key(incident)]

    def node_keys(self, change: Change[Node]) -> Iterable[str]:
        """The gangs whose outage a node may explain, now that it is silent."""
        if not (change.new and change.new.silent_since):
            return ()
        incidents = (incident for incident in self._archive.lister.list() if change.new.name in incident.report.nodes)
        return [key for incident in incidents for key in by_gang_key(incident)]

    def update(self, key: str) -> float | None:
        """For the incidents of the gang `namespace/name`. Returns the seconds until it should look again."""
        now, again = self._clock.now(), None
        for name in [incident.metadata.name for incident in self._archive.lister.by_index(by_gang_key, key)]:
            if incident := self._archive.lister.get(split_key(key)[0], name):
                again = self._update(incident, now) or again
        if again is None:
            self._gone_since.pop(key, None)
        return again

    def _update(self, incident: Incident, now: datetime) -> float | None:
        """It makes one change at most, which brings the key round again."""
        report = incident.report
        if incident.metadata.owner_references:
            self._archive.amend(
                incident, {"id": incident.id, "workloadUid": incident.workload_uid}, {"ownerReferences": None}
            )
        elif not report.text_dropped and self._is_text_unwanted(incident):
            self._archive.drop_text(incident, NOT_KEPT)
        elif not report.text_dropped and now >= later(report.last_seen, TEXT_SECONDS):
            self._archive.drop_text(incident, "it has expired")
        elif self._blame_a_lost_node(incident):
            pass
        elif report.down_since:
            if (end := self._end_of_outage(incident, now)) is None:
                return GONE_SECONDS
            self._archive.end_outage(incident, end, awaits_service=report.awaits_service)
        elif report.awaits_service:
            # Other gangs' restarts wait for this one, which they must not once nobody watches it.
            gang = self._successor(incident)
            if settings_of(gang) if gang else self._gone_for_good_since(incident, now) is None:
                return GONE_SECONDS
            self._archive.amend(incident, {"awaitsService": False})
        return None

    def _blame_a_lost_node(self, incident: Incident) -> bool:
        """Returns whether it did. After a kill between its two writes, the first is repeated to no effect."""
        silent = silent_nodes_behind(incident.report, self._finder.objects.lister(WHOLE_NODES))
        before = self._archive.read_whole(incident) if silent else None
        if before is None or (revised := as_node_lost(before, silent)) is None:
            return False
        workload = ObjectReference(namespace=incident.metadata.namespace, uid=incident.workload_uid)
        self._archive.store(workload, revised)
        self._archive.retract(workload, before, unless=revised)
        return True

    def _is_text_unwanted(self, incident: Incident) -> bool:
        """The wish of a later workload of that name counts too, since the text outlives its own."""
        namespace, report = incident.metadata.namespace, incident.report
        workload, gang = (
            self._finder.workload_object(namespace, report.workload),
            self._finder.find(namespace, report.gang),
        )
        return forbids_logs([*([workload.metadata] if workload else []), *(metadata_of(gang) if gang else [])])

    def _end_of_outage(self, incident: Incident, now: datetime) -> datetime | None:
        """When the gang was ready again or came to rest, or else failed in another way, which then bears the time."""
        report = incident.report
        if (gang := self._successor(incident)) is None:
            return self._gone_for_good_since(incident, now)
        later_failures = [other.report.last_seen for other in past_of(gang, self._archive.lister)]
        if later_failures := [moment for moment in later_failures if moment > report.last_seen]:
            return min(later_failures)
        if gang.phase.is_at_rest:
            since = max(gang.phase_since or now, report.last_seen)
            # Pods alone do not show whether their owner is about to replace them.
            is_sure = gang.workload is not None or gang.is_lone or now >= later(since, GONE_SECONDS)
            return since if is_sure else None
        # A stalled gang is ready all along. Whoever watches it says when it serves, unless it has opted out since.
        if report.cause == Cause.STALLED:
            return now if settings_of(gang) is None else None
        return gang.ready_since if gang.ready_since and gang.ready_since >= report.last_seen else None

    def _gone_for_good_since(self, incident: Incident, now: datetime) -> datetime | None:
        """For an incident whose gang does not exist now."""
        gone_since = self._gone_since.setdefault(join_key(incident.metadata.namespace, incident.report.gang), now)
        return gone_since if self._is_orphan(incident) or now >= later(gone_since, GONE_SECONDS) else None

    def _successor(self, incident: Incident) -> Gang | None:
        report, namespace = incident.report, incident.metadata.namespace
        gang = self._finder.find(namespace, report.gang)
        if report.slot != report.gang and (gang is None or gang.terminating):
            siblings = self._finder.gangs_of(namespace, report.workload)
            later_ones = (
                gang for gang in siblings if gang.born and gang.born >= report.last_seen and gang.name != report.gang
            )
            gang = min(later_ones, key=lambda gang: (not gang.ready, gang.born), default=None)
        if gang is None or (gang.workload and not incident.is_of(gang.workload.metadata.uid)):
            return None
        self._gone_since.pop(join_key(namespace, report.gang), None)
        return gang

    def _is_orphan(self, incident: Incident) -> bool:
        """A cache does not prove that its workload is gone, so the server is asked too."""
        if not isinstance(split_workload(incident.report.workload)[0], ObjectOwner):
            return False
        for finder in (self._finder, live_finder(self._api)):
            with suppress(Forbidden):
                workload = finder.workload_object(incident.metadata.namespace, incident.report.workload)
                if workload is None or not incident.is_of(workload.metadata.uid):
                    continue
            return False
        return True
