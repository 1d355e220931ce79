"""Carries out an admission: the PodGroup, then every label, then the gates. It can be cut off between any two."""

from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from lwsctl.gangs.admission.decision import Admission, group_name
from lwsctl.gangs.admission.gate import group_label, is_gated
from lwsctl.gangs.admission.podgroup import MISSING_CRD, MISSING_CRD_HINT, POD_GROUPS, PodGroup
from lwsctl.gangs.children import Children, is_ours, metadata_repairs
from lwsctl.gangs.confirmation import Confirm
from lwsctl.gangs.pod_writer import PodWriter
from lwsctl.kube.client import Api
from lwsctl.kube.types.meta import Json
from lwsctl.kube.types.pod import Pod
from lwsctl.runtime.clock import Clock
from lwsctl.runtime.config_warnings import ConfigWarning
from lwsctl.runtime.store import Lister, by_owner_uid
from lwsctl.workloads.labels import POD_GROUP
from lwsctl.workloads.model import Gang


@dataclass
class AdmissionResult:
    """`obstacle` is something that only the user can put right, and that no event will announce the end of."""

    released: list[Pod] = field(default_factory=list)
    obstacle: ConfigWarning | None = None


class Admitter:
    def __init__(
        self,
        api: Api,
        pods: PodWriter,
        pod_groups: Lister[PodGroup],
        crd_installed: Callable[[], bool],
        confirm: Confirm,
        clock: Clock,
    ) -> None:
        self._pods = pods
        self._groups = Children(api, POD_GROUPS, pod_groups, confirm, clock, caches_foreign=True)
        self._confirm = confirm
        self._crd_installed = crd_installed

    def admit(self, gang: Gang, admission: Admission, narrow: Callable[[Pod], Json] = lambda _: {}) -> AdmissionResult:
        if admission.needs_crd and not self._crd_installed():
            message = f"{MISSING_CRD}, or lwsctl may not read it, so gated pods stay gated. {MISSING_CRD_HINT}"
            return AdmissionResult(obstacle=ConfigWarning("PodGroupCRDMissing", message))
        if admission.group and (obstacle := self._provide(gang, admission.group, admission)):
            return AdmissionResult(obstacle=obstacle)
        # A label left from before a change of policy would make a lone leader wait for workers that follow it.
        released = [
            self._pods.lift_gate(pod, unlabel=group_label(pod) == group_name(gang), narrow=narrow)
            for pod in filter(is_gated, map(self._pods.latest, admission.alone))
        ]
        # All are labelled before any is let through, because the plugin admits a pod without the label alone.
        label = {"metadata": {"labels": {POD_GROUP: admission.group}}}
        labelled = [
            pod if admission.group in (None, group_label(pod)) else self._pods.patch(pod, label)
            for pod in map(self._pods.latest, admission.together)
        ]
        released += [self._pods.lift_gate(pod, narrow=narrow) for pod in labelled if is_gated(pod)]
        if admission.decided:
            # A predecessor's goes with its owner; this gang may be the older of the two, seen through a slow cache.
            own = [group for group in self._groups.of(gang.key) if gang.owner.uid in by_owner_uid(group)]
            self._groups.delete(gang.key, gang, [group for group in own if group.metadata.name != admission.group])
        return AdmissionResult(released)

    def clear(self, key: str) -> None:
        """For a gang that is gone. A PodGroup that was orphaned with its pods stays, as they may still need it."""
        self._groups.forget(key)
        self._groups.delete(key, None, [group for group in self._groups.of(key) if group.metadata.controller])

    def _provide(self, gang: Gang, name: str, admission: Admission) -> ConfigWarning | None:
        spec = msgspec.to_builtins(admission.spec)
        present = {key: value for key, value in spec.items() if value is not None}
        group, is_new = self._groups.find_or_create(gang, name, lambda: {"spec": present})
        if group is None or is_new:
            return None
        if not is_ours(group, gang) or group.metadata.terminating:
            state = "is being deleted" if group.metadata.terminating else "is not this gang's, and is left alone"
            return ConfigWarning(
                "PodGroupConflict", f"PodGroup {name} {state}; lwsctl can make its own once it is gone"
            )
        if changes := metadata_repairs(group, gang) | ({"spec": spec} if group.spec != admission.spec else {}):
            if admission.spec.min_member < group.spec.min_member:
                self._confirm(gang.key, gang)
            self._groups.patch(group, changes)
        return None
