"""An Indexed Job whose pods run together is one gang, named `NAME.job`. Any other Job's pods are lone."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.inputs.text import whole_number
from lwsctl.kube.resources import PODS
from lwsctl.kube.types.meta import Condition, Object, ObjectMeta, find_condition
from lwsctl.kube.types.pod import Pod
from lwsctl.owners.jobs import COMPLETION_INDEX, INDEX_FAILURES, JOB_UID, JOBS, Job, JobSpec
from lwsctl.wording import counted
from lwsctl.workloads.lone import lone_gang, lone_name, lone_pod
from lwsctl.workloads.model import Gang, GangPhase, GangShape, Problem, Workload
from lwsctl.workloads.objects import Objects
from lwsctl.workloads.owner import ObjectOwner

_SUFFIX = ".job"
_ENDINGS = {"Complete": GangPhase.SUCCEEDED, "Completed": GangPhase.SUCCEEDED, "Failed": GangPhase.FAILED}


def phase_of(
    meta: ObjectMeta, conditions: tuple[Condition, ...], *, suspend: bool
) -> tuple[GangPhase, datetime | None]:
    """With since when, for a Job or whatever tells its state in the same way."""
    since = {condition.type: condition.last_transition_time for condition in conditions if condition.status == "True"}
    for ending, phase in _ENDINGS.items():
        if ending in since:
            return phase, since[ending]
    if meta.terminating:
        return GangPhase.DELETING, None
    if suspend:
        return GangPhase.SUSPENDED, since.get("Suspended")
    resumed = find_condition(conditions, "Suspended")
    return GangPhase.ACTIVE, resumed.last_transition_time if resumed else None


def why_given_up(job: Job) -> Problem | None:
    failed = find_condition(job.status.conditions, "Failed")
    if failed is None or failed.status != "True":
        return None
    if failed.reason == "DeadlineExceeded":
        return Problem("DeadlineExceeded", "it ran past its activeDeadlineSeconds", "Raise that, and submit it again.")
    if failed.reason != "BackoffLimitExceeded":
        return Problem("ExitedWithError", f"its Job failed ({failed.reason})")
    limit, size = job.spec.backoff_limit, job.spec.size
    if not limit:
        return Problem("ExitedWithError", "its backoffLimit is 0")
    retries = "its one retry" if limit == 1 else f"all {limit} retries"
    return Problem(
        "ExitedWithError",
        f"it has used {retries}",
        hint=f"To outlast a crash, its backoffLimit must be at least {size}." if limit < size else "",
        if_one_crash=f"one crash used {retries}, since each of {size} ranks counts",
    )


def why_fragile(spec: JobSpec) -> str | None:
    """Each rank that follows the first into failure spends a retry."""
    if not spec.runs_together or spec.pod_failure_policy or spec.backoff_limit >= spec.size:
        return None
    return f"its backoffLimit of {spec.backoff_limit} is below its {counted(spec.size, 'rank')}"


def completion_index(pod: Pod) -> int | None:
    meta = pod.metadata
    return whole_number(meta.labels.get(COMPLETION_INDEX) or meta.annotations.get(COMPLETION_INDEX))


class Jobs(ObjectOwner):
    kind = Kind("job", "jobs")
    resource = JOBS
    member_label = COMPLETION_INDEX

    def read_workload(self, obj: Job) -> Workload | None:
        meta, spec = obj.metadata, obj.spec
        if meta.controller and meta.controller.kind in ("JobSet", "MPIJob"):
            return None
        gangs, size = (1, spec.size) if spec.runs_together else (min(spec.parallelism, spec.size), 1)
        return Workload(
            target=TargetName(self.kind, meta.name),
            metadata=meta,
            reference=JOBS.reference(obj),
            shape=GangShape(gangs, size, spec.template, spec.template),
            fragility=why_fragile(spec),
        )

    def read_gang(self, objects: Objects, namespace: str, name: str, *, with_pods: bool) -> Gang | None:
        if pod := lone_pod(objects, namespace, name):
            return self._shard(objects, pod)
        job = objects.get(JOBS, namespace, name.removesuffix(_SUFFIX)) if name.endswith(_SUFFIX) else None
        workload = self.read_workload(job) if job and job.spec.runs_together else None
        if job is None or workload is None:
            return None
        phase, since = phase_of(job.metadata, job.status.conditions, suspend=job.spec.suspend)
        gang = Gang(
            namespace=namespace,
            name=name,
            slot=name,
            attempt=job.metadata.uid,
            size=job.spec.size,
            owner=workload.reference,
            workload_name=workload.target,
            workload_reference=workload.reference,
            workload=workload,
            opted_in=workload.opts_in,
            phase=phase,
            phase_since=since,
            born=job.metadata.creation_timestamp,
            problems=list(filter(None, [why_given_up(job)])),
        )
        ranked = ((completion_index(pod), pod) for pod in (_pods_of(job, objects) if with_pods else ()))
        return gang.with_pods((rank, pod) for rank, pod in ranked if rank is not None and rank < gang.size)

    def _shard(self, objects: Objects, pod: Pod) -> Gang | None:
        if (job_name := self.workload_of(pod)) is None:
            return None
        job = objects.get(JOBS, pod.metadata.namespace, job_name)
        index = completion_index(pod)
        workload = self.read_workload(job) if job else None
        return lone_gang(pod, TargetName(self.kind, job_name), workload, place="" if index is None else str(index))

    def gangs_of(self, obj: Object, objects: Objects) -> Iterable[str]:
        return (obj.metadata.name + _SUFFIX,) if isinstance(obj, Job) and obj.spec.runs_together else ()

    def gang_names(self, objects: Objects, namespace: str, workload_name: str) -> Iterable[str]:
        job = objects.get(JOBS, namespace, workload_name)
        if job is None or job.spec.runs_together:
            return (workload_name + _SUFFIX,)
        return filter(None, map(lone_name, _pods_of(job, objects)))

    def gang_of(self, pod: Pod) -> str | None:
        if (job_name := self.workload_of(pod)) is None:
            return None
        return lone_name(pod) if self.rank_of(pod) is None else job_name + _SUFFIX

    def gang_among(self, objects: Objects, pod: Pod) -> str | None:
        job = objects.get(JOBS, pod.metadata.namespace, self.workload_of(pod) or "")
        return lone_name(pod) if job and not job.spec.runs_together else self.gang_of(pod)

    def workload_of(self, obj: Object) -> str | None:
        owner = obj.metadata.controller
        return owner.name if owner and (owner.api_version, owner.kind) == (JOBS.api_version, JOBS.kind) else None

    def rank_of(self, pod: Pod) -> int | None:
        return None if INDEX_FAILURES in pod.metadata.annotations else completion_index(pod)


def _pods_of(job: Job, objects: Objects) -> Sequence[Pod]:
    return objects.owned_by(PODS, job.metadata, {JOB_UID: job.metadata.uid})
