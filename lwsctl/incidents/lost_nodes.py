"""A gang's peers may crash before Kubernetes marks a dead node, so their verdict is revised then. It is pure."""

from datetime import timedelta

from msgspec.structs import replace

from lwsctl.incidents.model import Culprit, Report, WholeReport
from lwsctl.kube.types.node import Node
from lwsctl.pods.rules.removal import FENCE_HINT
from lwsctl.pods.verdict import Cause
from lwsctl.runtime.store import Lister

# Kubernetes waits 50 s for a node, and some clusters have it wait longer.
_NOTICED_WITHIN = timedelta(minutes=5)


def silent_nodes_behind(report: Report, nodes: Lister[Node]) -> dict[str, Node]:
    """Those of its members' that may be the true cause. Its outage may seem over, since their pods still look ready."""
    if not report.shows_only_victims:
        return {}
    found = filter(None, (nodes.get("", name) for name in report.nodes))
    return {
        node.name: node
        for node in found
        if node.silent_since and report.last_seen >= node.silent_since - _NOTICED_WITHIN
    }


def as_node_lost(report: WholeReport, silent: dict[str, Node]) -> WholeReport | None:
    """With the repeats since the node may have died. None if its members there were heard from after the crash."""
    unheard = (member for member in report.members if member.node in silent and member.exit_code is None)
    if (lost := min(unheard, key=lambda member: member.rank, default=None)) is None:
        return None
    marked_at = silent[lost.node or ""].silent_since or report.last_seen
    recent = tuple(moment for moment in report.recent if moment >= marked_at - _NOTICED_WITHIN) or (report.last_seen,)
    return replace(
        report,
        cause=Cause.NODE_LOST.value,
        signature=None,
        exception=None,
        culprit=Culprit(lost.rank, lost.pod, node=lost.node),
        hint=FENCE_HINT.format(node=lost.node),
        count=len(recent),
        first_seen=recent[0],
        recent=recent,
        down_since=recent[0],
        down_seconds=0,
        outages=(),
    )
