"""Advice that follows from the evidence, where a signature's own would be too general or wrong. It is pure."""

import re
from typing import NamedTuple

from lwsctl.incidents.logs.signatures import Signature

_MISSING_FILE = re.compile(r"FileNotFoundError|No such file or directory|HFValidationError.*'/")

# The first row whose signature is the verdict's, and whose pattern is in its line.
_BY_LINE: tuple[tuple[Signature | None, str, str], ...] = (
    (
        Signature.FABRIC_ERROR,
        r"NET/OFI|libfabric|\befa\b",
        "Check EFA: its security group must allow all traffic to and from itself, and each pod needs the devices.",
    ),
    (
        Signature.FABRIC_ERROR,
        r"\bE[IJ]\d{4}\b|hcc[lp]",
        "Check the NPUs' network ports and addresses (hccn_tool), and that no old process holds HCCL's port.",
    ),
    (
        Signature.PEER_LOST,
        r"marked dead",
        "Ray's health checks did not reach that node. If its pod still ran, look for a firewall or a NetworkPolicy.",
    ),
    (
        Signature.PEER_LOST,
        r"heartbeat",
        "A task stopped sending heartbeats. See how its pod ended: a preemption, an OOM kill or a lost node.",
    ),
    (
        Signature.GPU_OUT_OF_MEMORY,
        r"\bhbm\b",
        "The compiled program needs more HBM than a chip has: lower the batch size, or shard over more chips.",
    ),
    (
        Signature.GPU_OUT_OF_MEMORY,
        r"free memory on device",
        "Another process holds this GPU's memory. Look for one with nvidia-smi, or lower the memory fraction.",
    ),
    (
        Signature.GPU_OUT_OF_MEMORY,
        r"kv cache|cache blocks|increase --mem-fraction-static",
        "Too little is left for the KV cache: raise the memory fraction, shorten the context, or use more GPUs.",
    ),
    (
        Signature.COLLECTIVE_TIMEOUT,
        r"rpc call to|RayChannelTimeoutError|self\.watchdog_timeout",
        "The engine waited in vain for a worker, which may be in any pod. Read how the other logs end.",
    ),
    (
        Signature.RENDEZVOUS_FAILED,
        r"already in use|eaddrinuse",
        "Its port is taken: look for an old process, a second pod on the host's network, or a fixed port.",
    ),
    (
        None,
        r"already in use",
        "Its port is taken: look for an old process, a second pod on the host's network, or a fixed port.",
    ),
    (
        None,
        r"memory capacity is unbalanced",
        "Some GPU has less free memory than those that say so. Look for old processes on the other GPUs and nodes.",
    ),
    (None, r"node failure", "The scheduler lost a node. No rank's program is at fault."),
    (None, r"time limit", "It ran into its time limit, which is no rank's fault."),
    (None, r"due to (?:preemption|job requeue)", "It was preempted, which is no rank's fault."),
    (
        None,
        r"\*\*\* .* cancelled at|got signal|death signal|shutdown triggered|received signal|sigterm received",
        "It was told to stop, which is no rank's fault. Look at who cancelled, deleted or probed it.",
    ),
)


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
    if found.signature in (None, Signature.PEER_LOST) and found.signal == "SIGKILL":
        return "It was killed without a word. Look for an OOM kill, a failed liveness probe or an eviction."
    for signature, pattern, advice in _BY_LINE:
        if signature is found.signature and re.search(pattern, found.line, re.IGNORECASE):
            return advice
    if found.signature or found.rank is None:
        return ""
    where = f"Read the log of rank {found.shown_by}" + (", which relays it." if found.shown_by != found.rank else ".")
    if _MISSING_FILE.search(found.line) and found.ranks > 1:
        return (
            f"Only rank {found.rank} lacks that file: check that every node has it, and that none removes it. {where}"
        )
    return f"No known signature matches. {where}"
