"""Advice that follows from the evidence, where a signature's own would be too general. It is pure."""

import re
from typing import NamedTuple

from lwsctl.incidents.logs.signatures import Signature

_EFA = re.compile(r"NET/OFI|libfabric|\befa\b", re.IGNORECASE)
_MISSING_FILE = re.compile(r"FileNotFoundError|No such file or directory|HFValidationError.*'/")


class Reading(NamedTuple):
    """`line` is in the log of the rank `shown_by`, of so many `ranks`."""

    signature: Signature | None
    rank: int | None
    line: str
    signal: str | None
    shown_by: int | None
    ranks: int


def advice_for(found: Reading) -> str:
    """Empty if the signature's hint will do."""
    if found.signature is Signature.FABRIC_ERROR and _EFA.search(found.line):
        return (
            "Check EFA: its security group must allow all traffic to and from itself, and each pod needs the devices."
        )
    if found.signature is Signature.PEER_LOST and "heartbeat" in found.line:
        return (
            "Ray's health checks did not reach that node. If its pod still ran, look for a firewall or a NetworkPolicy."
        )
    if found.signature in (None, Signature.PEER_LOST) and found.signal == "SIGKILL":
        return "It was killed without a word. Look for an OOM kill, a failed liveness probe or an eviction."
    if found.signature or found.rank is None:
        return ""
    where = f"Read the log of rank {found.shown_by}" + (", which relays it." if found.shown_by != found.rank else ".")
    if _MISSING_FILE.search(found.line) and found.ranks > 1:
        return (
            f"Only rank {found.rank} lacks that file: check that every node has it, and that none removes it. {where}"
        )
    return f"No known signature matches. {where}"
