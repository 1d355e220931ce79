"""The gang reconciler."""

from collections.abc import Callable, Iterable
from enum import StrEnum

from lwsctl.gangs.admission.admitter import Admitter
from lwsctl.gangs.admission.checks import startup_warnings
from lwsctl.gangs.admission.decision import decide
from lwsctl.gangs.admission.gate import belongs_to_no_gang, is_gated
from lwsctl.gangs.admission.podgroup import POD_GROUPS
from lwsctl.gangs.children import RECHECK_FOREIGN_SECONDS
from lwsctl.gangs.confirmation import StaleCache, confirming
from lwsctl.gangs.peers.delivery import deliveries, nudges
from lwsctl.gangs.peers.peerlist import PeerList, build_peer_list
from lwsctl.gangs.peers.publisher import Publisher
from lwsctl.gangs.placement.allocator import Allocator
from lwsctl.gangs.placement.executor import PlacementExecutor
from lwsctl.gangs.placement.record import PlacementRecords
from lwsctl.gangs.placement.recovery import RecoveryAdvice
from lwsctl.gangs.pod_writer import PodWriter
from lwsctl.gangs.settings import peer_settings, placement_of
from lwsctl.hardware.site import DEFAULT_HARDWARE, Hardware
from lwsctl.kube.client import Api
from lwsctl.kube.errors import ApiError, Conflict, Forbidden, Invalid
from lwsctl.kube.resources import CONFIG_MAPS, PODS, WHOLE_NODES
from lwsctl.kube.types.meta import Json, split_key
from lwsctl.kube.types.objects import ConfigMap
from lwsctl.kube.types.pod import Pod
from lwsctl.runtime.clock import REAL_CLOCK, Clock
from lwsctl.runtime.config_warnings import ConfigWarning, WarningReporter
from lwsctl.runtime.controller import RequeueAfter
from lwsctl.runtime.events import Note, Recorder
from lwsctl.runtime.handlers import Change
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.labels import GANG
from lwsctl.workloads.model import Gang
from lwsctl.workloads.objects import Objects
from lwsctl.workloads.owner import Placeable

_GATE_PATIENCE_SECONDS = 30.0
_RECHECK_GUARD_SECONDS = 1.0


class GangState(StrEnum):
    INCOMPLETE = "incomplete"
    COMPLETE = "complete"
    READY = "ready"


