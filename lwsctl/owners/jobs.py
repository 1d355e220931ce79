"""The parts of a Job that lwsctl reads."""

from lwsctl.kube.resources import Resource
from lwsctl.kube.types.meta import Condition, Object, Slim
from lwsctl.kube.types.pod import PodTemplate, Present

JOB_NAME = "batch.kubernetes.io/job-name"
JOB_UID = "batch.kubernetes.io/controller-uid"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"  # only under backoffLimitPerIndex


class JobSpec(Slim, frozen=True):
    parallelism: int = 1
    completions: int | None = None
    completion_mode: str = "NonIndexed"
    backoff_limit: int = 6
    backoff_limit_per_index: int | None = None
    pod_failure_policy: Present | None = None
    suspend: bool = False
    template: PodTemplate = PodTemplate()

    @property
    def size(self) -> int:
        return self.parallelism if self.completions is None else self.completions

    @property
    def runs_together(self) -> bool:
        """Otherwise its pods are shards, which need not run at the same time or fail with each other."""
        is_indexed = self.completion_mode == "Indexed"
        return is_indexed and self.backoff_limit_per_index is None and self.parallelism >= self.size


class JobStatus(Slim, frozen=True):
    conditions: tuple[Condition, ...] = ()


class Job(Object, frozen=True):
    spec: JobSpec = JobSpec()
    status: JobStatus = JobStatus()


JOBS = Resource("batch/v1", "jobs", "Job", Job)
