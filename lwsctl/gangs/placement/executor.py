"""Carries out what the placement planner decides for one gang."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from lwsctl.capacity.fit import fit
from lwsctl.gangs import keys
from lwsctl.gangs.confirmation import Confirm
from lwsctl.gangs.placement.allocator import Allocator
from lwsctl.gangs.placement.demands import demand_of, has_node
from lwsctl.gangs.placement.plan import HOSTNAME, narrowing, plan_patch
from lwsctl.gangs.placement.planner import PlacementSteps, Situation, plan_placement
from lwsctl.gangs.placement.record import PlacementRecord, PlacementRecords, record_of
from lwsctl.gangs.placement.recovery import RecoveryAdvice
from lwsctl.gangs.pod_writer import PodWriter
from lwsctl.gangs.settings import PlacementSettings
from lwsctl.kube.client import Api
from lwsctl.kube.errors import AlreadyExists, Conflict, Forbidden, Invalid, NotFound
from lwsctl.kube.resources import PODS
from lwsctl.kube.types.meta import Json
from lwsctl.kube.types.node import Node
from lwsctl.kube.types.pod import Pod
from lwsctl.runtime.clock import Clock
from lwsctl.runtime.config_warnings import ConfigWarning
from lwsctl.runtime.events import Note, Recorder
from lwsctl.runtime.store import Lister
from lwsctl.workloads.model import Gang

_KARPENTER_POOL = "karpenter.sh/nodepool"


@dataclass(frozen=True)
class GateDecision:
    """While `held`, every gated pod stays so. Otherwise `narrow` gives the patch of its spec that goes with it."""

    held: bool = False
    narrow: Callable[[Pod], Json] = lambda _: {}
    look_again_in: float | None = None


class PlacementExecutor:
    """Calls for one gang must not overlap. `advise` tells what a gang's incidents ask of its next pods."""

    def __init__(
        self,
        api: Api,
        pods: PodWriter,
        nodes: Lister[Node],
        records: PlacementRecords,
        allocator: Allocator,
        advise: Callable[[Gang], RecoveryAdvice],
        confirm: Confirm,
        recorder: Recorder,
        clock: Clock,
    ) -> None:
        self._api = api
        self._pods = pods
        self._nodes = nodes
        self._records = records
        self._allocator = allocator
        self._advise = advise
        self._confirm = confirm
        self._recorder = recorder
        self._clock = clock

    def forget(self, key: str) -> None:
        self._allocator.note_gone(key)

    def steer(
        self, gang: Gang, due: Sequence[Pod], settings: PlacementSettings, warnings: list[ConfigWarning]
    ) -> GateDecision:
        """`due` are the gated pods that admission would let through now."""
        if not (due or settings.place or any(keys.PLAN in pod.metadata.annotations for pod in gang.pods.values())):
            self.forget(gang.key)
            return GateDecision()
        now = self._clock.now()
        situation = Situation(
            gang,
            due,
            settings,
            self._advise(gang) if settings.recover and due else RecoveryAdvice(),
            record_of(gang, self._records.lister),
            self._allocator.offer_for(gang.key),
            self._allocator.room_on,
            now,
        )
        steps = plan_placement(situation, warnings)
        self._write(gang, steps, warnings)
        if steps.request:
            self._allocator.ask(steps.request)
        else:
            self._allocator.withdraw(gang.key)
        if steps.is_running:
            self._allocator.note_running(gang)
        wake_at = min(filter(None, steps.wake_at), default=None)
        narrow = self._narrowing(gang, steps) if due and not steps.held else lambda _: {}
        return GateDecision(steps.held, narrow, (wake_at - now).total_seconds() if wake_at else None)

    def _write(self, gang: Gang, steps: PlacementSteps, warnings: list[ConfigWarning]) -> None:
        if steps.release:
            self._confirm(gang.key, gang)
        if steps.record:
            self._store_record(gang, steps.record, warnings)
        if steps.finished:
            self._pods.annotate(steps.finished, plan_patch(None))
        if steps.plan_holder:
            self._pods.annotate(steps.plan_holder, plan_patch(steps.plan))
        for pod in steps.release:
            with suppress(NotFound, Conflict):
                self._api.delete(PODS, pod, propagation="Foreground" if pod is gang.leader else "Background")
        if steps.release:
            self._recorder.record(Note(gang.workload_reference, "Warning", "PlacementTimedOut", steps.why_released))

    def _store_record(self, gang: Gang, record: PlacementRecord, warnings: list[ConfigWarning]) -> None:
        """A quota on ConfigMaps is no reason to leave a gang half placed."""
        try:
            self._records.store(gang, record)
        except (Forbidden, Invalid, AlreadyExists) as error:
            warnings.append(ConfigWarning("WriteRefused", f"its placement will not be remembered: {error}"))

    def _narrowing(self, gang: Gang, steps: PlacementSteps) -> Callable[[Pod], Json]:
        plan, ranks = steps.settled, {pod.metadata.uid: rank for rank, pod in gang.pods.items()}
        avoid = set() if plan and plan.pinned else self._hostnames_to_avoid(gang, steps)

        def narrow(pod: Pod) -> Json:
            node = plan.nodes[ranks[pod.metadata.uid]] if plan and plan.pinned else None
            return narrowing(pod, node=node, domain=plan.domain if plan else None, avoid=avoid)

        return narrow

    def _hostnames_to_avoid(self, gang: Gang, steps: PlacementSteps) -> set[str]:
        nodes = filter(None, (self._nodes.get("", name) for name in steps.avoid))
        hostnames = {node.metadata.labels[HOSTNAME] for node in nodes if HOSTNAME in node.metadata.labels}
        # Karpenter up to v1.4 adds no node for a pod that prefers any hostname, so there the gang must need none.
        if hostnames and any(_KARPENTER_POOL in node.metadata.labels for node in self._nodes.list()):
            unplaced = [rank for rank in range(gang.size) if not has_node(gang, rank)]
            if fit(self._allocator.room_on(), demand_of(gang, unplaced, PlacementSettings())) is None:
                return set()
        return hostnames
