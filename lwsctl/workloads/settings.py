"""Every key that a user may set on a workload: where it goes, its default, and how its value is read."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Flag, StrEnum, auto
from functools import cached_property
from typing import Any, Generic, TypeVar

from lwsctl.inputs.names import is_label_key, is_subdomain
from lwsctl.inputs.text import whole_number
from lwsctl.inputs.times import parse_duration
from lwsctl.runtime.config_warnings import ConfigWarning
from lwsctl.wording import quoted

T = TypeVar("T")


class Place(Flag):
    """Where a key has an effect."""

    WORKLOAD_LABEL = auto()
    WORKLOAD_ANNOTATION = auto()
    TEMPLATE_LABEL = auto()
    TEMPLATE_ANNOTATION = auto()


class Feature(Flag):
    """What a setting belongs to, which is what `lwsctl disable` takes away."""

    BASIC = auto()
    PLACE = auto()
    TOPOLOGY = auto()
    RECOVER = auto()
    ENGINE = auto()
    GUARD = auto()
    LOST_NODES = auto()


class NoTraffic(StrEnum):
    """What becomes of a canary that has had too little traffic to be judged. The least strict comes first."""

    CONTINUE = "Continue"
    WAIT = "Wait"
    """It soaks on until the progress deadline, and then pauses. If waiting can teach nothing, it goes on."""
    PAUSE = "Pause"


@dataclass(frozen=True, eq=False)
class Setting(Generic[T]):
    """One key. `parse` raises ValueError for a text that is not `expected`, and must take `default_text`.

    One that `is_switch` is written by `lwsctl enable` and removed by `disable`. The others only tune a feature.
    """

    key: str
    places: Place
    feature: Feature
    default_text: str
    parse: Callable[[str], T]
    expected: str
    is_switch: bool = False

    @cached_property
    def default(self) -> T:
        return self.parse(self.default_text)

    @property
    def is_label(self) -> bool:
        return bool(self.places & _LABELS)

    def read(self, values: Mapping[str, str], errors: list[ConfigWarning] | None = None) -> T:
        """Its value among these labels or annotations. A bad one gives the default, and is added to `errors`."""
        if self.key not in values:
            return self.default
        text = values[self.key].strip()
        if self.accepts(text):
            return self.parse(text)
        if errors is not None:
            errors.append(self.refusal(text, self.expected))
        return self.default

    def accepts(self, text: str) -> bool:
        try:
            self.parse(text)
        except ValueError:
            return False
        return bool(text)

    def refusal(self, text: str, expected: str, instead: str = "") -> ConfigWarning:
        consequence = _CONSEQUENCES.get(self.feature, f"; using {instead or self.default_text or 'the default'}")
        section = "label" if self.is_label else "annotation"
        return ConfigWarning(
            "InvalidAnnotation", f"{section} {self.key}: {quoted(text)} is not {expected}{consequence}"
        )


# A default could restart a gang, or pass a version, against the user's wish. So these features wait instead.
_CONSEQUENCES = {Feature.GUARD: ", so the guard holds where it is", Feature.ENGINE: ""}

_WORKLOAD, _TEMPLATE = Place.WORKLOAD_ANNOTATION, Place.TEMPLATE_ANNOTATION
_ANYWHERE = _WORKLOAD | _TEMPLATE
_LABELS = Place.WORKLOAD_LABEL | Place.TEMPLATE_LABEL

SETTINGS: dict[str, Setting[Any]] = {}


def _setting(
    key: str,
    places: Place,
    feature: Feature,
    default: str,
    shape: tuple[Callable[[str], T], str],
    *,
    is_switch: bool = False,
) -> Setting[T]:
    setting = Setting(key, places, feature, default, *shape, is_switch)
    SETTINGS[setting.key] = setting
    return setting


def _one_of(meanings: Mapping[str, T]) -> tuple[Callable[[str], T], str]:
    def parse(text: str) -> T:
        _require(text in meanings)
        return meanings[text]

    *others, last = meanings
    return parse, f"{', '.join(others)} or {last}"


def _words(*words: str) -> tuple[Callable[[str], str], str]:
    return _one_of({word: word for word in words})


def _optional(parse: Callable[[str], T]) -> Callable[[str], T | None]:
    return lambda text: parse(text) if text else None


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def _number(text: str, least: int = 0, most: float = math.inf) -> int:
    number = whole_number(text)
    if number is None or not least <= number <= most:
        raise ValueError
    return number


def _seconds(text: str, least: float = 0, most: float = math.inf) -> float:
    seconds = parse_duration(text)
    if seconds is None or not least <= seconds <= most:
        raise ValueError
    return seconds


def _deadline(text: str) -> int:
    seconds = math.ceil(_seconds(text))
    _require(seconds)
    return seconds


def _amount(text: str) -> int | str:
    if not text.endswith("%"):
        return _number(text, least=1)
    _number(text.removesuffix("%"), least=1, most=100)
    return text


def _factor(text: str) -> float:
    _require(re.fullmatch(r"[1-9]\d{0,3}(\.\d{1,6})?", text, re.ASCII) and float(text) > 1)
    return float(text)


def _path(text: str) -> str:
    _require(re.fullmatch(r"/[\w./-]{0,200}", text, re.ASCII))
    return text


def _object_name(text: str) -> str:
    _require(is_subdomain(text))
    return text


def _node_labels(text: str) -> tuple[str, ...]:
    labels = tuple(dict.fromkeys(label.strip() for label in text.split(","))) if text else ()
    _require(all(map(is_label_key, labels)))
    return labels


_SWITCH = _one_of({"true": True, "false": False})
_NAME = _optional(_object_name), "a valid ConfigMap name"
_COUNT = _optional(_number), "a whole number"
_POSITIVE = lambda text: _number(text, least=1), "a number above 0"
_PORT = _optional(lambda text: _number(text, least=1, most=2**16 - 1)), "a port's number"
_NODE_LABELS = _node_labels, "a node label, or several with commas"
# A PodGroup stores it in 32 bits.
_TIMEOUT = _optional(lambda text: int(_seconds(text, least=1, most=2**31 - 1))), "a duration such as 90s or 5m"
_SOME_SECONDS = lambda text: _seconds(text, least=1), "a duration of 1s or more"
_SOAK_SECONDS = lambda text: None if text == "manual" else _seconds(text), "a duration or manual"
_NO_TRAFFIC = _one_of({policy.value: policy for policy in NoTraffic})

OPT_IN = _setting("lwsctl.io/gang", _LABELS, Feature.BASIC, "false", _SWITCH, is_switch=True)
IGNORE = _setting("lwsctl.io/ignore", _ANYWHERE | _LABELS, Feature.BASIC, "false", _SWITCH)
KEEP_LOGS = _setting("lwsctl.io/keep-logs", _ANYWHERE, Feature.BASIC, "true", _SWITCH)

ADDRESS = _setting("lwsctl.io/address", _TEMPLATE, Feature.BASIC, "ip", _words("ip", "name", "dns"))
SLOTS = _setting("lwsctl.io/slots", _TEMPLATE, Feature.BASIC, "", _COUNT)
WAIT_FOR = _setting("lwsctl.io/wait-for", _TEMPLATE, Feature.BASIC, "address", _words("address", "running"))
CONFIG_MAP = _setting("lwsctl.io/config-map", _TEMPLATE, Feature.BASIC, "", _NAME)
DELIVER = _setting("lwsctl.io/deliver", _TEMPLATE, Feature.BASIC, "false", _SWITCH)

SCHEDULE_TIMEOUT = _setting("lwsctl.io/schedule-timeout", _TEMPLATE, Feature.BASIC, "", _TIMEOUT)
PLACE = _setting("lwsctl.io/place", _TEMPLATE, Feature.PLACE, "false", _SWITCH, is_switch=True)
TOPOLOGY = _setting("lwsctl.io/topology", _TEMPLATE, Feature.TOPOLOGY, "", _NODE_LABELS, is_switch=True)
TOPOLOGY_MODE = _setting(
    "lwsctl.io/topology-mode", _TEMPLATE, Feature.TOPOLOGY, "required", _words("required", "preferred"), is_switch=True
)
RECOVER = _setting("lwsctl.io/recover", _TEMPLATE, Feature.RECOVER, "false", _SWITCH, is_switch=True)

ON_NODE_LOST = _setting(
    "lwsctl.io/on-node-lost", _WORKLOAD, Feature.LOST_NODES, "Wait", _words("Wait", "Replace"), is_switch=True
)

ENGINE_PORT = _setting("lwsctl.io/engine-port", _ANYWHERE, Feature.ENGINE, "", _PORT, is_switch=True)
STALL_AFTER = _setting("lwsctl.io/stall-after", _ANYWHERE, Feature.ENGINE, "2m", _SOME_SECONDS, is_switch=True)
ON_STALL = _setting(
    "lwsctl.io/on-stall", _ANYWHERE, Feature.ENGINE, "Report", _words("Report", "Restart"), is_switch=True
)
METRICS_PATH = _setting(
    "lwsctl.io/metrics-path", _ANYWHERE, Feature.ENGINE, "/metrics", (_path, "a path such as /metrics")
)
MAX_SLOWDOWN = _setting("lwsctl.io/max-slowdown", _ANYWHERE, Feature.ENGINE, "1.5", (_factor, "a number above 1"))
MIN_REQUESTS = _setting("lwsctl.io/min-requests", _ANYWHERE, Feature.ENGINE, "50", _POSITIVE)
ON_NO_TRAFFIC = _setting("lwsctl.io/on-no-traffic", _ANYWHERE, Feature.ENGINE, "Wait", _NO_TRAFFIC)

GUARD = _setting("lwsctl.io/guard", _WORKLOAD, Feature.GUARD, "false", _SWITCH, is_switch=True)
CANARY = _setting("lwsctl.io/canary", _WORKLOAD, Feature.GUARD, "1", (_amount, "a number above 0 or a percentage"))
SOAK = _setting("lwsctl.io/soak", _WORKLOAD, Feature.GUARD, "2m", _SOAK_SECONDS)
ON_FAILURE = _setting("lwsctl.io/on-failure", _WORKLOAD, Feature.GUARD, "Rollback", _words("Rollback", "Pause"))
PROGRESS_DEADLINE = _setting(
    "lwsctl.io/progress-deadline", _WORKLOAD, Feature.GUARD, "1h", (_deadline, "a duration above 0")
)
PAUSED = _setting("lwsctl.io/paused", _WORKLOAD, Feature.GUARD, "false", _SWITCH)
