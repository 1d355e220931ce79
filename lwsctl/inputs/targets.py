"""Objects as users name them: `lws/vllm`, `statefulset.apps/train`, or a bare name."""

from typing import ClassVar, NamedTuple

from lwsctl.errors import InputError
from lwsctl.inputs.names import is_subdomain


class Kind(str):
    """As lwsctl prints it. `spellings` are kubectl's singular, plural and short names."""

    spellings: tuple[str, ...]

    POD: ClassVar["Kind"]
    STATEFUL_SET: ClassVar["Kind"]
    LWS: ClassVar["Kind"]
    DISAGGREGATED_SET: ClassVar["Kind"]
    GANG: ClassVar["Kind"]
    SERVICE: ClassVar["Kind"]
    NODE: ClassVar["Kind"]

    def __new__(cls, name: str, *others: str) -> "Kind":
        kind = super().__new__(cls, name)
        kind.spellings = (name, *others)
        return kind


Kind.POD = Kind("pod", "pods", "po")
Kind.STATEFUL_SET = Kind("sts", "statefulset", "statefulsets")
Kind.LWS = Kind("lws", "leaderworkerset", "leaderworkersets")
Kind.DISAGGREGATED_SET = Kind("disaggregatedset", "disaggregatedsets", "dset")
Kind.GANG = Kind("gang", "gangs")
Kind.SERVICE = Kind("rsvc", "rollingservice", "rollingservices")
Kind.NODE = Kind("node", "nodes", "no")


class TargetName(NamedTuple):
    kind: Kind
    name: str

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"


def parse_target(text: str, *kinds: Kind) -> TargetName:
    """A bare name is of the first of `kinds`. Raises InputError for any other kind, or for a name that is not valid."""
    prefix, slash, name = text.rpartition("/")
    spelled = prefix.lower().partition(".")[0]  # kubectl may print the API group after it
    kind = next((kind for kind in kinds if spelled in kind.spellings), None) if slash else kinds[0]
    if kind is None or not is_subdomain(name):
        forms = " or ".join(f"{kind}/NAME" for kind in kinds)
        many = f"KIND/NAME, where KIND is one of {', '.join(dict.fromkeys(kinds))}"
        raise InputError(f"{text!r} is not {forms if len(kinds) <= 4 else many}")
    return TargetName(kind, name)
