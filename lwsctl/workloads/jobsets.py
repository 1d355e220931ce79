"""A JobSet is one gang, named `NAME.jobset`. Its ranks go by role, then by Job, then by index."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from lwsctl.errors import InputError
from lwsctl.inputs.documents import mappings_in
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.inputs.text import whole_number
from lwsctl.kube.resources import PODS, Resource
from lwsctl.kube.types.meta import Condition, Json, Object, ObjectMeta, Slim, find_condition
from lwsctl.kube.types.pod import Pod, Present
from lwsctl.owners.jobs import JOBS, Job, JobSpec, JobStatus
from lwsctl.runtime.store import by_owner_uid
from lwsctl.workloads.jobs import completion_index, phase_of, why_fragile, why_given_up
from lwsctl.workloads.model import Gang, GangPhase, GangShape, Problem, Workload
from lwsctl.workloads.objects import Objects
from lwsctl.workloads.owner import Deletion, Editable, Restartable

JOBSET_NAME = "jobset.sigs.k8s.io/jobset-name"
_UID = "jobset.sigs.k8s.io/jobset-uid"
JOBSET_ROLE = "jobset.sigs.k8s.io/replicatedjob-name"
_JOB_INDEX = "jobset.sigs.k8s.io/job-index"

_SUFFIX = ".jobset"
# Kubeflow Trainer's names.
_INITIALIZERS = ("dataset-initializer", "model-initializer")
_LAUNCHER = "launcher"


class JobTemplate(Slim, frozen=True):
    spec: JobSpec = JobSpec()


class ReplicatedJob(Slim, frozen=True):
    name: str = ""
    replicas: int = 1
    template: JobTemplate = JobTemplate()


class FailurePolicy(Slim, frozen=True):
    max_restarts: int = 0
    rules: tuple[Present, ...] = ()


class JobSetSpec(Slim, frozen=True):
    replicated_jobs: tuple[ReplicatedJob, ...] = ()
    failure_policy: FailurePolicy = FailurePolicy()
    suspend: bool = False

    @property
    def roles(self) -> list[ReplicatedJob]:
        """In the order of their ranks. A launcher is none of MPI's, so it comes last."""
        members = (role for role in self.replicated_jobs if role.name not in _INITIALIZERS and role.replicas)
        return sorted(members, key=lambda role: role.name == _LAUNCHER)

    @property
    def may_restart(self) -> bool:
        return bool(self.failure_policy.max_restarts or self.failure_policy.rules)


class JobSet(Object, frozen=True):
    spec: JobSetSpec = JobSetSpec()
    status: JobStatus = JobStatus()


JOB_SETS = Resource("jobset.x-k8s.io/v1alpha2", "jobsets", "JobSet", JobSet)


class JobSets(Restartable, Editable):
    kind = Kind("jobset", "jobsets", "js")
    resource = JOB_SETS
    parts = (JOBS,)
    member_label = JOBSET_NAME

    def read_workload(self, obj: JobSet) -> Workload | None:
        if not (roles := obj.spec.roles):
            return None
        largest = max(roles, key=_size_of)
        first, rest = roles[0].template.spec.template, largest.template.spec.template
        return Workload(
            target=TargetName(self.kind, obj.metadata.name),
            metadata=obj.metadata,
            reference=JOB_SETS.reference(obj),
            shape=GangShape(1, sum(map(_size_of, roles)), first, rest),
            selector=f"{JOBSET_NAME}={obj.metadata.name}",
            fragility=None if obj.spec.may_restart else _why_fragile(largest),
        )

    def read_gang(self, objects: Objects, namespace: str, name: str, *, with_pods: bool) -> Gang | None:
        jobset = objects.get(JOB_SETS, namespace, name.removesuffix(_SUFFIX)) if name.endswith(_SUFFIX) else None
        workload = self.read_workload(jobset) if jobset else None
        if jobset is None or workload is None:
            return None
        meta, size = jobset.metadata, workload.shape.size
        phase, since = phase_of(meta, jobset.status.conditions, suspend=jobset.spec.suspend)
        gang = Gang(
            namespace=namespace,
            name=name,
            slot=name,
            attempt=meta.uid,  # its attempts overlap, so the pods' own times tell them apart
            size=size,
            owner=workload.reference,
            workload_name=workload.target,
            workload_reference=workload.reference,
            workload=workload,
            selector=workload.selector,
            opted_in=workload.opts_in,
            phase=phase,
            phase_since=since,
            born=meta.creation_timestamp,
            launcher_rank=size - 1 if size > 1 and jobset.spec.roles[-1].name == _LAUNCHER else None,
        )
        return _with_members(gang, jobset, objects) if with_pods else gang

    def gangs_of(self, obj: Object, objects: Objects) -> Iterable[str]:
        return (obj.metadata.name + _SUFFIX,) if isinstance(obj, JobSet) else ()

    def gang_of(self, pod: Pod) -> str | None:
        name = self.workload_of(pod)
        return name + _SUFFIX if name and pod.metadata.labels.get(JOBSET_ROLE) not in _INITIALIZERS else None

    def workload_of(self, obj: Object) -> str | None:
        return obj.metadata.labels.get(JOBSET_NAME)

    def rank_of(self, pod: Pod) -> int | None:
        """Within its own Job."""
        return completion_index(pod)

    def to_restart(self, gang: Gang, objects: Objects) -> list[Deletion]:
        """Deleting a pod would spend one of its restarts, and deleting a Job spends none."""
        if gang.workload is None or gang.phase.is_at_rest:
            raise InputError(f"{gang.workload_name} is {gang.phase}, so JobSet would make no new pods")
        jobs = _standing_jobs(gang.workload.metadata, objects)
        return [
            Deletion(JOBS, job, "Foreground")
            for job in jobs
            if job.metadata.labels.get(JOBSET_ROLE) not in _INITIALIZERS
        ]

    def templates_in(self, spec: Json) -> list[Json]:
        roles = spec.get("replicatedJobs")
        jobs = [job for role in roles for job in mappings_in(role, "template")] if isinstance(roles, list) else []
        return [
            template
            for job in jobs
            for job_spec in mappings_in(job, "spec")
            for template in mappings_in(job_spec, "template")
        ]