class GangReconciler:
    def __init__(
        self,
        api: Api,
        recorder: Recorder,
        objects: Objects,
        pods: PodWriter,
        allocator: Allocator,
        *,
        advise: Callable[[Gang], RecoveryAdvice] = lambda _: RecoveryAdvice(),
        is_held_back: Callable[[Gang], object] = lambda _: False,
        has_pod_groups: Callable[[], bool] = lambda: True,
        hardware: Hardware = DEFAULT_HARDWARE,
        default_scheduler_ok: bool = False,
        clock: Clock = REAL_CLOCK,
    ) -> None:
        self._recorder = recorder
        self._nodes = objects.lister(WHOLE_NODES)
        self._hardware = hardware
        self._is_held_back = is_held_back
        self._default_scheduler_ok = default_scheduler_ok
        self._clock = clock
        self._pods = pods
        self._finder = GangFinder(objects.with_lister(PODS, self._pods.lister), Placeable)
        confirm = confirming(api, objects)
        config_maps = objects.lister(CONFIG_MAPS)
        self._publisher = Publisher(api, config_maps, confirm, clock)
        self._admitter = Admitter(api, self._pods, objects.lister(POD_GROUPS), has_pod_groups, confirm, clock)
        records = PlacementRecords(api, config_maps, clock)
        self._placement = PlacementExecutor(
            api, pods, self._nodes, records, allocator, advise, confirm, recorder, clock
        )
        self._reporter = WarningReporter(recorder)
        self._states: dict[str, tuple[str, str, str]] = {}

    def states(self) -> list[tuple[str, str, str]]:
        """The namespace, the workload's name and its GangState, for each gang as of its last sync."""
        return list(self._states.copy().values())

    def is_own_write(self, change: Change[ConfigMap]) -> bool:
        """Whether a change needs no sync, since it only shows what the last one wrote."""
        return change.new is not None and self._publisher.is_echo(change.new)

    def sync_gang(self, key: str) -> RequeueAfter | None:
        """Brings what lwsctl keeps for the gang `namespace/name` in line with its pods. Converged, it sends nothing."""
        gang = self._finder.find(*split_key(key))
        if gang is None:
            self._states.pop(key, None)
            self._reporter.forget(key)
            self._placement.forget(key)
            self._publisher.withdraw(key, None)
            self._admitter.clear(key)
            return None
        warnings = startup_warnings(gang) if gang.opted_in else []
        peers, names = self._peer_list(gang, warnings) if gang.opted_in else (None, ())
        self._note_state(gang, peers)
        # A gang that has opted out is still owed its clean-up, and the release of any pod that carries the gate.
        duties: tuple[Callable[[], float | None], ...] = (
            lambda: self._publish(gang, peers, names, warnings),
            lambda: self._admit(gang, warnings),
            lambda: self._patch_each(deliveries(gang, peers, warnings)),
        )
        delays, errors = [], []
        for duty in duties:
            try:
                delays.append(duty())
            except StaleCache:
                raise  # the other duties rest on the same cache
            except ApiError as error:
                # One refusal must not hold up the rest: a quota on ConfigMaps is no reason to leave pods gated.
                if not error.has_cause("NamespaceTerminating"):
                    errors.append(error)
        warnings += [
            ConfigWarning("WriteRefused", str(error)) for error in errors if isinstance(error, Forbidden | Invalid)
        ]
        self._reporter.report(key, gang.owner, warnings)
        if errors:
            raise errors[0]
        delay = min(filter(None, delays), default=None)
        return RequeueAfter(delay) if delay else None

    def release_stray(self, key: str) -> None:
        """Lets the pod `namespace/name` through if it carries our gate and can be in no gang."""
        pod = self._pods.lister.get(*split_key(key))
        if pod and is_gated(pod) and belongs_to_no_gang(pod):
            self._pods.lift_gate(pod)
            message = f"only pods of a StatefulSet or LeaderWorkerSet can be a gang, so the gate {GANG} was lifted"
            self._recorder.record(Note(PODS.reference(pod), "Warning", "NotInAGang", message))

    def _note_state(self, gang: Gang, peers: PeerList | None) -> None:
        if peers is None:
            self._states.pop(gang.key, None)
            return
        state = GangState.INCOMPLETE if not peers.complete else GangState.READY if gang.ready else GangState.COMPLETE
        self._states[gang.key] = (gang.namespace, gang.workload_name.name, state)

    def _peer_list(self, gang: Gang, warnings: list[ConfigWarning]) -> tuple[PeerList, tuple[str, ...]]:
        settings = peer_settings(gang, warnings)
        return build_peer_list(gang, self._nodes, settings, self._hardware, warnings), settings.config_maps

    def _publish(
        self, gang: Gang, peers: PeerList | None, names: tuple[str, ...], warnings: list[ConfigWarning]
    ) -> float | None:
        if peers is None:
            self._publisher.withdraw(gang.key, gang)
            return None
        published, delay = self._publisher.publish(gang, peers, names, warnings)
        self._patch_each(nudges(gang, peers, published))
        return delay

    def _admit(self, gang: Gang, warnings: list[ConfigWarning]) -> float | None:
        admission = decide(gang, warnings, default_scheduler_ok=self._default_scheduler_ok)
        if admission.due and self._is_held_back(gang):
            self._placement.forget(gang.key)
            return _RECHECK_GUARD_SECONDS
        gate = self._placement.steer(gang, admission.due, placement_of(gang, warnings), warnings)
        if gate.held:
            return gate.look_again_in
        outcome = self._admitter.admit(gang, admission, gate.narrow)
        if outcome.released:
            grouped = f" as PodGroup {admission.group}" if admission.together and admission.group else ""
            message = f"let {len(outcome.released)} of {gang.size} pods through{grouped}"
            self._recorder.record(Note(gang.owner, "Normal", "Admitted", message))
        if outcome.obstacle:
            warnings.append(outcome.obstacle)
            return RECHECK_FOREIGN_SECONDS / 2
        created = [pod.metadata.creation_timestamp for pod in gang.pods.values() if is_gated(pod)]
        if admission.waiting_for and (since := min(filter(None, created), default=None)):
            if (patience := _GATE_PATIENCE_SECONDS - (self._clock.now() - since).total_seconds()) > 0:
                return min(patience, gate.look_again_in or patience)
            warnings.append(
                ConfigWarning("StillGated", f"its pods stay gated while it waits for {admission.waiting_for}")
            )
        return gate.look_again_in

    def _patch_each(self, patches: Iterable[tuple[Pod, Json]]) -> None:
        """Tries them all, since one busy or refused pod must not keep the list from the others."""
        errors = []
        for pod, changes in patches:
            try:
                self._pods.annotate(pod, changes)
            except ApiError as error:
                errors.append(error)
        if errors:
            raise min(errors, key=lambda error: isinstance(error, Conflict))
