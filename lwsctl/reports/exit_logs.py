"""Adds to a verdict on a container that failed what the end of its log says."""

from collections import Counter
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

import msgspec

from lwsctl.incidents.evidence import read_evidence
from lwsctl.incidents.logs.culprit import RankEvidence, judge
from lwsctl.incidents.logs.excerpt import fit_to_keep
from lwsctl.incidents.logs.scan import scan_text
from lwsctl.inputs.files import MIB
from lwsctl.kube.client import Client
from lwsctl.kube.types.meta import join_key
from lwsctl.pods.verdict import Cause, PodVerdict
from lwsctl.reports.snapshot import Snapshot

MOST_LOGS = 16
_LINES = 500
_TOLD_BY_A_LOG = (Cause.EXITED_WITH_ERROR, Cause.KILLED)

LogKey = tuple[str, str, str]


def read_exit_logs(client: Client, snapshot: Snapshot, verdicts: Iterable[PodVerdict]) -> dict[LogKey, str]:
    """Of the first few, each gang's turn coming before any gang's second. A log that cannot be had is left out."""
    turns, ranked = Counter[object](), []
    for verdict in filter(_wants_its_log, verdicts):
        turns[gang := (verdict.namespace, verdict.gang or verdict.pod)] += 1
        ranked.append((turns[gang], verdict))
    keys = [_key(verdict) for _, verdict in sorted(ranked, key=lambda each: each[0])[:MOST_LOGS]]
    pods = {pod.metadata.key: pod for pod in snapshot.pods} if keys else {}

    def read(key: LogKey) -> str | None:
        pod, container = pods[join_key(*key[:2])], key[2]
        statuses = pod.status.init_container_statuses + pod.status.container_statuses
        previous = not any(each.state.terminated for each in statuses if each.name == container)
        found = read_evidence(client, pod, container, previous=previous, lines=_LINES).excerpt
        return found.within(MIB) if found else None

    with ThreadPoolExecutor(MOST_LOGS) as pool:
        return {key: text for key, text in zip(keys, pool.map(read, keys), strict=True) if text}


def with_exit_log(verdict: PodVerdict, logs: Mapping[LogKey, str]) -> PodVerdict:
    if not (_wants_its_log(verdict) and (text := logs.get(_key(verdict)))):
        return verdict
    scan = scan_text(text)
    judged = judge([RankEvidence(0, scan, exit_code=1)])
    if not (line := fit_to_keep(judged.line or scan.last_line)):
        return verdict
    said = f"{judged.signature}: {line}" if judged.signature else f"its log ends: {line}"
    hint = f"{judged.hint} {verdict.hint}" if judged.signature else verdict.hint
    return msgspec.structs.replace(
        verdict, signature=judged.signature, line=line, summary=f"{verdict.summary}; {said}", hint=hint
    )


def _wants_its_log(verdict: PodVerdict) -> bool:
    return verdict.cause in _TOLD_BY_A_LOG and verdict.container is not None


def _key(verdict: PodVerdict) -> LogKey:
    return verdict.namespace, verdict.pod, verdict.container or ""
