"""The annotations by which a workload asks to be judged by whether it serves."""

from collections.abc import Mapping
from dataclasses import dataclass

from lwsctl.runtime.config_warnings import ConfigWarning
from lwsctl.workloads.labels import watches_for_stalls
from lwsctl.workloads.model import Gang
from lwsctl.workloads.settings import (
    ENGINE_PORT,
    MAX_SLOWDOWN,
    METRICS_PATH,
    MIN_REQUESTS,
    ON_NO_TRAFFIC,
    ON_STALL,
    STALL_AFTER,
    NoTraffic,
)


@dataclass(frozen=True)
class EngineSettings:
    """Without a `port`, progress is a new log line. While there are `errors`, nothing is judged."""

    port: int | None = ENGINE_PORT.default
    path: str = METRICS_PATH.default
    stall_after: float = STALL_AFTER.default
    restarts: bool = False
    max_slowdown: float = MAX_SLOWDOWN.default
    min_requests: int = MIN_REQUESTS.default
    on_no_traffic: NoTraffic = ON_NO_TRAFFIC.default
    errors: tuple[ConfigWarning, ...] = ()


def settings_of(gang: Gang) -> EngineSettings | None:
    """None unless it opts in. The workload's annotations overrule those of rank 0."""
    first = gang.pods.get(0) or gang.leader or gang.blueprint.template_for(0)
    sources = [source.metadata for source in (first, gang.workload) if source]
    if not any(map(watches_for_stalls, sources)):
        return None
    return engine_settings({key: value for meta in sources for key, value in meta.annotations.items()})


def engine_settings(annotations: Mapping[str, str]) -> EngineSettings:
    errors: list[ConfigWarning] = []
    return EngineSettings(
        port=ENGINE_PORT.read(annotations, errors),
        path=METRICS_PATH.read(annotations, errors),
        stall_after=STALL_AFTER.read(annotations, errors),
        restarts=ON_STALL.read(annotations, errors) == "Restart",
        max_slowdown=MAX_SLOWDOWN.read(annotations, errors),
        min_requests=MIN_REQUESTS.read(annotations, errors),
        on_no_traffic=ON_NO_TRAFFIC.read(annotations, errors),
        errors=tuple(errors),
    )
