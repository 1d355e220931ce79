"""Admission with the caller's credentials, for when the controller is down."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from lwsctl.gangs.admission.admitter import Admitter
from lwsctl.gangs.admission.decision import belongs_to_no_gang, decide, is_gated, startup_problems
from lwsctl.gangs.admission.podgroup import MISSING_CRD, POD_GROUPS
from lwsctl.gangs.membership import Gang, GangFinder
from lwsctl.gangs.pod_writer import PodWriter
from lwsctl.kube.client import Client, Scope
from lwsctl.kube.errors import Conflict, InputError, LwsctlError, NotFound
from lwsctl.kube.resources import PODS, STATEFUL_SETS, Resource
from lwsctl.kube.retry import retry_on_conflict
from lwsctl.kube.types.pod import Pod
from lwsctl.lws.types import LEADER_WORKER_SETS
from lwsctl.pods.identity import gang_name_of
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.runtime.config_warnings import Problem
from lwsctl.runtime.store import Store

T = TypeVar("T")


@dataclass
class Released:
    """What became of one gang, or of one pod that is in none. `error` says why pods stay gated."""

    namespace: str
    target: str
    pods: int = 0
    group: str | None = None
    error: str | None = None
    warnings: list[Problem] = field(default_factory=list)


class Releaser:
    """`ungrouped` only lifts the gate. Without `writing`, it says what it would do."""

    def __init__(self, client: Client, namespace: str | None, *, ungrouped: bool, writing: bool) -> None:
        self._client = client
        self._scope = Scope(namespace)
        self._ungrouped = ungrouped
        self._writing = writing
        self._read()

    def release(self, name: str | None) -> Iterator[Released]:
        """The named gang, or else everything that carries the gate. One failure does not stop the rest."""
        targets = sorted({self._target_of(pod) for pod in self._pods.lister.list() if is_gated(pod)})
        if name is not None:
            targets = [(self._scope.namespace or "", f"gang/{name}")]
            if not (self._finder.find(targets[0][0], name) or self._gated_in(*targets[0])):
                raise InputError(f"gang/{name} was not found in namespace {self._scope.namespace}")
        for namespace, target in targets:
            result, before = Released(namespace, target), len(self._gated_in(namespace, target))
            try:
                retry_on_conflict(partial(self._attempt, result))
            except LwsctlError as error:
                result.error = str(error)
            result.pods = max(result.pods, before - len(self._gated_in(namespace, target)))
            yield result

    def _read(self) -> None:
        statefulsets = Store.of(self._client.list_all(STATEFUL_SETS, self._scope))
        listed = self._client.snapshot(PODS, self._scope)[0]
        pods: Store[Pod] = Store()
        pods.replace(listed.items, listed.resource_version)
        self._pods = PodWriter(self._client, pods)
        self._finder = GangFinder(statefulsets, self._pods.lister)
        self._sets = Store.of(self._optional(LEADER_WORKER_SETS) or ())
        groups = self._optional(POD_GROUPS)
        self._has_crd = groups is not None
        self._admitter = Admitter(self._client, self._pods, Store.of(groups or ()), lambda: self._has_crd, REAL_CLOCK)

    def _optional(self, resource: Resource[T]) -> list[T] | None:
        try:
            return None if self._ungrouped else self._client.list_all(resource, self._scope)
        except NotFound:
            return None

    def _target_of(self, pod: Pod) -> tuple[str, str]:
        gang = gang_name_of(pod) or min(self._finder.names_for(pod), default=None)
        return pod.metadata.namespace, f"gang/{gang}" if gang else f"pod/{pod.metadata.name}"

    def _gated_in(self, namespace: str, target: str) -> list[Pod]:
        return list(self._pods.lister.by_index(self._by_target_if_gated, f"{namespace}/{target}"))

    def _by_target_if_gated(self, pod: Pod) -> list[str]:
        return ["/".join(self._target_of(pod))] if is_gated(pod) else []

    def _attempt(self, result: Released) -> None:
        try:
            gated = self._gated_in(result.namespace, result.target)
            gang = self._finder.find(result.namespace, result.target.partition("/")[2])
            if self._ungrouped or (result.target.startswith("pod/") and all(map(belongs_to_no_gang, gated))):
                result.pods = len([self._pods.lift_gate(pod) if self._writing else pod for pod in gated])
            elif gated and gang:
                self._admit(gang, result)
            elif gated:
                result.error = "its StatefulSet was not found; --ungrouped lifts the gate anyway"
        except Conflict:
            self._read()
            raise

    def _admit(self, gang: Gang, result: Released) -> None:
        lws = self._sets.get(gang.namespace, gang.lws_name or "")
        result.warnings = startup_problems(gang, lws)
        admission = decide(gang, lws, result.warnings, default_scheduler_ok=False)
        result.group = admission.group if admission.together else None
        if self._writing:
            outcome = self._admitter.admit(gang, admission)
            result.pods, result.error = len(outcome.released), outcome.obstacle.message if outcome.obstacle else None
        elif admission.needs_crd and not self._has_crd:
            result.error = MISSING_CRD
        else:
            result.pods = sum(map(is_gated, admission.together + admission.alone))
        if admission.waiting_for and not result.error:
            result.error = f"it waits for {admission.waiting_for}"
        if admission.workers_follow and not admission.together:
            result.warnings.append(Problem("LeaderFirst", "its workers come after the leader; release them then"))
