"""The parts of a pod's spec that say where it may run."""

import msgspec

from lwsctl.kube.types.meta import Slim


class Toleration(Slim, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class NodeRequirement(Slim, frozen=True, omit_defaults=True):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class NodeTerm(Slim, frozen=True, omit_defaults=True):
    """These are all of a term's fields, so a list of terms can be written back."""

    match_expressions: tuple[NodeRequirement, ...] = ()
    match_fields: tuple[NodeRequirement, ...] = ()


class NodeTerms(Slim, frozen=True):
    node_selector_terms: tuple[NodeTerm, ...] = ()


class PreferredNodeTerm(Slim, frozen=True):
    weight: int = 1
    preference: NodeTerm = NodeTerm()


_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class NodeAffinity(Slim, frozen=True, omit_defaults=True):
    required: NodeTerms | None = msgspec.field(default=None, name=_REQUIRED)
    preferred: tuple[PreferredNodeTerm, ...] = msgspec.field(
        default=(), name="preferredDuringSchedulingIgnoredDuringExecution"
    )


class PodSelector(Slim, frozen=True, omit_defaults=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[NodeRequirement, ...] = ()


class PodTerm(Slim, frozen=True):
    """Without a `label_selector` it matches no pod."""

    label_selector: PodSelector | None = None
    topology_key: str = ""
    namespaces: tuple[str, ...] = ()
    namespace_selector: PodSelector | None = None


class PodAffinity(Slim, frozen=True):
    required: tuple[PodTerm, ...] = msgspec.field(default=(), name=_REQUIRED)


class Affinity(Slim, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class SpreadConstraint(Slim, frozen=True):
    when_unsatisfiable: str = ""
