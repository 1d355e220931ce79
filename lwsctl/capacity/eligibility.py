"""Whether a pod may use a node at all, however empty that is."""

from enum import Enum, auto
from typing import NamedTuple

from lwsctl.capacity.marks import Identity, Repulsion
from lwsctl.capacity.needs import Needs
from lwsctl.kube.types.node import Node, Taint
from lwsctl.kube.types.scheduling import NodeRequirement, NodeTerm, PodSelector, Toleration
from lwsctl.workloads.labels import GROUP, PER_POD_LABELS, SUBGROUP

_CORDON = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")


class Obstruction(Enum):
    SELECTOR = auto()
    TAINT = auto()
    CORDON = auto()
    NOT_READY = auto()
    ANTI_AFFINITY = auto()


class Exclusion(NamedTuple):
    obstruction: Obstruction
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


def is_repelled(identity: Identity, repulsion: Repulsion) -> bool | None:
    """Whether another pod's anti-affinity term matches this one. None if that cannot be known."""
    term, selector = repulsion.term, repulsion.term.label_selector
    if selector is None:
        return False
    named = term.namespaces or ((repulsion.namespace,) if term.namespace_selector is None else ())
    is_in_scope = identity.namespace in named or term.namespace_selector == PodSelector()
    if not is_in_scope and term.namespace_selector is None:
        return False
    labels, is_sure = dict(identity.labels), is_in_scope  # the labels of namespaces are not read
    exact = (NodeRequirement(key, "In", (value,)) for key, value in selector.match_labels.items())
    for requirement in (*exact, *selector.match_expressions):
        asks_for_a_key = requirement.key in (GROUP, SUBGROUP) and requirement.key in labels and requirement.values
        if requirement.key in PER_POD_LABELS or asks_for_a_key:
            is_sure = False
        elif not _holds(requirement, labels.get(requirement.key)):
            return False
    return True if is_sure else None


def _tolerates(needs: Needs, taint: Taint) -> bool:
    return any(_covers(toleration, taint) for toleration in needs.tolerations + needs.presumed)


def _covers(toleration: Toleration, taint: Taint) -> bool:
    if toleration.effect not in ("", taint.effect) or toleration.key not in ("", taint.key):
        return False
    if toleration.operator in ("Gt", "Lt"):
        return _holds(NodeRequirement(taint.key, toleration.operator, (toleration.value,)), taint.value)
    return toleration.operator == "Exists" or toleration.value == taint.value


def _matches(term: NodeTerm, node: Node) -> bool:
    """An empty term matches nothing."""
    return (
        bool(term.match_expressions or term.match_fields)
        and all(
            _holds(node_requirement, node.metadata.labels.get(node_requirement.key))
            for node_requirement in term.match_expressions
        )
        and all(_holds(node_requirement, node.name) for node_requirement in term.match_fields)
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
