"""Stores reports as Incidents: repeats fold into one, and old ones go."""

import hashlib
from contextlib import suppress
from datetime import datetime

import msgspec

from lwsctl.incidents.history import KEPT_SECONDS, TEXT_SECONDS, surplus, surplus_of_namespace
from lwsctl.incidents.model import (
    INCIDENTS,
    KEPT_TIMES,
    WHOLE_INCIDENTS,
    Incident,
    Outage,
    Report,
    WholeReport,
    by_gang_key,
    by_workload,
    id_for,
    unasked_by_namespace,
)
from lwsctl.inputs.times import later
from lwsctl.kube.client import Api, named
from lwsctl.kube.decoding import without_nulls
from lwsctl.kube.errors import AlreadyExists, Conflict, NotFound
from lwsctl.kube.types.meta import MANAGED_BY, MANAGER, Json, ObjectReference, join_key, split_key
from lwsctl.runtime.clock import Clock
from lwsctl.runtime.mutation_cache import MutationCache
from lwsctl.runtime.store import Lister


class Archive:
    """Calls for one gang must not overlap. `lister` shows its writes at once."""

    def __init__(self, api: Api, incidents: Lister[Incident], clock: Clock, kept_seconds: float = KEPT_SECONDS) -> None:
        self._kept_seconds = kept_seconds
        self._api = api
        self._clock = clock
        self.lister = MutationCache(incidents, clock)

    def store(self, owner: ObjectReference, report: WholeReport) -> bool:
        """Counts the report's failure, unless it is counted already, and keeps its members.

        Returns whether it did count.
        """
        name = _name_of(owner, report)
        stored = self.lister.get(owner.namespace, name)
        report = msgspec.structs.replace(report, id=id_for(join_key(owner.namespace, name)), workload_uid=owner.uid)
        try:
            if stored is None:
                metadata = {"name": name, "namespace": owner.namespace, "labels": {MANAGED_BY: MANAGER}}
                body = {"metadata": metadata, "report": without_nulls(msgspec.to_builtins(report))}
                self.lister.wrote(self._api.create(INCIDENTS, body))
                return True
            before, is_new = stored.report, report.first_failure != stored.report.first_failure
            if report.last_seen < before.last_seen:
                return False  # late news of a failure that a later one has replaced
            count, recent = (
                (before.count + report.count, before.recent + report.recent)
                if is_new
                else (before.count, before.recent)
            )
            folded = msgspec.structs.replace(
                report,
                count=count,
                first_seen=before.first_seen,
                recent=recent[-KEPT_TIMES:],
                down_seconds=before.down_seconds,
                outages=before.outages,
                awaits_service=before.awaits_service or report.awaits_service,
                down_since=before.down_since or (report.down_since if is_new else None),
                restarts=(before.restarts + report.restarts * is_new)[-KEPT_TIMES:],
            )
            self.lister.wrote(self._api.patch(INCIDENTS, stored, {"report": folded}, if_unchanged=True))
        except (AlreadyExists, NotFound) as error:
            raise Conflict(str(error)) from None  # the cache is behind
        return is_new

    def retract(self, owner: ObjectReference, report: WholeReport, *, unless: WholeReport) -> None:
        """Takes the failures that `unless` now counts out of their Incident, if that is another."""
        name = _name_of(owner, report)
        stored = self.lister.get(owner.namespace, name)
        if name == _name_of(owner, unless) or stored is None or stored.report.first_failure != report.first_failure:
            return
        before = stored.report
        with suppress(NotFound):
            if before.count <= unless.count:
                self._api.delete(INCIDENTS, stored)
                self.lister.deleted(stored)
                return
            recent = before.recent[: -unless.count]
            last_seen = recent[-1] if recent else before.first_seen
            changes: Json = {
                "count": before.count - unless.count,
                "recent": recent,
                "lastSeen": last_seen,
                "firstFailure": None,
            }
            changes |= {
                "downSince": None,
                "restarts": [moment for moment in before.restarts if moment < report.last_seen],
            }
            self.lister.wrote(self._api.patch(INCIDENTS, stored, {"report": changes}, if_unchanged=True))

    def amend(self, incident: Incident, changes: Json, metadata: Json | None = None) -> None:
        """Raises Conflict if it has changed since it was read."""
        patch = {"report": changes} | ({"metadata": metadata} if metadata else {})
        with suppress(NotFound):
            self.lister.wrote(self._api.patch(INCIDENTS, incident, patch, if_unchanged=True))

    def end_outage(self, incident: Incident, at: datetime, *, awaits_service: bool = False) -> None:
        report = incident.report
        changes: Json = {"downSeconds": report.seconds_down(at), "downSince": None, "awaitsService": awaits_service}
        if report.down_since:
            ended = Outage(report.down_since, report.seconds_down(at) - report.down_seconds)
            changes["outages"] = (*report.outages, ended)[-KEPT_TIMES:]
        self.amend(incident, changes)

    def read_whole(self, incident: Incident) -> WholeReport | None:
        found = self._api.list_all(WHOLE_INCIDENTS, named(incident.metadata.namespace, incident.metadata.name))
        return found[0].report if found else None

    def drop_text(self, incident: Incident, why: str) -> None:
        if whole := self.read_whole(incident):
            members = [
                msgspec.structs.replace(member_report, log=None, log_missing=why) for member_report in whole.members
            ]
            changes: Json = {"members": members, "evidence": None, "stacks": None, "textDropped": True}
            self.amend(incident, changes | ({"culprit": {"line": None}} if whole.culprit else {}))

    def prune(self, gang_key: str) -> float | None:
        """Deletes what the gang's workload has too much of. Returns the seconds until the gang's next one expires."""
        own, now = self.lister.by_index(by_gang_key, gang_key), self._clock.now()
        for workload in {key for incident in own for key in by_workload(incident)}:
            self._delete(surplus(self.lister.by_index(by_workload, workload), now, self._kept_seconds))
        if any(incident.report.unasked for incident in own):
            self._delete(surplus_of_namespace(self.lister.by_index(unasked_by_namespace, split_key(gang_key)[0])))
        ends = [
            later(incident.report.last_seen, seconds)
            for incident in own
            for seconds in (self._kept_seconds, TEXT_SECONDS)
        ]
        return min(((end - now).total_seconds() for end in ends if end > now), default=None)

    def _delete(self, incidents: list[Incident]) -> None:
        for incident in incidents:
            meta = incident.metadata
            # A repeat that the cache has not seen would make it worth keeping.
            live = self._api.list_all(INCIDENTS, named(meta.namespace, meta.name))
            if [found.metadata.resource_version for found in live] == [meta.resource_version]:
                with suppress(NotFound, Conflict):
                    self._api.delete(INCIDENTS, incident)
                self.lister.deleted(incident)


def _name_of(owner: ObjectReference, report: Report) -> str:
    """What makes two failures repeats of each other."""
    culprit = (report.culprit.rank, report.culprit.node) if report.culprit else None
    sameness = msgspec.json.encode((owner.uid, report.revision, report.cause, report.signature, culprit))
    return f"{report.gang[:200].rstrip('.-')}-{hashlib.sha256(sameness).hexdigest()[:10]}"
