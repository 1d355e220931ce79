"""What is learnt from one rank's log."""

import re
from dataclasses import dataclass, field

from lwsctl.incidents.logs.signatures import Role, Signature
from lwsctl.inputs.text import whole_number

IP = r"(\d{1,3}(?:\.\d{1,3}){3})"

_TIME_OF_DAY = re.compile(r"(?<![\d.])([012]\d):([0-5]\d):([0-5]\d(?:[.,]\d{1,9})?)")
_TIME_LIES_WITHIN = 120
# Ray, pdsh and mpirun print other ranks' lines in the launcher's log, each with a tag.
_RELAYED = re.compile(
    rf"pid=\d{{1,9}}, ip={IP}|^{IP}: |^([a-z][a-z0-9.-]{{0,80}}-\d{{1,5}}): |^\[\d{{1,3}},([1-9]\d{{0,5}})\]<std"
)
# ray.exceptions.RayTaskError(KeyError): ray::Worker.update() (pid=1065, ip=192.0.2.21, actor_id=a85f)
_RAY_TASK = re.compile(rf"ray::\S+ \(pid=\d{{1,9}}, ip={IP}")
_NAMED_HOST = re.compile(
    rf"(?:by (?:remote )?peer|[Rr]ead error|[Cc]onnect to|Worker IP address:) \[?{IP}"
    r"|(?:resolve hostname|connect to host|by remote peer|Remote daemon: \S{1,40} on node) ([a-zA-Z][\w.-]{0,200})"
    r"|Node failure on ([a-zA-Z][\w.-]{0,200})"
    rf"|node name: {IP} has been marked dead"
)
# Task /job:jax_worker/replica:0/task:2 heartbeat timeout
_NAMED_TASK = re.compile(r"/task:(\d{1,6}) heartbeat timeout")
_UNHEALTHY_TASK = re.compile(r"stopped sending heartbeats\):\W.{0,80}?/task:(\d{1,6})\W(?!.{0,40}/task:)", re.DOTALL)
# srun: error: node-a: task 3: Killed | mpirun noticed that process rank 2 with PID 9 on node a exited on signal 9
_KILLED_TASK = re.compile(r"(?:: task|process rank) (\d{1,6})\b")


@dataclass(frozen=True)
class Clue:
    """A line that bears on a failure. `number` counts lines from 0, and `before` and `after` are those around it.

    `stamp` is the time that the kubelet put before it.
    """

    role: Role
    signature: Signature | None
    line: str
    number: int
    stamp: str | None = None
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()

    @property
    def origin(self) -> str | None:
        """The host that a launcher relayed it from."""
        if self.role not in (Role.LOCAL, Role.TRACEBACK):
            return first_group(_RELAYED, self.line)
        tasks = (first_group(_RAY_TASK, line) for line in reversed(self.before))
        return first_group(_RELAYED, self.line) or next(filter(None, tasks), None)

    @property
    def named_host(self) -> str | None:
        """One that it blames."""
        return first_group(_NAMED_HOST, self.line)

    @property
    def named_rank(self) -> int | None:
        text = "\n".join((self.line, *self.after[:3], ""))
        task = first_group(_NAMED_TASK, self.line) or first_group(_UNHEALTHY_TASK, text)
        return whole_number(task)

    @property
    def killed_task(self) -> int | None:
        """The one that srun or mpirun saw die of a signal."""
        return whole_number(first_group(_KILLED_TASK, self.line))


@dataclass
class Scan:
    """`clues` has at most one of each role, from the log's last burst of errors. So has `warnings`, of those that the
    program itself made light of.

    A rank that `only_hosts` runs Ray's or SSH's daemon, whose processes report in another rank's log.
    """

    clues: dict[Role, Clue] = field(default_factory=dict)
    warnings: dict[Role, Clue] = field(default_factory=dict)
    address: str | None = None
    only_hosts: bool = False
    tail: tuple[str, ...] = ()
    ends_in_failure: bool = False
    """Whether only a shutdown follows its last error."""
    collectives: set[tuple[str, str, str]] = field(default_factory=set)
    """Those that timed out: the number, the operation and the size."""

    @property
    def last_line(self) -> str:
        return self.tail[-1] if self.tail else ""

    @property
    def best_clue(self) -> Clue | None:
        return next((self.clues[role] for role in Role if role in self.clues), None)


def first_group(pattern: re.Pattern[str], text: str) -> str | None:
    match = pattern.search(text)
    return next(filter(None, match.groups())) if match else None


def time_of_day(text: str | None) -> float | None:
    """In seconds, of the first time that it holds."""
    match = _TIME_OF_DAY.search(text or "", 0, _TIME_LIES_WITHIN)
    return int(match[1]) * 3600 + int(match[2]) * 60 + float(match[3].replace(",", ".")) if match else None
