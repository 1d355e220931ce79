"""The kinds of owner that lwsctl knows, and what can be asked of them all without looking anything up."""

from typing import Any, TypeVar

from lwsctl.errors import InputError
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.kube.resources import Resource
from lwsctl.kube.types.meta import Object
from lwsctl.kube.types.pod import Pod
from lwsctl.workloads.by_labels import LABELLED_OWNERS
from lwsctl.workloads.disaggregated import DisaggregatedSets
from lwsctl.workloads.jobs import Jobs
from lwsctl.workloads.jobsets import JobSets
from lwsctl.workloads.lone import Deployments, OtherPods, is_lone
from lwsctl.workloads.lws import LeaderWorkerSets
from lwsctl.workloads.model import Workload
from lwsctl.workloads.owner import ObjectOwner, Owner, Placeable, Restartable
from lwsctl.workloads.statefulsets import StatefulSets

AnOwner = TypeVar("AnOwner", bound=Owner)

# The first to claim a pod or a gang has it, so one that builds on another comes before it.
OWNERS: list[Owner] = [
    DisaggregatedSets(),
    LeaderWorkerSets(),
    StatefulSets(),
    *LABELLED_OWNERS,
    JobSets(),
    Jobs(),
    Deployments(),
    OtherPods(),
]


def owners_that_are(ability: type[AnOwner]) -> list[AnOwner]:
    """In the order in which they are shown. A bare name is of the first, so that is the commonest."""
    able = [owner for owner in OWNERS if isinstance(owner, ability)]
    return sorted(able, key=lambda owner: owner.kind is not Kind.LWS)


def kind_names(ability: type[Owner] = Owner) -> list[Kind]:
    return [owner.kind for owner in owners_that_are(ability)]


def owner_named(kind: str) -> Owner | None:
    return next((owner for owner in OWNERS if owner.kind == kind), None)


def able_owner(workload: TargetName, ability: type[AnOwner], action: str) -> AnOwner:
    """Raises InputError if lwsctl cannot do that for the workload's kind."""
    owner = owner_named(workload.kind)
    if not isinstance(owner, ability):
        raise InputError(f"lwsctl cannot {action} {workload}: it does that for {', '.join(kind_names(ability))}")
    return owner


def owner_of_object(obj: Object) -> ObjectOwner | None:
    """If the object is a workload."""
    read = (owner for owner in OWNERS if isinstance(owner, ObjectOwner))
    return next((owner for owner in read if isinstance(obj, owner.resource.view)), None)


def split_workload(workload: str) -> tuple[Owner | None, str]:
    """The owner, if it is known, and the name of a workload that is written as `KIND/NAME`."""
    kind, _, name = workload.partition("/")
    return owner_named(kind), name


def member_selectors() -> tuple[str, ...]:
    """Label selectors that between them match every pod that may have peers, each pod once, and then all the rest."""
    labels = list(dict.fromkeys(owner.member_label for owner in OWNERS if owner.member_label))
    of_members = (",".join([label, *(f"!{earlier}" for earlier in labels[:at])]) for at, label in enumerate(labels))
    return *of_members, ",".join(f"!{label}" for label in labels)


def owner_resources(ability: type[Owner] = Owner) -> list[Resource[Any]]:
    """All that gangs are assembled from, apart from pods."""
    able = (owner for owner in OWNERS if isinstance(owner, ability) and isinstance(owner, ObjectOwner))
    return list(dict.fromkeys(resource for owner in able for resource in (*owner.parts, owner.resource)))


def essential_resources() -> list[Resource[Any]]:
    """Those that every cluster has, and without which no pod may be held or let through."""
    return [resource for resource in owner_resources(Placeable) if not resource.is_custom]


def relevant_fields_of(obj: Object) -> object:
    owner = owner_of_object(obj)
    return owner.relevant_fields(obj) if owner else obj


def gang_name_of(pod: Pod, ability: type[Owner] = Owner) -> str | None:
    """The gang that a pod says it is in. It takes a GangFinder to tell whether that is still so."""
    for owner in OWNERS:
        if name := owner.gang_of(pod):
            return name if isinstance(owner, ability) else None
    return None


def workload_of(obj: Object) -> TargetName | None:
    """That which a pod, or something that is made on the way to one, says it belongs to."""
    for owner in OWNERS:
        if name := owner.workload_of(obj):
            return TargetName(owner.kind, name)
    return None


def claimed_place(pod: Pod) -> tuple[str | None, int | None]:
    """The gang and the rank, as far as the pod alone can tell."""
    for owner in OWNERS:
        if name := owner.gang_of(pod):
            rank = owner.rank_of(pod)
            return (None, None) if rank is None else (name, rank)
    return None, None


def workload_in(obj: Object) -> Workload | None:
    """None unless the object is a workload, and no part of another."""
    owner = owner_of_object(obj)
    workload = owner.read_workload(obj) if owner else None
    return workload if workload and workload.part_of is None else None


def kinds_in_words(ability: type[ObjectOwner]) -> str:
    """As a manifest names them."""
    *others, last = (owner.resource.kind for owner in owners_that_are(ability))
    return f"{', '.join(others)} or {last}"


def may_be_lone(target: TargetName) -> bool:
    """Whether it takes more than the `member_selectors` to find its pods."""
    if target.kind is Kind.GANG:
        return is_lone(target.name)
    return not isinstance(owner_named(target.kind), Restartable)
