"""The annotations with which a workload tunes its peer list. A bad value gives a ConfigWarning and the default."""

from collections.abc import Mapping
from dataclasses import dataclass

from lwsctl.gangs import keys
from lwsctl.inputs.names import is_label_key, is_subdomain
from lwsctl.inputs.text import whole_number
from lwsctl.inputs.times import parse_duration
from lwsctl.kube.types.pod import Pod
from lwsctl.runtime.config_warnings import ConfigWarning
from lwsctl.wording import quoted
from lwsctl.workloads.model import Gang


@dataclass(frozen=True)
class Settings:
    address: str
    wait_for_running: bool
    config_maps: tuple[str, ...]


def read_settings(gang: Gang, warnings: list[ConfigWarning]) -> Settings:
    annotations, template = _gang_wide(gang), _first_template(gang)
    address = _choice(annotations, keys.ADDRESS, ("ip", "name", "dns"), warnings)
    if address == "dns" and not all(pod.spec.hostname and pod.spec.subdomain for pod in gang.pods.values()):
        warnings.append(_bad_setting(keys.ADDRESS, address, "usable without a serviceName", "ip"))
        address = "ip"
    # A rolling update replaces rank 0 last, so while a rename rolls out, new pods need one name and old ones the other.
    names = [_config_map(gang, source, warnings) for source in (annotations, template)]
    return Settings(
        address=address,
        wait_for_running=_choice(annotations, keys.WAIT_FOR, ("address", "running"), warnings) == "running",
        config_maps=tuple(dict.fromkeys(names)),
    )


def explicit_slots(pod: Pod, warnings: list[ConfigWarning]) -> int | None:
    text = pod.metadata.annotations.get(keys.SLOTS)
    slots = whole_number(text)
    if text is not None and slots is None:
        warnings.append(_bad_setting(keys.SLOTS, text, "a whole number", "the default"))
    return slots


def wants_delivery(pod: Pod, warnings: list[ConfigWarning]) -> bool:
    return _choice(pod.metadata.annotations, keys.DELIVER, ("false", "true"), warnings) == "true"


def schedule_timeout(gang: Gang, warnings: list[ConfigWarning]) -> int | None:
    """Whole seconds, or None for the default."""
    if (text := _gang_wide(gang).get(keys.SCHEDULE_TIMEOUT)) is None:
        return None
    seconds = int(parse_duration(text) or 0)
    if not 0 < seconds < 2**31:  # a PodGroup stores it in 32 bits
        warnings.append(_bad_setting(keys.SCHEDULE_TIMEOUT, text, "a duration such as 90s or 5m", "the default"))
        return None
    return seconds


def _gang_wide(gang: Gang) -> Mapping[str, str]:
    """Rank 0's annotations, or until it exists those of the template that it will be made from."""
    return gang.pods[0].metadata.annotations if 0 in gang.pods else _first_template(gang)


def _first_template(gang: Gang) -> Mapping[str, str]:
    return gang.maker.template.metadata.annotations if gang.maker and not gang.has_leader else {}


def _bad_setting(key: str, value: str, expected: str, instead: str) -> ConfigWarning:
    return ConfigWarning("InvalidAnnotation", f"annotation {key}: {quoted(value)} is not {expected}; using {instead}")


def _choice(annotations: Mapping[str, str], key: str, choices: tuple[str, ...], warnings: list[ConfigWarning]) -> str:
    value = annotations.get(key, choices[0])
    if value in choices:
        return value
    warnings.append(_bad_setting(key, value, f"one of {', '.join(choices)}", choices[0]))
    return choices[0]


def _config_map(gang: Gang, annotations: Mapping[str, str], warnings: list[ConfigWarning]) -> str:
    name = annotations.get(keys.CONFIG_MAP)
    if name is None:
        return gang.name
    if gang.has_leader or not is_subdomain(name):
        expected = "usable here, where every group would share it" if gang.has_leader else "a valid ConfigMap name"
        warnings.append(_bad_setting(keys.CONFIG_MAP, name, expected, gang.name))
        return gang.name
    return name


@dataclass(frozen=True)
class PlacementSettings:
    """With none of these, the gang is admitted as a PodGroup."""

    place: bool = False
    topology: tuple[str, ...] = ()
    preferred: bool = False
    recover: bool = False


def placement_settings(annotations: Mapping[str, str], warnings: list[ConfigWarning]) -> PlacementSettings:
    if annotations.keys().isdisjoint((keys.PLACE, keys.TOPOLOGY, keys.TOPOLOGY_MODE, keys.RECOVER)):
        return PlacementSettings()
    text = annotations.get(keys.TOPOLOGY)
    labels = tuple(dict.fromkeys(label.strip() for label in text.split(","))) if text is not None else ()
    if not all(map(is_label_key, labels)):
        warnings.append(_bad_setting(keys.TOPOLOGY, text or "", "a node label, or several with commas", "no topology"))
        labels = ()
    place = _choice(annotations, keys.PLACE, ("false", "true"), warnings) == "true" or text is not None
    recover = _choice(annotations, keys.RECOVER, ("false", "true"), warnings) == "true"
    preferred = _choice(annotations, keys.TOPOLOGY_MODE, ("required", "preferred"), warnings) == "preferred"
    return PlacementSettings(place, labels, preferred, recover)


def placement_of(gang: Gang, warnings: list[ConfigWarning]) -> PlacementSettings:
    """From the leader, or else from the workers' template."""
    workers = gang.maker.template if gang.maker else gang.template_for(1)
    first = _gang_wide(gang) if gang.has_leader else {}
    return placement_settings({**(workers.metadata.annotations if workers else {}), **first}, warnings)
