"""What a kind of owner has to answer. A new kind is one module that implements this, named in registry.py."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.kube.client import Api, Propagation
from lwsctl.kube.resources import Resource
from lwsctl.kube.types.meta import Json, Object
from lwsctl.kube.types.objects import Deployment, Event
from lwsctl.kube.types.pod import Pod
from lwsctl.workloads.model import Gang, Workload
from lwsctl.workloads.objects import Objects, ServerObjects


class Recreation(NamedTuple):
    """An owner's Event which says that it replaced a gang for the failure of a pod."""

    event: Event
    workload: TargetName
    gang: str
    pod: str


class Owner(ABC):
    """A kind of workload, as far as lwsctl needs it for status, diagnoses, incidents, suspects and costs.

    Acting on one takes the optional interfaces below. Without one, a command says that it cannot do that.
    A gang is named by its namespace and a name that no gang of another kind has there, such as `train.job`.
    """

    kind: Kind
    member_label = ""
    """The key of a label that its controller puts on every member. One whose pods are all lone needs none."""

    @abstractmethod
    def read_gang(self, objects: Objects, namespace: str, name: str, *, with_pods: bool) -> Gang | None:
        """Without its pods, it must be quick however large the gang is."""

    @abstractmethod
    def gang_names(self, objects: Objects, namespace: str, workload_name: str) -> Iterable[str]: ...

    @abstractmethod
    def gang_of(self, pod: Pod) -> str | None:
        """The gang that a pod's own metadata says it is in. It takes `read_gang` to tell whether that is still so."""

    def gang_among(self, objects: Objects, pod: Pod) -> str | None:
        """For an owner whose objects may overrule what the pod says."""
        return self.gang_of(pod)

    @abstractmethod
    def workload_of(self, obj: Object) -> str | None:
        """The name of the workload that a pod, or one of the parts, says it belongs to."""

    @abstractmethod
    def rank_of(self, pod: Pod) -> int | None:
        """None if the pod alone does not show that it is a member of a gang at all."""

    def could_have_pod(self, workload_name: str, pod_name: str) -> bool:
        """Going by the names alone, for a pod that is gone."""
        return False

    def refused_pods(self, objects: Objects, refusals: Sequence[Event]) -> Iterable[tuple[Pod, Event]]:
        """A stand-in for each pod that could not be created. `refusals` are all FailedCreate Events, newest first."""
        return ()

    def recreations(self, objects: Objects, events: Iterable[Event]) -> Iterable[Recreation]:
        return ()


class ObjectOwner(Owner):
    """One whose own objects lwsctl reads. Any other is known by its pods alone."""

    resource: Resource[Any]
    """What the user applies."""
    parts: tuple[Resource[Any], ...] = ()
    """What its controller makes from that, apart from pods."""

    @abstractmethod
    def read_workload(self, obj: Any) -> Workload | None:
        """For an object of `resource`. None if it asks for no pods at all."""

    @abstractmethod
    def gangs_of(self, obj: Object, objects: Objects) -> Iterable[str]:
        """The names of the gangs that rest on an object, which may be of any owner's resource or parts."""

    def gang_names(self, objects: Objects, namespace: str, workload_name: str) -> Iterable[str]:
        obj = objects.get(self.resource, namespace, workload_name)
        return self.gangs_of(obj, objects) if obj else ()

    def relevant_fields(self, obj: Any) -> object:
        """All that gangs depend on in an object of `resource`, so that other changes wake no worker."""
        return obj

    def wants_gang(self, workload: Workload, name: str) -> bool:
        """Whether a gang of this workload that has no pod now is due to have some."""
        return False


class Deletion(NamedTuple):
    resource: Resource[Any]
    obj: Object
    propagation: Propagation = "Background"


class Restartable(ObjectOwner):
    """For `gang restart`, and for restarting a stalled gang."""

    @abstractmethod
    def to_restart(self, gang: Gang, objects: Objects) -> list[Deletion]:
        """Empty if the gang is on its way out already."""


class Editable(ObjectOwner):
    """For `enable`, `disable` and stalls. A manifest is a dict, which may come from a file and have any shape."""

    @abstractmethod
    def templates_in(self, spec: Json) -> list[Json]:
        """The pod templates themselves, so that changing one changes the spec."""

    def why_not_editable(self, manifest: Json) -> str | None:
        return None


class Placeable(Editable):
    """For the gate, placement and peer lists. Its gangs have a Blueprint."""

    def why_not_gated(self, manifest: Json) -> str | None:
        return None


class Guardable(Placeable):
    """For the guard. A version is the part of a spec that a revision stands for."""

    version_fields: tuple[str, ...]
    """The fields of the spec that a version is in."""
    replacement_gate = ""
    """The scheduling gate at which its controller leaves the leaders of an outdated revision, if it has one."""

    @abstractmethod
    def allows_partition(self, spec: Json) -> bool: ...

    @abstractmethod
    def version_in(self, spec: Json) -> Json:
        """Fit to be written back."""

    @abstractmethod
    def patch_for_version(self, spec: Json, version: Json) -> Json:
        """Empty if the spec has that version."""

    @abstractmethod
    def revision_in_spec(
        self, live: ServerObjects, obj: Any, spec: Json, known: Mapping[str, Json], last: str | None
    ) -> str | None:
        """Which revision the spec is, by the word of the workload's controller. None until that has acted on it.

        `live` must not have been read before `obj`. `known` has the versions of earlier revisions, and `last` is the
        answer for the spec before.
        """

    @abstractmethod
    def lasting_gangs(self, objects: Objects, obj: Any, revision: str | None) -> Mapping[str, str]:
        """The role of each gang of this revision that comes back under its name after a restart."""

    @abstractmethod
    def may_be_down(self, obj: Any) -> Mapping[str, int]:
        """By role, how many groups its controller takes down for a rollout."""

    @abstractmethod
    def count_groups(self, objects: Objects, obj: Any, revision: str | None) -> tuple[int, int]:
        """How many are ready, and how many updated. `revision` is the spec's, if that is known."""

    def own_versions(self, live: ServerObjects, obj: Any) -> Mapping[str, Json]:
        """Those that its controller keeps, by revision."""
        return {}

    def deployment_of(self, objects: Objects, obj: Any) -> Deployment | None:
        """The one that replaces its groups, if it has one. Pausing that stops it from giving up more of them."""
        return None

    def restore_version(self, api: Api, obj: Any, revision: str, version: Json) -> None:
        """Gives its controller back the copy that it needs to start a group of that revision."""
        return
