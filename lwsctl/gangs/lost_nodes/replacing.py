"""Restarts the gang of a pod whose node is silent, and then forces that pod out. The key is the pod's.

The pod is marked first and deleted last. So the mark outlasts every other step, and whoever finds it finishes the
restart, even if the node has come back.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from lwsctl.gangs.confirmation import live_finder
from lwsctl.gangs.lost_nodes.safety import POD_STORAGE, has_stopped, why_silence_is_suspect
from lwsctl.gangs.restart import delete_all, deletions_for
from lwsctl.inputs.times import later, parse_time, timestamp
from lwsctl.kube.client import Api, named
from lwsctl.kube.errors import Conflict, NotFound
from lwsctl.kube.resources import PODS, WHOLE_NODES
from lwsctl.kube.types.meta import ObjectReference, creation_time, split_key
from lwsctl.kube.types.pod import Pod
from lwsctl.runtime.clock import Clock
from lwsctl.runtime.config_warnings import ConfigWarning, WarningReporter
from lwsctl.runtime.controller import RequeueAfter
from lwsctl.runtime.events import Note, Recorder
from lwsctl.runtime.store import by_owner_uid
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.labels import replaces_lost_pods
from lwsctl.workloads.model import Gang
from lwsctl.workloads.objects import Objects
from lwsctl.workloads.owner import Deletion, Restartable
from lwsctl.workloads.registry import owner_named, workload_of

LOST_AT = "lwsctl.io/lost-at"
NOT_REPLACED = "NotReplaced"
PATIENCE_SECONDS = 30

_LOOK_SECONDS = 1.0
_HELD_SECONDS = 30.0


class Replacer:
    def __init__(self, api: Api, cached: GangFinder, recorder: Recorder, clock: Clock) -> None:
        self._api, self._cached, self._recorder, self._clock = api, cached, recorder, clock
        self._warnings = WarningReporter(recorder)

    def sync(self, key: str) -> RequeueAfter | None:
        pod = self._cached.objects.get(PODS, *split_key(key))
        lost_at = self._lost_at(pod, self._cached.objects) if pod else None
        if pod is None or lost_at is None or (workload := _opted_in_workload(pod, self._cached)) is None:
            self._warnings.forget(key)
            return None
        if (left := (later(lost_at, PATIENCE_SECONDS) - self._clock.now()).total_seconds()) > 0:
            return RequeueAfter(left)
        if self._waits_for_survivors(pod, lost_at):
            return RequeueAfter(_LOOK_SECONDS)
        with suppress(NotFound):
            why_not = self._replace(pod, workload)
            held = f"{pod.metadata.name} is not forced off {pod.spec.node_name}, since {why_not}"
            self._warnings.report(key, workload, [ConfigWarning(NOT_REPLACED, held)] if why_not else [])
            return RequeueAfter(_HELD_SECONDS if why_not else _LOOK_SECONDS)
        return None

    def _lost_at(self, pod: Pod, objects: Objects) -> datetime | None:
        """Pods that were made later have never had it as a peer. None if there is nothing to do for it."""
        marked = parse_time(pod.metadata.annotations.get(LOST_AT, ""))
        if marked and marked < creation_time(pod):
            return None  # it was copied from a template
        if marked and not pod.metadata.terminating:
            return marked
        silent_since = _silent_since(pod, objects)
        if silent_since is None or has_stopped(pod):
            return None
        # One that was sent to a node known to be silent would only be sent there again.
        return marked or (silent_since if creation_time(pod) <= silent_since else None)

    def _waits_for_survivors(self, pod: Pod, lost_at: datetime) -> bool:
        """By the caches, so that waiting costs no request."""
        running = _running_survivors(_gang_with(pod, self._cached), lost_at, self._cached.objects)
        return bool(running) and all(member.metadata.terminating for member in (pod, *running))

    def _replace(self, cached: Pod, workload: ObjectReference) -> str | None:
        """Takes the next step, on what the server says now. Returns why it holds back, if it does."""
        live = live_finder(self._api)
        pod = live.objects.get(PODS, cached.metadata.namespace, cached.metadata.name)
        if pod is None or pod.metadata.uid != cached.metadata.uid or _opted_in_workload(pod, live) is None:
            return None
        if (lost_at := self._lost_at(pod, live.objects)) is None:
            return None
        has_begun = LOST_AT in pod.metadata.annotations
        if (pod.metadata.terminating or not has_begun) and (why_not := self._why_not_forced(pod)):
            return why_not
        gang = _gang_with(pod, live)
        if not has_begun:
            mark = {"metadata": {"annotations": {LOST_AT: timestamp(lost_at)}}}
            self._api.patch(PODS, pod, mark, if_unchanged=True)
            self._tell(workload, "Replacing", f"node {pod.spec.node_name} is silent, so {_name(gang, pod)} restarts")
        survivors = _running_survivors(gang, lost_at, live.objects)
        if deletions := _deletions(gang, pod, survivors, lost_at, live.objects):
            delete_all(self._api, deletions)
        elif not survivors:
            with suppress(Conflict):  # a successor has its name
                self._api.delete(PODS, pod, grace_seconds=0)
                self._tell(workload, "ForcedOut", f"forced {pod.metadata.name} off node {pod.spec.node_name}")
        return None

    def _why_not_forced(self, pod: Pod) -> str | None:
        for storage in self._api.list_all(POD_STORAGE, named(pod.metadata.namespace, pod.metadata.name)):
            if volume := storage.writable_shared_volume:
                return f"it may still be writing to its volume {volume}"
        return why_silence_is_suspect(self._cached.objects.all(WHOLE_NODES))

    def _tell(self, workload: ObjectReference, reason: str, message: str) -> None:
        self._recorder.record(Note(workload, "Warning", reason, message, essential=True))


def _name(gang: Gang | None, pod: Pod) -> str:
    return f"gang {gang.name}" if gang else pod.metadata.name


def _silent_since(pod: Pod, objects: Objects) -> datetime | None:
    node = objects.get(WHOLE_NODES, "", pod.spec.node_name) if pod.spec.node_name else None
    return node.silent_since if node else None


def _opted_in_workload(pod: Pod, finder: GangFinder) -> ObjectReference | None:
    target = workload_of(pod)
    owner = owner_named(target.kind) if target else None
    if not isinstance(owner, Restartable):
        return None
    obj = finder.workload_object(pod.metadata.namespace, str(target))
    return owner.resource.reference(obj) if obj and replaces_lost_pods(obj.metadata) else None


def _gang_with(pod: Pod, finder: GangFinder) -> Gang | None:
    """Under the name that the pod gives. It may be a later attempt, which the pod only keeps from being whole."""
    name = finder.name_for(pod)
    return finder.find(pod.metadata.namespace, name) if name else None


def _running_survivors(gang: Gang | None, lost_at: datetime, objects: Objects) -> list[Pod]:
    former_peers = (pod for _, pod in gang.ranked_pods if creation_time(pod) <= lost_at) if gang else ()
    return [pod for pod in former_peers if not has_stopped(pod) and _silent_since(pod, objects) is None]


def _deletions(
    gang: Gang | None, lost: Pod, survivors: Sequence[Pod], lost_at: datetime, objects: Objects
) -> list[Deletion]:
    """The owner's own way of restarting, and once that has been taken, whatever it left running."""
    of_the_owner = deletions_for(gang, objects) if gang and not gang.phase.is_at_rest else []
    due = [deletion for deletion in of_the_owner if creation_time(deletion.obj) <= lost_at]
    due = due or [Deletion(PODS, pod) for pod in (*survivors, lost) if not pod.metadata.terminating]
    last = {lost.metadata.uid, *by_owner_uid(lost)}
    return sorted(due, key=lambda deletion: deletion.obj.metadata.uid in last)
