"""The annotations with which a workload tunes its peer list. A bad value gives a Problem and the default."""

from collections.abc import Mapping
from dataclasses import dataclass

from lwsctl.gangs import keys
from lwsctl.gangs.membership import Gang
from lwsctl.gangs.problems import Problem, quoted
from lwsctl.kube.names import is_subdomain
from lwsctl.kube.pod import Pod
from lwsctl.pods.identity import whole_number


@dataclass(frozen=True)
class Settings:
    address: str
    wait_for_running: bool
    config_maps: tuple[str, ...]


def read_settings(gang: Gang, problems: list[Problem]) -> Settings:
    """Reads rank 0, or until it exists the template that it will be made from."""
    template = gang.statefulset.spec.template.metadata.annotations if gang.statefulset and not gang.led else {}
    annotations = gang.pods[0].metadata.annotations if 0 in gang.pods else template
    address = _choice(annotations, keys.ADDRESS, ("ip", "name", "dns"), problems)
    if address == "dns" and not all(pod.spec.hostname and pod.spec.subdomain for pod in gang.pods.values()):
        problems.append(bad_setting(keys.ADDRESS, address, "usable without a serviceName", "ip"))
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
        problems.append(bad_setting(keys.SLOTS, text, "a whole number", "the default"))
    return slots


def bad_setting(key: str, value: str, expected: str, instead: str) -> Problem:
    return Problem("InvalidAnnotation", f"annotation {key}: {quoted(value)} is not {expected}; using {instead}")


def _choice(annotations: Mapping[str, str], key: str, choices: tuple[str, ...], problems: list[Problem]) -> str:
    value = annotations.get(key, choices[0])
    if value in choices:
        return value
    problems.append(bad_setting(key, value, f"one of {', '.join(choices)}", choices[0]))
    return choices[0]


def _config_map(gang: Gang, annotations: Mapping[str, str], problems: list[Problem]) -> str:
    name = annotations.get(keys.CONFIG_MAP)
    if name is None:
        return gang.name
    if gang.led or not is_subdomain(name):
        expected = "usable here, where every group would share it" if gang.led else "a valid ConfigMap name"
        problems.append(bad_setting(keys.CONFIG_MAP, name, expected, gang.name))
        return gang.name
    return name
