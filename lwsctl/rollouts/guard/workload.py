"""A workload as the guard sees it, and the one way in which the guard and the commands write to it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from lwsctl.inputs.text import natural_order
from lwsctl.kube.client import Api, Scope
from lwsctl.kube.decoding import converted, without_nulls
from lwsctl.kube.resources import CONFIG_MAPS, Resource
from lwsctl.kube.stored import child_metadata
from lwsctl.kube.types.meta import Json, Object, ObjectMeta
from lwsctl.kube.types.objects import ConfigMap
from lwsctl.rollouts.guard.settings import GuardSettings, guard_settings
from lwsctl.rollouts.guard.state import STATE_VERSION, GuardState, decode_state
from lwsctl.rollouts.guard.write_back import changes_version, write_version
from lwsctl.rollouts.state import Phase
from lwsctl.workloads.labels import RECORD, ROLLOUT
from lwsctl.workloads.model import Gang, Workload
from lwsctl.workloads.objects import Objects
from lwsctl.workloads.owner import Guardable
from lwsctl.workloads.registry import owner_of_object, owners_that_are, split_workload
from lwsctl.workloads.settings import GUARD

GUARD_RECORDS = f"{RECORD}=guard"


@dataclass(frozen=True)
class GuardedWorkload:
    """A workload of a kind that can be guarded, whether or not it has opted in.

    One that `is_owned` opts in through its pod templates. Its owner would wipe the state and the commands, so those
    are on the ConfigMap `record`.
    """

    owner: Guardable
    obj: Object
    workload: Workload
    is_owned: bool = False
    record: ConfigMap | None = None

    @property
    def metadata(self) -> ObjectMeta:
        return self.obj.metadata

    @property
    def members(self) -> Scope:
        """Its pods, and whatever makes them."""
        return Scope(self.metadata.namespace, self.workload.selector)

    @property
    def raw_resource(self) -> Resource[Json]:
        return self.owner.resource.decoded_as(dict)

    @cached_property
    def annotations(self) -> Mapping[str, str]:
        """Every one that bears on the guard, wherever it is kept."""
        if not self.is_owned:
            return self.metadata.annotations
        own = {key: value for key, value in self.metadata.annotations.items() if key != ROLLOUT}
        return _of_templates(self.workload) | own | (self.record.metadata.annotations if self.record else {})

    @cached_property
    def settings(self) -> GuardSettings:
        return guard_settings(self.annotations)

    @property
    def stored_state(self) -> GuardState | None:
        """Even one that was copied from a predecessor, as a restore from a backup does."""
        return decode_state(self.annotations.get(ROLLOUT))

    @property
    def state(self) -> GuardState | None:
        state = self.stored_state
        return state if state and state.uid == self.metadata.uid else None

    @property
    def is_state_unreadable(self) -> bool:
        return ROLLOUT in self.annotations and self.stored_state is None

    @property
    def has_opted_out(self) -> bool:
        return self.annotations.get(GUARD.key, "false").strip() == "false"

    @property
    def is_guarded(self) -> bool:
        """A slip in the annotation's value neither starts the guard nor ends it."""
        was_taken_up = self.state is not None and self.state.stable_revision is not None
        return GUARD.read(self.annotations) or (was_taken_up and not self.has_opted_out)

    def first_state(self) -> GuardState:
        return GuardState(
            version=STATE_VERSION,
            uid=self.metadata.uid,
            observed_generation=0,
            phase=Phase.PROGRESSING,
            partition=0,
            retry_token=self.settings.retry_token,
            reset_generation=self.metadata.generation,
        )

    def gangs(self, objects: Objects) -> list[Gang]:
        """Those that have a leader, without those of a predecessor of the same name."""
        names = sorted(self.owner.gangs_of(self.obj, objects), key=natural_order)
        found = (self.owner.read_gang(objects, self.metadata.namespace, name, with_pods=True) for name in names)
        return [gang for gang in found if gang and gang.leader and gang.blueprint.awaited is None]

    def write(self, api: Api, patch: Json, raw: Json | None = None) -> "GuardedWorkload":
        """Raises Conflict or AlreadyExists if it has changed since it was read.

        With `raw`, which is the whole object, the fields of a changed template are handed back to their manager.
        """
        if self.is_owned:
            return replace(self, record=self._write_record(api, patch["metadata"]["annotations"]))
        if raw is not None and changes_version(self.owner, patch):
            obj = converted(write_version(api, self.owner, raw, patch), self.owner.resource)
        else:
            obj = api.patch(self.owner.resource, self.obj, patch, if_unchanged=True)
        return replace(self, obj=obj, workload=self.owner.read_workload(obj) or self.workload)

    def _write_record(self, api: Api, annotations: Json) -> ConfigMap:
        if self.record:
            return api.patch(CONFIG_MAPS, self.record, {"metadata": {"annotations": annotations}}, if_unchanged=True)
        metadata = child_metadata(
            self.workload.reference, _record_name(self.metadata), {RECORD: "guard"}, is_controlled=False
        )
        return api.create(CONFIG_MAPS, {"metadata": metadata | {"annotations": without_nulls(annotations)}})


def as_guarded(obj: Object, objects: Objects) -> GuardedWorkload | None:
    """None if it is no workload of a kind that can be guarded. Of `objects`, only ConfigMaps may be read."""
    owner = owner_of_object(obj)
    workload = owner.read_workload(obj) if owner else None
    if not isinstance(owner, Guardable) or workload is None:
        return None
    meta = obj.metadata
    if meta.controller is None or workload.part_of or GUARD.key not in _of_templates(workload):
        return GuardedWorkload(owner, obj, workload)
    record = objects.lister(CONFIG_MAPS).get(meta.namespace, _record_name(meta))
    is_its_own = record is not None and any(reference.uid == meta.uid for reference in record.metadata.owner_references)
    return GuardedWorkload(owner, obj, workload, is_owned=True, record=record if is_its_own else None)


def guarded_at(key: str, objects: Objects) -> GuardedWorkload | None:
    """For `namespace/KIND/NAME`."""
    namespace, _, workload = key.partition("/")
    owner, name = split_workload(workload)
    obj = objects.get(owner.resource, namespace, name) if isinstance(owner, Guardable) else None
    return as_guarded(obj, objects) if obj else None


def all_guardable(objects: Objects) -> list[GuardedWorkload]:
    found = (as_guarded(obj, objects) for owner in owners_that_are(Guardable) for obj in objects.all(owner.resource))
    return list(filter(None, found))


def _of_templates(workload: Workload) -> dict[str, str]:
    """Their annotations. The leader's count for more."""
    return workload.shape.rest.metadata.annotations | workload.shape.first.metadata.annotations


def _record_name(meta: ObjectMeta) -> str:
    return f"{meta.name}-guard-{meta.uid[:5]}".rstrip("-")
