"""The kinds of failure that logs show, and what to do about each."""

from enum import Enum, StrEnum, auto


class Signature(StrEnum):
    GPU_OUT_OF_MEMORY = "GPUOutOfMemory"
    GPU_FAULT = "GPUFault"
    DRIVER_MISMATCH = "DriverMismatch"
    COLLECTIVE_TIMEOUT = "CollectiveTimeout"
    FABRIC_ERROR = "FabricError"
    RENDEZVOUS_FAILED = "RendezvousFailed"
    SHARED_MEMORY_TOO_SMALL = "SharedMemoryTooSmall"
    MODEL_ACCESS_DENIED = "ModelAccessDenied"
    DISK_FULL = "DiskFull"
    BAD_ARGUMENTS = "BadArguments"
    PEER_LOST = "PeerLost"
    NATIVE_CRASH = "NativeCrash"
    COLLECTIVE_MISMATCH = "CollectiveMismatch"
    STALLED = "Stalled"


class Role(Enum):
    """What a line says about the rank that wrote it."""

    LOCAL = auto()
    """A known error of its own."""
    TRACEBACK = auto()
    """An error that no signature knows."""
    CRASHED = auto()
    """A signal's banner, which the stack follows."""
    MISMATCHED = auto()
    """It found the ranks unequal, and may be the victim."""
    ENDED = auto()
    """A batch scheduler ended it, for a reason that it gives."""
    KILLED = auto()
    """Its launcher saw a process die of a signal."""
    SHARED = auto()
    """Trouble between ranks, which either end may have caused."""
    TIMED_OUT = auto()
    """It waited for others in vain."""
    LOST_PEER = auto()
    """Another rank went away."""
    STOPPED = auto()
    """It was told to stop, so what follows is noise."""
    COMPLAINED = auto()
    """A line at the level of an error, which need not have been fatal."""
    SUMMARY = auto()
    """A launcher says that something failed, and not what."""
    NOISE = auto()
    """It looks like an error, and explains nothing."""


OWN_FAILURES = (Role.LOCAL, Role.TRACEBACK, Role.CRASHED, Role.KILLED)
CONSEQUENCES = (Role.SHARED, Role.TIMED_OUT, Role.LOST_PEER)
OF_VICTIMS = (Signature.PEER_LOST, Signature.COLLECTIVE_TIMEOUT)

HINTS = {
    Signature.GPU_OUT_OF_MEMORY: "Lower the batch size, context length or memory fraction, or use more GPUs.",
    Signature.GPU_FAULT: "Check that node's GPUs (nvidia-smi, Xid lines in dmesg), and lwsctl node suspects.",
    Signature.DRIVER_MISMATCH: "The image's CUDA does not fit the node's driver or GPU: compare their versions.",
    Signature.COLLECTIVE_TIMEOUT: "A rank was slow or hung. See what it last did, or raise the timeout.",
    Signature.FABRIC_ERROR: "Check the RDMA devices, ports and interface settings (NCCL_IB_*, NCCL_SOCKET_IFNAME).",
    Signature.RENDEZVOUS_FAILED: "The ranks did not find each other: check addresses, DNS, ports and the start order.",
    Signature.SHARED_MEMORY_TOO_SMALL: "Mount a larger emptyDir with medium: Memory at /dev/shm.",
    Signature.MODEL_ACCESS_DENIED: "Check the model's name, the token, and that its owner has accepted the licence.",
    Signature.DISK_FULL: "Free or enlarge the volume that it writes to.",
    Signature.BAD_ARGUMENTS: "Correct the command line or the configuration.",
    Signature.PEER_LOST: "The ranks lost each other. See how the missing one's pod ended, and check the network.",
    Signature.NATIVE_CRASH: "Native code crashed: the top frames name the library. PYTHONFAULTHANDLER=1 adds Python's.",
    Signature.COLLECTIVE_MISMATCH: "A collective got different sizes. TORCH_DISTRIBUTED_DEBUG=DETAIL names it.",
    Signature.STALLED: "It made no progress. lwsctl gang stacks shows where each rank stands.",
}
