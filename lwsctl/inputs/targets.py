"""Objects as users name them: `lws/vllm`, `statefulset.apps/train`, or a bare name."""

from enum import StrEnum
from typing import NamedTuple

from lwsctl.errors import InputError
from lwsctl.inputs.names import is_subdomain


class Kind(StrEnum):
    POD = "pod"
    STATEFUL_SET = "sts"
    LWS = "lws"
    GANG = "gang"
    SERVICE = "rsvc"
    NODE = "node"


# kubectl's singular, plural and short names. It may print any of them with `.group` after it.
_SPELLINGS = {
    Kind.POD: ("pod", "pods", "po"),
    Kind.STATEFUL_SET: ("sts", "statefulset", "statefulsets"),
    Kind.LWS: ("lws", "leaderworkerset", "leaderworkersets"),
    Kind.GANG: ("gang", "gangs"),
    Kind.SERVICE: ("rsvc", "rollingservice", "rollingservices"),
    Kind.NODE: ("node", "nodes", "no"),
}


class TargetName(NamedTuple):
    kind: Kind
    name: str

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"


def parse_target(text: str, *kinds: Kind) -> TargetName:
    """A bare name is of the first of `kinds`. Raises InputError for any other kind, or for a name that is not valid."""
    prefix, slash, name = text.rpartition("/")
    spelled = prefix.lower().partition(".")[0]
    kind = next((kind for kind in kinds if spelled in _SPELLINGS[kind]), None) if slash else kinds[0]
    if kind is None or not is_subdomain(name):
        raise InputError(f"{text!r} is not {' or '.join(f'{kind}/NAME' for kind in kinds)}")
    return TargetName(kind, name)
