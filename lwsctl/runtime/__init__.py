"""client-go's controller runtime, on threads. It knows nothing of LeaderWorkerSet.

The stand-ins for unit tests are in `lwsctl.runtime.fakes`.
"""

from lwsctl.runtime.clock import Clock
from lwsctl.runtime.controller import Controller, RequeueAfter, TerminalError
from lwsctl.runtime.election import LeaderElector, LeaseTimings, NotLeader
from lwsctl.runtime.events import EventRecorder, Note, Recorder
from lwsctl.runtime.handlers import Change
from lwsctl.runtime.informer import InformerFactory, SharedInformer
from lwsctl.runtime.manager import Election, Manager
from lwsctl.runtime.mutation_cache import MutationCache
from lwsctl.runtime.ratelimit import ExponentialLimiter, MaxOfLimiter, RateLimiter, TokenBucket
from lwsctl.runtime.store import Lister, by_owner_uid
from lwsctl.runtime.threads import ThreadDied, ThreadGroup
from lwsctl.runtime.workqueue import WorkQueue

__all__ = [
    "Change",
    "Clock",
    "Controller",
    "Election",
    "EventRecorder",
    "ExponentialLimiter",
    "InformerFactory",
    "LeaderElector",
    "LeaseTimings",
    "Lister",
    "Manager",
    "MaxOfLimiter",
    "MutationCache",
    "NotLeader",
    "Note",
    "RateLimiter",
    "Recorder",
    "RequeueAfter",
    "SharedInformer",
    "TerminalError",
    "ThreadDied",
    "ThreadGroup",
    "TokenBucket",
    "WorkQueue",
    "by_owner_uid",
]
