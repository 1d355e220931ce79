"""Names the rank that a starting gang waits for, and reads the logs that tell."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from lwsctl.engines.table import StartPhase
from lwsctl.errors import LwsctlError
from lwsctl.hardware.accelerators import Accelerators
from lwsctl.incidents.evidence import READ_SECONDS
from lwsctl.incidents.logs.excerpt import fit_to_keep
from lwsctl.incidents.logs.scan import scan_text
from lwsctl.incidents.members import following
from lwsctl.inputs.files import MIB
from lwsctl.kube.client import Client
from lwsctl.kube.types.pod import Pod
from lwsctl.reports.timeline import Span
from lwsctl.wording import span
from lwsctl.workloads.model import Gang, GangPhase

_WORTH_A_WORD_SECONDS = 60
_PARALLEL_READS = 16
_LAST_LINES = 2000
_ORDER = list(StartPhase)
_DOING = {
    StartPhase.PULLING: "pulling its image",
    StartPhase.INITIALIZING: "initializing",
    StartPhase.RENDEZVOUS: "waiting for its peers",
    StartPhase.LOADING: "loading weights",
    StartPhase.COMPILING: "compiling",
    StartPhase.WARMING_UP: "warming up",
    StartPhase.STARTING: "starting",
}


def is_starting(gang: Gang) -> bool:
    placed = gang.is_whole and all(pod.spec.node_name and pod.active for pod in gang.pods.values())
    return placed and gang.phase is GangPhase.ACTIVE and not gang.has_served


def read_start_logs(client: Client, pods: Iterable[Pod], accelerators: Accelerators) -> dict[str, str]:
    """By UID, how each log begins and, if it is long, how it ends. One that cannot be had is left out."""
    impatient = client.with_timeout(READ_SECONDS)
    running = [pod for pod in pods if pod.status.phase != "Pending"]

    def read(pod: Pod) -> str:
        container, text = following(0, pod, accelerators).container, b""
        with suppress(LwsctlError):
            text = impatient.read_log(pod, container, previous=False, lines=None)
            if len(text) >= MIB:
                text += b"\n" + impatient.read_log(pod, container, previous=False, lines=_LAST_LINES)
        return text.decode(errors="replace")

    with ThreadPoolExecutor(_PARALLEL_READS) as pool:
        return {pod.metadata.uid: text for pod, text in zip(running, pool.map(read, running), strict=True) if text}


def who_holds_up(gang: Gang, spans: Mapping[int, Sequence[Span]], logs: Mapping[str, str]) -> str | None:
    """None unless one phase has lasted a while, and the evidence shows that the gang waits for it."""
    unfinished = [own[-1] for own in spans.values() if own and not own[-1].done]
    named = [last for last in unfinished if last.phase is not StartPhase.STARTING]
    if not named:
        return None
    behind = min((last.phase for last in named), key=_ORDER.index)
    slow = [last for last in named if last.phase is behind]
    if behind is StartPhase.RENDEZVOUS:
        unarrived = [last for last in unfinished if _has_yet_to_arrive(spans[last.rank])]
        slow = [last for last in unarrived if gang.pods[last.rank].metadata.uid in logs] or slow
    slowest = max(slow, key=lambda last: last.seconds)
    if slowest.seconds < _WORTH_A_WORD_SECONDS or slowest.phase not in _DOING:
        return None
    doing = f"has been {_DOING[slowest.phase]} for {span(slowest.seconds)}"
    if len(slow) == len(spans) > 1:
        return f"every rank {doing}"
    alike = f", as have {len(slow) - 1} more" if len(slow) > 1 else ""
    said = f"rank {slowest.rank} {doing}{alike}{_what_the_others_did(spans, slow)}"
    last_line = scan_text(logs.get(gang.pods[slowest.rank].metadata.uid, "")).last_line
    return f"{said}; its log ends: {fit_to_keep(last_line)}" if last_line else said


def _has_yet_to_arrive(own: Sequence[Span]) -> bool:
    return all(part.phase not in _ORDER[_ORDER.index(StartPhase.RENDEZVOUS) : -1] for part in own)


def _what_the_others_did(spans: Mapping[int, Sequence[Span]], slow: Sequence[Span]) -> str:
    slow_ranks = {last.rank for last in slow}
    others = [own for rank, own in spans.items() if rank not in slow_ranks]
    who = "the other" if len(others) == 1 else f"the other {len(others)}"
    took = [sum(part.seconds for part in own if part.phase is slow[0].phase and part.done) for own in others]
    if others and all(took) and slow[0].phase is not StartPhase.STARTING:
        return f"; {who} finished in {span(max(took))}"
    return f"; {who} {'is' if len(others) == 1 else 'are'} past that" if others else ""
