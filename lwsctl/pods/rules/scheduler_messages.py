"""Reads why a scheduler refused a pod, and ranks its reasons."""

import re
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from functools import lru_cache

from lwsctl.hardware.accelerators import Accelerators
from lwsctl.pods.verdict import Cause


class Filter(IntEnum):
    """Later beats earlier. From CORDON to CLAIMS this is the scheduler's own order of filters: a node is counted under
    the first that it fails, so the node that got furthest shows what still stands in the way.
    """

    UNKNOWN = auto()
    CONTROL_PLANE = auto()
    GANG = auto()
    CORDON = auto()
    TAINT = auto()
    NODE_AFFINITY = auto()
    PORTS = auto()
    RESOURCES = auto()
    VOLUMES = auto()
    POD_AFFINITY = auto()
    CLAIMS = auto()
    QUOTA = auto()


ANY_ACCELERATOR = "accelerators"
"""Stands for the resource when a scheduler speaks of GPUs without naming one."""

# The first pattern that is found in a reason classifies it. The last column is the resource that it implies.
_WORDINGS = [
    (re.compile(pattern, re.IGNORECASE), stage, resource)
    for pattern, stage, resource in (
        (
            r"taint \{(node-role\.kubernetes\.io/(master|control-?plane|etcd)|CriticalAddonsOnly)",
            Filter.CONTROL_PLANE,
            "",
        ),
        (r"were unschedulable|taint \{node\.kubernetes\.io/unschedulable|node\(s\) unschedulable", Filter.CORDON, ""),
        (r"untolerated taint|had taints?\b|didn't tolerate", Filter.TAINT, ""),
        (r"ElasticQuota|OverQuota|OverLimit|\bquota\b|queue .*(overused|capability)", Filter.QUOTA, ""),
        (
            r"sibling pods|gated pods|minAvailable|minCount|possibly be assigned|pod ?group|pgName|coscheduling",
            Filter.GANG,
            "",
        ),
        (r"rejection in (PostFilter|Unreserve)|resource gap|\bgang\b", Filter.GANG, ""),
        (r"allocate all claims|resource ?claim|device ?class", Filter.CLAIMS, ""),
        (r"too many pods|pod number exceeded", Filter.RESOURCES, "pods"),
        (
            r"enough (resources?: GPU|gpu cards)|CardInsufficient|NodeInsufficientDevice"
            r"|insufficient GPU|Max GPU resources",
            Filter.RESOURCES,
            ANY_ACCELERATOR,
        ),
        (r"enough resources?: CPU", Filter.RESOURCES, "cpu"),
        (r"enough resources?: memory", Filter.RESOURCES, "memory"),
        (r"\bInsufficient \S|resource fit failed|enough resources?\b", Filter.RESOURCES, ""),
        (r"persistent ?volume|\bvolume|\bPVC|free storage|available disk", Filter.VOLUMES, ""),
        (r"pods? (anti-)?affinity|topology spread", Filter.POD_AFFINITY, ""),
        (r"free ports", Filter.PORTS, ""),
        (r"node ?(selector|affinity)|satisfy plugin|requested (host|node )name", Filter.NODE_AFFINITY, ""),
    )
]
_HEADER = re.compile(r"(?:\d+/(\d{1,9})|all) nodes are (?:un)?available:?|no nodes with enough resources were found:")
# What follows these speaks of preempting pods or freeing claims, and may repeat filter reasons for other nodes.
_POST_FILTER = re.compile(r"preemption: |no new claims to deallocate|still not schedulable")
_BETWEEN_REASONS = re.compile(r"[,.;]\s+(?=\d+ |Insufficient )|\.,\s+|\.\s+(?=PodGroup)|\n")
_COUNTED = re.compile(r"(?:(\d{1,9}) )?(.*)", re.DOTALL)
_SHORT_RESOURCE = re.compile(r"\bInsufficient ([\w./-]*\w)")
# Users name their pods and claims as they like, so a word in a name must decide nothing.
_CHOSEN_NAME = re.compile(r'"[^"]*"|(?:(?<=[Pp]od )|(?<=[Pp]odGroup ))(?!anti-|affinity/)\S*[-/]\S*')
_TAINT_KEY = re.compile(r"taint \{([^:}]+)")
# The coscheduling plugin says this of a pod that is in no group.
_NO_GROUP = re.compile(r"can ?not find pod group")
# Since Kubernetes 1.35, taints go unnamed, and all that tells the control plane's from others is how many nodes have
# it.
_UNNAMED_TAINT = "untolerated taint(s)"
_CONTROL_PLANE_SIZES = (1, 3)
_MAX_MESSAGE = 20_000

