"""Threads that live and die together."""

import signal
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Self

import structlog

from lwsctl.errors import LwsctlError

log = structlog.get_logger()

_SIGNAL_POLL_SECONDS = 0.1
# Longer than any chain of request timeouts, so that an API outage never looks like a wedged thread.
WEDGED_SECONDS = 600.0

_busy_since: dict[int, float] = {}


class _Busy:
    """`with BUSY:` marks work that ought to end. A thread that stays in it for WEDGED_SECONDS is wedged."""

    def __enter__(self) -> None:
        _busy_since[threading.get_ident()] = time.monotonic()

    def __exit__(self, *_: object) -> None:
        _busy_since.pop(threading.get_ident(), None)


BUSY = _Busy()


def log_crash(event: str, **context: str) -> None:
    """Logs the exception being handled. structlog's default rendering would add local variables, tokens among them."""
    with suppress(OSError, ValueError):
        log.error(event, exception=traceback.format_exc(), **context)


class ThreadDied(LwsctlError):
    """A thread of a ThreadGroup raised, or returned before it was told to stop."""


class ThreadGroup:
    """Runs long-lived threads. If one dies they all stop, so that a process never lives on half deaf.

    Leaving its `with` block stops the threads, waits up to `grace` seconds for them, and raises ThreadDied if one died.
    """

    def __init__(self, *, grace: float = 1.0) -> None:
        self.stopping = threading.Event()
        self._grace = grace
        self._lock = threading.Lock()
        self._threads: list[threading.Thread] = []
        self._on_stop: list[Callable[[], None]] = []
        self._failure: str | None = None
        self._signalled = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, _trace: object) -> None:
        self.stop()
        self.join(self._grace)
        if self._failure and error is None:
            raise ThreadDied(self._failure)

    def go(self, name: str, run: Callable[[], object], *, may_return: bool = False) -> None:
        """Starts `run`, which should last until `stopping` is set unless it `may_return`."""

        def supervised() -> None:
            try:
                run()
            except LwsctlError as error:
                self._fail(str(error))
            except BaseException as error:
                self._fail(f"thread {name} died: {error!r}")  # first, in case it was logging that killed it
                log_crash("a thread died", thread=name)
            else:
                if not (may_return or self.stopping.is_set()):
                    self._fail(f"thread {name} ended early")

        # A daemon, because nothing can interrupt a request that is still waiting for its headers.
        thread = threading.Thread(target=supervised, name=name, daemon=True)
        with self._lock:
            thread.start()
            self._threads.append(thread)

    def on_stop(self, wake: Callable[[], None]) -> None:
        """Calls `wake` when the group stops (at once, if it has), to free a thread that waits on something else."""
        with self._lock:
            if not self.stopping.is_set():
                self._on_stop.append(wake)
                return
        wake()

    def stop(self) -> None:
        with self._lock:
            self.stopping.set()
            waking, self._on_stop = self._on_stop, []
        for wake in waking:
            wake()

    def join(self, seconds: float) -> bool:
        """Whether every thread ended in time."""
        deadline = time.monotonic() + seconds
        with self._lock:
            threads = list(self._threads)
        for thread in threads:
            thread.join(max(0.0, deadline - time.monotonic()))
        return not any(thread.is_alive() for thread in threads)

    def trouble(self, wedged_after: float = WEDGED_SECONDS) -> str | None:
        """Names a thread that has died or is wedged."""
        now = time.monotonic()
        with self._lock:
            stuck = [
                thread.name for thread in self._threads if now - _busy_since.get(thread.ident or 0, now) > wedged_after
            ]
        return self._failure or (f"thread {stuck[0]} is wedged" if stuck else None)

    def wait(self) -> None:
        """Blocks the main thread until SIGTERM, SIGINT, `stop` or a thread's death."""

        def note(*_: object) -> None:
            # Only a flag: a handler runs between any two bytecodes, maybe while this thread holds a lock.
            self._signalled = True

        previous = {number: signal.signal(number, note) for number in (signal.SIGTERM, signal.SIGINT)}
        try:
            while not (self._signalled or self.stopping.wait(_SIGNAL_POLL_SECONDS)):
                pass
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _fail(self, why: str) -> None:
        self._failure = self._failure or why
        self.stop()
