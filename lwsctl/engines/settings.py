"""The annotations by which a workload asks to be judged by whether it serves."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from lwsctl.inputs.text import whole_number
from lwsctl.inputs.times import parse_duration
from lwsctl.runtime.config_warnings import AnnotationReader, ConfigWarning
from lwsctl.workloads.labels import ENGINE_PORT, STALL_AFTER, watches_for_stalls
from lwsctl.workloads.model import Gang

METRICS_PATH = "lwsctl.io/metrics-path"
ON_STALL = "lwsctl.io/on-stall"
MAX_SLOWDOWN = "lwsctl.io/max-slowdown"
MIN_REQUESTS = "lwsctl.io/min-requests"
ON_NO_TRAFFIC = "lwsctl.io/on-no-traffic"

_PATH = re.compile(r"/[\w./-]{0,200}", re.ASCII)
_FACTOR = re.compile(r"[1-9]\d{0,3}(\.\d{1,6})?", re.ASCII)


class NoTraffic(StrEnum):
    """What becomes of a canary that has had too little traffic to be judged. The least strict comes first."""

    CONTINUE = "Continue"
    WAIT = "Wait"
    """It soaks on until the progress deadline, and then pauses. If waiting can teach nothing, it goes on."""
    PAUSE = "Pause"


@dataclass(frozen=True)
class EngineSettings:
    """Without a `port`, progress is a new log line. While there are `mistakes`, nothing is judged."""

    port: int | None = None
    path: str = "/metrics"
    stall_after: float = 120.0
    restarts: bool = False
    max_slowdown: float = 1.5
    min_requests: int = 50
    on_no_traffic: NoTraffic = NoTraffic.WAIT
    mistakes: tuple[ConfigWarning, ...] = ()


def settings_of(gang: Gang) -> EngineSettings | None:
    """None unless it opts in. The workload's annotations overrule those of rank 0."""
    first = gang.pods.get(0) or gang.leader or gang.template_for(0)
    sources = [source.metadata for source in (first, gang.applied) if source]
    if not any(map(watches_for_stalls, sources)):
        return None
    return engine_settings({key: value for meta in sources for key, value in meta.annotations.items()})


def engine_settings(annotations: Mapping[str, str]) -> EngineSettings:
    reader = AnnotationReader(annotations)
    read = reader.read
    port = read(ENGINE_PORT, "", lambda text: 0 < (whole_number(text) or 0) < 2**16, "a port's number")
    stall_after = read(STALL_AFTER, "2m", lambda text: (parse_duration(text) or 0) >= 1, "a duration of 1s or more")
    slowdown = read(MAX_SLOWDOWN, "1.5", lambda text: _FACTOR.fullmatch(text) and float(text) > 1, "a number above 1")
    return EngineSettings(
        whole_number(port),
        read(METRICS_PATH, "/metrics", _PATH.fullmatch, "a path such as /metrics"),
        parse_duration(stall_after) or 0,
        reader.choose(ON_STALL, "Report", "Restart") == "Restart",
        float(slowdown),
        int(read(MIN_REQUESTS, "50", whole_number, "a number above 0")),
        NoTraffic(reader.choose(ON_NO_TRAFFIC, "Wait", "Continue", "Pause")),
        tuple(reader.mistakes),
    )
