"""Opts a workload in or out on the cluster: what would change is worked out first, and only that is written."""

import copy
from collections.abc import Callable

from lwsctl.errors import InputError
from lwsctl.inputs.targets import TargetName
from lwsctl.install.opt_in import is_guarded_at_the_gate
from lwsctl.kube.client import Api, Client
from lwsctl.kube.decoding import converted
from lwsctl.kube.patches import difference
from lwsctl.kube.retry import retry_on_conflict
from lwsctl.kube.types.meta import Json, meta_of
from lwsctl.rollouts.lookup import view_of_manifest
from lwsctl.workloads.labels import GANG
from lwsctl.workloads.owner import Editable, Guardable
from lwsctl.workloads.registry import able_owner, workload_in
from lwsctl.workloads.settings import GUARD

GATE_NOTE = "It allows no partition, so the guard holds at a scheduling gate. Adding that restarts its groups once."
SURGE_NOTE = (
    "Note: it has a maxSurge, and LWS takes the guard's partition for a rollout. So while groups are down, LWS adds "
    "surge groups, which need GPUs, and removes them once all are ready. maxSurge: 0 avoids that."
)


class WorkloadEdit:
    """Reads the workload and plans `change`. Raises InputError if the guard cannot be switched on, or off, now."""

    def __init__(self, api: Client, namespace: str, target: TargetName, change: Callable[[Json], None]) -> None:
        self._api, self._namespace, self._target, self._change = api, namespace, target, change
        self._owner = able_owner(target, Editable, "change")
        self._resource = self._owner.resource.decoded_as(dict)
        before, self.patch = self._plan()
        self.restarts_pods = "spec" in self.patch and bool(before["spec"].get("replicas", 1))
        change(after := copy.deepcopy(before))
        self.changed = workload_in(converted(after, self._owner.resource))
        starts_guarding = self.patch.get("metadata", {}).get("annotations", {}).get(GUARD.key) == "true"
        self.guards_at_the_gate = starts_guarding and is_guarded_at_the_gate(before)
        by_partition = starts_guarding and not self.guards_at_the_gate
        self.guards_with_surge = by_partition and self.changed is not None and self.changed.max_surge not in (0, "0%")

    def write(self, writer: Api) -> None:
        """Plans again, since a person may take minutes to agree. Raises InputError if the plan has changed."""

        def once() -> None:
            current, patch = self._plan()
            if patch != self.patch:
                raise InputError(f"someone changed {self._target} meanwhile, so nothing was changed")
            writer.patch(self._resource, current, patch, if_unchanged=True)

        retry_on_conflict(once)

    def _plan(self) -> tuple[Json, Json]:
        before = self._api.get(self._resource, self._namespace, self._target.name)
        self._change(after := copy.deepcopy(before))
        for manifest in (before, after):
            manifest["metadata"].setdefault("annotations", {})  # so that the patch names our key, and not the section
        patch = difference(before, after)
        if isinstance(self._owner, Guardable) and GUARD.key in patch.get("metadata", {}).get("annotations", {}):
            _mind_the_guard(self._api, self._owner, before, after)
        return before, patch


def _mind_the_guard(client: Client, kind: Guardable, before: Json, after: Json) -> None:
    rollout, owner = view_of_manifest(client, kind, before), meta_of(before).controller
    if owner and not rollout.is_managed:
        raise InputError(
            f"{owner.kind} {owner.name} owns it, and would undo that; "
            f'through that, give its pod templates the annotation {GUARD.key}: "true" and the scheduling gate {GANG}'
        )
    if not rollout.is_managed and (why := view_of_manifest(client, kind, after).why_unguardable):
        raise InputError(f"it cannot be guarded: {why}")
    if rollout.is_managed and not rollout.is_at_rest:
        raise InputError(
            "a rollout is being guarded, and LWS would take it to every group; lwsctl rollout release does that"
        )
