"""Runs any number of controllers on shared informers, with one election, one recorder and one metrics endpoint."""

import math
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import structlog
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from lwsctl import __version__
from lwsctl.kube.client import Client
from lwsctl.kube.metrics import REGISTRY
from lwsctl.kube.types.meta import MANAGER
from lwsctl.runtime.config_warnings import ConfigWarning, WarningReporter
from lwsctl.runtime.controller import Controller, Reconciler, RequeueAfter, own_key
from lwsctl.runtime.election import (
    DEFAULT_LEASE_TIMINGS,
    DISABLED,
    FEATURES_OFF,
    RUNNING_VERSION,
    WATCHING,
    LeaderElector,
    LeaseTimings,
)
from lwsctl.runtime.events import EventRecorder
from lwsctl.runtime.handlers import Change
from lwsctl.runtime.informer import InformerFactory, SharedInformer, wait_for_all
from lwsctl.runtime.metrics import gauge_family
from lwsctl.runtime.ratelimit import ExponentialLimiter, MaxOfLimiter, TokenBucket
from lwsctl.runtime.serving import serve
from lwsctl.runtime.threads import ThreadGroup
from lwsctl.runtime.workqueue import WorkQueue
from lwsctl.wording import brief

T = TypeVar("T")
log = structlog.get_logger()

# client-go's cap of 1,000 s would leave a wrong object standing long after an outage has ended.
_MAX_RETRY_SECONDS = 15.0
_POLL_SECONDS = 0.02
_REVIEW_SECONDS = 2.0


@dataclass(frozen=True)
class Election:
    """Where the Lease is. By default in the watched namespace, so that two such installs do not exclude each other."""

    namespace: str | None
    name: str
    timings: LeaseTimings = DEFAULT_LEASE_TIMINGS


class ManagedController(Controller):
    """A Controller that a Manager starts. On a standby it hears nothing, unless it asked to.

    While it may not read something that it needs, its keys wait.
    """

    def __init__(self, name: str, reconcile: Reconciler, *, workers: int, queue: WorkQueue) -> None:
        def unless_blind(key: str) -> RequeueAfter | None:
            return (
                RequeueAfter(_REVIEW_SECONDS)
                if any(informer.forbidden for informer in self._needed)
                else reconcile(key)
            )

        super().__init__(name, unless_blind, workers=workers, queue=queue)
        self.informers: list[SharedInformer[Any]] = []
        self._needed: list[SharedInformer[Any]] = []
        self._connect: list[Callable[[], object]] = []

    def watch(
        self, informer: SharedInformer[T], keys: Callable[[Change[T]], Iterable[str]] = own_key, *, replay: bool = True
    ) -> None:
        self.informers.append(informer)
        if not informer.optional:
            self._needed.append(informer)
        self._connect.append(partial(super().watch, informer, keys, replay=replay))

    def needs(self, *informers: SharedInformer[Any]) -> None:
        """Declares informers without which it is off. Those that it watches count already, unless they are optional."""
        self.informers += informers
        self._needed += informers

    def reads(self, *informers: SharedInformer[Any]) -> None:
        """Declares optional informers whose first list it waits for, though it does not watch them."""
        self.informers += informers

    @property
    def is_on(self) -> bool:
        return all(informer.synced.is_set() for informer in self.informers) and all(
            informer.available for informer in self._needed
        )

    def start(self, group: ThreadGroup) -> None:
        for connect in self._connect:
            connect()
        super().start(group)


@dataclass(frozen=True)
class _Task:
    name: str
    informers: Sequence[SharedInformer[Any]]
    start: Callable[[ThreadGroup], None]
    on_standby: bool = False


@dataclass(eq=False)
class _Scraped(Collector):
    metrics: Callable[[], Iterable[Metric]]

    def collect(self) -> Iterable[Metric]:
        return self.metrics()


