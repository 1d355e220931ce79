"""Cordons nodes and evicts their pods."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from lwsctl.errors import InputError
from lwsctl.kube.client import Client, Scope
from lwsctl.kube.errors import ApiError, Conflict, NotFound, ServerError, TooManyRequests, TransportError
from lwsctl.kube.resources import PODS, WHOLE_NODES
from lwsctl.kube.types.meta import join_key
from lwsctl.kube.types.node import Node
from lwsctl.kube.types.pod import Pod
from lwsctl.nodes.audit import NodeResult
from lwsctl.nodes.drain_plan import DrainPlan, plan_drain
from lwsctl.nodes.editor import PARALLEL, NodeEditor
from lwsctl.nodes.edits import Change, NodeEdit
from lwsctl.nodes.moves import Prospect, groups_at_once
from lwsctl.nodes.turns import Turns
from lwsctl.nodes.waves import Wave
from lwsctl.runtime.clock import REAL_CLOCK, Clock
from lwsctl.wording import counted
from lwsctl.workloads.model import Gang

DEFAULT_TIMEOUT = 600.0

_POLL_SECONDS = 0.5
_RETRY_SECONDS = 2.0


@dataclass(frozen=True)
class DrainResult:
    """`remaining` maps each pod that is still there to the reason, and `not_back` each gang that is down."""

    node: str
    evicted: Sequence[str] = ()
    remaining: dict[str, str] = field(default_factory=dict)
    error: str | None = None
    not_back: dict[str, str] = field(default_factory=dict)

    @property
    def drained(self) -> bool:
        return not (self.remaining or self.error)


@dataclass
class _Eviction:
    pod: Pod
    state: str = "not tried yet"
    accepted: bool = False
    gone: bool = False
    has_failed: bool = False
    due: float = 0.0
    wave: Wave | None = None
    gang: str = ""

    @property
    def has_its_turn(self) -> bool:
        return self.wave is None or self.gang not in self.wave.waiting


def drain(
    editor: NodeEditor,
    plan: DrainPlan,
    *,
    reason: str = "",
    timeout: float | None = DEFAULT_TIMEOUT,
    grace_seconds: int | None = None,
    without_lease: bool = False,
    tell: Callable[[str], None] = lambda _: None,
    clock: Clock = REAL_CLOCK,
) -> list[DrainResult]:
    """Carries out a plan whose concerns the caller has accepted. It never uncordons.

    Each workload's groups go in waves. If a replacement does not come up, the rest of them are left running.

    Raises InputError, before any change, if the plan has blockers. A node that cannot be cordoned is not drained.
    """
    if plan.blockers:
        raise InputError(f"cannot drain: {'; '.join(plan.blockers)}")
    cordons = editor.apply([(node, NodeEdit(unschedulable=True, reason=reason)) for node in plan.nodes], "cordon")
    results = [DrainResult(result.node, error=result.error) for result in cordons if result.error]
    for node_result in cordons:
        if not node_result.error:
            done = ["cordoned", *node_result.remarks] if node_result.changes else node_result.remarks
            tell(f"node/{node_result.node} {'; '.join(done)}")
    nodes = [node for node, cordon in zip(plan.nodes, cordons, strict=True) if not cordon.error]
    # Pods may have landed, and gangs may have failed, while the plan was being read.
    fresh = plan_drain(
        editor.client,
        nodes,
        force=plan.force,
        delete_emptydir_data=plan.delete_emptydir_data,
        max_unavailable=plan.max_unavailable,
    )
    if news := [*fresh.blockers, *(text for about, text in fresh.concerns.items() if about not in plan.concerns)]:
        return results + [
            DrainResult(node.name, error=f"nothing was evicted, since now {'; '.join(news)}") for node in nodes
        ]
    turns = Turns(editor.client, clock, is_alone=without_lease)
    evictor = _Evictor(editor.client, fresh, turns=turns, grace_seconds=grace_seconds, tell=tell, clock=clock)
    try:
        if editor.dry_run == "server":
            evictor.evict_due()
        elif editor.dry_run is None:
            evictor.run(timeout)
    finally:
        for node in nodes:
            results.append(result := evictor.result(node, dry=editor.dry_run is not None))
            if editor.audit:
                for remark in editor.audit.record(node, "drain", reason, _for_the_record(result)).remarks:
                    tell(remark)
    return results


def _for_the_record(result: DrainResult) -> NodeResult:
    changes = [Change("pod", key, "present", "evicted") for key in result.evicted]
    if result.drained:
        return NodeResult(result.node, "changed" if changes else "unchanged", changes)
    return NodeResult(
        result.node, "failed", changes, error="; ".join(f"{key}: {why}" for key, why in result.remaining.items())
    )


class _Evictor:
    def __init__(
        self,
        client: Client,
        plan: DrainPlan,
        *,
        turns: Turns,
        grace_seconds: int | None,
        tell: Callable[[str], None],
        clock: Clock,
    ) -> None:
        self._client = client
        self._grace_seconds = grace_seconds
        self._tell = tell
        self._clock = clock
        self._evictions = [_Eviction(pod) for pod in plan.evict]
        self._dead: set[str] = set()
        self._plan = plan
        self._turns = turns
        self._waves: list[Wave] = []

    def run(self, timeout: float | None) -> None:
        self._waves = self._form_waves()
        try:
            self._run(timeout)
        finally:
            self._turns.close()

    def _run(self, timeout: float | None) -> None:
        deadline = self._clock.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            with suppress(TransportError, ServerError, TooManyRequests):  # the next round looks again
                self._advance()
            self.evict_due()
            with suppress(TransportError, ServerError, TooManyRequests):  # the next round looks again
                self._look()
            is_done = not self._open() and all(wave.is_over for wave in self._waves)
            if is_done or self._clock.monotonic() >= deadline:
                return
            self._clock.sleep(_POLL_SECONDS, threading.Event())

    def _form_waves(self) -> list[Wave]:
        unplaceable = {impact.gang for impact in self._plan.gangs if impact.move.prospect is Prospect.NOWHERE}
        pools: dict[object, list[Gang]] = {}
        for gang in self._plan.moving:
            pools.setdefault(gang.pool, []).append(gang)
        evictions, waves = {eviction.pod.metadata.uid: eviction for eviction in self._evictions}, []
        for gangs in pools.values():
            at_once = groups_at_once(gangs[0], self._plan.max_unavailable)
            waves.append(wave := Wave(gangs, at_once, unplaceable, self._turns, self._tell))
            for gang in gangs:
                for eviction in filter(None, (evictions.get(pod.metadata.uid) for pod in gang.pods.values())):
                    eviction.wave, eviction.gang = wave, gang.name
        return waves

    def _advance(self) -> None:
        drained = {node.name for node in self._plan.nodes}
        for wave in [wave for wave in self._waves if not wave.is_over]:
            wave.advance(self._client, drained, self._clock.now(), self._clock.monotonic())
            if wave.stopped and wave.waiting:
                self._tell(f"{wave.workload} in {wave.namespace}: {counted(len(wave.waiting), 'group')} {wave.stopped}")
        for eviction in self._open():
            if eviction.wave and not eviction.has_its_turn:
                eviction.state = eviction.wave.stopped or eviction.wave.why_waiting
                eviction.has_failed = bool(eviction.wave.stopped)

    def result(self, node: Node, *, dry: bool) -> DrainResult:
        mine = [eviction for eviction in self._evictions if eviction.pod.spec.node_name == node.name]
        remaining = [
            eviction for eviction in mine if not (eviction.gone or (dry and (eviction.accepted or not eviction.due)))
        ]
        evicted = [eviction.pod.metadata.key for eviction in mine if eviction.accepted]
        not_back = {
            join_key(eviction.wave.namespace, eviction.gang): eviction.wave.why_waiting
            for eviction in mine
            if eviction.wave and eviction.gone and eviction.gang in eviction.wave.expected_back
        }
        states = {eviction.pod.metadata.key: eviction.state for eviction in remaining}
        return DrainResult(node.name, evicted, states, not_back=not_back)

    def evict_due(self) -> None:
        now = self._clock.monotonic()
        standing = (
            eviction for eviction in self._open() if not (eviction.accepted or eviction.pod.metadata.terminating)
        )
        due = [eviction for eviction in standing if eviction.due <= now and eviction.has_its_turn]
        with ThreadPoolExecutor(PARALLEL) as pool:
            for eviction, state in zip(due, pool.map(self._evict, due), strict=True):
                self._set(eviction, state)
                if eviction.has_failed and eviction.wave:
                    eviction.wave.stopped = f"left running, since gang {eviction.gang} cannot be moved"

    def _open(self) -> list[_Eviction]:
        return [eviction for eviction in self._evictions if not (eviction.gone or eviction.has_failed)]

    def _set(self, eviction: _Eviction, state: str) -> None:
        if eviction.state != state:
            eviction.state = state
            self._tell(f"pod {eviction.pod.metadata.key}: {state}")

    def _evict(self, eviction: _Eviction) -> str:
        eviction.due = self._clock.monotonic() + _RETRY_SECONDS
        try:
            self._client.evict(eviction.pod, grace_seconds=self._grace_seconds)
        except (NotFound, Conflict):
            return eviction.state  # gone or replaced, as the next look will show
        except TooManyRequests as error:
            budgets = [cause.message for cause in error.causes if cause.reason == "DisruptionBudget"]
            return f"waiting: {' '.join(budgets) or error}"
        except ApiError as error:
            passing = error.has_cause("NamespaceTerminating") or error.code > 500
            eviction.has_failed = not passing
            return f"{'waiting' if passing else 'cannot be evicted'}: {error}"
        except TransportError as error:
            return f"waiting: {error}"
        eviction.accepted = True
        return "terminating"

    def _look(self) -> None:
        for name in sorted({eviction.pod.spec.node_name for eviction in self._open()}):
            present = {
                pod.metadata.uid: pod for pod in self._client.list_all(PODS, Scope(fields=f"spec.nodeName={name}"))
            }
            leaving = []
            for eviction in (eviction for eviction in self._open() if eviction.pod.spec.node_name == name):
                if (pod := present.get(eviction.pod.metadata.uid)) is None:
                    eviction.gone = True
                    self._set(eviction, "gone")
                elif pod.metadata.terminating:
                    eviction.pod = pod
                    leaving.append(eviction)
            if leaving:
                self._mind_terminating(name, leaving)

    def _mind_terminating(self, name: str, leaving: list[_Eviction]) -> None:
        try:
            readiness = self._client.get(WHOLE_NODES, None, name).readiness
        except NotFound:
            return  # the garbage collector removes the pods of a node that is gone
        for eviction in leaving:
            meta = eviction.pod.metadata
            if readiness == "Ready":
                self._set(
                    eviction, "terminating" + (f", held by {', '.join(meta.finalizers)}" if meta.finalizers else "")
                )
            else:
                self._set(eviction, f"stays Terminating, since node {name} is {readiness}")
                eviction.has_failed = (
                    meta.deletion_timestamp is not None and meta.deletion_timestamp < self._clock.now()
                )
        if readiness != "Ready" and name not in self._dead:
            self._dead.add(name)
            self._tell(
                f"node {name} is {readiness}, so nothing confirms that its pods have stopped. "
                f"If it is dead, power it off, and only then run: lwsctl node fence {name}"
            )
