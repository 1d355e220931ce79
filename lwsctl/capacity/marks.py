"""What a pod's presence means for other pods, apart from what it uses up.

A mark is counted on its node like a resource, so it comes and goes with the pod, and with a promise to one.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import msgspec

from lwsctl.kube.types.pod import PodSpec
from lwsctl.kube.types.scheduling import NodeRequirement, PodSelector, PodTerm
from lwsctl.workloads.labels import GROUP, PER_POD_LABELS, SUBGROUP

MARK = "@"


class Identity(NamedTuple):
    """How other pods' anti-affinity sees a pod. Of GROUP and SUBGROUP, only the presence is kept."""

    namespace: str = ""
    labels: tuple[tuple[str, str], ...] = ()


class Repulsion(NamedTuple):
    """A required anti-affinity term of a pod in `namespace`. `exclusive` is GROUP or SUBGROUP for LWS's own terms."""

    namespace: str
    term: PodTerm
    exclusive: str | None


def identity_of(namespace: str, labels: dict[str, str]) -> Identity:
    kept = {key: "" if key in (GROUP, SUBGROUP) else value for key, value in labels.items()}
    return Identity(namespace, tuple(sorted(item for item in kept.items() if item[0] not in PER_POD_LABELS)))


def exclusive_key(term: PodTerm) -> str | None:
    """GROUP or SUBGROUP, if this is one of the terms by which LWS keeps those together, and apart from others."""
    selector = term.label_selector
    if selector is None or selector.match_labels:
        return None
    keys = {expression.key for expression in selector.match_expressions}
    return keys.pop() if keys in ({GROUP}, {SUBGROUP}) else None


def exclusion_term(key: str, topology: str) -> PodTerm:
    return PodTerm(PodSelector(match_expressions=(NodeRequirement(key, "Exists"),)), topology)


def presence_mark(key: str, namespace: str) -> str:
    """A member of an LWS's GROUP, or SUBGROUP, is here."""
    return f"{MARK}{key} in {namespace}"


def marks_of(spec: PodSpec, namespace: str, labels: dict[str, str]) -> Iterator[str]:
    yield from (presence_mark(key, namespace) for key in (GROUP, SUBGROUP) if key in labels)
    for term in spec.affinity.pod_anti_affinity.required if spec.affinity else ():
        # Without its own key, so that all the groups of a workload have one mark.
        key = exclusive_key(term)
        repulsion = Repulsion(namespace, exclusion_term(key, term.topology_key) if key else term, key)
        yield MARK + msgspec.json.encode(repulsion).decode()


@lru_cache(maxsize=1024)
def repulsion_in(mark: str) -> Repulsion | None:
    return msgspec.json.decode(mark[1:], type=Repulsion) if mark.startswith(f"{MARK}[") else None
