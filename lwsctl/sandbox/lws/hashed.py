"""What the stand-in does for `groupIdentity: Hash`, where a Deployment makes the leaders."""

from collections.abc import Callable

import msgspec

from lwsctl.kube.client import Api
from lwsctl.kube.decoding import converted
from lwsctl.kube.patches import difference
from lwsctl.kube.resources import DEPLOYMENTS, PODS, Resource
from lwsctl.kube.types.meta import Json, meta_of
from lwsctl.kube.types.pod import Pod
from lwsctl.owners.lws import HASH, LEADER_WORKER_SETS
from lwsctl.owners.lws_labels import GROUP_READY, LWS_GROUP_IDENTITY, LWS_REVISION
from lwsctl.sandbox import shapes

RAW_DEPLOYMENTS: Resource[Json] = DEPLOYMENTS.decoded_as(dict)


def sync_deployment(
    api: Api, raw: Json, revision: str, present: Json | None, forget_others: Callable[[Json, str], None]
) -> None:
    """As the real one does, it deletes the old revisions as soon as the template changes."""
    lws, like = converted(raw, LEADER_WORKER_SETS), shapes.leader_statefulset(raw, revision)
    spec, pace = {name: like["spec"][name] for name in ("replicas", "selector", "template")}, lws.rolling_update
    spec["template"]["metadata"]["annotations"][LWS_GROUP_IDENTITY] = HASH
    if lws.spec.leader_worker_template.size > 1:
        spec["template"]["spec"] = spec["template"]["spec"] | {"readinessGates": [{"conditionType": GROUP_READY}]}
    if present is None:
        spec["strategy"] = {"rollingUpdate": {"maxSurge": pace.max_surge, "maxUnavailable": pace.max_unavailable}}
        api.create(RAW_DEPLOYMENTS, {"metadata": like["metadata"], "spec": spec})
        return
    if meta_of(present).labels[LWS_REVISION] != revision:
        changes = {"template": difference(present["spec"]["template"], spec["template"])}
        api.patch(RAW_DEPLOYMENTS, present, {"metadata": {"labels": {LWS_REVISION: revision}}, "spec": changes})
        forget_others(raw, revision)
    if present["spec"]["replicas"] != spec["replicas"]:
        api.patch(RAW_DEPLOYMENTS, present, {"spec": {"replicas": spec["replicas"]}})
    counts = {name: present.get("status", {}).get(name, 0) for name in ("replicas", "readyReplicas", "updatedReplicas")}
    if (status := counts | {"observedGeneration": lws.metadata.generation}) != raw.get("status"):
        api.patch(shapes.LEADER_WORKER_SETS, raw, {"status": status}, subresource="status")


def report_group_ready(api: Api, leader: Pod, workers: Json) -> None:
    status = str(workers.get("status", {}).get("availableReplicas") == workers["spec"]["replicas"])
    if (before := leader.condition(GROUP_READY)) is None or before.status != status:
        others = [
            msgspec.to_builtins(condition) for condition in leader.status.conditions if condition.type != GROUP_READY
        ]
        conditions = [*others, {"type": GROUP_READY, "status": status}]
        api.patch(PODS, leader, {"status": {"conditions": conditions}}, subresource="status", if_unchanged=True)