_CAUSES = {
    Filter.UNKNOWN: Cause.UNSCHEDULABLE,
    Filter.CONTROL_PLANE: Cause.UNTOLERATED_TAINT,
    Filter.GANG: Cause.GANG_INCOMPLETE,
    Filter.CORDON: Cause.NODES_CORDONED,
    Filter.TAINT: Cause.UNTOLERATED_TAINT,
    Filter.NODE_AFFINITY: Cause.NODE_AFFINITY_MISMATCH,
    Filter.PORTS: Cause.PORT_CONFLICT,
    Filter.VOLUMES: Cause.VOLUME_UNBOUND,
    Filter.POD_AFFINITY: Cause.POD_AFFINITY_CONFLICT,
    Filter.CLAIMS: Cause.INSUFFICIENT_RESOURCE,
    Filter.QUOTA: Cause.QUOTA_EXCEEDED,
}
# Among resources that are equally short, the first of these causes wins.
_RESOURCE_CAUSES = (
    Cause.INSUFFICIENT_GPU,
    Cause.INSUFFICIENT_EPHEMERAL_STORAGE,
    Cause.INSUFFICIENT_MEMORY,
    Cause.INSUFFICIENT_CPU,
    Cause.INSUFFICIENT_RESOURCE,
)


@dataclass(frozen=True)
class Reason:
    """`nodes` is None for a reason that is not about particular nodes."""

    nodes: int | None
    text: str
    filter: Filter
    resource: str = ""

    def __str__(self) -> str:
        return self.text if self.nodes is None else f"{self.nodes} {self.text}"

    @property
    def taint_key(self) -> str | None:
        match = _TAINT_KEY.search(self.text)
        return match[1] if match else None


@dataclass(frozen=True)
class SchedulerMessage:
    """`reasons` holds all of them, those that decided the cause first."""

    cause: Cause
    resources: tuple[str, ...]
    reasons: tuple[Reason, ...]


@lru_cache(maxsize=256)
def read_scheduler_message(message: str, accelerators: Accelerators) -> SchedulerMessage:
    total, reasons = _parse(message[:_MAX_MESSAGE])
    if not reasons:
        return SchedulerMessage(Cause.UNSCHEDULABLE, (), ())
    # Prose that no pattern knows is a real obstacle, and says more than the routine taint of the control plane.
    unexplained = any(reason.filter is Filter.UNKNOWN and reason.nodes for reason in reasons)
    ranked = sorted(reasons, key=lambda reason: (-reason.filter, -(reason.nodes or 0)))
    short = [reason for reason in ranked if reason.filter is Filter.RESOURCES]
    # The nodes that have the resource are the tainted ones; those that are short of it never had any.
    guarding = [reason for reason in ranked if any(_guards(reason, other, accelerators) for other in short)]
    if guarding:
        cause, deciding = Cause.UNTOLERATED_TAINT, guarding
    elif ranked[0].filter is Filter.RESOURCES:
        elsewhere = sum(reason.nodes or 0 for reason in ranked if reason.filter is not Filter.RESOURCES)
        cause, deciding = _scarcest(short, total - elsewhere, accelerators)
    elif ranked[0].filter <= Filter.GANG and unexplained:
        cause, deciding = Cause.UNSCHEDULABLE, [reason for reason in ranked if reason.filter is Filter.UNKNOWN]
    else:
        cause, deciding = _CAUSES[ranked[0].filter], ranked[:1]
    resources = sorted({reason.resource for reason in deciding if reason.resource})
    return SchedulerMessage(
        cause, tuple(resources), (*deciding, *(reason for reason in ranked if reason not in deciding))
    )


