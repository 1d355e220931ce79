"""The real JobSet controller, for those who name one with LWSCTL_REAL_JOBSET=PROGRAM:CONFIG_FOLDER."""

import os
from pathlib import Path

import pytest
import yaml

from lwsctl.kube.errors import NotFound, ServerError
from lwsctl.sandbox import shapes
from lwsctl.sandbox.lws.real import start_operator
from lwsctl.workloads.jobsets import JOB_SETS, JOBSET_NAME
from tests.support.waiting import eventually

_SETTING = os.environ.get("LWSCTL_REAL_JOBSET")
has_jobset = bool(_SETTING)
needs_jobset = pytest.mark.skipif(not has_jobset, reason="LWSCTL_REAL_JOBSET names no JobSet controller")


def start_jobset(sandbox):
    if not _SETTING:
        return
    program, config = map(Path, _SETTING.split(os.pathsep))
    (crd,) = (config / "components/crd/bases").glob("*.yaml")
    sandbox.install_crd(yaml.load(crd.read_bytes(), yaml.CSafeLoader))
    webhooks = config / "components/webhook/manifests.yaml"
    plane, processes = sandbox.control_plane, sandbox._processes
    start_operator(program, "config.jobset.x-k8s.io/v1alpha1", webhooks, JOBSET_NAME, plane, processes, sandbox.client)

    def answers():
        processes.check()
        try:
            return sandbox.client.dry_run().create(JOB_SETS, jobset("default", "probe", 1, shapes.pod_template()))
        except (ServerError, NotFound):
            return None

    eventually(answers)


def indexed_job_spec(size, template, **spec):
    template = template | {"spec": {"restartPolicy": "Never"} | template["spec"]}
    return {"completionMode": "Indexed", "completions": size, "parallelism": size, "template": template, **spec}


def jobset(namespace, name, size, template, *, restarts=0, annotations=None):
    role = {"name": "node", "template": {"spec": indexed_job_spec(size, template, backoffLimit=0)}}
    return {
        "metadata": {"name": name, "namespace": namespace, "annotations": annotations or {}},
        "spec": {"replicatedJobs": [role], "failurePolicy": {"maxRestarts": restarts}},
    }
