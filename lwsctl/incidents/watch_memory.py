"""What the watch has shown of a gang, and its pods no longer do: who was removed when, and what has been judged."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from lwsctl.workloads.model import Gang

_REMEMBERED = timedelta(hours=1)


@dataclass
class GangPast:
    """Of one incarnation. `judged` holds the identities of failures, and `removals` the times at which one began."""

    attempt: str
    touched: datetime
    judged: frozenset[str] = frozenset()
    removals: set[datetime] = field(default_factory=set)


class WatchMemory:
    """Forgets a gang an hour after it was last asked for. The caller keeps two threads from using it at once."""

    def __init__(self) -> None:
        self._pasts: dict[str, GangPast] = {}

    def of(self, gang: Gang, now: datetime) -> GangPast:
        oldest = now - _REMEMBERED
        past = self._pasts.pop(gang.key, None)
        if past is None or past.attempt != gang.attempt:
            past = GangPast(gang.attempt, now, past.judged if past else frozenset())
        past.touched, past.removals = now, {moment for moment in past.removals if moment > oldest}
        # Put in last, so that the longest unused come first.
        self._pasts[gang.key] = past
        while self._pasts[first := next(iter(self._pasts))].touched < oldest:
            del self._pasts[first]
        return past