class Manager:
    """Controllers join it before it runs. Each starts once this process leads and its own informers have caught up.

    Write through `client`, which refuses once the lease is lost. `component` is the source of the recorder's Events.
    """

    def __init__(
        self,
        client: Client,
        *,
        component: str = MANAGER,
        namespace: str | None = None,
        election: Election | None = None,
        http_address: tuple[str, int] | None = None,
        writes_per_second: float | None = None,
        disabled: Collection[str] = (),
    ) -> None:
        self.disabled = disabled
        self._off: set[str] = set()
        self._elector = None
        if election:
            place = election.namespace or namespace or client.namespace
            impatient = client.with_timeout(max(1.0, election.timings.renew_deadline / 2))
            self._elector = LeaderElector(
                impatient, place, election.name, timings=election.timings, describe=self._describe
            )
        self._write_limit = (
            TokenBucket(writes_per_second, math.ceil(2 * writes_per_second)) if writes_per_second else None
        )
        self.client = client.guarded(self._before_write)
        self.namespace = namespace
        self.recorder = EventRecorder(self.client, component)
        self.leading = False
        self.informers = InformerFactory(self.client, namespace=namespace)
        self._http_address = http_address
        self._controllers: list[ManagedController] = []
        self._tasks: list[_Task] = []
        self._features: dict[str, Callable[[], bool]] = {}
        self._metrics: list[Callable[[], Iterable[Metric]]] = []
        self._unreadable = WarningReporter(self.recorder)

    def queue(self, name: str, *, workers: int = 1) -> WorkQueue:
        """For a controller whose reconciler has to be handed the queue, and so comes after it."""
        limiter = MaxOfLimiter(ExponentialLimiter(cap=_MAX_RETRY_SECONDS), TokenBucket())
        return WorkQueue(name, limiter=limiter, share_among=workers if self.namespace is None else None)

    def controller(
        self,
        name: str,
        reconcile: Reconciler,
        *,
        workers: int = 1,
        queue: WorkQueue | None = None,
        on_standby: bool = False,
    ) -> ManagedController:
        """No namespace can hold all of its workers. One that runs `on_standby` too cannot write until it leads."""
        if queue is None:
            queue = self.queue(name, workers=workers)
        controller = ManagedController(name, reconcile, workers=workers, queue=queue)
        self._controllers.append(controller)
        self._tasks.append(_Task(name, controller.informers, controller.start, on_standby))
        return controller

    def when_leading(self, name: str, start: Callable[[ThreadGroup], None], *informers: SharedInformer[Any]) -> None:
        """Calls `start` when a controller with these informers would be started. It must return."""
        self._tasks.append(_Task(name, informers, start))

    def feature(self, name: str, is_on: Callable[[], bool]) -> None:
        """Something that a missing right or CRD can switch off. That is logged, and shown as a metric."""
        if name not in self.disabled:
            self._features[name] = is_on

    def add_metrics(self, collect: Callable[[], Iterable[Metric]]) -> None:
        """`collect` is called at each scrape, on the leader alone."""
        self._metrics.append(collect)

    def run(self) -> None:
        """Until SIGTERM or Ctrl-C."""
        with self.running() as group:
            group.wait()

    @contextmanager
    def running(self) -> Iterator[ThreadGroup]:
        """Runs for the length of a `with` block. Raises ThreadDied if a thread died or the lease was lost."""
        log.info("starting", server=self.client.server, namespace=self.namespace or "(all)")
        with ExitStack() as cleanup:
            if self._elector:
                cleanup.callback(self._elector.release)  # after the workers have finished
            with ThreadGroup() as group:
                if self._http_address:
                    REGISTRY.register(collector := _Scraped(self._collect))
                    cleanup.callback(REGISTRY.unregister, collector)
                    log.info("serving", port=serve(group, *self._http_address, ready=self._is_ready))
                self.informers.start(group)
                group.go("manager", lambda: self._oversee(group))
                yield group

    def _describe(self) -> dict[str, str]:
        return {
            RUNNING_VERSION: __version__,
            WATCHING: self.namespace or "",
            DISABLED: ",".join(sorted(self.disabled)),
            FEATURES_OFF: ",".join(sorted(self._off)),
        }

    def _before_write(self) -> None:
        # Even a sleep of no length would hand the GIL to another thread.
        if self._write_limit and (delay := self._write_limit.when("")):
            time.sleep(delay)
        if self._elector:
            self._elector.require_leadership()

    def _can_work(self) -> bool:
        return any(controller.is_on for controller in self._controllers)

    def _is_settled(self) -> bool:
        return all(informer.synced.is_set() or informer.forbidden for informer in self.informers.all())

    def _is_ready(self) -> bool:
        return self._is_settled() and self._can_work()

    def _oversee(self, group: ThreadGroup) -> None:
        stop = group.stopping
        # Only then does it stand for election, so that a replica which cannot read never holds the lease.
        while not self._can_work():
            if stop.wait(_POLL_SECONDS):
                return
        synced = {informer: informer.synced for informer in self.informers.all()}
        self._start([task for task in self._tasks if task.on_standby], synced, group)
        if elector := self._elector:
            elector.start(group, lambda: self._lead(group, catch_up=elector.stood_by))
        else:
            self._lead(group, catch_up=False)
        while not self._is_settled():
            if stop.wait(_POLL_SECONDS):
                return
        log.info("caches synced")
        while not stop.is_set():
            self._off = self._review_features(self._off)
            self._report_unreadable()
            stop.wait(_REVIEW_SECONDS)

    def _lead(self, group: ThreadGroup, *, catch_up: bool) -> None:
        """A standby's watches may lag, and it would then undo what the last leader wrote. So it lists afresh."""
        self.leading = True
        self.recorder.start(group)
        fresh = {informer: informer.refresh() if catch_up else informer.synced for informer in self.informers.all()}
        self._start([task for task in self._tasks if not task.on_standby], fresh, group)

    def _start(
        self, tasks: Sequence[_Task], ready: Mapping[SharedInformer[Any], threading.Event], group: ThreadGroup
    ) -> None:
        def begin(task: _Task) -> None:
            if wait_for_all((ready[informer] for informer in task.informers), group.stopping):
                task.start(group)

        for task in tasks:
            group.go(f"start-{task.name}", partial(begin, task), may_return=True)

    def _review_features(self, were_off: set[str]) -> set[str]:
        off = {name for name, is_on in self._features.items() if not is_on()}
        for name in sorted(off - were_off):
            log.warning("a feature is off until its CRD or permission appears", feature=name)
        for name in sorted(were_off - off):
            log.info("a feature is on again", feature=name)
        return off

    def _report_unreadable(self) -> None:
        found = [pair for informer in self.informers.all() for pair in informer.unreadable()] if self.leading else []
        for about, why in found:
            self._unreadable.report(about.uid, about, [ConfigWarning("Unreadable", f"lwsctl skips it: {brief(why)}")])
        self._unreadable.keep_only({about.uid for about, _ in found})

    def _collect(self) -> Iterator[Metric]:
        features = {(name,): float(is_on()) for name, is_on in self._features.items()}
        yield gauge_family(
            "lwsctl_feature_enabled", "0 while a CRD or a permission is missing.", ("feature",), features
        )
        skipped = {(str(informer.resource),): len(informer.unreadable()) for informer in self.informers.all()}
        yield gauge_family("lwsctl_unreadable_objects", "Objects that are skipped.", ("resource",), skipped)
        for collect in self._metrics if self.leading else ():
            yield from collect()
