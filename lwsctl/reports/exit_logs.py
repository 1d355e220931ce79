"""Adds to a verdict on a container that failed, or is stuck, what the end of its log says."""

from collections import Counter
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

import msgspec

from lwsctl.incidents.evidence import read_evidence
from lwsctl.incidents.logs.culprit import judge
from lwsctl.incidents.logs.excerpt import fit_to_keep, lines_to_keep
from lwsctl.incidents.logs.ranks import RankEvidence
from lwsctl.incidents.logs.scan import scan_text
from lwsctl.incidents.logs.signatures import OF_VICTIMS
from lwsctl.inputs.files import MIB
from lwsctl.kube.client import Client
from lwsctl.kube.types.meta import join_key
from lwsctl.pods.verdict import Cause, Verdict, root_cause_first
from lwsctl.reports.snapshot import Snapshot

MOST_LOGS = 16
_LINES = 5000
_SHOWN_LINES = 12
_ENDED = (Cause.EXITED_WITH_ERROR, Cause.KILLED, Cause.CRASH_LOOP_BACK_OFF, Cause.LIVENESS_PROBE_FAILED)
_STUCK = (Cause.NOT_READY, Cause.STARTING)

LogKey = tuple[str, str, str]


def read_exit_logs(client: Client, snapshot: Snapshot, verdicts: Iterable[Verdict]) -> dict[LogKey, str]:
    """Of the first few, each gang's turn coming before any gang's second. A log that cannot be had is left out."""
    turns, ranked = Counter[object](), []
    for verdict in filter(_wants_its_log, verdicts):
        turns[gang := (verdict.namespace, verdict.gang or verdict.pod)] += 1
        ranked.append((turns[gang], verdict))
    keys = [_key(verdict) for _, verdict in sorted(ranked, key=lambda pair: pair[0])[:MOST_LOGS]]
    ended = {_key(verdict) for _, verdict in ranked if verdict.cause in _ENDED}
    pods = {pod.metadata.key: pod for pod in snapshot.pods} if keys else {}

    def read(key: LogKey) -> str | None:
        pod, container = pods[join_key(*key[:2])], key[2]
        statuses = pod.status.init_container_statuses + pod.status.container_statuses
        own = [status for status in statuses if status.name == container]
        previous = key in ended and not any(status.state.terminated for status in own)
        found = read_evidence(client, pod, container, previous=previous, lines=_LINES).excerpt
        return found.within(MIB) if found else None

    with ThreadPoolExecutor(MOST_LOGS) as pool:
        return {key: text for key, text in zip(keys, pool.map(read, keys), strict=True) if text}


def with_exit_log(verdict: Verdict, logs: Mapping[LogKey, str]) -> Verdict:
    if not (_wants_its_log(verdict) and (text := logs.get(_key(verdict)))):
        return verdict
    exit_code = {Cause.CRASH_LOOP_BACK_OFF: 0}.get(verdict.cause, 1) if verdict.cause in _ENDED else None
    rank = RankEvidence(0, scan := scan_text(text), exit_code, hangs=verdict.cause in _STUCK)
    judged = judge([rank])
    if not (line := fit_to_keep(judged.line or scan.last_line)):
        return verdict
    if exit_code == 0 and judged.failed:  # as vLLM does
        summary = f"container {verdict.container} failed, though it exited with code 0"
        verdict = msgspec.structs.replace(verdict, cause=Cause.EXITED_WITH_ERROR, summary=summary, hint="")
    said = f"{judged.signature}: {line}" if judged.signature else f"its log ends: {line}"
    return msgspec.structs.replace(
        verdict,
        signature=judged.signature,
        line=line,
        lines=lines_to_keep(rank.block(_SHOWN_LINES, judged.line)),
        summary=f"{verdict.summary}; {said}",
        hint=f"{judged.hint} {verdict.hint}".strip() if judged.signature else verdict.hint,
    )


def culprits_first(verdict: Verdict) -> tuple[object, ...]:
    """A sort key: root causes first, and of those that fail, last the ones whose logs blame a peer."""
    is_fine, *rest = root_cause_first(verdict)
    return is_fine, verdict.signature in OF_VICTIMS, *rest


def _wants_its_log(verdict: Verdict) -> bool:
    is_stuck = verdict.cause in _STUCK and verdict.failing
    return (verdict.cause in _ENDED or is_stuck) and verdict.container is not None


def _key(verdict: Verdict) -> LogKey:
    return verdict.namespace, verdict.pod, verdict.container or ""
