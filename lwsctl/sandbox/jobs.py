"""Pods that live and die as the ranks of a torchrun job do, at the pace of a real kubelet. It is pure."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from lwsctl.inputs.times import parse_duration
from lwsctl.kube.types.meta import ObjectMeta
from lwsctl.kube.types.pod import Pod
from lwsctl.owners.jobs import COMPLETION_INDEX
from lwsctl.owners.lws_labels import LWS_WORKER_INDEX
from lwsctl.sandbox.scripts import Exit, Scene

CRASH_RANK = "sandbox.lwsctl.io/crash-rank"
CRASH_AFTER = "sandbox.lwsctl.io/crash-after"
CRASH_WITH = "sandbox.lwsctl.io/crash-with"
NODE_FAULT = "sandbox.lwsctl.io/fault"

_DEFAULT_CRASH_SECONDS = 5.0
_NODE_FAULT_SECONDS = 1.0
_FIRST_RESTART_SECONDS = 1.1
_BACK_OFF_SECONDS = 3.0
_PEERS_NOTICE_SECONDS = 2.4
# Counted from when the pod's deletion begins.
_SIGTERM_SECONDS = 0.6
_LOG_GONE_SECONDS = 1.8
_POD_GONE_SECONDS = 2.0

STARTED_LOG = "INFO loading weights\nINFO joined the process group\n"
_LAUNCHER_LOG = (
    "E torch/distributed/elastic/multiprocessing/api.py:874] failed (exitcode: {code}) local_rank: 0 (pid: 71)\n"
    "Traceback (most recent call last):\n"
    + '  File "/usr/lib/python3/torch/distributed/run.py", line 892, in main\n    run(args)\n' * 16
    + "torch.distributed.elastic.multiprocessing.errors.ChildFailedError:\nserve.py FAILED\n"
)


class Ending(NamedTuple):
    reason: str
    code: int
    words: str = ""
    is_told_late: bool = False
    """The kubelet kills it, and says so only once it has started the next run."""


def _raising(error: str) -> Ending:
    trace = f'Traceback (most recent call last):\n  File "/app/serve.py", line 88, in step\n    run(batch)\n{error}\n'
    return Ending("Error", 1, trace + _LAUNCHER_LOG.format(code=1))


ENDINGS = {
    "gpu-oom": _raising(
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has 1.21 GiB free"
    ),
    "ecc": _raising("RuntimeError: CUDA error: uncorrectable ECC error encountered"),
    "bug": _raising("KeyError: 'rope_scaling'"),
    "oom-kill": Ending("OOMKilled", 137),
    "silent": Ending("Error", 137),
    "liveness": Ending("Error", 137, is_told_late=True),
}
_TERMINATED = Ending(
    "Error", 1, "torch.distributed.elastic.multiprocessing.api.SignalException: Process 1 got signal: 15\n"
)


class Doom(NamedTuple):
    """How each run of a pod ends by itself, and after how many seconds."""

    after: float
    ending: Ending


class Crash(NamedTuple):
    """A member's death, which its peers notice."""

    at: float
    address: str


def rank_of(pod: Pod) -> str:
    meta = pod.metadata
    return meta.labels.get(LWS_WORKER_INDEX) or meta.annotations.get(COMPLETION_INDEX) or meta.name.rpartition("-")[2]


def doom_of(pod: Pod, script: str, node: ObjectMeta) -> Doom | None:
    if ending := ENDINGS.get(node.annotations.get(NODE_FAULT, "")):
        return Doom(_NODE_FAULT_SECONDS, ending)
    meta = pod.metadata
    if script != "rank-crash" or rank_of(pod) != meta.annotations.get(CRASH_RANK, "1"):
        return None
    after = parse_duration(meta.annotations.get(CRASH_AFTER, "")) or _DEFAULT_CRASH_SECONDS
    return Doom(after, ENDINGS.get(meta.annotations.get(CRASH_WITH, ""), ENDINGS["gpu-oom"]))


@dataclass
class Job:
    """One pod's first container, run after run. Times are seconds since the epoch."""

    started: float
    may_restart: bool = True
    restarts: int = 0
    ended: Exit | None = None
    last: Exit | None = None
    log: str = STARTED_LOG
    previous_log: str | None = None
    deleted_at: float | None = None
    is_untold: bool = False

    def advance(self, now: float, doom: Doom | None, peer: Crash | None) -> float | None:
        """Moves on by one step if one is due. Returns the time of the next, if there will be one."""
        if self.ended is None:
            due, ending = min(self._threats(doom, peer), default=(math.inf, _TERMINATED))
            if now < due:
                return due if due < math.inf else None
            self.ended = Exit(ending.reason, ending.code, self.started, now)
            self.log += ending.words
            self.is_untold = ending.is_told_late and self.may_restart
        if self.deleted_at is not None:
            return self.deleted_at + _POD_GONE_SECONDS
        if not self.may_restart:
            return None
        due = self.ended.finished + (_BACK_OFF_SECONDS if self.restarts else _FIRST_RESTART_SECONDS)
        if now < due:
            return due
        self.started, self.restarts, self.last, self.ended = now, self.restarts + 1, self.ended, None
        self.previous_log, self.log, self.is_untold = self.log, STARTED_LOG, False
        return self.advance(now, doom, peer)

    def died_of(self, doom: Doom | None) -> bool:
        return doom is not None and self.ended is not None and self.ended.finished >= self.started + doom.after

    def is_gone(self, now: float) -> bool:
        return self.deleted_at is not None and now >= self.deleted_at + _POD_GONE_SECONDS

    def has_lost_its_log(self, now: float) -> bool:
        return self.deleted_at is not None and now >= self.deleted_at + _LOG_GONE_SECONDS

    @property
    def scene(self) -> Scene:
        ended = None if self.is_untold and self.deleted_at is None else self.ended
        return Scene("exited" if ended else "ready", self.restarts, started=self.started, ended=ended, last=self.last)

    def _threats(self, doom: Doom | None, peer: Crash | None) -> Iterator[tuple[float, Ending]]:
        ending = _TERMINATED
        if doom:
            yield self.started + doom.after, doom.ending
        if peer and peer.at > self.started:
            ending = _raising(
                f"RuntimeError: [gloo/transport/tcp/pair.cc:544] Connection closed by peer [{peer.address}]:29500"
            )
            yield peer.at + _PEERS_NOTICE_SECONDS, ending
        if self.deleted_at is not None:
            yield self.deleted_at + _SIGTERM_SECONDS, ending
