"""A gang's plan, as it is stored on one of its pods, and the patches that hold a pod to it."""

from collections.abc import Collection, Mapping
from contextlib import suppress

import msgspec

from lwsctl.gangs import keys
from lwsctl.kube.decoding import UNDECODABLE
from lwsctl.kube.types.meta import Json, Slim
from lwsctl.kube.types.pod import Pod
from lwsctl.kube.types.scheduling import NodeAffinity, NodeRequirement, NodeTerm, NodeTerms, PreferredNodeTerm
from lwsctl.workloads.model import Gang

PLAN_VERSION = 1
MOST_MEMBERS = 2048
"""A plan for so many fits in a pod's annotations."""

_NAME_FIELD = "metadata.name"
_MOST_AVOIDED = 64


class GangPlan(Slim, frozen=True):
    """A node for each rank. Unless they are `pinned`, that only counts room, and pods are held to the `domain`."""

    version: int
    nodes: dict[int, str]
    domain: dict[str, str]
    pinned: bool


def stored_plan(gang: Gang) -> tuple[Pod, GangPlan] | None:
    """With the pod that carries it."""
    for pod in gang.pods.values():
        if (text := pod.metadata.annotations.get(keys.PLAN)) and pod.active:
            with suppress(*UNDECODABLE):
                if (plan := msgspec.json.decode(text, type=GangPlan)).version == PLAN_VERSION:
                    return pod, plan
    return None


def plan_patch(plan: GangPlan | None) -> Json:
    return {"metadata": {"annotations": {keys.PLAN: None if plan is None else msgspec.json.encode(plan).decode()}}}


def pinned_node(pod: Pod) -> str | None:
    required = pod.spec.affinity.node_affinity.required if pod.spec.affinity else None
    fields = (each for term in (required.node_selector_terms[:1] if required else ()) for each in term.match_fields)
    return next((each.values[0] for each in fields if each.operator == "In" and each.values), None)


def narrowing(
    pod: Pod, *, node: str | None = None, domain: Mapping[str, str] | None = None, avoid: Collection[str] = ()
) -> Json:
    """A patch of a gated pod's spec that keeps all that it has. The server allows no more than additions."""
    present = pod.spec.affinity.node_affinity if pod.spec.affinity else NodeAffinity()
    required = None
    preferred: tuple[PreferredNodeTerm, ...] = ()
    if node:
        # By name, since the hostname label can differ. Terms are alternatives, so each one gets it.
        pin = NodeRequirement(_NAME_FIELD, "In", (node,))
        terms = present.required.node_selector_terms if present.required else (NodeTerm(),)
        required = NodeTerms(tuple(NodeTerm(term.match_expressions, (*term.match_fields, pin)) for term in terms))
    elif avoid:
        # A requirement on a field takes one value.
        elsewhere = tuple(NodeRequirement(_NAME_FIELD, "NotIn", (name,)) for name in sorted(avoid)[:_MOST_AVOIDED])
        preferred = (*present.preferred, PreferredNodeTerm(100, NodeTerm(match_fields=elsewhere)))
    patch: Json = (
        {"affinity": {"nodeAffinity": msgspec.to_builtins(NodeAffinity(required, preferred))}} if node or avoid else {}
    )
    return patch | ({"nodeSelector": dict(domain)} if domain and not node else {})
