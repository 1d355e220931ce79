"""Whether a pod may use a node at all, however empty that is."""

from enum import Enum, auto
from typing import NamedTuple

from lwsctl.capacity.needs import Needs
from lwsctl.kube.types.node import Node, Taint
from lwsctl.kube.types.scheduling import NodeRequirement, NodeTerm

_CORDON = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")


class Obstruction(Enum):
    SELECTOR = auto()
    TAINT = auto()
    CORDON = auto()
    NOT_READY = auto()


class Exclusion(NamedTuple):
    bar: Obstruction
    taint: Taint | None = None


def exclusion(node: Node, needs: Needs) -> Exclusion | None:
    labels = node.metadata.labels
    if any(labels.get(key) != value for key, value in needs.selector):
        return Exclusion(Obstruction.SELECTOR)
    if needs.terms and not any(_matches(term, node) for term in needs.terms):
        return Exclusion(Obstruction.SELECTOR)
    if node.spec.unschedulable and not _tolerates(needs, _CORDON):
        return Exclusion(Obstruction.CORDON)
    # The scheduler goes by a taint that follows within seconds, and a pod that tolerates it would not start.
    if node.readiness != "Ready":
        return Exclusion(Obstruction.NOT_READY)
    for taint in node.spec.taints:
        if taint.effect != "PreferNoSchedule" and not _tolerates(needs, taint):
            return Exclusion(Obstruction.TAINT, taint)
    return None


def _tolerates(needs: Needs, taint: Taint) -> bool:
    return any(
        each.effect in ("", taint.effect)
        and each.key in ("", taint.key)
        and (each.operator == "Exists" or each.value == taint.value)
        for each in needs.tolerations
    )


def _matches(term: NodeTerm, node: Node) -> bool:
    """An empty term matches nothing."""
    return (
        bool(term.match_expressions or term.match_fields)
        and all(_holds(each, node.metadata.labels.get(each.key)) for each in term.match_expressions)
        and all(_holds(each, node.name) for each in term.match_fields)
    )


def _holds(requirement: NodeRequirement, value: str | None) -> bool:
    operator, values = requirement.operator, requirement.values
    if operator in ("In", "NotIn"):
        return (value in values) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    try:
        have, bound = int(value or ""), int(values[0])
    except (ValueError, IndexError):
        return False
    return have > bound if operator == "Gt" else have < bound