def _size_of(role: ReplicatedJob) -> int:
    return role.replicas * role.template.spec.size


def _why_fragile(role: ReplicatedJob) -> str:
    why = why_fragile(replace(role.template.spec, completion_mode="Indexed"))
    return f"it has no failurePolicy, and {why}" if why else "it has no failurePolicy, so one failed Job ends it"


def _standing_jobs(jobset: ObjectMeta, objects: Objects) -> list[Job]:
    return [job for job in objects.owned_by(JOBS, jobset, {JOBSET_NAME: jobset.name}) if not job.metadata.terminating]


def _with_members(gang: Gang, jobset: JobSet, objects: Objects) -> Gang:
    """The pods of an earlier attempt's Jobs may run on for a while, beside the new ones."""
    meta = jobset.metadata
    jobs = _standing_jobs(meta, objects)
    job_uids = {job.metadata.uid for job in jobs}
    current: list[tuple[int, Pod]] = []
    earlier: list[tuple[int, Pod]] = []
    for rank, pod in _ranked(jobset, objects.labelled(PODS, meta.namespace, JOBSET_NAME, meta.name)):
        is_current = not job_uids.isdisjoint(by_owner_uid(pod)) or not objects.has_all(JOBS)
        (current if is_current else earlier).append((rank, pod))
    gang = gang.with_pods(current)
    problems = [_why_given_up(jobset, jobs)] if gang.phase is GangPhase.FAILED else []
    return replace(gang, former=[*gang.former, *earlier], problems=problems)


def _ranked(jobset: JobSet, pods: Sequence[Pod]) -> Iterator[tuple[int, Pod]]:
    places, first_rank = {}, 0
    for role in jobset.spec.roles:
        places[role.name] = (first_rank, role)
        first_rank += _size_of(role)
    for pod in pods:
        labels = pod.metadata.labels
        if labels.get(JOBSET_ROLE) in places and labels.get(_UID, jobset.metadata.uid) == jobset.metadata.uid:
            first_rank, role = places[labels[JOBSET_ROLE]]
            job_index = whole_number(labels.get(_JOB_INDEX)) or 0
            offset = job_index * role.template.spec.size + (completion_index(pod) or 0)
            if offset < _size_of(role):
                yield first_rank + offset, pod


def _why_given_up(jobset: JobSet, jobs: Sequence[Job]) -> Problem:
    failed = find_condition(jobset.status.conditions, "Failed") or Condition()
    most = jobset.spec.failure_policy.max_restarts
    if failed.reason == "ReachedMaxRestarts" and most:
        return Problem("ExitedWithError", f"it has used up maxRestarts ({most})")
    problem = next(filter(None, map(why_given_up, jobs)), Problem("ExitedWithError", f"it failed ({failed.reason})"))
    if jobset.spec.may_restart:
        return problem
    return problem._replace(hint="With failurePolicy.maxRestarts and backoffLimit: 0, it would restart whole.")
