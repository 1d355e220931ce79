"""A gang's plan, as it is stored on one of its pods, and the patches that hold a pod to it."""

from collections.abc import Collection, Mapping

import msgspec

from lwsctl.gangs import keys
from lwsctl.kube.stored import as_stored, read_stored
from lwsctl.kube.types.meta import LONG_AGO, Json, Slim, Time
from lwsctl.kube.types.pod import Pod
from lwsctl.kube.types.scheduling import NodeAffinity, NodeRequirement, NodeTerm, NodeTerms, PreferredNodeTerm
from lwsctl.workloads.model import Gang

PLAN_VERSION = 1
MOST_MEMBERS = 2048
"""A plan for so many fits in a pod's annotations."""

HOSTNAME = "kubernetes.io/hostname"

_NAME_FIELD = "metadata.name"
_MOST_AVOIDED = 64
_HEAVIEST = 100


class GangPlan(Slim, frozen=True, omit_defaults=True):
    """The `nodes` promised, by rank. Unless they are `pinned`, they only count room, and pods are held to the `domain`.

    At the `deadline`, the pods of the ranks that it `placed` give their nodes back. There is none while a leader that
    goes first is starting.
    """

    version: int
    nodes: dict[int, str]
    domain: dict[str, str]
    pinned: bool
    placed: tuple[int, ...] | None = None
    deadline: Time | None = None


def stored_plan(gang: Gang) -> tuple[Pod, GangPlan] | None:
    """With the pod that carries it."""
    for pod in gang.pods.values():
        plan = read_stored(pod.metadata.annotations.get(keys.PLAN), GangPlan)
        if plan and plan.version == PLAN_VERSION and pod.active:
            return pod, plan if plan.placed is not None else _with_placed_ranks(plan, gang, pod)
    return None


def _with_placed_ranks(plan: GangPlan, gang: Gang, plan_holder: Pod) -> GangPlan:
    """Release 0.1 stored none, and could list members that were already running. Those are older than its holder."""
    planned_at = plan_holder.metadata.creation_timestamp or LONG_AGO

    def was_running(pod: Pod | None) -> bool:
        return (
            pod is not None and bool(pod.spec.node_name) and (pod.metadata.creation_timestamp or LONG_AGO) < planned_at
        )

    return msgspec.structs.replace(
        plan, placed=tuple(rank for rank in plan.nodes if not was_running(gang.pods.get(rank)))
    )


def plan_patch(plan: GangPlan | None) -> Json:
    return {"metadata": {"annotations": {keys.PLAN: None if plan is None else as_stored(plan)}}}


def pinned_node(pod: Pod) -> str | None:
    required = pod.spec.affinity.node_affinity.required if pod.spec.affinity else None
    fields = (
        node_requirement
        for term in (required.node_selector_terms[:1] if required else ())
        for node_requirement in term.match_fields
    )
    return next(
        (
            node_requirement.values[0]
            for node_requirement in fields
            if node_requirement.operator == "In" and node_requirement.values
        ),
        None,
    )


def narrowing(
    pod: Pod, *, node: str | None = None, domain: Mapping[str, str] | None = None, avoid: Collection[str] = ()
) -> Json:
    """A patch of a gated pod's spec that keeps all that it has. The server allows no more than additions.

    `node` is a name, and `avoid` has values of the HOSTNAME label.
    """
    present = pod.spec.affinity.node_affinity if pod.spec.affinity else NodeAffinity()
    required = None
    preferred: tuple[PreferredNodeTerm, ...] = ()
    if node:
        # By name, since the hostname label can differ. Terms are alternatives, so each one gets it.
        pin = NodeRequirement(_NAME_FIELD, "In", (node,))
        terms = present.required.node_selector_terms if present.required else (NodeTerm(),)
        required = NodeTerms(tuple(NodeTerm(term.match_expressions, (*term.match_fields, pin)) for term in terms))
    elif avoid:
        # Karpenter reads only the heaviest preference, which must stay the user's own, and knows no matchFields.
        weight = max(1, max((term.weight - 1 for term in present.preferred), default=_HEAVIEST))
        elsewhere = NodeRequirement(HOSTNAME, "NotIn", tuple(sorted(avoid)[:_MOST_AVOIDED]))
        preferred = (*present.preferred, PreferredNodeTerm(weight, NodeTerm((elsewhere,))))
    patch: Json = (
        {"affinity": {"nodeAffinity": msgspec.to_builtins(NodeAffinity(required, preferred))}} if node or avoid else {}
    )
    return patch | ({"nodeSelector": dict(domain)} if domain and not node else {})
