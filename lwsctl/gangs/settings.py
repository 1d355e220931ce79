"""The annotations with which a workload tunes its peer list. A bad value gives a Problem and the default."""

from collections.abc import Mapping
from dataclasses import dataclass

from lwsctl.gangs import keys
from lwsctl.gangs.membership import Gang
from lwsctl.inputs.names import is_subdomain
from lwsctl.kube.types.pod import Pod
from lwsctl.pods.identity import whole_number
from lwsctl.runtime.config_warnings import Problem, quoted

_UNITS = {"s": 1, "m": 60, "h": 3600}


@dataclass(frozen=True)
class Settings:
    address: str
    wait_for_running: bool
    config_maps: tuple[str, ...]


def read_settings(gang: Gang, problems: list[Problem]) -> Settings:
    annotations, template = _gang_wide(gang), _first_template(gang)
    address = _choice(annotations, keys.ADDRESS, ("ip", "name", "dns"), problems)
    if address == "dns" and not all(pod.spec.hostname and pod.spec.subdomain for pod in gang.pods.values()):
        problems.append(_bad_setting(keys.ADDRESS, address, "usable without a serviceName", "ip"))
        address = "ip"
    # A rolling update replaces rank 0 last, so while a rename rolls out, new pods need one name and old ones the other.
    names = [_config_map(gang, source, problems) for source in (annotations, template)]
    return Settings(
        address=address,
        wait_for_running=_choice(annotations, keys.WAIT_FOR, ("address", "running"), problems) == "running",
        config_maps=tuple(dict.fromkeys(names)),
    )


def explicit_slots(pod: Pod, problems: list[Problem]) -> int | None:
    text = pod.metadata.annotations.get(keys.SLOTS)
    slots = whole_number(text)
    if text is not None and slots is None:
        problems.append(_bad_setting(keys.SLOTS, text, "a whole number", "the default"))
    return slots


def wants_delivery(pod: Pod, problems: list[Problem]) -> bool:
    return _choice(pod.metadata.annotations, keys.DELIVER, ("false", "true"), problems) == "true"


def schedule_timeout(gang: Gang, problems: list[Problem]) -> int | None:
    """Seconds, written as `90`, `90s`, `5m` or `1h`."""
    if (text := _gang_wide(gang).get(keys.SCHEDULE_TIMEOUT)) is None:
        return None
    seconds = (whole_number(text[:-1] if text[-1:] in _UNITS else text) or 0) * _UNITS.get(text[-1:], 1)
    if not 0 < seconds < 2**31:
        problems.append(
            _bad_setting(keys.SCHEDULE_TIMEOUT, text, "a duration such as 90s or 5m", "the plugin's default")
        )
        return None
    return seconds


def _gang_wide(gang: Gang) -> Mapping[str, str]:
    """Rank 0's annotations, or until it exists those of the template that it will be made from."""
    return gang.pods[0].metadata.annotations if 0 in gang.pods else _first_template(gang)


def _first_template(gang: Gang) -> Mapping[str, str]:
    return gang.statefulset.spec.template.metadata.annotations if gang.statefulset and not gang.led else {}


def _bad_setting(key: str, value: str, expected: str, instead: str) -> Problem:
    return Problem("InvalidAnnotation", f"annotation {key}: {quoted(value)} is not {expected}; using {instead}")


def _choice(annotations: Mapping[str, str], key: str, choices: tuple[str, ...], problems: list[Problem]) -> str:
    value = annotations.get(key, choices[0])
    if value in choices:
        return value
    problems.append(_bad_setting(key, value, f"one of {', '.join(choices)}", choices[0]))
    return choices[0]


def _config_map(gang: Gang, annotations: Mapping[str, str], problems: list[Problem]) -> str:
    name = annotations.get(keys.CONFIG_MAP)
    if name is None:
        return gang.name
    if gang.led or not is_subdomain(name):
        expected = "usable here, where every group would share it" if gang.led else "a valid ConfigMap name"
        problems.append(_bad_setting(keys.CONFIG_MAP, name, expected, gang.name))
        return gang.name
    return name
