"""Whose doing a failure is: the version's, or the cluster's. The guard, RollingServices and suspects all ask here."""

import re
from dataclasses import dataclass
from enum import Enum, auto

from lwsctl.incidents.logs.signatures import Signature
from lwsctl.incidents.model import Report
from lwsctl.pods.verdict import TAKEN_AWAY, Cause

NODE_GRACE_SECONDS = 90
"""Kubernetes calls a silent node NotReady after 50 s. Until well after that, a quiet peer may be on a dead node."""

# A version that shows one GPU fault on more nodes than this is to blame, even if it runs well between crashes.
_MOST_BAD_NODES_MET = 3

# How a rank ends when it loses a peer.
_MAY_FOLLOW_FROM_A_PEER = frozenset(
    {
        Cause.EXITED_WITH_ERROR,
        Cause.KILLED,
        Cause.CRASH_LOOP_BACK_OFF,
        Cause.LIVENESS_PROBE_FAILED,
        Cause.NOT_READY,
        Cause.STARTING,
    }
)
_NEVER_FOLLOWS_FROM_A_PEER = frozenset(
    {
        Signature.GPU_OUT_OF_MEMORY,
        Signature.DRIVER_MISMATCH,
        Signature.SHARED_MEMORY_TOO_SMALL,
        Signature.MODEL_ACCESS_DENIED,
        Signature.DISK_FULL,
        Signature.BAD_ARGUMENTS,
    }
)

_OWN_DOING = frozenset(
    {
        Signature.GPU_OUT_OF_MEMORY,
        Signature.SHARED_MEMORY_TOO_SMALL,
        Signature.BAD_ARGUMENTS,
        Signature.DRIVER_MISMATCH,
        Signature.NATIVE_CRASH,
    }
)
_ABOUT_THE_NETWORK = re.compile(r"Connect|Timeout|gaierror|BrokenPipe|Dist(Network|Store|Backend)|HTTP|Rpc")


class Blame(Enum):
    VERSION = auto()
    CLUSTER = auto()
    UNKNOWN = auto()


@dataclass(frozen=True)
class Circumstances:
    """What is known around one failure. The defaults describe a pod that has no peers and no past."""

    cause: str
    signature: str | None = None
    peer_was_taken: bool = False
    """Another member was evicted or preempted, or lost its node."""
    peer_is_silent: bool = False
    """Another member has not been heard from, and less than NODE_GRACE_SECONDS have passed."""
    nodes_with_this_failure: int = 1
    nodes_with_any_failure: int = 1
    """Both count the nodes on which this version has failed."""
    runs_well_elsewhere: bool = False
    node_fails_the_stable_version: bool = False


def blame_for(failure: Circumstances) -> Blame:
    if failure.cause in TAKEN_AWAY:
        return Blame.CLUSTER
    if failure.signature == Signature.GPU_FAULT:
        return _blame_for_gpu_fault(failure)
    if failure.cause not in _MAY_FOLLOW_FROM_A_PEER or failure.signature in _NEVER_FOLLOWS_FROM_A_PEER:
        return Blame.VERSION
    if failure.peer_was_taken:
        return Blame.CLUSTER
    return Blame.UNKNOWN if failure.peer_is_silent else Blame.VERSION


def is_its_own_doing(report: Report) -> bool:
    """Whether a second try would only show the same. Not so for a rank that found no peer, or gave no reason."""
    if report.cause == Cause.OOM_KILLED or report.signature:
        return report.cause == Cause.OOM_KILLED or report.signature in _OWN_DOING
    return report.exception is not None and not _ABOUT_THE_NETWORK.search(report.exception)


def _blame_for_gpu_fault(failure: Circumstances) -> Blame:
    """A bad GPU and a bad kernel print the same line, so only its spread over the nodes tells them apart."""
    nodes = failure.nodes_with_this_failure
    is_rare = nodes <= _MOST_BAD_NODES_MET and failure.runs_well_elsewhere
    fails_otherwise_elsewhere = nodes * _MOST_BAD_NODES_MET < failure.nodes_with_any_failure
    if is_rare or fails_otherwise_elsewhere:
        return Blame.CLUSTER
    if nodes >= _MOST_BAD_NODES_MET:
        return Blame.VERSION
    return Blame.CLUSTER if failure.node_fails_the_stable_version else Blame.UNKNOWN
