"""Admission with the caller's credentials, for when the controller is down."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from lwsctl.errors import InputError, LwsctlError
from lwsctl.gangs.admission.admitter import Admitter
from lwsctl.gangs.admission.checks import startup_warnings
from lwsctl.gangs.admission.decision import decide
from lwsctl.gangs.admission.gate import belongs_to_no_gang, is_gated
from lwsctl.gangs.admission.podgroup import MISSING_CRD, POD_GROUPS
from lwsctl.gangs.confirmation import confirming
from lwsctl.gangs.pod_writer import PodWriter
from lwsctl.gangs.settings import placement_of
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.kube.client import Client, Scope
from lwsctl.kube.errors import Conflict
from lwsctl.kube.resources import PODS, Resource
from lwsctl.kube.retry import retry_on_conflict
from lwsctl.kube.types.pod import Pod
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.runtime.config_warnings import ConfigWarning
from lwsctl.runtime.store import Store
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.model import Gang
from lwsctl.workloads.objects import ServerObjects
from lwsctl.workloads.owner import Placeable
from lwsctl.workloads.registry import essential_resources

T = TypeVar("T")


@dataclass
class Released:
    """What became of one gang, or of one pod that is in none. `error` says why pods stay gated."""

    namespace: str
    target: TargetName
    pods: int = 0
    group: str | None = None
    error: str | None = None
    warnings: list[ConfigWarning] = field(default_factory=list)


class Releaser:
    """`ungrouped` only lifts the gate. Without `writing`, it says what it would do."""

    def __init__(self, client: Client, namespace: str | None, *, ungrouped: bool, writing: bool) -> None:
        self._client = client
        self._scope = Scope(namespace)
        self._ungrouped = ungrouped
        self._writing = writing
        self._read()

    def knows(self, gang: TargetName) -> bool:
        """Gated pods may name a gang whose owner is gone."""
        namespace = self._scope.namespace or ""
        return gang.kind is Kind.GANG and bool(
            self._finder.find(namespace, gang.name) or self._gated_in(namespace, gang)
        )

    def release(self, gang: TargetName | None) -> Iterator[Released]:
        """The named gang, or else everything that carries the gate. One failure does not stop the rest."""
        targets = sorted({self._target_of(pod) for pod in self._pods.lister.list() if is_gated(pod)})
        if gang is not None:
            targets = [(self._scope.namespace or "", gang)]
            if not self.knows(gang):
                raise InputError(f"{gang} was not found in namespace {self._scope.namespace}")
        for namespace, target in targets:
            result, before = Released(namespace, target), len(self._gated_in(namespace, target))
            try:
                retry_on_conflict(partial(self._attempt, result))
            except LwsctlError as error:
                result.error = str(error)
            result.pods = max(result.pods, before - len(self._gated_in(namespace, target)))
            yield result

    def _read(self) -> None:
        owners = ServerObjects(self._client.list_all, self._scope).require(*essential_resources())
        listed = self._client.snapshot(PODS, self._scope)[0]
        pods: Store[Pod] = Store()
        pods.replace(listed.items, listed.resource_version)
        self._pods = PodWriter(self._client, pods)
        self._finder = GangFinder(owners.with_lister(PODS, self._pods.lister), Placeable)
        groups = self._optional(POD_GROUPS)
        self._has_crd = groups is not None
        confirm = confirming(self._client, owners)
        self._admitter = Admitter(
            self._client, self._pods, Store.of(groups or ()), lambda: self._has_crd, confirm, REAL_CLOCK
        )

    def _optional(self, resource: Resource[T]) -> list[T] | None:
        if self._ungrouped or not self._client.serves(resource):
            return None
        return self._client.list_all(resource, self._scope)

    def _target_of(self, pod: Pod) -> tuple[str, TargetName]:
        gang = self._finder.name_for(pod)
        return pod.metadata.namespace, TargetName(Kind.GANG, gang) if gang else TargetName(Kind.POD, pod.metadata.name)

    def _gated_in(self, namespace: str, target: TargetName) -> list[Pod]:
        return list(self._pods.lister.by_index(self._by_target_if_gated, f"{namespace}/{target}"))

    def _by_target_if_gated(self, pod: Pod) -> list[str]:
        return ["/".join(map(str, self._target_of(pod)))] if is_gated(pod) else []

    def _attempt(self, result: Released) -> None:
        try:
            gated = self._gated_in(result.namespace, result.target)
            gang = self._finder.find(result.namespace, result.target.name)
            if self._ungrouped or (result.target.kind is Kind.POD and all(map(belongs_to_no_gang, gated))):
                result.pods = len([self._pods.lift_gate(pod) if self._writing else pod for pod in gated])
            elif gated and gang:
                self._admit(gang, result)
            elif gated:
                result.error = "its StatefulSet was not found; --ungrouped lifts the gate anyway"
        except Conflict:
            self._read()
            raise

    def _admit(self, gang: Gang, result: Released) -> None:
        result.warnings = startup_warnings(gang)
        admission = decide(gang, result.warnings, default_scheduler_ok=False)
        result.group = admission.group if admission.together else None
        if self._writing:
            outcome = self._admitter.admit(gang, admission)
            result.pods, result.error = len(outcome.released), outcome.obstacle.message if outcome.obstacle else None
        elif admission.needs_crd and not self._has_crd:
            result.error = MISSING_CRD
        else:
            result.pods = len(admission.due)
        if result.pods and placement_of(gang, []).place:
            result.warnings.append(ConfigWarning("NotPlaced", "its pods go to the scheduler one by one, with no plan"))
        if admission.waiting_for and not result.error:
            result.error = f"it waits for {admission.waiting_for}"
        if admission.workers_follow and not admission.together:
            result.warnings.append(ConfigWarning("LeaderFirst", "its workers come after the leader; release them then"))