def _guards(reason: Reason, short: Reason, accelerators: Accelerators) -> bool:
    if reason.filter is Filter.TAINT and _UNNAMED_TAINT in reason.text:
        return accelerators.includes(short.resource) and (reason.nodes or 0) > (short.nodes or 0)
    return reason.taint_key == short.resource


def _with_likely_taint(reason: Reason, reasons: list[Reason]) -> Reason:
    is_routine = _UNNAMED_TAINT in reason.text and reason.nodes in _CONTROL_PLANE_SIZES and len(reasons) > 1
    return replace(reason, filter=Filter.CONTROL_PLANE) if is_routine else reason


def _parse(message: str) -> tuple[int, list[Reason]]:
    filters = _POST_FILTER.split(message)[0]
    header = _HEADER.search(filters)
    parts = _BETWEEN_REASONS.split(filters[header.end() :]) if header else [filters]
    reasons = [_reason(text, counted=header is not None) for part in parts if (text := part.strip(" .,;\n"))]
    reasons = [_with_likely_taint(reason, reasons) for reason in reasons]
    # Volcano's summary stands before the header, and coscheduling's verdict after the preemption text.
    rest = _reason(
        _NO_GROUP.sub("", message[: header.start() if header else 0] + message[len(filters) :]), counted=False
    )
    if rest.filter is Filter.GANG and not any(reason.filter is Filter.GANG for reason in reasons):
        reasons.append(Reason(None, "its pod group is not ready", Filter.GANG))
    return int(header[1] or 0) if header else 0, reasons


def _reason(part: str, *, counted: bool) -> Reason:
    match = _COUNTED.fullmatch(part) if counted else None
    nodes, text = (int(match[1]), match[2]) if match and match[1] else (None, part)
    # Checked first, because the name of a resource can hold any word.
    if short := _SHORT_RESOURCE.match(text):
        return Reason(nodes, text, Filter.RESOURCES, short[1])
    wording = _CHOSEN_NAME.sub("", text)
    for pattern, stage, resource in _WORDINGS:
        if pattern.search(wording):
            named = _SHORT_RESOURCE.search(text) if stage is Filter.RESOURCES else None
            return Reason(nodes, text, stage, resource or (named[1] if named else ""))
    return Reason(nodes, text, Filter.UNKNOWN)


def _scarcest(short: list[Reason], candidates: int, accelerators: Accelerators) -> tuple[Cause, list[Reason]]:
    """`candidates` is the number of nodes that came as far as the resource filter."""
    causes = {reason: resource_cause(reason.resource, accelerators) for reason in short}
    most = max(reason.nodes or 0 for reason in short)
    pool = short
    if most < candidates:
        # Nothing is short everywhere, so some node has free accelerators and lacks something else.
        pool = [reason for reason in short if causes[reason] is not Cause.INSUFFICIENT_GPU] or short
        most = max(reason.nodes or 0 for reason in pool)
    tied = [reason for reason in pool if (reason.nodes or 0) == most]
    cause = min((causes[reason] for reason in tied), key=_RESOURCE_CAUSES.index)
    return cause, [reason for reason in tied if causes[reason] is cause]


def resource_cause(resource: str, accelerators: Accelerators) -> Cause:
    if resource == ANY_ACCELERATOR or accelerators.includes(resource):
        return Cause.INSUFFICIENT_GPU
    return {
        "cpu": Cause.INSUFFICIENT_CPU,
        "memory": Cause.INSUFFICIENT_MEMORY,
        "ephemeral-storage": Cause.INSUFFICIENT_EPHEMERAL_STORAGE,
    }.get(resource, Cause.INSUFFICIENT_RESOURCE)
