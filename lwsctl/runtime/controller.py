"""Workers that take keys from a queue and reconcile them."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

import structlog

from lwsctl.errors import LwsctlError
from lwsctl.kube.errors import ApiError, Conflict
from lwsctl.kube.types.meta import key_of
from lwsctl.runtime.clock import REAL_CLOCK, Clock
from lwsctl.runtime.handlers import Change
from lwsctl.runtime.informer import SharedInformer, wait_for_all
from lwsctl.runtime.metrics import RECONCILE_ERRORS, RECONCILE_SECONDS, RECONCILES
from lwsctl.runtime.ratelimit import RateLimiter
from lwsctl.runtime.threads import BUSY, ThreadGroup, log_crash
from lwsctl.runtime.workqueue import WorkQueue

T = TypeVar("T")

log = structlog.get_logger()


@dataclass(frozen=True)
class RequeueAfter:
    """A reconcile's result: it went well, and the key is due again in this many seconds."""

    seconds: float


class TerminalError(LwsctlError):
    """Trying again cannot help until the object changes."""


Reconciler = Callable[[str], RequeueAfter | None]


def own_key(change: Change[T]) -> Iterable[str]:
    return (key_of(change.sides[0]),)


class Controller:
    """Calls `reconcile("namespace/name")` on `workers` threads, never twice at once for one key.

    It returns None when done, or RequeueAfter. Any exception but TerminalError is retried with that key's backoff.
    A `queue` that is given has its own limiter.
    """

    def __init__(
        self,
        name: str,
        reconcile: Reconciler,
        *,
        workers: int = 1,
        limiter: RateLimiter | None = None,
        clock: Clock = REAL_CLOCK,
        queue: WorkQueue | None = None,
    ) -> None:
        self.name = name
        if queue is None:
            queue = WorkQueue(name, limiter=limiter, clock=clock)
        self.queue = queue
        self._reconcile = reconcile
        self._workers = workers
        self._outcomes = {
            outcome: RECONCILES.labels(name, outcome) for outcome in ("success", "requeue_after", "requeue", "error")
        }
        self._errors, self._seconds = RECONCILE_ERRORS.labels(name), RECONCILE_SECONDS.labels(name)
        self._synced: list[threading.Event] = []

    def watch(
        self, informer: SharedInformer[T], keys: Callable[[Change[T]], Iterable[str]] = own_key, *, replay: bool = True
    ) -> None:
        """Enqueues the keys that each change concerns. Workers start only once every watched informer has synced.

        `keys` runs on the informer's watch thread, so it may read listers but must not block.
        Turn `replay` off where the objects that are already cached can give no key that another watch does not.
        """

        def enqueue(change: Change[T]) -> None:
            for key in keys(change):
                self.queue.add(key)

        self._synced.append(informer.add_handler(enqueue, inline=True, replay=replay).synced)

    def start(self, group: ThreadGroup) -> None:
        """Runs until the group stops. Reconciles under way then finish, and queued keys are left."""
        group.on_stop(self.queue.shut_down)
        for number in range(self._workers):
            group.go(f"{self.name}-{number}", lambda: self._work(group.stopping))

    def _work(self, stop: threading.Event) -> None:
        if not wait_for_all(self._synced, stop):
            return
        while (key := self.queue.get()) is not None:
            try:
                if stop.is_set():
                    return
                with BUSY, self._seconds.time():
                    outcome = self._process(key)
                self._outcomes[outcome].inc()
                if outcome == "error":
                    self._errors.inc()
            finally:
                self.queue.done(key)

    def _process(self, key: str) -> str:
        """The one place where outcomes become queue calls. Returns the outcome's name in the metrics."""
        try:
            result = self._reconcile(key)
        except TerminalError as error:
            log.error("giving up until the object changes", controller=self.name, key=key, error=str(error))
            self.queue.forget(key)
        except LwsctlError as error:
            # A conflict is how a stale cache normally shows, and the retry heals it.
            report = log.debug if isinstance(error, Conflict) else log.warning
            report("reconcile failed and will be retried", controller=self.name, key=key, error=str(error))
            asked = error.retry_after if isinstance(error, ApiError) else None
            self.queue.add_rate_limited(key, at_least=asked or 0.0)
            if isinstance(error, Conflict):
                return "requeue"
        except Exception:
            log_crash("reconcile crashed and will be retried", controller=self.name, key=key)
            self.queue.add_rate_limited(key)
        else:
            self.queue.forget(key)
            if result is None:
                return "success"
            self.queue.add_after(key, result.seconds)
            return "requeue_after"
        return "error"
